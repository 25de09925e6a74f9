"""OpenVINO's TFLite reader: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder, quantized

from . import Example, example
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


@example("openvino", "DIV", case="DIV of int32 17 by -6", expected="-2", got="-3")
def integer_div_floors() -> Example:
    return single("DIV", [Fed([17], INT32), Fed([-6], INT32)])


@example("openvino", "ADD", case="ADD of int64 2^40 and 1", expected="1099511627777", got="1")
def int64_in_32_bits() -> Example:
    return single("ADD", [Fed([2**40], INT64), Fed([1], INT64)])


@example(
    "openvino",
    "SUB",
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


@example(
    "openvino",
    "PADV2",
    case="PADV2 of float32 [1] with the input 7 before it",
    expected="[7, 1]",
    got="[0, 1]",
)
def padv2_ignores_run_time_filler() -> Example:
    return single("PADV2", [Fed([1]), ints([[1, 0]]), Fed(7)], [2])


@example(
    "openvino", "SCATTER_ND", case="SCATTER_ND of float32 [1, 2], both to index 0", expected="3", got="2"
)
def scatter_nd_overwrites() -> Example:
    return single("SCATTER_ND", [ints([[0], [0]]), Fed([1, 2]), ints([1])], [1])


@example(
    "openvino", "REDUCE_MIN", case="REDUCE_MIN of uint8[1,1,1] 21, zero point 128", expected="21", got="128"
)
def quantized_reduce_min() -> Example:
    return single("REDUCE_MIN", [Fed([[[21]]], Type("uint8", 4 / 255, 128)), ints([0])], [1, 1])


@example("openvino", "CUMSUM", case="CUMSUM of int8 [1] at scale 0.25", expected="1", got="16")
def quantized_cumsum() -> Example:
    return single("CUMSUM", [Fed([1], Type("int8", 0.25)), ints(0)])


@example(
    "openvino",
    "WHILE",
    case="A loop whose condition is false at once",
    expected="Its operands, of shape [1]",
    got="Shape [0]",
)
def while_without_a_turn() -> Example:
    return idle_loop(), [[1]]


@example(
    "openvino",
    "GREATER",
    case="GREATER of float32 NaN and 1",
    expected="False",
    got="True",
    values="extreme",
    processor=WITH_AVX512,
)
def nan_is_greater() -> Example:
    return single("GREATER", [Fed([np.nan]), Fed([1])], out=BOOL)


@example("openvino", "EXP", case="EXP of float32 NaN", expected="NaN", got="Infinity", values="extreme")
def tflite_exp_of_nan() -> Example:
    return single("EXP", [Fed([np.nan])])


@example("openvino", "POW", case="POW of int32 15 and 7", expected="170859375", got="170859376")
def integer_pow_in_float() -> Example:
    return single("POW", [Fed([15], INT32), Fed([7], INT32)])


@example(
    "openvino",
    "SPACE_TO_BATCH_ND",
    case="uint8[1,1,1,1] with zero point 59, blocks [2, 1], padding 1",
    expected="The padding is 59",
    got="0",
)
def space_to_batch_pads_with_stored_zero() -> Example:
    value = Fed([[[[70]]]], Type("uint8", 0.5, 59))
    return single("SPACE_TO_BATCH_ND", [value, ints([2, 1]), ints([[0, 1], [0, 0]])], [2, 1, 1, 1])


@example(
    "openvino",
    "DIV",
    case="SUM of int16 [30000, 30000], then DIV by 4, both at scale 2^-15",
    expected="8192: a quarter of 32767",
    got="15000",
)
def inner_result_does_not_saturate() -> Example:
    model = ModelBuilder()
    total = model.op("SUM", [model.input([2], "int16", quantized(2**-15)), ints([0])], [])
    model.output(model.op("DIV", [total, model.constant(np.array(16384, np.int16), quantized(2**-12))]))
    return model, [[30000, 30000]]


@example(
    "openvino",
    "GELU",
    case="GELU of float32 infinity",
    expected="Infinity",
    got="NaN",
    values="extreme",
    processor=WITH_AVX512,
)
def gelu_of_infinity() -> Example:
    return single("GELU", [Fed([np.inf])])


@example(
    "openvino",
    "RELU_0_TO_1",
    case="RELU_0_TO_1 of uint8 10, from scale 0.3 to 0.01",
    expected="100",
    got="90",
)
def clamp_on_the_input_grid() -> Example:
    return single("RELU_0_TO_1", [Fed([10], Type("uint8", 0.3))], out=Type("uint8", 0.01))


@example(
    "openvino",
    "NOT_EQUAL",
    case="NOT_EQUAL of int8 34 and the constant 34, both at scale 0.03058824 with zero point -69",
    expected="False",
    got="True",
)
def equal_quantized_values_differ() -> Example:
    model, grid = ModelBuilder(), quantized(7.8 / 255, -69)
    operands = [model.input([1], "int8", grid), model.constant(ints([34], "int8"), grid)]
    model.output(model.op("NOT_EQUAL", operands, [1], "bool"))
    return model, [[34]]


@example("openvino", "SQRT", case="SQRT of int16 0, at scale 6.408887e-05", expected="0", got="-32768")
def root_of_int16_zero() -> Example:
    return single("SQRT", [Fed([0], Type("int16", 6.408887e-05))])


@example(
    "openvino",
    "SPACE_TO_BATCH_ND",
    case="float32[2,1,1,1] of [1, 2], blocks [2, 1], padding 1",
    expected="[1, 2, 0, 0]",
    got="[1, 2, 2, 0]",
)
def space_to_batch_pads_with_next_batch() -> Example:
    value = Fed(np.reshape([1, 2], (2, 1, 1, 1)))
    return single("SPACE_TO_BATCH_ND", [value, ints([2, 1]), ints([[0, 1], [0, 0]])], [4, 1, 1, 1])
