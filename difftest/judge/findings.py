"""Puts counterexamples into words, one finding for each cause."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..cases.case import Origin
from ..formats.graph import Array, Graph, Site
from ..formats.storage import dtype_name
from ..lanes.discovery import BackendSpec
from ..results import Finding, Kind, OperatorRef, backend_of
from .bytediff import diff_outputs
from .check import Counterexample
from .violation import Violation

_SHOWN_INPUTS, _SHOWN_VALUES = 8, 16


def operator_ref(graph: Graph, site: Site) -> OperatorRef:
    operator = graph.operator(site)
    outputs = [graph.subgraphs[site.subgraph].tensors[index].describe() for index in operator.outputs[:1]]
    return OperatorRef(graph.number(site), operator.name, site.subgraph, "".join(outputs), operator.node)


def name_operator(operator: OperatorRef) -> str:
    inside = f" of subgraph {operator.subgraph}" if operator.subgraph else ""
    return f"operator {operator.index}{inside}, {operator.name}{operator.quoted_node}"


def operator_family(graph: Graph, site: Site) -> str:
    """Returns its name and the types that select a kernel: what operators with one cause have in common."""
    operator, tensors = graph.operator(site), graph.subgraphs[site.subgraph].tensors
    data = [
        index
        for index in operator.operands
        if len(tensors[index].shape) > 1 or tensors[index].constant is None
    ]
    types = sorted({tensors[index].dtype for index in (*data, *operator.outputs)})
    return f"{operator.name} {','.join(types)}"


def name_unjudged(graph: Graph, unjudged: Mapping[Site, str]) -> str:
    """Returns a sentence on the operators that were not judged, or "" if there are none."""
    if not unjudged:
        return ""
    site = min(unjudged)
    others = sorted({graph.operator(other).name for other in unjudged} - {graph.operator(site).name})
    also = f" (nor {', '.join(others)})" if others else ""
    return f"{name_operator(operator_ref(graph, site))}, was not judged{also}: {unjudged[site]}"


def fingerprint(graph: Graph, found: Counterexample, baselines: Iterable[str]) -> str:
    """Nothing in it depends on the seed, the model's name or an operator's place."""
    lane, site = found.lanes[0], None if found.on_any_model else found.last or found.site
    path = ":" + lane.rpartition(":")[2] if lane not in baselines or found.check.blames_path else ""
    parts = (
        backend_of(lane).partition("@")[0] + path,  # without the environment, so that it outlasts upgrades
        *found.check.identity(found.violation.kind, "" if site is None else operator_family(graph, site)),
    )
    if found.violation.kind is Kind.CONVERSION and found.operator:  # or one break would hide every other
        parts += (found.operator.node or str(found.operator.index),)
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:12]


def merged(counterexamples: Iterable[Counterexample]) -> list[Counterexample]:
    """Keeps one counterexample of each cause, with all the lanes that show it."""
    kept: list[Counterexample] = []
    for found in counterexamples:
        for place, earlier in enumerate(kept):
            if (found.cause and found.cause == earlier.cause) or found.check.shares_cause(found, earlier):
                kept[place] = replace(earlier, lanes=tuple(dict.fromkeys(earlier.lanes + found.lanes)))
                break
        else:
            kept.append(found)
    return kept


def remarked(found: Counterexample, remark: str) -> Counterexample:
    return replace(found, remark="; ".join(filter(None, (found.remark, remark))))


def with_remedy(found: Counterexample) -> Counterexample:
    """Names the first of the backend's settings with which the lane passes."""
    check, lane = found.check, found.check.lane
    is_own = found.reproduces and not found.cause and not found.is_disputed and found.lanes[0] == lane.name
    # Any setting may make a lane agree with another by chance, or move a fault that comes and goes.
    if not is_own or check.other or found.violation.kind not in (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING):
        return found
    for setting, advice in lane.backend.remedies.items():
        name, _, value = setting.partition("=")
        with lane.with_option(name, value), check.on(found.model) as test:
            histories = (item.cases for item in (found.violation, found.unshrunk) if item)
            if all(test(cases) is None and test.obstacle is None for cases in histories):
                option = f"{lane.backend.name.partition('@')[0]}.{setting}"
                return remarked(
                    found, f"it is right with --backend-option {option}{f' ({advice})' * bool(advice)}"
                )
    return found


def with_versions(found: Counterexample, backends: Iterable[BackendSpec]) -> Counterexample:
    """Says so if several versions of one backend show it."""
    own, names = found.check.lane.backend.name.partition("@")[0], set(map(backend_of, found.lanes))
    versions = dict.fromkeys(
        item.version or "" for item in backends if item.name in names and item.name.partition("@")[0] == own
    )
    if len(versions) < 2 or found.is_disputed:
        return found
    shared = f"versions {' and '.join(versions)} share this defect, so the upgrade changed nothing here"
    return remarked(found, shared)


def finding_for(graph: Graph, found: Counterexample, baselines: Iterable[str]) -> Finding:
    operator = found.operator or (found.site and operator_ref(graph, found.site))
    finding = Finding(
        found.violation.kind,
        "" if found.is_disputed else found.lanes[0],
        operator,
        _summary(found, operator),
        fingerprint(graph, found, baselines),
        lanes=found.lanes,
        defect=found.defect,
        also_at=tuple(operator_ref(graph, site) for site in found.also_at),
        part=tuple(operator_ref(graph, site) for site in found.part),
    )
    if (
        found.unshrunk
        and (case := next(iter(found.trial.cases[-1:]), None))
        and case.origin is Origin.RECORDED
    ):
        finding = replace(finding, recorded_case=case.label, recorded_evidence=found.unshrunk.evidence)
    return with_evidence(finding, found.model.graph, found.violation)


def with_evidence(finding: Finding, graph: Graph, violation: Violation) -> Finding:
    """`graph` is the one on which the violation was seen."""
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
    first = ", ".join(str(item)[:40] for item in value.flat[:_SHOWN_VALUES])
    return f"{dtype_name(value)}{list(value.shape)}: {first}{', ...' * (value.size > _SHOWN_VALUES)}"


def _summary(found: Counterexample, operator: OperatorRef | None) -> str:
    at = f" at {name_operator(operator)}" if operator else ""
    at += f" ({operator.output})" if operator and operator.output else ""
    text = found.check.summary(found, at)
    if operator and len(found.part) > 1:
        text += f", only together with {len(found.part) - 1} more"
    if found.overwrites:
        text += "; it spoils a tensor that other operators still need"
    if found.hides and not found.cause:
        text += (
            "; it is right once a tensor inside is an output, which points to a fusion or to the memory plan"
        )
    if found.cause:
        text += f": {found.cause}"
    if found.on_any_model:
        text += "; it does so even on a model of one plain operator"
    if found.remark:
        text += f"; {found.remark}"
    return text if found.reproduces else f"{text}; this did not happen again on a fresh load"
