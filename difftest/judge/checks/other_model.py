"""`--against`: the model must compute what another file does, within the rounding that either allows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...cases.case import Case
from ...errors import UnsupportedError, UsageError
from ...formats.graph import Graph, Site, Subgraph, Tensor
from ...formats.model import Model
from ...lanes.discovery import REFERENCE, BackendSpec
from ...lanes.pool import Pool
from ...ops.interpreter import Interpreter
from ...results import Kind, backend_of
from ..bytediff import distance, identical
from ..check import Check, Counterexample, Tester
from ..error_propagation import Spread
from ..lane_pairs import LanePairs, Relation, takes
from ..parts import traces
from ..tallies import LaneTally, PairTally
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation
from .peer import beyond_tolerance

LABEL = "against"  # in a lane's name, in place of an import path
OTHER_MODEL = "the other model"
_TRIALS = 6  # those furthest apart
_BEYOND_ROUNDING = 1e-3  # as a `distance` between floats
_EARLY_SHARE = 1 / 8  # of the largest difference: an earlier operator with as much is where it began


class OtherModel(Check):
    name = "against"
    cuts = False

    @classmethod
    def detect(cls, triage: Triage) -> None:
        stored, blamed = triage.comparer.stored if stand_in(triage) else [], triage.blamed
        # The fault is the model's if the reference sees it, but a runtime makes the better reproducer.
        for tally in sorted(
            triage.differing(Relation.MODELS), key=lambda item: backend_of(item.pair.candidate) == REFERENCE
        ):
            if blamed & {tally.pair.baseline, tally.pair.candidate}:
                tally.undecided = "a lane could not be judged"
                continue
            lane, other = triage.lane(tally.pair.candidate), triage.tallies[tally.pair.baseline].loaded
            check = cls(lane, triage.tolerance(lane.name), other.lane, other_model=other.model)
            with triage.in_time([tally]):
                tally.undecided = check._judge(triage, dict.fromkeys(tally.furthest[:_TRIALS] + stored))

    def _judge(self, triage: Triage, trials: Iterable[Trial]) -> str:
        """Returns why only the tolerance applied, or ""."""
        model = triage.comparer.model
        with self.on(model) as test:
            for trial in trials:
                if violation := test(trial.cases):
                    found = triage.confirmed(self, violation, trial)
                    site, other = None, test.other.model.graph
                    with triage.deadline.keeping_results():
                        triage.deadline.check()
                        site = first_divergence(model.graph, other, found.violation.cases)
                    triage.found.append(replace(found, site=site))
                    return ""
        return test.caveat

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """Two models agree if the rounding that either allows explains the results of both."""
        ours, theirs = on.outputs(cases), on.outputs(cases, on.other)
        if all(map(identical, ours, theirs)):
            return None
        tolerant = self.tolerance.atol is not None
        violations = []
        for graph in (on.other.model.graph, on.graph):
            with contextlib.suppress(UnsupportedError):
                spread = Spread(graph, cases, self.tolerance)
                if not (
                    violation := spread.unexplained(ours, tolerant) or spread.unexplained(theirs, tolerant)
                ):
                    return None
                violations.append(violation)
        if violations and identical(violations[0].actual, ours[len(violations[0].cases) - 1]):
            evidence = violations[0].evidence and replace(violations[0].evidence, source=OTHER_MODEL)
            return replace(violations[0], expected_from=OTHER_MODEL, evidence=evidence)
        on.caveat = "the reference interpreter cannot bound the other model"
        return beyond_tolerance(self.tolerance, on.graph, cases, ours[-1], theirs[-1], OTHER_MODEL)

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.WRONG_VALUE:
            return f"differs from the other model by more than rounding{at}"
        return super().describe(violation, at)

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        return f"{kind.value} against", operator

    def concerns(self, tally: PairTally, kind: Kind) -> bool:
        return tally.pair.relation is Relation.MODELS and bool(tally.differing)

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        """The models differ, on whichever lane."""
        return isinstance(earlier.check, OtherModel) and own.site == earlier.site


def add_other_model(
    lanes: LanePairs, other: Model, path: Path, backends: Sequence[BackendSpec], pool: Pool
) -> bool:
    """Gives each backend that takes the file a lane for it, and returns whether any does."""
    other = _in_order(other, path, lanes.model.graph)
    taking = [backend for backend in backends if takes(backend, other.graph.format)]
    if not taking and any(Interpreter(graph).missing() for graph in (other.graph, lanes.model.graph)):
        raise UsageError(f"none of these backends takes {other.graph.format} models, as --against needs")
    for backend in taking:
        lanes.add_other(pool.lane(backend, next(iter(backend.paths)), LABEL), other)
    return bool(taking)


def stand_in(triage: Triage) -> LaneTally | None:
    """Returns a lane of the other model, if that gives the allowed error of one which the reference cannot
    run.
    """
    for lane, other in triage.comparer.lanes.other_lanes.items():
        tally = triage.tallies[lane.name]
        if tally.runs and tally.is_running and stands_in(other.graph, triage.comparer.model.graph):
            return tally
    return None


def vouches_for(triage: Triage, lane: str) -> bool:
    """Whether the other model stands in for the reference, and has accounted for this lane's outputs."""
    pairs = (tally for tally in triage.differing(Relation.MODELS) if tally.pair.candidate == lane)
    return stand_in(triage) is not None and not any(tally.undecided for tally in pairs)


