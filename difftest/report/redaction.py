"""Takes the user's samples and weights out of a result, so that anyone may read it.

A value of a tensor can appear as a number, as bytes, or quoted in any message of a runtime. So each record
keeps its counts, flags and enums, and of its other fields only those that are named here. A field that is
added later stays private until it is named.
"""

from __future__ import annotations

from dataclasses import MISSING, fields, replace
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from ..results import (
    NOT_RUN,
    Change,
    Comparison,
    Finding,
    History,
    LaneResult,
    Loss,
    ModelResult,
    Result,
    Subject,
    TrackedFinding,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")
C = TypeVar("C", bound=Change)

PRIVATE_VALUE = "a private value"
# The value of any other option may be a path, a password or a fact about the samples.
_PUBLIC_FLAGS = (
    "--atol --baseline --bgr --bound --budget --cases --exact --known --max-kl --memory-limit"
    " --min-layer-sqnr --min-sqnr --min-top1 --no-advice --no-judge --numbers --paths --pixels --precision"
    " --rtol --shape --strict --timeout --values"
)
_REASON = "the reason is in the full report"
_GAP = "something that was asked for was not checked; the full report says what"
_WARNING = "this report is public, so it leaves out values, messages and reproducers"


def shared_models(result: Result) -> dict[str, Subject]:
    """Returns the models whose suite lets their data be published, by path."""
    provenance = result.history and result.history.provenance
    subjects = provenance.subjects if provenance else {}
    return {path: subject for path, subject in subjects.items() if subject.publishes_data}


def public_result(result: Result) -> Result:
    """Returns a result with the same outcome, and with the data of only those models that are shared."""
    shared = shared_models(result)
    return _only(
        result,
        "named_backends versions hunt",
        models=tuple(model if model.path in shared else public_model(model) for model in result.models),
        history=result.history and _public_history(result.history, shared),
    )


def public_model(model: ModelResult) -> ModelResult:
    return _only(
        model,
        "path format sha256 values bounds seconds judge_seconds named_paths operators",
        reason=model.reason and _REASON,
        comparisons=tuple(map(_public_comparison, model.comparisons)),
        findings=tuple(map(public_finding, model.findings)),
        lanes=tuple(map(_public_lane, model.lanes)),
        warnings=(_WARNING,) if model.warnings or model.findings else (),
        gaps=(_GAP,) if model.gaps else (),
    )


def public_finding(finding: Finding) -> Finding:
    summary = f"{finding.kind} on {finding.lane or ' or '.join(finding.lanes)}"
    if operator := finding.operator:
        summary += f" at operator {operator.index}, {operator.name}{operator.quoted_node}"
    return _only(
        finding,
        "lane lanes operator also_at part signal fingerprint earlier_fingerprints known status defect"
        " causes overwritten_by",
        summary=summary,
    )


def public_option(flag: str, value: str) -> str:
    """Returns what may be shown of an option's value, even where the models' data is public."""
    return value if flag.partition(" ")[0] in _PUBLIC_FLAGS.split() else value and PRIVATE_VALUE


def _public_change(change: C) -> C:
    if not change.subject.startswith("--"):
        return change
    before, after = (public_option(change.subject, value) for value in (change.before, change.after))
    return replace(change, before=before, after="another" if before == after else after)


def _public_loss(loss: Loss) -> Loss:
    is_quoted = loss.after != NOT_RUN  # a backend that did not run has given no message
    return _only(
        loss, "subject before after backend", reason=loss.reason and (_REASON if is_quoted else loss.reason)
    )


def _public_comparison(comparison: Comparison) -> Comparison:
    kept = "baseline candidate unjudged_operators question layers source figures keep_in_float advice"
    return _only(comparison, kept, reason=comparison.reason and _REASON)


def _public_lane(lane: LaneResult) -> LaneResult:
    return _only(
        lane,
        "name status version precision processor load_seconds run_seconds",
        reason=lane.reason and _REASON,
        method_checks=tuple(_only(check, "name") for check in lane.method_checks),
    )


def _public_history(history: History, shared: dict[str, Subject]) -> History:
    provenance = history.provenance
    if provenance:  # a backend's options may hold an address or a password
        subjects = {path: Subject(subject.label, "") for path, subject in provenance.subjects.items()}
        provenance = _only(provenance, "run_ids shard suite", subjects=subjects)
    return _only(
        history,
        "runs changed_verdicts changed_versions changed_models changed_standings",
        findings=tuple(_public_tracked(item, item.model in shared) for item in history.findings),
        lost_coverage=tuple(
            loss if loss.model in shared else _public_loss(loss) for loss in history.lost_coverage
        ),
        changed_options=tuple(map(_public_change, history.changed_options)),
        provenance=provenance,
    )


def _public_tracked(item: TrackedFinding, is_shared: bool) -> TrackedFinding:
    item = replace(item, changes=tuple(map(_public_change, item.changes)))
    if is_shared:
        return item
    kept = "model first_seen last_seen last_good changes"
    return _only(item, kept, finding=public_finding(item.finding), note=item.note and _REASON)


def _only(record: T, names: str, **changes: Any) -> T:
    """Returns `record` with `changes`, and with the default in each field that is not safe or in `names`."""
    for field in fields(record):
        is_safe = isinstance(getattr(record, field.name), int | Enum)
        if not is_safe and field.name not in (*names.split(), *changes):
            changes[field.name] = (
                field.default if field.default_factory is MISSING else field.default_factory()
            )
    return replace(record, **changes)
