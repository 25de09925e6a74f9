"""Two import paths of one backend must agree in every byte."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...lanes.lane import Lane
from ...lanes.lane_id import RECORDING, LaneId
from ...lanes.pool import Pool
from ...results import Kind, Reason
from ..bytediff import identical
from ..check import Check, Fault, Rank, Script, Tester
from ..divergence import differing_stretches
from ..lane_pairs import Relation
from ..observations import Observations, Trial
from ..saved import Saved, require_same_bytes
from ..violation import Violation
from .bounds import Bounds

Outputs = Sequence[tuple[Array, ...]]  # of each case


class Paths(Check):
    name = "paths"
    rank = Rank.PATHS
    sees_memory_plan = True

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        """Yields one fault for all the paths that differ from a baseline in the same way."""
        pending = {
            item.pair: item.shown[1]
            for item in seen.related(Relation.PATHS)
            if item.shown and all(lane.is_repeatable for lane in seen.records(item.pair))
        }
        while pending:
            pair, trial = next(iter(pending.items()))
            theirs, ours = map(trial.outputs, pair.lanes)
            sides = {at: trial.outputs(at.candidate) for at in pending if at.baseline == pair.baseline}
            alike = [
                at for at in sides if len(sides[at]) == len(ours) and all(map(identical, sides[at], ours))
            ]
            violation = first_difference(trial.cases, ours, theirs, pair.baseline)
            assert violation is not None
            baseline, candidate = seen.records(pair)
            fault = cls.fault_of(candidate, violation, trial, other=baseline.lane)
            yield replace(fault, lanes=tuple(other.candidate for other in alike))
            pending = {other: own for other, own in pending.items() if other not in alike}

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        return first_difference(cases, on.outputs(cases), on.outputs(cases, on.other), on.other.lane.name)

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        """The side outside the bounds is wrong. Within them, the one that fewer other lanes agree with is."""
        voters = [name for name, record in seen.lanes.items() if not record.lane.base] + [RECORDING]
        yield self._on_one_side(fault, {}, voters)
        model, cases, lanes = fault.example.model, fault.violation.cases, self.script_lanes
        wrong = {lane: Bounds(lane, self.tolerance).violation(model, cases) for lane in lanes}
        yield (sided := self._on_one_side(fault, wrong, voters))
        if fault.blame.reason is Reason.GROUP and not fault.blame.causes:
            trial = Trial(cases, {})
            for lane in lanes:
                with lane.open(model) as loaded:
                    trial = Trial(cases, {**trial.outcomes, lane.name: loaded.run(cases)})
            found = differing_stretches(model.graph, 0, lanes, [trial])
            ends = {item.end: item.main_operator for item, *_ in found}
            if ends and (site := ends[min(ends)]):
                yield sided.blaming(reason=Reason.FIRST_DIFFERENCE, site=fault.example.in_model(site))

    def _on_one_side(
        self, fault: Fault, wrong: Mapping[Lane, Violation | None], voters: Sequence[LaneId]
    ) -> Fault:
        assert self.other is not None
        trial, violation, sides = fault.trial, fault.violation, (self.lane, self.other)

        def agreeing(lane: Lane) -> int:
            others = filter(None, map(trial.outputs, voters))
            return sum(all(map(identical, outputs, trial.outputs(lane.name))) for outputs in others)

        lane = max(sides, key=lambda side: (bool(wrong.get(side)), -agreeing(side)))
        if lane is self.other:
            theirs, ours = violation.actual, violation.expected
            violation = replace(violation, actual=ours, expected=theirs, expected_from=self.lane.name)
            fault = replace(fault, check=Paths(lane, self.tolerance, self.lane), lanes=(lane.name,))
        outside = wrong.get(lane)
        evidence = outside.evidence if outside and not outside.tensor else None
        return fault.showing(replace(violation, evidence=evidence))

    def describe(self, violation: Violation, at: str) -> str:
        return f"differs from {violation.expected_from}{at}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        environments = [dict(lane.environment) for lane in self.script_lanes]
        if any(environments):
            return require_same_paths_apart, {"environments": environments}
        return require_same_paths, {}

    @property
    def script_lanes(self) -> list[Lane]:
        return list(filter(None, (self.lane, self.other)))


def first_difference(
    cases: Sequence[Case], ours: Outputs, theirs: Outputs, other: str, kind: Kind = Kind.PATH_MISMATCH
) -> Violation | None:
    for place, (actual, expected) in enumerate(zip(ours, theirs, strict=False)):
        if not identical(actual, expected):
            return Violation(kind, tuple(cases[: place + 1]), "", actual, expected, other)
    return None


def require_same_paths(saved: Saved) -> None:
    assert saved.other is not None
    require_same_bytes(saved.last_outputs(), saved.other.last_outputs())


def require_same_paths_apart(saved: Saved, environments: Sequence[dict[str, str]]) -> None:
    """Runs this script again for each lane, since an allocator's settings hold for a whole process."""
    assert saved.other is not None
    if len(sys.argv) == 3:
        with open(sys.argv[2], "wb") as answer:
            pickle.dump((saved, saved.other)[int(sys.argv[1])].last_outputs(), answer)
        sys.exit(0)
    outputs = []
    for side, environment in enumerate(environments):
        with tempfile.NamedTemporaryFile() as file:
            command = [sys.executable, sys.argv[0], str(side), file.name]
            if status := subprocess.call(command, env={**os.environ, **environment}):
                sys.exit(2 if status == 2 else f"the run ended with status {status}")
            outputs.append(pickle.load(file))
    require_same_bytes(*outputs)
