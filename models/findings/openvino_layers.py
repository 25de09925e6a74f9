"""OpenVINO: layers of TFLite models."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._layers import UNIT, Operands, dense, resized
from ._processors import WITHOUT_VNNI


@example("openvino", "TRANSPOSE_CONV", case="-1 times the weight 1, with RELU", expected="0", got="-1")
def transpose_conv_activation() -> Example:
    model, shape = ModelBuilder(), [1, 1, 1, 1]
    operands: Operands = [np.array(shape, np.int32), np.ones(shape, np.float32), model.input(shape)]
    model.output(model.op("TRANSPOSE_CONV", operands, shape, fused_activation_function="RELU"))
    return model, [np.full(shape, -1, np.float32)]


@example(
    "openvino", "TRANSPOSE_CONV", case="0, with a bias of 10 and 20", expected="[10, 20]", got="[10, 10]"
)
def transpose_conv_bias() -> Example:
    model, shape = ModelBuilder(), [1, 1, 1, 2]
    weights = model.constant(np.ones((2, 1, 1, 1), np.uint8), quantized(0.5))
    bias = model.constant(np.array([20, 40], np.int32), quantized(0.5))
    operands: Operands = [np.array(shape, np.int32), weights, model.input([1, 1, 1, 1], "uint8", UNIT), bias]
    model.output(model.op("TRANSPOSE_CONV", operands, shape, "uint8", UNIT))
    return model, [np.zeros((1, 1, 1, 1), np.uint8)]


@example("openvino", "RESIZE_NEAREST_NEIGHBOR", case="[1, 2, 3] to width 2", expected="[1, 3]", got="[1, 2]")
def nearest_half_pixel() -> Example:
    return resized("RESIZE_NEAREST_NEIGHBOR", [1, 2, 3], 2, half_pixel_centers=True)


@example("openvino", "L2_NORMALIZATION", case="float32 [0.0003]", expected="1", got="0.3")
def l2_normalization_floor() -> Example:
    model = ModelBuilder()
    model.output(model.op("L2_NORMALIZATION", [model.input([1, 1])]))
    return model, [np.array([[0.0003]], np.float32)]


@example(
    "openvino",
    "FULLY_CONNECTED",
    case="Eight rows of depth 17 that end in 1, times four rows of weights from 1 to 7",
    expected="6 in column 2",
    got="21",
)
def dense_int4_odd_depth() -> Example:
    model = ModelBuilder()
    values = (np.arange(68).reshape(4, 17) % 7 + 1).astype(np.int8)
    weights = model.constant(values, quantized([1, 2, 3, 4]), dtype="int4")
    model.output(model.op("FULLY_CONNECTED", [model.input([8, 17], "int8", UNIT), weights, None], [8, 4]))
    return model, [np.eye(17, dtype=np.int8)[[16] * 8]]


@example(
    "openvino",
    "FULLY_CONNECTED",
    case="int8 [127, 127] times the weights [127, 127], into steps of 512",
    expected="63",
    got="0",
    processor=WITHOUT_VNNI,
)
def pairs_of_products_saturate() -> Example:
    model = ModelBuilder()
    operands: Operands = [
        model.input([1, 2], "int8", UNIT),
        model.constant(np.full((1, 2), 127, np.int8), UNIT),
        None,
    ]
    model.output(model.op("FULLY_CONNECTED", operands, [1, 1], "int8", quantized(512)))
    return model, [np.full((1, 2), 127, np.int8)]


@example(
    "openvino",
    None,
    case="One FULLY_CONNECTED, on the import path `trailing`",
    expected="A result or a refusal",
    got="The error `should be either input, constant or should be already produced` while loading",
    paths="copy,trailing",
)
def trailing_constants() -> Example:
    return dense()
