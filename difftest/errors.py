"""The errors that reach users as one line, without a traceback."""

from __future__ import annotations

import os
from collections.abc import Iterable

ON_WINDOWS = "it needs Linux or macOS; on Windows, run it in WSL"


class DifftestError(Exception):
    """A problem that the user can fix. The message names what is wrong and why."""


class UsageError(DifftestError):
    """An option, backend or data file is wrong."""


class ModelError(DifftestError):
    """A file is not a readable model. The message gives the cause; callers add the path."""


class UnsupportedError(DifftestError):
    """A valid model needs an operator, a type or a format that is not supported."""


class UndefinedError(DifftestError):
    """An operator has no defined result for these inputs, such as a reshape to another size."""


class InternalError(Exception):
    """A bug in difftest. It is not a DifftestError, so that no handler mistakes it for bad input."""

    @classmethod
    def of(cls, error: Exception, during: str = "") -> InternalError:
        """Wraps `error` in an InternalError that names the line that raised it."""
        import traceback

        if isinstance(error, cls):
            return error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
        return cls(f"difftest itself failed{during and ' '}{during}, at {place}: {error!r:.400}")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns "; did you mean X?" for the nearest choice, or "" if none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    return "".join(
        f"; did you mean {by_lower[match]}?" for match in difflib.get_close_matches(word.lower(), by_lower, 1)
    )
