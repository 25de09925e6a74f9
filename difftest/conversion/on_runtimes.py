"""Two models of one arithmetic, as the lanes have run them on all the cases of the check.

That finds the rare case on which they differ. It also decides where the reference cannot: on a model that it
cannot run, and on a result that it leaves open.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..cases.case import Case
from ..errors import UnsupportedError
from ..formats.graph import Graph, Site
from ..formats.storage import holds_floats
from ..judge.bytediff import distance, identical, nans_apart, same_layout
from ..judge.check import Check, Fault, Rank, Record, Ruling, Tester
from ..judge.error_propagation import Spread
from ..judge.lane_pairs import Relation
from ..judge.naming import operator_family
from ..judge.observations import Observations, stands_in
from ..judge.parts import traces
from ..judge.violation import Counterexample, Violation
from ..lanes.lane_id import LaneId
from ..lanes.pool import Pool
from ..ops.interpreter import Interpreter
from ..results import CONVERTED, SOURCE, Kind, Reason

_TRIALS = 6  # those furthest apart
_BEYOND_ROUNDING = 1e-3  # as a `distance` between floats
_EARLY_SHARE = 1 / 8  # of the largest difference: an earlier operator with as much is where it began


class OnRuntimes(Check):
    """`other` runs the source."""

    name = "against"
    rank = Rank.OTHER_MODEL
    relation = Relation.MODELS
    cuts = False

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        compared = [item for item in seen.related(Relation.MODELS) if any(item.compared)]
        # If the other model stands in for the reference, nothing else bounds the cases on which both agree.
        plain = (*seen.stored, *seen.first[:2]) if seen.stand_in else ()
        for record in sorted(compared, key=lambda item: item.pair.candidate.is_reference):
            other, own = seen.records(record.pair)
            if not ((record.differing or plain) and own.is_intact and other.is_intact):
                continue
            check, doubt = cls(own.lane, own.tolerance, other.lane, other_model=other.model), ""
            trials = (*record.furthest[:_TRIALS], record.unlike, *plain)
            with check.on(seen.model) as test:
                for trial in dict.fromkeys(filter(None, trials)):
                    if violation := test(trial.cases):
                        yield Fault(check, Counterexample(seen.model, violation), (LaneId(CONVERTED),), trial)
                        doubt = "a lane could not be judged"
                        break
            yield Ruling(record.pair, doubt or test.caveat)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """Two models agree if the rounding that either allows explains the results of both."""
        ours, theirs = on.outputs(cases), on.outputs(cases, on.other)
        if all(map(identical, ours, theirs)) and not stands_in(on.other.model.graph, on.graph):
            return None
        for place, case in enumerate(cases):
            # The reference leaves open what comes of a NaN, but such a case asks what the models make of it.
            is_asked = case.extreme or any(holds_floats(x) and np.isnan(x).any() for x in case.inputs)
            if is_asked and nans_apart(ours[place], theirs[place]):
                run = [*cases[:place], replace(case, extreme=True)]
                return self.tolerance.beyond(on.graph, run, ours[place], theirs[place], SOURCE)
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
            evidence = violations[0].evidence and replace(violations[0].evidence, source=SOURCE)
            return replace(violations[0], expected_from=SOURCE, evidence=evidence)
        on.caveat = "the reference interpreter cannot bound the source"
        return self.tolerance.beyond(on.graph, cases, ours[-1], theirs[-1], SOURCE)

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        assert self.other_model is not None
        self.lane.deadline.check()
        site = first_divergence(seen.model.graph, self.other_model.graph, fault.violation.cases)
        known_as = earlier_identities(self.lane.name, seen.model.graph, [site])
        located = fault.blaming(reason=Reason.FIRST_DIFFERENCE, site=site, last=site) if site else fault
        yield located.blaming(known_as=known_as)

    def summary(self, fault: Fault, at: str) -> str:
        violation, runs = fault.violation, f"as {self.lane.name} runs it"
        if violation.kind is Kind.WRONG_VALUE:
            return f"the converted model differs from its source by more than rounding{at}, {runs}"
        return f"the converted model {self.describe(violation, at)}, {runs}"

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        return f"{kind.value} against", operator

    def repeats(self, earlier: Fault) -> bool:
        return True  # the models differ, on whichever lane


def earlier_identities(
    lane: LaneId, graph: Graph, sites: Iterable[Site | None]
) -> tuple[tuple[str, ...], ...]:
    """Earlier releases gave such a fault to the lane that showed it, at the first operator that differed."""
    families = [operator_family(graph, site) if site else "" for site in sites]
    kinds = (Kind.WRONG_VALUE, Kind.WRONG_SHAPE)
    return tuple((lane.plain_backend, f"{kind} against", family) for kind in kinds for family in families)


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
            value = our_values.get((number, index))
            other = their_values.get((number, partners.get(index, -1)))
            if value is not None and other is not None and same_layout(value, other):
                gaps.append((position, distance([other], [value], cases[-1].extreme)))
    largest = max((gap for _, gap in gaps), default=0.0)
    threshold = min(_BEYOND_ROUNDING, largest * _EARLY_SHARE)
    return next((Site(number, position) for position, gap in gaps if gap > threshold), None)


def input_guide(graph: Graph, source: Graph) -> Graph | None:
    """Returns the source with the model's input names, if it tells more about which inputs are valid."""
    if source.is_stateful != graph.is_stateful or not stands_in(source, graph):
        return None
    subgraphs = list(source.subgraphs)
    for number, _ in graph.entries:
        tensors = list(subgraphs[number].tensors)
        for index, ours in zip(subgraphs[number].inputs, graph.subgraphs[number].input_tensors, strict=True):
            if (ours.shape, ours.dynamic_axes) != (tensors[index].shape, tensors[index].dynamic_axes):
                return None
            tensors[index] = replace(tensors[index], name=ours.name)
        subgraphs[number] = replace(subgraphs[number], tensors=tuple(tensors))
    return replace(source, subgraphs=tuple(subgraphs))
