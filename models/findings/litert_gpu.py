"""LiteRT's GPU kernels."""

from __future__ import annotations

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._elementwise import BOOL, Fed, Type, ints, single

GPU = "litert-gpu"
_INT8 = Type("int8", 1 / 64)
_WINDOW: dict[str, Any] = {"padding": "SAME", "dilation_w_factor": 1, "dilation_h_factor": 1}


def _floats(*values: object) -> np.ndarray[tuple[int, ...], np.dtype[np.float32]]:
    return np.array(values, np.float32)


@example(GPU, "ADD", case="float32 [0, 0] + the constant [1, 2]", expected="[1, 2]", got="[1, 1]")
def constant_is_taken_for_channels() -> Example:
    return single("ADD", [Fed([0, 0]), _floats(1, 2)])


@example(GPU, "CUMSUM", case="CUMSUM of float32 [-1, 0]", expected="[-1, -1]", got="[-1, 0]")
def cumsum_along_first_axis() -> Example:
    return single("CUMSUM", [Fed([-1, 0]), ints(0)])


@example(GPU, "FULLY_CONNECTED", case="A float32 0 times an input 0, with the bias 1", expected="1", got="0")
def dense_drops_bias() -> Example:
    return single("FULLY_CONNECTED", [Fed([[0]]), Fed([[0]]), _floats(1)])


@example(
    GPU,
    "FULLY_CONNECTED",
    case="int8[1,2,2,4] of 64, times 16 weights of 1/64",
    expected="16",
    got="Another sum",
)
def dense_of_unflattened_operand() -> Example:
    model = ModelBuilder()
    weights = model.constant(np.ones((1, 16), np.int8), quantized(1 / 64))
    model.output(
        model.op(
            "FULLY_CONNECTED", [model.input([1, 2, 2, 4], "int8", _INT8.quantization), weights, None], [1, 1]
        )
    )
    return model, [np.full((1, 2, 2, 4), 64, np.int8)]


@example(
    GPU,
    "CONV_2D",
    case="int8[1,32,32,16] whose columns count up, a window of 1 and strides of 2",
    expected="Every second column",
    got="The first 16 columns",
)
def pointwise_convolution_ignores_stride() -> Example:
    model, grid = ModelBuilder(), quantized([1 / 64] * 32)
    weights = model.constant(np.eye(32, 16, dtype=np.int8).reshape(32, 1, 1, 16) * np.int8(64), grid)
    operands = [
        model.input([1, 32, 32, 16], "int8", quantized(1)),
        weights,
        model.constant(ints([0] * 32), grid),
    ]
    model.output(model.op("CONV_2D", operands, [1, 16, 16, 32], stride_w=2, stride_h=2, **_WINDOW))
    return model, [np.tile(np.arange(0, 128, 4, dtype=np.int8)[:, None], (1, 32, 1, 16))]


@example(GPU, "TRANSPOSE_CONV", case="-1 times the weight 1, with RELU", expected="0", got="-1")
def transpose_conv_activation() -> Example:
    operands: list[Fed | np.ndarray] = [ints([1, 1, 1, 1]), _floats([[[1]]]), Fed([[[[-1]]]])]
    return single(
        "TRANSPOSE_CONV",
        operands,
        out=Type(),
        padding="SAME",
        stride_w=1,
        stride_h=1,
        fused_activation_function="RELU",
    )


@example(
    GPU,
    "DEPTHWISE_CONV_2D",
    case="float32[1,3,4,2], with weights [1,2,3,16] as an input",
    expected="A result or a refusal",
    got="SIGSEGV while loading",
)
def depthwise_with_run_time_weights() -> Example:
    operands: list[Fed | np.ndarray] = [
        Fed(np.zeros((1, 3, 4, 2))),
        Fed(np.zeros((1, 2, 3, 16))),
        np.zeros(16, np.float32),
    ]
    return single(
        "DEPTHWISE_CONV_2D", operands, [1, 3, 4, 16], stride_w=1, stride_h=1, depth_multiplier=8, **_WINDOW
    )


@example(GPU, "CAST", case="float32 0.8 to float16 and back", expected="0.7998", got="0.8")
def cast_through_float16_is_skipped() -> Example:
    model = ModelBuilder()
    model.output(model.op("CAST", [model.op("CAST", [model.input([1])], None, "float16")], None, "float32"))
    return model, [[0.8]]


@example(GPU, "MAXIMUM", case="MAXIMUM of int8[1,1,1,1] 0 and int8[1] 54", expected="54", got="0")
def quantized_operand_of_lower_rank() -> Example:
    return single("MAXIMUM", [Fed([[[[0]]]], _INT8), Fed([54], _INT8)])


