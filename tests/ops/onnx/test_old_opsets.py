"""Opsets 7 to 12, where operators have attributes in place of operands, or other meanings."""

import numpy as np
import pytest

from difftest.errors import UnsupportedError
from difftest.formats.files import parse_model
from difftest.ops.interpreter import Interpreter
from tests.ops.onnx.written import Written, check, f32, i64

X = f32([[1, 5, 3], [6, 2, 4]])
ROW = f32([[[[0, 10, 20, 30]]]])


@pytest.mark.parametrize(
    ("model", "right"),
    [
        (Written(7, "y = Slice<starts = [1], ends = [99], axes = [1]>(x)", x=X), [[5, 3], [2, 4]]),
        (Written(9, "y = Slice<starts = [-1, 0], ends = [2, -1]>(x)", x=X), [[6, 2]]),
        (Written(7, "y = Pad<pads = [0, 1, -1, 0], value = 1.5>(x)", x=X), [[1.5, 1, 5, 3]]),
        (Written(10, 'y = Pad<pads = [0, 2, -1, 0], mode = "reflect">(x)', x=X), [[3, 5, 1, 5, 3]]),
        (Written(7, "y = Clip<min = 2.0, max = 4.5>(x)", x=X), [[2, 4.5, 3], [4.5, 2, 4]]),
        (Written(10, "y = Clip<max = 2.0>(x)", x=-X), -X),
        (Written(9, "y, i = TopK<k = 2>(x)", x=X), [[5, 3], [6, 4]]),
        (Written(10, "v, y = TopK<axis = 0>(x, k)", x=X, k=i64([1])), [[1, 0, 1]]),
        (Written(7, "a, y = Split<axis = 1, split = [2, 1]>(x)", x=X), [[3], [4]]),
        (Written(7, "t = Unsqueeze<axes = [0, 2]>(x) y = Squeeze<axes = [0]>(t)", x=X), X[:, None]),
        (Written(7, "y = ReduceL1<axes = [1], keepdims = 0>(x)", x=-X), [9, 12]),
        (Written(7, "y, mask = Dropout<ratio = 0.5>(x)", x=X), X),
        (Written(7, "y = Gemm<transB = 1, beta = 2.0>(x, x, c)", x=X, c=f32([1])), [[37, 30], [30, 58]]),
        (Written(7, "y = LpPool<kernel_shape = [2], p = 1>(x)", x=X[None]), [[[6, 8], [8, 6]]]),
        (Written(11, "y = Hardmax<axis = 0>(x)", x=X), [[0, 0, 0], [1, 0, 0]]),
        (Written(7, "y = Hardmax(x)", x=X[None]), [[[0, 0, 0], [1, 0, 0]]]),
        (Written(13, "y = Hardmax<axis = 0>(x)", x=X), [[0, 1, 0], [1, 0, 1]]),
        (Written(9, "y = Scatter(x, i, u)", x=X, i=i64([[1, 0]]), u=f32([[8, 9]])), [[1, 9, 3], [8, 2, 4]]),
        (Written(9, "y = OneHot(i, n, v)", i=i64([2, 5]), n=i64(3), v=f32([0, 7])), [[0, 0, 7], [0, 0, 0]]),
        (
            Written(
                7,
                "y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, s, s, s, v)",
                x=X[None] * 3,
                s=X,
                v=X * X,
            ),
            3 * X[None],
        ),
        (Written(7, "y = Upsample<scales = [1.0, 1.0, 1.0, 1.5]>(x)", x=ROW), [[[[0, 0, 10, 20, 20, 30]]]]),
        (
            Written(9, 'y = Upsample<mode = "linear">(x, s)', x=ROW, s=f32([1, 1, 1, 2])),
            [[[[0, 5, 10, 15, 20, 25, 30, 30]]]],
        ),
        (Written(10, "y = Resize(x, s)", x=ROW, s=f32([1, 1, 2, 0.6])), [[[[0, 20], [0, 20]]]]),
        (Written(10, 'y = Resize<mode = "linear">(x, s)', x=ROW, s=f32([1, 1, 1, 0.8])), [[[[0, 12.5, 25]]]]),
        (
            Written(
                11,
                'y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(x, r, s)',
                x=ROW,
                r=f32([]),
                s=f32([1, 1, 1, 0.5]),
            ),
            [[[[10, 30]]]],
        ),
    ],
    ids=repr,
)
def test_right_values(model, right):
    check(model, right)


def test_a_shrinking_resize_of_opset_10_may_round_either_way():
    expected = Written(10, "y = Resize(x, s)", x=ROW, s=f32([1, 1, 1, 0.6])).expected()
    assert [expected.violations(f32([[[[0, last]]]])).any() for last in (0, 10, 20)] == [True, False, False]


def test_a_negative_index_of_an_early_one_hot_is_undefined():
    model = Written(9, "y = OneHot(i, n, v)", i=i64([-1, 1]), n=i64(2), v=f32([0, 1]))
    assert model.expected().undefined.tolist() == [[True, True], [False, False]]


def test_an_early_transposed_convolution_with_odd_padding_is_not_judged():
    nodes, ones = "y = ConvTranspose<output_shape = [%d]>(x, x)", np.ones((1, 1, 3), np.float32)
    assert Written(10, nodes % 3, x=ones).run().tolist() == [[[2, 3, 2]]]
    with pytest.raises(UnsupportedError, match="odd padding"):
        Written(10, nodes % 4, x=ones).run()


def test_an_opset_before_7_is_known_where_it_means_the_same():
    assert not Interpreter(parse_model(Written(6, "y = Clip<max = 2.0>(x)", x=X).data)).missing()
