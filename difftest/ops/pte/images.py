"""Pools and resizes of [batch, channels, height, width]. Pools take images without a batch too."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..call import Call
from ..exact import Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder
from ..inputs import flows
from ..kernels import pooling, resize
from ..kernels.integers import is_integer, truncated_quotient
from ..kernels.rearranged import rearranged
from ..kernels.resize import Sampling
from ..kernels.windows import Window
from ..traits import Sums
from . import OPERATORS
from .arguments import Operand, aten, per_axis
from .generating import FLOATS, NUMBERS, abridged, image, keep_layout, option_per_axis, planes


def _channels_last(x: Operand) -> Array:
    if len(x.shape) not in (3, 4) or 0 in x.shape[-2:]:
        raise UndefinedError(f"{list(x.shape)} is no image")
    return np.moveaxis(x.real if len(x.shape) == 4 else x.real[None], 1, -1)


def _laid_out_like(x: Operand, result: Exact) -> Exact:
    return rearranged(result, lambda values: np.moveaxis(values if len(x.shape) == 4 else values[0], -1, -3))


def _window(
    x: Operand, size: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil: bool
) -> Window:
    margins = per_axis(padding or [0], 2)
    sizes, strides, dilations = (per_axis(values, 2) for values in (size, stride or size, dilation or [1]))
    window = Window(sizes, strides, dilations, tuple((width, width) for width in margins))
    padded = []
    for extent, width, span, step in zip(x.shape[-2:], margins, window.spans, strides, strict=True):
        last = (extent + 2 * width - span + (step - 1) * ceil) // step * step  # where the last window starts
        if last >= extent + width:  # it may not start in the padding
            last -= step
        if last < 0 or not 0 <= 2 * width <= span:
            raise UndefinedError(f"a window of {span} does not fit {extent} elements padded by {width}")
        padded.append((width, max(last + span - extent - width, 0)))
    return replace(window, padding=tuple(padded))


@aten("max_pool2d_with_indices", inputs=flows.RANKS)
def _max_pool(
    call: Call,
    x: Operand,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil: bool,
) -> list[Exact]:
    images, window = _channels_last(x), _window(x, size, stride, padding, dilation, ceil)
    if is_integer(images):  # float64 would round the largest, so their ranks are pooled
        levels, ranks = np.unique(images, return_inverse=True)
        images = ranks.reshape(images.shape).astype(np.float64)
    values = Exact(pooling.max_pool(images, window).value)  # NaN wins
    if is_integer(x.stored):
        values = Exact(levels[values.value.clip(0).astype(np.intp)], undefined=values.value < 0)
    return [_laid_out_like(x, values), _laid_out_like(x, pooling.max_pool_indices(images, window))]


@aten("avg_pool2d", sums=Sums())
def _avg_pool(
    call: Call,
    x: Operand,
    size: list[int],
    stride: list[int],
    padding: list[int],
    ceil: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Exact:
    images, window = _channels_last(x), _window(x, size, stride, padding, [1], ceil)
    if divisor == 0:
        raise UndefinedError("its divisor is 0")
    extents, counted = list(x.shape[-2:]), window
    if counts_padding:  # but never what `ceil` adds beyond it
        extents = [extent + 2 * pair[0] for extent, pair in zip(extents, window.padding, strict=True)]
        counted = replace(
            window, padding=tuple((0, max(after - before, 0)) for before, after in window.padding)
        )
    divisors = pooling.covered(extents, counted) if divisor is None else np.array(divisor)
    if is_integer(images):
        sums = window.slide(images).sum((3, 4), np.int64)
        overflows = window.slide(np.abs(images.astype(np.float64))).sum((3, 4)) >= 2.0**63
        result = Exact(truncated_quotient(sums, divisors.astype(np.int64)), undefined=overflows)
    else:
        result = pooling.average_pool(images, window, divisors)
    return _laid_out_like(x, result)


@OPERATORS.generator("aten::avg_pool2d", schemes=(*FLOATS, "int64"))
@OPERATORS.generator("aten::max_pool2d_with_indices", schemes=NUMBERS)
def _generate_pool(graph: GraphBuilder, name: str) -> None:
    averages = name == "aten::avg_pool2d"
    sizes = option_per_axis(graph, "size", (2, 1, 3, 5))
    strides = [] if graph.flag("default stride") else option_per_axis(graph, "stride", (1, 2, 3))
    dilations = option_per_axis(graph, "dilation", (1,) if averages else (1, 2))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    x = planes(graph, [graph.size(most=3) for _ in range(graph.option("leading axes", (2, 1)))], spans)
    padding = [graph.choices.below(size // 2 + 1) for size in sizes]
    window, ceil = [abridged(graph, values) for values in (sizes, strides, padding)], graph.flag("ceil")
    if averages:
        divisor = [graph.flag("counts padding"), graph.option("divisor", (None, None, 3))]
        keep_layout(graph, x, graph.op(f"{name}.out", [x, *window, ceil, *divisor]))
    else:
        results = graph.emit(f"{name}.out", [x, *window, dilations, ceil], [graph.scheme, "int64"])
        keep_layout(graph, x, *results)


@aten("_adaptive_avg_pool2d", sums=Sums())
def _adaptive_avg_pool(call: Call, x: Operand, size: list[int]) -> Exact:
    return _laid_out_like(x, pooling.adaptive_average_pool(_channels_last(x), per_axis(size, 2)))


@OPERATORS.generator("aten::_adaptive_avg_pool2d", schemes=FLOATS)
def _generate_adaptive_pool(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [graph.take(range(3, 5)), option_per_axis(graph, "size", (1, 2, 3, 7))])


def _samplings(x: Operand, size: list[int] | None, factors: list[float] | None) -> list[Sampling]:
    """A given factor sets the step, even where the size that it leads to is rounded down."""
    batch, channels, *extents = x.shape
    if bool(size) == bool(factors):
        raise UndefinedError("it needs either a size or scale factors")
    counts = size or [math.floor(old * factor) for old, factor in zip(extents, factors or (), strict=True)]
    if len(counts) != 2 or min(*counts, *extents) < 1:
        raise UndefinedError(f"{extents} cannot be resized to {counts}")
    check_size((batch, channels, counts[0], max(counts[1], extents[1])))
    return [
        Sampling(at + 2, count, *((1, factors[at]) if factors else (extent, count)))
        for at, (extent, count) in enumerate(zip(extents, counts, strict=True))
    ]


@aten("upsample_bilinear2d", overloads=("vec_out",))
def _bilinear(
    call: Call, x: Operand, size: list[int] | None, align_corners: bool, factors: list[float] | None
) -> Exact:
    def placed(sampling: Sampling) -> Sampling:
        extent, count = x.shape[sampling.axis], sampling.count
        if align_corners or count == extent:  # an axis that keeps its size is copied, whatever its factor
            return Sampling(sampling.axis, count, (extent - 1) * (count > 1), max(count - 1, 1))
        return replace(sampling, before=0.5, after=-0.5)

    samplings = list(map(placed, _samplings(x, size, factors)))
    result = resize.resize_linear(x.real.astype(np.float64, copy=False), samplings)
    if not is_integer(x.stored):
        return result
    inner = result.bound
    assert inner is not None
    # Integers may be truncated, or rounded after each axis.
    return Exact(np.rint(result.value), lambda arithmetic: 1.0 + inner(arithmetic))


@aten("upsample_nearest2d", overloads=("vec_out",), inputs=flows.MOVES)
def _nearest(call: Call, x: Operand, size: list[int] | None, factors: list[float] | None) -> Output:
    def by_sizes(sampling: Sampling) -> Sampling:
        extent, count = x.shape[sampling.axis], sampling.count
        return Sampling(sampling.axis, count, extent, count) if count in (extent, 2 * extent) else sampling

    samplings = _samplings(x, size, factors)
    result: Output = Moved(resize.nearest(x.stored, samplings))
    if resize.on_boundary(samplings):
        result = resize.resize_nearest(x.real, samplings)
    # Some of PyTorch's kernels ignore the factor of an axis that keeps or doubles its size.
    places = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    disputed = resize.nearest(places, samplings) != resize.nearest(places, list(map(by_sizes, samplings)))
    return replace(result, undefined=result.undefined | disputed)


@OPERATORS.generator("aten::upsample_bilinear2d", "aten::upsample_nearest2d", schemes=(*FLOATS, "uint8"))
def _generate_upsample(graph: GraphBuilder, name: str) -> None:
    x = image(graph)
    corners = [graph.flag("align corners")] if "bilinear" in name else []
    if graph.flag("factors"):
        factors = [
            graph.choices.pick((2.0, 1.0, 1.5, 3.0, 1.3) + (0.5,) * (size > 1)) for size in x.shape[2:]
        ]
        result = graph.op(f"{name}.vec_out", [x, None, *corners, factors])
    else:
        result = graph.op(f"{name}.vec_out", [x, [graph.size(most=17), graph.size(most=17)], *corners, None])
    keep_layout(graph, x, result)
