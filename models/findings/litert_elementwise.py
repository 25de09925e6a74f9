"""LiteRT: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, defect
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
from ._processors import WITH_AVX512


@defect(
    "litert",
    "COS",
    "XNNPACK's argument reduction breaks down for large arguments",
    case="COS of float32 1e10",
    expected="Within [-1, 1]",
    got="-4902",
    fingerprints="1a87067777d4 706b10254c44",
)
def cos_of_large_argument() -> Example:
    return single("COS", [Fed([1e10])])


@defect(
    "litert",
    "EXP",
    "XNNPACK's EXP and LOG turn NaN into a number",
    case="EXP of float32 NaN",
    expected="NaN",
    got="0",
    fingerprints="1e7b67ab0048 73c5c3d8499d 840a5352ae9a",
    values="extreme",
)
def exp_of_nan() -> Example:
    return single("EXP", [Fed([np.nan])])


@defect(
    "litert",
    "LOG",
    "XNNPACK's LOG overflows near the largest float",
    case="LOG of float32 3e38",
    expected="88.6",
    got="Infinity",
    fingerprints="7f07ec0cffda",
    values="extreme",
)
def log_of_large_argument() -> Example:
    return single("LOG", [Fed([3e38])])


@defect(
    "litert",
    "LOGISTIC",
    "XNNPACK's LOGISTIC does not saturate for large arguments",
    case="LOGISTIC of float32 2e29",
    expected="1",
    got="NaN",
    fingerprints="74c4c093dc1c",
    values="extreme",
    processor=WITH_AVX512,
)
def logistic_of_large_argument() -> Example:
    return single("LOGISTIC", [Fed([2e29])])


@defect(
    "litert",
    "RSQRT",
    "XNNPACK's RSQRT probably refines its estimate with 0 x infinity",
    case="RSQRT of float32 0",
    expected="Infinity",
    got="NaN",
    fingerprints="08625624a30a",
    values="extreme",
)
def rsqrt_of_zero() -> Example:
    return single("RSQRT", [Fed([0])])


@defect(
    "litert",
    "SQRT",
    "XNNPACK's SQRT is far off for large arguments, probably since a square in its refinement underflows",
    case="SQRT of float32 2e38",
    expected="1.41e19",
    got="2.12e19",
    fingerprints="53cf2228261a",
    values="extreme",
)
def sqrt_of_large_argument() -> Example:
    return single("SQRT", [Fed([2e38])])


@defect(
    "litert",
    "SQRT",
    "Quantised SQRT truncates its result",
    case="SQRT of every int8 value, from scale 1/256 to 1/256",
    expected="The nearest step",
    got="The step below",
    fingerprints="00c7c4eb11cb 6e8cada5b129 db5056b67c51",
)
def quantized_sqrt_truncates() -> Example:
    steps = Type("int8", 2**-8, -128)
    return single("SQRT", [Fed(np.arange(-128, 128), steps)])


@defect(
    "litert",
    "LESS",
    "Quantised comparisons probably apply the shift of a scale from 1 up in the wrong direction",
    case="LESS of int8 13 at scale 2.625 and 127 at scale 1/128",
    expected="False: 34.1 against 0.99",
    got="True",
    fingerprints="97a6aea62b97",
)
def comparison_of_coarse_scale() -> Example:
    return single("LESS", [Fed([13], Type("int8", 2.625)), Fed([127], Type("int8", 2**-7))], out=BOOL)


@defect(
    "litert",
    "EQUAL",
    "Quantised comparisons round both operands to multiples of 1/256, whatever their scale",
    case="EQUAL of int8 0 and 1, both at scale 0.001",
    expected="False",
    got="True",
    fingerprints="0483bfa81330 071daaa4ce5e 08dc047470ee 09a5a25c9fc4 1158123751b5 13cf50480f2c 2d3114799369"
    " 3c14262b5e7c 55fde15cadae 658950416370 6b06257299bb 747c49eb4c95 7b5238f963c3 8476e1e1f0b8"
    " 8b4ca10e8e3c 8c8d955f342d 90c13e0b3bba 93e536a83c46 9acd643b470b 9b46572fcabd a4b3b7efb912"
    " a7279b67cce3 b08a3eb5f4db b59aa1e486b3 b852ec195166 baff9a1d5c45 c0b8325974ac c53619a3d079"
    " c7cd1f6b1e78 c83e81ebe099 cd9ea7805483 cff6f5131a22 d0b6e5ed9551 d1a0357d31b0 d9217ac035a7"
    " ddbbe1ee67dc e546e19ade6d e84ec62d2426 ea2cb94be009 ef5e08c6c914 f8b1826c49bc",
)
def comparison_of_fine_scale() -> Example:
    return compared("EQUAL", 0, 1, Type("int8", 0.001))


@defect(
    "litert",
    "GREATER",
    "int16 LESS, GREATER and their kin compare stored values, whatever the two scales",
    case="GREATER of int16 1000 at scale 2^-14 and 1500 at scale 2^-15",
    expected="True",
    got="False",
    fingerprints="08ad73e8755b 220a4ffaed46 4a9a0d30ae79 52a40a799401 6c215b429b49 7831658e2afd "
    "78fd3c62dc9e cb05d63de858 cef7bd98f87a e01dad87471b e8fd8b77a205 fbb3998d2316",
)
def int16_ordering_ignores_scales() -> Example:
    return single(
        "GREATER", [Fed([1000], Type("int16", 2**-14)), Fed([1500], Type("int16", 2**-15))], out=BOOL
    )


@defect(
    "litert",
    "PRELU",
    "int16 PRELU gives about 0 for negative inputs, probably since it reads the slopes as int8",
    case="PRELU of int16 -16384 with slope 16384, all scales 2^-15",
    expected="-8192",
    got="0",
    fingerprints="9a47744402aa e0ab6cffdd8a fd1cefe46947",
)
def int16_prelu() -> Example:
    steps = Type("int16", 2**-15)
    return single("PRELU", [Fed([-16384], steps), Fed([16384], steps)])


@defect(
    "litert",
    "REDUCE_PROD",
    "Quantised REDUCE_PROD does not rescale where nothing is multiplied",
    case="REDUCE_PROD of int8 [10], from scale 1 to 0.5",
    expected="20",
    got="10",
    fingerprints="044f4a07276c 17caa955dab4 2f090fca8931 326c9c7e9bc6 665290c1e61c 7018b9064838 a8d092b86e1a",
)
def quantized_product_of_one_factor() -> Example:
    return single("REDUCE_PROD", [Fed([10], Type("int8", 1)), ints([0])], [], Type("int8", 0.5))


@defect(
    "litert",
    "DIV",
    "Quantised DIV saturates for small quotients, probably since it shifts by 32 bits or more",
    case="DIV of int8 1 by 127, all at scale 1",
    expected="0",
    got="127",
    fingerprints="0f6f7c270539 17f9f902ec21 1ceeeb28aa13 468ab86a55cb 57ae0ed5ec01 7d34012fa90d "
    "a055eb445a74 b18c7f1cf505 ed9b2230a44a",
)
def quantized_div_of_small_quotient() -> Example:
    return single("DIV", [Fed([1], Type("int8", 1)), Fed([127], Type("int8", 1))])


@defect(
    "litert",
    "FLOOR_MOD",
    "FLOOR_MOD divides the least integer by -1",
    case="FLOOR_MOD of int32 -2147483648 and -1",
    expected="0, or an error",
    got="SIGFPE",
    fingerprints="6821b0fe68a8 a6f2db51da28 c77124d1028e c018a1c6a428",
    values="extreme",
)
def floor_mod_of_least_integer() -> Example:
    return single("FLOOR_MOD", [Fed([-(2**31)], INT32), Fed([-1], INT32)])


@defect(
    "litert-builtin",
    "ADD",
    "Without a fused activation, float results are still clamped to the largest finite value",
    case="ADD of float32 infinity and 1",
    expected="Infinity",
    got="3.4028235e38",
    fingerprints="11b1eaa5c721 18ac4b095d30 1cf34d525079 1dad8f423593 1e2cf4880cbc 230080029178 2b652998768b"
    " 3ead8606019a 4b61349f194f 683e64597654 796ca7356e07 8ae71e3e0b17 8daddae0be05 95ec4bce0eb8"
    " 981a49f78167 a38ba617401d a83661b1e3f7 ac8a6f13f02d b34fb702f7f5 c61b7cee95a5 c783ac6cbc93"
    " ca11acd1d1a1 ca4524684ff5 e13e07eb24b1 ea4ce7141fff f904af171a88 c431b6c0875b 585772c0792e"
    " 869ab8770acd",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return infinite_sum()


@defect(
    "litert-builtin",
    "QUANTIZE",
    "QUANTIZE converts to int32 before it clamps",
    case="QUANTIZE of float32 1e10 to int8 at scale 1",
    expected="127",
    got="-128",
    fingerprints="2487b7cb2ed7 27532bc41309 4a99e2a305da c698234c632e edff83c02af4 46865fba30c0",
    values="extreme",
)
def quantize_of_large_value() -> Example:
    return huge_quantized()


@defect(
    "litert-ref",
    "REDUCE_MIN",
    "REDUCE_MIN and REDUCE_MAX start from the largest finite value",
    case="REDUCE_MIN of float32[2,2] infinities along axis 0",
    expected="Infinity",
    got="3.4028235e38",
    fingerprints="26b77bcefb2c",
    values="extreme",
)
def extreme_of_infinity() -> Example:
    return least_of_infinity()


@defect(
    "litert",
    "ADD",
    "Quantised ADD and MUL wrap where they should saturate, when the result is some 2^15 steps out of range",
    case="int8 44 at scale 4.4, plus 0, to scale 0.005; 16 elements",
    expected="127",
    got="-128",
    fingerprints="07a137d65a89 aeb114abc76c c051d61e4c6a da86750a2a94 ebabd3f14782",
)
def quantized_add_wraps() -> Example:
    model, fine = ModelBuilder(), quantized(0.005)
    operands = [model.input([16], "int8", quantized(4.4)), model.input([16], "int8", fine)]
    model.output(model.op("ADD", operands, [16], "int8", fine))
    return model, [np.full(16, 44, np.int8), np.zeros(16, np.int8)]


@defect(
    "litert-builtin",
    "ADD",
    "int16 ADD probably asserts on scales near powers of two when the first operand's is not the output's",
    case="int16 operands at scales 1/32767 and 2/32767, to 2/32767, with `pot_scale_int16`",
    expected="A result or a refusal",
    got="SIGABRT",
    fingerprints="eb9366503112",
)
def int16_add_of_power_of_two_scales() -> Example:
    fine, coarse = Type("int16", 1 / 32767), Type("int16", 2 / 32767)
    return single("ADD", [Fed([1, 1], fine), Fed([1], coarse)], out=coarse, pot_scale_int16=True)


@defect(
    "litert-ref",
    "REDUCE_PROD",
    "Quantised REDUCE_PROD wraps where it should saturate, probably in its 32-bit partial product",
    case="Six int16 values of up to 5.8, whose product is about 480; the output reaches 6",
    expected="32767",
    got="-32768",
    fingerprints="45c7431fa730",
)
def quantized_product_wraps() -> Example:
    factors = Fed([31740, 22863, 5378, 30521, 3354, 31817], Type("int16", 6 / 32767))
    return single("REDUCE_PROD", [factors, ints([0])], [])


@defect(
    "litert-builtin",
    "EXP",
    "The table of int16 EXP probably overflows while it is built, if the input's range is wide",
    case="EXP of int16 32767 at scale 0.2136, to scale 0.3967",
    expected="32767",
    got="32511",
    fingerprints="704a78c9ed20",
)
def int16_exp_table_overflows() -> Example:
    return single("EXP", [Fed([32767], Type("int16", 0.21362957))], out=Type("int16", 0.39674062))
