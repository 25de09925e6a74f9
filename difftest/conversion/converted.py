"""The converted model's inner results, as the real values that its next operators read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..formats.graph import Array, Graph, Operator, Site
from ..formats.storage import is_float
from ..ops.kernels.tracking import Grid
from ..ops.rounding import is_quantized
from ..ops.table import traits_of
from ..ops.traits import Trait
from .dither import HALF_TYPES, NARROW_TYPES, RECODING, is_weights, packed_bits
from .flow import WHOLE, ancestors, is_real
from .graph_flow import GraphFlow, GraphRun, depending_on_inputs

FOUR_BITS = "4-bit weights"


@dataclass(frozen=True, eq=False)
class Result:
    """One tensor, after the quantisers and casts that follow it."""

    indices: tuple[int, ...]  # of the tensors in that chain
    value: Array
    before: Array  # the chain's first
    grid: Grid | None  # the coarsest on the way
    position: int  # of the operator that makes the first; -1 for an input


def arithmetic_of(graph: Graph) -> frozenset[str]:
    """Returns each way in which the model computes with less than float32."""
    found = set()
    for body in graph.subgraphs:
        varying = depending_on_inputs(graph.format, body)
        for operator in body.operators:
            traits = traits_of(graph.format, operator)
            for index in (*operator.operands, *operator.outputs):
                tensor = body.tensors[index]
                if tensor.dtype in HALF_TYPES:
                    found.add(tensor.dtype)
                elif index in varying:
                    if tensor.dtype in NARROW_TYPES and (is_quantized(tensor) or traits & RECODING):
                        found.add("quantised activations")
                elif is_weights(operator, tensor, traits):
                    is_packed = "4" in tensor.dtype or "blocks" in tensor.extras
                    is_packed = is_packed or bool(packed_bits(operator, tensor))
                    found.add(FOUR_BITS if is_packed else "quantised weights")
    return frozenset(found)


class Converted:
    """One signature of the converted model."""

    def __init__(self, flow: GraphFlow, arithmetic: frozenset[str]) -> None:
        self.arithmetic = arithmetic
        self.flow, self.nodes, self._body = flow, flow.nodes, flow.body
        self._readers: dict[int, list[Operator]] = defaultdict(list)
        for operator in () if flow.is_whole else flow.body.operators:
            for index in set(operator.operands) if Trait.READS_SHAPE not in self._traits(operator) else ():
                self._readers[index].append(operator)
        ports = ((index, flow.body.tensors[index]) for index in (*flow.body.inputs, *flow.body.outputs))
        # Ports of plain integers, which the caller gives and gets as they are.
        self._whole = {index for index, item in ports if not (is_float(item.dtype) or is_quantized(item))}
        self.order = {key: place for place, key in enumerate(flow.nodes)}

    def _traits(self, operator: Operator) -> Trait:
        return traits_of(self.flow.graph.format, operator)

    def _recodes(self, operator: Operator, index: int) -> bool:
        return operator.inputs[0] == index and any(self.nodes[at].recodes for at in operator.outputs[:1])

    def _chain(self, index: int) -> tuple[int, ...]:
        """Follows the first reader if all of them recode, since quantisers often give each its own copy."""
        readers = self._readers[index]
        goes_on = readers and all(self._recodes(item, index) for item in readers)
        if goes_on and index not in self._body.outputs and not self._whole & {index, readers[0].outputs[0]}:
            return index, *self._chain(readers[0].outputs[0])
        return (index,)

    def _is_quantized_later(self, index: int) -> bool:
        """Whether it is only moved, and then rounded. It is then seen there."""
        while len(readers := self._readers[index]) == 1 and Trait.MOVES in self._traits(readers[0]):
            if index in self._body.outputs or len(self.nodes.keys() & readers[0].operands) > 1:
                break
            index = readers[0].outputs[0]
            if len(self._chain(index)) > 1 and is_float(self._body.tensors[index].dtype):
                return True
        return False

    def results(self, run: GraphRun) -> list[Result]:
        """Returns the real results and the ports, in the order of the model."""
        ports = {*self._body.inputs, *self._body.outputs}
        reals = {index: run.real(index, run.stored[index]) for index in self.nodes}
        reals = {index: value for index, value in reals.items() if is_real(value) or index in ports}
        reals |= {index: run.stored[index] for index in self._whole}
        results = []
        for index in reals:
            operands = self.nodes[index].reads[:1] if self.nodes[index].recodes else ()
            if any(at in reals and len(self._chain(at)) > 1 for at in operands) and (
                index not in ports or index in self._chain(operands[0])
            ):
                continue
            chain = tuple(at for at in self._chain(index) if at in reals)
            if index in ports or not self._is_quantized_later(chain[-1]):
                grid = max(filter(None, map(run.grid, chain)), key=lambda item: item.step, default=None)
                results.append(
                    Result(
                        chain,
                        reals[chain[-1]],
                        reals[index],
                        None if index in self._whole else grid,
                        self.flow.writers.get(index, -1),
                    )
                )
        return results

    def inside(self, result: Result, known: Collection[int]) -> list[int]:
        """Returns the tensors that make a result from the known ones, in their order."""
        found = ancestors(
            self.nodes, result.indices[-1:], lambda at: at in known and at not in result.indices
        )
        return sorted((at for at in found if self.nodes[at].operator), key=self.order.__getitem__)

    def main(self, inside: Sequence[int]) -> int | None:
        """Returns the one of these tensors whose operator does the most work."""

        def rank(index: int) -> tuple[bool, bool, bool, int]:
            node = self.nodes[index]
            recodes = node.recodes
            computes = node.computes
            return (
                computes and node.has_weights,
                computes,
                recodes,
                self.order[index] * (-1 if recodes else 1),
            )

        return max(inside, key=rank, default=None)

    def site(self, index: int | None) -> Site | None:
        """Returns where a tensor's operator stands."""
        is_made = index is not None and self.nodes[index].operator not in ("", WHOLE)
        return Site(self.flow.subgraph, self.flow.writers[index]) if is_made and index is not None else None

    def constant_bytes(self, inside: Collection[int]) -> int:
        """Returns the size in the file of the constants that these tensors' operators read."""
        writers, seen, pending = self.flow.writers, set[int](), list(inside)
        while pending:
            if (index := pending.pop()) in writers:
                operands = set(self._body.operators[writers[index]].operands) - seen - self.nodes.keys()
                seen |= operands
                pending += operands
        constants = {self._body.tensors[index].constant for index in seen}
        return sum(item.raw.size for item in constants if item is not None)
