"""The collected tests: one for each model and backend."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import pytest

from ..records import to_plain
from ..report.text import printable
from ..results import Verdict
from .checker import Checker
from .outcome import Ending, name_of_test, outcome_for, with_known
from .settings import Settings


class Note(TypedDict):
    """What a test tells the session. It is plain data, since it travels from xdist's workers."""

    backend: str
    verdict: str
    remarks: list[str]  # what a pass must not hide
    shown: list[str]  # keys of known findings
    tests: int  # how many there are before any is deselected
    model: dict[str, Any] | None  # the whole result, if a report needs it


class Models(pytest.Collector):
    def __init__(self, *, checker: Checker, settings: Settings, **node: Any) -> None:
        super().__init__(**node)
        self.checker = checker
        self.settings = settings
        self.tests = 0

    def collect(self) -> Iterator[ModelTest]:
        labels: set[str] = set()
        self.tests = 0
        for path in self.checker.plan.paths:
            label = self._label(path)
            while label in labels:  # a control character is spelled like a backslash and a letter
                label += "~"
            labels.add(label)
            for backend in self.checker.backends(path) or [""]:
                name = name_of_test(label, backend) if backend else label
                self.tests += 1
                yield ModelTest.from_parent(
                    self, name=name, models=self, model=path, label=label, backend=backend
                )

    def _label(self, path: str) -> str:
        place, home = Path(os.path.normpath(path)), self.settings.home
        return printable(str(place.relative_to(home) if place.is_relative_to(home) else place))


class ModelTest(pytest.Item):
    def __init__(self, *, models: Models, model: str, label: str, backend: str, **node: Any) -> None:
        super().__init__(**node)
        self._models = models
        self._model = model
        self._label = label
        self._backend = backend
        self.note: Note | None = None
        self.add_marker("difftest")

    def runtest(self) -> None:
        checker, settings = self._models.checker, self._models.settings
        seed = checker.plan.seed
        model = with_known(replace(checker.result(self._model), path=self._label), settings.known)
        outcome = outcome_for(model, self._backend, settings.known, checker.options.strict)
        remarks = [printable(f"{self._label}: warning: {warning}") for warning in model.warnings]
        if outcome.verdict is Verdict.UNDECIDED and outcome.ending is Ending.PASS:
            remarks.append(self.name + outcome.text.splitlines()[0].removeprefix(self._label))
        self.note = Note(
            backend=self._backend,
            verdict=outcome.verdict.value,
            remarks=remarks,
            shown=list(outcome.shown),
            tests=self._models.tests,
            model=to_plain(replace(model, path=self._model)) if settings.reports else None,
        )
        self.user_properties += [("difftest_seed", seed), ("difftest_verdict", outcome.verdict.value)]
        match outcome.ending:
            case Ending.FAIL:
                pytest.fail(f"{outcome.text}\nsame cases: --difftest-seed={seed}", pytrace=False)
            case Ending.SKIP:
                raise pytest.skip.Exception(outcome.text, _use_item_location=True)
            case Ending.XFAIL:
                pytest.xfail(outcome.text)
            case Ending.PASS:
                self.add_report_section("call", "difftest", outcome.text)

    def reportinfo(self) -> tuple[Path, int, str]:
        # Not the model's own path, which pytest would print with its control characters.
        # The prefix keeps pytest from reading the name as Python's, and showing its dots as "::".
        return self.config.rootpath / self._models.name, 0, f"difftest: {self.name}"
