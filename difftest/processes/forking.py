"""Children that are forked, from a launcher or from this process, so that they need not import again."""

from __future__ import annotations

import contextlib
import gc
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence

import psutil

from . import wire

_CLONED_BYTES = 2**28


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
    """A launcher's child, with as much of `subprocess.Popen` as `Child` uses.

    A pipe brings its process id and then its exit status.
    """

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


def can_clone() -> bool:
    """Another thread may hold a lock that would never be released in the fork.

    A fork's memory limit counts this process's pages too, so they must be few.
    """
    own = psutil.Process()
    return sys.platform == "linux" and own.num_threads() == 1 and own.memory_info().rss < _CLONED_BYTES


class Clone:
    """A fork of this process, with as much of `subprocess.Popen` as `Child` uses."""

    def __init__(self, serve: Callable[[wire.Channel], None], descriptors: Sequence[int], log: int) -> None:
        self.returncode: int | None = None
        self.pid = os.fork()
        with contextlib.suppress(OSError):  # in both processes, so that it holds whichever runs first
            os.setpgid(self.pid, self.pid)
        if self.pid:
            return
        try:
            gc.freeze()  # the parent's garbage must not close descriptors or delete files from here
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            os.dup2(log, 1)
            os.dup2(log, 2)
            sys.stdout = sys.stderr = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
            for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {1, 2, *descriptors}:
                os.closerange(descriptor, descriptor + 1)
            wire.die_with_parent(descriptors[0])
            wire.run_child(serve, descriptors[1:])
        finally:
            os._exit(1)

    def poll(self, flags: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            try:
                ended, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # SIGCHLD is ignored
                ended, status = self.pid, 0
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode

    def wait(self, timeout: float | None = None) -> None:
        self.poll(0 if timeout is None else os.WNOHANG)
