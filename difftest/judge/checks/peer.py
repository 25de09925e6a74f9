"""What the reference cannot bound must lie within `--atol` and `--rtol` of another backend's result.

The bounds check detects this, as it walks the operators.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...cases.case import Case
from ...results import Kind
from ..check import Check, Fault, Rank, Tester
from ..observations import Observations
from ..violation import Violation


class Peer(Check):
    name = "peer"
    rank = Rank.VALUES

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        theirs = on.outputs(cases, on.other)[-1]
        return self.tolerance.beyond(on.graph, cases, on.outputs(cases)[-1], theirs, on.other.lane.name)

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        """Blames the side that fewer of the other backends agree with."""
        assert self.other is not None
        model, cases, sides = fault.example.model, fault.violation.cases, (self.lane, self.other)
        voters = {
            name.backend: record.lane
            for name, record in reversed(list(seen.lanes.items()))
            if name.is_runtime and record.runs and record.is_repeatable and record.model is seen.model
            if name.backend not in (side.backend.name for side in sides)
        }
        ours, theirs = (
            [lane.name for lane in voters.values() if Peer(lane, self.tolerance, side).passes(model, cases)]
            for side in sides
        )
        if len(ours) > len(theirs):
            check = Peer(self.other, self.tolerance, self.lane)
            if (violation := check.violation(model, cases)) is None:
                return
            fault = replace(fault.showing(violation), check=check, lanes=(check.lane.name,), unshrunk=None)
        if len(ours) != len(theirs):
            winners = " and ".join([fault.violation.expected_from, *max(ours, theirs, key=len)[::-1]])
            remark = f"the reference has no result there, but {winners} agree with each other"
            yield fault.blaming(is_disputed=False).remarking(remark)

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.WRONG_VALUE:
            return f"differs by more than the tolerance from {violation.expected_from}{at}"
        return super().describe(violation, at)

    def summary(self, fault: Fault, at: str) -> str:
        if not fault.blame.is_disputed:
            return super().summary(fault, at)
        how = fault.violation.detail or "by more than the tolerance"
        return (
            f"{fault.violation.expected_from} and {fault.lanes[0]} differ{at}: {how};"
            " the reference has no result there, so difftest cannot tell which is right"
        )
