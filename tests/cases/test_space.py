"""Generated cases are held against the oracle, which shares no code with the inference."""

from itertools import islice

import numpy as np
import pytest

from difftest.cases import dry_run as trials
from difftest.cases.generation import CaseSource
from difftest.errors import ModelError, UnsupportedError
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter


def ints(*values):
    return np.array(values, np.int32)


def floats(*values):
    return np.array(values, np.float32)


def checked(graph, count=30, values="ordinary", **options):
    """The cases, once the oracle has run them; ordinary ones must be defined and finite throughout."""
    source = CaseSource(graph, seed=3, values=values, **options)
    assert source.warnings == []
    oracle = Interpreter(graph)

    def execute(step):
        for expected in step.expect() if values == "ordinary" else ():
            assert not np.any(expected.undefined), step.operator.name
            assert expected.exact.dtype.kind != "f" or np.isfinite(expected.exact).all(), step.operator.name
        return step.compute()

    cases = list(islice(source, count))
    return cases, [oracle.run(case.inputs, case.subgraph, execute) for case in cases]


def distinct(cases, position):
    return {tuple(case.inputs[position].flat) for case in cases}


X = (2, 3, 4)
IMAGE = (1, 4, 6, 2)
# Operator, operands, output shape, options. A tuple is a float input, and a list an int32 input.
STRUCTURAL = [
    ("GATHER", [X, [5]], (2, 5, 4), {"axis": 1}),
    ("GATHER_ND", [X, [5, 2]], (5, 4), {}),
    ("EMBEDDING_LOOKUP", [[3], (7, 2)], (3, 2), {}),
    ("SCATTER_ND", [[3, 1], (3, 2), [2]], (5, 2), {}),
    ("ONE_HOT", [[3], [], floats(1)[0], floats(0)[0]], (3, 5), {"axis": -1}),
    ("DYNAMIC_UPDATE_SLICE", [X, (1, 2, 2), [3]], X, {}),
    ("SUM", [X, [2]], (3,), {}),
    ("REDUCE_MAX", [X, [1]], (2, 1, 4), {"keep_dims": True}),
    ("CUMSUM", [X, []], X, {}),
    ("REVERSE_V2", [X, [1]], X, {}),
    ("EXPAND_DIMS", [X, []], (2, 1, 3, 4), {}),
    ("TRANSPOSE", [X, [3]], (4, 2, 3), {}),
    ("RESHAPE", [X, [2]], (6, 4), {}),
    ("FILL", [[2], ()], (3, 2), {}),
    ("BROADCAST_TO", [(3, 1), [3]], X, {}),
    ("TILE", [X, [3]], (4, 3, 12), {}),
    ("PAD", [X, [3, 2]], (2, 6, 5), {}),
    ("MIRROR_PAD", [X, [3, 2]], (2, 6, 5), {"mode": "REFLECT"}),
    ("SLICE", [X, [3], [3]], (1, 2, 2), {}),
    ("SLICE", [X, [3], ints(1, 2, 2)], (1, 2, 2), {}),
    ("STRIDED_SLICE", [X, [3], [3], [3]], (2, 2, 3), {}),
    ("STRIDED_SLICE", [X, [3], ints(2, -1, 4), ints(1, 1, 2)], (1, 2, 2), {}),
    ("RESIZE_BILINEAR", [IMAGE, [2]], (1, 7, 3, 2), {}),
    ("SPACE_TO_BATCH_ND", [IMAGE, [2], [2, 2]], (4, 3, 3, 2), {}),
    ("BATCH_TO_SPACE_ND", [(4, 2, 3, 1), [2], [2, 2]], (1, 3, 6, 1), {}),
    (
        "TRANSPOSE_CONV",
        [[4], np.ones((3, 2, 2, 2), np.float32), IMAGE],
        (1, 8, 12, 3),
        {"stride_h": 2, "stride_w": 2},
    ),
    ("RANGE", [[], [], []], (5,), {}),
    ("RANGE", [ints(3)[0], [], ints(-2)[0]], (4,), {}),
]


