"""Measures whether a binding lets other Python threads run during an inference."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np

# These are all CPU time, which a busy machine does not stretch.
_PATIENCE_SECONDS = 0.5
_BRIEF_SECONDS = 0.002  # any binding holds the GIL for a moment, to pass its arguments
_HELD_SHARE = 0.9  # of an inference
_LEAST_TRIES = 3
_NEVER = 1000.0  # seconds after which Python takes the GIL from a thread


def releases_gil(prepare: Callable[[], Callable[[], object]]) -> bool:
    """Whether another thread gets to run during an inference, and not only at its edges.

    `prepare` gives a function that runs one inference. It is tried until the answer is yes, or often enough.
    """
    clock: Callable[[], float] = time.process_time
    if hasattr(time, "pthread_getcpuclockid"):  # macOS lacks it
        clock = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    turns: list[float] = []
    is_done = threading.Event()

    def take_turns() -> None:
        while not is_done.wait(1e-4):
            turns.append(clock())

    other, interval = threading.Thread(target=take_turns), sys.getswitchinterval()
    sys.setswitchinterval(_NEVER)
    other.start()
    try:
        tries, until = 0, clock() + _PATIENCE_SECONDS
        while tries < _LEAST_TRIES or clock() < until:
            run, tries = prepare(), tries + 1
            turns[:] = [clock()]
            run()
            times = [*turns, clock()]
            longest = max(_BRIEF_SECONDS, _HELD_SHARE * (times[-1] - times[0]))
            if len(times) > 2 and np.diff(times).max() < longest:
                return True
        return False
    finally:
        is_done.set()
        other.join()
        sys.setswitchinterval(interval)
