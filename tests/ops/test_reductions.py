import numpy as np
import pytest

from tests.ops.single import Op, Q, f32, i32, levels, noise

X = noise(2, 5, 4, 19)
TIES = np.round(X / 2)
INTS = TIES.astype(np.int32)
I8 = Q(levels("int8", 2, 5, 4, 19), 0.05, -7)
REDUCERS = ["SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"]
ROUNDING = [
    *(Op(name, X, [1, -2, 1], keep_dims=keep) for name in REDUCERS for keep in (False, True)),
    *(Op("CUMSUM", X, -1, exclusive=a, reverse=b) for a in (False, True) for b in (False, True)),
    Op("ADD_N", X, X * 3, -X / 7),
]
OTHERS = [
    *(Op(name, INTS, [1]) for name in REDUCERS),
    *(Op(name, I8, [1, 2], out=("int8", 0.07, 4)) for name in ("SUM", "MEAN")),
    *(Op(name, X > 0, [2]) for name in ("REDUCE_ALL", "REDUCE_ANY")),
    *(Op(name, TIES, [-1], out="int64", output_type="int64") for name in ("ARG_MAX", "ARG_MIN")),
    Op("REDUCE_MAX", I8, [0, 3]),
    Op("REDUCE_PROD", I8, [2], out=("int8", 4.0, 0)),
    Op("TOPK_V2", TIES, 6, out=[("float32",), ("int32",)]),
]


@pytest.mark.parametrize("op", ROUNDING + OTHERS, ids=repr)
def test_litert_is_within_the_bound(op):
    op.assert_litert_agrees()


@pytest.mark.parametrize("op", ROUNDING, ids=repr)
def test_a_result_with_11_bits_is_rejected(op):
    assert not op.accepts((op.run()[0].view(np.uint32) & 0xFFFFE000).view(np.float32))


def test_a_dropped_tail_element_is_rejected():
    row = noise(1001)
    assert not Op("SUM", row, [0]).accepts(row[:-1].sum())


def test_the_later_of_tied_elements_is_rejected():
    assert not Op("ARG_MAX", f32(1, 5, 5), [0], out="int32").accepts(2)


def test_a_partial_sum_may_overflow():
    assert Op("SUM", f32(3e38, 3e38, -np.inf), [0]).accepts(np.nan)
    assert not Op("SUM", f32(1, 2, -np.inf), [0]).accepts(np.nan)


def test_integer_overflow_is_undefined():
    assert Op("SUM", i32([2**31 - 1, 1], [1, 1]), [1]).expected().undefined.tolist() == [True, False]
