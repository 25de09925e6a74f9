"""Sums of powers, their roots and logarithms. An `adder` sums the terms of each result, in any order."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact
from .integers import checked, is_integer
from .reductions import summed
from .summation import Adder, one_signed_error


def _power_units(result: Array) -> Array:
    """As for POW."""
    return np.asarray(32 + 8 * np.abs(np.log(np.where(result > 0, result, 1))))


def _error(result: Exact, arithmetic: Arithmetic) -> Array:
    assert result.bound is not None
    return np.asarray(result.bound(arithmetic))


def sum_of_powers(adder: Adder, x: Array, power: int) -> Exact:
    """Of the magnitudes."""
    if power < 1:
        raise UndefinedError(f"there is no norm of order {power}")
    if is_integer(x):
        return checked(lambda values: adder(np.abs(values) ** power), x)
    terms = np.abs(x) ** power
    sums = summed(adder, terms)

    def bound(arithmetic: Arithmetic) -> Array:
        units = power - 1 if power <= 2 else _power_units(terms)
        return np.asarray(
            _error(sums, arithmetic) + adder(units * arithmetic.unit * terms + arithmetic.tiny * (x != 0))
        )

    return replace(sums, bound=bound)


def norm(adder: Adder, x: Array, power: int) -> Exact:
    sums = sum_of_powers(adder, x, power)
    if power == 1:
        return sums
    value = np.asarray(sums.value ** (1 / power))

    def bound(arithmetic: Arithmetic) -> Array:
        """The roots of the two ends of the sum's range, and the root's own error."""
        error = _error(sums, arithmetic)
        low, high = (np.maximum(sums.value + side, 0) ** (1 / power) for side in (-error, error))
        units = 6 if power == 2 else _power_units(value)
        return np.asarray(np.maximum(high - value, value - low) + units * arithmetic.unit * value)

    return replace(sums, value=value, bound=bound)


def normalize(x: Array, axis: int, power: int) -> Exact:
    """Divides by the norm along an axis. Zeros stay zeros."""
    size = norm(lambda terms: terms.sum(axis, keepdims=True), x, power)
    value = np.where(size.value == 0, 0.0, x / size.value)

    def bound(arithmetic: Arithmetic) -> Array:
        error = _error(size, arithmetic)
        relative = error / (size.value - error) + 6 * arithmetic.unit
        return np.where(x == 0, 0.0, np.where(error < size.value, np.abs(value) * relative, np.inf))

    return Exact(value, bound, ~np.isfinite(size.value), overflows=size.overflows)


def log_sum(adder: Adder, x: Array) -> Exact:
    sums = summed(adder, x)
    value = np.asarray(np.log(sums.value))

    def bound(arithmetic: Arithmetic) -> Array:
        share = (_error(sums, arithmetic) + arithmetic.tiny) / sums.value
        return np.asarray(-np.log1p(-share) + 6 * arithmetic.unit * np.maximum(np.abs(value), 1))

    def overflows(arithmetic: Arithmetic) -> Array:
        """Or the sum may have either sign."""
        assert sums.overflows is not None
        return np.asarray(sums.overflows(arithmetic) | (_error(sums, arithmetic) > np.abs(sums.value)))

    return Exact(value, bound, overflows=overflows)


def log_sum_exp(x: Array, axes: tuple[int, ...], keep: bool) -> Exact:
    """The largest element is taken out first, as in a softmax."""
    peak = np.max(x, axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    terms = np.exp(x - peak)
    total = np.sum(terms, axes, keepdims=keep)
    value = np.asarray(np.log(total) + peak.reshape(np.shape(total)))

    def bound(arithmetic: Arithmetic) -> Array:
        drift = np.where(terms > 0, terms * (3 * np.abs(x - peak) + 8), 0.0)
        units = np.sum(drift, axes, keepdims=keep) / total + 6 * np.maximum(np.log(total), 1)
        lost = one_signed_error(lambda part: np.sum(part, axes, keepdims=True), terms, arithmetic)
        return np.asarray(arithmetic.unit * units - np.log1p(-lost.reshape(np.shape(total)) / total))

    return Exact(value, bound, np.isnan(value))
