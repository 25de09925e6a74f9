"""The converted model's inner results, as the real values that its next operators read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..deadline import Deadline
from ..formats.graph import Array, Graph, Operator
from ..formats.storage import holds_floats, integer_range, is_float
from ..ops.interpreter import Interpreter
from ..ops.kernels.tracking import Grid
from ..ops.rounding import is_quantized, scale_and_zero
from ..ops.step import Step
from ..ops.table import traits_of
from ..ops.traits import Trait
from .source import depending_on_inputs, has_weights

_RECODING = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.RECODES
_NARROW_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16")


@dataclass(frozen=True, eq=False)
class Result:
    """One tensor, after the quantisers and casts that follow it."""

    indices: tuple[int, ...]  # of the tensors in that chain
    value: Array
    before: Array  # the chain's first
    grid: Grid | None  # the coarsest on the way


def arithmetic_of(graph: Graph) -> frozenset[str]:
    """Returns each way in which the model computes with less than float32."""
    found = set()
    for body in graph.subgraphs:
        varying = depending_on_inputs(graph.format, body)
        for operator in body.operators:
            traits = traits_of(graph.format, operator)
            for index in (*operator.operands, *operator.outputs):
                tensor = body.tensors[index]
                if tensor.dtype in ("float16", "bfloat16"):
                    found.add(tensor.dtype)
                elif tensor.dtype in _NARROW_TYPES and index in varying:
                    found |= (
                        {"quantised activations"} if is_quantized(tensor) or traits & _RECODING else set()
                    )
                elif (
                    tensor.dtype in _NARROW_TYPES
                    and len(tensor.shape) > 1
                    and (Trait.POINTWISE not in traits or traits & _RECODING)
                ):
                    is_packed = (
                        "4" in tensor.dtype
                        or "blocks" in tensor.extras
                        or operator.options.get("bits", 8) < 8
                    )
                    found.add("4-bit weights" if is_packed else "quantised weights")
    return frozenset(found)


class Converted:
    def __init__(self, graph: Graph, deadline: Deadline) -> None:
        self.graph, self._deadline = graph, deadline
        self.body = body = graph.subgraphs[0]
        self._varying = depending_on_inputs(graph.format, body)
        self.writers = {index: at for at, operator in enumerate(body.operators) for index in operator.outputs}
        self._readers: dict[int, list[Operator]] = defaultdict(list)
        for operator in body.operators:
            for index in set(operator.operands) if Trait.READS_SHAPE not in self._traits(operator) else ():
                self._readers[index].append(operator)

    def _traits(self, operator: Operator) -> Trait:
        return traits_of(self.graph.format, operator)

    def _recodes(self, operator: Operator) -> bool:
        ends = (self.body.tensors[index] for index in (*operator.operands[:1], *operator.outputs))
        is_float_cast = Trait.CASTS in self._traits(operator) and all(is_float(item.dtype) for item in ends)
        return is_float_cast or bool(self._traits(operator) & _RECODING)

    def _chain(self, index: int) -> tuple[int, ...]:
        """Quantisers often give each reader a dequantiser of its own."""
        readers = self._readers[index]
        goes_on = readers and all(self._recodes(item) and item.inputs[0] == index for item in readers)
        return (
            (index, *self._chain(readers[0].outputs[0]))
            if goes_on and index not in self.body.outputs
            else (index,)
        )

    def _is_quantized_later(self, index: int) -> bool:
        """Whether it is only moved, and then rounded. It is then seen there."""
        while len(readers := self._readers[index]) == 1 and Trait.MOVES in self._traits(readers[0]):
            if index in self.body.outputs or len(self._varying.intersection(readers[0].operands)) > 1:
                break
            index = readers[0].outputs[0]
            if len(self._chain(index)) > 1 and is_float(self.body.tensors[index].dtype):
                return True
        return False

    def run(self, inputs: Sequence[Array]) -> tuple[list[Result], dict[int, Array]]:
        """Returns the results in the order of the model, and every tensor as it is stored."""
        stored = dict(zip(self.body.inputs, inputs, strict=True))
        scales: dict[int, tuple[float, float]] = {}  # of plain integers, with the zero point

        def execute(step: Step) -> list[Array]:
            self._deadline.check()
            outputs, operator = step.compute(), step.operator
            if not step.site.subgraph and outputs and self._varying.intersection(operator.outputs):
                stored.update(zip(operator.outputs, outputs, strict=True))
                keeps = Trait.MOVES in step.traits or operator.options.get("kernel_shape")
                inherited = scales.get(operator.inputs[0]) if keeps else None
                own = step.definition.result_scale(operator, step.inputs) or inherited
                if own and outputs[0].dtype.name in _NARROW_TYPES:
                    scales[operator.outputs[0]] = own
            return outputs

        stored |= zip(self.body.outputs, Interpreter(self.graph).run(inputs, 0, execute), strict=True)
        grids, reals = {}, {index: value for index, value in stored.items() if holds_floats(value)}
        for index, value in stored.items():
            tensor = self.body.tensors[index]
            if is_quantized(tensor) or index in scales:
                scale, zero = map(np.asarray, scales.get(index) or scale_and_zero(tensor, value.ndim))
                reals[index] = ((value - zero) * scale).astype(np.float32)
                ends = ((end - zero) * scale for end in integer_range(tensor.dtype))
                grids[index] = Grid(float(scale.max()), float(next(ends).min()), float(next(ends).max()))
        results = []
        for index in reals:
            is_inside = index in self.writers and self._recodes(
                writer := self.body.operators[self.writers[index]]
            )
            if is_inside and writer.inputs[0] in reals and len(self._chain(writer.inputs[0])) > 1:
                continue
            chain = tuple(at for at in self._chain(index) if at in reals)
            if not self._is_quantized_later(chain[-1]):
                grid = max(
                    (grids[at] for at in chain if at in grids), key=lambda item: item.step, default=None
                )
                results.append(Result(chain, reals[chain[-1]], reals[index], grid))
        return results, stored

    def worker(self, result: Result, known: set[int]) -> int | None:
        """Returns the position of the operator that does the most work since the known tensors."""
        positions: list[int] = []
        pending = [result.indices[-1]]
        while pending:
            if (position := self.writers.get(pending.pop())) is not None and position not in positions:
                positions.append(position)
                operands = self._varying.intersection(self.body.operators[position].operands)
                pending += [index for index in operands if index in result.indices or index not in known]

        def rank(position: int) -> tuple[bool, bool, int]:
            operator = self.body.operators[position]
            computes = not self._recodes(operator) and Trait.MOVES not in self._traits(operator)
            is_heavy = computes and has_weights(self.graph.format, self.body, operator, self._varying)
            return (
                is_heavy,
                computes,
                position if computes or not self._recodes(operator) else 2**31 - position,
            )

        return max(positions, key=rank, default=None)
