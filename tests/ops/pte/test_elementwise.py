import math

import ml_dtypes
import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.pte.method_reader import primitive
from difftest.ops.interpreter import Interpreter
from tests.ops.pte.harness import Aten, f32, i32, i64, tests_of

NAN, INF, LEAST = math.nan, math.inf, -(2**31)
X = f32(-2.5, -0.5, 0, 0.5, 1.5, 3)
POSITIVE = f32(1e-6, 0.5, 1, 2, 1000)
SPECIAL = f32(NAN, -INF, INF, 0.5)
QUANTIZE, DEQUANTIZE = "quantized_decomposed::quantize_per_", "quantized_decomposed::dequantize_per_"
SIGN_OF_DIVIDEND = "it gives the dividend's sign"


def of(dtype):
    return lambda *values: np.array(values).astype(dtype)


f16, f64, bf16, i8, u8, i16, bools = map(of, ("f2", "f8", ml_dtypes.bfloat16, "i1", "u1", "i2", bool))


def like(name, function, x, *args):
    return Aten(f"{name}.out", x, *args, gives=np.array([function(item) for item in x.tolist()], x.dtype))


UNARY = [
    *(like(name, getattr(math, name), X) for name in ("ceil", "cos", "erf", "exp", "expm1", "floor")),
    *(like(name, getattr(math, name), X) for name in ("sin", "tanh", "trunc")),
    *(like(name, getattr(math, name), POSITIVE) for name in ("log", "log10", "log1p", "log2", "sqrt")),
    like("erf", math.erf, np.linspace(-6, 6, 501)),
    like("abs", abs, X),
    like("neg", lambda x: -x, X),
    like("round", round, X),
    like("sign", lambda x: (x > 0) - (x < 0), X),
    like("reciprocal", lambda x: 1 / x, POSITIVE),
    like("rsqrt", lambda x: x**-0.5, POSITIVE),
    like("sigmoid", lambda x: 1 / (1 + math.exp(-x)), X),
    like("gelu", lambda x: x / 2 * (1 + math.erf(x / 2**0.5)), X, "none"),
    like("elu", lambda x: 3 * (x if x > 0 else 2 * math.expm1(x / 4)), X, 2, 3, 0.25),
    like("leaky_relu", lambda x: max(x, x / 10), X, 0.1),
    Aten("gelu.out", f32(1, -2), "tanh", gives=f32(0.841192, -0.0454023)),
    Aten("exp.out", f32(NAN, -INF, INF), gives=f32(NAN, 0, INF)),
    Aten("sqrt.out", i32(4, 9), gives=f32(2, 3)),
    Aten("abs.out", i8(-128, -3), gives=i8(-128, 3)),
    Aten("neg.out", u8(1, 0), gives=u8(255, 0)),
    Aten("floor.out", i32(2**24 + 1), gives=i32(2**24 + 1), runtime="it goes through float32"),
    Aten("relu.out", SPECIAL, gives=f32(NAN, 0, INF, 0.5)),
    Aten("hardtanh.out", SPECIAL, -1, 1, gives=f32(NAN, -1, 1, 0.5)),
    Aten("hardtanh.out", i32(-5, 9), 0.5, 6.5, gives=i32(0, 6)),
    Aten("clamp.out", i32(-5, 9), 0.5, None, gives=f32(0.5, 9)),
    Aten("clamp.out", SPECIAL, 3, 1, gives=f32(NAN, 1, 1, 1)),
    Aten("clamp.Tensor_out", f32(1, 5), None, f32(NAN, 2), gives=f32(NAN, 2)),
    Aten("isnan.out", SPECIAL, gives=bools(1, 0, 0, 0)),
    Aten("isinf.out", SPECIAL, gives=bools(0, 1, 1, 0)),
    Aten("logical_not.out", f32(NAN, 0), gives=bools(0, 1)),
    Aten("bitwise_not.out", bools(0, 1), gives=bools(1, 0)),
    Aten("bitwise_not.out", i32(0, 5), gives=i32(-1, -6)),
]
BINARY = [
    Aten("add.out", f32([1], [2]), f32(3, 4), 2, gives=f32([7, 9], [8, 10])),
    Aten("add.out", bools(0, 1, 1), bools(0, 0, 1), 1, gives=bools(0, 1, 1)),
    Aten("add.out", i8(-1), u8(255), 1, gives=i16(254)),
    Aten("add.out", i8(127), np.array(1), 1, gives=i8(-128)),
    Aten("add.out", f16(1), bf16(2**-12), 1, gives=f32(1 + 2**-12), runtime="it needs ml_dtypes"),
    Aten("add.Scalar_out", i32(1), 0.5, 1, gives=f32(1.5), runtime="it refuses to promote"),
    Aten("add.Scalar_out", f32(1), 0.5, 3, gives=f32(2.5)),
    Aten("sub.out", u8(1), u8(2), 3, gives=u8(251)),
    Aten("sub.out", i32(-1), i32(LEAST), 1, gives=i32(2**31 - 1)),
    Aten("sub.out", f32(0.1, 1), np.array(0.1), 1, gives=f32(0, 0.9)),
    Aten("rsub.Scalar_out", f32(1), 5, 2, gives=f32(3)),
    Aten("mul.out", i16(300), i16(300), gives=i16(24464)),
    Aten("mul.Scalar_out", f16(2**-10), 2**17, gives=f16(128), runtime="an infinite scalar frees it"),
    Aten("div.out", i32(1, -1, 0), i32(2, 0, 0), gives=f32(0.5, -INF, NAN)),
    Aten("div.out_mode", i32(-7, 7), i32(2, -2), "floor", gives=i32(-4, -4)),
    Aten("div.out_mode", f32(-7, 7), f32(2, 2), "trunc", gives=f32(-3, 3)),
    Aten("div.Scalar_mode_out", i64(-7, 7), 2, "trunc", gives=i64(-3, 3)),
    Aten("floor_divide.out", f32(-7, -1, 1), f32(2, INF, 0.1), gives=f32(-4, -1, 9)),
    Aten("remainder.Tensor_out", i32(-1, 1), i32(2, -2), gives=i32(1, -1), runtime=SIGN_OF_DIVIDEND),
    Aten("remainder.Scalar_out", f32(-1, 5.5), 2, gives=f32(1, 1.5)),
    Aten("fmod.Tensor_out", i32(-7, 7), i32(2, -2), gives=i32(-1, 1)),
    Aten("fmod.Scalar_out", f32(-5.5), 2, gives=f32(-1.5)),
    Aten("pow.Tensor_Tensor_out", i32(2, 2, -1, 1), i32(5, -1, -3, -2), gives=i32(32, 0, -1, 1)),
    Aten("pow.Tensor_Scalar_out", i32(4), 0.5, gives=f32(2)),
    Aten("pow.Scalar_out", 2, f32(3, -1), gives=f32(8, 0.5)),
    Aten("atan2.out", f32(1), f32(-1), gives=f32(0.75 * math.pi)),
    Aten("maximum.out", f32(NAN, 1, 1), f32(1, NAN, 2), gives=f32(NAN, NAN, 2)),
    Aten("minimum.out", f32(NAN, 1, 1), i32(1, 0, 2), gives=f32(NAN, 0, 1)),
    Aten("eq.Scalar_out", f32(0.1, 1), 0.1, gives=bools(1, 0)),
    Aten("eq.Tensor_out", i32(2**24 + 1), f32(2**24), gives=bools(1)),
    Aten("ne.Tensor_out", f32(NAN, 1), f32(NAN, 1), gives=bools(1, 0)),
    Aten("lt.Scalar_out", i32(0, 1), 0.5, gives=bools(1, 0)),
    Aten("le.Scalar_out", f16(0.1, 1), 0.1, gives=bools(1, 0)),
    Aten("gt.Tensor_out", i64(2**62 + 1, 1), i64(2**62, 1), gives=bools(1, 0)),
    Aten("ge.Scalar_out", i32(0, 1), 1, gives=bools(0, 1)),
    Aten("bitwise_and.Scalar_out", i32(6, -1), 3, gives=i32(2, 3)),
    Aten("bitwise_or.Tensor_out", bools(0, 1), i8(2, 2), gives=i8(2, 3)),
    Aten("bitwise_xor.Tensor_out", bools(0, 1), bools(1, 1), gives=bools(1, 0)),
    Aten("logical_and.out", f32(0.5, NAN, 0), i32(256, 1, 1), gives=bools(1, 1, 0)),
    Aten("logical_or.out", i32(0, 2), i32(0, 0), gives=bools(0, 1)),
    Aten("logical_xor.out", i32(1, 2), i32(2, 0), gives=bools(0, 1)),
]
COPIES = [
    Aten("_to_copy.out", f32(-1.9, 2.9), False, None, gives=i32(-1, 2)),
    Aten("dim_order_ops::_to_dim_order_copy.out", i32(257, -1), False, [0], gives=u8(1, 255)),
    Aten("dim_order_ops::_clone_dim_order.out", SPECIAL, False, [0], gives=SPECIAL),
    Aten("clone.out", X, None, gives=X),
    Aten("alias_copy.out", X, gives=X),
    Aten("copy.out", f32([0, 0], [0, 0]), f32(1, 2), False, gives=f32([1, 2], [1, 2])),
    Aten("full.out", [2], 2.9, gives=i32(2, 2)),
    Aten("full_like.out", f32(1, 2), -INF, None, gives=f32(-INF, -INF)),
    Aten("fill.Scalar_out", i32(1, 2), 7, gives=i32(7, 7)),
    Aten("ones.out", [2], gives=f32(1, 1)),
    Aten("zeros.out", [2], gives=i32(0, 0)),
    Aten("scalar_tensor.out", 2**62 + 1, gives=np.array(2**62 + 1)),
    Aten("where.self_out", bools(1, 0), i32(1, 2), f32(0.5), gives=f32(1, 0.5)),
    Aten("masked_fill.Scalar_out", f32(1, 2), bools(1, 0), -INF, gives=f32(-INF, 2)),
    Aten("arange.out", 3, gives=i64(0, 1, 2)),
    Aten("arange.start_out", 1, 0, -0.3, gives=f32(1, 0.7, 0.4, 0.1)),
]
QUANTIZED = [
    Aten(QUANTIZE + "tensor.out", f32(0.25, 0.75, -99, 99), 0.5, 1, -127, 127, 1, gives=i8(1, 3, -127, 127)),
    Aten(QUANTIZE + "tensor.Tensor_out", f32(1), f64(0.1), i64(3), 0, 255, 0, gives=u8(13)),
    Aten(
        QUANTIZE + "channel.out", f32([1], [1]), f64(0.5, 0.1), i64(0, 1), 0, 0, 255, 0, gives=u8([2], [11])
    ),
    Aten(DEQUANTIZE + "tensor.out", i8(-128, 5), 0.5, 1, -128, 127, 1, None, gives=f32(-64.5, 2)),
    Aten(DEQUANTIZE + "tensor.Tensor_out", u8(0), f64(0.1), i64(3), 0, 255, 0, None, gives=f32(-0.3)),
    Aten(DEQUANTIZE + "channel.out", i8([2, 2]), f64(0.5, 3), None, 1, -128, 127, 1, None, gives=f32([1, 6])),
]

