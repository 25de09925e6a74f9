"""Children that are forked from one launcher, so that Python starts and imports NumPy once for them all.

They are the launcher's children, so each has a pipe that brings its process id and then its exit status.
"""

from __future__ import annotations

import os
import select
import subprocess
import threading
import time
from collections.abc import Sequence

from . import wire


class Launcher:
    """Collects the children's descriptors until `process` is started with them."""

    process: subprocess.Popen[bytes]

    def __init__(self) -> None:
        self.descriptors: list[list[int]] = []  # of each child
        self.running: set[Forked] = set()

    def add(self, descriptors: Sequence[int]) -> Forked:
        ours, theirs = os.pipe()
        self.descriptors.append([theirs, *map(os.dup, descriptors)])
        self.running.add(forked := Forked(self, ours))
        return forked


class Forked:
    """As much of `subprocess.Popen` as `Child` uses."""

    def __init__(self, launcher: Launcher, pipe: int) -> None:
        self.returncode: int | None = None
        self._launcher, self._pipe = launcher, pipe
        self._pid = 0
        self._poller = select.poll()
        self._poller.register(pipe, select.POLLIN)
        self._lock = threading.RLock()

    @property
    def pid(self) -> int:
        with self._lock:
            self._pid = self._pid or self._receive() or self._launcher.process.pid
            return self._pid

    def poll(self, milliseconds: int = 0) -> int | None:
        with self._lock:
            if self.returncode is None and self.pid and self._poller.poll(milliseconds):
                status = self._receive()
                self.returncode = self._launcher.process.wait() if status is None else status
                os.close(self._pipe)
                self._launcher.running.discard(self)
                if not self._launcher.running:
                    self._launcher.process.wait()
            return self.returncode

    def wait(self, timeout: float = float("inf")) -> None:
        end = time.monotonic() + timeout
        while self.poll(10) is None and time.monotonic() < end:
            pass

    def _receive(self) -> int | None:
        """Returns None if the launcher has ended."""
        try:
            return int(wire.receive(self._pipe))
        except EOFError:
            return None
