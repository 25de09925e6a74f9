"""Pools over [batch, *spatial, channels]. Padding takes no part in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact, check_size
from .reductions import averaged
from .summation import Adder
from .windows import Window


def max_pool(x: Array, window: Window) -> Exact:
    """Exact. Whether NaN wins a maximum depends on the instruction."""
    value = _reduce(np.maximum, x, window, -np.inf)
    return Exact(value, undefined=np.isnan(value))


def max_pool_indices(x: Array, window: Window, chosen: Array | None = None) -> Exact:
    """Where each window's first maximum lies among the spatial positions. NaN wins, but any of several.

    A position in `chosen` is taken instead if it holds its window's maximum too.
    """
    extents = x.shape[1:-1]

    def flat(values: Array, fill: float) -> Array:
        patches = window.slide(values, fill)
        return patches.reshape(*patches.shape[: x.ndim - 1], math.prod(window.size), values.shape[-1])

    places = flat(np.arange(math.prod(extents)).reshape(1, *extents, 1), -1)
    patches = flat(x, -np.inf)
    nans = np.isnan(patches)
    wins = ((patches == patches.max(-2, keepdims=True)) | nans) & (places >= 0)
    first = np.take_along_axis(places, wins.argmax(-2, keepdims=True), -2)[..., 0, :]
    if chosen is not None:
        first = np.where((wins & (places == chosen[..., None, :])).any(-2), chosen, first)
    return Exact(first, undefined=(nans.sum(-2) > 1) | ~wins.any(-2))


def window_sums(window: Window, terms: Array) -> Array:
    return _reduce(np.add, terms, window, 0)


def covered(extents: Sequence[int], window: Window) -> Array:
    """How many elements each window holds, shaped to broadcast against a pool's result."""
    return window_sums(window, np.ones((1, *extents, 1)))


def average_pool(x: Array, window: Window, divisors: Array | None = None) -> Exact:
    counts = covered(x.shape[1:-1], window) if divisors is None else divisors
    return _averaged(lambda terms: window_sums(window, terms), x, counts)


def adaptive_average_pool(x: Array, sizes: Sequence[int]) -> Exact:
    """Each axis is cut into that many equal shares, and each is widened to whole elements."""
    check_size((len(x), *sizes, x.shape[-1]))

    def adder(terms: Array) -> Array:
        for axis, size in enumerate(sizes, start=1):
            extent = terms.shape[axis]
            spans = (range(at * extent // size, -(-(at + 1) * extent // size)) for at in range(size))
            terms = np.stack([terms.take(span, axis).sum(axis) for span in spans], axis)
        return terms

    return _averaged(adder, x, adder(np.ones((1, *x.shape[1:-1], 1))))


def _averaged(adder: Adder, x: Array, counts: Array) -> Exact:
    return replace(averaged(adder, x, counts), unbiased=True)


def l2_pool(x: Array, window: Window) -> Exact:
    squares = average_pool(x * x, window)
    value = np.sqrt(squares.value)

    def bound(arithmetic: Arithmetic) -> Array:
        """The root of the lowest mean square that may come out, which is further off than the highest."""
        assert squares.bound is not None
        error = squares.bound(arithmetic) + arithmetic.unit * squares.value
        shift = np.fmin(error / (value + np.sqrt(np.maximum(squares.value - error, 0))), np.sqrt(error))
        return np.asarray(shift + 4 * arithmetic.unit * value)

    return Exact(value, bound)


def _reduce(function: np.ufunc, x: Array, window: Window, fill: float) -> Array:
    axes = tuple(range(x.ndim - 1, 2 * x.ndim - 3))
    return np.asarray(function.reduce(window.slide(x, fill), axis=axes))
