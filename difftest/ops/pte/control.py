"""Instructions that compute no tensor: moves, views, a loop's results, sizes and arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import UndefinedError
from ...formats.pte.terms import COPY_INDEX, JUMP, MOVE, VIEW
from ..call import Call
from ..exact import Moved
from ..inputs import flows, values
from ..inputs.use import ENDS_LOOP, ValidInputs
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, aten
from .inference import TESTS_LOOP
from .promotion import Scalar

_LOOP_TEST = ValidInputs((lambda use: [(0, ENDS_LOOP)] * use.operator.options[TESTS_LOOP],))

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


@OPERATORS.define(
    JUMP, traits=Trait.STRUCTURAL, inputs=_LOOP_TEST, not_generated="the pattern of a loop has it"
)
@OPERATORS.define(
    MOVE,
    traits=Trait.STRUCTURAL | Trait.ALIASES,
    inputs=flows.IN_ORDER,
    not_generated="it only ends a branch, and branches are not generated",
)
def _move(call: Call) -> Moved:
    """The interpreter takes jumps itself."""
    return Moved(call.stored(0))


@OPERATORS.define(
    VIEW,
    traits=Trait.STRUCTURAL | Trait.ALIASES,
    inputs=flows.TRACED,
    not_generated="it is no instruction, but the reader's name for tensors that share memory",
)
def _view(call: Call) -> Moved:
    """Of the same memory, so in each tensor's own dim order."""
    base, view, start = call.stored(0), call.output(), call.option("start")
    order = view.dim_order or tuple(range(len(view.shape)))
    elements = base.transpose(call.tensor(0).dim_order or tuple(range(base.ndim))).reshape(-1)[
        start : start + math.prod(view.shape)
    ]
    return Moved(elements.reshape([view.shape[axis] for axis in order]).transpose(np.argsort(order)))


@OPERATORS.define(COPY_INDEX, traits=Trait.STRUCTURAL, inputs=flows.moves(1))
def _copy_index(call: Call) -> Moved:
    row, index = call.stored(0), call.integers(1)[0]
    key = (id(call.subgraph), call.operator.outputs[0])
    earlier = call.machine.resources.get(key, row[None])[:index]
    if len(earlier) != index:
        raise UndefinedError(f"row {index} comes before the rows that precede it")
    call.machine.resources[key] = rows = np.concatenate([earlier, row[None]]) if index else row[None]
    return Moved(rows)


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
