"""Runs that are killed, and runs that meet."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from difftest.cases.store import remembered_folder
from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.lanes.discovery import registered_backend, resolve
from difftest.nightly.checkpoint import Checkpoint
from difftest.nightly.dependencies import conditions_of, unknown_dependency
from difftest.options import Options
from difftest.results import ModelResult, Verdict
from difftest.runner.job import Job
from difftest.runner.out_folder import file_hash
from tests.nightly.nights import Commands, report, write_backend
from tests.scripts import WEIGHTS, add_model

COMMAND = [sys.executable, "-m", "difftest", "nightly", "--model", "models", "--backend", "mine.py"]
COMMAND += ["--out", "out", "--cases", "2", "--jobs", "1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        add_model(tmp_path / f"models/{name}.tflite")


def test_a_killed_run_resumes_with_its_seed_and_its_results(capsys):
    hold = "while path.endswith('b.tflite') and Path(__file__).with_name('hold').exists(): time.sleep(0.1)"
    write_backend(prelude=f"open(Path(__file__).with_name('loads'), 'a').write(path + '\\n')\n    {hold}")
    Path("hold").touch()
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline(), process.stdout.readline()]
        process.kill()
    assert lines[1].startswith("models/a.tflite: passed on mine; ") and not Path("out/history.json").exists()
    Path("hold").unlink()
    Path("loads").write_text("")
    assert Commands(capsys).nightly() == 0 and lines[0] == f"seed {report()['seed']}\n"
    assert [model["verdict"] for model in report()["models"]] == ["identical"] * 2
    loads = Path("loads").read_text()
    assert "b.tflite" in loads and "a.tflite" not in loads and not Path("out/.unfinished").exists()


def test_a_saved_result_is_reused_only_while_nothing_has_changed(tmp_path):
    path, backend = "models/a.tflite", registered_backend("reference")
    job, checkpoint = Job(path, Options(), (backend,), 1), Checkpoint(tmp_path, "whole", 1)
    result = ModelResult(path, Verdict.IDENTICAL, sha256=file_hash(path), gaps=("a sample was not run",))
    checkpoint.save("a", conditions_of(job), result)

    def recall(**changes):
        return checkpoint.recall("a", conditions_of(replace(job, **changes)), path)

    assert recall(options=Options(jobs=7, out="elsewhere")) == result
    assert not recall(seed=2) and not recall(options=Options(cases=5))
    assert not recall(backends=(replace(backend, version="9"),))
    Path("models/a.io.npz").write_bytes(b"recorded")
    assert not recall()
    Path("models/a.io.npz").unlink()
    cases = remembered_folder(tmp_path, result.sha256)
    cases.mkdir(parents=True)
    assert recall()
    (cases / "0123456789ab.npz").write_bytes(b"remembered")
    assert not recall()
    (cases / "0123456789ab.npz").unlink()
    add_model(Path(path), name="other")
    assert not recall()


def test_every_file_that_a_job_names_is_among_its_conditions(monkeypatch):
    onnx = pytest.importorskip("onnx")
    ports = [[onnx.helper.make_tensor_value_info(name, 1, [4])] for name in "xy"]
    node = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    for folder in ("new", "old", "samples", "firmware"):
        Path(folder).mkdir()
    for path in ("new/m.onnx", "old/m.onnx"):
        graph = onnx.helper.make_graph([node], "g", *ports, [onnx.numpy_helper.from_array(WEIGHTS, "w")])
        onnx.save(
            onnx.helper.make_model(graph), path, save_as_external_data=True, location="w", size_threshold=0
        )
        assert read_model(path).companions
    files = ["samples/one.npy", "m.ptd", "delegate.so", "firmware/blob", "helper.py"]
    for name in files:
        Path(name).write_text("'NPU_MODE'")
    settings = {"delegate": "delegate.so", "delegate-options": "level=1;firmware=firmware"}
    backend = replace(registered_backend("reference"), options=settings, modules={"helper.py": "helper.py"})
    job = Job("new/m.onnx", Options(against="old", data=["samples"]), (backend,), 1)
    jobs = [job, replace(job, path="models/a.tflite", options=Options(ptd="m.ptd"))]
    seen = []

    def is_news():
        seen.append(list(map(conditions_of, jobs)))
        return seen[-1] not in seen[:-1]

    assert is_news() and not is_news() and not unknown_dependency(job)
    monkeypatch.setenv("NPU_MODE", "fast")
    assert is_news()
    for name in (*files, "new/w", "old/w", "old/m.onnx"):
        Path(name).write_bytes(Path(name).read_bytes()[::-1])
        assert is_news(), name
    for name in ("code_digest", "_machine"):
        monkeypatch.setattr(f"difftest.nightly.dependencies.{name}", lambda: "another")
        assert is_news(), name


def test_what_cannot_be_checked_is_named(tmp_path):
    Path("board.toml").write_text('format = 1\nformats = ["tflite"]\nrun = "true {model}"')
    reference = registered_backend("reference")
    for backend, reason in (
        (resolve(["board.toml"], tmp_path)[0], "board runs commands"),
        (replace(reference, options={"device": "NPU"}), "on a device"),
        (replace(reference, options={"delegate": "libnpu.so.1"}), "which libnpu.so.1"),
    ):
        assert reason in unknown_dependency(Job("models/a.tflite", Options(), (backend,), 1))


@pytest.mark.parametrize(
    ("prelude", "reason"),
    [
        (
            "import sys; sys.path.append(os.environ['PLUGINS']); import late; wrong = late.WRONG",
            "late.py has",
        ),
        pytest.param(
            "wrong = '1' in Path('plugins/late.py').read_text()", "late.py has", marks=pytest.mark.slow
        ),
        pytest.param("wrong = not os.system('grep -q 1 plugins/late.py')", "program", marks=pytest.mark.slow),
    ],
)
def test_a_pass_is_not_reused_once_what_a_script_reads_has_changed(capsys, monkeypatch, prelude, reason):
    def unwritable(*_):
        raise UsageError("the disk is full")

    Path("plugins").mkdir()
    Path("plugins/late.py").write_text("WRONG = 0")
    monkeypatch.setenv("PLUGINS", str(Path("plugins").absolute()))
    write_backend("wrong", prelude)
    run = Commands(capsys)
    with monkeypatch.context() as patch:
        patch.setattr("difftest.nightly.conclusion.store", unwritable)
        assert run.nightly(model="models/a.tflite") == 2 and "a.tflite: passed" in run.out
    Path("plugins/late.py").write_text("WRONG = 1")
    users = [Path("out/.unfinished/whole/notes.json"), Path("out/shards/1-of-2.json")]
    for path in users:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"format": 1}')
    assert run.nightly(model="models/a.tflite") == 1 and reason in run.err
    assert all(path.exists() for path in users) and not Path("out/.unfinished/whole/run.json").exists()


def test_a_second_run_waits_and_says_so():
    write_backend()
    Path("out").mkdir()
    with FileLock("out/.lock"):
        process = subprocess.Popen(COMMAND, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        line = process.stderr.readline()
        time.sleep(0.2)
        written = [path.name for path in Path("out").iterdir()]
    process.communicate(timeout=120)
    assert "another run is using it" in line and written == [".lock"] and process.returncode == 0
