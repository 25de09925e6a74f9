"""Pools and resizes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ..call import Call
from ..exact import Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder, Value, like
from ..inputs import flows, sizes
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels.pooling import average_pool, l2_pool, max_pool
from ..kernels.resize import Sampling, nearest, on_boundary, resize_linear, resize_nearest
from ..rounding import is_quantized, scale_and_zero
from ..schemes import QUANTISED
from ..traits import Sums, Trait
from . import OPERATORS
from .generating import activation, image, sliding, window
from .linear import window_of
from .operands import KEEPS_TYPE, activated

_POOLS = {"AVERAGE_POOL_2D": average_pool, "MAX_POOL_2D": max_pool, "L2_POOL_2D": l2_pool}
_COORDINATE_BITS = 10  # the coarsest fixed point that integer bilinear kernels use


def _require_same_quantization(call: Call) -> None:
    """Integer kernels work on the stored values, and others on the real ones."""
    if call.is_quantized(0) and is_quantized(call.output()):
        ours, theirs = scale_and_zero(call.tensor(0), 1), scale_and_zero(call.output(), 1)
        if not np.allclose(ours, theirs, rtol=1e-6, atol=0):
            raise UndefinedError("its input and output must be quantised alike")


def _rounded_if_plain(call: Call, result: Exact) -> Exact:
    """Integers without a scale are averaged as they are, to within one."""
    if "int" not in call.output().dtype or is_quantized(call.output()):
        return result
    inner = result.bound
    return Exact(np.rint(result.value), lambda arithmetic: 1.0 + (inner(arithmetic) if inner else 0.0))


@OPERATORS.define(*_POOLS, objection=KEEPS_TYPE)
def _pool(call: Call) -> Exact:
    _require_same_quantization(call)
    x = call.real(0).astype(np.float64, copy=False)
    window = window_of(call, x.shape[1:-1], (call.option("filter_height"), call.option("filter_width")))
    result = activated(call, _POOLS[call.operator.name](x, window))
    if call.operator.name == "MAX_POOL_2D":
        return replace(result, steps=0.51)  # only the activation's limits are rounded
    return _rounded_if_plain(call, result)


OPERATORS.declare("AVERAGE_POOL_2D", sums=Sums())
OPERATORS.declare("MAX_POOL_2D", inputs=flows.MOVES)


@OPERATORS.generator("L2_POOL_2D", schemes=("float32",))
@OPERATORS.generator("AVERAGE_POOL_2D", "MAX_POOL_2D", schemes=("float32", *QUANTISED))
def pool(graph: GraphBuilder, name: str, x: Value | None = None) -> Value:
    x = x or image(graph)
    size = x.shape[1:3] if graph.option("global", (False, False, True)) else window(graph)
    options = sliding(graph, x.shape[1:3], size) | activation(graph)
    return graph.op(name, [x], like(x), filter_height=size[0], filter_width=size[1], **options)


def _samplings(call: Call) -> list[Sampling]:
    """With half-pixel centres, these coordinates count from the first element's edge."""
    _require_same_quantization(call)
    batch, *extents, channels = call.stored(0).shape
    counts = call.integers(1)
    if len(counts) != 2 or min(*counts, *extents) < 1:
        raise UndefinedError(f"{extents} cannot be resized to {counts}")
    check_size((batch, counts[0], max(counts[1], extents[1]), channels))
    before = 0.5 if call.option("half_pixel_centers") else 0.0
    samplings = []
    for axis, (extent, count) in enumerate(zip(extents, counts, strict=True), start=1):
        trim = 1 if call.option("align_corners") and count > 1 else 0
        samplings.append(Sampling(axis, count, extent - trim, count - trim, before))
    return samplings


@sizes.rule(1)
def _valid_resize(use: Use) -> dict[int, Domain]:
    return {1: sizes.as_promised(use.promised(4)[1:3], 1, np.multiply(use.shape(0)[1:3], 2) + 1)}


@OPERATORS.define("RESIZE_BILINEAR", inputs=_valid_resize, objection=KEEPS_TYPE)
def _resize_bilinear(call: Call) -> Exact:
    if call.option("align_corners") and call.option("half_pixel_centers"):
        raise UndefinedError("align_corners and half_pixel_centers exclude each other")
    samplings = [replace(sampling, after=-sampling.before) for sampling in _samplings(call)]
    bits = _COORDINATE_BITS if "int" in call.output().dtype else None
    return _rounded_if_plain(
        call, resize_linear(call.real(0).astype(np.float64, copy=False), samplings, bits)
    )


@OPERATORS.define("RESIZE_NEAREST_NEIGHBOR", inputs=_valid_resize, objection=KEEPS_TYPE)
def _resize_nearest_neighbor(call: Call) -> Output:
    after = 0.5 if call.option("align_corners") else 0.0
    samplings = [replace(sampling, after=after) for sampling in _samplings(call)]
    if on_boundary(samplings):
        return resize_nearest(call.real(0), samplings)
    return Moved(nearest(call.stored(0), samplings))


@OPERATORS.generator("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", schemes=("float32", *QUANTISED))
def _generate_resize(graph: GraphBuilder, name: str) -> None:
    kind = graph.option("size", ("double", "any", "same", "long"))
    if kind == "long":  # fixed-point coordinates drift along a row
        x = graph.operand([1, 1, graph.size(2), graph.size(1, 3)], constant=False)
        size = [1, graph.choices.pick((129, 300, 513))]
    else:
        x = image(graph)
        size = [
            graph.choices.between(1, 20) if kind == "any" else extent * (1 + (kind == "double"))
            for extent in x.shape[1:3]
        ]
    options = graph.option("sampling", ({}, {"align_corners": True}, {"half_pixel_centers": True}))
    graph.op(name, [x, np.array(size, np.int32)], like(x), **options)


OPERATORS.declare("AVERAGE_POOL_2D", "MAX_POOL_2D", traits=Trait.BATCHWISE)
