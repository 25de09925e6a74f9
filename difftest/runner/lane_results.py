"""What a result says of each lane: its status, its version, its times and its notes."""

from __future__ import annotations

from ..judge.naming import operator_ref
from ..judge.observations import LaneRecord
from ..judge.verdicts import Verdicts
from ..lanes.staging import conversion_for
from ..results import LaneResult, OperatorMargin
from .coverage import size_ranges


def lane_results(verdicts: Verdicts) -> list[LaneResult]:
    # A lane that had no time for any case has no result, and so counts as having compared nothing.
    known = (own for own in verdicts.seen.lanes.values() if own.runs or not (own.pending and own.is_running))
    absent = (LaneResult(name, "unsupported", reason) for name, reason in verdicts.seen.absent.items())
    return [*(_lane(verdicts, item) for item in known if item.name not in verdicts.seen.added_lanes), *absent]


def _lane(verdicts: Verdicts, record: LaneRecord) -> LaneResult:
    backend, graph, notes = record.lane.backend, record.model.graph, list(record.notes)
    if graph.format not in backend.formats and not record.refusal:
        notes.append(f"ran the model repacked as {backend.formats[0]}")
    if (layout := conversion_for(backend, graph)) and not record.refusal:
        notes.append(f"ran the model after its legacy constant_buffer was converted to a {layout}")
    if record.refused_cases and not record.refusal:
        notes.append(f"refused {record.refused_cases} cases: {record.error}")
    judgement = verdicts.records.judgements.get(record.name)
    shares = [(site, judgement.shares.get(site)) for site, _ in graph.operators()] if judgement else []
    return LaneResult(
        record.name,
        "crash" if record.death else "unsupported" if record.refusal else "ran",
        record.death.message if record.death else verdicts.refusal(record.name),
        backend.version or "",
        record.tolerance.precision,
        record.load_seconds,
        record.seconds / record.runs if record.runs and not record.lane.repeats_cases else None,
        record.memory or None,
        tuple(notes),
        tuple(OperatorMargin(operator_ref(graph, site), share) for site, share in shares),
        tuple(result for result, _ in record.method_checks),
        bool(record.reported_precision) and backend.name not in verdicts.options.precision,
        record.lane.processor,
        record.lane.threads,
        record.concurrent_runs if record.runs else 0,
        cases=record.runs,
        sizes=size_ranges(record),
    )
