"""A PyTorch program as a flow of nodes, run in a worker."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UndefinedError, UsageError
from ..formats.graph import Array, Tensor
from ..lanes import backend
from ..lanes.lane import Lane
from ..processes.child import Death
from .flow import WHOLE, Node, Values, is_real

PROGRAM_SUFFIX = ".pt2"
_KEY = -2  # of the program in its worker, which holds no other model
_ROUNDINGS = 4  # how many roundoffs of its type a half-precision result of PyTorch's may be out


class ProgramFlow:
    """Raises UsageError if PyTorch does not load the file. Each run starts from the saved state."""

    def __init__(self, path: Path, lane: Lane) -> None:
        self._lane = lane
        self._current: Sequence[Array] | None = None  # the inputs of the worker's last run
        try:
            kind, answer = lane.call(lane.limits, "load", _KEY, lane.path, backend.Source(str(path)))
        except Death as death:
            raise UsageError(f"{path}: {lane.name} {death.cause} while it loaded that") from None
        if kind is not None:
            raise UsageError(f"{path}: PyTorch does not load it: {answer[0]}")
        nodes, inputs, outputs, self.roundoffs = self._ask("structure")
        self.nodes = {number: Node(**facts) for number, facts in nodes.items()}
        self.inputs = {number: _tensor(*facts) for number, *facts in inputs}
        self.outputs = [(number, _tensor(*facts)) for number, *facts in outputs]

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._lane.deadline.check()
        try:
            ran, answer = self._lane.call(self._lane.limits, "ask", _KEY, method, *arguments)
        except Death as death:
            raise UsageError(f"{self._lane.name} {death.cause}") from None
        if not ran:
            raise UndefinedError(f"PyTorch raises an error: {answer}")
        return answer

    def run(self, inputs: Sequence[Array], state: None = None) -> ProgramRun:
        self._current = None
        values = self._ask("trace", list(map(_portable, inputs)))
        self._current = inputs
        return ProgramRun(self, inputs, values)

    def ask_after(self, inputs: Sequence[Array], method: str, *arguments: Any) -> Any:
        """The worker keeps the sizes and constants of its last run, so that must be of these inputs."""
        if self._current is not inputs:
            self.run(inputs)
        return self._ask(method, *arguments)


class ProgramRun:
    state, is_open = None, False

    def __init__(self, flow: ProgramFlow, inputs: Sequence[Array], values: Values) -> None:
        self._flow, self._inputs, self.values = flow, inputs, values

    def compute(self, key: int, operands: Values, constants: Mapping[int, Array] = {}) -> Array:
        if self._flow.nodes[key].operator == WHOLE:
            return self.values[key]
        given = {read: _portable(operands[read]) for read in self._flow.nodes[key].reads}
        changed = {slot: _portable(value) for slot, value in constants.items()}
        value: Array = self._flow.ask_after(self._inputs, "compute", key, given, changed)
        return value

    def constants(self, key: int) -> dict[int, Array]:
        if self._flow.nodes[key].operator == WHOLE:
            return {}
        return dict(self._flow.ask_after(self._inputs, "constants", key))

    def rounding(self, keys: Collection[int], operands: Values) -> Values:
        halves = (key for key in keys if key in self._flow.roundoffs)
        return {key: np.float32(self.values[key]) * _ROUNDINGS * self._flow.roundoffs[key] for key in halves}


def _portable(value: Array) -> Array:
    """The worker may lack NumPy's extra float types."""
    return value.astype(np.float32) if is_real(value) and value.dtype.kind != "f" else value


def _tensor(name: str, dtype: str, sizes: tuple[int, ...]) -> Tensor:
    return Tensor(name, dtype, tuple(map(abs, sizes)), sizes if -1 in sizes else None)
