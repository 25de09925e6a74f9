"""Drives Hypothesis, through its public API, to draw examples and to shrink one that fails."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from queue import SimpleQueue
from random import Random
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st

from ..processes.child import Limits, Service
from ..processes.wire import Channel

T = TypeVar("T")

# Drawing integers makes Hypothesis keep files in the working folder, unless the process is told otherwise.
_SERVICE = Service(__name__, {"HYPOTHESIS_STORAGE_DIRECTORY": os.devnull})


class Exhausted(Exception):
    """Raised by a predicate to end shrinking."""


class _Stop(BaseException):
    """Unwinds Hypothesis, which would take an Exception for a failure to shrink."""


def _settings(examples: int, *phases: hypothesis.Phase) -> hypothesis.settings:
    """Names every setting that matters, since the others come from the user's profile."""
    return hypothesis.settings(
        backend="hypothesis",
        database=None,
        deadline=None,
        derandomize=False,
        max_examples=examples,
        phases=[hypothesis.Phase.generate, *phases],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )


def evenly(options: Sequence[T]) -> st.SearchStrategy[T]:
    """Picks by coin flips. Hypothesis mixes constants from the imported modules into any other draw, and then
    a seed would give other cases under pytest than from the command.
    """
    flips = (len(options) - 1).bit_length() + (len(options).bit_count() > 1)
    bits = st.tuples(*[st.booleans()] * flips)
    return bits.map(lambda drawn: options[sum(bit << at for at, bit in enumerate(drawn)) % len(options)])


def examples(strategy: st.SearchStrategy[T], seed: int, count: int) -> list[T]:
    """The strategy must be made of `evenly`, and have more than `count` values."""
    found: list[T] = []

    @hypothesis.seed(seed)
    @_settings(count + 1)
    @hypothesis.given(strategy)
    def collect(example: T) -> None:
        found.append(example)

    # The caller may be inside the user's own `@given` test, and Hypothesis does not nest in one thread.
    _in_drawing_thread(collect)
    return found[-count:]  # the first is always the simplest


def _in_drawing_thread(work: Callable[[], None]) -> None:
    executor = _drawing_thread(os.getpid())
    try:
        future = executor.submit(work)
    except KeyboardInterrupt:
        # The executor may have started its thread without noting it, and Python would wait for that at exit.
        executor.shutdown(wait=False, cancel_futures=True)
        _drawing_thread.cache_clear()
        raise
    future.result()


@cache
def _drawing_thread(process: int) -> ThreadPoolExecutor:
    """One for each process, since Hypothesis collects all garbage when it first runs in a thread."""
    return ThreadPoolExecutor(1, "difftest-hypothesis")


def minimise(start: Sequence[int], fails: Callable[[list[int]], bool]) -> list[int]:
    """Lowers each number towards zero while `fails` holds. It is taken to hold for `start`."""
    best = list(start)
    verdicts = {tuple(start): True}  # a fault that comes and goes must not look like a flaky test
    with _SERVICE.reserved() as child, contextlib.suppress(Exhausted):
        numbers = child.call(Limits(), "begin", list(start))
        while numbers is not None:
            if (key := tuple(numbers)) not in verdicts:
                verdicts[key] = fails(numbers)
            best = min(best, numbers) if verdicts[key] else best
            numbers = child.call(Limits(), "answer", verdicts[key])
    return best


class _Shrinker:
    """Runs in the child. Each method returns the next numbers to try, or None at the end."""

    _questions: Generator[list[int], None, None] | None = None

    def begin(self, start: list[int]) -> list[int] | None:
        if self._questions:
            self._questions.close()
        self._answers: SimpleQueue[bool | None] = SimpleQueue()
        self._questions = _in_thread(partial(_shrink, start), self._answers)
        return next(self._questions, None)

    def answer(self, fails: bool) -> list[int] | None:
        assert self._questions is not None
        self._answers.put(fails)
        return next(self._questions, None)


def serve(channel: Channel) -> None:
    channel.answer(_Shrinker())


def _shrink(start: list[int], ask: Callable[[list[int]], bool]) -> None:
    has_started = False

    @st.composite
    def candidates(draw: st.DrawFn) -> tuple[bool, list[int]]:
        # Hypothesis shrinks only what it has generated. So one branch can give nothing but `start`, and the
        # shrinker then moves to the simpler branch, where the same numbers are free to fall.
        is_start = draw(st.booleans())
        return is_start, [draw(st.integers(most * is_start, most)) if most else 0 for most in start]

    def fails(candidate: tuple[bool, list[int]]) -> bool:
        nonlocal has_started
        has_started |= candidate[0]
        numbers = candidate[1]
        return (has_started or numbers == start or not any(numbers)) and ask(numbers)

    hypothesis.find(candidates(), fails, settings=_settings(1000, hypothesis.Phase.shrink), random=Random(0))


def _in_thread(
    work: Callable[[Callable[[Any], bool]], object], answers: SimpleQueue[bool | None]
) -> Generator[Any, None, None]:
    """Runs `work` in a thread of its own, and yields what it asks."""
    questions: SimpleQueue[Any] = SimpleQueue()

    def ask(question: Any) -> bool:
        questions.put(question)
        if (answer := answers.get()) is None:
            raise _Stop
        return answer

    def run() -> None:
        try:
            work(ask)
            questions.put(_Stop())
        except BaseException as error:
            questions.put(error)

    thread = threading.Thread(target=run, name="difftest-hypothesis", daemon=True)
    thread.start()
    try:
        while not isinstance(question := questions.get(), BaseException):
            yield question
        if not isinstance(question, _Stop):
            raise question
    finally:
        answers.put(None)
        thread.join()
