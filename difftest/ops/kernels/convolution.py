"""Convolutions of [batch, *spatial, channels] with weights [outputs, *size, inputs per group].

Their bound is that of any sum of products, plus what transforming tiles may lose.
A `hybrid` kernel quantises each batch entry to 8 bits.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, Noisy, check_size, noisy, require_elements
from .products import BLOCK, Product, Weights, sum_of_products
from .summation import Error
from .windows import Window
from .winograd import may_use_tiles, tile_error


def convolution(
    window: Window, x: Array, weights: Weights, bias: Array | None, hybrid: bool = False
) -> Exact:
    """The number of groups follows from the shapes."""
    groups = _groups(x, weights)
    check_size((len(x), *window.positions(x.shape[1:-1]), weights.shape[0]))
    product = partial(_dense, window)
    if groups > 1:
        product = partial(_depthwise, window) if weights.shape[-1] == 1 else partial(_grouped, product)
    depth, axis = math.prod(weights.shape[1:]), 0 if groups == 1 else None
    result = sum_of_products(product, x, weights, axis, bias, _scale_axes(x, hybrid), depth)
    direct = result.bound
    if hybrid or not result.value.size or not may_use_tiles(window):
        return result

    def error(arithmetic: Arithmetic) -> Error:
        assert isinstance(direct, Noisy)
        tiled = tile_error(window, x, weights, arithmetic)
        return Error(direct(arithmetic) + tiled, direct.noise(arithmetic) + tiled)

    return replace(result, bound=noisy(error))


def transposed_convolution(
    window: Window,
    extents: tuple[int, ...],
    x: Array,
    weights: Weights,
    bias: Array | None,
    hybrid: bool = False,
) -> Exact:
    """`window` is that of the forward convolution, from an output with these spatial `extents` to `x`."""
    require_elements(x.shape[1:])
    check_size((len(x), *extents, weights.shape[0]))
    product, is_whole = partial(_scattered, window, extents), _groups(x, weights) == 1
    if not is_whole:
        product = partial(_grouped, product)
    axes = zip(window.size, window.strides, window.dilations, strict=True)
    taps = (size if dilation > 1 else -(-size // stride) for size, stride, dilation in axes)
    depth = math.prod(taps) * weights.shape[-1]
    return sum_of_products(product, x, weights, 0 if is_whole else None, bias, _scale_axes(x, hybrid), depth)


def transposed_filters(stored: Array, groups: int) -> Array:
    """From [inputs, outputs per group, *size] to [outputs, inputs per group, *size]."""
    inputs, outputs, *size = stored.shape
    with OPERANDS_MUST_FIT:
        grouped = stored.reshape(groups, inputs // groups, outputs, *size)
    return grouped.swapaxes(1, 2).reshape(groups * outputs, inputs // groups, *size)


def _groups(x: Array, weights: Weights) -> int:
    groups, rest = divmod(x.shape[-1], weights.shape[-1])
    if rest or weights.shape[0] % groups:
        raise UndefinedError(f"weights {list(weights.shape)} do not fit {x.shape[-1]} channels")
    return int(groups)


def _scale_axes(x: Array, hybrid: bool) -> tuple[int, ...] | None:
    return tuple(range(1, x.ndim)) if hybrid else None


def _dense(window: Window, x: Array, weights: Array) -> Array:
    patches = window.slide(x)
    shape = (*patches.shape[: x.ndim - 1], len(weights))
    if weights.size > patches.size and (stored := np.moveaxis(weights, -1, 1)).flags.c_contiguous:
        patches, weights = np.moveaxis(patches, -1, x.ndim - 1), stored  # reorders the smaller of the two
    matrix = weights.reshape(len(weights), -1).T
    if patches.size <= BLOCK or patches.flags.c_contiguous:
        return np.asarray(patches.reshape(-1, len(matrix)) @ matrix).reshape(shape)
    result = np.empty(shape, x.dtype)
    rows = max(BLOCK // math.prod(patches.shape[2:]), 1)
    for entry, target in zip(patches, result, strict=True):
        for start in range(0, len(entry), rows):
            block = entry[start : start + rows].reshape(-1, len(matrix))
            np.matmul(block, matrix, out=target[start : start + rows].reshape(-1, len(weights)))
    return result


def _grouped(product: Product, x: Array, weights: Array) -> Array:
    groups = x.shape[-1] // weights.shape[-1]
    pairs = zip(np.split(x, groups, axis=-1), np.split(weights, groups), strict=True)
    return np.concatenate([product(*pair) for pair in pairs], axis=-1)


def _depthwise(window: Window, x: Array, weights: Array) -> Array:
    if len(weights) != x.shape[-1]:
        x = np.repeat(x, len(weights) // x.shape[-1], axis=-1)
    taps = weights.reshape(len(weights), -1).T.reshape(*window.size, len(weights))
    patches = window.slide(x)
    shape, within = (*patches.shape[: x.ndim - 1], len(weights)), "ijklm"[: len(window.size)]
    if window.strides[-1] == 1:
        # A whole row of positions then lies in one run, which gives NumPy a long inner loop.
        taps = taps[..., None, :].repeat(shape[-2], axis=-2).reshape(*window.size, -1)
        patches = np.moveaxis(patches, x.ndim - 2, -2).reshape(*shape[:-2], *taps.shape)
    sums = np.einsum(f"...{within}c,{within}c->...c", patches, np.ascontiguousarray(taps))
    return np.asarray(sums).reshape(shape)


def _scattered(window: Window, extents: tuple[int, ...], x: Array, weights: Array) -> Array:
    result = np.zeros((len(x), *extents, len(weights)), x.dtype)
    for tap in np.ndindex(*window.size):
        sources, targets = [], []
        for axis, stride in enumerate(window.strides):
            offset = tap[axis] * window.dilations[axis] - window.padding[axis][0]
            first = max(-(offset // stride), 0)
            count = max(min(x.shape[axis + 1], -((offset - extents[axis]) // stride)) - first, 0)
            start = first * stride + offset
            sources.append(slice(first, first + count))
            targets.append(slice(start, start + count * stride, stride))
        result[:, *targets] += np.tensordot(x[:, *sources], weights[:, *tap], (-1, -1))
    return result
