"""A user's recorded outputs, the lane `expected`, must be what the model computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...cases.case import Case
from ...errors import UnsupportedError
from ...formats.graph import Array, Graph
from ...lanes.discovery import EXPECTED
from ...ops.interpreter import Interpreter
from ...ops.step import Step
from ..bytediff import identical
from ..check import Check, Counterexample, Tester
from ..error_propagation import Spread
from ..findings import name_unjudged
from ..lane_pairs import Relation
from ..tallies import PairTally
from ..tolerance import is_one_operator
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation, find_violation
from .other_model import stand_in, vouches_for
from .peer import beyond_tolerance


class Recorded(Check):
    name = "recorded"
    cuts = shrinks = False

    @classmethod
    def detect(cls, triage: Triage) -> None:
        pairs, obstacle = triage.differing(Relation.RECORDED), ""
        # A lane that is wrong, or that differs from the other model, says nothing about the recording.
        for tally in [tally for tally in pairs if tally.pair.candidate not in triage.blamed][:1]:
            with triage.deadline.keeping_results():
                obstacle = _judge(triage, tally)
                break
            obstacle = triage.deadline.reason
        graph = triage.comparer.model.graph
        for tally in pairs:
            if vouches_for(triage, tally.pair.candidate):
                tally.undecided = ""
            else:
                tally.undecided = tally.undecided or name_unjudged(graph, Interpreter(graph).missing())
            tally.undecided = tally.undecided or (
                obstacle and f"the recorded case could not be judged: {obstacle}"
            )

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """Holds the recording against the reference if that can run the model, and else against the lane."""
        try:
            recorded = self._recorded_outputs(on.graph, cases)
            if not is_one_operator(on.graph):
                return Spread(on.graph, cases, self.tolerance).unexplained(recorded, tolerant=True)
            tensors = on.graph.subgraphs[0].output_tensors
            violations = (
                find_violation(
                    list(map(self.tolerance.tolerant, items, tensors)), recorded[at], cases[: at + 1]
                )
                for at, (_, items) in enumerate(self.tolerance.expect_each(on.graph, cases, recorded))
            )
            return next(filter(None, violations), None)
        except UnsupportedError:
            return next(filter(None, self._against_lane(on, cases)), None)

    def summary(self, found: Counterexample, at: str) -> str:
        violation = found.violation
        how = f": {violation.detail}" if violation.detail else " by more than rounding"
        if violation.expected_from != EXPECTED:
            return f"the model differs from the recorded outputs{at}{how}"
        how = how.replace("rounding", "the tolerance")
        return (
            f"{found.lanes[0]} differs from the recorded outputs{at}{how};"
            " the reference has no result there, so either may be wrong"
        )

    def _against_lane(self, on: Tester, cases: Sequence[Case]) -> Iterator[Violation | None]:
        for place, (case, actual) in enumerate(zip(cases, on.outputs(cases), strict=True)):
            if case.expected is not None:
                yield beyond_tolerance(
                    self.tolerance, on.graph, cases[: place + 1], actual, case.expected, EXPECTED
                )

    def _recorded_outputs(self, graph: Graph, cases: Sequence[Case]) -> list[Sequence[Array]]:
        """A reproducer keeps only those of its last case, so the reference's stand in for the others."""

        def execute(step: Step, case: Case) -> list[Array]:
            return [item.stored for item in self.tolerance.expect(step, case.extreme)]

        if all(case.expected is not None for case in cases):
            return [case.expected or () for case in cases]
        right = Interpreter(graph).run_each(cases, execute)
        return [
            own if case.expected is None else case.expected for case, own in zip(cases, right, strict=True)
        ]


def _judge(triage: Triage, tally: PairTally) -> str:
    """Returns why the recorded outputs could not be judged, or ""."""
    own = stand_in(triage) or triage.tallies[tally.pair.candidate]
    check, obstacle = Recorded(own.loaded.lane, triage.tolerance(EXPECTED)), ""

    def differs(trial: Trial) -> bool:
        return not all(map(identical, trial.outputs(EXPECTED), trial.outputs(tally.pair.candidate)))

    with check.on(own.loaded.model) as test:
        for trial in dict.fromkeys([*tally.furthest, *filter(differs, triage.comparer.stored)]):
            triage.deadline.check()
            compared = min(len(trial.outputs(name)) for name in (EXPECTED, own.name))
            if violation := test(trial.cases[:compared]):
                blamed = own.name if violation.expected_from == EXPECTED else EXPECTED
                triage.found.append(replace(triage.confirmed(check, violation, trial), lanes=(blamed,)))
                break
            if why := test.obstacle:
                obstacle = why if isinstance(why, str) else why.message
    return obstacle
