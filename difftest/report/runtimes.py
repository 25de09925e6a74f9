"""A line for each runtime: what was compared, how closely, and over what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..results import SOURCE, Comparison, Kind, LaneResult, ModelResult, Verdict, backend_of
from .overview import Cell, Standing, row_of
from .text import count, covered, listed, precision_remark, resolution_cell, tested_backends

_REFERENCE = "reference"
_OWN_PATHS = "its other import paths"
_BASELINES = {_REFERENCE: "the reference", "expected": "the recorded outputs", SOURCE: "its source"}


def runtime_lines(model: ModelResult, said: str) -> list[str]:
    """Leaves out each reason that is in `said` or in an earlier line."""
    cells, tested, rows = row_of(model).cells, tested_backends(model), []
    for backend in dict.fromkeys(lane.backend for lane in model.lanes):
        lanes = [lane for lane in model.lanes if lane.backend == backend]
        refused = [lane for lane in lanes if lane.status == "unsupported"]
        name = backend if "@" in backend or backend == _REFERENCE else f"{backend} {lanes[0].version}"
        if len(refused) == len(lanes):
            texts = [_with_reason("cannot run it", refused[0].reason, said)]
        elif backend == _REFERENCE and backend not in tested and not cells[backend].findings:
            continue
        else:
            clauses = _clauses(model, lanes, cells[backend], said)
            texts = ["; ".join(filter(None, clauses)), *_refused_paths(refused, said)]
        rows += [("" if place else name.strip(), text) for place, text in enumerate(texts)]
        said = "\n".join([said, *texts])
    width = max((len(name) for name, _ in rows), default=0)
    return [f"{name:{width}}   {text}" for name, text in rows]


def _with_reason(text: str, reason: str, said: str) -> str:
    return text if reason in said else f"{text}: {reason}"


def _refused_paths(lanes: Sequence[LaneResult], said: str) -> Iterator[str]:
    for reason in dict.fromkeys(lane.reason for lane in lanes):
        names = [lane.name for lane in lanes if lane.reason == reason]
        yield _with_reason(f"not compared on {listed(names)}", reason, said)


def _clauses(model: ModelResult, lanes: Sequence[LaneResult], cell: Cell, said: str) -> Iterator[str]:
    backend = lanes[0].backend
    # A backend with one import path may appear only as the baseline.
    own = model.comparisons_of(backend) or [
        item for item in model.comparisons if backend_of(item.baseline) == backend
    ]
    if cell.findings:
        yield "known finding" if cell.standing is Standing.KNOWN else cell.standing.value
        if all(finding.kind is not Kind.NOT_EXACT for finding in cell.findings):
            inexact = (item for item in own if item.is_exact and item.verdict is Verdict.MISMATCH)
            yield from dict.fromkeys(f"not bit-exact with {item.baseline}" for item in inexact)
    else:
        if cell.standing.failed or cell.standing is Standing.KNOWN:
            others = dict.fromkeys(_other_side(item, backend) for item in own if item.verdict.failed)
            yield _with_reason(f"{cell.standing} against {', '.join(others)}", cell.reason, said)
        elif not cell.standing.passed:
            yield _with_reason(cell.standing.value, cell.reason, said)
        yield from _agreements(own, backend)
        if backend != _REFERENCE and not cell.standing.failed:
            yield operators_clause(own)
    if any(lane.cases for lane in lanes):
        yield covered(lanes)
    yield from dict.fromkeys(precision_remark(lane).removeprefix("is ") for lane in lanes if lane.precision)
    refusals = (note for lane in lanes for note in lane.notes if note.startswith("refused "))
    yield next(refusals, "") or refusal_clause(own)


def _other_side(comparison: Comparison, backend: str) -> str:
    lane = comparison.baseline if backend_of(comparison.candidate) == backend else comparison.candidate
    if lane.endswith(":against"):
        return _BASELINES[SOURCE]
    other = backend_of(lane)
    return _OWN_PATHS if other == backend else _BASELINES.get(other, other)


def _agreements(comparisons: Sequence[Comparison], backend: str) -> Iterator[str]:
    """Yields how closely the backend agrees with each other side. The worst comparison with it decides."""
    sides: dict[str, list[Comparison]] = {}
    for item in (item for item in comparisons if item.ran):
        sides.setdefault(_other_side(item, backend), []).append(item)
    for side, own in sides.items():
        rounded = [item for item in own if item.verdict is Verdict.ROUNDING]
        if any(item.verdict not in (Verdict.IDENTICAL, Verdict.ROUNDING) for item in own):
            continue
        if side == _OWN_PATHS:
            yield _paths_clause(own, rounded)
        elif not rounded:
            yield f"identical to {side}"
        elif side != _BASELINES[_REFERENCE]:  # for which the count of operators says how close it is
            yield f"within rounding of {side}"


def _paths_clause(comparisons: Sequence[Comparison], rounded: Sequence[Comparison]) -> str:
    if len(rounded) == len(comparisons):
        return "import paths differ by rounding"
    names = [item.candidate.rpartition(":")[2] for item in rounded]
    return f"import paths identical, except {listed(names)} (rounding)" if names else "import paths identical"


def operators_clause(comparisons: Sequence[Comparison]) -> str:
    """Returns as in "6 of 7 operators right to 0.002%; not judged: Foo", by the least judged comparison."""
    ran = [item for item in comparisons if item.verdict.compared and item.operators_total]
    passed = [item for item in ran if not item.verdict.failed]
    if not (own := [item for item in passed if item.operators_judged]):
        return "" if ran and not passed else "no operator judged"
    least = min(own, key=lambda item: item.operators_judged)
    resolution = resolution_cell(*own)
    closeness = {"": "judged", "exact": "exact"}.get(resolution, f"right to {resolution}")
    text = f"{least.operators_judged} of {count(least.operators_total, 'operator')} {closeness}"
    return f"{text}; not judged: {', '.join(least.unjudged_operators)}" if least.unjudged_operators else text


def refusal_clause(comparisons: Sequence[Comparison]) -> str:
    cases = max((item.refused_cases for item in comparisons), default=0)
    return f"a lane refused {count(cases, 'case')}" if cases else ""
