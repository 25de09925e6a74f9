"""Finds the rows or channels of a large float32 result that are furthest from the reference's.

Working a bound out costs many times what the result does. So every element is compared with a plain run in
float32, and the bounds are worked out for the slices that differ most. docs/judge.md has the rule.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InternalError, UndefinedError
from ..formats.graph import Array, Graph, Subgraph
from ..formats.storage import constant_value, is_float
from ..ops.arithmetic import FP32
from ..ops.cutting import cut, derived_constants, excerpt
from ..ops.interpreter import Interpreter
from ..ops.step import Step
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from .blocks import broadcast_part, split_of
from .error_propagation import Watch
from .tolerance import FOLLOWS_LANE

LEAST_SCREENED = 2**14  # elements of a result
# A slice with a larger error than this, relative to the element and its row together, is always judged.
NEAR = 1e-4
_LEAST_SLICES, _LEAST_ELEMENTS = 8, 4096  # of a sample. The tests of gain and mean use no more elements.
_LARGEST_SHARE = 1 / 3  # of the slices. A larger sample saves nothing.
_LAST_BITS = 4 * FP32.unit  # of an element's own size


class Sample(NamedTuple):
    """Some slices of a stretch, as a model with one case."""

    graph: Graph
    inputs: tuple[Array, ...]
    result: Array


class Screen:
    """Serves one stretch."""

    def __init__(self, graph: Graph) -> None:
        body = graph.subgraphs[0]
        moves = [at for at in _leading_moves(graph) if at < len(body.operators) - 1]
        rest = [at for at in range(len(body.operators)) if at not in moves]
        given = {*body.inputs, *(index for at in moves for index in body.operators[at].outputs)}
        read = [index for at in rest for index in body.operators[at].operands if index in given]
        inputs = list(dict.fromkeys(read))
        self._moves = excerpt(graph, 0, moves, body.inputs, inputs).graph
        self._graph = excerpt(graph, 0, rest, inputs, body.outputs).graph
        self.applies = len(body.outputs) == 1 and _is_plain_float32(self._graph)

    def sample(self, inputs: Sequence[Array], result: Array, watch: Watch) -> Sample | None:
        """Returns the slices that are furthest out, or None if the result is to be judged whole."""

        def execute(step: Step) -> list[Array]:
            outputs = step.compute(in_float32=True)
            if step.is_open:
                raise UndefinedError
            watch(step, outputs)
            return outputs

        def run(graph: Graph, operands: Sequence[Array]) -> list[Array]:
            return Interpreter(graph).run(operands, execute=execute, copies=False)

        # A kernel need not expect float32 operands. If it has a real bug, judging the whole shows that.
        with contextlib.suppress(UndefinedError, InternalError):
            inputs = run(self._moves, inputs)
            if (axis := _channel_axis(self._graph, inputs, result)) is not None:
                if not _count(result, axis):
                    return None
                others = tuple(at for at in range(result.ndim) if at != axis)
                scores = _scores(run(self._graph, inputs)[0], result, others, axis)
                chosen = _worst(scores, _count(result, axis))
                return None if chosen is None else _channels(self._graph, inputs, result, axis, chosen)
            if (split := split_of(self._graph, inputs, result)) is None or result.ndim < 2:
                return None
            axis = int(np.argmax(result.shape[: min(split.axes, result.ndim - 1)]))
            if not _count(result, axis):
                return None
            scores = np.zeros((2, result.shape[axis]), np.float32)
            for index in split.blocks(times=2):
                own = scores[:, index[axis]] if axis < len(index) else scores
                plain = run(self._graph, split.inputs_of(index))[0]
                np.maximum(own, _scores(plain, result[index], (-1,), axis), out=own)
            if (chosen := _worst(scores, _count(result, axis))) is not None:
                picks = _along(axis, chosen)
                return Sample(self._graph, split.inputs_of(picks), result[picks])
        return None


def _along(axis: int, chosen: Array) -> tuple[Any, ...]:
    return *[slice(None)] * axis, chosen


def _leading_moves(graph: Graph) -> list[int]:
    """Returns the operators that only rearrange inputs or unpack weights, before anything is computed."""
    body = graph.subgraphs[0]
    derived, computed, found = derived_constants(graph.format, body), set[int](), []
    for position, operator in enumerate(body.operators):
        moves = traits_of(graph.format, operator) & (Trait.MOVES | Trait.ALIASES | Trait.READS_SHAPE)
        if (moves or derived.intersection(operator.outputs)) and computed.isdisjoint(operator.operands):
            found.append(position)
        else:
            computed.update(operator.outputs)
    return found


def _is_plain_float32(graph: Graph) -> bool:
    barred = FOLLOWS_LANE | Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.STRUCTURAL
    return (
        len(graph.subgraphs) == 1
        and not graph.is_stateful
        and all(tensor.dtype == "float32" for tensor in graph.tensors() if is_float(tensor.dtype))
        and not any(tensor.quantization and not is_float(tensor.dtype) for tensor in graph.tensors())
        and not any(traits_of(graph.format, operator) & barred for _, operator in graph.operators())
    )


def _count(result: Array, axis: int) -> int:
    """Returns how many slices along the axis make a sample, or 0 if it has too few for one."""
    count = max(_LEAST_SLICES, -(-_LEAST_ELEMENTS * result.shape[axis] // result.size))
    return count if count <= _LARGEST_SHARE * result.shape[axis] else 0


def _scores(plain: Array, actual: Array, row: tuple[int, ...], axis: int) -> Array:
    """Returns each slice's largest error: relative to the element and its `row`, and absolute.

    The second is for rows with a huge element, such as a mask's, beside which any error seems small.
    """
    if plain.shape != actual.shape or plain.dtype != actual.dtype:
        raise UndefinedError
    others = tuple(at for at in range(actual.ndim) if at != axis)
    with np.errstate(all="ignore"):
        errors = np.subtract(actual, plain)
        if not errors.any():
            return np.zeros((2, actual.shape[axis]), np.float32)
        sizes = np.abs(plain)
        np.abs(errors, out=errors)
        scales = sizes + (sizes.mean(row, keepdims=True) + np.float32(FP32.tiny))
        relative = np.divide(errors, scales, out=scales).max(others)
        errors -= np.multiply(sizes, np.float32(_LAST_BITS), out=sizes)
        scores = np.stack([relative, errors.max(others)])
    return np.where(np.isnan(scores), np.inf, scores)


def _worst(scores: Array, count: int) -> Array | None:
    """Returns the slices that are not near, and the worst by each score. None means too many."""
    relative, absolute = scores
    is_chosen = relative > NEAR
    is_chosen[np.argsort(-absolute, kind="stable")[: count // 2]] = True
    rest = np.argsort(np.where(is_chosen, np.inf, -relative), kind="stable")
    is_chosen[rest[: count - count // 2]] = True
    return np.flatnonzero(is_chosen) if is_chosen.mean() <= _LARGEST_SHARE else None


def _channel_axis(graph: Graph, inputs: Sequence[Array], result: Array) -> int | None:
    """Returns the result's axis of channels, if they come of layers with a filter for each."""
    body, axes = graph.subgraphs[0], set()
    shapes = {index: value.shape for index, value in _operands(body, inputs).items()}
    whole: set[int] = set()
    sliced: set[int] = set()
    for operator in body.operators:
        definition = definition_of(graph.format, operator)
        if definition.sums and definition.sums.channel_axis is not None and result.ndim > 1:
            axis = definition.sums.channel_axis % result.ndim
            data, *weights = operator.operands
            if data not in shapes or any(shapes.get(at, ())[:1] != (result.shape[axis],) for at in weights):
                return None
            axes.add(axis)
            whole.add(data)
            sliced.update(weights)
        elif Trait.POINTWISE in definition.traits:
            sliced.update(operator.operands)
        else:
            return None
    return axes.pop() if len(axes) == 1 and whole.isdisjoint(sliced) else None


def _operands(body: Subgraph, inputs: Sequence[Array]) -> dict[int, Array]:
    constants = {at: constant_value(item) for at, item in enumerate(body.tensors) if item.constant}
    return constants | dict(zip(body.inputs, inputs, strict=True))


def _channels(graph: Graph, inputs: Sequence[Array], result: Array, axis: int, chosen: Array) -> Sample:
    body, picks = graph.subgraphs[0], _along(axis, chosen)
    given, sliced = _operands(body, inputs), dict[int, Array]()
    for operator in body.operators:
        if definition_of(graph.format, operator).sums:
            sliced |= {index: given[index][chosen] for index in operator.operands[1:]}
        else:
            read = (index for index in operator.operands if index in given)
            sliced |= {index: broadcast_part(given[index], picks, result.ndim) for index in read}
    constants = {index: value for index, value in sliced.items() if index not in body.inputs}
    part = cut(graph, 0, range(len(body.operators)), frozen=constants, outputs=body.outputs)
    return Sample(part.graph, tuple((given | sliced)[index] for index in part.inputs), result[picks])
