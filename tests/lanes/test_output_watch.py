"""Outputs that change after a run has returned them."""

import subprocess
import sys
from pathlib import Path

import pytest

import difftest
from difftest.build import ModelBuilder, OnnxBuilder
from difftest.reproducer.replay import replay
from tests.runtimes import installed
from tests.scripts import write_script

# Runs a model that negates its input, and also gives that input. `own` is a buffer of the session's.
SCRIPT = """
def pointing_into(value):
    return np.ctypeslib.as_array((ctypes.c_float * value.size).from_address(value.ctypes.data))


class Session:
    def __init__(self, path):
        self.plain, self.own = litert(path), np.zeros(4, np.float32)

    def __del__(self):
        self.own[:] = 7

    def run(self, inputs):
        y, own = self.plain(inputs), self.own
        {line}
        return y


def load(path):
    return Session(path).run


HANDS_OVER_OUTPUTS = {hands_over}
"""


def findings_of(tmp_path, line, hands_over=False):
    model = ModelBuilder()
    x = model.input([4])
    model.output(model.op("NEG", [x]), x)
    script = write_script(tmp_path, "npu", SCRIPT.format(line=line, hands_over=hands_over))
    options = {"backends": [script], "cases": 4, "seed": 1, "out": tmp_path / "out"}
    result = difftest.check(model.save(tmp_path / "neg.tflite"), **options)
    assert result.passed != bool(result.models[0].findings)
    return result.models[0].findings


@pytest.mark.parametrize(
    "line",
    [
        "own[:] = y[0]; y = [own, inputs[0]]",
        "own[:] = y[0]; y = [own[:], inputs[0][:]]",
        "self.held = inputs; y[-1] = pointing_into(inputs[0])",
    ],
)
def test_a_script_may_use_its_buffer_again_or_give_an_input_that_it_holds(tmp_path, line):
    assert not findings_of(tmp_path, line)


@pytest.mark.parametrize(
    ("line", "hands_over", "change"),
    [
        (
            "y[1:] = [pointing_into(inputs[0]) for _ in y[1:]]",
            False,
            "output 1 changes once an input is freed",
        ),
        pytest.param("own[:] = y[0]; y[0] = own[:]", True, "output 0 changes", marks=pytest.mark.slow),
        pytest.param("y[0] = self.own = y[0].copy()", True, "when its session ends", marks=pytest.mark.slow),
    ],
)
def test_an_output_that_changes_is_found_and_reproduces(tmp_path, line, hands_over, change):
    (finding,) = findings_of(tmp_path, line, hands_over)
    assert finding.kind == "changed-output" and change in finding.summary
    done = subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "changes" in done.stderr
    assert replay(Path(finding.repro)).now


@pytest.mark.parametrize(("backend", "count"), [("onnxruntime", 0), ("onnxruntime@1.25.1", 1)])
def test_an_input_that_is_an_output_too(tmp_path, backend, count):
    backends, model = [installed(backend)], OnnxBuilder()
    x = model.input([2])
    model.output(model.op("Neg", [x]), x)
    path = model.save(tmp_path / "neg.onnx")
    result = difftest.check(path, backends=backends, cases=2, out=tmp_path / "out")
    names = [item.defect.name for item in result.models[0].findings]
    assert names == ["onnxruntime-output-points-into-input"] * count and result.passed != bool(count)
