import numpy as np
import pytest

from difftest.cases.case import Case
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.tflite.builder import ModelBuilder
from difftest.judge.error_propagation import Spread
from difftest.judge.tolerance import Tolerance


def difference_of_products(size, dtype):
    """Its spread, and its result with one rounding in all, as a kernel with wider registers gives it."""
    model = ModelBuilder()
    a, b, c, d = (model.input([size], dtype) for _ in range(4))
    model.output(model.op("SUB", [model.op("MUL", [a, b]), model.op("MUL", [c, d])]))
    inputs = np.random.default_rng(size).uniform(1, 1.4, (4, size)).astype(dtype)
    wide = inputs.astype(np.float64)
    fused = (wide[0] * wide[1] - wide[2] * wide[3]).astype(dtype)
    return Spread(model.graph(), [Case(tuple(inputs))], Tolerance()), fused


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("size", [1, 3, 20_000])
def test_pushes_that_cancel_do_not_make_a_fused_result_wrong(size, dtype):
    spread, fused = difference_of_products(size, dtype)
    assert spread.unexplained([[fused]]) is None


def test_a_fused_result_that_is_twenty_roundings_off_is_wrong():
    spread, fused = difference_of_products(1000, "float32")
    fused[7] += 20 * 2.0**-23
    assert spread.unexplained([[fused]]).evidence.element == (7,)


def shifted_and_scaled(shift, x):
    model = ModelBuilder()
    shifted = model.op("ADD", [model.input(x.shape), np.float32([shift])])
    model.output(model.op("MUL", [shifted, np.float32([0.3])]))
    return Spread(model.graph(), [Case((x,))], Tolerance())


def test_a_constant_factor_may_be_distributed_over_a_sum_that_cancels():
    shift, factor = np.float32(0.886), np.float32(0.3)
    x = -shift + np.arange(-50, 50, dtype=np.float32) * np.float32(2**-24)
    folded = (x.astype(np.float64) * factor + shift * factor).astype(np.float32)  # one fused multiply-add
    assert folded[50] != 0
    assert shifted_and_scaled(shift, x).unexplained([[folded]]) is None
    assert shifted_and_scaled(shift, x).unexplained([[folded + np.float32(1e-5)]])


def test_a_mask_stays_exact_under_a_constant_factor():
    spread = shifted_and_scaled(-1, np.ones(1, np.float32))
    assert spread.unexplained([[np.float32([1e-9])]])


def test_a_flip_is_rounding_although_the_largest_errors_do_not_cause_it():
    """The sum is -0.0625 give or take 1, and only near 0 is its square small."""
    model = ModelBuilder()
    total = model.op("SUM", [model.input([3]), np.int32([0])], [1], keep_dims=True)
    model.output(model.op("LESS", [model.op("SQUARE", [total]), np.float32([0.003])], [1], "bool"))
    case = Case((np.float32([2**22, -(2**22), -0.0625]),))
    assert Spread(model.graph(), [case], Tolerance()).unexplained([[np.array([True])]]) is None


def test_an_element_among_zeros_gets_its_spread_too():
    model = ModelBuilder()
    source = model.input([2, 1, 3, 12, 63], "float16")
    square = model.op("MUL", [source, source])
    model.output(model.op("SUB", [np.array(17.14, np.float16), square], [2, 1, 3, 12, 63], "float16"))
    x = np.zeros((2, 1, 3, 12, 63), np.float16)
    x[0, 0, 2, 2, 28] = -2.447  # where the first 16 runs push both operators the same way
    fused = (np.float16(17.14) - x.astype(np.float64) ** 2).astype(np.float16)
    assert Spread(model.graph(), [Case((x,))], Tolerance()).unexplained([[fused]]) is None


def test_a_half_precision_chain_may_keep_its_inner_result_unrounded():
    pytest.importorskip("onnx")
    model = OnnxBuilder()
    total = model.op("Transpose", [model.op("Add", [model.input([1], "float16"), np.float16([0.25])])])
    model.output(model.op("Mod", [total, np.float16([1])], fmod=1))
    spread = Spread(model.graph(), [Case((np.float16([2000]),))], Tolerance())
    assert spread.unexplained([[np.float16([0.25])]]) is None
    assert spread.unexplained([[np.float16([3])]]) is not None


def test_a_half_that_was_rounded_may_cross_a_step_after_it_is_copied():
    pytest.importorskip("onnx")
    model = OnnxBuilder()
    model.output(model.op("Ceil", [model.op("Transpose", [model.input([1], "float16")])]))
    spread = Spread(model.graph(), [Case((np.float16([4]),))], Tolerance(), rounded_inputs=True)
    assert spread.unexplained([[np.float16([5])]]) is None
    assert spread.unexplained([[np.float16([12])]]) is not None


def test_a_folded_normalisation_may_overflow_between_its_scale_and_its_shift():
    pytest.importorskip("onnx")
    model, large = OnnxBuilder(), np.float32([-3e38])
    model.output(model.op("InstanceNormalization", [model.input([1, 1, 2]), large, large]))
    spread = Spread(model.graph(), [Case((np.float32([[[-1, 1]]]) * 2,), extreme=True)], Tolerance())
    assert spread.unexplained([[np.float32([[[-np.inf, -np.inf]]])]]) is None
