"""A result as a matrix of models by backends, so that every report gives each cell the same standing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from ..results import LOST_COVERAGE, Comparison, Finding, ModelResult, Result, Verdict, backend_of, worst
from .text import count


class Standing(StrEnum):
    """The verdicts, and `known` for a failure that the user has accepted. Worst first."""

    CRASH = "crash"
    MISMATCH = "mismatch"
    ERROR = "error"
    KNOWN = "known"
    UNDECIDED = "undecided"
    UNSUPPORTED = "unsupported"
    ROUNDING = "rounding"
    IDENTICAL = "identical"

    @property
    def passed(self) -> bool:
        return self in (Standing.ROUNDING, Standing.IDENTICAL)

    @property
    def failed(self) -> bool:
        return self in (Standing.CRASH, Standing.MISMATCH)


@dataclass(frozen=True)
class Cell:
    """How one backend did on one model."""

    standing: Standing
    reason: str = ""
    findings: tuple[Finding, ...] = ()
    is_partial: bool = False  # it passed, but some of its comparisons did not run


@dataclass(frozen=True)
class Row:
    model: ModelResult
    standing: Standing
    cells: dict[str, Cell]  # by backend; empty if the model reached no backend

    @property
    def reason(self) -> str:
        findings = sorted(self.model.findings, key=lambda finding: bool(finding.known))
        return findings[0].summary if findings else self.model.reason


def row_of(model: ModelResult) -> Row:
    lanes = [lane.name for lane in model.lanes] + [item.candidate for item in model.comparisons]
    lanes += [lane for finding in model.findings for lane in (finding.first_lane, *finding.lanes)]
    cells = {backend: _cell(model, backend) for backend in dict.fromkeys(map(backend_of, lanes))}
    return Row(model, _standing(model.verdict, excused=not model.failed), cells)


def worst_first(result: Result) -> list[Row]:
    rank = {standing: place for place, standing in enumerate(Standing)}

    def key(row: Row) -> tuple[int, int]:
        return rank[row.standing], min((rank[cell.standing] for cell in row.cells.values()), default=0)

    return sorted(map(row_of, result.models), key=key)


def backends_of(result: Result, rows: Sequence[Row]) -> list[str]:
    """Returns the names of the run's backends, in the order in which they ran."""
    names = [lane.backend for model in result.models for lane in model.lanes]
    return list(
        dict.fromkeys([*names, *(name for row in rows for name in row.cells), *result.named_backends])
    )


def tally(rows: Sequence[Row]) -> dict[Standing, int]:
    counts = Counter(row.standing for row in rows)
    return {standing: counts[standing] for standing in Standing if counts[standing]}


def outcome(result: Result) -> str:
    return ("Passed", "Failed", "Incomplete")[result.exit_status]


def objections(result: Result) -> list[str]:
    """Returns the problems that count against the run but show in no model's verdict."""
    found = result.problems
    if result.strict_failures:
        found.append(
            f"--strict: {count(result.strict_failures, 'comparison')} undecided, unsupported or incomplete"
        )
    return [*found, LOST_COVERAGE] if result.fails_for_coverage else found


def unchecked(result: Result) -> list[str]:
    """Counts the operators that were not judged and the cases that were refused, each on its worst lane."""
    comparisons = [model.comparisons for model in result.models if not model.verdict.failed]
    operators = sum(max((item.operators_unjudged for item in own), default=0) for own in comparisons)
    cases = sum(max((item.refused_cases for item in own), default=0) for own in comparisons)
    counts = (("not judged", operators, "operator"), ("refused by a lane", cases, "case"))
    return [f"{label}: {count(number, noun)}" for label, number, noun in counts if number]


def _standing(verdict: Verdict, excused: bool) -> Standing:
    return Standing.KNOWN if verdict.failed and excused else Standing(verdict.value)


def _cell(model: ModelResult, backend: str) -> Cell:
    own = [item for item in model.findings if backend in map(backend_of, (item.lane, *item.lanes))]
    if own:
        counted = [finding for finding in own if not finding.known] or own
        verdict = worst(finding.kind.verdict for finding in counted)
        excused = bool(counted[0].known) or not model.failed
        return Cell(_standing(verdict, excused), counted[0].summary, tuple(own))
    # A backend with one import path may appear only as the baseline.
    comparisons = model.comparisons_of(backend) or [
        item for item in model.comparisons if backend_of(item.baseline) == backend
    ]
    fair = [item for item in comparisons if not _is_fault_of_other_side(model, item)]
    if len(fair) < len(comparisons) and not any(_is_failed_or_across(item) for item in fair):
        return Cell(Standing.UNDECIDED, "it was compared only with a backend that is at fault")
    verdict = worst(item.verdict for item in fair)
    reasons = [item.reason for item in fair if item.verdict is verdict]
    if not verdict.compared:
        reasons += [lane.reason for lane in model.lanes if lane.backend == backend]
        reasons += [model.reason, "it was compared with nothing"]
    standing = _standing(verdict, excused=not model.failed)
    unrun = [item for item in fair if not item.verdict.compared and backend_of(item.candidate) == backend]
    if standing.passed and unrun:
        reason = f"{unrun[0].candidate} was not compared with {unrun[0].baseline}: {unrun[0].reason}"
        return Cell(standing, reason, is_partial=True)
    return Cell(standing, next(filter(None, reasons), ""))


def _is_fault_of_other_side(model: ModelResult, comparison: Comparison) -> bool:
    """Returns whether a comparison failed because of the other backend.

    Call it only for a backend with no finding of its own.
    """
    sides = {backend_of(comparison.baseline), backend_of(comparison.candidate)}
    at_fault = {backend_of(lane) for item in model.findings for lane in (item.lane, *item.lanes)}
    return comparison.verdict.failed and bool(sides & at_fault)


def _is_failed_or_across(comparison: Comparison) -> bool:
    is_across = backend_of(comparison.baseline) != backend_of(comparison.candidate)
    return comparison.verdict.failed or (is_across and comparison.verdict.compared)
