"""Arithmetic, comparisons and logic on two operands, of which one may be a scalar."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.storage import is_float
from ..call import Call
from ..exact import Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..inputs.use import Use
from ..kernels import binary
from ..kernels.integers import is_integer
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, arguments_of, aten
from .generating import BITS, EVERY, FLOATS, NUMBERS, RANKS, floating, named, other_type, promoted, scalar
from .promotion import Argument, Scalar, common_type, floating_type, pointwise, wrapping

_PLAIN = ("out", "Scalar_out")
_NAMED = ("Tensor_out", "Scalar_out")


def _define(name: str, kernel: Callable[..., Exact], overloads: Sequence[str], widens: bool = False) -> None:
    @aten(name, overloads=overloads, traits=Trait.POINTWISE)
    def apply(call: Call, a: Argument, b: Argument) -> Exact:
        return pointwise(call, kernel, (a, b), common_type(a, b), widens)


def _is_unscaled(use: Use) -> bool:
    return arguments_of(use)[2:3] in ((), (1,))


def _is_unrounded(use: Use) -> bool:
    return not any(arguments_of(use)[2:]) and is_float(use.output().dtype)


def _exactly(function: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Exact]:
    """PyTorch defines these everywhere: a NaN wins a maximum or minimum."""
    return lambda a, b: Exact(function(a, b))


@aten(
    "add",
    overloads=_PLAIN,
    traits=Trait.POINTWISE | Trait.ADDS,
    inputs=values.ADDITION.flowing_if(_is_unscaled),
)
def _add(call: Call, a: Argument, b: Argument, alpha: Scalar = 1) -> Exact:
    return pointwise(call, wrapping(binary.add_scaled), (a, b, alpha), common_type(a, b))


@aten(
    "sub",
    overloads=_PLAIN,
    traits=Trait.POINTWISE | Trait.ADDS,
    inputs=values.SUBTRACTION.flowing_if(_is_unscaled),
)
def _sub(call: Call, a: Argument, b: Argument, alpha: Scalar = 1) -> Exact:
    if alpha == 1:  # the least integer can be subtracted, but not negated
        return pointwise(call, wrapping(binary.subtract), (a, b), common_type(a, b))
    return _add(call, a, b, -alpha)


def _pair(
    graph: GraphBuilder, among: tuple[str, ...], has_scalar: bool = True
) -> tuple[Value, Value | Scalar]:
    x, dtype = graph.take(RANKS), other_type(graph, among)
    if has_scalar and graph.option("scalar", (False, False, True)):
        return x, scalar(graph, dtype)
    y = graph.partner(x, dtype)
    return (y, x) if graph.flag("swapped") else (x, y)


def _kernel(name: str, y: Value | Scalar, of_tensors: str = "out", of_scalar: str = "Scalar_out") -> str:
    return f"{name}.{of_tensors if isinstance(y, Value) else of_scalar}"


@OPERATORS.generator("aten::add", schemes=EVERY)
@OPERATORS.generator("aten::sub", "aten::rsub", schemes=NUMBERS)
def _generate_add(graph: GraphBuilder, name: str) -> None:
    x, y = _pair(graph, EVERY if name == "aten::add" else NUMBERS)
    y = scalar(graph) if name == "aten::rsub" else y  # ExecuTorch has no kernel for two tensors
    dtype = promoted(x, y)
    graph.op(_kernel(name, y), [x, y, scalar(graph, dtype) if graph.flag("alpha") else 1], dtype)


@aten(
    "rsub",
    overloads=_NAMED,
    traits=Trait.POINTWISE,
    inputs=values.subtraction(minuend=1).flowing_if(_is_unscaled),
)
def _rsub(call: Call, a: Argument, b: Argument, alpha: Scalar = 1) -> Exact:
    return _sub(call, b, a, alpha)


def _floor_divide(a: Array, b: Array) -> Exact:
    """As in Python, which differs from floor(a / b) at infinities."""
    return replace(binary.floor_divide(a, b), value=np.floor_divide(a, b))


@aten(
    "div",
    overloads=(*_PLAIN, "out_mode", "Scalar_mode_out"),
    traits=Trait.POINTWISE,
    inputs=values.DIVISION.flowing_if(_is_unrounded),
)
def _div(call: Call, a: Argument, b: Argument, mode: str | None = None) -> Exact:
    if mode is None:
        return pointwise(call, binary.divide, (a, b), floating_type(a, b), widens=True)
    if mode not in ("floor", "trunc"):
        raise UndefinedError(f'"{mode}" is no rounding mode')
    kernel = _floor_divide if mode == "floor" else binary.truncated_divide
    return pointwise(call, wrapping(kernel, divides=True), (a, b), common_type(a, b), widens=True)


def _division(graph: GraphBuilder, has_scalar: bool = True) -> tuple[Value, Value | Scalar]:
    x, dtype = graph.take(RANKS), other_type(graph, NUMBERS)
    if has_scalar and graph.option("scalar", (False, False, True)):
        return x, scalar(graph, dtype) or 5
    is_negative = dtype != "uint8" and graph.flag("negative")
    return x, graph.partner(x, dtype, *((-9.0, -1.0) if is_negative else (1.0, 9.0)))


@OPERATORS.generator("aten::div", schemes=NUMBERS)
def _generate_div(graph: GraphBuilder, name: str) -> None:
    x, y = _division(graph)
    mode = graph.option("mode", ("absent", "trunc", "floor", None))
    dtype = promoted(x, y) if mode in ("trunc", "floor") else floating(promoted(x, y))
    if mode == "absent":
        graph.op(_kernel(name, y), [x, y], dtype)
    else:
        graph.op(_kernel(name, y, "out_mode", "Scalar_mode_out"), [x, y, mode], dtype)


@aten("atan2", traits=Trait.POINTWISE)
def _atan2(call: Call, y: Operand, x: Operand) -> Exact:
    return pointwise(call, binary.atan2, (y, x), floating_type(y, x))


@OPERATORS.generator("aten::atan2", schemes=NUMBERS)
def _generate_atan2(graph: GraphBuilder, name: str) -> None:
    operands = _pair(graph, NUMBERS, has_scalar=False)
    graph.op(f"{name}.out", operands, floating(promoted(*operands)))


def _power(base: Array, exponent: Array) -> Exact:
    result = binary.power(base, exponent)
    if not is_integer(base):
        # PyTorch may take a square root instead, which differs at these two.
        odd = np.isneginf(base) | ((base == 0) & np.signbit(base) & (exponent < 0))
        return replace(result, undefined=odd & (np.abs(exponent) == 0.5))
    inverse = np.where(np.abs(base) == 1, np.where(exponent % 2, base, 1), 0).astype(base.dtype)
    return Exact(
        np.where(exponent < 0, inverse, result.value),
        undefined=np.where(exponent < 0, base == 0, result.undefined),
    )


def _define_logic(name: str, function: Callable[[Array, Array], Array]) -> None:
    @aten(name, traits=Trait.POINTWISE)
    def apply(call: Call, a: Operand, b: Operand) -> Exact:
        return pointwise(call, _exactly(function), (a, b), "bool")


_define("mul", wrapping(binary.multiply), _PLAIN, widens=True)
OPERATORS.declare("aten::mul", traits=Trait.MULTIPLIES, inputs=values.MULTIPLICATION)


@OPERATORS.generator("aten::mul", schemes=EVERY)
def _generate_mul(graph: GraphBuilder, name: str) -> None:
    x, y = _pair(graph, EVERY)
    graph.op(_kernel(name, y), [x, y], promoted(x, y))


_define("floor_divide", wrapping(_floor_divide, divides=True), _PLAIN, widens=True)
OPERATORS.declare("aten::floor_divide", inputs=values.DIVISOR)
_define("remainder", wrapping(binary.remainder, divides=True), (*_NAMED, "Scalar_Tensor_out"))
OPERATORS.declare("aten::remainder", inputs=values.DIVISOR)
_define("fmod", wrapping(binary.fmod, divides=True), _NAMED)
OPERATORS.declare("aten::fmod", inputs=values.DIVISOR)


@OPERATORS.generator(*named("floor_divide remainder fmod"), schemes=NUMBERS)
def _generate_modular(graph: GraphBuilder, name: str) -> None:
    is_quotient = name == "aten::floor_divide"
    x, y = _division(graph, has_scalar=not is_quotient)
    graph.op(_kernel(name, y, "out" if is_quotient else "Tensor_out"), [x, y], promoted(x, y))


_define("pow", _power, ("Tensor_Tensor_out", "Tensor_Scalar_out", "Scalar_out"))
OPERATORS.declare("aten::pow", inputs=values.POWER)


@OPERATORS.generator("aten::pow", schemes=NUMBERS)
def _generate_pow(graph: GraphBuilder, name: str) -> None:
    overload = graph.option("overload", ("Tensor_Scalar_out", "Tensor_Tensor_out", "Scalar_out"))
    x = graph.take(RANKS, low=0.0)
    operands: list[Value | Scalar]
    if overload == "Tensor_Tensor_out":
        operands = [x, graph.partner(x, other_type(graph, NUMBERS), 0.0, 3.0)]
    elif overload == "Scalar_out":
        operands = [graph.option("base", (2, 0.5, 1, 10.0)), x]
    else:
        negative = (-1, -2) * (graph.scheme in FLOATS)  # PyTorch refuses them for integers
        operands = [x, graph.option("exponent", (2, 3, 0.5, 1, 0, -0.5, 1.7, *negative))]
    graph.op(f"{name}.{overload}", operands, promoted(*operands))


_define("maximum", _exactly(np.maximum), ("out",))
_define("minimum", _exactly(np.minimum), ("out",))


@OPERATORS.generator("aten::maximum", "aten::minimum", schemes=EVERY)
def _generate_extreme(graph: GraphBuilder, name: str) -> None:
    operands = _pair(graph, EVERY, has_scalar=False)
    graph.op(f"{name}.out", operands, promoted(*operands))


for _name, _relation in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    _define(_name, partial(binary.compare, _relation), _NAMED)
    OPERATORS.declare(f"aten::{_name}", f"executorch_prim::{_name}", traits=Trait.COMPARES)


@OPERATORS.generator(*named("eq ne lt le gt ge"), schemes=EVERY)
def _generate_comparison(graph: GraphBuilder, name: str) -> None:
    x, y = _pair(graph, EVERY)
    graph.op(_kernel(name, y, "Tensor_out"), [x, y], "bool")


for _name in ("and", "or", "xor"):
    _define(f"bitwise_{_name}", _exactly(getattr(np, f"bitwise_{_name}")), (*_NAMED, "Scalar_Tensor_out"))
    _define_logic(f"logical_{_name}", getattr(np, f"logical_{_name}"))


@OPERATORS.generator("aten::logical_and", "aten::logical_or", "aten::logical_xor", schemes=EVERY)
def _generate_logical(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", _pair(graph, EVERY, has_scalar=False), "bool")


@OPERATORS.generator(*named("bitwise_and bitwise_or bitwise_xor"), schemes=BITS)
def _generate_bitwise(graph: GraphBuilder, name: str) -> None:
    x, y = _pair(graph, BITS)
    graph.op(_kernel(name, y, "Tensor_out"), [x, y], promoted(x, y))
