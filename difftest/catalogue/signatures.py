"""Signatures that entries of several runtimes share. Each works out what the defective kernel computes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..formats.graph import Array
from ..formats.storage import integer_range
from ..ops.tflite.operands import CLAMPS
from .symptom import Symptom

# How a process dies that has written beyond its memory: at once, or when the allocator notices.
DAMAGED_MEMORY = r"SIGSEGV|SIGBUS|malloc|free\(\)|corrupt"

_BILINEAR_ONE = 1024  # the integer kernels' coordinates have ten fractional bits


def dies_while_loading(s: Symptom, signal: str) -> bool:
    failure = s.violation.failure
    return failure is not None and failure.at_load and failure.signal == signal


def segfaults_on_load(s: Symptom) -> bool:
    return dies_while_loading(s, "SIGSEGV")


def has_trailing_constants(s: Symptom) -> bool:
    """A reader fails on any of the model's constants, whichever operator is blamed."""
    constants = (item.constant for item in s.graph.tensors() if item.constant and item.size)
    return s.graph.format != "onnx" and any(s.layout == "trailing" or item.trailing for item in constants)


def stored_limits(s: Symptom) -> tuple[float, float]:
    """Returns the least and the greatest quantised result that the type and the fused activation allow."""
    least, greatest = integer_range(s.result.dtype)
    low, high = CLAMPS.get(s.activation, (-np.inf, None))
    steps = np.rint(np.array([low, np.inf if high is None else high]) / s.scales[-1]) + s.zeros[-1]
    return max(least, steps[0]), min(greatest, steps[1])


def saturates_at_other_end(s: Symptom) -> bool:
    low, high = stored_limits(s)
    return bool(np.all(np.isin(s.wanted, (low, high)) & (s.got == low + high - s.wanted)))


def quotient_saturates(s: Symptom) -> bool | None:
    """A shift count that wraps makes the quotient far too large, though not always enough to saturate."""
    return bool(np.isin(s.got, stored_limits(s)).all()) or None


def ignores_activation(s: Symptom) -> bool | None:
    return s.acts_as(s.with_options(fused_activation_function="NONE"))


def uses_first_scale(s: Symptom) -> bool | None:
    variant = s
    for index in s.operator.operands:
        if (old := s.body.tensors[index].quantization) and s.body.tensors[index].dtype != "int32":
            first = replace(old, scales=old.scales[:1], zero_points=old.zero_points[:1])
            variant = variant.with_tensor(index, quantization=first)
    return s.acts_as(variant)


def is_unwritten(s: Symptom) -> bool | None:
    """New memory holds zeros. Memory that was used before may hold anything, which tells nothing."""
    return bool(np.all(s.got == 0)) or None


def turns_nan_into_number(s: Symptom) -> bool | None:
    """XNNPACK's exponential clamps NaN to an end of its range. Its logarithm reads NaN's bits as a number."""
    if s.name in ("EXP", "XNNExp"):
        return s.gives(0, np.inf)
    return s.gives(127.5 * np.log(2), np.log(1.5) + 128 * np.log(2), np.inf) or None


def exponential_leaves_range(s: Symptom) -> bool:
    """The exponential of the right result is infinite or 0 in its type, and so its logarithm is infinite.

    A subnormal one has few digits, so its logarithm is only near.
    """
    kind = np.finfo(s.dtype)
    overflows = np.isposinf(s.got) & (s.wanted >= np.log(float(kind.max)) - 1)
    is_near = (abs(s.got - s.wanted) < 1) & (s.wanted > np.log(float(kind.smallest_subnormal)) - 1)
    underflows = (np.isneginf(s.got) | is_near) & (s.wanted <= np.log(float(kind.tiny)))
    return bool(np.all(overflows | underflows))


def ignores(*options: str) -> Callable[[Symptom], bool | None]:
    """Returns the signature of a kernel that acts as if the operator did not have these options."""
    return lambda s: s.acts_as(
        s.with_operator(
            options={key: value for key, value in s.operator.options.items() if key not in options}
        )
    )


def ignores_bias(position: int) -> Callable[[Symptom], bool | None]:
    return lambda s: s.acts_as(s.with_operands({position: np.zeros_like(s.values[position])}))


def has_negative_index(s: Symptom) -> bool:
    return bool((s.values[1] < 0).any())


def broadcasts(s: Symptom) -> bool:
    return len({value.shape for value in s.values}) > 1


def reduces_nothing(s: Symptom) -> bool:
    return bool(s.option("noop_with_empty_axes")) and not (s.has(1) and s.values[1].size)


