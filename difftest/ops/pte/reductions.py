"""Sums, extremes and rankings. In PyTorch, NaN wins every extreme."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.storage import is_float, numpy_dtype
from ..call import Call
from ..exact import Exact, Moved
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, values
from ..kernels import reductions
from ..kernels.choices import any_top_k
from ..kernels.conversion import cast
from ..kernels.normalization import variance
from ..kernels.rearranged import rearranged
from ..traits import Sums, Trait
from . import OPERATORS
from .arguments import Operand, aten, axes_of, axis_of
from .generating import EVERY, FLOATS, NUMBERS, TYPE_CODES, dim, dims

Dims = int | list[int] | None


def _axes(x: Operand, dims: Dims) -> tuple[int, ...]:
    """No dimensions mean all."""
    named = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return axes_of(named, len(x.shape))


def _terms(call: Call, x: Operand) -> Array:
    """The operand is first converted to the result's type, which a `dtype` argument only repeats."""
    dtype = call.output().dtype
    if dtype == x.dtype:
        return x.real
    converted = cast(x.real, dtype)
    if np.any(converted.undefined):
        raise UndefinedError(f"an element is no {dtype}")
    terms = np.asarray(converted.value)
    return terms.astype(numpy_dtype(dtype)).astype(np.float64) if is_float(dtype) else terms


@aten("sum", overloads=("IntList_out",), inputs=values.GROWS, sums=Sums())
def _sum(call: Call, x: Operand, dims: Dims, keep: bool, dtype: int | None) -> Exact:
    terms, axes = _terms(call, x), _axes(x, dims)
    if terms.dtype.kind == "b":
        return Exact(np.asarray(terms.any(axes, keepdims=keep)))
    return reductions.total(terms, axes, keep)


@aten("mean", sums=Sums())
def _mean(call: Call, x: Operand, dims: Dims, keep: bool, dtype: int | None) -> Exact:
    return reductions.mean(_terms(call, x), _axes(x, dims), keep)


_RANKS = range(6)


def _some_or_all(graph: GraphBuilder, x: Value, takes_none: bool = True) -> list[int] | None:
    kind = graph.option("axes", ("some", "last", "empty") + ("none",) * takes_none)
    return dims(graph, x) if kind == "some" else {"last": [-1], "empty": []}.get(kind)


def _accumulator(graph: GraphBuilder) -> tuple[int | None, str]:
    """The `dtype` argument, and the result's type."""
    is_float = graph.scheme in FLOATS
    asked = graph.option("dtype", (None, None, "float32", "float64" if is_float else "int32"))
    return (TYPE_CODES[asked], asked) if asked else (None, graph.scheme if is_float else "int64")


@OPERATORS.generator("aten::sum", schemes=EVERY)
@OPERATORS.generator("aten::mean", schemes=FLOATS)
def _generate_sum(graph: GraphBuilder, name: str) -> None:
    x, (code, out) = graph.take(_RANKS), _accumulator(graph)
    if name == "aten::mean" and graph.flag("whole"):
        graph.op(f"{name}.dtype_out", [x, code], out)
    else:
        overload = "IntList_out" if name == "aten::sum" else "out"
        graph.op(f"{name}.{overload}", [x, _some_or_all(graph, x), graph.flag("keep"), code], out)


@aten("prod", overloads=("int_out",), inputs=values.PARTIAL)
def _prod(call: Call, x: Operand, dims: Dims, keep: bool, dtype: int | None) -> Exact:
    factors, axes = _terms(call, x), _axes(x, dims)
    if factors.dtype.kind == "b":
        return Exact(np.asarray(factors.all(axes, keepdims=keep)))
    return reductions.product(factors, axes, keep)


@OPERATORS.generator("aten::prod", schemes=EVERY)
def _generate_prod(graph: GraphBuilder, name: str) -> None:
    code, out = _accumulator(graph)
    x = graph.operand([graph.size(most=3) for _ in range(graph.option("rank", range(4)))], constant=False)
    if graph.flag("whole"):
        graph.op(f"{name}.out", [x, code], out)
    else:
        graph.op(f"{name}.int_out", [x, dim(graph, x), graph.flag("keep"), code], out)


@aten("sum")
@aten("mean", overloads=("dtype_out",))
@aten("prod")
def _of_everything(call: Call, x: Operand, dtype: int | None) -> Exact:
    function = {"aten::sum": _sum, "aten::mean": _mean, "aten::prod": _prod}[call.operator.name]
    return function(call, x, None, False, dtype)


@aten("cumsum", inputs=values.GROWS)
def _cumsum(call: Call, x: Operand, dim: int, dtype: int | None) -> Exact:
    sums = reductions.cumulative_sum(np.atleast_1d(_terms(call, x)), axis_of(dim, len(x.shape)))
    return rearranged(sums, lambda values: values.reshape(x.shape))


@OPERATORS.generator("aten::cumsum", schemes=EVERY)
def _generate_cumsum(graph: GraphBuilder, name: str) -> None:
    x, (code, out) = graph.take(_RANKS), _accumulator(graph)
    graph.op(f"{name}.out", [x, dim(graph, x), code], out)


@aten("var", overloads=("out", "correction_out"))
def _var(call: Call, x: Operand, dims: Dims, correction: float | None, keep: bool) -> Exact:
    """The older overload's `unbiased` is a correction of 0 or 1."""
    axes = _axes(x, dims)
    result = variance(x.real, axes, 1 if correction is None else correction)
    return result if keep else rearranged(result, lambda values: values.squeeze(axes))


