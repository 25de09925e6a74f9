"""Small models whose answers are known exactly. Apart from `float32`, their values fit in bfloat16."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Signature
from ..formats.tflite.builder import ModelBuilder, quantized
from .onnx_models import onnx_models
from .programs import programs
from .sample import Sample, known_case, ramp


def _addition(format: str, name: str, shape: Sequence[int], values: Sequence[Array]) -> Sample:
    model, weights = ModelBuilder(format), np.asarray(ramp(*shape[-1:]) / 2)
    model.output(model.op("ADD", [model.input(shape), weights]))
    return Sample(name, model.graph(), [known_case([x], [np.asarray(x + weights)]) for x in values])


def _order(format: str) -> Sample:
    """Builds a sample whose input and output order cannot be guessed.

    It follows neither names, tensor indices, the signature nor the order of operators.
    """
    model = ModelBuilder(format)
    a, b = model.input([4], name="a"), model.input([4], name="b")
    difference, product = model.op("SUB", [a, b]), model.op("MUL", [a, b])
    model.output(product, difference)
    graph = model.graph()
    signature = Signature("main", 0, (("p", a), ("q", b)), (("r", difference), ("s", product)))
    graph = replace(graph, subgraphs=(replace(graph.subgraphs[0], inputs=(b, a)),), signatures=(signature,))
    x, y = ramp(4), 3 * ramp(4)
    return Sample("order", graph, [known_case([y, x], [x * y, x - y])])


def _unused_input(format: str) -> Sample:
    model, x = ModelBuilder(format), ramp(4)
    model.input([4])
    model.output(model.op("ADD", [model.input([4]), x]))
    return Sample("unused-input", model.graph(), [known_case([-x, 2 * x], [3 * x])])


def _dtype(format: str, dtype: str) -> Sample:
    model = ModelBuilder(format)
    scale = quantized(0.5) if dtype in ("int8", "uint8", "int16") else None
    model.output(model.op("RESHAPE", [model.input([2, 3], dtype, scale), np.array([3, 2], np.int32)], [3, 2]))
    x = np.array([[0, 1, -2], [100, 0, -128]]).astype(dtype)
    return Sample(dtype, model.graph(), [known_case([x], [x.reshape(3, 2)])])


def _float32(format: str) -> Sample:
    """Builds a sample that needs float32 precision.

    Each sum has one nonzero term, so the order of summation cannot matter, and that term needs 21 bits.
    """
    model, x = ModelBuilder(format), 1 + ramp(1, 64) / 2**20
    weights, bias = 2 * np.eye(64, dtype=np.float32), np.zeros(64, np.float32)
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 64]), weights, bias]))
    return Sample("float32", model.graph(), [known_case([x], [2 * x])], needs_float32=True)


def _state(format: str) -> Sample:
    model, x = ModelBuilder(format), ramp(4)
    start = model.subgraph("start")
    handle = start.tensor([], "resource", name="first")
    start.operator("VAR_HANDLE", [], [handle], shared_name="sum")
    start.operator("ASSIGN_VARIABLE", [handle, 0 * x], [])
    model.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    handle = model.tensor([], "resource")
    model.operator("VAR_HANDLE", [], [handle], shared_name="sum")
    total = model.op("ADD", [model.op("READ_VARIABLE", [handle], [4], "float32"), model.input([4])])
    model.operator("ASSIGN_VARIABLE", [handle, total], [])
    model.output(total)
    cases = [known_case([x], [x]), known_case([x], [2 * x], fresh=False), known_case([x], [x])]
    return Sample("state", model.graph(), cases)


def _signatures(format: str) -> Sample:
    model, x = ModelBuilder(format), ramp(4)
    other = model.subgraph("other")
    for key, body, operator in (("sum", model, "ADD"), ("product", other, "MUL")):
        body.output(body.op(operator, [body.input([4]), x]))
        model.signature(key, body)
    return Sample("signatures", model.graph(), [known_case([x], [x * x], 1), known_case([x], [x + x])])


def _unknown_operator(format: str) -> Sample:
    model = ModelBuilder(format)
    model.output(model.op("NoRuntimeHasThis", [model.input([4])]))
    return Sample("refusal", model.graph(), [Case((ramp(4),))])


def _flatbuffers(format: str) -> Iterator[Sample]:
    yield _addition(format, "basic", [4], [ramp(4), -2 * ramp(4), ramp(4)])
    yield _addition(format, "layout", [1, 2, 3, 4], [ramp(1, 2, 3, 4)])
    yield _addition(format, "scalar", [], [ramp()])
    yield _addition(format, "dynamic", [-1, 4], [ramp(1, 4), ramp(3, 4), ramp(2, 4)])
    for dtype in ("int8", "uint8", "int16", "int32", "int64", "bool"):
        yield _dtype(format, dtype)
    for build in (_order, _unused_input, _float32, _state, _signatures, _unknown_operator):
        yield build(format)


# By format. A backend that declares a format must run its first sample, and may refuse the others.
SAMPLES: dict[str, Callable[[], Iterator[Sample]]] = {
    "tflite": partial(_flatbuffers, "tflite"),
    "circle": partial(_flatbuffers, "circle"),
    "pte": programs,
}
if importlib.util.find_spec("onnx"):  # an optional extra, needed to write ONNX samples
    SAMPLES["onnx"] = onnx_models
