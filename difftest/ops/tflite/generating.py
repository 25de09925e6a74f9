"""Types, operands, windows and weights that the generators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...formats.graph import Array, SparseLevel, Sparsity, Tensor
from ...formats.storage import as_constant, integer_range
from ...formats.tflite.builder import quantized
from ..graph_builder import GraphBuilder, Value
from ..inputs.use import Shape
from ..schemes import QUANTISED, stored

FLOATS = ("float32", "float16")
NUMBERS = (*FLOATS, "int32", "int64", *QUANTISED)
ANY_TYPE = (*NUMBERS, "bool")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")


def same_type_operand(graph: GraphBuilder, value: Value, shape: Sequence[int]) -> Value:
    """An operand of the same type and quantisation, as data movement needs."""
    if value.quantization is None:
        return graph.operand(shape)
    dtype = value.tensor.dtype
    return graph.given(graph.random(shape, *integer_range(dtype)).astype(dtype), value.quantization)


def narrowed(graph: GraphBuilder, shape: Shape) -> Shape:
    """A shape that broadcasts to this one."""
    kind = graph.option("narrowing", ("same", "scalar", "last", "ones"))
    if kind == "ones":
        return tuple(1 if graph.choices.chance(50) else size for size in shape)
    return {"same": shape, "scalar": (), "last": shape[-1:]}[kind]


def int32(values: ArrayLike) -> Array:
    return np.asarray(values, np.int32)


def positions(graph: GraphBuilder, values: ArrayLike) -> Array:
    """For operators that take either width."""
    return np.asarray(values, graph.option("index type", ("int32", "int64")))


def some_axes(graph: GraphBuilder, rank: int) -> list[int]:
    """At least one, in order."""
    return sorted({graph.choices.below(rank) for _ in range(graph.choices.between(1, rank))})


KINDS = ("per-channel", "per-tensor", "run-time")


WITH_INT4 = (*KINDS, "int4 per-channel", "int4 per-tensor")


_STRIDES = ((1, 1), (2, 2), (1, 2), (3, 1), (2, 3))
_WINDOWS = ((1, 1), (3, 3), (2, 2), (1, 3), (4, 1), (5, 5), (2, 3))


def image(graph: GraphBuilder) -> Value:
    def shape() -> list[int]:
        height, width = graph.size(1, 9), graph.size(1, 17)
        return [graph.choices.pick((1, 1, 2, 3)), height, width, graph.size(1, 2048 // (height * width))]

    return graph.take(4, fits=lambda value: value.sample.size <= 8192 and value.shape[3] <= 130, shape=shape)


def window(graph: GraphBuilder) -> tuple[int, int]:
    return graph.option("window", _WINDOWS)


def sliding(
    graph: GraphBuilder, extents: Sequence[int], spans: Sequence[int], strided: bool = True
) -> dict[str, Any]:
    fits = all(span <= extent for span, extent in zip(spans, extents, strict=True))
    stride_h, stride_w = graph.option("strides", _STRIDES) if strided else (1, 1)
    padding = graph.option("padding", ("VALID", "SAME")) if fits else "SAME"
    return {"padding": padding, "stride_h": stride_h, "stride_w": stride_w}


def activation(graph: GraphBuilder) -> dict[str, Any]:
    """Runtimes fuse a pattern mostly where it has none."""
    choices = ("NONE",) * 4 * ("+" in graph.generator) + ACTIVATIONS
    return {"fused_activation_function": graph.option("activation", choices)}


def weights(
    graph: GraphBuilder, shape: Sequence[int], channel_axis: int = 0, kinds: Sequence[str] = ("per-tensor",)
) -> Value:
    """Of the kinds, float32 has only `run-time`. A pattern such as DENSIFY+CONV_2D decides their storage."""
    real = graph.random(shape, -1, 1) * graph.choices.pick((1.0, 0.1, 4.0))
    if graph.generator.startswith("DENSIFY"):
        return graph.op("DENSIFY", [_sparse(graph, real)])
    if graph.generator.startswith("DEQUANTIZE"):
        kind = graph.option("stored", ("float16", "per-tensor", "per-channel", "sparse float16"))
        if kind == "sparse float16":
            packed = graph.op("DENSIFY", [_sparse(graph, real, "float16")], "float16")
        elif kind == "float16":
            packed = graph.given(real.astype(np.float16), constant=True)
        else:
            packed = symmetric(graph, real, kind, channel_axis)
        return graph.op("DEQUANTIZE", [packed])
    if graph.scheme == "float32":
        is_constant = (
            "run-time" not in kinds
            or graph.option("weights", ("constant",) * 2 + ("run-time",)) == "constant"
        )
        return graph.given(real.astype(np.float32), constant=is_constant)
    if graph.scheme == "quint8":
        quantization = quantized(np.abs(real).max() / 127, graph.choices.pick((128, 120, 141, 0, 255)))
        return graph.given(stored(real, "uint8", quantization), quantization, constant=True)
    # Inputs take every value of their type, and weights may not be -128.
    kind = graph.option("weights", [kind for kind in kinds if kind != "run-time"])
    return symmetric(graph, real, kind, channel_axis)


def symmetric(graph: GraphBuilder, real: Array, kind: str = "per-tensor", channel_axis: int = 0) -> Value:
    """A constant. The kind is `per-tensor` or `per-channel`, perhaps after `int4` or `int16`."""
    dtype, top = ("int4", 7) if "int4" in kind else ("int16", 32767) if "int16" in kind else ("int8", 127)
    if "per-channel" in kind:
        axis = channel_axis % real.ndim
        others = tuple(other for other in range(real.ndim) if other != axis)
        real = real * np.expand_dims(graph.random([real.shape[axis]], 0.2, 1), others)
        quantization = quantized(np.abs(real).max(others) / top, 0, axis)
    else:
        quantization = quantized(np.abs(real).max() / top)
    return graph.given(stored(real, dtype, quantization), quantization, constant=True, dtype=dtype)


def bias(graph: GraphBuilder, count: int, data: Value, factors: Value, reach: float = 1.0) -> Value:
    """An integer bias has the scale of the products of `data` and `factors`."""
    real = graph.random([count], -reach, reach)
    if graph.scheme not in QUANTISED:
        return graph.given(real.astype(np.float32), constant=True)
    assert data.quantization and factors.quantization
    quantization = quantized(data.quantization.scales * factors.quantization.scales)
    is_wide = graph.scheme == "qint16" and not graph.flag("32-bit bias")
    steps = (real / quantization.scales).clip(-(2**24), 2**24)
    return graph.given(stored(steps, "int64" if is_wide else "int32", None), quantization, constant=True)


def _sparse(graph: GraphBuilder, real: Array, dtype: str = "float32") -> Value:
    """Its last axis is compressed, in blocks of 4 where those fit."""
    block = 4 if real.shape[-1] % 4 == 0 and graph.flag("blocks") else 1
    blocks = real.reshape(-1, real.shape[-1] // block, block).astype(dtype)
    kept = graph.random(blocks.shape[:2], 0, 1) < graph.choices.pick((0.5, 0.15))
    kept[0, 0] = True  # a constant without bytes would be no constant
    segments = np.cumsum([0, *kept.sum(1)], dtype=np.int32)
    compressed = SparseLevel(blocks.shape[1], segments, np.nonzero(kept)[1].astype(np.int32))
    levels = (*map(SparseLevel, real.shape[:-1]), compressed, *[SparseLevel(block)] * (block > 1))
    sparsity = Sparsity(tuple(range(len(levels))), (real.ndim - 1,) * (block > 1), levels)
    tensor = Tensor("", dtype, real.shape, constant=as_constant(blocks[kept], dtype), sparsity=sparsity)
    return graph.add(tensor, (blocks * kept[..., None]).reshape(real.shape))
