"""OpenVINO: layers of TFLite models."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, defect
from ._layers import UNIT, Operands, resized
from ._processors import WITHOUT_VNNI


@defect(
    "openvino",
    "TRANSPOSE_CONV",
    "The fused activation is ignored",
    case="-1 times the weight 1, with RELU",
    expected="0",
    got="-1",
    fingerprints="00f615403bc8 160642ae3aff 4c3a4c58899f 858ffce07395",
)
def transpose_conv_activation() -> Example:
    model, shape = ModelBuilder(), [1, 1, 1, 1]
    operands: Operands = [np.array(shape, np.int32), np.ones(shape, np.float32), model.input(shape)]
    model.output(model.op("TRANSPOSE_CONV", operands, shape, fused_activation_function="RELU"))
    return model, [np.full(shape, -1, np.float32)]


@defect(
    "openvino",
    "TRANSPOSE_CONV",
    "In uint8, every channel gets the first channel's bias",
    case="0, with a bias of 10 and 20",
    expected="[10, 20]",
    got="[10, 10]",
    fingerprints="00f615403bc8",
)
def transpose_conv_bias() -> Example:
    model, shape = ModelBuilder(), [1, 1, 1, 2]
    weights = model.constant(np.ones((2, 1, 1, 1), np.uint8), quantized(0.5))
    bias = model.constant(np.array([20, 40], np.int32), quantized(0.5))
    operands: Operands = [np.array(shape, np.int32), weights, model.input([1, 1, 1, 1], "uint8", UNIT), bias]
    model.output(model.op("TRANSPOSE_CONV", operands, shape, "uint8", UNIT))
    return model, [np.zeros((1, 1, 1, 1), np.uint8)]


@defect(
    "openvino",
    "RESIZE_NEAREST_NEIGHBOR",
    "`half_pixel_centers` is ignored",
    case="[1, 2, 3] to width 2",
    expected="[1, 3]",
    got="[1, 2]",
    fingerprints="20a56b2121c5 61883743f133 82fb49aad192 ba6eda0eddf0",
)
def nearest_half_pixel() -> Example:
    return resized("RESIZE_NEAREST_NEIGHBOR", [1, 2, 3], 2, half_pixel_centers=True)


@defect(
    "openvino",
    "L2_NORMALIZATION",
    "The floor of 1e-6 is put under the sum of squares, where TFLite puts it under the norm",
    case="float32 [0.0003]",
    expected="1",
    got="0.3",
    fingerprints="3fac3b8f7a14",
)
def l2_normalization_floor() -> Example:
    model = ModelBuilder()
    model.output(model.op("L2_NORMALIZATION", [model.input([1, 1])]))
    return model, [np.array([[0.0003]], np.float32)]


@defect(
    "openvino",
    "FULLY_CONNECTED",
    "With int4 weights of an odd depth and several rows of data, the last product is wrong",
    case="Eight rows of depth 17 that end in 1, times four rows of weights from 1 to 7",
    expected="6 in column 2",
    got="21",
    fingerprints="20c8431ce9b5 43c8a98bac73 e34e4c4495f7",
)
def dense_int4_odd_depth() -> Example:
    model = ModelBuilder()
    values = (np.arange(68).reshape(4, 17) % 7 + 1).astype(np.int8)
    weights = model.constant(values, quantized([1, 2, 3, 4]), dtype="int4")
    model.output(model.op("FULLY_CONNECTED", [model.input([8, 17], "int8", UNIT), weights, None], [8, 4]))
    return model, [np.eye(17, dtype=np.int8)[[16] * 8]]


@defect(
    "openvino",
    "FULLY_CONNECTED",
    "As its makers document, pairs of 8-bit products saturate in 16 bits; in convolutions too",
    case="int8 [127, 127] times the weights [127, 127], into steps of 512",
    expected="31.5, rounded",
    got="0",
    fingerprints="730b7e86172e 4fbaed77b810 29bdfbd1dbeb c6f6a366b1f3 24404a78bf88 3e15c26c6aad 66939c7d1741"
    " 62c77db41d8d",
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
