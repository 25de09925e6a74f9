"""The worker process: loads models on one backend and runs cases. It needs only NumPy and the runtime."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import importlib.util
import json
import os
import signal
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from numpy.typing import NDArray

from ..processes import wire
from ..processes.wire import FailureKind
from .backend import Backend, Refusal, Session, Source
from .command import TARGET_PREFIX, Fatal, command_backend
from .file_log import log_files
from .output_watch import LATER_RUN, SESSION_ENDED, Change, OutputWatch
from .outputs import BadOutput, as_arrays
from .own_failures import is_own, is_shipped, lacking_api
from .processor import describe_cpu
from .shared_paths import with_shared_paths

_OWN_FOLDERS = tuple(
    os.path.join(folder, "")
    for name in ("difftest", "difftest_interpreters")
    for folder in getattr(sys.modules.get(name), "__path__", ())
)


def serve(channel: wire.Channel) -> None:
    worker = _Worker(channel.buffer)
    try:
        channel.answer(worker)
    except Fatal as fatal:
        worker.die_of(fatal.number)
    except _Escaping as escaping:
        raise escaping.error from None


def import_backend(target: str) -> Backend:
    """`target` is a script's absolute path, a command backend's settings, or "module:attribute".

    The last may go on with "@" and the file of the module's top-level package, if this Python lacks it.
    """
    if target.startswith(TARGET_PREFIX):
        return with_shared_paths(command_backend(json.loads(target.removeprefix(TARGET_PREFIX))))
    if os.path.isabs(target):
        from .script import script_backend

        return with_shared_paths(script_backend(target))
    target, _, origin = target.partition("@")
    module, _, attribute = target.partition(":")
    if origin:
        _import_from(module.partition(".")[0], origin)
    backend = getattr(importlib.import_module(module), attribute)
    if not isinstance(backend, Backend):
        raise TypeError(f"{target} is no difftest Backend")
    return with_shared_paths(backend)


def _import_from(name: str, file: str) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def describe(backend: Backend) -> dict[str, Any]:
    """The backend without its loaders, as plain data."""
    facts = {field.name: getattr(backend, field.name) for field in dataclasses.fields(backend)}
    facts["paths"] = {
        name: {key: value for key, value in vars(path).items() if key != "load"}
        for name, path in backend.paths.items()
    }
    facts["version"] = _version(backend)
    return facts


def _version(backend: Backend) -> str | None:
    """None if the runtime is not installed."""
    if not backend.module:
        return backend.version
    if backend.is_npm:
        try:
            with open(
                os.path.join(sys.prefix, "node_modules", backend.distribution, "package.json"), "rb"
            ) as file:
                return str(json.load(file)["version"])
        except FileNotFoundError:
            return None
    package = backend.module.partition(".")[0]  # looking for a module inside it would import it
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        return None
    from importlib import metadata

    try:
        return backend.version or metadata.version(backend.distribution)
    except metadata.PackageNotFoundError:
        return None if backend.shares_module else "unknown"


@dataclasses.dataclass
class _Loaded:
    path: str
    source: Source
    session: Session
    checksum: int
    watch: OutputWatch
    used: bool = False


class _Escaping(BaseException):
    """Carries a failure of difftest's own past a check, which takes any Exception for the runtime's."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Guarded(Session):
    """A session for a check that calls it in this process."""

    def __init__(self, session: Session, guard: Callable[[], contextlib.ContextDecorator]) -> None:
        self._session, self._guard = session, guard
        for name in ("describe_method", "run_into", "hand_over"):
            if method := getattr(session, name):
                setattr(self, name, guard()(method))

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        return self._guard()(self._session.run)(inputs, subgraph)


