"""The determinant of each matrix in a batch."""

from __future__ import annotations

import itertools
import math

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Exact

_LARGEST_EXPANDED = 4  # rows of a matrix that a kernel may expand by cofactors


def determinant(x: Array) -> Exact:
    """By elimination with row exchanges, or for a small matrix by cofactors."""
    size, is_finite = x.shape[-1], np.asarray(np.isfinite(x).all(axis=(-2, -1)))
    x = np.where(is_finite[..., None, None], x, 0.0)
    upper, sign = _eliminated(x)
    pivots = np.diagonal(upper, axis1=-2, axis2=-1)
    value = np.asarray(sign * pivots.prod(axis=-1))
    columns = np.abs(upper).sum(axis=-2)  # no element on the way is larger than its column's sum

    def growth() -> Array:
        return np.asarray(np.maximum(columns, 1).prod(axis=-1))

    def bound(arithmetic: Arithmetic) -> Array:
        # Elimination is exact for a matrix whose elements are each off by `size` roundings of their column.
        # With the columns scaled to 1, that moves no singular value by more than `shift`.
        scales = np.where(columns > 0, columns, 1.0)
        is_scalable = np.isfinite(scales).all(axis=-1, keepdims=True)
        singular = np.linalg.svd(
            np.where(np.expand_dims(is_scalable, -1), x / scales[..., None, :], 0.0), compute_uv=False
        )
        shift = size * size * arithmetic.unit
        error = _growth_of_product(singular, shift) * columns.prod(axis=-1)
        # The pivots may be multiplied, or their logarithms added.
        logarithms = np.abs(np.log(np.where(pivots != 0, np.abs(pivots), 1.0))).sum(axis=-1)
        error += arithmetic.unit * (size + 2 * logarithms) * np.abs(value)
        if size <= _LARGEST_EXPANDED:
            error = np.maximum(error, size * (size + 1) / 2 * arithmetic.unit * _permanent(np.abs(x)))
        return np.asarray(error + size * arithmetic.tiny * growth())

    return Exact(
        value, bound, ~is_finite, overflows=lambda arithmetic: ~(size * growth() <= arithmetic.largest)
    )


def _eliminated(x: Array) -> tuple[Array, Array]:
    """Returns the upper triangles, and the sign of the row exchanges."""
    size, batch = x.shape[-1], x.shape[:-2]
    upper, sign = x.reshape(math.prod(batch), size, size).copy(), np.ones(math.prod(batch))
    each = np.arange(len(upper))
    for step in range(size):
        row = step + np.abs(upper[:, step:, step]).argmax(axis=1)
        upper[each, row], upper[:, step] = upper[:, step].copy(), upper[each, row]
        sign[row != step] *= -1
        pivot = upper[:, step, step, None]
        factors = upper[:, step + 1 :, step] / np.where(pivot != 0, pivot, 1.0)
        upper[:, step + 1 :] -= factors[..., None] * upper[:, step, None]
    return np.triu(upper).reshape(x.shape), sign.reshape(batch)


def _growth_of_product(factors: Array, shift: float) -> Array:
    """prod(factors + shift) - prod(factors), without the cancellation."""
    product, growth = np.ones(factors.shape[:-1]), np.zeros(factors.shape[:-1])
    for factor in np.moveaxis(factors, -1, 0):
        product, growth = product * factor, growth * (factor + shift) + product * shift
    return growth


def _permanent(x: Array) -> Array:
    """The determinant's terms, all added."""
    rows = list(range(x.shape[-1]))
    return np.asarray(sum(x[..., rows, list(order)].prod(axis=-1) for order in itertools.permutations(rows)))
