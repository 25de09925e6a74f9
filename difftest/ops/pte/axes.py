"""PyTorch's rules for dimension arguments. A tensor of rank 0 is taken to have one axis."""

from __future__ import annotations

from collections.abc import Sequence

from ...errors import UndefinedError


def axis_of(dim: int, rank: int) -> int:
    count = max(rank, 1)
    if not -count <= dim < count:
        raise UndefinedError(f"a tensor of rank {rank} has no dimension {dim}")
    return dim % count


def axes_of(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) < len(axes):
        raise UndefinedError(f"{list(dims)} names a dimension twice")
    return axes if rank else ()


def per_axis(values: Sequence[int], count: int) -> tuple[int, ...]:
    """One value stands for all spatial axes."""
    if len(values) not in (1, count):
        raise UndefinedError(f"{list(values)} does not give one value for each of {count} axes")
    return tuple(values) * (count // len(values))
