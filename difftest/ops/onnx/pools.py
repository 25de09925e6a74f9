"""Pools over windows, and over all spatial axes."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..call import Call
from ..exact import Exact, require_elements
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows
from ..kernels import norms, pooling, reductions
from ..kernels.conversion import either
from ..kernels.integers import is_integer
from ..kernels.windows import Window
from ..traits import Sums, Trait
from . import OPERATORS
from .generating import BYTES, FLOATS, image, stated, window
from .sliding import auto_pad, channels_first, channels_last, check_fit, window_over


def _windows(call: Call) -> tuple[Window, Window]:
    """With the model's own padding, and with what `ceil_mode` adds to that."""
    extents = call.stored(0).shape[2:]
    padded = window = window_over(call, extents, call.option("kernel_shape", ()))
    if call.option("ceil_mode") and auto_pad(call) == "NOTSET":
        padding = []
        for extent, (before, after), span, stride in zip(
            extents, window.padding, window.spans, window.strides, strict=True
        ):
            last = -((span - extent - before - after) // stride) * stride  # where the last window starts
            if last >= extent + before:  # it may not start in the padding
                last -= stride
            padding.append((before, max(last + span - extent - before, 0) if last >= 0 else after))
        window = replace(window, padding=tuple(padding))
    elif call.option("ceil_mode") and auto_pad(call) == "VALID":
        axes = zip(extents, window.spans, window.strides, strict=True)
        if any((extent - span) % stride for extent, span, stride in axes):
            raise UnsupportedError("runtimes disagree on whether ceil_mode applies where auto_pad is VALID")
    check_fit(window, extents)
    return padded, window


@OPERATORS.define("MaxPool", traits=Trait.CHOOSES, inputs=flows.RANKS)
def _max_pool(call: Call) -> list[Exact]:
    x, (_, window) = channels_last(call.stored(0).astype(np.float64)), _windows(call)
    extents = x.shape[1:-1]
    values = pooling.max_pool(x, window)
    undefined = values.undefined | (pooling.covered(extents, window) == 0)
    largest = np.where(undefined, 0, values.value) if is_integer(call.stored(0)) else values.value
    results = [Exact(largest, undefined=undefined)]
    if len(call.operator.outputs) > 1:
        results.append(Exact(_maximum_indices(call, x, window, largest.shape), undefined=undefined))
    return list(map(channels_first, results))


def _maximum_indices(call: Call, x: Array, window: Window, shape: tuple[int, ...]) -> Array:
    """ONNX does not say which of equal elements is taken, so the lane's own choice counts if it is one."""
    extents, size = x.shape[1:-1], math.prod(x.shape[1:-1])
    starts = size * np.arange(len(x) * x.shape[-1]).reshape(len(x), *[1] * len(extents), x.shape[-1])
    numbers = np.arange(size).reshape(extents, order="F" if call.option("storage_order") else "C").ravel()
    chosen = None
    if (seen := call.seen(1, (shape[0], shape[-1], *shape[1:-1]))) is not None:
        chosen = np.argsort(numbers)[(channels_last(seen) - starts).clip(0, size - 1)]
    return np.asarray(starts + numbers[pooling.max_pool_indices(x, window, chosen).value.clip(0)])


@OPERATORS.define("AveragePool", sums=Sums())
def _average_pool(call: Call) -> Exact:
    x, (padded, window) = channels_last(call.real(0)), _windows(call)
    extents, counted = list(x.shape[1:-1]), window
    if call.option("count_include_pad"):  # but not what `ceil_mode` adds
        extents = [extent + sum(pads) for extent, pads in zip(extents, padded.padding, strict=True)]
        added = (max(new[1] - old[1], 0) for new, old in zip(window.padding, padded.padding, strict=True))
        counted = replace(window, padding=tuple((0, more) for more in added))
    counts = pooling.covered(extents, counted)[:, *map(slice, window.positions(x.shape[1:-1]))]
    result = replace(pooling.average_pool(x, window, counts), undefined=counts == 0)
    whole = np.array(math.prod(window.size))
    if call.option("count_include_pad") and not any(map(any, padded.padding)) and (counts != whole).any():
        # Where the model has no padding of its own, ONNX's examples do count what `ceil_mode` adds.
        result = either(pooling.average_pool(x, window, whole), result)
    return channels_first(result)


@OPERATORS.define("LpPool", sums=Sums())
def _lp_pool(call: Call) -> Exact:
    x, (_, window) = channels_last(call.real(0)), _windows(call)
    return channels_first(norms.norm(partial(pooling.window_sums, window), x, call.option("p", 2)))


@OPERATORS.define("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(call: Call) -> Exact:
    x = call.real(0)
    axes = tuple(range(2, x.ndim))
    if not axes:
        raise UndefinedError(f"{list(x.shape)} has no spatial axis")
    require_elements(x.shape[1:])
    if call.operator.name == "GlobalLpPool":
        return norms.norm(lambda terms: terms.sum(axes, keepdims=True), x, call.option("p", 2))
    if call.operator.name == "GlobalMaxPool":
        return reductions.extreme(x, axes, True, largest=True)
    return reductions.mean(x, axes, True)


OPERATORS.declare("GlobalAveragePool", "GlobalLpPool", sums=Sums())
OPERATORS.declare("GlobalMaxPool", inputs=flows.MOVES)


def pool(graph: GraphBuilder, name: str, value: Value) -> list[Value]:
    dtype = value.tensor.dtype
    if name.startswith("Global"):
        return graph.emit(name, [value], [dtype])
    options = window(graph, value, graph.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[name])
    if "auto_pad" not in options and (name != "LpPool" or graph.opset >= 18) and graph.flag("ceil_mode"):
        # Before opset 22, ONNX's shape inference keeps a last window that starts in the padding.
        options["ceil_mode"], size = 1, options["kernel_shape"]
        ends = options.get("pads", [0] * 2 * len(size))[len(size) :]
        options["strides"] = np.minimum(options.get("strides", 1), np.subtract(size, ends)).tolist()
    if name == "MaxPool" and graph.flag("indices"):
        return graph.emit(name, [value], [dtype, "int64"], **options, **stated(graph, storage_order=(1,)))
    choices = {"AveragePool": {"count_include_pad": (1,)}, "LpPool": {"p": (1,)}}.get(name, {})
    return graph.emit(name, [value], [dtype], **options, **stated(graph, **choices))


@OPERATORS.generator("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", schemes=FLOATS)
@OPERATORS.generator("MaxPool", schemes=BYTES, least_opset=12)
@OPERATORS.generator("GlobalLpPool", schemes=FLOATS)
def _generate_pool(graph: GraphBuilder, name: str) -> None:
    pool(graph, name, image(graph))
