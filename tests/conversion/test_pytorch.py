import os
import subprocess
from pathlib import Path

import pytest

import difftest
from benchmarks._exporters import TORCH_VARIABLE, run_script
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.reproducer.replay import replay

TORCH = os.environ.get(TORCH_VARIABLE)
pytestmark = pytest.mark.skipif(
    not TORCH, reason=f"set {TORCH_VARIABLE} to an environment with torch and its exporters"
)
CHANGED = {"cnn": "c2", "llama": "lm.model.layers.1.mlp.up_proj"}


def test_exports_pass_against_pytorch_and_a_changed_weight_is_blamed_on_its_module(tmp_path):
    run_script("_converters.py", "exports", tmp_path)  # so slow that one test shares it
    for name, module in CHANGED.items():
        files = [
            tmp_path / f"{name}{change}.{suffix}" for change in ("", "_changed") for suffix in ("onnx", "pte")
        ]
        options = {
            "backends": ["reference", f"torch@{TORCH}"],
            "cases": 1,
            "seed": 1,
            "out": tmp_path / "out",
            "jobs": 1,
        }
        models = difftest.check(files, against=tmp_path / f"{name}.pt2", **options).models
        assert [model.verdict for model in models] == ["rounding"] * 2 + ["mismatch"] * 2
        for model in models[2:]:
            (finding,) = model.findings
            assert finding.operator.node == module and ".py:" in finding.summary
    assert replay(Path(finding.repro)).now is not None


def test_a_module_is_taken_from_python(tmp_path):
    script = """
import torch, difftest
net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)).eval()
torch.onnx.export(net, (torch.ones(1, 8),), "net.onnx", dynamo=False)
for _ in range(2):
    (model,) = difftest.check("net.onnx", against=net, backends=["reference"], cases=1).models
    print(model.verdict.failed, model.reason, *(finding.operator.node for finding in model.findings))
    net[2].weight.data[0, 0] += 1
"""
    done = subprocess.run([f"{TORCH}/bin/python", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert [line.split() for line in done.stdout.splitlines()] == [["False"], ["True", "2"]], done.stderr


@pytest.mark.slow
def test_a_program_in_training_mode_is_no_source(tmp_path):
    script = """
import torch
nets = {"a": torch.nn.Dropout(), "b": torch.nn.BatchNorm1d(8), "c": torch.nn.Dropout().eval()}
for name, net in nets.items():
    torch.export.save(torch.export.export(net, (torch.ones(2, 8),)), f"{name}.pt2")
"""
    subprocess.run([f"{TORCH}/bin/python", "-c", script], cwd=tmp_path, check=True)
    builder = OnnxBuilder()
    builder.output(builder.op("Identity", [builder.input([2, 8])]))
    model = builder.save(tmp_path / "same.onnx")
    for name, trains in (("a", True), ("b", True), ("c", False)):
        options = {"backends": ["reference", f"torch@{TORCH}"], "cases": 1, "out": tmp_path / "out"}
        (result,) = difftest.check(model, against=tmp_path / f"{name}.pt2", **options).models
        assert (result.verdict == "error", "training mode" in result.reason) == (trains, trains)


def test_a_module_that_cannot_be_traced_runs_eagerly(tmp_path):
    script = """
import torch, difftest
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = torch.nn.Linear(8, 8)
    def forward(self, x):
        return self.dense(x) if x.abs().sum().item() >= 0 else x
net = Net().eval()
torch.onnx.export(net.dense, (torch.ones(2, 8),), "net.onnx", dynamo=False)
for _ in range(2):
    result = difftest.check("net.onnx", against=net, backends=["reference"], cases=1)
    print(result.exit_status, *(finding.summary for finding in result.models[0].findings))
    net.dense.weight.data[0, 0] += 1
"""
    done = subprocess.run([f"{TORCH}/bin/python", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    healthy, broken = done.stdout.splitlines()
    assert healthy == "0" and broken.startswith(
        "1 the converted model differs from its source at its output"
    ), done.stderr


def test_a_program_may_write_through_a_view_and_naming_torch_keeps_the_default_runtimes(tmp_path):
    script = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        y = x.sin()
        y[0].mul_(2)
        return torch.nn.functional.dropout(y, 0.5, False).relu_() + x
example = (torch.ones(3, 8),)
torch.export.save(torch.export.export(Net(), example), "net.pt2")
torch.onnx.export(Net(), example, "net.onnx", dynamic_shapes=({0: "rows"},), verbose=False)
"""
    subprocess.run([f"{TORCH}/bin/python", "-c", script], cwd=tmp_path, check=True)
    options = {"backends": [f"torch@{TORCH}"], "cases": 2, "seed": 1, "out": tmp_path / "out"}
    result = difftest.check(tmp_path / "net.onnx", against=tmp_path / "net.pt2", **options)
    (model,) = result.models
    assert result.passed and "onnxruntime" in {lane.backend for lane in model.lanes}
    assert "the source allows only one size, [3, 8]" in model.comparisons[-1].notes[0]
