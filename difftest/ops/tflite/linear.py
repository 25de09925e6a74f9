"""Convolutions, dense layers and matrix products."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ...formats.storage import is_float
from ...formats.tflite.details import blocks_of
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output
from ..graph_builder import GraphBuilder, Value
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels.convolution import convolution, transposed_convolution
from ..kernels.products import Weights, matmul
from ..kernels.rearranged import rearranged
from ..kernels.windows import Window
from ..rounding import scale_and_zero
from ..schemes import HYBRID, QUANTISED
from ..traits import Trait, matrix_product, weighted_sum
from . import OPERATORS
from .blockwise import block_product, generated_blocks
from .generating import KINDS, WITH_INT4, activation, bias, image, sliding, weights, window
from .integer_layers import Kernel, Layout, accumulators, integer_layer
from .operands import activated


def window_of(call: Call, extents: tuple[int, ...], size: tuple[int, ...]) -> Window:
    strides = (call.option("stride_h"), call.option("stride_w"))
    dilations = (call.option("dilation_h_factor", 1), call.option("dilation_w_factor", 1))
    return _window(extents, size, strides, dilations, call.option("padding", "SAME"))


@lru_cache(maxsize=1024)
def _window(
    extents: tuple[int, ...],
    size: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    padding: str,
) -> Window:
    window = Window(size, strides, dilations, ((0, 0), (0, 0)))
    if padding == "VALID":
        return window
    totals = [
        max((extent - 1) // stride * stride + span - extent, 0)
        for extent, stride, span in zip(extents, strides, window.spans, strict=True)
    ]
    return replace(window, padding=tuple((total // 2, total - total // 2) for total in totals))


def weights_of(call: Call, position: int) -> Weights:
    stored = call.stored(position)
    if not call.is_quantized(position):
        return Weights(stored)
    return Weights(stored, *scale_and_zero(call.tensor(position), stored.ndim))


def is_hybrid(call: Call, data: int = 0, weights: int = 1) -> bool:
    """Integer weights under float activations."""
    if not is_float(call.tensor(data).dtype) or is_float(call.tensor(weights).dtype):
        return False
    if call.tensor(weights).dtype == "uint8":
        raise UnsupportedError(
            "runtimes disagree on whether uint8 weights under float activations are signed"
        )
    if not call.is_quantized(weights):
        raise UndefinedError("its integer weights have no scale")
    return True


def bias_of(call: Call, position: int, data: int = 0, weights: int = 1) -> Array | None:
    """An integer bias is added to the accumulator, so it has that scale whatever the file says."""
    if not call.has(position) or call.stored(position).size == 0:
        return None
    if is_float(call.tensor(position).dtype) or not call.is_quantized(data):
        return call.real(position).reshape(-1)
    if not call.is_quantized(weights):
        raise UndefinedError("its integer weights have no scale")
    first, second = (scale_and_zero(call.tensor(operand), 1)[0] for operand in (data, weights))
    return np.asarray(call.stored(position).reshape(-1) * first * second)


def _layer(call: Call, kernel: Kernel, layout: Layout) -> Exact:
    if not is_float(call.tensor(layout.data).dtype):
        return integer_layer(call, kernel, layout)
    bias, hybrid = bias_of(call, layout.bias, layout.data), is_hybrid(call, layout.data)
    return activated(call, kernel(call.real(layout.data), weights_of(call, 1), bias, hybrid))


@OPERATORS.define("CONV_2D", inputs=values.GROWS, sums=weighted_sum())
def _conv_2d(call: Call) -> Exact:
    window = window_of(call, call.stored(0).shape[1:-1], call.stored(1).shape[1:-1])
    return _layer(call, partial(convolution, window), Layout())


_SCHEMES = ("float32", HYBRID, *QUANTISED)
_DILATIONS = ((1, 1), (1, 1), (2, 2), (1, 3), (2, 1))


def _is_long(graph: GraphBuilder) -> bool:
    return "+" not in graph.generator and graph.option("long sum", (False, False, False, True))


def _dilated_window(graph: GraphBuilder, x: Value) -> tuple[tuple[int, int], dict[str, Any]]:
    size, dilations = window(graph), graph.option("dilations", _DILATIONS)
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, dilations, strict=True)]
    options = {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return size, options | sliding(graph, x.shape[1:3], spans) | activation(graph)


@OPERATORS.generator("CONV_2D", schemes=_SCHEMES)
def conv(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    if _is_long(graph):
        x = graph.operand([1, 3, 3, graph.choices.pick((128, 257))], constant=False)
    x = x or image(graph)
    size, options = _dilated_window(graph, x)
    divisors = [count for count in range(2, 9) if x.shape[3] % count == 0]
    is_grouped = (
        divisors and "+" not in graph.generator and graph.option("grouped", (False, False, False, True))
    )
    groups = graph.choices.pick(divisors) if is_grouped else 1
    units = groups * graph.size(1, 33 // groups)
    factors = weights(graph, [units, *size, x.shape[3] // groups], 0, WITH_INT4)
    return graph.op(name, [x, factors, bias(graph, units, x, factors)], **options)


@OPERATORS.define("DEPTHWISE_CONV_2D", inputs=values.GROWS, sums=weighted_sum())
def _depthwise_conv_2d(call: Call) -> Exact:
    """The shapes decide the depth multiplier: runtimes ignore the option."""
    window = window_of(call, call.stored(0).shape[1:-1], call.stored(1).shape[1:-1])

    def kernel(x: Array, weights: Weights, bias: Array | None, hybrid: bool) -> Exact:
        return convolution(window, x, weights.swapaxes(0, 3), bias, hybrid)

    return _layer(call, kernel, Layout(channel_axis=3, depth_axes=(0, 1, 2)))


@OPERATORS.generator("DEPTHWISE_CONV_2D", schemes=_SCHEMES)
def depthwise(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    x = x or image(graph)
    size, options = _dilated_window(graph, x)
    multiplier = graph.option("multiplier", (1, 1, 2, 3, 8))
    units = x.shape[3] * multiplier
    kinds = ("per-channel",) if graph.scheme == HYBRID else WITH_INT4
    factors = weights(graph, [1, *size, units], 3, kinds)
    return graph.op(
        name, [x, factors, bias(graph, units, x, factors)], depth_multiplier=multiplier, **options
    )


@sizes.rule(0)
def _valid_transpose_conv(use: Use) -> dict[int, Domain]:
    options, weights, shape = use.operator.options, use.shape(1), use.shape(2)
    extents = [shape[0], 0, 0, weights[0]]
    for axis, stride in ((1, options["stride_h"]), (2, options["stride_w"])):
        overhang = max(weights[axis] - stride, 0) if options.get("padding") == "VALID" else 0
        extents[axis] = shape[axis] * stride + overhang
    return {0: sizes.as_promised(use.promised(4), extents, extents)}


@OPERATORS.define("TRANSPOSE_CONV", inputs=_valid_transpose_conv, sums=weighted_sum())
def _transpose_conv(call: Call) -> Exact:
    shape, weights = call.integers(0), call.stored(1)
    if len(shape) != 4 or (shape[0], shape[3]) != (len(call.stored(2)), len(weights)):
        raise UndefinedError(f"the output shape {shape} does not fit the operands")
    extents = (shape[1], shape[2])
    window = window_of(call, extents, weights.shape[1:-1])
    return _layer(call, partial(transposed_convolution, window, extents), Layout(data=2, bias=3))


def _optional_bias(graph: GraphBuilder, count: int, x: Value, factors: Value) -> Value | None:
    return bias(graph, count, x, factors) if graph.option("bias", (True, True, False)) else None


@OPERATORS.generator("TRANSPOSE_CONV", schemes=_SCHEMES)
def transpose_conv(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    x = x or image(graph)
    size, units = window(graph), graph.size(1, 17)
    options = sliding(graph, size, size) | activation(graph)
    extents = []
    # Any size from which the convolution would give that of x.
    for extent, taps, stride in zip(
        x.shape[1:3], size, (options["stride_h"], options["stride_w"]), strict=True
    ):
        spare = graph.choices.below(stride) if graph.flag("uneven") else 0
        is_same = options["padding"] == "SAME"
        extents.append(extent * stride - spare if is_same else (extent - 1) * stride + taps + spare)
    factors = weights(graph, [units, *size, x.shape[3]], 0, KINDS)
    offsets = _optional_bias(graph, units, x, factors)
    shape = np.array([x.shape[0], *extents, units], np.int32)
    return graph.op(name, [shape, factors, x, *filter(None, [offsets])], **options)


@OPERATORS.define(
    "FULLY_CONNECTED",
    inputs=values.GROWS,
    sums=weighted_sum(),
    unwritten=lambda operator, results: {1: True},  # the scratch space of shuffled weights
)
def _fully_connected(call: Call) -> Exact | list[Exact]:
    if call.option("weights_format", "DEFAULT") != "DEFAULT":
        return _shuffled(call)
    units, depth = call.stored(1).shape
    if not depth or call.stored(0).size % depth:
        raise UndefinedError(f"{list(call.stored(0).shape)} does not split into rows of {depth}")
    if blocks_of(call.tensor(1)):
        result = activated(call, block_product(call, call.real(0).reshape(-1, depth), bias_of(call, 2)))
    else:
        result = _layer(call, lambda x, *rest: matmul(x.reshape(-1, depth), *rest), Layout(depth_axes=(1,)))
    if not call.option("keep_num_dims"):
        return result
    with OPERANDS_MUST_FIT:
        return rearranged(result, lambda part: part.reshape(*call.stored(0).shape[:-1], units))


def _shuffled(call: Call) -> list[Exact]:
    """The weights lie in tiles of 4 by 16, with their top bit flipped. The second output is scratch space."""
    stored = call.stored(1)
    if stored.dtype != np.uint8 or stored.ndim != 2 or stored.shape[0] % 4 or stored.shape[1] % 16:
        raise UndefinedError(f"{stored.dtype}{list(stored.shape)} does not split into tiles of 4 by 16 bytes")
    weights = stored.reshape(len(stored) // 4, -1, 4, 16).swapaxes(1, 2).reshape(stored.shape) ^ 0x80
    operator = replace(call.operator, options={**call.operator.options, "weights_format": "DEFAULT"})
    result = _fully_connected(
        replace(call, operator=operator, inputs=[call.inputs[0], weights, *call.inputs[2:]])
    )
    assert isinstance(result, Exact)
    scratch = [Exact(np.zeros(call.output(at).shape), lambda _: np.inf) for at in range(1, call.output_count)]
    return [result, *scratch]


_LONG_DEPTHS = (1024, 1001, 2050, 4099)


@OPERATORS.generator("FULLY_CONNECTED", schemes=_SCHEMES)
def dense(graph: GraphBuilder, name: str, x: Value | None = None, units: int = 0) -> Value:
    is_alone = graph.generator == "FULLY_CONNECTED"
    if is_alone and graph.scheme == HYBRID and graph.option("blockwise", (False, False, False, True)):
        x = graph.operand([graph.size(1, 9), graph.choices.pick((32, 64, 96, 256))], constant=False)
        factors = generated_blocks(graph, units := graph.size(), x.shape[1])
        return graph.op(name, [x, factors, _optional_bias(graph, units, x, factors)], **activation(graph))
    if _is_long(graph):
        x = graph.operand([graph.size(1, 3), graph.choices.pick(_LONG_DEPTHS)], constant=False)
    x = x or graph.take(graph.option("rank", (2, 2, 3, 4, 1)))
    layout = graph.option("layout", ("rows", "rows", "kept", "flattened"))
    depth = x.sample[0].size if layout == "flattened" and x.rank > 2 and not units else x.shape[-1]
    units = units or graph.size(1, 65 if depth < 200 else 9)
    factors = weights(graph, [units, depth], 0, WITH_INT4)
    options = activation(graph) | _input_rounding(graph) | {"keep_num_dims": layout == "kept"}
    return graph.op(name, [x, factors, _optional_bias(graph, units, x, factors)], **options)


def _input_rounding(graph: GraphBuilder) -> dict[str, Any]:
    return {"asymmetric_quantize_inputs": graph.scheme == HYBRID and graph.flag("asymmetric")}


@OPERATORS.define("BATCH_MATMUL", inputs=values.GROWS, sums=matrix_product(transposed="adj_x"))
def _batch_matmul(call: Call) -> Output:
    columns, depth = (-2, -1) if call.option("adj_y") else (-1, -2)
    layout = Layout(channel_axis=columns, depth_axes=(depth,))

    def kernel(x: Array, weights: Weights, bias: Array | None, hybrid: bool) -> Exact:
        rows = x.swapaxes(-1, -2) if call.option("adj_x") else x
        return matmul(rows, weights.swapaxes(columns, -2), bias, hybrid)

    if call.output().dtype == "int32":
        sums, _ = accumulators(call, kernel, layout)  # runtimes ignore any scale of this output
        return Moved(sums.astype(np.int32), np.abs(sums) >= 2**31)
    return _layer(call, kernel, layout)


@OPERATORS.generator("BATCH_MATMUL", schemes=("float32", HYBRID, "qint8", "qint16"))
def batch_matmul(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    adj_x, adj_y = graph.flag("adj_x"), graph.flag("adj_y")
    if _is_long(graph):
        matrix = [graph.size(1, 3), graph.choices.pick(_LONG_DEPTHS)]
        x = graph.operand(matrix[:: -1 if adj_x else 1], constant=False)
    x = x or graph.take(range(2, 6))
    depth = x.shape[-2 if adj_x else -1]
    columns = depth if depth < 200 and graph.flag("square") else graph.size(1, 17)
    batch = {
        "none": [],
        "same": list(x.shape[:-2]),
        "broadcast": [graph.choices.pick((1, size if size > 1 else 2)) for size in x.shape[:-2]],
    }[graph.option("batch", ("none", "same", "broadcast"))]
    shape = [*batch, *([columns, depth] if adj_y else [depth, columns])]
    if graph.scheme != HYBRID and not graph.generator.startswith("DE") and graph.flag("two activations"):
        y = graph.operand(shape)
    else:
        y = weights(graph, shape, -2 if adj_y else -1, ("per-tensor", "per-channel"))
    return graph.op(name, [x, y], adj_x=adj_x, adj_y=adj_y, **_input_rounding(graph))


OPERATORS.declare("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", traits=Trait.BATCHWISE)
