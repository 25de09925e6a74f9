"""OpenCV's DNN module."""

from __future__ import annotations

from typing import Any

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example
from ._onnx import WITH_INDICES, between_quantizers, fed_recurrent, floats, of_inputs, recurrent, single


@example("opencv", "Clip", case="Clip of 0 to [2, 1]", expected="1", got="An assertion")
def clip_rejects_crossed_limits() -> Example:
    return of_inputs("Clip", floats([0]), floats(2), floats(1))


@example(
    "opencv",
    "com.microsoft.RotaryEmbedding",
    case="One token of 16 channels",
    expected="It runs",
    got="An error",
)
def contrib_rotary_embedding() -> Example:
    cache = np.ones((2, 8), np.float32)
    return single("com.microsoft.RotaryEmbedding", np.ones((1, 1, 1, 16)), [[0]], cache, cache, num_heads=1)


@example("opencv", "Einsum", case="Einsum `ij,jk` of [[3]] and [[2]]", expected="[[6]]", got="An error")
def einsum_without_output() -> Example:
    return single("Einsum", [[3]], floats([[2]]), equation="ij,jk")


@example(
    "opencv", "RNN", case="RNN with `sequence_lens` [0] and `initial_h` 1", expected="Y_h 0", got="Y_h 1"
)
def empty_sequence_keeps_state() -> Example:
    model, one = OnnxBuilder(), floats([[[1]]])
    x, lengths = model.input([1, 1, 1]), model.input([1], "int32")
    outputs = [model.tensor([1, 1, 1, 1]), model.tensor([1, 1, 1])]
    model.operator("RNN", [x, one, one, floats([[0, 0]]), lengths, one], outputs, hidden_size=1)
    model.output(*outputs)
    return model, [one, [0]]


@example(
    "opencv",
    "GatherElements",
    case="GatherElements of [[1, 2], [3, 4]] at [[1]]",
    expected="[[3]]",
    got="An error",
)
def gather_elements_needs_full_indices() -> Example:
    return single("GatherElements", [[1, 2], [3, 4]], [[1]])


@example("opencv", "GatherND", case="GatherND of [1, 2] at [[-1]]", expected="[2]", got="Stray memory")
def gather_nd_negative_index() -> Example:
    return single("GatherND", [1, 2], [[-1]])


@example("opencv", "GatherND", case="GatherND of [1, 2] at [0]", expected="1", got="An error")
def gather_nd_of_scalar() -> Example:
    return single("GatherND", [1, 2], [0])


@example("opencv", "LogSoftmax", case="LogSoftmax of [500, 0]", expected="[0, -500]", got="[0, -inf]")
def log_softmax_underflows() -> Example:
    return single("LogSoftmax", [500, 0])


@example("opencv", "LpNormalization", case="LpNormalization of [1e-6]", expected="1", got="0.0995")
def lp_normalization_adds_epsilon() -> Example:
    return single("LpNormalization", [1e-6], axis=0)


@example(
    "opencv", "NonMaxSuppression", case="One box, score threshold -1", expected="That box", got="An assertion"
)
def nms_rejects_negative_threshold() -> Example:
    limits = [1], floats([0.5]), floats([-1])
    return single("NonMaxSuppression", [[[0, 0, 1, 1]]], floats([[[1]]]), *limits, results=["int64"])


@example("opencv", "LSTM", case="LSTM of one cell on 5, `clip` 0.5", expected="0.174", got="0.754")
def recurrent_ignores_clip() -> Example:
    return recurrent("LSTM", 5, clip=0.5)


@example(
    "opencv", "ReduceL1", case="ReduceL1 of [-1] with `noop_with_empty_axes`", expected="[1]", got="[-1]"
)
def reduction_of_nothing_copies() -> Example:
    return single("ReduceL1", [-1], noop_with_empty_axes=1)


@example(
    "opencv", "RotaryEmbedding", case="Constant caches and positions", expected="It runs", got="An error"
)
def rotary_embedding_of_constants() -> Example:
    cache = np.ones((2, 8), np.float32)
    return single("RotaryEmbedding", np.ones((1, 1, 1, 16)), cache, cache, [[0]], opset=23, num_heads=1)


@example("opencv", "ScatterElements", case="5 into [1] at [0], axis -1", expected="[5]", got="An assertion")
def scatter_elements_negative_axis() -> Example:
    return single("ScatterElements", [1], [0], floats([5]), axis=-1)


