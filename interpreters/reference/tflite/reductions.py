"""Operators that reduce or rank along axes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..call import Call
from ..exact import Exact, Output
from ..kernels import reductions
from ..kernels.fixed_point import widened
from . import OPERATORS
from .operands import axis_within, same_quantization, scalar, step_of


def _arguments(call: Call) -> tuple[reductions.Axes, bool]:
    """Axes may repeat, and a scalar ignores them."""
    rank = call.stored(0).ndim
    axes = {axis_within(axis, rank) for axis in call.integers(1)} if rank else set()
    return tuple(sorted(axes)), bool(call.option("keep_dims"))


@OPERATORS.define("SUM")
def _sum(call: Call) -> Exact:
    return replace(reductions.total(call.real(0), *_arguments(call)), unbiased=True)


@OPERATORS.define("MEAN")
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


@OPERATORS.define("REDUCE_PROD")
def _reduce_prod(call: Call) -> Exact:
    x, (axes, keep) = call.real(0), _arguments(call)
    result = reductions.product(x, axes, keep)
    if step := step_of(call.output()):
        return widened(result, lambda _: reductions.stepwise_product_error(x, axes, keep, step))
    return result


@OPERATORS.define("REDUCE_MAX", "REDUCE_MIN")
def _reduce_extreme(call: Call) -> Exact:
    result = reductions.extreme(call.real(0), *_arguments(call), largest=call.operator.name == "REDUCE_MAX")
    return replace(result, steps=0.5) if same_quantization(call.tensor(0), call.output()) else result


@OPERATORS.define("REDUCE_ALL", "REDUCE_ANY")
def _reduce_logic(call: Call) -> Exact:
    axes, keep = _arguments(call)
    reduce = np.all if call.operator.name == "REDUCE_ALL" else np.any
    return Exact(np.asarray(reduce(call.stored(0), axes, keepdims=keep)))


@OPERATORS.define("ADD_N")
def _add_n(call: Call) -> Exact:
    terms = np.stack([call.real(position) for position in range(len(call.inputs))])
    return replace(reductions.total(terms, (0,), keep=False), unbiased=True)


@OPERATORS.define("CUMSUM")
def _cumsum(call: Call) -> Exact:
    exclusive, reverse = bool(call.option("exclusive")), bool(call.option("reverse"))
    return reductions.cumulative_sum(call.real(0), scalar(call, 1), exclusive, reverse)


@OPERATORS.define("ARG_MAX", "ARG_MIN")
def _arg_extreme(call: Call) -> Exact:
    return reductions.extreme_index(call.real(0), scalar(call, 1), largest=call.operator.name == "ARG_MAX")


@OPERATORS.define("TOPK_V2")
def _top_k(call: Call) -> list[Output]:
    return list(reductions.top_k(call.stored(0), scalar(call, 1)))
