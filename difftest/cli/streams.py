"""Standard output and standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, TextIO

from ..report.text import printable


class Guarded:
    """A stream whose failure is kept for later, so that a full disk does not cost the run and its reports."""

    def __init__(self, stream: TextIO | None) -> None:
        self.problem = "" if stream else "it is closed"
        self._stream = stream or open(os.devnull, "w")  # noqa: SIM115

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def discard(self) -> None:
        """Keeps the last flush from failing, once nothing can be written."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self.discard()
            if isinstance(error, BrokenPipeError):
                raise
            self.problem = (error.strerror or str(error)).lower()


def complain(message: str) -> None:
    print(f"difftest: {printable(message)}", file=sys.stderr, flush=True)


def streams_are_apart() -> bool:
    """If so, why a check failed to run goes to both, since people and scripts often read only one."""
    try:
        return not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return sys.stdout is not sys.stderr