test_reference, test_runtime = tests_of([*UNARY, *BINARY, *COPIES, *QUANTIZED])


@pytest.mark.parametrize(
    ("case", "wrong"),
    [
        (Aten("remainder.Tensor_out", i32(-1), i32(2), gives=i32(1)), -1),
        (Aten("remainder.Scalar_out", f32(6), 3, gives=f32(0)), 3),
        (Aten("exp.out", f32(NAN), gives=f32(NAN)), 0),
        (Aten("relu.out", f32(NAN), gives=f32(NAN)), 0),
        (Aten("maximum.out", f32(NAN), f32(1), gives=f32(NAN)), 1),
        (Aten("add.out", i8(127), i8(1), 1, gives=i8(-128)), 127),
        (Aten("add.Scalar_out", f16(1), 0.1, 1, gives=f16(1.1)), 1.102),
        (Aten("expm1.out", f32(1e-9), gives=f32(1e-9)), 0),
        (Aten("log1p.out", f32(1e-9), gives=f32(1e-9)), 0),
        (Aten("gelu.out", f32(1), "none", gives=f32(0.8413447)), 0.841192),
        (Aten(QUANTIZE + "tensor.out", f32(0.25), 0.5, 0, 0, 255, 0, gives=u8(0)), 1),
        (Aten(QUANTIZE + "tensor.out", f32(0.26), 0.1, 0, 0, 255, 0, gives=u8(3)), 2),
    ],
    ids=repr,
)
def test_a_plausible_fault_is_rejected(case, wrong):
    assert case.accepts(case.results[0])
    assert not case.accepts([wrong])


