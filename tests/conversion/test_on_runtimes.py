import subprocess
import sys

import numpy as np
import pytest

import difftest
from difftest.formats.tflite.builder import ModelBuilder
from difftest.reproducer.replay import replay
from tests.scripts import write_script

RANDOM = np.random.default_rng(0)
WEIGHTS, FACTORS = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((5, 9), (5,)))


def net(path, folded=False, spoiled=False, swapped=False, width=9):
    """tanh(dense(x) * factors) + y"""
    model = ModelBuilder("circle" if path.suffix == ".circle" else "tflite")
    ports = {"x": [1, width], "y": [1, 5]}
    inputs = {name: model.input(ports[name], name=name) for name in sorted(ports, reverse=swapped)}
    factors = FACTORS * np.float32(1.01 if spoiled else 1)
    weights = (WEIGHTS * factors[:, None] if folded else WEIGHTS)[:, :width]
    value = model.op("FULLY_CONNECTED", [inputs["x"], np.ascontiguousarray(weights), None], [1, 5])
    value = value if folded else model.op("MUL", [value, factors])
    model.output(model.op("ADD", [model.op("TANH", [value]), inputs["y"]]))
    return model.save(path)


def check(tmp_path, against, backends=("reference", "litert"), **changes):
    options = {"backends": backends, "paths": "copy", "cases": 12, "seed": 1, "out": tmp_path / "out"}
    return difftest.check(net(tmp_path / "new.tflite", **changes), against=against, **options).models[0]


def twin_verdicts(model):
    return [item.verdict for item in model.comparisons if item.baseline.endswith(":against")]


@pytest.mark.parametrize("name", ["old.tflite", "old.circle"])
def test_the_same_model_with_its_inputs_in_another_order_is_identical(tmp_path, name):
    assert twin_verdicts(check(tmp_path, net(tmp_path / name, swapped=True))) == ["identical"] * 2


def test_a_sound_optimisation_is_rounding(tmp_path):
    assert twin_verdicts(check(tmp_path, net(tmp_path / "old.tflite"), folded=True)) == ["rounding"] * 2


@pytest.mark.parametrize("backends", [["litert"], ["reference", "litert"]])
def test_a_changed_constant_is_one_finding_at_its_operator(tmp_path, backends):
    model = check(tmp_path, net(tmp_path / "old.tflite"), backends, spoiled=True)
    (finding,) = model.findings
    assert (model.verdict, finding.lane, finding.operator.name) == ("mismatch", "converted", "MUL")
    assert [item.verdict.failed for item in model.comparisons] == [
        item.baseline.endswith((":against", "source")) for item in model.comparisons
    ]
    assert replay(tmp_path / finding.repro).now is not None
    done = subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "differs from its source" in done.stdout


def test_a_kernel_that_only_the_other_model_uses_is_blamed_there(tmp_path):
    body = """
    def load(path):
        from ai_edge_litert.interpreter import Interpreter

        run, ops = litert(path), [op["op_name"] for op in Interpreter(path)._get_ops_details()]
        return lambda inputs: [run(inputs)[0] + np.float32("MUL" in ops)]
    """
    backend = str(write_script(tmp_path, "npu", body))
    (finding,) = check(tmp_path, net(tmp_path / "old.tflite"), [backend], folded=True).findings
    assert (finding.lane, finding.operator.name) == ("npu:against", "MUL")


def test_a_folder_gives_the_file_of_the_same_name(tmp_path):
    (tmp_path / "before").mkdir()
    net(tmp_path / "before/new.tflite", spoiled=True)
    assert check(tmp_path, tmp_path / "before", ["litert"]).verdict == "mismatch"


def test_another_interface_or_a_missing_file_is_an_error(tmp_path):
    model = check(tmp_path, net(tmp_path / "old.tflite", width=8))
    assert (model.verdict, model.reason[-45:]) == ("error", "te: input 0 is float32[1,8], not float32[1,9]")
    assert "gone.tflite" in check(tmp_path, tmp_path / "gone.tflite").reason
