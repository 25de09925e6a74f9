"""Simplifies cases that have no recipe, such as recorded ones or those of a cut operator.

The result has fewer cases, more zeros and rounder numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import holds_floats
from . import search
from .case import Case
from .expansion import fingerprint

_DIGITS = (1, 2, 4, None)  # how many significant digits a float may keep
_REACHES = (0, 1 / 16)  # of the first guesses
_BLOCKS = 8  # the remaining elements are split into this many blocks, each kept or cleared


def simplest_cases(
    graph: Graph,
    cases: Sequence[Case],
    fails: Callable[[Sequence[Case]], bool],
    calls: int,
    worst: tuple[int, int] | None = None,
) -> Sequence[Case]:
    """Returns the simplest cases found that still fail.

    `fails` must be true of `cases`, and is called at most `calls` times. `worst` is the flat index of the
    wrong element, and the size of its tensor. The inputs at the same place are tried first.
    """
    last = cases[-1]
    tensors = graph.subgraphs[last.subgraph].input_tensors
    # The numbers to minimise: how many earlier cases to keep; then for each input, the end and width of the
    # range to keep; then for each input, the blocks and digits to keep.
    start = [len(cases) - 1]
    start += [number for value in last.inputs for number in (value.size, value.size)]
    start += [number for value in last.inputs for number in (*[1] * _BLOCKS, 3 * holds_floats(value))]

    def simplified(numbers: Sequence[int]) -> Sequence[Case]:
        windows, details = iter(numbers[1:]), iter(numbers[1 + 2 * len(last.inputs) :])
        inputs = tuple(
            _simplified(*pair, windows, details) for pair in zip(last.inputs, tensors, strict=False)
        )
        first, *rest = *cases[len(cases) - 1 - numbers[0] : -1], replace(last, inputs=inputs)
        return [replace(first, fresh=True), *rest]

    verdicts = {(len(cases), fingerprint(last.inputs)): True}

    def still_fails(numbers: list[int]) -> bool:
        simpler = simplified(numbers)
        if (key := (len(simpler), fingerprint(simpler[-1].inputs))) not in verdicts:
            if len(verdicts) > calls:
                raise search.Exhausted
            verdicts[key] = fails(simpler)
        return verdicts[key]

    best = start
    for reach in _REACHES:
        windows = [number for value in last.inputs if worst for number in _window(value, *worst, reach)]
        guess = [start[0], *windows, *start[1 + len(windows) :]]
        if windows and len(verdicts) <= calls and still_fails(guess):
            best = guess
            break
    best = search.minimise(best, still_fails)
    return cases if best == start else simplified(best)


def _window(value: Array, place: int, count: int, reach: float) -> tuple[int, int]:
    """Returns the end and the width of the elements within `reach` of that place, as a share of them all."""
    centre, more = place * value.size // count, int(reach * value.size)
    stop = min(centre + more + 1, value.size)
    return stop, stop - max(centre - more, 0)


def _simplified(value: Array, tensor: Tensor, window: Iterator[int], details: Iterator[int]) -> Array:
    stop, width = next(window), next(window)
    blocks, digits = np.array([next(details) for _ in range(_BLOCKS)], bool), _DIGITS[next(details)]
    zero = int(tensor.quantization.zero_points[0]) if tensor.quantization and value.dtype.kind in "iu" else 0
    if value.dtype.kind == "S" or (
        zero and not np.iinfo(value.dtype).min <= zero <= np.iinfo(value.dtype).max
    ):
        return value
    first, result = max(stop - width, 0), np.full(value.shape, zero, value.dtype)
    kept = np.repeat(blocks, -((first - stop) // _BLOCKS))[: stop - first]
    np.copyto(result.reshape(-1)[first:stop], value.reshape(-1)[first:stop], where=kept)
    return _rounded(result, digits) if digits and holds_floats(value) else result


def _rounded(value: Array, digits: int) -> Array:
    with np.errstate(all="ignore"):
        wide = value.astype(np.float64)
        usable = np.isfinite(wide) & (wide != 0)
        decade = 10.0 ** np.floor(np.log10(np.abs(np.where(usable, wide, 1.0))))
        return np.where(usable, np.round(wide / decade, digits - 1) * decade, wide).astype(value.dtype)
