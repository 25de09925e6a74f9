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
        options = {"backends": [f"torch@{TORCH}"], "cases": 1, "seed": 1, "out": tmp_path / "out", "jobs": 1}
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
        options = {"backends": [f"torch@{TORCH}"], "cases": 1, "out": tmp_path / "out"}
        (result,) = difftest.check(model, against=tmp_path / f"{name}.pt2", **options).models
        assert (result.verdict == "error", "training mode" in result.reason) == (trains, trains)
