"""LiteRT: layers. A defect of `litert` that does not name XNNPACK is in its other kernel sets too."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._layers import (
    UNIT,
    long_softmax,
    lstm,
    per_channel_matmul,
    projected_lstm,
    resized,
    resized_past_the_row,
)


@example(
    "litert",
    "LSTM",
    case="One float32 cell, input 1, input weights 1, activation NONE",
    expected="0.534",
    got="0.731",
)
def lstm_without_activation() -> Example:
    return lstm("LSTM", "NONE")


@example(
    "litert", "LSTM", case="`proj_clip` 0.25; output scale 1/128, zero point -26", expected="6", got="32"
)
def lstm_projection_clip() -> Example:
    return projected_lstm(output_zero=-26, proj_clip=0.25)


@example(
    "litert",
    "LSTM",
    case="A hidden value of 0.557 with scale 1/128 and zero point -100, projected by 1",
    expected="71",
    got="27",
)
def lstm_hidden_zero_point() -> Example:
    return projected_lstm(hidden_zero=-100)


@example(
    "litert",
    "LSTM",
    case="Two cells with peepholes; the projection picks the second",
    expected="93",
    got="71, as without peepholes",
)
def lstm_peepholes_under_projection() -> Example:
    return projected_lstm(cells=2, peeps=True)


def lstm_with_byte_gates(feedback: int) -> ModelBuilder:
    """Two cells that mirror each other. `feedback` weighs the last output in the first one's output gate."""
    model, step = ModelBuilder(), quantized(2**-7)

    def weights(*values: int) -> list[int | None]:
        return [None, *(model.constant(np.array([[value], [-value]], np.int8), step) for value in values)]

    def per_gate(value: int, dtype: str, scale: float) -> list[int | None]:
        return [None, *(model.constant(np.full(2, value, dtype), quantized(scale)) for _ in range(3))]

    operands = [model.input([1, 1], "int8", step), *weights(-127, 127, -32), *weights(0, 0, feedback)]
    operands += [None, None, None, *per_gate(0, "int32", 2**-22)]
    operands.append(model.constant(np.array([[127, 0]], np.int8), quantized(2**-5)))
    operands.append(model.constant(np.zeros(1, np.int32), quantized(2**-20)))
    operands.append(model.tensor([1, 1], "int8", step, variable=True))
    operands.append(model.tensor([1, 2], "int16", quantized(2**-15), variable=True))
    operands += per_gate(2**12, "int16", 2**-12)
    intermediates = [model.tensor([0], "int8", quantized(scale)) for scale in (2**-12, 2**-7, 2**-7) * 4]
    model.output(model.op("LSTM", operands, intermediates=intermediates, fused_activation_function="TANH"))
    return model


@example(
    "litert",
    "LSTM",
    case="Two cells with 12 intermediates; the last output outweighs the input in the output gate",
    expected="The gate follows the last output",
    got="It follows the input alone",
)
def lstm_output_gate_of_8_bits() -> Example:
    return lstm_with_byte_gates(127), None


@example(
    "litert",
    "LSTM",
    case="One int8 cell; its weights and biases are model inputs",
    expected="A result or a refusal",
    got="SIGSEGV",
)
def lstm_with_run_time_weights() -> Example:
    model, _ = projected_lstm()
    assert isinstance(model, ModelBuilder)
    for index, tensor in enumerate(model.tensors):
        if tensor.constant:
            model.tensors[index] = replace(tensor, constant=None)
            model.inputs.append(index)
    return model, [np.ones(port.shape, port.dtype) for port in model.finish().input_tensors]


@example(
    "litert",
    "BATCH_MATMUL",
    case="int8 or int16 [[10]] times [[1, 1]] with scales 1 and 2",
    expected="[10, 20]",
    got="[0, 0]",
)
def matmul_per_channel() -> Example:
    return per_channel_matmul("int16")


@example(
    "litert-builtin",
    "BATCH_MATMUL",
    case="float32[2,2,1,1] of 1, 2, 3, 4, times the int8 weight 1",
    expected="4 at the end",
    got="127",
)
def hybrid_matmul_of_rank_4() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 1), np.int8), UNIT)
    model.output(model.op("BATCH_MATMUL", [model.input([2, 2, 1, 1]), weights]))
    return model, [np.arange(1, 5, dtype=np.float32).reshape(2, 2, 1, 1)]


@example(
    "litert",
    "DEPTHWISE_CONV_2D",
    case="Eight ones times the weights [1, 2, 1, 2, ...], each pair of which is the byte 0x21",
    expected="1 first",
    got="33",
)
def depthwise_int4_under_int16() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.array([[[[1, 2] * 4]]], np.int8), quantized([1] * 8, 0, 3), dtype="int4")
    bias = model.constant(np.zeros(8, np.int64), quantized([1] * 8))
    model.output(model.op("DEPTHWISE_CONV_2D", [model.input([1, 1, 1, 8], "int16", UNIT), weights, bias]))
    return model, [np.ones((1, 1, 1, 8), np.int16)]


