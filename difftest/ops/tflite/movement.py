"""Operators that rearrange elements or describe shapes.

The format requires their inputs and outputs to be quantised alike, so they copy stored values.
Only joining operators rescale.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import islice, permutations, product

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output
from ..graph_builder import GraphBuilder, Value, like
from ..inputs import flows, sizes
from ..inputs.domain import Domain
from ..inputs.use import Shape, Use
from ..kernels import movement
from ..rounding import is_quantized, to_stored
from ..traits import Trait
from . import OPERATORS
from .generating import ANY_TYPE, NUMBERS, int32, positions, same_type_operand, some_axes
from .operands import KEEPS_TYPE, ONE_TYPE, activated, axis_within, like_result, same_quantization, scalar


def _valid_margins(totals: Sequence[int], limits: Sequence[int]) -> Domain:
    """Amounts before and after each axis, which add up to its total unless that is negative."""
    per_axis = [
        [(before, total - before) for before in range(max(total - limit, 0), min(total, limit) + 1)]
        if total >= 0
        else list(product(range(min(limit, 2) + 1), repeat=2))
        for total, limit in zip(totals, limits, strict=True)
    ]
    # Each axis steps through its own choices, so that a few options cover them all.
    return sizes.one_of(
        [pairs[(turn + axis * (turn // 3)) % len(pairs)] for axis, pairs in enumerate(per_axis)]
        for turn in range(27)
    )


def _with_size(shape: Shape, axis: int, size: int) -> list[int]:
    return [size if at == axis % len(shape) else old for at, old in enumerate(shape)]


def _margins(call: Call, position: int) -> list[list[int]]:
    margins: list[list[int]] = call.stored(position).reshape(-1, 2).tolist()
    return margins


def _zero(call: Call) -> Array:
    """Real zero, as the output stores it."""
    if is_quantized(call.output()):
        return to_stored(Exact(np.zeros([1] * call.stored(0).ndim)), call.output())
    return np.zeros((), call.stored(0).dtype)


@OPERATORS.define("SHAPE", traits=Trait.READS_SHAPE)
def _shape(call: Call) -> Moved:
    return Moved(np.array(call.stored(0).shape, np.int64))


@OPERATORS.generator("SHAPE", schemes=ANY_TYPE)
def _generate_shape(graph: GraphBuilder, name: str) -> None:
    dtype = graph.option("type", ("int32", "int64"))
    graph.op(name, [graph.take(range(1, 6))], dtype, out_type=dtype)


@OPERATORS.define("RANK", traits=Trait.READS_SHAPE)
def _rank(call: Call) -> Moved:
    return Moved(np.array(call.stored(0).ndim))


@OPERATORS.generator("RANK", schemes=ANY_TYPE)
def _generate_rank(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))], "int32")


@OPERATORS.define("DENSIFY", traits=Trait.UNPACKS)
def _densify(call: Call) -> Moved:
    return Moved(call.stored(0))  # reading a sparse constant has made it dense


@OPERATORS.define("ZEROS_LIKE", traits=Trait.READS_SHAPE)
def _zeros_like(call: Call) -> Moved:
    return movement.broadcast_to(_zero(call), call.stored(0).shape)


@OPERATORS.generator("ZEROS_LIKE", schemes=("float32", "int32", "int64"))
def _generate_zeros_like(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(6))])


@OPERATORS.define("FILL", inputs=flows.moves(1) | sizes.filled_shape)
def _fill(call: Call) -> Moved:
    return movement.broadcast_to(call.stored(1).reshape(()), call.integers(0))


@OPERATORS.generator("FILL", schemes=ANY_TYPE)
def _generate_fill(graph: GraphBuilder, name: str) -> None:
    value = graph.take(0)
    graph.op(name, [positions(graph, graph.shape()), value], like(value))


@OPERATORS.define("BROADCAST_TO", inputs=flows.MOVES | sizes.broadcast_shape, objection=KEEPS_TYPE)
def _broadcast_to(call: Call) -> Moved:
    return movement.broadcast_to(call.stored(0), call.integers(1))


def _small(graph: GraphBuilder, rank: int) -> Shape:
    return tuple(graph.size(1, 5) for _ in range(rank))


@OPERATORS.generator("BROADCAST_TO", schemes=ANY_TYPE)
def _generate_broadcast_to(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(5))
    shape = [
        *_small(graph, graph.option("new axes", range(3))),
        *(graph.size(1, 4) if size == 1 else size for size in value.shape),
    ]
    graph.op(name, [value, positions(graph, shape or [1])], like(value))


@OPERATORS.define(
    "RESHAPE",
    traits=Trait.BATCHWISE | Trait.RESHAPES,
    inputs=flows.IN_ORDER | sizes.new_shape,
    objection=KEEPS_TYPE,
)
def _reshape(call: Call) -> Moved:
    if call.has(1) and call.stored(1).ndim == 1:
        return movement.reshape(call.stored(0), call.integers(1))
    shape = tuple(call.option("new_shape", call.output().shape))
    # Old converters wrote a scalar's shape as [0].
    return movement.reshape(call.stored(0), () if shape == (0,) and call.stored(0).size else shape)


def reshaped(graph: GraphBuilder, value: Value) -> Value:
    sizes, rest = [], value.sample.size
    for _ in range(graph.choices.below(4)):
        sizes.append(graph.choices.pick([size for size in range(1, 66) if rest % size == 0]))
        rest //= sizes[-1]
    sizes.append(rest)
    if graph.flag("inferred size"):
        sizes[graph.choices.below(len(sizes))] = -1
    return graph.op("RESHAPE", [value, int32(sizes)], like(value), new_shape=sizes)


@OPERATORS.generator("RESHAPE", schemes=ANY_TYPE)
def _generate_reshape(graph: GraphBuilder, name: str) -> None:
    reshaped(graph, graph.take(range(6)))


@OPERATORS.define("SQUEEZE", inputs=flows.IN_ORDER, objection=KEEPS_TYPE)
def _squeeze(call: Call) -> Moved:
    x = call.stored(0)
    axes = {axis_within(axis, x.ndim) for axis in call.option("squeeze_dims", ())}
    with OPERANDS_MUST_FIT:
        return Moved(np.squeeze(x, tuple(axes) or None))


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@OPERATORS.generator("SQUEEZE", schemes=ANY_TYPE)
def _generate_squeeze(graph: GraphBuilder, name: str) -> None:
    def shape() -> Shape:
        sizes = graph.shape(range(1, 6))
        return _resized(sizes, graph.choices.below(len(sizes)), 1)

    value = graph.take(range(1, 6), fits=lambda value: 1 in value.shape, shape=shape)
    axis = graph.choices.pick([axis for axis, size in enumerate(value.shape) if size == 1])
    axes = graph.option("axes", ([axis], [axis - value.rank], []))
    graph.op(name, [value], like(value), squeeze_dims=axes)


@OPERATORS.define("EXPAND_DIMS", inputs=flows.IN_ORDER | sizes.new_axes, objection=KEEPS_TYPE)
def _expand_dims(call: Call) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(np.expand_dims(call.stored(0), scalar(call, 1)))


@OPERATORS.generator("EXPAND_DIMS", schemes=ANY_TYPE)
def _generate_expand_dims(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(5))
    graph.op(name, [value, positions(graph, graph.axis(value.rank + 1))], like(value))


@sizes.rule(1)
def _valid_transpose(use: Use) -> dict[int, Domain]:
    shape = use.shape(0)
    return {1: sizes.fitting(use, permutations(range(len(shape))), lambda order: [shape[at] for at in order])}


@OPERATORS.define("TRANSPOSE", inputs=flows.TRACED | _valid_transpose, objection=KEEPS_TYPE)
def _transpose(call: Call) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(call.stored(0).transpose(call.integers(1)))


def transposed(graph: GraphBuilder, value: Value) -> Value:
    left = list(range(value.rank))
    order = [left.pop(graph.choices.below(len(left))) for _ in range(value.rank)]
    return graph.op("TRANSPOSE", [value, int32(order)], like(value))


@OPERATORS.generator("TRANSPOSE", schemes=ANY_TYPE)
def _generate_transpose(graph: GraphBuilder, name: str) -> None:
    transposed(graph, graph.take(range(1, 7)))


@OPERATORS.define("REVERSE_V2", inputs=flows.TRACED | sizes.along_axes, objection=KEEPS_TYPE)
def _reverse(call: Call) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(np.flip(call.stored(0), tuple(call.integers(1))))


@OPERATORS.generator("REVERSE_V2", schemes=ANY_TYPE)
def _generate_reverse(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    axes = some_axes(graph, value.rank) if graph.flag("several axes") else [graph.axis(value.rank)]
    graph.op(name, [value, int32(axes)], like(value))


@OPERATORS.define("TILE", inputs=flows.MOVES | sizes.repeats, objection=KEEPS_TYPE)
def _tile(call: Call) -> Moved:
    return movement.tile(call.stored(0), call.integers(1))


@OPERATORS.generator("TILE", schemes=ANY_TYPE)
def _generate_tile(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value, positions(graph, [graph.size(1, 3) for _ in value.shape])], like(value))


@sizes.rule(1)
def _valid_pad(use: Use) -> dict[int, Domain]:
    shape = use.shape(0)
    totals = [
        -1 if out < 0 else out - size for out, size in zip(use.promised(len(shape)), shape, strict=True)
    ]
    if use.operator.name != "MIRROR_PAD":
        return {1: _valid_margins(totals, [max(total, 2) for total in totals])}
    reflects = use.operator.options.get("mode", "REFLECT") == "REFLECT"
    return {1: _valid_margins(totals, [max(size - reflects, 0) for size in shape])}


@OPERATORS.define("PAD", "PADV2", inputs=flows.MOVES | _valid_pad, objection=KEEPS_TYPE)
def _pad(call: Call) -> Moved:
    filler = call.stored(2).reshape(()) if call.has(2) else _zero(call)
    return movement.pad(call.stored(0), _margins(call, 1), filler)


@OPERATORS.generator("PAD", "PADV2", schemes=NUMBERS)
def _generate_pad(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    margins = [[graph.choices.pick((0, 0, 1, 2, 3)) for _ in range(2)] for _ in value.shape]
    filler = [same_type_operand(graph, value, ())] if name == "PADV2" else []
    graph.op(name, [value, positions(graph, margins), *filler], like(value))


@OPERATORS.define("MIRROR_PAD", inputs=flows.MOVES | _valid_pad, objection=KEEPS_TYPE)
def _mirror_pad(call: Call) -> Moved:
    return movement.mirror_pad(call.stored(0), _margins(call, 1), call.option("mode") == "SYMMETRIC")


@OPERATORS.generator("MIRROR_PAD", schemes=NUMBERS)
def _generate_mirror_pad(graph: GraphBuilder, name: str) -> None:
    value, mode = graph.take(), graph.option("mode", ("REFLECT", "SYMMETRIC"))
    room = [min(size - (mode == "REFLECT"), 3) for size in value.shape]
    margins = [[graph.choices.between(0, most) for _ in range(2)] for most in room]
    graph.op(name, [value, positions(graph, margins)], like(value), mode=mode)


def _joined(call: Call, join: Callable[[list[Array], int], Array]) -> Output:
    positions, axis = range(len(call.inputs)), call.option("axis")
    copies = call.option("fused_activation_function", "NONE") == "NONE" and (
        not is_quantized(call.output())
        or all(same_quantization(call.tensor(position), call.output()) for position in positions)
    )
    if copies:
        with OPERANDS_MUST_FIT:
            return Moved(join([call.stored(position) for position in positions], axis))
    return activated(call, Exact(join([call.real(position) for position in positions], axis), unbiased=True))


@OPERATORS.define("CONCATENATION", inputs=flows.JOINS, objection=ONE_TYPE)
def _concatenation(call: Call) -> Output:
    with OPERANDS_MUST_FIT:
        return _joined(call, lambda parts, axis: np.concatenate(list(map(np.atleast_1d, parts)), axis))


@OPERATORS.generator("CONCATENATION", schemes=ANY_TYPE)
def _generate_concatenation(graph: GraphBuilder, name: str) -> None:
    first = graph.take(range(1, 6))
    axis = graph.axis(first.rank)
    shapes = [
        _resized(first.shape, axis, graph.size(1, 9)) for _ in range(graph.option("others", (1, 2, 0, 5)))
    ]
    if graph.scheme == "quint8" and graph.flag("rescaling"):  # no other type may
        graph.op(name, [first, *map(graph.operand, shapes)], axis=axis)
        return
    parts = [first, *(same_type_operand(graph, first, shape) for shape in shapes)]
    if graph.option("empty part", (False, False, False, True)):
        nothing = np.zeros(_resized(first.shape, axis, 0), first.sample.dtype)
        parts.insert(graph.choices.below(len(parts) + 1), graph.given(nothing, first.quantization, True))
    graph.op(name, parts, like(first), axis=axis)


@OPERATORS.define("PACK", inputs=flows.JOINS, objection=ONE_TYPE)
def _pack(call: Call) -> Output:
    return _joined(call, np.stack)


@OPERATORS.generator("PACK", schemes=NUMBERS)
def _generate_pack(graph: GraphBuilder, name: str) -> None:
    first = graph.take(range(5))
    parts = [
        first,
        *(same_type_operand(graph, first, first.shape) for _ in range(graph.option("others", (1, 2, 0, 4)))),
    ]
    graph.op(name, parts, like(first), axis=graph.axis(first.rank + 1), values_count=len(parts))


@OPERATORS.define("UNPACK", inputs=flows.TRACED, objection=KEEPS_TYPE)
def _unpack(call: Call) -> list[Moved]:
    slices = np.moveaxis(call.stored(0), call.option("axis"), 0)
    return [Moved(slices[index, ...]) for index in range(len(slices))]


@OPERATORS.generator("UNPACK", schemes=ANY_TYPE)
def _generate_unpack(graph: GraphBuilder, name: str) -> None:
    value = graph.take(
        fits=lambda value: max(value.shape) <= 5,
        shape=lambda: _small(graph, graph.option("rank", range(1, 5))),
    )
    axis = graph.axis(value.rank)
    graph.emit(name, [value], [like(value)] * value.shape[axis], axis=axis, num=value.shape[axis])


@sizes.rule(0)
def _valid_split(use: Use) -> dict[int, Domain]:
    shape, parts = use.shape(1), len(use.operator.outputs)
    even = [axes for axes in sizes.distinct_axes(len(shape)) if shape[axes[0]] % parts == 0]
    return {0: sizes.fitting(use, even, lambda at: _with_size(shape, at[0], shape[at[0]] // parts))}


@OPERATORS.define(
    "SPLIT", inputs=flows.moves(1, traced=True) | _valid_split, objection=like_result(slice(1, None))
)
def _split(call: Call) -> list[Moved]:
    x, axis, count = call.stored(1), scalar(call, 0), len(call.operator.outputs)
    if not count or x.shape[axis_within(axis, x.ndim)] % count:
        raise UndefinedError(f"{x.shape[axis]} elements do not split into {count} equal parts")
    return movement.split(x, [x.shape[axis] // count] * count, axis)


@OPERATORS.generator("SPLIT", schemes=NUMBERS)
def _generate_split(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    axis = graph.axis(value.rank)
    count = graph.choices.pick([count for count in (2, 3, 4, 5, 1) if value.shape[axis] % count == 0])
    graph.emit(name, [int32(axis), value], [like(value)] * count, num_splits=count)


@sizes.rule(1, 2)
def _valid_split_v(use: Use) -> dict[int, Domain]:
    shape, parts = use.shape(0), len(use.operator.outputs)
    promised = np.array([use.promised(len(shape), part) for part in range(parts)])
    known = use.numbers(1)
    totals = promised.sum(axis=0) if known is None else sum(known)
    matching = np.flatnonzero(np.equal(totals, shape)).tolist() or [int(np.argmax(shape))]
    (axis,) = use.numbers(2) or [next((at for at in matching if promised[0, at] != shape[at]), matching[0])]
    extents = promised[:, axis]
    if (extents < 0).any():
        extents = np.diff(np.arange(parts + 1) * shape[axis] // parts)
    return {
        1: sizes.one_of([extents, [*extents[:-1], -1]]),
        2: sizes.one_of([axis % len(shape), axis % -len(shape) or -len(shape)]),
    }


@OPERATORS.define("SPLIT_V", inputs=flows.TRACED | _valid_split_v, objection=KEEPS_TYPE)
def _split_v(call: Call) -> list[Moved]:
    return movement.split(call.stored(0), call.integers(1), scalar(call, 2))


@OPERATORS.generator("SPLIT_V", schemes=NUMBERS)
def _generate_split_v(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    axis = graph.axis(value.rank)
    ends = {graph.choices.between(1, value.shape[axis]) for _ in range(graph.option("cuts", (1, 2, 4)))}
    sizes = np.diff(sorted({0, *ends, value.shape[axis]}))
    if graph.flag("inferred size"):
        sizes[graph.choices.below(len(sizes))] = -1
    graph.emit(name, [value, int32(sizes), int32(axis)], [like(value)] * len(sizes), num_splits=len(sizes))


@OPERATORS.define("DEPTH_TO_SPACE", inputs=flows.MOVES, objection=KEEPS_TYPE)
def _depth_to_space(call: Call) -> Moved:
    return movement.depth_to_space(call.stored(0), call.option("block_size"))


@OPERATORS.define("SPACE_TO_DEPTH", inputs=flows.MOVES, objection=KEEPS_TYPE)
def _space_to_depth(call: Call) -> Moved:
    return movement.space_to_depth(call.stored(0), call.option("block_size"))


def _multiple_of(graph: GraphBuilder, factors: Shape) -> Value:
    return graph.take(
        len(factors),
        fits=lambda value: not np.any(np.mod(value.shape, factors)),
        shape=lambda: [graph.size(1, 5) * factor for factor in factors],
    )


@OPERATORS.generator("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", schemes=NUMBERS)
def _generate_blocks_and_depth(graph: GraphBuilder, name: str) -> None:
    block = graph.option("block", (2, 3, 4))
    value = _multiple_of(graph, (1, 1, 1, block**2) if name == "DEPTH_TO_SPACE" else (1, block, block, 1))
    graph.op(name, [value], like(value), block_size=block)


@sizes.rule(1, 2)
def _valid_blocks(use: Use) -> dict[int, Domain]:
    shape, count = use.shape(0), use.shape(1)[0]
    promised, known = use.promised(len(shape)), use.constant(2)
    spreads = use.operator.name == "BATCH_TO_SPACE_ND"
    extents, wanted = np.array(shape[1 : count + 1]), np.array(promised[1 : count + 1])
    blocks = (
        [use.numbers(1)] if not use.is_computed(1) else list(islice(product(range(1, 9), repeat=count), 512))
    )
    found = []
    for block in map(np.array, blocks):
        batch = shape[0] / block.prod() if spreads else shape[0] * block.prod()
        exact = extents * block - wanted if spreads else wanted * block - extents
        given = known.sum(axis=1) if known is not None else 0 if spreads else -extents % block
        totals = np.where(wanted < 0, given, exact)
        fits = batch % 1 == 0 and promised[0] in (-1, batch) and (totals >= 0).all()
        if (
            fits
            and (known is None or (totals == given).all())
            and (spreads or not ((extents + totals) % block).any())
        ):
            found.append((abs(block.max() - 2) + totals.sum(), block.tolist(), totals.tolist()))
    _, best, margins = min(found)
    return {1: sizes.one_of([best]), 2: _valid_margins(margins, margins)}


@OPERATORS.define("SPACE_TO_BATCH_ND", inputs=_valid_blocks, objection=KEEPS_TYPE)
def _space_to_batch(call: Call) -> Moved:
    return movement.space_to_batch(call.stored(0), call.integers(1), _margins(call, 2), _zero(call))


@OPERATORS.generator("SPACE_TO_BATCH_ND", schemes=NUMBERS)
def _generate_space_to_batch(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(3, 5))
    blocks, margins = [], []
    for size in value.shape[1:-1]:
        block, before = graph.option("block", (2, 1, 3)), graph.choices.below(3)
        blocks.append(block)
        margins.append([before, -(size + before) % block])
    graph.op(name, [value, int32(blocks), int32(margins)], like(value))


@OPERATORS.define("BATCH_TO_SPACE_ND", inputs=_valid_blocks, objection=KEEPS_TYPE)
def _batch_to_space(call: Call) -> Moved:
    return movement.batch_to_space(call.stored(0), call.integers(1), _margins(call, 2))


@OPERATORS.generator("BATCH_TO_SPACE_ND", schemes=NUMBERS)
def _generate_batch_to_space(graph: GraphBuilder, name: str) -> None:
    blocks = [graph.option("block", (2, 1, 3)) for _ in range(graph.option("spatial axes", (2, 1)))]
    value = _multiple_of(graph, (math.prod(blocks), *[1] * len(blocks), 1))
    crops = []
    for size, block in zip(value.shape[1:-1], blocks, strict=True):
        before = graph.choices.below(min(3, size * block))
        crops.append([before, graph.choices.below(min(3, size * block - before))])
    graph.op(name, [value, int32(blocks), int32(crops)], like(value))


OPERATORS.declare("PAD", traits=Trait.BATCHWISE)
OPERATORS.declare(
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "BROADCAST_TO", "TILE", "PAD", "PADV2", "MIRROR_PAD"),
    *("CONCATENATION", "PACK", "UNPACK", "SPLIT", "SPLIT_V", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"),
    traits=Trait.MOVES,
)
