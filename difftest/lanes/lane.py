"""A lane as the harness sees it: a worker process, and the models loaded in it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import xxhash

from ..cases.case import Case
from ..deadline import Deadline, OutOfTime
from ..errors import UnsupportedError
from ..formats.graph import Array
from ..formats.model import Model
from ..ops.unwritten import blanked
from ..options import DEFAULT_PATHS
from ..processes import spill
from ..processes.child import Child, Death, Limits
from ..processes.forking import can_clone
from .backend import Source
from .command import finish_cleanups
from .discovery import REFERENCE, STARTUP_SECONDS, BackendSpec
from .environments import vulkan_variables
from .lane_id import LaneId
from .outcome import NOT_RUN, Failure, FailureKind, Outcome
from .output_watch import Change
from .staging import stage
from .thread_paths import CONCURRENT, THREAD_PATHS

T = TypeVar("T")

_WORKER = "difftest.lanes.worker"
_SLOW_IMPORTS: dict[str, tuple[str, ...]] = {  # of the reference, by format
    "onnx": ("onnx", "difftest.formats.onnx.reader", "difftest.ops.interpreter")
}
_keys = itertools.count()


class Lane:
    """Its worker starts when it is first needed, and again after each death."""

    def __init__(self, backend: BackendSpec, path: str, scratch: Path, label: str = "") -> None:
        """`label` stands in the lane's name in place of its import path."""
        self.backend = backend
        self.name = LaneId(f"{backend.name}:{label or path}")
        self.path = path
        self.layout = backend.paths[path].layout
        self.kernels = backend.paths[path].kernels
        self.optimization = backend.paths[path].optimization
        self.base = backend.paths[path].base
        self.repeats_cases = bool(self.base) and path in (*THREAD_PATHS, CONCURRENT)
        self.environment = {
            **(vulkan_variables() if backend.needs_gpu else {}),
            **backend.paths[path].environment,
        }
        self.cpu = self.device = ""  # as its worker last told them
        self.is_transient = False  # its worker ends after each use, for want of file descriptors
        self.scratch = scratch
        self.limits = Limits()
        self.deadline = Deadline()
        self.loaded: set[int] = set()  # the keys that the present worker knows
        self.models_served = 0  # by the present worker
        self._child: Child | None = None
        self._started = False
        self._ended = False
        self._spawning = threading.Lock()

    @property
    def processor(self) -> str:
        """A command may run anywhere, so its processor is not known."""
        return "" if self.backend.is_command else self.cpu + f", GPU {self.device}" * bool(self.device)

    @property
    def options(self) -> dict[str, str]:
        """The backend's options, with the threads of the import path."""
        path, given = self.backend.paths[self.path], self.backend.options
        own = {"threads": str(path.threads)} if path.threads else {}
        return {**own, **given} if path.is_default else {**given, **own}

    @property
    def tries_threads(self) -> bool:
        """Whether the count of threads is the import path's, and not the user's."""
        return self.options != self.backend.options

    @property
    def threads(self) -> int | None:
        """How many one inference has, if that is known."""
        count = self.options.get("threads", "1" if self.backend.has_threads else "")
        return int(count) if count.isdecimal() else None

    @property
    def may_reorder(self) -> bool:
        """Whether it has several threads, which may sum in another order, even from run to run."""
        return bool(self.base) or (self.threads or 1) > 1

    @contextlib.contextmanager
    def without_threads(self) -> Iterator[Lane]:
        """Gives this lane with one thread, or for the path `concurrent` with one inference at a time."""
        backend = self.backend
        if self.path != CONCURRENT and (not self.base or "threads" in backend.options):
            backend = replace(backend, options={**backend.options, "threads": "1"})
        with self.variant(backend, self.base or self.path) as lane:
            yield lane

    @contextlib.contextmanager
    def variant(self, backend: BackendSpec, path: str) -> Iterator[Lane]:
        """Gives a lane with these limits, whose worker ends with the block."""
        lane = Lane(backend, path, self.scratch)
        lane.limits, lane.deadline = self.limits, self.deadline
        try:
            yield lane
        finally:
            lane.retire()

    def open(self, model: Model, timeout: float | None = None) -> Loaded:
        return Loaded(self, model, self.limits if timeout is None else replace(self.limits, seconds=timeout))

    @contextlib.contextmanager
    def with_option(self, name: str, value: str) -> Iterator[None]:
        """Models that are loaded within the block get this backend option too."""
        backend = self.backend
        self.backend = replace(backend, options={**backend.options, name: value})
        try:
            yield
        finally:
            self.backend = backend

    @staticmethod
    def spawn_all(lanes: Sequence[Lane], format: str = "") -> None:
        """Starts their workers side by side, without waiting for them. They are about to read `format`."""
        groups: dict[tuple[str, ...], list[Lane]] = {}
        lanes = [lane for lane in lanes if not lane.is_transient and not lane._may_be_cloned]
        for lane in lanes:
            if lane._child is None and lane.backend.python == sys.executable and not lane.environment:
                imports = _SLOW_IMPORTS.get(format, ()) if lane.backend.name == REFERENCE else ()
                groups.setdefault(imports, []).append(lane)
        for imports, idle in groups.items():
            children = Child.several(_WORKER, idle[0].scratch, len(idle), imports)
            for lane, child in zip(idle, children, strict=True):
                lane._adopt(child)
        for lane in lanes:
            lane.spawn()

    @property
    def only_reads(self) -> bool:
        """Whether it is the reference on a plain path, which runs only difftest's code and writes no file."""
        return self.backend.name == REFERENCE and self.path in DEFAULT_PATHS

    @property
    def _may_be_cloned(self) -> bool:
        return self.only_reads and not self.is_transient and self._child is None and can_clone()

    def clone(self) -> None:
        """Makes the reference's worker a fork of this process, which has imported all that it needs."""
        if self._may_be_cloned:
            self._adopt(Child(_WORKER, self.scratch, clones=True))

    def _adopt(self, child: Child) -> Child:
        self._child = child
        child.request("start", self.backend.target, True)
        return child

    def spawn(self) -> Child:
        """Does not wait for the worker."""
        with self._spawning:
            if self._ended:
                raise InterruptedError
            return self._child or self._adopt(
                Child(_WORKER, self.scratch, self.backend.python, environment=self.environment)
            )

    def call(self, limits: Limits, method: str, *arguments: Any) -> Any:
        """Raises Death, InternalError for a bug in difftest, or OutOfTime once the deadline is past."""
        watch = self.deadline.check_cleanup if method == "unload" else self.deadline.check
        watch()
        child = self.spawn()
        child.watch = watch
        limits = replace(limits, seconds=limits.seconds * self.backend.slowdown)
        try:
            if not self._started:
                startup = replace(limits, seconds=max(limits.seconds, STARTUP_SECONDS))
                self._started, answer = child.reply(startup)
                if not self._started:
                    raise Death(FailureKind.CRASH, f"could not start: {answer}", child.log())
                self.cpu = answer
            return child.call(limits, method, *arguments)
        except BaseException as error:  # it is dead, or still busy with the request
            self.retire()
            if isinstance(error, Death):
                error.raise_if_own()
            raise

    def memory(self) -> int:
        return self._child.memory() if self._child else 0

    def retire(self) -> None:
        """Ends the present worker."""
        with self._spawning:
            if self._child is not None:
                self._child.close()
                if self.backend.is_command:
                    finish_cleanups(self.scratch, self._child.pid)
            self._child, self._started, self.models_served = None, False, 0
            self.loaded.clear()

    def abort(self) -> None:
        """Ends the lane for good, while another thread may be waiting on it."""
        with self._spawning:
            self._ended = True
            if self._child is not None:
                self._child.kill_with_descendants()


