"""Checks many models: in this process, or spread over several that each have their own lanes."""

from __future__ import annotations

import contextlib
import math
import queue
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from ..deadline import Deadline
from ..errors import (
    InternalError,
    ModelError,
    NoRoomError,
    UnsupportedError,
    UsageError,
    explaining_no_room,
    without_numpy_warnings,
)
from ..formats.files import apparent_format
from ..formats.model import open_model
from ..judge.lane_pairs import LanePairs, lanes_reading
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.table import table_of
from ..processes import wire
from ..processes.child import Child, Death, Limits
from ..results import ModelResult, Verdict
from .job import Job, Observer

Unfinished = Callable[[ModelResult], None]

_SAVING_SECONDS = 20.0  # that another process gets after Ctrl-C, to save its reproducers
_UNOBSERVED = Observer()


def check_jobs(
    jobs: Iterable[Job],
    count: int,
    cores: int,
    scratch: Path,
    observer: Observer = _UNOBSERVED,
    unfinished: Unfinished | None = None,
) -> Generator[tuple[Job, ModelResult], None, None]:
    """Yields results as they finish. `count` is how many jobs there are.

    On Ctrl-C, `unfinished` is given what is known of each model under way.
    """
    checkers = min(count, cores)
    if checkers > 1:
        yield from _in_processes(jobs, checkers, cores // checkers, scratch, unfinished)
        return
    with Pool(scratch, cores) as pool:
        for job in jobs:
            yield job, check_guarded(job, pool, observer, unfinished)


def check_guarded(
    job: Job, pool: Pool, observer: Observer = _UNOBSERVED, unfinished: Unfinished | None = None
) -> ModelResult:
    """Turns any exception into the verdict `error`, so that the other models are still checked."""
    deadline = Deadline(job.options.budget or math.inf, observer.working)
    try:
        with pool.bounded_by(deadline), explaining_no_room(), without_numpy_warnings():
            result = replace(_check_model(job, pool, observer), seconds=deadline.elapsed)
    except Exception as error:
        reason = str(error if isinstance(error, NoRoomError) else InternalError.of(error))
        if isinstance(error, OSError):
            reason = f"it could not be checked: {(error.strerror or str(error)).lower()}"
        pool.retire()
        result = ModelResult(job.path, Verdict.ERROR, reason)
    if deadline.interrupt:
        if unfinished:
            _tell(unfinished, result)
        raise deadline.interrupt
    return result


def _tell(unfinished: Unfinished, result: ModelResult) -> None:
    with contextlib.suppress(OSError):  # the same signal may have ended the reader of our output
        unfinished(result)


def _check_model(job: Job, pool: Pool, observer: Observer) -> ModelResult:
    if format := apparent_format(job.path):  # the workers start while the model is read
        Lane.spawn_all(lanes_reading(format, job.backends, job.options, pool), format)
    try:
        model = open_model(job.path, job.options.ptd, job.options.memory_limit)
    except ModelError as error:
        return ModelResult(job.path, Verdict.ERROR, str(error))
    facts = ModelResult(
        job.path,
        Verdict.ERROR,
        "",
        model.graph.format,
        model.sha256(),
        job.options.values,
        bounds=dict(job.options.bounds),
    )
    try:
        with pool.deadline.keeping_results():
            lanes = LanePairs(job.backends, job.options, model, pool)
            Lane.spawn_all(reading := lanes_reading(model.graph.format, job.backends, job.options, pool))
            from .model import ModelCheck  # with Hypothesis and the judge, while the workers start

            table_of(model.graph.format)  # so that the clones need not import its operators
            for lane in reading:
                lane.clone()
            return ModelCheck(job, facts, lanes, pool).run(observer)
    except UnsupportedError as error:
        return replace(
            facts, verdict=Verdict.UNSUPPORTED, reason=str(error), gaps=(f"it was not run: {error}",)
        )
    except (UsageError, ModelError) as error:
        return replace(facts, reason=str(error))
    reason = f"{pool.deadline.reason} before any case had run"
    return replace(facts, verdict=Verdict.UNDECIDED, reason=reason, gaps=(reason,))


def _in_processes(
    jobs: Iterable[Job], checkers: int, cores: int, scratch: Path, unfinished: Unfinished | None
) -> Iterator[tuple[Job, ModelResult]]:
    children: list[Child] = []
    idle: queue.SimpleQueue[Child] = queue.SimpleQueue()

    def add_child() -> None:
        children.append(Child(__name__, scratch, sys.executable))
        idle.put(children[-1])

    def check(job: Job) -> ModelResult | Death:
        child = idle.get()
        try:
            result: ModelResult = child.call(Limits(), "check", job, scratch, cores, sys.path)
        except Death as death:
            return death
        idle.put(child)
        return result

    def finished() -> Iterator[tuple[Job, ModelResult]]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            job, result = running.pop(future), future.result()
            if isinstance(result, Death):
                add_child()
                result = ModelResult(job.path, Verdict.ERROR, f"difftest's own process {result.cause}")
            yield job, result

    running: dict[Future[ModelResult | Death], Job] = {}
    threads = ThreadPoolExecutor(checkers, "difftest-checker")
    try:
        for _ in range(checkers):
            add_child()
        for job in jobs:
            if len(running) == checkers:
                yield from finished()
            running[threads.submit(check, job)] = job
        while running:
            yield from finished()
    except KeyboardInterrupt:
        if unfinished:
            for child in children:
                child.interrupt()
            done = wait(running, _SAVING_SECONDS).done
            for future in running:
                if future in done and isinstance(result := future.result(), ModelResult):
                    _tell(unfinished, result)
        raise
    finally:
        for child in children:
            child.kill_with_descendants()
        threads.shutdown(cancel_futures=True)
        for child in children:
            child.close()


class _Checker:
    """Checks models in a process of its own. Its lanes' workers end with it."""

    def __init__(self) -> None:
        self._pool: Pool | None = None

    def check(self, job: Job, scratch: Path, cores: int, module_path: list[str]) -> ModelResult:
        sys.path[:] = module_path
        self._pool = self._pool or Pool(scratch, cores)
        known: list[ModelResult] = []
        try:
            return check_guarded(job, self._pool, unfinished=known.append)
        except KeyboardInterrupt:
            if not known:
                raise
            return known[0]


def serve(channel: wire.Channel) -> None:
    channel.answer(_Checker())
