"""Long sums and free choices, for programs."""

import numpy as np
import pytest

import difftest
from difftest.formats.pte.builder import ProgramBuilder

# The reference interpreter as a script backend, with its weights or results changed.
BACKEND = """
from dataclasses import replace
from pathlib import Path
import numpy as np
from difftest.formats.files import read_model
from difftest.formats.storage import as_constant, constant_value
from difftest.ops.interpreter import Interpreter

def changed(tensor):
    if tensor.constant is None or tensor.dtype != "float32":
        return tensor
    w = constant_value(tensor)
    return replace(tensor, constant=as_constant({weights}, "float32"))

def load(path):
    graph = read_model(Path(path))
    body = replace(graph.subgraphs[0], tensors=tuple(map(changed, graph.subgraphs[0].tensors)))
    run = Interpreter(replace(graph, subgraphs=(body,))).run
    return lambda x: {results}
"""


@pytest.fixture
def verdict(tmp_path):
    def check(program, weights="w", results="run(x)", **options):
        backend = tmp_path / "npu.py"
        backend.write_text(BACKEND.format(weights=weights, results=results))
        options = {"cases": 2, "seed": 1, "jobs": 1, "paths": ["copy"], "out": tmp_path / "out", **options}
        result = difftest.check(
            program.save(tmp_path / "net.pte"), backends=["reference", backend], **options
        )
        return result.models[0].verdict

    return check


def weights(*shape):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("kernel", "shape", "args", "result"),
    [
        ("addmm", (1, 8192), lambda x: [np.zeros(4, "f4"), x, weights(8192, 4), 1, 1], (1, 4)),
        ("mm", (8192, 1), lambda x: [weights(4, 8192), x], (4, 1)),
        (
            "convolution",
            (1, 4096, 2),
            lambda x: [x, weights(4, 4096, 2), None, [1], [0], [1], False, [0], 1],
            (1, 4, 1),
        ),
    ],
)
def test_rounded_weights_in_a_long_sum_are_found(verdict, kernel, shape, args, result):
    program = ProgramBuilder()
    program.output(program.op(f"aten::{kernel}.out", args(program.input(shape)), result))
    assert verdict(program, weights="w.astype('f2').astype('f4')", ranges={"0": (1, 2)}) == "mismatch"


def test_a_probe_keeps_one_tensor_in_both_operands(verdict):
    program = ProgramBuilder()
    x = program.input((80, 80))
    program.output(program.op("aten::mm.out", [x, x]))
    assert verdict(program) == "identical"


@pytest.mark.parametrize(("indices", "expected"), [("i[::-1].copy()", "rounding"), ("i * 0", "mismatch")])
def test_ties_may_be_broken_in_any_valid_way(verdict, indices, expected):
    program = ProgramBuilder()
    outputs = [program.tensor((3,)), program.tensor((3,), "int64")]
    program.call("aten::topk.values", [program.input((5,)), 3, 0, True, True], outputs)
    program.output(*outputs)
    results = f"(lambda v, i: [v, {indices}])(*run(x))"
    assert verdict(program, results=results, ranges={"0": (1, 1)}, cases=1) == expected