@dataclass
class _File:
    source: Source
    checksum: bytes | None  # None: the file is not watched
    key: int = -1


class Loaded:
    """A model on a lane. It is loaded on first use, and again if the worker has died since."""

    def __init__(self, lane: Lane, model: Model, limits: Limits) -> None:
        self.lane = lane
        self.model = model
        self.load_seconds = 0.0
        self.notes: tuple[str, ...] = ()
        self.precision = ""  # if the runtime reports a lower one
        self.concurrent_runs = 0
        self.changed_output: Change | None = None  # when a session last ended
        self._limits = limits
        self._files: dict[int, _File] = {}  # by the subgraph that stands first in it
        self._refusal: Failure | None = None
        self._was_changed = False  # these two are of a transient lane's earlier workers
        self._death_when_freed: Failure | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(
            kind, (Exception, OutOfTime)
        ):  # after Ctrl-C another thread may have it
            self.close()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        yield
        if self.lane.is_transient:
            self._was_changed = self.changed_model()
            self._death_when_freed = self._unload() or self._death_when_freed
            self.lane.retire()

    def load(self, subgraph: int = 0) -> Failure | None:
        with self._in_use():
            return self._load(subgraph)

    def _load(self, subgraph: int) -> Failure | None:
        if self._refusal is not None:
            return self._refusal
        lane = self.lane
        lane.deadline.check()
        if subgraph not in self._files:
            folder = Path(tempfile.mkdtemp(dir=self.lane.scratch))
            try:
                stem = folder / (self.model.file.stem[:100] if self.model.file else "part")
                source = stage(
                    self.model, subgraph, lane.backend, lane.layout, stem, may_link=lane.only_reads
                )
            except UnsupportedError as error:
                shutil.rmtree(folder)
                self._refusal = Failure(FailureKind.REFUSED, str(error), at_load=True, is_deliberate=True)
                return self._refusal
            source = replace(
                source,
                options=self.lane.options,
                tries_threads=self.lane.tries_threads,
                is_stateful=self.model.graph.is_stateful,
                elements=sum(item.size for item in self.model.graph.tensors()) * self.lane.backend.slowdown,
            )
            is_watched = self.lane.backend.name != REFERENCE  # which maps its file read-only
            self._files[subgraph] = _File(source, _checksum(source.path) if is_watched else None)
        file = self._files[subgraph]
        if file.key in self.lane.loaded:
            return None
        file.key = next(_keys)
        try:
            kind, answer = self._call("load", file.key, self.lane.path, file.source)
        except Death as death:
            return _failure(death, at_load=True)
        if kind is not None:
            message = answer[0].replace(file.source.path, Path(file.source.path).name)
            log = self.lane.spawn().log()
            self._refusal = Failure(kind, message, log, at_load=True, is_deliberate=answer[1])
            return self._refusal
        self.lane.loaded.add(file.key)
        self.load_seconds, self.notes, self.precision, self.lane.device, self.concurrent_runs = answer
        return None

    def run(self, cases: Sequence[Case]) -> list[Outcome]:
        """If the worker dies, the case that it was running has the failure, and others may be NOT_RUN."""
        outcomes: list[Outcome] = []
        own_files = not self.lane.backend.runs_signatures
        for subgraph, group in itertools.groupby(cases, lambda case: case.subgraph if own_files else 0):
            with self._in_use():
                outcomes += self._run_on_file(subgraph, list(group))
            if any(outcome.failure and outcome.failure.is_death for outcome in outcomes):
                break
        return outcomes + [NOT_RUN] * (len(cases) - len(outcomes))

    def _run_on_file(self, subgraph: int, cases: list[Case]) -> list[Outcome]:
        if failure := self._load(subgraph):
            return [Outcome(failure=failure)] * len(cases)
        child = self.lane.spawn()
        buffer = child.buffer
        buffer.clear()
        requests = [
            ([buffer.put(value) for value in case.inputs], case.subgraph - subgraph, case.fresh)
            for case in cases
        ]
        spill.release()
        key = self._files[subgraph].key
        try:
            answers, buffer.end = self._call("run", key, requests, buffer.end, str(self.lane.scratch))
        except Death as death:
            return [NOT_RUN] * min(death.case, len(cases) - 1) + [Outcome(failure=_failure(death))]

        def taken(places: Any, case: Case) -> tuple[Array, ...]:
            path, refs = places
            outputs = spill.taken(path, refs) if path else tuple(map(buffer.get, refs))
            return blanked(self.model.graph, case.subgraph, outputs)

        outcomes = [
            Outcome(taken(details[0], case), None, details[1], tuple(details[2]), details[3])
            if kind is None
            else Outcome(failure=Failure(kind, details[0], child.log()))
            for case, (kind, *details) in zip(cases, answers, strict=False)
        ]
        buffer.clear()
        return outcomes

    def execute(self, function: Callable[..., T], cases: Sequence[Case], *arguments: Any) -> T | Failure:
        """Calls `function(load, tick, calls, *arguments)` in the worker, where its module must import.

        `load()` gives the `run` of a new session, `tick()` restarts the timeout, and `calls` has each case's
        subgraph and inputs.
        """
        first = 0 if self.lane.backend.runs_signatures else cases[0].subgraph
        if failure := self._load(first):
            return failure
        buffer = self.lane.spawn().buffer
        buffer.clear()
        calls = [(case.subgraph - first, [buffer.put(value) for value in case.inputs]) for case in cases]
        try:
            with self._in_use():
                answer: T = self._call("execute", self._files[first].key, function, calls, *arguments)
        except Death as death:
            return _failure(death)
        return answer

    def changed_model(self) -> bool:
        """Whether the lane has written to its file, or to the buffer that it runs from."""
        for file in self._files.values():
            path = file.source.path
            if file.checksum is not None and Path(path).exists() and _checksum(path) != file.checksum:
                return True
            with contextlib.suppress(Death):
                if file.key in self.lane.loaded and self._call("buffer_changed", file.key):
                    return True
        return self._was_changed

    def close(self) -> Failure | None:
        """A runtime that has overrun a buffer often dies only now, when it frees it."""
        failure = self._unload() or self._death_when_freed
        for file in self._files.values():
            shutil.rmtree(Path(file.source.path).parent, ignore_errors=True)
        self._files.clear()
        return failure

    def _unload(self) -> Failure | None:
        failure = None
        keys = [file.key for file in self._files.values() if file.key in self.lane.loaded]
        if keys:
            self.lane.loaded.difference_update(keys)
            try:
                self.changed_output = self._call("unload", keys)
            except Death as death:
                failure = replace(_failure(death), message=f"{death.cause} when the model was freed")
            except OutOfTime:
                self.lane.retire()
        return failure

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.lane.call(self._limits, method, *arguments)


def _failure(death: Death, at_load: bool = False) -> Failure:
    return Failure(death.kind, death.cause, death.log, death.signal, at_load)


def _checksum(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).digest()
