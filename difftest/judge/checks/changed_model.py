"""A lane must not write to the model's file, or to the buffer that it runs from."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...cases.case import Case
from ...formats.graph import Graph
from ...results import Kind
from ..check import Check, Counterexample, Tester
from ..compare import Comparer
from ..saved import Saved
from ..tallies import LaneTally
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation


class ChangedModel(Check):
    name = "model"
    cuts = shrinks = False

    @classmethod
    def probe(cls, comparer: Comparer, tally: LaneTally) -> tuple[Violation, Trial] | None:
        first = (comparer.stored + comparer.first)[0]
        return (Violation(Kind.CHANGED_MODEL, first.cases), first) if tally.loaded.changed_model() else None

    @classmethod
    def detect(cls, triage: Triage) -> None:
        triage.add_suspected(cls, triage.tallies.values())
        triage.unreliable |= {name for name, tally in triage.tallies.items() if cls.name in tally.suspected}

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        on.loaded.close()
        on.outcomes(cases)
        return Violation(Kind.CHANGED_MODEL, tuple(cases)) if on.loaded.changed_model() else None

    def concluded(self, found: Counterexample) -> Counterexample:
        return replace(found, site=None)

    def describe(self, violation: Violation, at: str) -> str:
        return "changes the model's bytes"

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return require_unchanged_model, {}


def require_unchanged_model(saved: Saved) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(saved.model.parent, folder, dirs_exist_ok=True), saved.model.name)
        saved.last_outputs(model=copy)
        if copy.read_bytes() != saved.model.read_bytes():
            sys.exit("the run changed the model's bytes")
