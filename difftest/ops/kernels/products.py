"""Sums of products: the one bound that dense layers, matrix products and convolutions share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ...formats.graph import Array
from ..arithmetic import FP32, FP64, Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, check_size, keeping_noise, noisy
from .summation import Error, Terms, carried_error, regularity, root_of_squares, sum_error

_SPARSE = 16  # with fewer than one in so many elements set, counting the terms is worth another product
_LARGEST_BYTE_PRODUCT = 255 * 128
# A hybrid sum is short if its worst error is within so many times the root of its squared errors. Only what
# exceeds that is taken for noise, with this margin.
_ROOTS_OF_SHORT_SUM, _NOISE_MARGIN = 3, 1.5
BLOCK = 2**19  # elements of a temporary array, so that it stays in the cache

# Linear in both operands. The last axis of its result runs over the output channels.
Product = Callable[[Array, Array], Array]


@dataclass(frozen=True, eq=False)
class Weights:
    """(stored - zero) * scale, widened a block at a time. `scale` and `zero` have the rank of `stored`."""

    stored: Array
    scale: Array | None = None
    zero: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def swapaxes(self, first: int, second: int) -> Weights:
        scale, zero = (
            part if part is None else part.swapaxes(first, second) for part in (self.scale, self.zero)
        )
        return Weights(self.stored.swapaxes(first, second), scale, zero)

    def real(self, index: tuple[slice, ...] = (), dtype: DTypeLike = np.float64) -> Array:
        def cut(part: Array) -> Array:
            return part[index] if index and part.shape[len(index) - 1] > 1 else part

        block = cut(self.stored).astype(dtype, copy=self.scale is not None or self.zero is not None)
        if self.zero is not None and self.zero.any():
            block -= cut(self.zero).astype(dtype)
        if self.scale is not None:
            block *= cut(self.scale)
        return block

    def first_rows(self, axis: int | None) -> Array:
        """Returns the weights of a few channels, as a sample."""
        return self.stored if axis is None else self.real((*[slice(None)] * axis, slice(0, 8)))

    def blocks(self, axis: int | None, dtype: DTypeLike = np.float64) -> Iterator[Array]:
        if axis is None or math.prod(self.shape) <= BLOCK:
            yield self.real((), dtype)
            return
        count = max(BLOCK * self.shape[axis] // math.prod(self.shape), 1)
        for start in range(0, self.shape[axis], count):
            yield self.real((*[slice(None)] * axis, slice(start, start + count)), dtype)


def matmul(
    x: Array, weights: Weights, bias: Array | None = None, hybrid: bool = False, extra: int = 1
) -> Exact:
    """[..., rows, K] times [..., columns, K]. A `hybrid` kernel quantises each row of `x` to 8 bits."""
    with OPERANDS_MUST_FIT:
        batches = np.broadcast_shapes(x.shape[:-2], weights.shape[:-2])
    check_size((*batches, x.shape[-2], weights.shape[-2]))
    axes = (-1,) if hybrid else None
    return sum_of_products(_rows_by_rows, x, weights, len(weights.shape) - 2, bias, axes, extra=extra)


def scaled_matmul(x: Array, weights: Weights, alpha: float, bias: Array | None, beta: float) -> Exact:
    """alpha * the product + beta * bias. Alpha may be applied to an operand, to each term or to the sum."""
    offset = None if bias is None else bias * beta
    if alpha == 1 and beta == 1:
        return matmul(x, weights, offset)
    early = matmul(x * alpha, weights, offset, extra=3)

    def bound(arithmetic: Arithmetic) -> Array:
        late = matmul(x, weights)
        assert early.bound is not None and late.bound is not None
        # Each scale is rounded, and so is its product, which may also be flushed.
        scaling = (
            2 * arithmetic.unit * (np.abs(late.value * alpha) + (0 if offset is None else np.abs(offset)))
        )
        scaled, magnitudes = np.abs(x * alpha), Weights(np.abs(weights.real()))
        flushed = matmul(np.where(scaled < arithmetic.tiny, scaled, 0), magnitudes).value
        summing = np.maximum(early.bound(arithmetic), abs(alpha) * late.bound(arithmetic))
        return np.asarray(summing + scaling + flushed + 2 * arithmetic.tiny)

    return Exact(
        early.value, keeping_noise(early.bound, bound), overflows=lambda _: ~np.isfinite(early.value)
    )


def _rows_by_rows(x: Array, weights: Array) -> Array:
    with OPERANDS_MUST_FIT:
        product: Array = x @ weights.swapaxes(-1, -2)
    return product


def sum_of_products(
    product: Product,
    x: Array,
    weights: Weights,
    channel_axis: int | None,
    bias: Array | None,
    quantised_over: tuple[int, ...] | None,
    depth: int = 0,
    extra: int = 1,
) -> Exact:
    """The weights may be split along `channel_axis`. `quantised_over`: axes of `x` that share a scale.

    `depth` is the number of products in each sum, if the sums do not run along the last axis of `x`.
    Each product takes `extra` roundings.
    It computes in the type of `x`, which may be float32 where that is exact.
    """

    def against(data: Array, prepare: Callable[[Array], Array]) -> Array:
        parts = [product(data, prepare(block)) for block in weights.blocks(channel_axis, data.dtype)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)

    value = against(x, np.asarray)
    if bias is not None:
        along_rows(np.add, value, bias)

    def error(arithmetic: Arithmetic) -> Error:
        # A sum of magnitudes has no cancellation, so float32 gives it to more digits than a bound needs.
        is_large = value.size * weights.shape[-1] > BLOCK and arithmetic is not FP64
        sizes = np.abs(x, dtype=np.float32 if is_large else np.float64)
        total = against(sizes, np.abs)
        size = root_of_squares(against(np.square(sizes), np.square), total)
        if regular := regularity(x):
            regular *= regularity(weights.first_rows(channel_axis))
        number = depth or np.count_nonzero(x, axis=-1, keepdims=x.ndim > 1)
        if depth and np.count_nonzero(x) < x.size / _SPARSE:
            number = against((x != 0).astype(np.float32), np.ones_like)
        terms = Terms(number, value if bias is None else value - bias, total, size, regular)
        # A hybrid kernel also has two scales, each rounded and applied.
        found = sum_error(terms, arithmetic, extra if quantised_over is None else extra + 4, bias)
        if quantised_over is None:
            return found
        slack = quantisation_error(np.abs(x), quantised_over, arithmetic)
        worst = against(slack, np.abs)
        root = root_of_squares(against(np.square(slack), np.square), worst)
        rounded = carried_error(worst, root, against(slack, np.asarray), np.maximum(terms.lean, regular))
        # The product of the two scales may be subnormal and be flushed, with all that it multiplies.
        flushed = np.minimum(total, (terms.number + 5) * (_LARGEST_BYTE_PRODUCT * FP32.tiny))
        # Beside an outlier, small elements round to zero, which is their worst error. A short sum of
        # them often reaches its worst case, so little of its limit is expected to average out.
        noise = np.fmin(rounded.noise, _NOISE_MARGIN * np.fmax(worst - _ROOTS_OF_SHORT_SUM * root, 0))
        return found.beside(Error(rounded.largest + flushed, noise))

    def overflows(arithmetic: Arithmetic) -> Array:
        """An infinity may become NaN if finite terms overflow, and NaN may vanish if a zero is skipped."""
        odd = ~np.isfinite(value)
        if quantised_over is not None or not odd.any():  # no scale fits an infinity
            return odd
        finite = np.isfinite(x)
        too_large = ~(against(np.where(finite, np.abs(x), 0.0), np.abs) <= arithmetic.largest)
        skippable = against((~finite).astype(np.float32), lambda block: (block == 0).astype(np.float32)) > 0
        return np.asarray(odd & (too_large | skippable))

    return Exact(value, noisy(error), overflows=overflows)


def along_rows(function: np.ufunc, values: Array, per_channel: Array) -> None:
    """In place. NumPy is slow over a short last axis, so the last two are taken as one."""
    if values.ndim > 2 and values.flags.c_contiguous and values.size and 1 < per_channel.size < 128:
        per_channel = per_channel[None].repeat(values.shape[-2], axis=0).reshape(-1)
        values = values.reshape(-1, values.shape[-2] * values.shape[-1])
    with OPERANDS_MUST_FIT:
        function(values, per_channel, out=values)


def quantisation_error(sizes: Array, axes: tuple[int, ...], arithmetic: Arithmetic) -> Array:
    """What rounding to 8 bits on the fly costs each element, given its magnitude.

    Symmetric or not, a step is at most 1/127 of the largest magnitude, and zero is exact. The zero point
    may be taken out again in float32. A scale too small to invert turns everything into zero. The sum
    of stored products may overflow float32 under the data's scale, before the weights' scale brings it back.
    """
    peak = sizes.max(axis=axes, keepdims=True, initial=0)
    half_step = np.where(peak < 256 * arithmetic.tiny, peak, peak / 254)
    terms = sizes.size / max(peak.size, 1)
    fits = peak <= np.finfo(np.float32).max / max(256 * terms, 1)
    return np.where(fits, np.minimum(sizes, half_step) + 8 * min(arithmetic.unit, FP32.unit) * peak, np.inf)