@OPERATORS.generator("aten::var", schemes=FLOATS)
def _generate_var(graph: GraphBuilder, name: str) -> None:
    x, overload = graph.take(least=2), graph.option("overload", ("correction_out", "out"))
    correction = graph.flag("unbiased") if overload == "out" else graph.option("less", (None, 0, 1, 0.5))
    graph.op(f"{name}.{overload}", [x, _some_or_all(graph, x), correction, graph.flag("keep")])


@aten("any", overloads=("all_out", "dims_out", "out"))
def _any(call: Call, x: Operand, dims: Dims = None, keep: bool = False) -> Exact:
    axes = () if dims == [] else _axes(x, dims)
    return Exact(np.asarray(np.any(x.real != 0, axes, keepdims=keep)))


@OPERATORS.generator("aten::any", schemes=EVERY)
def _generate_any(graph: GraphBuilder, name: str) -> None:
    x, overload = graph.take(_RANKS), graph.option("overload", ("all_out", "out", "dims_out"))
    axes = dim(graph, x) if overload == "out" else _some_or_all(graph, x)
    arguments = [x] if overload == "all_out" else [x, axes, graph.flag("keep")]
    graph.op(f"{name}.{overload}", arguments, "uint8" if graph.scheme == "uint8" else "bool")


def _is_largest(call: Call) -> bool:
    return call.operator.name.endswith("max")


@aten("amax", "amin")
@aten("max", "min", overloads=("unary_out",))
def _extreme(call: Call, x: Operand, dims: Dims = None, keep: bool = False) -> Exact:
    axes = _axes(x, dims)
    if any(x.shape[axis] == 0 for axis in axes):
        raise UndefinedError("an empty tensor has no largest or smallest element")
    return replace(reductions.extreme(x.real, axes, keep, _is_largest(call)), undefined=False)


OPERATORS.declare("aten::max", "aten::min", inputs=flows.RANKS)
OPERATORS.declare("aten::amax", "aten::amin", inputs=flows.MOVES)


@OPERATORS.generator("aten::amax", "aten::amin", schemes=EVERY)
def _generate_extreme(graph: GraphBuilder, name: str) -> None:
    x = graph.take(_RANKS)
    graph.op(f"{name}.out", [x, _some_or_all(graph, x, takes_none=False), graph.flag("keep")])


@OPERATORS.generator("aten::max", "aten::min", schemes=EVERY)
def _generate_extreme_with_index(graph: GraphBuilder, name: str) -> None:
    x = graph.take(_RANKS)
    if graph.flag("whole"):
        graph.op(f"{name}.unary_out", [x])
    else:
        kernel = f"{name}.dim_{name.removeprefix('aten::')}"
        graph.emit(kernel, [x, dim(graph, x), graph.flag("keep")], [graph.scheme, "int64"])


@aten("argmax", "argmin", inputs=flows.INDICES)
def _extreme_index(call: Call, x: Operand, dim: int | None, keep: bool) -> Exact:
    rows = x.real.reshape(-1) if dim is None or not x.shape else x.real
    axis = 0 if dim is None else axis_of(dim, len(x.shape))
    index = reductions.extreme_index(rows, axis, _is_largest(call)).value
    return Exact(np.expand_dims(index, _axes(x, dim)) if keep else index)


@OPERATORS.generator("aten::argmax", "aten::argmin", schemes=NUMBERS)
def _generate_extreme_index(graph: GraphBuilder, name: str) -> None:
    x = graph.take(_RANKS)
    graph.op(f"{name}.out", [x, None if graph.flag("whole") else dim(graph, x), graph.flag("keep")], "int64")


@aten("max", overloads=("dim_max",))
@aten("min", overloads=("dim_min",))
def _extreme_with_index(call: Call, x: Operand, dim: int, keep: bool) -> list[Exact]:
    return [_extreme(call, x, dim, keep), _extreme_index(call, x, dim, keep)]


@aten("topk", overloads=("values",), traits=Trait.CHOOSES, inputs=flows.RANKS)
def _topk(call: Call, x: Operand, k: int, dim: int, largest: bool, in_order: bool) -> list[Moved]:
    axis = axis_of(dim, len(x.shape))

    def rows(values: Array) -> Array:
        return np.moveaxis(np.atleast_1d(values), axis, -1)

    def back(values: Array) -> Array:
        return np.moveaxis(values, -1, axis) if x.shape else values.reshape(())

    chosen = rows(call.observed[1]) if call.observed else None
    values, indices = any_top_k(rows(x.real), k if x.shape else k or 1, largest, in_order, chosen)
    return [
        Moved(back(part.value).astype(dtype), back(np.broadcast_to(part.undefined, part.value.shape)))
        for part, dtype in ((values, x.stored.dtype), (indices, np.dtype(np.int64)))
    ]


@OPERATORS.generator("aten::topk", schemes=NUMBERS)
def _generate_topk(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(5))
    axis = dim(graph, x)
    count = graph.choices.between(1, (x.shape or (1,))[axis])
    arguments = [x, count, axis, not graph.flag("smallest"), not graph.flag("unsorted")]
    graph.emit(f"{name}.values", arguments, [graph.scheme, "int64"])
