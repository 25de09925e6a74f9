"""A TOML file whose errors name their line."""

from __future__ import annotations

import bisect
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from .errors import UsageError

Key = tuple[str | int, ...]

_MAY_START_STATEMENT = re.compile(r"\s*\[|[^#=]*=")


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            data = path.read_bytes()
            # Windows tools write UTF-8 with a byte order mark, or UTF-16.
            self._text = data.decode(json.detect_encoding(data))
            self.content = tomllib.loads(self._text)
        except OSError as error:
            raise UsageError(f"{path}: {(error.strerror or str(error)).lower()}") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UsageError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None
        except RecursionError:
            raise UsageError(f"{path}: not valid TOML: it is nested too deeply") from None
        except ValueError as error:
            place = re.search(r"at line (\d+)", str(error))
            line = int(place[1]) if place else self._text.rstrip().count("\n") + 1
            raise UsageError(f"{path}:{line}: not valid TOML: {error}") from None

    def error(self, key: Key, problem: str) -> UsageError:
        return UsageError(f"{self.path}:{self._line_of(key)}: {problem}")

    def _line_of(self, key: Key) -> int:
        """Returns the line that defines `key`. tomllib keeps no positions, so this searches for the shortest
        prefix of the file that has the key.
        """
        lines = [line + "\n" for line in self._text.split("\n")]
        cuts = [number for number, line in enumerate(lines) if _MAY_START_STATEMENT.match(line)]

        def statement_at(index: int) -> tuple[int, dict[str, Any]]:
            """Returns the line where a statement starts, and the parsed content before it."""
            for cut in reversed(cuts[: index + 1]):
                try:
                    return cut + 1, tomllib.loads("".join(lines[:cut]))
                except tomllib.TOMLDecodeError:  # the cut is inside a value of several lines
                    continue
            return 1, {}

        after = bisect.bisect_left(range(len(cuts)), True, key=lambda at: _has(statement_at(at)[1], key))
        return statement_at(after - 1)[0]


def _has(content: Any, key: Key) -> bool:
    try:
        for part in key:
            content = content[part]
    except (LookupError, TypeError):
        return False
    return True
