"""Operators that work on an image's windows as columns: Col2Im and DeformConv."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import Exact, Noisy, check_size, noise_of
from ..graph_builder import GraphBuilder
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..kernels import sampling
from ..kernels.products import Weights, matmul
from ..kernels.rearranged import rearranged
from ..kernels.reductions import summed
from ..kernels.windows import Window
from ..traits import weighted_sum
from . import OPERATORS
from .generating import FLOATS, WIDE, int64
from .sliding import check_fit, stated_window

_FURTHEST = 2.0**24  # pixels. Beyond, a kernel's conversion of a coordinate to an integer may overflow.


def _coordinates(window: Window, extents: tuple[int, ...]) -> Array:
    """Where each tap of each window lies, as [axis, tap, window]. The padding lies outside the image."""
    check_fit(window, extents)
    positions, count = window.positions(extents), len(extents)
    check_size([count, *window.size, *positions])
    taps = np.indices(window.size).reshape(count, -1, 1) * np.reshape(window.dilations, (-1, 1, 1))
    starts = np.indices(positions).reshape(count, 1, -1) * np.reshape(window.strides, (-1, 1, 1))
    return np.asarray(taps + starts - np.reshape([before for before, _ in window.padding], (-1, 1, 1)))


@OPERATORS.define("Col2Im", inputs=values.GROWS | sizes.screened(1, 2))
def _fold(call: Call) -> Exact:
    """Adds each column's elements to the places in the image that its window covers."""
    x, extents, size = call.real(0), tuple(call.integers(1)), call.integers(2)
    if x.dtype.kind not in "fiu":
        raise UnsupportedError(f"ONNX does not say how it adds {call.tensor(0).dtype}")
    if x.ndim != 3 or len(extents) != len(size) or min(extents, default=0) < 1:
        raise UndefinedError(f"blocks of {size} and an image of {list(extents)} do not fit {list(x.shape)}")
    at = _coordinates(stated_window(call, size), extents)
    channels, rest = divmod(x.shape[1], at.shape[1])
    if rest or x.shape[2] != at.shape[2]:
        raise UndefinedError(f"{list(x.shape)} does not hold {at.shape[2]} blocks of {size}")
    check_size([len(x), channels, *extents])
    is_inside = np.asarray(((at >= 0) & (at < np.reshape(extents, (-1, 1, 1)))).all(axis=0))

    def adder(terms: Array) -> Array:
        image = np.zeros((len(x), channels, *extents), terms.dtype)
        blocks = terms.reshape(len(x), channels, *is_inside.shape)
        for tap, kept in enumerate(is_inside):  # no two windows have the same tap in one place
            image[:, :, *at[:, tap, kept]] += blocks[:, :, tap, kept]
        return image

    return summed(adder, x)


def _generated_window(graph: GraphBuilder, count: int) -> tuple[list[int], Window, dict[str, list[int]]]:
    """Returns an image's extents, a window that fits it, and that window's attributes."""
    size = [graph.choices.between(1, 3) for _ in range(count)]
    options = {
        name: [graph.choices.between(least, 2) for _ in range(length)]
        for name, least, length in (("strides", 1, count), ("dilations", 1, count), ("pads", 0, 2 * count))
        if graph.flag(name)
    }
    strides, dilations = (tuple(options.get(name, [1] * count)) for name in ("strides", "dilations"))
    pads = options.get("pads", [0] * 2 * count)
    window = Window(tuple(size), strides, dilations, tuple(zip(pads[:count], pads[count:], strict=True)))
    return [span + graph.choices.below(4) for span in window.spans], window, options


@OPERATORS.generator("Col2Im", schemes=(*FLOATS, *WIDE), least_opset=18)
def _generate_fold(graph: GraphBuilder, name: str) -> None:
    extents, window, options = _generated_window(graph, graph.option("axes", (2, 3)))
    blocks = math.prod(window.positions(tuple(extents)))
    x = graph.operand([graph.size(1, 2), graph.size(1, 3) * math.prod(window.size), blocks], constant=False)
    graph.op(name, [x, int64(extents), int64(window.size)], **options)


