"""Sees outputs change after they were returned. Reproducers carry this source, so it needs only NumPy."""

from __future__ import annotations

import gc
import sys
import weakref
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

INPUT_FREED = "once an input is freed"
LATER_RUN = "in a later run"
SESSION_ENDED = "when its session ends"
Change = tuple[int, str]  # an output's position, and when it changed

_KEPT_RUNS = 8
_CLOSELY_WATCHED = 128  # runs. A ring of buffers shows by then, so later ones keep only the last outputs.
_KEPT_BYTES = 2**20  # in all. The last run's outputs may have more.
_LARGEST_KEPT = 2**24  # bytes of one output


class _Kept(NamedTuple):
    run: int
    position: int
    value: NDArray[Any]
    checksum: int
    is_lasting: bool  # it belongs to the caller for good
    inputs: list[tuple[weakref.ref[NDArray[Any]], Any]]  # those that it points into, each with its bytearray


class OutputWatch:
    """Keeps the latest outputs of one model, as the very arrays that the runtime returned.

    An output must last if the backend `hands_over` all, or if it owns its data and nobody else holds it. Any
    other may lie in a buffer that is used again, but not in an input that it does not keep alive.
    """

    def __init__(self, hands_over: bool) -> None:
        self._hands_over = hands_over
        self._kept: list[_Kept] = []
        self._runs = 0

    def keep(self, outputs: list[NDArray[Any]], inputs: Sequence[NDArray[Any]]) -> None:
        """Each input is an array on a bytearray. The caller holds the outputs only in this list."""
        self._runs += 1
        unshared = _holders([np.empty(0)], 0)
        for position in range(len(outputs)):
            is_lasting = _holders(outputs, position) == unshared and outputs[position].flags.owndata
            self._keep(position, outputs[position], inputs, self._hands_over or is_lasting)

    def _keep(
        self, position: int, value: NDArray[Any], inputs: Sequence[NDArray[Any]], is_lasting: bool
    ) -> None:
        borrowed = [
            (weakref.ref(item), item.base)
            for item in inputs
            if np.may_share_memory(value, item) and value is not item and value.base is not item
        ]
        if borrowed or (is_lasting and value.nbytes <= _LARGEST_KEPT):
            self._kept.append(_Kept(self._runs, position, value, _checksum(value), is_lasting, borrowed))

    def change(self, when: str) -> Change | None:
        """Returns an output that has changed since the last call. The caller no longer holds any input."""
        found = next(filter(None, (_change(item, when) for item in self._kept)), None)
        kept, size, runs = [], 0, _KEPT_RUNS if self._runs <= _CLOSELY_WATCHED else 1
        for item in () if found else reversed(self._kept):
            size += item.value.nbytes
            is_recent = item.run > self._runs - (runs if size <= _KEPT_BYTES else 1)
            if item.is_lasting and is_recent:
                kept.append(item)
        self._kept = kept[::-1]
        return found


def describe_change(change: Change) -> str:
    return f"output {change[0]} changes {change[1]}"


def _holders(values: list[NDArray[Any]], position: int) -> int:
    return sys.getrefcount(values[position])


def _change(kept: _Kept, when: str) -> Change | None:
    if kept.inputs and any(reference() is not None for reference, _ in kept.inputs):
        gc.collect()
    for reference, content in kept.inputs:
        if reference() is None:  # its memory would be free now, and another owner may write anything there
            memory = np.frombuffer(content, np.uint8)
            np.invert(memory, out=memory)
            when = INPUT_FREED
    return None if _checksum(kept.value) == kept.checksum else (kept.position, when)


def _checksum(value: NDArray[Any]) -> int:
    return zlib.crc32(value.tobytes())