@example(
    "litert", "EMBEDDING_LOOKUP", case="Row 1 of int4 [[1, 2, 3], [4, 5, 6]]", expected="4 first", got="3"
)
def embedding_int4_odd_rows() -> Example:
    model = ModelBuilder()
    table = model.constant(np.array([[1, 2, 3], [4, 5, 6]], np.int8), UNIT, dtype="int4")
    model.output(model.op("EMBEDDING_LOOKUP", [model.input([1], "int32"), table], [1, 3], "float32"))
    return model, [np.array([1], np.int32)]


@example(
    "litert",
    "FULLY_CONNECTED",
    case="DEQUANTIZE of float16 [[3, 4]] feeds FULLY_CONNECTED and is a model output",
    expected="[[3, 4]]",
    got="Uninitialised memory",
)
def unpacked_weights_as_output() -> Example:
    model = ModelBuilder()
    weights = model.op("DEQUANTIZE", [np.array([[3, 4]], np.float16)], [1, 2], "float32")
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 2]), weights, None], [1, 1]), weights)
    return model, [np.ones((1, 2), np.float32)]


@example(
    "litert",
    "AVERAGE_POOL_2D",
    case="The mean of float32 [NaN, 0]",
    expected="NaN",
    got="-inf",
    values="extreme",
)
def layer_loses_nan() -> Example:
    model = ModelBuilder()
    window = {"filter_height": 1, "filter_width": 2, "padding": "VALID"}
    model.output(model.op("AVERAGE_POOL_2D", [model.input([1, 1, 2, 1])], [1, 1, 1, 1], **window))
    return model, [np.array([[[[np.nan], [0]]]], np.float32)]


@example(
    "litert", "RESIZE_NEAREST_NEIGHBOR", case="int8 [0, 1] to width 513", expected="0 at index 256", got="1"
)
def nearest_drifts() -> Example:
    return resized("RESIZE_NEAREST_NEIGHBOR", [0, 1], 513)


@example(
    "litert-builtin",
    "RESIZE_BILINEAR",
    case="Nine int8 values that end in 100, above a row of zeros, to width 300",
    expected="100 at index 298",
    got="2",
)
def bilinear_reads_past_the_row() -> Example:
    return resized_past_the_row()


@example(
    "litert-ref",
    "LOCAL_RESPONSE_NORMALIZATION",
    case="[1] with radius 0, and bias, alpha and beta 1",
    expected="0.5",
    got="1",
)
def local_response_window() -> Example:
    model = ModelBuilder()
    x = model.input([1, 1, 1, 1])
    model.output(model.op("LOCAL_RESPONSE_NORMALIZATION", [x], radius=0, bias=1.0, alpha=1.0, beta=1.0))
    return model, [np.ones((1, 1, 1, 1), np.float32)]


@example("litert-ref", "SOFTMAX", case="1001 equal int8 values", expected="-128 throughout", got="SIGABRT")
def softmax_of_many_classes() -> Example:
    return long_softmax()


@example(
    "litert-builtin",
    "ABS",
    case="y = RESHAPE(NEG(x)); SOFTMAX(RESHAPE(y)), and then ABS(y)",
    expected="abs(x)",
    got="The softmax",
)
def in_place_over_live_tensor() -> Example:
    model = ModelBuilder()
    negated = model.op("NEG", [model.input([2])])
    live = model.op("RESHAPE", [negated, np.array([2, 1], np.int32)], [2, 1])
    again = model.op("RESHAPE", [live, np.array([1, 2], np.int32)], [1, 2])
    softmax = model.op("SOFTMAX", [again], beta=1.0)
    model.output(model.op("NEG", [softmax]), model.op("ABS", [live]))
    return model, [np.array([3, 4], np.float32)]


@example(
    "litert",
    "TFLite_Detection_PostProcess",
    case="One box with the scores [0, 0.625, 0.75], regular suppression, 2 threads",
    expected="Class 2",
    got="Class 1",
    paths="copy,default",
)
def detection_loses_a_class() -> Example:
    options: dict[str, float] = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0)
    options |= {
        "max_detections": 1,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "use_regular_nms": True,
    }
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    model = ModelBuilder()
    results = [model.tensor(shape) for shape in ([1, 1, 4], [1, 1], [1, 1], [1])]
    operands = [
        model.input([1, 1, 4]),
        model.input([1, 1, 3]),
        model.constant(np.full((1, 4), 0.5, np.float32)),
    ]
    packed = bytes(flexbuffers.Dumps(options))
    model.operator("TFLite_Detection_PostProcess", operands, results, custom_options=packed)
    model.output(*results)
    return model, [[[[0, 0, 0, 0]]], [[[0, 0.625, 0.75]]]]
