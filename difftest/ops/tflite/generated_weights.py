"""Weights and biases, quantised as the specification asks for the graph's scheme."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...formats.graph import Array, SparseLevel, Sparsity, Tensor
from ...formats.storage import as_constant
from ...formats.tflite.builder import quantized
from ..graph_builder import GraphBuilder, Value
from ..schemes import QUANTISED, stored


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
