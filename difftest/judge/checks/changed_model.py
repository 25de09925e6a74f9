"""A lane must not write to the model's file, or to the buffer that it runs from."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...cases.case import Case
from ...formats.graph import Graph
from ...lanes.pool import Pool
from ...results import Kind, Reason
from ..check import Check, Fault, Script, Tester
from ..observations import Observations
from ..saved import Saved
from ..violation import Violation


class ChangedModel(Check):
    name = "model"
    cuts = shrinks = False

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        for record in seen.lanes.values():
            if record.changed_model and not record.death:
                trial = seen.first_trial
                yield cls.fault_of(record, Violation(Kind.CHANGED_MODEL, trial.cases), trial)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        on.loaded.close()
        on.outcomes(cases)
        return Violation(Kind.CHANGED_MODEL, tuple(cases)) if on.loaded.changed_model() else None

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        yield fault.blaming(reason=Reason.NOT_LOCATED, site=None)

    def describe(self, violation: Violation, at: str) -> str:
        return "changes the model's bytes"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_unchanged_model, {}


def require_unchanged_model(saved: Saved) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(saved.model.parent, folder, dirs_exist_ok=True), saved.model.name)
        saved.last_outputs(model=copy)
        if copy.read_bytes() != saved.model.read_bytes():
            sys.exit("the run changed the model's bytes")
