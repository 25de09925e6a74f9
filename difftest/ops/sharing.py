"""When an operator, or a whole method, may write its result over what it reads."""

from __future__ import annotations

import math

from ..formats.graph import Operator, Subgraph
from ..formats.pte.memory import bytes_of
from .table import traits_of
from .traits import Trait


def is_alias(operator: Operator) -> bool:
    return Trait.ALIASES in traits_of("pte", operator)


def works_in_place(body: Subgraph, operator: Operator, operand: int, output: int) -> bool:
    """Whether the operator is right when its operand and its output start at one address."""
    one, other = body.tensors[operand], body.tensors[output]
    if one.dim_order != other.dim_order:
        return False
    if operator.name == "aten::cat":  # which leaves a leading first operand where it is
        axis = operator.options["args"][1]
        leads = isinstance(axis, int) and math.prod(other.shape[:axis]) == 1 and not one.dim_order
        is_first = operand == operator.inputs[0] and operand not in operator.inputs[1:]
        return leads and is_first and one.dtype == other.dtype
    fits = one.size == other.size and bytes_of(one) == bytes_of(other)
    return fits and (Trait.POINTWISE in traits_of("pte", operator) or operator.name.endswith("_"))


def shareable_ports(body: Subgraph) -> tuple[int, ...]:
    """The positions of an input and an output that a caller may give one buffer, and its bytes; or empty."""
    if not body.extras.get("arenas") or any(operator.is_jump for operator in body.operators):
        return ()
    for target, output in enumerate(body.outputs):
        for source, operand in enumerate(body.inputs):
            if _may_share(body, operand, output):
                return source, target, max(bytes_of(body.tensors[at]) for at in (operand, output))
    return ()


def _may_share(body: Subgraph, operand: int, output: int) -> bool:
    ends = body.tensors[operand], body.tensors[output]
    writers = [at for at, operator in enumerate(body.operators) if output in operator.outputs]
    if any(end.is_primitive or end.dim_order or not end.size for end in ends):
        return False
    if ends[1].extras.get("placement") or not writers or is_alias(body.operators[writers[0]]):
        return False
    if ends[0].extras.get("placement"):  # it is copied into an arena before the run
        return True
    names = {operand}
    for operator in body.operators:
        if is_alias(operator) and operator.inputs[0] in names:
            names.update(operator.outputs)
    writer, *later = body.operators[writers[0] :]
    if names & {*body.outputs, *(index for operator in later for index in operator.inputs)}:
        return False
    read = names & set(writer.inputs)
    return not read or (read == {operand} and works_in_place(body, writer, operand, output))
