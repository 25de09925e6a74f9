"""LiteRT: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, example
from ._elementwise import (
    BOOL,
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
from ._processors import ARM, WITH_AVX512


@example("litert", "COS", case="COS of float32 1e10", expected="Within [-1, 1]", got="-4902")
def cos_of_large_argument() -> Example:
    return single("COS", [Fed([1e10])])


@example("litert", "EXP", case="EXP of float32 NaN", expected="NaN", got="0", values="extreme")
def exp_of_nan() -> Example:
    return single("EXP", [Fed([np.nan])])


@example("litert", "LOG", case="LOG of float32 3e38", expected="88.6", got="Infinity", values="extreme")
def log_of_large_argument() -> Example:
    return single("LOG", [Fed([3e38])])


@example(
    "litert",
    "LOGISTIC",
    case="LOGISTIC of float32 2e29",
    expected="1",
    got="NaN",
    values="extreme",
    processor=WITH_AVX512,
)
def logistic_of_large_argument() -> Example:
    return single("LOGISTIC", [Fed([2e29])])


@example("litert", "RSQRT", case="RSQRT of float32 0", expected="Infinity", got="NaN", values="extreme")
def rsqrt_of_zero() -> Example:
    return single("RSQRT", [Fed([0])])


@example("litert", "SQRT", case="SQRT of float32 2e38", expected="1.41e19", got="2.12e19", values="extreme")
def sqrt_of_large_argument() -> Example:
    return single("SQRT", [Fed([2e38])])


@example(
    "litert",
    "SQRT",
    case="SQRT of every int8 value, from scale 1/256 to 1/256",
    expected="The nearest step",
    got="The step below",
)
def quantized_sqrt_truncates() -> Example:
    steps = Type("int8", 2**-8, -128)
    return single("SQRT", [Fed(np.arange(-128, 128), steps)])


@example(
    "litert",
    "LESS",
    case="LESS of int8 13 at scale 2.625 and 127 at scale 1/128",
    expected="False: 34.1 against 0.99",
    got="True",
)
def comparison_of_coarse_scale() -> Example:
    return single("LESS", [Fed([13], Type("int8", 2.625)), Fed([127], Type("int8", 2**-7))], out=BOOL)


@example("litert", "EQUAL", case="EQUAL of int8 0 and 1, both at scale 0.001", expected="False", got="True")
def comparison_of_fine_scale() -> Example:
    return compared("EQUAL", 0, 1, Type("int8", 0.001))


@example(
    "litert",
    "GREATER",
    case="GREATER of int16 1000 at scale 2^-14 and 1500 at scale 2^-15",
    expected="True",
    got="False",
)
def int16_ordering_ignores_scales() -> Example:
    return single(
        "GREATER", [Fed([1000], Type("int16", 2**-14)), Fed([1500], Type("int16", 2**-15))], out=BOOL
    )


@example(
    "litert",
    "PRELU",
    case="PRELU of int16 -16384 with slope 16384, all scales 2^-15",
    expected="-8192",
    got="0",
)
def int16_prelu() -> Example:
    steps = Type("int16", 2**-15)
    return single("PRELU", [Fed([-16384], steps), Fed([16384], steps)])


@example(
    "litert", "REDUCE_PROD", case="REDUCE_PROD of int8 [10], from scale 1 to 0.5", expected="20", got="10"
)
def quantized_product_of_one_factor() -> Example:
    return single("REDUCE_PROD", [Fed([10], Type("int8", 1)), ints([0])], [], Type("int8", 0.5))


@example("litert", "DIV", case="DIV of int8 1 by 127, all at scale 1", expected="0", got="127")
def quantized_div_of_small_quotient() -> Example:
    return single("DIV", [Fed([1], Type("int8", 1)), Fed([127], Type("int8", 1))])


@example(
    "litert",
    "FLOOR_MOD",
    case="FLOOR_MOD of int32 -2147483648 and -1",
    expected="0, or an error",
    got="SIGFPE",
    values="extreme",
)
def floor_mod_of_least_integer() -> Example:
    return single("FLOOR_MOD", [Fed([-(2**31)], INT32), Fed([-1], INT32)])


@example(
    "litert-builtin",
    "ADD",
    case="ADD of float32 infinity and 1",
    expected="Infinity",
    got="3.4028235e38",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return infinite_sum()


@example(
    "litert-builtin",
    "QUANTIZE",
    case="QUANTIZE of float32 1e10 to int8 at scale 1",
    expected="127",
    got="-128",
    values="extreme",
)
def quantize_of_large_value() -> Example:
    return huge_quantized()


@example(
    "litert-ref",
    "REDUCE_MIN",
    case="REDUCE_MIN of float32[2,2] infinities along axis 0",
    expected="Infinity",
    got="3.4028235e38",
    values="extreme",
)
def extreme_of_infinity() -> Example:
    return least_of_infinity()


@example(
    "litert",
    "ADD",
    case="int8 44 at scale 4.4, plus 0, to scale 0.005; 16 elements",
    expected="127",
    got="-128",
)
def quantized_add_wraps() -> Example:
    model, fine = ModelBuilder(), quantized(0.005)
    operands = [model.input([16], "int8", quantized(4.4)), model.input([16], "int8", fine)]
    model.output(model.op("ADD", operands, [16], "int8", fine))
    return model, [np.full(16, 44, np.int8), np.zeros(16, np.int8)]


@example(
    "litert-builtin",
    "ADD",
    case="int16[2] + int16[1] at scales 1/32767 and 2/32767, with `pot_scale_int16`",
    expected="A result or a refusal",
    got="SIGABRT",
)
def int16_add_of_power_of_two_scales() -> Example:
    fine, coarse = Type("int16", 1 / 32767), Type("int16", 2 / 32767)
    return single("ADD", [Fed([1, 1], fine), Fed([1], coarse)], out=coarse, pot_scale_int16=True)


@example(
    "litert-ref",
    "REDUCE_PROD",
    case="Six int16 values of up to 5.8, whose product is about 480; the output reaches 6",
    expected="32767",
    got="-32768",
)
def quantized_product_wraps() -> Example:
    factors = Fed([31740, 22863, 5378, 30521, 3354, 31817], Type("int16", 6 / 32767))
    return single("REDUCE_PROD", [factors, ints([0])], [])


@example(
    "litert-builtin",
    "EXP",
    case="EXP of int16 32767 at scale 0.2136, to scale 0.3967",
    expected="32767",
    got="32511",
)
def int16_exp_table_overflows() -> Example:
    return single("EXP", [Fed([32767], Type("int16", 0.21362957))], out=Type("int16", 0.39674062))


@example("litert", "EXP", case="EXP of float16 11", expected="59874", got="Infinity", processor=ARM)
def float16_exp_overflows_early() -> Example:
    return single("EXP", [Fed([11], Type("float16"))])
