"""How findings, fingerprints and reasons refer to operators and errors."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..formats.graph import Graph, Site
from ..lanes.outcome import Failure
from ..results import OperatorRef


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


def may_be_one_failure(first: Failure, second: Failure, graph: Graph, is_same_model: bool = False) -> bool:
    """Whether two failures may have one cause. In a part of the model, an error may be worded otherwise."""
    if (first.cause_key, first.at_load) != (second.cause_key, second.at_load):
        return False
    one, other = (set(error_pattern(item, graph).split()) for item in (first, second))
    return one == other or (not is_same_model and 2 * len(one & other) >= min(len(one), len(other)) + 1)


def error_pattern(failure: Failure, graph: Graph) -> str:
    """Returns what tells a failure from unrelated ones, without the numbers, names and paths of one model."""
    return (
        f"{failure.cause_key} {failure.at_load}"
        if failure.is_death
        else " ".join(error_words(failure, graph))
    )


def error_words(failure: Failure, graph: Graph) -> list[str]:
    names = {tensor.name for tensor in graph.tensors()} | {item.node for _, item in graph.operators()}
    words = re.sub(r"""'[^']*'|"[^"]*\"""", " ", failure.message).split()
    plain = (word.strip(".,:;()[]{}") for word in words)
    return [word for word in plain if word.isalpha() and word not in names]
