"""A child process that answers requests, and how it may die."""

from __future__ import annotations

import atexit
import contextlib
import errno
import fcntl
import importlib.util
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import psutil

from ..errors import InternalError, NoRoomError, explaining_no_room, probe_room
from . import wire
from .forking import Clone, Forked, Launcher, can_clone
from .logs import excerpt, plain_lines
from .wire import FailureKind

_PACKAGES = ("difftest", "difftest_interpreters")
_POLL_MILLISECONDS = 50
_LOG_TAIL_BYTES, _LOG_LINES = 2**16, 24
_LOG_LIMIT_BYTES = 2**26
_STOPPED = "stopped, since "

# Telemetry is switched off here, not in the backend, since a user's script may import the runtime too.
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}
# Lanes run side by side, and a sum split over threads may change its order from run to run.
_SINGLE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


@dataclass(eq=False)
class Death(Exception):
    kind: FailureKind
    cause: str  # completes "the lane ..."
    log: str
    signal: str | None = None
    case: int = 0  # the place in its batch of the case that was running

    def raise_if_own(self) -> None:
        """Raises InternalError if difftest's own code ended the child."""
        if self.kind is FailureKind.INTERNAL:
            raise InternalError(self.cause.removeprefix(_STOPPED)) from None


@dataclass(frozen=True)
class Limits:
    seconds: float = float("inf")  # without progress
    memory_bytes: float = float("inf")


def _package_folder(name: str) -> str:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.origin is not None
    return os.path.dirname(spec.origin)


