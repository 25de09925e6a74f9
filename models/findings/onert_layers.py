"""onert: layers, and loading."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._layers import Operands, dense, lstm, resized, resized_past_the_row


@example(
    "onert",
    None,
    case="One FULLY_CONNECTED, on the import path `trailing`",
    expected="A result or a refusal",
    got="SIGSEGV while loading",
    paths="copy,trailing",
)
def trailing_constants() -> Example:
    return dense()


@example(
    "onert",
    "FULLY_CONNECTED",
    case="float32[1,2,1] times one weight",
    expected="Shape [1, 2, 1]",
    got="Shape [2, 1]",
)
def dense_drops_dimensions() -> Example:
    model = ModelBuilder()
    operands: Operands = [model.input([1, 2, 1]), np.ones((1, 1), np.float32), None]
    model.output(model.op("FULLY_CONNECTED", operands, keep_num_dims=True))
    return model, [np.ones((1, 2, 1), np.float32)]


@example(
    "onert",
    "FULLY_CONNECTED",
    case="float32 [[1]] times int8 [[1], [1]] with scales 1 and 2",
    expected="[1, 2]",
    got="[1, 1]",
)
def first_scale_for_all_channels() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((2, 1), np.int8), quantized([1, 2]))
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 1]), weights, None], [1, 2]))
    return model, [np.ones((1, 1), np.float32)]


@example(
    "onert",
    "CONV_2D",
    case="[1, 2] in two groups, each with the weight 1",
    expected="2 at the end",
    got="0; larger ones may die of SIGSEGV",
    is_predicted=False,
)
def grouped_convolution() -> Example:
    model = ModelBuilder()
    constants = [np.ones((2, 1, 1, 1), np.float32), np.zeros(2, np.float32)]
    model.output(model.op("CONV_2D", [model.input([1, 1, 1, 2]), *constants]))
    return model, [np.array([[[[1, 2]]]], np.float32)]


@example(
    "onert",
    "DEPTHWISE_CONV_2D",
    case="float32[2,8,8,64] under int8 weights; a batch of 1 runs",
    expected="A result",
    got="SIGSEGV",
)
def hybrid_depthwise_batch() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1, 1, 64), np.int8), quantized([1] * 64, 0, 3))
    operands: Operands = [model.input([2, 8, 8, 64]), weights, np.zeros(64, np.float32)]
    model.output(model.op("DEPTHWISE_CONV_2D", operands))
    return model, [np.ones((2, 8, 8, 64), np.float32)]


@example(
    "onert",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    case="One float32 cell and one step",
    expected="0.370",
    got="SIGSEGV",
)
def sequence_lstm() -> Example:
    return lstm()


@example("onert", "RESIZE_BILINEAR", case="int8 [0, 100] to width 6", expected="0 first", got="-33")
def bilinear_extrapolates() -> Example:
    return resized("RESIZE_BILINEAR", [0, 100], 6, half_pixel_centers=True)


@example(
    "onert",
    "RESIZE_BILINEAR",
    case="Nine int8 values that end in 100, above a row of zeros, to width 300",
    expected="100 at index 298",
    got="2",
)
def bilinear_reads_past_the_row() -> Example:
    return resized_past_the_row()


@example(
    "onert",
    "FULLY_CONNECTED",
    case="float32[1,1] under an int8 weight, with RELU_N1_TO_1",
    expected="A result or a refusal",
    got="Exit status 1",
)
def hybrid_dense_exits() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1), np.int8), quantized(1))
    operands: Operands = [model.input([1, 1]), weights, np.zeros(1, np.float32)]
    model.output(model.op("FULLY_CONNECTED", operands, fused_activation_function="RELU_N1_TO_1"))
    return model, [[[1]]]


@example(
    "onert",
    "FULLY_CONNECTED",
    case="float32[1,4096] under int8 weights, and then a larger batch",
    expected="A result",
    got="SIGSEGV or SIGABRT",
    cases=6,
)
def hybrid_dense_keeps_first_batch() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((4, 4096), np.int8), quantized(1))
    model.output(
        model.op("FULLY_CONNECTED", [model.input([-1, 4096]), weights, np.zeros(4, np.float32)], [-1, 4])
    )
    return model, None
