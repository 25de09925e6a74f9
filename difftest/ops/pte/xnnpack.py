"""The nodes inside an XNNPACK delegate. Images are [batch, height, width, channels]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ...formats.pte.terms import COPY, DYNAMIC, LIMITS
from ...formats.storage import is_float
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output, broadcast_shape, check_size
from ..inputs import flows, values
from ..inputs.use import ValidInputs
from ..kernels import activations, binary, conversion, movement, pooling, reductions, unary
from ..kernels.attention import Scoring, attend
from ..kernels.convolution import convolution, transposed_convolution
from ..kernels.following import clamped
from ..kernels.indexing import window as slice_of
from ..kernels.packed import BlockWeights, block_matmul
from ..kernels.products import Weights, matmul, sum_of_products
from ..kernels.rearranged import rearranged
from ..kernels.resize import Sampling, resize_linear
from ..kernels.softmax import softmax
from ..kernels.tracking import Estimate, Tracker, tracked
from ..kernels.windows import Window
from ..rounding import is_quantized, scale_and_zero
from ..traits import Sums, Trait, matrix_product, weighted_sum
from . import OPERATORS
from .xnnpack_fields import ALIGNED_CORNERS, KEEPS_AXES, LEGACY_COORDINATES, TRANSPOSED


def _limited(call: Call, result: Exact) -> Exact:
    low, high = call.option(LIMITS, (-math.inf, math.inf))
    if not low <= high:
        raise UndefinedError(f"its limits are {low} and {high}")
    return result if (low, high) == (-math.inf, math.inf) else clamped(result, low, high)


def _moved(call: Call, move: Callable[..., Array]) -> Output:
    """Elements that change their quantisation on the way are rounded."""
    positions, result = range(len(call.inputs)), call.output()
    if is_quantized(result) and not all(
        np.array_equal(scale_and_zero(call.tensor(at), 0), scale_and_zero(result, 0)) for at in positions
    ):
        with OPERANDS_MUST_FIT:
            return Exact(move(*map(call.real, positions)))
    with OPERANDS_MUST_FIT:
        return Moved(move(*map(call.stored, positions)))


UNARY: dict[str, tuple[Callable[[Array], Exact], ValidInputs]] = {
    "XNNAbs": (unary.absolute, ValidInputs()),
    "XNNApproxGelu": (partial(activations.gelu, approximate=True), ValidInputs()),
    "XNNCeiling": (unary.ceil, ValidInputs()),
    "XNNCos": (unary.cos, ValidInputs()),
    "XNNExp": (unary.exp, values.EXPONENT),
    "XNNFloor": (unary.floor, ValidInputs()),
    "XNNGelu": (partial(activations.gelu, approximate=False), ValidInputs()),
    "XNNHardswish": (activations.hard_swish, ValidInputs()),
    "XNNLog": (unary.log, values.POSITIVE),
    "XNNNegate": (unary.negative, ValidInputs()),
    "XNNReciprocalSquareRoot": (unary.rsqrt, values.POSITIVE),
    "XNNSigmoid": (activations.logistic, ValidInputs()),
    "XNNSin": (unary.sin, ValidInputs()),
    "XNNSquare": (unary.square, values.GROWS),
    "XNNSquareRoot": (unary.sqrt, values.NOT_NEGATIVE),
    "XNNTanh": (activations.tanh, ValidInputs()),
}
BINARY: dict[str, tuple[Callable[[Array, Array], Exact], ValidInputs, Trait]] = {
    "XNNAdd": (binary.add, values.GROWS, Trait.ADDS),
    "XNNSubtract": (binary.subtract, values.GROWS, Trait.ADDS),
    "XNNMultiply": (binary.multiply, values.GROWS, Trait.MULTIPLIES),
    "XNNDiv": (binary.divide, values.DIVISOR, Trait.NONE),
    "XNNMinimum": (binary.minimum, ValidInputs(), Trait.NONE),
    "XNNMaximum": (binary.maximum, ValidInputs(), Trait.NONE),
    "XNNPReLU": (activations.leaky_relu, ValidInputs(), Trait.NONE),
}


def _unary(call: Call) -> Exact:
    return UNARY[call.operator.name][0](call.real(0))


def _binary(call: Call) -> Exact:
    first, second = call.real(0), call.real(1)
    shape = broadcast_shape(first.shape, second.shape)
    return _limited(
        call, BINARY[call.operator.name][0](*(np.broadcast_to(item, shape) for item in (first, second)))
    )


for _name, _one in UNARY.items():
    OPERATORS.define(_name, traits=Trait.POINTWISE, inputs=_one[1])(_unary)
for _name, _two in BINARY.items():
    OPERATORS.define(_name, traits=Trait.POINTWISE | _two[2], inputs=_two[1])(_binary)


@OPERATORS.define("XNNClamp", traits=Trait.POINTWISE | Trait.CLAMPS)
def _clamp(call: Call) -> Exact:
    return _limited(call, Exact(call.real(0)))


@OPERATORS.define("XNNLeakyReLU", traits=Trait.POINTWISE)
def _leaky_relu(call: Call) -> Exact:
    """An integer kernel has its multipliers to 8 fractional bits, and a half one its slope as a half."""
    x = call.real(0)
    result = activations.leaky_relu(x, call.option("negative_slope"))
    if call.is_quantized(0):
        return _rescaled_coarsely(call, result)
    return replace(result, bound=lambda arithmetic: arithmetic.unit * np.abs(result.value) * (x < 0))


def _rescaled_coarsely(call: Call, result: Exact) -> Exact:
    steps = np.abs(call.real(0)) / scale_and_zero(call.tensor(0), 0)[0]
    return replace(result, bound=lambda _: steps * 2.0**-9 * scale_and_zero(call.output(), 0)[0])


@OPERATORS.define("XNNELU", traits=Trait.POINTWISE)
def _elu(call: Call) -> Exact:
    return activations.scaled_elu(call.real(0), np.asarray(call.option("alpha")), np.ones(()), np.ones(()))


@OPERATORS.define("XNNConvert", traits=Trait.POINTWISE | Trait.RECODES)
def _convert(call: Call) -> Exact:
    x = call.real(0)
    if not call.is_quantized(0):
        return conversion.quantize(x) if is_quantized(call.output()) else Exact(x)
    if is_quantized(call.output()):
        return _rescaled_coarsely(call, Exact(x))
    return conversion.dequantize(x, *scale_and_zero(call.tensor(0), x.ndim), call.tensor(0).dtype)


@OPERATORS.define("XNNSoftmax")
def _softmax(call: Call) -> Exact:
    if not call.stored(0).ndim:
        raise UndefinedError("a scalar has no last axis")
    return softmax(call.real(0))


@OPERATORS.define(COPY, traits=Trait.MOVES, inputs=flows.MOVES)
def _copy(call: Call) -> Moved:
    """The delegate sees a tensor's axes in the order that they have in memory."""
    x, before, after = call.stored(0), call.tensor(0).dim_order, call.output().dim_order
    with OPERANDS_MUST_FIT:
        x = x.transpose(before or range(x.ndim)).transpose(np.argsort(after or range(x.ndim)))
        declared = call.output().shape
        is_same = [size for size in x.shape if size > 1] == [size for size in declared if size > 1]
        return Moved(x.reshape(declared) if (before or after) and is_same and x.size else x)


