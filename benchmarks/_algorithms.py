"""Correct algorithms that round far more than a plain kernel does. Each rounds to its operands' type."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from difftest.formats.graph import Array

Adder = Callable[[Array], Array]  # sums along the last axis


def one_by_one(terms: Array) -> Array:
    total = np.zeros(terms.shape[:-1], terms.dtype)
    for term in np.moveaxis(terms, -1, 0):
        total = total + term
    return total


def in_blocks(terms: Array, size: int = 64) -> Array:
    starts = range(0, terms.shape[-1], size)
    return one_by_one(np.stack([one_by_one(terms[..., at : at + size]) for at in starts], -1))


def pairwise(terms: Array) -> Array:
    while terms.shape[-1] > 1:
        half = terms.shape[-1] // 2
        terms = np.concatenate([terms[..., :half] + terms[..., half : 2 * half], terms[..., 2 * half :]], -1)
    return terms[..., 0]


def dense(add: Adder, x: Array, weights: Array) -> Array:
    """[rows, K] times [columns, K]."""
    return add(x[:, None] * weights)


def dense_by_quantized_rows(x: Array, weights: Array) -> Array:
    """Rounds each row to 8 bits, and sums exactly."""
    wide = x.astype(np.float64)
    step = np.maximum(np.abs(wide).max(axis=-1, keepdims=True), 1e-30) / 127
    return np.asarray(np.rint(wide / step) * step @ weights.astype(np.float64).T).astype(x.dtype)


def winograd(x: Array, weights: Array, tile: int) -> Array:
    """An unpadded convolution of [batch, height, width, channels], in tiles of `tile` by `tile` outputs."""
    size = tile + weights.shape[1] - 1
    points = (0, 1, -1, 2, -2, 0.5, -0.5)[: size - 1]

    def powers(count: int) -> Array:
        """The last point is infinity."""
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    def rounded(values: Array) -> Array:
        return values.astype(x.dtype).astype(np.float32)

    scales = np.array([*(math.prod(at - other for other in points if other != at) for at in points), 1])[
        :, None
    ]
    back, of_filter = powers(tile).T, powers(weights.shape[1]) / scales
    of_data = (np.linalg.inv(powers(size)).T * scales).astype(np.float32)
    filters = rounded(np.einsum("ai,oijc,bj->coab", of_filter, weights.astype(np.float64), of_filter))
    tiles = sliding_window_view(x.astype(np.float32), (size, size), (1, 2))[:, ::tile, ::tile]
    data, sums = rounded(rounded(of_data @ tiles) @ of_data.T), np.zeros((), np.float32)
    for channel, own in enumerate(filters):
        sums = rounded(sums + data[:, :, :, channel, None] * own)
    result = rounded(rounded(back.astype(np.float32) @ sums) @ back.T.astype(np.float32))
    batch, down, across, channels = result.shape[:4]
    return (
        result.transpose(0, 1, 4, 2, 5, 3)
        .reshape(batch, down * tile, across * tile, channels)
        .astype(x.dtype)
    )


def layer_norm_in_one_pass(add: Adder, x: Array, epsilon: float) -> Array:
    count = x.dtype.type(x.shape[-1])
    mean = (add(x) / count)[:, None]
    variance = np.maximum((add(x * x) / count)[:, None] - mean * mean, x.dtype.type(0))
    return np.asarray((x - mean) / np.sqrt(variance + x.dtype.type(epsilon)))


def rms_norm(add: Adder, x: Array, epsilon: float) -> Array:
    square = (add(x * x) / x.dtype.type(x.shape[-1]))[:, None]
    return np.asarray(x / np.sqrt(square + x.dtype.type(epsilon)))


def online_softmax(x: Array, block: int = 32) -> Array:
    """Rescales its running sum whenever a block brings a new maximum."""
    peak, total = x[:, :1], np.zeros((len(x), 1), x.dtype)
    for at in range(0, x.shape[-1], block):
        own = x[:, at : at + block]
        new = np.maximum(peak, own.max(axis=-1, keepdims=True))
        peak, total = new, total * np.exp(peak - new) + one_by_one(np.exp(own - new))[:, None]
    return np.asarray(np.exp(x - peak) / total)


def online_attention(query: Array, keys: Array, values: Array, block: int = 32) -> Array:
    """One head, in blocks of keys. It sums bfloat16 in float32, as processors do."""
    dtype = query.dtype

    def product(left: Array, right: Array) -> Array:
        if dtype.name == "bfloat16":
            return np.asarray(left.astype(np.float32) @ right.astype(np.float32).T).astype(dtype)
        return dense(one_by_one, left, right)

    scores = product(query, keys) * dtype.type(query.shape[-1] ** -0.5)
    wide = np.dtype(np.float32) if dtype.name == "bfloat16" else dtype
    peak, total, result = scores[:, :1], np.zeros((), wide), np.zeros((), wide)
    for at in range(0, len(keys), block):
        own = scores[:, at : at + block]
        new = np.maximum(peak, own.max(axis=-1, keepdims=True))
        weights, kept = np.exp(own - new), np.exp((peak - new).astype(wide))
        total = total * kept + one_by_one(weights.astype(wide))[:, None]
        peak, result = new, result * kept + product(weights, values[at : at + block].T).astype(wide)
    return np.asarray(result / total).astype(dtype)