@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize(
    ("name", "operands", "shape", "options"), STRUCTURAL, ids=[row[0] for row in STRUCTURAL]
)
def test_structural_operands_are_valid_in_every_kind(name, operands, shape, options, is_static):
    model = ModelBuilder()
    inputs = [
        model.input(item, "int32" if isinstance(item, list) else "float32")
        if isinstance(item, list | tuple)
        else np.asarray(item)
        for item in operands
    ]
    declared = shape if is_static else (-1,) * len(shape)
    model.output(model.op(name, inputs, declared, "int32" if name == "RANGE" else "float32", **options))
    for values in ("ordinary", "extreme", "luci"):
        _, outputs = checked(model.graph(), 12, values)
        assert all(
            y.shape == shape if is_static else y.ndim == len(shape) and y.size < 10**4 for (y,) in outputs
        )


def test_split_axis_sizes_and_k():
    model = ModelBuilder()
    x = model.input((4, 6))
    parts = [model.tensor(shape) for shape in ((4, 3), (4, 3), (1, 6), (3, 6), (4, -1))]
    model.operator("SPLIT", [model.input((), "int32"), x], parts[:2], num_splits=2)
    model.operator(
        "SPLIT_V", [x, model.input((2,), "int32"), model.input((), "int32")], parts[2:4], num_splits=2
    )
    model.operator("TOPK_V2", [x, model.input((), "int32")], [parts[4], model.tensor((4, -1), "int32")])
    model.output(*parts)
    cases, outputs = checked(model.graph(), 60)
    assert {tuple(y.shape for y in own[:4]) for own in outputs} == {((4, 3), (4, 3), (1, 6), (3, 6))}
    assert distinct(cases, 4) == {(k,) for k in range(1, 7)}


def test_indices_are_inferred_through_chains_and_calls():
    model = ModelBuilder()
    branch = model.subgraph()
    ids = branch.input((2,), "int32")
    branch.output(branch.op("GATHER", [np.zeros(50, np.float32), ids], (2,)))
    x = model.input((2, 2))
    row = model.op("SLICE", [model.op("RESHAPE", [x, ints(4)], (4,)), ints(2), ints(2)], (2,))
    shifted = model.op("SUB", [model.op("CAST", [row], None, "int32"), ints(100)])
    options = {"then_subgraph_index": 1, "else_subgraph_index": 1}
    model.output(model.op("IF", [model.input((), "bool"), shifted], (2,), "float32", **options))
    for values in ("ordinary", "extreme", "luci"):
        used = np.stack([case.inputs[0][1] for case in checked(model.graph(), 60, values)[0]])
        assert used.min() >= 100 and used.max() <= 149 and np.ptp(used) > 40


def test_an_index_that_two_inputs_make_is_screened():
    model = ModelBuilder()
    index = model.op("SUB", [model.input((2,), "int32"), model.input((2,), "int32")])
    model.output(model.op("GATHER", [np.zeros(9, np.float32), index], (2,)))
    cases, _ = checked(model.graph())
    assert len(distinct(cases, 0)) > 5


@pytest.mark.parametrize(
    ("dtype", "chain"),
    [
        *[
            ("float32", chain)
            for chain in ("LOG", "SQRT", "RSQRT", "EXP", "DIV", "POW", "FLOOR_MOD", "NEG LOG")
        ],
        *[
            ("float32", chain)
            for chain in ("ADD LOG", "SUB SQRT", "MUL EXP", "EXP EXP", "LOG LOG", "TANH RSQRT")
        ],
        *[("int32", chain) for chain in ("DIV", "FLOOR_DIV", "POW", "MUL MUL MUL MUL")],
        ("int8", "ADD"),
        ("int16", "MUL"),
        ("float16", "MUL"),
    ],
)
def test_ordinary_cases_are_defined_and_finite(dtype, chain):
    model = ModelBuilder()
    x, y = model.input((6,), dtype), model.input((6,), dtype)
    for name in chain.split():
        x = model.op(
            name, [x, y] if name in ("ADD", "SUB", "MUL", "DIV", "POW", "FLOOR_MOD", "FLOOR_DIV") else [x]
        )
    model.output(x)
    assert len(distinct(checked(model.graph(), 60)[0], 0)) > 25


def test_a_quantised_divisor_avoids_its_zero_point():
    model = ModelBuilder()
    divisor = model.op("DEQUANTIZE", [model.input((99,), "int8", quantized(0.5, 9))], None, "float32")
    model.output(model.op("DIV", [floats(1), divisor], (99,)))
    assert {value for row in distinct(checked(model.graph())[0], 0) for value in row} >= {-128, 8, 10, 127}


