"""Splits the work on large tensors along their leading axes, into blocks that fit in a processor's cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..formats.graph import Array, Graph
from ..ops.table import definition_of
from ..ops.traits import Trait

BLOCK = 2**15  # elements
_PRODUCT_BLOCK = 2**17  # a product widens its second operand again for each block

Index = Sequence[slice | Array]  # into the leading axes of a result


@dataclass(frozen=True, eq=False)
class Split:
    """One case of a model whose result can be worked out in parts."""

    inputs: Sequence[Array]
    result: Array
    axes: int  # how many of the result's leading axes may be split
    factors: frozenset[int]  # the places of the inputs that are second factors of a product
    row: int  # the most elements of a row, if rows stay whole, and else 1

    def inputs_of(self, index: Index) -> tuple[Array, ...]:
        rank = self.result.ndim
        return tuple(
            broadcast_part(value, index[: rank - 2] if place in self.factors else index, rank)
            for place, value in enumerate(self.inputs)
        )

    def blocks(self, times: int = 1) -> Iterator[tuple[slice, ...]]:
        """Yields blocks that cover every element, each up to so many `times` the usual size."""
        shape, most = self.result.shape, times * (_PRODUCT_BLOCK if self.factors else BLOCK)
        leading = shape[:-1] if self.row > 1 else shape
        sizes = [math.prod(leading[axis + 1 :]) * self.row for axis in range(self.axes)]
        axis = next((at for at, size in enumerate(sizes) if size <= most), self.axes - 1)
        count = max(most // max(sizes[axis], 1), 1)
        for *outer, start in np.ndindex(*shape[:axis], -(-shape[axis] // count)):
            yield *(slice(at, at + 1) for at in outer), slice(start * count, (start + 1) * count)


def broadcast_part(value: Array, index: Index, rank: int) -> Array:
    """Returns what a part of a result reads. Axes are aligned at the right, and one of size 1 stays."""
    own = index[rank - value.ndim :]
    picks = [slice(None) if size == 1 else pick for size, pick in zip(value.shape, own, strict=False)]
    return value[tuple(picks)] if picks else value


def split_of(graph: Graph, inputs: Sequence[Array], result: Array) -> Split | None:
    """Returns None unless every operator works element by element or row by row."""
    body = graph.subgraphs[0]
    if graph.is_stateful or any(tensor.is_bounded for tensor in body.tensors):
        return None
    shapes = {index: value.shape for index, value in zip(body.inputs, inputs, strict=True)}
    shapes |= {at: tensor.shape for at, tensor in enumerate(body.tensors) if tensor.constant is not None}
    factors: set[int] = set()
    others: set[int] = set()
    keeps_rows = False
    for operator in reversed(body.operators):
        definition = definition_of(graph.format, operator)
        if Trait.POINTWISE not in definition.traits:
            is_along_rows = definition.sums or operator.options.get("axis") in (-1, result.ndim - 1)
            if Trait.ROWWISE not in definition.traits or not is_along_rows:
                return None
            keeps_rows = True
        if not factors.isdisjoint(operator.outputs):  # it prepares a factor, as a scale does
            if definition.sums or not others.isdisjoint(operator.outputs):
                return None
            factors.update(index for index in operator.operands if math.prod(shapes.get(index, (2,))) > 1)
            continue
        factor = operator.operands[1:2] if definition.sums else ()
        factors.update(factor)
        others.update(operator.operands[:1] if factor else operator.operands)
    if any(tensor.quantization and len(tensor.quantization.scales) > 1 for tensor in body.tensors):
        return None
    written = {index for operator in body.operators for index in operator.outputs}
    if factors & others or any(len(shapes.get(index, ())) < 2 for index in factors - written):
        return None
    # Operands must broadcast to the result over the axes that are split, and constants have none of them.
    leading = result.shape[: result.ndim - keeps_rows]
    extents = {
        index: (*shape[:-2], 1) if index in factors else shape[: len(shape) - keeps_rows]
        for index, shape in shapes.items()
    }
    if not leading or _broadcast(list(extents.values())) != leading:
        return None
    varying = (
        len(leading) - len(extent) + axis
        for index, extent in extents.items()
        for axis, size in enumerate(extent)
        if index not in body.inputs and size > 1
    )
    if not (axes := min(varying, default=len(leading))):
        return None
    row = max(shape[-1] for shape in (result.shape, *shapes.values()) if shape) if keeps_rows else 1
    places = frozenset(place for place, index in enumerate(body.inputs) if index in factors)
    return Split(inputs, result, axes, places, row)


def _broadcast(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
