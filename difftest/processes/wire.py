"""How processes talk: small messages through pipes, tensors through a shared file."""

from __future__ import annotations

import mmap
import os
import pickle
import signal
import struct
import sys
import threading
from enum import Enum
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

_LENGTH = struct.Struct("<Q")
_PROGRESS = struct.Struct("<qq")
_FIRST_BYTES = 2**16
_PROTOCOL = 4  # the other end may be another Python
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


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def needs_ml_dtypes(array: NDArray[Any]) -> bool:
    return bool(array.dtype.type.__module__.startswith("ml_dtypes"))


class SharedBuffer:
    """A nameless file that both processes map. Each exchange overwrites the last one's tensors."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.end = HEADER_BYTES
        self._memory = memoryview(b"")
        self._reach(_FIRST_BYTES)

    def _reach(self, end: int) -> None:
        """The two processes take turns, so neither shortens what the other has just made longer."""
        size = os.fstat(self.descriptor).st_size
        if size < end:
            os.ftruncate(self.descriptor, size := 2 * end)
        self._memory = memoryview(mmap.mmap(self.descriptor, size))

    def put(self, array: NDArray[Any]) -> TensorRef:
        start = self.end
        self.end += array.nbytes
        if self.end > len(self._memory):
            self._reach(self.end)
        self._memory[start : self.end] = raw_bytes(array).data
        return array.dtype.name if needs_ml_dtypes(array) else array.dtype.str, array.shape, start, self.end

    def get(self, ref: TensorRef) -> NDArray[Any]:
        """Returns a copy, which outlives the next exchange."""
        return as_array(ref, bytearray(self.bytes_of(ref)))

    def bytes_of(self, ref: TensorRef) -> memoryview:
        if ref[3] > len(self._memory):
            self._reach(ref[3])
        return self._memory[ref[2] : ref[3]]

    def set_progress(self, ticks: int, case: int) -> None:
        _PROGRESS.pack_into(self._memory, 0, ticks, case)

    def progress(self) -> tuple[int, int]:
        """A count that grows with every load and inference, and the current case's place in its batch."""
        ticks, case = _PROGRESS.unpack_from(self._memory)
        return ticks, case

    def close(self) -> None:
        """Drops the mapping, which holds a descriptor of its own. The progress stays readable."""
        self._memory = memoryview(bytearray(self._memory[:HEADER_BYTES]))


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


def as_array(ref: TensorRef, content: bytearray) -> NDArray[Any]:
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
