"""TFLite Micro: layers, and loading."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._layers import UNIT, dense, long_softmax, lstm, per_channel_matmul, resized_past_the_row


@example(
    "tflm",
    "FULLY_CONNECTED",
    case="[1, 1] times the weights [1, 2], on the import path `trailing`",
    expected="3",
    got="0",
    paths="copy,trailing",
)
def trailing_constants() -> Example:
    return dense()


@example(
    "tflm",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    case="One cell, input 1, int8 input weights 1",
    expected="0.370",
    got="0",
)
def hybrid_lstm() -> Example:
    return lstm(is_hybrid=True)


@example(
    "tflm",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    case="One float32 cell, input 1, input weights 1, activation RELU",
    expected="0.534",
    got="0.456",
)
def lstm_activation() -> Example:
    return lstm(activation="RELU")


@example(
    "tflm",
    "DEPTHWISE_CONV_2D",
    case="Zeros, with the int32 bias [3, 4]",
    expected="4 at the end",
    got="Other memory",
)
def int32_bias_under_int16() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1, 1, 2), np.int8), quantized([1, 1], 0, 3))
    bias = model.constant(np.array([3, 4], np.int32), quantized([1, 1]))
    model.output(model.op("DEPTHWISE_CONV_2D", [model.input([1, 1, 1, 2], "int16", UNIT), weights, bias]))
    return model, [np.zeros((1, 1, 1, 2), np.int16)]


@example(
    "tflm",
    "BATCH_MATMUL",
    case="int8 [[10]] times [[1, 1]] with scales 1 and 2",
    expected="[10, 20]",
    got="[10, 10]",
)
def first_scale_for_all_channels() -> Example:
    return per_channel_matmul("int8")


@example(
    "tflm",
    "RESIZE_BILINEAR",
    case="Nine int8 values that end in 100, above a row of zeros, to width 300",
    expected="100 at index 298",
    got="2",
)
def bilinear_reads_past_the_row() -> Example:
    return resized_past_the_row()


@example("tflm", "SOFTMAX", case="1001 equal int8 values", expected="-128 throughout", got="SIGABRT")
def softmax_of_many_classes() -> Example:
    return long_softmax()


@example("tflm", "SVDF", case="-5 through weights of 1, with RELU", expected="0", got="-5")
def svdf_activation() -> Example:
    model = ModelBuilder()
    constants = [model.constant(np.ones((1, 1), dtype), UNIT) for dtype in (np.int8, np.int16)]
    bias, state = (
        model.constant(np.zeros(1, np.int32), UNIT),
        model.tensor([1, 1], "int16", UNIT, variable=True),
    )
    operands = [model.input([1, 1], "int8", UNIT), *constants, bias, state]
    model.output(model.op("SVDF", operands, rank=1, fused_activation_function="RELU"))
    return model, [np.array([[-5]], np.int8)]
