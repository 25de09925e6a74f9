"""Movement, indexing, reductions and layers. The expected values are PyTorch 2.13's."""

import ml_dtypes
import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.ops.interpreter import Interpreter
from tests.ops.pte.harness import Aten, f32, i32, i64, noise, tests_of

NAN, INF = np.nan, np.inf
M = f32([1, 5, 3], [4, 2, 6])
IMAGE = np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)
ROW = f32([[[0, 3, 9]]])
NONE = np.zeros(0, np.float32)
HALF, BFLOAT = M.astype(np.float16), M.astype(ml_dtypes.bfloat16)

MOVEMENT = [
    Aten("view_copy.out", M, [3, -1], gives=f32([1, 5], [3, 4], [2, 6])),
    Aten("squeeze_copy.dims_out", ROW, [0, -1, 2], gives=f32([0, 3, 9])),
    Aten("squeeze_copy.dim_out", M, 0, gives=M),
    Aten("unsqueeze_copy.out", M, -1, gives=M[..., None]),
    Aten("permute_copy.out", BFLOAT, [-1, 0], gives=BFLOAT.T),
    Aten("transpose_copy.int_out", M, -1, 0, gives=M.T),
    Aten("t_copy.out", M, gives=M.T),
    Aten("expand_copy.out", f32([1], [2]), [1, -1, 2], False, gives=f32([[1, 1], [2, 2]])),
    Aten("repeat.out", i32(1, 2), [2, 2], gives=i32([1, 2, 1, 2], [1, 2, 1, 2])),
    Aten("flip.out", M, [-1], gives=f32([3, 5, 1], [6, 2, 4])),
    Aten("roll.out", M, [-4], [1], gives=f32([5, 3, 1], [2, 6, 4])),
    Aten("roll.out", M, [1], [], gives=f32([6, 1, 5], [3, 4, 2]), runtime="needs dimensions"),
    Aten("select_copy.int_out", M, 1, -1, gives=f32(3, 6)),
    Aten("slice_copy.Tensor_out", M, 1, -9, 2**63 - 1, 2, gives=f32([1, 3], [4, 6])),
    Aten("split_with_sizes_copy.out", M, [1, 2], -1, gives=[M[:, :1], M[:, 1:]]),
    Aten("split_copy.Tensor_out", M, 2, 1, gives=[M[:, :2], M[:, 2:]]),
    Aten("unbind_copy.int_out", M, 0, gives=[M[0], M[1]]),
    Aten("cat.out", [M, NONE, i32([7, 8, 9])], 0, gives=f32([1, 5, 3], [4, 2, 6], [7, 8, 9])),
    Aten("stack.out", [f32(1, 2), f32(3, 4)], -1, gives=f32([1, 3], [2, 4])),
    Aten("constant_pad_nd.out", M, [1, -1, 0, 1], 9, gives=f32([9, 1, 5], [9, 4, 2], [9, 9, 9])),
    Aten("reflection_pad2d.out", ROW, [2, 1, 0, 0], gives=f32([[[9, 3, 0, 3, 9, 3]]])),
    Aten("replication_pad2d.out", ROW, [2, -1, 1, 0], gives=f32([[[0, 0, 0, 3], [0, 0, 0, 3]]])),
    Aten(
        "pixel_shuffle.out", f32(*range(8)).reshape(8, 1, 1), 2, gives=f32([[0, 1], [2, 3]], [[4, 5], [6, 7]])
    ),
]
INDEXING = [
    Aten("embedding.out", M, i64([1, 0]), 1, False, False, gives=M[None, ::-1]),
    Aten("index_select.out", M, -1, i64(2, 2), gives=f32([3, 3], [6, 6])),
    Aten("gather.out", M, 0, i64([1, 0]), False, gives=f32([4, 5])),
    Aten("index.Tensor_out", M, [None, i64(-1, 0)], gives=f32([3, 1], [6, 4])),
    Aten("index.Tensor_out", M, [M > 3], gives=f32(5, 4, 6)),
    Aten("index_put.out", M, [i64(1)], f32(7, 8, 9), False, gives=f32([1, 5, 3], [7, 8, 9])),
    Aten("index_put.out", M, [None, i64(0, 0)], f32(10), True, gives=f32([21, 5, 3], [24, 2, 6])),
    Aten("scatter.src_out", M, 1, i64([2], [0]), -M, gives=f32([1, 5, -1], [-4, 2, 6])),
    Aten("scatter.value_out", M, 0, i64([1, 0]), 9, gives=f32([1, 9, 3], [9, 2, 6])),
    Aten("scatter_add.out", M, 1, i64([0, 0]), M, gives=f32([7, 5, 3], [4, 2, 6])),
]
REDUCTIONS = [
    Aten("sum.IntList_out", i32(2**31 - 1, 1), [], False, None, gives=np.int64(2**31)),
    Aten("sum.IntList_out", M > 2, [1], True, None, gives=i64([2], [2])),
    Aten("sum.IntList_out", f32(0.9, 1.9), None, False, 3, gives=np.int32(1)),
    Aten("mean.out", HALF, [-1], False, None, gives=np.float16([3, 4])),
    Aten("mean.dtype_out", M, None, gives=np.float32(3.5)),
    Aten("prod.out", M, None, gives=np.float32(720)),
    Aten("prod.int_out", M, 0, True, None, gives=f32([4, 10, 18])),
    Aten("cumsum.out", i32(1, 2, 3), 0, None, gives=i64(1, 3, 6)),
    Aten("var.out", M, [1], True, False, gives=f32(4, 4)),
    Aten("var.correction_out", M, [0], 0, True, gives=f32([2.25, 2.25, 2.25])),
    Aten("any.out", M > 5, 1, False, gives=np.array([False, True])),
    Aten("any.dims_out", f32(0, 2), [], False, gives=np.array([False, True])),
    Aten("any.all_out", f32(0, NAN), gives=np.True_),
    Aten("amax.out", f32([1, NAN], [3, 2]), [1], False, gives=f32(NAN, 3)),
    Aten("amin.out", M, [], True, gives=f32([1])),
    Aten("argmax.out", M, None, True, gives=i64([5])),
    Aten("argmin.out", f32(1, NAN, 0, NAN), 0, False, gives=np.int64(1)),
    Aten("max.dim_max", f32([2, 7, 7]), 1, False, gives=[f32(7), i64(1)]),
    Aten("min.dim_min", M, 0, True, gives=[f32([1, 2, 3]), i64([0, 1, 0])]),
    Aten("max.unary_out", BFLOAT, gives=BFLOAT[1, 2]),
    Aten("topk.values", M, 1, 0, False, True, gives=[f32([1, 2, 3]), i64([0, 1, 0])]),
    Aten("topk.values", f32(1, NAN, 3), 2, -1, True, True, gives=[f32(NAN, 3), i64(1, 2)]),
]


