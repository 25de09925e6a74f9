"""Finds the inner tensors that a lane can give as outputs while the model's own outputs keep every byte."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from ..cases.case import Case
from ..formats.graph import Array, Graph, Subgraph, Tensor
from ..formats.layouts import without_memory_plan
from ..formats.model import Model
from ..formats.storage import dense_bytes
from ..formats.subgraphs import with_callees
from ..lanes.lane import Lane, Loaded
from ..ops.cutting import derived_constants
from ..ops.table import traits_of
from ..ops.traits import Trait
from .bytediff import equal_in_value
from .fusions import Neighbours

_MOST_LOADS = 48
_LEAST_LOADS = 16
_LOADED_BYTES = 2**31  # of constants, over all the loads of one search
_SMALL_MODEL = 2**23  # bytes of constants. Up to here a load costs less than judging a fused stretch.

Outputs = Sequence[Sequence[Array]]  # of each case
Values = dict[int, Array]  # what the lane had in one case, by tensor
StandsFor = Callable[[Outputs, Outputs], bool]  # whether the first run may be judged in place of the second


def tappable(graph: Graph, entry: int) -> dict[int, list[int]]:
    """Returns the inner tensors that can be outputs, by the position of the operator that writes them."""
    body = graph.subgraphs[entry]
    writes = Counter(index for operator in body.operators for index in operator.outputs)
    # A runtime that must give its unpacked weights as outputs no longer takes them for weights.
    barred = derived_constants(graph.format, body) | {*body.inputs, *body.outputs}
    found = {
        position: [
            index
            for index in operator.outputs
            if index not in barred and writes[index] == 1 and _is_plain(body.tensors[index])
        ]
        for position, operator in enumerate(body.operators)
        if Trait.ALIASES not in traits_of(graph.format, operator)
    }
    return {position: tensors for position, tensors in found.items() if tensors}


def _is_plain(tensor: Tensor) -> bool:
    is_special = tensor.is_variable or tensor.is_primitive or tensor.opaque or tensor.constant is not None
    has_type = tensor.dtype == "string" or (dense_bytes(tensor.dtype, 2) or 0) > 1  # and is not packed
    return has_type and not is_special and (tensor.size > 0 or bool(tensor.dynamic_axes))


def tapped(graph: Graph, entry: int, taps: Iterable[int]) -> Graph:
    """Returns the entry as a model with these tensors as more outputs.

    It has no memory plan of its own, since that would let later operators overwrite the taps.
    """
    graph = without_memory_plan(graph)
    body = graph.subgraphs[entry]
    alone = with_callees(graph, replace(body, outputs=(*body.outputs, *taps)))[0]
    return replace(alone, metadata=graph.metadata)  # which may ask for a lower precision


def values_of(body: Subgraph, case: Case, outputs: Sequence[Array]) -> Values:
    return dict(zip(body.inputs, case.inputs, strict=True)) | dict(zip(body.outputs, outputs, strict=True))


class Tapper:
    """Gives what one entry of a model had inside, on one lane. Its taps only ever become fewer."""

    def __init__(self, graph: Graph, entry: int, lane: Lane) -> None:
        self.graph = graph  # or an equal one, if only that can be tapped
        self._entry = entry
        self._lane = lane
        self._tensors = tappable(graph, entry)
        self._chosen = frozenset(self._tensors)
        self._loaded: Loaded | None = None
        self._seen: list[tuple[Sequence[Case], Outputs]] = []  # the runs that have ruled taps out
        self._values: list[Values] = []
        size = sum(tensor.constant.raw.nbytes for tensor in graph.tensors() if tensor.constant is not None)
        self._loads_left = max(_LEAST_LOADS, min(_MOST_LOADS, _LOADED_BYTES // max(size, 1)))
        self._loads_are_cheap = size <= _SMALL_MODEL and not lane.backend.is_command
        if size > _SMALL_MODEL and graph.format == "onnx":  # whose runtimes hardly ever keep every tap
            self._chosen -= Neighbours(graph, entry).usually_fused()

    @property
    def taps(self) -> tuple[int, ...]:
        return self._taps_of(self._chosen)

    def values(
        self, cases: Sequence[Case], outputs: Outputs, stands_for: StandsFor | None = None
    ) -> list[Values]:
        """Returns each case's inputs, outputs and taps, from a run that gives these outputs.

        With `stands_for`, a run that this accepts will do if the lane does not repeat them even without taps.
        """
        body = self.graph.subgraphs[self._entry]
        self._values = []
        if self._chosen:
            self._loaded = self._loaded or self._open(self._chosen)
            self._values = self._run(self._loaded, cases, outputs)
            if not self._values and stands_for and not self._repeats(cases, outputs):
                self._values = self._run(self._loaded, cases, outputs, stands_for)
            elif not self._values:
                self._seen.append((cases, outputs))
                self._search()
        found, self._values = self._values, []
        return found or [values_of(body, *pair) for pair in zip(cases, outputs, strict=True)]

    def close(self) -> None:
        if self._loaded:
            self._loaded.close()
        self._loaded = None

    def _repeats(self, cases: Sequence[Case], outputs: Outputs) -> bool:
        """It is taken to repeat if the model cannot be run so."""
        with self._lane.open(Model(tapped(self.graph, self._entry, ()))) as loaded:
            outcomes = loaded.run([replace(case, subgraph=0) for case in cases])
        return any(item.failure for item in outcomes) or _are_equal([at.outputs for at in outcomes], outputs)

    def _search(self) -> None:
        """Tries the taps outside the usual fusions first, and then bisects over kinds of edge."""
        self.close()
        tried, neighbours = self._chosen, Neighbours(self.graph, self._entry)
        likely = tried - neighbours.usually_fused()
        self._chosen = frozenset()
        if likely and ((likely != tried and self._add(likely)) or self._add_to_equal_model(likely)):
            rest = tried - likely if self._loads_are_cheap else frozenset()
        elif self._add(()):  # else the lane treats even a rewritten model without taps differently
            rest = tried if self._loads_are_cheap else likely
        else:
            rest = frozenset()
        kinds: dict[object, list[int]] = {}
        for position in sorted(rest):
            kinds.setdefault(neighbours.kind_of_edge(position), []).append(position)
        for kind in self._unfaithful(list(kinds.values())):
            self._narrow(kind)

    def _add_to_equal_model(self, positions: Collection[int]) -> bool:
        if (original := self.graph).format != "onnx":
            return False
        from ..ops.onnx.unsigned import with_unsigned_activations  # with every ONNX operator

        self.graph = with_unsigned_activations(original, self._entry) or original
        if self.graph is original or not self._add(positions):
            self.graph = original
        return self.graph is not original

    def _unfaithful(self, kinds: list[list[int]]) -> list[list[int]]:
        """Adds what it can of kinds that together change the outputs, and returns the others."""
        if len(kinds) < 2:
            return kinds
        halves = kinds[: len(kinds) // 2], kinds[len(kinds) // 2 :]
        if self._add([position for kind in halves[0] for position in kind]):
            return self._unfaithful(halves[1])
        found = self._unfaithful(halves[0])
        rest = [position for kind in halves[1] for position in kind]
        return found if self._add(rest) else found + self._unfaithful(halves[1])

    def _narrow(self, positions: list[int]) -> None:
        """A fusion takes every edge of its kind, so this ends as soon as both halves change the outputs."""
        if len(positions) > 1:
            first, second = positions[: len(positions) // 2], positions[len(positions) // 2 :]
            if self._add(first):
                self._narrow(second)
            elif self._add(second):
                self._narrow(first)

    def _add(self, positions: Collection[int]) -> bool:
        """Keeps these taps too, if they are faithful."""
        if self._loads_left <= 0:
            return False
        chosen = self._chosen.union(positions)
        loaded, values = self._open(chosen), []
        for cases, outputs in self._seen:
            if not (values := self._run(loaded, cases, outputs)):
                loaded.close()
                return False
        self.close()
        self._chosen, self._loaded, self._values = chosen, loaded, values
        return True

    def _taps_of(self, positions: Collection[int]) -> tuple[int, ...]:
        return tuple(index for position in sorted(positions) for index in self._tensors[position])

    def _open(self, positions: Collection[int]) -> Loaded:
        self._loads_left -= 1
        taps = self._taps_of(positions)
        return self._lane.open(Model(tapped(self.graph, self._entry, taps), taps=len(taps)))

    def _run(
        self, loaded: Loaded, cases: Sequence[Case], outputs: Outputs, stands_for: StandsFor | None = None
    ) -> list[Values]:
        """Returns nothing unless every case runs and keeps its outputs."""
        body = loaded.model.graph.subgraphs[0]
        outcomes = loaded.run([replace(case, subgraph=0) for case in cases])
        if any(item.failure and item.failure.is_death for item in outcomes):
            self._loads_left -= _LEAST_LOADS // 4  # a hang takes the whole timeout each time
        if any(len(item.outputs) != len(body.outputs) for item in outcomes):
            return []
        own = [item.outputs[: len(plain)] for item, plain in zip(outcomes, outputs, strict=True)]
        if not (stands_for or _are_equal)(own, outputs):
            return []
        return [values_of(body, case, item.outputs) for case, item in zip(cases, outcomes, strict=True)]


def _are_equal(first: Outputs, second: Outputs) -> bool:
    return all(map(equal_in_value, first, second))
