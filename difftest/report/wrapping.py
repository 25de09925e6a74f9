"""Breaks long lines to fit standard output."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Iterable, Sequence

_PIPED_WIDTH = 132
_HANG = 4  # columns by which a line's later parts are indented
_LABEL = re.compile(r" {2}(\S+( \S+)?)? {3,}")  # a runtime's name and version, before the text about it
# What users copy: a command, a list of nodes, anything in quotes, and a flag with its value.
_WHOLE = (r"(?:reproduce: |keep_in_float = ).*", r"`[^`]*`", r'"[^"]*"', r"--[\w-]+ (?=\S)")


def terminal_width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def fitted(lines: Iterable[str], paths: Sequence[str] = ()) -> str:
    """Returns the lines as text for standard output. No line is broken inside one of `paths`.

    Scripts search piped output line by line. So there a model's first line stays whole, and the others
    break only between clauses. COLUMNS is no guide there, since readline exports it to every child.
    """
    if width := terminal_width():
        return "\n".join(part for line in lines for part in wrapped(line, width, paths))
    parts = (wrapped(line, _PIPED_WIDTH, paths, False) if line.startswith(" ") else [line] for line in lines)
    return "\n".join(part for own in parts for part in own)


def wrapped(line: str, width: int, paths: Sequence[str] = (), breaks_clauses: bool = True) -> list[str]:
    """Breaks a line between its clauses, and between words where one clause is too long."""
    if len(line) <= width:
        return [line]
    label = _LABEL.match(line)
    hang = label.end() if label and label.end() < width // 2 else len(line) - len(line.lstrip()) + _HANG
    whole = [*(re.escape(path) for path in paths if " " in path), *_WHOLE]
    clauses: list[list[str]] = [[]]
    for word in re.findall(rf" *(?:{'|'.join(whole)}|\S)+", line):
        clauses[-1].append(word)
        if word.endswith(";"):
            clauses.append([])
    lines = [""]
    for words in filter(None, clauses):
        clause = "".join(words)
        is_too_long = (hang + len(clause.lstrip()) if lines[-1] else len(clause)) > width
        for piece in words if breaks_clauses and is_too_long else [clause]:
            if lines[-1] and len(lines[-1] + piece) > width:
                lines.append(" " * hang + piece.lstrip())
            else:
                lines[-1] += piece
    return lines