def convolution(x, weights, bias=None, stride=1, padding=0, dilation=1, more=None, groups=1, *, gives):
    rank = x.ndim - 2
    options = [stride] * rank, [padding] * rank, [dilation] * rank, more is not None, [more or 0] * rank
    return Aten("convolution.out", x, weights, bias, *options, groups, gives=gives)


def average(ceil, counts_padding, divisor, *gives):
    options = [1, 3], [1, 2], [0, 1], ceil, counts_padding, divisor
    return Aten("avg_pool2d.out", f32([[3, 6, 9, 12]]), *options, gives=f32([gives]))


def layer_norm(x):
    return Aten("native_layer_norm.out", x, [2], None, None, 1e-5, gives=[x, x[:1], x[:1]])


LAYERS = [
    Aten("mm.out", HALF, HALF.T, gives=np.float16([[35, 32], [32, 56]])),
    Aten("bmm.out", i32([[2**24 + 1, 1]]), i32([[3], [2]]), gives=i32([[3 * 2**24 + 5]])),
    Aten("addmm.out", f32(1, 2), M, M.T, 3, 0.5, gives=f32([20.5, 22], [19, 34])),
    Aten("addmm.out", f32(NAN), M, M.T, 0, 1, gives=f32([35, 32], [32, 56])),
    convolution(IMAGE, f32([[[1, 2], [3, 4]]]), f32(1), dilation=2, gives=f32([[[55]]])),
    convolution(
        M[None], f32([[1, 1]], [[1, -1]]), stride=2, padding=1, groups=2, gives=f32([[1, 8], [-4, -4]])
    ),
    convolution(
        M[None, :, :2],
        f32([[1, 2], [3, 4]], [[1, 0], [0, 1]]),
        stride=2,
        padding=1,
        more=1,
        groups=2,
        gives=f32([[2, 5, 10], [4, 15, 20], [0, 2, 0], [4, 0, 2]]),
    ),
    average(False, True, None, 3, 9),
    average(True, True, None, 3, 9, 6),
    average(True, False, None, 4.5, 9, 12),
    average(False, False, 9, 1, 3),
    Aten("_adaptive_avg_pool2d.out", IMAGE, [2, 1], gives=f32([[[2.5], [5.5]]])),
    Aten(
        "max_pool2d_with_indices.out",
        -IMAGE,
        *([2, 2], [], [0, 0], [1, 1], True),
        gives=[f32([[[0, -2], [-6, -8]]]), i64([[[0, 2], [6, 8]]])],
    ),
    Aten("upsample_bilinear2d.vec_out", ROW, [1, 5], True, None, gives=f32([[[0, 1.5, 3, 6, 9]]])),
    Aten("upsample_bilinear2d.vec_out", ROW, None, False, [1.0, 1.5], gives=f32([[[0, 1.5, 4, 8]]])),
    Aten("upsample_nearest2d.vec_out", ROW, [1, 5], None, gives=f32([[[0, 0, 3, 3, 9]]])),
    Aten("_softmax.out", f32([0, -INF], [np.log(3), -INF]), 0, False, gives=f32([0.25, NAN], [0.75, NAN])),
    Aten("_log_softmax.out", f32(1000, 1000), -1, False, gives=-np.log(f32(2, 2))),
    Aten(
        "native_layer_norm.out",
        *(f32([1, 5]), [2], f32(2, 3), f32(1, 1), 0.0),
        gives=[f32([-1, 4]), f32([3]), f32([0.5])],
    ),
    Aten(
        "native_group_norm.out",
        *(f32([1, 5, 0, 8]), f32(1, 2, 3, 4), None, 1, 4, 1, 2, 0.0),
        gives=[f32([-1, 2, -3, 4]), f32([3, 4]), f32([0.5, 0.25])],
    ),
    Aten(
        "_native_batch_norm_legit_no_training.out",
        *(f32([3, 5]), f32(2, 3), None, f32(1, 1), f32(3, 15), 0.1, 1.0),
        gives=[f32([2, 3]), NONE, NONE],
    ),
]

