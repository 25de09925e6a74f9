"""An output must stay as the runtime returned it, for as long as it is the caller's."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from ...cases.case import Case
from ...formats.graph import Graph, Subgraph
from ...lanes.output_watch import INPUT_FREED, LATER_RUN, SESSION_ENDED, Change, OutputWatch, describe_change
from ...lanes.pool import Pool
from ...results import Kind, Reason
from ..blame import fails_on_a_copy, on_any_model
from ..check import Check, Fault, Script, Tester
from ..observations import Observations
from ..saved import Saved
from ..violation import Violation


class ChangedOutput(Check):
    name = "outputs"

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        for record in seen.lanes.values():
            if record.changed_output and not record.death:
                trial, change = record.changed_output
                yield cls.fault_of(record, _violation(trial.cases, change), trial)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        on.loaded.close()
        for place, outcome in enumerate(on.outcomes(cases)):
            if outcome.changed_output:
                return _violation(cases[: place + 1], outcome.changed_output)
        on.loaded.close()
        return _violation(cases, on.loaded.changed_output) if on.loaded.changed_output else None

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        body = fault.example.model.graph.subgraphs[fault.violation.cases[-1].subgraph]
        if is_freed_input(body, fault.violation):
            without_operator = fault.blaming(reason=Reason.NOT_LOCATED, site=None, last=None)
            yield without_operator.remarking("that output is an input of the model too")
        elif fails_on_a_copy(fault):
            yield on_any_model(fault)

    def describe(self, violation: Violation, at: str) -> str:
        return f"returns an array that changes later{at}: {violation.detail}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_lasting_outputs, {"hands_over": self.lane.backend.hands_over_outputs}


def is_freed_input(body: Subgraph, violation: Violation) -> bool:
    """Whether the output that changed is an input of the model too, and changed once that was freed."""
    places = (place for place, index in enumerate(body.outputs) if index in body.inputs)
    return any(violation.detail == describe_change((place, INPUT_FREED)) for place in places)


def _violation(cases: Sequence[Case], change: Change) -> Violation:
    return Violation(Kind.CHANGED_OUTPUT, tuple(cases), describe_change(change))


def require_lasting_outputs(saved: Saved, hands_over: bool) -> None:
    watch, run = OutputWatch(hands_over), None

    def require_no_change(when: str) -> None:
        gc.collect()
        if change := watch.change(when):
            sys.exit(describe_change(change))

    for values, fresh in saved.runs():
        if run is None or (fresh and saved.is_stateful):
            run = None
            require_no_change(SESSION_ENDED)
            run = saved.load(str(saved.model))
        inputs = [np.ndarray(value.shape, value.dtype, bytearray(value.tobytes())) for value in values]
        outputs = [np.asarray(output) for output in run(list(inputs))]
        watch.keep(outputs, inputs)
        del inputs, outputs
        require_no_change(LATER_RUN)
    run = None
    require_no_change(SESSION_ENDED)
