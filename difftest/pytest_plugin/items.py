"""The collected tests: one for each model and backend."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypedDict

import pytest

from ..lanes.discovery import REFERENCE
from ..records import to_plain
from ..report.answer import model_lines
from ..report.text import baseline_line, printable, unjudged_lines
from ..results import Comparison, Finding, ModelResult, Verdict, backend_of, worst
from .checker import Checker
from .settings import Known, Settings


class Ending(Enum):
    PASS = auto()
    FAIL = auto()
    SKIP = auto()
    XFAIL = auto()


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    verdict: Verdict
    text: str = ""
    shown: tuple[str, ...] = ()  # the keys of the known findings that showed


def name_of_test(model: str, backend: str) -> str:
    return printable(f"{model}[{backend}]")


def with_known(model: ModelResult, known: Sequence[Known]) -> ModelResult:
    def marked(finding: Finding) -> Finding:
        tests = [name_of_test(model.path, backend) for backend in _answerable(model, finding)]
        reasons = (item.reason for item in known for test in tests if item.excuses(finding, test))
        return replace(finding, known=next(reasons, finding.marked({}).known))

    findings = sorted(map(marked, model.findings), key=lambda finding: bool(finding.known))
    return replace(model, findings=tuple(findings))


def outcome_for(model: ModelResult, backend: str, known: Sequence[Known], strict: bool) -> Outcome:
    """Returns the outcome of one backend's test of a model. Apply `with_known` to `model` first."""
    if model.verdict is Verdict.ERROR:
        return Outcome(Ending.FAIL, model.verdict, "\n".join(model_lines(model)))
    if model.lanes and all(lane.backend != backend for lane in model.lanes):
        return Outcome(Ending.SKIP, Verdict.UNSUPPORTED, printable(f"{backend} does not read {model.format}"))
    own = _share(model, backend)
    if model.verdict is Verdict.UNSUPPORTED and own.verdict.compared:  # the reference, alone
        own = replace(own, verdict=model.verdict, reason=model.reason)
    test = name_of_test(model.path, backend)
    shown = [item for item in known if any(item.excuses(found, test) for found in own.findings)]
    gone = [item for item in known if item.is_expected_in(test) and item not in shown]
    lines = model_lines(replace(own, reason="") if own.reason in model.gaps else own, strict=strict)

    def ending(kind: Ending, *text: str) -> Outcome:
        return Outcome(kind, own.verdict, "\n".join(map(printable, text)), tuple(item.key for item in shown))

    unexplained = any(item.verdict.failed and not _findings_in(model, item) for item in own.comparisons)
    if unexplained or not all(finding.known for finding in own.findings):
        return ending(Ending.FAIL, *lines)
    if model.gaps:
        return ending(Ending.FAIL, *lines)
    doubts = [item for item in own.comparisons if item.shortfall]
    if strict and (doubts or not model.comparisons):
        objections = (f"  {it.candidate} against {it.baseline}: {it.shortfall}" for it in doubts)
        return ending(Ending.FAIL, *lines, "--difftest-strict allows nothing unproven", *objections)
    if not own.verdict.compared:
        return ending(Ending.SKIP, f"{test}: unsupported: {own.reason}")
    if gone:
        stale = (f"[XPASS(strict)] known finding {item.key} no longer shows: {item.reason}" for item in gone)
        return ending(Ending.FAIL, *stale, *lines)
    if own.findings:
        return ending(Ending.XFAIL, "; ".join(f"{it.known} ({it.fingerprint})" for it in own.findings))
    return ending(Ending.PASS, *lines)


