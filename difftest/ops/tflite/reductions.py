"""Operators that reduce or rank along axes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Output
from ..graph_builder import GraphBuilder, Out, Value, like
from ..inputs import flows, sizes, values
from ..kernels import reductions
from ..kernels.fixed_point import widened
from ..traits import Sums, Trait
from . import OPERATORS
from .generating import NUMBERS, int32, positions, same_type_operand, some_axes
from .operands import KEEPS_TYPE, ONE_TYPE, axis_within, same_quantization, scalar, step_of

_AXES = sizes.reduced_axes("keep_dims", False)


def _arguments(call: Call) -> tuple[reductions.Axes, bool]:
    """Axes may repeat, and a scalar ignores them."""
    rank = call.stored(0).ndim
    axes = {axis_within(axis, rank) for axis in call.integers(1)} if rank else set()
    return tuple(sorted(axes)), bool(call.option("keep_dims"))


@OPERATORS.define("SUM", inputs=values.GROWS | _AXES, sums=Sums(), objection=KEEPS_TYPE)
def _sum(call: Call) -> Exact:
    return replace(reductions.total(call.real(0), *_arguments(call)), unbiased=True)


@OPERATORS.define("MEAN", inputs=_AXES, sums=Sums(), objection=KEEPS_TYPE)
def _mean(call: Call) -> Exact:
    """A kernel may rescale the stored values, to 0.75 steps, and add the zero point's rounded share."""
    result = reductions.mean(call.real(0), *_arguments(call))
    source, step = call.tensor(0), step_of(call.output())
    zero = int(source.quantization.zero_points[0]) if source.quantization and call.is_quantized(0) else 0
    if not (zero and step) or same_quantization(source, call.output()):
        return replace(result, unbiased=True)
    share = zero * step_of(source) / step
    beyond_a_step = max(0.75 + abs(share - np.rint(share)) - 1, 0.0)
    return widened(result, lambda _: beyond_a_step * step)


@OPERATORS.define("REDUCE_PROD", inputs=values.PARTIAL | _AXES, objection=KEEPS_TYPE)
def _reduce_prod(call: Call) -> Exact:
    x, (axes, keep) = call.real(0), _arguments(call)
    result = reductions.product(x, axes, keep)
    if step := step_of(call.output()):
        return widened(result, lambda _: reductions.stepwise_product_error(x, axes, keep, step))
    return result


def reduced(graph: GraphBuilder, name: str, value: Value) -> Value:
    kind = graph.option("axes", ("one", "several", "all", "inner", "repeated", "none"))
    axes = [graph.axis(value.rank)]
    axes = {
        "several": some_axes(graph, value.rank),
        "all": list(range(value.rank)),
        "inner": list(range(1, value.rank - 1)) or axes,
        "repeated": [*axes, axes[0] % value.rank],
        "none": [],
    }.get(kind, axes)
    out = like(value) if name in ("REDUCE_MAX", "REDUCE_MIN") or graph.flag("same scale") else ""
    return graph.op(name, [value, int32(axes)], out, keep_dims=graph.flag("keep_dims"))


@OPERATORS.generator("REDUCE_PROD", schemes=("float32", "int32", "int64", "qint8", "qint16"))
def _generate_product(graph: GraphBuilder, name: str) -> None:
    """Of few factors, since a long product only overflows."""
    value = graph.take(
        fits=lambda value: value.sample.size <= 27,
        shape=lambda: [graph.size(1, 3) for _ in range(graph.option("rank", range(1, 4)))],
    )
    reduced(graph, name, value)


@OPERATORS.define("REDUCE_MAX", "REDUCE_MIN", inputs=flows.MOVES | _AXES, objection=KEEPS_TYPE)
def _reduce_extreme(call: Call) -> Exact:
    result = reductions.extreme(call.real(0), *_arguments(call), largest=call.operator.name == "REDUCE_MAX")
    return replace(result, steps=0.5) if same_quantization(call.tensor(0), call.output()) else result


@OPERATORS.define("REDUCE_ALL", "REDUCE_ANY", inputs=_AXES)
def _reduce_logic(call: Call) -> Exact:
    axes, keep = _arguments(call)
    reduce = np.all if call.operator.name == "REDUCE_ALL" else np.any
    return Exact(np.asarray(reduce(call.stored(0), axes, keepdims=keep)))


@OPERATORS.generator("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", schemes=NUMBERS)
@OPERATORS.generator("REDUCE_ALL", "REDUCE_ANY", schemes=("bool",))
def _generate_reduction(graph: GraphBuilder, name: str) -> None:
    reduced(graph, name, graph.take(range(1, 6)))


@OPERATORS.define("ADD_N", inputs=values.GROWS, objection=ONE_TYPE)
def _add_n(call: Call) -> Exact:
    with OPERANDS_MUST_FIT:
        terms = np.stack([call.real(position) for position in range(len(call.inputs))])
    return replace(reductions.total(terms, (0,), keep=False), unbiased=True)


@OPERATORS.generator("ADD_N", schemes=("float32", "int32", "qint8"))
def _generate_add_n(graph: GraphBuilder, name: str) -> None:
    first = graph.take(range(5))
    others = [
        same_type_operand(graph, first, first.shape) for _ in range(graph.option("others", (1, 2, 4, 8)))
    ]
    graph.op(name, [first, *others])


@OPERATORS.define("CUMSUM", inputs=values.GROWS | sizes.along_axes, objection=KEEPS_TYPE)
def _cumsum(call: Call) -> Exact:
    exclusive, reverse = bool(call.option("exclusive")), bool(call.option("reverse"))
    return reductions.cumulative_sum(call.real(0), scalar(call, 1), exclusive, reverse)


@OPERATORS.generator("CUMSUM", schemes=("float32", "int32", "int64", "qint8"))
def _generate_cumsum(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = int32(graph.axis(value.rank))
    graph.op(name, [value, axis], exclusive=graph.flag("exclusive"), reverse=graph.flag("reverse"))


@OPERATORS.define("ARG_MAX", "ARG_MIN", inputs=flows.INDICES | _AXES)
def _arg_extreme(call: Call) -> Exact:
    return reductions.extreme_index(call.real(0), scalar(call, 1), largest=call.operator.name == "ARG_MAX")


@OPERATORS.generator("ARG_MAX", "ARG_MIN", schemes=(*NUMBERS, "bool"))
def _generate_arg_extreme(graph: GraphBuilder, name: str) -> None:
    value, dtype = graph.take(range(1, 6)), graph.option("type", ("int32", "int64"))
    axis = graph.axis(value.rank)
    operand = positions(graph, [axis] if graph.flag("axis in a list") else axis)
    graph.op(name, [value, operand], dtype, output_type=dtype)


@OPERATORS.define("TOPK_V2", inputs=flows.INDICES | sizes.top_k, objection=KEEPS_TYPE)
def _top_k(call: Call) -> list[Output]:
    return list(reductions.top_k(call.stored(0), scalar(call, 1)))


@OPERATORS.generator("TOPK_V2", schemes=NUMBERS)
def _generate_top_k(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.emit(name, [value, int32(graph.choices.between(1, value.shape[-1]))], [like(value), Out("int32")])


OPERATORS.declare("MEAN", traits=Trait.BATCHWISE)
