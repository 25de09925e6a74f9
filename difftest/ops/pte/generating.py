"""Types, scalars and layouts, as PyTorch's export gives them to a kernel."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...formats.graph import Array
from ...formats.pte.schema import DTYPES
from ..graph_builder import GraphBuilder, InvalidOperator, Value
from .promotion import Scalar

FLOATS = ("float32", "float16", "bfloat16", "float64")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8")
NUMBERS = (*FLOATS, *INTEGERS)
EVERY = (*NUMBERS, "bool")
TYPE_CODES = {name: code for code, name in DTYPES.items()}
CHANNELS_LAST = (0, 2, 3, 1)


def named(names: str) -> list[str]:
    return [f"aten::{name}" for name in names.split()]


def _category(dtype: str) -> int:
    return 2 if dtype in FLOATS else int(dtype != "bool")


def promoted(*operands: Value | Scalar | None) -> str:
    """Tensors without dimensions, and after them scalars, count only if they are of a higher category."""
    tensors = [item for item in operands if isinstance(item, Value)]
    of_scalars = {bool: "bool", int: "int64", float: "float32"}
    tiers = (
        {item.tensor.dtype for item in tensors if item.rank},
        {item.tensor.dtype for item in tensors if not item.rank},
        {of_scalars[type(item)] for item in operands if isinstance(item, Scalar)},
    )
    return max((_joined(tier) for tier in tiers if tier), key=_category)


def _joined(dtypes: set[str]) -> str:
    floats = dtypes.intersection(FLOATS)
    if len(floats) > 1:
        return "float64" if "float64" in floats else "float32"
    return floats.pop() if floats else np.result_type(*dtypes).name


def floating(dtype: str) -> str:
    return dtype if dtype in FLOATS else "float32"


def other_type(graph: GraphBuilder, among: tuple[str, ...] = EVERY) -> str:
    """Returns the generator's own scheme, or now and then another."""
    return graph.choices.pick(among) if graph.option("mixed types", (False, False, True)) else graph.scheme


def scalar(graph: GraphBuilder, dtype: str = "") -> Scalar:
    """One that the type holds."""
    dtype = dtype or graph.scheme
    if dtype in FLOATS:
        return graph.choices.pick((1.0, 2, 0.0, -1.5, 0.1, 3, -7.25, 1000.0))
    if dtype == "bool":
        return graph.choices.pick((True, False))
    return graph.choices.pick((1, 2, 0, 3, 7, 100) + (-1, -3) * (dtype != "uint8"))


def dim(graph: GraphBuilder, x: Value) -> int:
    """A tensor without dimensions takes 0 and -1."""
    return graph.axis(max(x.rank, 1))


def dims(graph: GraphBuilder, x: Value) -> list[int]:
    """At least one, distinct and in any order."""
    rank = max(x.rank, 1)
    chosen = permutation(graph, rank)[: graph.choices.between(1, rank)]
    return [axis - rank * graph.choices.chance(30) for axis in chosen]


def permutation(graph: GraphBuilder, count: int) -> list[int]:
    rest = list(range(count))
    return [rest.pop(graph.choices.below(len(rest))) for _ in range(count)]


def whole(graph: GraphBuilder, shape: tuple[int, ...], low: int, high: int, dtype: str = "int64") -> Array:
    """From `low` up to, but without, `high`."""
    return np.asarray(np.floor(graph.random(shape, low, high))).astype(dtype)


def image(graph: GraphBuilder, ranks: range = range(4, 5)) -> Value:
    """The operand of a kernel that keeps the layout, which may be channels-last."""
    if 4 not in ranks or not graph.option("channels last", (False, False, True)):
        return graph.take(ranks)
    return channels_last(graph, graph.operand(graph.shape(4, least=2), constant=False))


def channels_last(graph: GraphBuilder, value: Value) -> Value:
    if value.rank != 4 or value.shape[1] == 1 or value.shape[2:] == (1, 1):
        raise InvalidOperator("its strides would not tell its layout")
    return retyped(graph, value, dim_order=CHANNELS_LAST)


def retyped(graph: GraphBuilder, value: Value, **changes: Any) -> Value:
    graph.model.tensors[value.index] = tensor = replace(value.tensor, **changes)
    graph.values[value.index] = Value(value.index, tensor, np.resize(value.sample, tensor.shape))
    return graph.values[value.index]


def keep_layout(graph: GraphBuilder, x: Value, *results: Value) -> None:
    for result in results if x.tensor.dim_order else ():
        channels_last(graph, result)


RANKS = range(6)
BITS = (*INTEGERS, "bool")


def option_per_axis(graph: GraphBuilder, name: str, options: tuple[int, ...], count: int = 2) -> list[int]:
    return [graph.option(f"{name} {axis}", options) for axis in range(count)]


def abridged(graph: GraphBuilder, values: list[int]) -> list[int]:
    """One number may stand for all axes."""
    return values[:1] if len(set(values)) == 1 and graph.choices.chance(20) else values


def planes(graph: GraphBuilder, leading: list[int], spans: list[int]) -> Value:
    shape = [*leading, *(span + graph.choices.pick((0, 1, 2, 3, 6, 13)) for span in spans)]
    x = graph.operand(shape, constant=False)
    may_turn = x.rank == 4 and min(shape[1:]) > 1
    return channels_last(graph, x) if may_turn and graph.option("channels last", (False, False, True)) else x


RANKS_MOVEMENT, WITH_AXES = range(6), range(1, 6)
