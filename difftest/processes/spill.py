"""Keeps large tensors in nameless files, so that they take memory only while they are in use."""

from __future__ import annotations

import mmap
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakSet

from numpy.typing import NDArray

from . import wire

Array = NDArray[Any]

LARGE_BYTES = 2**23  # of the tensors of one case together

_mappings: WeakSet[mmap.mmap] = WeakSet()
_lock = threading.Lock()


def release() -> None:
    """Drops all spilled tensors from resident memory. They stay valid, and come back as they are read."""
    if not _mappings:
        return
    with _lock:
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


def spilled(arrays: Sequence[Array], folder: Path) -> tuple[Array, ...]:
    refs, end = [], 0
    for array in arrays:
        refs.append(wire.ref_to(array, end))
        end = refs[-1][3]
    pieces = ((ref[2], wire.raw_bytes(array).data) for ref, array in zip(refs, arrays, strict=True))
    return _mapped(refs, pieces, folder)


def taken(buffer: wire.SharedBuffer, refs: Sequence[wire.TensorRef], folder: Path) -> tuple[Array, ...]:
    """Moves the last tensors out of a shared buffer."""
    if not refs or refs[-1][3] - refs[0][2] < LARGE_BYTES:
        return tuple(map(buffer.get, refs))
    return _mapped(refs, buffer.drain(refs[0][2], refs[-1][3]), folder)


def _mapped(
    refs: Sequence[wire.TensorRef], pieces: Iterable[tuple[int, bytes | memoryview]], folder: Path
) -> tuple[Array, ...]:
    first = refs[0][2]
    with tempfile.TemporaryFile(dir=folder) as file:
        for offset, piece in pieces:
            file.seek(offset - first)
            file.write(piece)
        file.flush()
        mapping = mmap.mmap(file.fileno(), 0)
    with _lock:
        _mappings.add(mapping)
    return tuple(wire.as_array(ref, memoryview(mapping)[ref[2] - first : ref[3] - first]) for ref in refs)
