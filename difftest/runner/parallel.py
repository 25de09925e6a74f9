"""Checks many models: in this process, or spread over several that each have their own lanes."""

from __future__ import annotations

import queue
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from ..errors import InternalError, ModelError, UnsupportedError, UsageError
from ..formats.model import open_model
from ..judge.lane_pairs import LanePairs
from ..lanes.pool import Pool
from ..processes import wire
from ..processes.child import Child, Death, Limits
from ..results import ModelResult, Verdict
from .job import Job, start


def check_jobs(
    jobs: Iterable[Job],
    count: int,
    cores: int,
    scratch: Path,
    advance: Callable[[int], None] = lambda cases: None,
) -> Generator[tuple[Job, ModelResult], None, None]:
    """Yields results as they finish. `count` is how many jobs there are."""
    checkers = min(count, cores)
    if checkers > 1:
        yield from _in_processes(jobs, checkers, cores // checkers, scratch)
        return
    with Pool(scratch, cores) as pool:
        for job in jobs:
            yield job, check_guarded(job, pool, advance)


def check_guarded(job: Job, pool: Pool, advance: Callable[[int], None] = lambda cases: None) -> ModelResult:
    """Turns any exception into the verdict `error`, so that the other models are still checked."""
    try:
        return _check_model(job, pool, advance)
    except OSError as error:
        reason = f"it could not be checked: {(error.strerror or str(error)).lower()}"
    except Exception as error:
        reason = str(InternalError.of(error))
    pool.retire()
    return ModelResult(job.path, Verdict.ERROR, reason)


def _check_model(job: Job, pool: Pool, advance: Callable[[int], None] = lambda cases: None) -> ModelResult:
    """`advance` is told of each batch of generated cases."""
    began = time.perf_counter()
    try:
        model = open_model(job.path, job.options.ptd)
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
        lanes = LanePairs(job.backends, job.options, model, pool)
        start(lanes.lanes.values(), job.options, model.size)
        from .model import ModelCheck  # with Hypothesis and the judge, while the workers start

        result = ModelCheck(job, facts, lanes, pool).run(advance)
    except UnsupportedError as error:
        result = replace(facts, verdict=Verdict.UNSUPPORTED, reason=str(error))
    except (UsageError, ModelError) as error:
        result = replace(facts, reason=str(error))
    return replace(result, seconds=time.perf_counter() - began)


def _in_processes(
    jobs: Iterable[Job], checkers: int, cores: int, scratch: Path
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
        return check_guarded(job, self._pool)


def serve(channel: wire.Channel) -> None:
    channel.answer(_Checker())
