"""The command as a process: signals, terminals, imports and installed plugins."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import psutil
import pytest

from tests.scripts import add_model, notes_of, write_script

COMMAND = [sys.executable, "-m", "difftest"]
QUICK = ["--model", "add.tflite", "--cases", "2"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_model(tmp_path / "add.tflite")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "models"),
    [(signal.SIGINT, 1), (signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGKILL, 1), (signal.SIGKILL, 2)],
)
def test_a_signal_during_a_native_hang_leaves_nothing(tmp_path, number, models):
    body = """
        def load(path):
            import tempfile

            tempfile.mkstemp()
            if os.fork():
                note("hanging")
            ctypes.PyDLL(None).sleep(200)  # holds the GIL
    """
    script = write_script(tmp_path, "stuck", body)
    files = [add_model(tmp_path / f"{index}.tflite") for index in range(models)]
    (temporary := tmp_path / "tmp").mkdir()
    process = subprocess.Popen(
        [*COMMAND, "--model", *files, "--backend", script, "--jobs", "2"],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_until(lambda: len(notes_of(script)) == models)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert len(descendants) >= 2 * models and "[TEST PASSED]" not in out
    if number == signal.SIGKILL:
        wait_until(lambda: all(map(is_gone, descendants)))
    else:
        assert (process.returncode, err) == (128 + number, "difftest: interrupted\n")
        assert all(map(is_gone, descendants)) and os.listdir(temporary) == []


WRONG_THEN_STUCK = """
    def load_no_copy(path):
        run, calls = litert(path), []

        def wrong(inputs):
            calls.append(1)
            if len(calls) == 2:
                note("stuck")
                time.sleep(200)
            return [run(inputs)[0] + 1]

        return wrong
"""


@pytest.mark.parametrize(("number", "jobs"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_prints_and_saves_what_is_known(tmp_path, number, jobs):
    script = write_script(tmp_path, "stuck", WRONG_THEN_STUCK)
    files = [add_model(tmp_path / f"{index}.tflite") for index in range(3)]
    command = [*COMMAND, "--model", *files, "--backend", script, "--jobs", str(jobs), "--json", "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(notes_of(script)) == jobs)
        process.send_signal(number)
        out, _ = process.communicate(timeout=60)
    models = json.loads((tmp_path / "r.json").read_text())["models"]
    assert process.returncode == 128 + number and out.count("stuck:no-copy differs from") >= jobs
    assert [model["verdict"] for model in models] == ["mismatch"] * jobs + ["undecided"] * (3 - jobs)
    assert "interrupted" in models[-1]["reason"]
    assert os.path.isfile(models[0]["findings"][0]["repro"] + "/repro.py")


@pytest.mark.parametrize("is_read", [True, False])
def test_an_interrupted_run_that_saw_no_fault_does_not_pass(tmp_path, is_read):
    script = write_script(tmp_path, "stuck", WRONG_THEN_STUCK.replace("+ 1]", "]"))
    command = [*COMMAND, *QUICK, "--backend", script, "--json", "r.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(lambda: notes_of(script))
        if not is_read:
            process.stdout.close()
        process.send_signal(signal.SIGINT)
        assert not is_read or process.stdout.read().endswith("the run was interrupted\n[TEST INCOMPLETE]\n")
    comparison = json.loads((tmp_path / "r.json").read_text())["models"][0]["comparisons"][0]
    assert (process.returncode, comparison["verdict"], comparison["cases"]) == (130, "undecided", 1)


def test_a_terminal_shows_a_progress_bar_and_an_error_once():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    arguments = [*QUICK, "--model", "gone.tflite", "--backend", "litert"]
    process = subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait() == 2 and b"0/2" in shown and shown.count(b"no such file") == 1
    assert b"judging" in shown


def loaded_after(arguments):
    """The modules and shared libraries that the harness holds at its exit."""
    code = (
        "import atexit, sys; from difftest.cli.main import main;"
        "atexit.register(lambda: print(*sys.modules, open('/proc/self/maps').read(), file=sys.stderr));"
        "sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=True
    )
    return done.stderr.split()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_help_needs_no_numpy_and_a_check_loads_no_runtime():
    assert "numpy" not in loaded_after(["--help"])
    loaded = loaded_after(QUICK)
    assert "numpy" in loaded and not [name for name in loaded if "_pywrap" in name]
    assert not [name for name in loaded if "ai_edge_litert/" in name]


def test_broken_plugins_spoil_only_runs_that_name_them(tmp_path):
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text(
        "[difftest.backends]\nfatal = fatal:B\nabsent = absent:B\nsound = sound:LITERT_REF\n"
    )
    (tmp_path / "fatal.py").write_text("import os; os.abort()")
    (tmp_path / "sound.py").write_text("from difftest_interpreters.litert import LITERT_REF")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([*COMMAND, *arguments], env=environment, capture_output=True, text=True)

    listing, default, named = run("backends"), run(*QUICK), run(*QUICK, "--backend", "absent")
    assert (listing.returncode, default.returncode, named.returncode) == (0, 0, 2)
    for text in ("litert *", "litert-ref:no-copy", "sound:copy", "backend fatal (fatal:B) is broken"):
        assert text in listing.stdout
    assert "died of SIGABRT" in default.stderr and "No module named 'absent'" in named.stderr


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_lost_output_costs_no_report_and_is_no_mismatch(tmp_path, redirection):
    add_model(tmp_path / "add.tflite")
    line = f"'{sys.executable}' -m difftest --model add.tflite --backend litert --cases 2"
    line += f" --json r.json {redirection}"
    ended = subprocess.run(line, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 2 and "standard output" in ended.stderr and "Traceback" not in ended.stderr
    assert json.loads((tmp_path / "r.json").read_text())["models"][0]["verdict"] == "identical"
