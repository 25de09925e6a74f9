"""Reading and writing by index. A negative one counts from the end, and one out of range is an error."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder, Out, Value
from ..inputs import flows, sizes
from ..inputs.domain import Domain
from ..inputs.use import Shape, Use
from ..kernels import indexing
from ..kernels.choices import put
from ..traits import Trait
from . import OPERATORS
from .generating import ANY_TYPE, FLOATS, WIDE, int64, number


def _wrapped(indices: Array, extent: int) -> Array:
    wide = indices.astype(np.int64)
    counted = np.where((wide < 0) & (wide >= -extent), wide + extent, wide)
    indexing.check_indices(counted, extent)
    return counted


@sizes.rule(1, indices=True)
def _valid_indices(use: Use) -> dict[int, Domain]:
    """Token ids and positions are never negative, and fused embedding kernels refuse those that are."""
    axis = use.operator.options.get("axis", 0)
    is_table = (
        use.operator.name == "Gather" and axis == 0 and not use.is_computed(0) and len(use.shape(0)) == 2
    )
    return {1: sizes.index_into(use.shape(0), axis, wraps=not is_table and use.operator.version >= 11)}


_OVERWRITES = flows.moves(0, 2).flowing_if(
    lambda use: use.operator.options.get("reduction", "none") == "none"
)


@OPERATORS.define("Gather", inputs=flows.TRACED | _valid_indices)
def _gather(call: Call) -> Moved:
    x = call.stored(0)
    with OPERANDS_MUST_FIT:
        axis = normalize_axis_index(call.option("axis"), x.ndim)
    return Moved(indexing.gather(x, _wrapped(call.stored(1), x.shape[axis]), axis).value)


def _indices(graph: GraphBuilder, shape: Shape, extent: int) -> Value:
    values = np.floor(graph.random(shape, -extent * graph.flag("negative indices"), extent))
    return graph.given(np.asarray(values, graph.option("index type", ("int64", "int32"))))


@OPERATORS.generator("Gather", schemes=ANY_TYPE)
def _generate_gather(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank)
    shape = tuple(graph.size(1, 5) for _ in range(graph.option("index rank", (1, 0, 2))))
    graph.op(name, [value, _indices(graph, shape, value.shape[axis])], axis=axis)


def _element_positions(call: Call) -> Array:
    x, indices = call.stored(0), call.stored(1)
    with OPERANDS_MUST_FIT:
        axis = normalize_axis_index(call.option("axis"), x.ndim)
    return indexing.positions_along(x.shape, _wrapped(indices, x.shape[axis]), axis)


def _slice_positions(call: Call, batch_axes: int) -> tuple[Array, int]:
    """Where the coordinates point among the leading axes, and how many axes those are."""
    shape, indices = call.stored(0).shape, call.stored(1)
    depth = batch_axes + indices.shape[-1]
    if (
        not 0 <= batch_axes < indices.ndim
        or depth > len(shape)
        or shape[:batch_axes] != indices.shape[:batch_axes]
    ):
        raise UndefinedError(f"indices {list(indices.shape)} do not fit {list(shape)}")
    coordinates = [
        *np.indices(indices.shape[:-1], sparse=True)[:batch_axes],
        *map(_wrapped, np.moveaxis(indices, -1, 0), shape[batch_axes:depth]),
    ]
    positions = np.zeros(indices.shape[:-1], np.int64)
    for coordinate, extent in zip(coordinates, shape, strict=False):
        positions = positions * extent + coordinate
    return np.asarray(positions), depth


@OPERATORS.define("GatherElements", inputs=flows.TRACED | _valid_indices)
def _gather_elements(call: Call) -> Moved:
    return Moved(call.stored(0).reshape(-1)[_element_positions(call)])


@OPERATORS.generator("GatherElements", schemes=ANY_TYPE)
def _generate_gather_elements(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis, is_partial = graph.axis(value.rank), graph.flag("smaller indices")
    shape = [graph.choices.between(1, size) if is_partial else size for size in value.shape]
    shape[axis] = graph.size(1, 9)
    graph.op(name, [value, _indices(graph, tuple(shape), value.shape[axis])], axis=axis)


@OPERATORS.define("GatherND", inputs=flows.TRACED | sizes.gathered_slices)
def _gather_nd(call: Call) -> Moved:
    x, (positions, depth) = call.stored(0), _slice_positions(call, call.option("batch_dims"))
    rows = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
    return Moved(indexing.gather(rows, positions, 0).value)


@OPERATORS.generator("GatherND", schemes=ANY_TYPE)
def _generate_gather_nd(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    batch = graph.choices.below(min(value.rank, 3)) if graph.opset >= 12 and graph.flag("batched") else 0
    extents = np.array(value.shape[batch : graph.choices.between(batch + 1, value.rank)])
    rows = (*value.shape[:batch], *(graph.size(1, 4) for _ in range(graph.option("index rank", (1, 0, 2)))))
    shares = graph.random((*rows, len(extents)), -graph.flag("negative indices"), 1)
    indices = graph.given(int64(np.floor(shares * extents)))
    graph.op(name, [value, indices], **({"batch_dims": batch} if batch else {}))


def _scattered(call: Call, positions: Array) -> Output:
    reduction = call.option("reduction", "none")
    if call.stored(2).shape != positions.shape:
        raise UndefinedError(f"the updates are {list(call.stored(2).shape)}, not {list(positions.shape)}")
    if reduction == "none":
        return put(call.stored(0), positions, call.stored(2), call.observed[0] if call.observed else None)
    x, updates = call.real(0), call.real(2)
    if reduction not in ("add", "mul", "max", "min") or x.dtype.kind not in "fiub":
        raise UnsupportedError(
            f"the reference interpreter lacks the reduction {reduction} of {call.tensor(0).dtype}"
        )
    if reduction in ("add", "mul"):
        return (indexing.add_at if reduction == "add" else indexing.multiply_at)(x, positions, updates)
    value = indexing.combined_at(np.maximum if reduction == "max" else np.minimum, x, positions, updates)
    return Exact(value, undefined=np.isnan(value))


@OPERATORS.define("ScatterElements", "Scatter", traits=Trait.CHOOSES, inputs=_OVERWRITES | _valid_indices)
def _scatter_elements(call: Call) -> Output:
    return _scattered(call, _element_positions(call))


def _reduction(graph: GraphBuilder) -> dict[str, str]:
    if graph.opset < 18 or graph.scheme == "bool":
        return {}
    return {"reduction": graph.option("reduction", ("none", "add", "mul", "max", "min"))}


def _distinct(graph: GraphBuilder, shape: Shape, axis: int, count: int) -> Array:
    """ONNX forbids a plain scatter to name one place twice."""
    return np.asarray(graph.random(shape).argsort(axis).take(range(count), axis), np.int64)


@OPERATORS.generator("ScatterElements", schemes=ANY_TYPE)
@OPERATORS.generator("Scatter", schemes=ANY_TYPE, least_opset=9, most_opset=10)
def _generate_scatter_elements(graph: GraphBuilder, name: str) -> None:
    value, options = graph.take(), _reduction(graph)
    axis = graph.axis(value.rank, negative=graph.opset >= 11)
    extent = value.shape[axis]
    places = _distinct(graph, value.shape, axis, graph.choices.between(1, extent))
    if options.get("reduction", "none") == "none":
        wraps = graph.opset >= 11 and graph.flag("negative indices")
        indices = graph.given(places - extent * wraps, constant=True)
    else:
        indices = _indices(graph, places.shape, extent)
    graph.op(name, [value, indices, graph.operand(places.shape)], axis=axis, **options)


@OPERATORS.define("ScatterND", traits=Trait.CHOOSES, inputs=_OVERWRITES | sizes.gathered_slices)
def _scatter_nd(call: Call) -> Output:
    positions, depth = _slice_positions(call, 0)
    inner = call.stored(0).shape[depth:]
    check_size((*positions.shape, *inner))
    count = math.prod(inner)
    return _scattered(call, np.asarray(np.add.outer(positions * count, np.arange(count).reshape(inner))))


@OPERATORS.generator("ScatterND", schemes=ANY_TYPE)
def _generate_scatter_nd(graph: GraphBuilder, name: str) -> None:
    value, options = graph.take(), _reduction(graph)
    extents = value.shape[: graph.choices.between(1, value.rank)]
    count = math.prod(extents)
    places = _distinct(graph, (count,), 0, graph.size(1, count))
    if options.get("reduction", "none") != "none" and graph.flag("repeats"):
        places = np.tile(places, 2)
    indices = np.stack(np.unravel_index(places, extents), -1) - int64(extents) * graph.flag(
        "negative indices"
    )
    updates = graph.operand((len(places), *value.shape[len(extents) :]))
    graph.op(name, [value, int64(indices), updates], **options)


@OPERATORS.define("OneHot", inputs=sizes.one_hot)
def _one_hot(call: Call) -> Moved:
    (depth,), values, real = call.integers(1), call.stored(2), call.real(0)
    if depth < 1 or values.shape != (2,) or not (np.abs(real.astype(np.float64)) < 2.0**63).all():
        raise UndefinedError("it needs a positive depth, two values and indices that int64 holds")
    indices = real.astype(np.int64)
    counted = np.where(indices < 0, indices + depth, indices)
    axis = call.option("axis", -1)
    result = indexing.one_hot(counted, depth, values[1:], values[:1], axis)
    if call.operator.version >= 11:
        return result
    # Before, a negative index was forbidden. Its row is all off in ONNX's text, and wraps in ONNX Runtime.
    return Moved(result.value, np.expand_dims(indices < 0, axis))


@OPERATORS.generator("OneHot", schemes=(*FLOATS, *WIDE))
def _generate_one_hot(graph: GraphBuilder, name: str) -> None:
    depth, shape = graph.size(1, 9), graph.shape(range(1, 4))
    indices = _indices(graph, shape, depth + 2 * graph.flag("out of range"))
    values = graph.given(number(graph, graph.option("values", ([0, 1], [5, -2]))), constant=False)
    graph.op(name, [indices, int64(depth), values], axis=graph.axis(len(shape) + 1))


@OPERATORS.define("NonZero", traits=Trait.FILTERS, inputs=flows.INDICES)
def _non_zero(call: Call) -> Moved:
    x = call.real(0)
    if not x.ndim:
        raise UnsupportedError("runtimes disagree on its shape for a scalar")
    return Moved(np.array(np.nonzero(x), np.int64))


@OPERATORS.generator("NonZero", schemes=("bool", "float32", *WIDE, "uint8"))
def _generate_non_zero(graph: GraphBuilder, name: str) -> None:
    graph.op(name, [graph.take()], Out("int64", dynamic=True))


@OPERATORS.define("Hardmax")
def _hardmax(call: Call) -> Exact:
    """Before opset 13, the axes from `axis` on count as one."""
    x, is_flattened = call.real(0), call.operator.version < 13
    with OPERANDS_MUST_FIT:
        shape, axis = x.shape, normalize_axis_index(call.option("axis", 1 if is_flattened else -1), x.ndim)
    if is_flattened:
        x = x.reshape(*shape[:axis], math.prod(shape[axis:]))
    is_peak = x == x.max(axis=axis, keepdims=True, initial=-np.inf)
    undefined = np.broadcast_to(np.isnan(x).any(axis=axis, keepdims=True), x.shape)
    is_first = is_peak & (is_peak.cumsum(axis=axis) == 1)
    return Exact(is_first.astype(np.float64).reshape(shape), undefined=undefined.reshape(shape))


@OPERATORS.generator("Hardmax", schemes=FLOATS)
def _generate_hardmax(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value], axis=graph.axis(value.rank))


@sizes.rule(1, indices=True)
def _valid_lengths(use: Use) -> dict[int, Domain]:
    return {1: sizes.between(0, use.shape(0)[use.operator.options.get("time_axis", 0)])}


@OPERATORS.define("ReverseSequence", inputs=_valid_lengths)
def _reverse_sequence(call: Call) -> Moved:
    x, lengths, time = call.stored(0), call.stored(1), call.option("time_axis")
    if x.ndim < 2 or {time, call.option("batch_axis", 1)} != {0, 1} or lengths.shape != (x.shape[1 - time],):
        raise UndefinedError(f"its axes and lengths do not fit {list(x.shape)}")
    indexing.check_indices(lengths, x.shape[time] + 1)
    steps = np.arange(x.shape[time])[:, None]
    sources = np.where(steps < lengths, lengths - 1 - steps, steps)
    return Moved(x.swapaxes(0, time)[sources, np.arange(len(lengths))].swapaxes(0, time))


@OPERATORS.generator("ReverseSequence", schemes=ANY_TYPE)
def _generate_reverse_sequence(graph: GraphBuilder, name: str) -> None:
    value, time = graph.take(range(2, 5)), graph.option("time axis", (0, 1))
    lengths = graph.given(int64(graph.random([value.shape[1 - time]], 0, value.shape[time] + 1)))
    graph.op(name, [value, lengths], time_axis=time, batch_axis=1 - time)
