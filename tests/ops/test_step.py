import numpy as np
import pytest

from difftest.errors import UnsupportedError
from difftest.ops.arithmetic import BF16, FP16
from tests.ops.single import Op, Q, f32, noise

X, Y = noise(200), noise(200, seed=1)


def in_float16(function, *operands):
    return function(*(operand.astype(np.float16) for operand in operands))


@pytest.mark.parametrize(
    ("op", "result"),
    [
        (Op("SUB", X, Y), in_float16(np.subtract, X, Y)),
        (Op("EXP", X), in_float16(np.exp, X)),
        (Op("REVERSE_V2", X, [0]), in_float16(np.flip, X)),
        (Op("GREATER", f32(1.0001, 2), f32(1, 1), out="bool"), [False, True]),
        (Op("MUL", f32(300, 1), f32(300, 1)), [np.inf, 1]),
    ],
    ids=lambda value: repr(value) if isinstance(value, Op) else "",
)
def test_float16_arithmetic_passes_only_when_declared(op, result):
    assert op.accepts(result, FP16)
    assert not op.accepts(result)


def test_declaring_float16_does_not_admit_bfloat16():
    op, result = Op("MUL", X, Y), BF16.round(BF16.round(X) * BF16.round(Y))
    assert op.accepts(result, BF16)
    assert not op.accepts(result, FP16)


def test_a_subnormal_frees_only_its_own_element():
    assert not Op("CEIL", f32(1e-40, 1e-30)).accepts([0, 0])


def test_quantised_results_saturate():
    assert Op("QUANTIZE", f32(-np.inf, 0.26, 1e9), out=("int8", 0.1, 5)).run()[0].tolist() == [-128, 8, 127]


def test_a_fused_tanh_is_applied():
    result = Op("ADD", X, Y, fused_activation_function="TANH").run()[0]
    np.testing.assert_allclose(result, np.tanh(X + Y), atol=1e-6)


def test_quantised_arithmetic_into_a_float_tensor_is_refused():
    operand = Q(np.int8([1]), 0.5)
    with pytest.raises(UnsupportedError, match="ill-typed"):
        Op("ADD", operand, operand, out="float32").run()


def test_a_custom_operator_is_refused():
    with pytest.raises(UnsupportedError, match="custom"):
        Op("Mystery", X).run()


def test_a_copy_into_a_quantised_tensor_may_rescale_or_not():
    copy = Op("RESHAPE", np.uint8([0, 4]), [2], out=("uint8", 0.25, 127))
    assert copy.accepts([0, 4]) and copy.accepts([127, 143]) and not copy.accepts([128, 143])
