"""Makes a race show, by running a case many times. Reproducers carry this source, so it needs only NumPy."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = list[NDArray[Any]]
Call = tuple[Arrays, tuple[int, ...]]  # inputs, and the subgraph if the session takes one

MOST_ROUNDS = 64
_CASES_PER_HALVING = 4  # of the rounds, so that many cases cost little more than a few
_ROUNDS_PER_OVERLAP = 64  # at most. A very short run mostly ends before another thread has woken.
# A thread that wakes takes a core from another at any point of its run, so runs overlap on one core too.
_PAUSE_SECONDS = 5e-5


class Repeater:
    """Runs each case in many rounds and then once more, and gives the outputs that are furthest from those.

    During the rounds, a thread for each of `others` runs the case before. A stateful model gets one run.
    """

    def __init__(
        self,
        run: Callable[..., Arrays],
        others: Sequence[Callable[..., Arrays]],
        rounds: int,
        is_stateful: bool,
    ) -> None:
        self._run, self._others, self._is_stateful = run, others, is_stateful
        self.rounds = rounds  # of each of the first cases
        self._earlier: Call | None = None
        self._cases = 0
        self._steps = 0  # how often another thread has begun or ended a run

    def run(self, inputs: Arrays, *subgraph: int) -> Arrays:
        call = copied(inputs), subgraph
        barrier, is_done = threading.Barrier(1 + len(self._others)), threading.Event()
        with ThreadPoolExecutor(barrier.parties) as threads:
            try:
                others = [
                    threads.submit(self._accompany, other, self._earlier or call, barrier, is_done)
                    for other in self._others
                ]
                barrier.wait()
                results = [self._run(inputs, *subgraph)] if self._is_stateful else self._extremes(call)
            except BaseException:
                barrier.abort()
                raise
            finally:
                is_done.set()
        self._earlier, self._cases = call, self._cases + 1
        if self._is_stateful:  # the other session had another history, on which an error may be right
            return results[0]
        for future in others:
            future.result()
        alone = self._run(inputs, *subgraph)
        return max([alone, *results], key=lambda outputs: largest_gap(alone, outputs))

    def _accompany(
        self, run: Callable[..., Arrays], call: Call, barrier: threading.Barrier, is_done: threading.Event
    ) -> None:
        barrier.wait()
        while True:
            inputs = copied(call[0])
            self._steps += 1
            run(inputs, *call[1])
            self._steps += 1
            if self._is_stateful or is_done.is_set():
                return
            time.sleep(_PAUSE_SECONDS)

    def _extremes(self, call: Call) -> list[Arrays]:
        """Returns the first round's outputs, and those that are furthest from them."""
        rounds = self._each_round(call)
        first = next(rounds)
        return [first, max(rounds, key=lambda outputs: largest_gap(first, outputs), default=first)]

    def _each_round(self, call: Call) -> Iterator[Arrays]:
        """With other threads, a round counts only if one of them got on meanwhile."""
        wanted = max(1, self.rounds >> self._cases // _CASES_PER_HALVING)
        for _ in range(wanted * _ROUNDS_PER_OVERLAP):
            inputs, steps = copied(call[0]), self._steps
            outputs = self._run(inputs, *call[1])
            wanted -= self._steps != steps or not self._others
            yield copied(outputs)  # a session may use its buffers again
            if not wanted:
                return


def copied(arrays: Sequence[NDArray[Any]]) -> Arrays:
    return [np.array(value) for value in arrays]


def largest_gap(first: Sequence[NDArray[Any]], second: Sequence[NDArray[Any]]) -> float:
    """Returns the largest difference as a share of its output's largest value, or -1 for the same bytes."""
    if [(value.dtype, value.shape) for value in first] != [(value.dtype, value.shape) for value in second]:
        return math.inf
    largest = -1.0
    for one, other in zip(first, second):  # noqa: B905
        if one.tobytes() != other.tobytes():
            if one.dtype.kind in "SUOc":
                return math.inf
            with np.errstate(all="ignore"):
                one, other = one.astype(np.float64), other.astype(np.float64)
                differs = (one != other) & ~(np.isnan(one) & np.isnan(other))
                size = np.abs(one).max(where=np.isfinite(one), initial=1e-300)
                gap = np.abs(one - other).max(where=differs, initial=0.0) / size
            largest = max(largest, math.inf if np.isnan(gap) else float(gap))
    return largest
