"""The time that the check of one model may take."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_CLEANUP_SECONDS = 1.0


class OutOfTime(BaseException):
    """Unwinds work that the budget no longer covers. No handler of ordinary errors may take it for one."""


class Deadline:
    """Shared by all the lanes and threads of one check. Ctrl-C ends it at once."""

    def __init__(self, seconds: float = math.inf, report: Callable[[str], None] = lambda stage: None) -> None:
        self.report = report  # is told what the check is doing, for a progress display
        self._began = time.monotonic()
        self._end = self._began + seconds
        self.interrupt: KeyboardInterrupt | None = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def remaining(self) -> float:
        return 0.0 if self.interrupt else max(self._end - time.monotonic(), 0.0)

    @property
    def reason(self) -> str:
        """Why work was left out."""
        return "the check was interrupted" if self.interrupt else "the budget ran out"

    def check(self) -> None:
        if not self.remaining:
            raise OutOfTime

    def check_cleanup(self) -> None:
        """As `check`, but a little later, so that a device can still be left tidy."""
        if time.monotonic() > self._end + _CLEANUP_SECONDS:
            raise OutOfTime

    def stop(self, interrupt: KeyboardInterrupt) -> None:
        self.interrupt, self._end = interrupt, min(self._end, time.monotonic())

    def best(self, start: T, improvements: Iterable[T]) -> T:
        """Returns the last of the improvements that came in time, or `start` if none did."""
        return [start, *self.collected(improvements, keep=1)][-1]

    def collected(self, items: Iterable[T], keep: int | None = None) -> list[T]:
        """Returns the items that came in time, or only the last `keep` of them."""
        found: deque[T] = deque(maxlen=keep)
        with self.keeping_results():
            found.extend(items)
        return list(found)

    @contextlib.contextmanager
    def keeping_results(self) -> Iterator[None]:
        """Ends the block quietly when time is up, so that the caller can go on with what it has."""
        try:
            yield
        except OutOfTime:
            pass
        except KeyboardInterrupt as interrupt:
            self.stop(interrupt)
