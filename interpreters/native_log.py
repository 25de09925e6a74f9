"""The reasons that a native runtime gives only on standard error. Reproducers carry this source."""

import contextlib
import faulthandler
import os
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def native_log(quiet: bool = False) -> Iterator[Callable[[], str]]:
    """Gives a function for what has been written since. Unless quiet, it reaches standard error too."""
    if not quiet and _is_readable_file(2):  # as in a worker, whose log must keep a crash's last words
        start = os.fstat(2).st_size
        yield lambda: _text_from(2, start)
        return
    if threading.current_thread() is not threading.main_thread():  # two could not both put it back
        yield str
        return
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        if traces_crashes := not quiet and faulthandler.is_enabled():  # as a reproducer does
            faulthandler.enable(original)
        try:
            yield lambda: _text_from(file.fileno(), 0)
        finally:
            os.dup2(original, 2)
            if traces_crashes:
                faulthandler.enable(2)
            os.close(original)
            if not quiet:
                os.write(2, _text_from(file.fileno(), 0).encode())


def one_line(log: str) -> str:
    lines = (" ".join(line.split()) for line in log.splitlines())
    return "; ".join(dict.fromkeys(filter(None, lines)))


def _is_readable_file(descriptor: int) -> bool:
    try:
        os.pread(descriptor, 1, 0)
    except OSError:
        return False
    return stat.S_ISREG(os.fstat(descriptor).st_mode)


def _text_from(descriptor: int, start: int) -> str:
    return os.pread(descriptor, max(os.fstat(descriptor).st_size - start, 0), start).decode(errors="replace")
