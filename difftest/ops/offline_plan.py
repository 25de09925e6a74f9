"""Finds where a TFLite Micro offline memory plan lets an operator overwrite a tensor that is still needed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..formats.graph import Graph, Operator, Site, Subgraph, Tensor
from ..formats.storage import dense_bytes
from ..formats.tflite.plan import AT_RUNTIME, offsets_of

_KEEP_BYTES = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
# These read each element before they write it, so their result may take the place of an operand.
_POINTWISE = {
    *("ABS", "ADD", "CAST", "CEIL", "COS", "DEQUANTIZE", "DIV", "ELU", "EXP", "FLOOR", "FLOOR_DIV"),
    *("FLOOR_MOD", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "LOGISTIC"),
    *("MAXIMUM", "MINIMUM", "MUL", "NEG", "PRELU", "QUANTIZE", "RELU", "RELU6", "ROUND", "RSQRT"),
    *("SELECT_V2", "SIN", "SQRT", "SQUARE", "SQUARED_DIFFERENCE", "SUB", "TANH"),
}


class Span(NamedTuple):
    tensor: Tensor
    start: int
    end: int

    def meets(self, other: Span) -> bool:
        return self is not other and max(self.start, other.start) < min(self.end, other.end)

    def __str__(self) -> str:
        return f'"{self.tensor.name}" (bytes {self.start} to {self.end})'


class Clash(NamedTuple):
    site: Site
    written: Span
    needed: Span
    # Only the operator itself still needs the tensor, and its kernel may happen to read ahead of its writes.
    may_be_harmless: bool = False


def first_clash(graph: Graph, entry: int) -> Clash | None:
    """Returns the first overlap in a run of this subgraph, and a certain one rather than a doubtful one."""
    offsets = offsets_of(graph)
    if offsets is None:
        return None
    spans = list(map(_spans, graph.subgraphs, offsets))
    clashes = (clash for number in _reached(graph, (entry,)) for clash in _clashes(graph, number, spans))
    doubtful = None
    for clash in clashes:
        if not clash.may_be_harmless:
            return clash
        doubtful = doubtful or clash
    return doubtful


def _spans(body: Subgraph, offsets: list[int]) -> dict[int, Span]:
    """Constants stay in the model, whatever the plan says."""
    return {
        index: Span(tensor, start, start + (dense_bytes(tensor.dtype, tensor.size) or 0))
        for index, (tensor, start) in enumerate(zip(body.tensors, offsets, strict=True))
        if start != AT_RUNTIME and tensor.constant is None
    }


def _reached(graph: Graph, first: tuple[int, ...]) -> list[int]:
    reached = list(first)
    for number in reached:  # grows as callees are found
        callees = {callee for operator in graph.subgraphs[number].operators for callee in operator.callees}
        reached += sorted(callees - set(reached))
    return reached


def _clashes(graph: Graph, number: int, spans: list[dict[int, Span]]) -> Iterator[Clash]:
    body, own = graph.subgraphs[number], spans[number]
    state = [index for index, span in own.items() if span.tensor.is_variable]
    last_use = {index: at for at, operator in enumerate(body.operators) for index in operator.operands}
    last_use |= dict.fromkeys([*body.outputs, *state], len(body.operators))
    live = {index: own[index] for index in state}
    for index in filter(own.__contains__, body.inputs):  # which are written before the first operator runs
        for needed in live.values() if body.operators else ():
            if own[index].meets(needed):
                yield Clash(Site(number, 0), own[index], needed)
        if index in last_use:
            live[index] = own[index]
    for position, operator in enumerate(body.operators):
        results = {index: own[index] for index in operator.outputs if index in own}
        # All subgraphs share the arena, so a call writes to every tensor of those that it reaches.
        inner = [span for callee in _reached(graph, operator.callees) for span in spans[callee].values()]
        live |= {index: span for index, span in results.items() if index in last_use}
        for written in () if _changes_nothing(operator, own) else (*results.values(), *inner):
            for index, needed in live.items():
                is_last = last_use[index] == position
                if written.meets(needed) and not (is_last and _works_in_place(operator, written, needed)):
                    yield Clash(Site(number, position), written, needed, is_last)
        live = {index: span for index, span in live.items() if last_use[index] > position}


def _changes_nothing(operator: Operator, spans: dict[int, Span]) -> bool:
    """Whether it only gives another shape to bytes that stay where they are."""
    ends = [spans.get(index) for index in (*operator.inputs[:1], *operator.outputs)]
    return operator.name in _KEEP_BYTES and len({span and span.start for span in ends}) == 1


def _works_in_place(operator: Operator, written: Span, needed: Span) -> bool:
    coincide = (written.start, written.end) == (needed.start, needed.end)
    return coincide and operator.name in _POINTWISE and written.tensor.size == needed.tensor.size