def without_our_packages(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables for another Python, less those that would give it this one's packages."""
    return {name: value for name, value in environment.items() if name not in ("PYTHONPATH", "PYTHONHOME")}


def _boot(
    module: str,
    scratch: Path,
    descriptors: Sequence[Sequence[int]],
    log: int,
    python: str = sys.executable,
    packages: Sequence[str] = _PACKAGES,
    environment: Mapping[str, str] = {},
) -> subprocess.Popen[bytes]:
    inherited = os.environ if python == sys.executable else without_our_packages(os.environ)
    return subprocess.Popen(
        [
            python,
            str(Path(__file__).with_name("boot.py")),
            module,
            *(",".join(map(str, own)) for own in descriptors),
            *(f"{name}={_package_folder(name)}" for name in packages),
        ],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=[descriptor for own in descriptors for descriptor in own],
        start_new_session=True,
        env={**_SINGLE_THREAD, **inherited, **_ENVIRONMENT, "TMPDIR": str(scratch), **environment},
    )


class Child:
    """Runs `module.serve` in a process group of its own, which Ctrl-C does not reach and `kill` ends."""

    @explaining_no_room()
    def __init__(
        self,
        module: str,
        scratch: Path,
        python: str = sys.executable,
        packages: Sequence[str] = _PACKAGES,
        environment: Mapping[str, str] = {},
        launcher: Launcher | None = None,
        clones: bool = False,
    ) -> None:
        self.watch: Callable[[], None] = lambda: None  # may raise, to end the wait for a reply
        self._killed = False
        self._files = contextlib.ExitStack()
        self._log = self._files.enter_context(tempfile.TemporaryFile(dir=scratch)).fileno()  # noqa: SIM115
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self.buffer = wire.SharedBuffer(self._own(_nameless_file(scratch)))
        self._files.callback(self.buffer.close)
        lifeline, requests, replies = os.pipe(), os.pipe(), os.pipe()
        self._own(lifeline[1])
        self._requests, self._replies = self._own(requests[1]), self._own(replies[0])
        theirs = (lifeline[0], requests[0], replies[1])
        passed = (*theirs, self.buffer.descriptor)
        try:
            if launcher:
                self._process: subprocess.Popen[bytes] | Forked | Clone = launcher.add((self._log, *passed))
            elif clones and can_clone():
                self._process = Clone(sys.modules[module].serve, passed, self._log)
            else:
                self._process = _boot(module, scratch, [passed], self._log, python, packages, environment)
        except BaseException:
            self._files.close()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        self._poller = select.poll()
        self._poller.register(self._replies, select.POLLIN)

    @classmethod
    def several(cls, module: str, scratch: Path, count: int, imports: Sequence[str] = ()) -> list[Child]:
        """Starts children of this Python, which import NumPy and `imports` once for all.

        Forking after NumPy's import is safe only on Linux.
        """
        if count < 2 or sys.platform != "linux":
            return [cls(module, scratch) for _ in range(count)]
        launcher = Launcher()
        try:
            children = [cls(module, scratch, launcher=launcher) for _ in range(count)]
            launcher.process = _boot(
                ",".join([module, *imports]), scratch, launcher.descriptors, children[0]._log
            )
        finally:
            for descriptor in chain(*launcher.descriptors):
                os.close(descriptor)
        return children

    def _own(self, descriptor: int) -> int:
        self._files.callback(os.close, descriptor)
        return descriptor

    def call(self, limits: Limits, method: str, *arguments: Any) -> Any:
        self.request(method, *arguments)
        return self.reply(limits)

    def request(self, method: str, *arguments: Any) -> None:
        os.ftruncate(self._log, 0)
        with contextlib.suppress(BrokenPipeError):  # `reply` finds out why
            wire.send(self._requests, (method, arguments))

    def reply(self, limits: Limits) -> Any:
        progress, since = self.buffer.progress(), time.monotonic()
        while not self._poller.poll(_POLL_MILLISECONDS):
            if self._process.poll() is not None:  # its own children may hold the pipe open
                raise self._ended()
            self.watch()
            if (latest := self.buffer.progress()) != progress:
                progress, since = latest, time.monotonic()
            elif time.monotonic() - since > limits.seconds:
                raise self._stopped(FailureKind.HANG, f"hung: no answer within {limits.seconds:g} s")
            if self.memory() > limits.memory_bytes:
                raise self._stopped(
                    FailureKind.MEMORY, f"went past the memory limit of {limits.memory_bytes / 2**20:.0f} MB"
                )
            if os.fstat(self._log).st_size > _LOG_LIMIT_BYTES:
                tail = self.log()
                os.ftruncate(self._log, 0)
                os.write(self._log, tail.encode())
        try:
            answer = wire.receive(self._replies)
        except EOFError:
            raise self._ended() from None
        if isinstance(answer, wire.OwnFailure):
            death = self._stopped(FailureKind.INTERNAL, _STOPPED + answer.message)
            raise _unless_full(death, answer.errno)
        return answer

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def memory(self) -> int:
        """Returns its resident bytes."""
        try:
            return int(psutil.Process(self._process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def log(self) -> str:
        """Returns an excerpt of what it has printed since the last request."""
        start = max(0, os.fstat(self._log).st_size - _LOG_TAIL_BYTES)
        text = os.pread(self._log, _LOG_TAIL_BYTES, start).decode(errors="replace")
        return "\n".join(excerpt(plain_lines(text), _LOG_LINES))

    def _stopped(self, kind: FailureKind, cause: str) -> Death:
        self.kill_with_descendants()
        return Death(kind, cause, self.log(), case=self.buffer.progress()[1])

    def _ended(self) -> Death | NoRoomError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        death = self._stopped(FailureKind.CRASH, "")
        status = self._process.returncode or 0
        if status >= 0:
            death.cause = f"exited with status {status}"
        else:
            death.signal = next(
                (item.name for item in signal.Signals if item == -status), f"signal {-status}"
            )
            death.cause = f"died of {death.signal}"
        return _unless_full(death, errno.EFBIG if status == -signal.SIGXFSZ else 0)

    def interrupt(self) -> None:
        """Passes Ctrl-C on."""
        if not self.has_ended:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, signal.SIGINT)

    def kill(self) -> None:
        """Safe from any thread; a `call` in progress then raises Death."""
        if not self._killed:  # later, its number may be another process's
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._killed = True
        self._process.wait()

    def kill_with_descendants(self) -> None:
        """Also kills descendants in process groups of their own, and waits until they are gone."""
        descendants = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                descendants = psutil.Process(self._process.pid).children(recursive=True)
        self.kill()
        for descendant in descendants:
            with contextlib.suppress(psutil.Error):
                descendant.kill()
                while descendant.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.001)

    def close(self) -> None:
        self.kill_with_descendants()
        self._files.close()


def _unless_full(death: Death, number: int) -> Death | NoRoomError:
    """A child that ends while the temporary folder is full is not to blame."""
    number = number or probe_room()
    return NoRoomError.of(number) if number else death


def _nameless_file(scratch: Path) -> int:
    if hasattr(os, "memfd_create"):  # conda-forge's Python lacks it on Linux too
        return os.memfd_create("difftest")
    with tempfile.TemporaryFile(dir=scratch) as file:
        return os.dup(file.fileno())


class Service:
    """A child that is started when first needed and kept for later requests, from any thread."""

    def __init__(self, module: str, environment: Mapping[str, str] = {}, clones: bool = False) -> None:
        """If it `clones`, the child is a fork of this process where that is safe."""
        self._module, self._environment, self._clones = module, environment, clones
        self._forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self.child: Child | None = None

    @contextlib.contextmanager
    def reserved(self) -> Iterator[Child]:
        with self._lock:
            if self.child is None or self.child.has_ended:
                self.close()
                scratch = Path(tempfile.gettempdir())
                self.child = Child(self._module, scratch, environment=self._environment, clones=self._clones)
            try:
                yield self.child
            except BaseException:  # also Ctrl-C, which may leave it in the middle of a request
                self.close()
                raise

    def release(self) -> None:
        """Ends the child once no request is under way."""
        with self._lock:
            self.close()

    def close(self) -> None:
        child, self.child = self.child, None
        if child:
            child.close()
