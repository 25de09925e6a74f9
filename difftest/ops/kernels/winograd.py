"""What a convolution may lose if it transforms whole tiles, as Winograd's algorithm does."""

from __future__ import annotations

import math

import numpy as np

from ...formats.graph import Array
from ..arithmetic import FP16, Arithmetic
from .products import Weights
from .windows import Window

_TILE = 8  # inputs along an axis, which gives 6 outputs of a filter of 3
# The largest error in units, over the root mean square of the results that a tile's energy would give.
# Each transformed axis multiplies it, and kernels transform no more than two.
_UNITS_BY_AXIS, _MOST_AXES = 40.0, 2
# The same for kernels that interpolate at 0, 1, 2 and 3, as MNN's do, where others take 0, 1/2, 1 and 2.
_COARSE_UNITS_BY_AXIS = 450.0
# In a half that would exceed the result, so kernels take smaller tiles there. This is the share that they
# may lose with many channels and elements. With few, tiles gain little, and kernels take the smallest.
_MOST_LOST, _LOST_IF_SMALL = 0.6, 0.05
_MANY_CHANNELS, _MANY_ELEMENTS = 8, 1024


def may_use_tiles(window: Window) -> bool:
    return set(window.strides) == {1} and math.prod(window.size) > 1 and max(window.size) < _TILE


def tile_error(window: Window, x: Array, weights: Weights, arithmetic: Arithmetic) -> Array:
    """Every input of a tile meets every tap in the transformed sums, and leaves its rounding in them."""
    channels, depth = weights.shape[0], weights.shape[-1]
    axes = tuple(range(1, x.ndim - 1))
    gains = np.concatenate([np.square(block).sum(axes) for block in weights.blocks(0)])
    counts, energy = window.positions(x.shape[1:-1]), np.square(x)
    for axis, count in zip(axes, counts, strict=True):
        energy = _over_tiles(energy, axis, count, window)
    grouped = energy.reshape(-1, x.shape[-1] // depth, depth).swapaxes(0, 1)
    products = grouped @ gains.reshape(len(grouped), -1, depth).swapaxes(1, 2)
    energy = products.swapaxes(0, 1).reshape(*energy.shape[:-1], channels)
    # The transformed products are summed over the channels.
    by_axis = _COARSE_UNITS_BY_AXIS if arithmetic.has_coarse_tiles else _UNITS_BY_AXIS
    units = by_axis ** min(sum(size > 1 for size in window.size), _MOST_AXES)
    share = units * arithmetic.unit * math.sqrt(1 + depth / 256)
    most = _MOST_LOST * math.sqrt(min(len(x) * math.prod(counts) * channels / _MANY_ELEMENTS, 1))
    most /= 4 if min(channels, depth) < _MANY_CHANNELS else 2 if arithmetic.digits < FP16.digits else 1
    share = min(share, max(most, _LOST_IF_SMALL))
    error = np.where(np.isnan(energy), np.inf, share * np.sqrt(energy))
    for axis, count in zip(axes, counts, strict=True):
        error = error.take(np.arange(count) // _block(window, axis), axis)
    return error


def _block(window: Window, axis: int) -> int:
    """Positions along the axis that share one estimate. One for each would cost as much as the operator."""
    return _TILE // 2 * window.dilations[axis - 1] if window.size[axis - 1] > 1 else 1


def _over_tiles(energy: Array, axis: int, count: int, window: Window) -> Array:
    """For each block of positions: the sum of the inputs that may share a tile with it, by a tile's size."""
    size, dilation = window.size[axis - 1], window.dilations[axis - 1]
    block, spare = _block(window, axis), (_TILE - size) * dilation if size > 1 else 0
    firsts = np.arange(0, count, block) - window.padding[axis - 1][0] - spare
    length = block + (size - 1) * dilation + 2 * spare
    energy = np.moveaxis(energy, axis, 0)
    sums = [energy[max(first, 0) : max(first + length, 0)].sum(axis=0) for first in firsts.tolist()]
    return np.asarray(np.stack(sums, axis) / (_TILE if size > 1 else 1))
