"""Weights of a few bits, with a scale for each block. They are unpacked a few rows at a time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from ...formats.graph import Array
from ..arithmetic import FP32, Arithmetic
from ..exact import Exact, Noisy, noisy
from .products import Weights, matmul
from .summation import Error, Terms, regularity, root_of_squares, sum_error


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


def block_matmul(x: Array, weights: BlockWeights, bias: Array | None, is_hybrid: bool = False) -> Exact:
    """[rows, K] times the weights. A hybrid kernel rounds the rows to 8 bits, whole or in blocks."""
    result = matmul(x, weights, bias, is_hybrid, extra=3)  # each weight is rounded when it is scaled
    inner = result.bound
    assert isinstance(inner, Noisy)

    def error(arithmetic: Arithmetic) -> Error:
        """The zero point's share may be taken out of each block's sum, or out of the finished one."""
        assert weights.scale is not None
        length = weights.stored.shape[2] * 8 // weights.bits
        runs = np.pad(x, [(0, 0), (0, -x.shape[1] % length)]).reshape(len(x), weights.stored.shape[1], length)
        sums, offsets = (
            runs.sum(axis=-1),
            weights.scale[..., 0].T.astype(np.float64) * 2 ** (weights.bits - 1),
        )
        total = np.abs(runs).sum(axis=-1) @ np.abs(offsets)
        size = root_of_squares(np.square(runs).sum(axis=-1) @ np.square(offsets), total)
        # That would cancel too much in a half, so kernels that do it sum in float32.
        wide = max(arithmetic, FP32, key=lambda item: item.digits)
        offset = sum_error(Terms(x.shape[1], sums @ offsets, total, size, regularity(x)), wide, extra=3)
        return offset.plus(Error(np.asarray(inner(arithmetic)), np.asarray(inner.noise(arithmetic))))

    return Exact(result.value, noisy(error), overflows=lambda _: ~np.isfinite(result.value))
