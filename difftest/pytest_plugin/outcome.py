"""What one model's result means for the test of one backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..lanes.discovery import REFERENCE
from ..report.text import model_lines, printable
from ..results import Comparison, Finding, ModelResult, Verdict, backend_of, worst
from .known import Known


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
        reasons = (item.reason for item in known for test in tests if item.excuses(finding.fingerprint, test))
        return replace(finding, known=next(reasons, ""))

    return replace(model, findings=tuple(map(marked, model.findings)))


def outcome_for(model: ModelResult, backend: str, known: Sequence[Known], strict: bool) -> Outcome:
    """`model` has been through `with_known`."""
    if model.verdict is Verdict.ERROR:
        return Outcome(Ending.FAIL, model.verdict, "\n".join(model_lines(model)))
    if model.lanes and all(lane.backend != backend for lane in model.lanes):
        return Outcome(Ending.SKIP, Verdict.UNSUPPORTED, printable(f"{backend} does not read {model.format}"))
    own = _share(model, backend)
    test = name_of_test(model.path, backend)
    shown = [item for item in known if any(item.excuses(found.fingerprint, test) for found in own.findings)]
    gone = [item for item in known if item.is_expected_in(test) and item not in shown]
    lines = model_lines(own)

    def ending(kind: Ending, *text: str) -> Outcome:
        return Outcome(kind, own.verdict, "\n".join(map(printable, text)), tuple(item.key for item in shown))

    unexplained = any(item.verdict.failed and not _findings_in(model, item) for item in own.comparisons)
    if unexplained or not all(finding.known for finding in own.findings):
        return ending(Ending.FAIL, *lines)
    doubts = [item for item in own.comparisons if item.verdict in (Verdict.UNDECIDED, Verdict.UNSUPPORTED)]
    if strict and (doubts or not model.comparisons):
        objections = (f"  {it.candidate} against {it.baseline}: {it.verdict}: {it.reason}" for it in doubts)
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
    """The result without what is another backend's fault."""
    findings = tuple(finding for finding in model.findings if backend in _answerable(model, finding))
    lanes = tuple(lane for lane in model.lanes if lane.backend == backend)
    accepted = any(lane.status != "unsupported" for lane in lanes)
    comparisons = []
    witnessed = []  # it was compared, but the trouble is the other side's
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
    """Whether a comparison that the backend took part in counts for or against it."""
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
    """The backends whose tests show it: all of them if none is at fault, as for a wrong recording."""
    backends = {lane.backend for lane in model.lanes}
    return backends & set(map(backend_of, _lanes_of(finding))) or backends
