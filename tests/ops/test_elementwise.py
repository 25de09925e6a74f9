import math

import numpy as np
import pytest

from difftest.errors import UndefinedError
from tests.ops.single import Op, Q, f32, i32, levels, noise

X, Y = noise(3, 67), noise(67, seed=1)
POSITIVE = np.abs(X) + np.float32(0.01)
TIES = np.round(X * 2) / 2
I8, J8 = Q(levels("int8", 4, 99), 0.05, -7), Q(levels("int8", 99, seed=1), 0.03, 11)
U8, I16 = Q(levels("uint8", 4, 99), 0.05, 120), Q(levels("int16", 4, 999), 2e-4)
INTS, DIVISORS = i32(7, -7, 7, -7, 0, 6), i32(2, 2, -2, -2, 5, 3)
LEAST = np.iinfo(np.int32).min
EXTREME = f32(np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 1e-40, -1e-40, 0, 1e10, 88.7, -87.5, -103)

ON_ANY_FLOAT = ["ABS", "COS", "ELU", "EXP", "GELU", "HARD_SWISH", "LOGISTIC", "NEG", "SIN", "SQUARE", "TANH"]
CLAMPS = ["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"]
ARITHMETIC = [
    "ADD",
    "SUB",
    "MUL",
    "DIV",
    "FLOOR_DIV",
    "FLOOR_MOD",
    "MAXIMUM",
    "MINIMUM",
    "SQUARED_DIFFERENCE",
]
RELATIONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
ROUNDING_FLOATS = [
    *(Op(name, X) for name in ON_ANY_FLOAT + CLAMPS),
    *(Op(name, POSITIVE) for name in ("LOG", "SQRT", "RSQRT")),
    *(Op(name, X, Y) for name in [*ARITHMETIC, "PRELU"] if name != "FLOOR_DIV"),
    Op("GELU", X, approximate=True),
    Op("LEAKY_RELU", X, alpha=0.3),
    Op("POW", POSITIVE / 4, Y / 4),
    Op("ATAN2", X, noise(3, 67, seed=2)),
    Op("ADD", X, Y, fused_activation_function="RELU6"),
    Op("MUL", X, Y, fused_activation_function="RELU_N1_TO_1"),
    Op("DEQUANTIZE", I8, out="float32"),
]
OTHERS = [
    *(Op(name, TIES) for name in ("CEIL", "FLOOR", "ROUND", "SIGN")),
    *(Op(name, INTS, DIVISORS) for name in ARITHMETIC),
    *(Op(name, TIES, np.round(Y), out="bool") for name in RELATIONS),
    *(Op(name, I8, J8, out="bool") for name in RELATIONS),
    *(Op(name, X > 0, Y > 0) for name in ("LOGICAL_AND", "LOGICAL_OR")),
    *(
        Op(name, I8, J8, out=("int8", 0.1, 3))
        for name in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU")
    ),
    *(Op(name, I8, out=("int8", 0.03, -100)) for name in ("ABS", "EXP", "GELU", "HARD_SWISH", "RELU6")),
    *(Op("CAST", POSITIVE, out=dtype) for dtype in ("int32", "uint8", "bool", "float16")),
    *(Op("QUANTIZE", source, out=("int8", 0.04, 5)) for source in (X, I8, U8, I16)),
    *(Op(name, I16, out=("int16", 2**-15, 0)) for name in ("TANH", "LOGISTIC")),
    Op("EXP", I16, out=("int16", 0.01, 0)),
    Op("LOGISTIC", U8, out=("uint8", 1 / 256, 0)),
    Op("LOGICAL_NOT", X > 0),
    Op("FLOOR_DIV", X, Y),
    Op("POW", INTS, np.abs(DIVISORS)),
    Op("CAST", i32(300, -1), out="uint8"),
    Op("DEQUANTIZE", X.astype(np.float16), out="float32"),
]


@pytest.mark.parametrize("op", ROUNDING_FLOATS + OTHERS, ids=repr)
def test_litert_is_within_the_bound(op):
    op.assert_litert_agrees()


