"""Tracks each model on each backend, so that a runtime which stops testing something is news."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from ..lanes.discovery import EXPECTED, REFERENCE
from ..report.overview import Standing, row_of
from ..results import NOT_RUN, SOURCE, Change, Loss, ModelResult, Verdict, backend_of
from .history import ModelRecord, Reach, Target

C = TypeVar("C", bound=Change)

_COMPARED = "compared"  # all that is known of recorded outputs, and from the first release's history
_NOT_RUN = Reach(NOT_RUN)
_UNCOMPARED = (Standing.ERROR, _NOT_RUN.standing, Standing.UNSUPPORTED)
_LOSSES = (*_UNCOMPARED, Standing.UNDECIDED)  # worst first
_AT_FAULT = (Standing.CRASH, Standing.MISMATCH, Standing.KNOWN)


@dataclass(frozen=True)
class Review:
    """How a model's coverage compares with that of earlier runs."""

    record: ModelRecord  # with what the next run is held to
    losses: tuple[Loss, ...] = ()
    changes: tuple[Change, ...] = ()  # the others, since the model's last run

    def accepted(self) -> Review:
        targets = {name: target for name, target in self.record.targets.items() if not target.is_lost}
        record = replace(self.record, targets={} if self.record.lost_verdict else targets, lost_verdict="")
        accepted = (Change(loss.subject, loss.before, loss.after) for loss in self.losses)
        return Review(record, (), (*accepted, *self.changes))


def reach_of(model: ModelResult) -> dict[str, Reach]:
    """Returns the reach of each backend, and of what backends were held to, such as recorded outputs."""
    baselines = (item.baseline for item in model.comparisons if item.verdict.compared)
    found = dict.fromkeys(map(backend_of, baselines), Reach(_COMPARED))
    found.pop(REFERENCE, None)  # unless it has lanes in the result, it only served a backend that is alone
    # A name that only a finding gives would be missed as soon as that finding is fixed.
    tested = {lane.backend for lane in model.lanes} | {
        backend_of(item.candidate) for item in model.comparisons
    }
    for backend, cell in row_of(model).cells.items():
        if backend not in tested:
            continue
        comparisons = model.comparisons_of(backend)
        judged = max((item.operators_judged for item in comparisons), default=0)
        total = max((item.operators_total for item in comparisons), default=0)
        processor = next(
            (lane.processor for lane in model.lanes if lane.backend == backend and lane.processor), ""
        )
        found[backend] = Reach(cell.standing.value, judged, processor, total - judged)
    return found


def review(before: ModelRecord, after: ModelRecord, last_run: str) -> Review:
    """Holds a model's new record to its last one, and to the losses that were still open in that."""
    last = _last_reach(before, last_run)
    targets = {backend: Target(item, before.model_hash) for backend, item in last.items()} | before.targets
    if after.verdict is Verdict.ERROR:
        lost = before.lost_verdict if before.verdict is Verdict.ERROR else before.verdict.value
        if not lost:
            return Review(after)
        loss = Loss(after.path, lost, after.verdict.value)
        return Review(replace(after, targets=targets, lost_verdict=lost), (loss,))
    losses, changes, open_targets = [], [], {}
    for backend, target in targets.items():
        subject = f"{after.path} on {backend}"
        old, new = last.get(backend, _NOT_RUN), after.backends.get(backend, _NOT_RUN)
        is_same_file = target.model_hash == after.model_hash
        if shortfall := _shortfall(target, new, is_same_file):
            losses.append(Loss(subject, *shortfall, backend))
            open_targets[backend] = replace(target, is_lost=True)
            continue
        if old.standing not in (new.standing, _COMPARED):
            changes.append(Change(subject, old.standing, new.standing))
        if new.standing in _AT_FAULT and is_same_file and new.judged < target.reach.judged:
            open_targets[backend] = replace(target, is_lost=False)
    return Review(replace(after, targets=open_targets), tuple(losses), tuple(changes))


def reason_for(loss: Loss, model: ModelResult, backends: Collection[str]) -> str:
    """Says why the model is checked less. `backends` has the names of all that the run had."""
    if not loss.backend:
        return model.reason
    if loss.after == NOT_RUN:
        if loss.backend in backends:
            return "the backend was in this run, but was not used for this model"
        if loss.backend in (EXPECTED, SOURCE):
            return "the model is no longer compared with its recorded outputs or its source"
        return "the backend was not in this run: it is not installed, or was not asked for"
    reason = row_of(model).cells[loss.backend].reason
    comparisons = model.comparisons_of(loss.backend)
    unjudged = sorted({name for item in comparisons for name in item.unjudged_operators})
    if unjudged and loss.after not in _LOSSES:
        return f"not judged: {', '.join(unjudged)}"
    return reason


def _last_reach(record: ModelRecord, last_run: str) -> dict[str, Reach]:
    compared = (lane for lane, seen in record.lanes.items() if seen.started == last_run)
    return record.backends or dict.fromkeys(map(backend_of, compared), Reach(_COMPARED))


def _shortfall(target: Target, new: Reach, is_same_file: bool) -> tuple[str, str] | None:
    """Returns what was checked then and what is now, if that is less."""
    old = target.reach
    if old.standing in _UNCOMPARED:
        return None
    if new.standing in _UNCOMPARED:
        return old.standing, new.standing
    if old.unjudged is None:  # its count and its verdict followed other rules
        return None
    if new.standing == Standing.UNDECIDED != old.standing:
        return old.standing, new.standing
    if new.standing in _AT_FAULT and not target.is_lost:  # a finding ends the judging early
        return None
    if is_same_file and new.judged < old.judged:
        return f"{old.judged} operators judged", str(new.judged)
    # Another file may have fewer operators, but replacing the file must not hide a loss that is open.
    if not is_same_file and target.is_lost and (new.unjudged or 0) > old.unjudged:
        return f"{old.unjudged} operators not judged", str(new.unjudged)
    return None


def processors(records: Iterable[ModelRecord]) -> dict[str, str]:
    """A model that a backend refused does not tell of its GPU, so the fullest description counts."""
    found = (item for record in records for item in record.backends.items() if item[1].processor)
    ordered = sorted(found, key=lambda item: len(item[1].processor))
    return {f"the processor of {backend}": reach.processor for backend, reach in ordered}


def worst_first(changes: Iterable[C]) -> tuple[C, ...]:
    order: list[str] = [Standing.CRASH, Standing.MISMATCH, *_LOSSES, Standing.KNOWN, "", *Standing]
    return tuple(
        sorted(changes, key=lambda item: order.index(item.after) if item.after in order else len(order))
    )
