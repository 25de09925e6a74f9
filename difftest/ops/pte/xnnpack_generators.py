"""Generates delegated programs. Nodes that follow each other share one delegate call."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...formats.graph import Quantization, Tensor
from ...formats.pte.terms import COPY, DYNAMIC, LIMITS, Blocks
from ...formats.storage import as_constant
from ..graph_builder import GraphBuilder, Out, Value, like
from ..schemes import HYBRID, stored
from . import OPERATORS
from .xnnpack import BINARY, UNARY
from .xnnpack_fields import ALIGNED_CORNERS, KEEPS_AXES, LEGACY_COORDINATES, TRANSPOSED

_FLOATS = ("float32", "float16")
_ANY = (*_FLOATS, "qint8")
_POSITIVE = ("XNNLog", "XNNSquareRoot", "XNNReciprocalSquareRoot")


def _limits(graph: GraphBuilder) -> dict[str, Any]:
    return {LIMITS: graph.option("limits", ((-math.inf, math.inf), (0.0, math.inf), (0.0, 6.0), (-1.0, 1.0)))}


def _image(graph: GraphBuilder) -> Value:
    return graph.take(
        4, least=3, shape=lambda: [graph.size(1, 2), graph.size(3, 9), graph.size(3, 9), graph.size(1, 33)]
    )


def _pairs(**pairs: Any) -> dict[str, int]:
    return {
        f"{name}_{axis}": size
        for name, pair in pairs.items()
        for axis, size in zip(("height", "width"), pair, strict=True)
    }


def _padding(graph: GraphBuilder, size: list[int]) -> dict[str, int]:
    is_padded, sides = graph.flag("padded"), {"top": 0, "bottom": 0, "left": 1, "right": 1}
    return {f"padding_{side}": graph.choices.below(size[axis]) * is_padded for side, axis in sides.items()}


def _two(graph: GraphBuilder, low: int, high: int) -> list[int]:
    return [graph.choices.between(low, high) for _ in range(2)]


@OPERATORS.generator(*UNARY, "XNNSoftmax", schemes=_FLOATS)
@OPERATORS.generator("XNNSigmoid", "XNNTanh", "XNNHardswish", schemes=("qint8",))
def _generate_unary(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(low=0.1 if name in _POSITIVE else None)])


@OPERATORS.generator("XNNClamp", "XNNLeakyReLU", "XNNELU", schemes=_ANY)
def _generate_activation(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    if name == "XNNClamp":
        graph.op(name, [value], like(value), **_limits(graph))
    else:
        factor = float(np.float32(graph.option("factor", (1.0, 0.1, 2.5))))
        graph.op(name, [value], **{"alpha" if name == "XNNELU" else "negative_slope": factor})


@OPERATORS.generator(*BINARY, schemes=_FLOATS)
@OPERATORS.generator("XNNAdd", "XNNSubtract", "XNNMultiply", schemes=("qint8",))
def _generate_binary(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    if name == "XNNPReLU":
        graph.op(name, [value, graph.operand(value.shape[-1:], constant=True)])
    else:
        other = graph.partner(value, low=0.5 if name == "XNNDiv" else None)
        graph.op(name, [value, other], **({} if "mum" in name else _limits(graph)))


@OPERATORS.generator("XNNConvert", schemes=_ANY)
def _generate_conversion(graph: GraphBuilder, name: str) -> None:
    targets = {"float32": ("qint8", "float16"), "float16": ("float32",), "qint8": ("float32", "qint8")}
    graph.op(name, [graph.take()], graph.option("result", targets[graph.scheme]))


@OPERATORS.generator(
    COPY, "XNNStaticTranspose", "XNNStaticReshape", "XNNStaticSlice", "XNNStaticConstantPad", schemes=_ANY
)
def _generate_movement(graph: GraphBuilder, name: str) -> None:
    value, below = graph.take(), graph.choices.below
    options: dict[str, Any] = {}
    if name == "XNNStaticTranspose":
        rest = list(range(value.rank))
        options = {"num_dims": value.rank, "perm": tuple(rest.pop(below(len(rest))) for _ in value.shape)}
    elif name == "XNNStaticReshape":
        shape = graph.option("shape", ((value.sample.size,), (0, value.shape[-1]), value.shape[::-1]))
        options = {"num_dims": len(shape), "new_shape": shape}
    elif name == "XNNStaticSlice":
        starts = tuple(map(below, value.shape))
        sizes = tuple(1 + below(extent - start) for extent, start in zip(value.shape, starts, strict=True))
        options = {"num_dims": value.rank, "offsets": starts, "sizes": sizes}
    elif name == "XNNStaticConstantPad":
        options = {f"{side}_paddings": tuple(below(3) for _ in value.shape) for side in ("pre", "post")}
        options["padding_value"] = graph.option("filler", (0.0, 0.5))
    graph.op(name, [value], like(value), **options)


@OPERATORS.generator(*(f"XNNConcatenate{count}" for count in range(2, 6)), schemes=_ANY)
def _generate_concatenation(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis, parts = graph.choices.below(value.rank), [value]
    for _ in range(int(name[-1]) - 1):
        shape = (*value.shape[:axis], graph.size(1, 5), *value.shape[axis + 1 :])
        parts.append(
            graph.given(
                stored(graph.random(shape), value.tensor.dtype, value.quantization), value.quantization
            )
        )
    graph.op(name, parts, like(value), axis=axis)


def _packed(graph: GraphBuilder, shape: list[int], dtype: str) -> Value:
    """No other node may take it: the runtime frees a constant that it has packed, whoever else reads it."""
    return graph.values.pop(graph.operand(shape, dtype, constant=True).index)


def _layer(graph: GraphBuilder, x: Value, shape: list[int], axis: int) -> list[Value | None]:
    """Returns the operand, weights that have their channels on that axis, and perhaps a bias."""
    has_bias = graph.flag("bias")
    if graph.scheme in _FLOATS:
        return [x, *(_packed(graph, size, graph.scheme) for size in [shape, [shape[axis]]][: 1 + has_bias])]
    is_per_channel = graph.scheme == HYBRID or graph.flag("per channel")
    scales = (graph.random([shape[axis] if is_per_channel else 1], 0.5, 2) / 127).astype(np.float32)

    def constant(real: np.ndarray[Any, Any], dtype: str, factors: Any, along: int) -> Value:
        grid = Quantization(factors, np.zeros(len(factors), np.int64), along)
        levels = stored(real, dtype, grid).clip(-np.iinfo(dtype).max)
        tensor = Tensor("", dtype, real.shape, None, grid, as_constant(levels, dtype))
        return graph.add(replace(tensor, extras={"per_channel": is_per_channel}), levels)

    operands: list[Value | None] = [x, constant(graph.random(shape, -1, 1), "int8", scales, axis)]
    if has_bias and x.quantization:
        operands.append(constant(graph.random([shape[axis]]), "int32", scales * x.quantization.scales, 0))
    elif has_bias:
        operands.append(_packed(graph, [shape[axis]], "float32"))
    return operands


@OPERATORS.generator("XNNConv2d", "XNNConvTranspose2d", schemes=(*_ANY, HYBRID))
@OPERATORS.generator("XNNDepthwiseConv2d", schemes=_ANY)
def _generate_convolution(graph: GraphBuilder, name: str) -> None:
    x, size, strides = _image(graph), _two(graph, 1, 3), _two(graph, 1, 1 + graph.flag("strided"))
    dilations = _two(graph, 1, 1 + (min(x.shape[1:3]) >= 5 and graph.flag("dilated")))
    is_depthwise, channels = name == "XNNDepthwiseConv2d", x.shape[3]
    groups = channels if is_depthwise else 1 + (channels % 2 == 0 and graph.flag("grouped"))
    each = graph.size(1, 2 if is_depthwise else 17)
    shape = [1, *size, groups * each] if is_depthwise else [groups * each, *size, channels // groups]
    options: dict[str, Any] = _pairs(kernel=size, subsampling=strides, dilation=dilations) | _padding(
        graph, size
    )
    options |= {"groups": groups, "group_input_channels": channels // groups, "group_output_channels": each}
    if name == "XNNConvTranspose2d":
        options |= _pairs(adjustment=map(graph.choices.below, strides))
    options |= _limits(graph) | ({DYNAMIC: 3} if graph.scheme == HYBRID else {})
    graph.op(name, _layer(graph, x, shape, 3 * is_depthwise), **options)


@OPERATORS.generator("XNNFullyConnected", schemes=(*_ANY, HYBRID))
def _generate_fully_connected(graph: GraphBuilder, name: str) -> None:
    bits = graph.option("weights", ("8", "4", "4 in blocks")) if graph.scheme == HYBRID else "8"
    length = 32 if bits == "4 in blocks" else 0
    x = (
        graph.operand([graph.size(1, 9), length * graph.size(1, 4)], constant=False)
        if length
        else graph.take(range(2, 5))
    )
    channels, depth = graph.size(), x.shape[-1]
    operands, options = _layer(graph, x, [channels, depth], 0), _limits(graph)
    if bits != "8":
        scales = graph.random((channels, depth // (length or depth)), 0.01, 0.2).astype(np.float32)
        scales = (scales.view(np.uint32) >> 16 << 16).view(np.float32)  # bfloat16
        packed = np.floor(graph.random((channels, -(-depth // 2)), 0, 256)).astype(np.uint8)
        if depth % 2:  # the exporter pads with the level of zero
            packed[:, -1] = packed[:, -1] & 0x0F | 0x80
        tensor = Tensor("", "uint8", packed.shape, constant=as_constant(packed, "uint8"))
        operands[1] = graph.add(replace(tensor, extras={"blocks": Blocks(depth, scales, length)}), packed)
    graph.op(name, operands, **options, **({DYNAMIC: 1} if graph.scheme == HYBRID else {}))


@OPERATORS.generator("XNNBatchMatrixMultiply", schemes=_FLOATS)
def _generate_batch_matmul(graph: GraphBuilder, name: str) -> None:
    x, flags = graph.take(range(3, 5)), graph.option("flags", (0, TRANSPOSED))
    matrix = (x.shape[-1], graph.size())[:: -1 if flags else 1]
    graph.op(name, [x, graph.operand((*x.shape[:-2], *matrix))], flags=flags)


@OPERATORS.generator("XNNMaxPooling2d", "XNNGlobalAvgPooling2d", "XNNStaticResizeBilinear2D", schemes=_ANY)
@OPERATORS.generator("XNNAvgPooling2d", schemes=_FLOATS)
@OPERATORS.generator("XNNArgMaxPooling2d", schemes=("float32",))
def _generate_pool(graph: GraphBuilder, name: str) -> None:
    x, size = _image(graph), _two(graph, 2, 3)
    if name == "XNNGlobalAvgPooling2d":
        graph.op(name, [x], flags=graph.option("flags", (KEEPS_AXES, 0)))
    elif name == "XNNStaticResizeBilinear2D":
        flags = graph.option("flags", (0, ALIGNED_CORNERS, LEGACY_COORDINATES))
        graph.op(name, [x], like(x), flags=flags, **_pairs(new=_two(graph, 1, 17)))
    elif name == "XNNArgMaxPooling2d":
        graph.emit(name, [x], [like(x), Out("int32")], **_pairs(pooling=size))
    else:
        strides = [graph.choices.between(1, most) for most in size]
        options = _pairs(pooling=size, stride=strides, dilation=(1, 1)) | _padding(graph, size)
        graph.op(name, [x], like(x), **options, **_limits(graph))
