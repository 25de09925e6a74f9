"""Activation functions. Where a kernel may subtract from 1, its error is absolute and not relative."""

from __future__ import annotations

import math

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact
from .binary import divide
from .following import clamped, tanh_of
from .unary import erf_values


def clamp(x: Array, low: float | None, high: float | None) -> Exact:
    return clamped(Exact(x), low, high)


def leaky_relu(x: Array, slope: Array | float) -> Exact:
    """One product. As max(x, 0) + slope * min(x, 0), a slope that is not finite spoils both sides."""
    return Exact(np.where(x >= 0, x, x * slope), undefined=~np.isfinite(slope))


def tanh(x: Array) -> Exact:
    return tanh_of(Exact(x))


def logistic(x: Array) -> Exact:
    """Half the error of tanh, since it may be computed as (1 + tanh(x / 2)) / 2."""
    return Exact(1 / (1 + np.exp(-x)), lambda arithmetic: 8 * arithmetic.unit)


def elu(x: Array) -> Exact:
    """exp(x) - 1 keeps the error of an exponential that is at most 1."""
    return Exact(np.where(x < 0, np.expm1(x), x), lambda arithmetic: np.where(x < 0, 8 * arithmetic.unit, 0))


def scaled_elu(x: Array, alpha: Array, scale: Array, input_scale: Array) -> Exact:
    """As elu, with a rounding for each factor. That of the argument is magnified by the exponential."""
    argument = x * input_scale
    value = np.where(x > 0, x * scale, np.expm1(argument) * alpha * scale)

    def bound(arithmetic: Arithmetic) -> Array:
        growth = np.exp(np.maximum(argument, 0)) * (1 + np.maximum(argument, 0))
        return np.where(x > 0, 0.0, 11 * arithmetic.unit * np.abs(alpha * scale) * growth)

    return Exact(value, bound)


def hard_swish(x: Array) -> Exact:
    """The gate x / 6 + 1 / 2 takes three roundings and the product one. 6 * x may come first."""

    def bound(arithmetic: Arithmetic) -> Array:
        return np.where(x < -4, 0.0, 4 * arithmetic.unit * np.abs(x))

    return Exact(
        x * np.clip(x / 6 + 0.5, 0, 1),
        bound,
        undefined=np.isneginf(x),
        overflows=lambda arithmetic: np.isfinite(x) & (6 * x > arithmetic.largest),
    )


def gelu(x: Array, approximate: bool) -> Exact:
    """x / 2 times a gate that errs by OpenCL's 16 ULP for erf. The two forms differ by up to 5e-4."""
    if approximate:
        gate = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        gate = erf_values(x / math.sqrt(2))
    return Exact(
        x / 2 * (1 + gate),
        lambda arithmetic: arithmetic.approximation(16) * np.abs(x),
        undefined=np.isneginf(x),
        overflows=lambda arithmetic: np.isfinite(x) & (2 * x > arithmetic.largest),
    )


def hard_sigmoid(x: Array, slope: float, offset: float) -> Exact:
    """A product and a sum, fused or not."""
    term = slope * x
    line = Exact(term + offset, lambda arithmetic: arithmetic.unit * (2 * np.abs(term) + abs(offset)))
    return clamped(line, 0, 1)


def softplus(x: Array) -> Exact:
    """An exponential's 3 ULP, a sum and a logarithm's 3 ULP. Adding 1 makes the error absolute."""
    value = np.logaddexp(x, 0)
    return Exact(value, lambda arithmetic: arithmetic.approximation(16) * np.maximum(value, 1))


def softsign(x: Array) -> Exact:
    """A division by a rounded sum."""
    quotient = divide(x, 1 + np.abs(x))

    def bound(arithmetic: Arithmetic) -> Array:
        assert quotient.bound is not None
        return np.asarray(quotient.bound(arithmetic) + arithmetic.unit * np.abs(quotient.value))

    return Exact(quotient.value, bound, undefined=np.isinf(x))


def swish(x: Array, slope: float) -> Exact:
    """x times the logistic function, whose argument is rounded."""
    return _gated(x, logistic(slope * x).value, 10)


def mish(x: Array) -> Exact:
    """x times a gate with the errors of softplus and tanh."""
    return _gated(x, np.tanh(softplus(x).value), 32)


def _gated(x: Array, gate: Array, units: int) -> Exact:
    value = x * gate
    return Exact(
        value,
        lambda arithmetic: arithmetic.approximation(units) * np.abs(x),
        undefined=np.isinf(x) & np.isnan(value),
    )
