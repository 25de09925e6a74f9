"""How processes talk: small messages through pipes, tensors through a shared file."""

from __future__ import annotations

import mmap
import os
import pickle
import signal
import struct
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..errors import InternalError, room_errno

_LENGTH = struct.Struct("<Q")
_PROGRESS = struct.Struct("<qq")
_MAPPED_BYTES = 2**24
_BLOCK_BYTES = 2**20
_ALIGNMENT = 64
_PROTOCOL = 4  # the other end may be another Python
LARGE_BYTES = 2**23  # of the tensors of one case together, which then get a file of their own
HEADER_BYTES = 64  # the start of a shared buffer holds the worker's progress

TensorRef = tuple[str, tuple[int, ...], int, int]  # a tensor in a shared buffer: dtype, shape, start and end


class FailureKind(str, Enum):  # noqa: UP042  (a worker's Python may be 3.10, which has no StrEnum)
    """Why a request got no result."""

    REFUSED = "refused"  # a clean "I do not support this"
    ERROR = "error"  # a clean error on one case
    CRASH = "crash"
    HANG = "hang"
    MEMORY = "memory"
    INTERNAL = "internal"  # a programming error in difftest's own code
    NOT_RUN = "not-run"  # the lane died on another case


def send(pipe: int, message: Any) -> None:
    body = pickle.dumps(message, _PROTOCOL)
    rest = memoryview(_LENGTH.pack(len(body)) + body)
    while rest:
        rest = rest[os.write(pipe, rest) :]


def receive(pipe: int) -> Any:
    return pickle.loads(_read(pipe, _LENGTH.unpack(_read(pipe, _LENGTH.size))[0]))


def _read(pipe: int, count: int) -> bytearray:
    data = bytearray()
    while len(data) < count:
        piece = os.read(pipe, count - len(data))
        if not piece:
            raise EOFError
        data += piece
    return data


def write_at(descriptor: int, content: memoryview, start: int) -> None:
    end = start + len(content)
    while content:
        content = content[os.pwrite(descriptor, content[: 2**30], end - len(content)) :]


def into_file(arrays: list[NDArray[Any]], folder: str) -> tuple[str, list[TensorRef]]:
    """Moves the arrays to a new file, and returns its path. Each is dropped as soon as it is written."""
    descriptor, path = tempfile.mkstemp(dir=folder)
    refs, end = [], 0
    try:
        arrays.reverse()
        while arrays:
            refs.append(ref_to(array := arrays.pop(), end))
            write_at(descriptor, raw_bytes(array).data, refs[-1][2])
            end = refs[-1][3]
    finally:
        os.close(descriptor)
    return path, refs


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def needs_ml_dtypes(array: NDArray[Any]) -> bool:
    return bool(array.dtype.type.__module__.startswith("ml_dtypes"))


def ref_to(array: NDArray[Any], after: int) -> TensorRef:
    start = after + -after % _ALIGNMENT
    dtype = array.dtype.name if needs_ml_dtypes(array) else array.dtype.str
    return dtype, array.shape, start, start + array.nbytes


class SharedBuffer:
    """A nameless file that two processes use in turns. Each exchange overwrites the last one's tensors.

    Only its start is mapped. The rest is read and written, and so is resident in neither process.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.end = HEADER_BYTES
        self._written = 0  # up to here, the file has its room on the disk
        if not os.fstat(descriptor).st_size:
            self._cut(0)
            os.pwrite(descriptor, bytes(HEADER_BYTES), 0)  # takes the room that the progress needs
        self._memory = memoryview(mmap.mmap(descriptor, _MAPPED_BYTES))

    def _cut(self, end: int) -> None:
        os.ftruncate(self.descriptor, max(end, _MAPPED_BYTES))

    def clear(self) -> None:
        """Also frees the room that large tensors took."""
        if self.end > _MAPPED_BYTES:
            self._cut(0)
        self.end = HEADER_BYTES

    def put(self, array: NDArray[Any]) -> TensorRef:
        ref = ref_to(array, self.end)
        start, self.end = ref[2:]
        if self.end <= self._written:
            self._memory[start : self.end] = raw_bytes(array).data
        else:  # through the mapping, a full disk would be a SIGBUS and not an OSError
            write_at(self.descriptor, raw_bytes(array).data, start)
            self._written = min(self.end, _MAPPED_BYTES)
        return ref

    def get(self, ref: TensorRef) -> NDArray[Any]:
        """Returns a copy, which outlives the next exchange."""
        return as_array(ref, self.read(*ref[2:]))

    def read(self, start: int, end: int) -> bytearray:
        if end <= _MAPPED_BYTES:
            return bytearray(self._memory[start:end])
        content = bytearray(end - start)
        for at in range(0, len(content), _BLOCK_BYTES):
            size = min(_BLOCK_BYTES, len(content) - at)
            memoryview(content)[at : at + size] = os.pread(self.descriptor, size, start + at)
        return content

    def holds(self, ref: TensorRef, content: bytearray) -> bool:
        start, end = ref[2:]
        if end <= _MAPPED_BYTES:
            return content == self._memory[start:end]
        return all(
            content[at - start : at - start + _BLOCK_BYTES]
            == os.pread(self.descriptor, min(_BLOCK_BYTES, end - at), at)
            for at in range(start, end, _BLOCK_BYTES)
        )

    def set_progress(self, ticks: int, case: int) -> None:
        _PROGRESS.pack_into(self._memory, 0, ticks, case)

    def progress(self) -> tuple[int, int]:
        """A count that grows with every load and inference, and the current case's place in its batch."""
        ticks, case = _PROGRESS.unpack_from(self._memory)
        return ticks, case

    def close(self) -> None:
        """Drops the mapping, which holds a descriptor of its own. The progress stays readable."""
        self._memory, self._written = memoryview(bytearray(self._memory[:HEADER_BYTES])), 0


class Channel:
    """A child's end of its connection to the parent."""

    def __init__(self, requests: int, replies: int, buffer: int) -> None:
        self._requests, self._replies = requests, replies
        self.buffer = SharedBuffer(buffer)

    def answer(self, server: object) -> NoReturn:
        """Calls the method of `server` that each request names, until the parent hangs up."""
        while True:
            try:
                method, arguments = receive(self._requests)
            except EOFError:
                os._exit(0)
            send(self._replies, getattr(server, method)(*arguments))


class OwnFailure(NamedTuple):
    """A child's last reply, if an exception ends it."""

    message: str
    errno: int  # if a write found no room, or else 0


def run_child(serve: Callable[[Channel], None], descriptors: Sequence[int]) -> None:
    """A child catches what others' code raises, so an exception that gets this far is difftest's own."""
    try:
        serve(Channel(*descriptors))
    except Exception as error:
        send(descriptors[1], OwnFailure(str(InternalError.of(error)), room_errno(error)))
        os._exit(1)


def as_array(ref: TensorRef, content: bytearray | memoryview) -> NDArray[Any]:
    """Returns a view of `content`, not a copy."""
    if ref[0][0].isalpha():
        import ml_dtypes  # noqa: F401  (teaches NumPy the name)
    return np.ndarray(ref[1], ref[0], content) if content else np.empty(ref[1], ref[0])


def die_with_parent(lifeline: int) -> None:
    """Kills this process group when the parent's end of the pipe closes, however the parent ended."""
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal, so this works while native code holds the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        return

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
