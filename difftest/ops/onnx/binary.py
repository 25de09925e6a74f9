"""Functions of several elements, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...formats.graph import Array, Operator, Subgraph
from ...formats.storage import is_float
from ..arithmetic import FP32, Arithmetic
from ..call import Call
from ..exact import Exact, Moved, broadcast_shape
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, values
from ..inputs.domain import Domain
from ..kernels import activations, binary, conversion, indexing, reductions
from ..kernels.integers import is_integer
from ..traits import Trait
from . import OPERATORS
from .generating import BYTES, FLOATS, INTEGERS, NUMBERS, RANKS, WIDE, either_order, narrowed, number

_ARITHMETIC = {"Add": binary.add, "Sub": binary.subtract, "Mul": binary.multiply, "Div": binary.divide}
_EXACT: dict[str, Callable[[Array, Array], Array]] = {
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}


def _operands(call: Call) -> list[Array]:
    operands = [call.real(position) for position in range(len(call.inputs))]
    broadcast_shape(*(operand.shape for operand in operands))
    return operands


@OPERATORS.define(*_ARITHMETIC)
def _arithmetic(call: Call) -> Exact:
    return _ARITHMETIC[call.operator.name](*_operands(call))


OPERATORS.declare("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", traits=Trait.COMPARES)
OPERATORS.declare("Add", traits=Trait.ADDS, inputs=values.ADDITION)
OPERATORS.declare("Sub", traits=Trait.ADDS, inputs=values.SUBTRACTION)
OPERATORS.declare("Mul", traits=Trait.MULTIPLIES, inputs=values.MULTIPLICATION)
OPERATORS.declare("Div", inputs=values.DIVISION.flowing_if(lambda use: is_float(use.output().dtype)))


@OPERATORS.define(*_EXACT)
def _exact(call: Call) -> Exact:
    return Exact(_EXACT[call.operator.name](*_operands(call)))


def _pair(graph: GraphBuilder) -> list[Value]:
    first = graph.take(RANKS)
    return either_order(graph, first, graph.partner(first))


@OPERATORS.generator("Add", "Sub", "Mul", schemes=(*FLOATS, *WIDE))
@OPERATORS.generator("Add", "Sub", "Mul", schemes=(*BYTES, "int16"), least_opset=14)
@OPERATORS.generator("And", "Or", "Xor", schemes=("bool",))
@OPERATORS.generator("BitwiseAnd", "BitwiseOr", "BitwiseXor", schemes=INTEGERS, least_opset=18)
def _generate_binary(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _pair(graph))


@OPERATORS.generator("Greater", "Less", schemes=NUMBERS)
@OPERATORS.generator("GreaterOrEqual", "LessOrEqual", schemes=NUMBERS, least_opset=12)
@OPERATORS.generator("Equal", schemes=(*NUMBERS, "bool"))
def _generate_comparison(graph: GraphBuilder, name: str) -> None:
    graph.op(name, _pair(graph), "bool")


@OPERATORS.define("Mod", inputs=values.DIVISOR)
def _modulo(call: Call) -> Exact:
    return (binary.fmod if call.option("fmod") else binary.floor_modulo)(*_operands(call))


@OPERATORS.generator("Div", schemes=(*FLOATS, *WIDE))
@OPERATORS.generator("Div", schemes=(*BYTES, "int16"), least_opset=14)
@OPERATORS.generator("Mod", schemes=NUMBERS)
def _generate_division(graph: GraphBuilder, name: str) -> None:
    dividend = graph.take(RANKS)
    low, high = (-9, -1) if graph.scheme != "uint8" and graph.flag("negative divisor") else (1, 9)
    options = {"fmod": int(graph.scheme in FLOATS or graph.flag("fmod"))} if name == "Mod" else {}
    graph.op(name, [dividend, graph.partner(dividend, low=low, high=high)], **options)


@OPERATORS.define("Pow", inputs=values.POWER)
def _power(call: Call) -> Exact:
    """The result has the base's type, whatever the exponent's."""
    base, exponent = _operands(call)
    if is_integer(base):
        return _integer_power(base, exponent) if is_integer(exponent) else _truncated_power(base, exponent)
    # A kernel may convert the exponent to the type of the base.
    wide = exponent.astype(np.float64)
    narrow = wide.astype(call.stored(0).dtype).astype(np.float64)
    result = binary.power(base, wide)
    return result if np.array_equal(wide, narrow) else conversion.either(result, binary.power(base, narrow))


@OPERATORS.generator("Pow", schemes=FLOATS)
@OPERATORS.generator("Pow", schemes=WIDE, least_opset=12)
def _generate_pow(graph: GraphBuilder, name: str) -> None:
    kind = graph.option("exponent", ("whole", "special", "any")) if graph.scheme in FLOATS else "whole"
    base = graph.take(RANKS, low=None if kind == "whole" else 0.1)
    if kind == "whole":
        dtype = graph.option("exponent type", (graph.scheme, *WIDE)) if graph.opset >= 12 else graph.scheme
        exponent = graph.given(np.asarray(graph.random(narrowed(graph, base.shape), 0, 4).round(), dtype))
    elif kind == "special":
        exponent = graph.given(number(graph, graph.option("power", (2, 3, 0.5, 1, 0, -1, -0.5, -2, 1.5))))
    else:
        exponent = graph.partner(base, low=-2, high=2)
    graph.op(name, [base, exponent])


def _integer_power(base: Array, exponent: Array) -> Exact:
    """Beyond 64, only an exponent's parity matters to the results that fit."""
    reduced = np.where(exponent > 64, 64 + exponent % 2, np.maximum(exponent, 0))
    result = binary.power(base, reduced.astype(base.dtype))
    return replace(result, undefined=result.undefined | (exponent < 0))


