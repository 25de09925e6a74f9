"""What checking one model takes, and the limits of its lanes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..lanes.discovery import REFERENCE, BackendSpec
from ..lanes.lane import Lane
from ..options import Options
from ..processes.child import Limits
from ..results import ModelResult, Result

_LEAST_MEMORY_LIMIT = 2**32


@dataclass(frozen=True)
class Job:
    """All that checking one model takes. It can be sent to another process."""

    path: str
    options: Options
    backends: tuple[BackendSpec, ...]
    seed: int


class Observer:
    """Is told how a check goes."""

    def started(self, seed: int, models: int) -> None:
        pass

    def warned(self, message: str) -> None:
        """About the run as a whole."""

    def advanced(self, cases: int) -> None:
        """More generated cases have run. Not called while several models are checked at once."""

    def working(self, stage: str) -> None:
        """Says what the check is doing after its cases, from any thread. Likewise not for several models."""

    def finished(self, result: ModelResult) -> None:
        pass

    def interrupted(self, result: Result) -> None:
        """Gives what is known of the run, before Ctrl-C unwinds it."""


def limits_for(options: Options, model_bytes: int) -> Limits:
    megabytes = options.memory_limit
    return Limits(
        options.timeout, megabytes * 2**20 if megabytes else max(_LEAST_MEMORY_LIMIT, 8 * model_bytes)
    )


def start(lanes: Iterable[Lane], options: Options, model_bytes: int) -> None:
    """Sets their limits and starts their workers, without waiting for them."""
    for lane in lanes:
        lane.limits = limits_for(options, model_bytes)
        if lane.backend.name == REFERENCE:  # a short timeout is meant for the runtimes under test
            lane.limits = replace(lane.limits, seconds=max(lane.limits.seconds, Options.timeout))
        lane.spawn()
