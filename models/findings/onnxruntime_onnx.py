"""ONNX Runtime."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder
from difftest.formats.graph import Array

from . import Example, defect
from ._onnx import single, slight_resize
from ._processors import WITHOUT_VNNI


@defect(
    "onnxruntime",
    "MatMul",
    "A Transpose that the optimiser fuses into MatMul is lost when the other operand is a vector",
    case="Transpose of float32 [[1, 2], [3, 4]], then MatMul with [1, 0]",
    expected="[1, 2]",
    got="[1, 3]",
    fingerprints="15a8776646c1 700d419f081b",
)
def transpose_lost_before_vector() -> Example:
    model = OnnxBuilder()
    transposed = model.op("Transpose", [model.input([2, 2])], perm=[1, 0])
    model.output(model.op("MatMul", [transposed, model.input([2])]))
    return model, [[[1.0, 2.0], [3.0, 4.0]], [1.0, 0.0]]


@defect(
    "onnxruntime",
    "MaxPool",
    "Pools leave `dilations` out when they work out the padding for `auto_pad`",
    case="MaxPool of float32 [1, 2, 3], window 2, dilation 2, SAME_UPPER",
    expected="[2, 3, 2]",
    got="[3, 2]",
    fingerprints="bb01421a05f3 aef73afa12f9 d8865f4833ed 338256f269b3 ac8f08dbcbcf dd78c4edcc89 0592146ca042 "
    "8cbbf36de204 9401340cdd88 24039fc3e028 f8b6422a006b 6b48fdcc599c 1a40bc456ba6 7cfa27a8c83c",
)
def same_padding_ignores_dilations() -> Example:
    return single("MaxPool", [[[1, 2, 3]]], kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER")


@defect(
    "onnxruntime",
    "MaxPool",
    "With a stride beyond the window, `auto_pad` gives pools negative padding, which they then reject",
    case="MaxPool of float32 [1, 2], window 1, stride 2, SAME_UPPER",
    expected="[1]",
    got="The error `padding values must be non-negative`",
    fingerprints="02c21212adc5 167e46b69864 40801335dba8 e4aa9eb22785",
)
def same_padding_is_negative() -> Example:
    return single("MaxPool", [[[1, 2]]], kernel_shape=[1], strides=[2], auto_pad="SAME_UPPER")


@defect(
    "onnxruntime",
    "GlobalMaxPool",
    "The search for a maximum probably starts from the lowest finite float, so -inf is lost",
    case="GlobalMaxPool of float32 -inf",
    expected="-inf",
    got="-3.4e38",
    fingerprints="944bff6f19d6",
    values="extreme",
)
def max_pool_loses_infinity() -> Example:
    return single("GlobalMaxPool", [[[[-np.inf]]]])


@defect(
    "onnxruntime",
    "Slice",
    "With a negative step, the largest integer as the end is read as the beginning, where ONNX clamps it",
    case="Slice of float32 [1, 2] from 0 to 2^63 - 1, step -1",
    expected="[]",
    got="[1]",
    fingerprints="0e251338de43 17e75efb92df 4680fc927d73 0f13605ef8be 0cb36279e5e5 8fb80492508d efcacd66f0df "
    "2eb164ba7c09",
)
def slice_backwards_to_largest_end() -> Example:
    return single("Slice", [1, 2], [0], [2**63 - 1], [0], [-1])


@defect(
    "onnxruntime",
    "Resize",
    "The input is copied if the result has its shape, whatever the scales",
    case="Linear, asymmetric Resize of float32 [0, 1, 2] by 1.25",
    expected="[0, 0.8, 1.6]",
    got="[0, 1, 2]",
    fingerprints="ad86acb065ee 9103807383b9 3f3c6b0cbaa6 f935f7eb042d ca193b91b8a4",
)
def resize_to_same_shape_copies() -> Example:
    return slight_resize()


@defect(
    "onnxruntime",
    "Pow",
    "An int64 power probably goes through float64",
    case="Pow of int64 2147483653 and 2",
    expected="4611686039902224409",
    got="4611686039902224384",
    fingerprints="7047824837ce a5b87117fcd0",
)
def int64_power_is_rounded() -> Example:
    return single("Pow", [2147483653], [2], dtype="int64")


@defect(
    "onnxruntime",
    "Shrink",
    "A float64 Shrink is rounded to float32",
    case="Shrink of float64 1.1",
    expected="1.1",
    got="1.100000023841858",
    fingerprints="c5772bccf65a",
)
def float64_shrink_is_rounded() -> Example:
    return single("Shrink", [1.1], dtype="float64")


@defect(
    "onnxruntime",
    "Softplus",
    "A float16 Softplus in opset 18, and a float64 one, probably run as Exp, Add and Log, and overflow",
    case="Softplus of float16 1000",
    expected="1000",
    got="inf",
    fingerprints="f9a28ae881b7 feb833abae44",
)
def float16_softplus_overflows() -> Example:
    return single("Softplus", [1000], dtype="float16", opset=18)


@defect(
    "onnxruntime",
    "MatMul",
    "Loading dies on a float16 Transpose of batch axes that two MatMuls read, one with a higher rank",
    case="float16[2,3,4,1] by [1, 2, 0, 3], times an input [2,3,4,1,1] and a constant [3,4,1,1]",
    expected="Two products",
    got="SIGSEGV while loading",
    fingerprints="ba3f62feb843 5751c1165ac6",
)
def transpose_before_two_products() -> Example:
    model = OnnxBuilder()
    transposed = model.op("Transpose", [model.input([2, 3, 4, 1], "float16")], perm=[1, 2, 0, 3])
    for other in (model.input([2, 3, 4, 1, 1], "float16"), np.ones([3, 4, 1, 1], np.float16)):
        model.output(model.op("MatMul", [transposed, other]))
    return model, None


@defect(
    "onnxruntime",
    "ReduceSum",
    "An int64 sum probably goes through float64",
    case="ReduceSum of int64 [2^53, 1]",
    expected="9007199254740993",
    got="9007199254740992",
    fingerprints="e05762f93daa db900fd86813",
)
def int64_sum_is_rounded() -> Example:
    return single("ReduceSum", [2**53, 1], dtype="int64")


@defect(
    "onnxruntime",
    "QuantizeLinear",
    "Blocked quantisation of a vector in one block is taken for the per-tensor kind, and rejected as it runs",
    case="QuantizeLinear of float32[2] with `block_size` 2",
    expected="A result",
    got="The error `block_size must be 0 for per-tensor quantization`",
    fingerprints="6431633ddb6e fc7135ca1117 57485b6f45ea d6b96a037bcb",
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


@defect(
    "onnxruntime",
    "QuantizeLinear",
    "Fused with its quantisers, AveragePool counts what `ceil_mode` adds as padding; alone it does not",
    case="Three int8 values of 100; window 3, stride 2, pads [1, 0], `ceil_mode`, `count_include_pad`",
    expected="100 at the end",
    got="67",
    fingerprints="bf3e0d2c9feb",
)
def quantized_pool_counts_overhang() -> Example:
    model = OnnxBuilder()
    grid = model.constant(np.array(1, np.float32)), model.constant(np.array(0, np.int8))
    real = model.op("DequantizeLinear", [model.input([1, 1, 3], "int8"), *grid], None, "float32")
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 0], "ceil_mode": 1, "count_include_pad": 1}
    model.output(model.op("QuantizeLinear", [model.op("AveragePool", [real], **window), *grid], None, "int8"))
    return model, [np.full((1, 1, 3), 100, np.int8)]


@defect(
    "onnxruntime",
    "MatMulInteger",
    "Each pair of uint8 by int8 products is summed in 16 bits, and saturates; in convolutions too",
    case="MatMulInteger of uint8 [255, 255] and int8 [127, 127]",
    expected="64770",
    got="32767",
    fingerprints="55b5fe354dbd 2ac99454e79c 2051dad27e71 540cd0c455a4 ffd8bffb1539",
    processor=WITHOUT_VNNI,
)
def pairs_of_products_saturate() -> Example:
    return single(
        "MatMulInteger", [[255, 255]], np.full((2, 1), 127, np.int8), dtype="uint8", results=["int32"]
    )


@defect(
    "onnxruntime",
    "MatMul",
    "A product with dequantised weights is fused into a kernel that probably rounds its float data to 8 bits",
    case="float32 [2, 1] times int8 [34, -59] at scale 1/32; on the import path `prepacked`",
    expected="0.28125",
    got="0.2667",
    fingerprints="e9c23ee852e9",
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


@defect(
    "onnxruntime",
    "Div",
    "Integer division has no guard against overflow",
    case="int64 -2^63 divided by -1",
    expected="Any value, or a clean error",
    got="SIGFPE",
    fingerprints="9588c26b31e1",
    values="extreme",
)
def division_of_least_integer() -> Example:
    return single("Div", [-(2**63)], [-1], dtype="int64")
