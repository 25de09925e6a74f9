"""Two import paths of one backend must agree in every byte."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...formats.model import Model
from ...formats.table import FORMATS
from ...lanes.lane import Lane
from ...results import Kind
from ..bytediff import identical
from ..check import Check, Counterexample, Tester
from ..lane_pairs import Relation
from ..saved import Saved, require_same_bytes
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation
from .bounds import Bounds

Outputs = Sequence[tuple[Array, ...]]  # of each case


class Paths(Check):
    name = "paths"
    blames_path = sees_memory_plan = True

    @classmethod
    def detect(cls, triage: Triage) -> None:
        pending = [
            (tally.pair, tally.shown[0])
            for tally in triage.differing(Relation.PATHS)
            if tally.shown and not triage.unreliable & {tally.pair.baseline, tally.pair.candidate}
        ]
        while pending:
            pair, trial = pending[0]
            theirs = trial.outputs(pair.candidate)
            alike = [
                other
                for other, _ in pending
                if other.baseline == pair.baseline
                and len(trial.outputs(other.candidate)) == len(theirs)
                and all(map(identical, trial.outputs(other.candidate), theirs))
            ]
            triage.found.append(_blamed(triage, pair.baseline, [other.candidate for other in alike], trial))
            pending = [item for item in pending if item[0] not in alike]

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        return first_difference(cases, on.outputs(cases), on.outputs(cases, on.other), on.other.lane.name)

    def concluded(self, found: Counterexample) -> Counterexample:
        """If a layout spoils any weights, the operator only shows that, and every model's finding is one."""
        if not self.lane.layout:
            return found
        graph, weights = found.model.graph, np.linspace(1, 2, 64, dtype=np.float32)
        used = {operator.name for _, operator in graph.operators()}
        plain = Model(FORMATS[graph.format].module("builder").weighted_model(graph.format, used, weights))
        return replace(found, on_any_model=self.violation(plain, [Case((weights,))]) is not None)

    def describe(self, violation: Violation, at: str) -> str:
        return f"differs from {violation.expected_from}{at}"

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        """A lane that is already known to be wrong there is bound to differ from its other paths."""
        is_there = (
            own.site in (earlier.site, *earlier.also_at) or earlier.site is None or earlier.on_any_model
        )
        return own.lanes[0] in earlier.lanes and is_there

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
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


def _blamed(triage: Triage, baseline: str, candidates: Sequence[str], trial: Trial) -> Counterexample:
    """The side outside the bounds is wrong. Within them, the one that fewer other lanes agree with is."""
    first, second = triage.lane(baseline), triage.lane(candidates[0])
    tolerance = triage.tolerance(first.name)
    seen = first_difference(trial.cases, trial.outputs(second.name), trial.outputs(baseline), baseline)
    assert seen is not None
    found = replace(triage.confirmed(Paths(second, tolerance, first), seen, trial), lanes=tuple(candidates))
    violation, place = found.violation, len(seen.cases) - 1
    wrong: dict[Lane, Violation | None] = {first: None, second: None}
    with triage.deadline.keeping_results():
        wrong = {lane: Bounds(lane, tolerance).violation(found.model, violation.cases) for lane in wrong}

    def agreeing(outputs: Sequence[Array]) -> int:
        others = (trial.outputs(name)[place : place + 1] for name in trial.outcomes)
        return sum(identical(other[0], outputs) for other in others if other)

    if (bool(wrong[first]), agreeing(seen.actual)) > (bool(wrong[second]), agreeing(seen.expected)):
        violation = replace(
            violation, actual=violation.expected, expected=violation.actual, expected_from=second.name
        )
        found = replace(found, check=Paths(first, tolerance, second), lanes=(baseline,))
    outside = wrong[found.check.lane]
    return replace(found, violation=replace(violation, evidence=outside.evidence if outside else None))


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
                sys.exit(f"the run ended with status {status}")
            outputs.append(pickle.load(file))
    require_same_bytes(*outputs)
