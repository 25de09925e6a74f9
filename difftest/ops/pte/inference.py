"""A method as the rules on valid inputs see it."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...formats.graph import ABSENT, Operator, Subgraph, Tensor
from ...formats.pte.terms import In, Listed
from ...formats.storage import as_constant, constant_value, numpy_dtype
from ..inputs import flows
from ..table import definition_of

TESTS_LOOP = "tests_loop"  # an option that a jump gets if it decides whether a loop goes on
_MOST_FOLDED = 4096  # elements


def with_arguments_as_operands(body: Subgraph) -> Subgraph:
    """Operand k becomes argument k, with a constant for a scalar. The tensors in lists follow."""
    writes = Counter(index for operator in body.operators for index in operator.outputs)
    # A first value makes no constant of what is written later.
    tensors = [
        replace(tensor, constant=None) if index in writes or tensor.is_variable else tensor
        for index, tensor in enumerate(body.tensors)
    ]
    jumps = {
        at: at + operator.options["skip"] for at, operator in enumerate(body.operators) if operator.is_jump
    }
    loops = [range(target, at + 1) for at, target in jumps.items() if target <= at]
    operators = []
    for at, operator in enumerate(body.operators):
        if at in jumps:
            tests = jumps[at] <= at or any(at in loop and jumps[at] not in loop for loop in loops)
            operator = replace(operator, options={**operator.options, TESTS_LOOP: tests})
        elif operator.options.get("args"):
            operator = _by_argument(operator, tensors)
        is_copy = definition_of("pte", operator).inputs.flow is flows.IN_ORDER.flow
        if is_copy and operator.operands and [writes[index] for index in operator.outputs] == [1]:
            _fold(tensors, operator.inputs[0], operator.outputs[0])
        operators.append(operator)
    repeats = bool(loops) or any(tensor.is_variable for tensor in tensors)
    return replace(body, tensors=tuple(tensors), operators=tuple(operators), extras={"repeats": repeats})


def _by_argument(operator: Operator, tensors: list[Tensor]) -> Operator:
    arguments = operator.options["args"]
    inputs = [ABSENT] * len(arguments)

    def member(item: Any) -> Any:
        if isinstance(item, In):
            inputs.append(operator.inputs[item.position])
            return In(len(inputs) - 1)
        return item

    def argument(at: int, item: Any) -> Any:
        if isinstance(item, In):
            inputs[at] = operator.inputs[item.position]
            return In(at)
        if isinstance(item, int | float):
            inputs[at] = len(tensors)
            tensors.append(Tensor("", "float64", (), constant=as_constant(np.array(float(item)), "float64")))
        return item._replace(items=tuple(map(member, item.items))) if isinstance(item, Listed) else item

    moved = tuple(argument(at, item) for at, item in enumerate(arguments))
    return replace(operator, inputs=tuple(inputs), options={**operator.options, "args": moved})


def _fold(tensors: list[Tensor], operand: int, result: int) -> None:
    """An exported `x + 1` adds a converted copy of its constant."""
    source, target = tensors[operand], tensors[result]
    is_plain = not (source.opaque or target.opaque or target.is_variable or target.dim_order)
    if source.constant is not None and is_plain and source.size == target.size <= _MOST_FOLDED:
        with np.errstate(all="ignore"), suppress(UnsupportedError):
            values = constant_value(source).astype(numpy_dtype(target.dtype)).reshape(target.shape)
            tensors[result] = replace(target, constant=as_constant(values, target.dtype))
