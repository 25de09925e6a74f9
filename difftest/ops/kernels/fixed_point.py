"""What integer-only kernels add to a bound, beyond the step that rounding their result takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Bound, Exact, keeping_noise

Function = Callable[[Array], Exact]

_TABLE_SEGMENT = 128  # input steps between the 513 entries of a 16-bit table, as in TOSA's TABLE


def widened(result: Exact, extra: Bound) -> Exact:
    inner = result.bound
    if inner is None:
        return replace(result, bound=extra)
    return replace(result, bound=keeping_noise(inner, lambda item: inner(item) + extra(item)))


def sensitivity(function: Function, x: Array, shift: Array | float) -> Array:
    """How far the result moves when the argument is off by `shift`."""
    value = function(x).value
    moves = [np.abs(function(x + side * shift).value - value) for side in (-1, 1)]
    return np.asarray(np.fmax(*moves))


def of_dequantized(function: Function, x: Array) -> Exact:
    """A kernel may dequantise to floats first, and a step function may flip on that rounding."""
    return widened(function(x), lambda arithmetic: sensitivity(function, x, 2 * arithmetic.unit * np.abs(x)))


def interpolated(
    function: Function, x: Array, step: float, zero: float, limits: tuple[float, float]
) -> Exact:
    """A 16-bit function read from a table by linear interpolation, with entries saturated to `limits`."""
    width = _TABLE_SEGMENT * step

    def at(points: Array) -> Array:
        return function(points).value

    def sag(start: Array) -> Array:
        return np.asarray(np.abs((at(start) + at(start + width)) / 2 - at(start + width / 2)))

    def bound(_: Arithmetic) -> Array:
        start = (np.floor(np.rint(x / step + zero) / _TABLE_SEGMENT) * _TABLE_SEGMENT - zero) * step
        left, right = np.clip(at(start), *limits), np.clip(at(start + width), *limits)
        chord = np.abs(left + (right - left) * (x - start) / width - at(x))
        # Entries may be shifted to halve the sag, and may span 65,535 steps where the index spans 65,536.
        error = chord + np.maximum(sag(start), sag(start + width)) + sensitivity(function, x, step)
        return np.where(np.isnan(error), np.inf, error)

    # The entries and the interpolation are each rounded, and the entries' scale may be off by one in 65,536.
    return replace(widened(function(x), bound), steps=2.0)


def in_q3_12(function: Function, x: Array) -> Exact:
    """A 16-bit tanh or logistic holds its argument to 12 fractional bits, and then interpolates.

    With 256 entries that sags by up to 1.5 steps; the entries and the result are rounded too.
    """
    return replace(widened(function(x), lambda _: sensitivity(function, x, 2.0**-12)), steps=3.0)
