"""ONNX Runtime."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder
from difftest.formats.graph import Array

from . import Example, example
from ._onnx import single, slight_resize
from ._processors import ARM, WITHOUT_VNNI


@example(
    "onnxruntime",
    "MatMul",
    case="Transpose of float32 [[1, 2], [3, 4]], then MatMul with [1, 0]",
    expected="[1, 2]",
    got="[1, 3]",
)
def transpose_lost_before_vector() -> Example:
    model = OnnxBuilder()
    transposed = model.op("Transpose", [model.input([2, 2])], perm=[1, 0])
    model.output(model.op("MatMul", [transposed, model.input([2])]))
    return model, [[[1.0, 2.0], [3.0, 4.0]], [1.0, 0.0]]


@example(
    "onnxruntime",
    "MaxPool",
    case="MaxPool of float32 [1, 2, 3], window 2, dilation 2, SAME_UPPER",
    expected="[2, 3, 2]",
    got="[3, 2]",
)
def same_padding_ignores_dilations() -> Example:
    return single("MaxPool", [[[1, 2, 3]]], kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")


@example(
    "onnxruntime",
    "MaxPool",
    case="MaxPool of float32 [1, 2], window 1, stride 2, SAME_UPPER",
    expected="[1]",
    got="The error `padding values must be non-negative`",
)
def same_padding_is_negative() -> Example:
    return single("MaxPool", [[[1, 2]]], kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER")


@example(
    "onnxruntime",
    "GlobalMaxPool",
    case="GlobalMaxPool of float32 -inf",
    expected="-inf",
    got="-3.4e38",
    values="extreme",
)
def max_pool_loses_infinity() -> Example:
    return single("GlobalMaxPool", [[[[-np.inf]]]])


@example(
    "onnxruntime",
    "Slice",
    case="Slice of float32 [1, 2] from 0 to 2^63 - 1, step -1",
    expected="[]",
    got="[1]",
)
def slice_backwards_to_largest_end() -> Example:
    return single("Slice", [1, 2], [0], [2**63 - 1], [0], [-1])


@example(
    "onnxruntime",
    "Resize",
    case="Linear, asymmetric Resize of float32 [0, 1, 2] by 1.25",
    expected="[0, 0.8, 1.6]",
    got="[0, 1, 2]",
)
def resize_to_same_shape_copies() -> Example:
    return slight_resize()


@example(
    "onnxruntime",
    "Pow",
    case="Pow of int64 2147483653 and 2",
    expected="4611686039902224409",
    got="4611686039902224384",
)
def int64_power_is_rounded() -> Example:
    return single("Pow", [2147483653], [2], dtype="int64")


@example("onnxruntime", "Shrink", case="Shrink of float64 1.1", expected="1.1", got="1.100000023841858")
def float64_shrink_is_rounded() -> Example:
    return single("Shrink", [1.1], dtype="float64")


@example("onnxruntime", "Softplus", case="Softplus of float16 1000", expected="1000", got="inf")
def float16_softplus_overflows() -> Example:
    return single("Softplus", [1000], dtype="float16", opset=18)


@example(
    "onnxruntime",
    "MatMul",
    case="float16[2,3,4,1] by [1, 2, 0, 3], times an input [2,3,4,1,1] and a constant [3,4,1,1]",
    expected="Two products",
    got="SIGSEGV while loading",
)
def transpose_before_two_products() -> Example:
    model = OnnxBuilder()
    transposed = model.op("Transpose", [model.input([2, 3, 4, 1], "float16")], perm=[1, 2, 0, 3])
    for other in (model.input([2, 3, 4, 1, 1], "float16"), np.ones([3, 4, 1, 1], np.float16)):
        model.output(model.op("MatMul", [transposed, other]))
    return model, None


@example(
    "onnxruntime",
    "ReduceSum",
    case="ReduceSum of int64 [2^53, 1]",
    expected="9007199254740993",
    got="9007199254740992",
)
def int64_sum_is_rounded() -> Example:
    return single("ReduceSum", [2**53, 1], dtype="int64")


@example(
    "onnxruntime",
    "QuantizeLinear",
    case="QuantizeLinear of float32[2] with `block_size` 2",
    expected="A result",
    got="The error `block_size must be 0 for per-tensor quantization`",
)
def single_block() -> Example:
    return single(
        "QuantizeLinear",
        [1, 2],
        np.ones(1, np.float32),
        np.zeros(1, np.int8),
        results=["int8"],
        axis=0,
        block_size=2,
    )


@example(
    "onnxruntime",
    "QuantizeLinear",
    case="Three int8 values of 100; window 3, stride 2, pads [1, 0], `ceil_mode`, `count_include_pad`",
    expected="100 at the end",
    got="67",
)
def quantized_pool_counts_overhang() -> Example:
    model = OnnxBuilder()
    grid = model.constant(np.array(1, np.float32)), model.constant(np.array(0, np.int8))
    real = model.op("DequantizeLinear", [model.input([1, 1, 3], "int8"), *grid], None, "float32")
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1, "count_include_pad": 1}
    model.output(model.op("QuantizeLinear", [model.op("AveragePool", [real], **window), *grid], None, "int8"))
    return model, [np.full((1, 1, 3), 100, np.int8)]


@example(
    "onnxruntime",
    "MatMulInteger",
    case="MatMulInteger of uint8 [255, 255] and int8 [127, 127]",
    expected="64770",
    got="32767",
    processor=WITHOUT_VNNI,
)
def pairs_of_products_saturate() -> Example:
    return single(
        "MatMulInteger", [[255, 255]], np.full((2, 1), 127, np.int8), dtype="uint8", results=["int32"]
    )


@example(
    "onnxruntime",
    "MatMul",
    case="float32 [2, 1] times int8 [34, -59] at scale 1/32; on the import path `prepacked`",
    expected="0.28125",
    got="0.2667",
    paths="copy,prepacked",
)
def float_data_is_quantized() -> Example:
    model = OnnxBuilder()
    stored: list[Array] = [
        np.array([[34], [-59]], np.int8),
        np.array(1 / 32, np.float32),
        np.array(0, np.int8),
    ]
    weights = model.op("DequantizeLinear", stored, [2, 1], "float32")
    model.output(model.op("MatMul", [model.input([1, 2]), weights], [1, 1]))
    return model, [[[2.0, 1.0]]]


@example(
    "onnxruntime",
    "Div",
    case="int64 -2^63 divided by -1",
    expected="Any value, or a clean error",
    got="SIGFPE",
    values="extreme",
)
def division_of_least_integer() -> Example:
    return single("Div", [-(2**63)], [-1], dtype="int64")


@example(
    "onnxruntime",
    "MaxPool",
    case="MaxPool with indices of float16[1,1,1,1]",
    expected="The index 0",
    got="No tensor",
    processor=ARM,
)
def float16_max_pool_gives_no_indices() -> Example:
    return single("MaxPool", [[[[1]]]], dtype="float16", results=["float16", "int64"], kernel_shape=[1, 1])


@example(
    "onnxruntime",
    "DFT",
    case="The inverse DFT of the float64 signal [3, 0, 0]",
    expected="1",
    got="1.00000003",
)
def inverse_dft_scale_in_float32() -> Example:
    return single("DFT", [[[3, 0], [0, 0], [0, 0]]], dtype="float64", inverse=1)


@example(
    "onnxruntime", "ReduceLogSumExp", case="ReduceLogSumExp of float16 [0, 1000]", expected="1000", got="inf"
)
def float16_log_sum_exp_overflows() -> Example:
    return single("ReduceLogSumExp", [0, 1000], dtype="float16", opset=18)


@example(
    "onnxruntime",
    "Attention",
    case="One causal query, one cached key and two new ones",
    expected="The last key is masked",
    got="It is attended to",
)
def single_query_is_not_causal() -> Example:
    model, past = OnnxBuilder(23), np.zeros((1, 1, 1, 1), np.float32)
    keys, values = np.zeros((1, 1, 2, 1), np.float32), np.array([0, 3], np.float32).reshape(1, 1, 2, 1)
    results = [model.tensor(None) for _ in range(3)]
    model.operator(
        "Attention", [model.input([1, 1, 1, 1]), keys, values, None, past, past], results, is_causal=1
    )
    model.output(*results)
    return model, [past]


@example(
    "onnxruntime",
    "AveragePool",
    case="An int8 AveragePool with `dilations`, between its quantisers",
    expected="A result",
    got="INVALID_GRAPH while loading",
)
def quantized_pool_with_dilations() -> Example:
    model = OnnxBuilder()
    grid: list[Array] = [np.array(1, np.float32), np.array(0, np.int8)]
    real = model.op("DequantizeLinear", [model.input([1, 1, 3], "int8"), *grid], None, "float32")
    pooled = model.op("AveragePool", [real], [1, 1, 1], kernel_shape=[2], dilations=[2])
    model.output(model.op("QuantizeLinear", [pooled, *grid], None, "int8"))
    return model, [np.ones((1, 1, 3), np.int8)]


@example(
    "onnxruntime",
    "Resize",
    case="Linear Resize of float32 [[0, 10, 20]] to 2 x 3, cropped to the first half of its row",
    expected="Rows of [0, 5, 10]",
    got="Rows of [0, 10, 20]",
)
def crop_ignored_at_same_size() -> Example:
    region, mode = np.array([0, 0, 1, 0.5], np.float32), "tf_crop_and_resize"
    return single(
        "Resize", [[0, 10, 20]], region, None, [2, 3], mode="linear", coordinate_transformation_mode=mode
    )


@example(
    "onnxruntime",
    "Col2Im",
    case="Col2Im of float32 [1, 2, 3, 4] into two channels of 1 x 1 x 3, block 1 x 1 x 2, dilation 2",
    expected="[1, 0, 2, 3, 0, 4]",
    got="[1, 0, 2, 4, 0, 0]",
)
def col2im_dilated_in_3d() -> Example:
    return single("Col2Im", [[[1], [2], [3], [4]]], [1, 1, 3], [1, 1, 2], dilations=[1, 1, 2])


@example(
    "onnxruntime",
    "DeformConv",
    case="DeformConv of float32 [1, 2] along one axis, with a weight of 1 and no offsets",
    expected="[1, 2]",
    got="The error `Input X must be 4D`",
)
def deformable_convolution_only_in_2d() -> Example:
    return single("DeformConv", [[[1, 2]]], np.ones((1, 1, 1), np.float32), np.zeros((1, 1, 2), np.float32))


@example(
    "onnxruntime",
    "SequenceAt",
    case="The first part of SplitToSequence of float32 [[1, 2], [3, 4]], split 1, keepdims 0",
    expected="[[1, 2]]",
    got="[1, 2]",
)
def split_to_sequence_drops_axis() -> Example:
    model = OnnxBuilder()
    parts = model.op(
        "SplitToSequence", [model.input([2, 2]), np.array(1)], None, "sequence(float32)", keepdims=0
    )
    model.output(model.op("SequenceAt", [parts, np.array(0)], None, "float32"))
    return model, [[[1.0, 2.0], [3.0, 4.0]]]


@example(
    "onnxruntime",
    None,
    case="The outputs Neg(x) and x; then x is freed",
    expected="The second output stays as it was",
    got="It changes with the freed memory",
)
def output_points_into_input() -> Example:
    model = OnnxBuilder()
    x = model.input([2])
    model.output(model.op("Neg", [x]), x)
    return model, [[1.0, 2.0]]