def first_divergence(graph: Graph, other_model: Graph, cases: Sequence[Case]) -> Site | None:
    """The model's first operator whose result the other model has too, but with other values."""
    number = cases[-1].subgraph
    ours, theirs = graph.subgraphs[number], other_model.subgraphs[number]
    if len(ours.operators) == 1:
        return Site(number, 0)
    if Interpreter(graph).missing() or Interpreter(other_model).missing():
        return None
    if [item.name for item in ours.operators] == [item.name for item in theirs.operators]:
        pairs = zip(ours.operators, theirs.operators, strict=True)
        partners = {
            index: other for one, two in pairs for index, other in zip(one.outputs, two.outputs, strict=False)
        }
    else:
        by_name = {tensor.name: index for index, tensor in enumerate(theirs.tensors) if tensor.name}
        partners = {at: by_name[item.name] for at, item in enumerate(ours.tensors) if item.name in by_name}
    partners |= dict(zip(ours.outputs, theirs.outputs, strict=True))
    our_values, their_values = (traces(item, cases)[cases[-1]] for item in (graph, other_model))
    gaps = []
    for position, operator in enumerate(ours.operators):
        for index in operator.outputs:
            value, other = (
                our_values.get((number, index)),
                their_values.get((number, partners.get(index, -1))),
            )
            if (
                value is not None
                and other is not None
                and (value.shape, value.dtype) == (other.shape, other.dtype)
            ):
                gaps.append((position, distance([other], [value], cases[-1].extreme)))
    largest = max((gap for _, gap in gaps), default=0.0)
    threshold = min(_BEYOND_ROUNDING, largest * _EARLY_SHARE)
    return next((Site(number, position) for position, gap in gaps if gap > threshold), None)


def _in_order(model: Model, path: Path, graph: Graph) -> Model:
    """Raises UsageError unless it has the graph's inputs and outputs. Named ones may be in another order."""
    other_model = model.graph
    numbers = [entry.subgraph for entry in graph.entries]
    if numbers != [entry.subgraph for entry in other_model.entries]:
        raise UsageError(f"{path} has other signatures than this model")
    subgraphs = list(other_model.subgraphs)
    for number in numbers:
        ours, theirs = graph.subgraphs[number], other_model.subgraphs[number]
        inputs = _matched(path, "input", ours.input_tensors, theirs, theirs.inputs)
        outputs = _matched(path, "output", ours.output_tensors, theirs, theirs.outputs)
        if (inputs, outputs) != (theirs.inputs, theirs.outputs):
            subgraphs[number] = replace(theirs, inputs=inputs, outputs=outputs)
    if subgraphs == list(other_model.subgraphs):
        return model
    return Model(replace(other_model, subgraphs=tuple(subgraphs)))


def stands_in(other_model: Graph, graph: Graph) -> bool:
    """Whether the reference sees into the other model but not into the model, as when that is delegated."""
    return bool(Interpreter(graph).missing()) and not Interpreter(other_model).missing()


def input_guide(lanes: LanePairs) -> Graph | None:
    """Returns the other model with the model's input names, if it tells more about which inputs are valid."""
    graph, other_model = lanes.model.graph, next(iter(lanes.other_lanes.values()), None)
    if (
        other_model is None
        or other_model.graph.is_stateful != graph.is_stateful
        or not stands_in(other_model.graph, graph)
    ):
        return None
    subgraphs = list(other_model.graph.subgraphs)
    for number, _ in graph.entries:
        tensors = list(subgraphs[number].tensors)
        for index, ours in zip(subgraphs[number].inputs, graph.subgraphs[number].input_tensors, strict=True):
            if (ours.shape, ours.dynamic_axes) != (tensors[index].shape, tensors[index].dynamic_axes):
                return None
            tensors[index] = replace(tensors[index], name=ours.name)
        subgraphs[number] = replace(subgraphs[number], tensors=tuple(tensors))
    return replace(other_model.graph, subgraphs=tuple(subgraphs))


def _matched(
    path: Path, role: str, ours: list[Tensor], body: Subgraph, indices: tuple[int, ...]
) -> tuple[int, ...]:
    if len(ours) != len(indices):
        raise UsageError(f"{path} has {len(indices)} {role}s, and this model {len(ours)}")
    by_name = {body.tensors[index].name: index for index in indices}
    if len(by_name) == len(ours) and by_name.keys() == {tensor.name for tensor in ours}:
        indices = tuple(by_name[tensor.name] for tensor in ours)
    for position, (tensor, index) in enumerate(zip(ours, indices, strict=True)):
        other = body.tensors[index]
        # An output's declared shape may be left open; the real ones are compared later.
        if tensor.dtype != other.dtype or (role == "input" and not _shapes_fit(tensor, other)):
            raise UsageError(f"{path}: {role} {position} is {other.describe()}, not {tensor.describe()}")
        if _scale_of(tensor) != _scale_of(other):
            raise UsageError(f"{path}: {role} {position} has another scale or zero point than this model's")
    return indices


def _shapes_fit(ours: Tensor, theirs: Tensor) -> bool:
    """Whether theirs takes every shape that ours does."""
    sizes = [tensor.shape_signature or tensor.shape for tensor in (ours, theirs)]
    return len(sizes[0]) == len(sizes[1]) and all(
        other in (own, -1) for own, other in zip(*sizes, strict=True)
    )


def _scale_of(tensor: Tensor) -> tuple[list[float], list[int]] | None:
    quantization = tensor.quantization
    if quantization is None or "int" not in tensor.dtype or not quantization.scales.any():
        return None
    return quantization.scales.tolist(), quantization.zero_points.tolist()
