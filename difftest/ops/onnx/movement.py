"""Operators that only copy elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array, Operator, Subgraph
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Moved, check_size
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, sizes, values
from ..kernels import movement
from ..traits import Trait
from . import OPERATORS
from .generating import ANY_TYPE, BYTES, FLOATS, WIDE, int64, permutation, some_axes, stated, with_axes

_PADDERS: dict[str, Callable[[Array, movement.Margins], Moved]] = {
    "reflect": partial(movement.mirror_pad, repeat_edge=False),
    "edge": movement.edge_pad,
    "wrap": movement.wrap_pad,
}


def _listed(call: Call, name: str, position: int) -> list[int] | None:
    """A list that older opsets give as an attribute, and newer ones as an input."""
    if call.has(position):
        return call.integers(position)
    return list(call.option(name)) if name in call.operator.options else None


def _axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    resolved = tuple(axis + rank if axis < 0 else axis for axis in axes)
    if len(set(resolved) & set(range(rank))) != len(resolved):
        raise UndefinedError(f"the axes {list(axes)} repeat, or are not among {rank}")
    return resolved


@OPERATORS.objects_to("Pad", "DepthToSpace", "SpaceToDepth")
def _unknown_mode(_: Subgraph, operator: Operator) -> str | None:
    known = ("constant", *_PADDERS) if operator.name == "Pad" else ("DCR", "CRD")
    mode = operator.options.get("mode", known[0])
    return None if mode in known else f'it has the unknown mode "{mode}"'


@OPERATORS.define("Identity", traits=Trait.UNPACKS, inputs=flows.IN_ORDER)
def _identity(call: Call) -> Moved:
    return Moved(call.stored(0))


@OPERATORS.generator("Identity", schemes=ANY_TYPE)
def _generate_identity(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take(range(5))])


@OPERATORS.define("Reshape", inputs=flows.IN_ORDER | sizes.new_shape)
def _reshape(call: Call) -> Moved:
    x, shape = call.stored(0), call.integers(1)
    if not call.option("allowzero"):
        with OPERANDS_MUST_FIT:
            shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    if 0 in shape and -1 in shape:
        raise UndefinedError(f"any size fits the -1 of {shape}")
    return movement.reshape(x, shape)


@OPERATORS.generator("Reshape", schemes=ANY_TYPE)
def _generate_reshape(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(6))
    sizes = [value.shape[axis] for axis in permutation(graph, value.rank)]
    cut = graph.choices.below(value.rank + 1)
    shape = [*sizes[:cut], math.prod(sizes[cut:])]
    if graph.flag("copied sizes"):
        shape = [0 if value.shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(shape)]
    if graph.flag("inferred size"):
        shape[graph.choices.below(len(shape))] = -1
    graph.op(name, [value, int64(shape)])


@OPERATORS.define("Flatten", inputs=flows.IN_ORDER)
def _flatten(call: Call) -> Moved:
    x, axis = call.stored(0), call.option("axis", 1)
    if abs(axis) > x.ndim:
        raise UndefinedError(f"there is no axis {axis}")
    return Moved(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@OPERATORS.generator("Flatten", schemes=ANY_TYPE)
def _generate_flatten(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value], axis=value.rank if graph.flag("past the end") else graph.axis(value.rank))


@OPERATORS.define("Squeeze", inputs=flows.IN_ORDER | sizes.screened(1))
def _squeeze(call: Call) -> Moved:
    x, axes = call.stored(0), _listed(call, "axes", 1)
    if axes == [] and 1 in x.shape:
        raise UndefinedError("an empty list of axes may mean none or all")
    with OPERANDS_MUST_FIT:
        return Moved(x.squeeze(_axes(axes, x.ndim) if axes else None))


@OPERATORS.generator("Squeeze", schemes=ANY_TYPE)
def _generate_squeeze(graph: GraphBuilder, name: str) -> None:
    def shape() -> list[int]:
        sizes = [*graph.shape(range(4)), 1]
        return [sizes[axis] for axis in permutation(graph, len(sizes))]

    value = graph.take(range(1, 6), fits=lambda value: 1 in value.shape, shape=shape)
    ones = [axis for axis, size in enumerate(value.shape) if size == 1]
    axes = graph.option("axes", ([], ones[:1], [axis - value.rank for axis in reversed(ones)]))
    with_axes(graph, name, value, axes, 13)


@OPERATORS.define("Unsqueeze", inputs=flows.IN_ORDER | sizes.new_axes)
def _unsqueeze(call: Call) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(np.expand_dims(call.stored(0), _listed(call, "axes", 1) or []))


@OPERATORS.generator("Unsqueeze", schemes=ANY_TYPE)
def _generate_unsqueeze(graph: GraphBuilder, name: str) -> None:
    value, count = graph.take(range(5)), graph.option("count", (1, 2))
    shift = (value.rank + count) * graph.flag("negative axes")
    with_axes(
        graph, name, value, [axis - shift for axis in permutation(graph, value.rank + count)[:count]], 13
    )


@OPERATORS.define("Transpose", traits=Trait.UNPACKS, inputs=flows.TRACED)
def _transpose(call: Call) -> Moved:
    return Moved(call.stored(0).transpose(call.option("perm", None)))


def transpose(graph: GraphBuilder, value: Value) -> Value:
    options = {} if graph.flag("default perm") else {"perm": permutation(graph, value.rank)}
    return graph.op("Transpose", [value], value.tensor.dtype, **options)


@OPERATORS.generator("Transpose", schemes=ANY_TYPE)
def _generate_transpose(graph: GraphBuilder, name: str) -> None:
    transpose(graph, graph.take(range(1, 7)))


@OPERATORS.define("Concat", inputs=flows.JOINS)
def _concat(call: Call) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(
            np.concatenate([call.stored(place) for place in range(len(call.inputs))], call.option("axis"))
        )


@OPERATORS.generator("Concat", schemes=ANY_TYPE)
def _generate_concat(graph: GraphBuilder, name: str) -> None:
    first = graph.take()
    axis, operands = graph.axis(first.rank), [first]
    for _ in range(graph.option("others", (1, 0, 2, 5))):
        shape = list(first.shape)
        shape[axis] = graph.option("length", (shape[axis], 1, 3, 0))
        other = graph.operand(shape, constant=None if shape[axis] else True)
        operands.insert(graph.choices.below(len(operands) + 1), other)
    graph.op(name, operands, axis=axis)


@OPERATORS.define("Split", inputs=flows.TRACED | sizes.screened(1))
def _split(call: Call) -> list[Moved]:
    x, axis, sizes = call.stored(0), call.option("axis"), _listed(call, "split", 1)
    if not sizes:
        count = call.option("num_outputs", len(call.operator.outputs))
        if count != len(call.operator.outputs):
            raise UndefinedError(f"{count} parts are not its {len(call.operator.outputs)} outputs")
        sizes = [-(-x.shape[axis] // count)] * count
        if "num_outputs" in call.operator.options:  # only then may the last part be smaller
            sizes[-1] = x.shape[axis] - sum(sizes[:-1])
    if min(sizes) < 0:
        raise UndefinedError(f"{x.shape[axis]} elements do not split into {sizes}")
    return movement.split(x, sizes, axis)


@OPERATORS.generator("Split", schemes=ANY_TYPE)
def _generate_split(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank)
    size, count = value.shape[axis], graph.option("parts", (2, 1, 3, 4))
    outs = [""] * count
    can_be_uneven = graph.opset >= 18 and -(-size // count) * (count - 1) < size
    if (size % count == 0 or can_be_uneven) and not graph.flag("listed sizes"):
        graph.emit(name, [value], outs, axis=axis, **({"num_outputs": count} if graph.opset >= 18 else {}))
        return
    sizes = np.diff([0, *sorted(graph.choices.between(0, size) for _ in range(count - 1)), size]).tolist()
    if graph.opset >= 13:
        graph.emit(name, [value, int64(sizes)], outs, axis=axis)
    else:
        graph.emit(name, [value], outs, axis=axis, split=sizes)


@OPERATORS.define(
    "Slice",
    inputs=flows.TRACED | sizes.screened(1, 2, 3, 4) | values.within(sizes.between(1, 2), 4),
)
def _slice(call: Call) -> Moved:
    x, starts, ends = call.stored(0), _listed(call, "starts", 1) or [], _listed(call, "ends", 2) or []
    axes = _axes(_listed(call, "axes", 3) or range(len(starts)), x.ndim)
    steps = call.integers(4) if call.has(4) else [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise UndefinedError("its starts, ends, axes and steps differ in length")
    window = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike in Python, a start before the first element still takes it when stepping backwards.
        window[axis] = slice(max(start, -x.shape[axis]), end, step)
    with OPERANDS_MUST_FIT:
        return Moved(np.asarray(x[tuple(window)]))


_FAR = 2**63 - 1


@OPERATORS.generator("Slice", schemes=ANY_TYPE, least_opset=7)
def _generate_slice(graph: GraphBuilder, name: str) -> None:
    value, windows = graph.take(range(1, 6)), []
    for axis in some_axes(graph, value.rank):
        size, step = value.shape[axis], graph.option("step", (1, 2, 3, -1, -2)) if graph.opset >= 10 else 1
        start, last = sorted((graph.choices.below(size), graph.choices.below(size)), reverse=step < 0)
        end = last + 1 if step > 0 else last - 1 - size
        far = _FAR if step > 0 else -_FAR
        start = graph.option("start", (start, start - size, -far))
        windows.append((start, graph.option("end", (end, end, far, start)), axis, step))
    starts, ends, axes, steps = zip(*windows, strict=True)
    if graph.opset < 11:  # which is the first to count axes from the end
        axes = tuple(axis % value.rank for axis in axes)
    if graph.opset < 10:
        graph.op(name, [value], starts=starts, ends=ends, axes=axes)
    else:
        graph.op(name, [value, *map(int64, (starts, ends, axes, steps))])


@OPERATORS.define("Expand", inputs=flows.TRACED | sizes.broadcast_shape)
def _expand(call: Call) -> Moved:
    x = call.stored(0)
    with OPERANDS_MUST_FIT:
        return movement.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(call.integers(1))))


@OPERATORS.generator("Expand", schemes=ANY_TYPE)
def _generate_expand(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(5))
    shape = [graph.size(1, 5) if size == 1 else graph.choices.pick((size, 1)) for size in value.shape]
    shape = graph.option("rank change", (shape, [graph.size(1, 3), *shape], shape[1:]))
    graph.op(name, [value, int64(shape)])


@OPERATORS.define("Tile", inputs=flows.TRACED | sizes.repeats)
def _tile(call: Call) -> Moved:
    return movement.tile(call.stored(0), call.integers(1))


@OPERATORS.generator("Tile", schemes=ANY_TYPE)
def _generate_tile(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value, int64([graph.choices.between(1, 3) for _ in value.shape])])


@OPERATORS.define("Pad", inputs=flows.MOVES | sizes.screened(1, 3) | values.within(sizes.between(0, 2), 1))
def _pad(call: Call) -> Moved:
    x, widths, mode = call.stored(0), _listed(call, "pads", 1) or [], call.option("mode", "constant")
    axes = _axes(call.integers(3) if call.has(3) else range(x.ndim), x.ndim)
    if len(widths) != 2 * len(axes):
        raise UndefinedError(f"it has {len(widths)} pads for {len(axes)} axes")
    margins = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, widths[: len(axes)], widths[len(axes) :], strict=True):
        margins[axis] = before, after
    if not any(widths):
        return Moved(x)
    if mode == "constant":
        filler = call.stored(2).reshape(()) if call.has(2) else np.zeros((), x.dtype)
        if "value" in call.operator.options:
            filler = np.asarray(call.option("value")).astype(x.dtype)
        return movement.pad_or_crop(partial(movement.pad, filler=filler), x, margins)
    padder = _PADDERS[mode]
    result = movement.pad_or_crop(padder, x, margins)
    if min(widths) >= 0:
        return result

    # ONNX does not say whether the padding may repeat elements that a negative width removes.
    places = np.arange(x.size).reshape(x.shape)
    cropped = movement.pad_or_crop(padder, places, np.minimum(margins, 0).tolist()).value
    if cropped.size == 0:
        raise UndefinedError("its negative widths leave nothing to repeat")
    cropped_first = padder(cropped, np.maximum(margins, 0).tolist()).value
    return Moved(result.value, cropped_first != movement.pad_or_crop(padder, places, margins).value)


@OPERATORS.generator("Pad", schemes=FLOATS, least_opset=7)
@OPERATORS.generator("Pad", schemes=(*WIDE, *BYTES))
@OPERATORS.generator("Pad", schemes=("bool",), least_opset=13)
def _generate_pad(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    mode = graph.option("mode", ("constant", "reflect", "edge", "wrap")[: 3 + (graph.opset >= 19)])
    is_listed = graph.opset >= 18 and graph.flag("axes")
    axes = some_axes(graph, value.rank) if is_listed else range(value.rank)
    sizes, crops = [value.shape[axis] for axis in axes] * 2, mode == "constant" and graph.flag("crops")
    widths = [
        graph.choices.between(0, min(3, size - 1) if mode == "reflect" else 3) - (crops and size > 2)
        for size in sizes
    ]
    if graph.opset < 11:
        graph.op(name, [value], mode=mode, pads=widths, **stated(graph, value=(1.5, -0.1)))
        return
    filler = graph.operand(()) if mode == "constant" and graph.flag("filler") else None
    graph.op(name, [value, int64(widths), filler, *[int64(axes)] * is_listed], mode=mode)


@OPERATORS.define("DepthToSpace", "SpaceToDepth", inputs=flows.TRACED)
def _move_blocks(call: Call) -> Moved:
    kernel = movement.depth_to_space if call.operator.name == "DepthToSpace" else movement.space_to_depth
    moved = kernel(np.moveaxis(call.stored(0), 1, -1), call.option("blocksize"), call.option("mode") == "CRD")
    return Moved(np.moveaxis(moved.value, -1, 1))


@OPERATORS.generator("DepthToSpace", "SpaceToDepth", schemes=ANY_TYPE)
def _generate_blocks(graph: GraphBuilder, name: str) -> None:
    block = graph.option("block", (2, 1, 3))
    factors = (1, block**2, 1, 1) if name == "DepthToSpace" else (1, 1, block, block)
    value = graph.take(
        4,
        fits=lambda value: not np.mod(value.shape, factors).any(),
        shape=lambda: [graph.size(1, 4) * factor for factor in factors],
    )
    options = stated(graph, mode=("DCR", "CRD")) if name == "DepthToSpace" else {}
    graph.op(name, [value], blocksize=block, **options)


@OPERATORS.define("Trilu", inputs=flows.MOVES | sizes.screened(1))
def _triangle(call: Call) -> Moved:
    x, diagonal = call.stored(0), call.stored(1).item() if call.has(1) else 0
    rows, columns = x.shape[-2:]
    check_size((rows, columns))
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    kept = offsets >= diagonal if call.option("upper", 1) else offsets <= diagonal
    return Moved(np.where(kept, x, np.zeros((), x.dtype)))


@OPERATORS.generator("Trilu", schemes=ANY_TYPE, least_opset=14)
def _generate_triangle(graph: GraphBuilder, name: str) -> None:
    diagonal = graph.option("diagonal", (None, 0, 1, -2, 70))
    operands = [graph.take(range(2, 5)), *([] if diagonal is None else [int64(diagonal)])]
    graph.op(name, operands, **stated(graph, upper=(0,)))


OPERATORS.declare(
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice"),
    *("Expand", "Tile", "Pad", "DepthToSpace", "SpaceToDepth"),
    traits=Trait.MOVES,
)
