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
from .check import Check, Counterexample
from .violation import Violation

_MOST_LOADED = 256  # a mapped model holds a file descriptor
_MOST_LOADED_BYTES = 2**27


@dataclass(eq=False)
class Mounted:
    """One operator, cut out for one set of shapes."""

    part: Part
    loaded: Loaded
    is_stateful: bool
    nbytes: int
    history: list[Case] = field(default_factory=list)  # the cases that its present result depends on

    def counterexample(self, check: Check, violation: Violation) -> Counterexample:
        origin = self.part.origin
        return Counterexample(
            check, self.loaded.model, violation, site=origin(Site(0, 0)), origin=origin, is_cut=True
        )


class OpRunner:
    def __init__(self, graph: Graph, lane: Lane, timeout: float | None = None) -> None:
        self.lane = lane
        self._graph = graph
        self._timeout = timeout
        self._derived = [derived_constants(graph.format, subgraph) for subgraph in graph.subgraphs]
        self._mounted: OrderedDict[tuple[Site, object], Mounted] = OrderedDict()
        self._bytes = 0

    def reset(self) -> None:
        for mounted in self._mounted.values():
            mounted.history.clear()

    def is_weights(self, step: Step) -> bool:
        """Whether it only unpacks a constant, and so gives the same in every case."""
        return bool(step.operator.outputs) and step.operator.outputs[0] in self._derived[step.site.subgraph]

    def run(
        self, step: Step, output_shapes: Sequence[tuple[int, ...]] | None, extreme: bool
    ) -> tuple[Mounted, Outcome]:
        """Without `output_shapes`, the declared ones stand."""
        values = _by_tensor(step, step.inputs)
        mounted = self._mount(step, output_shapes or (), values)
        if not mounted.is_stateful:
            mounted.history.clear()
        fed = tuple(values[index] for index in mounted.part.inputs)
        mounted.history.append(Case(fed, fresh=not mounted.history, extreme=extreme))
        return mounted, mounted.loaded.run(mounted.history[-1:])[0]

    def _mount(
        self, step: Step, output_shapes: Sequence[tuple[int, ...]], values: dict[int, Array]
    ) -> Mounted:
        tensors = self._graph.subgraphs[step.site.subgraph].tensors
        scalars = (value.tobytes() for index, value in values.items() if tensors[index].is_primitive)
        key = (step.site, (*(value.shape for value in values.values()), *output_shapes, *scalars))
        if key in self._mounted:
            return self._mounted[key]
        part = cut_step(self._graph, step, output_shapes, self._derived[step.site.subgraph])
        nbytes = sum(value.nbytes for value in values.values())
        self._make_room(nbytes)
        self._bytes += nbytes
        loaded = self.lane.open(Model(part.graph), self._timeout)
        self._mounted[key] = Mounted(part, loaded, part.graph.is_stateful, nbytes)
        return self._mounted[key]

    def _make_room(self, nbytes: int) -> None:
        """The newest goes first: operators come round in order, so the oldest is needed soonest."""
        for key in reversed(list(self._mounted)):
            if len(self._mounted) < _MOST_LOADED and self._bytes + nbytes <= _MOST_LOADED_BYTES:
                return
            if not self._mounted[key].is_stateful:
                self._unmount(key)

    def _unmount(self, key: tuple[Site, object]) -> None:
        mounted = self._mounted.pop(key)
        self._bytes -= mounted.nbytes
        mounted.loaded.close()

    def close(self) -> None:
        for key in list(self._mounted):
            self._unmount(key)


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