@pytest.mark.parametrize(
    "case",
    [
        Aten("floor_divide.out", i32(LEAST, 1, 4), i32(-1, 0, 2), gives=i32(0, 0, 2)),
        Aten("remainder.Tensor_out", u8(1, 2, 3), u8(0, 0, 2), gives=u8(0, 0, 1)),
        Aten("add.out", i32(LEAST, 0, 1), i32(-1, 2**30, 1), 2, gives=i32(0, 0, 3)),
        Aten("_to_copy.out", f32(NAN, 300, 1), False, None, gives=u8(0, 0, 1)),
    ],
    ids=repr,
)
def test_only_the_undefined_elements_are_free(case):
    assert case.expected()[0].undefined.tolist() == [True, True, False]


def test_a_half_may_meet_a_scalar_in_either_type():
    case = Aten("sub.Scalar_out", f16(0.1), 0.1, 1, gives=f16(0))
    assert case.accepts([0]) and case.accepts(f16(0.1).astype(float) - 0.1)
    assert not case.accepts([1e-3])


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Aten("round.decimals_out", X, 1, gives=X), "decimals_out"),
        (Aten("exp.out", X, 1, gives=X), "2 arguments"),
    ],
)
def test_an_unknown_form_is_not_guessed(case, reason):
    (objection,) = Interpreter(case.graph()).missing().values()
    assert reason in objection


