"""Operators that may choose among several right results.

Given the lane's own result, each adopts it where it is a right one, and leaves nothing else free. Without
it, the elements that depend on the choice are undefined.
"""

from __future__ import annotations

import numpy as np

from ...formats.graph import Array
from ..exact import Moved
from .reductions import ranking


def any_top_k(x: Array, k: int, largest: bool, in_order: bool, chosen: Array | None) -> tuple[Moved, Moved]:
    """Along the last axis. Any of equal elements may be taken; `chosen` holds the lane's indices."""
    indices = ranking(x, k, largest)
    values = np.take_along_axis(x, indices, -1)
    if chosen is not None and chosen.shape == indices.shape:
        inside = chosen.clip(0, x.shape[-1] - 1)
        taken = np.take_along_axis(x, inside, -1)
        fits = _same(taken, values) if in_order else _same(np.sort(taken), np.sort(values))
        are_distinct = np.diff(np.sort(inside)).all(-1, keepdims=True)
        indices = np.where(fits.all(-1, keepdims=True) & are_distinct, inside, indices)
        return Moved(np.take_along_axis(x, indices, -1)), Moved(indices)
    if not in_order and k > 1:
        return Moved(values, True), Moved(indices, True)
    ranked = np.take_along_axis(x, ranking(x, min(k + 1, x.shape[-1]), largest), -1)
    ties = np.pad(_same(ranked[..., 1:], ranked[..., :-1]), [(0, 0)] * (x.ndim - 1) + [(1, 1)])
    return Moved(values), Moved(indices, ties[..., :k] | ties[..., 1 : k + 1])


def put(x: Array, positions: Array, updates: Array, chosen: Array | None) -> Moved:
    """Writes at flat positions. Any of the updates to one element may be the one that stays."""
    positions, updates = positions.reshape(-1), updates.reshape(-1).astype(x.dtype)
    result = x.flatten()
    result[positions] = updates
    contested = np.zeros(x.size, bool)
    if chosen is not None and chosen.shape == x.shape:
        stayed = _same(chosen.reshape(-1)[positions], updates)
        result[positions[stayed]] = updates[stayed]
    else:
        contested[positions[~_same(result[positions], updates)]] = True
    return Moved(result.reshape(x.shape), contested.reshape(x.shape))


def _same(first: Array, second: Array) -> Array:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))
