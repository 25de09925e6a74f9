"""Operators that read an image at coordinates, and that choose among boxes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Operator, Subgraph
from ..arithmetic import FP32, Arithmetic
from ..call import Call
from ..exact import Exact, check_size
from ..graph_builder import GraphBuilder, Out
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels import sampling
from ..kernels.boxes import suppress
from ..kernels.conversion import either
from ..kernels.indexing import check_indices
from ..kernels.rearranged import rearranged
from ..traits import Trait
from . import OPERATORS
from .generating import int64, stated

_FILTERS: dict[str, sampling.Filter | None] = {
    "nearest": None,
    "linear": sampling.tent,
    "cubic": partial(sampling.cubic, -0.75),
}
_TRANSFORMATION = "coordinate_transformation_mode"
_FURTHEST = 2.0**24  # pixels. Beyond, a kernel's conversion of a coordinate to an integer may overflow.


def _reflected(at: Array, low: float, high: float) -> Array:
    span = high - low
    return np.asarray(high - np.abs(np.mod(at - low, 2 * span) - span)) if span else np.full(at.shape, low)


@OPERATORS.define("GridSample", inputs=values.within(Domain(most=2), 1))
def _grid_sample(call: Call) -> Exact:
    x, grid, is_aligned = call.real(0), call.real(1), call.option("align_corners")
    mode, padding = call.option("mode", "linear").removeprefix("bi"), call.option("padding_mode", "zeros")
    if mode not in _FILTERS or padding not in ("zeros", "border", "reflection") or x.dtype.kind != "f":
        raise UnsupportedError(
            f"the reference interpreter lacks the modes {mode} and {padding} for {x.dtype}"
        )
    if (
        x.ndim < 3
        or grid.shape[:1] + grid.shape[-1:] != (len(x), x.ndim - 2)
        or grid.ndim != x.ndim
        or not x.size
    ):
        raise UndefinedError(f"a grid of {list(grid.shape)} does not fit {list(x.shape)}")
    extents, margin = x.shape[2:], 0.0 if is_aligned else 0.5
    points = grid.reshape(len(x), math.prod(grid.shape[1:-1]), len(extents))[..., ::-1]
    at = [
        (points[..., axis] + 1) / 2 * (extent - 1 + 2 * margin) - margin
        for axis, extent in enumerate(extents)
    ]
    is_lost = np.asarray(~(np.abs(at) < _FURTHEST).all(axis=0))
    at = [np.where(is_lost, 0.0, own) for own in at]

    def folded(own: Array, extent: int) -> Array:
        inside = _reflected(own, -margin, extent - 1 + margin) if padding == "reflection" else own
        return inside.clip(0, extent - 1)

    def place(tap: Array, extent: int) -> Array:
        return (
            np.where((tap >= 0) & (tap < extent), tap, -1)
            if padding == "zeros"
            else np.rint(folded(tap, extent))
        )

    def read(moved: Sequence[Array]) -> Array:
        if padding != "zeros" and mode != "cubic":
            moved = list(map(folded, moved, extents))
        return sampling.interpolated(x, moved, _FILTERS[mode], place)

    peak = np.abs(x).max(axis=tuple(range(2, x.ndim)))[..., None]
    terms = {"nearest": 0, "linear": 8, "cubic": 256}[mode] * len(extents)
    spans = [np.abs(own) + extent for own, extent in zip(at, extents, strict=True)]
    result = sampling.with_moved_coordinates(read, at, spans, peak, terms)
    if mode == "cubic" and padding == "border":  # ONNX clamps such a point, and PyTorch only its taps
        is_lost |= (np.abs(points) > 1).any(axis=-1)
    result = Exact(result.value, result.bound, result.undefined | is_lost[:, None])
    return rearranged(result, lambda part: part.reshape(*x.shape[:2], *grid.shape[1:-1]))


@OPERATORS.generator("GridSample", schemes=("float32", "float64"), least_opset=20)
def _generate_grid_sample(graph: GraphBuilder, name: str) -> None:
    options = stated(
        graph, mode=("nearest", "cubic"), padding_mode=("border", "reflection"), align_corners=(1,)
    )
    count = 2 if options.get("mode") == "cubic" else graph.option("axes", (2, 3))
    x = graph.operand([graph.size(1, 2), *(graph.size(1, 7) for _ in range(count + 1))], constant=False)
    grid = graph.operand([x.shape[0], *(graph.size(1, 4) for _ in range(count)), count], low=-1.3, high=1.3)
    graph.op(name, [x, grid], **options)


@sizes.rule(1, 2, indices=True)
def _valid_regions(use: Use) -> dict[int, Domain]:
    """Each region starts in the upper left quarter of the image, and ends in the lower right."""
    height, width = np.divide(use.shape(0)[2:], 2 * use.operator.options.get("spatial_scale", 1.0))
    low = np.tile([0, 0, width, height], use.shape(1)[0])
    high = low + np.tile([width, height], 2 * use.shape(1)[0])
    return {1: Domain(low, high, structural=True), 2: sizes.index_into(use.shape(0), 0)}


@OPERATORS.objects_to("RoiAlign")
def _unknown_mode(_: Subgraph, operator: Operator) -> str | None:
    for name, known in (("mode", ("avg", "max")), (_TRANSFORMATION, ("half_pixel", "output_half_pixel"))):
        if operator.options.get(name, known[0]) not in known:
            return f'it has the unknown {name} "{operator.options[name]}"'
    return None


@OPERATORS.define("RoiAlign", traits=Trait.CHOOSES, inputs=_valid_regions)
def _roi_align(call: Call) -> Exact:
    """The mode max has two meanings, and a lane is held to the one that its whole result is nearer to.

    ONNX's example takes the largest of the four weighted corners of any point. The paper that ONNX cites
    takes the largest point.
    """
    if call.option("mode", "avg") == "avg":
        return _aligned(call, np.add, is_mean=True)
    meanings = [_aligned(call, blend, is_mean=False) for blend in (np.maximum, np.add)]
    seen = call.seen(0, meanings[0].value.shape)
    if seen is None:
        return either(*meanings)
    return min(meanings, key=lambda item: np.nansum(np.abs(item.value - seen.astype(np.float64))))


def _aligned(call: Call, blend: np.ufunc, is_mean: bool) -> Exact:
    """`blend` makes a point from its weighted corners. A cell is the mean of its points, or the largest."""
    x, regions, images = call.real(0), call.real(1), call.stored(2)
    cells = call.option("output_height", 1), call.option("output_width", 1)
    if x.ndim != 4 or regions.shape != (images.size, 4) or min(cells) < 1 or not x.size:
        raise UndefinedError(f"regions of {list(regions.shape)} do not fit {list(x.shape)}")
    check_indices(images, len(x))
    shape = (len(regions), x.shape[1], *cells)
    check_size(shape)
    default = "half_pixel" if call.operator.version >= 16 else "output_half_pixel"
    is_centred = call.option(_TRANSFORMATION, default) == "half_pixel"
    scaled = regions * call.option("spatial_scale", 1.0) - 0.5 * is_centred
    results = [
        _pooled_region(
            x[image : image + 1], corners, cells, call.option("sampling_ratio"), is_centred, blend, is_mean
        )
        for image, corners in zip(images.reshape(-1), scaled, strict=True)
    ]

    def bound(arithmetic: Arithmetic) -> Array:
        return np.array([item.bound(arithmetic) for item in results if item.bound]).reshape(shape)

    value = np.array([item.value for item in results]).reshape(shape)
    return Exact(value, bound, np.array([item.undefined for item in results], bool).reshape(shape))


def _pooled_region(
    x: Array,
    corners: Array,
    cells: tuple[int, int],
    ratio: int,
    is_centred: bool,
    blend: np.ufunc,
    is_mean: bool,
) -> Exact:
    """Pools a lattice of points in each cell. A point beyond the image by more than a pixel reads zero."""
    starts, lengths = corners[1::-1], (corners[2:] - corners[:2])[::-1]
    lengths = lengths if is_centred else np.maximum(lengths, 1)
    if not ((lengths >= 0) & (lengths < 2**12)).all():
        raise UndefinedError("a region ends before it starts, or is absurdly large")
    steps = lengths / cells
    slack = 8 * FP32.unit * np.abs(corners).max()
    counts = [ratio] * 2 if ratio > 0 else np.ceil(steps).astype(int).tolist()
    is_unsure = ratio <= 0 and bool(
        ((np.ceil(steps - slack) != np.ceil(steps + slack)) & (steps % 1 > 0)).any()
    )
    axes = [
        start + (np.arange(cell * count) + 0.5) * step / count
        for start, step, cell, count in zip(starts, steps, cells, counts, strict=True)
    ]
    at = [own.reshape(1, -1) for own in np.meshgrid(*axes, indexing="ij")]

    def read(moved: Sequence[Array]) -> Array:
        pairs = list(zip(moved, x.shape[2:], strict=True))
        inside = np.all([(own >= -1) & (own <= extent) for own, extent in pairs], axis=0)
        clamped = [own.clip(0, extent - 1) for own, extent in pairs]
        taps = sampling.weighted_taps(x, clamped, sampling.tent, lambda tap, extent: tap.clip(0, extent - 1))
        lattice = (reduce(blend, taps) * inside).reshape(x.shape[1], cells[0], counts[0], cells[1], counts[1])
        if lattice.size and not is_mean:
            return np.asarray(lattice.max(axis=(2, 4)))
        return np.asarray(lattice.sum(axis=(2, 4)) / max(counts[0] * counts[1], 1))

    spans, peak = (
        [np.abs(corners).max() + 1 + 0 * own for own in at],
        np.abs(x[0]).max(axis=(1, 2), keepdims=True),
    )
    result = sampling.with_moved_coordinates(read, at, spans, peak, 16 + 4 * counts[0] * counts[1] * is_mean)
    return Exact(result.value, result.bound, result.undefined | is_unsure)


@OPERATORS.generator("RoiAlign", schemes=("float32", "float64"), least_opset=16)
def _generate_roi_align(graph: GraphBuilder, name: str) -> None:
    x = graph.operand(
        [graph.size(1, 2), graph.size(1, 9), graph.size(4, 9), graph.size(4, 9)], constant=False
    )
    count = graph.size(1, 4)
    regions = graph.given((graph.random((count, 4), 0, 2) + np.array([0, 0, 2, 2])).astype(graph.scheme))
    images = graph.given(np.floor(graph.random([count], 0, x.shape[0])).astype(np.int64))
    options = stated(
        graph,
        mode=("max",),
        output_height=(2, 3),
        output_width=(2, 3),
        sampling_ratio=(2,),
        spatial_scale=(0.5,),
        coordinate_transformation_mode=("output_half_pixel",),
    )
    graph.op(name, [x, regions, images], **options)


@OPERATORS.define(
    "NonMaxSuppression",
    traits=Trait.FILTERS,
    inputs=values.within(Domain(0, 1), 3) | values.within(sizes.between(1, 8), 2),
)
def _non_max_suppression(call: Call) -> Exact:
    boxes, scores = call.real(0), call.real(1)
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise UndefinedError(f"scores of {list(scores.shape)} do not fit {list(boxes.shape)}")
    most, threshold, least = (
        call.real(at).reshape(-1)[0] if call.has(at) and call.stored(at).size else default
        for at, default in ((2, 0), (3, 0.0), (4, -np.inf))
    )
    if not 0 <= threshold <= 1:
        raise UndefinedError("its iou_threshold is not between 0 and 1")
    pairs = boxes.reshape(*boxes.shape[:2], 2, 2)
    if call.option("center_point_box"):
        corners = pairs[:, :, :1] + np.array([[-0.5], [0.5]]) * pairs[:, :, 1:]
        if (pairs[:, :, 1] < 0).any():
            raise UndefinedError("a box has a negative size")
        slack = np.where(FP32.round(corners) == corners, 0, 2 * FP32.unit * np.abs(corners)).max(axis=(2, 3))
    else:
        corners, slack = np.sort(pairs, axis=2), np.zeros(boxes.shape[:2])
    if (scores == least).any():
        raise UndefinedError("ONNX does not say whether a score that equals the threshold stays")
    chosen = [
        (image, kind, box)
        for image, kind in np.ndindex(scores.shape[:2])
        for own in [scores[image, kind]]
        for box in suppress(corners[image], own, own > least, int(most), threshold, slack[image])
    ]
    return Exact(int64(chosen).reshape(-1, 3))


@OPERATORS.generator("NonMaxSuppression", schemes=("float32",))
def _generate_non_max_suppression(graph: GraphBuilder, name: str) -> None:
    batch, count = graph.size(1, 2), graph.size(1, 17)
    boxes, scores = (
        graph.operand(shape, constant=False)
        for shape in ([batch, count, 4], [batch, graph.size(1, 3), count])
    )
    limits = [np.array([value], np.float32) for value in (graph.option("overlap", (0.45, 0.11)), -0.123)]
    graph.op(name, [boxes, scores, int64([graph.size(1, 9)]), *limits], Out("int64", dynamic=True))