@pytest.mark.parametrize("name", ["COS", "SIN", "EXP", "LOG", "SQRT", "TANH", "LOGISTIC", "ELU", "GELU"])
def test_builtin_kernels_pass_on_extreme_values(name):
    Op(name, EXTREME).assert_litert_agrees(["litert-builtin"])


@pytest.mark.parametrize("op", ROUNDING_FLOATS, ids=repr)
def test_a_result_rounded_to_float16_is_rejected(op):
    assert not op.accepts(op.run()[0].astype(np.float16))


@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        (Op("COS", f32(1e10)), [-4902]),
        (Op("EXP", f32(np.nan)), [0]),
        (Op("GELU", X), Op("GELU", X, approximate=True)),
        (Op("ROUND", f32(2.5)), [3]),
        (Op("FLOOR_MOD", i32(-1), i32(2)), [-1]),
        (Op("FLOOR_DIV", f32(-7), f32(2)), [-3]),
        (Op("ADD", X, Y, fused_activation_function="RELU"), Op("ADD", X, Y)),
        (Op("ADD", I8, J8), Op("ADD", I8, Q(J8.values, J8.scale, 0))),
        (Op("QUANTIZE", f32(0.7), out=("int8", 1.0, 0)), [0]),
        (Op("MAXIMUM", Q(np.int8([3]), 0.1), Q(np.int8([5]), 0.1)), [4]),
        (Op("EXP", Q(np.int8([100]), 0.5), out=("int8", 0.1, 0)), [0]),
        (Op("TANH", Q(np.int16([0]), 2e-4), out=("int16", 2**-15, 0)), [16]),
    ],
    ids=repr,
)
def test_a_planted_error_is_rejected(op, wrong):
    assert not op.accepts(wrong.run()[0] if isinstance(wrong, Op) else wrong)


@pytest.mark.parametrize(
    ("op", "other"),
    [
        (Op("CEIL", f32(1e-40)), [0]),
        (Op("SIGN", f32(-1e-40)), [0]),
        (Op("LEAKY_RELU", np.float16([-6]), alpha=0.2), [-1.19921875]),
        (Op("SQRT", f32(-1e-40)), [0]),
        (Op("GREATER", f32(1e-40), f32(0), out="bool"), [False]),
        (Op("DIV", f32(1e-40), f32(0)), [np.nan]),
        (Op("FLOOR_DIV", f32(1), f32(0.1)), [10]),
        (Op("HARD_SWISH", f32(3e38)), [np.inf]),
    ],
    ids=repr,
)
def test_flushing_flipping_and_overflow_inside_a_kernel_are_allowed(op, other):
    assert not np.array_equal(op.run()[0], other, equal_nan=True)
    assert op.accepts(other)


@pytest.mark.parametrize(
    "op",
    [
        Op("ADD", i32(2**31 - 1, 1), i32(1, 1)),
        Op("MUL", np.int64([2**62, 2**61]), np.int64([2, 2])),
        Op("ABS", i32(LEAST, -1)),
        Op("DIV", i32(1, 1), i32(0, 1)),
        Op("FLOOR_DIV", i32(LEAST, LEAST), i32(-1, 1)),
        Op("FLOOR_DIV", f32(1, 1), f32(0, 1)),
        Op("POW", i32(2, 2), i32(-1, 30)),
        Op("CAST", f32(2**31, -(2**31)), out="int32"),
        Op("MAXIMUM", f32(np.nan, 1), f32(0, 0)),
    ],
    ids=repr,
)
def test_only_the_first_element_is_undefined(op):
    assert op.expected().undefined.tolist() == [True, False]


def test_gelu_follows_the_error_function():
    exact = [x / 2 * math.erfc(-x / math.sqrt(2)) for x in Y.tolist()]
    np.testing.assert_allclose(Op("GELU", Y).expected().exact, exact, rtol=0, atol=1e-13)


def test_a_huge_broadcast_is_refused():
    with pytest.raises(UndefinedError, match="beyond the limit"):
        Op("ADD", noise(20_000, 1), noise(20_000)).run()
