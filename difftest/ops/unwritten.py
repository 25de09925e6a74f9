"""Elements of a model's outputs that its format lets a runtime leave unwritten."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..formats.graph import Array, Graph, Operator
from .table import Unwritten, definition_of


@lru_cache(maxsize=8)
def _rules(graph: Graph, subgraph: int) -> list[tuple[Operator, Unwritten]]:
    body = graph.subgraphs[subgraph]
    last = (operator for operator in body.operators if not set(operator.outputs).isdisjoint(body.outputs))
    return [
        (operator, rule) for operator in last if (rule := definition_of(graph.format, operator).unwritten)
    ]


def blanked(graph: Graph, subgraph: int, outputs: Sequence[Array]) -> tuple[Array, ...]:
    """Returns the outputs with zeros in such elements, so that no check compares stale memory."""
    indices, results = graph.subgraphs[subgraph].outputs, list(outputs)
    for operator, rule in _rules(graph, subgraph) if len(outputs) == len(indices) else ():
        places = dict(
            zip(operator.outputs, operator.output_places or range(len(operator.outputs)), strict=True)
        )
        masks = rule(operator, {places[at]: outputs[n] for n, at in enumerate(indices) if at in places})
        for number, index in enumerate(indices):
            if (mask := masks.get(places.get(index, -1))) is not None:
                results[number] = np.where(mask, np.zeros((), outputs[number].dtype), outputs[number])
    return tuple(results)
