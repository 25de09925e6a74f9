from pathlib import Path

import pytest

from difftest.formats.search import find_models
from tests.scripts import add_model


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "m/a.tflite m/a.io.npz m/._a.tflite m/deep/B.CIRCLE m/[1].tflite m/1.tflite m/.git/c.tflite"
    for name in [*names.split(), "m/out/x/model.tflite", "m/out/x/finding.json", "notes/model.bin"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("patterns", "paths"),
    [
        (["m"], ["m/1.tflite", "m/[1].tflite", "m/a.tflite", "m/deep/B.CIRCLE"]),
        (["m/a*"], ["m/a.tflite"]),
        (["**/B.*"], ["m/deep/B.CIRCLE"]),
        (["m/[1].tflite"], ["m/[1].tflite"]),
        (["notes/model.bin", "./notes/model.bin"], ["notes/model.bin"]),
        (["m/out/x/model.tflite"], ["m/out/x/model.tflite"]),
    ],
)
def test_finds_each_model_once(patterns, paths):
    assert list(find_models(patterns, Path("m/out")).items()) == [(path, "") for path in paths]


@pytest.mark.parametrize(
    ("pattern", "cause"), [("notes", "holds no model"), ("z*", "no model matches"), ("z", "no such file")]
)
def test_says_why_nothing_was_found(pattern, cause):
    assert cause in find_models([pattern], Path("out"))[pattern]


@pytest.mark.parametrize("pattern", ["own", "own/*"])
def test_nothing_that_may_be_a_model_is_passed_over(pattern):
    add_model(Path("own/a.tflite"))
    add_model(Path("own/b.bin"))
    Path("own/notes.bin").write_bytes(b"no model")
    for name in ("gone.tflite", "gone.cc", "latest"):
        Path("own", name).symlink_to("nowhere")
    names = {Path(path).name for path in find_models([pattern], Path("out"))}
    assert names == {"a.tflite", "b.bin", "gone.tflite", "gone.cc", "latest"}


def test_a_folder_that_is_named_as_a_model_must_hold_one():
    Path("m/empty.tflite").mkdir()
    assert "holds no model" in find_models(["m/*.tflite"], Path("out"))["m/empty.tflite"]
