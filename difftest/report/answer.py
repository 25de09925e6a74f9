"""One model's result as plain text: the answer first, and the details on request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..results import CheckStatus, Comparison, LaneResult, ModelResult, Verdict, backend_of
from .conversion import conversion_lines, output_lines
from .overview import row_of
from .runtimes import operators_clause, refusal_clause, runtime_lines
from .text import (
    baseline_line,
    branch_lines,
    comparison_lines,
    count,
    covered,
    finding_lines,
    listed,
    precision_remark,
    printable,
    tested_backends,
)

_PASSES = (Verdict.IDENTICAL, Verdict.ROUNDING)


def outcome_word(model: ModelResult, strict: bool = False) -> str:
    """Returns "passed", or else the verdict."""
    if model.verdict.failed and not model.failed:
        return f"known {model.verdict}"
    if model.verdict not in _PASSES:
        return model.verdict.value
    if model.gaps:
        return "incomplete"
    return "failed --strict" if strict and any(item.shortfall for item in model.comparisons) else "passed"


def model_lines(model: ModelResult, verbose: bool = False, strict: bool = False) -> list[str]:
    """Returns the lines that describe a model's result, with the most useful fact first."""
    reason = next((gap for gap in model.gaps if model.reason and model.reason in gap), model.reason)
    if model.gaps and model.verdict in _PASSES:
        reason = model.gaps[0]
    head = ": ".join(filter(None, (model.path, outcome_word(model, strict), reason)))
    lines = [
        line
        for finding in model.findings
        for line in (
            [baseline_line(finding)] if finding.is_in_baseline and not verbose else finding_lines(finding)
        )
    ]
    lines += [f"incomplete: {gap}" for gap in model.gaps if gap != reason]
    for item in model.comparisons:
        is_unexplained = item.verdict.failed and not model.findings
        if item.outputs and item.verdict not in _PASSES and (verbose or is_unexplained):
            lines += comparison_lines(item)
    lines += runtime_lines(model, said="\n".join([head, *lines]))
    lines += [line for item in model.comparisons for line in conversion_lines(item)]
    lines += _limits(model)
    lines += _lane_notes(model.lanes) if verbose else ()
    return _block(head, [*lines, *_warnings(model)])


def brief_lines(model: ModelResult, strict: bool = False) -> list[str]:
    """As `model_lines`, for one model of several: a pass is one line, with any warnings and loss figures."""
    backends = tested_backends(model)
    if outcome_word(model, strict) != "passed" or not backends:
        return model_lines(model, strict=strict)
    own = [item for item in model.comparisons if set(backends) & set(map(backend_of, item.lanes))]
    lanes = [[lane for lane in model.lanes if lane.backend == name] for name in backends]
    clauses = [
        f"{model.path}: passed on {listed(backends)}",
        operators_clause(own),
        covered(min(lanes, key=lambda some: max(lane.cases for lane in some))),
        refusal_clause(own),
        *_brief_limits(model),
    ]
    figures = [line for item in model.comparisons if item.question for line in _conversion_figures(item)]
    return _block("; ".join(filter(None, clauses)), [*figures, *_warnings(model)])


def _block(head: str, details: Sequence[str]) -> list[str]:
    return [printable(head), *(f"  {printable(line)}" for line in details)]


def _conversion_figures(comparison: Comparison) -> list[str]:
    return [*output_lines(comparison), *comparison.notes]


def _warnings(model: ModelResult) -> list[str]:
    return [f"warning: {warning}" for warning in model.warnings]


def _limits(model: ModelResult) -> Iterator[str]:
    """Yields what makes the check prove less, on every runtime."""
    yield from branch_lines(model.branches_not_taken)
    yield from _bounds(model)
    if undefined := _undefined_elements(model):
        yield f"not checked, since the exact result is undefined: {count(undefined, 'output element')}"


def _brief_limits(model: ModelResult) -> Iterator[str]:
    cells = row_of(model).cells
    refused = [lane for lane in model.lanes if lane.status == "unsupported"]
    if refusers := list(dict.fromkeys(at.backend for at in refused if not cells[at.backend].standing.passed)):
        yield f"{listed(refusers)} cannot run it"
    if paths := [lane.name for lane in refused if cells[lane.backend].standing.passed]:
        yield f"not compared on {listed(paths)}"
    precisions = (f"{lane.backend} {precision_remark(lane)}" for lane in model.lanes if lane.precision)
    yield from dict.fromkeys(precisions)
    yield from _bounds(model)
    if branches := len(model.branches_not_taken):
        yield "1 branch not reached" if branches == 1 else f"{branches} branches not reached"
    if undefined := _undefined_elements(model):
        yield f"{count(undefined, 'undefined output element')} not checked"


def _bounds(model: ModelResult) -> list[str]:
    return [f"{name} is held to the user's bound of {bound:g}" for name, bound in model.bounds.items()]


def _undefined_elements(model: ModelResult) -> int:
    return max((item.undefined_elements for item in model.comparisons), default=0)


def _lane_notes(lanes: Sequence[LaneResult]) -> list[str]:
    """Returns each note once for a backend, under the first of its lanes that has it."""
    lines: dict[tuple[str, str], str] = {}
    for lane in (lane for lane in lanes if lane.status != "unsupported"):
        for note in (*lane.notes, _method_note(lane)):
            if note and not note.startswith("refused "):  # which the runtime's own line gives
                lines.setdefault((lane.backend, note), f"{lane.name} {note}")
    return list(lines.values())


def _method_note(lane: LaneResult) -> str:
    names: dict[str, list[str]] = {}
    for check in sorted(lane.method_checks, key=lambda item: list(CheckStatus).index(item.status)):
        names.setdefault(check.status.replace("-", " "), []).append(check.name)
    parts = [f"{status}: {', '.join(own)}" for status, own in names.items()]
    return f"method checks {'; '.join(parts)}" if parts else ""
