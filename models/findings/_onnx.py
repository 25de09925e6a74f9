"""ONNX models of one operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from difftest.build import OnnxBuilder
from difftest.formats.graph import Array

from . import Example

WITH_INDICES = ("float32", "int64")


def single(
    name: str,
    values: ArrayLike,
    *constants: ArrayLike | None,
    dtype: str = "float32",
    results: Sequence[str] = (),
    opset: int = 21,
    **attributes: Any,
) -> Example:
    """`values` are its input. `results` are the types of its outputs, by default one like the input."""
    model, fed = OnnxBuilder(opset), np.asarray(values, dtype)
    operands = [
        model.input(fed.shape, dtype),
        *(None if item is None else np.asarray(item) for item in constants),
    ]
    outputs = [model.tensor(None, result) for result in results or [dtype]]
    model.operator(name, operands, outputs, **attributes)
    model.output(*outputs)
    return model, [fed]


def floats(values: ArrayLike) -> Array:
    return np.array(values, np.float32)


def of_inputs(name: str, *operands: Array, **attributes: Any) -> Example:
    model = OnnxBuilder()
    inputs = [model.input(item.shape, item.dtype.name) for item in operands]
    model.operator(name, inputs, [result := model.tensor(None, operands[0].dtype.name)], **attributes)
    model.output(result)
    return model, operands


def of_constants(name: str, *operands: Array) -> Example:
    model = OnnxBuilder()
    model.operator(name, operands, [result := model.tensor(None, operands[0].dtype.name)])
    model.output(result)
    return model, None


def recurrent(name: str, value: float, **attributes: Any) -> Example:
    """One cell and one step. Its weights are 1, and it has no bias."""
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[name]
    weights = np.ones((1, gates, 1), np.float32)
    return single(name, [[[value]]], weights, weights, floats([[0, 0] * gates]), hidden_size=1, **attributes)


def slight_resize() -> Example:
    scales = np.array([1, 1, 1.25], np.float32)
    return single(
        "Resize", [[[0, 1, 2]]], None, scales, mode="linear", coordinate_transformation_mode="asymmetric"
    )


def between_quantizers(name: str, level: int, scale: float, **attributes: Any) -> Example:
    """The operator gets one int8 `level` in steps of 1/8, and its result is quantised by `scale`."""
    model, zero = OnnxBuilder(), np.array(0, np.int8)
    x = model.op("DequantizeLinear", [model.input([1, 1], "int8"), floats(0.125), zero], [1, 1], "float32")
    y = model.op(name, [x], **attributes)
    model.output(model.op("QuantizeLinear", [y, floats(scale), zero], [1, 1], "int8"))
    return model, [[[level]]]


def fed_recurrent(name: str, shape: Sequence[int], dtype: str = "float32", **attributes: Any) -> Example:
    """One cell with weights of 1, no bias and no first state. Its input counts up from 1."""
    weights = np.ones((1, {"RNN": 1, "GRU": 3, "LSTM": 4}[name], 1), dtype)
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    return single(name, x, weights, weights, None, None, None, dtype=dtype, hidden_size=1, **attributes)
