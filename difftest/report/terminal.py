"""The summary that ends a run on standard output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from ..results import Comparison, Finding, Result, Verdict, worst
from .coverage import summary_lines
from .magnitudes import absolute_text
from .overview import objections, unchecked
from .text import count, judged_cell, least_judged, printable, resolution_cell

PASSED, FAILED, NOT_TESTED = "[TEST PASSED]", "[TEST FAILED]", "[TEST INCOMPLETE]"
_DETAILED_MODELS = 3  # with more models, the table has one row for each


def table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    return "\n".join(line.rstrip() for line in tabulate(cells, headers, disable_numparse=True).splitlines())


def summary(result: Result) -> str:
    sections = []
    if result.hunt:
        sections.append("\n".join(map(printable, summary_lines(result.hunt))))
    is_only_hunt = result.hunt and not result.history
    if not is_only_hunt and any(model.comparisons for model in result.models):
        sections.append(
            _by_comparison(result) if len(result.models) <= _DETAILED_MODELS else _by_model(result)
        )
    tally = Counter(model.verdict for model in result.models)
    verdicts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in Verdict if tally[verdict])
    totals = f"{count(len(result.models), 'model')}: {verdicts}"
    if is_only_hunt:
        findings = [finding for model in result.models for finding in model.findings]
        totals = f"{count(len(findings), 'finding')}, {sum(bool(item.known) for item in findings)} known"
        sections.append("\n".join(map(printable, _causes(findings))))
    closing = [f"{totals}; seed {result.seed}", *unchecked(result), *map(printable, objections(result))]
    closing.append((PASSED, FAILED, NOT_TESTED)[result.exit_status])
    return "\n\n".join([*sections, "\n".join(closing)])


def _causes(findings: Sequence[Finding]) -> Iterator[str]:
    new = [item for item in findings if not item.listed_cause and not item.known]
    listed = sorted({item.listed_cause for item in findings if item.listed_cause})
    yield f"causes in the catalogue: {', '.join(listed) or 'none'}"
    yield f"new causes: {len(new) or 'none'}"
    yield from (f"  {item.fingerprint} {item.summary}" for item in new)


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


def _by_comparison(result: Result) -> str:
    rows = [
        (
            model.path if not place else "",
            item.baseline,
            item.candidate,
            item.verdict,
            cases_cell(item),
            item.differing_cases,
            largest_difference(item),
            judged_cell(item),
            resolution_cell(item),
        )
        for model in result.models
        for place, item in enumerate(model.comparisons)
    ]
    measures = ("cases", "differ", "largest output difference", "operators judged", "resolution")
    return table(rows, ("model", "baseline", "candidate", "verdict", *measures))


def _by_model(result: Result) -> str:
    backends = list(dict.fromkeys(lane.backend for model in result.models for lane in model.lanes))
    rows = []
    for model in result.models:
        cells = [model.comparisons_of(backend) for backend in backends]
        verdicts = [worst(item.verdict for item in items) if items else "" for items in cells]
        cases = max((item.cases for item in model.comparisons), default=0)
        judged = least_judged(model.comparisons), resolution_cell(*model.comparisons)
        rows.append((model.path, model.verdict, cases, *judged, *verdicts))
    return table(rows, ("model", "verdict", "cases", "operators judged", "resolution", *backends))
