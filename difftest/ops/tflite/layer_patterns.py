"""Layers with the neighbours that runtimes fold into them, or that strain a memory plan."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..graph_builder import GraphBuilder, Value, like
from . import OPERATORS
from .generating import activation, bias, image, weights
from .images import pool
from .linear import batch_matmul, conv, dense, depthwise, transpose_conv

_SCHEMES = ("float32", "qint8")
_LAYERS: dict[str, Callable[[GraphBuilder, str, Value | None], Value]] = {
    "CONV_2D": conv,
    "DEPTHWISE_CONV_2D": depthwise,
    "TRANSPOSE_CONV": transpose_conv,
    "FULLY_CONNECTED": dense,
    "BATCH_MATMUL": batch_matmul,
    "AVERAGE_POOL_2D": pool,
    "MAX_POOL_2D": pool,
}


_USUAL = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _layer(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    return _LAYERS[name](graph, name, x)


@OPERATORS.generator(*(f"DENSIFY+{name}" for name in _USUAL), schemes=("float32",))
@OPERATORS.generator(
    *(f"DEQUANTIZE+{name}" for name in (*_USUAL, "TRANSPOSE_CONV", "BATCH_MATMUL")), schemes=("float32",)
)
def _generate_with_packed_weights(graph: GraphBuilder, name: str) -> None:
    _layer(graph, name.split("+")[1])


@OPERATORS.generator(
    "PAD+CONV_2D", "PAD+DEPTHWISE_CONV_2D", "PAD+AVERAGE_POOL_2D", "PAD+MAX_POOL_2D", schemes=_SCHEMES
)
def _generate_padded(graph: GraphBuilder, name: str) -> None:
    x = image(graph)
    sides = [[graph.choices.pick((1, 0, 2)) for _ in range(2)] for _ in range(2)]
    channels = [0, graph.option("padded channels", (0, 0, 0, 1))]
    padded = graph.op("PAD", [x, np.array([[0, 0], *sides, channels], np.int32)], like(x))
    _layer(graph, name.split("+")[1], padded)


@OPERATORS.generator(*(f"{name}+{after}" for name in _USUAL for after in ("MUL", "ADD")), schemes=_SCHEMES)
@OPERATORS.generator("TRANSPOSE_CONV+ADD", "BATCH_MATMUL+ADD", "BATCH_MATMUL+MUL", schemes=("float32",))
def _generate_scaled_or_shifted(graph: GraphBuilder, name: str) -> None:
    first, second = name.split("+")
    y = _layer(graph, first)
    kind = graph.option("operand", ("channels", "channels", "scalar", "any"))
    shape = y.shape[-1:] if kind == "channels" else ()
    other = graph.partner(y) if kind == "any" else graph.operand(shape, constant=True)
    graph.op(second, [y, other][:: graph.option("order", (1, 1, -1))], **activation(graph))


@OPERATORS.generator(
    "CONV_2D+RELU6", "DEPTHWISE_CONV_2D+RELU", "FULLY_CONNECTED+RELU_N1_TO_1", schemes=_SCHEMES
)
@OPERATORS.generator("MAX_POOL_2D+RELU", "CONV_2D+HARD_SWISH", "FULLY_CONNECTED+GELU", schemes=("float32",))
def _generate_activated(graph: GraphBuilder, name: str) -> None:
    first, second = name.split("+")
    graph.op(second, [_layer(graph, first)])


@OPERATORS.generator("TRANSPOSE+BATCH_MATMUL", schemes=_SCHEMES)
def _generate_transposed(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(2, 5), least=2)
    order, axis = list(range(x.rank)), -3 if x.rank > 2 and graph.flag("heads") else -1
    order[-2], order[axis] = order[axis], order[-2]
    _layer(graph, "BATCH_MATMUL", graph.op("TRANSPOSE", [x, np.array(order, np.int32)], like(x)))


@OPERATORS.generator("FULLY_CONNECTED+FULLY_CONNECTED", schemes=(*_SCHEMES, "hybrid"))
def _generate_shared_weights(graph: GraphBuilder, name: str) -> None:
    """Weights of one shape, or the very same, which a cache of packed weights must tell apart."""
    x = graph.take(2, fits=lambda value: value.shape[1] <= 65)
    shape = [x.shape[1]] * 2
    factors = weights(graph, shape)
    y = graph.op("FULLY_CONNECTED", [x, factors, bias(graph, shape[0], x, factors)], **activation(graph))
    factors = factors if graph.option("shared", (False, False, True)) else weights(graph, shape)
    x = x if graph.flag("side by side") else y
    graph.op("FULLY_CONNECTED", [x, factors, bias(graph, shape[0], x, factors)], **activation(graph))


@OPERATORS.generator("CONV_2D+CONV_2D+DEPTHWISE_CONV_2D+ADD", schemes=_SCHEMES)
def _generate_residual(graph: GraphBuilder, name: str) -> None:
    """The shortcut must outlive two layers."""
    y = shortcut = _layer(graph, "CONV_2D")
    units = shortcut.shape[3]
    for layer, shape, axis in (
        ("CONV_2D", [units, 1, 1, units], 0),
        ("DEPTHWISE_CONV_2D", [1, 3, 3, units], 3),
    ):
        factors = weights(graph, shape, axis, ("per-channel",))
        y = graph.op(layer, [y, factors, bias(graph, units, y, factors)], padding="SAME", **activation(graph))
    graph.op("ADD", [y, shortcut][:: graph.option("order", (1, -1))], **activation(graph))
