"""Softmax, and the operators that divide by a norm."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...errors import UndefinedError
from ...formats.graph import Array, Operator, Subgraph
from ...formats.onnx.terms import DTYPES
from ..arithmetic import FP16, OF_DTYPE, Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..inputs.domain import Domain
from ..kernels import normalization, norms
from ..kernels.conversion import computed_in, either
from ..kernels.rearranged import rearranged
from ..kernels.softmax import log_softmax, softmax
from ..traits import Trait
from . import OPERATORS
from .generating import FLOATS, stated


def _axis(call: Call, default: int) -> int:
    return normalize_axis_index(call.option("axis", default), call.stored(0).ndim)


def _epsilon(call: Call) -> float:
    return float(np.float32(call.option("epsilon", 1e-5)))


def _rows(x: Array, axis: int) -> Array:
    """The axes from `axis` on, as one."""
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))


def _shaped_like(x: Array, result: Exact) -> Exact:
    with OPERANDS_MUST_FIT:
        return rearranged(result, lambda values: values.reshape(x.shape))


def _moments_in(call: Call) -> normalization.MomentsIn:
    """They are taken in `stash_type`, unless a lane runs a wider model in float16."""
    stash, own = OF_DTYPE.get(DTYPES.get(call.option("stash_type", 1), "")), OF_DTYPE[call.tensor(0).dtype]

    def chosen(lane: Arithmetic) -> Arithmetic:
        is_all_half = lane.largest == FP16.largest and own is not FP16
        return stash if stash and stash.digits > lane.digits and not is_all_half else lane

    return chosen


def _in_stash_type(call: Call, compute: Callable[[Array], list[Exact]]) -> list[Exact]:
    """The moments may be taken in `stash_type`, which is float32 even for a float64 operand."""
    x, name = call.real(0), DTYPES.get(call.option("stash_type", 1), "")
    if name not in OF_DTYPE:
        raise UndefinedError("its stash_type is no float")
    stash, results = OF_DTYPE[name], compute(x)
    if stash.digits >= OF_DTYPE[call.tensor(0).dtype].digits:
        return results
    pairs = zip(results, compute(stash.round(x)), strict=True)
    return [either(computed_in(first, stash), computed_in(second, stash)) for first, second in pairs]


@OPERATORS.define("Softmax", "LogSoftmax", traits=Trait.ROWWISE)
def _softmax(call: Call) -> Exact:
    x, function = call.real(0), softmax if call.operator.name == "Softmax" else log_softmax
    if call.operator.version < 13:
        return _shaped_like(x, function(_rows(x, _axis(call, 1))))
    axis = _axis(call, -1)
    return rearranged(function(np.moveaxis(x, axis, -1)), lambda values: np.moveaxis(values, -1, axis))


@OPERATORS.generator("Softmax", "LogSoftmax", schemes=FLOATS)
def _generate_softmax(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(1, 6))
    options = {"axis": graph.axis(value.rank)} if value.rank < 2 or graph.flag("axis") else {}
    graph.op(name, [value], **options)


@OPERATORS.objects_to("BatchNormalization")
def _trains(subgraph: Subgraph, operator: Operator) -> str | None:
    trains = operator.in_training or operator.options.get("training_mode") or len(operator.outputs) > 1
    return "the reference interpreter lacks its training mode" if trains else None


@OPERATORS.define("BatchNormalization", inputs=values.within(Domain(low=0), 4))
def _batch_norm(call: Call) -> Exact:
    x = call.real(0)
    shape = (x.shape[1] if x.ndim > 1 else 1, *[1] * (x.ndim - 2))
    if not call.option("spatial", 1):  # in opsets 7 and 8, each element may have statistics of its own
        shape = x.shape[1:]
    with OPERANDS_MUST_FIT:
        gamma, beta, mean, variance = (call.real(at).reshape(shape) for at in range(1, 5))
    return normalization.batch_normalize(x, mean, variance, gamma, beta, _epsilon(call))


_EPSILONS = (1e-3, 1e-12, 0.5)


def batch_normalize(graph: GraphBuilder, value: Value) -> Value:
    channels, constant = value.shape[1:2], not graph.flag("run-time statistics")
    operands = [graph.operand(channels, low=low, constant=constant) for low in (None, None, None, 0.01)]
    return graph.op("BatchNormalization", [value, *operands], **stated(graph, epsilon=_EPSILONS))


@OPERATORS.generator("BatchNormalization", schemes=FLOATS)
def _generate_batch_norm(graph: GraphBuilder, name: str) -> None:
    batch_normalize(graph, graph.take(range(2, 6)))


@OPERATORS.define("InstanceNormalization")
def _instance_norm(call: Call) -> Exact:
    x = call.real(0)
    with OPERANDS_MUST_FIT:
        gamma, beta = (call.real(at).reshape(x.shape[1], 1) for at in (1, 2))
    return _shaped_like(x, normalization.standardize(_rows(x, 2), (2,), gamma, beta, _epsilon(call)))


@OPERATORS.define("GroupNormalization")
def _group_norm(call: Call) -> list[Exact]:
    """Before opset 21, its scale and bias have one value for each group."""
    groups, (batch, channels, *spatial) = call.option("num_groups"), call.stored(0).shape
    each = channels // groups if call.operator.version >= 21 else 1
    with OPERANDS_MUST_FIT:
        gamma, beta = (call.real(at).reshape(groups, each, 1) for at in (1, 2))

    def compute(x: Array) -> list[Exact]:
        with OPERANDS_MUST_FIT:
            grouped = x.reshape(batch, groups, channels // groups, math.prod(spatial))
        # ONNX defines it by a function that takes the squared mean from the mean square.
        result = normalization.standardize(
            grouped, (2, 3), gamma, beta, _epsilon(call), by_squares=True, moments_in=_moments_in(call)
        )
        return [_shaped_like(x, result)]

    return _in_stash_type(call, compute)


@OPERATORS.generator("InstanceNormalization", schemes=FLOATS)
@OPERATORS.generator("GroupNormalization", schemes=FLOATS, least_opset=21)
def _generate_channel_norm(graph: GraphBuilder, name: str) -> None:
    value, options = graph.take(range(3, 6)), stated(graph, epsilon=_EPSILONS)
    channels = value.shape[1]
    if name == "GroupNormalization":
        options["num_groups"] = graph.choices.pick([n for n in range(1, channels + 1) if channels % n == 0])
    graph.op(name, [value, graph.operand([channels]), graph.operand([channels])], **options)


@OPERATORS.define("LayerNormalization", traits=Trait.ROWWISE)
def _layer_norm(call: Call) -> list[Exact]:
    axes, count = tuple(range(_axis(call, -1), call.stored(0).ndim)), call.output_count
    gamma, beta = call.real(1), call.real(2) if call.has(2) else np.zeros(())

    def compute(x: Array) -> list[Exact]:
        moments = normalization.statistics(x, axes, _epsilon(call)) if count > 1 else ()
        result = normalization.standardize(x, axes, gamma, beta, _epsilon(call), moments_in=_moments_in(call))
        return [_shaped_like(x, result), *moments][:count]

    return _in_stash_type(call, compute)


@OPERATORS.generator("LayerNormalization", schemes=FLOATS, least_opset=17)
def _generate_layer_norm(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank)
    factors = [graph.operand(value.shape[axis:]) for _ in range(graph.option("factors", (2, 1)))]
    outs = ["", *["float32"] * 2 * graph.flag("statistics")]
    graph.emit(name, [value, *factors], outs, axis=axis, **stated(graph, epsilon=_EPSILONS))


@OPERATORS.define("RMSNormalization", traits=Trait.ROWWISE)
def _rms_norm(call: Call) -> list[Exact]:
    axis = _axis(call, -1)
    with OPERANDS_MUST_FIT:
        gamma = _rows(np.broadcast_to(call.real(1), call.stored(0).shape), axis)

    def compute(x: Array) -> list[Exact]:
        result = normalization.rms_normalize(_rows(x, axis), gamma, None, _epsilon(call), _moments_in(call))
        return [_shaped_like(x, result)]

    return _in_stash_type(call, compute)


@OPERATORS.generator("RMSNormalization", schemes=FLOATS, least_opset=23)
def _generate_rms_norm(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    axis = graph.axis(value.rank)
    graph.op(name, [value, graph.operand(value.shape[axis:])], axis=axis, **stated(graph, epsilon=_EPSILONS))


@OPERATORS.define("LpNormalization")
def _lp_norm(call: Call) -> Exact:
    return norms.normalize(call.real(0), _axis(call, -1), call.option("p", 2))


@OPERATORS.generator("LpNormalization", schemes=FLOATS)
def _generate_lp_norm(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op(name, [value], axis=graph.axis(value.rank), **stated(graph, p=(1,)))


@OPERATORS.define("LRN")
def _lrn(call: Call) -> Exact:
    size = call.option("size")
    if size < 1:
        raise UndefinedError("its size is not positive")
    bias, beta = call.option("bias", 1.0), call.option("beta", 0.75)
    alpha = float(np.float32(call.option("alpha", 1e-4))) / size
    x = np.moveaxis(call.real(0), 1, -1)
    result = normalization.local_response_normalize(x, (size - 1) // 2, bias, alpha, beta, ahead=size // 2)
    return rearranged(result, lambda values: np.moveaxis(values, -1, 1))


@OPERATORS.generator("LRN", schemes=FLOATS)
def _generate_lrn(graph: GraphBuilder, name: str) -> None:
    options = stated(graph, alpha=(0.1, 1.0), beta=(0.5, 1.0), bias=(2.0, 0.5))
    graph.op(name, [graph.take(4)], size=graph.option("size", (3, 1, 5, 2, 4)), **options)