test_reference, test_runtime = tests_of(MOVEMENT + INDEXING + REDUCTIONS + LAYERS)


@pytest.mark.parametrize(
    "case",
    [
        Aten("embedding.out", M, i64(-1), -1, False, False, gives=M[:1]),
        Aten("index_select.out", M, 0, i64(2), gives=M[:1]),
        Aten("gather.out", M, 1, i64([3]), False, gives=f32([0])),
        Aten("index.Tensor_out", M, [i64(-3)], gives=M[:1]),
        Aten("index_put.out", M, [i64(2)], f32(0), False, gives=M),
        Aten("scatter.value_out", M, 0, i64([-1]), 0, gives=M),
        Aten("amax.out", M, [2], False, gives=M),
        Aten("mm.out", M, M, gives=M),
    ],
    ids=repr,
)
def test_an_invalid_index_or_shape_is_undefined(case):
    with pytest.raises(UndefinedError):
        case.run()


def test_a_variance_that_cancels_is_outside_the_bound():
    case = layer_norm(f32(10000, 10001))
    assert case.accepts([-0.99998, 0.99998])
    assert not case.accepts([-158.1, 158.1])
    assert not case.accepts([316.2], position=2)
    assert not Aten("var.out", f32(10000, 10001), None, False, False, gives=np.float32(0)).accepts(0)


def test_scaled_products_are_held_tightly():
    bias, left, right = noise(4), noise(3, 8, seed=1), noise(8, 4, seed=2)
    right_answer = np.float32(0.3) * (left @ right) + np.float32(0.7) * bias
    case = Aten("addmm.out", bias, left, right, 0.7, 0.3, gives=right_answer)
    assert case.accepts(right_answer)
    assert not case.accepts(right_answer.astype(np.float16))


def is_accepted(case, *outputs):
    """With the outputs shown to the kernel, as replay does."""
    wrong = []

    def execute(step):
        expectations = step.expect(observed=outputs)
        assert not any(expected.undefined.any() for expected in expectations)
        wrong.extend(item.violations(got).any() for item, got in zip(expectations, outputs, strict=True))
        return step.compute()

    Interpreter(case.graph()).run(case.inputs, execute=execute)
    return not any(wrong)


def test_top_k_may_take_any_of_equal_elements():
    case = Aten("topk.values", f32(7, 9, 7, 1, 7), 3, 0, True, True, gives=[f32(9, 7, 7), i64(1, 0, 2)])
    assert case.expected()[1].undefined.tolist() == [False, True, True]
    assert is_accepted(case, f32(9, 7, 7), i64(1, 4, 0))
    for indices in (i64(1, 4, 4), i64(1, 3, 0), i64(1, 0, 9), i64(0, 1, 2)):
        assert not is_accepted(case, f32(9, 7, 7), indices)


def test_unsorted_top_k_may_come_in_any_order():
    case = Aten("topk.values", f32(5, 9, 1), 2, 0, True, False, gives=[f32(9, 5), i64(1, 0)])
    assert is_accepted(case, f32(5, 9), i64(0, 1))
    assert not is_accepted(case, f32(5, 9), i64(1, 0))
    assert not is_accepted(case, f32(1, 9), i64(2, 1))


def test_any_of_several_writes_may_stay():
    case = Aten("index_put.out", f32(0, 0), [i64(1, 1)], f32(3, 4), False, gives=f32(0, 4))
    assert case.expected()[0].undefined.tolist() == [False, True]
    assert is_accepted(case, f32(0, 3))
    assert is_accepted(case, f32(0, 4))
    assert not is_accepted(case, f32(0, 7))
    assert not is_accepted(case, f32(0, 0))