class _Worker:
    """What a backend raises is an answer. What difftest's own code raises ends the process; see wire.py."""

    def __init__(self, buffer: wire.SharedBuffer) -> None:
        self._buffer = buffer
        self._models: dict[int, _Loaded] = {}
        self._ticks = 0

    def start(self, target: str, with_runtime: bool = False) -> tuple[bool, str]:
        """Returns whether it started, and its CPU or else the reason.

        Importing the runtime now keeps that out of the first load's timeout, and a failure for it.
        """
        log_files(is_built_in=target.startswith("difftest_interpreters."))
        self._is_shipped = is_shipped(target)
        try:
            self._backend = import_backend(target)
        except (Exception, SystemExit) as error:
            if self._is_shipped and not isinstance(error, ImportError):
                raise
            return False, _message(error)
        if with_runtime and self._backend.module:
            with contextlib.suppress(Exception):
                self._import_runtime()
        return True, describe_cpu()

    def _import_runtime(self) -> None:
        for name in ("openvino.tools.ovc", "MNN.tools"):  # importing these sends telemetry
            sys.modules[name] = None  # type: ignore[assignment]
        if not self._backend.is_npm:
            importlib.import_module(self._backend.module)
        elif _version(self._backend) is None:
            raise ImportError(f"{sys.prefix}/node_modules lacks it")

    def describe(self) -> dict[str, Any]:
        return describe(self._backend)

    def try_runtime(self) -> dict[str, Any] | str:
        """As `describe`, or why the runtime does not import."""
        try:
            self._import_runtime()
        except Exception as error:
            return _message(error)
        return self.describe()

    def die_of(self, number: int) -> NoReturn:
        """So that a command's death is reported like that of a runtime in this process."""
        for model in self._models.values():
            self._tick(self._buffer.progress()[1])
            model.session.close()
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        os._exit(128 + number)

    def load(self, key: int, path: str, source: Source) -> tuple[FailureKind | None, Any]:
        """Returns a failure, its message and whether it is deliberate; or None and the session's facts."""
        self._tick(0)
        source = dataclasses.replace(source, tick=lambda: self._tick(self._buffer.progress()[1]))
        started = time.perf_counter()
        try:
            session = self._backend.paths[path].load(source)
            seconds = time.perf_counter() - started
            facts = seconds, tuple(session.notes), session.precision, session.device, session.concurrent_runs
        except Exception as error:
            refusal = self._refusal(error)
            kind = FailureKind.MEMORY if isinstance(error, MemoryError) else FailureKind.REFUSED
            return kind, (refusal or _message(error), bool(refusal) or isinstance(error, NotImplementedError))
        watch = OutputWatch(self._backend.hands_over_outputs)
        self._models[key] = _Loaded(path, source, session, _checksum(session), watch)
        return None, facts

    def _is_own(self, error: Exception) -> bool:
        return is_own(error, self._backend.module, self._is_shipped)

    def _refusal(self, error: Exception) -> str:
        """Returns the reason if the error is a refusal, or else "". Raises it if it is difftest's own."""
        if self._is_own(error):
            raise error
        if isinstance(error, Refusal):
            return _message(error)
        return lacking_api(error, self._backend.module) if self._is_shipped else ""

    @contextlib.contextmanager
    def _fatal_errors(self) -> Iterator[None]:
        """For calls that cannot answer with a failure. The backend's error ends the process as a crash."""
        try:
            yield
        except Exception as error:
            if self._is_own(error):
                raise
            traceback.print_exc()
            sys.exit(1)

    @contextlib.contextmanager
    def _own_failures_escape(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._is_own(error):
                raise _Escaping(error) from None
            raise

    def unload(self, keys: list[int]) -> Change | None:
        """Returns an output that has changed with its session's end."""
        change = None
        for key in keys:
            self._tick(0)
            model = self._models.pop(key)
            with self._fatal_errors():
                model.session.close()
            change = change or model.watch.change(SESSION_ENDED)
        return change

    def ask(self, key: int, method: str, *arguments: Any) -> tuple[bool, Any]:
        """Calls one of a session's own methods.

        Returns whether that ended well, and its answer or its error.
        """
        self._tick(0)
        try:
            return True, getattr(self._models[key].session, method)(*arguments)
        except Exception as error:
            return False, self._refusal(error) or _message(error)

    def buffer_changed(self, key: int) -> bool:
        return _checksum(self._models[key].session) != self._models[key].checksum

    def run(
        self, key: int, cases: list[tuple[list[wire.TensorRef], int, bool]], end: int, folder: str
    ) -> tuple[list[tuple[Any, ...]], int]:
        """Returns each case's answer, and where the buffer now ends. Large outputs go to `folder`."""
        self._buffer.end = end
        model = self._models[key]
        answers = [self._run_case(model, folder, place, *case) for place, case in enumerate(cases)]
        return answers, self._buffer.end

    def execute(
        self,
        key: int,
        function: Callable[..., Any],
        calls: list[tuple[int, list[wire.TensorRef]]],
        *arguments: Any,
    ) -> Any:
        """See `Loaded.execute`."""
        model = self._models[key]
        with self._fatal_errors(), contextlib.ExitStack() as sessions:

            @self._own_failures_escape()
            def load() -> Any:
                self._tick(0)
                session = self._backend.paths[model.path].load(model.source)
                sessions.callback(session.close)
                return _Guarded(session, self._own_failures_escape).run

            arrays = [(subgraph, list(map(self._buffer.get, refs))) for subgraph, refs in calls]
            return function(load, lambda: self._tick(0), arrays, *arguments)

    def _run_case(
        self, model: _Loaded, folder: str, place: int, refs: list[wire.TensorRef], subgraph: int, fresh: bool
    ) -> tuple[Any, ...]:
        try:
            contents = [self._buffer.read(*ref[2:]) for ref in refs]
            inputs = list(map(wire.as_array, refs, contents))
        except ImportError:
            return FailureKind.REFUSED, "its Python lacks ml_dtypes, which this model's inputs need"
        if self._backend.static_shapes:
            for port, (_, shape, *_) in zip(model.source.interfaces[subgraph].inputs, refs):  # noqa: B905
                if shape != port.shape:
                    return FailureKind.REFUSED, f'it takes "{port.name}" only as {list(port.shape)}'
        keeps_state, change = self._backend.keeps_state, None
        if model.source.is_stateful and not fresh and not keeps_state:
            return (
                FailureKind.REFUSED,
                "a model's state does not outlive a run here, so only first runs are compared",
            )
        try:
            if fresh and model.source.is_stateful and model.used and keeps_state:
                self._tick(place)
                model.session.close()
                change = model.watch.change(SESSION_ENDED)
                model.session = self._backend.paths[model.path].load(model.source)
            model.used = True
            self._tick(place)
            started = time.perf_counter()
            outputs = as_arrays(model.session.run(list(inputs), subgraph))
            seconds = time.perf_counter() - started
        except BadOutput as error:
            return FailureKind.ERROR, _message(error.__cause__) if error.__cause__ else str(error)
        except Exception as error:
            refusal = self._refusal(error)
            return (FailureKind.REFUSED, refusal) if refusal else (FailureKind.ERROR, _message(error))
        changed = [at for at, ref in enumerate(refs) if not self._buffer.holds(ref, contents[at])]
        model.watch.keep(outputs, inputs)
        del inputs
        if sum(value.nbytes for value in outputs) >= wire.LARGE_BYTES:
            places = wire.into_file(outputs, folder)
        else:
            places = "", list(map(self._buffer.put, outputs))
        return None, places, seconds, changed, change or model.watch.change(LATER_RUN)

    def _tick(self, place: int) -> None:
        self._ticks += 1
        self._buffer.set_progress(self._ticks, place)


def _checksum(session: Session) -> int:
    return zlib.crc32(session.model_buffer or b"")


def _message(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        frame for frame in frames if not frame.filename.startswith((*_OWN_FOLDERS, contextlib.__file__))
    ]
    if theirs:  # to the log
        print("Traceback (most recent call last):\n" + "".join(traceback.format_list(theirs[-3:])), end="")
    text = " ".join(str(error).split())
    plain = isinstance(error, Refusal) or type(error) in (RuntimeError, ValueError, NotImplementedError)
    return (text if plain and text else f"{type(error).__name__}: {text}".rstrip(": "))[:400]
