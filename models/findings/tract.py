"""tract."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example
from ._onnx import (
    fed_recurrent,
    floats,
    of_constants,
    recurrent,
    single,
)


@example(
    "tract",
    "com.microsoft.Attention",
    case="Attention of one token with a mask",
    expected="[1]",
    got="A panic",
)
def attention_mask_panics() -> Example:
    operands = np.ones((1, 3), np.float32), floats([0, 0, 0]), np.ones((1, 1), np.int32)
    return single("com.microsoft.Attention", [[[1]]], *operands, num_heads=1)


@example("tract", "Celu", case="Celu of -8, alpha 0.5", expected="-0.5", got="-1")
def celu_lacks_factor() -> Example:
    return single("Celu", [-8], alpha=0.5)


@example("tract", "Range", case="Range from 0 to 1 by 0.25", expected="[0, 0.25, 0.5, 0.75]", got="A panic")
def fractional_range_panics() -> Example:
    return of_constants("Range", floats(0), floats(1), floats(0.25))


@example("tract", "GatherND", case="GatherND of [1, 2] at [[-1], [0]]", expected="[2, 1]", got="A panic")
def gather_nd_negative_index() -> Example:
    return single("GatherND", [1, 2], [[-1], [0]])


@example("tract", "GlobalLpPool", case="GlobalLpPool of [3, 4]", expected="5", got="3.54")
def global_lp_pool_averages() -> Example:
    return single("GlobalLpPool", [[[3, 4]]])


@example(
    "tract", "Einsum", case="Einsum `ij,jk->ik` of int64 [[3]] and [[2]]", expected="[[6]]", got="A panic"
)
def int64_product_panics() -> Example:
    return single("Einsum", [[3]], [[2]], dtype="int64", equation="ij,jk->ik")


@example("tract", "LogSoftmax", case="LogSoftmax of [500, 0]", expected="[0, -500]", got="[0, -inf]")
def log_softmax_underflows() -> Example:
    return single("LogSoftmax", [500, 0])


@example("tract", "ReduceLogSumExp", case="ReduceLogSumExp of [100]", expected="100", got="inf")
def log_sum_exp_overflows() -> Example:
    return single("ReduceLogSumExp", [100], [0])


@example(
    "tract",
    "LpNormalization",
    case="LpNormalization of float16 [6e-8, 0], p 1",
    expected="[1, 0]",
    got="[inf, NaN]",
)
def lp_normalization_of_tiny_norm() -> Example:
    return single("LpNormalization", [6e-8, 0], dtype="float16", p=1)


@example(
    "tract",
    "Resize",
    case="Nearest Resize of [1, 2] by 3",
    expected="[1, 1, 1, 2, 2, 2]",
    got="[1, 1, 2, 2, 2, 2]",
)
def nearest_resize_shifts() -> Example:
    return single("Resize", [[[[1, 2]]]], floats([1, 1, 1, 3]), opset=10, mode="nearest")


@example("tract", "ScatterND", case="ScatterND of 5 into [1, 2] at [[-1]]", expected="[1, 5]", got="An error")
def scatter_nd_negative_index() -> Example:
    return single("ScatterND", [[1], [2]], [[-1]], floats([[5]]))


@example(
    "tract",
    "com.microsoft.SkipSimplifiedLayerNormalization",
    case="Input -1, skip 0, gamma 1, bias 2",
    expected="1",
    got="-1",
)
def skip_normalization_drops_bias() -> Example:
    operands = floats([[[0]]]), floats([1]), floats([2])
    return single("com.microsoft.SkipSimplifiedLayerNormalization", [[[-1]]], *operands, epsilon=1e-5)


@example("tract", "Slice", case="Slice of [1, 2] from 1 - 2^63 to 1", expected="[1]", got="[]")
def slice_start_wraps() -> Example:
    return single("Slice", [1, 2], [1 - 2**63], [1], [0], [1])


@example("tract", "Softplus", case="Softplus of 100", expected="100", got="inf")
def softplus_overflows() -> Example:
    return single("Softplus", [100])


@example("tract", "Squeeze", case="Squeeze of [[1]] on axes [-1, -2]", expected="1", got="A panic")
def squeeze_negative_axes() -> Example:
    return single("Squeeze", [[1]], [-1, -2])


@example("tract", "Swish", case="Swish of -1, alpha 2", expected="-0.119", got="-0.269")
def swish_ignores_alpha() -> Example:
    return single("Swish", [-1], opset=24, alpha=2.0)


@example("tract", "Slice", case="Slice of [1, 2] from 1 to 2^63 - 1, step -1", expected="[]", got="[2, 1]")
def slice_backwards_to_largest_end() -> Example:
    return single("Slice", [1, 2], [1], [2**63 - 1], [0], [-1])


@example("tract", "LSTM", case="LSTM of one cell on 5, `clip` 0.5", expected="0.174", got="0.754")
def recurrent_ignores_clip() -> Example:
    return recurrent("LSTM", 5, clip=0.5)


@example(
    "tract",
    "com.microsoft.GatherBlockQuantized",
    case="A level of 1, scale 0.1",
    expected="0.1",
    got="0.099976",
)
def gather_rounds_block_scales() -> Example:
    model = OnnxBuilder()
    levels, index = np.full((1, 16), 0x99, np.uint8), model.input([1], "int64")
    name, options = "com.microsoft.GatherBlockQuantized", {"bits": 4, "block_size": 32}
    model.output(model.op(name, [levels, index, floats([[0.1]])], [1, 32], "float32", **options))
    return model, [[0]]


@example("tract", "Resize", case="[0, 3, 6, 9] times 0.625, linear", expected="[0, 9]", got="[0, 6]")
def align_corners_of_fractional_length() -> Example:
    return single(
        "Resize",
        [[[[0, 3, 6, 9]]]],
        None,
        floats([1, 1, 1, 0.625]),
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )


@example(
    "tract",
    "GRU",
    case="A float16 GRU of two steps, without a first state",
    expected="It runs",
    got="An error",
)
def constant_of_another_type() -> Example:
    return fed_recurrent("GRU", [2, 1, 1], "float16")


@example(
    "tract", "ReduceSumSquare", case="ReduceSumSquare of int32 [4815]", expected="23184225", got="23184224"
)
def integer_square_through_float32() -> Example:
    return single("ReduceSumSquare", [4815], dtype="int32")


@example(
    "tract",
    "MaxPool",
    case="MaxPool of uint8 [0, 0], with a window of 1",
    expected="The indices [0, 1]",
    got="[0, 0]",
)
def max_pool_index_of_lowest() -> Example:
    return single("MaxPool", [[[0, 0]]], dtype="uint8", results=["uint8", "int64"], kernel_shape=[1])


@example("tract", "Pad", case="Pad of five elements by [2, -1]", expected="Six elements", got="A panic")
def negative_pad_panics() -> Example:
    return single("Pad", [1, 2, 3, 4, 5], np.array([2, -1]))


@example(
    "tract", "LSTM", case="An LSTM on a batch of 2, without a first state", expected="It runs", got="An error"
)
def recurrent_first_state_has_one_row() -> Example:
    return fed_recurrent("LSTM", [2, 2, 1], results=["float32"] * 3)


@example("tract", "RNN", case="A reversed RNN on [1, 2]", expected="[0.961, 0.964]", got="[0.762, 0.992]")
def recurrent_ignores_reverse() -> Example:
    return fed_recurrent("RNN", [2, 1, 1], direction="reverse")


@example("tract", "Selu", case="Selu of 2", expected="2.101402", got="2.1014")
def selu_has_short_constants() -> Example:
    return single("Selu", [2])
