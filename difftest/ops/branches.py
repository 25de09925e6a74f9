"""The ways that a run can take through a model, and what decides between them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..formats.graph import ABSENT, Array, Graph, Operator, Site, names_subgraph
from .interpreter import Interpreter
from .step import Step
from .table import definition_of, traits_of
from .traits import Trait

_CALLED_ARMS = ("then", "else", "body")  # how the names of the options that hold those subgraphs begin
_ARMS = {True: "true", False: "false"}

Place = tuple[int, int]  # a subgraph, and a tensor in it


class Branch(NamedTuple):
    """A branch of an If, a loop's body, or one side of a jump or a select."""

    site: Site
    arm: str


@dataclass(frozen=True)
class Condition:
    """What decides whether a branch is taken."""

    comparisons: tuple[Site, ...]  # the nearest first
    inputs: tuple[int, ...]  # the positions of those whose values matter
    reads_shapes: bool
    reads_state: bool
    is_select: bool


def branches_of(graph: Graph, entry: int) -> dict[Branch, Condition]:
    """Returns the branches that an entry has. Selects come last, and only those that depend on values."""
    tracer, found = _Tracer(graph, entry), dict[Branch, Condition]()
    for site in tracer.sites:
        operator = graph.operator(site)
        if arms := list(_arms(graph, site, operator)):
            condition = tracer.condition(site)
            if condition.inputs or condition.reads_state or not condition.is_select:
                found |= {Branch(site, arm): condition for arm in arms}
    return dict(sorted(found.items(), key=lambda item: item[1].is_select))


def taken(interpreter: Interpreter, branches: Iterable[Branch]) -> set[Branch]:
    """Returns those of the Ifs, loops and jumps that its last run took."""
    return {Branch(site, _ARMS[condition]) for site, condition in interpreter.jumps} | {
        branch
        for branch in branches
        for callee, arm in _called_arms(interpreter.graph.operator(branch.site)).items()
        if arm == branch.arm and callee in interpreter.invoked
    }


def selected(step: Step) -> Iterator[Branch]:
    """Yields the arms from which a select takes elements."""
    if (position := _selector(step.traits)) is not None:
        condition: Array | None = step.inputs[position]
        assert condition is not None
        yield from sides_of(step.site, condition)


def sides_of(select: Site, condition: Array) -> Iterator[Branch]:
    if condition.any():
        yield Branch(select, _ARMS[True])
    if not condition.all():
        yield Branch(select, _ARMS[False])


def plain_conditions(graph: Graph, entry: int, selects: Collection[Site]) -> tuple[Graph, list[Site]]:
    """Returns a model that gives only the conditions of those selects that need no layer, and those selects.

    Such a condition is mostly a mask, and costs next to nothing.
    """
    body = graph.subgraphs[entry]
    costly = {at for at, tensor in enumerate(body.tensors) if tensor.is_variable}
    conditions: dict[Site, int] = {}
    for position, operator in enumerate(body.operators):
        definition = definition_of(graph.format, operator)
        if operator.is_jump:
            break
        place = _selector(definition.traits)
        if Site(entry, position) in selects and place is not None and operator.inputs[place] not in costly:
            conditions[Site(entry, position)] = operator.inputs[place]
        if definition.sums or operator.callees or not costly.isdisjoint(operator.operands):
            costly.update(operator.outputs)
    needed, kept = set(conditions.values()), []
    for operator in reversed(body.operators[: max((site.position for site in conditions), default=0)]):
        if not needed.isdisjoint(operator.outputs):
            needed.update(operator.operands)
            kept.append(operator)
    part = replace(body, operators=tuple(kept[::-1]), outputs=tuple(conditions.values()))
    return Graph(graph.format, (part,), extras=graph.extras), list(conditions)


def _called_arms(operator: Operator) -> dict[int, str]:
    """Returns the arm that each of its subgraphs is, if it is an If or a loop."""
    keys = ((key.partition("_")[0], value) for key, value in operator.options.items() if names_subgraph(key))
    return {value: arm for arm, value in keys if arm in _CALLED_ARMS}


def _selector(traits: Trait) -> int | None:
    return 0 if Trait.SELECTS in traits else 1 if Trait.MASKS in traits else None


def _arms(graph: Graph, site: Site, operator: Operator) -> Iterator[str]:
    definition, body = definition_of(graph.format, operator), graph.subgraphs[site.subgraph]
    if operator.is_jump:  # one on a constant ends a branch, and one that goes back repeats a loop
        is_computed = any(operator.inputs[0] in other.outputs for other in body.operators)
        if operator.options["skip"] > 0 and (is_computed or operator.inputs[0] in body.inputs):
            yield from _ARMS.values()
    elif _selector(definition.traits) is not None:
        yield from _ARMS.values()
    elif definition.kernel:
        yield from _called_arms(operator).values()


class _Tracer:
    """Follows a condition back to the entry's inputs, into and out of subgraphs."""

    def __init__(self, graph: Graph, entry: int) -> None:
        self._graph, self._entry = graph, entry
        self.sites: list[Site] = []
        self._writers: dict[Place, list[Site]] = defaultdict(list)
        self._passed: dict[Place, list[Place]] = defaultdict(list)  # what callers pass for an input
        called = [entry]
        for number in called:
            for position, operator in enumerate(graph.subgraphs[number].operators):
                self.sites.append(Site(number, position))
                for index in operator.outputs:
                    self._writers[number, index].append(self.sites[-1])
                for callee in operator.callees:
                    called += [] if callee in called else [callee]
                    # A subgraph takes the last operands of its caller.
                    pairs = zip(graph.subgraphs[callee].inputs[::-1], operator.inputs[::-1], strict=False)
                    for own, given in pairs:
                        self._passed[callee, own].append((number, given))

    def condition(self, site: Site) -> Condition:
        graph, inputs = self._graph, self._graph.subgraphs[self._entry].inputs
        queue, seen = deque(self._tested(site)), set[Place]()
        comparisons: dict[Site, None] = {}
        reads_shapes = reads_state = False
        while queue:
            if (place := queue.popleft()) in seen or place[1] == ABSENT:
                continue
            seen.add(place)
            tensor = graph.subgraphs[place[0]].tensors[place[1]]
            reads_state |= tensor.is_variable or tensor.dtype == "resource"
            queue += self._passed.get(place, ())
            for writer in self._writers.get(place, ()):
                operator = graph.operator(writer)
                traits = traits_of(graph.format, operator)
                if Trait.READS_SHAPE in traits:
                    reads_shapes = True
                    continue
                if Trait.COMPARES in traits:
                    comparisons[writer] = None
                queue += ((writer.subgraph, index) for index in operator.operands)
                queue += (result for callee in operator.callees for result in self._outputs(callee))
        positions = tuple(at for at, index in enumerate(inputs) if (self._entry, index) in seen)
        is_select = _selector(traits_of(graph.format, graph.operator(site))) is not None
        return Condition(tuple(comparisons), positions, reads_shapes, reads_state, is_select)

    def _tested(self, site: Site) -> list[Place]:
        operator = self._graph.operator(site)
        arms = _called_arms(operator)
        if tests := [callee for callee in operator.callees if callee not in arms]:
            return self._outputs(tests[0])
        first = _selector(traits_of(self._graph.format, operator)) or 0
        count = 2 if "body" in arms.values() else 1  # a loop may have a trip count and a condition
        return [(site.subgraph, index) for index in operator.inputs[first : first + count]]

    def _outputs(self, subgraph: int) -> list[Place]:
        return [(subgraph, index) for index in self._graph.subgraphs[subgraph].outputs]