@example(
    GPU,
    "PACK",
    case="PACK of one float32[9] three times",
    expected="A result or a refusal",
    got="Exit status 1 while loading",
)
def one_operand_twice() -> Example:
    model = ModelBuilder()
    model.output(model.op("PACK", [model.input([9])] * 3, [9, 3], values_count=3, axis=1))
    return model, [np.zeros(9)]


@example(
    GPU,
    "CONCATENATION",
    case="bool [False], an empty constant, and the constant [True] twice",
    expected="[False, True, True]",
    got="[False, False, False]",
)
def parts_after_an_empty_one_are_lost() -> Example:
    return single(
        "CONCATENATION",
        [Fed([False], BOOL), np.zeros(0, bool), np.array([True]), np.array([True])],
        [3],
        axis=0,
    )


@example(GPU, "TOPK_V2", case="The index of the largest of uint8 [94, 128, 100, 100]", expected="1", got="0")
def quantized_top_k() -> Example:
    model, grid = ModelBuilder(), quantized(1 / 64, 128)
    results = [model.tensor([1], "uint8", grid), model.tensor([1], "int32")]
    model.operator("TOPK_V2", [model.input([4], "uint8", grid), ints(1)], results)
    model.output(*results)
    return model, [np.array([94, 128, 100, 100], np.uint8)]


@example(
    GPU,
    "SELECT_V2",
    case="SELECT_V2 by bool [True, False] among float32[3,3,2]",
    expected="Every second element",
    got="The first operand throughout",
)
def select_broadcasts_wrongly() -> Example:
    return single(
        "SELECT_V2",
        [Fed([True, False], BOOL), np.array(0, np.float32), Fed(np.ones((3, 3, 2)))],
        [3, 3, 2],
        Type(),
    )


@example(
    GPU,
    "ADD",
    case="ADD of two float32[0]",
    expected="An empty result, or a refusal",
    got="SIGFPE while loading",
)
def empty_tensor() -> Example:
    return single("ADD", [Fed([]), Fed([])])


@example(
    GPU,
    "STABLEHLO_COMPOSITE",
    case="`odml.group_norm` of float32[2,2]",
    expected="A result or a refusal",
    got="SIGSEGV while loading",
)
def group_norm_of_rank_2() -> Example:
    model, ones = ModelBuilder(), np.ones(2, np.float32)
    body = model.subgraph()
    body.output(body.op("ADD", [body.op("MUL", [body.input([2, 2]), body.input([2])]), body.input([2])]))
    attributes = bytes(flexbuffers.Dumps({"channel_axis": -1, "epsilon": 1e-3, "num_groups": 1}))
    composite = {
        "name": "odml.group_norm",
        "decomposition_subgraph_index": body.index,
        "composite_attributes": attributes,
    }
    model.output(model.op("STABLEHLO_COMPOSITE", [model.input([2, 2]), ones, ones], **composite))
    return model, [np.zeros((2, 2))]


@example(
    GPU,
    "AVERAGE_POOL_2D",
    case="PAD feeds AVERAGE_POOL_2D and is an output too",
    expected="The padded ones",
    got="Zeros",
)
def fused_output_is_not_written() -> Example:
    model = ModelBuilder()
    padded = model.op(
        "PAD", [model.input([1, 2, 2, 1]), ints([[0, 0], [1, 0], [1, 0], [0, 0]])], [1, 3, 3, 1]
    )
    window = {"filter_width": 1, "filter_height": 2, "stride_w": 1, "stride_h": 1, "padding": "SAME"}
    model.output(model.op("AVERAGE_POOL_2D", [padded], **window), padded)
    return model, [np.ones((1, 2, 2, 1))]


@example(
    GPU,
    "CUMSUM",
    case="CUMSUM of float32[1,5,1,31] along axis -1",
    expected="A result or a refusal",
    got="SIGILL while loading",
)
def cumsum_negative_axis() -> Example:
    return single("CUMSUM", [Fed(np.zeros((1, 5, 1, 31))), ints(-1)])


@example(GPU, "FULLY_CONNECTED", case="float32 [1, 4] times the weights [[1, 1]]", expected="5", got="1")
def dense_of_a_vector() -> Example:
    return single("FULLY_CONNECTED", [Fed([1, 4]), _floats([1, 1]), _floats(0)], [1, 1])


@example(GPU, "POW", case="float32 -2 to the power of 1", expected="-2", got="NaN")
def power_of_negative_base() -> Example:
    return single("POW", [Fed([-2]), np.array(1, np.float32)])
