"""Which bytes of two lanes' outputs differ, and by how much."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ..formats.graph import Array
from ..formats.storage import dtype_name, is_float
from ..processes.wire import raw_bytes
from ..results import OutputDiff, Side

_PICTURE_ROWS, _PICTURE_COLUMNS = 32, 64
_SMALL_BYTES = 2**16  # below this, copying costs less than a NumPy call


def same_layout(first: Array, second: Array) -> bool:
    same_type = first.dtype == second.dtype or first.dtype.kind == second.dtype.kind == "S"
    return same_type and first.shape == second.shape


def same_layouts(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(map(same_layout, first, second))


def identical(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return same_layouts(first, second) and all(map(_same_bytes, first, second))


def _same_bytes(first: Array, second: Array) -> bool:
    if first.dtype.kind == "S":  # their widths may differ
        return bool((first == second).all())
    if first.nbytes < _SMALL_BYTES:
        return first.tobytes() == second.tobytes()
    return bool(np.array_equal(raw_bytes(first), raw_bytes(second)))


def equal_in_value(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Identical but for the signs of zeros and the payloads of NaNs."""
    return len(first) == len(second) and all(
        same_layout(one, other) and bool(((one == other) | ((one != one) & (other != other))).all())
        for one, other in zip(first, second, strict=True)
    )


def distance(first: Sequence[Array], second: Sequence[Array], extreme: bool = False) -> float:
    """Ranks cases by how much they differ, whatever their scale.

    Elements of `first` that are not finite count only if `extreme`.
    """
    if not same_layouts(first, second):
        return math.inf
    return max(
        (_distance(one, other, extreme) for one, other in zip(first, second, strict=True)), default=0.0
    )


def _distance(first: Array, second: Array, extreme: bool) -> float:
    if first.dtype.kind in "Sc" or not first.size:
        return float((first != second).any())
    with np.errstate(all="ignore"):
        wide: Any = np.float64 if first.itemsize > 2 and first.dtype != np.float32 else np.float32
        one, other = first.astype(wide, copy=False), second.astype(wide, copy=False)
        gap = np.abs(one - other)
        if first.dtype.kind in "iub":
            return float(gap.max())
        size = np.abs(one)
        if not np.isfinite(gap).all():
            finite = np.isfinite(one)
            if not np.isfinite(other[finite]).all():
                return math.inf
            if extreme and not equal_in_value([one[~finite]], [other[~finite]]):
                return math.inf
            gap, size = np.where(finite, gap, 0.0), np.where(finite, size, 0.0)
        # Relative to the element, with a floor so that cancellation near zero does not decide.
        return float((gap / (size + 0.01 * float(size.mean(dtype=np.float64)) + 1e-30)).max())


def diff_outputs(
    names: Sequence[str], lanes: tuple[str, str], baseline: Sequence[Array], candidate: Sequence[Array]
) -> tuple[OutputDiff, ...]:
    """One entry for each output that differs."""
    diffs = []
    for index, (first, second) in enumerate(zip_longest(baseline, candidate)):
        name = names[index] if index < len(names) else ""
        if first is None or second is None or not same_layout(first, second):
            diffs.append(OutputDiff(index, name, _side(lanes[0], first), _side(lanes[1], second)))
        elif not identical([first], [second]):
            diffs.append(_diff(index, name, lanes, first, second))
    return tuple(diffs)


def _side(lane: str, array: Array | None, position: int | None = None) -> Side:
    if array is None:
        return Side(lane, "", ())
    if position is None:
        return Side(lane, dtype_name(array), array.shape)
    element = array.reshape(-1)[position : position + 1]
    return Side(lane, dtype_name(array), array.shape, element.tobytes().hex(" "), str(element[0]))


def _diff(index: int, name: str, lanes: tuple[str, str], first: Array, second: Array) -> OutputDiff:
    common = np.promote_types(first.dtype, second.dtype)  # strings may differ in width
    first, second = first.astype(common, copy=False), second.astype(common, copy=False)
    differing = raw_bytes(first) != raw_bytes(second)
    offset = int(differing.argmax())
    position = offset // first.itemsize
    elements = differing.reshape(-1, first.itemsize).any(axis=1)
    one, other = first.reshape(-1)[elements], second.reshape(-1)[elements]
    max_abs = max_ulp = max_steps = None
    if is_float(dtype_name(first)):
        with np.errstate(all="ignore"):
            max_abs = float(np.abs(one.astype(np.float64) - other.astype(np.float64)).max())
        max_ulp = _largest_gap(_in_order(one), _in_order(other))
    elif first.dtype.kind in "iub":
        max_steps = _largest_gap(one, other)
        max_abs = float(max_steps)
    return OutputDiff(
        index,
        name,
        _side(lanes[0], first, position),
        _side(lanes[1], second, position),
        differing.size,
        int(differing.sum()),
        offset,
        tuple(int(at) for at in np.unravel_index(position, first.shape)),
        max_abs,
        max_ulp,
        max_steps,
        _picture(elements.reshape(first.shape)),
    )


def _in_order(floats: Array) -> Array:
    """Integers that count the floats from zero, so that neighbours are 1 apart."""
    bits = floats.view(f"i{floats.itemsize}").astype(np.int64)
    magnitude = bits & (2 ** (8 * floats.itemsize - 1) - 1)
    ordered: Array = np.where(bits < 0, -magnitude, magnitude)
    return ordered


def _largest_gap(first: Array, second: Array) -> int:
    # Unsigned subtraction wraps to the true gap, even from the least int64 to the greatest.
    return int(
        (np.maximum(first, second).astype(np.uint64) - np.minimum(first, second).astype(np.uint64)).max()
    )


def _picture(differs: Array) -> tuple[str, ...]:
    """The first axis longer than 1 runs down and the second across; any others are folded into the cells."""
    sizes = [size for size in differs.shape if size > 1]
    sizes = [1] * (2 - len(sizes)) + sizes
    share = differs.reshape(sizes[0], sizes[1], -1).mean(axis=2)
    for axis, limit in enumerate((_PICTURE_ROWS, _PICTURE_COLUMNS)):
        count = share.shape[axis]
        edges = np.linspace(0, count, min(count, limit) + 1).astype(int)
        widths = np.expand_dims(np.diff(edges), 1 - axis)
        share = np.add.reduceat(share, edges[:-1], axis) / widths
    return tuple("".join(map(str, row)) for row in np.ceil(share * 9).clip(0, 9).astype(int).tolist())
