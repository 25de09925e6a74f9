"""Cases take every branch that inputs can reach, and a check names those that they cannot."""

from itertools import islice

import numpy as np
import pytest

import difftest
from difftest.cases.generation import CaseSource
from difftest.formats.files import read_model
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter
from difftest.report.answer import model_lines

onnx = pytest.importorskip("onnx")


def branching(path, inputs, condition, rare="Tanh(x)", usual="Relu(x)"):
    """`condition` is ONNX text that computes c."""
    text = f"""<ir_version: 9, opset_import: ["": 18]>
    g ({inputs}) => (float[?,?] y) {{
        {condition}
        y = If(c) <then_branch = a () => (float[?,?] p) {{ p = {rare} }},
                   else_branch = b () => (float[?,?] q) {{ q = {usual} }}>
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def whole(name, value):
    return f"{name} = Constant<value = int64 {{{value}}}>() "


def real(name, value):
    return f"{name} = Constant<value = float {{{value}}}>() "


def operators_run(graph, count, **options):
    ran = set()
    for case in islice(CaseSource(graph, seed=5, **options), count):
        Interpreter(graph).run(case.inputs, case.subgraph, watch=lambda step, _: ran.add(step.operator.name))
    return ran


X = "float[2,8] x"
SIZE = "s = Shape(x) " + whole("one", 1) + "n = Gather(s, one) "
CONDITIONS = {
    "a constant": (f"{X}, int64 n", whole("k", 44100) + "c = Equal(n, k)"),
    "arithmetic": (
        f"{X}, int64 n",
        whole("k", 96007) + whole("f", 6) + whole("o", 7) + "m = Mul(n, f) v = Add(m, o) c = Equal(k, v)",
    ),
    "a remainder": (f"{X}, int64 n", whole("k", 5) + whole("f", 9001) + "m = Mod(n, f) c = Equal(m, k)"),
    "a cast": (f"{X}, float n", whole("k", 22050) + "m = Cast<to = 7>(n) c = Equal(m, k)"),
    "two inputs": (
        f"{X}, int64 n, int64 m",
        whole("k", 3000) + whole("l", -7000) + "e = Equal(n, k) f = Equal(m, l) c = And(e, f)",
    ),
    "a narrow range": (
        f"{X}, float n",
        real("k", 5000.0) + real("l", 5050.0) + "e = Greater(n, k) f = Less(n, l) c = And(e, f)",
    ),
    "a mean": (X, real("k", 3000.0) + "m = ReduceMean<keepdims = 0>(x) c = Greater(m, k)"),
    "an energy": (X, real("k", 1e-5) + "m = ReduceSumSquare<keepdims = 0>(x) c = Less(m, k)"),
    "a root": (f"{X}, float n", real("k", 200.0) + "a = Abs(n) m = Sqrt(a) c = Greater(m, k)"),
    "an element": (
        f"{X}, int64[3] n",
        whole("k", 12345) + whole("i", 2) + "m = Gather(n, i) c = Equal(m, k)",
    ),
    "a length": ("float[1,t] x", SIZE + whole("k", 777) + "c = Equal(n, k)"),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_both_branches_are_taken_by_the_first_two_cases(tmp_path, name):
    graph = read_model(branching(tmp_path / "m.onnx", *CONDITIONS[name]))
    assert {"Tanh", "Relu"} <= operators_run(graph, 2)


def test_a_branch_within_a_branch_is_reached(tmp_path):
    inner = """If(d) <then_branch = u () => (float[?,?] r) { r = Sin(x) },
                      else_branch = v () => (float[?,?] t) { t = Cos(x) }>"""
    condition = whole("k", 16000) + whole("l", 90210) + "c = Equal(n, k) d = Equal(m, l)"
    graph = read_model(branching(tmp_path / "m.onnx", f"{X}, int64 n, int64 m", condition, inner))
    assert {"Sin", "Cos", "Relu"} <= operators_run(graph, 3)


def test_a_branch_gets_the_sizes_that_it_needs(tmp_path):
    condition = whole("k", 16000) + "c = Equal(n, k) w = Constant<value = int64[2] {-1, 48}>()"
    graph = read_model(branching(tmp_path / "m.onnx", "float[1,t] x, int64 n", condition, "Reshape(x, w)"))
    assert {"Reshape", "Relu"} <= operators_run(graph, 2)


def test_a_range_is_obeyed_and_the_branch_outside_it_is_named(tmp_path):
    path = branching(tmp_path / "m.onnx", *CONDITIONS["a constant"])
    assert "Tanh" not in operators_run(read_model(path), 20, ranges={"n": (0, 8000)})
    options = {"backends": ["reference"], "cases": 4, "seed": 1, "out": tmp_path / "out"}
    (model,) = difftest.check(path, ranges={"n": (0, 8000)}, **options).models
    assert [(item.operator.name, item.arm) for item in model.branches_not_taken] == [("If", "then")]
    assert any(
        "no case was seen to reach the then branch of operator 2, If" in line for line in model_lines(model)
    )
    assert difftest.check(path, **options).models[0].branches_not_taken == ()


def test_a_loop_body_runs():
    model = ModelBuilder()
    test, body = model.subgraph(), model.subgraph()
    test.output(test.op("GREATER", [test.input([1], "int32"), np.int32([70000])], None, "bool"))
    body.output(body.op("SUB", [body.input([1], "int32"), np.int32([9000])]))
    subgraphs = {"cond_subgraph_index": test.index, "body_subgraph_index": body.index}
    model.output(model.op("WHILE", [model.input([1], "int32")], **subgraphs))
    assert "SUB" in operators_run(model.graph(), 2)


def sides_of(graph, name, position):
    sides = set()
    for case in islice(CaseSource(graph, seed=5), 2):
        Interpreter(graph).run(
            case.inputs,
            watch=lambda step, _: sides.update(
                step.inputs[position].flat if step.operator.name == name else ()
            ),
        )
    return sides


def test_a_select_on_a_quantised_comparison_takes_both_sides():
    model, scale = ModelBuilder(), quantized(0.01)
    x = model.input([1], "int16", scale)
    is_equal = model.op("EQUAL", [x, model.constant(np.int16([12345]), scale)], [1], "bool")
    model.output(model.op("SELECT_V2", [is_equal, np.float32([1]), np.float32([2])], [1], "float32"))
    assert sides_of(model.graph(), "SELECT_V2", 0) == {True, False}


def test_a_padding_id_appears_among_a_programs_tokens():
    program = ProgramBuilder()
    is_padding = program.op("aten::eq.Scalar_out", [program.input((2, 16), "int64"), 50256], (2, 16), "bool")
    program.output(
        program.op(
            "aten::masked_fill.Scalar_out", [program.input((2, 16)), is_padding, 0.0], (2, 16), "float32"
        )
    )
    assert sides_of(program.graph(), "aten::masked_fill", 1) == {True, False}


@pytest.mark.parametrize(
    "converted", ["wrong branch", "branch dropped", pytest.param("wrong constant", marks=pytest.mark.slow)]
)
def test_a_conversion_is_compared_down_the_branches_of_both_models(tmp_path, converted):
    inputs, condition = CONDITIONS["a constant"]
    source = branching(tmp_path / "source.onnx", inputs, condition)
    if converted == "wrong branch":
        path = branching(tmp_path / "m.onnx", inputs, condition, rare="Neg(x)")
    elif converted == "wrong constant":
        path = branching(tmp_path / "m.onnx", inputs, condition.replace("44100", "44101"))
    else:
        text = f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => (float[?,?] y) {{ y = Relu(x) }}'
        onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    result = difftest.check(
        path, against=source, backends=["reference"], cases=4, seed=1, out=tmp_path / "out"
    )
    assert [finding.lane for finding in result.models[0].findings] == ["converted"]
