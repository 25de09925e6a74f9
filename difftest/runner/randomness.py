"""Models with a random operator that has no seed, of which no two runs need agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..cases.case import Case
from ..errors import UnsupportedError
from ..formats.graph import Graph, Site
from ..formats.model import Model
from ..judge.bytediff import identical
from ..judge.naming import name_operator, operator_ref
from ..lanes.lane import Lane
from ..ops.cutting import excerpt
from ..results import Comparison, Verdict


def first_unseeded(graph: Graph) -> Site | None:
    return next((site for site, operator in graph.operators() if operator.is_unseeded), None)


def repeats(lane: Lane, model: Model, cases: Sequence[Case]) -> bool:
    """Whether each case gives the same outputs twice, as when an input scales the noise to zero."""
    with lane.open(model) as loaded:
        for case in cases:
            first, second = loaded.run([case, replace(case, fresh=False)])
            if first.failure or second.failure or not identical(first.outputs, second.outputs):
                return False
    return bool(cases)


def before_randomness(graph: Graph, site: Site) -> Graph:
    """Returns the operators that no random result reaches, with the same inputs. Raises UnsupportedError."""
    body, tainted, kept = graph.subgraphs[0], set[int](), []
    for position, operator in enumerate(body.operators):
        if (
            operator.is_unseeded
            or tainted.intersection(operator.operands)
            or (operator.callees and site.subgraph)
        ):
            tainted.update(operator.outputs)
        else:
            kept.append(position)
    wanted = {
        *body.outputs,
        *(at for item in body.operators if tainted & set(item.outputs) for at in item.operands),
    }
    outputs = [index for position in kept for index in body.operators[position].outputs if index in wanted]
    if not outputs or len(graph.entries) > 1:
        operator = graph.operator(site)
        how = operator.randomness if operator.in_training else "has no seed"
        raise UnsupportedError(f"{name_operator(operator_ref(graph, site))}, {how}, so no two runs agree")
    return excerpt(graph, 0, kept, body.inputs, outputs).graph


def of_part(comparison: Comparison, part: Graph, whole: Graph, reason: str) -> Comparison:
    """Restates a comparison of the part for the whole model, which it does not show to be right."""
    left = Counter(item.name for _, item in whole.operators()) - Counter(
        item.name for _, item in part.operators()
    )
    agrees = comparison.verdict in (Verdict.IDENTICAL, Verdict.ROUNDING)
    return replace(
        comparison,
        verdict=Verdict.UNDECIDED if agrees else comparison.verdict,
        reason=reason if agrees else comparison.reason,
        operators_total=comparison.operators_total + left.total(),
        unjudged_operators=tuple(sorted({*comparison.unjudged_operators, *left})),
    )
