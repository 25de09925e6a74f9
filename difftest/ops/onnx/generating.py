"""Types, lists of positions and operands that the generators share."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...formats.graph import Array
from ..graph_builder import GraphBuilder, Value
from ..inputs.use import Shape

FLOATS = ("float32", "float16", "float64")
WIDE = ("int32", "int64")
BYTES = ("int8", "uint8")
INTEGERS = (*WIDE, *BYTES, "int16")
SIGNED = (*WIDE, "int8", "int16")
NUMBERS = (*FLOATS, *INTEGERS)
ANY_TYPE = (*FLOATS, *WIDE, *BYTES, "bool")


def int64(values: ArrayLike) -> Array:
    return np.asarray(values, np.int64)


def number(graph: GraphBuilder, value: ArrayLike) -> Array:
    return np.asarray(value, graph.scheme)


def stated(graph: GraphBuilder, **choices: tuple[Any, ...]) -> dict[str, Any]:
    """Attributes, each left to its default or given one of its choices."""
    chosen = {name: graph.option(name, (None, *values)) for name, values in choices.items()}
    return {name: value for name, value in chosen.items() if value is not None}


def narrowed(graph: GraphBuilder, shape: Shape) -> Shape:
    """A shape that broadcasts to this one."""
    kind = graph.option("narrowing", ("same", "scalar", "last", "ones"))
    if kind == "ones":
        return tuple(1 if graph.choices.chance(50) else size for size in shape)
    return {"same": shape, "scalar": (), "last": shape[-1:]}[kind]


def permutation(graph: GraphBuilder, count: int) -> list[int]:
    rest = list(range(count))
    return [rest.pop(graph.choices.below(len(rest))) for _ in range(count)]


def some_axes(graph: GraphBuilder, rank: int) -> list[int]:
    """At least one, in any order, and perhaps counted from the end."""
    shift = rank * graph.flag("negative axes")
    return [axis - shift for axis in permutation(graph, rank)[: graph.choices.between(1, rank)]]


def with_axes(
    graph: GraphBuilder, name: str, value: Value, axes: list[int], since: int, **options: Any
) -> Value:
    """The axes are an operand from that opset on, and an attribute before."""
    if not axes:
        return graph.op(name, [value], **options)
    if graph.opset >= since:
        return graph.op(name, [value, int64(axes)], **options)
    return graph.op(name, [value], axes=axes, **options)


def either_order(graph: GraphBuilder, first: Value, second: Value) -> list[Value]:
    return [first, second][:: graph.option("order", (1, -1))]


RANKS = range(6)


def image(graph: GraphBuilder, ranks: tuple[int, ...] = (4, 3, 5)) -> Value:
    """Of [batch, channels, *spatial]."""
    rank = graph.option("image rank", ranks)
    most = {3: 33, 4: 9, 5: 4}[rank]
    return graph.take(
        rank,
        shape=lambda: [graph.size(1, 2), graph.size(1, 33), *(graph.size(1, most) for _ in range(2, rank))],
    )


def window(graph: GraphBuilder, value: Value, dilates: bool = True) -> dict[str, Any]:
    """The attributes of one that fits. Its padding is narrower than itself."""
    extents, mode = value.shape[2:], graph.option("auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    step = 2 if dilates and graph.flag("dilated") else 1
    dilations = [graph.choices.between(1, step) for _ in extents]
    widest = graph.option("widest", (3, 1, 5))
    size = [
        graph.choices.between(1, min(widest, (extent - 1) // dilation + 1))
        for extent, dilation in zip(extents, dilations, strict=True)
    ]
    options: dict[str, Any] = {"kernel_shape": size} | ({"dilations": dilations} if step > 1 else {})
    if graph.flag("strided"):
        # ONNX does not say where windows start if SAME would have to crop two elements.
        options["strides"] = [graph.choices.between(1, 2 if "SAME" in mode and n == 1 else 3) for n in size]
    if mode != "NOTSET":
        options["auto_pad"] = mode
    elif graph.flag("padded"):
        options["pads"] = [graph.choices.below(length) for length in size * 2]
    return options