@OPERATORS.define("XNNStaticTranspose", traits=Trait.MOVES, inputs=flows.MOVES)
def _transpose(call: Call) -> Output:
    return _moved(call, lambda x: x.transpose(call.option("perm", ())))


@OPERATORS.define("XNNStaticReshape", traits=Trait.MOVES, inputs=flows.MOVES)
def _reshape(call: Call) -> Output:
    """A size of 0 takes what is left."""
    return _moved(call, lambda x: x.reshape([size or -1 for size in call.option("new_shape", ())]))


@OPERATORS.define("XNNStaticSlice", traits=Trait.MOVES, inputs=flows.MOVES)
def _slice(call: Call) -> Output:
    """A size of 0 reaches to the end."""

    def cut(x: Array) -> Array:
        starts = call.option("offsets", ())
        axes = zip(x.shape, starts, call.option("sizes", ()), strict=True)
        return slice_of(x, starts, [size or extent - start for extent, start, size in axes]).value

    return _moved(call, cut)


@OPERATORS.define(
    *(f"XNNConcatenate{count}" for count in range(2, 6)), traits=Trait.MOVES, inputs=flows.JOINS
)
def _concatenate(call: Call) -> Output:
    return _moved(call, lambda *parts: np.concatenate(parts, np.uint32(call.option("axis")).view(np.int32)))


@OPERATORS.define("XNNStaticConstantPad")
def _pad(call: Call) -> Exact:
    with OPERANDS_MUST_FIT:
        margins = list(zip(call.option("pre_paddings", ()), call.option("post_paddings", ()), strict=True))
    padded = movement.pad(call.real(0), margins, np.asarray(call.option("padding_value"), np.float64))
    return Exact(padded.value, steps=0.5 + 2**-8)


def _pair(call: Call, name: str, default: int = 1) -> tuple[int, int]:
    return call.option(f"{name}_height", default), call.option(f"{name}_width", default)