@example(
    "opencv",
    "DFT",
    case="Inverse DFT of length 3 on an axis of 64",
    expected="It runs",
    got="SIGABRT or SIGSEGV",
)
def short_dft_damages_memory() -> Example:
    return single("DFT", np.ones((1, 17, 64, 2)), 3, 2, inverse=1)


@example("opencv", "Softplus", case="Softplus of 100", expected="100", got="inf")
def softplus_overflows() -> Example:
    return single("Softplus", [100])


@example(
    "opencv",
    "Sum",
    case="Sum of ones of shapes [], [2], [64, 2] and [64, 1]",
    expected="4",
    got="Stray memory",
    is_predicted=False,
)
def sum_of_many_broadcasts_wrongly() -> Example:
    return of_inputs("Sum", *(np.ones(shape, np.float32) for shape in ((), (2,), (64, 2), (64, 1))))


@example("opencv", "ReduceMean", case="ReduceMean of int32 [7, 0]", expected="3", got="4")
def integer_mean_rounds() -> Example:
    return single("ReduceMean", [7, 0], [0], dtype="int32")


@example(
    "opencv", "LSTM", case="LSTM on two steps, `sequence_lens` [1]", expected="Y[1] is 0", got="It is not"
)
def lstm_ignores_lengths() -> Example:
    weights = np.ones((1, 4, 1), np.float32)
    operands = weights, weights, np.zeros((1, 8), np.float32), np.ones(1, np.int32)
    return single("LSTM", [[[1]], [[1]]], *operands, hidden_size=1)


@example(
    "opencv",
    "Resize",
    case="Nearest Resize of [[[1]]] by [1, 1, 2]",
    expected="[[[1, 1]]]",
    got="An assertion",
)
def resize_of_three_operands() -> Example:
    return single("Resize", [[[1]]], None, floats([1, 1, 2]), mode="nearest")


@example("opencv", "Trilu", case="Trilu of uint8 [[1], [2]]", expected="[[1], [0]]", got="[[1], [2]]")
def trilu_of_bytes() -> Example:
    return single("Trilu", [[1], [2]], dtype="uint8")


@example("opencv", "Cast", case="int32 545 to int8", expected="33", got="127")
def cast_saturates() -> Example:
    return single("Cast", [545], dtype="int32", results=["int8"], to=3)


@example("opencv", "Det", case="Det of 1e-7 times the identity of size 4", expected="1e-28", got="0")
def det_of_small_pivots() -> Example:
    return single("Det", 1e-7 * np.eye(4))


@example("opencv", "Einsum", case="`ii` of float32[16,16]", expected="A sum", got="SIGABRT or SIGSEGV")
def einsum_trace_damages_memory() -> Example:
    return single("Einsum", np.ones((16, 16)), equation="ii")


@example(
    "opencv", "GRU", case="A GRU on a batch of 2, without a first state", expected="It runs", got="An error"
)
def gru_first_state_has_one_row() -> Example:
    return fed_recurrent("GRU", [1, 2, 1])


@example("opencv", "Pow", case="int32 11 to the power of 7", expected="19487171", got="19487172")
def integer_power_through_float32() -> Example:
    return single("Pow", [11], np.array([7]), dtype="int32")


@example("opencv", "MaxPool", case="MaxPool of int8 [-128], with indices", expected="-128", got="0")
def max_pool_loses_lowest() -> Example:
    return single("MaxPool", [[[[-128]]]], dtype="int8", results=["int8", "int64"], kernel_shape=[1, 1])


@example(
    "opencv",
    "LeakyRelu",
    case="LeakyRelu of -8 between int8 quantisers, alpha 0.5, to steps of 1/8",
    expected="-32",
    got="0",
)
def quantized_leaky_relu_is_relu() -> Example:
    return between_quantizers("LeakyRelu", -64, 0.125, alpha=0.5)


@example(
    "opencv",
    "com.microsoft.GroupQueryAttention",
    case="One token with a score of 0 and values of 1",
    expected="0.5",
    got="1",
)
def smooth_softmax_is_ignored() -> Example:
    model, lengths = OnnxBuilder(), [np.zeros(1, np.int32), np.array(1, np.int32)]
    operands = [*(model.input([1, 1, 16]) for _ in range(3)), None, None, *lengths]
    results = [model.tensor(shape) for shape in ([1, 1, 16], [1, 1, 1, 16], [1, 1, 1, 16])]
    model.operator(
        "com.microsoft.GroupQueryAttention", operands, results, num_heads=1, kv_num_heads=1, smooth_softmax=1
    )
    model.output(*results)
    return model, [np.full((1, 1, 16), value) for value in (0, 0, 1)]


