"""A user's Python file as a backend."""

from __future__ import annotations

import gc
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..formats.table import WRITABLE
from .backend import Backend, ImportPath, Refusal, Session, Source

LOADERS = {"copy": "load", "no-copy": "load_no_copy"}
SAVED_COPY, SAVED_MODULES = "backend.py", "modules"  # in a reproducer, for when the originals are gone
_PORT_KEYWORDS = ("input_names", "output_names")

_SCRIPT = """\
from functools import cache


@cache
def script():
    import sys, types

    source = place = Path({path!r})
    if not source.exists():  # the copy runs as if it lay beside the copies of its modules
        source, modules = HERE / {saved!r}, HERE / {modules!r}
        place = modules / place.name if modules.is_dir() else source
    sys.path.insert(0, str(place.parent))
    module = sys.modules["difftest_script"] = types.ModuleType("difftest_script")
    module.__file__ = str(place)
    exec(compile(source.read_bytes(), source, "exec", dont_inherit=True), vars(module))
    return module


def load(path):
    return script().{function}(path{keywords})
"""


def ability(run: Any, name: str) -> Any:
    """An attribute of the function that runs a model, or of the object whose method that is."""
    return getattr(run, name, None) or getattr(getattr(run, "__self__", None), name, None)


class _Options(dict[str, str]):
    """Notes whether a loader has looked at the option `threads`, or at all the options."""

    has_told_threads = False

    def __getitem__(self, name: str) -> str:
        self.get(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:  # with this, a copy too is made through __getitem__
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        self.has_told_threads |= name == "threads"
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self.get(name)
        return super().pop(name, *default)

    def items(self) -> Any:
        self.has_told_threads = True
        return super().items()


class _ScriptSession(Session):
    def __init__(self, load: Callable[..., Any], hands_over: bool, source: Source) -> None:
        interface, options = source.interfaces.get(0), _Options(source.options)
        known: dict[str, Any] = {"options": options}
        if interface:
            names = ([port.name for port in ports] for ports in (interface.inputs, interface.outputs))
            known.update(zip(_PORT_KEYWORDS, names))  # noqa: B905
        if "threads" in _parameters(load):
            known["threads"] = _thread_count(source.options.get("threads", "1"))
        # If difftest has chosen the count, a loader that takes any option may not know this one.
        self._offer = options if source.tries_threads and "threads" not in known else None
        try:
            self._run = load(source.path, **{name: known[name] for name in _keywords(load, source.options)})
        except Exception as error:
            if self._offer is not None:
                raise Refusal(f"its loader does not take the option threads: {error}") from None
            raise
        self._hands_over = hands_over
        for name in ("describe_method", "run_into", "hand_over"):  # what a Session may offer besides
            setattr(self, name, ability(self._run, name))

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        try:
            outputs: list[NDArray[Any]] = self._run(inputs)
        except NotImplementedError as error:
            raise Refusal(str(error) or "it raised NotImplementedError") from None
        if self._offer is not None and not self._offer.has_told_threads:
            raise Refusal('its loader does not read options["threads"]')
        return outputs

    def close(self) -> None:
        """A script's session ends when nothing holds its function any more."""
        hands_over = vars(self).get("_hands_over")
        vars(self).clear()
        if hands_over:  # its outputs are checked next
            gc.collect()


def _thread_count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise Refusal(f"option threads must be a whole number from 1 up, not {text!r}")
    return int(text)


def _parameters(load: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Returns those after the path."""
    try:
        return dict(list(inspect.signature(load).parameters.items())[1:])
    except ValueError:  # a native function
        return {}


def _keywords(load: Callable[..., Any], options: Mapping[str, str]) -> list[str]:
    """Returns the arguments that a loader asks for by name. Its own default for `options` stands."""
    parameters = _parameters(load)
    wants = "options" in parameters and (options or parameters["options"].default is inspect.Parameter.empty)
    names = [name for name in (*_PORT_KEYWORDS, "threads") if name in parameters]
    return [*names, "options"] if wants else names


def _script(path: str, function: str, load: Callable[..., Any]) -> str:
    keywords = "".join(f", {name}={name.upper()}" for name in _PORT_KEYWORDS if name in _parameters(load))
    if "threads" in _parameters(load):
        keywords += ', threads=int(OPTIONS.get("threads", 1))'
    if "options" in _parameters(load):
        is_required = "options" in _keywords(load, {})
        keywords += ", options=OPTIONS" if is_required else ', **({"options": OPTIONS} if OPTIONS else {})'
    return _SCRIPT.format(
        path=path, saved=SAVED_COPY, modules=SAVED_MODULES, function=function, keywords=keywords
    )


def script_backend(path: str) -> Backend:
    """Runs the file, so only a worker calls this."""
    module = types.ModuleType("difftest_script")
    module.__file__ = path
    sys.modules[module.__name__] = module
    sys.path.insert(0, os.path.dirname(path))
    sys.dont_write_bytecode = True  # nothing is written beside the user's files
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    if not callable(getattr(module, "load", None)):
        raise AttributeError("it defines no function load(path)")
    hands_over = getattr(module, "HANDS_OVER_OUTPUTS", False) is True
    paths = {
        name: ImportPath(
            partial(_ScriptSession, getattr(module, function), hands_over),
            f"its {function}()",
            _script(path, function, getattr(module, function)),
            copies=name == "copy",
        )
        for name, function in LOADERS.items()
        if callable(getattr(module, function, None))
    }
    formats = getattr(module, "FORMATS", WRITABLE)
    if not isinstance(formats, (list, tuple)) or not formats or not set(formats) <= set(WRITABLE):
        raise ValueError(f"FORMATS must list some of {', '.join(WRITABLE)}, not {formats!r}")
    takes_options = any("options" in _parameters(getattr(module, LOADERS[name])) for name in paths)
    first = _parameters(module.load)  # the paths with threads are made of this loader
    option_help = {"threads": "threads for one inference (default 1)"} if "threads" in first else {}
    return Backend(
        path,
        tuple(formats),
        paths,
        module="",
        distribution="",
        option_help={**option_help, "*": "given to its loaders"} if takes_options else option_help,
        static_shapes=getattr(module, "STATIC_SHAPES", False) is True,
        has_threads="threads" in first,
        may_have_threads="options" in first,
        is_thread_safe=getattr(module, "THREAD_SAFE", False) is True,
        hands_over_outputs=hands_over,
        version=_text(module, "VERSION"),
        runtime=_text(module, "RUNTIME"),
        operators=_texts(module, "OPERATORS"),
        dtypes=_texts(module, "DTYPES"),
    )


def _text(module: types.ModuleType, name: str) -> str:
    value = getattr(module, name, "")
    return value if isinstance(value, str) else ""


def _texts(module: types.ModuleType, name: str) -> tuple[str, ...]:
    """A script may have such a name for a table of its own, which then says nothing."""
    value = getattr(module, name, ())
    is_list = isinstance(value, (list, tuple, set, frozenset)) and all(isinstance(at, str) for at in value)
    return tuple(sorted(value)) if is_list else ()
