"""Resize, by the nearest element, linearly or cubically."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Operator, Subgraph
from ..arithmetic import FP32
from ..call import Call
from ..exact import Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder
from ..inputs import sizes, values
from ..kernels import resize, sampling
from ..kernels.conversion import computed_in
from ..kernels.integers import is_integer
from ..kernels.resize import Sampling
from . import OPERATORS
from .generating import BYTES, FLOATS, image, int64, stated

_TRANSFORMATION = "coordinate_transformation_mode"
_TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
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


@OPERATORS.objects_to("Resize")
def _lacks_mode(subgraph: Subgraph, operator: Operator) -> str | None:
    for name, known in (
        ("mode", ("nearest", "linear", "cubic")),
        (_TRANSFORMATION, _TRANSFORMATIONS),
        ("nearest_mode", tuple(_NEAREST)),
    ):
        if operator.options.get(name, known[0]) not in known:
            return f"the reference interpreter lacks the {name} {operator.options[name]}"
    dtype = subgraph.tensors[operator.outputs[0]].dtype
    return None if "float" in dtype or "int" in dtype else f"the reference interpreter resizes no {dtype}"


@OPERATORS.define(
    "Resize",
    inputs=sizes.screened(2, 3)
    | values.within(sizes.between(1, 3), 2)
    | values.within(sizes.between(1, 8), 3),
)
def _resize(call: Call) -> Output:
    x, mode, axes = call.stored(0), call.option("mode", "nearest"), _axes(call)
    samplings = [_sampling(call, axis) for axis in axes]
    if mode == "nearest":
        return _nearest(call, samplings)
    real = x.astype(np.float64)
    antialias = bool(call.option("antialias")) and any(axis.length < axis.extent for axis in axes)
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


@OPERATORS.generator("Resize", schemes=("float32", "float16", "int32", *BYTES))
def _generate_resize(graph: GraphBuilder, name: str) -> None:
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
    if graph.flag("sizes"):
        target = [left_out, int64([*value.shape[:kept], *(graph.size(1, 17) for _ in value.shape[2:])])]
    else:
        scales = [
            graph.choices.pick((2, 1, 3, 1.5, 1.25, 0.5, 0.75)[: 5 + 2 * (n > 1)]) for n in value.shape[2:]
        ]
        target = [np.array([1] * kept + scales, np.float32)]
    graph.op(name, [value, left_out, *target], mode=mode, **options)


def _nearest(call: Call, samplings: list[Sampling]) -> Output:
    shift, is_upward = _NEAREST[call.option("nearest_mode", "round_prefer_floor")]
    shifted = [replace(item, after=item.after + shift, rounds_up=is_upward) for item in samplings]
    if resize.on_boundary(shifted):
        return resize.resize_nearest(call.real(0), shifted)
    return Moved(resize.nearest(call.stored(0), shifted))


def _axes(call: Call) -> list[_Axis]:
    """Those that it resamples."""
    shape = call.stored(0).shape
    numbers = normalize_axis_tuple(call.option("axes", ()) or range(len(shape)), len(shape))
    extents = [shape[number] for number in numbers]
    scales: list[float] = call.real(2).tolist() if call.has(2) else []
    sizes = call.integers(3) if call.has(3) else []
    if bool(scales) == bool(sizes) or not all(0 < value < math.inf for value in (*scales, *sizes, *extents)):
        raise UndefinedError("it needs either scales or sizes, all positive")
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
    axes = [_Axis(*fields) for fields in zip(numbers, extents, counts, lengths, strict=True)]
    largest = {axis.number: max(axis.count, axis.extent) for axis in axes}
    check_size([largest.get(number, extent) for number, extent in enumerate(shape)])
    return [axis for axis in axes if axis.length != axis.extent]


def _sampling(call: Call, axis: _Axis) -> Sampling:
    scaled = Sampling(axis.number, axis.count, axis.extent, axis.length, length=axis.length)
    match call.option(_TRANSFORMATION, "half_pixel"):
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
