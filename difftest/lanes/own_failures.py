"""Tells a bug in difftest from a backend's error. Workers import this, so it needs only NumPy."""

from __future__ import annotations

import os
import re
import sys
import traceback
from types import FrameType, ModuleType

from ..errors import DifftestError, InternalError, probe_room, room_errno
from .backend import Refusal
from .command import TARGET_PREFIX

_BACKENDS = "difftest_interpreters"
_OWN_PACKAGES = ("difftest", _BACKENDS)
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "ml_dtypes"}  # an error in these is their caller's
# These call a runtime's native code or a user's commands, and pass on what those report.
_REPORTERS = (f"{_BACKENDS}.", "difftest.lanes.command")
# What they report with, and what native code raises by itself.
_REPORTS = (RuntimeError, BufferError, SystemError, UnicodeDecodeError)
# These call a user's functions, so a wrong signature or result raises its error in them.
_CALLERS = ("difftest.lanes.worker", "difftest.lanes.script", "difftest.lanes.backend", f"{_BACKENDS}.driver")
_UNKNOWN_KEYWORD = re.compile(r"(\w+)[\w.]*\(\) got an unexpected keyword argument")


def is_shipped(target: str) -> bool:
    """Whether all of the backend's Python code is difftest's. That of a command backend is."""
    return target.startswith((f"{_BACKENDS}.", TARGET_PREFIX))


def is_own(error: Exception, runtime: str, is_shipped: bool) -> bool:
    """Whether difftest's own code is at fault. `runtime` is the module that the backend imports.

    A shipped backend must pass on its runtime's errors as RuntimeError. Any other counts as its own bug.
    A full temporary folder is not the backend's fault either, and the parent reports it as what it is.
    """
    if isinstance(error, InternalError) or room_errno(error):
        return True
    if isinstance(error, (Refusal, DifftestError, MemoryError)):
        return False
    if probe_room():
        return True
    modules = [_module_of(frame) for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules = [name for name in modules if _package_of(name) not in _LIBRARIES]
    is_theirs = any(_package_of(name) not in _OWN_PACKAGES for name in modules) or modules[-1] in _CALLERS
    if is_theirs and not is_shipped:  # else it arose in difftest's code, which their backend may reuse
        return False
    if any(_is_in(runtime, name) for name in (*modules, type(error).__module__)):
        return False
    if isinstance(error, _REPORTS) and not isinstance(error, RecursionError):
        return not modules[-1].startswith(_REPORTERS)
    return not lacking_api(error, runtime)


def lacking_api(error: Exception, runtime: str) -> str:
    """Returns a reason if a shipped backend has asked for a module, name or parameter that is not there."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if isinstance(error, ImportError):
        is_lacking = _package_of(error.name or "") not in _OWN_PACKAGES
    else:
        homes = map(_home_of, _asked_of(error, frame))
        is_lacking = _module_of(frame).startswith(_BACKENDS) and any(_is_in(runtime, home) for home in homes)
    return f"the installed version lacks what this path needs: {error}" if is_lacking else ""


def _asked_of(error: Exception, frame: FrameType) -> list[object]:
    """Returns the object that has no such attribute, or the class or function that takes no such keyword."""
    if isinstance(error, AttributeError):
        return [error.obj]
    if not isinstance(error, TypeError) or not (call := _UNKNOWN_KEYWORD.match(str(error))):
        return []
    known = [item for value in frame.f_locals.values() for item in (value, type(value))]
    return [item for item in known if getattr(item, "__name__", None) == call[1]]


def _home_of(item: object) -> str:
    return item.__name__ if isinstance(item, ModuleType) else str(getattr(item, "__module__", ""))


def _module_of(frame: FrameType) -> str:
    """A user's file may be named like a module of the standard library, so its place counts too."""
    name, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
    is_standard = file.startswith(("<", os.path.dirname(os.__file__))) and "-packages" not in file
    return file if _package_of(name) in sys.stdlib_module_names and not is_standard else name


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _is_in(runtime: str, module: str) -> bool:
    return _package_of(module) == _package_of(runtime) and _package_of(runtime) not in _LIBRARIES
