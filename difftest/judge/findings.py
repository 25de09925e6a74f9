"""Puts faults into words, and findings in order."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ..cases.case import Origin
from ..formats.graph import Array, Graph
from ..formats.storage import dtype_name
from ..lanes.lane_id import LaneId
from ..results import Cause, Finding, Kind, OperatorRef, Reason, Verdict
from .bytediff import diff_outputs
from .causes import fingerprints
from .check import Fault
from .naming import name_operator, operator_ref
from .observations import Observations
from .violation import Violation

_SHOWN_INPUTS, _SHOWN_VALUES = 8, 16
_GROSS = 100  # times the allowed error
_HIDDEN = "it is right once an inner tensor is made an output, which points to a fusion or to the memory plan"


def finding_for(fault: Fault, seen: Observations) -> Finding:
    blame, own = fault.blame, seen.lanes.get(fault.check.lane.name)
    whole = own.model if own else seen.model
    graph = (fault.example.model if fault.check.chooses_cases else whole).graph
    backends = [item.lane.backend for item in seen.lanes.values()]
    first_paths = {LaneId(f"{backend.name}:{next(iter(backend.paths))}") for backend in backends}
    fingerprint, *earlier = fingerprints(fault, graph, first_paths)
    operator = blame.named_as or (blame.site and operator_ref(graph, blame.site))
    overwriter = blame.overwriter and operator_ref(graph, blame.overwriter)
    finding = Finding(
        fault.violation.kind,
        "" if blame.is_disputed else fault.lanes[0],
        operator,
        _summary(fault.remarking(_about_versions(fault, seen)), operator, overwriter),
        fingerprint,
        lanes=(*fault.lanes, fault.violation.expected_from) if blame.is_disputed else fault.lanes,
        also_at=tuple(operator_ref(graph, site) for site in blame.also_at),
        part=tuple(operator_ref(graph, site) for site in blame.part or fault.example.part),
        reason=blame.reason,
        causes=blame.causes,
        overwritten_by=overwriter,
        earlier_fingerprints=tuple(earlier),
        novelty=fault.novelty,
    )
    for case in fault.trial.cases[-1:]:
        if fault.unshrunk and case.origin is Origin.RECORDED:
            finding = replace(finding, recorded_case=case.label, recorded_evidence=fault.unshrunk.evidence)
    return with_evidence(finding, fault.example.model.graph, fault.violation)


def worst_first_key(finding: Finding) -> tuple[bool, int, float]:
    """Sorts crashes, wrong shapes, gross errors, other faults, slight errors, and last the known findings."""
    kind, evidence, excess = finding.kind, finding.evidence, 0.0
    if evidence:
        error = abs(evidence.actual - evidence.exact)
        excess = error / evidence.allowed if evidence.allowed and not math.isnan(error) else math.inf
    if kind.verdict is Verdict.CRASH:
        grade = 0
    elif kind in (Kind.WRONG_SHAPE, Kind.WRONG_DTYPE):
        grade = 1
    elif kind in (Kind.BIASED_ROUNDING, Kind.NOT_EXACT):
        grade = 5
    elif kind is Kind.WRONG_VALUE and evidence:
        grade = 2 if excess >= _GROSS else 4
    else:
        grade = 3
    # Only powers of ten count, so that errors of one size keep the model's order whatever the seed.
    return bool(finding.known), grade, -float(np.floor(math.log10(max(excess, 1))))


def _about_versions(fault: Fault, seen: Observations) -> str:
    """Returns a remark if several versions of one backend show the fault."""
    backend = fault.lanes[0].plain_backend
    alike = (name for name in seen.lanes if name in fault.lanes and name.plain_backend == backend)
    versions = dict.fromkeys(seen.lanes[name].lane.backend.version or "" for name in alike)
    if len(versions) < 2 or fault.blame.is_disputed:
        return ""
    return f"versions {' and '.join(versions)} share this defect, so the upgrade changed nothing here"


def with_evidence(finding: Finding, graph: Graph, violation: Violation) -> Finding:
    """Returns the finding with the inputs and outputs of a violation that was seen on `graph`."""
    names = [tensor.name for tensor in graph.subgraphs[violation.cases[-1].subgraph].output_tensors]
    names = [violation.tensor] if violation.tensor else names
    return replace(
        finding,
        evidence=violation.evidence,
        inputs=tuple(map(_preview, violation.cases[-1].inputs[:_SHOWN_INPUTS])),
        outputs=diff_outputs(
            names, (violation.expected_from, finding.first_lane), violation.expected, violation.actual
        ),
        signal=violation.failure.signal if violation.failure else None,
        log=violation.failure.log if violation.failure else "",
    )


def _preview(value: Array) -> str:
    """Returns the type and the first values, or those that are not zero if they are few and come later."""
    head = f"{dtype_name(value)}{list(value.shape)}"
    places = value.reshape(-1).nonzero()[0]
    if 0 < len(places) <= _SHOWN_VALUES <= places[-1]:
        return f"{head}: zeros, except {', '.join(f'{value.flat[at]!s:.40} at {at}' for at in places)}"
    first = ", ".join(str(item)[:40] for item in value.flat[:_SHOWN_VALUES])
    return f"{head}: {first}, ..." if value.size > _SHOWN_VALUES else f"{head}: {first}"


def _summary(fault: Fault, operator: OperatorRef | None, overwriter: OperatorRef | None) -> str:
    at = f" at {name_operator(operator)}" if operator else ""
    at += f" ({operator.output})" if operator and operator.output else ""
    blame, parts = fault.blame, [fault.check.summary(fault, at)]
    if operator and len(fault.example.part) > 1:
        parts[0] += f", only together with {len(fault.example.part) - 1} more"
    if overwriter:
        writer = name_operator(overwriter)
        parts.append(f"its result changes with the data of {writer}, which overwrites one of its tensors")
    if Cause.HIDDEN_TENSOR in blame.causes:
        parts.append(_HIDDEN)
    if (
        blame.reason is Reason.ANY_MODEL or Cause.LAYOUT in blame.causes
    ) and Cause.PRECISION not in blame.causes:
        parts.append("it does so even on a model of one plain operator")
    parts += blame.remarks
    return "; ".join(parts if fault.reproduces else [*parts, "this did not happen again on a fresh load"])
