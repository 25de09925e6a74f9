"""A reproducer tells the truth: about its inputs, the right outputs, what it needs, and its own failure."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from benchmarks.planted.catalogue import FAULTS
from benchmarks.planted.examination import examine, reproducer_flaws, saved
from difftest.build import OnnxBuilder
from difftest.report.text import evidence_values
from difftest.reproducer.replay import replay
from difftest.results import Evidence
from tests.judge.graphs import chain


def run_script(folder):
    return subprocess.run([sys.executable, Path(folder, "repro.py")], capture_output=True, text=True, cwd="/")


def test_the_inputs_that_are_shown_give_the_outputs_that_are_shown(judged, tampering, tmp_path):
    x = np.zeros(16, np.float32)
    x[3] = np.nextafter(np.float32(1000), np.float32(2000))
    np.savez(tmp_path / "case.npz", input_0=x)
    script = tampering(f"y[0][x[0] == np.float32({float(x[3])!r})] = 5")
    (finding,) = judged(chain("SIN"), script, data=tmp_path / "case.npz", cases=0).findings
    text = Path(finding.repro, "README.md").read_text()
    shown = np.array(re.search(r"input 0: \[(.*?)\]", text, re.DOTALL)[1].split(","), np.float32)
    assert np.array_equal(shown, np.load(Path(finding.repro, "inputs.npz"))["input_0"])
    assert np.float32(re.search(r"input (\S+)   exact", text)[1]) == x[3] and x[3] in shown


def test_evidence_has_the_digits_that_give_an_input_back():
    inputs = (float(np.float32(0.1)), float(np.float32(1000.00006)), 0.1 + 1e-12, 1e300, 2**62 + 1)
    shown = evidence_values(Evidence(0, (), 0.0, 1.0, 0.0, 1, 1, inputs))[0]
    assert shown == f"0.1, 1000.00006, {0.1 + 1e-12}, 1e+300, {2**62 + 1}"


def test_a_script_travels_with_its_modules_and_a_broken_set_up_exits_2(judged, tampering, tmp_path):
    (tmp_path / "vendor").mkdir()
    (tmp_path / "vendor" / "__init__.py").write_text("from .tables import OFFSET\n")
    (tmp_path / "vendor" / "tables.py").write_text("OFFSET = 0.25\n")
    (tmp_path / "backend.py").write_text("from vendor import OFFSET\n")
    script = tampering("import backend\ny[0] += backend.OFFSET")
    (finding,) = judged(chain("TANH"), script).findings
    folder = Path(shutil.move(finding.repro, tmp_path / "elsewhere"))
    for name in ("npu.py", "backend.py", "vendor/__init__.py", "vendor/tables.py"):
        (tmp_path / name).unlink()
    assert "```text\nai_edge_litert\nnumpy\n```" in (folder / "README.md").read_text()
    assert run_script(folder).returncode == 1 and replay(folder).now
    (folder / "modules" / "vendor" / "tables.py").write_text("OFFSET = 0\n")
    assert run_script(folder).returncode == 0
    shutil.rmtree(folder / "modules")
    assert run_script(folder).returncode == 2


@pytest.mark.parametrize("missing", ["model.tflite", "inputs.npz", "the runtime", "the device"])
def test_a_broken_set_up_is_not_the_error_that_was_found(judged, tampering, missing):
    script = tampering("raise RuntimeError('the queue is full')")
    (finding,) = judged(chain("TANH"), script, cases=1).findings
    assert run_script(finding.repro).returncode == 1
    if missing == "the runtime":
        Path(script).write_text("import a_runtime_that_is_not_installed\n")
    elif missing == "the device":
        Path(script).write_text("def load(path):\n    raise RuntimeError('no device was found')\n")
    else:
        Path(finding.repro, missing).unlink()
    assert run_script(finding.repro).returncode == 2


def test_the_opset_is_stated(tmp_path):
    pytest.importorskip("onnxruntime")
    model = OnnxBuilder(opset=14)
    model.output(model.op("Relu", [model.input([4])], [4]))
    script = tmp_path / "npu.py"
    script.write_text("FORMATS = ['onnx']\nload = lambda path: lambda x: [x[0] + 1]\n")
    result = difftest.check(
        model.save(tmp_path / "net.onnx"), backends=[script], cases=2, out=tmp_path / "out"
    )
    assert "\nopset 14" in Path(result.models[0].findings[0].repro, "README.md").read_text()


@pytest.mark.parametrize("name", ["lstm-forget-bias", "lstm-fp16", "in-place-while-live"])
@pytest.mark.slow
def test_a_script_passes_on_correct_runtimes(name, tmp_path):
    (finding,) = examine(FAULTS[name], saved(FAULTS[name].model, tmp_path), tmp_path, cases=8).result.findings
    assert reproducer_flaws(finding) == []
