"""Between element types."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ...formats.storage import PACKED_BITS, integer_range, is_float, numpy_dtype
from ..arithmetic import FP32, Arithmetic
from ..exact import Exact, noise_of, noisy


def cast(x: Array, dtype: str) -> Exact:
    """Floats are truncated to integers, and integers lose their high bits."""
    if dtype == "bool":
        return Exact(x != 0)
    if dtype.startswith("complex"):
        return Exact(x.astype(dtype))
    x = x.real
    if is_float(dtype):
        return Exact(x.astype(np.float64))
    if x.dtype.kind in "iub":
        spare = 8 - PACKED_BITS.get(dtype, 8)  # bits of the byte that holds a narrower type
        return Exact(x.astype(numpy_dtype(dtype)) << spare >> spare)
    low, high = integer_range(dtype)
    whole = np.trunc(x.astype(np.float64))
    fits = (whole >= float(low)) & (whole < float(high + 1))
    return Exact(np.where(fits, whole, 0).astype(numpy_dtype(dtype)), undefined=~fits)


def quantize(x: Array) -> Exact:
    """From floats: a product with the rounded reciprocal scale, then the nearest step.

    Adding a 16-bit zero point in float32 before rounding costs 2^-8 of a step more.
    """
    return Exact(x, lambda arithmetic: 5 * arithmetic.unit * np.abs(x), steps=0.5 + 2**-8, unbiased=True)


def dequantize(real: Array, scale: Array, zero: Array, dtype: str) -> Exact:
    """May be computed as stored * scale - zero * scale, or up to 16 bits from the range's lower end."""
    levels = {"int8": 2**8, "uint8": 2**8, "int16": 2**16, "uint16": 2**16}.get(dtype, 0)

    def bound(arithmetic: Arithmetic) -> Array:
        span = min(arithmetic.unit, FP32.unit) * levels * np.abs(scale)
        return np.asarray(2 * arithmetic.unit * (np.abs(real) + np.abs(zero * scale)) + span)

    return Exact(real, bound)


def quantize_to_integers(x: Array, scale: Array, zero: Array, low: int, high: int) -> Exact:
    """For formats whose quantised tensors are plain integers. Ties go to even.

    The product with the reciprocal scale is taken in float32, so it may cross a tie unless it is exact.
    Up to 16 bits, a kernel may count the steps from the lower end of the range.
    """

    def level(steps: Array) -> Array:
        return np.asarray(np.clip(np.rint(steps) + zero, low, high))

    steps, span = x / scale, high - low if high - low < 2**16 else 0
    value = level(steps)

    def bound(_: Arithmetic) -> Array:
        is_exact = (np.frexp(scale)[0] == 0.5) & (FP32.round(x) == x)
        slack = np.where(is_exact, 0.0, FP32.unit * (5 * np.abs(steps) + 3 * span))
        reach = level(steps + slack) - level(steps - slack)
        return np.asarray(np.nan_to_num(reach + np.floor(FP32.unit * np.abs(value))))

    undefined = ~(FP32.round(value) < 2**31) | ~(scale > 0)  # NaN, or too much for an int32
    levels = np.where(undefined, 0, value).astype(np.int64)
    return Exact(levels, bound, undefined, unrounded=lambda: (np.clip(steps + zero, low, high), zero))


def computed_in(result: Exact, coarse: Arithmetic) -> Exact:
    """A float result that is computed in `coarse`, although its output is finer."""
    inner, magnitude = result.bound, np.abs(result.value)

    def error(arithmetic: Arithmetic) -> tuple[Array, Array | float]:
        used = min(arithmetic, coarse, key=lambda item: item.digits)
        noise = noise_of(inner, used)
        return np.asarray((inner(used) if inner else 0.0) + used.unit * magnitude + used.tiny), noise

    return replace(
        result, bound=noisy(error), overflows=lambda _: np.isfinite(magnitude) & (magnitude > coarse.largest)
    )


def either(result: Exact, other: Exact) -> Exact:
    """`result`, where a kernel that rounds its operands differently may give `other`."""
    first, second = result.value, other.value
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    undefined = result.undefined | other.undefined
    if first.dtype.kind != "f":
        return Exact(first, lambda _: np.where(same, 0.0, np.inf), undefined)

    def bound(arithmetic: Arithmetic) -> Array:
        own, others = (item.bound(arithmetic) if item.bound else 0.0 for item in (result, other))
        shift = np.where(same, 0.0, np.abs(first - second))
        return np.asarray(np.maximum(own, others + shift * (1 + arithmetic.unit)))

    def overflows(arithmetic: Arithmetic) -> Array:
        free = ~same & ~(np.isfinite(first) & np.isfinite(second))
        for item in (result, other):
            free = free | (item.overflows(arithmetic) if item.overflows else False)
        return np.asarray(free)

    return Exact(first, bound, undefined, overflows=overflows)
