"""External data and .ort files through every part that copies a model."""

import shutil
import subprocess
import sys

import pytest

import difftest
from difftest.cli.main import main
from difftest.formats.files import read_model
from difftest.formats.model import open_model
from difftest.lanes.command_runner import Runner
from difftest.lanes.discovery import resolve
from difftest.lanes.staging import stage
from tests.formats.onnx import samples
from tests.formats.onnx.samples import WEIGHTS, X, as_ort, outputs, saved

samples.runtime()

# Its no-copy lane is wrong for the whole model alone, so that no smaller part stands in for it.
FAULTY = """
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def load(path):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs)})


def load_no_copy(path):
    run, is_whole = load(path), b"weights.bin" in Path(path).read_bytes()
    return lambda inputs: [y + is_whole for y in run(inputs)]
"""


def checked(folder, path, **options):
    return difftest.check(path, cases=2, seed=1, out=folder / "out", **options).models[0]


def moved_reproducer(result, folder, *gone):
    moved = shutil.move(result.findings[0].repro, folder / "moved")
    for name in gone:
        shutil.rmtree(folder / name)
    return moved


def test_a_reproducer_keeps_its_external_data_when_moved(tmp_path):
    path = saved(samples.dense(), tmp_path / "model" / "net.onnx", "data/weights.bin")
    (tmp_path / "npu.py").write_text(FAULTY)
    moved = moved_reproducer(checked(tmp_path, path, backends=[str(tmp_path / "npu.py")]), tmp_path, "model")
    assert main(["replay", str(moved)]) == 1
    done = subprocess.run([sys.executable, moved / "repro.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "output 0" in done.stderr and "Traceback" not in done.stderr


def test_twins_whose_data_files_have_one_name_keep_their_own_weights(tmp_path):
    path = saved(samples.dense(), tmp_path / "a" / "net.onnx", "weights.bin")
    twin = saved(samples.dense(2 * WEIGHTS), tmp_path / "b" / "net.onnx", "weights.bin")
    result = checked(tmp_path, path, backends=["onnxruntime"], paths=["copy"], against=twin)
    assert result.verdict == "mismatch"
    assert main(["replay", str(moved_reproducer(result, tmp_path, "a", "b"))]) == 1


def test_an_ort_file_goes_as_it_is_only_to_lanes_that_take_it(tmp_path):
    path = as_ort(saved(samples.dense(), tmp_path / "net.onnx"))
    runtime, reference = resolve(["onnxruntime", "reference"], tmp_path)
    stage(open_model(path), 0, runtime, "", tmp_path / "whole")
    assert (tmp_path / "whole.ort").read_bytes() == path.read_bytes()
    for backend, layout in ((runtime, "external"), (reference, "")):
        source = stage(open_model(path), 0, backend, layout, tmp_path / backend.name)
        assert source.path.endswith(".onnx") and (outputs(source.path, X)[0] == outputs(path, X)[0]).all()


@pytest.mark.parametrize("is_ort", [False, True])
def test_check_inspect_and_run(is_ort, tmp_path, capsys):
    path = saved(samples.dense(), tmp_path / "net.onnx", None if is_ort else "data/weights.bin")
    path = as_ort(path) if is_ort else path
    assert checked(tmp_path, path, backends=["onnxruntime"], paths="copy,no-copy").verdict == "identical"
    assert main(["inspect", "--model", str(path)]) == 0
    assert (": ort," if is_ort else "in another file") in capsys.readouterr().out
    assert main(["run", "--model", str(path), "--backend", "onnxruntime:no-copy"]) == 0


def test_commands_find_external_data_beside_their_model(tmp_path):
    location = f"{'long' * 40}/weights.bin"
    path = saved(samples.branching(), tmp_path / "net.onnx", location)
    (tmp_path / "unrelated.bin").touch()
    settings = {"values": {"here": ""}, "prepare": [], "cleanup": []}
    runner = Runner(settings, str(path), [], [])
    try:
        assert read_model(runner.values["model"]).companions[0].path == runner.work / location
        assert not (runner.work / "unrelated.bin").exists()
    finally:
        runner.close()
