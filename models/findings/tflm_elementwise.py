"""TFLite Micro: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

from . import Example, example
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


@example("tflm", "ADD", case="ADD of int32 -5 and 0 with RELU", expected="0", got="-5")
def int32_add_ignores_activation() -> Example:
    return single("ADD", [Fed([-5], INT32), Fed([0], INT32)], fused_activation_function="RELU")


@example(
    "tflm",
    "ADD_N",
    case="ADD_N of two int8 zeros, stored as their zero point -128, into zero point 0; scales 1/128",
    expected="0",
    got="127",
)
def add_n_zero_point() -> Example:
    zero = Fed([-128], Type("int8", 2**-7, -128))
    return single("ADD_N", [zero, zero], out=Type("int8", 2**-7))


@example("tflm", "RELU6", case="RELU6 of int8 10, from scale 0.1 to 0.05", expected="20", got="10")
def relu6_does_not_rescale() -> Example:
    return single("RELU6", [Fed([10], Type("int8", 0.1))], out=Type("int8", 0.05))


@example(
    "tflm",
    "SPACE_TO_BATCH_ND",
    case="int8[1,1,1] with zero point -128, block 2, padding 1",
    expected="The padding is -128",
    got="0",
)
def space_to_batch_pads_with_stored_zero() -> Example:
    return single(
        "SPACE_TO_BATCH_ND", [Fed([[[5]]], Type("int8", 1, -128)), ints([2]), ints([[0, 1]])], [2, 1, 1]
    )


@example(
    "tflm",
    "GREATER",
    case="GREATER of int8 at scale 2",
    expected="A result, or an error",
    got="SIGABRT while loading",
)
def comparison_of_coarse_scale() -> Example:
    return compared("GREATER", 1, 0, Type("int8", 2))


@example("tflm", "EQUAL", case="EQUAL of int8 0 and 1, both at scale 0.001", expected="False", got="True")
def comparison_of_fine_scale() -> Example:
    return compared("EQUAL", 0, 1, Type("int8", 0.001))


@example(
    "tflm",
    "GREATER",
    case="GREATER of int16 11288 and 8975, both at scale 2^-14",
    expected="True",
    got="False",
)
def int16_comparison() -> Example:
    return compared("GREATER", 11288, 8975, Type("int16", 2**-14))


@example("tflm", "DIV", case="DIV of int8 1 by 127, all at scale 1", expected="0", got="127")
def quantized_div_of_small_quotient() -> Example:
    return single("DIV", [Fed([1], Type("int8", 1)), Fed([127], Type("int8", 1))])


@example(
    "tflm",
    "ADD",
    case="ADD of float32 infinity and 1",
    expected="Infinity",
    got="3.4028235e38",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return infinite_sum()


@example(
    "tflm",
    "QUANTIZE",
    case="QUANTIZE of float32 1e10 to int8 at scale 1",
    expected="127",
    got="-128",
    values="extreme",
)
def quantize_of_large_value() -> Example:
    return huge_quantized()


@example(
    "tflm",
    "REDUCE_MIN",
    case="REDUCE_MIN of float32[2,2] infinities along axis 0",
    expected="Infinity",
    got="3.4028235e38",
    values="extreme",
)
def extreme_of_infinity() -> Example:
    return least_of_infinity()
