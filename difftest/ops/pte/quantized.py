"""The quantized_decomposed operators. Their integer tensors are plain, and the scales are arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array, Operator
from ...formats.storage import integer_range
from ..arithmetic import FP32
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder, Value
from ..kernels import conversion
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, aten
from .generating import FLOATS, TYPE_CODES, whole
from .promotion import Argument

_PER_TENSOR = ("out", "Tensor_out")


def _single(value: Argument) -> Array:
    return np.asarray(value.real if isinstance(value, Operand) else value, np.float64).reshape(())


def _per_channel(values: Operand | None, x: Operand, axis: int) -> Array:
    if values is None:
        return np.zeros(())
    shape = [1] * len(x.shape)
    shape[axis] = x.shape[axis]
    with OPERANDS_MUST_FIT:
        return values.real.astype(np.float64).reshape(shape)


def _quantize(call: Call, x: Operand, scale: Array, zero: Array, low: int, high: int) -> Exact:
    least, most = integer_range(call.output().dtype)
    if not least <= low <= high <= most:
        raise UndefinedError(f"{low} to {high} is no range of {call.output().dtype}")
    return conversion.quantize_to_integers(x.real, scale, zero, low, high)


def _dequantize(call: Call, x: Operand, scale: Array, zero: Array) -> Exact:
    steps = x.real - zero
    overflows = (steps < -(2**31)) | (steps >= 2**31)
    result = replace(conversion.dequantize(steps * scale, scale, zero, x.dtype), undefined=overflows)
    return conversion.computed_in(result, FP32) if call.output().dtype == "float64" else result


@aten("quantized_decomposed::quantize_per_tensor", overloads=_PER_TENSOR, traits=Trait.POINTWISE)
def _quantize_tensor(
    call: Call, x: Operand, scale: Argument, zero: Argument, low: int, high: int, _dtype: int
) -> Exact:
    return _quantize(call, x, _single(scale), _single(zero), low, high)


@aten("quantized_decomposed::quantize_per_channel", traits=Trait.POINTWISE)
def _quantize_channels(
    call: Call, x: Operand, scales: Operand, zeros: Operand, axis: int, low: int, high: int, _dtype: int
) -> Exact:
    return _quantize(call, x, _per_channel(scales, x, axis), _per_channel(zeros, x, axis), low, high)


_STORED = ("int8", "uint8", "int16", "int32")


def _names(verb: str) -> list[str]:
    return [f"quantized_decomposed::{verb}_per_{unit}" for unit in ("tensor", "channel")]


def _parameters(graph: GraphBuilder, name: str, x: Value, dtype: str) -> tuple[str, list[Any]]:
    """The kernel, and its arguments up to the stored type."""
    least, most = integer_range(dtype)
    tail = [least + graph.flag("narrow"), most, TYPE_CODES[dtype]]
    overload = "out" if name.endswith("channel") else graph.option("overload", ("out", "Tensor_out"))
    axis = [graph.axis(x.rank)] if name.endswith("channel") else []
    shape = (x.shape[axis[0]] if axis else 1,)
    scales = graph.random(shape, 0.01, 0.2) if graph.flag("any scale") else graph.random(shape, 0.25, 0.25)
    zeros = whole(graph, shape, max(least, -128) + 1, min(most, 255)) * graph.flag("zero point")
    if overload == "out" and not axis:
        return f"{name}.out", [x, scales.item(), zeros.item(), *tail]
    return f"{name}.{overload}", [x, scales, zeros, *axis, *tail]


@OPERATORS.generator(*_names("quantize"), schemes=FLOATS[:3])
def _generate_quantize(graph: GraphBuilder, name: str) -> None:
    dtype = graph.option("to", _STORED)
    graph.op(*_parameters(graph, name, graph.take(), dtype), dtype)


@aten("quantized_decomposed::dequantize_per_tensor", overloads=_PER_TENSOR, traits=Trait.POINTWISE)
def _dequantize_tensor(
    call: Call, x: Operand, scale: Argument, zero: Argument, *_range_and_types: object
) -> Exact:
    return _dequantize(call, x, _single(scale), _single(zero))


@aten("quantized_decomposed::dequantize_per_channel", traits=Trait.POINTWISE)
def _dequantize_channels(
    call: Call, x: Operand, scales: Operand, zeros: Operand | None, axis: int, *_range_and_types: object
) -> Exact:
    return _dequantize(call, x, _per_channel(scales, x, axis), _per_channel(zeros, x, axis))


@OPERATORS.generator(*_names("dequantize"), schemes=_STORED)
def _generate_dequantize(graph: GraphBuilder, name: str) -> None:
    kernel, arguments = _parameters(graph, name, graph.take(), graph.scheme)
    dtype = graph.option("to", (None, *FLOATS))
    graph.op(kernel, [*arguments, dtype and TYPE_CODES[dtype]], dtype or "float32")


OPERATORS.declare(*_names("quantize"), traits=Trait.QUANTIZES)
OPERATORS.declare(*_names("dequantize"), traits=Trait.DEQUANTIZES | Trait.UNPACKS)


def _result_scale(operator: Operator, operands: Sequence[Array | None]) -> tuple[float, float] | None:
    scale, zero = [*operator.options["args"][1:3], None, None][:2]
    return (scale, zero) if isinstance(scale, float) and isinstance(zero, int) else None


OPERATORS.declare("quantized_decomposed::quantize_per_tensor", result_scale=_result_scale)