def _truncated_power(base: Array, exponent: Array) -> Exact:
    """Computed in floats and cast. Their error may cross a whole number, unless they hold it exactly."""
    real = binary.power(base.astype(np.float64), exponent)
    result = conversion.cast(real.value, base.dtype.name)

    def bound(_: Arithmetic) -> Array:
        assert real.bound is not None
        size, error = np.abs(real.value), real.bound(FP32)
        is_exact = (exponent >= 0) & (exponent == np.trunc(exponent)) & (size * FP32.unit <= 1)
        return np.where(is_exact | result.undefined, 0.0, np.trunc(size + error) - np.trunc(size - error))

    return replace(result, bound=bound)


@OPERATORS.define("PRelu")
def _parametric_relu(call: Call) -> Exact:
    x, slope = _operands(call)
    slope = np.broadcast_to(slope, x.shape)
    if is_integer(x):
        return binary.multiply(x, np.where(x < 0, slope, 1))
    return activations.leaky_relu(x, slope)


@OPERATORS.generator("PRelu", schemes=(*FLOATS, *WIDE))
def _generate_prelu(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    graph.op(name, [value, graph.operand(narrowed(graph, value.shape), low=-1.5, high=2.5)])


@OPERATORS.define(
    "BitShift", inputs=values.rule(lambda use: {1: Domain(0, 8 * np.dtype(use.output().dtype).itemsize - 1)})
)
def _shift(call: Call) -> Exact:
    """Opset 28 is the first to say what a shift by the type's width or more gives."""
    x, count = _operands(call)
    shift = np.left_shift if call.option("direction") == "LEFT" else np.right_shift
    return Exact(shift(x, count), undefined=(count >= 8 * x.itemsize) & (call.operator.version < 28))


@OPERATORS.generator("BitShift", schemes=("uint8", "uint16", "uint32", "uint64"))
def _generate_shift(graph: GraphBuilder, name: str) -> None:
    value = graph.take(RANKS, low=0.0)
    count = graph.operand(narrowed(graph, value.shape), low=0, high=7)
    graph.op(name, [value, count], direction=graph.option("direction", ("LEFT", "RIGHT")))


@OPERATORS.objects_to("BitShift")
def _unknown_direction(_: Subgraph, operator: Operator) -> str | None:
    direction = operator.options["direction"]
    return None if direction in ("LEFT", "RIGHT") else f'it has the unknown direction "{direction}"'


def _over_operands(reduce: Callable[[Array, tuple[int, ...], bool], Exact], call: Call) -> Exact:
    return reduce(np.stack(np.broadcast_arrays(*_operands(call))), (0,), False)


OPERATORS.define("Sum")(partial(_over_operands, reductions.total))
OPERATORS.define("Mean")(partial(_over_operands, reductions.mean))


@OPERATORS.define("Max", "Min")
def _extreme(call: Call) -> Exact:
    choose = binary.maximum if call.operator.name == "Max" else binary.minimum
    first, *others = _operands(call)
    result = Exact(first)
    for other in others:
        result = choose(result.value, other)
    return result


@OPERATORS.generator("Max", "Min", "Sum", "Mean", schemes=FLOATS)
@OPERATORS.generator("Max", "Min", schemes=INTEGERS, least_opset=12)
def _generate_variadic(graph: GraphBuilder, name: str) -> None:
    first, count = graph.take(RANKS), graph.option("others", (1, 0, 2, 4))
    operands = [first, *(graph.operand(narrowed(graph, first.shape)) for _ in range(count))]
    graph.op(name, operands[:: graph.option("order", (1, -1))])


@OPERATORS.define("Where", traits=Trait.SELECTS, inputs=flows.moves(1, 2))
def _where(call: Call) -> Moved:
    operands = [call.stored(position) for position in range(3)]
    broadcast_shape(*(operand.shape for operand in operands))
    return indexing.select(*operands)


@OPERATORS.generator("Where", schemes=(*NUMBERS, "bool"))
def _generate_where(graph: GraphBuilder, name: str) -> None:
    operands = _pair(graph)
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    graph.op(name, [graph.operand(narrowed(graph, shape), "bool"), *operands])


OPERATORS.declare(*_ARITHMETIC, *_EXACT, "Pow", "PRelu", "Max", "Min", "Where", traits=Trait.POINTWISE)
