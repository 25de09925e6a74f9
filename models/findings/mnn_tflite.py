"""MNN, with TFLite models."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder
from difftest.formats.graph import Array

from . import Example, example
from ._elementwise import BOOL, INT32, Fed, Type, ints, single
from ._onnx import floats

_PIXEL = [[[[2]]]]
_WINDOW = {"padding": "VALID", "stride_w": 1, "stride_h": 1}


def _depthwise(data: Type, weight: Type, bias: Array) -> Example:
    model = ModelBuilder()
    operands = [
        model.input([1, 1, 1, 1], data.dtype, data.quantization),
        model.constant(np.array(_PIXEL, weight.dtype), weight.quantization),
        model.constant(bias, data.quantization),
    ]
    model.output(model.op("DEPTHWISE_CONV_2D", operands, depth_multiplier=1, **_WINDOW))
    return model, [np.array(_PIXEL, data.dtype)]


@example(
    "mnn",
    "SPACE_TO_BATCH_ND",
    case="[[1, 2], [3, 4]] in blocks of 2",
    expected="[1, 3, 2, 4]",
    got="Another order",
)
def batch_of_blocks() -> Example:
    return single(
        "SPACE_TO_BATCH_ND",
        [Fed(np.arange(1, 5).reshape(2, 2, 1, 1)), ints([2, 1]), ints([[0, 0]] * 2)],
        [4, 1, 1, 1],
    )


@example("mnn", "CONV_2D", case="A float16 weight", expected="It runs", got="SIGSEGV")
def convolution_of_dequantized_weights() -> Example:
    model = ModelBuilder()
    weights = model.op("DEQUANTIZE", [np.array(_PIXEL, np.float16)], None, "float32")
    model.output(model.op("CONV_2D", [model.input([1, 1, 1, 1]), weights, floats([3])], **_WINDOW))
    return model, [_PIXEL]


@example(
    "mnn", "FULLY_CONNECTED", case="An input [1, 2, 1] and one weight", expected="Two rows", got="An error"
)
def dense_keeps_first_axis() -> Example:
    return single("FULLY_CONNECTED", [Fed([[[1], [2]]]), floats([[2]]), floats([3])], [2, 1])


@example(
    "mnn", "GATHER", case="GATHER of [[1]] at [[0]], with `batch_dims` 1", expected="[[1]]", got="[[[1]]]"
)
def gather_ignores_batch_dims() -> Example:
    return single("GATHER", [Fed([[1]]), ints([[0]])], axis=1, batch_dims=1)


@example("mnn", "GATHER", case="GATHER of [[1, 2]] at [0], axis -2", expected="[[1, 2]]", got="An error")
def gather_negative_axis() -> Example:
    return single("GATHER", [Fed([[1, 2]]), ints([0])], axis=-2)


@example(
    "mnn", "DEPTHWISE_CONV_2D", case="A float pixel and an int8 weight", expected="It runs", got="SIGSEGV"
)
def hybrid_weights() -> Example:
    return _depthwise(Type(), Type("int8", 0.5), floats([3]))


@example("mnn", "MUL", case="int32 30 times 2, with RELU6", expected="6", got="60")
def integer_activation_is_ignored() -> Example:
    return single("MUL", [Fed([30], INT32), ints([2])], fused_activation_function="RELU6")


@example("mnn", "FLOOR_MOD", case="int32 -2 modulo 6", expected="4", got="-2")
def integer_floor_mod_truncates() -> Example:
    return single("FLOOR_MOD", [Fed([-2], INT32), ints([6])])


@example(
    "mnn", "MIRROR_PAD", case="SYMMETRIC, of [1, 2] by one before", expected="[1, 1, 2]", got="[0, 1, 2]"
)
def mirror_pad_fills_with_zeros() -> Example:
    return single("MIRROR_PAD", [Fed([1, 2]), ints([[1, 0]])], [3], mode="SYMMETRIC")


@example(
    "mnn",
    "RESIZE_NEAREST_NEIGHBOR",
    case="[1, 2] to one pixel, with half-pixel centres",
    expected="2",
    got="1",
)
def nearest_resize_floors() -> Example:
    return single(
        "RESIZE_NEAREST_NEIGHBOR", [Fed([[[[1], [2]]]]), ints([1, 1])], [1, 1, 1, 1], half_pixel_centers=True
    )


@example(
    "mnn",
    "PAD",
    case="uint8 [130] with the zero point 128, by one before",
    expected="[128, 130]",
    got="[0, 130]",
)
def pads_with_stored_zero() -> Example:
    return single("PAD", [Fed([130], Type("uint8", 1, 128)), ints([[1, 0]])], [2])


@example("mnn", "MAX_POOL_2D", case="MAX_POOL_2D of -2 with RELU", expected="0", got="-2")
def pool_ignores_activation() -> Example:
    options = {"filter_width": 1, "filter_height": 1, "fused_activation_function": "RELU"} | _WINDOW
    return single("MAX_POOL_2D", [Fed([[[[-2]]]])], None, None, **options)


@example("mnn", "QUANTIZE", case="QUANTIZE of [1] to uint8", expected="uint8", got="float32")
def quantize_is_left_out() -> Example:
    return single("QUANTIZE", [Fed([1])], out=Type("uint8", 0.5))


@example("mnn", "DEPTHWISE_CONV_2D", case="Input 0, a weight that is an input, bias 3", expected="3", got="0")
def run_time_weights_drop_bias() -> Example:
    operands: list[Fed | np.ndarray] = [Fed([[[[0]]]]), Fed(_PIXEL), floats([3])]
    return single("DEPTHWISE_CONV_2D", operands, None, None, depth_multiplier=1, **_WINDOW)


@example("mnn", "SELECT", case="Two flags for operands of shape [2, 3]", expected="It runs", got="An error")
def select_of_rows() -> Example:
    return single(
        "SELECT", [Fed([True, False], BOOL), Fed(np.ones((2, 3))), Fed(np.zeros((2, 3)))], [2, 3], Type()
    )


@example("mnn", "SOFTMAX", case="SOFTMAX of [0, -2], beta 0.5", expected="[0.73, 0.27]", got="[0.88, 0.12]")
def softmax_ignores_beta() -> Example:
    return single("SOFTMAX", [Fed([[0, -2]])], beta=0.5)


@example("mnn", "STRIDED_SLICE", case="[[[1, 2]]][None, -1:, -1:, -2:-1]", expected="1", got="Another value")
def strided_slice_with_new_axis() -> Example:
    bounds = [ints([0, -1, -1, -2]), ints([0, 1, 1, -1]), ints([1] * 4)]
    return single("STRIDED_SLICE", [Fed([[[1, 2]]]), *bounds], [1, 1, 1, 1], new_axis_mask=1)


@example("mnn", "TRANSPOSE_CONV", case="Its weight is an input", expected="It runs", got="SIGSEGV")
def transpose_conv_of_inputs() -> Example:
    return single("TRANSPOSE_CONV", [ints([1, 1, 1, 1]), Fed(_PIXEL), Fed(_PIXEL)], None, None, **_WINDOW)


@example("mnn", "TRANSPOSE_CONV", case="Input 2, weight 2, bias 3", expected="7", got="3e-45")
def transpose_conv_with_bias() -> Example:
    operands: list[Fed | np.ndarray] = [ints([1, 1, 1, 1]), floats(_PIXEL), Fed(_PIXEL), floats([3])]
    return single("TRANSPOSE_CONV", operands, None, None, **_WINDOW)


@example(
    "mnn", "RELU", case="RELU of uint8 200, in steps of 1/64 from 128", expected="200", got="Another value"
)
def uint8_activation() -> Example:
    return single("RELU", [Fed([200], Type("uint8", 1 / 64, 128))])


@example("mnn", "DEPTHWISE_CONV_2D", case="One uint8 pixel and weight", expected="It runs", got="SIGSEGV")
def uint8_layer() -> Example:
    return _depthwise(Type("uint8", 1), Type("uint8", 1), ints([3]))


@example(
    "mnn",
    "DEPTHWISE_CONV_2D",
    case="Channels [1, 2], each with two weights of 1",
    expected="[1, 1, 2, 2]",
    got="Other values",
)
def depth_multiplier() -> Example:
    operands: list[Fed | Array] = [Fed([[[[1, 2]]]]), floats([[[[1] * 4]]]), floats([0] * 4)]
    return single("DEPTHWISE_CONV_2D", operands, [1, 1, 1, 4], None, depth_multiplier=2, **_WINDOW)
