"""The table of comparisons, and the lines that end a run on standard output."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from tabulate import tabulate

from ..results import Comparison, Finding, ModelResult, Result, Verdict, by_likely_cause
from .answer import outcome_word
from .coverage import summary_lines
from .magnitudes import absolute_text
from .overview import objections, unchecked
from .text import baseline_totals, count, finding_label, judged_cell, printable, resolution_cell

PASSED, FAILED, NOT_TESTED = "[TEST PASSED]", "[TEST FAILED]", "[TEST INCOMPLETE]"


def table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return "\n".join(line.rstrip() for line in tabulate(cells, headers, disable_numparse=True).splitlines())


def fingerprints_of(result: Result, shown: Collection[str]) -> set[str]:
    return {item.fingerprint for model in result.models if model.path in shown for item in model.findings}


def closing_lines(result: Result, shown: Collection[str] = ()) -> list[str]:
    """Returns the totals, the problems and the outcome. What the models in `shown` say is not repeated."""
    lines = summary_lines(result.hunt)
    if result.hunt and not result.history:
        findings = [finding for model in result.models for finding in model.findings]
        known = sum(bool(item.known) for item in findings)
        lines += _causes(findings, fingerprints_of(result, shown))
        lines += [f"{count(len(findings), 'finding')}, {known} known", *unchecked(result)]
    elif len(result.models) != 1:
        models = sorted(result.models, key=lambda model: list(Verdict).index(model.verdict))
        tally = Counter(outcome_word(model, result.strict) for model in models)
        totals = ", ".join(f"{number} {word}" for word, number in tally.items())
        lines += [f"{count(len(models), 'model')}: {totals}", *unchecked(result)]
    lines += baseline_totals(result.models)
    said = {f"{model.path}: {gap}" for model in result.models if model.path in shown for gap in model.gaps}
    lines += [problem for problem in objections(result) if problem not in said]
    return [*map(printable, lines), (PASSED, FAILED, NOT_TESTED)[result.exit_status]]


def _causes(findings: Sequence[Finding], said: Collection[str]) -> Iterator[str]:
    new = [item for item in findings if not item.listed_cause and not item.known]
    listed = sorted({item.listed_cause for item in findings if item.listed_cause})
    yield f"causes in the catalogue: {', '.join(listed) or 'none'}"
    groups = by_likely_cause(new)
    yield f"new causes: {len(groups) or 'none'}"
    for first, *others in groups:
        line = f"  {first.fingerprint} {finding_label(first, said)}"
        yield f"{line}; probably the same: {', '.join(map(_short_label, others))}" if others else line


def _short_label(finding: Finding) -> str:
    if finding.operator is None:
        return finding.fingerprint
    return f"{finding.fingerprint} ({finding.operator.name}, {finding.operator.output.partition('[')[0]})"


def cases_cell(comparison: Comparison) -> str:
    extras = ((comparison.recorded_cases, "recorded"), (comparison.remembered_cases, "remembered"))
    return " + ".join([str(comparison.cases), *(f"{number} {noun}" for number, noun in extras if number)])


def largest_difference(comparison: Comparison) -> str:
    steps = [diff.max_steps for diff in comparison.outputs if diff.max_steps is not None]
    floats = [
        diff.max_abs for diff in comparison.outputs if diff.max_ulp is not None and diff.max_abs is not None
    ]
    return ", ".join(
        ([absolute_text(floats)] if floats else []) + ([count(max(steps), "step")] if steps else [])
    )


def comparison_table(model: ModelResult, width: float = math.inf) -> list[str]:
    """Where the table is wider than `width`, each comparison gets a line of words instead."""
    rows = [
        (
            item.baseline,
            item.candidate,
            item.verdict,
            cases_cell(item),
            item.differing_cases,
            largest_difference(item),
            judged_cell(item),
            resolution_cell(item),
        )
        for item in model.comparisons
    ]
    measures = ("cases", "differ", "largest output difference", "operators judged", "resolution")
    lines = table(rows, ("baseline", "candidate", "verdict", *measures)).splitlines() if rows else []
    if all(len(line) <= width for line in lines):
        return lines
    return [
        printable(f"{candidate} against {baseline}: {verdict}")
        + "".join(f"; {name}: {cell}" for name, cell in zip(measures, cells, strict=True) if cell)
        for baseline, candidate, verdict, *cells in rows
    ]