def _window(call: Call, size: str, strides: str) -> Window:
    padding = tuple(
        (call.option(f"padding_{before}"), call.option(f"padding_{after}"))
        for before, after in (("top", "bottom"), ("left", "right"))
    )
    # A node without a dilation leaves its fields 0.
    dilations = tuple(size or 1 for size in _pair(call, "dilation"))
    return Window(_pair(call, size), _pair(call, strides), dilations, padding)


def _image(call: Call, window: Window | None = None) -> Array:
    x = call.real(0)
    if x.ndim != 4 or not x.size or (window and 0 in window.positions(x.shape[1:3])):
        raise UndefinedError(f"{list(x.shape)} is no image, or its window does not fit")
    return x


def _weights(call: Call) -> Weights:
    stored = call.stored(1)
    return (
        Weights(stored, *scale_and_zero(call.tensor(1), stored.ndim))
        if call.is_quantized(1)
        else Weights(stored)
    )


def _bias(call: Call) -> Array | None:
    """An integer bias is added to the sums, and so has their scale."""
    if not call.has(2):
        return None
    if is_float(call.tensor(2).dtype) or not (call.is_quantized(0) and call.is_quantized(1)):
        return call.real(2).reshape(-1)
    with OPERANDS_MUST_FIT:
        scale = scale_and_zero(call.tensor(0), 1)[0] * scale_and_zero(call.tensor(1), 1)[0]
        return np.asarray(call.stored(2).reshape(-1) * scale)


def _summed(call: Call, result: Exact) -> Exact:
    """Integer sums are exact, and are requantised through float32."""
    if call.is_quantized(0):
        size = np.abs(result.value)
        result = Exact(result.value, lambda arithmetic: 4 * arithmetic.unit * size, unbiased=True)
    return _limited(call, result)


def _filters(call: Call, x: Array, window: Window) -> Weights:
    weights, groups = _weights(call), max(call.option("groups", 1), 1)
    if len(weights.shape) != 4:
        raise UndefinedError(f"filters of {list(weights.shape)} do not have four axes")
    if call.operator.name == "XNNDepthwiseConv2d":
        weights = weights.swapaxes(0, 3)
    inputs, outputs = call.option("group_input_channels"), call.option("group_output_channels")
    is_depthwise = call.operator.name == "XNNDepthwiseConv2d"
    wanted = (groups * outputs, *window.size, 1 if is_depthwise else inputs)
    if weights.shape != wanted or x.shape[3] != groups * inputs:
        raise UndefinedError(f"filters of {list(weights.shape)} do not fit its fields and {list(x.shape)}")
    return weights


@OPERATORS.define("XNNConv2d", "XNNDepthwiseConv2d", inputs=values.GROWS, sums=weighted_sum())
def _convolution(call: Call) -> Exact:
    window = _window(call, "kernel", "subsampling")
    x = _image(call, window)
    return _summed(
        call, convolution(window, x, _filters(call, x, window), _bias(call), bool(call.option(DYNAMIC)))
    )


@OPERATORS.define("XNNConvTranspose2d", inputs=values.GROWS, sums=weighted_sum())
def _transposed_convolution(call: Call) -> Exact:
    window, x = _window(call, "kernel", "subsampling"), _image(call)
    axes = zip(
        x.shape[1:3], window.strides, window.spans, window.padding, _pair(call, "adjustment", 0), strict=True
    )
    extents = tuple(
        (extent - 1) * stride + span + more - sum(pads) for extent, stride, span, pads, more in axes
    )
    if min(extents) < 1:
        raise UndefinedError(f"the result would be {list(extents)} in size")
    weights, is_dynamic = _filters(call, x, window), bool(call.option(DYNAMIC))
    return _summed(call, transposed_convolution(window, extents, x, weights, _bias(call), is_dynamic))


