"""Shortens what a process has printed, and keeps the line that says why it failed."""

from __future__ import annotations

import re
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
# Most telling first. A stack trace or a memory map often follows such a line, and pushes it out of any tail.
_CAUSES = (
    r"what\(\):|\w+Sanitizer:|\bassert(ion)?\b|\bd?check\w* fail|\bfatal\b|\bpanic|^F\d{4} ",
    r"\berror\b|\w(Error|Exception):|\bfail(ed|ure)\b|\babort|\binvalid\b|\bcorrupt",
    r"\S",
)
_LONGEST_LINE = 500


def plain_lines(text: str) -> list[str]:
    return _COLOUR.sub("", text).strip().splitlines()


def excerpt(lines: Sequence[str], count: int) -> list[str]:
    """Returns the last `count` lines, after an earlier one if that gives the cause."""
    start = max(0, len(lines) - count)
    matches = (at for cause in _CAUSES for at, line in enumerate(lines) if re.search(cause, line, re.I))
    place = next(matches, start)
    end = place + 1
    if place < start and lines[place].endswith(":"):  # as in Rust, where the next line has the message
        end = min(end + 1, start)
    kept = [*lines[place:end], *["..."] * (end < start)] if place < start else []
    return [_shortened(line) for line in (*kept, *lines[start:])]


def _shortened(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE + 3 else f"{line[:half]}...{line[-half:]}"
