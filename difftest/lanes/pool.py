"""The lanes of one run, and the scratch folder that they share."""

from __future__ import annotations

import contextlib
import resource
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Self, TypeVar

from ..atomic import locked
from ..deadline import Deadline
from ..errors import UsageError
from .discovery import BackendSpec
from .folder_marks import is_ours, mark_as_ours
from .lane import Lane

T = TypeVar("T")
U = TypeVar("U")

_PREFIX = "difftest-run-"
_LOCK = ".lock"
_SIGNAL_SECONDS = 0.2
_WANTED_FILES, _OWN_FILES, _FILES_PER_WORKER = 8192, 48, 14  # a worker takes that many while it starts


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a temporary folder, and first removes those that killed runs have left.

    Its mark proves that difftest made it, and its lock that the run is still alive.
    """
    for other in filter(is_ours, Path(tempfile.gettempdir()).glob(_PREFIX + "*")):
        with contextlib.suppress(OSError, UsageError), locked(other / _LOCK, _refuse_to_wait):
            shutil.rmtree(other)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        with locked(folder / _LOCK):
            mark_as_ours(folder)  # only once it is locked, or another run could take it for abandoned
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _refuse_to_wait() -> None:
    raise BlockingIOError


def _open_file_limit() -> int:
    """Raises it first, as far as is allowed. macOS starts with 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Pool:
    """Keeps workers alive from one model to the next, and lets at most `jobs` of them work at once."""

    def __init__(self, scratch: Path, jobs: int) -> None:
        self.scratch = scratch
        self.jobs = jobs
        self.deadline = Deadline()
        self._tasks: list[Future[Any]] = []  # all that may be unfinished
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._most_workers = max(
            2, (_open_file_limit() - _OWN_FILES - _FILES_PER_WORKER * jobs) // _FILES_PER_WORKER
        )
        self._threads = ThreadPoolExecutor(jobs, "difftest-lane")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for lane in self._lanes.values():
            lane.abort()
        self._threads.shutdown(cancel_futures=True)
        self.retire()

    @contextlib.contextmanager
    def bounded_by(self, deadline: Deadline) -> Iterator[None]:
        """Gives every lane the deadline for the length of the block."""
        self._share(deadline)
        try:
            yield
        finally:
            self._share(Deadline())

    def _share(self, deadline: Deadline) -> None:
        self.deadline = deadline
        for lane in self._lanes.values():
            lane.deadline = deadline

    def retire(self) -> None:
        """Ends the present workers."""
        for lane in self._lanes.values():
            lane.retire()

    def lane(self, backend: BackendSpec, path: str, label: str = "") -> Lane:
        known = self._lanes.get((backend.name, label or path))
        if known is not None and known.backend == backend:
            return known
        if known is not None:
            known.retire()
        self._lanes[backend.name, label or path] = lane = Lane(backend, path, self.scratch, label)
        lane.deadline = self.deadline
        lane.is_transient = list(self._lanes).index((backend.name, label or path)) >= self._most_workers
        return lane

    def start(self, function: Callable[[T], U], items: Iterable[T]) -> list[Future[U]]:
        futures = [self._threads.submit(function, item) for item in items]
        self._tasks = [task for task in self._tasks if not task.done()] + futures
        return futures

    def wait(self, futures: Iterable[Future[Any]] | None = None) -> None:
        """Waits for these tasks, or for all. Ctrl-C ends them first, so that their lanes are free again."""
        try:
            for future in self._tasks if futures is None else futures:
                while not future.done():  # a signal that reaches another thread does not end a wait
                    wait([future], _SIGNAL_SECONDS)
        except KeyboardInterrupt as interrupt:
            self.deadline.stop(interrupt)
            self.wait()
            raise

    def map(self, function: Callable[[T], U], items: Iterable[T]) -> list[U]:
        futures = self.start(function, items)
        self.wait(futures)
        return [future.result() for future in futures]
