"""Keeps large tensors in nameless files, so that they take memory only while they are in use."""

from __future__ import annotations

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from numpy.typing import NDArray

from . import wire

Array = NDArray[Any]

_SEGMENT_BYTES = 2**26  # each mapping holds a file descriptor, so small tensors share one

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


def release() -> None:
    """Drops all spilled tensors from resident memory. They stay valid, and come back as they are read."""
    if not _mappings:
        return
    with _lock:
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


class Store:
    """Takes the tensors of many cases. The first few megabytes stay in memory, and the rest go to files."""

    def __init__(self) -> None:
        self._total = self._end = 0
        self._file: IO[bytes] | None = None
        self._segment = memoryview(b"")

    def keep(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        self._total += sum(array.nbytes for array in arrays)
        return tuple(arrays if self._total < wire.LARGE_BYTES else map(self._written, arrays))

    def _written(self, array: Array) -> Array:
        if self._file is None or wire.ref_to(array, self._end)[3] > len(self._segment):
            self._file = self._new_segment(max(_SEGMENT_BYTES, array.nbytes))
        ref = wire.ref_to(array, self._end)
        start, self._end = ref[2:]
        # Through the mapping, a full disk would be a SIGBUS and not an OSError.
        wire.write_at(self._file.fileno(), wire.raw_bytes(array).data, start)
        return wire.as_array(ref, self._segment[start : self._end])

    def _new_segment(self, size: int) -> IO[bytes]:
        if self._file:
            self._file.close()
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.truncate(size)
        self._segment, self._end = _registered(mmap.mmap(file.fileno(), 0)), 0
        return file


def _registered(mapping: mmap.mmap) -> memoryview:
    with _lock:
        _mappings.add(mapping)
    return memoryview(mapping)


def spilled(arrays: Sequence[Array], folder: Path) -> tuple[Array, ...]:
    return taken(*wire.into_file(list(arrays), str(folder)))


def taken(path: str, refs: Sequence[wire.TensorRef]) -> tuple[Array, ...]:
    """Maps a file of `wire.into_file`, and takes its name away."""
    with open(path, "r+b") as file:
        os.unlink(path)
        content = _registered(mmap.mmap(file.fileno(), 0))
    return tuple(wire.as_array(ref, content[ref[2] : ref[3]]) for ref in refs)
