"""The Markdown report, for a CI job's summary.

Untrusted text goes only in code spans and blocks, the only places where GitHub leaves mentions and links as
plain text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..results import Finding, History, Novelty, Result, Status
from . import coverage, losses
from .bug_report import fenced
from .conversion import conversion_lines
from .overview import Cell, Row, Standing, backends_of, objections, outcome, tally, worst_first
from .text import (
    count,
    finding_lines,
    least_judged,
    precision_remark,
    resolution_cell,
    unjudged_lines,
)
from .wording import line, moment, news_first, status_counts, transition

# There are at most 16 lists, which keeps the whole under GitHub's 1 MiB.
_LIST_BYTES = 62_000
_MOST_FINDINGS, _MOST_ROWS, _MOST_ITEMS = 25, 200, 50
_MOST_BACKENDS = 40
_LONGEST_SPAN = 300

_MARKS = {
    Standing.CRASH: "💥",
    Standing.MISMATCH: "❌",
    Standing.ERROR: "⛔",
    Standing.KNOWN: "📌",
    Standing.UNDECIDED: "❓",
    Standing.UNSUPPORTED: "🚫",
    Standing.ROUNDING: "✅",
    Standing.IDENTICAL: "✅",
}


def render(result: Result) -> str:
    rows = worst_first(result)
    counts = ", ".join(f"{number} {standing}" for standing, number in tally(rows).items())
    blocks = [
        f"# {('✅', '❌', '⚠️')[result.exit_status]} difftest: {outcome(result).lower()}",
        f"{count(len(rows), 'model')}{': ' * bool(rows)}{counts}. Seed {result.seed}.",
        _bullets([f"**Not a pass:** {_code(text)}" for text in objections(result)], "problem"),
        *(_changes(result.history) if result.history else ()),
        *_findings(rows),
        *_in_baseline(rows),
        *_matrix(rows, backends_of(result, rows)),
        *_section("Conversions", _limited(list(_conversions(rows)), "conversion", _MOST_FINDINGS, "\n\n")),
        *_section("Coverage", _bullets(list(map(_code, coverage.summary_lines(result.hunt))), "line")),
        *_section("Caveats", _bullets(list(_caveats(rows)), "caveat")),
        *_section(
            "Versions", _bullets([_code(" ".join(item)) for item in result.versions.items()], "version")
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _code(text: str) -> str:
    text = line(text, _LONGEST_SPAN)
    if not text.strip():
        return ""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " * ("`" in text or text != text.strip())
    return f"{fence}{space}{text}{space}{fence}"


def _cell(text: str) -> str:
    # Renderers disagree on whether a pipe after two backslashes ends the cell, so write that pipe as \x7c.
    return _code(text).replace("\\|", "\\\\x7c").replace("|", "\\|")


def _section(title: str, body: str) -> list[str]:
    return [f"## {title}", body] if body else []


def _limited(items: Sequence[str], noun: str, most: int, separator: str = "\n") -> str:
    """Joins as many items as fit, and adds a note of how many were left out."""
    shown, room = [], _LIST_BYTES
    for item in items[:most]:
        room -= len(item.encode()) + len(separator)
        if room < 0:
            break
        shown.append(item)
    left = len(items) - len(shown)
    note = f"\n\n*Left out: {count(left, f'more {noun}')}. The JSON report has everything.*"
    return separator.join(shown) + note * bool(left)


def _bullets(items: Sequence[str], noun: str) -> str:
    return _limited([f"- {item}" for item in items], noun, _MOST_ITEMS)


def _changes(history: History) -> Iterator[str]:
    yield "## Since the last run"
    counts = ", ".join(f"{number} {status}" for status, number in status_counts(history).items())
    before = f"The last was at {_code(moment(history.runs[-2].started))}." if history.runs[1:] else ""
    yield f"{before or 'No earlier run is on record.'} Findings: {counts}."
    if history.lost_coverage:
        yield "**Lost coverage:**"
        lost = (
            f"{_code(item.subject)}: {_code(transition(item.loss))} {_code(item.loss.reason)}".rstrip()
            for item in losses.shared(history.lost_coverage)
        )
        yield _bullets(list(lost), "loss")
    items = []
    for tracked in news_first(history):
        facts = [f"**{tracked.status}{', known' * bool(tracked.finding.known)}** in {_code(tracked.model)}:"]
        facts += [_code(tracked.finding.summary), _code(tracked.note)]
        if tracked.status is not Status.NEW:
            facts.append(f"(first seen {_code(moment(tracked.first_seen))})")
        if tracked.changes:
            shown = [_code(f"{change.subject} {transition(change)}") for change in tracked.changes[:5]]
            shown += [f"and {len(tracked.changes) - 5} more"] * (len(tracked.changes) > 5)
            facts.append(f"\n  - changed since the last good run: {', '.join(shown)}")
        items.append(" ".join(filter(None, facts)).replace(" \n", "\n"))
    yield _bullets(items, "tracked finding")
    if history.changed_options:
        yield "Changed options:"
        options = (
            f"{_code(item.subject)}: {_code(transition(item))},"
            f" for {_code(losses.first_and_more(item.models))}"
            for item in history.changed_options
        )
        yield _bullets(list(options), "option")
    for noun, changes in (
        ("verdict", history.changed_verdicts + history.changed_standings),
        ("version", history.changed_versions),
        ("model file", history.changed_models),
    ):
        if changes:
            yield f"Changed {noun}s:"
            yield _bullets([f"{_code(item.subject)}: {_code(transition(item))}" for item in changes], noun)


def _findings(rows: Sequence[Row]) -> list[str]:
    found = [
        (row.model.path, finding)
        for row in rows
        for finding in row.model.findings
        if not finding.is_in_baseline
    ]
    found.sort(key=lambda item: bool(item[1].known))
    items = [_finding(path, finding) for path, finding in found]
    return _section("Findings", _limited(items, "finding", _MOST_FINDINGS, "\n\n"))


def _in_baseline(rows: Sequence[Row]) -> Iterator[str]:
    for novelty in (item for item in Novelty if item.excuse):
        items = [
            f"{_code(row.model.path)}: {_code(finding.summary)}"
            for row in rows
            for finding in row.model.findings
            if finding.novelty is novelty
        ]
        yield from _section(novelty.excuse.capitalize(), _bullets(items, "finding"))


def _finding(path: str, finding: Finding) -> str:
    standing = Standing.KNOWN if finding.known else Standing(finding.kind.verdict.value)
    title = f"### {_MARKS[standing]} {'known ' * bool(finding.known)}{finding.kind} in {_code(path)}"
    return f"{title}\n\n{fenced(map(line, finding_lines(finding)))}"


def _conversions(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        for lines in filter(None, map(conversion_lines, row.model.comparisons)):
            yield f"{_code(row.model.path)}\n\n{fenced(map(line, lines))}"


def _matrix(rows: Sequence[Row], backends: Sequence[str]) -> list[str]:
    if not rows:
        return []
    shown = backends[:_MOST_BACKENDS]
    head = _table_row(
        [
            "Model",
            "Verdict",
            *(_cell(line(name, 60)) for name in shown),
            "Operators judged",
            "Resolution",
            "Why",
        ]
    )
    lines = []
    for row in rows:
        cells = [_cell_label(row.cells[name]) if name in row.cells else "" for name in shown]
        reasons = [row.reason, *(cell.reason for cell in row.cells.values())]
        why = _cell(next(filter(None, reasons), ""))
        judged = least_judged(row.model.comparisons), resolution_cell(*row.model.comparisons)
        lines.append(_table_row([_cell(row.model.path), _label(row.standing), *cells, *judged, why]))
    table = f"{head}\n{_table_row(['---'] * (len(shown) + 5))}\n{_limited(lines, 'model', _MOST_ROWS)}"
    hidden = len(backends) - len(shown)
    return [
        *_section("Models, worst first", table),
        f"*Left out: {count(hidden, 'backend')}.*" * bool(hidden),
    ]


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _label(standing: Standing) -> str:
    return f"{_MARKS[standing]} {standing}"


def _cell_label(cell: Cell) -> str:
    return _label(cell.standing) + ", in part" * cell.is_partial


def _caveats(rows: Sequence[Row]) -> Iterator[str]:
    """Yields the caveats that weaken a pass. One that several models share is listed once."""
    paths: dict[str, list[str]] = {}
    for model in (row.model for row in rows):
        texts = [
            f"{lane.name if lane.reports_precision else lane.backend} {precision_remark(lane)}"
            for lane in model.lanes
            if lane.precision
        ]
        texts += unjudged_lines(model.comparisons)
        texts += [f"{name} is held to the user's bound of {bound:g}" for name, bound in model.bounds.items()]
        for text in dict.fromkeys([*texts, *model.warnings]):
            paths.setdefault(text, []).append(model.path)
    for text, (first, *others) in paths.items():
        yield f"{_code(first)}{f' and {len(others)} more' * bool(others)}: {_code(text)}"
