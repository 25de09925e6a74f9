"""Functions of one element. One ULP is at most two `arithmetic.unit`, relative to the result."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ...formats.graph import Array
from ..arithmetic import FP32, Arithmetic, in_shader
from ..exact import Exact
from .integers import checked, is_integer

_ERF_GRID, _ERF_LIMIT = 2048, 6


def within_ulps(value: Array, ulps: float) -> Exact:
    return Exact(value, lambda arithmetic: 2 * ulps * arithmetic.unit * np.abs(value))


def absolute(x: Array) -> Exact:
    return checked(np.abs, x) if is_integer(x) else Exact(np.abs(x))


def negative(x: Array) -> Exact:
    return checked(np.negative, x) if is_integer(x) else Exact(-x)


def square(x: Array) -> Exact:
    return checked(np.square, x) if is_integer(x) else Exact(np.square(x))


def sign(x: Array) -> Exact:
    """Made of comparisons it gives 0 for NaN, and made of bit operations, NaN or 1."""
    return Exact(np.sign(x), undefined=np.isnan(x))


def floor(x: Array) -> Exact:
    return Exact(np.floor(x))


def ceil(x: Array) -> Exact:
    return Exact(np.ceil(x))


def truncate(x: Array) -> Exact:
    return Exact(np.trunc(x))


def round_half_even(x: Array) -> Exact:
    return Exact(np.rint(x))


def sqrt(x: Array) -> Exact:
    """OpenCL's 3 ULP, which admits a refined reciprocal estimate."""
    return within_ulps(np.sqrt(x), 3)


def rsqrt(x: Array) -> Exact:
    """A square root, then a division."""
    return within_ulps(1 / np.sqrt(x), 4)


def exp(x: Array) -> Exact:
    """OpenCL's 3 ULP, after rounding x * log2(e), which the exponential magnifies by |x|.

    A kernel may clamp x at the last whole number whose result is normal, which gives up to e times the least.
    """
    value = np.exp(x)

    def bound(arithmetic: Arithmetic) -> Array:
        floor = np.exp(math.ceil(math.log(min(arithmetic.tiny, FP32.tiny))))
        relative = (6 + 2 * np.minimum(np.abs(x), 1e3)) * arithmetic.unit * value
        return np.asarray(np.where(value < floor, floor, relative))

    return Exact(value, bound)


def expm1(x: Array) -> Exact:
    """As exp, but relative to the result near 0 too, which is the function's purpose."""
    value = np.expm1(x)
    return Exact(value, lambda arithmetic: (6 + 2 * np.clip(x, 0, 1e3)) * arithmetic.unit * np.abs(value))


def log(x: Array) -> Exact:
    return _logarithm(np.log(x), 3)


def log2(x: Array) -> Exact:
    return _logarithm(np.log2(x), 4)


def log10(x: Array) -> Exact:
    return _logarithm(np.log10(x), 4)


def _logarithm(value: Array, ulps: int) -> Exact:
    """OpenCL's 3 ULP, and one for a change of base.

    Near 1 the exponent's term cancels the mantissa's, so the error is absolute.
    """
    return Exact(
        value,
        lambda arithmetic: np.maximum(
            2 * ulps * arithmetic.unit * np.maximum(np.abs(value), 1), in_shader(arithmetic, 2**-21, 2**-7)
        ),
    )


def log1p(x: Array) -> Exact:
    """A logarithm's 3 ULP and one for the correction, relative to the result near 0 too."""
    return within_ulps(np.log1p(x), 4)


def sin(x: Array) -> Exact:
    return _periodic(x, np.sin(x))


def cos(x: Array) -> Exact:
    return _periodic(x, np.cos(x))


def _periodic(x: Array, value: Array) -> Exact:
    """OpenCL's 4 ULP, of 1. Reducing the argument may move it by an ULP, yet the result stays in [-1, 1]."""

    def bound(arithmetic: Arithmetic) -> Array:
        reduction = np.minimum(2 * arithmetic.unit * np.abs(x), 1 + np.abs(value))
        return np.asarray(max(8 * arithmetic.unit, in_shader(arithmetic, 2**-11, 2**-7)) + reduction)

    return Exact(value, bound)


