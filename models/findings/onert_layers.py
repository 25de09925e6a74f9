"""onert: layers, and loading."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, defect
from ._layers import Operands, dense, lstm, resized


@defect(
    "onert",
    None,
    "It dies on constants stored after the flatbuffer",
    case="One FULLY_CONNECTED, on the import path `trailing`",
    expected="A result or a refusal",
    got="SIGSEGV while loading",
    fingerprints="7095fb5e1052",
    paths="copy,trailing",
)
def trailing_constants() -> Example:
    return dense()


@defect(
    "onert",
    "FULLY_CONNECTED",
    "`keep_num_dims` is ignored",
    case="float32[1,2,1] times one weight",
    expected="Shape [1, 2, 1]",
    got="Shape [2, 1]",
    fingerprints="2890e93e7597 67b51db6215a",
)
def dense_drops_dimensions() -> Example:
    model = ModelBuilder()
    operands: Operands = [model.input([1, 2, 1]), np.ones((1, 1), np.float32), None]
    model.output(model.op("FULLY_CONNECTED", operands, keep_num_dims=True))
    return model, [np.ones((1, 2, 1), np.float32)]


@defect(
    "onert",
    "FULLY_CONNECTED",
    "Hybrid FULLY_CONNECTED and DEQUANTIZE accept per-channel scales, and use the first for all",
    case="float32 [[1]] times int8 [[1], [1]] with scales 1 and 2",
    expected="[1, 2]",
    got="[1, 1]",
    fingerprints="1002b953149e c33e74c8909b",
)
def first_scale_for_all_channels() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((2, 1), np.int8), quantized([1, 2]))
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 1]), weights, None], [1, 2]))
    return model, [np.ones((1, 1), np.float32)]


@defect(
    "onert",
    "CONV_2D",
    "A grouped convolution is accepted, and probably run as a plain one, beyond the end of its weights",
    case="[1, 2] in two groups, each with the weight 1",
    expected="2 at the end",
    got="0; larger ones may die",
    fingerprints="337a77b50924 607be9362b91 8127519578ef 87c6731997e0 1ccc1fab95fa",
)
def grouped_convolution() -> Example:
    model = ModelBuilder()
    constants = [np.ones((2, 1, 1, 1), np.float32), np.zeros(2, np.float32)]
    model.output(model.op("CONV_2D", [model.input([1, 1, 1, 2]), *constants]))
    return model, [np.array([[[[1, 2]]]], np.float32)]


@defect(
    "onert",
    "DEPTHWISE_CONV_2D",
    "The hybrid kernel probably has room to quantise one image only, and writes the whole batch there",
    case="float32[2,8,8,64] under int8 weights; a batch of 1 runs",
    expected="A result",
    got="SIGSEGV",
    fingerprints="afe0d3dd21a4 acca7a575384",
)
def hybrid_depthwise_batch() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1, 1, 64), np.int8), quantized([1] * 64, 0, 3))
    operands: Operands = [model.input([2, 8, 8, 64]), weights, np.zeros(64, np.float32)]
    model.output(model.op("DEPTHWISE_CONV_2D", operands))
    return model, [np.ones((2, 8, 8, 64), np.float32)]


@defect(
    "onert",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "It dies on even the plainest LSTM",
    case="One float32 cell and one step",
    expected="0.370",
    got="SIGSEGV",
    fingerprints="5ae0e24cff52 60bc3b1a3d1b",
)
def sequence_lstm() -> Example:
    return lstm()


@defect(
    "onert",
    "RESIZE_BILINEAR",
    "With half-pixel centres, the int8 kernel extrapolates before the first element",
    case="int8 [0, 100] to width 6",
    expected="0 first",
    got="-33",
    fingerprints="68df6fbaa8eb",
)
def bilinear_extrapolates() -> Example:
    return resized("RESIZE_BILINEAR", [0, 100], 6, half_pixel_centers=True)


@defect(
    "onert",
    "RESIZE_BILINEAR",
    "As in LiteRT, the int8 kernel's rounded step carries it past the end of a row",
    case="Nine int8 values that end in 100, to width 300",
    expected="100 at index 298",
    got="2",
    fingerprints="68df6fbaa8eb",
)
def bilinear_reads_past_the_row() -> Example:
    return resized("RESIZE_BILINEAR", [0] * 8 + [100], 300)


@defect(
    "onert",
    "FULLY_CONNECTED",
    "The hybrid kernel ends the process on a fused activation that it lacks",
    case="float32[1,1] under an int8 weight, with RELU_N1_TO_1",
    expected="A result or a refusal",
    got="Exit status 1",
    fingerprints="8a5be07b7d8a",
)
def hybrid_dense_exits() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1), np.int8), quantized(1))
    operands: Operands = [model.input([1, 1]), weights, np.zeros(1, np.float32)]
    model.output(model.op("FULLY_CONNECTED", operands, fused_activation_function="RELU_N1_TO_1"))
    return model, [[[1]]]
