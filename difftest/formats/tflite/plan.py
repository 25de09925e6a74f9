"""TFLite Micro's offline memory plan: metadata that gives tensors fixed offsets in the arena.

It is a list of 32-bit integers: a version and the number of subgraphs, which the runtime ignores, then the
number of offsets, then an offset for each tensor of each subgraph in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise

import numpy as np

from ..graph import Constant, Graph

METADATA = "OfflineMemoryAllocation"
AT_RUNTIME = -1  # the offset of a tensor that the runtime places itself
_HEADER = 3  # integers


def offsets_of(graph: Graph, counts: Sequence[int] = ()) -> list[list[int]] | None:
    """Returns the offsets by subgraph and tensor, or None if there is no well-formed plan.

    `counts` are the numbers of tensors that the plan was made for, if those are not the graph's.
    """
    if not has_plan(graph):
        return None
    raw = dict(graph.metadata)[METADATA].raw  # the runtime too takes the last of several
    ends = [*accumulate(counts or [len(body.tensors) for body in graph.subgraphs], initial=_HEADER)]
    if len(raw) < 4 * ends[-1]:
        return None
    words = raw[: 4 * ends[-1]].view("<i4").tolist()
    if words[_HEADER - 1] != ends[-1] - _HEADER or min(words[_HEADER:], default=0) < AT_RUNTIME:
        return None
    return [words[start:end] for start, end in pairwise(ends)]


def has_plan(graph: Graph) -> bool:
    return any(name == METADATA for name, _ in graph.metadata)


def without_plan(graph: Graph) -> Graph:
    return replace(graph, metadata=tuple(entry for entry in graph.metadata if entry[0] != METADATA))


def with_plan(graph: Graph, offsets: Sequence[Sequence[int]]) -> Graph:
    """Returns the graph with these offsets. The runtime places the tensors that follow the last of them."""
    filled = [
        [*given, *[AT_RUNTIME] * (len(body.tensors) - len(given))]
        for given, body in zip(offsets, graph.subgraphs, strict=True)
    ]
    words = np.array([0, len(filled), sum(map(len, filled)), *chain(*filled)], "<i4")
    entry = METADATA, Constant(words.view(np.uint8))
    return replace(graph, metadata=(*without_plan(graph).metadata, entry))