@example(
    "opencv",
    "Trilu",
    case="The upper triangle of [[1], [2], [3]]",
    expected="[[1], [0], [0]]",
    got="[[1], [2], [3]]",
)
def trilu_of_tall_matrix() -> Example:
    return single("Trilu", [[1], [2], [3]])


@example("opencv", "BitShift", case="[[1, 1]] by [4, 2]", expected="[[16, 4]]", got="An assertion")
def bit_shift_does_not_broadcast() -> Example:
    return single("BitShift", [[1, 1]], np.array([4, 2], np.uint8), dtype="uint8", direction="LEFT")


@example("opencv", "Cos", case="Cos of 1e10, in a row of 32", expected="0.873", got="Infinity")
def cosine_of_large_argument() -> Example:
    return single("Cos", [1e10] + [0] * 31)


@example("opencv", "DFT", case="The inverse of eight ones", expected="1, then zeros", got="Stray memory")
def inverse_dft_of_reals() -> Example:
    return single("DFT", np.ones((1, 8, 1)), None, np.array(1), inverse=1)


@example(
    "opencv",
    "MaxPool",
    case="[1, 5, 2], window 2, dilation 2, SAME_UPPER",
    expected="[5, 2, 5]",
    got="[2, 5, 2]",
)
def max_pool_pads_without_dilations() -> Example:
    window: dict[str, Any] = {"kernel_shape": [1, 2], "dilations": [1, 2], "auto_pad": "SAME_UPPER"}
    return single("MaxPool", [[[[1, 5, 2]]]], results=WITH_INDICES, **window)


@example("opencv", "com.microsoft.QGemm", case="0 with a bias of 40", expected="40", got="0")
def qgemm_drops_bias() -> Example:
    one, zero = floats(1), np.int8(0)
    operands = one, zero, np.ones((1, 1), np.int8), one, zero, np.array([40], np.int32), one, zero
    return single("com.microsoft.QGemm", [[0]], *operands, dtype="int8")


@example(
    "opencv",
    "QuantizeLinear",
    case="12 in one block of two rows, with scales [[1, 2]]",
    expected="[12, 6] twice",
    got="Other values",
)
def quantize_in_blocks() -> Example:
    constants = floats([[1, 2]]), np.zeros((1, 2), np.int8)
    return single("QuantizeLinear", np.full((2, 2), 12), *constants, results=["int8"], axis=0, block_size=2)


@example("opencv", "Shape", case="Four axes, from -1 to 2", expected="[]", got="An assertion")
def shape_of_crossed_range() -> Example:
    return single("Shape", np.ones((1, 1, 1, 1)), results=["int64"], start=-1, end=2)


@example("opencv", "PRelu", case="float16 -50 with a slope of 1.5", expected="-75", got="0")
def float16_prelu() -> Example:
    return single("PRelu", [-50], np.array([1.5], np.float16), dtype="float16")


@example("opencv", "Pad", case="int8 [0], padded with -5", expected="[0, -5]", got="[0, 127]")
def pad_with_negative_int8() -> Example:
    return single("Pad", [0], [0, 1], np.int8(-5), dtype="int8")


@example("opencv", "RoiAlign", case="A region of width 0 in an image of ones", expected="0", got="1")
def roi_align_of_empty_region() -> Example:
    return single("RoiAlign", np.ones((1, 1, 4, 4)), floats([[3, 0, 3, 2]]), [0])


@example("opencv", "BitShift", case="The uint8 scalar 41, left by 4", expected="144", got="Stray memory")
def scalar_is_not_written() -> Example:
    return single("BitShift", 41, np.uint8(4), dtype="uint8", direction="LEFT")


@example(
    "opencv",
    "PRelu",
    case="A Conv with three spatial axes, then PRelu",
    expected="It runs",
    got="An assertion",
)
def blocked_layout_after_conv() -> Example:
    model, shape = OnnxBuilder(), [1, 16, 1, 2, 2]
    y = model.op("Conv", [model.input(shape), np.ones((16, 16, 1, 1, 1), np.float32)], kernel_shape=[1, 1, 1])
    model.output(model.op("PRelu", [y, floats([[2], [3]])]))
    return model, [np.ones(shape)]
