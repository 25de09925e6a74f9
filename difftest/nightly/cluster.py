"""Checks models on a Dask cluster whose workers share no disk with the caller. See docs/cluster.md."""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import pickle
import pkgutil
import secrets
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from ..errors import UsageError
from ..results import ModelResult, Verdict
from ..runner.job import Job
from . import remote
from .remote_job import Packer, unpack

CONNECT_SECONDS = 10.0
FIRST_WORKER_SECONDS = 15.0
REPLACEMENT_SECONDS = 60.0  # how long to wait for a new worker once every worker has gone
_POLL_SECONDS = 1.0
_TRANSFER_SECONDS = 60.0
_TASKS_PER_THREAD = 2  # one running and one in transfer
_QUEUED_BYTES = 2**28
_INSTALL = "pip install 'model-difftest[dask]'"


def check_on_cluster(jobs: Iterable[Job], address: str) -> Generator[tuple[Job, ModelResult], None, None]:
    """Yields results as they finish, as `check_jobs` does. Raises UsageError if the cluster is unusable."""
    packer = Packer()
    with _quiet(), contextlib.closing(_Cluster(address)) as cluster:
        cluster.require_workers()
        for job in jobs:
            try:
                remote_job = packer.pack(job)
            except OSError as error:
                file = (
                    ""
                    if error.filename in (None, job.path, os.path.abspath(job.path))
                    else f"{error.filename}: "
                )
                yield job, ModelResult(job.path, Verdict.ERROR, file + (error.strerror or str(error)).lower())
                continue
            cluster.submit(job, pickle.dumps(remote_job, protocol=5))
            while cluster.is_full:
                yield from cluster.finished()
        while cluster.running:
            yield from cluster.finished()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences Dask, which logs a traceback for each lost connection. We report that in one line."""
    logger, silence = logging.getLogger("distributed"), logging.CRITICAL + 1
    with contextlib.suppress(ImportError):
        importlib.import_module("distributed")  # import first, because importing sets its log levels
    level = logger.level
    logger.setLevel(silence)
    try:
        yield
    finally:
        logger.setLevel(level)


def _remote_call(function: str, *arguments: Any) -> tuple[Any, ...]:
    """Returns a task that calls a function of `remote` by name.

    The scheduler unpickles each task, and this way it does not need difftest installed.
    """
    names = {"resolve": pkgutil.resolve_name, "arguments": list(arguments)}
    return eval, f"resolve('{remote.__name__}:{function}')(*arguments)", names


class _Cluster:
    def __init__(self, address: str) -> None:
        try:
            self._dask = importlib.import_module("distributed")
        except ImportError:
            raise UsageError(f"--scheduler needs Dask, which is not installed: {_INSTALL}") from None
        if not address.strip():  # Dask would start a cluster of its own
            raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
        self._address = address
        self._name = f"difftest-{secrets.token_hex(8)}"
        self._threads = 0
        self.running: dict[Any, tuple[Job, int]] = {}  # by future: the job and its pickled size
        try:
            self._client = self._dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise self._error(f"not an address such as tcp://HOST:8786: {error}") from None
        except Exception as error:  # any kind of server may be listening at the address
            raise self._error(f"no Dask scheduler answers there: {error or type(error).__name__}") from None

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self._address}: {problem}")

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise self._error("the connection to the scheduler was lost") from None
            raise

    def require_workers(self) -> None:
        self._await_workers(FIRST_WORKER_SECONDS, "the scheduler has no workers")
        with self._talking():
            releases = self._client.run(*_remote_call("release"), on_error="return")
        for worker, release in releases.items():
            if isinstance(release, ImportError | AttributeError):
                raise self._error(f"worker {worker} cannot import difftest ({release}); there, {_INSTALL}")
            if isinstance(release, str) and release != remote.release():
                raise self._error(f"worker {worker} has difftest {release}, not {remote.release()}")

    def _await_workers(self, seconds: float, problem: str) -> None:
        deadline = time.monotonic() + seconds
        while True:
            with self._talking():
                threads = self._client.sync(self._client.scheduler.ncores, callback_timeout=_TRANSFER_SECONDS)
            self._threads = sum(threads.values())
            if self._threads:
                return
            if time.monotonic() > deadline:
                raise self._error(f"{problem}, and none joined within {seconds:g} s")
            time.sleep(_POLL_SECONDS / 5)

    @property
    def is_full(self) -> bool:
        if len(self.running) >= _TASKS_PER_THREAD * self._threads:
            return True
        size = sum(size for _, size in self.running.values())
        return len(self.running) >= self._threads and size >= _QUEUED_BYTES

    def submit(self, job: Job, remote_job: bytes) -> None:
        # The data goes inside the task instead of being scattered, so the scheduler keeps it and can rerun a
        # dead worker's models.
        call = _remote_call("check", self._name, remote.release(), remote_job)
        with self._talking(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(*call, key=f"difftest-{secrets.token_hex(16)}")
        self.running[future] = job, len(remote_job)

    def finished(self) -> Iterator[tuple[Job, ModelResult]]:
        """Waits up to one poll interval, then yields the jobs that have finished, with their results."""
        with self._talking(), self._client.as_current(), contextlib.suppress(TimeoutError):
            self._dask.wait(list(self.running), _POLL_SECONDS, "FIRST_COMPLETED")
        for future in [future for future in self.running if future.done()]:
            job = self.running[future][0]
            if (result := self._result(job, future)) is not None:
                del self.running[future]
                future.release()
                yield job, result
        if self.running:
            self._await_workers(REPLACEMENT_SECONDS, "every worker has gone")

    def _result(self, job: Job, future: Any) -> ModelResult | None:
        if future.status == "error":
            with self._talking():
                error = future.exception()
            if isinstance(error, self._dask.KilledWorker):
                return ModelResult(
                    job.path, Verdict.ERROR, "one Dask worker after another died while it had it"
                )
            advice = f"; there, {_INSTALL}" if isinstance(error, ImportError) else ""
            raise self._error(f"a worker could not run difftest: {error!r}{advice}")
        with self._talking():
            try:
                outcome, answer = future.result(_TRANSFER_SECONDS)
            except TimeoutError:  # its worker has just died, so it is being run again
                return None
        if outcome == "refused":
            raise self._error(f"a worker on {answer}")
        if outcome == "died":
            return ModelResult(job.path, Verdict.ERROR, f"difftest's own process {answer}")
        return unpack(job, pickle.loads(answer))

    def close(self) -> None:
        client = self._client
        with contextlib.suppress(
            Exception
        ):  # the cluster may be gone, and workers also clean up by themselves
            if client.status == "running":
                client.cancel(list(self.running))
                client.run(*_remote_call("end", self._name), on_error="ignore")
        with contextlib.suppress(Exception):
            client.close(CONNECT_SECONDS)
