"""MNN."""

from __future__ import annotations

import numpy as np

from . import Example, example
from . import _elementwise as tflite
from ._elementwise import Fed, ints
from ._onnx import WITH_INDICES, floats, of_inputs, recurrent, single

_PIXEL = [[[[2]]]]
_WINDOW = {"padding": "VALID", "stride_w": 1, "stride_h": 1}


@example("mnn", "ArgMax", case="ArgMax of [1, 1] with `select_last_index`", expected="1", got="0")
def arg_max_ignores_last_index() -> Example:
    return single("ArgMax", [1, 1], results=["int64"], select_last_index=1)


@example("mnn", "BatchNormalization", case="All five operands are inputs", expected="It runs", got="SIGSEGV")
def batch_normalization_of_inputs() -> Example:
    return of_inputs("BatchNormalization", floats(_PIXEL), *[floats([1])] * 4)


@example("mnn", "Conv", case="A window of [1, 1, 2] on as much, SAME_UPPER", expected="2 results", got="1")
def conv_3d_ignores_auto_pad() -> Example:
    ones = np.ones((1, 1, 1, 1, 2), np.float32)
    return single("Conv", ones, ones, kernel_shape=[1, 1, 2], auto_pad="SAME_UPPER")


@example("mnn", "Equal", case="Equal of -0 and 0", expected="true", got="false")
def equal_compares_bits() -> Example:
    return single("Equal", [-0.0], floats([0]), results=["bool"])


@example("mnn", "Mod", case="Mod of -1 and 3 with `fmod`", expected="-1", got="2")
def fmod_floors() -> Example:
    return single("Mod", [-1], floats([3]), fmod=1)


@example("mnn", "GATHER", case="GATHER of [[1, 2]] at [0], axis -2", expected="[[1, 2]]", got="An error")
def gather_negative_axis() -> Example:
    return tflite.single("GATHER", [Fed([[1, 2]]), ints([0])], axis=-2)


@example("mnn", "Gelu", case="Gelu of 1", expected="0.841345", got="0.841192")
def gelu_is_approximate() -> Example:
    return single("Gelu", [1])


@example("mnn", "GridSample", case="GridSample of [4, 0] at x = -2, reflected", expected="2", got="4")
def grid_sample_does_not_reflect() -> Example:
    return single("GridSample", [[[[4, 0]]]], floats([[[[-2, 0]]]]), padding_mode="reflection")


@example("mnn", "LpNormalization", case="LpNormalization of [0]", expected="0", got="NaN")
def lp_normalization_of_zeros() -> Example:
    return single("LpNormalization", [0], axis=0)


@example("mnn", "MaxPool", case="Two channels of two, window 1", expected="Indices 0 to 3", got="0, 1, 0, 1")
def max_pool_index_within_channel() -> Example:
    return single("MaxPool", [[[1, 2], [3, 4]]], results=WITH_INDICES, kernel_shape=[1], strides=[1])


@example("mnn", "Min", case="Min of [1] alone", expected="[1]", got="SIGSEGV")
def minimum_of_one_operand() -> Example:
    return single("Min", [1])


@example(
    "mnn", "MIRROR_PAD", case="SYMMETRIC, of [1, 2] by one before", expected="[1, 1, 2]", got="[0, 1, 2]"
)
def mirror_pad_fills_with_zeros() -> Example:
    return tflite.single("MIRROR_PAD", [Fed([1, 2]), ints([[1, 0]])], [3], mode="SYMMETRIC")


@example("mnn", "MAX_POOL_2D", case="MAX_POOL_2D of -2 with RELU", expected="0", got="-2")
def pool_ignores_activation() -> Example:
    options = {"filter_width": 1, "filter_height": 1, "fused_activation_function": "RELU"} | _WINDOW
    return tflite.single("MAX_POOL_2D", [Fed([[[[-2]]]])], None, None, **options)


@example("mnn", "MaxPool", case="MaxPool of [1, 2, 3], window 2, dilation 2", expected="[3]", got="[2, 3]")
def pool_ignores_dilations() -> Example:
    return single("MaxPool", [[[[1, 2, 3]]]], kernel_shape=[1, 2], dilations=[1, 2], strides=[1, 1])


@example("mnn", "RNN", case="RNN of one cell on 5, `clip` 0.5", expected="0.462", got="1")
def recurrent_ignores_clip() -> Example:
    return recurrent("RNN", 5, clip=0.5)


@example("mnn", "ReduceLogSum", case="ReduceLogSum of [1] on axis 0", expected="[0]", got="0")
def reduction_drops_axes() -> Example:
    return single("ReduceLogSum", [1], [0])


@example(
    "mnn", "ReduceSum", case="ReduceSum of [1, 2] with `noop_with_empty_axes`", expected="[1, 2]", got="3"
)
def reduction_ignores_noop() -> Example:
    return single("ReduceSum", [1, 2], keepdims=0, noop_with_empty_axes=1)


