"""Functions of two elements, with broadcasting. A single IEEE operation needs no bound of its own."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...formats.graph import Array
from ..arithmetic import FP32, Arithmetic
from ..exact import Exact
from .integers import checked, indivisible, is_integer, truncated_quotient
from .unary import inverse_trigonometric, within_ulps

_DIVISION_UNITS = 5  # OpenCL's 2.5 ULP, which admits a product with the reciprocal


def add(a: Array, b: Array) -> Exact:
    return checked(np.add, a, b) if is_integer(a) else Exact(a + b)


def subtract(a: Array, b: Array) -> Exact:
    return checked(np.subtract, a, b) if is_integer(a) else Exact(a - b)


def add_scaled(a: Array, b: Array, factor: Array) -> Exact:
    """a + factor * b, fused or not."""
    if is_integer(a):
        product = multiply(b, factor)
        total = add(a, product.value)
        return Exact(total.value, undefined=total.undefined | product.undefined)
    term = factor * b
    if abs(factor) == 1:
        return Exact(a + term)
    return Exact(
        a + term,
        lambda arithmetic: arithmetic.unit * np.abs(term) + arithmetic.tiny,
        overflows=lambda arithmetic: np.isfinite(b) & (np.abs(term) > arithmetic.largest),
    )


def multiply(a: Array, b: Array) -> Exact:
    return checked(np.multiply, a, b) if is_integer(a) else Exact(a * b)


def maximum(a: Array, b: Array) -> Exact:
    return _chosen(np.maximum(a, b))


def minimum(a: Array, b: Array) -> Exact:
    return _chosen(np.minimum(a, b))


def _chosen(value: Array) -> Exact:
    """Instruction sets disagree on whether NaN wins."""
    return Exact(value, undefined=np.isnan(value))


def squared_difference(a: Array, b: Array) -> Exact:
    """Squaring doubles the difference's rounding."""
    if is_integer(a):
        return checked(lambda x, y: np.square(x - y), a, b)
    return within_ulps(np.square(a - b), 1.5)


def divide(a: Array, b: Array) -> Exact:
    """Integers are truncated."""
    if is_integer(a):
        return Exact(truncated_quotient(a, b), undefined=indivisible(a, b))
    value = a / b
    return Exact(value, lambda arithmetic: _division_error(value, b, arithmetic))


def _division_error(quotient: Array, divisor: Array, arithmetic: Arithmetic) -> Array:
    reciprocal_flushes = np.abs(divisor) * arithmetic.tiny > 1
    return np.asarray(np.where(reciprocal_flushes, 1, _DIVISION_UNITS * arithmetic.unit) * np.abs(quotient))


def _floor_flips(a: Array, b: Array, arithmetic: Arithmetic) -> Array:
    """How far the floor moves when the quotient errs."""
    quotient = a / b
    error = _division_error(quotient, b, arithmetic) + np.where(quotient == 0, 0, arithmetic.tiny)
    lowest = np.where(quotient > 0, np.maximum(quotient - error, 0), quotient - error)
    return np.asarray(np.floor(quotient + error) - np.floor(lowest))


def floor_divide(a: Array, b: Array) -> Exact:
    if is_integer(a):
        return Exact(a // b, undefined=indivisible(a, b))
    return Exact(np.floor(a / b), lambda arithmetic: _floor_flips(a, b, arithmetic))


def truncated_divide(a: Array, b: Array) -> Exact:
    if is_integer(a):
        return divide(a, b)
    return Exact(np.trunc(a / b), lambda arithmetic: _floor_flips(np.abs(a), np.abs(b), arithmetic))


def fmod(a: Array, b: Array) -> Exact:
    """With the dividend's sign. C specifies it as exact."""
    return _left_over(np.fmod(a, b), a, b)


def remainder(a: Array, b: Array) -> Exact:
    """With the divisor's sign: the exact fmod, and at most one addition."""
    return _left_over(np.mod(a, b), a, b)


def _left_over(value: Array, a: Array, b: Array) -> Exact:
    """Vector libraries give up where the quotient overflows."""
    if is_integer(a):
        return Exact(value, undefined=indivisible(a, b))
    return Exact(
        value,
        overflows=lambda arithmetic: (
            np.isfinite(value) & (np.abs(a / b) > max(arithmetic.largest, FP32.largest))
        ),
    )


def floor_modulo(a: Array, b: Array) -> Exact:
    """May be computed as a - floor(a / b) * b, so a flipped floor moves it by the divisor."""
    if is_integer(a):
        return Exact(np.mod(a, b), undefined=indivisible(a, b))

    def bound(arithmetic: Arithmetic) -> Array:
        rounding = 2 * arithmetic.unit * (np.abs(a) + np.abs(b))
        return np.asarray(rounding + _floor_flips(a, b, arithmetic) * np.abs(b))

    return Exact(np.mod(a, b), bound, undefined=np.isinf(b))


def power(base: Array, exponent: Array) -> Exact:
    """OpenCL's 16 ULP, and as exp(y * log(x)) the logarithm's 3 ULP are magnified by that product."""
    if is_integer(base):
        result = checked(np.power, base, np.maximum(exponent, 0))
        return Exact(result.value, undefined=result.undefined | (exponent < 0))
    value = np.power(base, exponent)

    def bound(arithmetic: Arithmetic) -> Array:
        magnification = np.fmin(np.abs(np.log(np.abs(value))), 1e3)
        return np.asarray(arithmetic.approximation(32) * (1 + magnification / 4) * np.abs(value))

    return Exact(value, bound)


def atan2(y: Array, x: Array) -> Exact:
    """OpenCL's 6 ULP."""
    return inverse_trigonometric(np.arctan2(y, x), 6)


def compare(relation: Callable[[Array, Array], Array], a: Array, b: Array, resolution: float = 0) -> Exact:
    """Operands closer than `resolution` may compare either way."""
    if not resolution:
        return Exact(relation(a, b))
    return Exact(relation(a, b), lambda _: np.where(np.abs(a - b) <= resolution, np.inf, 0.0))
