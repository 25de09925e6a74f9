"""Inputs for ExecuTorch programs, held against the oracle."""

from dataclasses import replace

import numpy as np
import pytest

from difftest.cases.generation import CaseSource
from difftest.cases.inference import infer
from difftest.formats.graph import Operator
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.pte.terms import JUMP
from tests.cases.test_space import checked

TABLE = np.arange(35, dtype=np.float32).reshape(7, 5)


def needs(program):
    return infer(program.graph(), 0, {}).needs


@pytest.mark.parametrize(
    ("kernel", "args", "shape", "low", "high"),
    [
        ("embedding.out", lambda at: [TABLE, at, -1, False, False], (3, 5), 0, 6),
        ("index_select.out", lambda at: [TABLE, -1, at], (7, 3), 0, 4),
        ("gather.out", lambda at: [TABLE[0], 0, at, False], (3,), 0, 4),
        ("index.Tensor_out", lambda at: [TABLE, [None, at]], (7, 3), -5, 4),
        ("index_put.out", lambda at: [TABLE, [at], TABLE[0], False], (7, 5), 0, 6),
        ("scatter.value_out", lambda at: [TABLE[0], 0, at, 1.5], (5,), 0, 4),
    ],
)
@pytest.mark.parametrize("values", ["ordinary", "extreme"])
def test_indices_through_views_and_casts(kernel, args, shape, low, high, values):
    program = ProgramBuilder()
    flat = program.op("executorch_prim::et_view.default", [program.input((3, 1), "int32"), [3]], (3,))
    at = program.op("dim_order_ops::_to_dim_order_copy.out", [flat, False, [0]], dtype="int64")
    program.output(program.op(f"aten::{kernel}", args(at), shape, "float32"))
    cases, _ = checked(program.graph(), 20, values)
    drawn = np.array([case.inputs[0] for case in cases])
    assert (drawn.min(), drawn.max()) == (low, high)


def test_each_column_gets_the_range_of_its_own_table():
    program = ProgramBuilder()
    pairs = program.input((1, 2), "int64")
    one = program.op("dim_order_ops::_to_dim_order_copy.out", [np.int32([1]), False, [0]], (1,), "int64")
    for column, table in enumerate((TABLE, TABLE[:3])):
        at = program.op("aten::select_copy.int_out", [pairs, 1, column], (1,))
        at = program.op("aten::sub.out", [at, one, 1])
        program.output(program.op("aten::embedding.out", [table, at, -1, False, False], (1, 5), "float32"))
    (need,) = needs(program)
    assert (need.domain.low.tolist(), need.domain.high.tolist(), need.is_unsure) == ([1, 1], [7, 3], False)


@pytest.mark.parametrize(
    ("kernel", "dtype", "rest"),
    [
        *((f"{name}.out", "float32", ()) for name in ("log", "log1p", "log2", "sqrt", "rsqrt", "reciprocal")),
        ("log1p.out", "bfloat16", ()),
        ("exp.out", "float16", ()),
        ("pow.Tensor_Scalar_out", "float32", (-0.5,)),
        ("pow.Tensor_Tensor_out", "float32", ("input",)),
        ("div.out", "float32", ("input",)),
        ("div.out_mode", "int32", ("input", "floor")),
        *((kernel, "int32", ("input",)) for kernel in ("floor_divide.out", "remainder.Tensor_out")),
    ],
)
def test_arguments_lie_in_the_domain(kernel, dtype, rest):
    program = ProgramBuilder()
    args = [program.input((8,), dtype) if item == "input" else item for item in ("input", *rest)]
    program.output(program.op(f"aten::{kernel}", args))
    domain = needs(program)[-1].domain
    assert domain.least or np.isfinite([domain.low, domain.high, domain.most]).any()
    assert len(checked(program.graph(), 15)[0]) == 15


def test_the_least_integer_meets_minus_one():
    program = ProgramBuilder()
    program.output(program.op("aten::floor_divide.out", [program.input((4,), "int32") for _ in range(2)]))
    cases, _ = checked(program.graph(), 10, "extreme")
    assert any(((case.inputs[0] == -(2**31)) & (case.inputs[1] == -1)).any() for case in cases)


def test_an_index_that_the_next_call_reads():
    program = ProgramBuilder()
    state = program.constant(np.zeros(1, np.int64), variable=True)
    program.output(program.op("aten::embedding.out", [TABLE, state, -1, False, False], (1, 5), "float32"))
    program.call("aten::copy_", [state, program.input((1,), "int64"), False], [state])
    assert len({case.inputs[0].item() for case in checked(program.graph(), 20)[0]}) > 3


def test_a_loop_that_an_input_decides_ends():
    program = ProgramBuilder()
    left = program.op("aten::clone.out", [program.input((1,), "int64"), None])
    program.call("aten::sub.Scalar_out", [left, 1, 1], [left])
    done = program.op("aten::le.Scalar_out", [left, 0], dtype="bool")
    program.output(left)
    graph = program.graph()
    (body,) = graph.subgraphs
    body = replace(body, operators=(*body.operators, Operator(JUMP, (done.index,), (), {"skip": -2})))
    cases, _ = checked(replace(graph, subgraphs=(body,)), 15, "extreme")
    assert 1 < max(case.inputs[0].item() for case in cases) <= 16


def test_a_mask_of_minus_infinity_is_no_invalid_input():
    program = ProgramBuilder()
    scores = program.op("aten::exp.out", [program.input((2,))])
    masked = program.op("aten::masked_fill.Scalar_out", [scores, np.array([False, True]), -np.inf])
    program.output(program.op("aten::_softmax.out", [masked, 0, False]))
    assert CaseSource(program.graph(), seed=3).warnings == []
