"""What the reference cannot bound must lie within `--atol` and `--rtol` of another backend's result.

The bounds check detects this, as it walks the operators.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...lanes.discovery import REFERENCE
from ...lanes.lane import Lane
from ...results import Kind
from ..check import Check, Counterexample, Tester
from ..findings import remarked
from ..tolerance import Tolerance
from ..violation import Violation, find_violation

if TYPE_CHECKING:
    from ..triage import Triage


class Peer(Check):
    name = "peer"

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        theirs = on.outputs(cases, on.other)[-1]
        return beyond_tolerance(
            self.tolerance, on.graph, cases, on.outputs(cases)[-1], theirs, on.other.lane.name
        )

    @classmethod
    def settle(cls, triage: Triage) -> None:
        for place, found in enumerate(triage.found):
            if isinstance(found.check, Peer):
                triage.found[place] = _disputed(found)
                with triage.deadline.keeping_results():
                    triage.found[place] = _voted_on(found, triage)

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.WRONG_VALUE:
            return f"is beyond the tolerance from {violation.expected_from}{at}"
        return super().describe(violation, at)

    def summary(self, found: Counterexample, at: str) -> str:
        if not found.is_disputed:
            return super().summary(found, at)
        how = found.violation.detail or "by more than the tolerance"
        return (
            f"{found.violation.expected_from} and {found.lanes[0]} differ{at}: {how};"
            " the reference has no result there, so difftest cannot tell which is right"
        )

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        return own.is_disputed == earlier.is_disputed and super().shares_cause(own, earlier)


def _disputed(found: Counterexample) -> Counterexample:
    return replace(found, is_disputed=True, lanes=(*found.lanes, found.violation.expected_from))


def _voted_on(found: Counterexample, triage: Triage) -> Counterexample:
    """Blames the side that fewer of the other backends agree with."""
    check, cases = found.check, found.violation.cases
    assert check.other is not None
    sides = (check.lane, check.other)
    voters = [
        lane
        for lane in triage.comparer.lanes.leaders(triage.comparer.refusing)
        if lane.backend.name not in (REFERENCE, *(side.backend.name for side in sides))
        and triage.tallies[lane.name].runs
        and lane.name not in triage.unreliable
    ]

    def agrees(voter: Lane, side: Lane) -> bool:
        with Peer(voter, check.tolerance, side).on(found.model) as test:
            return test(cases) is None and test.obstacle is None

    ours, theirs = ([voter.name for voter in voters if agrees(voter, side)] for side in sides)
    if len(ours) == len(theirs):
        return _disputed(found)
    if len(ours) > len(theirs):
        check = Peer(check.other, check.tolerance, check.lane)
        if (violation := check.violation(found.model, cases)) is None:
            return _disputed(found)
        found = replace(found, check=check, violation=violation, lanes=(check.lane.name,), unshrunk=None)
    winners = [found.violation.expected_from, *max(ours, theirs, key=len)]
    return remarked(found, f"the reference has no result there, but {' and '.join(winners)} outvote it")


def beyond_tolerance(
    tolerance: Tolerance,
    graph: Graph,
    cases: Sequence[Case],
    actual: Sequence[Array],
    truth: Sequence[Array],
    source: str,
) -> Violation | None:
    """Holds the last case's outputs against those that `source` gave."""
    tensors = graph.subgraphs[cases[-1].subgraph].output_tensors
    around = [tolerance.around(*pair, cases[-1].extreme) for pair in zip(truth, tensors, strict=False)]
    return find_violation(around, actual, cases, expected_from=source)
