"""Non-maximum suppression."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import FP32


def suppress(
    corners: Array, scores: Array, candidates: Array, most: int, threshold: float, slack: Array
) -> list[int]:
    """Returns the boxes that stay, best first, and of equal ones the first.

    `corners` is [boxes, low or high, axis], and `slack` how far each box's may be off. Raises UndefinedError
    where rounding decides whether a box stays.
    """
    if np.isnan(scores).any() or not np.isfinite(corners).all():
        raise UndefinedError("a box or a score is not finite")
    order = np.flatnonzero(candidates)
    order = order[np.argsort(-scores[order], kind="stable")]
    sides = corners[:, 1] - corners[:, 0]
    kept: list[int] = []
    doubtful = np.zeros(len(scores), bool)
    while len(order) and len(kept) < most:
        best, order = int(order[0]), order[1:]
        if doubtful[best]:
            raise UndefinedError("rounding decides whether two boxes overlap too much")
        kept.append(best)
        shared = np.minimum(corners[order, 1], corners[best, 1]) - np.maximum(
            corners[order, 0], corners[best, 0]
        )
        least, most_overlap = (
            _overlap(shared + margin, sides[order] - margin, sides[best] - margin)
            for margin in (side * (slack[order] + slack[best])[:, None] for side in (-1, 1))
        )
        is_equal = (least == most_overlap) & (FP32.round(least) == threshold)  # which is not too much
        doubtful[order] |= (most_overlap * (1 + 16 * FP32.unit) > threshold) & ~is_equal
        order = order[~(least * (1 - 16 * FP32.unit) > threshold)]
    return kept


def _overlap(shared: Array, first: Array, second: Array) -> Array:
    """Returns the intersection over the union, from the lengths of the sides."""
    inner, *areas = (np.maximum(sides, 0).prod(axis=-1) for sides in (shared, first, second))
    union = np.maximum(areas[0] + areas[1] - inner, inner)
    return np.where(inner > 0, inner / union, 0.0)
