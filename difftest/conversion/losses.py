"""Adds up one layer's loss over the cases, and tells its likely cause."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ..formats.graph import Array
from ..ops.kernels.tracking import Grid

_MASKED, _STILL_MASKED = -1e9, -1e3  # a converter may make an attention mask's value smaller


@dataclass
class Noise:
    signal: float = 0.0
    other: float = 0.0
    product: float = 0.0
    noise: float = 0.0

    def add(self, wanted: Array, given: Array, error: Array) -> None:
        self.signal += float(wanted @ wanted)
        self.other += float(given @ given)
        self.product += float(wanted @ given)
        self.noise += float(error @ error)

    @property
    def sqnr(self) -> float:
        """In dB."""
        if not self.noise:
            return math.inf
        return (
            10 * math.log10(self.signal / self.noise) if self.signal and self.noise < math.inf else -math.inf
        )

    @property
    def cosine(self) -> float:
        size = math.sqrt(self.signal) * math.sqrt(self.other)
        return max(-1.0, min(self.product / size, 1.0)) if size else float(not self.noise)


@dataclass
class Loss:
    """Unless `is_calibrated`, the cases say nothing of a range, so a quantiser's own loss is left out."""

    is_calibrated: bool
    accumulated: Noise = field(default_factory=Noise)
    local: Noise = field(default_factory=Noise)
    elements: int = 0
    clipped: int = 0
    overflowed: int = 0
    nans_apart: int = 0  # elements that are NaN in only one of the models
    rows: int = 0
    agreeing_rows: int = 0
    step: float = 0.0
    _by_clipping: float = 0.0  # parts of the local noise
    _by_rounding: float = 0.0
    _offset: float = 0.0

    def add(self, plain: Array, local: Array, given: Array, grid: Grid | None) -> None:
        """`plain` is the source's own tensor, and `local` what its layer makes of the converted operands."""
        if plain.ndim and plain.shape[-1] > 1:
            self.rows += plain.size // plain.shape[-1]
            self.agreeing_rows += int(np.sum(plain.argmax(axis=-1) == given.argmax(axis=-1)))
        plain, local, given = (value.astype(np.float64).reshape(-1) for value in (plain, local, given))
        self.elements += given.size
        self.nans_apart += int(np.sum(np.isnan(plain) != np.isnan(given)))
        for noise, wanted in ((self.accumulated, plain), (self.local, local)):
            counts = np.isfinite(wanted) & ~((wanted <= _MASKED) & (given <= _STILL_MASKED))
            overflowed = int(np.sum(counts & ~np.isfinite(given)))
            noise.noise += (
                math.inf if overflowed and (self.is_calibrated or noise is self.accumulated) else 0.0
            )
            counts &= np.isfinite(given)
            wanted, own = wanted[counts], given[counts]
            error = own - wanted
            if noise is self.local:
                self.overflowed += overflowed
                self._offset += float(error.sum())
                error = self._explained(wanted, error, grid) if grid else error
            noise.add(wanted, own, error)

    def _explained(self, wanted: Array, error: Array, grid: Grid) -> Array:
        beyond = grid.saturate(wanted) - wanted
        self.step = grid.step
        self.clipped += int(np.sum(np.abs(beyond) > grid.step / 2))
        self._by_clipping += float(np.sum(np.minimum(np.abs(beyond), np.abs(error)) ** 2))
        self._by_rounding += float(np.sum(error[np.abs(error) <= grid.step] ** 2))
        return error if self.is_calibrated else np.maximum(np.abs(error - beyond) - grid.step, 0.0)

    def cause(self, has_weights: bool) -> str:
        local, elements = self.local, max(self.elements, 1)
        if self.is_calibrated:
            if self.overflowed:
                return f"overflow: {self.overflowed / elements:.1%} of its values are infinite or NaN"
            if self._by_clipping > local.noise / 2:
                return (
                    f"clipping: {self.clipped / elements:.1%} of its values lie outside the quantiser's range"
                )
            if self._by_rounding > local.noise / 2:
                size = math.sqrt(local.signal / elements)
                return f"too coarse a range: a step is {self.step:.3g}, and its values are about {size:.3g}"
        what = "wrong weights" if has_weights else "another function"
        if local.signal and local.cosine > 0.98 and abs((factor := local.product / local.signal) - 1) > 0.1:
            return f"{what}, or a wrong scale: its result is {factor:.2f} times the source's"
        if self._offset**2 / elements > 0.9 * local.noise:
            return f"{what}, or a wrong zero point: its result is shifted by {self._offset / elements:.3g}"
        return (
            f"{what}, or another padding or activation"
            if has_weights
            else f"{what}, as when an activation is lost"
        )