def _share(model: ModelResult, backend: str) -> ModelResult:
    """Returns the part of a result that concerns `backend`, without other backends' faults."""
    findings = tuple(finding for finding in model.findings if backend in _answerable(model, finding))
    lanes = tuple(lane for lane in model.lanes if lane.backend == backend)
    accepted = any(lane.status != "unsupported" for lane in lanes)
    comparisons = []
    witnessed = []  # verdicts of comparisons in which the other side is at fault
    verdicts = [finding.kind.verdict for finding in findings]
    for item in model.comparisons:
        if backend not in (backend_of(item.baseline), backend_of(item.candidate)):
            continue
        if _is_own(model, item, backend, findings):
            comparisons.append(item)
            verdicts += [item.verdict] if accepted or item.verdict.failed else []
        elif accepted and item.verdict in (Verdict.MISMATCH, Verdict.UNDECIDED):
            witnessed.append(Verdict.ROUNDING if item.verdict.failed else item.verdict)
    verdict = worst(verdicts) if worst(verdicts).compared else worst(witnessed)
    reasons = [item.reason for item in comparisons if item.verdict is verdict]
    if not verdict.compared:
        reasons = [*(lane.reason for lane in lanes), *reasons, model.reason, "no other lane ran beside it"]
    reason = "" if findings else next(filter(None, reasons), "")
    return replace(
        model, verdict=verdict, reason=reason, comparisons=tuple(comparisons), findings=findings, lanes=lanes
    )


def _is_own(model: ModelResult, item: Comparison, backend: str, findings: Sequence[Finding]) -> bool:
    """Returns whether a comparison that the backend took part in counts towards its verdict."""
    if item.verdict.failed:
        causes = _findings_in(model, item)
        return not causes or any(finding in findings for finding in causes)
    if item.verdict is Verdict.UNSUPPORTED:
        sides = (item.baseline, item.candidate)
        refusing = {lane.backend for lane in model.lanes if lane.name in sides and lane.status != "ran"}
        return not refusing or backend in refusing
    is_yardstick = backend == REFERENCE and backend_of(item.candidate) != REFERENCE
    return not (item.verdict is Verdict.UNDECIDED and is_yardstick)


def _lanes_of(finding: Finding) -> set[str]:
    return {finding.lane, *finding.lanes}


def _findings_in(model: ModelResult, item: Comparison) -> list[Finding]:
    return [finding for finding in model.findings if _lanes_of(finding) & {item.baseline, item.candidate}]


def _answerable(model: ModelResult, finding: Finding) -> set[str]:
    """Returns the backends whose tests show a finding.

    If no backend is at fault, as for a wrong recording, all of them do.
    """
    backends = {lane.backend for lane in model.lanes}
    return backends & set(map(backend_of, _lanes_of(finding))) or backends


class Note(TypedDict):
    """What a test tells the session. It is plain data, since it travels from xdist's workers."""

    backend: str
    verdict: str
    remarks: list[str]  # shown even when the test passes
    shown: list[str]  # keys of known findings
    demands: dict[str, bool]  # see `ModelResult.demands`
    tests: int  # the number of tests collected, before any is deselected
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
            while label in labels:  # an escaped control character can collide with a literal backslash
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
        self.model = model
        self._label = label
        self.backend = backend
        self.note: Note | None = None
        self.add_marker("difftest")

    def runtest(self) -> None:
        checker, settings = self._models.checker, self._models.settings
        seed = checker.plan.seed
        model = with_known(replace(checker.result(self.model), path=self._label), settings.known)
        outcome = outcome_for(model, self.backend, settings.known, checker.options.strict)
        remarks = [printable(f"{self._label}: warning: {warning}") for warning in model.warnings]
        remarks += [printable(f"{self._label}: {line}") for line in unjudged_lines(model.comparisons)]
        in_baseline = (baseline_line(finding) for finding in model.findings if finding.is_in_baseline)
        remarks += [printable(f"{self._label}: {line}") for line in in_baseline]
        if outcome.verdict is Verdict.UNDECIDED and outcome.ending is Ending.PASS:
            remarks.append(self.name + outcome.text.splitlines()[0].removeprefix(self._label))
        self.note = Note(
            backend=self.backend,
            verdict=outcome.verdict.value,
            remarks=remarks,
            shown=list(outcome.shown),
            demands=model.demands,
            tests=self._models.tests,
            model=to_plain(replace(model, path=self.model)) if settings.reports else None,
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
