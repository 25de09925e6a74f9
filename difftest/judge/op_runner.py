"""Runs single operators of a model on a lane."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ..cases.case import Case
from ..formats.graph import Array, Graph, Site
from ..formats.model import Model
from ..lanes.lane import Lane, Loaded
from ..lanes.outcome import Outcome
from ..ops.cutting import Part, cut, derived_constants, is_frozen
from ..ops.step import Step
from .violation import Counterexample, Violation

_MOST_LOADED = 256  # a mapped model holds a file descriptor
_MOST_LOADED_BYTES = 2**27


@dataclass(eq=False)
class CutOperator:
    """One operator, cut out for one set of shapes."""

    part: Part
    loaded: Loaded
    is_stateful: bool
    nbytes: int
    history: list[Case] = field(default_factory=list)  # the cases that its present result depends on

    def counterexample(self, violation: Violation) -> Counterexample:
        return Counterexample(self.loaded.model, violation, self.part.origin)


class OpRunner:
    def __init__(self, graph: Graph, lane: Lane) -> None:
        self.lane = lane
        self.graph = graph
        self._derived = [derived_constants(graph.format, subgraph) for subgraph in graph.subgraphs]
        self._loaded: OrderedDict[tuple[Site, object], CutOperator] = OrderedDict()
        self._bytes = 0

    def reset(self) -> None:
        for alone in self._loaded.values():
            alone.history.clear()

    def is_weights(self, step: Step) -> bool:
        """Whether it only unpacks a constant, and so gives the same in every case."""
        return bool(step.operator.outputs) and step.operator.outputs[0] in self._derived[step.site.subgraph]

    def run(
        self, step: Step, output_shapes: Sequence[tuple[int, ...]] | None, extreme: bool
    ) -> tuple[CutOperator, Outcome]:
        """Without `output_shapes`, the declared ones stand."""
        values = _by_tensor(step, step.inputs)
        alone = self._cut_out(step, output_shapes or (), values)
        if not alone.is_stateful:
            alone.history.clear()
        fed = tuple(values[index] for index in alone.part.inputs)
        alone.history.append(Case(fed, fresh=not alone.history, extreme=extreme))
        return alone, alone.loaded.run(alone.history[-1:])[0]

    def _cut_out(
        self, step: Step, output_shapes: Sequence[tuple[int, ...]], values: dict[int, Array]
    ) -> CutOperator:
        tensors = self.graph.subgraphs[step.site.subgraph].tensors
        scalars = (value.tobytes() for index, value in values.items() if tensors[index].is_primitive)
        key = (step.site, (*(value.shape for value in values.values()), *output_shapes, *scalars))
        if key in self._loaded:
            return self._loaded[key]
        part = cut_step(self.graph, step, output_shapes, self._derived[step.site.subgraph])
        nbytes = sum(value.nbytes for value in values.values())
        self._make_room(nbytes)
        self._bytes += nbytes
        loaded = self.lane.open(Model(part.graph))
        self._loaded[key] = CutOperator(part, loaded, part.graph.is_stateful, nbytes)
        return self._loaded[key]

    def _make_room(self, nbytes: int) -> None:
        """Unloads the newest operators first, since they come round in order and the oldest is next."""
        for key in reversed(list(self._loaded)):
            if len(self._loaded) < _MOST_LOADED and self._bytes + nbytes <= _MOST_LOADED_BYTES:
                return
            if not self._loaded[key].is_stateful:
                self._unload(key)

    def _unload(self, key: tuple[Site, object]) -> None:
        alone = self._loaded.pop(key)
        self._bytes -= alone.nbytes
        alone.loaded.close()

    def close(self) -> None:
        for key in list(self._loaded):
            self._unload(key)


def _by_tensor(step: Step, operands: Sequence[Array | None]) -> dict[int, Array]:
    pairs = zip(step.operator.inputs, operands, strict=True)
    return {index: value for index, value in pairs if value is not None}


def cut_step(
    graph: Graph, step: Step, output_shapes: Sequence[tuple[int, ...]], derived: Collection[int]
) -> Part:
    """Returns the operator as a model of its own, for the shapes that it has now."""
    tensors, values = graph.subgraphs[step.site.subgraph].tensors, _by_tensor(step, step.inputs)
    shapes = {index: value.shape for index, value in values.items()}
    shapes.update(zip(step.operator.outputs, output_shapes, strict=False))
    frozen = {index: value for index, value in values.items() if is_frozen(tensors[index], index, derived)}
    return cut(graph, step.site.subgraph, [step.site.position], shapes, frozen, step.operator.outputs)
