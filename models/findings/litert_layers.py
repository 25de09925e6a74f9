"""LiteRT: layers. A defect of `litert` that does not name XNNPACK is in its other kernel sets too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, defect
from ._layers import UNIT, long_softmax, lstm, per_channel_matmul, projected_lstm, resized


@defect(
    "litert",
    "LSTM",
    "With the activation NONE, the output probably gets stale scratch values in place of the cell state",
    case="One float32 cell, input 1, input weights 1, activation NONE",
    expected="0.534",
    got="0.731",
    fingerprints="067099d7d73e 0675c6e72112 137afb4fff70 42b0995d9f52 513a2e51b681 637a6955ddaa "
    "6806f21bd2ea 96f30482e1f6 9f0894c6476c bb8596b68bef eea9a1d98258 efe68babf251",
)
def lstm_without_activation() -> Example:
    return lstm("LSTM", "NONE")


@defect(
    "litert",
    "LSTM",
    "The integer LSTM's projection clip leaves out the output's zero point",
    case="`proj_clip` 0.25; output scale 1/128, zero point -26",
    expected="6",
    got="32",
    fingerprints="1be0577130ca 2846b2e84ff1 57bc81d9588c 79573a903d39 7a1569f2aa7e e30f9f950ef5",
)
def lstm_projection_clip() -> Example:
    return projected_lstm(output_zero=-26, proj_clip=0.25)


@defect(
    "litert",
    "LSTM",
    "Before a projection, the integer LSTM saturates as if its hidden zero point had the other sign",
    case="A hidden value of 0.557 with scale 1/128 and zero point -100, projected by 1",
    expected="71",
    got="27",
    fingerprints="1be0577130ca",
)
def lstm_hidden_zero_point() -> Example:
    return projected_lstm(hidden_zero=-100)


@defect(
    "litert",
    "LSTM",
    "The integer LSTM's peepholes probably run over the projection's width, not over the cells",
    case="Two cells with peepholes; the projection picks the second",
    expected="93",
    got="71, as without peepholes",
    fingerprints="1be0577130ca",
)
def lstm_peepholes_under_projection() -> Example:
    return projected_lstm(cells=2, peeps=True)


@defect(
    "litert",
    "LSTM",
    "The integer LSTM dies when its weights are inputs, probably because it sums them while loading",
    case="One int8 cell; its weights and biases are model inputs",
    expected="A result or a refusal",
    got="SIGSEGV",
    fingerprints="af9f1771bf41 12affadb20a9 dbb04289f6af",
)
def lstm_with_run_time_weights() -> Example:
    model, _ = projected_lstm()
    assert isinstance(model, ModelBuilder)
    for index, tensor in enumerate(model.tensors):
        if tensor.constant:
            model.tensors[index] = replace(tensor, constant=None)
            model.inputs.append(index)
    return model, [np.ones(port.shape, port.dtype) for port in model.finish().input_tensors]


@defect(
    "litert",
    "BATCH_MATMUL",
    "Integer BATCH_MATMUL accepts per-channel weights, and does not apply their scales",
    case="int8 or int16 [[10]] times [[1, 1]] with scales 1 and 2",
    expected="[10, 20]",
    got="[0, 0]",
    fingerprints="0840e11c077d 17cc83459e90 2aaf02635b9f 303afb2f49c1 bc64adfb8a34 de9fb01acd7f",
)
def matmul_per_channel() -> Example:
    return per_channel_matmul("int16")


@defect(
    "litert-builtin",
    "BATCH_MATMUL",
    "Hybrid BATCH_MATMUL with two batch axes probably looks for its rows' scales in the wrong place",
    case="float32[2,2,1,1] of 1, 2, 3, 4, times the int8 weight 1",
    expected="4 at the end",
    got="127",
    fingerprints="3cf7568ec3f6 598331119df0",
)
def hybrid_matmul_of_rank_4() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1), np.int8), UNIT)
    model.output(model.op("BATCH_MATMUL", [model.input([2, 2, 1, 1]), weights]))
    return model, [np.arange(1, 5, dtype=np.float32).reshape(2, 2, 1, 1)]


@defect(
    "litert",
    "DEPTHWISE_CONV_2D",
    "Under int16 activations, packed int4 weights are read as int8",
    case="[1, 1] times the weights [1, 2], which are the byte 0x21",
    expected="1 first",
    got="33",
    fingerprints="a75464d11795 e52c00018377 f30e981d5599",
)
def depthwise_int4_under_int16() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.array([[[[1, 2]]]], np.int8), quantized([1, 1], 0, 3), dtype="int4")
    bias = model.constant(np.zeros(2, np.int64), quantized([1, 1]))
    model.output(model.op("DEPTHWISE_CONV_2D", [model.input([1, 1, 1, 2], "int16", UNIT), weights, bias]))
    return model, [np.ones((1, 1, 1, 2), np.int16)]


@defect(
    "litert",
    "EMBEDDING_LOOKUP",
    "An int4 row that starts in the middle of a byte is read one element early",
    case="Row 1 of int4 [[1, 2, 3], [4, 5, 6]]",
    expected="4 first",
    got="3",
    fingerprints="396ac316a8bc b42852945af3 e4465a70eac0",
)
def embedding_int4_odd_rows() -> Example:
    model = ModelBuilder()
    table = model.constant(np.array([[1, 2, 3], [4, 5, 6]], np.int8), UNIT, dtype="int4")
    model.output(model.op("EMBEDDING_LOOKUP", [model.input([1], "int32"), table], [1, 3], "float32"))
    return model, [np.array([1], np.int32)]


@defect(
    "litert",
    "FULLY_CONNECTED",
    "Weights that XNNPACK dequantises or densifies for their reader are not written as a model output",
    case="DEQUANTIZE of float16 [[3, 4]] feeds FULLY_CONNECTED and is a model output",
    expected="[[3, 4]]",
    got="Uninitialised memory",
    fingerprints="1c75868802d1 63dabfcd08db 71901e0b1d68 7437a596c126 918af76d7992 979bc4a935d3 b09b1aa32d35"
    " dbb30e223c2d 7f5fd1bbc53d c07119c73943 e29c53501402 e740a9dd8005 33e28c54c41a 31d144faad22"
    " 8e0b1e461809 6172a8e601e5 abf7db068643 d0be67dfd4b0 680df8ef2bbe aa0fccf62fed ab106365390e",
)
def unpacked_weights_as_output() -> Example:
    model = ModelBuilder()
    weights = model.op("DEQUANTIZE", [np.array([[3, 4]], np.float16)], [1, 2], "float32")
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 2]), weights, None], [1, 1]), weights)
    return model, [np.ones((1, 2), np.float32)]


@defect(
    "litert",
    "AVERAGE_POOL_2D",
    "Without a fused activation, XNNPACK probably still clamps to the infinities, which loses NaN",
    case="The mean of float32 [NaN, 0]",
    expected="NaN",
    got="-inf",
    fingerprints="9b6d2c23aae7",
    values="extreme",
)
def layer_loses_nan() -> Example:
    model = ModelBuilder()
    window = {"filter_height": 1, "filter_width": 2, "padding": "VALID"}
    model.output(model.op("AVERAGE_POOL_2D", [model.input([1, 1, 2, 1])], [1, 1, 1, 1], **window))
    return model, [np.array([[[[np.nan], [0]]]], np.float32)]


@defect(
    "litert",
    "RESIZE_NEAREST_NEIGHBOR",
    "The optimised 8-bit kernel probably rounds its step up to 16 bits, and so drifts; `litert-ref` is right",
    case="int8 [0, 1] to width 513",
    expected="0 at index 256",
    got="1",
    fingerprints="34c73f0a8721 35896d9eeb45",
)
def nearest_drifts() -> Example:
    return resized("RESIZE_NEAREST_NEIGHBOR", [0, 1], 513)


@defect(
    "litert-builtin",
    "RESIZE_BILINEAR",
    "The integer kernel's rounded step carries it past the end of a row, where it reads other memory",
    case="Nine int8 values that end in 100, to width 300",
    expected="100 at the end",
    got="Other bytes from load to load",
    fingerprints="02605e671d85 96cccc4f3ebd b318cc53e481 caa817c54b6f f2b18e5fed21 0945518afaf3 89b219123597"
    " b0b330d86b82",
)
def bilinear_reads_past_the_row() -> Example:
    return resized("RESIZE_BILINEAR", [0] * 8 + [100], 300)


@defect(
    "litert-ref",
    "LOCAL_RESPONSE_NORMALIZATION",
    "The window leaves out its last channel",
    case="[1] with radius 0, and bias, alpha and beta 1",
    expected="0.5",
    got="1",
    fingerprints="918b663ce23d",
)
def local_response_window() -> Example:
    model = ModelBuilder()
    x = model.input([1, 1, 1, 1])
    model.output(model.op("LOCAL_RESPONSE_NORMALIZATION", [x], radius=0, bias=1.0, alpha=1.0, beta=1.0))
    return model, [np.ones((1, 1, 1, 1), np.float32)]


@defect(
    "litert-ref",
    "SOFTMAX",
    "A large sum of exponentials probably asks for a shift beyond 31 bits, which an assertion forbids",
    case="1001 equal int8 values",
    expected="-128 throughout",
    got="SIGABRT",
    fingerprints="5d6e77b809fc ba41e21ab595",
)
def softmax_of_many_classes() -> Example:
    return long_softmax()


@defect(
    "litert-builtin",
    "ABS",
    "An operator probably works in place on a twice reshaped tensor, whose first form is still to be read",
    case="y = RESHAPE(NEG(x)); SOFTMAX(RESHAPE(y)), and then ABS(y)",
    expected="abs(x)",
    got="The softmax",
    fingerprints="09ffa6a3eb09 c01460be1810 c8d6a6096f8a",
)
def in_place_over_live_tensor() -> Example:
    model = ModelBuilder()
    negated = model.op("NEG", [model.input([2])])
    live = model.op("RESHAPE", [negated, np.array([2, 1], np.int32)], [2, 1])
    again = model.op("RESHAPE", [live, np.array([1, 2], np.int32)], [1, 2])
    softmax = model.op("SOFTMAX", [again], beta=1.0)
    model.output(model.op("NEG", [softmax]), model.op("ABS", [live]))
    return model, [np.array([3, 4], np.float32)]
