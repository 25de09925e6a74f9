"""Cuts a model down to the smallest part that still shows a fault."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from ..cases.case import Case
from ..errors import DifftestError, InternalError, UnsupportedError
from ..formats.graph import Array, Graph, Tensor
from ..formats.model import Model
from ..formats.storage import numpy_dtype
from ..ops.cutting import Part, cut, derived_constants, is_frozen
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..ops.table import traits_of
from ..ops.traits import Trait
from .violation import Counterexample, Violation

_ONE_BY_ONE = 32  # up to this many operators, each is tried without

# Tests a part, as a model, for the same fault. It may raise UnsupportedError if the part does not run.
Shows = Callable[[Model, Sequence[Case], Part], Violation | None]
Trace = dict[tuple[int, int], Array]  # by subgraph and tensor


class Cutter:
    """Makes parts of a counterexample's model, with the inputs that they get within it."""

    def __init__(self, found: Counterexample, shows: Shows) -> None:
        self._found = found
        self._graph = found.model.graph
        self._shows = shows
        self.entry = found.violation.cases[-1].subgraph
        self._cases = [case for case in found.violation.cases if case.subgraph == self.entry]
        self._traces = traces(self._graph, found.violation.cases)
        self._tried: dict[tuple[int, tuple[int, ...]], Counterexample | None] = {}
        self._untested: set[tuple[int, tuple[int, ...]]] = set()

    def attempt(self, subgraph: int, positions: Sequence[int]) -> Counterexample | None:
        key = (subgraph, tuple(positions))
        if key not in self._tried:
            try:
                self._tried[key] = self._attempt(subgraph, positions) if positions else None
            except UnsupportedError:
                self._tried[key] = None
                self._untested.add(key)
        return self._tried[key]

    def passes(self, subgraph: int, positions: Sequence[int]) -> bool:
        """Whether the part was tested, and does not show the fault."""
        return (
            self.attempt(subgraph, positions) is None and (subgraph, tuple(positions)) not in self._untested
        )

    def _attempt(self, subgraph: int, positions: Sequence[int]) -> Counterexample | None:
        body = self._graph.subgraphs[subgraph]
        last = {
            index: value for (at, index), value in self._traces[self._cases[-1]].items() if at == subgraph
        }
        shapes = {
            index: value.shape
            for index, value in last.items()
            if all(
                trace.get((subgraph, index), value).shape == value.shape for trace in self._traces.values()
            )
        }
        derived = derived_constants(self._graph.format, body)
        frozen = {
            index: value for index, value in last.items() if is_frozen(body.tensors[index], index, derived)
        }
        traits = [traits_of(self._graph.format, operator) for operator in body.operators]
        if any(Trait.QUANTIZES in traits[at] for at in positions):
            # With float weights in place of their dequantisers, a quantised group would be another kernel.
            read = derived.intersection(index for at in positions for index in body.operators[at].operands)
            writers = (at for at, item in enumerate(body.operators) if read.intersection(item.outputs))
            positions = sorted({*positions, *(at for at in writers if Trait.DEQUANTIZES in traits[at])})
        part = cut(self._graph, subgraph, positions, shapes, frozen)
        if not part.outputs:
            return None

        def for_part(case: Case) -> Case:
            trace = self._traces[case]
            inputs = tuple(
                trace[subgraph, index] if (subgraph, index) in trace else _zeros(body.tensors[index])
                for index in part.inputs
            )
            return Case(inputs, fresh=case.fresh or case is self._cases[0], extreme=case.extreme)

        converted = {case: for_part(case) for case in self._cases}
        model = Model(part.graph)
        violation = self._shows(model, [converted[case] for case in self._cases], part)
        return (
            Counterexample(model, violation, part.origin).within(self._found.in_model) if violation else None
        )

    def smallest(self, subgraph: int) -> Counterexample | None:
        """Returns None if not even all of the subgraph shows it once it is cut out."""
        operators = self._graph.subgraphs[subgraph].operators
        positions = list(range(len(operators)))

        def fails(chosen: Sequence[int]) -> bool:
            return self.attempt(subgraph, chosen) is not None

        if not fails(positions):
            return None
        # Each search only ever moves to a part that it has seen fail.
        end = bisect.bisect_left(range(len(positions)), True, 1, key=lambda n: fails(positions[:n]))
        positions = positions[:end]
        if fails(positions[-1:]):
            positions = positions[-1:]
        else:
            length = bisect.bisect_left(range(end), True, 1, key=lambda n: fails(positions[-n:]))
            positions = positions[-length:]
        for position in reversed(positions if len(positions) <= _ONE_BY_ONE else []):
            if fails(fewer := [other for other in positions if other != position]):
                positions = fewer
        inner = (self.smallest(callee) for position in positions for callee in operators[position].callees)
        return next(filter(None, inner), None) or self.attempt(subgraph, positions)


def smallest_part(found: Counterexample, shows: Shows) -> Counterexample:
    cutter = Cutter(found, shows)
    return cutter.smallest(cutter.entry) or found


def traces(graph: Graph, cases: Sequence[Case]) -> dict[Case, Trace]:
    """Returns each tensor's first value in each case, by the reference, or zeros where it has none."""
    interpreter = Interpreter(graph)
    found: dict[Case, Trace] = {}
    for case in dict.fromkeys(cases):
        inputs = graph.subgraphs[case.subgraph].inputs
        found[case] = {
            (case.subgraph, index): value for index, value in zip(inputs, case.inputs, strict=True)
        }

        def execute(step: Step, case: Case) -> list[Array]:
            trace = found[case]
            operator, subgraph = step.operator, step.site.subgraph
            for index, value in zip(operator.inputs, step.inputs, strict=True):
                if value is not None:
                    trace.setdefault((subgraph, index), value)
            try:
                outputs = step.compute()
            except (DifftestError, InternalError):  # the zeros of an earlier operator may fit no kernel
                outputs = [_zeros(graph.subgraphs[subgraph].tensors[index]) for index in operator.outputs]
            for index, value in zip(operator.outputs, outputs, strict=True):
                trace.setdefault((subgraph, index), value)
            return outputs

        with contextlib.suppress(DifftestError):
            list(interpreter.run_each([case], execute))
    return found


def _zeros(tensor: Tensor) -> Array:
    return np.zeros(tensor.shape, numpy_dtype(tensor.dtype))