def _deformed_columns(call: Call, window: Window) -> Exact:
    """Reads the image at the moved taps and applies the mask. Gives [batch, channels, tap, window]."""
    x, offsets, mask, groups = call.real(0), call.real(2), call.optional(4), call.option("offset_group", 1)
    batch, channels, *extents = x.shape
    plain, positions = _coordinates(window, x.shape[2:]), window.positions(x.shape[2:])
    count, taps, windows = plain.shape
    if groups < 1 or channels % groups or offsets.shape != (batch, groups * taps * count, *positions):
        raise UndefinedError(f"offsets of {list(offsets.shape)} do not fit {list(x.shape)}")
    if mask is not None and mask.shape != (batch, groups * taps, *positions):
        raise UndefinedError(f"a mask of {list(mask.shape)} does not fit {list(x.shape)}")
    check_size([batch, channels, taps, windows])
    images = x.reshape(batch * groups, channels // groups, *extents)
    moved = offsets.reshape(len(images), taps, count, windows).swapaxes(1, 2) + plain
    points = moved.reshape(len(images), count, taps * windows)
    is_lost = ~(np.abs(points) < _FURTHEST).all(axis=1, keepdims=True)
    at = list(np.where(is_lost, 0.0, points).swapaxes(0, 1))
    factors = np.ones(()) if mask is None else mask.reshape(len(images), 1, taps * windows)

    def read(coordinates: Sequence[Array], source: Array = images) -> Array:
        return sampling.interpolated(
            source,
            coordinates,
            sampling.tent,
            lambda tap, extent: np.where((tap >= 0) & (tap < extent), tap, -1),
        )

    # A coordinate is one sum, so it is rounded far less often than one that is scaled.
    spans = [(np.abs(own) + 1) / 8 for own in at]
    magnitudes = read(at, np.abs(images)) * np.abs(factors)
    result = sampling.with_moved_coordinates(
        lambda own: read(own) * factors, at, spans, magnitudes, 2**count + 2 * count + 1
    )
    result = replace(result, undefined=result.undefined | is_lost)
    return rearranged(result, lambda part: part.reshape(batch, channels, taps, windows))


@OPERATORS.define(
    "DeformConv", inputs=values.GROWS | values.within(Domain(most=4), 2), sums=weighted_sum(channel_axis=1)
)
def _deformed_convolution(call: Call) -> Exact:
    """A matrix product of the filters with the columns. The columns' own errors pass through the filters."""
    x, filters, bias, groups = call.stored(0), call.real(1), call.optional(3), call.option("group", 1)
    if (
        not (3 <= x.ndim == filters.ndim and x.size and filters.size)
        or x.shape[1] != filters.shape[1] * groups
        or len(filters) % groups
        or (bias is not None and bias.shape != filters.shape[:1])
    ):
        raise UndefinedError(
            f"{groups} groups of {list(filters.shape)} or their bias do not fit {list(x.shape)}"
        )
    window = stated_window(call, filters.shape[2:])
    weights = filters.reshape(groups, len(filters) // groups, -1)
    rows = rearranged(
        _deformed_columns(call, window),
        lambda part: part.reshape(len(x), groups, weights.shape[-1], -1).swapaxes(-1, -2),
    )

    def ungrouped(parts: Sequence[Array | float]) -> Array:
        return np.concatenate(parts, axis=-1)

    biases = [None] * groups if bias is None else list(bias.reshape(groups, -1))
    products = [matmul(rows.value[:, at], Weights(weights[at]), biases[at]) for at in range(groups)]

    def bound(arithmetic: Arithmetic) -> Array:
        assert rows.bound is not None
        carried = rows.bound(arithmetic) @ np.abs(weights).swapaxes(-1, -2)
        own = [item.bound(arithmetic) for item in products if item.bound]
        return np.asarray(ungrouped(own) + ungrouped(list(carried.swapaxes(0, 1))))

    value = ungrouped([item.value for item in products])
    is_lost = np.any(rows.undefined, axis=-1).swapaxes(1, 2).repeat(weights.shape[1], axis=-1)
    shape = (len(x), len(filters), *window.positions(x.shape[2:]))

    def noise(arithmetic: Arithmetic) -> Array:
        return ungrouped(
            [np.broadcast_to(noise_of(item.bound, arithmetic), item.value.shape) for item in products]
        )

    result = Exact(value, Noisy(bound, noise), is_lost | ~np.isfinite(value))
    return rearranged(result, lambda part: part.swapaxes(1, 2).reshape(shape))


@OPERATORS.generator("DeformConv", schemes=FLOATS, least_opset=19)
def _generate_deformed_convolution(graph: GraphBuilder, name: str) -> None:
    extents, window, options = _generated_window(graph, graph.option("axes", (2, 1, 3)))
    groups, offset_groups = graph.option("groups", (1, 2)), graph.option("offset groups", (1, 2))
    batch, depth, count = graph.size(1, 2), offset_groups * graph.size(1, 3), groups * graph.size(1, 5)
    taps, positions = offset_groups * math.prod(window.size), window.positions(tuple(extents))
    operands = [
        graph.operand([batch, groups * depth, *extents], constant=False),
        graph.operand([count, depth, *window.size]),
        graph.operand([batch, taps * len(extents), *positions], low=-2, high=2),
        graph.operand([count]) if graph.flag("bias") else None,
        graph.operand([batch, taps, *positions], low=0, high=1) if graph.flag("mask") else None,
    ]
    if graph.flag("kernel_shape"):
        options["kernel_shape"] = list(window.size)
    graph.op(name, operands, group=groups, offset_group=offset_groups, **options)
