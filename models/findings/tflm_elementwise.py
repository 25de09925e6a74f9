"""TFLite Micro: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

from . import Example, defect
from ._elementwise import (
    INT32,
    Fed,
    Type,
    compared,
    huge_quantized,
    infinite_sum,
    ints,
    least_of_infinity,
    single,
)


@defect(
    "tflm",
    "ADD",
    "int32 ADD ignores its fused activation",
    case="ADD of int32 -5 and 0 with RELU",
    expected="0",
    got="-5",
    fingerprints="b5d26a7423f1",
)
def int32_add_ignores_activation() -> Example:
    return single("ADD", [Fed([-5], INT32), Fed([0], INT32)], fused_activation_function="RELU")


@defect(
    "tflm",
    "ADD_N",
    "int8 ADD_N and CUMSUM probably start their sum from the input's offset",
    case="ADD_N of two int8 zeros, stored as their zero point -128, into zero point 0; scales 1/128",
    expected="0",
    got="127",
    fingerprints="5eb9262b7995 932429a9df2b",
)
def add_n_zero_point() -> Example:
    zero = Fed([-128], Type("int8", 2**-7, -128))
    return single("ADD_N", [zero, zero], out=Type("int8", 2**-7))


@defect(
    "tflm",
    "RELU6",
    "Quantised RELU6 ignores its output's scale and zero point",
    case="RELU6 of int8 10, from scale 0.1 to 0.05",
    expected="20",
    got="10",
    fingerprints="492d3e82144b cfb318fae77e",
)
def relu6_does_not_rescale() -> Example:
    return single("RELU6", [Fed([10], Type("int8", 0.1))], out=Type("int8", 0.05))


@defect(
    "tflm",
    "SPACE_TO_BATCH_ND",
    "Quantised SPACE_TO_BATCH_ND does not pad with the zero point",
    case="int8[1,1,1] with zero point -128, block 2, padding 1",
    expected="The padding is -128",
    got="0",
    fingerprints="b81cc2ddebf5",
)
def space_to_batch_pads_with_stored_zero() -> Example:
    return single(
        "SPACE_TO_BATCH_ND", [Fed([[[5]]], Type("int8", 1, -128)), ints([2]), ints([[0, 1]])], [2, 1, 1]
    )


@defect(
    "tflm",
    "GREATER",
    "Quantised comparisons abort on a scale from 1 up",
    case="GREATER of int8 at scale 2",
    expected="A result, or an error",
    got="SIGABRT while loading",
    fingerprints="25fdec198b58 51651024f8ec d446c50c85b7",
)
def comparison_of_coarse_scale() -> Example:
    return compared("GREATER", 1, 0, Type("int8", 2))


@defect(
    "tflm",
    "EQUAL",
    "Quantised comparisons round both operands to multiples of 1/256, as LiteRT's do",
    case="EQUAL of int8 0 and 1, both at scale 0.001",
    expected="False",
    got="True",
    fingerprints="0003a0062499 34dd43bac9c7 9140fb937f7a a1536a248d34 e9a0a11688b2 f16b0a25c989",
)
def comparison_of_fine_scale() -> Example:
    return compared("EQUAL", 0, 1, Type("int8", 0.001))


@defect(
    "tflm",
    "GREATER",
    "int16 GREATER is always false, probably since only int8 sets its rescaling parameters",
    case="GREATER of int16 11288 and 8975, both at scale 2^-14",
    expected="True",
    got="False",
    fingerprints="b63f62c465d8",
)
def int16_comparison() -> Example:
    return compared("GREATER", 11288, 8975, Type("int16", 2**-14))


@defect(
    "tflm",
    "DIV",
    "Quantised DIV saturates for small quotients, as in LiteRT",
    case="DIV of int8 1 by 127, all at scale 1",
    expected="0",
    got="127",
    fingerprints="360a56795fce",
)
def quantized_div_of_small_quotient() -> Example:
    return single("DIV", [Fed([1], Type("int8", 1)), Fed([127], Type("int8", 1))])


@defect(
    "tflm",
    "ADD",
    "Without a fused activation, float results are still clamped to the largest finite value, as in LiteRT",
    case="ADD of float32 infinity and 1",
    expected="Infinity",
    got="3.4028235e38",
    fingerprints="473f4148edb2 7e0b32a66f68 880e038a19a5 b58ec36fda26 e5ea86eb74bd e9100048d8ea f84f6c7104e4",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return infinite_sum()


@defect(
    "tflm",
    "QUANTIZE",
    "QUANTIZE converts to int32 before it clamps, as in LiteRT",
    case="QUANTIZE of float32 1e10 to int8 at scale 1",
    expected="127",
    got="-128",
    fingerprints="57a437c1bb30 c2ac51756fb4",
    values="extreme",
)
def quantize_of_large_value() -> Example:
    return huge_quantized()


@defect(
    "tflm",
    "REDUCE_MIN",
    "REDUCE_MIN and REDUCE_MAX start from the largest finite value, as in LiteRT",
    case="REDUCE_MIN of float32[2,2] infinities along axis 0",
    expected="Infinity",
    got="3.4028235e38",
    fingerprints="6f420390714b",
    values="extreme",
)
def extreme_of_infinity() -> Example:
    return least_of_infinity()
