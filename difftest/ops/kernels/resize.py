"""Resampling along some axes of an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...formats.graph import Array
from ..arithmetic import FP32, Arithmetic
from ..exact import Exact


@dataclass(frozen=True)
class Sampling:
    """Output index i reads the input at (i + before) * numerator / denominator + after."""

    axis: int
    count: int
    numerator: float
    denominator: float
    before: float = 0.0
    after: float = 0.0
    cancelled: float = 0.0  # the size of rounded terms that `after` is the difference of
    rounds_up: bool = False  # to find the nearest element
    length: float = 1.0  # of the result before it is rounded to `count`; only a filter needs it

    @property
    def scale(self) -> float:
        return self.numerator / self.denominator

    def coordinates(self) -> Array:
        return (np.arange(self.count) + self.before) * self.numerator / self.denominator + self.after

    def cells(self, at: Array) -> Array:
        return np.asarray(np.ceil(at) if self.rounds_up else np.floor(at), np.intp)

    def slack(self, arithmetic: Arithmetic, fraction_bits: int | None = None) -> Array:
        """How far off a kernel's coordinates may be: its scale is rounded, then applied and shifted."""
        indices = np.arange(self.count) + self.before
        if fraction_bits is not None:
            step = 2.0**-fraction_bits
            rounding = abs(self.scale - round(self.scale / step) * step)
            return np.asarray(indices * rounding + step / 2 + self.slack(arithmetic))
        if (
            math.frexp(self.scale)[0] in (0, 0.5)
            and not self.cancelled
            and 4 * self.count * arithmetic.unit < 1
        ):
            return np.zeros(self.count)  # a power of two scales exactly
        return np.asarray(
            4 * arithmetic.unit * (indices * abs(self.scale) + abs(self.after) + self.cancelled)
        )


def resize_linear(x: Array, samplings: Sequence[Sampling], fraction_bits: int | None = None) -> Exact:
    """An integer kernel holds its scale and coordinates with `fraction_bits` bits after the point."""
    value = x
    for sampling in samplings:
        last = x.shape[sampling.axis] - 1
        at = sampling.coordinates().clip(0, last)
        low = np.floor(at).astype(np.intp)
        share = _along(at - low, sampling.axis, x.ndim)
        lower, upper = (value.take(index, sampling.axis) for index in (low, np.minimum(low + 1, last)))
        value = lower * (1 - share) + upper * share

    def bound(arithmetic: Arithmetic) -> Array:
        """Each blend rounds relative to its largest corner. A coordinate's error counts times the slope."""
        slacks = [sampling.slack(arithmetic, fraction_bits) for sampling in samplings]
        corners = _largest_nearby(np.abs(x), samplings, slacks)
        error = 4 * len(samplings) * (arithmetic.unit * corners + arithmetic.tiny)
        for sampling, slack in zip(samplings, slacks, strict=True):
            if slack.any():
                slopes = np.abs(np.diff(x, axis=sampling.axis, append=x.take([-1], sampling.axis)))
                steepest = _largest_nearby(slopes, samplings, slacks, sampling.axis)
                error += _along(slack, sampling.axis, x.ndim) * steepest
        return np.where(2 * corners <= arithmetic.largest, error, np.inf)

    # Whether a corner of weight zero is read, and so spreads its infinity, is a kernel's choice.
    return Exact(value, bound, ~np.isfinite(value))


def nearest(x: Array, samplings: Sequence[Sampling]) -> Array:
    """The elements at the rounded coordinates."""
    for sampling in samplings:
        x = x.take(sampling.cells(sampling.coordinates()), sampling.axis, mode="clip")
    return x


def on_boundary(samplings: Sequence[Sampling]) -> bool:
    """Whether rounding may move a coordinate into the next element."""
    reaches = (_reach(sampling, sampling.slack(FP32)) for sampling in samplings)
    return any((low != high).any() for low, high in reaches)


def resize_nearest(x: Array, samplings: Sequence[Sampling]) -> Exact:
    value = nearest(x, samplings)

    def bound(arithmetic: Arithmetic) -> Array:
        """On a boundary between elements, either may be read."""
        choices = [x.astype(np.float64)]
        for sampling in samplings:
            indices = _reach(sampling, sampling.slack(FP32))
            choices = [part.take(index, sampling.axis, mode="clip") for part in choices for index in indices]
        return np.asarray(
            np.max([np.abs(choice - value) for choice in choices], axis=0) * (1 + arithmetic.unit)
        )

    undefined: Array | bool = False
    if not np.isfinite(x).all():
        slacks = [sampling.slack(FP32) for sampling in samplings]
        undefined = ~np.isfinite(value) & (_largest_nearby(np.isfinite(x), samplings, slacks) > 0)
    return Exact(value, bound, undefined, steps=0.5)


def filled_outside(
    result: Exact, extents: Sequence[int], samplings: Sequence[Sampling], filler: float
) -> Exact:
    """Puts `filler` where a coordinate lies outside its axis. Within rounding of an end, either is right."""
    inner = result.value

    def outside(margins: Sequence[Array | float]) -> Array:
        found = np.zeros(inner.shape, bool)
        for sampling, margin in zip(samplings, margins, strict=True):
            at = sampling.coordinates()
            found |= _along(
                (at < -margin) | (at > extents[sampling.axis] - 1 + margin), sampling.axis, inner.ndim
            )
        return found

    def bound(arithmetic: Arithmetic) -> Array:
        # The first coordinate is a single product, whose rounding cannot change its sign.
        slacks = [
            np.where((np.arange(item.count) == 0) & (item.after == 0), 0.0, item.slack(arithmetic))
            for item in samplings
        ]
        gap = np.abs(inner - float(filler)) * (1 + arithmetic.unit)
        own = result.bound(arithmetic) if result.bound else 0.0
        return np.where(outside(slacks), 0.0, own + np.where(outside([-slack for slack in slacks]), gap, 0.0))

    value = np.where(outside([0.0] * len(samplings)), np.asarray(filler).astype(inner.dtype), inner)
    return replace(result, value=value, bound=bound, undefined=result.undefined | ~np.isfinite(inner))


def _along(values: Array, axis: int, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - axis - 1))


def _reach(sampling: Sampling, slack: Array) -> tuple[Array, Array]:
    at = sampling.coordinates()
    return sampling.cells(at - slack), sampling.cells(at + slack)


def _largest_nearby(
    values: Array, samplings: Sequence[Sampling], slacks: Sequence[Array], cells_along: int | None = None
) -> Array:
    """The maximum over the corners that each output may read. Along one axis, over the cells between them."""
    for sampling, slack in zip(samplings, slacks, strict=True):
        low, high = _reach(sampling, slack)
        # A coordinate before the first element is moved onto it, and the second is read with weight zero.
        high = np.maximum(high, 0) + (sampling.axis != cells_along)
        largest = values.take(low, sampling.axis, mode="clip")
        for offset in range(1, int((high - low).max(initial=0)) + 1):
            other = values.take(np.minimum(low + offset, high), sampling.axis, mode="clip")
            np.maximum(largest, other, out=largest)
        values = largest
    return values
