import io
import zipfile

import pytest

from difftest.formats.model import hash_of
from difftest.formats.search import find_models
from tests.scripts import add_model


@pytest.fixture
def model(tmp_path):
    return add_model(tmp_path / "add.tflite").read_bytes()


def zipped(*members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def readable(folder, content):
    """By each model that is found in the bundle: whether it can be read."""
    (bundle := folder / "b.task").write_bytes(content)
    found = find_models([str(bundle)], folder / "out")
    return {path.removeprefix(f"{bundle}/"): bool(hash_of(path)) for path in found}


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_member_is_found_however_it_is_named(tmp_path, model):
    names = ["./a.tflite", "/b.tflite", "../c.tflite", "d//e", "f\\g.bin", "a.tflite", "a.tflite"]
    found = readable(tmp_path, zipped(*((name, model) for name in names)))
    plain = ["a.tflite", "a~2.tflite", "a~3.tflite", "b.tflite", "c.tflite", "d/e", "f/g.bin"]
    assert found == dict.fromkeys(plain, True)


def test_metadata_is_no_model(tmp_path, model):
    others = ["__MACOSX/._a.tflite", "._a.tflite", "folder.tflite/", "labels.txt"]
    members = [("a.tflite", model), ("more.zip", zipped(("x.txt", b""))), *((name, b"") for name in others)]
    assert readable(tmp_path, zipped(*members)) == {"a.tflite": True}


def test_each_bad_member_is_an_error_beside_the_good_ones(tmp_path, model):
    deep = model
    for name in ("m.tflite", "d.task", "d.task", "d.task"):
        deep = zipped((name, deep))
    bad = {"./cut.tflite": model[:100], "TF_LITE_DECODE": b"", "junk.task": b"junk", "none.task": zipped()}
    members = [("inner.zip", zipped(("a", model))), ("d.task", deep), *bad.items(), ("torn", model)]
    content = bytearray(zipped(*members))
    content[content.rindex(b"PK\x03\x04")] = 0
    errors = ["cut.tflite", "TF_LITE_DECODE", "junk.task", "none.task", "torn", "/".join(["d.task"] * 4)]
    assert readable(tmp_path, content) == {"inner.zip/a": True} | dict.fromkeys(errors, False)
