"""The errors that reach users as one line, without a traceback."""

from __future__ import annotations

import contextlib
import errno
import os
import warnings
from collections.abc import Iterable, Iterator

ON_WINDOWS = "it needs Linux or macOS; on Windows, run it in WSL"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**16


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


class NoRoomError(DifftestError):
    """The temporary folder is full. That is the fault of no model and no backend."""

    @classmethod
    def of(cls, number: int) -> NoRoomError:
        import tempfile

        remedy = "make room there, or set TMPDIR to another folder"
        if number == errno.EFBIG:
            remedy = "raise the limit on a file's size (ulimit -f), or set TMPDIR to another folder"
        return cls(
            f"the temporary folder {tempfile.gettempdir()} is full: {os.strerror(number).lower()}; {remedy}"
        )


def room_errno(error: BaseException | None) -> int:
    """Returns the errno if the error came of a write that found no room, or else 0."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return error.errno
    return room_errno(error.__cause__) if error else 0


def probe_room() -> int:
    """Tries a small write in the temporary folder. Returns the errno if that finds no room, or else 0.

    Native code that cannot write fails in its own words, or dies.
    """
    import tempfile

    try:
        with tempfile.TemporaryFile() as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return room_errno(error)
    return 0


@contextlib.contextmanager
def without_numpy_warnings() -> Iterator[None]:
    """Hides NumPy's warnings in every thread. Overflow, NaN and empty tensors are ordinary cases here."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


@contextlib.contextmanager
def explaining_no_room() -> Iterator[None]:
    """For code whose other writes report their own errors, as those of atomic.py do."""
    try:
        yield
    except OSError as error:
        if number := room_errno(error):
            raise NoRoomError.of(number) from None
        raise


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
