"""Softmax, and the operators that standardise."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..inputs.domain import Domain
from ..kernels.normalization import batch_normalize, standardize, statistics
from ..kernels.rearranged import rearranged
from ..kernels.softmax import log_softmax, softmax
from . import OPERATORS
from .arguments import Operand, aten, axis_of
from .generating import FLOATS, dim, image, keep_layout, retyped


@aten("_softmax", "_log_softmax")
def _softmax(call: Call, x: Operand, dim: int, half_to_float: bool) -> Exact:
    """A row that holds NaN or +inf, or only -inf, must come out as NaN."""
    axis = axis_of(dim, len(x.shape))
    rows = np.moveaxis(np.atleast_1d(x.real), axis, -1)
    result = softmax(rows) if call.operator.name == "aten::_softmax" else log_softmax(rows)
    result = replace(result, undefined=False)
    return rearranged(result, lambda values: np.moveaxis(values, -1, axis).reshape(x.shape))


@OPERATORS.generator("aten::_softmax", "aten::_log_softmax", schemes=FLOATS)
def _generate_softmax(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(5))
    graph.op(f"{name}.out", [x, dim(graph, x), False])


def _affine(weight: Operand | None, bias: Operand | None, shape: tuple[int, ...]) -> tuple[Array, Array]:
    with OPERANDS_MUST_FIT:
        gamma = weight.real.reshape(shape) if weight else np.ones(())
    with OPERANDS_MUST_FIT:
        return gamma, bias.real.reshape(shape) if bias else np.zeros(())


@aten("native_layer_norm")
def _layer_norm(
    call: Call, x: Operand, shape: list[int], weight: Operand | None, bias: Operand | None, epsilon: float
) -> list[Exact]:
    if not shape or list(x.shape[-len(shape) :]) != shape:
        raise UndefinedError(f"{list(x.shape)} does not end in {shape}")
    axes = tuple(range(-len(shape), 0))
    normalized = standardize(x.real, axes, *_affine(weight, bias, tuple(shape)), epsilon)
    return [normalized, *statistics(x.real, axes, epsilon)]


_EPSILONS = (1e-5, 1e-3, 0.1)


def _generated_affine(graph: GraphBuilder, shape: tuple[int, ...]) -> list[Value | None]:
    return [graph.operand(shape) if graph.flag(role) else None for role in ("weight", "bias")]


@OPERATORS.generator("aten::native_layer_norm", schemes=FLOATS)
def _generate_layer_norm(graph: GraphBuilder, name: str) -> None:
    x = graph.take()
    shape = x.shape[-graph.choices.between(1, x.rank) :]
    arguments = [x, list(shape), *_generated_affine(graph, shape), graph.option("epsilon", _EPSILONS)]
    graph.emit(f"{name}.out", arguments, [graph.scheme] * 3)


@aten("native_group_norm")
def _group_norm(
    call: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    epsilon: float,
) -> list[Exact]:
    if (*x.shape[:2], math.prod(x.shape[2:])) != (batch, channels, area):
        raise UndefinedError(f"{list(x.shape)} is not {batch} by {channels} by {area}")
    grouped = x.real.reshape(batch, groups, channels // groups, area)
    normalized = standardize(
        grouped, (2, 3), *_affine(weight, bias, (groups, channels // groups, 1)), epsilon
    )
    moments = statistics(grouped, (2, 3), epsilon)
    return [
        rearranged(normalized, lambda values: values.reshape(x.shape)),
        *(rearranged(moment, lambda values: values.reshape(batch, groups)) for moment in moments),
    ]


@OPERATORS.generator("aten::native_group_norm", schemes=FLOATS)
def _generate_group_norm(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(2, 6))
    batch, channels, *rest = x.shape
    groups = graph.choices.pick([count for count in range(1, channels + 1) if channels % count == 0])
    sizes = [batch, channels, math.prod(rest), groups]
    arguments = [x, *_generated_affine(graph, (channels,)), *sizes, graph.option("epsilon", _EPSILONS)]
    graph.emit(f"{name}.out", arguments, [graph.scheme] * 3)


@aten("_native_batch_norm_legit_no_training", inputs=values.within(Domain(low=0), 4))
def _batch_norm(
    call: Call,
    x: Operand,
    weight: Operand | None,
    bias: Operand | None,
    mean: Operand,
    variance: Operand,
    momentum: float,
    epsilon: float,
) -> list[Exact]:
    """The other two outputs serve training. They are empty, or hold anything."""
    shape = (x.shape[1], *[1] * (len(x.shape) - 2))
    with OPERANDS_MUST_FIT:
        moments = mean.real.reshape(shape), variance.real.reshape(shape)
    normalized = batch_normalize(x.real, *moments, *_affine(weight, bias, shape), epsilon)
    return [normalized, *(Exact(np.zeros(call.output(at).shape), undefined=True) for at in (1, 2))]


@OPERATORS.generator("aten::_native_batch_norm_legit_no_training", schemes=FLOATS)
def _generate_batch_norm(graph: GraphBuilder, name: str) -> None:
    x = image(graph, range(2, 6))
    shape = x.shape[1:2]
    moments = [graph.operand(shape), graph.operand(shape, low=0.1)]
    arguments = [x, *_generated_affine(graph, shape), *moments, 0.1, graph.option("epsilon", _EPSILONS)]
    result, *statistics = graph.emit(f"{name}.out", arguments, [graph.scheme] * 3)
    keep_layout(graph, x, result)
    for item in statistics:  # they serve training, and an export leaves them empty
        retyped(graph, item, shape=(0,))
