"""The model that was converted: a file that the reference runs, or a PyTorch program in a worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ..deadline import Deadline
from ..errors import UndefinedError, UsageError
from ..formats.graph import Array, Graph, Operator, Subgraph, Tensor
from ..formats.storage import is_float
from ..lanes import backend
from ..lanes.lane import Lane
from ..ops.exact import Exact
from ..ops.interpreter import Interpreter
from ..ops.rounding import is_quantized, to_real, to_stored
from ..ops.step import Step
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from ..processes.child import Death

PROGRAM_SUFFIX = ".pt2"

Values = dict[int, Array]  # real ones, by the number of their tensor


class Node(NamedTuple):
    """What makes one of the source's tensors. An input has no operator."""

    tensor: str
    operator: str = ""
    name: str = ""  # in the file; for PyTorch, its module
    number: int = -1
    reads: tuple[int, ...] = ()  # tensors that depend on the inputs
    has_weights: bool = False
    moves: bool = False
    clamps: bool = False
    line: str = ""  # of the Python source

    @property
    def label(self) -> str:
        return self.name or (f"{self.operator} {self.number}" if self.operator else self.tensor)


class Source(Protocol):
    nodes: dict[int, Node]  # in the order of a run
    inputs: dict[int, Tensor]
    outputs: list[tuple[int, Tensor]]

    def run(
        self, inputs: Sequence[Array], substitutes: Mapping[int, Array] = {}, until: int | None = None
    ) -> Values:
        """Returns each tensor as it is computed. Later operators read its substitute, if it has one.

        It may stop after the tensor `until`. Raises UndefinedError if the inputs have no result.
        """


def depending_on_inputs(format: str, body: Subgraph) -> set[int]:
    found = set(body.inputs)
    for operator in body.operators:
        if found.intersection(operator.operands) and Trait.READS_SHAPE not in traits_of(format, operator):
            found.update(operator.outputs)
    return found


def has_weights(format: str, body: Subgraph, operator: Operator, varying: set[int]) -> bool:
    definition = definition_of(format, operator)
    if definition.traits & (Trait.POINTWISE | Trait.MOVES):
        return False
    multiplies = definition.sums is not None and definition.sums.has_products
    return multiplies or any(
        at not in varying and len(body.tensors[at].shape) > 1 for at in operator.operands
    )


class _Stop(UndefinedError):
    pass


class GraphSource:
    def __init__(self, graph: Graph, deadline: Deadline) -> None:
        self._graph, self._deadline = graph, deadline
        self._body = body = graph.subgraphs[0]
        self.inputs = {index: body.tensors[index] for index in body.inputs}
        self.outputs = [(index, body.tensors[index]) for index in body.outputs]
        self.nodes = {index: Node(tensor.name) for index, tensor in self.inputs.items()}
        varying = depending_on_inputs(graph.format, body)
        for position, operator in enumerate(body.operators):
            traits, reads = (
                traits_of(graph.format, operator),
                tuple(at for at in operator.operands if at in varying),
            )
            facts = (
                has_weights(graph.format, body, operator, varying),
                Trait.MOVES in traits,
                Trait.CLAMPS in traits,
            )
            number = position if operator.number is None else operator.number
            for index in (at for at in operator.outputs if at in varying or at in body.outputs):
                self.nodes[index] = Node(
                    body.tensors[index].name, operator.name, operator.node, number, reads, *facts
                )

    def run(
        self, inputs: Sequence[Array], substitutes: Mapping[int, Array] = {}, until: int | None = None
    ) -> Values:
        values: Values = {}

        def passed_on(index: int, value: Array) -> Array:
            tensor = self._body.tensors[index]
            if index in self.nodes:
                values[index] = to_real(value, tensor).astype(np.float32) if is_quantized(tensor) else value
            if index == until:
                raise _Stop
            is_real = is_float(tensor.dtype) or is_quantized(tensor)
            if not is_real or index not in substitutes or substitutes[index].size != value.size:
                return value
            return to_stored(Exact(substitutes[index].reshape(value.shape)), tensor)

        def execute(step: Step) -> list[Array]:
            self._deadline.check()
            outputs = step.compute()
            return outputs if step.site.subgraph else list(map(passed_on, step.operator.outputs, outputs))

        try:
            with np.errstate(all="ignore"):
                outputs = Interpreter(self._graph).run(
                    list(map(passed_on, self._body.inputs, inputs)), 0, execute
                )
        except _Stop:
            return values
        return dict(zip(self._body.outputs, outputs, strict=True)) | values


class ProgramSource:
    """Raises UsageError if PyTorch does not load the file."""

    _KEY = -2  # of the program in its worker, which holds no other model

    def __init__(self, path: Path, lane: Lane) -> None:
        self._lane = lane
        try:
            kind, answer = lane.call(
                lane.limits, "load", self._KEY, lane.path, backend.Source(str(path)), False
            )
            if kind is not None:
                raise UsageError(f"{path}: PyTorch does not load it: {answer[0]}")
            nodes, inputs, outputs = lane.call(lane.limits, "ask", self._KEY, "structure")[1]
        except Death as death:
            raise UsageError(f"{path}: {lane.name} {death.cause} while it loaded that") from None
        self.nodes = {number: Node(*facts) for number, facts in nodes.items()}
        self.inputs = {number: self._tensor(*facts) for number, *facts in inputs}
        self.outputs = [(number, self._tensor(*facts)) for number, *facts in outputs]

    @staticmethod
    def _tensor(name: str, dtype: str, sizes: tuple[int, ...]) -> Tensor:
        return Tensor(name, dtype, tuple(map(abs, sizes)), sizes if -1 in sizes else None)

    def run(
        self, inputs: Sequence[Array], substitutes: Mapping[int, Array] = {}, until: int | None = None
    ) -> Values:
        try:
            ran, answer = self._lane.call(
                self._lane.limits, "ask", self._KEY, "trace", inputs, dict(substitutes), until
            )
        except Death as death:
            raise UsageError(f"{self._lane.name} {death.cause}") from None
        if not ran:
            raise UndefinedError(f"PyTorch raises an error: {answer}")
        values: Values = answer
        return values
