"""Operators of one operand: functions, activations and conversions."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import UnsupportedError
from ...formats.storage import integer_range, is_float
from ...formats.tflite.builder import quantized
from ..arithmetic import FP64, OF_DTYPE
from ..call import Call
from ..exact import Exact, Moved, Output
from ..graph_builder import GraphBuilder, Out, Value
from ..inputs import flows, values
from ..kernels import activations, conversion, fixed_point, unary
from ..kernels.fixed_point import Function
from ..rounding import is_quantized, scale_and_zero, to_real
from ..schemes import QUANTISED, dtype_of
from ..traits import Trait
from . import OPERATORS
from .generating import FLOATS
from .operands import CLAMPS, KEEPS_TYPE, step_of

_PIECEWISE: dict[str, Function] = {
    "ABS": unary.absolute,
    "CEIL": unary.ceil,
    "FLOOR": unary.floor,
    "NEG": unary.negative,
    "ROUND": unary.round_half_even,
    "SIGN": unary.sign,
    "SQUARE": unary.square,
    **{
        name: partial(activations.clamp, low=low, high=high)
        for name, (low, high) in (CLAMPS | {"RELU_0_TO_1": (0, 1)}).items()
    },
}


_SMOOTH: dict[str, Function] = {
    "COS": unary.cos,
    "ELU": activations.elu,
    "EXP": unary.exp,
    "LOG": unary.log,
    "SIN": unary.sin,
    "SQRT": unary.sqrt,
}


def _direct(call: Call, function: Function) -> Exact:
    if not call.is_quantized(0):
        return function(call.real(0))
    return replace(fixed_point.of_dequantized(function, call.real(0)), unbiased=True)


def _is_16_bit(call: Call) -> bool:
    return call.tensor(0).dtype == "int16" and call.is_quantized(0) and is_quantized(call.output())


def _tabulated(call: Call, function: Function) -> Exact:
    """An 8-bit table has an entry for every input, and a 16-bit one does not."""
    if not _is_16_bit(call):
        return _direct(call, function)
    step, zero = scale_and_zero(call.tensor(0), 0)
    low, high = to_real(np.array(integer_range(call.output().dtype)), call.output())
    return fixed_point.interpolated(function, call.real(0), step.item(), zero.item(), (low, high))


@OPERATORS.define(*_PIECEWISE, objection=KEEPS_TYPE)
def _piecewise(call: Call) -> Exact:
    return _direct(call, _PIECEWISE[call.operator.name])


OPERATORS.declare("ABS", inputs=values.GROWS)
OPERATORS.declare("NEG", inputs=values.NEGATION)
OPERATORS.declare("SQUARE", inputs=values.PARTIAL)


@OPERATORS.define(*_SMOOTH, objection=KEEPS_TYPE)
def _smooth(call: Call) -> Exact:
    return _tabulated(call, _SMOOTH[call.operator.name])


@OPERATORS.define("RSQRT", objection=KEEPS_TYPE, traits=Trait.POINTWISE)
def _inverse_root(call: Call) -> Exact:
    """In place of a 16-bit table, a kernel may take the stored value's, and keep 20 fractional bits."""
    result = _tabulated(call, unary.rsqrt)
    if not _is_16_bit(call):
        return result
    step, _ = scale_and_zero(call.tensor(0), 0)
    return fixed_point.widened(result, lambda _: 2.0**-21 / np.sqrt(step))


OPERATORS.declare("EXP", inputs=values.EXPONENT)
OPERATORS.declare("LOG", "RSQRT", inputs=values.POSITIVE)
OPERATORS.declare("SQRT", inputs=values.NOT_NEGATIVE)
_SIGNED = ("qint8", "qint16")


@OPERATORS.generator("LOG", "SQRT", "RSQRT", schemes=(*FLOATS, *_SIGNED))
def _generate_of_positive(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6), low=0.1)])


@OPERATORS.define("GELU", objection=KEEPS_TYPE)
def _gelu(call: Call) -> Exact:
    return _tabulated(call, partial(activations.gelu, approximate=bool(call.option("approximate"))))


@OPERATORS.generator("GELU", schemes=(*FLOATS, *QUANTISED))
def _generate_gelu(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))], approximate=graph.flag("approximate"))


@OPERATORS.define("TANH", "LOGISTIC", objection=KEEPS_TYPE)
def _sigmoid(call: Call) -> Exact:
    function = activations.tanh if call.operator.name == "TANH" else activations.logistic
    return fixed_point.in_q3_12(function, call.real(0)) if _is_16_bit(call) else _direct(call, function)


# The scales and zero points that the quantisation specification fixes.
_FIXED_RESULTS = {
    "LOGISTIC": {"qint8": (2**-8, -128), "quint8": (2**-8, 0), "qint16": (2**-15, 0)},
    "TANH": {"qint8": (2**-7, 0), "quint8": (2**-7, 128), "qint16": (2**-15, 0)},
}


def squashed(graph: GraphBuilder, name: str, value: Value) -> Value:
    fixed = _FIXED_RESULTS[name].get(graph.scheme)
    return graph.op(name, [value], Out(graph.scheme, quantized(*fixed) if fixed else None))


@OPERATORS.generator(*_FIXED_RESULTS, schemes=(*FLOATS, *QUANTISED))
def _generate_sigmoid(graph: GraphBuilder, name: str) -> None:
    squashed(graph, name, graph.take(range(6)))


