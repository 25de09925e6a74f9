"""A user's Python file as a backend."""

from __future__ import annotations

import inspect
import os
import sys
import types
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..formats.table import WRITABLE
from .backend import Backend, ImportPath, Refusal, Session, Source

LOADERS = {"copy": "load", "no-copy": "load_no_copy"}
SAVED_COPY, SAVED_MODULES = "backend.py", "modules"  # in a reproducer, for when the originals are gone
_PORT_KEYWORDS = ("input_names", "output_names")

_SCRIPT = """\
def load(path):
    import sys, types

    source = place = Path({path!r})
    if not source.exists():  # the copy runs as if it lay beside the copies of its modules
        source, modules = HERE / {saved!r}, HERE / {modules!r}
        place = modules / place.name if modules.is_dir() else source
    sys.path.insert(0, str(place.parent))
    module = sys.modules["difftest_script"] = types.ModuleType("difftest_script")
    module.__file__ = str(place)
    exec(compile(source.read_bytes(), source, "exec", dont_inherit=True), vars(module))
    return module.{function}(path{keywords})
"""


def ability(run: Any, name: str) -> Any:
    """An attribute of the function that runs a model, or of the object whose method that is."""
    return getattr(run, name, None) or getattr(getattr(run, "__self__", None), name, None)


class _ScriptSession(Session):
    def __init__(self, load: Callable[..., Any], source: Source) -> None:
        interface = source.interfaces.get(0)
        known: dict[str, Any] = {"options": dict(source.options)}
        if interface:
            names = ([port.name for port in ports] for ports in (interface.inputs, interface.outputs))
            known.update(zip(_PORT_KEYWORDS, names))  # noqa: B905
        self._run = load(source.path, **{name: known[name] for name in _keywords(load, source.options)})
        for name in ("describe_method", "run_into", "hand_over"):  # what a Session may offer besides
            setattr(self, name, ability(self._run, name))

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        try:
            outputs: list[NDArray[Any]] = self._run(inputs)
        except NotImplementedError as error:
            raise Refusal(str(error) or "it raised NotImplementedError") from None
        return outputs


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
    return [name for name in _PORT_KEYWORDS if name in parameters] + ["options"] * bool(wants)


def _script(path: str, function: str, load: Callable[..., Any]) -> str:
    keywords = "".join(f", {name}={name.upper()}" for name in _PORT_KEYWORDS if name in _parameters(load))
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
    paths = {
        name: ImportPath(
            partial(_ScriptSession, getattr(module, function)),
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
    return Backend(
        path,
        tuple(formats),
        paths,
        module="",
        distribution="",
        option_help={"*": "given to its loaders"} if takes_options else {},
        static_shapes=getattr(module, "STATIC_SHAPES", False) is True,
    )
