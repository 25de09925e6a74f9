"""Resize and its forerunner Upsample, by the nearest element, linearly or cubically."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Operator, Subgraph
from ...formats.storage import integer_range
from ..arithmetic import FP32
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder, Value
from ..inputs import sizes
from ..inputs.domain import Domain
from ..inputs.use import Need, Needs, Use, ValidInputs
from ..kernels import resize, sampling
from ..kernels.conversion import computed_in, either
from ..kernels.integers import is_integer
from ..kernels.resize import Sampling
from ..rounding import to_real
from . import OPERATORS
from .generating import BYTES, FLOATS, image, int64, stated

_TRANSFORMATION = "coordinate_transformation_mode"
_CROP = "tf_crop_and_resize"
_TRANSFORMATIONS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", _CROP),
)
_FURTHEST_CROP = 2.0**10  # times the axis. Further out, a coordinate's rounding spans many elements.
# What is added to a coordinate, and whether it is then rounded up.
_NEAREST = {
    "round_prefer_floor": (-0.5, True),
    "round_prefer_ceil": (0.5, False),
    "floor": (0.0, False),
    "ceil": (0.0, True),
}


@dataclass(frozen=True)
class _Axis:
    number: int
    extent: int
    count: int
    length: float  # of the result before it is rounded to `count`
    region: tuple[float, float] = (0.0, 1.0)  # the first and last coordinate, as shares of the axis


def _is_early(operator: Operator) -> bool:
    """Upsample, and Resize in opset 10, take only scales, and count coordinates from the corner."""
    return operator.name == "Upsample" or operator.version < 11


@OPERATORS.objects_to("Resize", "Upsample")
def _lacks_mode(subgraph: Subgraph, operator: Operator) -> str | None:
    for name, known in (
        ("mode", ("nearest", "linear") if _is_early(operator) else ("nearest", "linear", "cubic")),
        (_TRANSFORMATION, _TRANSFORMATIONS),
        ("nearest_mode", tuple(_NEAREST)),
        ("keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller")),
    ):
        if operator.options.get(name, known[0]) not in known:
            return f"the reference interpreter lacks the {name} {operator.options[name]}"
    dtype = subgraph.tensors[operator.outputs[0]].dtype
    return None if "float" in dtype or "int" in dtype else f"the reference interpreter resizes no {dtype}"


def _valid_operands(use: Use) -> Needs:
    factors = Need(sizes.between(1, 3), is_unsure=True)
    if _is_early(use.operator):
        return [(1, factors)]
    region = Need(Domain(-1, 2)) if use.operator.options.get(_TRANSFORMATION) == _CROP else None
    return [(1, region), (2, factors), (3, Need(sizes.between(1, 8), is_unsure=True))]


@OPERATORS.define("Resize", "Upsample", inputs=ValidInputs((_valid_operands,)))
def _resize(call: Call) -> Output:
    axes = _axes(call)
    samplings = [_sampling(call, axis) for axis in axes]
    is_nearest = call.option("mode", "nearest") == "nearest"
    result = _nearest(call, samplings) if is_nearest else _interpolated(call, axes, samplings)
    cropped = [item for item, axis in zip(samplings, axes, strict=True) if axis.region != (0, 1)]
    if not cropped:
        return result
    if isinstance(result, Moved):
        result = Exact(to_real(result.value, call.tensor(0)))
    filler = call.option("extrapolation_value", 0.0)
    if is_integer(call.stored(0)):
        least, most = integer_range(call.tensor(0).dtype)
        if not least <= filler <= most or filler % 1:
            raise UnsupportedError(f"ONNX does not say how it stores {filler} in {call.tensor(0).dtype}")
    return resize.filled_outside(result, call.stored(0).shape, cropped, filler)


def _interpolated(call: Call, axes: list[_Axis], samplings: list[Sampling]) -> Exact:
    x, mode = call.stored(0), call.option("mode")
    real = x.astype(np.float64)
    antialias = bool(call.option("antialias")) and any(axis.length < axis.extent for axis in axes)
    if antialias and any(axis.region != (0, 1) for axis in axes):
        raise UnsupportedError("ONNX does not say how wide the filter of a cropped axis is")
    if mode == "cubic" or antialias:
        if is_integer(x):
            raise UnsupportedError("ONNX does not say how a filter rounds integers")
        shape = (
            partial(sampling.cubic, call.option("cubic_coeff_a", -0.75)) if mode == "cubic" else sampling.tent
        )
        result = sampling.filtered(real, samplings, shape, antialias, bool(call.option("exclude_outside")))
        return computed_in(result, FP32) if x.dtype == np.float64 else result
    result = resize.resize_linear(real, samplings)
    inner = result.bound
    assert inner is not None
    if is_integer(x):  # it may be truncated, and its weights may have 10 bits
        reach = 1 + len(samplings) * 2.0**-10 * np.abs(real).max(initial=0)
        return Exact(np.rint(result.value), lambda arithmetic: reach + inner(arithmetic))
    return computed_in(result, FP32) if x.dtype == np.float64 else result


_TRANSFORMATIONS_LAYERS = ("asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")


_SCHEMES = ("float32", "float16", "int32", *BYTES)


def _scales(graph: GraphBuilder, value: Value, shrinks: bool = True) -> list[float]:
    """For the spatial axes."""
    options = (2.0, 1.0, 3.0, 1.5, 1.25, 0.5, 0.75)
    return [graph.choices.pick(options if shrinks and size > 1 else options[:5]) for size in value.shape[2:]]


@OPERATORS.generator("Upsample", schemes=_SCHEMES, least_opset=7, most_opset=9)
def _generate_early(graph: GraphBuilder, name: str) -> None:
    value, options = image(graph), stated(graph, mode=("nearest", "linear"))
    scales = [1.0, 1.0, *_scales(graph, value, shrinks=name == "Resize")]
    if graph.opset < 9:
        graph.op(name, [value], scales=scales, **options)
    else:
        graph.op(name, [value, np.array(scales, np.float32)], **options)


@OPERATORS.generator("Resize", schemes=_SCHEMES, least_opset=10)
def _generate_resize(graph: GraphBuilder, name: str) -> None:
    if graph.opset < 11:
        _generate_early(graph, name)
        return
    value, mode = (
        image(graph),
        graph.option("mode", ("nearest", "linear", "cubic")[: 2 + (graph.scheme in FLOATS)]),
    )
    options = stated(graph, coordinate_transformation_mode=_TRANSFORMATIONS_LAYERS[: 3 + (graph.opset >= 19)])
    if mode == "nearest":
        options |= stated(graph, nearest_mode=("floor", "ceil", "round_prefer_ceil"))
    if mode == "cubic":
        options |= stated(graph, cubic_coeff_a=(-0.5,), exclude_outside=(1,))
    kept = 2
    if graph.opset >= 18 and graph.flag("axes"):
        options["axes"], kept = list(range(2, value.rank)), 0
    left_out = None if graph.opset >= 13 else np.zeros(0, np.float32)
    region, crops = left_out, graph.flag("crop")
    if crops:
        options |= {_TRANSFORMATION: _CROP, **stated(graph, extrapolation_value=(7.0,))}
        starts, ends = (graph.random([value.rank - 2], low, low + 0.8) for low in (-0.2, 0.4))
        region = np.array([*[0] * kept, *starts, *[1] * kept, *ends], np.float32)
    if crops or graph.flag("sizes"):
        target = [left_out, int64([*value.shape[:kept], *(graph.size(1, 17) for _ in value.shape[2:])])]
    else:
        target = [np.array([1] * kept + _scales(graph, value), np.float32)]
    graph.op(name, [value, region, *target], mode=mode, **options)


def _nearest(call: Call, samplings: list[Sampling]) -> Output:
    early = _is_early(call.operator)
    if early and any(item.scale > 1 for item in samplings):
        # Where an axis shrinks, ONNX's example and ONNX Runtime round up. The text does not say.
        upward = [replace(item, rounds_up=item.scale > 1) for item in samplings]
        return either(*(resize.resize_nearest(call.real(0), items) for items in (upward, samplings)))
    shift, is_upward = _NEAREST[call.option("nearest_mode", "floor" if early else "round_prefer_floor")]
    shifted = [replace(item, after=item.after + shift, rounds_up=is_upward) for item in samplings]
    if resize.on_boundary(shifted):
        return resize.resize_nearest(call.real(0), shifted)
    return Moved(resize.nearest(call.stored(0), shifted))


def _axes(call: Call) -> list[_Axis]:
    """Those that it resamples."""
    shape = call.stored(0).shape
    with OPERANDS_MUST_FIT:
        numbers = normalize_axis_tuple(call.option("axes", ()) or range(len(shape)), len(shape))
    extents = [shape[number] for number in numbers]
    place = 1 if _is_early(call.operator) else 2
    scales: list[float] = (
        call.real(place).ravel().tolist() if call.has(place) else list(call.option("scales", ()))
    )
    sizes = call.integers(3) if call.has(3) else []
    if bool(scales) == bool(sizes) or not all(0 < value < math.inf for value in (*scales, *sizes, *extents)):
        raise UndefinedError("it needs either scales or sizes, all positive")
    if len(scales or sizes) != len(numbers):
        raise UndefinedError(f"it has {len(scales or sizes)} scales or sizes for {len(numbers)} axes")
    if call.operator.name == "Upsample" and min(scales) < 1:
        raise UndefinedError("it cannot shrink an axis")
    regions = _regions(call, len(numbers))
    if scales and any(end - start != 1 for start, end in regions):
        raise UnsupportedError(
            "ONNX's text scales the cropped region, and its shape inference the whole axis"
        )
    counts, lengths = sizes, list(map(float, sizes))
    if scales:
        lengths = [extent * scale for extent, scale in zip(extents, scales, strict=True)]
        counts = [math.floor(np.float32(length)) for length in lengths]
    elif (policy := call.option("keep_aspect_ratio_policy", "stretch")) != "stretch":
        scale = (min if policy == "not_larger" else max)(
            size / extent for size, extent in zip(sizes, extents, strict=True)
        )
        lengths = [extent * scale for extent in extents]
        counts = [math.floor(length + 0.5) for length in lengths]
    axes = [_Axis(*fields) for fields in zip(numbers, extents, counts, lengths, regions, strict=True)]
    largest = {axis.number: max(axis.count, axis.extent) for axis in axes}
    check_size([largest.get(number, extent) for number, extent in enumerate(shape)])
    return [axis for axis in axes if axis.length != axis.extent or axis.region != (0, 1)]


def _regions(call: Call, count: int) -> list[tuple[float, float]]:
    if call.option(_TRANSFORMATION) != _CROP:
        return [(0.0, 1.0)] * count
    ends = call.real(1)
    if ends.shape != (2 * count,) or not (np.abs(ends) <= _FURTHEST_CROP).all():
        raise UndefinedError(f"its roi needs a start and an end near each of {count} axes")
    return list(zip(ends[:count].tolist(), ends[count:].tolist(), strict=True))


def _sampling(call: Call, axis: _Axis) -> Sampling:
    scaled = Sampling(axis.number, axis.count, axis.extent, axis.length, length=axis.length)
    match call.option(_TRANSFORMATION, "asymmetric" if _is_early(call.operator) else "half_pixel"):
        case "tf_crop_and_resize":
            start, end = (share * (axis.extent - 1) for share in axis.region)
            cropped = replace(scaled, cancelled=max(abs(start), abs(end)))
            if axis.count <= 1:
                return replace(cropped, numerator=0, after=(start + end) / 2)
            return replace(cropped, numerator=end - start, denominator=axis.count - 1, after=start)
        case "tf_half_pixel_for_nn":
            return replace(scaled, before=0.5)
        case "align_corners" | "pytorch_half_pixel" if axis.count <= 1:
            return replace(scaled, numerator=0)
        case "asymmetric":
            return scaled
        case "align_corners":
            return replace(scaled, numerator=axis.extent - 1, denominator=axis.count - 1)
        case "half_pixel_symmetric" if axis.count != axis.length:
            offset = axis.extent / 2 * (1 - axis.count / axis.length)
            return replace(scaled, before=0.5, after=offset - 0.5, cancelled=axis.extent / 2)
    return replace(scaled, before=0.5, after=-0.5)