@example("mnn", "ReverseSequence", case="[[1, 2]] with lengths [0]", expected="[[1, 2]]", got="An error")
def reverse_sequence_of_length_0() -> Example:
    return of_inputs("ReverseSequence", floats([[1, 2]]), ints([0], "int64"), time_axis=1, batch_axis=0)


@example("mnn", "Round", case="Round of 2.5", expected="2", got="3")
def round_takes_ties_outwards() -> Example:
    return single("Round", [2.5])


@example("mnn", "DEPTHWISE_CONV_2D", case="Input 0, a weight that is an input, bias 3", expected="3", got="0")
def run_time_weights_drop_bias() -> Example:
    operands: list[Fed | np.ndarray] = [Fed([[[[0]]]]), Fed(_PIXEL), floats([3])]
    return tflite.single("DEPTHWISE_CONV_2D", operands, None, None, depth_multiplier=1, **_WINDOW)


@example("mnn", "ScatterND", case="ScatterND adds 5 to [[1]]", expected="[[6]]", got="[[5]]")
def scatter_ignores_reduction() -> Example:
    return single("ScatterND", [[1]], [[0]], floats([[5]]), reduction="add")


@example("mnn", "Sum", case="Sum of ones of shapes [15], [1] and [15]", expected="3", got="Stray memory")
def sum_of_many_does_not_broadcast() -> Example:
    return of_inputs("Sum", *(np.ones(size, np.float32) for size in (15, 1, 15)))


@example("mnn", "TopK", case="The top 2 of [-2, 0, 0]", expected="Indices [1, 2]", got="[2, 1]")
def top_k_is_unstable() -> Example:
    return single("TopK", [-2, 0, 0], [2], results=WITH_INDICES)


@example("mnn", "TRANSPOSE_CONV", case="Input 2, weight 2, bias 3", expected="7", got="3e-45")
def transpose_conv_with_bias() -> Example:
    operands: list[Fed | np.ndarray] = [ints([1, 1, 1, 1]), floats(_PIXEL), Fed(_PIXEL), floats([3])]
    return tflite.single("TRANSPOSE_CONV", operands, None, None, **_WINDOW)


@example("mnn", "TRANSPOSE_CONV", case="Its weight is an input", expected="It runs", got="SIGSEGV")
def transpose_conv_of_inputs() -> Example:
    return tflite.single(
        "TRANSPOSE_CONV", [ints([1, 1, 1, 1]), Fed(_PIXEL), Fed(_PIXEL)], None, None, **_WINDOW
    )


@example("mnn", "ArgMax", case="ArgMax of int32 [-14, -7]", expected="1", got="0")
def arg_max_of_integers() -> Example:
    return single("ArgMax", [-14, -7], dtype="int32", results=["int64"])


@example(
    "mnn",
    "Gemm",
    case="[[1, 2]], transposed, times [[3, 4]]",
    expected="[[3, 4], [6, 8]]",
    got="[[3, 6], [4, 8]]",
)
def gemm_transposes_result() -> Example:
    return single("Gemm", [[1, 2]], floats([[3, 4]]), transA=1)


@example("mnn", "MUL", case="int32 30 times 2, with RELU6", expected="6", got="60")
def integer_activation_is_ignored() -> Example:
    return tflite.single("MUL", [Fed([30], tflite.INT32), ints([2])], fused_activation_function="RELU6")


@example("mnn", "MatMul", case="int32 -1024 times 2", expected="-2048", got="2139095039")
def integer_product_in_floats() -> Example:
    return single("MatMul", [[-1024]], np.array([[2]], np.int32), dtype="int32")


@example("mnn", "Less", case="-8 < -1", expected="true", got="false")
def less_compares_bits() -> Example:
    return single("Less", [-8], floats([-1]), results=["bool"])


@example("mnn", "GatherND", case="GatherND of [-2] at -1", expected="-2", got="Another value")
def negative_index() -> Example:
    return single("GatherND", [-2], np.array([[-1]]))


@example("mnn", "SOFTMAX", case="SOFTMAX of [0, -2], beta 0.5", expected="[0.73, 0.27]", got="[0.88, 0.12]")
def softmax_ignores_beta() -> Example:
    return tflite.single("SOFTMAX", [Fed([[0, -2]])], beta=0.5)


@example("mnn", "Softplus", case="Softplus of 700", expected="700", got="87")
def softplus_stops_at_87() -> Example:
    return single("Softplus", [700])


@example(
    "mnn", "RELU", case="RELU of uint8 200, in steps of 1/64 from 128", expected="200", got="Another value"
)
def uint8_activation() -> Example:
    return tflite.single("RELU", [Fed([200], tflite.Type("uint8", 1 / 64, 128))])


@example("mnn", "Add", case="uint8 1 + 2", expected="3", got="SIGSEGV")
def uint8_arithmetic_dies() -> Example:
    return single("Add", 1, np.uint8(2), dtype="uint8")
