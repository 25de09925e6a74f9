"""Tracks each model on each backend, so that a runtime which stops testing something is news."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..report.overview import Standing, row_of
from ..results import Change, ModelResult, Verdict, backend_of
from .history import ModelRecord, Reach

_COMPARED = "compared"  # all that the first release's history tells
_LOSSES = (Standing.ERROR, "not run", Standing.UNSUPPORTED, Standing.UNDECIDED)  # worst first


def reach_of(model: ModelResult) -> dict[str, Reach]:
    return {
        backend: Reach(
            cell.standing.value,
            max((item.operators_judged for item in model.comparisons_of(backend)), default=0),
            next((lane.processor for lane in model.lanes if lane.backend == backend and lane.processor), ""),
        )
        for backend, cell in row_of(model).cells.items()
    }


def _earlier(record: ModelRecord, last_run: str) -> dict[str, Reach]:
    compared = (lane for lane, seen in record.lanes.items() if seen.started == last_run)
    return record.backends or dict.fromkeys(map(backend_of, compared), Reach(_COMPARED))


def differences(
    path: str, before: ModelRecord, after: ModelRecord, last_run: str
) -> Iterator[tuple[bool, Change]]:
    """Yields each change, and whether it is a loss of coverage."""
    if after.verdict is Verdict.ERROR:
        if before.verdict is not Verdict.ERROR:
            yield True, Change(path, before.verdict.value, after.verdict.value)
        return
    for backend, old in _earlier(before, last_run).items():
        new, subject = after.backends.get(backend, Reach("not run")), f"{path} on {backend}"
        if new.standing in _LOSSES and old.standing not in _LOSSES[: max(3, _LOSSES.index(new.standing) + 1)]:
            if old.standing != _COMPARED or new.standing != Standing.UNDECIDED:
                yield True, Change(subject, old.standing, new.standing)
        elif old.standing not in (new.standing, _COMPARED):
            yield False, Change(subject, old.standing, new.standing)
        # A finding ends the judging early, and another file may have fewer operators.
        is_alike = before.model_hash == after.model_hash and new.standing in (
            Standing.IDENTICAL,
            Standing.ROUNDING,
            old.standing,
        )
        if (
            is_alike
            and new.judged < old.judged
            and new.standing not in (Standing.CRASH, Standing.MISMATCH, Standing.KNOWN)
        ):
            yield True, Change(subject, f"{old.judged} operators judged", str(new.judged))


def processors(records: Iterable[ModelRecord]) -> dict[str, str]:
    """A model that a backend refused does not tell of its GPU, so the fullest description counts."""
    found = (item for record in records for item in record.backends.items() if item[1].processor)
    ordered = sorted(found, key=lambda item: len(item[1].processor))
    return {f"the processor of {backend}": reach.processor for backend, reach in ordered}


def worst_first(changes: Iterable[Change]) -> tuple[Change, ...]:
    order: list[str] = [Standing.CRASH, Standing.MISMATCH, *_LOSSES, Standing.KNOWN, "", *Standing]
    return tuple(
        sorted(changes, key=lambda item: order.index(item.after) if item.after in order else len(order))
    )
