"""A log of the files that workers read, for a run that saves its results. Workers import this.

No reading of a script's source can tell all that it imports or opens, so Python's audit events are used.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import stat
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_NAME = "files-read.log"
_STARTS_PROGRAM = "a backend starts another program"
# The audit events after which a result may depend on anything, each with the reason.
_UNBOUNDED = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty"),
        _STARTS_PROGRAM,
    ),
    **dict.fromkeys(("socket.connect", "socket.sendto"), "a backend connects to a server or a device"),
}
_EVENTS = frozenset(("open", "import", "ctypes.dlopen", *_UNBOUNDED))
_PLAIN_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom", "/dev/random")


class Use(NamedTuple):
    """A file with its stamp when it was read, or else why the files that matter cannot be known."""

    path: str = ""
    stamp: str = ""
    obstacle: str = ""


def stamp_of(path: str | Path) -> str:
    """Returns a text that changes whenever a regular file does, or "" if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    parts = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return " ".join(map(str, parts)) if stat.S_ISREG(status.st_mode) else ""


class FileLog:
    """Makes the workers that start from now on in a scratch folder keep the log, and reads it."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / _NAME
        self._path.touch()
        self._offset = 0

    def news(self) -> list[Use]:
        """Returns what has been logged since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
        self._offset += sum(len(line) + 1 for line in lines)
        try:
            return [Use(*json.loads(line)) for line in dict.fromkeys(lines)]
        except (ValueError, TypeError):  # a full disk cuts a line short
            return [Use(obstacle="the log of the files that were read is damaged")]


def log_files(is_built_in: bool) -> None:
    """Logs what this worker reads from now on, if its run has asked for that.

    The programs that a built-in backend starts are part of its runtime, and so are no obstacle.
    """
    scratch = os.environ.get("TMPDIR", "")
    try:
        descriptor = os.open(os.path.join(scratch, _NAME), os.O_WRONLY | os.O_APPEND)
    except OSError:
        return
    ignored = (os.path.join(scratch, ""), "/proc/", "/sys/", "/dev/shm/", *_PLAIN_DEVICES)
    standard_library = os.path.join(sysconfig.get_path("stdlib"), "")
    logged: set[Use] = set()

    def uses(event: str, arguments: tuple[Any, ...]) -> Iterator[Use]:
        if event in _UNBOUNDED and not is_built_in:
            yield Use(obstacle=_UNBOUNDED[event])
        for path in _paths(event, arguments):
            if path.startswith(ignored) or (path.startswith(standard_library) and "-packages" not in path):
                continue
            if path.startswith("/dev/") or not os.path.isabs(path):
                yield Use(obstacle=f"a backend uses {path}, whose content cannot be checked")
            else:
                yield Use(path, stamp_of(path))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS:
            with contextlib.suppress(
                OSError, ValueError, TypeError
            ):  # it must not change what the backend does
                for use in set(uses(event, arguments)) - logged:
                    logged.add(use)
                    os.write(descriptor, json.dumps(use).encode() + b"\n")

    sys.addaudithook(hook)


def _paths(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    """Yields the absolute path that an event reads, or the bare name of a library that the system finds."""
    if event == "import" and arguments[1]:  # an extension module; other modules are opened
        yield os.path.abspath(arguments[1])
    elif event == "ctypes.dlopen" and arguments[0]:
        name = os.fsdecode(arguments[0])
        yield os.path.abspath(name) if os.sep in name else name
    elif event == "open" and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        if path.startswith("/dev/") or not arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            # Python does not open a source whose compiled form is up to date.
            is_compiled = path.endswith(".pyc") and "__pycache__" in path
            yield importlib.util.source_from_cache(path) if is_compiled else path
