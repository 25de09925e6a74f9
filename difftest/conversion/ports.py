"""Pairs the two models' inputs and outputs, which may differ in their order, their layout and their type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case
from ..errors import UsageError
from ..formats.graph import Array, Tensor
from ..formats.storage import is_float
from ..ops.exact import Exact
from ..ops.rounding import is_quantized, scale_and_zero, to_real, to_stored


@dataclass(frozen=True, eq=False)
class Port:
    position: int  # among the converted model's
    converted: Tensor
    source: Tensor
    axes: tuple[int, ...] = ()  # of the converted tensor, in the source's order, if that is another

    @property
    def is_retyped(self) -> bool:
        ours, theirs = (
            scale_and_zero(item, 1) if is_quantized(item) else () for item in (self.converted, self.source)
        )
        return self.converted.dtype != self.source.dtype or not np.array_equal(ours, theirs)

    def for_source(self, case: Case) -> Array:
        value, real = (
            case.inputs[self.position],
            case.unquantized[self.position] if case.unquantized else None,
        )
        real = (to_real(value, self.converted) if real is None else real).transpose(
            self.axes or range(value.ndim)
        )
        return np.array(to_stored(Exact(real), self.source), order="C")

    def describe(self, role: str) -> str:
        changes = [f"transposed by {list(self.axes)}"] * bool(self.axes) + [
            "as real values"
        ] * self.is_retyped
        ends = (f'"{tensor.name}" ({tensor.describe()})' for tensor in (self.converted, self.source))
        return f"{role} {next(ends)} is the source's {next(ends)}" + "".join(f", {item}" for item in changes)


def paired(role: str, ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> list[Port]:
    """Returns a port for each of the source's tensors: by name, else by position, else by shape."""
    if len(ours) != len(theirs):
        raise UsageError(f"it has {len(theirs)} {role}s, and this model {len(ours)}")
    by_name = {tensor.name: at for at, tensor in enumerate(ours)}
    if len(by_name) == len(ours) and by_name.keys() == {tensor.name for tensor in theirs}:
        order = [by_name[tensor.name] for tensor in theirs]
    else:
        fitting = [
            [at for at, tensor in enumerate(ours) if _axes(tensor, other) is not None] for other in theirs
        ]
        is_forced = sorted(fitting) == [[at] for at in range(len(ours))]
        order = [own[0] for own in fitting] if is_forced else list(range(len(ours)))
    ports = []
    for at, other in zip(order, theirs, strict=True):
        axes, tensor = _axes(ours[at], other), ours[at]
        # An output's declared shape may be stale, so the real ones are compared later.
        if (axes is None and role == "input") or not _holds_alike(tensor, other):
            raise UsageError(f"{role} {at} is {other.describe()}, not {tensor.describe()}")
        ports.append(Port(at, tensor, other, axes or ()))
    return ports


def _holds_alike(ours: Tensor, theirs: Tensor) -> bool:
    real = [is_float(item.dtype) or is_quantized(item) for item in (ours, theirs)]
    return (
        ours.dtype == theirs.dtype
        or all(real)
        or (not any(real) and "int" in ours.dtype and "int" in theirs.dtype)
    )


def _axes(ours: Tensor, theirs: Tensor) -> tuple[int, ...] | None:
    """Returns () if the shapes fit as they are, and None if they do not even with the channels moved."""
    first, second = (tensor.shape_signature or tensor.shape for tensor in (ours, theirs))
    rank = len(first)
    moves = [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)] if rank > 2 else []

    def agreement(axes: Sequence[int]) -> int:
        pairs = [(first[axis], size) for axis, size in zip(axes, second, strict=True)]
        return (
            sum(one == other != -1 for one, other in pairs)
            if all(-1 in pair or pair[0] == pair[1] for pair in pairs)
            else -1
        )

    if not ours.is_ranked or not theirs.is_ranked or rank != len(second):
        return None if ours.is_ranked and theirs.is_ranked else ()
    best = max([(), *moves], key=lambda axes: agreement(axes or range(rank)))
    return best if agreement(best or range(rank)) >= 0 else None
