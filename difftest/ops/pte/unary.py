"""Functions of one tensor, activations and clamps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.storage import is_float
from ..call import Call
from ..exact import Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..kernels import activations, binary, unary
from ..kernels.integers import is_integer
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, aten
from .generating import (
    BITS,
    EVERY,
    FLOATS,
    NUMBERS,
    RANKS,
    floating,
    image,
    keep_layout,
    named,
    other_type,
    promoted,
    scalar,
)
from .promotion import Argument, Scalar, common_type, floating_type, pointwise, wrapping

Function = Callable[[Array], Exact]

_TESTS = named("logical_not isinf isnan")


def _define(name: str, kernel: Function, type_of: Callable[[Operand], str]) -> None:
    @aten(name, traits=Trait.POINTWISE)
    def apply(call: Call, x: Operand) -> Exact:
        return pointwise(call, kernel, (x,), type_of(x))


def _unless_integer(kernel: Function) -> Function:
    return lambda x: Exact(x) if is_integer(x) else kernel(x)


def _sign(x: Array) -> Exact:
    """PyTorch gives 0 for NaN, but does not promise it."""
    return replace(unary.sign(x), value=(x > 0).astype(x.dtype) - (x < 0))


_TO_FLOAT: dict[str, Function] = {
    "cos": unary.cos,
    "erf": unary.erf,
    "exp": unary.exp,
    "expm1": unary.expm1,
    "log": unary.log,
    "log10": unary.log10,
    "log1p": unary.log1p,
    "log2": unary.log2,
    "reciprocal": lambda x: binary.divide(np.ones(()), x),
    "rsqrt": unary.rsqrt,
    "sigmoid": activations.logistic,
    "sin": unary.sin,
    "sqrt": unary.sqrt,
    "tanh": activations.tanh,
}


_IN_OWN_TYPE: dict[str, Function] = {
    "abs": wrapping(unary.absolute),
    "neg": wrapping(unary.negative),
    "sign": _sign,
    "ceil": _unless_integer(unary.ceil),
    "floor": _unless_integer(unary.floor),
    "round": _unless_integer(unary.round_half_even),
    "trunc": _unless_integer(unary.truncate),
    "relu": lambda x: Exact(np.maximum(x, np.zeros((), x.dtype))),
    "isinf": lambda x: Exact(np.isinf(x)),
    "isnan": lambda x: Exact(np.isnan(x)),
    "logical_not": lambda x: Exact(x == 0),
}


for _name, _kernel in _TO_FLOAT.items():
    _define(_name, _kernel, floating_type)


OPERATORS.declare("aten::exp", "aten::expm1", inputs=values.EXPONENT)
OPERATORS.declare("aten::log", "aten::log10", "aten::log2", "aten::rsqrt", inputs=values.POSITIVE)
OPERATORS.declare("aten::log1p", inputs=values.ABOVE_MINUS_ONE)
OPERATORS.declare("aten::reciprocal", inputs=values.RECIPROCAL | values.PARTIAL)
OPERATORS.declare("aten::sqrt", inputs=values.NOT_NEGATIVE)
_POSITIVE = named("log log10 log1p log2 sqrt rsqrt reciprocal")


def _apply(graph: GraphBuilder, name: str, out: str, *arguments: Any) -> None:
    x = image(graph, RANKS)
    keep_layout(graph, x, graph.op(f"{name}.out", [x, *arguments], out))


@OPERATORS.generator(*named("cos erf exp expm1 sigmoid sin tanh"), schemes=EVERY)
def _generate_transcendental(graph: GraphBuilder, name: str) -> None:
    _apply(graph, name, floating(graph.scheme))


@OPERATORS.generator(*_POSITIVE, schemes=EVERY)
def _generate_of_positive(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [graph.take(RANKS, low=1.0)], floating(graph.scheme))


for _name, _kernel in _IN_OWN_TYPE.items():
    _define(_name, _kernel, common_type)


OPERATORS.declare("aten::abs", inputs=values.GROWS)
OPERATORS.declare("aten::neg", inputs=values.NEGATION)


@aten("bitwise_not", traits=Trait.POINTWISE)
def _bitwise_not(call: Call, x: Operand) -> Exact:
    if is_float(x.dtype):
        raise UndefinedError(f"{x.dtype} has no bits to invert")
    return Exact(~x.stored)


@OPERATORS.generator(*named("abs neg ceil floor round trunc relu"), schemes=NUMBERS)
@OPERATORS.generator("aten::sign", *_TESTS, schemes=EVERY)
@OPERATORS.generator("aten::bitwise_not", schemes=BITS)
def _generate_plain(graph: GraphBuilder, name: str) -> None:
    _apply(graph, name, "bool" if name in _TESTS else graph.scheme)


@aten("gelu", traits=Trait.POINTWISE)
def _gelu(call: Call, x: Operand, approximate: str = "none") -> Exact:
    if approximate not in ("none", "tanh"):
        raise UndefinedError(f'"{approximate}" is no approximation')
    return pointwise(
        call, partial(activations.gelu, approximate=approximate == "tanh"), (x,), floating_type(x)
    )


@OPERATORS.generator("aten::gelu", schemes=FLOATS)
def _generate_gelu(graph: GraphBuilder, name: str) -> None:
    _apply(graph, name, graph.scheme, graph.option("approximate", ("none", "tanh")))


@aten("elu", traits=Trait.POINTWISE)
def _elu(call: Call, x: Operand, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Exact:
    return pointwise(
        call, activations.scaled_elu, (x, alpha, scale, input_scale), floating_type(x), widens=True
    )


@OPERATORS.generator("aten::elu", schemes=FLOATS)
def _generate_elu(graph: GraphBuilder, name: str) -> None:
    factors = graph.option("factors", ((1, 1, 1), (0.5, 1, 1), (1.6732632, 1.050701, 1), (2.0, 1, 0.5)))
    _apply(graph, name, graph.scheme, *factors)


@aten("leaky_relu", traits=Trait.POINTWISE)
def _leaky_relu(call: Call, x: Operand, slope: Scalar = 0.01) -> Exact:
    return pointwise(call, activations.leaky_relu, (x, slope), floating_type(x), widens=True)


@OPERATORS.generator("aten::leaky_relu", schemes=FLOATS)
def _generate_leaky_relu(graph: GraphBuilder, name: str) -> None:
    _apply(graph, name, graph.scheme, graph.option("slope", (0.01, 0.2, 0, 2, -0.5)))


def _between(x: Array, low: Array, high: Array) -> Exact:
    """Any NaN wins, and the upper limit wins over the lower."""
    return Exact(np.minimum(np.maximum(x, low), high))


@aten("clamp", overloads=("out", "Tensor_out"), traits=Trait.POINTWISE)
def _clamp(call: Call, x: Operand, low: Argument | None = None, high: Argument | None = None) -> Exact:
    if low is not None and high is not None:
        return pointwise(call, _between, (x, low, high), common_type(x, low, high))
    limit, choose = (high, np.minimum) if low is None else (low, np.maximum)
    if limit is None:
        raise UndefinedError("it has neither limit")
    return pointwise(call, lambda a, b: Exact(choose(a, b)), (x, limit), common_type(x, limit))


@OPERATORS.generator("aten::clamp", schemes=NUMBERS)
def _generate_clamp(graph: GraphBuilder, name: str) -> None:
    x, overload = graph.take(RANKS), graph.option("overload", ("out", "Tensor_out"))

    def limit() -> Value | Scalar:
        if overload == "out":
            return scalar(graph, other_type(graph, ("float32",)))
        return graph.operand(x.shape[graph.choices.below(x.rank + 1) :], other_type(graph, NUMBERS))

    limits = [limit() if given else None for given in graph.option("limits", ((1, 1), (1, 0), (0, 1)))]
    graph.op(f"{name}.{overload}", [x, *limits], promoted(x, *limits))


@aten("hardtanh", traits=Trait.POINTWISE)
def _hardtanh(call: Call, x: Operand, low: Scalar = -1, high: Scalar = 1) -> Exact:
    """Unlike those of clamp, its limits do not promote."""
    return pointwise(call, _between, (x, low, high), x.dtype)


@OPERATORS.generator("aten::hardtanh", schemes=NUMBERS)
def _generate_hardtanh(graph: GraphBuilder, name: str) -> None:
    _apply(graph, name, graph.scheme, *sorted([scalar(graph), scalar(graph)]))


OPERATORS.declare("aten::relu", "aten::clamp", "aten::hardtanh", traits=Trait.CLAMPS)
