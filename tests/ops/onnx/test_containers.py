"""Sequences, optionals and Scan."""

import numpy as np
import pytest

import difftest
from difftest.errors import UndefinedError
from difftest.formats.files import parse_model
from difftest.ops.cutting import cut
from difftest.ops.interpreter import Interpreter
from tests.ops.onnx.written import Written, check, f32, i64

X = f32([[1, 2, 3], [4, 5, 6]])
ROWS = "s = SplitToSequence<keepdims = 0>(x)"
STACKED = "y = ConcatFromSequence<axis = 0, new_axis = 1>(t)"
MULTIPLY_ADD = "body = b (p, q, r) => (o) { m = Mul(p, q) o = Sum(m, r, k) }"
RUNNING_SUM = "body = b (old, row) => (new, out) { new = Add(old, row) out = Mul(new, k) }"

COLLECTS = Written(
    17,
    f"""e = SequenceEmpty() t = Loop(n, "", e) <body = b (int64 i, bool go, seq(float) old) => (more, new) {{
        more = Identity(go) row = Gather(x, i) twice = Add(row, row)
        longer = SequenceInsert(old, twice) new = Identity(longer)
    }}> {STACKED}""",
    x=X,
    n=i64(2),
)


def scan(opset, attributes="", gives="last, y", **inputs):
    lengths = ("n, " if "n" in inputs else '"", ') if opset == 8 else ""
    nodes = f"{gives} = Scan<num_scan_inputs = 1, {attributes} {RUNNING_SUM}>({lengths}z, x)"
    return Written(opset, nodes, k=f32(10), **inputs)


@pytest.mark.parametrize(
    ("model", "right"),
    [
        (Written(11, f"{ROWS} y = SequenceAt(s, i)", x=X, i=i64(-1)), [4, 5, 6]),
        (Written(11, f"{ROWS} y = SequenceLength(s)", x=X), 2),
        (
            Written(11, "s = SplitToSequence<axis = -1>(x, n) y = SequenceAt(s, i)", x=X, n=i64(2), i=i64(1)),
            [[3], [6]],
        ),
        (
            Written(
                11, "s = SplitToSequence<axis = 1>(x, n) y = SequenceAt(s, i)", x=X, n=i64([1, 2]), i=i64(0)
            ),
            [[1], [4]],
        ),
        (
            Written(11, f"{ROWS} t = SequenceInsert(s, v, i) {STACKED}", x=X, v=-X[0], i=i64(-1)),
            [X[0], -X[0], X[1]],
        ),
        (Written(11, f"{ROWS} t = SequenceErase(s) {STACKED}", x=X), X[:1]),
        (Written(11, f"{ROWS} t = SequenceErase(s, i) {STACKED}", x=X, i=i64(0)), X[1:]),
        (
            Written(
                11, "s = SequenceConstruct(x, v) y = ConcatFromSequence<axis = -1>(s)", x=X[0], v=f32([9])
            ),
            [1, 2, 3, 9],
        ),
        (
            Written(
                17,
                f"{ROWS} t = SequenceMap(s, s, v) <{MULTIPLY_ADD}> {STACKED}",
                x=X,
                v=f32([1]),
                k=f32(10),
            ),
            X * X + 11,
        ),
        (COLLECTS, 2 * X),
        (Written(15, "o = Optional(x) y = OptionalGetElement(o)", x=X), X),
        (Written(15, f"{ROWS} o = Optional(s) t = OptionalGetElement(o) {STACKED}", x=X), X),
        (Written(15, "o = Optional(x) y = OptionalHasElement(o)", x=X), True),
        (Written(15, "o = Optional<type = float[2]>() y = OptionalHasElement(o)"), False),
        (Written(18, "y = OptionalHasElement(x)", x=X), True),
        (scan(9, z=f32([0, 0, 1]), x=X), [[10, 20, 40], [50, 70, 100]]),
        (scan(11, gives="y, all", z=f32([0, 0, 1]), x=X), [5, 7, 10]),
        (
            scan(11, "scan_input_axes = [-1], scan_output_axes = [1],", z=f32([0, 0]), x=X),
            [[10, 30, 60], [40, 90, 150]],
        ),
        (scan(11, "scan_input_directions = [1],", z=f32(0), x=X[0]), [30, 50, 60]),
        (scan(11, "scan_output_directions = [1],", z=f32(0), x=X[0]), [60, 30, 10]),
        (
            scan(8, "directions = [1],", z=f32([[0], [1]]), x=X[..., None]),
            [[[30], [50], [60]], [[70], [120], [160]]],
        ),
    ],
    ids=repr,
)
def test_right_values(model, right):
    check(model, right)


def test_a_batched_scan_ends_each_entry_at_its_length():
    nodes = "y = Scan<num_scan_inputs = 1, body = b (old, row) => (new) { new = Add(old, row) }>(n, z, x)"
    check(Written(8, nodes, n=i64([3, 1]), z=f32([[0], [0]]), x=X[..., None]), [[6], [4]])


def test_keepdims_does_not_apply_to_a_given_split():
    model = Written(11, "s = SplitToSequence<keepdims = 0>(x, n) y = SequenceAt(s, n)", x=X, n=i64(1))
    assert model.run().tolist() == [[4, 5, 6]]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Written(11, f"{ROWS} y = SequenceAt(s, i)", x=X, i=i64(2)), "2 tensors has no position 2"),
        (
            Written(11, f"{ROWS} t = SequenceInsert(s, x, i) y = SequenceLength(t)", x=X, i=i64(-3)),
            "no position -3",
        ),
        (Written(11, "s = SequenceEmpty() t = SequenceErase(s) y = SequenceLength(t)"), "0 tensors"),
        (Written(11, "s = SplitToSequence(x, n) y = SequenceLength(s)", x=X, n=i64([1, 2])), "do not split"),
        (Written(15, "o = Optional<type = float[2]>() y = OptionalGetElement(o)"), "is empty"),
        (scan(8, n=i64([3, 1]), z=f32([[0], [0]]), x=X[..., None]), "what pads"),
    ],
    ids=repr,
)
def test_calls_without_a_right_answer(model, cause):
    with pytest.raises(UndefinedError, match=cause):
        model.run()


def test_a_sequence_cannot_leave_the_model():
    (reason,) = Interpreter(parse_model(Written(11, "y = SequenceConstruct(x)", x=X).data)).missing().values()
    assert "type sequence are not supported" in reason


def test_a_part_takes_along_what_makes_its_sequence():
    graph = parse_model(Written(11, f"n = Neg(v) x = Abs(n) {ROWS} y = SequenceLength(s)", v=X).data)
    part = cut(graph, 0, [3])
    assert part.positions == (2, 3)
    assert [tensor.name for tensor in part.graph.subgraphs[0].output_tensors] == ["y"]


@pytest.mark.slow
@pytest.mark.parametrize("model", [COLLECTS, scan(11, z=f32([0, 0, 1]), x=X)], ids=["Loop", "Scan"])
def test_every_operator_is_judged(model, tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "model.onnx").write_bytes(model.data)
    np.savez(tmp_path / "case.npz", **model.inputs)
    backends = ["reference", "onnxruntime"]
    (result,) = difftest.check(
        tmp_path / "model.onnx",
        backends=backends,
        data=[tmp_path / "case.npz"],
        cases=3,
        seed=1,
        out=tmp_path / "out",
    ).models
    assert result.verdict in ("identical", "rounding")
    assert any(0 < item.operators_total == item.operators_judged for item in result.comparisons)