def norms(s: Symptom) -> Array:
    """Returns those of an LpNormalization."""
    return np.asarray(np.linalg.norm(s.real(), s.option("p", 2), s.option("axis", -1), keepdims=True))


def picks_other_equal_elements(s: Symptom) -> bool:
    axis, indices = s.option("axis", -1), s.actual(1)
    if indices.min() < 0 or indices.max() >= s.values[0].shape[axis]:
        return False
    are_distinct = np.diff(np.sort(indices, axis), axis=axis).all()
    return bool(are_distinct and np.array_equal(np.take_along_axis(s.values[0], indices, axis), s.results[0]))


def compares_in_256ths(s: Symptom) -> bool | None:
    """The operands are rescaled to 256ths. A scale from 1 up leaves of an operand only its sign."""

    def rescaled(position: int) -> Array:
        steps = s.values[position].astype(np.float64) - s.zeros[position]
        fraction, exponent = np.frexp(s.scales[position])
        if exponent > 0:
            return np.where(steps < 0, -1.0, 1.0)
        product = np.floor(steps * 256 * fraction + 0.5)
        return np.asarray(_rounded_away(product * 2.0**exponent))

    return s.acts_as(s.with_operands({at: rescaled(at).astype(np.float32) for at in (0, 1)}))


def interpolates_in_1024ths(s: Symptom, extrapolates: bool = False) -> bool | None:
    """Follows the integer RESIZE_BILINEAR, whose lower index may pass the end of a row or of the tensor."""
    x, (batches, height, width, depth) = s.values[0], s.values[0].shape
    rows, columns = (_bilinear_taps(s, axis, extrapolates) for axis in (1, 2))
    pixels, starts = x.reshape(-1, depth).astype(np.int64), np.arange(batches)[:, None, None] * height * width
    total, is_stray = np.zeros(s.results[0].shape), np.zeros(s.results[0].shape, bool)
    for row, row_weight in rows:
        for column, column_weight in columns:
            at, weight = starts + row[:, None] * width + column, np.outer(row_weight, column_weight)
            total += pixels[at.clip(max=len(pixels) - 1)] * weight[..., None]
            is_stray |= ((at >= len(pixels)) & (weight != 0))[..., None]
    predicted = _rounded_away(total / _BILINEAR_ONE**2).astype(np.int64)
    return s.gives_where(~is_stray, predicted)


def _bilinear_taps(s: Symptom, axis: int, extrapolates: bool) -> list[tuple[Array, Array]]:
    """Returns the lower and the upper index of each element along the axis, with their weights."""
    size, count = s.values[0].shape[axis], s.results[0].shape[axis]
    corner = int(s.option("align_corners", False) and count > 1)
    step = (_BILINEAR_ONE * (size - corner) + (count - corner) // 2) // (count - corner)
    at = np.arange(count) * step
    if s.option("half_pixel_centers"):
        at += step // 2 - _BILINEAR_ONE // 2
    lower = np.maximum(at // _BILINEAR_ONE, 0)
    upper = np.minimum(lower + 1 if extrapolates else -(-at // _BILINEAR_ONE), size - 1)
    fraction = at - lower * _BILINEAR_ONE
    return [(lower, _BILINEAR_ONE - fraction), (upper, fraction)]


def window_of_channels(x: Array, axis: int, before: int, after: int) -> Array:
    """Returns the sums of squares over that many channels before and after each; -1 leaves out its own."""
    channels = np.arange(x.shape[axis])
    distance = channels[:, None] - channels
    inside = (-before <= distance) & (distance <= after)
    return np.asarray(np.moveaxis(np.moveaxis(x**2, axis, -1) @ inside, -1, axis))


def read_as(values: Array, dtype: str) -> Array:
    """Returns what a kernel sees that takes the same bytes for elements of a narrower type."""
    narrow = np.ascontiguousarray(values).reshape(-1).view(dtype)
    return narrow[: values.size].reshape(values.shape).astype(values.dtype)


def _rounded_away(values: Array) -> Any:
    return np.copysign(np.floor(np.abs(values) + 0.5), values)


def pools_lowest_value(s: Symptom) -> bool:
    """Whether a window of an integer MaxPool holds only its type's least value."""
    return s.is_integer and bool((s.results[0] == integer_range(s.dtype)[0]).any())


def rounds_to_float32(s: Symptom) -> bool | None:
    return s.gives(s.results[0].astype(np.float32).astype(np.float64))
