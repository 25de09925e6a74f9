"""Sums, norms, extremes and rankings along axes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...errors import UnsupportedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved
from ..graph_builder import GraphBuilder
from ..inputs import flows, sizes, values
from ..kernels import norms, reductions
from ..kernels.choices import any_top_k
from ..kernels.integers import is_integer
from ..kernels.rearranged import rearranged
from ..traits import Sums, Trait
from . import OPERATORS
from .generating import BYTES, FLOATS, WIDE, int64, some_axes, stated, with_axes

_AXES = sizes.reduced_axes("keepdims", True)


def _axes(call: Call) -> tuple[tuple[int, ...], bool]:
    """And whether they are kept. They are an attribute before opset 18, or 13 for ReduceSum."""
    rank = call.stored(0).ndim
    named = call.integers(1) if call.has(1) else call.option("axes", ())
    if not named and not call.option("noop_with_empty_axes"):
        named = range(rank)
    with OPERANDS_MUST_FIT:
        return tuple(set(normalize_axis_tuple(named, rank, allow_duplicate=True))), bool(
            call.option("keepdims", 1)
        )


_PLAIN = {"ReduceSum": reductions.total, "ReduceMean": reductions.mean, "ReduceProd": reductions.product}


@OPERATORS.define(*_PLAIN, inputs=_AXES)
def _plain(call: Call) -> Exact:
    return _PLAIN[call.operator.name](call.real(0), *_axes(call))


OPERATORS.declare("ReduceSum", inputs=values.GROWS, sums=Sums())
OPERATORS.declare("ReduceMean", sums=Sums())
OPERATORS.declare("ReduceProd", inputs=values.PARTIAL)


@OPERATORS.define("ReduceMax", "ReduceMin", inputs=flows.MOVES | _AXES)
def _extreme(call: Call) -> Exact:
    x, (axes, keep), largest = call.real(0), _axes(call), call.operator.name == "ReduceMax"
    result = reductions.extreme(x, axes, keep, largest)
    if x.size:
        return result
    # The extreme of nothing is the far end of the type.
    ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if is_integer(x) else (-np.inf, np.inf)
    end = not largest if x.dtype == bool else ends[not largest]
    return Exact(np.full(result.value.shape, end, x.dtype))


@OPERATORS.define("ReduceL1", "ReduceSumSquare", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", inputs=_AXES)
def _composite(call: Call) -> Exact:
    x, (axes, keep), name = call.real(0), _axes(call), call.operator.name

    def adder(terms: Array) -> Array:
        return np.asarray(np.sum(terms, axes, keepdims=keep))

    if name in ("ReduceL1", "ReduceSumSquare"):
        return norms.sum_of_powers(adder, x, 1 if name == "ReduceL1" else 2)
    if is_integer(x):
        raise UnsupportedError("ONNX does not say how it rounds integers")
    if name == "ReduceL2":
        return norms.norm(adder, x, 2)
    return norms.log_sum(adder, x) if name == "ReduceLogSum" else norms.log_sum_exp(x, axes, keep)


OPERATORS.declare("ReduceL1", "ReduceSumSquare", inputs=values.GROWS, sums=Sums())
OPERATORS.declare("ReduceL2", sums=Sums())
OPERATORS.declare("ReduceLogSum", inputs=values.POSITIVE)


@OPERATORS.generator(
    "ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin", schemes=(*FLOATS, *WIDE)
)
@OPERATORS.generator("ReduceL1", "ReduceSumSquare", schemes=(*FLOATS, *WIDE))
@OPERATORS.generator("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", schemes=FLOATS)
@OPERATORS.generator("ReduceMax", "ReduceMin", schemes=BYTES, least_opset=12)
@OPERATORS.generator("ReduceMax", "ReduceMin", schemes=("bool",), least_opset=20)
def _generate_reduce(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6), low=0.1 if name == "ReduceLogSum" else None)
    since = 13 if name == "ReduceSum" else 18
    axes = [] if graph.flag("no axes") else some_axes(graph, value.rank)
    options = stated(graph, keepdims=(0,), noop_with_empty_axes=(1,) * (graph.opset >= since))
    with_axes(graph, name, value, axes, since, **options)


@OPERATORS.define("ArgMax", "ArgMin", inputs=flows.INDICES)
def _extreme_index(call: Call) -> Exact:
    x, is_last = call.real(0), call.option("select_last_index")
    axis = normalize_axis_index(call.option("axis"), x.ndim)
    result = reductions.extreme_index(
        np.flip(x, axis) if is_last else x, axis, call.operator.name == "ArgMax"
    )
    if is_last:
        result = replace(result, value=np.asarray(x.shape[axis] - 1 - result.value))
    return (
        rearranged(result, lambda values: np.expand_dims(values, axis))
        if call.option("keepdims", 1)
        else result
    )


@OPERATORS.generator("ArgMax", "ArgMin", schemes=(*FLOATS, *WIDE, *BYTES))
def _generate_extreme_index(graph: GraphBuilder, name: str) -> None:
    value, options = graph.take(), stated(graph, keepdims=(0,), select_last_index=(1,) * (graph.opset >= 12))
    graph.op(name, [value], "int64", axis=graph.axis(value.rank), **options)


@OPERATORS.define("CumSum", inputs=values.GROWS | sizes.along_axes)
def _cumulative_sum(call: Call) -> Exact:
    (axis,) = call.integers(1)
    return reductions.cumulative_sum(
        call.real(0), axis, bool(call.option("exclusive")), bool(call.option("reverse"))
    )


@OPERATORS.generator("CumSum", schemes=("float32", "float64", *WIDE))
@OPERATORS.generator("CumSum", schemes=("float16",), least_opset=14)
def _generate_cumulative_sum(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value, int64(graph.axis(value.rank))], **stated(graph, exclusive=(1,), reverse=(1,)))


@OPERATORS.define("TopK", traits=Trait.CHOOSES, inputs=flows.RANKS | sizes.top_k)
def _top_k(call: Call) -> list[Moved]:
    """Of equal elements the first is taken. Without `sorted`, they may come in any order."""
    (k,) = call.integers(1) if call.operator.version >= 10 else [call.option("k")]
    axis, largest = call.option("axis", -1), bool(call.option("largest", 1))
    rows = np.moveaxis(call.real(0), axis, -1)
    indices = reductions.ranking(rows, k, largest)
    undefined: Array = np.asarray(np.isnan(rows).any(-1, keepdims=True))
    if not call.option("sorted", 1):
        chosen = np.moveaxis(call.observed[1], axis, -1) if call.observed else None
        _, free = any_top_k(rows, k, largest, False, chosen)
        indices, undefined = free.value, undefined | free.undefined
    indices, undefined = np.moveaxis(indices, -1, axis), np.moveaxis(undefined, -1, axis)
    return [Moved(np.take_along_axis(call.stored(0), indices, axis), undefined), Moved(indices, undefined)]


@OPERATORS.generator("TopK", schemes=FLOATS, least_opset=7)
@OPERATORS.generator("TopK", schemes=(*WIDE, *BYTES))
def _generate_top_k(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank, negative=graph.opset >= 11)
    count, options = (
        graph.choices.between(1, value.shape[axis]),
        stated(graph, largest=(0,) * (graph.opset >= 11)),
    )
    if graph.opset < 10:
        graph.emit(name, [value], ["", "int64"], axis=axis, k=count)
    else:
        graph.emit(name, [value, int64([count])], ["", "int64"], axis=axis, **options)
