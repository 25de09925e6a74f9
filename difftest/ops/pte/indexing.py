"""Reading and writing by index. PyTorch refuses the whole call for one index that is out of range."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Moved, Output, check_size
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, sizes
from ..inputs.domain import Domain
from ..inputs.use import Need, Needs, Use, ValidInputs
from ..kernels.choices import put
from ..kernels.conversion import cast
from ..kernels.indexing import add_at, check_indices, gather, positions_along
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, arguments_of, aten, axis_of
from .generating import EVERY, dim, permutation, scalar, whole


@sizes.rule(1, indices=True)
def _valid_rows(use: Use) -> dict[int, Domain]:
    return {1: sizes.index_into(use.shape(0), 0)}


@sizes.rule(2, indices=True)
def _valid_along_axis(use: Use) -> dict[int, Domain]:
    return {2: sizes.index_into(use.shape(0), arguments_of(use)[1])}


def _subscripts(wraps: bool) -> ValidInputs:
    """Where a cache is written is a position, which other operators take as no less than 0."""

    def needs(use: Use) -> Needs:
        axis = 0
        for item in arguments_of(use)[1].items:
            if item is not None and use.tensor(item.position).dtype in ("bool", "uint8"):
                # The number of elements that a mask picks may have to fit another shape.
                yield item.position, Need(is_unsure=True)
                axis += len(use.shape(item.position))
                continue
            if item is not None:
                yield item.position, Need(sizes.index_into(use.shape(0), axis, wraps))
            axis += 1

    return ValidInputs((needs,))


def _taken(x: Array, indices: Array, axis: int) -> Array:
    check_indices(indices, x.shape[axis])
    return gather(x, indices, axis).value


@aten("embedding", inputs=flows.TRACED | _valid_rows)
def _embedding(call: Call, table: Operand, indices: Operand, *for_gradients: Any) -> Moved:
    return Moved(_taken(table.stored, indices.stored, 0))


def _indices(graph: GraphBuilder, shape: tuple[int, ...], low: int, high: int) -> Value:
    return graph.given(whole(graph, shape, low, high, graph.option("index type", ("int64", "int32"))))


def _small(graph: GraphBuilder, ranks: range) -> tuple[int, ...]:
    return tuple(graph.size(most=5) for _ in range(graph.option("index rank", ranks)))


@OPERATORS.generator("aten::embedding", schemes=EVERY)
def _generate_embedding(graph: GraphBuilder, name: str) -> None:
    table = graph.operand(graph.shape(2))
    indices = _indices(graph, _small(graph, range(4)), 0, table.shape[0])
    graph.op(f"{name}.out", [table, indices, graph.option("padding", (-1, 0)), False, False])


@aten("index_select", inputs=flows.TRACED | _valid_along_axis)
def _index_select(call: Call, x: Operand, dim: int, indices: Operand) -> Moved:
    taken = _taken(np.atleast_1d(x.stored), indices.stored.reshape(-1), axis_of(dim, len(x.shape)))
    return Moved(taken if x.shape else taken.reshape(()))


@OPERATORS.generator("aten::index_select", schemes=EVERY)
def _generate_index_select(graph: GraphBuilder, name: str) -> None:
    x = graph.take()
    axis = dim(graph, x)
    graph.op(f"{name}.out", [x, axis, _indices(graph, _small(graph, range(2)), 0, x.shape[axis])])


def _positions_along(x: Operand, dim: int, indices: Operand) -> Array:
    if not indices.stored.size:  # then its shape need not fit
        return np.zeros(indices.shape, np.intp)
    return positions_along(x.shape or (1,), np.atleast_1d(indices.stored), axis_of(dim, len(x.shape)))


@aten("gather", inputs=flows.TRACED | _valid_along_axis)
def _gather(call: Call, x: Operand, dim: int, indices: Operand, sparse_grad: bool = False) -> Moved:
    return Moved(x.stored.reshape(-1)[_positions_along(x, dim, indices)].reshape(indices.shape))


def _written(call: Call, x: Operand, positions: Array, updates: Array, accumulate: bool) -> Output:
    with OPERANDS_MUST_FIT:
        updates = np.broadcast_to(updates, positions.shape)
    if accumulate:
        return add_at(x.real, positions, updates.astype(x.real.dtype))
    return put(x.stored, positions, updates, call.observed[0] if call.observed else None)


@aten("scatter", overloads=("src_out", "value_out"))
@aten("scatter_add")
def _scatter(call: Call, x: Operand, dim: int, indices: Operand, source: Operand | float) -> Output:
    positions = _positions_along(x, dim, indices)
    if not positions.size:
        return Moved(x.stored)
    if isinstance(source, Operand):
        updates = np.atleast_1d(source.stored)[*map(slice, positions.shape)]
        if updates.shape != positions.shape:
            raise UndefinedError(f"the source {list(source.shape)} is smaller than the indices")
    else:
        converted = cast(np.array(source), x.dtype)
        if np.any(converted.undefined):
            raise UndefinedError(f"{source} is no {x.dtype}")
        updates = converted.value
    return _written(call, x, positions, updates, call.operator.name == "aten::scatter_add")


OPERATORS.declare("aten::scatter_add", inputs=_valid_along_axis)
OPERATORS.declare("aten::scatter", traits=Trait.CHOOSES, inputs=flows.moves(0, 3) | _valid_along_axis)


@OPERATORS.generator("aten::gather", "aten::scatter", "aten::scatter_add", schemes=EVERY)
def _generate_along_an_axis(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(5))
    axis = dim(graph, x)
    shape = tuple(graph.choices.between(1, size) for size in x.shape) if graph.flag("smaller") else x.shape
    indices = graph.given(whole(graph, shape, 0, (x.shape or (1,))[axis]))
    if name == "aten::gather":
        graph.op(f"{name}.out", [x, axis, indices, False])
    elif name == "aten::scatter_add":
        graph.op(f"{name}.out", [x, axis, indices, graph.operand(shape)])
    elif graph.flag("scalar"):
        graph.op(f"{name}.value_out", [x, axis, indices, scalar(graph)])
    else:
        graph.op(f"{name}.src_out", [x, axis, indices, graph.operand(graph.choices.pick((shape, x.shape)))])


def _indexed(x: Array, indices: list[Operand | None]) -> Array:
    """NumPy's rules are PyTorch's, except that uint8 makes a mask too."""
    arrays: list[Any] = [
        item and (item.stored != 0 if item.dtype == "uint8" else item.stored) for item in indices
    ]
    numbers = [item for item in arrays if item is not None and item.dtype.kind != "b"]
    untouched = [size for at, size in enumerate(x.shape) if at >= len(arrays) or arrays[at] is None]
    with OPERANDS_MUST_FIT:
        check_size((*np.broadcast_shapes(*(item.shape for item in numbers)), *(untouched if numbers else ())))
    with OPERANDS_MUST_FIT:
        return np.asarray(x[*(slice(None) if item is None else item for item in arrays)])


@aten("index", overloads=("Tensor_out",), inputs=flows.TRACED | _subscripts(wraps=True))
def _index(call: Call, x: Operand, indices: list[Operand | None]) -> Moved:
    return Moved(_indexed(x.stored, indices))


def _subscript(graph: GraphBuilder, x: Value) -> list[Value | None]:
    """A mask is constant, since it decides a shape."""
    kind = graph.option("subscript", ("one", "several", "mask"))
    if kind == "mask":
        first = graph.choices.below(x.rank)
        mask = graph.random(x.shape[first : graph.choices.between(first + 1, x.rank)]) > 0
        mask.flat[0] = True
        return [*[None] * first, graph.given(mask, constant=True)]
    axes = permutation(graph, x.rank)[: 1 if kind == "one" else graph.choices.between(1, x.rank)]
    shape, wraps = _small(graph, range(1, 3)), graph.flag("negative index")
    return [
        _indices(graph, shape[graph.choices.below(len(shape)) :], -size * wraps, size)
        if axis in axes
        else None
        for axis, size in enumerate(x.shape[: max(axes) + 1])
    ]


@OPERATORS.generator("aten::index", schemes=EVERY)
def _generate_index(graph: GraphBuilder, name: str) -> None:
    x = graph.take()
    graph.op(f"{name}.Tensor_out", [x, _subscript(graph, x)])


@aten("index_put")
@aten("index_put_", overloads=("",))
def _index_put(
    call: Call, x: Operand, indices: list[Operand | None], values: Operand, accumulate: bool
) -> Output:
    positions = _indexed(np.arange(x.stored.size).reshape(x.shape), indices)
    extra = max(len(values.shape) - positions.ndim, 0)  # leading axes of size 1 are dropped
    return _written(call, x, positions, values.stored.reshape(values.shape[extra:]), accumulate)


OPERATORS.declare(
    "aten::index_put_",
    "aten::index_put",
    traits=Trait.CHOOSES,
    inputs=flows.moves(0, 2).flowing_if(lambda use: not arguments_of(use)[3]) | _subscripts(wraps=False),
)


@OPERATORS.generator("aten::index_put", schemes=EVERY)
def _generate_index_put(graph: GraphBuilder, name: str) -> None:
    x = graph.take()
    subscript = _subscript(graph, x)
    shape = np.shape(x.sample[*(slice(None) if item is None else item.sample for item in subscript)])
    values = graph.operand(shape[graph.option("values", (0, 1, len(shape))) :])
    graph.op(f"{name}.out", [x, subscript, values, graph.flag("accumulate")])


OPERATORS.declare(
    "aten::index_put_",
    not_generated="it writes over its operand, which other generated operators may still read",
)
