"""A run must leave its inputs as they were."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from ...cases.case import Case
from ...formats.graph import Graph
from ...lanes.outcome import Outcome
from ...results import Kind
from ..check import Check, Counterexample, Tester
from ..reduce import blaming_no_operator, copying_test
from ..saved import Saved
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation


class ChangedInput(Check):
    name = "inputs"

    @classmethod
    def watch(cls, trial: Trial, lane: str) -> Violation | None:
        return _first_change(trial.cases, trial.outcomes[lane])

    @classmethod
    def detect(cls, triage: Triage) -> None:
        triage.add_suspected(cls, triage.tallies.values())

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        return _first_change(cases, on.outcomes(cases))

    def concluded(self, found: Counterexample) -> Counterexample:
        fails, cases = copying_test(found)
        return blaming_no_operator(found) if fails(cases) else found

    def describe(self, violation: Violation, at: str) -> str:
        return f"overwrites its {violation.detail}{at}"

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return require_unchanged_inputs, {}


def _first_change(cases: Sequence[Case], outcomes: Sequence[Outcome]) -> Violation | None:
    for place, outcome in enumerate(outcomes):
        if outcome.changed_inputs:
            return Violation(
                Kind.CHANGED_INPUT, tuple(cases[: place + 1]), f"input {outcome.changed_inputs[0]}"
            )
    return None


def require_unchanged_inputs(saved: Saved) -> None:
    runs = saved.runs()
    saved.last_outputs(runs)
    for place, (originals, _) in enumerate(saved.runs()):
        for at, original in enumerate(originals):
            if runs[place][0][at].tobytes() != original.tobytes():
                sys.exit(f"the run changed input {at}")
