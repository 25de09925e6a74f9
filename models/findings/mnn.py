"""MNN, with ONNX models."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from difftest.build import OnnxBuilder
from difftest.formats.graph import Array

from . import Example, example
from ._elementwise import ints
from ._onnx import WITH_INDICES, floats, of_inputs, recurrent, single

_PIXEL = [[[[2]]]]


def _of_pair(name: str, dtype: str, **attributes: Any) -> Example:
    """The operator gets a sequence that holds the input twice."""
    model = OnnxBuilder()
    x, pair, result = model.input([1, 1]), model.tensor(None, "sequence(float32)"), model.tensor(None, dtype)
    model.operator("SequenceConstruct", [x, x], [pair])
    model.operator(name, [pair], [result], **attributes)
    model.output(result)
    return model, [[[1]]]


def _first_part(x: Array, *split: Array, **attributes: Any) -> Example:
    model, dtype = OnnxBuilder(), x.dtype.name
    parts, first = model.tensor(None, f"sequence({dtype})"), model.tensor(None, dtype)
    model.operator("SplitToSequence", [model.input(x.shape, dtype), *split], [parts], **attributes)
    model.operator("SequenceAt", [parts, np.array(0)], [first])
    model.output(first)
    return model, [x]


def _dequantized(shape: list[int], scales: ArrayLike, **attributes: Any) -> Example:
    constants = floats(scales), np.zeros(np.shape(scales), np.uint8)
    return single(
        "DequantizeLinear", np.ones(shape), *constants, dtype="uint8", results=["float32"], **attributes
    )


def _two_steps(*lengths: Array, **attributes: Any) -> Example:
    weight = floats([[[1]]])
    return single(
        "RNN", [[[1]], [[2]]], weight, weight, floats([[0, 0]]), *lengths, hidden_size=1, **attributes
    )


@example("mnn", "ArgMax", case="ArgMax of [1, 1] with `select_last_index`", expected="1", got="0")
def arg_max_ignores_last_index() -> Example:
    return single("ArgMax", [1, 1], results=["int64"], select_last_index=1)


@example("mnn", "ArgMax", case="ArgMax of int32 [-14, -7]", expected="1", got="0")
def arg_max_of_integers() -> Example:
    return single("ArgMax", [-14, -7], dtype="int32", results=["int64"])


@example("mnn", "BatchNormalization", case="All five operands are inputs", expected="It runs", got="SIGSEGV")
def batch_normalization_of_inputs() -> Example:
    return of_inputs("BatchNormalization", floats(_PIXEL), *[floats([1])] * 4)


@example(
    "mnn",
    "ConcatFromSequence",
    case="[[1]] twice, stacked on axis -1",
    expected="[[[1, 1]]]",
    got="SIGABRT, or an error",
)
def concat_from_sequence_negative_axis() -> Example:
    return _of_pair("ConcatFromSequence", "float32", axis=-1, new_axis=1)


@example("mnn", "Conv", case="[[[1]]] with a weight of 2", expected="[[[2]]]", got="[[[[2]]]]")
def conv_1d_keeps_added_axis() -> Example:
    return single("Conv", [[[1]]], floats([[[2]]]), kernel_shape=[1])


@example("mnn", "Conv", case="A window of [1, 1, 2] on as much, SAME_UPPER", expected="2 results", got="1")
def conv_3d_ignores_auto_pad() -> Example:
    ones = np.ones((1, 1, 1, 1, 2), np.float32)
    return single("Conv", ones, ones, kernel_shape=[1, 1, 2], auto_pad="SAME_UPPER")


@example(
    "mnn",
    "DequantizeLinear",
    case="Four ones in blocks of 2, with scales 1 and 2",
    expected="[1, 1, 2, 2]",
    got="Other values",
)
def dequantize_linear_in_blocks() -> Example:
    return _dequantized([4], [1, 2], axis=0, block_size=2)


@example(
    "mnn", "DequantizeLinear", case="uint8 [9, 1, 63] of ones, scale 2", expected="2", got="Stray memory"
)
def dequantize_linear_of_input() -> Example:
    return _dequantized([9, 1, 63], 2)


@example(
    "mnn",
    "DequantizeLinear",
    case="An input of shape [1, 16, 1, 1]",
    expected="[1, 16, 1, 1]",
    got="[16, 1, 1, 1]",
)
def dequantize_linear_swaps_axes() -> Example:
    return _dequantized([1, 16, 1, 1], 2)


@example("mnn", "Det", case="Det of [[0, 1], [1, 0]]", expected="-1", got="1")
def det_keeps_sign() -> Example:
    return single("Det", [[0, 1], [1, 0]])


@example("mnn", "Det", case="Det of [[6e-7]]", expected="6e-7", got="0")
def det_of_small_pivots() -> Example:
    return single("Det", [[6e-7]])


@example("mnn", "Split", case="[1] in parts of 0 and 1", expected="[] and [1]", got="An error")
def empty_split() -> Example:
    return single("Split", [1], [0, 1], dtype="int32", results=["int32"] * 2, axis=0)


@example("mnn", "Equal", case="Equal of -0 and 0", expected="true", got="false")
def equal_compares_bits() -> Example:
    return single("Equal", [-0.0], floats([0]), results=["bool"])


@example("mnn", "Expm1", case="Expm1 of 2e-7", expected="2e-7", got="0")
def expm1_cancels() -> Example:
    return single("Expm1", [2e-7], opset=29)


@example("mnn", "Mod", case="Mod of 339.6906 and 6.0956936", expected="4.427465", got="4.42746")
def fmod_cancels() -> Example:
    return single("Mod", [339.6906], floats([6.0956936]), fmod=1)


@example("mnn", "Mod", case="Mod of -1 and 3 with `fmod`", expected="-1", got="2")
def fmod_floors() -> Example:
    return single("Mod", [-1], floats([3]), fmod=1)


@example("mnn", "Gelu", case="Gelu of 1", expected="0.841345", got="0.841192")
def gelu_is_approximate() -> Example:
    return single("Gelu", [1])


@example(
    "mnn",
    "Gemm",
    case="[[1, 2]], transposed, times [[3, 4]]",
    expected="[[3, 4], [6, 8]]",
    got="[[3, 6], [4, 8]]",
)
def gemm_transposes_result() -> Example:
    return single("Gemm", [[1, 2]], floats([[3, 4]]), transA=1)


@example("mnn", "GridSample", case="GridSample of [4, 0] at x = -2, reflected", expected="2", got="4")
def grid_sample_does_not_reflect() -> Example:
    return single("GridSample", [[[[4, 0]]]], floats([[[[-2, 0]]]]), padding_mode="reflection")


@example("mnn", "MatMul", case="int32 -1024 times 2", expected="-2048", got="2139095039")
def integer_product_in_floats() -> Example:
    return single("MatMul", [[-1024]], np.array([[2]], np.int32), dtype="int32")


@example("mnn", "Less", case="-8 < -1", expected="true", got="false")
def less_compares_bits() -> Example:
    return single("Less", [-8], floats([-1]), results=["bool"])


@example("mnn", "LogSoftmax", case="Zeros [2, 2] on axis 0, in opset 11", expected="-1.386", got="-0.693")
def log_softmax_does_not_flatten() -> Example:
    return single("LogSoftmax", np.zeros((2, 2)), opset=11, axis=0)


@example("mnn", "LpNormalization", case="LpNormalization of [0]", expected="0", got="NaN")
def lp_normalization_of_zeros() -> Example:
    return single("LpNormalization", [0], axis=0)


@example(
    "mnn", "LSTM", case="Two cells, with `initial_h` alone", expected="It runs", got="SIGSEGV or SIGABRT"
)
def lstm_without_cell_state() -> Example:
    weights, first = (np.ones((1, 8, 1), np.float32), np.ones((1, 8, 2), np.float32)), floats([[[1, 1]]])
    return single("LSTM", [[[1]], [[2]]], *weights, floats([[0] * 16]), None, first, None, hidden_size=2)


@example("mnn", "MaxPool", case="Two channels of two, window 1", expected="Indices 0 to 3", got="0, 1, 0, 1")
def max_pool_index_within_channel() -> Example:
    return single("MaxPool", [[[1, 2], [3, 4]]], results=WITH_INDICES, kernel_shape=[1], strides=[1])


@example("mnn", "Min", case="Min of [1] alone", expected="[1]", got="SIGSEGV")
def minimum_of_one_operand() -> Example:
    return single("Min", [1])


@example("mnn", "GatherND", case="GatherND of [-2] at -1", expected="-2", got="Another value")
def negative_index() -> Example:
    return single("GatherND", [-2], np.array([[-1]]))


@example("mnn", "Pad", case="Four axes, each by one before, with 5", expected="5", got="0 in places")
def pad_fills_three_axes() -> Example:
    return single("Pad", np.ones((2, 2, 2, 2)), [1] * 4 + [0] * 4, floats(5))


@example("mnn", "Pad", case="[[1, 2]], by one after, on axis 1 alone", expected="[[1, 2, 2]]", got="SIGABRT")
def pad_ignores_axes() -> Example:
    return single("Pad", [[1, 2]], [0, 1], None, [1], mode="edge")


@example("mnn", "MaxPool", case="MaxPool of [1, 2, 3], window 2, dilation 2", expected="[3]", got="[2, 3]")
def pool_ignores_dilations() -> Example:
    return single("MaxPool", [[[[1, 2, 3]]]], kernel_shape=[1, 2], dilations=[1, 2], strides=[1, 1])


@example("mnn", "PRelu", case="int32 operands that are both inputs", expected="It runs", got="An error")
def prelu_of_integers() -> Example:
    return of_inputs("PRelu", ints([-1]), ints([2]))


@example("mnn", "QuantizeLinear", case="QuantizeLinear of [[1]] to uint8", expected="uint8", got="int8")
def quantize_linear_gives_int8() -> Example:
    return single("QuantizeLinear", [[1]], floats(1), np.uint8(0), results=["uint8"])


@example("mnn", "RNN", case="RNN of one cell on 5, `clip` 0.5", expected="0.462", got="1")
def recurrent_ignores_clip() -> Example:
    return recurrent("RNN", 5, clip=0.5)


@example(
    "mnn", "RNN", case="One cell on [1, 2], with a length of 1", expected="[0.76, 0]", got="[0.76, 0.99]"
)
def recurrent_ignores_lengths() -> Example:
    return _two_steps(ints([1]))


@example("mnn", "RNN", case="One cell on [1, 2], in reverse", expected="[0.96, 0.96]", got="[0.76, 0.99]")
def recurrent_ignores_reverse() -> Example:
    return _two_steps(direction="reverse")


@example("mnn", "ReduceLogSum", case="ReduceLogSum of [1] on axis 0", expected="[0]", got="0")
def reduction_drops_axes() -> Example:
    return single("ReduceLogSum", [1], [0])


@example("mnn", "ReduceL1", case="ReduceL1 of [[1], [2]] on axis 1", expected="[[1], [2]]", got="[[3]]")
def reduction_ignores_axes() -> Example:
    return single("ReduceL1", [[1], [2]], [1], keepdims=1)


@example(
    "mnn", "ReduceSum", case="ReduceSum of [1, 2] with `noop_with_empty_axes`", expected="[1, 2]", got="3"
)
def reduction_ignores_noop() -> Example:
    return single("ReduceSum", [1, 2], keepdims=0, noop_with_empty_axes=1)


@example("mnn", "Resize", case="The middle of [0, 4], from 0.25 to 1", expected="2.5", got="0")
def resize_ignores_roi() -> Example:
    roi, crop = floats([0, 0, 0.25, 1, 1, 1]), "tf_crop_and_resize"
    return single(
        "Resize", [[[0, 4]]], roi, None, [1, 1, 1], mode="linear", coordinate_transformation_mode=crop
    )


@example("mnn", "ReverseSequence", case="[[1, 2]] with lengths [0]", expected="[[1, 2]]", got="An error")
def reverse_sequence_of_length_0() -> Example:
    return of_inputs("ReverseSequence", floats([[1, 2]]), ints([0], "int64"), time_axis=1, batch_axis=0)


@example("mnn", "Round", case="Round of 2.5", expected="2", got="3")
def round_takes_ties_outwards() -> Example:
    return single("Round", [2.5])


@example("mnn", "Conv", case="[1, 2] with weights [1, 1], SAME_LOWER", expected="[1, 3]", got="[3, 2]")
def same_lower_is_same_upper() -> Example:
    return single("Conv", [[[[1, 2]]]], floats([[[[1, 1]]]]), kernel_shape=[1, 2], auto_pad="SAME_LOWER")


@example("mnn", "ScatterND", case="ScatterND adds 5 to [[1]]", expected="[[6]]", got="[[5]]")
def scatter_ignores_reduction() -> Example:
    return single("ScatterND", [[1]], [[0]], floats([[5]]), reduction="add")


@example("mnn", "SequenceLength", case="The length of a sequence of two", expected="2", got="[2]")
def sequence_length_has_an_axis() -> Example:
    return _of_pair("SequenceLength", "int64")


@example("mnn", "Softplus", case="Softplus of 700", expected="700", got="87")
def softplus_stops_at_87() -> Example:
    return single("Softplus", [700])


@example(
    "mnn", "SequenceAt", case="[[1, 2]] in parts of 1, with `keepdims` 0", expected="[[1, 2]]", got="[1, 2]"
)
def split_to_sequence_drops_axis() -> Example:
    return _first_part(floats([[1, 2]]), np.array(1), keepdims=0)


@example("mnn", "SequenceAt", case="The first part of int32 [1]", expected="int32", got="float32")
def split_to_sequence_gives_floats() -> Example:
    return _first_part(np.array([1], np.int32))


@example("mnn", "Sum", case="Sum of ones of shapes [15], [1] and [15]", expected="3", got="Stray memory")
def sum_of_many_does_not_broadcast() -> Example:
    return of_inputs("Sum", *(np.ones(size, np.float32) for size in (15, 1, 15)))


@example("mnn", "TopK", case="The top 2 of [-2, 0, 0]", expected="Indices [1, 2]", got="[2, 1]")
def top_k_is_unstable() -> Example:
    return single("TopK", [-2, 0, 0], [2], results=WITH_INDICES)


@example("mnn", "Add", case="uint8 1 + 2", expected="3", got="SIGSEGV")
def uint8_arithmetic_dies() -> Example:
    return single("Add", 1, np.uint8(2), dtype="uint8")


@example("mnn", "TopK", case="The top 1 of uint8 [22]", expected="22", got="Stray memory")
def uint8_comparison() -> Example:
    return single("TopK", [22], [1], dtype="uint8", results=["uint8", "int64"])


@example("mnn", "Upsample", case="One pixel, by 2 each way", expected="Four pixels", got="An error")
def upsample_without_mode() -> Example:
    return single("Upsample", _PIXEL, floats([1, 1, 2, 2]), opset=9)


@example(
    "mnn",
    "Where",
    case="False, with operands of shapes [2, 9] and [2, 1]",
    expected="The last one's values",
    got="Stray memory",
)
def where_does_not_broadcast() -> Example:
    return single(
        "Where",
        np.zeros((2, 9)),
        np.zeros((2, 9), np.float32),
        floats([[3], [4]]),
        dtype="bool",
        results=["float32"],
    )
