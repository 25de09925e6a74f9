"""Adds up one layer's loss over the cases, and gives its limit."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ..formats.graph import Array
from ..ops.kernels.tracking import Grid
from .dither import POWER

MASKED, _STILL_MASKED = -9e3, -1e3  # a converter may give an attention mask another large negative value
_NEVER = -1e9
_FLOAT32_NOISE, _FLOAT32_PEAK = 1e-9, 1e-4  # of the signal, and of its largest element: 90 and 80 dB
_PEAK_MARGIN = 20  # times the largest error that a dither makes
_LAST_MARGIN = 4.0  # times a quantiser's typical noise. Half a step in every element is 3 times that.


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and noise < math.inf else -math.inf


def as_numbers(wanted: Array, given: Array) -> tuple[Array, Array]:
    """Returns both as flat float64 arrays. Strings and the like become 1, or 0 where they differ."""
    if wanted.dtype.kind == "c":
        return as_numbers(*(np.stack([item.real, item.imag]) for item in (wanted, given)))
    if wanted.dtype.kind in "OSU":
        wanted, given = np.ones(wanted.shape), wanted == given
    return wanted.astype(np.float64).reshape(-1), given.astype(np.float64).reshape(-1)


def compared(wanted: Array, given: Array) -> tuple[Array, Array, int]:
    """Returns the elements that count, and how many more of them are not finite only in `given`.

    Masked elements do not count. A mask is far below all else, or lower than any real value.
    """
    wanted, given = as_numbers(wanted, given)
    if np.isfinite(given.sum()) and MASKED < wanted.min(initial=0) <= wanted.max(initial=0) < math.inf:
        return wanted, given, 0
    is_ordinary = wanted > _STILL_MASKED
    masked = MASKED if is_ordinary.any() and (is_ordinary | (wanted <= MASKED)).all() else _NEVER
    counts = np.isfinite(wanted) & ~((wanted <= masked) & (given <= _STILL_MASKED))
    finite = counts & np.isfinite(given)
    return wanted[finite], given[finite], int(counts.sum() - finite.sum())


@dataclass
class Noise:
    signal: float = 0.0
    other: float = 0.0
    product: float = 0.0
    noise: float = 0.0

    def add(self, wanted: Array, given: Array, overflowed: int = 0) -> None:
        error = given - wanted
        self.signal += float(wanted @ wanted)
        self.other += float(given @ given)
        self.product += float(wanted @ given)
        self.noise += math.inf if overflowed else float(error @ error)

    def merge(self, other: Noise) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def sqnr(self) -> float:
        """In dB."""
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        size = math.sqrt(self.signal) * math.sqrt(self.other)
        return max(-1.0, min(self.product / size, 1.0)) if size else float(not self.noise)


@dataclass
class Loss:
    """A layer's result against the source's layer on the same operands. Powers are sums of squares."""

    local: Noise = field(default_factory=Noise)
    elements: int = 0
    clipped: int = 0
    overflowed: int = 0
    nans_apart: int = 0  # elements that are NaN in only one of the models
    unclipped: float = 0.0  # the noise, if the source's result is clipped to the quantiser's range too
    explained: float = 0.0  # the noise that the layer's own rounding makes
    last_rounding: float = 0.0  # the part of that which the quantiser at its end adds, if that was measured
    floor: float = 0.0  # the noise that is never held against it
    peak: float = 0.0  # its largest error, and the largest that is allowed
    peak_limit: float = 0.0

    @classmethod
    def of(cls, wanted: Array, given: Array, grid: Grid | None) -> Loss:
        loss, is_whole = cls(elements=given.size), wanted.dtype.kind in "biuOSU"
        if not is_whole:
            loss.nans_apart = int(np.count_nonzero(np.isnan(wanted) != np.isnan(given)))
        wanted, given, loss.overflowed = compared(wanted, given)
        loss.local.add(wanted, given, loss.overflowed)
        if grid:
            inside = grid.saturate(wanted)
            loss.clipped = int(np.count_nonzero(np.abs(inside - wanted) > grid.step / 2))
            loss.explained, loss.peak_limit = given.size * grid.step**2 / 12, _PEAK_MARGIN * grid.step
            wanted = inside
        error = np.abs(given - wanted)
        loss.unclipped = math.inf if loss.overflowed else float(error @ error)
        loss.peak = float(error.max(initial=0))
        if not is_whole:
            loss.floor = _FLOAT32_NOISE * loss.local.signal
            loss.peak_limit = max(loss.peak_limit, _FLOAT32_PEAK * float(np.abs(wanted).max(initial=0)))
        return loss

    def explain(self, errors: list[Array]) -> None:
        """Takes samples of what a dither does to the layer's result."""
        sizes = [np.abs(error[np.isfinite(error)]) for error in errors]
        power = sum(float(size @ size) for size in sizes) / max(len(sizes), 1)
        self.explained = max(self.explained, power / POWER)
        largest = max((float(size.max(initial=0)) for size in sizes), default=0.0)
        self.peak_limit = max(self.peak_limit, _PEAK_MARGIN * largest)

    def merge(self, other: Loss) -> None:
        self.local.merge(other.local)
        counts = ("elements", "clipped", "overflowed", "nans_apart")
        for name in (*counts, "unclipped", "explained", "last_rounding", "floor"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.peak, self.peak_limit = max(self.peak, other.peak), max(self.peak_limit, other.peak_limit)

    def allowed(self, margin: float) -> float:
        """Returns so many times the noise that its own rounding explains.

        The quantiser at its end gets no wide margin, or a coarse one would hide a fault of the weights.
        """
        earlier = self.explained - self.last_rounding
        return max(margin * earlier + min(margin, _LAST_MARGIN) * self.last_rounding, self.floor)

    def exceeds(self, margin: float) -> bool:
        return self.unclipped > self.allowed(margin) or self.peak > self.peak_limit
