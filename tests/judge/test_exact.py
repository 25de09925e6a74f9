"""`--exact`: any differing byte fails the other lane."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.reproducer.replay import replay
from tests.scripts import WEIGHTS, add_model, write_script

INT8_CNN = Path(__file__).parents[2] / "models" / "int8_cnn.tflite"
# LiteRT's reference kernels, one operator at a time, so that a fault reaches the operators after it.
STEPWISE = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from difftest.formats.files import model_bytes, parse_model
from difftest.ops.cutting import cut


def load(path):
    graph = parse_model(open(path, "rb").read())
    body, steps = graph.subgraphs[0], []
    for position, operator in enumerate(body.operators):
        part = cut(graph, 0, [position])
        kernels = OpResolverType.BUILTIN_REF
        runtime = Interpreter(model_content=model_bytes(part.graph), experimental_op_resolver_type=kernels)
        steps.append((operator.name, part, runtime))

    def run(inputs):
        values = dict(zip(body.inputs, inputs))
        for name, part, runtime in steps:
            for port, index in zip(runtime.get_input_details(), part.inputs):
                runtime.resize_tensor_input(port["index"], values[index].shape)
            runtime.allocate_tensors()
            for port, index in zip(runtime.get_input_details(), part.inputs):
                runtime.set_tensor(port["index"], values[index])
            runtime.invoke()
            for port, index in zip(runtime.get_output_details(), part.outputs):
                values[index] = runtime.get_tensor(port["index"])
                if name == FAULTY:
                    values[index].flat[3] ^= 1
        return [values[index] for index in body.outputs]

    return run
"""
ONE_ULP = """
def load(path):
    run = litert(path)
    return lambda inputs: [np.nextafter(out, np.float32(np.inf)) for out in run(inputs)]
"""


def stepwise(folder, faulty):
    (folder / "npu.py").write_text(f"FAULTY = {faulty!r}{STEPWISE}")
    return folder / "npu.py"


def check(model, out, **options):
    return difftest.check(model, out=out / "out", **({"cases": 6, "seed": 1} | options))


def test_a_faithful_script_passes(tmp_path):
    result = check(INT8_CNN, tmp_path, backends=[stepwise(tmp_path, "")], exact="litert-ref")
    (exact,) = (item for item in result.models[0].comparisons if item.is_exact)
    assert result.passed and (exact.verdict, exact.cases) == ("identical", 6)


def test_one_step_in_one_inner_element_is_blamed_there(tmp_path, standalone):
    backends = [stepwise(tmp_path, "DEPTHWISE_CONV_2D")]
    (finding,) = check(INT8_CNN, tmp_path, backends=backends, exact="litert-ref").models[0].findings
    assert (finding.lane, finding.operator.name) == ("npu:copy", "DEPTHWISE_CONV_2D")
    assert replay(Path(finding.repro)).now and not replay(Path(finding.repro), "litert-ref").now


def test_recorded_outputs_may_be_golden(tmp_path, standalone):
    model, x = add_model(tmp_path / "add.tflite"), np.float32([0.1, 0.2, 0.3, 0.4])
    np.savez(tmp_path / "case.npz", input_0=x, output_0=np.nextafter(x + WEIGHTS, np.float32(0)))
    options = {"backends": ["litert"], "data": tmp_path / "case.npz"}
    assert check(model, tmp_path, **options).passed
    (finding,) = check(model, tmp_path, exact="expected", **options).models[0].findings
    assert (finding.kind, finding.lane) == ("not-exact", "litert:copy")
    assert "differs" in standalone(finding.repro).stderr and replay(Path(finding.repro)).now


def test_a_demand_that_nothing_meets_is_no_pass(tmp_path):
    model = add_model(tmp_path / "add.tflite")
    (problem,) = check(model, tmp_path, backends=["litert"], exact="expected").problems
    assert "--exact compared nothing: the model has no recorded outputs" in problem
    script = write_script(tmp_path, "npu", "")
    problems = check(model, tmp_path, backends=["reference", script], paths="copy,no-copy").problems
    assert problems == ["import path no-copy was not compared"]


def test_tolerances_without_effect_are_said_to_have_none(tmp_path):
    (model,) = check(INT8_CNN, tmp_path, backends=["reference", "litert"], atol=0, rtol=0).models
    assert any("--atol and --rtol had no effect" in warning for warning in model.warnings)


@pytest.mark.parametrize(
    "command",
    [
        "pytest --difftest-model add.tflite --difftest-backend npu.py --difftest-exact litert-ref",
        "difftest nightly --suite suite.toml --out out",
        "difftest hunt --backend npu.py --exact litert-ref --ops ADD --time 2 --seed 1 --out out",
    ],
)
@pytest.mark.slow
def test_every_front_end_takes_it(tmp_path, command):
    add_model(tmp_path / "add.tflite"), write_script(tmp_path, "npu", ONE_ULP)
    (tmp_path / "suite.toml").write_text(
        'models = ["add.tflite"]\nbackends = ["npu.py"]\nexact = "litert-ref"'
    )
    line = [sys.executable, "-m", *command.split()]
    ended = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 1 and "litert-ref:copy" in ended.stdout, ended.stdout + ended.stderr