def test_masks():
    model = ModelBuilder()
    offset = model.op("MUL", [model.op("SUB", [floats(1), model.input((8,))], (8,)), floats(-10000)])
    model.output(offset, model.input((8,), "int32", name="attention_mask"))
    cases, _ = checked(model.graph())
    assert [set(np.concatenate([case.inputs[at] for case in cases])) for at in (0, 1)] == [{0, 1}] * 2


def test_plain_networks_are_not_run(monkeypatch):
    monkeypatch.setattr(trials, "Interpreter", None)
    model = ModelBuilder()
    model.output(
        model.op("FULLY_CONNECTED", [model.input((-1, 4)), np.ones((2, 4), np.float32), None], (-1, 2))
    )
    assert len({case.inputs[0].shape for case in islice(CaseSource(model.graph(), seed=1), 10)}) == 6


def loop(dtype, step):
    """Adds `step`, or else an input, to a counter until it reaches an input."""
    model = ModelBuilder()
    condition, body = model.subgraph(), model.subgraph()
    counter, limit, _ = (condition.input((), dtype) for _ in range(3))
    condition.output(
        condition.op(
            "LESS" if step != 0 else "GREATER_EQUAL", [counter, limit if step != 0 else counter], (), "bool"
        )
    )
    counter, limit, stride = (body.input((), dtype) for _ in range(3))
    body.output(body.op("ADD", [counter, stride]), limit, stride)
    inputs = [
        np.zeros((), dtype),
        model.input((), dtype),
        model.input((), dtype) if step is None else np.array(step, dtype),
    ]
    if step == 0:
        inputs[0] = inputs[1]
    outputs = [model.tensor((), dtype) for _ in range(3)]
    model.operator("WHILE", inputs, outputs, cond_subgraph_index=1, body_subgraph_index=2)
    model.output(outputs[0])
    return model.graph()


@pytest.mark.parametrize("values", ["ordinary", "extreme", "luci"])
@pytest.mark.parametrize("step", [1, None])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_loops_end(dtype, step, values):
    _, outputs = checked(loop(dtype, step), 25, values)
    assert len({y.tobytes() for (y,) in outputs}) >= 3


def test_a_range_may_ask_for_a_longer_loop():
    _, outputs = checked(loop("int32", 1), 2, ranges={"0": (400, 500)})
    assert all(400 <= y <= 500 for (y,) in outputs)


def test_a_loop_that_never_ends_gives_no_case():
    with pytest.raises(UnsupportedError, match="has not ended"):
        CaseSource(loop("int32", 0), seed=1)


def test_a_warning_when_nothing_is_defined():
    model = ModelBuilder()
    x = model.input((3,), name="x")
    model.output(model.op("LOG", [model.op("SUB", [x, x])]))
    (warning,) = CaseSource(model.graph(), seed=1).warnings
    assert '"x"' in warning and "LOG" in warning and "--range" in warning


def shapes_of(model):
    return {tuple(array.shape for array in case.inputs) for case in checked(model.graph())[0]}


def test_dimensions_that_must_match_and_that_need_not():
    model = ModelBuilder()
    model.output(model.op("BATCH_MATMUL", [model.input((-1, -1)), model.input((-1, -1))]))
    shapes = shapes_of(model)
    assert len({a[1] for a, _ in shapes}) >= 2 and any(a[0] != a[1] for a, _ in shapes)


def test_dimensions_that_weights_and_reshapes_pin():
    model = ModelBuilder()
    product = model.op("BATCH_MATMUL", [model.input((-1, -1)), np.ones((11, 2), np.float32)], (-1, 2))
    model.output(product, model.op("RESHAPE", [model.input((-1, 3)), ints(39)], (39,)))
    shapes = shapes_of(model)
    assert {(a[1], b) for a, b in shapes} == {(11, (13, 3))} and len(shapes) >= 3


def test_indices_follow_a_dynamic_size():
    model = ModelBuilder()
    model.output(
        model.op("GATHER", [model.op("NEG", [model.input((-1,))]), model.input((9,), "int32")], (9,))
    )
    assert max(case.inputs[1].max() for case in checked(model.graph())[0]) >= 2


def test_real_models_get_defined_cases(corpus):
    count = 0
    for path in sorted([*corpus.glob("tflite*/*.tflite"), *corpus.glob("circle/*.circle")]):
        try:
            graph = read_model(path)
        except ModelError:
            continue
        if sum(tensor.size for tensor in graph.tensors()) < 10**5 and not Interpreter(graph).missing():
            checked(graph, 7)
            count += 1
    assert count > 100
