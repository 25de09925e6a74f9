"""A run must leave its inputs as they were."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

from ...cases.case import Case
from ...formats.graph import Graph
from ...lanes.outcome import Outcome
from ...lanes.pool import Pool
from ...results import Kind
from ..blame import fails_on_a_copy, on_any_model
from ..check import Check, Fault, Script, Tester
from ..observations import Observations
from ..saved import Saved
from ..violation import Violation


class ChangedInput(Check):
    name = "inputs"

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        for name, record in seen.lanes.items():
            trial = None if record.death else record.changed_input
            if trial and (violation := _first_change(trial.cases, trial.outcomes[name])):
                yield cls.fault_of(record, violation, trial)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        return _first_change(cases, on.outcomes(cases))

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        if fails_on_a_copy(fault):
            yield on_any_model(fault)

    def describe(self, violation: Violation, at: str) -> str:
        return f"overwrites its {violation.detail}{at}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_unchanged_inputs, {}


def _first_change(cases: Sequence[Case], outcomes: Sequence[Outcome]) -> Violation | None:
    for place, outcome in enumerate(outcomes):
        for index in outcome.changed_inputs[:1]:
            return Violation(Kind.CHANGED_INPUT, tuple(cases[: place + 1]), f"input {index}")
    return None


def require_unchanged_inputs(saved: Saved) -> None:
    runs = saved.runs()
    saved.last_outputs(runs)
    for place, (originals, _) in enumerate(saved.runs()):
        for at, original in enumerate(originals):
            if runs[place][0][at].tobytes() != original.tobytes():
                sys.exit(f"the run changed input {at}")
