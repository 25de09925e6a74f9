"""Float operators between DequantizeLinear and QuantizeLinear, which runtimes fuse into integer kernels."""

from __future__ import annotations

import numpy as np

from ..graph_builder import GraphBuilder, Value
from . import OPERATORS
from .generating import BYTES, image, narrowed
from .linear import filters_for
from .movement import transpose
from .pools import pool
from .quantized import Grid, generated_grid, generated_levels, generated_weights, grid_over
from .unary import activate

_BETWEEN = ("Add", "Mul", "Concat", "Conv", "MatMul", "Gemm", "Transpose", "Softmax")
_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "Sigmoid")
_POOLS = ("MaxPool", "AveragePool", "GlobalAveragePool")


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
