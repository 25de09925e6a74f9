"""Operators that read or write elements by position."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.storage import is_float
from ...formats.tflite.details import blocks_of
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output
from ..graph_builder import GraphBuilder, Out, like
from ..inputs import flows, sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Shape, Use
from ..kernels import conversion, indexing
from ..rounding import scale_and_zero
from ..schemes import HYBRID
from ..traits import Trait
from . import OPERATORS
from .blockwise import block_rows, generated_blocks
from .generating import ANY_TYPE, WITH_INT4, int32, narrowed, positions, same_type_operand, symmetric
from .operands import KEEPS_TYPE, axis_within, like_result, scalar


@sizes.rule(1, 2)
def _valid_slice(use: Use) -> dict[int, Domain]:
    shape, promised = np.array(use.shape(0)), np.array(use.promised(len(use.shape(0))))
    begin, size = use.constant(1), use.constant(2)
    if size is None:
        room = (shape + 1) // 2 if begin is None else shape - begin
        return {
            1: sizes.between(0, shape - np.where(promised < 0, room, promised)),
            2: sizes.as_promised(promised.tolist(), 1, room),
        }
    to_the_end = (size < 0) & (promised >= 0)
    latest = shape - np.where(size < 0, np.where(to_the_end, promised, 1), size)
    return {1: sizes.between(np.where(to_the_end, latest, 0), latest)}


@OPERATORS.define("SLICE", inputs=flows.TRACED | _valid_slice, objection=KEEPS_TYPE)
def _slice(call: Call) -> Moved:
    return indexing.window(call.stored(0), call.integers(1), call.integers(2))


def _window(graph: GraphBuilder, shape: Shape) -> tuple[list[int], list[int]]:
    begins = [graph.choices.below(size) for size in shape]
    return begins, [graph.choices.between(1, size - begin) for size, begin in zip(shape, begins, strict=True)]


@OPERATORS.generator("SLICE", schemes=ANY_TYPE)
def _generate_slice(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    begins, sizes = _window(graph, value.shape)
    if graph.flag("to the end"):
        sizes[graph.choices.below(value.rank)] = -1
    graph.op(name, [value, *positions(graph, [begins, sizes])], like(value))


@sizes.rule(1, 2, 3)
def _valid_strided_slice(use: Use) -> dict[int, Domain]:
    shape, count, options = use.shape(0), use.shape(1)[0], use.operator.options
    begins, ends, strides = use.numbers(1), use.numbers(2), use.numbers(3) or [1] * count
    dropped = [bool(options.get("shrink_axis_mask", 0) >> axis & 1) for axis in range(count)]
    promised = iter(use.promised(len(shape) - sum(dropped)))
    begin_ranges, end_ranges = [], []
    for axis, (size, stride) in enumerate(zip(shape, strides, strict=False)):
        length = -1 if dropped[axis] else next(promised)
        if dropped[axis]:
            first, last = (0, size - 1), (1, size)
        elif length < 0 or stride < 0:
            halves = (0, (size - 1) // 2), ((size + 1) // 2, size)
            first, last = halves if stride > 0 else ((size // 2, size - 1), (0, max(size // 2 - 1, 0)))
        else:
            span = (length - 1) * stride + 1
            end = size if ends is None or options.get("end_mask", 0) >> axis & 1 else ends[axis]
            begin = (end + size if end < 0 else min(end, size)) - span
            if options.get("begin_mask", 0) >> axis & 1:
                begin = 0
            elif begins is not None:
                begin = begins[axis] % size
            first, last = (begin, begin), (begin + span, begin + span)
        begin_ranges.append(first)
        end_ranges.append(last)
    return {
        1: sizes.between(*np.transpose(begin_ranges)),
        2: sizes.between(*np.transpose(end_ranges)),
        3: sizes.between(1, 1),
    }


@OPERATORS.define("STRIDED_SLICE", inputs=flows.TRACED | _valid_strided_slice, objection=KEEPS_TYPE)
def _strided_slice(call: Call) -> Moved:
    def flagged(mask: str, position: int) -> bool:
        return bool(call.option(mask) >> position & 1)

    key: list[slice | int | EllipsisType | None] = []
    limits = zip(call.integers(1), call.integers(2), call.integers(3), strict=True)
    for position, (begin, end, stride) in enumerate(limits):
        if flagged("ellipsis_mask", position):
            key.append(...)
        elif flagged("new_axis_mask", position):
            key.append(None)
        elif flagged("shrink_axis_mask", position):
            if stride <= 0:
                raise UndefinedError(f"an axis is dropped with a stride of {stride}")
            key.append(0 if flagged("begin_mask", position) else begin)
        else:
            stop = begin + end if call.option("offset") else end
            key.append(
                slice(
                    None if flagged("begin_mask", position) else begin,
                    None if flagged("end_mask", position) else stop,
                    stride,
                )
            )
    with OPERANDS_MUST_FIT:
        return Moved(np.asarray(call.stored(0)[tuple(key)]))


@OPERATORS.generator("STRIDED_SLICE", schemes=ANY_TYPE)
def _generate_strided_slice(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    extra = graph.option("mask", ("", "begin", "end", "shrink_axis", "ellipsis", "new_axis"))
    strides = graph.option("strides", ((1,), (1, 2, 3), (1, -1, -2)))
    marked, from_end = graph.choices.below(value.rank), graph.flag("negative limits")
    limits: list[tuple[int, int, int]] = []
    masks = Counter[str]()
    for axis, (size, first, count) in enumerate(zip(value.shape, *_window(graph, value.shape), strict=True)):
        if extra and (
            axis == marked or (extra in ("begin", "end", "shrink_axis") and graph.choices.chance(40))
        ):
            masks[f"{extra}_mask"] |= 1 << len(limits)
            if extra == "shrink_axis":
                limits.append((first - size * from_end, first - size * from_end + 1, 1))
                continue
            if extra in ("ellipsis", "new_axis"):
                limits.append((0, 0, 1))
            if extra == "ellipsis":
                continue
        stride = graph.choices.pick(strides)
        begin, end = (first, first + count) if stride > 0 else (first + count - 1, first - 1)
        end -= size * (end < 0 or (from_end and end < size))
        limits.append((begin - size * from_end, end, stride))
    graph.op(name, [value, *map(int32, zip(*limits, strict=True))], like(value), **masks)


@sizes.rule(2, indices=True)
def _valid_dynamic_update_slice(use: Use) -> dict[int, Domain]:
    return {2: sizes.between(0, np.subtract(use.shape(0), use.shape(1)))}


@OPERATORS.define("DYNAMIC_UPDATE_SLICE", traits=Trait.INDEXES, inputs=_valid_dynamic_update_slice)
def _dynamic_update_slice(call: Call) -> Moved:
    return indexing.update_window(call.stored(0), call.stored(1), call.integers(2))


@OPERATORS.generator("DYNAMIC_UPDATE_SLICE", schemes=ANY_TYPE)
def _generate_dynamic_update_slice(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    begins, sizes = _window(graph, value.shape)
    shift = graph.option("clamped start", (0, 3, -3))
    starts = graph.given(positions(graph, np.add(begins, shift)))
    graph.op(name, [value, same_type_operand(graph, value, sizes), starts], like(value))


@sizes.rule(1, indices=True)
def _valid_gather(use: Use) -> dict[int, Domain]:
    return {1: sizes.between(0, use.shape(0)[use.operator.options.get("axis", 0)] - 1)}


@OPERATORS.define("GATHER", traits=Trait.INDEXES, inputs=flows.TRACED | _valid_gather, objection=KEEPS_TYPE)
def _gather(call: Call) -> Moved:
    x, indices, batch_axes = call.stored(0), call.stored(1), call.option("batch_dims")
    axis = axis_within(call.option("axis"), x.ndim)
    return indexing.gather(x, indices, axis, batch_axes + indices.ndim if batch_axes < 0 else batch_axes)


def _few(graph: GraphBuilder, ranks: Sequence[int]) -> Shape:
    return tuple(graph.size(1, 4) for _ in range(graph.option("index rank", ranks)))


@OPERATORS.generator("GATHER", schemes=ANY_TYPE)
def _generate_gather(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank)
    batch = min(graph.option("batch axes", (0, 0, 1, 2)), axis % value.rank)
    indices = graph.random((*value.shape[:batch], *_few(graph, (1, 0, 2))), 0, value.shape[axis])
    graph.op(name, [value, graph.given(positions(graph, indices))], like(value), axis=axis, batch_dims=batch)


@OPERATORS.define(
    "GATHER_ND", traits=Trait.INDEXES, inputs=flows.MOVES | sizes.gathered_slices, objection=KEEPS_TYPE
)
def _gather_nd(call: Call) -> Moved:
    return indexing.gather_nd(call.stored(0), call.stored(1))


def _coordinates(graph: GraphBuilder, batch: Shape, sizes: Shape) -> Array:
    return np.asarray(graph.random((*batch, len(sizes)), 0, 1) * sizes, np.int32)


@OPERATORS.generator("GATHER_ND", schemes=ANY_TYPE)
def _generate_gather_nd(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    indices = _coordinates(graph, _few(graph, (1, 0, 2)), value.shape[: graph.choices.between(1, value.rank)])
    graph.op(name, [value, graph.given(positions(graph, indices))], like(value))


@sizes.rule(0, indices=True)
def _valid_embedding_lookup(use: Use) -> dict[int, Domain]:
    return {0: sizes.between(0, use.shape(1)[0] - 1)}


@OPERATORS.define("EMBEDDING_LOOKUP", traits=Trait.INDEXES, inputs=flows.moves(1) | _valid_embedding_lookup)
def _embedding_lookup(call: Call) -> Output:
    if blocks_of(call.tensor(1)):
        return block_rows(call)
    table, indices = call.stored(1), call.stored(0)
    rows = indexing.gather(table, indices, 0)
    if not (call.is_quantized(1) and is_float(call.output().dtype)):
        return rows
    # Only the rows that are asked for are dequantised, since tables are large.
    scale, zero = (
        indexing.gather(np.broadcast_to(part, (len(table), *part.shape[1:])), indices, 0).value
        for part in scale_and_zero(call.tensor(1), table.ndim)
    )
    # Old converters stored symmetric int8 weights under the type uint8.
    stored = rows.value.view(np.int8) if table.dtype == np.uint8 and not zero.any() else rows.value
    result = conversion.dequantize((stored - zero) * scale, scale, zero, call.tensor(1).dtype)
    return Exact(result.value, result.bound, rows.undefined)


@OPERATORS.generator("EMBEDDING_LOOKUP", schemes=("float32", HYBRID, "qint8", "quint8"))
def _generate_embedding_lookup(graph: GraphBuilder, name: str) -> None:
    shape = graph.shape(range(2, 5))
    rows = graph.given(graph.random([graph.size(1, 9)], 0, shape[0]).astype(np.int32), constant=False)
    if graph.scheme == HYBRID and graph.option("blockwise", (False, False, True)):
        dtype = graph.option("levels", ("int4", "int2"))
        graph.op(name, [rows, generated_blocks(graph, shape[0], graph.choices.pick((32, 64, 96)), dtype)])
    elif graph.scheme == HYBRID:
        kind = graph.option("table", [kind for kind in WITH_INT4 if kind != "run-time"])
        graph.op(name, [rows, symmetric(graph, graph.random(shape), kind)])
    else:
        table = graph.operand(shape)
        graph.op(name, [rows, table], like(table))


@sizes.rule(0, 2)
def _valid_scatter_nd(use: Use) -> dict[int, Domain]:
    depth, rank = use.shape(0)[-1], use.shape(2)[0]
    leading = [sizes.OPEN if size < 0 else size for size in use.promised(rank)[:depth]]
    shape = use.numbers(2) or [*leading, *use.shape(1)[len(use.shape(0)) - 1 :]]
    return {0: sizes.coordinates(use, 0, shape), 2: sizes.as_promised(shape)}


@OPERATORS.define("SCATTER_ND", traits=Trait.INDEXES, inputs=values.GROWS | _valid_scatter_nd)
def _scatter_nd(call: Call) -> Exact:
    return indexing.scatter_nd(call.stored(0), call.real(1), call.integers(2))


@OPERATORS.generator("SCATTER_ND", schemes=("float32", "int32", "int64", "int8", "uint8"))
def _generate_scatter_nd(graph: GraphBuilder, name: str) -> None:
    shape, batch = graph.shape(), _few(graph, (1, 2))
    depth = graph.choices.between(1, len(shape))
    updates = graph.operand((*batch, *shape[depth:]), constant=False)
    graph.op(name, [graph.given(_coordinates(graph, batch, shape[:depth])), updates, int32(shape)])


@OPERATORS.define(
    "SELECT",
    "SELECT_V2",
    traits=Trait.SELECTS,
    inputs=flows.moves(1, 2),
    objection=like_result(slice(1, None)),
)
def _select(call: Call) -> Moved:
    condition, chosen = call.stored(0), call.stored(1)
    if call.operator.name == "SELECT" and condition.ndim == 1 and chosen.ndim > 1:
        condition = condition.reshape(-1, *[1] * (chosen.ndim - 1))  # it picks whole rows
    return indexing.select(condition, chosen, call.stored(2))


@OPERATORS.generator("SELECT", "SELECT_V2", schemes=ANY_TYPE)
def _generate_select(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(6))
    if name == "SELECT":
        mask, other = graph.option("condition", (value.shape, value.shape[:1], ())), value.shape
    else:
        mask, other = narrowed(graph, value.shape), narrowed(graph, value.shape)
    choices = [value, same_type_operand(graph, value, other)][:: graph.option("order", (1, -1))]
    graph.op(name, [graph.operand(mask, "bool"), *choices], like(value))


@OPERATORS.define("WHERE", traits=Trait.FILTERS, inputs=flows.INDICES)
def _where(call: Call) -> Exact:
    return Exact(np.argwhere(call.stored(0)))


@OPERATORS.generator("WHERE", schemes=("bool", "float32", "int32", "int64"))
def _generate_where(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take()], Out("int64", dynamic=True))


@OPERATORS.define("ONE_HOT", inputs=sizes.one_hot)
def _one_hot(call: Call) -> Moved:
    on, off = call.stored(2).reshape(()), call.stored(3).reshape(())
    return indexing.one_hot(call.stored(0), scalar(call, 1), on, off, call.option("axis"))


@OPERATORS.generator("ONE_HOT", schemes=("float32", "int32", "int64", "int8", "uint8", "bool"))
def _generate_one_hot(graph: GraphBuilder, name: str) -> None:
    depth = graph.size(1, 17)
    indices = graph.given(positions(graph, graph.random(_few(graph, (1, 0, 2, 3)), 0, depth)), constant=False)
    axis = graph.option("axis", range(-1, indices.rank + 1))
    graph.op(name, [indices, int32(depth), graph.operand(()), graph.operand(())], axis=axis)


@OPERATORS.define("RANGE", inputs=sizes.range_limits)
def _range(call: Call) -> Exact:
    return indexing.sequence(call.stored(0), call.stored(1), call.stored(2))


@OPERATORS.generator("RANGE", schemes=("float32", "int32", "int64"))
def _generate_range(graph: GraphBuilder, name: str) -> None:
    """Its operands decide a shape, so an addition gives the model an input."""
    step = graph.option("step", (1, 2, -1, -3, *((0.25, 0.1) if graph.scheme == "float32" else ())))
    start = graph.choices.pick((0, 3, -5))
    # Half a step short, so that rounding cannot change the count.
    end = start + step * (graph.size() - 0.5 * (graph.scheme == "float32" or abs(step) > 1))
    values = graph.op(name, [np.asarray(limit).astype(graph.scheme) for limit in (start, end, step)])
    graph.op("ADD", [values, graph.operand(values.shape, constant=False)])
