"""The import paths with several threads. Workers import this, so it needs only NumPy."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .backend import Backend, ImportPath, Refusal, Session, Source
from .gil import releases_gil
from .outputs import as_arrays
from .repetition import MOST_ROUNDS, Arrays, Repeater, copied

THREADS, CONCURRENT = "threads", "concurrent"
THREAD_PATHS = {THREADS: 2, "threads-3": 3, "threads-4": 4}  # `--paths threads` means all of these
DEFAULT_THREADS = 2  # of the path `default`
HOLDS_GIL = "its binding holds Python's GIL during an inference, so no two run at once"

_ELEMENTS = 2**24  # of the model's tensors, over all the rounds of a case
_FEWER_ROUNDS = 8  # times, on the path `threads`, whose threads may spin while they wait for a core

_SCRIPT = """

from difftest.lanes.repetition import Repeater


def load(path, load=load):
    run = load(path)
    return Repeater(run, {others}, {rounds}, IS_STATEFUL).run
"""

_releases_gil: dict[str, bool] = {}  # by model file, which a stateful model loads again and again


def thread_paths(backend: Backend, own: dict[str, ImportPath]) -> dict[str, ImportPath]:
    """`own` are the backend's paths that these may be made of."""
    paths, first = {}, next(iter(own))
    if backend.has_threads:
        paths["default"] = replace(
            own[first],
            description=f"{DEFAULT_THREADS} threads for one inference",
            base=first,
            threads=DEFAULT_THREADS,
            is_default=True,
        )
    if backend.has_threads or backend.may_have_threads:
        for name, count in THREAD_PATHS.items():
            paths[name] = replace(
                own[first],
                load=partial(_Threaded, own[first].load),
                description=f"{count} threads for one inference, and each case runs several times",
                script=own[first].script + _SCRIPT.format(others=[], rounds=MOST_ROUNDS // _FEWER_ROUNDS),
                base=first,
                threads=count,
                is_default=False,
            )
    if not backend.serial_because:
        base = "no-copy" if "no-copy" in own else first
        others = (
            "[load(path)] if IS_STATEFUL else [load(path), run]" if backend.is_thread_safe else "[load(path)]"
        )
        paths[CONCURRENT] = replace(
            own[base],
            load=partial(_Concurrent, own[base].load, backend.is_thread_safe),
            description="inferences run at once, on two sessions, and on one if the runtime allows that",
            script=own[base].script + _SCRIPT.format(others=others, rounds=MOST_ROUNDS),
            base=base,
            is_default=False,
        )
    return paths


def _rounds(source: Source, inputs: Arrays, subgraph: int) -> int:
    """The work is taken to grow with the inputs, where those are larger than declared."""
    declared = sum(math.prod(port.shape) for port in source.interfaces[subgraph].inputs)
    growth = max(1, sum(value.size for value in inputs) // max(declared, 1))
    return max(2, min(MOST_ROUNDS, _ELEMENTS // max(source.elements * growth, 1)))


def _run_of(session: Session, tick: Callable[[], None] | None = None) -> Callable[..., Arrays]:
    """The timeout holds for each inference, and not for all the rounds of a case."""

    def run(inputs: Arrays, subgraph: int) -> Arrays:
        if tick:
            tick()
        return as_arrays(session.run(inputs, subgraph))

    return run


class _Threaded(Session):
    def __init__(self, load: Callable[[Source], Session], source: Source) -> None:
        self._session, self._source = load(source), source
        self.take_facts(self._session)
        self._repeater = Repeater(_run_of(self._session, source.tick), [], MOST_ROUNDS, source.is_stateful)

    def run(self, inputs: Arrays, subgraph: int = 0) -> Arrays:
        self._repeater.rounds = _rounds(self._source, inputs, subgraph) // _FEWER_ROUNDS
        return self._repeater.run(inputs, subgraph)

    def close(self) -> None:
        self._session.close()


class _Concurrent(Session):
    def __init__(self, load: Callable[[Source], Session], is_thread_safe: bool, source: Source) -> None:
        self._load, self._source = load, source
        self._sessions = first, second = load(source), load(source)
        self.take_facts(first)
        others = [second, first] if is_thread_safe and not source.is_stateful else [second]
        self.concurrent_runs = 1 + len(others)
        runs = list(map(_run_of, others))  # with ticks, these would hide that the first hangs
        self._repeater = Repeater(_run_of(first, source.tick), runs, MOST_ROUNDS, source.is_stateful)

    def run(self, inputs: Arrays, subgraph: int = 0) -> Arrays:
        path = self._source.path
        if path not in _releases_gil:
            _releases_gil[path] = self._measure_gil(inputs, subgraph)
        if not _releases_gil[path]:
            raise Refusal(HOLDS_GIL)
        self._repeater.rounds = _rounds(self._source, inputs, subgraph)
        return self._repeater.run(inputs, subgraph)

    def _measure_gil(self, inputs: Arrays, subgraph: int) -> bool:
        with contextlib.ExitStack() as spare:

            def prepare() -> Callable[[], object]:
                session = self._sessions[1]
                if self._source.is_stateful:
                    spare.close()
                    session = spare.enter_context(contextlib.closing(self._load(self._source)))
                return partial(_run_of(session, self._source.tick), copied(inputs), subgraph)

            return releases_gil(prepare)

    def close(self) -> None:
        for session in self._sessions:
            session.close()
