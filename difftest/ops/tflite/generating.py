"""Operands that the format ties to another tensor, and lists of positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...formats.graph import Array
from ...formats.storage import integer_range
from ..graph_builder import GraphBuilder, Value
from ..inputs.use import Shape
from ..schemes import QUANTISED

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
