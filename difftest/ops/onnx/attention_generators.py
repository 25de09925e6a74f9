"""Generates the operators of attention.py."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph_builder import GraphBuilder, Value
from . import OPERATORS
from .generating import stated
from .quantized import generated_grid, generated_levels

_SCHEMES = ("float32", "float16")
_POSITIONS = 32


def _sizes(graph: GraphBuilder) -> tuple[int, int, int, int]:
    """Returns a batch, heads, tokens and features."""
    return graph.size(1, 3), graph.size(1, 4), graph.size(1, 9), graph.choices.pick((16, 8, 32, 64))


def _input(graph: GraphBuilder, *shape: int) -> Value:
    return graph.operand(shape, constant=False)


def _whole(graph: GraphBuilder, shape: tuple[int, ...], low: int, high: int, dtype: str) -> Value:
    return graph.given(np.floor(graph.random(shape, low, high + 1)).astype(dtype))


def _angles(graph: GraphBuilder, pairs: int) -> list[Value]:
    turns = graph.random((_POSITIONS, pairs), -3, 3)
    return [graph.given(function(turns).astype(graph.scheme), constant=True) for function in (np.cos, np.sin)]


@OPERATORS.generator("Attention", schemes=_SCHEMES, least_opset=23)
def _generate_attention(graph: GraphBuilder, name: str) -> None:
    (batch, shared, queries, width), keys = _sizes(graph), graph.size(1, 9)
    heads, past = shared * graph.option("groups", (1, 2)), graph.size(1, 9) * graph.flag("past")
    options = stated(graph, is_causal=(1,), scale=(0.3,), softcap=(2.0,))
    shapes: list[tuple[int, ...]] = [(batch, heads, queries, width), *[(batch, shared, keys, width)] * 2]
    if graph.flag("flat"):
        shapes = [(batch, tokens, count * width) for _, count, tokens, _ in shapes]
        options |= {"q_num_heads": heads, "kv_num_heads": shared}
    operands: list[Any] = [*(_input(graph, *shape) for shape in shapes), None]
    if kind := graph.option("mask", ("", "bool", graph.scheme)):
        leading = graph.option("mask axes", ((), (batch, 1), (batch, heads)))
        operands[3] = graph.operand((*leading, queries, past + keys), kind)
    operands += [_input(graph, batch, shared, past, width) for _ in range(2 * bool(past))]
    graph.emit(name, operands, [""] * (3 if past else 1), **options)


@OPERATORS.generator("RotaryEmbedding", schemes=_SCHEMES, least_opset=23)
@OPERATORS.generator("com.microsoft.RotaryEmbedding", schemes=_SCHEMES)
def _generate_rotary_embedding(graph: GraphBuilder, name: str) -> None:
    batch, heads, tokens, width = _sizes(graph)
    x = _input(
        graph, *((batch, tokens, heads * width) if graph.flag("flat") else (batch, heads, tokens, width))
    )
    options = stated(graph, interleaved=(1,), rotary_embedding_dim=(width // 2,)) | {"num_heads": heads}
    angles = _angles(graph, options.get("rotary_embedding_dim", width) // 2)
    is_offset = "." in name and graph.flag("offset")
    positions = _whole(graph, (1,) if is_offset else (batch, tokens), 0, _POSITIONS - tokens, "int64")
    graph.op(name, [x, positions, *angles] if "." in name else [x, *angles, positions], **options)


def _mask(graph: GraphBuilder, batch: int, keys: int) -> Value | None:
    kind = graph.option("mask", ("none", "lengths", "keys"))
    if kind == "lengths":
        return graph.given(np.floor(graph.random((batch,), 1, keys + 1)).astype(np.int32), constant=True)
    return _whole(graph, (batch, keys), 0, 1, "int32") if kind == "keys" else None


@OPERATORS.generator("com.microsoft.Attention", "com.microsoft.QAttention", schemes=("float32",))
def _generate_self_attention(graph: GraphBuilder, name: str) -> None:
    (batch, heads, tokens, width), depth = _sizes(graph), graph.size(1, 33)
    past = graph.size(1, 9) * graph.flag("past")
    cache = _input(graph, 2, batch, heads, past, width) if past else None
    bias, mask = graph.operand([3 * heads * width], constant=True), _mask(graph, batch, past + tokens)
    if name.endswith("QAttention"):
        kind = graph.option("weight type", ("uint8", "int8"))
        x = generated_levels(graph, (batch, tokens, depth), "uint8", False)
        weights = generated_levels(graph, (depth, *bias.shape), kind, True)
        grids = (
            generated_grid(graph, "uint8"),
            generated_grid(graph, kind, bias.shape * graph.flag("per column")),
        )
        operands = [
            x,
            weights,
            bias,
            *(grid.scale / 4 for grid in grids),
            mask,
            *(grid.zero for grid in grids),
            cache,
        ]
    else:
        weights = graph.operand([depth, *bias.shape], low=-0.3, high=0.3)
        operands = [_input(graph, batch, tokens, depth), weights, bias, mask, cache]
    options = stated(graph, unidirectional=(1,), scale=(0.3,))
    graph.emit(name, operands, [""] * (2 if past else 1), num_heads=heads, **options)


@OPERATORS.generator("com.microsoft.MultiHeadAttention", schemes=("float32",))
def _generate_multi_head_attention(graph: GraphBuilder, name: str) -> None:
    (batch, heads, queries, width), options = _sizes(graph), stated(graph, unidirectional=(1,), scale=(0.3,))
    past = graph.size(1, 9) * graph.flag("past")
    keys = graph.size(1, 9) if graph.flag("cross") else queries
    operands: list[Any] = [_input(graph, batch, tokens, heads * width) for tokens in (queries, keys, keys)]
    operands.append(graph.operand([3 * heads * width], constant=True) if graph.flag("bias") else None)
    operands.append(_mask(graph, batch, past + keys))
    operands.append(graph.operand([1, heads, queries, past + keys]) if graph.flag("score bias") else None)
    operands += [_input(graph, batch, heads, past, width) for _ in range(2 * bool(past))]
    graph.emit(name, operands, [""] * (3 if past else 1), num_heads=heads, **options)


@OPERATORS.generator("com.microsoft.GroupQueryAttention", schemes=_SCHEMES)
def _generate_group_query_attention(graph: GraphBuilder, name: str) -> None:
    (batch, shared, tokens, width), past = _sizes(graph), graph.size(1, 9) * graph.flag("past")
    heads, width = shared * graph.option("groups", (1, 2, 3)), max(width, 16)
    batch = 1 if past and tokens > 1 else batch
    counts = [heads + 2 * shared, 0, 0] if graph.flag("packed") else [heads, shared, shared]
    operands: list[Any] = [_input(graph, batch, tokens, count * width) if count else None for count in counts]
    operands += [_input(graph, batch, shared, past, width) if past else None for _ in range(2)]
    total = past + tokens
    operands += [np.full(batch, total - 1, np.int32), np.array(total, np.int32)]
    options = stated(
        graph, scale=(0.3,), softcap=(2.0,), local_window_size=(3,), do_rotary=(1,), smooth_softmax=(1,)
    )
    if "do_rotary" in options:
        operands += _angles(graph, width // 2)
        options |= stated(graph, rotary_interleaved=(1,))
        if graph.flag("positions"):
            operands.append(_whole(graph, (batch, tokens), 0, _POSITIONS - tokens, "int64"))
    graph.emit(name, operands, [""] * 3, num_heads=heads, kv_num_heads=shared, **options)
