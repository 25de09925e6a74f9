"""Operators that divide by a norm."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, require_elements
from .summation import one_signed_error, sum_error, terms_of

MomentsIn = Callable[[Arithmetic], Arithmetic]  # from that of the lane to that of the mean and the variance
_ROOT_UNITS = 8  # a reciprocal root, often a refined estimate, and the multiplication by it


def l2_normalize(x: Array, epsilon: float) -> Exact:
    """Over the last axis. `epsilon` is the least norm."""
    squares = np.square(x).sum(axis=-1, keepdims=True)
    floored = np.maximum(squares, epsilon**2)
    value = x / np.sqrt(floored)

    def bound(arithmetic: Arithmetic) -> Array:
        return _scaled_error(x, floored, _squares_error(x, (-1,), arithmetic), 0.5, arithmetic)

    return Exact(value, bound, _unbounded(squares, value))


def rms_normalize(
    x: Array, gamma: Array, beta: Array | None, epsilon: float, moments_in: MomentsIn = lambda item: item
) -> Exact:
    """Over the last axis."""
    require_elements(x.shape[-1:])
    squares = np.square(x).sum(axis=-1, keepdims=True)
    base = squares / x.shape[-1] + epsilon
    with OPERANDS_MUST_FIT:
        value = x / np.sqrt(base) * gamma

    def bound(arithmetic: Arithmetic) -> Array:
        inner = moments_in(arithmetic)
        error = _squares_error(x, (-1,), inner) / x.shape[-1] + 3 * inner.unit * base + inner.tiny
        return np.asarray(
            _scaled_error(x, base, error, 0.5, arithmetic) * np.abs(gamma) + 2 * arithmetic.tiny
        )

    return Exact(value if beta is None else value + beta, bound, _unbounded(squares, value))


def local_response_normalize(
    x: Array, radius: int, bias: float, alpha: float, beta: float, ahead: int | None = None
) -> Exact:
    """x / (bias + alpha * the sum of squares within `radius` along the last axis) ** beta.

    `ahead` is the reach towards the end, if that is not `radius`.
    """
    reach = min(radius, x.shape[-1]), min(radius if ahead is None else ahead, x.shape[-1])

    def nearby(terms: Array) -> Array:
        padded = np.pad(terms, [(0, 0)] * (x.ndim - 1) + [reach])
        return np.asarray(sliding_window_view(padded, sum(reach) + 1, axis=-1).sum(axis=-1))

    squares = nearby(np.square(x))
    base = bias + alpha * squares
    value = x * base**-beta

    def bound(arithmetic: Arithmetic) -> Array:
        counts = nearby(x != 0)
        error = (counts + 2) * (arithmetic.unit * squares + arithmetic.tiny)
        error = np.where(squares + error > arithmetic.largest, np.inf, error * abs(alpha))
        error += counts * arithmetic.tiny
        error += (counts + 1) * arithmetic.unit * abs(bias)
        # The window may slide as a running sum, which keeps the roundings of all the windows before it.
        # A step may add (new + old) * (new - old), which rounds three times as a square enters and leaves.
        roundings = max(2, 1 + 6 / (sum(reach) + 1))
        error += roundings * arithmetic.unit * abs(alpha) * np.cumsum(squares, axis=-1)
        # A power made of exp and log scales the logarithm's rounding by its size.
        power = 3 * arithmetic.unit * np.abs(beta * np.log(base) * value)
        return np.asarray(_scaled_error(x, base, error, beta, arithmetic) + power)

    return Exact(value, bound, _unbounded(squares, value) | (base <= 0))


class Moments:
    """By two passes, by Welford's update, or as the mean square less the squared mean.

    That last form is a fault where it cancels so much that it costs over an eighth of the variance plus
    `epsilon`. `by_squares` admits it even there, for an operator whose definition says so.
    """

    def __init__(
        self, x: Array, axes: tuple[int, ...], epsilon: float = 0.0, by_squares: bool = False
    ) -> None:
        self._x, self._axes = x, axes
        self.count = math.prod(x.shape[axis] for axis in axes)
        self.mean = self._total(x) / self.count
        self.variance = self._total(np.square(x - self.mean)) / self.count
        self._most_cancelled = np.inf if by_squares else (self.variance + epsilon) / 8
        self.mean_error = cache(self._mean_error)
        self.variance_error = cache(self._variance_error)

    def _total(self, terms: Array) -> Array:
        return np.asarray(terms.sum(axis=self._axes, keepdims=True))

    def _mean_error(self, arithmetic: Arithmetic) -> Array:
        error = sum_error(terms_of(self._total, self._x), arithmetic, extra=2).largest
        return np.asarray(error / self.count + arithmetic.unit * np.abs(self.mean) + arithmetic.tiny)

    def _variance_error(self, arithmetic: Arithmetic) -> Array:
        drift = self.mean_error(arithmetic)
        centred = _squares_error(self._x - self.mean, self._axes, arithmetic, extra=5) / self.count
        centred += drift * (2 * np.sqrt(self.variance) + drift)
        cancelled = _squares_error(self._x, self._axes, arithmetic, extra=5) / self.count
        cancelled += drift * (2 * np.abs(self.mean) + drift)
        return np.asarray(np.maximum(centred, np.fmin(cancelled, self._most_cancelled)) + arithmetic.tiny)


def variance(x: Array, axes: tuple[int, ...], correction: float) -> Exact:
    """The axes are kept. The squares are divided by their number less `correction`."""
    moments = Moments(x, axes)
    freedom = moments.count - correction
    factor = moments.count / freedom if freedom > 0 else math.nan
    value = moments.variance * factor

    def bound(arithmetic: Arithmetic) -> Array:
        return np.asarray(moments.variance_error(arithmetic) * factor + 2 * arithmetic.unit * value)

    return Exact(value, bound, np.isnan(value))


def statistics(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Exact, Exact]:
    """The mean and the reciprocal deviation that `standardize` works with. The axes are kept."""
    moments = Moments(x, axes, epsilon)
    base = moments.variance + epsilon
    inverse = 1 / np.sqrt(base)

    def bound(arithmetic: Arithmetic) -> Array:
        error = moments.variance_error(arithmetic) + arithmetic.unit * base
        return _scaled_error(np.ones(()), base, error, 0.5, arithmetic)

    return (
        Exact(moments.mean, moments.mean_error, ~np.isfinite(moments.mean)),
        Exact(inverse, bound, _unbounded(moments.variance, inverse) | (base <= 0)),
    )


def batch_normalize(x: Array, mean: Array, spread: Array, gamma: Array, beta: Array, epsilon: float) -> Exact:
    """`standardize` with a given mean and variance."""
    base = spread + epsilon
    factor = gamma / np.sqrt(base)
    value = (x - mean) * factor + beta

    def bound(arithmetic: Arithmetic) -> Array:
        """It may be folded into x * a + b, whose terms are rounded before they cancel."""
        unit, tiny = arithmetic.unit, arithmetic.tiny
        sizes = np.abs(x) + np.abs(mean)
        base_error = 2 * unit * (np.abs(spread) + epsilon) + tiny
        error = _scaled_error(sizes, base, base_error, 0.5, arithmetic) * np.abs(gamma)
        return np.asarray(error + 4 * unit * (sizes * np.abs(factor) + np.abs(beta)) + tiny * (sizes + 3))

    def overflows(arithmetic: Arithmetic) -> Array:
        sizes = np.maximum(np.where(np.isfinite(x), np.abs(x), 0) + np.abs(mean), 1)
        growth = np.maximum(1 / np.sqrt(base), 1) * np.maximum(np.abs(gamma), 1)
        vanishes = np.isinf(x) & (np.abs(factor) < arithmetic.tiny)
        return np.asarray(~(sizes * growth + np.abs(beta) <= arithmetic.largest) | vanishes)

    return Exact(value, bound, ~(base > 0), overflows=overflows)


def standardize(
    x: Array,
    axes: tuple[int, ...],
    gamma: Array,
    beta: Array,
    epsilon: float,
    by_squares: bool = False,
    moments_in: MomentsIn = lambda item: item,
) -> Exact:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with the moments taken over `axes`."""
    require_elements([x.shape[axis] for axis in axes])
    moments = Moments(x, axes, epsilon, by_squares)
    mean, variance = moments.mean, moments.variance
    centred = x - mean
    base = variance + epsilon
    with OPERANDS_MUST_FIT:
        value = centred / np.sqrt(base) * gamma + beta

    def bound(arithmetic: Arithmetic) -> Array:
        unit, inner = arithmetic.unit, moments_in(arithmetic)
        drift, error = moments.mean_error(inner), moments.variance_error(inner) + unit * base
        # The shift may be folded into x * a + b, whose terms are rounded before they cancel.
        shift = drift + 4 * unit * (np.abs(x) + np.abs(mean))
        scaled = _scaled_error(np.abs(centred) + shift, base, error, 0.5, arithmetic) + shift / np.sqrt(base)
        return np.asarray(scaled * np.abs(gamma) + unit * np.abs(beta) + 2 * arithmetic.tiny)

    def overflows(arithmetic: Arithmetic) -> Array:
        """The moments or the terms of the folded form may overflow, and then give NaN."""
        sizes = np.maximum(np.abs(x) + np.abs(mean), 1) / np.sqrt(base) * np.abs(gamma) + np.abs(beta)
        error = moments.variance_error(moments_in(arithmetic))
        return np.asarray(~(sizes <= arithmetic.largest) | ~np.isfinite(error))

    return Exact(value, bound, _unbounded(variance, value), overflows=overflows)


def _unbounded(squares: Array, value: Array) -> Array:
    """Kernels guard their norm with a maximum, so an infinity or NaN in it has no agreed result."""
    return np.asarray(~np.isfinite(squares) | np.isnan(value))


def _squares_error(x: Array, axes: tuple[int, ...], arithmetic: Arithmetic, extra: int = 2) -> Array:
    return one_signed_error(lambda terms: terms.sum(axes, keepdims=True), np.square(x), arithmetic, extra)


def _scaled_error(x: Array, base: Array, error: Array, power: float, arithmetic: Arithmetic) -> Array:
    """The error of x / base ** power, given that of the base."""
    factor = base**-power
    relative = np.expm1(-abs(power) * np.log1p(-error / base)) + arithmetic.approximation(_ROOT_UNITS)
    flushed = arithmetic.tiny * (factor + np.abs(x))
    return np.where(error < base, np.abs(x) * factor * relative + flushed, np.inf)
