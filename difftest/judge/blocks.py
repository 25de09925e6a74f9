"""Splits the work on large tensors into blocks, whose float64 copies fit in a processor's cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Graph
from ..ops.table import definition_of
from ..ops.traits import Trait
from .taps import Outputs

_BLOCK = 2**15  # elements
_PRODUCT_BLOCK = 2**17  # a product widens its second operand again for each block


Block = tuple[tuple[Array, ...], Array]  # of the inputs, and of the result


def blocks(graph: Graph, cases: Sequence[Case], actual: Outputs) -> Iterator[Block] | None:
    """Returns blocks that cover every element, or None if the work is small or cannot be split."""
    plan = _plan(graph, cases[0].inputs, actual[0][0]) if len(cases) == len(actual[0]) == 1 else None
    return plan and _blocks(cases[0].inputs, actual[0][0], *plan)


def _blocks(
    inputs: Sequence[Array], result: Array, axis: int, count: int, factors: set[int]
) -> Iterator[Block]:
    for *outer, start in np.ndindex(*result.shape[:axis], -(-result.shape[axis] // count)):
        index = [*(slice(at, at + 1) for at in outer), slice(start * count, (start + 1) * count)]
        own = (
            _block_of(value, index[: result.ndim - 2] if place in factors else index, result.ndim)
            for place, value in enumerate(inputs)
        )
        yield tuple(own), result[tuple(index)]


def _block_of(value: Array, index: Sequence[slice], rank: int) -> Array:
    """Axes are aligned at the right, and one of size 1 is broadcast."""
    own = index[rank - value.ndim :]
    picks = [slice(None) if size == 1 else pick for size, pick in zip(value.shape, own, strict=False)]
    return value[tuple(picks)] if picks else value


def _plan(graph: Graph, inputs: Sequence[Array], result: Array) -> tuple[int, int, set[int]] | None:
    """Returns the last axis to split, a block's extent on it, and the inputs that are second factors."""
    body = graph.subgraphs[0]
    shapes = {index: value.shape for index, value in zip(body.inputs, inputs, strict=True)}
    if max([result.size, *(value.size for value in inputs)]) <= 2 * _BLOCK or graph.is_stateful:
        return None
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
    if any(tensor.is_bounded for tensor in body.tensors):
        return None
    # Operands must broadcast to the result over the axes that are split, and constants have none of them.
    leading = result.shape[: result.ndim - keeps_rows]
    extents = {
        index: (*shape[:-2], 1) if index in factors else shape[: len(shape) - keeps_rows]
        for index, shape in shapes.items()
    }
    if not leading or _broadcast(list(extents.values())) != leading:
        return None
    row = max(shape[-1] for shape in (result.shape, *shapes.values()) if shape) if keeps_rows else 1
    most = _PRODUCT_BLOCK if factors else _BLOCK
    axis = next(
        at
        for at in range(len(leading))
        if at == len(leading) - 1 or math.prod(leading[at + 1 :]) * row <= most
    )
    for index, extent in extents.items():
        if (
            index not in body.inputs
            and math.prod(extent[: max(len(extent) - len(leading) + axis + 1, 0)]) > 1
        ):
            return None
    count = max(most // max(math.prod(leading[axis + 1 :]) * row, 1), 1)
    return axis, count, {place for place, index in enumerate(body.inputs) if index in factors}


def _broadcast(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
