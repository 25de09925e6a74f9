"""Instructions that compute nothing: moves, views, and the gathering of a loop's results."""

from __future__ import annotations

import math

import numpy as np

from ...errors import UndefinedError
from ...formats.pte.terms import COPY_INDEX, JUMP, MOVE, VIEW
from ..call import Call
from ..exact import Moved
from ..inputs import flows
from ..inputs.use import ENDS_LOOP, ValidInputs
from ..traits import Trait
from . import OPERATORS
from .inference import TESTS_LOOP

_LOOP_TEST = ValidInputs((lambda use: [(0, ENDS_LOOP)] * use.operator.options[TESTS_LOOP],))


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
