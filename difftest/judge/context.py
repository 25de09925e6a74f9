"""Reduces and explains a stretch that is wrong within a model, but right when it is cut out alone.

Removing operators moves such a fault, so every test here asks about that one stretch.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ..cases.case import Case
from ..errors import UnsupportedError
from ..formats.graph import Array, Graph, Site
from ..formats.model import Model
from ..formats.storage import as_constant, constant_value, is_float
from ..lanes.lane import Lane
from ..ops.cutting import Part
from ..ops.table import traits_of
from ..ops.traits import Trait
from .bytediff import identical
from .check import Check
from .fusions import Neighbours
from .parts import Cutter, smallest_part
from .stretches import Stretch, Stretches
from .violation import Counterexample, Violation

CheckOf = Callable[[Callable[[Stretch], bool]], Check]  # gives a check that judges only some stretches
_MOST_CUTS, _MOST_WRITERS = 48, 8  # that the search for an overwriting operator tries


class InContext:
    """A model with its taps as outputs, in which the stretch that ends at `end` is wrong."""

    def __init__(self, example: Counterexample, end: Site, check_of: CheckOf) -> None:
        self._example, self._end, self._check_of = example, end, check_of
        graph, self._body = example.model.graph, example.model.graph.subgraphs[0]
        self._stretches = Stretches(graph, 0).between({*self._body.inputs, *self._body.outputs})
        self._place = next(at for at, item in enumerate(self._stretches) if example.in_model(item.end) == end)
        self._own = self._stretches[self._place].part.positions
        self._cutter = Cutter(example, self._shows)

    def _shows(self, model: Model, cases: Sequence[Case], part: Part) -> Violation | None:
        check = self._check_of(lambda item: self._example.in_model(part.origin(item.end)) == self._end)
        with check.on(model) as test:
            violation = test(cases)
        if test.obstacle:
            raise UnsupportedError("the part does not run")
        is_same = violation and violation.kind is self._example.violation.kind and not violation.tensor
        return violation if is_same else None

    def smallest(self) -> Counterexample:
        """Keeps as few stretches before the wrong one as it takes, and then as few after it."""
        stretches, at, count = self._stretches, self._place, len(self._stretches)

        def part(start: int, end: int) -> Counterexample | None:
            positions = {position for item in stretches[start:end] for position in item.part.positions}
            return self._cutter.attempt(0, sorted(positions))

        before = 0
        if not part(at, count):
            before = bisect.bisect_left(range(at + 1), True, key=lambda n: bool(part(at - n, count)))
        if before > at:
            return self._example
        end = bisect.bisect_left(range(count), True, at + 1, key=lambda n: bool(part(at - before, n)))
        return part(at - before, end) or self._example

    def overwritten(self, lane: Lane) -> tuple[Counterexample, Site, Site] | None:
        """Finds an operator whose data reaches the stretch's result, though the graph does not connect them.

        Returns the part that shows it, that operator, and the one at which the wrong value is first seen.
        """
        graph, own, kept = self._example.model.graph, self._own, set(range(len(self._body.operators)))
        others = [position for position in sorted(kept) if position > own[0] and position not in own]
        chunks, part = [others], self._example
        for chunk in islice(chunks, _MOST_CUTS):  # it grows: what cannot go as a whole is tried in halves
            if smaller := chunk and self._cutter.attempt(0, sorted(kept.difference(chunk))):
                kept, part = kept.difference(chunk), smaller
            elif len(chunk) > 1:
                chunks += [chunk[len(chunk) // 2 :], chunk[: len(chunk) // 2]]
        # An earlier operator's data also flows through the later ones, so the last that leaks is the writer.
        for writer in [at for at in reversed(others) if at in kept][:_MOST_WRITERS]:
            reader = Neighbours(graph, 0).main_operator(among=[at for at in own if at > writer] or own)
            writer_site, reader_site = (self._example.in_model(Site(0, at)) for at in (writer, reader))
            if writer_site in part.part and _leaks(part, writer_site, self._end, lane):
                return part, writer_site, reader_site
        return None


def sources(graph: Graph, tensors: Iterable[int]) -> set[int]:
    """Returns the tensors, and all that they are computed from."""
    found = set(tensors)
    for operator in reversed(graph.subgraphs[0].operators):
        found.update(operator.operands if found.intersection(operator.outputs) else ())
    return found


def _leaks(example: Counterexample, writer: Site, end: Site, lane: Lane) -> bool:
    """Whether the result at `end` changes when only the writer's own inputs and weights are reordered.

    The graph and its sizes stay the same, and so does any plan of its memory.
    """
    graph, cases, body = example.model.graph, example.violation.cases, example.model.graph.subgraphs[0]
    results = body.operators[example.part.index(end)].outputs
    read = set(body.operators[example.part.index(writer)].operands)
    for operator in body.operators:
        if Trait.DEQUANTIZES in traits_of(graph.format, operator) and read.intersection(operator.outputs):
            read.add(operator.operands[0])
    free = read - sources(graph, results)

    def reordered(index: int, value: Array) -> Array:
        return value.reshape(-1)[::-1].reshape(value.shape).copy() if index in free else value

    def outputs(model: Graph, own: Sequence[Case]) -> list[Array]:
        with lane.open(Model(model)) as loaded:
            given = loaded.run(own)[-1].outputs
        return [value for index, value in zip(body.outputs, given, strict=False) if index in results]

    tensors = list(body.tensors)
    for index, tensor in enumerate(body.tensors):
        if (
            index in free
            and tensor.constant is not None
            and (len(tensor.shape) > 1 or is_float(tensor.dtype))
        ):
            weights = as_constant(reordered(index, constant_value(tensor)), tensor.dtype)
            tensors[index] = replace(tensor, constant=weights)
    changed = replace(graph, subgraphs=(replace(body, tensors=tuple(tensors)), *graph.subgraphs[1:]))
    other_cases = [replace(case, inputs=tuple(map(reordered, body.inputs, case.inputs))) for case in cases]
    first, other, again = outputs(graph, cases), outputs(changed, other_cases), outputs(graph, cases)
    return bool(other) and identical(first, again) and not identical(first, other)


def failing_elsewhere(whole: Counterexample, stretch: Stretch, check: Check) -> Counterexample | None:
    """Returns other operators that fail by themselves, if the model is right without them and only then."""

    def shows(model: Model, cases: Sequence[Case], part: Part) -> Violation | None:
        violation = check.violation(model, cases)
        return None if violation and violation.tensor else violation

    part, entry = smallest_part(whole, shows), stretch.part.subgraph
    if not part.origin or stretch.end in part.part:
        return None
    operators, cutter = whole.model.graph.subgraphs[entry].operators, Cutter(whole, shows)
    name = part.model.graph.subgraphs[0].operators[Neighbours(part.model.graph, 0).main_operator()].name
    alike = [at for at, operator in enumerate(operators) if operator.name == name]
    involved = {*alike, stretch.end.position, *(site.position for site in part.part)}
    # As a control, as many other operators are removed, which would also hide a fault of size or place.
    control = [at for at in range(len(operators)) if at not in involved][: len(alike)]
    everything = set(range(len(operators)))
    without, without_control = sorted(everything - set(alike)), sorted(everything - set(control))
    is_decisive = cutter.passes(entry, without) and cutter.attempt(entry, without_control)
    return part if is_decisive and (len(control) == len(alike) or len(part.part) <= 2) else None
