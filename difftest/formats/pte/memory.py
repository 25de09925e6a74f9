"""A method's memory plan: checking it, reading views and state out of it, and making a new one."""

from __future__ import annotations

from dataclasses import replace

from ...errors import ModelError
from ..graph import Operator, Subgraph, Tensor
from ..storage import dense_bytes
from ..validation import MAX_LIVE_BYTES
from .schema import OPAQUE_BYTES
from .terms import ET_VIEW, SCALAR_TYPE, VIEW, Placement

_ALIGNMENT = 16


def bytes_of(tensor: Tensor) -> int:
    if SCALAR_TYPE in tensor.extras:
        return tensor.size * OPAQUE_BYTES[tensor.extras[SCALAR_TYPE]]
    return dense_bytes(tensor.dtype, tensor.size) or 0


def check_plan(body: Subgraph) -> None:
    arenas = body.extras["arenas"]
    if any(size < 0 for size in arenas) or sum(arenas) > MAX_LIVE_BYTES:
        raise ModelError(
            f"its arenas of {list(arenas[1:])} bytes are beyond the limit of {MAX_LIVE_BYTES >> 30} GiB"
        )
    for tensor in body.tensors:
        if place := tensor.extras.get("placement"):
            if not 0 < place.arena < len(arenas):
                raise ModelError(
                    f'tensor "{tensor.name}" is planned in arena {place.arena}, which does not exist'
                )
            if place.offset + bytes_of(tensor) > arenas[place.arena]:
                raise ModelError(
                    f'tensor "{tensor.name}" ends at byte {place.offset + bytes_of(tensor)} of arena'
                    f" {place.arena}, which has {arenas[place.arena]}"
                )


def lies_on(view: Tensor, base: Tensor) -> bool:
    inner, outer = view.extras.get("placement"), base.extras.get("placement")
    return bool(
        inner
        and outer
        and (inner.arena, view.dtype) == (outer.arena, base.dtype)
        and outer.offset <= inner.offset <= outer.offset + bytes_of(base) - bytes_of(view)
        and (inner.offset - outer.offset) % (dense_bytes(view.dtype, 1) or 1) == 0
    )


def with_views_and_state(body: Subgraph, end: int) -> Subgraph:
    """A planned tensor that is read before any write is a view of an older value at its place, or else state.

    `end` is the number that follows the last instruction's.
    """
    tensors = list(body.tensors)
    defined = set(body.inputs)
    results = {index for item in body.operators for index in item.outputs if index not in item.inputs}
    bases: dict[int, int] = {}

    def settle(index: int) -> None:
        tensor = tensors[index]
        if index in defined or not tensor.extras.get("placement") or not tensor.size:
            return
        defined.add(index)
        older = (
            at
            for at in reversed(range(index))
            if (at in defined or at not in results) and at not in bases and lies_on(tensor, tensors[at])
        )
        base = next(older, None)
        if base is None:
            tensors[index] = replace(tensor, is_variable=True)
        else:
            settle(base)
            bases[index] = bases.get(base, base)
            tensors[index] = replace(tensor, constant=None)

    def views(indices: tuple[int, ...], number: int | None) -> list[Operator]:
        """Made anew for each reader, since the base may have been written since, or a jump taken."""
        found = []
        for index in dict.fromkeys(indices):
            settle(index)
            if index in bases:
                view, base = tensors[index], tensors[bases[index]]
                start = view.extras["placement"].offset - base.extras["placement"].offset
                options = {"start": start // (dense_bytes(view.dtype, 1) or 1)}
                found.append(Operator(VIEW, (bases[index],), (index,), options, number=number))
        return found

    operators = []
    for operator in body.operators:
        operators += [*views(operator.inputs, operator.number), operator]
        defined.update(operator.outputs)
    operators += views(body.outputs, end)
    return replace(body, tensors=tuple(tensors), operators=tuple(operators))


def placements(body: Subgraph) -> tuple[dict[int, Placement | None], list[int]]:
    """By tensor, and the arenas' sizes. What has no place yet gets memory of its own."""
    arenas = list(body.extras.get("arenas", ()))
    keeps_plan = bool(arenas)
    arenas += [0] * (2 - len(arenas))
    views = {item.outputs[0]: item for item in body.operators if item.name in (VIEW, ET_VIEW)}
    places: dict[int, Placement | None] = {}
    used = {
        *body.inputs,
        *body.outputs,
        *(at for item in body.operators for at in (*item.inputs, *item.outputs)),
    }
    for index, tensor in enumerate(body.tensors):
        if (
            index not in used
            or tensor.is_primitive
            or (tensor.constant is not None and not tensor.is_variable)
        ):
            places[index] = None
        elif keeps_plan and (tensor.extras.get("placement") or not _was_constant(body, index)):
            places[index] = tensor.extras.get("placement")
        elif index not in views:
            places[index] = Placement(1, arenas[1])
            arenas[1] += -(-max(bytes_of(tensor), 1) // _ALIGNMENT) * _ALIGNMENT
    for index, operator in views.items():
        base = places.get(operator.inputs[0])
        start = operator.options.get("start", 0) * (dense_bytes(body.tensors[index].dtype, 1) or 0)
        places.setdefault(index, base and Placement(base.arena, base.offset + start))
    return places, arenas


def _was_constant(body: Subgraph, index: int) -> bool:
    """Whether a rewrite has made an input of it; the method's own inputs come first."""
    return index in body.inputs[body.extras["input_count"] :]
