"""Runs that are killed, and runs that meet."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from difftest.lanes.discovery import registered_backend
from difftest.nightly.checkpoint import Checkpoint, conditions_of
from difftest.nightly.folder import file_hash
from difftest.options import Options
from difftest.results import ModelResult, Verdict
from difftest.runner.job import Job
from tests.nightly.nights import Commands, report, write_backend
from tests.scripts import add_model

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
    assert lines[1] == "models/a.tflite: identical\n" and not Path("out/history.json").exists()
    Path("hold").unlink()
    Path("loads").write_text("")
    assert Commands(capsys).nightly() == 0 and lines[0] == f"seed {report()['seed']}\n"
    assert [model["verdict"] for model in report()["models"]] == ["identical"] * 2
    loads = Path("loads").read_text()
    assert "b.tflite" in loads and "a.tflite" not in loads and not Path("out/.unfinished").exists()


def test_a_saved_result_is_reused_only_while_nothing_has_changed(tmp_path):
    path, backend = "models/a.tflite", registered_backend("reference")
    job, checkpoint = Job(path, Options(), (backend,), 1), Checkpoint(tmp_path, "whole", 1)
    result = ModelResult(path, Verdict.IDENTICAL, sha256=file_hash(path))
    checkpoint.save("a", conditions_of(job), result)

    def recall(**changes):
        return checkpoint.recall("a", conditions_of(replace(job, **changes)), path)

    assert recall(options=Options(jobs=7, out="elsewhere")) == result
    assert not recall(seed=2) and not recall(options=Options(cases=5))
    assert not recall(backends=(replace(backend, version="9"),))
    Path("models/a.io.npz").write_bytes(b"recorded")
    assert not recall()
    Path("models/a.io.npz").unlink()
    add_model(Path(path), name="other")
    assert not recall()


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
