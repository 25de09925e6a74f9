"""Tolerance output and standard error."""

from __future__ import annotations

import os
import sys

from ..report.text import printable


def complain(message: str) -> None:
    print(f"difftest: {printable(message)}", file=sys.stderr, flush=True)


def streams_are_apart() -> bool:
    """If so, why a check failed to run goes to both, since people and scripts often read only one."""
    try:
        return not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return sys.stdout is not sys.stderr
