import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

import difftest
from difftest.cases.case import Case
from difftest.formats.model import open_model
from difftest.lanes.discovery import resolve
from difftest.lanes.lane import Lane
from difftest.lanes.pool import Pool, scratch_folder
from tests.scripts import WEIGHTS, add_model, notes_of, write_script


def test_only_the_folder_of_a_killed_run_is_removed(tmp_path, monkeypatch):
    def left_by_a_killed_run():
        code = "import os; from difftest.lanes.pool import scratch_folder as new\n"
        code += "with new() as folder: print(folder, flush=True); os._exit(9)"
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        ended = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        return Path(ended.stdout.strip())

    def listing():
        return {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    original = left_by_a_killed_run()
    renamed = original.rename(tmp_path / "difftest-run-renamed")
    shutil.copytree(renamed, original)
    for name, file in (("notes", "notes.txt"), ("locked", ".lock")):
        (tmp_path / f"difftest-run-{name}").mkdir()
        (tmp_path / f"difftest-run-{name}/{file}").write_text("mine")
    for folder in tmp_path.iterdir():
        os.utime(folder, (0, 0))
    users = listing()
    with scratch_folder() as live:
        abandoned = left_by_a_killed_run()
        assert abandoned.parent == tmp_path and abandoned.exists()
        with scratch_folder():
            assert live.exists() and not abandoned.exists()
    assert listing() == users


def test_workers_that_start_together_end_apart(tmp_path):
    body = """
        def load(path):
            return lambda inputs: [np.array(os.getpid())]

        def load_no_copy(path):
            print("last words")
            os._exit(7)
    """
    [backend] = resolve([str(write_script(tmp_path, "pair", body))], tmp_path)
    model, us = open_model(add_model(tmp_path / "add.tflite")), psutil.Process()
    before = set(us.children(recursive=True)), us.num_fds()
    with Pool(tmp_path, 1) as pool:
        lanes = [pool.lane(backend, path) for path in ("copy", "no-copy")]
        Lane.spawn_all(lanes)
        death = lanes[1].open(model).load()
        assert (death.message, death.log) == ("exited with status 7", "last words")
        worker = psutil.Process(int(lanes[0].open(model).run([Case((WEIGHTS,))])[0].outputs[0]))
        assert (worker.ppid() != us.pid) == (sys.platform == "linux")
    assert set(us.children(recursive=True)) <= before[0] and us.num_fds() <= before[1]


def test_a_backend_that_does_not_read_the_format_is_not_started(tmp_path):
    script = write_script(tmp_path, "other", "FORMATS = ['pte']; note('imported')")
    model = add_model(tmp_path / "add.tflite")
    difftest.check(model, backends=["litert", script], cases=1, out=tmp_path)
    assert len(notes_of(script)) == 1  # to learn its formats
