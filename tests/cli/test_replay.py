"""`difftest replay`. A reproducer from a stranger runs nothing unannounced."""

import os
import pty
import subprocess
import sys

import pytest

import difftest
from tests.pytest_plugin.test_plugin import run_pytest
from tests.scripts import add_model, write_script

WRONG = """
Path(os.environ["MARK"]).touch()


def load(path):
    run = litert(path)
    return lambda inputs: [out + 1 for out in run(inputs)]
"""


@pytest.fixture
def received(tmp_path, monkeypatch):
    """A reproducer whose script is only in the folder, and the file that this touches when it runs."""
    monkeypatch.setenv("MARK", str(mark := tmp_path / "ran"))
    script, model = write_script(tmp_path, "npu", WRONG), add_model(tmp_path / "add.tflite")
    result = difftest.check(model, backends=["reference", script], cases=2, seed=1, out=tmp_path / "out")
    script.unlink(), mark.unlink()
    return result.models[0].findings[0].repro, mark


def replay(*arguments, typed=None):
    ours, theirs = pty.openpty()
    os.write(ours, (typed or "").encode())
    line = [sys.executable, "-m", "difftest", "replay", *arguments]
    try:
        return subprocess.run(
            line, capture_output=True, text=True, stdin=theirs if typed else subprocess.DEVNULL
        )
    finally:
        os.close(ours), os.close(theirs)


def test_with_a_backend_nothing_from_the_folder_runs(received):
    folder, mark = received
    assert replay(folder, "--backend", "reference").returncode == 0 and not mark.exists()


def test_a_terminal_is_asked_first(received):
    folder, mark = received
    declined = replay(folder, typed="\n")
    assert declined.returncode == 2 and f"{folder}/backend.py" in declined.stderr and not mark.exists()
    assert replay(folder, typed="y\n").returncode == 1 and mark.exists()
    assert replay(folder, "--yes", typed="\n").returncode == 1


def test_without_a_terminal_the_program_is_named(received):
    ended = replay(received[0])
    assert ended.returncode == 1 and "runs " + received[0] in ended.stderr


@pytest.fixture
def regressions(tmp_path):
    """A folder of two reproducers. The script of `mended` has been mended since."""
    model, body = add_model(tmp_path / "add.tflite"), WRONG.replace('Path(os.environ["MARK"]).touch()', "")
    for name in ("mended", "open"):
        script = write_script(tmp_path, name, body)
        difftest.check(model, backends=[script], cases=2, seed=1, out=tmp_path / "regressions" / name)
    write_script(tmp_path, "mended")
    return tmp_path / "regressions"


def test_a_folder_of_reproducers_fails_while_one_reproduces(regressions):
    done = replay(str(regressions))
    assert done.returncode == 1
    assert done.stdout.splitlines()[-2] == "2 reproducers; no longer reproduces: 1; still reproduces: 1"
    assert replay(str(regressions), "--backend", "litert").returncode == 0


def test_a_reproducer_that_cannot_be_tested_is_no_pass_and_stops_no_other(regressions):
    next(regressions.glob("open/*/inputs.npz")).unlink()
    done = replay(str(regressions / "open"), str(regressions / "mended"))
    assert done.returncode == 2 and "not tested: 1; no longer reproduces: 1" in done.stdout
    assert "no folder in it has one" in replay(str(regressions / "open" / "remembered")).stderr


@pytest.mark.slow
def test_pytest_collects_a_folder_of_reproducers(regressions):
    run = run_pytest(regressions.parent, "--difftest-replay=regressions")
    assert {name.split("/")[1]: ending for name, ending in run.tests.items()} == {
        "mended": "passed",
        "open": "failure",
    }
    assert (
        run_pytest(regressions.parent, "--difftest-replay=regressions", "--difftest-backend=litert").status
        == 0
    )
