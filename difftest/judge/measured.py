"""Remembers stretches that were right, so that equal bytes on another lane are not judged again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import xxhash

from ..cases.case import Case
from ..formats.graph import Array
from ..processes.wire import raw_bytes
from .resolution import Resolution, finest
from .stretches import Measurement, Stretch
from .taps import Outputs


class Measured:
    """Serves the lanes that run one graph under one tolerance."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Measurement, Resolution | None]] = {}

    def once(
        self, stretch: Stretch, cases: Sequence[Case], actual: Outputs, measure: Callable[[], Measurement]
    ) -> Measurement:
        part = stretch.part
        values = [
            *(value for case in cases for value in case.inputs),
            *(at for item in actual for at in item),
        ]
        flags = tuple((case.fresh, case.extreme) for case in cases)
        key = part.subgraph, part.positions, part.inputs, part.outputs, flags, _digest(values)
        if known := self._known.get(key):
            stretch.resolution = finest([stretch.resolution, known[1]])
            return known[0]
        measured = measure()
        if not (measured.violation or measured.rounded):  # those hold tensors, and belong to their lane
            self._known[key] = measured, stretch.resolution
        return measured


def _digest(values: Sequence[Array]) -> bytes:
    digest = xxhash.xxh3_128(repr([(value.dtype, value.shape) for value in values]).encode())
    for value in values:
        digest.update(raw_bytes(value).data)
    return digest.digest()
