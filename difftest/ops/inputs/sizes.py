"""The valid values of indices, axes, shapes and sizes, by the operator that consumes them.

Where the model declares an output's size, an operand that decides it must agree: static runtimes have
planned their memory by it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, permutations, product

import numpy as np
from numpy.typing import ArrayLike

from .domain import Domain
from .use import MALFORMED, Need, Needs, Shape, Use, ValidInputs

OPEN = 4  # the largest size to give where the model leaves it open
_MOST_CANDIDATES = 2000


def rule(
    *operands: int, indices: bool = False
) -> Callable[[Callable[[Use], dict[int, Domain]]], ValidInputs]:
    """Takes a function that gives the domains of these operands. `indices` leave the output's shape alone."""

    def wrap(domains_of: Callable[[Use], dict[int, Domain]]) -> ValidInputs:
        def needs(use: Use) -> Needs:
            positions = list(filter(use.is_computed, operands))
            try:
                domains = domains_of(use) if positions else {}
            except MALFORMED:
                domains = {}
            # Later operators may not accept every size that this one can give.
            is_open = not indices and bool(use.output().dynamic_axes or not use.output().shape)
            return [
                (at, Need(domains[at], is_open) if at in domains else Need(is_unsure=True))
                for at in positions
            ]

        return ValidInputs((needs,))

    return wrap


def screened(*operands: int) -> ValidInputs:
    """Only a dry run shows whether these operands are valid."""
    return rule(*operands)(lambda use: {})


def index_into(shape: Shape, axis: int, wraps: bool = False) -> Domain:
    """If it `wraps`, a negative index counts from the end."""
    extent = (shape or (1,))[axis]
    return between(-extent if wraps else 0, extent - 1)


def between(low: ArrayLike, high: ArrayLike) -> Domain:
    least, most = (np.asarray(end, np.float64) for end in (low, high))
    return Domain(least, np.maximum(least, most), whole=True, structural=True)


def one_of(options: Iterable[ArrayLike]) -> Domain:
    return Domain(
        options=tuple(np.asarray(item).reshape(-1) for item in options), whole=True, structural=True
    )


def as_promised(promised: Sequence[int], low: ArrayLike = 1, high: ArrayLike = OPEN) -> Domain:
    is_open = np.less(promised, 0)
    return between(np.where(is_open, low, promised), np.where(is_open, high, promised))


def fitting(use: Use, candidates: Iterable[Shape], result: Callable[[Shape], Sequence[int]]) -> Domain:
    """The candidates that lead to the declared output shape, or all if none does."""

    def fits(shape: Sequence[int]) -> bool:
        output = use.output()
        sizes = output.shape_signature or output.shape
        return len(sizes) == len(shape) and all(a in (-1, b) for a, b in zip(sizes, shape, strict=True))

    every = list(islice(candidates, _MOST_CANDIDATES))
    return one_of([item for item in every if fits(result(item))] or every)


def distinct_axes(rank: int, count: int = 1) -> Iterable[Shape]:
    """Different axes, counted from the front and then from the back."""
    for axes in permutations(range(rank), count):
        yield axes
        yield tuple(axis - rank for axis in axes)


def coordinates(use: Use, position: int, extents: Sequence[int]) -> Domain:
    shape = use.shape(position)
    return between(0, np.broadcast_to(np.subtract(extents[: shape[-1]], 1), shape).reshape(-1))


@rule(1, indices=True)
def gathered_slices(use: Use) -> dict[int, Domain]:
    return {1: coordinates(use, 1, use.shape(0)[use.operator.options.get("batch_dims", 0) :])}


@rule(0, 1)
def one_hot(use: Use) -> dict[int, Domain]:
    promised = use.promised(len(use.shape(0)) + 1)[use.operator.options.get("axis", -1)]
    (depth,) = use.numbers(1) or [promised]
    return {0: between(0, (OPEN if depth < 0 else depth) - 1), 1: as_promised([depth], OPEN, 2 * OPEN)}


def reduced_axes(option: str, default: bool) -> ValidInputs:
    """`option` says whether the axes are kept."""
    return rule(1)(lambda use: _reduction(use, use.operator.options.get(option, default)))


