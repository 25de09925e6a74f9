"""OpenVINO's TFLite reader: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, defect
from ._elementwise import (
    BOOL,
    INT32,
    INT64,
    Fed,
    Type,
    idle_loop,
    ints,
    single,
)
from ._processors import WITH_AVX512


@defect(
    "openvino",
    "DIV",
    "Integer DIV floors, where TFLite truncates",
    case="DIV of int32 17 by -6",
    expected="-2",
    got="-3",
    fingerprints="1bbe01eced05 dbcf01bd93da",
)
def integer_div_floors() -> Example:
    return single("DIV", [Fed([17], INT32), Fed([-6], INT32)])


@defect(
    "openvino",
    "ADD",
    "int64 is computed in 32 bits",
    case="ADD of int64 2^40 and 1",
    expected="1099511627777",
    got="1",
    fingerprints="91f305980155 cbb92e35c230",
)
def int64_in_32_bits() -> Example:
    return single("ADD", [Fed([2**40], INT64), Fed([1], INT64)])


@defect(
    "openvino",
    "SUB",
    "Inner tensors of one name are merged",
    case='SUB(NEG(x), MUL(x, x)) with both operands named "t", x = 3',
    expected="-12",
    got="0",
)
def tensors_of_one_name() -> Example:
    model = ModelBuilder()
    x, negated, squared = model.input([1]), model.tensor([1], name="t"), model.tensor([1], name="t")
    model.operator("NEG", [x], [negated])
    model.operator("MUL", [x, x], [squared])
    model.output(model.op("SUB", [negated, squared]))
    return model, [[3]]


@defect(
    "openvino",
    "PADV2",
    "PADV2 pads with 0 when its filler is no constant",
    case="PADV2 of float32 [1] with the input 7 before it",
    expected="[7, 1]",
    got="[0, 1]",
    fingerprints="02494ffc923f 4c693c142c57 4f4564ea2364 50fc199b406b 53968df97950 7a8147dd261c 84f4c3832ca0"
    " 8c21b87ae7db 90f6a899a3b6 aa62d93407e6 e89bf63a17e8 f8adb6cbb66b efa15486a1b5 2c8b8ecc7dc7"
    " 68c4e10a5a1b 39228763166f e9d87b05520c",
)
def padv2_ignores_run_time_filler() -> Example:
    return single("PADV2", [Fed([1]), ints([[1, 0]]), Fed(7)], [2])


@defect(
    "openvino",
    "SCATTER_ND",
    "SCATTER_ND overwrites where it should add the updates of one index",
    case="SCATTER_ND of float32 [1, 2], both to index 0",
    expected="3",
    got="2",
    fingerprints="0aefcc8f45f7 36a5fd8df587 9cd34e3bec93 b306aa633c20 d809435a104b",
)
def scatter_nd_overwrites() -> Example:
    return single("SCATTER_ND", [ints([[0], [0]]), Fed([1, 2]), ints([1])], [1])


@defect(
    "openvino",
    "REDUCE_MIN",
    "Quantised REDUCE_MIN and REDUCE_MAX probably keep the difference from the zero point in the 8-bit type",
    case="REDUCE_MIN of uint8[1,1,1] 21, zero point 128",
    expected="21",
    got="128",
    fingerprints="53952910972a 7714f804d39c feda81e42d7e add1fb59aa45",
)
def quantized_reduce_min() -> Example:
    return single("REDUCE_MIN", [Fed([[[21]]], Type("uint8", 4 / 255, 128)), ints([0])], [1, 1])


@defect(
    "openvino",
    "CUMSUM",
    "Quantised CUMSUM, WHILE and STABLEHLO_COMPOSITE are off by their scale, probably since the operand "
    "is not dequantised",
    case="CUMSUM of int8 [1] at scale 0.25",
    expected="1",
    got="16",
    fingerprints="3e15ba5e387b d010f8de9112 afc1eb8a9112",
)
def quantized_cumsum() -> Example:
    return single("CUMSUM", [Fed([1], Type("int8", 0.25)), ints(0)])


@defect(
    "openvino",
    "WHILE",
    "A WHILE that makes no turn gives empty results",
    case="A loop whose condition is false at once",
    expected="Its operands, of shape [1]",
    got="Shape [0]",
    fingerprints="55dbdc66afcb c16b29090ace",
)
def while_without_a_turn() -> Example:
    return idle_loop(), [[1]]


@defect(
    "openvino",
    "GREATER",
    "GREATER and GREATER_EQUAL are true for NaN",
    case="GREATER of float32 NaN and 1",
    expected="False",
    got="True",
    fingerprints="1cb8645f8c61 2da05b62f618 ea1e4facab7a",
    values="extreme",
    processor=WITH_AVX512,
)
def nan_is_greater() -> Example:
    return single("GREATER", [Fed([np.nan]), Fed([1])], out=BOOL)


@defect(
    "openvino",
    "EXP",
    "EXP turns NaN into a number",
    case="EXP of float32 NaN",
    expected="NaN",
    got="Infinity",
    fingerprints="00bb96ef8edf",
    values="extreme",
)
def tflite_exp_of_nan() -> Example:
    return single("EXP", [Fed([np.nan])])


@defect(
    "openvino",
    "POW",
    "Integer POW is computed in float32",
    case="POW of int32 15 and 7",
    expected="170859375",
    got="170859376",
    fingerprints="7e43d4e50399 cc9734e557ec 0addab0556ba",
)
def integer_pow_in_float() -> Example:
    return single("POW", [Fed([15], INT32), Fed([7], INT32)])


@defect(
    "openvino",
    "SPACE_TO_BATCH_ND",
    "Quantised SPACE_TO_BATCH_ND does not pad with the zero point",
    case="uint8[1,1,1,1] with zero point 59, blocks [2, 1], padding 1",
    expected="The padding is 59",
    got="0",
    fingerprints="3a1218412ce8",
)
def space_to_batch_pads_with_stored_zero() -> Example:
    value = Fed([[[[70]]]], Type("uint8", 0.5, 59))
    return single("SPACE_TO_BATCH_ND", [value, ints([2, 1]), ints([[0, 1], [0, 0]])], [2, 1, 1, 1])


@defect(
    "openvino",
    "DIV",
    "An int16 result between two operators does not saturate, probably since its quantisation is "
    "optimised away",
    case="SUM of int16 [30000, 30000], then DIV by 4, both at scale 2^-15",
    expected="8192: a quarter of 32767",
    got="15000",
    fingerprints="c144d54cecf1 8aa804ac24c6",
)
def inner_result_does_not_saturate() -> Example:
    model = ModelBuilder()
    total = model.op("SUM", [model.input([2], "int16", quantized(2**-15)), ints([0])], [])
    model.output(model.op("DIV", [total, model.constant(np.array(16384, np.int16), quantized(2**-12))]))
    return model, [[30000, 30000]]


@defect(
    "openvino",
    "GELU",
    "GELU turns infinity into NaN",
    case="GELU of float32 infinity",
    expected="Infinity",
    got="NaN",
    fingerprints="5060c20cc7ec",
    values="extreme",
    processor=WITH_AVX512,
)
def gelu_of_infinity() -> Example:
    return single("GELU", [Fed([np.inf])])


@defect(
    "openvino",
    "RELU_0_TO_1",
    "A quantised clamp, fused or not, probably rounds its limits to the input's steps",
    case="RELU_0_TO_1 of uint8 10, from scale 0.3 to 0.01",
    expected="100",
    got="90",
    fingerprints="04e1f23e2d0a 0fe3d88cd70e 645ea108453f 9c7ee01e13e3 bbb6cb0477d3 bbc73e1eadb2 c6ede0cf8ee0"
    " e5aa313d42d9 ea450c6fb661 12984dcfa9d1",
)
def clamp_on_the_input_grid() -> Example:
    return single("RELU_0_TO_1", [Fed([10], Type("uint8", 0.3))], out=Type("uint8", 0.01))


@defect(
    "openvino",
    "NOT_EQUAL",
    "A quantised input differs from an equal constant, probably since they are dequantised in two ways",
    case="NOT_EQUAL of int8 34 and the constant 34, both at scale 0.03058824 with zero point -69",
    expected="False",
    got="True",
    fingerprints="9c11d08fb6c5",
)
def equal_quantized_values_differ() -> Example:
    model, grid = ModelBuilder(), quantized(7.8 / 255, -69)
    operands = [model.input([1], "int8", grid), model.constant(ints([34], "int8"), grid)]
    model.output(model.op("NOT_EQUAL", operands, [1], "bool"))
    return model, [[34]]


@defect(
    "openvino",
    "SQRT",
    "The root of an int16 zero is the least value, probably since zero dequantises to a little less",
    case="SQRT of int16 0, at scale 6.408887e-05",
    expected="0",
    got="-32768",
    fingerprints="c3647c0043c8",
)
def root_of_int16_zero() -> Example:
    return single("SQRT", [Fed([0], Type("int16", 6.408887e-05))])


@defect(
    "openvino",
    "SPACE_TO_BATCH_ND",
    "With several batches, padding is filled from the next batch",
    case="float32[2,1,1,1] of [1, 2], blocks [2, 1], padding 1",
    expected="[1, 2, 0, 0]",
    got="[1, 2, 2, 0]",
    fingerprints="c277684f2864 f427bbb0ed95 c06bebbb3d42",
)
def space_to_batch_pads_with_next_batch() -> Example:
    value = Fed(np.reshape([1, 2], (2, 1, 1, 1)))
    return single("SPACE_TO_BATCH_ND", [value, ints([2, 1]), ints([[0, 1], [0, 0]])], [4, 1, 1, 1])