@OPERATORS.define("HARD_SWISH", objection=KEEPS_TYPE)
def _hard_swish(call: Call) -> Exact:
    return _tabulated(call, activations.hard_swish)


@OPERATORS.define("LEAKY_RELU", objection=KEEPS_TYPE)
def _leaky_relu(call: Call) -> Exact:
    """A float16 kernel may keep its slope in float16 too."""
    slope = call.option("alpha", 0.0)
    result = _direct(call, partial(activations.leaky_relu, slope=slope))
    rounded = OF_DTYPE.get(call.output().dtype, FP64).round(np.array(slope)).item()
    if rounded == slope:
        return result
    return conversion.either(result, activations.leaky_relu(call.real(0), rounded))


@OPERATORS.generator("LEAKY_RELU", schemes=(*FLOATS, *QUANTISED))
def _generate_leaky_relu(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))], alpha=graph.option("alpha", (0.5, 0.01, 0.2, 0.0, 1.0, 1.5, -0.5)))


@OPERATORS.define("LOGICAL_NOT")
def _logical_not(call: Call) -> Exact:
    return Exact(np.logical_not(call.stored(0)))


@OPERATORS.generator("CEIL", "FLOOR", "ROUND", "SIN", "COS", "SQUARE", schemes=FLOATS)
@OPERATORS.generator("NEG", "SIGN", schemes=(*FLOATS, "int32", "int64"))
@OPERATORS.generator("ABS", schemes=(*FLOATS, "int32", *_SIGNED))
@OPERATORS.generator("EXP", "ELU", schemes=(*FLOATS, *_SIGNED))
@OPERATORS.generator(
    "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "HARD_SWISH", schemes=(*FLOATS, *QUANTISED)
)
@OPERATORS.generator("LOGICAL_NOT", schemes=("bool",))
def _generate_function(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))])


@OPERATORS.define("CAST", inputs=values.CONVERSION)
def _cast(call: Call) -> Output:
    """It converts stored values, whatever their quantisation."""
    result = conversion.cast(call.stored(0), call.output().dtype)
    return Moved(result.value, result.undefined) if is_quantized(call.output()) else result


_CASTABLE = (*FLOATS, "int32", "int64", "int16", "int8", "uint8", "bool")


@OPERATORS.generator("CAST", schemes=_CASTABLE)
def _generate_cast(graph: GraphBuilder, name: str) -> None:
    source, target = graph.take(range(5)), graph.option("to", _CASTABLE)
    graph.op(name, [source], target, in_data_type=graph.scheme, out_data_type=target)


@OPERATORS.define("QUANTIZE", inputs=flows.IN_ORDER)
def _quantize(call: Call) -> Exact:
    if is_float(call.output().dtype):
        return Exact(call.real(0))
    if not step_of(call.output()):
        raise UnsupportedError("its output has no scale")
    if is_float(call.tensor(0).dtype):
        return conversion.quantize(call.real(0))
    return Exact(call.real(0), unbiased=True)


@OPERATORS.generator("QUANTIZE", schemes=("float32", *QUANTISED))
def _generate_quantize(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))], graph.option("to", QUANTISED))


@OPERATORS.define("DEQUANTIZE", traits=Trait.UNPACKS, inputs=flows.IN_ORDER)
def _dequantize(call: Call) -> Exact:
    real = call.real(0)
    if is_float(call.tensor(0).dtype):
        return Exact(real)
    if not call.is_quantized(0):
        raise UnsupportedError("its input has no scale")
    scale, zero = scale_and_zero(call.tensor(0), real.ndim)
    return conversion.dequantize(real, scale, zero, call.tensor(0).dtype)


@OPERATORS.generator("DEQUANTIZE", schemes=("float16", *QUANTISED))
def _generate_dequantize(graph: GraphBuilder, name: str) -> None:
    kind = graph.option("operand", ("run-time", "constant", "per-channel")[: 2 + (graph.scheme == "qint8")])
    if kind == "run-time":
        graph.op(name, [graph.take(range(6))], "float32")
        return
    shape, dtype = graph.shape(), dtype_of(graph.scheme)
    if kind == "constant":
        weights = graph.operand(shape, constant=True)
    else:
        axis, most = graph.choices.below(len(shape)), integer_range(dtype)[1]
        scales = quantized(graph.random([shape[axis]], 0.001, 0.1), 0, axis)
        weights = graph.given(np.asarray(graph.random(shape, -most, most), dtype), scales, constant=True)
    real = graph.op(name, [weights], "float32", op_version=5 if kind == "per-channel" else 0)
    graph.op("ADD", [graph.operand(shape, "float32", constant=False), real], "float32")


OPERATORS.declare(
    "LOGISTIC", "TANH", "RELU", "RELU6", "HARD_SWISH", "QUANTIZE", "DEQUANTIZE", traits=Trait.BATCHWISE
)
OPERATORS.declare("CAST", "QUANTIZE", "DEQUANTIZE", traits=Trait.CASTS | Trait.POINTWISE)
OPERATORS.declare(*CLAMPS, "RELU_0_TO_1", traits=Trait.CLAMPS)
OPERATORS.declare(*_PIECEWISE, *_SMOOTH, "LOGISTIC", "TANH", "HARD_SWISH", "GELU", traits=Trait.POINTWISE)


OPERATORS.declare("QUANTIZE", "DEQUANTIZE", traits=Trait.RECODES)
