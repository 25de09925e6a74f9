"""Views, slices, joins and pads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.pte.terms import ET_VIEW
from ...formats.storage import numpy_dtype
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Moved
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, sizes
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels import movement
from ..kernels.conversion import cast
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, arguments_of, aten, axes_of, axis_of, listed
from .generating import (
    EVERY,
    NUMBERS,
    RANKS_MOVEMENT,
    WITH_AXES,
    dim,
    dims,
    other_type,
    permutation,
    promoted,
    scalar,
)


@aten("view_copy")
@aten(ET_VIEW, overloads=("default", ""), traits=Trait.STRUCTURAL)
def _view(call: Call, x: Operand, size: list[int]) -> Moved:
    return movement.reshape(x.stored, size)


OPERATORS.declare("executorch_prim::et_view", traits=Trait.ALIASES, inputs=flows.IN_ORDER)
OPERATORS.declare("aten::view_copy", inputs=flows.IN_ORDER)


def reshaped(graph: GraphBuilder, x: Value) -> list[int]:
    sizes = [x.shape[axis] for axis in permutation(graph, x.rank)]
    cut = graph.choices.below(x.rank + 1)
    return [*sizes[:cut], -1 if graph.flag("inferred") else math.prod(sizes[cut:])]


@OPERATORS.generator("aten::view_copy", schemes=EVERY)
def _generate_view(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS_MOVEMENT)
    graph.op(f"{name}.out", [x, reshaped(graph, x)])


@aten("squeeze_copy", overloads=("out", "dim_out", "dims_out"), inputs=flows.IN_ORDER)
def _squeeze(call: Call, x: Operand, dims: int | list[int] | None = None) -> Moved:
    named = range(len(x.shape)) if dims is None else [dims] if isinstance(dims, int) else dims
    return Moved(x.stored.squeeze(tuple(at for at in axes_of(named, len(x.shape)) if x.shape[at] == 1)))


@OPERATORS.generator("aten::squeeze_copy", schemes=EVERY)
def _generate_squeeze(graph: GraphBuilder, name: str) -> None:
    x = graph.take(
        RANKS_MOVEMENT, shape=lambda: [graph.choices.pick((1, size)) for size in graph.shape(RANKS_MOVEMENT)]
    )
    overload = graph.option("overload", ("dim_out", "dims_out"))
    graph.op(f"{name}.{overload}", [x, dim(graph, x) if overload == "dim_out" else dims(graph, x)])


@aten("unsqueeze_copy", inputs=flows.IN_ORDER)
def _unsqueeze(call: Call, x: Operand, dim: int) -> Moved:
    return Moved(np.expand_dims(x.stored, dim))


@OPERATORS.generator("aten::unsqueeze_copy", schemes=EVERY)
def _generate_unsqueeze(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(5))
    graph.op(f"{name}.out", [x, graph.axis(x.rank + 1)])


@aten("permute_copy", inputs=flows.TRACED)
def _permute(call: Call, x: Operand, dims: list[int]) -> Moved:
    return Moved(x.stored.transpose(dims))


@OPERATORS.generator("aten::permute_copy", schemes=EVERY)
def _generate_permute(graph: GraphBuilder, name: str) -> None:
    x, negative = graph.take(RANKS_MOVEMENT), graph.flag("negative axis")
    graph.op(f"{name}.out", [x, [axis - x.rank * negative for axis in permutation(graph, x.rank)]])


@aten("transpose_copy", overloads=("int_out",), inputs=flows.TRACED)
def _transpose(call: Call, x: Operand, first: int, second: int) -> Moved:
    axes = axis_of(first, len(x.shape)), axis_of(second, len(x.shape))
    return Moved(x.stored.swapaxes(*axes) if x.shape else x.stored)


@OPERATORS.generator("aten::transpose_copy", schemes=EVERY)
def _generate_transpose(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS_MOVEMENT)
    graph.op(f"{name}.int_out", [x, dim(graph, x), dim(graph, x)])


@aten("t_copy", inputs=flows.TRACED)
def _t(call: Call, x: Operand) -> Moved:
    if len(x.shape) > 2:
        raise UndefinedError(f"a tensor of rank {len(x.shape)} is no matrix")
    return Moved(x.stored.T)


@OPERATORS.generator("aten::t_copy", schemes=EVERY)
def _generate_t(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [graph.take(range(3))])


@aten("expand_copy", inputs=flows.TRACED)
def _expand(call: Call, x: Operand, size: list[int], implicit: bool = False) -> Moved:
    own = (-1,) * (len(size) - len(x.shape)) + x.shape
    shape = [old if new == -1 else new for old, new in zip(own, size, strict=True)]
    return movement.broadcast_to(x.stored, shape)


@OPERATORS.generator("aten::expand_copy", schemes=EVERY)
def _generate_expand(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(4), shape=lambda: [graph.choices.pick((1, size)) for size in graph.shape(range(4))])
    sizes = [graph.size(most=5) if size == 1 else graph.choices.pick((size, -1)) for size in x.shape]
    leading = [graph.size(most=3) for _ in range(graph.option("new axes", (0, 1, 2)))]
    graph.op(f"{name}.out", [x, leading + sizes, False])


@aten("repeat", inputs=flows.TRACED)
def _repeat(call: Call, x: Operand, repeats: list[int]) -> Moved:
    return movement.tile(x.stored.reshape((1,) * (len(repeats) - len(x.shape)) + x.shape), repeats)


@OPERATORS.generator("aten::repeat", schemes=EVERY)
def _generate_repeat(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(4))
    count = x.rank + graph.option("new axes", (0, 1))
    graph.op(f"{name}.out", [x, [graph.size(most=3) for _ in range(count)]])


@aten("flip", inputs=flows.TRACED)
def _flip(call: Call, x: Operand, dims: list[int]) -> Moved:
    return Moved(np.asarray(np.flip(x.stored, axes_of(dims, len(x.shape)))))


@OPERATORS.generator("aten::flip", schemes=EVERY)
def _generate_flip(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS_MOVEMENT)
    graph.op(f"{name}.out", [x, dims(graph, x)])


@aten("roll", inputs=flows.TRACED)
def _roll(call: Call, x: Operand, shifts: list[int], dims: list[int]) -> Moved:
    """Without dimensions it rolls the flattened tensor."""
    if len(shifts) != max(len(dims), 1):
        raise UndefinedError(f"{len(shifts)} shifts do not fit {len(dims)} dimensions")
    return Moved(np.roll(x.stored, shifts, dims or None))


@OPERATORS.generator("aten::roll", schemes=EVERY)
def _generate_roll(graph: GraphBuilder, name: str) -> None:
    x, kind = graph.take(WITH_AXES), graph.option("axes", ("distinct", "flat", "repeated"))
    axes = {"distinct": dims(graph, x), "flat": [], "repeated": [dim(graph, x)] * 2}[kind]
    graph.op(f"{name}.out", [x, [graph.choices.pick((1, -1, 2, 0, 11, -70)) for _ in axes or [0]], axes])


@sizes.rule(2, indices=True)
def _valid_selection(use: Use) -> dict[int, Domain]:
    return {2: sizes.index_into(use.shape(0), arguments_of(use)[1], wraps=True)}


@aten("select_copy", overloads=("int_out",), inputs=flows.TRACED | _valid_selection)
def _select(call: Call, x: Operand, dim: int, index: int) -> Moved:
    return Moved(np.asarray(np.moveaxis(x.stored, dim, 0)[index]))


@OPERATORS.generator("aten::select_copy", schemes=EVERY)
def _generate_select(graph: GraphBuilder, name: str) -> None:
    x = graph.take(WITH_AXES)
    axis = dim(graph, x)
    index = graph.choices.below(x.shape[axis]) - x.shape[axis] * graph.flag("negative index")
    graph.op(f"{name}.int_out", [x, axis, index])


@aten("slice_copy", overloads=("Tensor_out",), inputs=flows.TRACED)
def _slice(call: Call, x: Operand, dim: int, start: int | None, end: int | None, step: int) -> Moved:
    if step < 1:
        raise UndefinedError(f"the step {step} is not positive")
    return Moved(x.stored[*[slice(None)] * axis_of(dim, len(x.shape)), start:end:step])


@OPERATORS.generator("aten::slice_copy", schemes=EVERY)
def _generate_slice(graph: GraphBuilder, name: str) -> None:
    x = graph.take(WITH_AXES)
    axis = dim(graph, x)
    size = x.shape[axis]
    first = graph.choices.below(size)
    last = graph.choices.between(first + 1, size)
    start = graph.option("start", (first, None, first - size, -size - 5))
    end = graph.option("end", (last, None, last - size - 1, 2**63 - 1))
    graph.op(f"{name}.Tensor_out", [x, axis, start, end, graph.option("step", (1, 2, 3, 100))])


@aten("split_with_sizes_copy", inputs=flows.TRACED)
def _split_with_sizes(call: Call, x: Operand, sizes: list[int], dim: int) -> list[Moved]:
    if min(sizes) < 0:
        raise UndefinedError(f"{sizes} holds a negative size")
    return movement.split(x.stored, sizes, dim)


@OPERATORS.generator("aten::split_with_sizes_copy", schemes=EVERY)
def _generate_split(graph: GraphBuilder, name: str) -> None:
    x = graph.take(WITH_AXES)
    axis = dim(graph, x)
    sizes = [x.shape[axis]]
    for _ in range(graph.option("cuts", (1, 0, 2, 3))):
        part = graph.choices.below(sizes[-1])
        sizes[-1:] = [part, sizes[-1] - part]
    graph.emit(f"{name}.out", [x, sizes, axis], [graph.scheme] * len(sizes))


@aten("split_copy", overloads=("Tensor_out",), inputs=flows.TRACED)
def _split(call: Call, x: Operand, size: int, dim: int) -> list[Moved]:
    extent = x.shape[dim]
    sizes = [min(size, extent - start) for start in range(0, extent, size)] if extent else [0]
    return movement.split(x.stored, sizes, dim)


@aten("unbind_copy", overloads=("int_out",), inputs=flows.TRACED)
def _unbind(call: Call, x: Operand, dim: int) -> list[Moved]:
    return [Moved(np.asarray(part)) for part in np.moveaxis(x.stored, dim, 0)]


@OPERATORS.generator("aten::split_copy", "aten::unbind_copy", schemes=EVERY)
def _generate_even_parts(graph: GraphBuilder, name: str) -> None:
    x = graph.operand([graph.size(most=5) for _ in range(graph.option("rank", range(1, 5)))], constant=False)
    axis = dim(graph, x)
    if name == "aten::unbind_copy":
        graph.emit(f"{name}.int_out", [x, axis], [graph.scheme] * x.shape[axis])
    else:
        size = graph.size(most=x.shape[axis] + 1)
        graph.emit(f"{name}.Tensor_out", [x, size, axis], [graph.scheme] * -(-x.shape[axis] // size))


def _promoted(call: Call, parts: Sequence[Operand]) -> list[Array]:
    return [part.stored.astype(numpy_dtype(call.output().dtype), copy=False) for part in parts]


@aten("cat", inputs=flows.moves(listed(0), traced=True))
def _cat(call: Call, parts: list[Operand], dim: int) -> Moved:
    """An empty vector fits tensors of any rank."""
    kept = [part for part in parts if part.shape != (0,)]
    with OPERANDS_MUST_FIT:
        return Moved(np.concatenate(_promoted(call, kept or parts), dim if kept else 0))


@aten("stack", inputs=flows.moves(listed(0), traced=True))
def _stack(call: Call, parts: list[Operand], dim: int) -> Moved:
    with OPERANDS_MUST_FIT:
        return Moved(np.stack(_promoted(call, parts), dim))


@OPERATORS.generator("aten::cat", "aten::stack", schemes=EVERY)
def _generate_join(graph: GraphBuilder, name: str) -> None:
    stacks = name == "aten::stack"
    x = graph.take(range(not stacks, 5))
    axis, parts, dtype = graph.axis(x.rank + stacks), [x], other_type(graph)
    for _ in range(graph.option("more", (1, 0, 2, 4))):
        shape = list(x.shape)
        if not stacks:
            shape[axis] = graph.choices.pick((shape[axis], 1, 3, 0))
        parts.append(graph.operand(shape, dtype, constant=True if 0 in shape else None))
    if not stacks and graph.flag("empty vector"):
        parts.insert(graph.choices.below(2), graph.operand([0], constant=True))
    graph.op(f"{name}.out", [parts, axis], promoted(*parts))


def _margins(x: Operand, pad: list[int]) -> movement.Margins:
    """PyTorch lists the last axis first."""
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (len(x.shape) - len(pairs)) + pairs[::-1]


@aten("constant_pad_nd", inputs=flows.MOVES)
def _constant_pad(call: Call, x: Operand, pad: list[int], value: float) -> Moved:
    filler = cast(np.array(value), x.dtype)
    if np.any(filler.undefined):
        raise UndefinedError(f"{value} is no {x.dtype}")
    padder = partial(movement.pad, filler=np.asarray(filler.value).astype(x.stored.dtype))
    return movement.pad_or_crop(padder, x.stored, _margins(x, pad))


@OPERATORS.generator("aten::constant_pad_nd", schemes=EVERY)
def _generate_constant_pad(graph: GraphBuilder, name: str) -> None:
    x, crops = graph.take(range(1, 5)), graph.flag("crops")
    sizes = x.shape[::-1][: graph.choices.between(1, x.rank)]
    margins = [
        graph.choices.pick((1, 0, 3) + (-1,) * (crops and size > 2)) for size in sizes for _ in range(2)
    ]
    graph.op(f"{name}.out", [x, margins, scalar(graph)])


@aten("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _reflection_pad(call: Call, x: Operand, pad: list[int]) -> Moved:
    return movement.pad_or_crop(partial(movement.mirror_pad, repeat_edge=False), x.stored, _margins(x, pad))


OPERATORS.declare("aten::reflection_pad2d", inputs=flows.MOVES)


@aten("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _replication_pad(call: Call, x: Operand, pad: list[int]) -> Moved:
    return movement.pad_or_crop(movement.edge_pad, x.stored, _margins(x, pad))


OPERATORS.declare("aten::replication_pad2d", inputs=flows.MOVES)


@OPERATORS.generator(
    *(f"aten::{kind}_pad{count}d" for kind in ("reflection", "replication") for count in "123"),
    schemes=NUMBERS,
)
def _generate_edge_pad(graph: GraphBuilder, name: str) -> None:
    count = int(name[-2])
    x, crops = graph.take(range(count + 1, count + 3)), graph.flag("crops")
    margins = [
        graph.choices.below(min(size, 5) if "reflection" in name else 5) - (crops and size > 2)
        for size in x.shape[: -count - 1 : -1]
        for _ in range(2)
    ]
    graph.op(f"{name}.out", [x, margins])


@aten("pixel_shuffle", inputs=flows.TRACED)
def _pixel_shuffle(call: Call, x: Operand, factor: int) -> Moved:
    *batch, channels, height, width = x.shape
    if factor < 1:
        raise UndefinedError(f"the factor {factor} is not positive")
    images = np.moveaxis(x.stored.reshape(np.prod(batch, dtype=int), channels, height, width), 1, -1)
    shuffled = np.moveaxis(movement.depth_to_space(images, factor, depth_first=True).value, -1, 1)
    return Moved(shuffled.reshape(*batch, *shuffled.shape[1:]))


@OPERATORS.generator("aten::pixel_shuffle", schemes=EVERY)
def _generate_pixel_shuffle(graph: GraphBuilder, name: str) -> None:
    factor = graph.option("factor", (2, 1, 3))
    batch = [graph.size(most=2) for _ in range(graph.option("batch axes", (1, 0, 2)))]
    x = graph.operand([*batch, factor**2 * graph.size(most=3), graph.size(most=5), graph.size(most=9)])
    graph.op(f"{name}.out", [x, factor])


_COPIES = ("view", "squeeze", "unsqueeze", "permute", "transpose", "t", "expand", "select", "slice", "split")
OPERATORS.declare(
    *(f"aten::{name}_copy" for name in _COPIES), "aten::cat", "aten::constant_pad_nd", traits=Trait.MOVES
)
