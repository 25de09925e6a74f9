"""The models that the faults are looked for in. Each is named `FAMILY.SCHEME`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from difftest.formats.tflite.builder import quantized

from .net import Net, ints

RELU6 = "RELU6"


def arithmetic(net: Net) -> list[int]:
    a, b = net.data(3, 13), net.data(3, 13)
    total = net.layer("ADD", [a, b])
    product = net.layer("MUL", [total, net.data(13)])
    return [net.layer("SUB", [product, a], fused_activation_function="RELU")]


def integers(net: Net) -> list[int]:
    a, b = net.data(4, 9), net.data(4, 9)
    quotient = net.op("FLOOR_DIV", [a, ints(7)])
    return [net.op("ADD", [quotient, net.op("FLOOR_MOD", [b, ints(5)])]), net.op("MAXIMUM", [a, b])]


def curves(net: Net) -> list[int]:
    x = net.data(2, 37)
    squashed = net.op("TANH", [x])
    root = net.op("RSQRT", [net.op("ADD", [net.op("ABS", [x]), np.array([0.5], np.float32)])])
    return [
        net.op("MUL", [net.op("EXP", [squashed]), net.op("LOGISTIC", [x])]),
        net.op("ADD", [net.op("SIN", [x]), root]),
        net.op("GELU", [x]),
        net.op("HARD_SWISH", [net.op("LEAKY_RELU", [x], alpha=0.3)]),
    ]


def convs(net: Net) -> list[int]:
    x = net.conv(net.data(1, 12, 12, 3), 7, fused_activation_function=RELU6)
    x = net.conv(x, 0, dilation_w_factor=2, dilation_h_factor=2)
    x = net.conv(x, 5, stride=2)
    return [net.pool("AVERAGE_POOL_2D", net.pool("MAX_POOL_2D", x, 2, 1), 3, 2)]


def mlp(net: Net) -> list[int]:
    x = net.dense(net.data(4, 33), 33, fused_activation_function="RELU")
    return [net.softmax(net.dense(net.dense(x, 33), 10), beta=0.7)]


def long_dot(net: Net) -> list[int]:
    return [net.dense(net.data(1, 4096), 16)]


def attention(net: Net) -> list[int]:
    x = net.data(8, 16)
    query, key, value = (net.op("RESHAPE", [net.dense(x, 16), ints(2, 8, 8)], [2, 8, 8]) for _ in range(3))
    key = net.op("TRANSPOSE", [key, ints(0, 2, 1)])
    weights = net.softmax(net.layer("BATCH_MATMUL", [query, key]), beta=0.35)
    return [net.layer("BATCH_MATMUL", [weights, value], adj_y=True)]


def long_matmul(net: Net) -> list[int]:
    return [net.layer("BATCH_MATMUL", [net.data(1, 3, 4096), net.data(1, 4096, 4)], [1, 3, 4])]


def reductions(net: Net) -> list[int]:
    x = net.data(3, 5, 19)
    return [
        net.layer("MEAN", [x, ints(1, 2)], [3, 1, 1], keep_dims=True),
        net.layer("SUM", [x, ints(1)], [3, 19]),
        net.op("REDUCE_MAX", [x, ints(2)], [3, 5]),
        net.arg_max(x),
    ]


def decoder(net: Net) -> list[int]:
    x = net.op("PRELU", [net.conv(net.data(1, 5, 5, 3), 4), net.uniform([1, 1, 4], 0.1, 0.5)])
    x = net.op("RESIZE_BILINEAR", [x, ints(9, 9)], [1, 9, 9, 4], align_corners=True)
    x = net.op("PRELU", [net.conv(x, 4), np.array([0.25], np.float32)])
    return [net.op("RESIZE_NEAREST_NEIGHBOR", [x, ints(14, 14)], [1, 14, 14, 4], half_pixel_centers=True)]


def movement(net: Net) -> list[int]:
    x = net.op("CONCATENATION", [net.data(1, 4, 4, 2), net.data(1, 4, 4, 2)], [1, 4, 4, 4], axis=3)
    x = net.pad(net.op("TRANSPOSE", [x, ints(0, 2, 3, 1)]))
    x = net.op("MIRROR_PAD", [x, ints([0, 0], [0, 0], [0, 0], [2, 2])], [1, 6, 6, 8], mode="REFLECT")
    return [net.op("GATHER", [x, ints(5, 0, 2, 3)], [1, 4, 6, 8], axis=1)]


def lstm(net: Net) -> list[int]:
    x, cells = net.data(2, 6, 5), 8
    fed, held = ([net.weights(x, [cells, size]) for _ in range(4)] for size in (5, cells))
    kernels, biases = [pair[0] for pair in fed + held], [pair[1] for pair in fed]
    states = [net.tensor([2, cells], variable=True) for _ in range(2)]
    operands = [x, *kernels, None, None, None, *biases, None, None, *states, None, None, None, None]
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return [net.layer(name, operands, [2, 6, cells], fused_activation_function="TANH", cell_clip=1.5)]


def projecting(net: Net) -> list[int]:
    """An LSTM with peepholes and a projection."""
    x, cells, width = net.data(2, 6, 5), 8, 6
    fed, held = ([net.weights(x, [cells, size]) for _ in range(4)] for size in (5, width))
    kernels, biases = [pair[0] for pair in fed + held], [pair[1] for pair in fed]
    peepholes = [net.weights(x, [cells], gain=0.5)[0] for _ in range(3)]
    states = [net.tensor([2, size], variable=True) for size in (width, cells)]
    operands = [x, *kernels, *peepholes, *biases, *net.weights(x, [width, cells]), *states, *[None] * 4]
    name = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return [net.layer(name, operands, [2, 6, width], fused_activation_function="TANH", proj_clip=0.5)]


def svdf(net: Net) -> list[int]:
    x, units, rank, memory = net.data(2, 12), 6, 2, 4
    features, taps = (net.weights(x, [units * rank, size])[0] for size in (12, memory))
    state = net.tensor([2, units * rank * memory], variable=True)
    return [net.layer("SVDF", [x, features, taps, net.uniform([units]), state], [2, units], rank=rank)]


def pointwise(net: Net) -> list[int]:
    return [net.conv(net.conv(net.data(1, 6, 6, 8), 12, 1, fused_activation_function="RELU"), 8, 1)]


def loop(net: Net) -> list[int]:
    condition, body = net.subgraph("condition"), net.subgraph("body")
    count, _ = condition.input([], "int32"), condition.input([1, 8])
    condition.output(condition.op("LESS", [count, np.array(4, np.int32)], [], "bool"))
    count, state = body.input([], "int32"), body.input([1, 8])
    state = body.op("FULLY_CONNECTED", [state, net.uniform([8, 8], -0.5, 0.5), net.uniform([8])])
    body.output(body.op("ADD", [count, np.array(1, np.int32)]), body.op("TANH", [state]))
    results = [net.tensor([], "int32"), net.tensor([1, 8])]
    callees: dict[str, Any] = {"cond_subgraph_index": condition.index, "body_subgraph_index": body.index}
    net.operator(
        "WHILE", [np.array(0, np.int32), net.data(1, 8)], results, op_version=1, intermediates=(), **callees
    )
    return results[1:]


def fusable(net: Net) -> list[int]:
    x = net.conv(net.pad(net.data(1, 8, 8, 3)), 6, padding="VALID")
    if net.scheme == "float32":
        x = net.op("MUL", [x, net.uniform([6], 0.5, 2)])
    x = net.pool("MAX_POOL_2D", net.pad(x), 3, 2, "VALID")
    x = net.op("RELU6", [net.layer("ADD", [x, net.conv(x, 0)])])
    return [net.conv(x, 4, 1)]


def branches(net: Net) -> list[int]:
    x = net.dense(net.data(2, 12), 12)
    return [net.dense(net.op("ADD", [net.dense(net.op("TANH", [x]), 12), x]), 5)]


def _features(net: Net) -> int:
    """Four inverted residual blocks, and logits so large that a softmax saturates."""
    x = net.conv(net.data(1, 24, 24, 3), 8, stride=2, fused_activation_function=RELU6)
    for stride in (1, 2, 1, 1):
        y = net.conv(x, 24, 1, fused_activation_function=RELU6)
        y = net.conv(net.conv(y, 0, stride=stride, fused_activation_function=RELU6), 8, 1)
        x = net.layer("ADD", [x, y]) if stride == 1 else y
    return net.dense(net.layer("MEAN", [x, ints(1, 2)], [1, 8]), 10, gain=40)


def saturated(net: Net) -> list[int]:
    return [net.softmax(_features(net))]


def classifier(net: Net) -> list[int]:
    return [net.arg_max(_features(net))]


def steps(net: Net) -> list[int]:
    """Step functions after inexact operators. Some inputs lie right at a step."""
    x = net.dense(net.data(8, 64), 64)
    curved = net.op("MUL", [net.op("TANH", [x]), np.array([4], np.float32)])
    sums = net.op("SUM", [net.softmax(x), ints(1)], [8])
    coarse = net.op("QUANTIZE", [net.op("LOGISTIC", [x])], None, "int8", quantized(1 / 255, -128))
    return [
        net.op("FLOOR", [x]),
        net.op("FLOOR", [curved]),
        net.op("ROUND", [curved]),
        net.arg_max(curved),
        net.op("GREATER_EQUAL", [sums, np.array([1], np.float32)], None, "bool"),
        net.op("DEQUANTIZE", [coarse], None, "float32"),
    ]


def quantiser(net: Net) -> list[int]:
    x = net.op("QUANTIZE", [net.dense(net.data(8, 16), 32)], None, "int8", quantized(0.05, 3))
    return [net.op("DEQUANTIZE", [x], None, "float32")]


def ranking(net: Net) -> list[int]:
    """Step functions after quantised operators, where one step decides."""
    x = net.data(16, 32)
    a, b = net.dense(x, 32), net.dense(x, 32)
    return [net.arg_max(a), net.op("GREATER", [a, b], None, "bool"), net.softmax(b, beta=8.0)]


_FAMILIES: tuple[Callable[[Net], list[int]], ...] = (
    *(arithmetic, integers, curves, convs, mlp, long_dot, attention, long_matmul, reductions, decoder),
    *(movement, lstm, loop, fusable, branches, saturated, classifier, steps, quantiser, ranking),
    *(projecting, svdf, pointwise),
)


def build(name: str) -> Net:
    family, scheme = name.split(".")
    net = Net(scheme)
    net.output(*{make.__name__: make for make in _FAMILIES}[family](net))
    return net
