import os
import sys

import psutil

import difftest
from difftest.cases.case import Case
from difftest.formats.model import open_model
from difftest.lanes.discovery import resolve
from difftest.lanes.lane import Lane
from difftest.lanes.pool import Pool, scratch_folder
from tests.scripts import WEIGHTS, add_model, notes_of, write_script


def test_a_killed_runs_folder_is_removed_and_a_live_runs_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch_folder() as live:
        abandoned = live.with_name(live.name + "x")
        (abandoned / "lane").mkdir(parents=True)
        for folder in (live, abandoned):
            os.utime(folder, (0, 0))
        with scratch_folder():
            assert live.exists() and not abandoned.exists()
    assert os.listdir(tmp_path) == []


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
