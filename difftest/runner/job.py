"""What checking one model takes, and the limits of its lanes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..errors import UnsupportedError, UsageError
from ..formats.graph import Tensor
from ..formats.model import Model
from ..formats.storage import numpy_dtype
from ..lanes.discovery import REFERENCE, BackendSpec
from ..lanes.lane import Lane
from ..options import Options
from ..processes.child import Limits
from ..results import ModelResult, Result

# What the main process needs, as a multiple of a case's inputs or outputs, and of any other computed tensor.
_PER_PORT_BYTE, _PER_INNER_BYTE = 12, 6


@dataclass(frozen=True)
class Job:
    """All that checking one model takes. It can be sent to another process."""

    path: str
    options: Options
    backends: tuple[BackendSpec, ...]
    seed: int
    run: tuple[str, ...] = ()  # the paths of all the run's models, which may share a folder of samples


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

    def found(self, fault: str) -> None:
        """A fault that will end as a finding is about to be reduced. Likewise not for several models."""

    def finished(self, result: ModelResult) -> None:
        pass

    def interrupted(self, result: Result) -> None:
        """Gives what is known of the run, before Ctrl-C unwinds it."""


def limits_for(options: Options, model_bytes: int) -> Limits:
    return Limits(options.timeout, options.memory_bytes(model_bytes))


def require_room(model: Model, options: Options) -> None:
    """Raises UsageError if the model's tensors would take the main process past the memory limit."""
    from ..cases.overrides import input_names, matched  # with Hypothesis

    graph = model.graph
    computed = (tensor for tensor in graph.tensors() if tensor.constant is None)
    needs = [(_PER_INNER_BYTE, _bytes_of(tensor), f'tensor "{tensor.name}" takes') for tensor in computed]
    for number, _ in graph.entries:
        body, shapes = graph.subgraphs[number], matched(options.shapes, input_names(graph, number))
        inputs = (
            replace(item, shape=shapes.get(at, item.shape)) for at, item in enumerate(body.input_tensors)
        )
        needs.append((_PER_PORT_BYTE, sum(map(_bytes_of, inputs)), "its inputs take"))
        needs.append((_PER_PORT_BYTE, sum(map(_bytes_of, body.output_tensors)), "its outputs take"))
    factor, size, subject = max(needs, key=lambda need: need[0] * need[1])
    limit = limits_for(options, model.size).memory_bytes
    if factor * size > limit:
        raise UsageError(
            f"{subject} {size / 2**20:.0f} MB, so checking it needs about {factor * size / 2**20:.0f} MB,"
            f" which is past the memory limit of {limit / 2**20:.0f} MB; raise --memory-limit"
        )


def _bytes_of(tensor: Tensor) -> int:
    try:
        return tensor.size * numpy_dtype(tensor.dtype).itemsize
    except UnsupportedError:
        return 0


def set_limits(lanes: Iterable[Lane], options: Options, model_bytes: int) -> None:
    for lane in lanes:
        lane.limits = limits_for(options, model_bytes)
        if lane.backend.name == REFERENCE:  # a short timeout is meant for the runtimes under test
            lane.limits = replace(lane.limits, seconds=max(lane.limits.seconds, Options.timeout))
