"""Makes a model of one subgraph and those that it calls."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .graph import Graph, Operator, Subgraph, names_subgraph


def promoted(graph: Graph, subgraph: int) -> Graph:
    """The model that runs this subgraph when it is run without a signature."""
    return with_callees(graph, graph.subgraphs[subgraph])[0]


def with_callees(graph: Graph, first: Subgraph) -> tuple[Graph, tuple[int, ...]]:
    """A model of `first` and the subgraphs that it reaches, and their numbers in `graph`."""
    subgraphs = [first]
    numbers: dict[int, int] = {}
    for subgraph in subgraphs:  # grows as callees are found
        for callee in (callee for operator in subgraph.operators for callee in operator.callees):
            if callee not in numbers:
                numbers[callee] = len(subgraphs)
                subgraphs.append(graph.subgraphs[callee])

    def option(key: str, value: Any) -> Any:
        if not names_subgraph(key):
            return value
        return tuple(numbers[item] for item in value) if isinstance(value, tuple) else numbers[value]

    def relinked(operator: Operator) -> Operator:
        if not operator.callees:
            return operator
        return replace(operator, options={key: option(key, value) for key, value in operator.options.items()})

    linked = (replace(subgraph, operators=tuple(map(relinked, subgraph.operators))) for subgraph in subgraphs)
    return Graph(graph.format, tuple(linked), extras=graph.extras), tuple(numbers)
