"""Which bytes of two lanes' outputs differ, and by how much."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, starmap, zip_longest
from typing import Any

import numpy as np

from ..formats.graph import Array
from ..formats.storage import dtype_name, holds_floats, is_float
from ..processes.wire import raw_bytes
from ..results import OutputDiff, Side

_PICTURE_ROWS, _PICTURE_COLUMNS = 32, 64
_SMALL_BYTES = 2**16  # below this, copying costs less than a NumPy call
_BLOCK = 2**18  # elements


def blocks(*arrays: Array) -> Iterator[tuple[Array, ...]]:
    """Cuts arrays of one size into flat pieces, so that what is computed from them stays small."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _BLOCK):
        yield tuple(array[start : start + _BLOCK] for array in flat)


def same_layout(first: Array, second: Array) -> bool:
    same_type = first.dtype == second.dtype or first.dtype.kind == second.dtype.kind == "S"
    return same_type and first.shape == second.shape


def same_layouts(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return len(first) == len(second) and all(map(same_layout, first, second))


def identical(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return first is second or (same_layouts(first, second) and all(map(_same_bytes, first, second)))


def _same_bytes(first: Array, second: Array) -> bool:
    if first.dtype.kind == "S":  # their widths may differ
        return bool((first == second).all())
    if first.nbytes < _SMALL_BYTES:
        return first.tobytes() == second.tobytes()
    return all(np.array_equal(one, other) for one, other in blocks(raw_bytes(first), raw_bytes(second)))


def equal_in_value(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Identical but for the signs of zeros and the payloads of NaNs."""
    return same_layouts(first, second) and all(
        ((one == other) | ((one != one) & (other != other))).all()
        for pair in zip(first, second, strict=True)
        for one, other in blocks(*pair)
    )


def agree_to(share: float, first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether no float is further from its counterpart than this share of its tensor's mean magnitude.

    Other types must be equal.
    """

    def agree(one: Array, other: Array) -> bool:
        if not holds_floats(one) or not one.size:
            return _same_bytes(one, other)
        with np.errstate(all="ignore"):
            limit = share * sum(np.abs(block).sum(dtype=np.float64) for (block,) in blocks(one)) / one.size
            gaps = (np.abs(ours.astype(np.float64) - theirs).max() for ours, theirs in blocks(one, other))
            return all(gap <= limit < np.inf for gap in gaps)

    return same_layouts(first, second) and all(map(agree, first, second))


def nans_apart(first: Sequence[Array], second: Sequence[Array]) -> bool:
    """Whether some element is NaN on one side and a number on the other."""
    return same_layouts(first, second) and any(
        (np.isnan(one) != np.isnan(other)).any()
        for pair in zip(first, second, strict=True)
        if holds_floats(pair[0])
        for one, other in blocks(*pair)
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
        pairs = (
            (one.astype(wide, copy=False), other.astype(wide, copy=False))
            for one, other in blocks(first, second)
        )
        if first.dtype.kind in "iub":
            return max(float(np.abs(one - other).max()) for one, other in pairs)
        total = sum(
            float(_magnitudes(block.astype(wide, copy=False)).sum(dtype=np.float64))
            for (block,) in blocks(first)
        )
        return max(_relative_gap(*pair, 0.01 * total / first.size, extreme) for pair in pairs)


def _magnitudes(values: Array) -> Array:
    size, finite = np.abs(values), np.isfinite(values)
    return size if finite.all() else np.where(finite, size, 0.0)


def _relative_gap(one: Array, other: Array, floor: float, extreme: bool) -> float:
    """Relative to the element, with a floor so that cancellation near zero does not decide."""
    gap = np.abs(one - other)
    if not np.isfinite(gap).all():
        finite = np.isfinite(one)
        if not np.isfinite(other[finite]).all():
            return math.inf
        if extreme and not equal_in_value([one[~finite]], [other[~finite]]):
            return math.inf
        gap = np.where(finite, gap, 0.0)
    return float((gap / (_magnitudes(one) + floor + 1e-30)).max())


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
    masks, count, gaps, sizes = [], 0, [], []
    for one, other in blocks(first, second):
        differing = raw_bytes(one) != raw_bytes(other)
        count += int(np.count_nonzero(differing))
        masks.append(differing.reshape(-1, first.itemsize).any(axis=1))
        pair = one[masks[-1]], other[masks[-1]]
        if pair[0].size and is_float(dtype_name(first)):
            with np.errstate(all="ignore"):
                sizes.append(np.abs(pair[0].astype(np.float64) - pair[1].astype(np.float64)).max())
            gaps.append(_largest_gap(*map(_in_order, pair)))
        elif pair[0].size and first.dtype.kind in "iub":
            gaps.append(_largest_gap(*pair))
    elements = np.concatenate(masks)
    position = int(elements.argmax())
    sides = [raw_bytes(side.reshape(-1)[position : position + 1]) for side in (first, second)]
    offset = position * first.itemsize + int((sides[0] != sides[1]).argmax())
    max_abs = max_ulp = max_steps = None
    if sizes:
        max_abs, max_ulp = float(np.max(sizes)), max(gaps)
    elif gaps:
        max_steps = max(gaps)
        max_abs = float(max_steps)
    return OutputDiff(
        index,
        name,
        _side(lanes[0], first, position),
        _side(lanes[1], second, position),
        first.nbytes,
        count,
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
    cells = differs.reshape(sizes[0], sizes[1], -1)

    def cuts(count: int, limit: int) -> list[slice]:
        return list(
            starmap(slice, pairwise(np.linspace(0, count, min(count, limit) + 1).astype(int).tolist()))
        )

    columns = cuts(sizes[1], _PICTURE_COLUMNS)
    parts = ((cells[row, column] for column in columns) for row in cuts(sizes[0], _PICTURE_ROWS))
    share = np.array([[np.count_nonzero(part) / part.size for part in row] for row in parts])
    return tuple("".join(map(str, row)) for row in np.ceil(share * 9).clip(0, 9).astype(int).tolist())
