"""A user's Python file as a backend."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..formats.table import WRITABLE
from .backend import Backend, ImportPath, Session, Source

LOADERS = {"copy": "load", "no-copy": "load_no_copy"}
SAVED_COPY = "backend.py"  # in a reproducer, for when the original is gone

_SCRIPT = """\
def load(path):
    import runpy, sys

    script = Path({path!r})
    script = script if script.exists() else HERE / {saved!r}
    sys.path.insert(0, str(script.parent))
    return runpy.run_path(str(script))[{function!r}](path)
"""


def ability(run: Any, name: str) -> Any:
    """An attribute of the function that runs a model, or of the object whose method that is."""
    return getattr(run, name, None) or getattr(getattr(run, "__self__", None), name, None)


class _ScriptSession(Session):
    def __init__(self, load: Callable[[str], Any], source: Source) -> None:
        self._run = load(source.path)
        for name in ("describe_method", "run_into", "hand_over"):  # what a Session may offer besides
            setattr(self, name, ability(self._run, name))

    def run(self, inputs: list[NDArray[Any]], subgraph: int = 0) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]] = self._run(inputs)
        return outputs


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
            _SCRIPT.format(path=path, saved=SAVED_COPY, function=function),
            copies=name == "copy",
        )
        for name, function in LOADERS.items()
        if callable(getattr(module, function, None))
    }
    formats = getattr(module, "FORMATS", WRITABLE)
    if not isinstance(formats, (list, tuple)) or not formats or not set(formats) <= set(WRITABLE):
        raise ValueError(f"FORMATS must list some of {', '.join(WRITABLE)}, not {formats!r}")
    return Backend(path, tuple(formats), paths, module="", distribution="")
