"""Weights of a few bits, with a scale for each block. They are unpacked a few rows at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact
from .products import Weights, matmul, quantisation_error


@cache
def _table(bits: int, zero: int, dtype: str) -> Array:
    """Returns each byte's levels as one item, which NumPy copies far faster than a row."""
    levels = (np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)) - zero
    rows = np.ascontiguousarray(levels, dtype)
    return rows.view(f"V{rows[0].nbytes}").reshape(256)


def unpacked(packed: Array, bits: int, zero: int = 0, dtype: DTypeLike = np.float64) -> Array:
    """Along the last axis, low bits first."""
    return _table(bits, zero, np.dtype(dtype).name).take(packed, mode="wrap").view(dtype)


@dataclass(frozen=True, eq=False)
class BlockWeights(Weights):
    """`stored` is [channels, blocks, bytes], and `scale` and `zero` are [channels, blocks, 1]."""

    bits: int = 4
    depth: int = 0  # the last block may be padded beyond it

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.stored), self.depth

    def real(self, index: tuple[slice, ...] = (), dtype: DTypeLike = np.float64) -> Array:
        """Without a zero point, the middle level is zero."""
        assert self.scale is not None
        block = unpacked(self.stored[index], self.bits, 2 ** (self.bits - 1) * (self.zero is None), dtype)
        if self.zero is not None:
            block -= self.zero[index].astype(dtype)
        block *= self.scale[index].astype(dtype)
        return block.reshape(len(block), -1)[:, : self.depth]


def block_matmul(x: Array, weights: BlockWeights, bias: Array | None, rounded_over: int = 0) -> Exact:
    """[rows, K] times the weights. Each run of `rounded_over` activations may be rounded to 8 bits."""
    value = matmul(x, weights, bias).value

    def bound(arithmetic: Arithmetic) -> Array:
        """As for any sum of products, in one pass over the weights. Each is rounded when it is scaled."""
        assert weights.scale is not None
        sizes, roundings = np.abs(x), np.count_nonzero(x, axis=-1, keepdims=True) + 5
        slack = roundings * arithmetic.unit * sizes
        if rounded_over:
            runs = _in_runs(sizes, rounded_over)
            slack += quantisation_error(runs, (-1,), arithmetic).reshape(len(x), -1)[:, : weights.depth]
        rows = np.concatenate([sizes, slack]).astype(np.float32)
        parts = [rows @ np.abs(block, out=block).T for block in weights.blocks(0, np.float32)]
        total, error = np.split(np.concatenate(parts, -1).astype(np.float64), 2)
        # The zero point's share may be taken out of a finished sum.
        blocks, length = weights.stored.shape[1], weights.stored.shape[2] * 8 // weights.bits
        offsets = _in_runs(sizes, length).sum(axis=-1) @ np.abs(weights.scale[..., 0]).T * 2**weights.bits
        offset = 0.0 if bias is None else np.abs(bias)
        error += (
            arithmetic.unit * ((blocks + 4) * offsets + roundings * offset) + 2 * roundings * arithmetic.tiny
        )
        return np.where(total + offset + error <= arithmetic.largest, error, np.inf)

    return Exact(value, bound, overflows=lambda _: ~np.isfinite(value))


def _in_runs(rows: Array, length: int) -> Array:
    padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % length)])
    return padded.reshape(len(rows), padded.shape[1] // length, length)