def tan(x: Array) -> Exact:
    """OpenCL's 5 ULP, or the quotient of a right sine and cosine.

    Reducing the argument may move it by an ULP, perhaps across a pole.
    """
    value = np.tan(x)

    def bound(arithmetic: Arithmetic) -> Array:
        shift = np.tan(np.minimum(2 * arithmetic.unit * np.abs(x), math.pi / 2))
        room = 1 - shift * np.abs(value)
        moved = np.where(room > 0, shift * (1 + value * value) / room, np.inf)
        error = max(8 * min(arithmetic.unit, FP32.unit), in_shader(arithmetic, 2**-11, 2**-7))
        cosine = np.abs(np.cos(x))
        moved += np.where(cosine > error, error * (1 + np.abs(value)) / (cosine - error), np.inf)
        return np.asarray(10 * arithmetic.unit * np.abs(value) + moved)

    return Exact(value, bound)


def inverse_trigonometric(value: Array, least_ulps: int = 5) -> Exact:
    """OpenCL's 5 ULP for atan, the loosest of the three."""

    def bound(arithmetic: Arithmetic) -> Array:
        ulps = max(least_ulps, in_shader(arithmetic, 2048, 0))  # 4096 there, where the unit is a whole ULP
        return np.asarray(
            np.maximum(2 * ulps * arithmetic.unit * np.abs(value), in_shader(arithmetic, 6.81e-5, 3.91e-3))
        )

    return Exact(value, bound)


def inverse_hyperbolic(value: Array) -> Exact:
    """OpenCL's 5 ULP for atanh. Each is a logarithm of a rounded argument."""
    plain = _logarithm(value, 5).bound
    assert plain is not None

    def bound(arithmetic: Arithmetic) -> Array | float:
        if not arithmetic.is_shader:
            return plain(arithmetic)
        square = np.cosh(value) ** 2  # WGSL allows log(x + sqrt(x * x + 1)), which cancels and overflows
        cancelled = np.where(value < 0, 16 * arithmetic.unit * square, 0)
        return np.where(
            (square > arithmetic.largest / 2) | (cancelled > 0.5), np.inf, plain(arithmetic) + 2 * cancelled
        )

    return Exact(value, bound)


def atanh(x: Array) -> Exact:
    """As log1p(2x / (1 - x)) / 2 it rounds the quotient twice, and near -1 the logarithm magnifies that."""
    plain = inverse_hyperbolic(np.arctanh(x))
    own, slope = plain.bound, np.where((x > -1) & (x < 0), -x / (1 + x), 0.0)
    assert own is not None
    return Exact(
        plain.value, lambda arithmetic: own(arithmetic) + 2 * min(arithmetic.unit, FP32.unit) * slope
    )


def hyperbolic(x: Array, value: Array) -> Exact:
    """sinh or cosh: two exponentials and a sum, which may cancel. exp(x) overflows before its half does."""

    def overflows(arithmetic: Arithmetic) -> Array:
        return np.asarray((np.abs(value) > arithmetic.largest / 2) & (np.abs(value) <= arithmetic.largest))

    def bound(arithmetic: Arithmetic) -> Array:
        return np.asarray((8 + 2 * np.abs(x)) * arithmetic.unit * np.cosh(x))

    return Exact(value, bound, overflows=overflows)


def erf(x: Array) -> Exact:
    """OpenCL's 16 ULP. The common Abramowitz and Stegun forms subtract from 1, so the error is absolute.

    Their form 7.1.28 errs by 5 units of float32, and its 16th power and reciprocal add 32 more.
    """
    value = erf_values(x)

    def bound(arithmetic: Arithmetic) -> Array:
        power = 37 * min(arithmetic.unit, FP32.unit)
        return np.maximum(arithmetic.approximation(32) * np.maximum(np.abs(value), 0.5), power)

    return Exact(value, bound)


@cache
def _erf_knots() -> tuple[Array, Array]:
    """Returns the value and the slope at each knot."""
    knots = np.arange(_ERF_LIMIT * _ERF_GRID + 1) / _ERF_GRID
    return np.array(list(map(math.erf, knots))), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)


def erf_values(x: Array) -> Array:
    """NumPy has none: Taylor's series around the nearest knot, good to a few ULP."""
    magnitude = np.fmin(np.abs(x), _ERF_LIMIT)
    index = (magnitude * _ERF_GRID + 0.5).astype(np.intp)
    knot = index * (1 / _ERF_GRID)
    h = magnitude - knot
    third = knot * knot * (2 / 3)
    series = h * (1 - h * (knot - h * (third - 1 / 3 - h * knot * (0.5 * third - 0.5))))
    values, slopes = _erf_knots()
    value = values.take(index) + slopes.take(index) * series
    return np.asarray(np.sign(x) * value)
