"""Weights of a few bits, with a scale for each block. They are unpacked a few rows at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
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

    @property
    def is_dense(self) -> bool:
        return True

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
    result = matmul(x, weights, bias)

    def bound(arithmetic: Arithmetic) -> Array:
        assert result.bound is not None and weights.scale is not None
        sizes = np.abs(x)
        # The scale is applied, and perhaps the zero point's share is taken out of a finished sum.
        slack = 4 * arithmetic.unit * sizes
        if rounded_over:
            padded = np.pad(sizes, [(0, 0), (0, -weights.depth % rounded_over)])
            runs = padded.reshape(len(x), padded.shape[1] // rounded_over, rounded_over)
            slack += quantisation_error(runs, (-1,), arithmetic).reshape(padded.shape)[:, : weights.depth]
        narrow = slack.astype(np.float32)
        moved = np.concatenate(
            [narrow @ np.abs(block, out=block).T for block in weights.blocks(0, np.float32)], -1
        )
        blocks, length = weights.stored.shape[1], weights.stored.shape[2] * 8 // weights.bits
        by_block = np.pad(sizes, [(0, 0), (0, blocks * length - weights.depth)]).reshape(
            len(x), blocks, length
        )
        offsets = by_block.sum(axis=-1) @ np.abs(weights.scale[..., 0]).T * 2**weights.bits
        return np.asarray(result.bound(arithmetic) + moved + (blocks + 4) * arithmetic.unit * offsets)

    return replace(result, bound=bound, overflows=lambda _: ~np.isfinite(result.value))
