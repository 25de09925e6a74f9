"""Sums, products, extremes and rankings along axes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, keeping_noise, noisy
from .integers import checked, is_integer, truncated_quotient
from .summation import Adder, Error, sum_error, terms_of

Axes = tuple[int, ...]


def summed(adder: Adder, terms: Array, extra: int = 0) -> Exact:
    """Any operator that only adds its terms, in any order. Each may be rounded `extra` times first."""
    if is_integer(terms):
        return checked(adder, terms)

    def magnitude() -> Array:
        return adder(np.where(np.isfinite(terms), np.abs(terms), 0.0))

    def error(arithmetic: Arithmetic) -> Error:
        return sum_error(terms_of(adder, np.where(np.isfinite(terms), terms, 0.0)), arithmetic, extra)

    return Exact(adder(terms), noisy(error), overflows=lambda arithmetic: magnitude() > arithmetic.largest)


def averaged(adder: Adder, terms: Array, counts: Array | int) -> Exact:
    """The division may be a product with a rounded reciprocal, before the sum or after."""
    sums, shares = summed(adder, terms, extra=2), np.abs(1 / np.asarray(counts, np.float64))
    value = np.asarray(sums.value / counts)

    def bound(arithmetic: Arithmetic) -> Array:
        assert sums.bound is not None
        flushed = np.abs(adder(np.where(np.abs(terms) * shares.min(initial=1) < arithmetic.tiny, terms, 0.0)))
        return np.asarray((sums.bound(arithmetic) + flushed) * shares + 2 * arithmetic.unit * np.abs(value))

    return replace(sums, value=value, bound=keeping_noise(sums.bound, bound, lambda noise: noise * shares))


def total(x: Array, axes: Axes, keep: bool) -> Exact:
    return summed(lambda terms: np.sum(terms, axes, keepdims=keep), x)


def mean(x: Array, axes: Axes, keep: bool) -> Exact:
    """Integers truncate."""
    count = math.prod(x.shape[axis] for axis in axes)
    if is_integer(x):
        wide = np.asarray(np.sum(x, axes, np.int64, keepdims=keep))
        undefined = total(x, axes, keep).undefined | (count == 0)
        return Exact(truncated_quotient(wide, np.array(count)), undefined=undefined)
    return replace(averaged(lambda terms: np.sum(terms, axes, keepdims=keep), x, count), undefined=count == 0)


def cumulative_sum(x: Array, axis: int, exclusive: bool = False, reverse: bool = False) -> Exact:
    def adder(terms: Array) -> Array:
        with OPERANDS_MUST_FIT:
            ordered = np.moveaxis(np.flip(terms, axis) if reverse else terms, axis, 0)
        if exclusive:
            ordered = np.concatenate([np.zeros_like(ordered[:1]), ordered[:-1]])
        sums = np.moveaxis(np.cumsum(ordered, 0), 0, axis)
        return np.flip(sums, axis) if reverse else sums

    return summed(adder, x)


def product(x: Array, axes: Axes, keep: bool) -> Exact:
    """A rounding for each factor. In some order, the large factors magnify a flushed partial product."""
    if is_integer(x):
        return checked(lambda factors: np.prod(factors, axes, keepdims=keep), x)
    count = math.prod(x.shape[axis] for axis in axes)
    value = np.prod(x, axes, keepdims=keep)

    def growth() -> Array:
        return np.asarray(np.prod(np.fmax(np.abs(x), 1), axes, keepdims=keep))

    def bound(arithmetic: Arithmetic) -> Array:
        flushes = np.prod(np.where(x == 0, 1, np.fmin(np.abs(x), 1)), axes, keepdims=keep) < arithmetic.tiny
        relative = np.where(flushes, 1, 0) + np.expm1(count * arithmetic.unit)
        return np.asarray(relative * np.abs(value) + np.where(flushes, count * arithmetic.tiny * growth(), 0))

    return Exact(value, bound, overflows=lambda arithmetic: growth() > arithmetic.largest)


def stepwise_product_error(x: Array, axes: Axes, keep: bool, step: float) -> Array:
    """What a fixed-point product adds, which spreads the rescaling to `step` evenly over its factors.

    Each partial product is rounded, and the later factors magnify that.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    shape = np.sum(x, axes, keepdims=keep).shape
    factors = np.moveaxis(np.abs(x), axes, range(-len(axes), 0)).reshape(*shape, count)
    later = np.cumprod(factors[..., :1:-1] / step ** (1 / max(count, 1)), -1)
    return np.asarray((later.sum(-1) + 1) * step)


def extreme(x: Array, axes: Axes, keep: bool, largest: bool) -> Exact:
    """Kernels disagree on whether NaN wins, and on the extreme of nothing."""
    if any(x.shape[axis] == 0 for axis in axes):
        return Exact(np.sum(x, axes, keepdims=keep), undefined=True)
    value = (np.max if largest else np.min)(x, axes, keepdims=keep)
    return Exact(value, undefined=np.isnan(value))


def extreme_index(x: Array, axis: int, largest: bool) -> Exact:
    """The first of equal elements."""
    with OPERANDS_MUST_FIT:
        index = (np.argmax if largest else np.argmin)(x, axis)
    return Exact(np.asarray(index), undefined=np.asarray(np.isnan(x).any(axis)))


def ranking(x: Array, k: int, largest: bool = True) -> Array:
    """Indices along the last axis, of equal elements the first. NaN counts as the largest."""
    if not 0 <= k <= x.shape[-1]:
        raise UndefinedError(f"it asks for {k} of {x.shape[-1]} elements")
    if not largest:
        return np.argsort(x, -1, kind="stable")[..., :k]
    # Sorting the reversed row avoids negation, which integers do not survive.
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], -1, kind="stable")[..., ::-1][..., :k])


def top_k(x: Array, k: int) -> tuple[Moved, Exact]:
    """Along the last axis, largest first, and of equal elements the first."""
    indices = ranking(x, k)
    unordered = np.asarray(np.isnan(x).any(-1, keepdims=True))
    return Moved(np.take_along_axis(x, indices, -1), unordered), Exact(indices, undefined=unordered)