@OPERATORS.define("XNNFullyConnected", inputs=values.GROWS, sums=matrix_product())
def _fully_connected(call: Call) -> Exact:
    x, stored, blocks = call.real(0), call.stored(1), call.tensor(1).extras.get("blocks")
    weights = _weights(call)
    if stored.ndim != 2 or not x.ndim:
        raise UndefinedError(f"it cannot multiply {list(x.shape)} by {list(stored.shape)}")
    if blocks:
        shape = (*blocks.scales.shape, stored.shape[1] // blocks.scales.shape[1])
        weights = BlockWeights(stored.reshape(shape), blocks.scales[..., None], None, 4, blocks.depth)
    elif call.option("flags") & TRANSPOSED:
        weights = weights.swapaxes(0, 1)
    if x.shape[-1] != weights.shape[1] or not x.shape[-1]:
        raise UndefinedError(f"it cannot multiply {list(x.shape)} by {list(weights.shape)}")
    axes = tuple(range(-min(call.option(DYNAMIC), x.ndim), 0))
    if isinstance(weights, BlockWeights):
        if len(axes) > 1:
            raise UnsupportedError(
                "the reference interpreter lacks weights of 4 bits under one scale for many rows"
            )
        result = block_matmul(x.reshape(-1, x.shape[-1]), weights, _bias(call), bool(axes))
        return _limited(call, rearranged(result, lambda part: part.reshape(*x.shape[:-1], len(stored))))
    check_size((*x.shape[:-1], weights.shape[0]))
    return _summed(
        call, sum_of_products(lambda rows, block: rows @ block.T, x, weights, 0, _bias(call), axes or None)
    )


@OPERATORS.define("XNNBatchMatrixMultiply", inputs=values.GROWS, sums=matrix_product())
def _batch_matmul(call: Call) -> Exact:
    x, weights = call.real(0), _weights(call)
    if min(x.ndim, len(weights.shape)) < 2:
        raise UndefinedError("it needs two matrices")
    weights = weights if call.option("flags") & TRANSPOSED else weights.swapaxes(-1, -2)
    return _summed(call, matmul(x, weights, None, bool(call.option(DYNAMIC))))


@OPERATORS.define("XNNScaledDotProductAttention", not_generated="no release of the runtime still loads it")
def _attention(call: Call) -> list[Exact]:
    """Its scale has a factor for each feature of the query."""
    query, key, value, scale = (Estimate(call.real(position)) for position in range(4))

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        tracker, scoring = Tracker(arithmetic), Scoring(1.0, biases=(call.real(4),))
        return [attend(tracker, tracker.multiply(query, scale), key, value, scoring).output]

    return tracked(run)


@OPERATORS.define("XNNMaxPooling2d")
def _max_pool(call: Call) -> Exact:
    window = _window(call, "pooling", "stride")
    x = _image(call, window)
    result = pooling.max_pool(x, window)
    return _limited(
        call,
        replace(result, undefined=result.undefined | (pooling.covered(x.shape[1:3], window) == 0), steps=0.5),
    )


@OPERATORS.define("XNNAvgPooling2d", sums=Sums())
def _average_pool(call: Call) -> Exact:
    """Padding is not counted."""
    window = _window(call, "pooling", "stride")
    return _limited(call, pooling.average_pool(_image(call, window), window))


@OPERATORS.define("XNNArgMaxPooling2d", traits=Trait.CHOOSES)
def _arg_max_pool(call: Call) -> list[Exact]:
    """Its windows lie side by side. An index counts within its window, column by column."""
    window = _window(call, "pooling", "pooling")
    x = _image(call, window)
    if any(map(any, window.padding)):
        raise UnsupportedError("nothing says which index an element beside the padding has")
    patches = np.moveaxis(window.slide(x), (3, 4), (-1, -2))
    patches = patches.reshape(*patches.shape[:4], -1)
    largest, places = patches.max(axis=-1), patches.argmax(axis=-1)
    if (seen := call.seen(1, places.shape)) is not None:  # of equal elements, any
        chosen = seen.astype(np.intp).clip(0, patches.shape[-1] - 1)
        places = np.where(
            np.take_along_axis(patches, chosen[..., None], -1)[..., 0] == largest, chosen, places
        )
    return [Exact(item, undefined=np.isnan(largest)) for item in (largest, places)]


@OPERATORS.define("XNNGlobalAvgPooling2d", sums=Sums())
def _global_average_pool(call: Call) -> Exact:
    return _limited(call, reductions.mean(_image(call), (1, 2), bool(call.option("flags") & KEEPS_AXES)))


@OPERATORS.define("XNNStaticResizeBilinear2D")
def _resize(call: Call) -> Exact:
    """An integer kernel has its weights to 11 bits."""
    x, flags, counts = _image(call), call.option("flags"), _pair(call, "new")
    check_size((len(x), *counts, x.shape[3]))
    if not min(counts):
        raise UndefinedError("its new size is 0")

    def sampling(axis: int, count: int) -> Sampling:
        if flags & ALIGNED_CORNERS and count > 1:
            return Sampling(axis, count, x.shape[axis] - 1, count - 1)
        centre = 0.0 if flags & (ALIGNED_CORNERS | LEGACY_COORDINATES) else 0.5
        return Sampling(axis, count, x.shape[axis], count, centre, -centre)

    result = resize_linear(x, [sampling(1, counts[0]), sampling(2, counts[1])])
    return replace(result, steps=1 + 2 * 255 * 2.0**-12)