def _reduction(use: Use, keep: bool) -> dict[int, Domain]:
    shape = use.shape(0)

    def reduced(axes: Shape) -> list[int]:
        gone = {axis % len(shape) for axis in axes}
        return [1 if axis in gone else size for axis, size in enumerate(shape) if keep or axis not in gone]

    count = math.prod(use.shape(1))
    if count > len(shape):  # some must repeat
        return {1: between(0, len(shape) - 1)}
    return {1: fitting(use, distinct_axes(len(shape), count), reduced)}


@rule(1)
def along_axes(use: Use) -> dict[int, Domain]:
    rank, count = len(use.shape(0)), math.prod(use.shape(1))
    if count == 1:
        return {1: between(-rank, rank - 1)}
    return {1: one_of(range(first, first + count) for first in range(rank - count + 1))}  # LiteRT's limit


@rule(1)
def new_axes(use: Use) -> dict[int, Domain]:
    shape = use.shape(0)
    rank = len(shape) + math.prod(use.shape(1))

    def expanded(axes: Shape) -> list[int]:
        added, sizes = {axis % rank for axis in axes}, iter(shape)
        return [1 if axis in added else next(sizes) for axis in range(rank)]

    return {1: fitting(use, distinct_axes(rank, rank - len(shape)), expanded)}


@rule(1)
def new_shape(use: Use) -> dict[int, Domain]:
    count, sizes = math.prod(use.shape(0)), list(use.promised(math.prod(use.shape(1))))
    open_axes = [axis for axis, size in enumerate(sizes) if size < 0]
    if not open_axes:
        return {1: one_of([sizes, [-1, *sizes[1:]]] if sizes and count else [sizes])}
    rest = count // max(abs(math.prod(sizes)), 1)
    factors = [factor for factor in range(1, 9) if rest % factor == 0]
    options = []
    for chosen in islice(product(factors, repeat=len(open_axes) - 1), 64):
        if rest % math.prod(chosen) == 0:
            for axis, size in zip(open_axes, (*chosen, rest // math.prod(chosen)), strict=True):
                sizes[axis] = size
            options.append(list(sizes))
    return {1: one_of(options)}


@rule(0)
def filled_shape(use: Use) -> dict[int, Domain]:
    return {0: as_promised(use.promised(use.shape(0)[0]))}


@rule(1)
def broadcast_shape(use: Use) -> dict[int, Domain]:
    rank = use.shape(1)[0]
    own = np.array((1,) * (rank - len(use.shape(0))) + use.shape(0))
    return {1: as_promised(use.promised(rank), own, np.where(own == 1, OPEN, own))}


@rule(1)
def repeats(use: Use) -> dict[int, Domain]:
    shape = use.shape(0)
    return {1: as_promised(np.floor_divide(use.promised(len(shape)), np.maximum(shape, 1)).tolist(), 1, 3)}


@rule(1)
def top_k(use: Use) -> dict[int, Domain]:
    shape, axis = use.shape(0), use.operator.options.get("axis", -1)
    return {1: as_promised([use.promised(len(shape))[axis]], 1, shape[axis])}


@rule(0, 1, 2)
def range_limits(use: Use) -> dict[int, Domain]:
    (length,) = use.promised(1)
    start, limit, delta = (numbers[0] if (numbers := use.numbers(at)) else None for at in range(3))
    if delta is None:
        distance = 1 if start is None or limit is None else limit - start
        stride = max(math.ceil(abs(distance) / length), 1) if length > 0 else 1
        delta = -stride if distance < 0 else stride
    shortest, longest = (1, 2 * OPEN) if length < 0 else (length, length)

    def steps(origin: float, low: int, high: int) -> Domain:
        ends = origin + low * delta, origin + high * delta
        return Domain(min(ends), max(ends), structural=True)

    first = steps(0, 0, 0) if limit is None else steps(limit, -longest, -shortest)
    return {0: first, 1: steps(start or 0, shortest, longest), 2: steps(0, 1, 1)}
