"""Operators of two operands that broadcast: arithmetic, comparisons and logic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ..call import Call
from ..exact import Exact, broadcast_shape
from ..graph_builder import GraphBuilder, Out, Value, like
from ..inputs import values
from ..kernels import activations, binary
from ..kernels.fixed_point import widened
from ..schemes import QUANTISED, dtype_of
from ..traits import Trait
from . import OPERATORS
from .generating import ACTIVATIONS, FLOATS, NUMBERS, narrowed, same_type_operand
from .operands import ONE_TYPE, activated, like_result, same_quantization, step_of

_PLAIN: dict[str, Callable[[Array, Array], Exact]] = {
    "ATAN2": binary.atan2,
    "FLOOR_MOD": binary.floor_modulo,
    "POW": binary.power,
    "PRELU": activations.leaky_relu,
}


_RELATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_OR": np.logical_or,
}


def _operands(call: Call) -> tuple[Array, Array]:
    broadcast_shape(call.stored(0).shape, call.stored(1).shape)
    return call.real(0), call.real(1)


def _coarser_step(call: Call) -> float:
    return max(step_of(call.tensor(0)), step_of(call.tensor(1)))


@OPERATORS.define(*_PLAIN)
def _plain(call: Call) -> Exact:
    return replace(_PLAIN[call.operator.name](*_operands(call)), unbiased=True)


OPERATORS.declare("ATAN2", objection=ONE_TYPE)
OPERATORS.declare("FLOOR_MOD", inputs=values.DIVISOR, objection=ONE_TYPE)
OPERATORS.declare("POW", inputs=values.POWER, objection=ONE_TYPE)


@OPERATORS.generator("ATAN2", schemes=("float32", "float64"))
def _generate_atan2(graph: GraphBuilder, name: str) -> None:
    first = graph.take(range(6))
    graph.op(name, [first, graph.operand(first.shape)])


@OPERATORS.generator("POW", schemes=(*FLOATS, "int32"))
def _generate_pow(graph: GraphBuilder, name: str) -> None:
    if graph.scheme in FLOATS and not graph.flag("whole exponent"):
        base = graph.take(range(6), low=0.1)
        graph.op(name, [base, graph.partner(base, low=-2, high=2)])
        return
    base = graph.take(range(6))
    exponent = graph.random(narrowed(graph, base.shape), 0, 4).round().astype(dtype_of(graph.scheme))
    graph.op(name, [base, graph.given(exponent)])


@OPERATORS.generator("PRELU", schemes=(*FLOATS, *QUANTISED))
def _generate_prelu(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value, graph.operand(narrowed(graph, value.shape), low=-0.5, high=1.5)])


@OPERATORS.define("ADD", "SUB", traits=Trait.ADDS, objection=ONE_TYPE)
def _add(call: Call) -> Exact:
    result = (binary.add if call.operator.name == "ADD" else binary.subtract)(*_operands(call))
    if step := _coarser_step(call):
        # Two operands of up to 256 steps are brought to one scale by multipliers of 20 bits.
        result = replace(widened(result, lambda _: 2.0**-11 * step), unbiased=True)
    return activated(call, result)


OPERATORS.declare("ADD", inputs=values.ADDITION)
OPERATORS.declare("SUB", inputs=values.SUBTRACTION)


@OPERATORS.define(
    "MUL",
    traits=Trait.MULTIPLIES,
    inputs=values.MULTIPLICATION,
    objection=like_result(slice(None), widens=True),
)
def _mul(call: Call) -> Exact:
    return activated(call, replace(binary.multiply(*_operands(call)), unbiased=True))


def _pair(graph: GraphBuilder) -> list[Value]:
    first = graph.take(range(6))
    return [first, graph.partner(first)][:: graph.option("order", (1, -1))]


@OPERATORS.generator("ADD", "SUB", "MUL", schemes=NUMBERS)
def _generate_arithmetic(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _pair(graph), fused_activation_function=graph.option("activation", ACTIVATIONS))


@OPERATORS.define("DIV", inputs=values.DIVISION, objection=ONE_TYPE)
def _div(call: Call) -> Exact:
    a, b = _operands(call)
    result = binary.divide(a, b)
    if call.is_quantized(1):
        result = replace(result, undefined=b == 0, unbiased=True)
    return activated(call, result)


def _division(graph: GraphBuilder) -> list[Value]:
    dividend = graph.take(range(6))
    low, high = graph.option("divisor", ((1, 9), (-9, -1)))
    return [dividend, graph.partner(dividend, low=low, high=high)]


@OPERATORS.generator("DIV", schemes=NUMBERS)
def _generate_div(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _division(graph), fused_activation_function=graph.option("activation", ACTIVATIONS))


@OPERATORS.define("FLOOR_DIV", inputs=values.DIVISOR, objection=ONE_TYPE)
def _floor_div(call: Call) -> Exact:
    """TFLite's kernel rejects a zero divisor on purpose, also for floats."""
    a, b = _operands(call)
    result = binary.floor_divide(a, b)
    return replace(result, undefined=result.undefined | (b == 0), unbiased=True)


