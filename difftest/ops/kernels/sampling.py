"""Reading an array between its elements, through a filter or at coordinates that are operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact
from .resize import Sampling

Filter = Callable[[Array], Array]  # from a distance to a weight, which is zero from 2 on

_WEIGHT_UNITS = 64  # a cubic's terms reach 24 before they cancel to a weight


def tent(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distance), 0))


def cubic(a: float, distance: Array) -> Array:
    """Keys' kernel, whose slope at 1 is `a`."""
    d = np.abs(distance)
    return np.where(
        d < 1, (d - 1) * ((a + 2) * d * d - d - 1), np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0.0)
    )


def filtered(
    x: Array, samplings: Sequence[Sampling], shape: Filter, antialias: bool, inside_only: bool
) -> Exact:
    """An antialiasing filter widens as the axis shrinks. Taps beyond an edge read the edge, or nothing."""

    def matrix(sampling: Sampling, shift: Array | float = 0.0) -> tuple[Array, Array]:
        """Returns each output's weights, and how many of its taps read each element."""
        extent, at = x.shape[sampling.axis], sampling.coordinates() + shift
        width = max(extent / sampling.length, 1.0) if antialias else 1.0
        reach = math.ceil(2 * width) + 1
        taps = np.floor(at).astype(np.intp)[:, None] + np.arange(-reach, reach + 1)
        weights = shape((taps - at[:, None]) / width) * ~(inside_only & ((taps < 0) | (taps >= extent)))
        found = np.zeros((2, len(at), extent))
        places = np.arange(len(at))[:, None], taps.clip(0, extent - 1)
        np.add.at(found[0], places, weights / weights.sum(axis=1, keepdims=True))
        np.add.at(found[1], places, np.abs(taps - at[:, None]) <= 2 * width)
        return found[0], found[1]

    def along(values: Array, weights: Array, axis: int) -> Array:
        return np.moveaxis(np.moveaxis(values, axis, -1) @ weights.T, -1, axis)

    value = x
    for sampling in samplings:
        value = along(value, matrix(sampling)[0], sampling.axis)

    def bound(arithmetic: Arithmetic) -> Array:
        sizes, reach = np.abs(x), np.abs(x)
        for sampling in samplings:
            (weights, taps), slack = matrix(sampling), sampling.slack(arithmetic)
            drift = np.maximum(*(np.abs(matrix(sampling, side * slack)[0] - weights) for side in (-1, 1)))
            rounding = _WEIGHT_UNITS * taps + (taps.sum(axis=1, keepdims=True) + 2) * np.abs(weights)
            sizes = along(sizes, np.abs(weights), sampling.axis)
            reach = along(reach, np.abs(weights) + drift + arithmetic.unit * rounding, sampling.axis)
        return np.where(2 * reach <= arithmetic.largest, reach - sizes + 16 * arithmetic.tiny, np.inf)

    return Exact(value, bound, ~np.isfinite(value))


def interpolated(
    x: Array, at: Sequence[Array], shape: Filter | None, place: Callable[[Array, int], Array]
) -> Array:
    """Reads [batch, channels, *spatial] at coordinates of [batch, points], one array for each axis.

    Without a `shape`, the nearest element. `place` turns a tap into an index, or into -1 for a zero.
    """
    return reduce(np.add, weighted_taps(x, at, shape, place))


def weighted_taps(
    x: Array, at: Sequence[Array], shape: Filter | None, place: Callable[[Array, int], Array]
) -> Iterator[Array]:
    """Yields the terms of `interpolated`."""
    offsets = (0,) if shape is None else (0, 1) if shape is tent else (-1, 0, 1, 2)
    batch = np.arange(len(x))[:, None]
    for corner in itertools.product(offsets, repeat=len(at)):
        weight, indices = np.ones(at[0].shape), []
        for own, offset, extent in zip(at, corner, x.shape[2:], strict=True):
            tap = (np.floor(own) if shape else np.rint(own)) + offset
            indices.append(place(tap, extent).astype(np.intp))
            weight = weight * (shape(tap - own) if shape else 1.0) * (indices[-1] >= 0)
        yield (weight[..., None] * np.moveaxis(x, 1, -1)[batch, *indices]).swapaxes(1, 2)


def with_moved_coordinates(
    read: Callable[[Sequence[Array]], Array],
    at: Sequence[Array],
    sizes: Sequence[Array],
    peak: Array,
    terms: int,
) -> Exact:
    """Each coordinate errs by a few roundings of its `sizes`. `terms` elements up to `peak` make a result."""
    value = read(at)

    def bound(arithmetic: Arithmetic) -> Array:
        drift = np.zeros(value.shape)
        for signs in itertools.product((-8, 8), repeat=len(at)):
            moved = [
                own + sign * arithmetic.unit * size for own, sign, size in zip(at, signs, sizes, strict=True)
            ]
            drift = np.maximum(drift, np.abs(read(moved) - value))
        error = 2 * drift + terms * (arithmetic.unit * peak + arithmetic.tiny)
        return np.where(4 * peak <= arithmetic.largest, error, np.inf)

    return Exact(value, bound, ~np.isfinite(value + peak))
