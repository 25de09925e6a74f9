"""Chains of operators that optimisers fuse or rewrite, in floats or between quantisers."""

from __future__ import annotations

import math

import numpy as np

from ..graph_builder import GraphBuilder, Value
from . import OPERATORS
from .generating import BYTES, either_order, image, int64, narrowed, number, permutation, with_axes
from .linear import filters_for, gemm, generated_convolve, right_shape
from .movement import transpose
from .normalization import batch_normalize
from .pools import pool
from .quantized import Grid, generated_grid, generated_levels, generated_weights, grid_over
from .unary import activate

_FUSED = ("float32", "float16")
_AFTER_CONV = ("BatchNormalization", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "HardSigmoid", "Add+Relu")

_BETWEEN = ("Add", "Mul", "Concat", "Conv", "MatMul", "Gemm", "Transpose", "Softmax")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")


def _follow(graph: GraphBuilder, value: Value, pattern: str) -> None:
    """With all but the pattern's first operator."""
    for name in pattern.split("+")[1:]:
        if name == "BatchNormalization":
            value = batch_normalize(graph, value)
        elif name == "Transpose":
            value = transpose(graph, value)
        elif name in ("Add", "Mul", "Div"):
            is_per_channel = value.rank > 2 and graph.flag("per channel")
            shape = (
                (value.shape[1], *[1] * (value.rank - 2)) if is_per_channel else narrowed(graph, value.shape)
            )
            if name == "Div":
                value = graph.op(name, [value, graph.operand(shape, low=0.5)])
            else:
                value = graph.op(name, either_order(graph, value, graph.operand(shape)))
        else:
            value = activate(graph, name, value)


@OPERATORS.generator(*(f"Conv+{name}" for name in _AFTER_CONV), schemes=_FUSED)
def _generate_after_conv(graph: GraphBuilder, pattern: str) -> None:
    _follow(graph, generated_convolve(graph, image(graph), constant=True), pattern)


@OPERATORS.generator("Pad+Conv", "Pad+MaxPool", "Pad+AveragePool", schemes=_FUSED)
def _generate_after_pad(graph: GraphBuilder, pattern: str) -> None:
    value = image(graph)
    widths = [graph.choices.below(3) if axis >= 2 else 0 for axis in [*range(value.rank)] * 2]
    filler = graph.option("filler", (None, 0, 1))
    padded = graph.op("Pad", [value, int64(widths), *([] if filler is None else [number(graph, filler)])])
    if pattern == "Pad+Conv":
        generated_convolve(graph, padded, constant=True)
    else:
        pool(graph, pattern.removeprefix("Pad+"), padded)


@OPERATORS.generator(
    "MatMul+Add", "MatMul+Mul", "MatMul+Div", "MatMul+Add+Relu", "MatMul+Transpose", schemes=_FUSED
)
def _generate_after_matmul(graph: GraphBuilder, pattern: str) -> None:
    left = graph.take(range(2, 5))
    _follow(graph, graph.op("MatMul", [left, graph.operand(right_shape(graph, left))]), pattern)


@OPERATORS.generator("Gemm+Relu", "Gemm+Add", "Gemm+Transpose", schemes=_FUSED)
def _generate_after_gemm(graph: GraphBuilder, pattern: str) -> None:
    _follow(graph, gemm(graph, graph.take(2)), pattern)


@OPERATORS.generator("Transpose+MatMul", "Transpose+MatMul+Add", schemes=_FUSED)
def _generate_transposed_matmul(graph: GraphBuilder, pattern: str) -> None:
    left, side = graph.take(range(2, 5)), graph.option("side", ("left", "right", "both"))
    if side != "right":
        left = transpose(graph, left)
    shape = right_shape(graph, left)
    if side == "left":
        right = graph.operand(shape)
    else:
        order = permutation(graph, len(shape))
        stored = graph.operand([shape[order.index(axis)] for axis in range(len(shape))])
        right = graph.op("Transpose", [stored], perm=order)
    _follow(graph, graph.op("MatMul", [left, right]), pattern.removeprefix("Transpose+"))


@OPERATORS.generator("Transpose+Gemm", schemes=_FUSED)
def _generate_transposed_gemm(graph: GraphBuilder, pattern: str) -> None:
    gemm(graph, transpose(graph, graph.take(2)))


@OPERATORS.generator("Transpose+Add+Transpose", "Transpose+Relu+Transpose", schemes=_FUSED)
def _generate_after_transpose(graph: GraphBuilder, pattern: str) -> None:
    _follow(graph, transpose(graph, graph.take(range(2, 5))), pattern)


@OPERATORS.generator("Relu+Clip", schemes=_FUSED)
def _generate_after_relu(graph: GraphBuilder, pattern: str) -> None:
    _follow(graph, activate(graph, "Relu", graph.take()), pattern)


