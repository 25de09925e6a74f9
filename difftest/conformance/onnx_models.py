"""The samples that are ONNX models."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array
from ..formats.onnx.builder import OnnxBuilder
from ..formats.storage import numpy_dtype
from .sample import Sample, known_case, ramp


def _addition(name: str, shape: Sequence[int | str], values: Sequence[Array]) -> Sample:
    model, weights = OnnxBuilder(), np.asarray(ramp(*values[0].shape[-1:]) / 2)
    model.output(model.op("Add", [model.input(shape), weights], shape))
    return Sample(name, model.graph(), [known_case([x], [np.asarray(x + weights)]) for x in values])


def _dtype(dtype: str) -> Sample:
    model = OnnxBuilder()
    model.output(model.op("Transpose", [model.input([2, 3], dtype)], [3, 2]))
    x = np.array([[0, 1, -2], [100, 0, -128]]).astype(numpy_dtype(dtype))
    return Sample(dtype, model.graph(), [known_case([x], [x.T.copy()])])


def _order() -> Sample:
    """Builds a sample whose input and output order follows neither names nor the order of operators.

    One input is unused.
    """
    model, x, y = OnnxBuilder(), ramp(4), 3 * ramp(4)
    _, b, a = (model.input([4], name=name) for name in "cba")
    difference, product = model.op("Sub", [a, b], [4]), model.op("Mul", [a, b], [4])
    model.output(product, difference)
    return Sample("order", model.graph(), [known_case([-x, y, x], [x * y, x - y])])


def _float32() -> Sample:
    """Builds a sample that needs float32 precision.

    Each sum has one nonzero term, so the order of summation cannot matter, and that term needs 21 bits.
    """
    model, x = OnnxBuilder(), 1 + ramp(1, 64) / 2**20
    model.output(model.op("MatMul", [model.input([1, 64]), 2 * np.eye(64, dtype=np.float32)], [1, 64]))
    return Sample("float32", model.graph(), [known_case([x], [2 * x])], needs_float32=True)


def _unknown_operator() -> Sample:
    model = OnnxBuilder()
    model.output(model.op("NoRuntimeHasThis", [model.input([4])], [4]))
    return Sample("refusal", model.graph(), [Case((ramp(4),))])


def onnx_models() -> Iterator[Sample]:
    yield _addition("basic", [4], [ramp(4), -2 * ramp(4), ramp(4)])
    yield _addition("layout", [1, 2, 3, 4], [ramp(1, 2, 3, 4)])
    yield _addition("scalar", [], [ramp()])
    yield _addition("dynamic", ["batch", 4], [ramp(1, 4), ramp(3, 4), ramp(2, 4)])
    yield from map(_dtype, ("int8", "uint8", "int16", "int32", "int64", "bool", "float16", "bfloat16"))
    for build in (_order, _float32, _unknown_operator):
        yield build()
