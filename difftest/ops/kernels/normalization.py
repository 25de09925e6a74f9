"""Operators that divide by a norm."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact

_ROOT_UNITS = 8  # a reciprocal root, often a refined estimate, and the multiplication by it


def l2_normalize(x: Array, epsilon: float) -> Exact:
    """Over the last axis. `epsilon` is the least norm."""
    squares = np.square(x).sum(axis=-1, keepdims=True)
    floored = np.maximum(squares, epsilon**2)
    value = x / np.sqrt(floored)

    def bound(arithmetic: Arithmetic) -> Array:
        error = _squares_error(squares, np.count_nonzero(x, axis=-1, keepdims=True), arithmetic)
        return _scaled_error(x, floored, error, 0.5, arithmetic)

    return Exact(value, bound, _unbounded(squares, value))


def rms_normalize(x: Array, gamma: Array, beta: Array | None, epsilon: float) -> Exact:
    """Over the last axis."""
    squares = np.square(x).sum(axis=-1, keepdims=True)
    base = squares / x.shape[-1] + epsilon
    with OPERANDS_MUST_FIT:
        value = x / np.sqrt(base) * gamma

    def bound(arithmetic: Arithmetic) -> Array:
        error = _squares_error(squares, np.count_nonzero(x, axis=-1, keepdims=True), arithmetic) / x.shape[-1]
        error += 3 * arithmetic.unit * base + arithmetic.tiny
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
        error = _squares_error(squares, counts + 1, arithmetic) * abs(alpha) + counts * arithmetic.tiny
        error += (counts + 1) * arithmetic.unit * abs(bias)
        # The window may slide as a running sum, which keeps the roundings of all the windows before it.
        error += 2 * arithmetic.unit * abs(alpha) * np.cumsum(squares, axis=-1)
        # A power made of exp and log scales the logarithm's rounding by its size.
        power = 3 * arithmetic.unit * np.abs(beta * np.log(base) * value)
        return np.asarray(_scaled_error(x, base, error, beta, arithmetic) + power)

    return Exact(value, bound, _unbounded(squares, value) | (base <= 0))


class Moments:
    """By two passes or Welford's update. Mean square less squared mean, in working precision, is a fault.

    `by_squares` admits that too, for an operator whose definition says so.
    """

    def __init__(self, x: Array, axes: tuple[int, ...], by_squares: bool = False) -> None:
        self._x, self._axes, self._by_squares = x, axes, by_squares
        self.count = math.prod(x.shape[axis] for axis in axes)
        self.mean = self._average(x)
        self.variance = self._average(np.square(x - self.mean))

    def _average(self, terms: Array) -> Array:
        return np.asarray(terms.sum(axis=self._axes, keepdims=True) / self.count)

    def mean_error(self, arithmetic: Arithmetic) -> Array:
        size = self._average(np.abs(self._x))
        error = (self.count + 2) * arithmetic.unit * size + arithmetic.tiny
        return np.where(size * self.count > arithmetic.largest, np.inf, error)

    def variance_error(self, arithmetic: Arithmetic) -> Array:
        drift = self.mean_error(arithmetic)
        square = self.variance + np.square(self.mean) if self._by_squares else self.variance
        error = _squares_error(square * self.count, self.count + 4, arithmetic) / self.count
        return np.asarray(error + drift * (2 * np.sqrt(square) + drift))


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
    moments = Moments(x, axes)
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
    x: Array, axes: tuple[int, ...], gamma: Array, beta: Array, epsilon: float, by_squares: bool = False
) -> Exact:
    """(x - mean) / sqrt(variance + epsilon) * gamma + beta, with the moments taken over `axes`."""
    moments = Moments(x, axes, by_squares)
    mean, variance = moments.mean, moments.variance
    centred = x - mean
    base = variance + epsilon
    with OPERANDS_MUST_FIT:
        value = centred / np.sqrt(base) * gamma + beta

    def bound(arithmetic: Arithmetic) -> Array:
        unit, drift = arithmetic.unit, moments.mean_error(arithmetic)
        error = moments.variance_error(arithmetic) + unit * base
        # The shift may be folded into x * a + b, whose terms are rounded before they cancel.
        shift = drift + 4 * unit * (np.abs(x) + np.abs(mean))
        scaled = _scaled_error(np.abs(centred) + shift, base, error, 0.5, arithmetic) + shift / np.sqrt(base)
        return np.asarray(scaled * np.abs(gamma) + unit * np.abs(beta) + 2 * arithmetic.tiny)

    def overflows(arithmetic: Arithmetic) -> Array:
        """The moments or the terms of the folded form may overflow, and then give NaN."""
        sizes = np.maximum(np.abs(x) + np.abs(mean), 1) / np.sqrt(base) * np.abs(gamma) + np.abs(beta)
        return np.asarray(~(sizes <= arithmetic.largest) | ~np.isfinite(moments.variance_error(arithmetic)))

    return Exact(value, bound, _unbounded(variance, value), overflows=overflows)


def _unbounded(squares: Array, value: Array) -> Array:
    """Kernels guard their norm with a maximum, so an infinity or NaN in it has no agreed result."""
    return np.asarray(~np.isfinite(squares) | np.isnan(value))


def _squares_error(squares: Array, count: Array | int, arithmetic: Arithmetic) -> Array:
    error = (count + 1) * (arithmetic.unit * squares + arithmetic.tiny)
    return np.where(squares + error > arithmetic.largest, np.inf, error)


def _scaled_error(x: Array, base: Array, error: Array, power: float, arithmetic: Arithmetic) -> Array:
    """The error of x / base ** power, given that of the base."""
    factor = base**-power
    relative = np.expm1(-abs(power) * np.log1p(-error / base)) + _ROOT_UNITS * arithmetic.unit
    flushed = arithmetic.tiny * (factor + np.abs(x))
    return np.where(error < base, np.abs(x) * factor * relative + flushed, np.inf)
