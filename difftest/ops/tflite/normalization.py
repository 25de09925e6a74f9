"""Normalisations and softmax."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...formats.tflite.builder import quantized
from ..call import Call
from ..exact import Exact
from ..graph_builder import GraphBuilder, Out, Value
from ..kernels.normalization import l2_normalize, local_response_normalize, rms_normalize, standardize
from ..kernels.softmax import FROM_8_BITS, FROM_16_BITS, FixedPoint, log_softmax, softmax
from ..rounding import is_quantized, scale_and_zero
from ..schemes import QUANTISED
from ..traits import Trait
from . import OPERATORS
from .generating import activation, image
from .operands import KEEPS_TYPE, activated, like_result


def _fixed_point(call: Call) -> FixedPoint | None:
    if not call.is_quantized(0):
        return None
    return FROM_16_BITS if call.tensor(0).dtype == "int16" else FROM_8_BITS


@OPERATORS.define("SOFTMAX", objection=like_result(slice(1), widens=True))
def _softmax(call: Call) -> Exact:
    result = softmax(call.real(0), call.option("beta", 0.0), _fixed_point(call))
    if not is_quantized(call.output()):
        return result
    # Integer kernels assume a power of two, and accept a scale that is near one, such as 1 / 65535.
    scale = scale_and_zero(call.output(), 1)[0].item()
    mismatch, inner = abs(scale / 2.0 ** round(math.log2(scale)) - 1), result.bound
    if inner is None or not 0 < mismatch <= 1e-3:
        return result
    return replace(
        result, bound=lambda arithmetic: inner(arithmetic) + mismatch * result.value, unbiased=False
    )


@OPERATORS.define("LOG_SOFTMAX", objection=KEEPS_TYPE)
def _log_softmax(call: Call) -> Exact:
    return log_softmax(call.real(0), _fixed_point(call))


@OPERATORS.define("L2_NORMALIZATION", objection=KEEPS_TYPE)
def _l2_normalization(call: Call) -> Exact:
    # Integer kernels have no least norm: any non-zero vector comes out with length 1.
    return activated(call, l2_normalize(call.real(0), 1e-18 if call.is_quantized(0) else 1e-6))


# The specification fixes these.
_OUTPUTS = {
    "SOFTMAX": {"qint8": (2**-8, -128), "quint8": (2**-8, 0), "qint16": (2**-15, 0)},
    "LOG_SOFTMAX": {"qint8": (2**-4, 127), "quint8": (2**-4, 255)},
    "L2_NORMALIZATION": {"qint8": (2**-7, 0), "quint8": (2**-7, 128)},
}


@OPERATORS.generator("SOFTMAX", schemes=("float32", *QUANTISED))
@OPERATORS.generator("LOG_SOFTMAX", "L2_NORMALIZATION", schemes=("float32", "qint8", "quint8"))
def _generate_along_rows(graph: GraphBuilder, name: str) -> None:
    is_long = graph.option("long rows", (False, False, False, True))
    x = graph.operand([graph.size(1, 2), 1001], constant=False) if is_long else graph.take()
    fixed = _OUTPUTS[name].get(graph.scheme)
    options = {"beta": graph.option("beta", (1.0, 0.5, 2.5))} if name == "SOFTMAX" else {}
    graph.op(name, [x], Out(graph.scheme, quantized(*fixed) if fixed else None), **options)


@OPERATORS.define("LOCAL_RESPONSE_NORMALIZATION")
def _local_response_normalization(call: Call) -> Exact:
    return local_response_normalize(call.real(0), *map(call.option, ("radius", "bias", "alpha", "beta")))


@OPERATORS.generator("LOCAL_RESPONSE_NORMALIZATION", schemes=("float32",))
def _generate_local_response(graph: GraphBuilder, name: str) -> None:
    choices = {
        "radius": (1, 0, 2, 5),
        "bias": (1.0, 2.0),
        "alpha": (1.0, 0.1, 1e-4),
        "beta": (0.5, 1.0, 0.75),
    }
    graph.op(name, [image(graph)], **{key: graph.option(key, some) for key, some in choices.items()})


@OPERATORS.define("INSTANCE_NORM")
def _instance_norm(call: Call) -> Exact:
    """Circle has the channels last at rank 4, and in the middle at rank 3."""
    x = call.real(0)
    axes, shape = ((2,), (-1, 1)) if x.ndim == 3 else ((1, 2), (-1,))
    gamma, beta = (call.real(position).reshape(shape) for position in (1, 2))
    return activated(call, standardize(x, axes, gamma, beta, call.option("epsilon")))


def _per_channel(graph: GraphBuilder, count: int) -> Value:
    return graph.given(graph.random([count]).astype(np.float32), constant=True)


@OPERATORS.generator("INSTANCE_NORM", schemes=("float32",), only_format="circle")
def _generate_instance_norm(graph: GraphBuilder, name: str) -> None:
    x = graph.take(graph.option("rank", (4, 3)))
    gamma, beta = (_per_channel(graph, x.shape[3 if x.rank == 4 else 1]) for _ in range(2))
    graph.op(name, [x, gamma, beta], epsilon=graph.option("epsilon", (1e-5, 1e-2)), **activation(graph))


@OPERATORS.define("RMS_NORM")
def _rms_norm(call: Call) -> Exact:
    return rms_normalize(call.real(0), call.real(1), call.optional(2), call.option("epsilon"))


@OPERATORS.generator("RMS_NORM", schemes=("float32",), only_format="circle")
def _generate_rms_norm(graph: GraphBuilder, name: str) -> None:
    x = graph.take(range(3, 5))
    gamma = _per_channel(graph, 1 if graph.flag("one gamma") else x.shape[-1])
    graph.op(name, [x, gamma], epsilon=graph.option("epsilon", (1e-6, 1e-2)))


OPERATORS.declare("SOFTMAX", traits=Trait.BATCHWISE)
