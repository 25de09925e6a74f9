"""`--exact`: a lane must give every byte that the golden lane gives, inside the model too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...cases.case import Case
from ...formats.graph import Graph, Site
from ...formats.model import Model
from ...lanes.discovery import EXPECTED
from ...results import Kind
from ..bytediff import identical
from ..check import Check, Counterexample, Tester
from ..fusions import Neighbours
from ..lane_pairs import Relation
from ..saved import Saved, require_same_bytes
from ..stretches import Stretch, Stretches, can_be_divided
from ..tallies import PairTally
from ..taps import Tapper, Values, tapped
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation
from .paths import first_difference

_TRIALS, _TRIALS_IF_SLOW = 100, 4  # whose inner tensors are compared


class Exact(Check):
    """`other` is the golden lane, or None for recorded outputs."""

    name = "exact"

    @classmethod
    def detect(cls, triage: Triage) -> None:
        for tally in (item for item in triage.comparer.pairs if item.pair.relation is Relation.EXACT):
            golden, name = tally.pair.baseline, tally.pair.candidate
            if not tally.compared or triage.unreliable & {golden, name}:
                continue
            other = None if golden == EXPECTED else triage.lane(golden)
            check = cls(triage.lane(name), triage.tolerance(name), other)
            found = _at_outputs(check, triage.comparer.model, tally)
            with triage.deadline.keeping_results():
                found = check._located(triage, tally) or (found and check._reduced(triage, found))
            if found:
                triage.add(found, triage.with_identical_lanes(name))
            elif not triage.deadline.remaining:
                tally.undecided = f"{triage.deadline.reason} before the inner tensors were compared"

    def _reduced(self, triage: Triage, found: Counterexample) -> Counterexample:
        if self.other is not None:
            return triage.reduced(found)
        operators = list(found.model.graph.operators())  # a recording has no inner tensors, and fits no part
        return replace(found, site=operators[0][0] if len(operators) == 1 else None)

    def _located(self, triage: Triage, tally: PairTally) -> Counterexample | None:
        """Finds the first stretch that gives other bytes for equal inputs, even if the outputs hide that."""
        if self.other is None:
            return None
        comparer, model = triage.comparer, triage.comparer.model
        is_slow = comparer.is_costly or self.lane.backend.is_command or self.other.backend.is_command
        most = _TRIALS_IF_SLOW if is_slow else _TRIALS
        trials = list(dict.fromkeys(comparer.stored + tally.furthest[:2] + comparer.first + tally.furthest))
        differences: dict[Site, tuple[Stretch, Trial, list[Values]]] = {}
        for entry, _ in model.graph.entries:
            own = [trial for trial in trials if all(case.subgraph == entry for case in trial.cases)]
            if can_be_divided(model.graph, entry):
                for item in self._differences(model.graph, entry, own[:most]):
                    differences.setdefault(item[0].end, item)
        if not differences:
            return None
        first, *others = (differences[site] for site in sorted(differences))
        found = self._counterexample(triage, *first)
        return found and replace(found, also_at=tuple(_worker(item[0]) for item in others))

    def _differences(
        self, graph: Graph, entry: int, trials: Sequence[Trial]
    ) -> Iterator[tuple[Stretch, Trial, list[Values]]]:
        assert self.other is not None
        lanes, stretches = (self.lane, self.other), Stretches(graph, entry)
        with contextlib.ExitStack() as stack:
            tappers = [stack.enter_context(contextlib.closing(Tapper(graph, entry, lane))) for lane in lanes]
            for trial in trials:
                outputs = [trial.outputs(lane.name) for lane in lanes]
                count = len(graph.subgraphs[entry].outputs)
                if any(len(side) < len(trial.cases) or len(side[-1]) != count for side in outputs):
                    continue
                ours, theirs = (
                    tapper.values(trial.cases, side) for tapper, side in zip(tappers, outputs, strict=True)
                )
                known = ours[0].keys() & theirs[0].keys()
                differing = {
                    index
                    for one, other in zip(ours, theirs, strict=True)
                    for index in known
                    if not identical([one[index]], [other[index]])
                }
                for stretch in stretches.between(known) if differing else ():
                    if differing.isdisjoint(stretch.part.inputs) and differing & set(stretch.part.outputs):
                        ends = (*stretch.part.inputs, *stretch.part.outputs)
                        yield stretch, trial, [{index: case[index] for index in ends} for case in theirs]

    def _counterexample(
        self, triage: Triage, stretch: Stretch, trial: Trial, values: list[Values]
    ) -> Counterexample | None:
        """Returns the stretch alone if that differs, and else the model with its results as outputs."""
        alone, cases = Model(stretch.graph), stretch.select(trial.cases, values)[0]
        if violation := self.violation(alone, cases):
            found = Counterexample(
                self, alone, violation, trial, _worker(stretch), stretch.origin, is_cut=True
            )
            return triage.reduced(replace(found, last=stretch.end))
        model, entry = triage.comparer.model, stretch.part.subgraph
        taps = [index for index in stretch.part.outputs if index not in model.graph.subgraphs[entry].outputs]
        own = [replace(case, subgraph=0, expected=None) for case in trial.cases]
        for larger, cases in ((Model(tapped(model.graph, entry, taps)), own), (model, list(trial.cases))):
            if violation := self.violation(larger, cases):
                remark = "it differs only within the larger model"
                return Counterexample(
                    self, larger, violation, trial, _worker(stretch), last=stretch.end, remark=remark
                )
        return None

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        ours = on.outputs(cases)
        if self.other is not None:
            return first_difference(cases, ours, on.outputs(cases, on.other), self.other.name, Kind.NOT_EXACT)
        recorded = [case.expected or given for case, given in zip(cases, ours, strict=True)]
        return first_difference(cases, ours, recorded, EXPECTED, Kind.NOT_EXACT)

    def describe(self, violation: Violation, at: str) -> str:
        golden = "the recorded outputs" if self.other is None else violation.expected_from
        return f"is not bit-exact with {golden}{at}"

    def concerns(self, tally: PairTally, kind: Kind) -> bool:
        return tally.pair.relation is Relation.EXACT

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        """A lane that is wrong at an operator is bound to differ there."""
        is_there = own.site is not None and own.site in (earlier.site, *earlier.also_at)
        return is_there and own.lanes[0] in earlier.lanes and not isinstance(earlier.check, Exact)

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return require_golden_bytes, {}


def _worker(stretch: Stretch) -> Site:
    return stretch.origin(Site(0, Neighbours(stretch.graph, 0).worker(hides=False)))


def _at_outputs(check: Exact, model: Model, tally: PairTally) -> Counterexample | None:
    if tally.shown is None:
        return None
    (trial, _), pair = tally.shown, tally.pair
    sides = trial.outputs(pair.candidate), trial.outputs(pair.baseline)
    violation = first_difference(trial.cases, *sides, pair.baseline, Kind.NOT_EXACT)
    return Counterexample(check, model, violation, trial) if violation else None


def require_golden_bytes(saved: Saved) -> None:
    stored, outputs = np.load(saved.model.parent / "expected.npz"), saved.last_outputs()
    golden = [stored[f"output_{at}"] for at in range(sum(key.startswith("output_") for key in stored))]
    # .npy has no name for bfloat16.
    require_same_bytes(
        [item.astype(np.float32) if item.dtype.kind == "V" else item for item in outputs], golden
    )
