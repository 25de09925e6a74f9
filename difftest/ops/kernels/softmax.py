"""Softmax and its logarithm, over the last axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact
from .summation import one_signed_error


@dataclass(frozen=True)
class FixedPoint:
    """How well an integer kernel knows each exponential, the largest of which is 1."""

    relative: float
    absolute: float
    largest_sum: float


# A polynomial, summed with 12 integer and 19 fractional bits.
FROM_8_BITS = FixedPoint(2.0**-20, 2.0**-20, 2.0**12)
# Interpolated tables of 16-bit entries. They end at exp(-10), which is 1.5 of their steps.
FROM_16_BITS = FixedPoint(2.0**-12, 2.5 * 2.0**-15, 2.0**16)


def softmax(x: Array, beta: float = 1.0, fixed: FixedPoint | None = None) -> Exact:
    logits, shifted, terms, total = _exponentials(x, beta)
    value = terms / total

    def bound(arithmetic: Arithmetic) -> Array:
        """The error of one exponential, that of their sum, and a reciprocal."""
        each, overall = _errors(logits, shifted, terms, total, beta, fixed, arithmetic)
        reciprocal = 4 * arithmetic.unit + (fixed.relative if fixed else 0)
        error = (each + value * overall) / np.maximum(total - overall, 1) + value * reciprocal
        return np.where(np.isinf(overall), np.inf, error)

    return Exact(value, bound, np.isnan(value), unbiased=fixed is FROM_8_BITS)


def log_softmax(x: Array, fixed: FixedPoint | None = None) -> Exact:
    logits, shifted, terms, total = _exponentials(x, 1.0)
    # Without the largest term, which is 1, so that tiny ones still count.
    ties = np.sum(shifted == 0, -1, keepdims=True) - 1
    logarithm = np.log1p(np.sum(np.where(shifted == 0, 0, terms), -1, keepdims=True) + ties)
    value = shifted - logarithm

    def bound(arithmetic: Arithmetic) -> Array:
        """The sum's relative error, a logarithm, and two subtractions in either order."""
        _, overall = _errors(logits, shifted, terms, total, 1.0, fixed, arithmetic)
        sizes = np.abs(shifted) + np.abs(logits - shifted) + 8 * logarithm + 2
        return np.asarray(overall / np.maximum(total - overall, 1) + arithmetic.unit * sizes)

    return Exact(value, bound, np.isnan(value))


def denominator_error(terms: Array, arithmetic: Arithmetic) -> Array:
    """A kernel that loses more than a third of the sum, and so is half too large, needs a wider one."""

    def adder(part: Array) -> Array:
        return np.asarray(part.sum(axis=-1, keepdims=True))

    return np.asarray(np.minimum(one_signed_error(adder, terms, arithmetic), adder(terms) / 3))


def _exponentials(x: Array, beta: float) -> tuple[Array, Array, Array, Array]:
    logits = x * beta
    shifted = logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)
    terms = np.exp(shifted)
    return logits, shifted, terms, terms.sum(axis=-1, keepdims=True)


def _errors(
    logits: Array,
    shifted: Array,
    terms: Array,
    total: Array,
    beta: float,
    fixed: FixedPoint | None,
    arithmetic: Arithmetic,
) -> tuple[Array, Array]:
    """The absolute errors of each exponential, and of their sum."""
    # The argument is rounded when shifted, scaled and reduced; exp itself is good to 4 ULP.
    drift = 3 * np.abs(shifted) + arithmetic.approximation(8) / arithmetic.unit
    if beta != 1:  # it may be applied before the shift
        drift += np.abs(logits) + np.abs(logits - shifted)
    highest = np.exp(np.minimum(shifted + arithmetic.unit * drift, 8 * arithmetic.unit))
    each = np.where(
        np.isfinite(shifted), np.maximum(highest - terms, -terms * np.expm1(-arithmetic.unit * drift)), 0
    )
    flushed = np.where(terms < 2 * arithmetic.tiny, np.minimum(terms + each, 2 * arithmetic.tiny), 0.0)
    if fixed:
        each += terms * fixed.relative + fixed.absolute
    overall = (each + flushed).sum(axis=-1, keepdims=True) + denominator_error(terms, arithmetic)
    each += 2 * arithmetic.tiny  # a part of a larger exponential may be flushed too
    return each, np.where(total >= (fixed.largest_sum if fixed else arithmetic.largest), np.inf, overall)