@pytest.mark.parametrize(
    "case",
    [
        Aten("add.out", X, None, 1, gives=X),
        Aten("add.out", X, f32(1, 2), 1, gives=X),
        Aten("exp.out", f32(1), gives=i32(0)),
        Aten("bitwise_not.out", 1, gives=X),
        Aten("div.out_mode", X, X, "up", gives=X),
        Aten("full.out", [2**40], 0, gives=X),
        Aten("arange.start_out", 0, 1, 0, gives=X),
        Aten("arange.out", INF, gives=X),
        Aten(QUANTIZE + "tensor.out", f32(1), 1.0, 0, 0, 255, 1, gives=i8(0)),
    ],
    ids=repr,
)
def test_a_malformed_call_names_its_operator(case):
    with pytest.raises(UndefinedError, match=case.kernel.partition(".")[0]):
        case.run()


@pytest.mark.parametrize(
    ("name", "args", "result"),
    [
        ("add", [2], 7),
        ("sub", [7], -2),
        ("mul", [0.5], 2.5),
        ("truediv", [2], 2.5),
        ("floordiv", [-2], -3),
        ("mod", [3], 2),
        ("eq", [5], True),
        ("lt", [5], False),
        ("sym_max", [9], 9),
        ("neg", [], -5),
    ],
)
def test_arithmetic_on_a_size(name, args, result):
    program = ProgramBuilder()
    x = program.input([8], dynamic=True)
    size, out = program.add(primitive(0, "")), program.add(primitive(type(result)(), ""))
    program.call("aten::sym_size.int", [x, 0], [size])
    program.call(f"executorch_prim::{name}.Scalar", [size, *args], [out])
    program.output(out)
    assert Interpreter(program.graph()).run([np.zeros(5, np.float32)])[0].item() == result


def test_copy_in_place_keeps_state():
    program = ProgramBuilder()
    total = program.constant(f32(10), variable=True)
    updated = program.op("aten::add.out", [total, program.input([1]), 1])
    program.call("aten::copy_", [total, updated, False], [total])
    program.output(updated)
    oracle = Interpreter(program.graph())
    assert [oracle.run([f32(1)])[0].item() for _ in range(2)] == [11, 12]