@OPERATORS.generator("FLOOR_DIV", "FLOOR_MOD", schemes=(*FLOATS, "int32", "int64", "int16", "int8"))
def _generate_floor_division(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _division(graph))


@OPERATORS.define("SQUARED_DIFFERENCE", inputs=values.PARTIAL, objection=ONE_TYPE)
def _squared_difference(call: Call) -> Exact:
    a, b = _operands(call)
    result = binary.squared_difference(a, b)
    if not (step := _coarser_step(call)):
        return result
    # The square must fit 32 bits, so each operand is rounded to 15: a grid of twice the coarser
    # step, with 7 more bits for 8-bit operands.
    grid = 2 * step * (1 if call.tensor(0).dtype == "int16" else 2.0**-7)
    return widened(result, lambda _: (np.abs(a - b) + 2 * grid) ** 2 - (a - b) ** 2)


@OPERATORS.define("MAXIMUM", "MINIMUM", objection=ONE_TYPE)
def _extreme(call: Call) -> Exact:
    result = (binary.maximum if call.operator.name == "MAXIMUM" else binary.minimum)(*_operands(call))
    only_chooses = all(same_quantization(call.tensor(position), call.output()) for position in (0, 1))
    return replace(result, steps=0.5) if only_chooses else result


@OPERATORS.generator("MAXIMUM", "MINIMUM", schemes=NUMBERS)
def _generate_extreme(graph: GraphBuilder, name: str) -> None:
    first = graph.take(range(6))
    operands = [first, same_type_operand(graph, first, narrowed(graph, first.shape))]
    graph.op(name, operands[:: graph.option("order", (1, -1))], like(first))


@OPERATORS.define(*_RELATIONS)
def _relation(call: Call) -> Exact:
    # Operands of different scales are compared on a common grid, which may be the coarser one's.
    resolution = 0.0 if same_quantization(call.tensor(0), call.tensor(1)) else _coarser_step(call) / 2
    return binary.compare(_RELATIONS[call.operator.name], *_operands(call), resolution)


_ORDERINGS = ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
OPERATORS.declare("EQUAL", "NOT_EQUAL", *_ORDERINGS, traits=Trait.COMPARES)


@OPERATORS.generator("SQUARED_DIFFERENCE", schemes=(*FLOATS, "int32", "qint8", "qint16"))
@OPERATORS.generator("LOGICAL_AND", "LOGICAL_OR", schemes=("bool",))
def _generate_symmetric(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _pair(graph))


@OPERATORS.generator(*_ORDERINGS, schemes=NUMBERS)
@OPERATORS.generator("EQUAL", "NOT_EQUAL", schemes=(*NUMBERS, "bool"))
def _generate_comparison(graph: GraphBuilder, name: str) -> None:
    if graph.scheme in QUANTISED and not graph.flag("two scales"):
        first = graph.take(range(6))
        graph.op(name, [first, same_type_operand(graph, first, narrowed(graph, first.shape))], Out("bool"))
    else:
        graph.op(name, _pair(graph), Out("bool"))


OPERATORS.declare("ADD", "MUL", traits=Trait.BATCHWISE)
OPERATORS.declare(
    *("ADD", "SUB", "MUL", "DIV", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM", *_PLAIN, *_RELATIONS),
    traits=Trait.POINTWISE,
)
