"""Sizes, and Python's arithmetic on them. No runtime can run these apart from their program."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..call import Call
from ..exact import Moved
from ..inputs import flows, values
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, aten
from .promotion import Scalar

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in (
            "add",
            "sub",
            "mul",
            "truediv",
            "floordiv",
            "mod",
            "neg",
            "eq",
            "ne",
            "lt",
            "le",
            "gt",
            "ge",
        )
    },
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_ite": lambda condition, chosen, other: chosen if condition else other,
}


@aten(
    *(f"executorch_prim::{name}" for name in FUNCTIONS), overloads=("Scalar", "int"), traits=Trait.STRUCTURAL
)
def _apply(call: Call, *values: Scalar) -> Moved:
    return Moved(np.array(FUNCTIONS[call.operator.name.partition("::")[2]](*values)))


OPERATORS.declare("executorch_prim::add", inputs=values.ADDITION)
OPERATORS.declare("executorch_prim::sub", inputs=values.SUBTRACTION)
OPERATORS.declare("executorch_prim::mul", inputs=values.MULTIPLICATION)
OPERATORS.declare("executorch_prim::floordiv", "executorch_prim::mod", inputs=values.DIVISOR)
OPERATORS.declare("executorch_prim::neg", inputs=values.NEGATION)


@aten("sym_size", overloads=("int",), traits=Trait.STRUCTURAL | Trait.READS_SHAPE)
def _size(call: Call, x: Operand, axis: int) -> Moved:
    return Moved(np.array(x.shape[axis]))


@aten("sym_numel", overloads=("", "default"), traits=Trait.STRUCTURAL | Trait.READS_SHAPE)
def _count(call: Call, x: Operand) -> Moved:
    return Moved(np.array(x.stored.size))


@aten("_local_scalar_dense", overloads=("", "default"), traits=Trait.STRUCTURAL, inputs=flows.IN_ORDER)
def _item(call: Call, x: Operand) -> Moved:
    return Moved(x.real.reshape(-1)[0])