@OPERATORS.generator("Sigmoid+Mul", schemes=_FUSED)
def _generate_swish(graph: GraphBuilder, pattern: str) -> None:
    value = graph.take()
    graph.op("Mul", either_order(graph, value, graph.op("Sigmoid", [value])))


@OPERATORS.generator("Div+Erf+Add+Mul", schemes=_FUSED)
def _generate_gelu(graph: GraphBuilder, pattern: str) -> None:
    value, half = graph.take(), number(graph, 0.5)
    if graph.flag("bias"):
        value = graph.op("Add", [value, graph.operand(value.shape[-1:], constant=True)])
    error = graph.op("Erf", [graph.op("Div", [value, number(graph, math.sqrt(2))])])
    gate = graph.op("Add", [error, number(graph, 1)])
    if graph.flag("halved first"):
        graph.op("Mul", [graph.op("Mul", [value, half]), gate])
    else:
        graph.op("Mul", [graph.op("Mul", [value, gate]), half])


@OPERATORS.generator("ReduceMean+Sub+Pow+Add+Sqrt+Div+Mul", "Pow+ReduceMean+Add+Sqrt+Div+Mul", schemes=_FUSED)
def _generate_layer_norm(graph: GraphBuilder, pattern: str) -> None:
    value = graph.take(range(2, 5))
    axes = graph.option("axes", ([-1], [value.rank - 1], [-2, -1], [-2]))
    centred = value
    if "Sub" in pattern:
        centred = graph.op("Sub", [value, with_axes(graph, "ReduceMean", value, axes, 18)])
    variance = with_axes(graph, "ReduceMean", graph.op("Pow", [centred, number(graph, 2)]), axes, 18)
    epsilon = number(graph, graph.option("epsilon", (1e-5, 1e-3, 0.5)))
    normal = graph.op("Div", [centred, graph.op("Sqrt", [graph.op("Add", [variance, epsilon])])])
    shape = value.shape[-len(axes) :]
    scaled = graph.op("Mul", [normal, graph.operand(shape, constant=True)])
    graph.op("Add", [scaled, graph.operand(shape, constant=True)])


def _real(graph: GraphBuilder, value: Value, grid: Grid, axis: int = 0) -> Value:
    return graph.op(
        "DequantizeLinear", [value, *grid], "float32", **({"axis": axis} if grid.scale.ndim else {})
    )


def _weighted(graph: GraphBuilder, name: str, value: Value, grid: Grid) -> Value:
    shape, options = filters_for(graph, value) if name == "Conv" else ((value.shape[-1], graph.size()), {})
    axis = int(name != "Conv")
    weights, weight_grid = generated_weights(graph, shape, axis)
    operands = [value, _real(graph, weights, weight_grid, axis)]
    if name != "MatMul" and graph.flag("bias"):
        scale = np.asarray(grid.scale * weight_grid.scale)
        bias = graph.operand([shape[axis]], "int32", -5000, 5000, constant=True)
        operands.append(_real(graph, bias, Grid(scale, np.zeros(scale.shape, np.int32))))
    return graph.op(name, operands, "float32", **options)


@OPERATORS.generator(
    *(f"DequantizeLinear+{name}+QuantizeLinear" for name in (*_BETWEEN, *_ACTIVATIONS, *_POOLS)),
    schemes=BYTES,
)
def _generate_between(graph: GraphBuilder, pattern: str) -> None:
    name, grid = pattern.split("+")[1], generated_grid(graph, graph.scheme)
    levels = image(graph) if name in ("Conv", *_POOLS) else graph.take(2 if name == "Gemm" else range(2, 5))
    value = _real(graph, levels, grid)
    if name in ("Conv", "MatMul", "Gemm"):
        result = _weighted(graph, name, value, grid)
    elif name in _ACTIVATIONS:
        result = activate(graph, name, value)
    elif name in _POOLS:
        result = pool(graph, name, value)[0]
    elif name == "Transpose":
        result = transpose(graph, value)
    elif name == "Softmax":
        result = graph.op(name, [value], "float32", axis=graph.axis(value.rank))
    else:
        shape = value.shape if name == "Concat" else narrowed(graph, value.shape)
        other = _real(
            graph, generated_levels(graph, shape, graph.scheme), generated_grid(graph, graph.scheme)
        )
        options = {"axis": graph.axis(value.rank)} if name == "Concat" else {}
        result = graph.op(name, [value, other], "float32", **options)
    graph.op(
        "QuantizeLinear", [result, *(grid if graph.flag("same grid") else grid_over(graph, result.sample))]
    )


@OPERATORS.generator("DequantizeLinear+MatMul", schemes=("float32",))
def _generate_hybrid(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(2, 5))
    weights, grid = generated_weights(graph, (value.shape[-1], graph.size()), 1)
    graph.op("MatMul", [value, _real(graph, weights, grid, 1)])
