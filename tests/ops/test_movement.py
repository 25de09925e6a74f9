import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.formats.graph import SparseLevel, Sparsity, Tensor
from difftest.formats.storage import as_constant
from difftest.formats.tflite.builder import ModelBuilder, quantized
from tests.ops.harness import run_reference
from tests.ops.single import Op, Q, f32, i32, levels, noise

X, Y = noise(2, 4, 6, 8), noise(2, 4, 6, 8, seed=1)
I8, U8 = Q(levels("int8", 2, 4, 6, 8), 0.05, -7), Q(levels("uint8", 2, 4, 6, 8), 0.05, 100)
MARGINS = [[0, 1], [2, 0], [1, 3], [0, 0]]
ONE, HALF = np.array(1, np.float32), np.array(0.5, np.float32)


def rearrangements(x):
    return [
        Op("RESHAPE", x, [8, -1]),
        Op("RESHAPE", x, new_shape=(-1, 3)),
        Op("EXPAND_DIMS", x, -2),
        Op("TRANSPOSE", x, [2, 0, 3, 1]),
        Op("REVERSE_V2", x, [1]),
        Op("TILE", x, [1, 2, 1, 3]),
        Op("BROADCAST_TO", x, [3, 2, 4, 6, 8]),
        Op("PAD", x, MARGINS),
        Op("MIRROR_PAD", x, MARGINS, mode="REFLECT"),
        Op("MIRROR_PAD", x, MARGINS, mode="SYMMETRIC"),
        Op("CONCATENATION", x, x, axis=-2),
        Op("PACK", x, x, values_count=2, axis=1),
        Op("UNPACK", x, outputs=4, num=4, axis=1),
        Op("SPLIT", 2, x, outputs=3, num_splits=3),
        Op("SPLIT_V", x, [1, -1, 2], 3, outputs=3, num_splits=3),
        Op("DEPTH_TO_SPACE", x, block_size=2),
        Op("SPACE_TO_DEPTH", x, block_size=2),
        Op("SPACE_TO_BATCH_ND", x, [3, 2], [[1, 1], [0, 2]]),
        Op("BATCH_TO_SPACE_ND", x, [1, 2], [[1, 0], [2, 1]]),
        Op("SLICE", x, [0, 1, 2, 3], [1, -1, 2, 4]),
        Op("STRIDED_SLICE", x, [0, -1, 1, 9], [2, -9, 5, 0], [1, -2, 3, -1], end_mask=8),
        Op("STRIDED_SLICE", x, [1, 2, 1, 0], [2, 3, 4, 8], [1, 1, 1, 2], shrink_axis_mask=2, begin_mask=4),
        Op("STRIDED_SLICE", x, [0, 0, 1], [0, 0, 5], [1, 1, 2], ellipsis_mask=1, new_axis_mask=2),
        Op("STRIDED_SLICE", x, [0, 1, 2, 3], [1, 2, 2, 4], [1, 1, 1, 1], offset=True),
        Op("GATHER", x, [[3, 0], [1, 1]], axis=-2),
        Op("GATHER", x, [[3, 0, 2], [1, 1, 5]], axis=2, batch_dims=1),
        Op("GATHER_ND", x, [[[1, 3]], [[0, 2]]]),
        Op("SHAPE", x, out="int32", out_type="int32"),
        Op("RANK", x, out="int32"),
    ]


OTHERS = [
    Op("SQUEEZE", noise(1, 3, 1), squeeze_dims=(-1,)),
    Op("SQUEEZE", noise(1, 3, 1)),
    Op("PADV2", X, MARGINS, HALF),
    Op("FILL", [2, 3], HALF),
    Op("ZEROS_LIKE", X),
    Op("CONCATENATION", U8, Q(U8.values, 0.08, 30), axis=1),
    Op("DYNAMIC_UPDATE_SLICE", X, noise(1, 2, 3, 4, seed=2), [1, -1, 5, 2]),
    Op("EMBEDDING_LOOKUP", [1, 0, 1], X),
    Op("EMBEDDING_LOOKUP", [1, 0, 1], Q(I8.values, 0.05), out="float32"),
    Op("SCATTER_ND", [[1], [3], [1]], noise(3, 2), [4, 2]),
    Op("SELECT", np.array([True, False]), X, Y, out="float32"),
    Op("SELECT_V2", noise(8) > 0, X, HALF, out="float32"),
    Op("WHERE", X > 0, out="int64"),
    Op("ONE_HOT", [[0, 2], [-1, 3]], 3, ONE, HALF, axis=1),
    Op("RANGE", np.array(9, np.int32), -2, -3),
    Op("RANGE", HALF, np.array(9, np.float32), np.array(0.1, np.float32)),
]


@pytest.mark.parametrize("op", rearrangements(X) + rearrangements(I8) + OTHERS, ids=repr)
def test_litert_agrees(op):
    op.assert_litert_agrees()


def test_strings_move():
    assert Op("GATHER", np.array([b"a", b"bcd"]), [1, 1, 0]).run()[0].tolist() == [b"bcd", b"bcd", b"a"]


def test_a_lookup_dequantises_4_bit_rows_by_their_own_scale():
    model = ModelBuilder()
    table = model.constant(np.int8([[1, -8], [7, 2]]), quantized([0.5, 2.0]), dtype="int4")
    model.output(model.op("EMBEDDING_LOOKUP", [model.input([2], "int32"), table], [2, 2], "float32"))
    assert run_reference(model, [i32(1, 0)])[0].tolist() == [[14, 4], [0.5, -4]]


def test_densify():
    model = ModelBuilder()
    layout = Sparsity((0, 1), (), (SparseLevel(2), SparseLevel(0, i32(0, 1, 3), i32(2, 0, 1))))
    values = as_constant(f32(5, 6, 7), "float32")
    model.output(model.op("DENSIFY", [model.add(Tensor("", "float32", (2, 3), None, None, values, layout))]))
    assert run_reference(model, [])[0].tolist() == [[0, 0, 5], [6, 7, 0]]


def test_a_moved_element_may_not_differ_in_its_last_bit():
    assert not Op("REVERSE_V2", f32(1, 2), [0]).accepts([2, np.nextafter(ONE, 2 * ONE)])


@pytest.mark.parametrize(
    "op", [Op("GATHER", f32(1, 2), [2, 1, -1]), Op("GATHER_ND", f32(1, 2), [[2], [1], [-1]])], ids=repr
)
def test_an_index_out_of_range_is_undefined(op):
    assert op.expected().undefined.tolist() == [True, False, True]


@pytest.mark.parametrize(
    "op",
    [
        Op("RESHAPE", X, [7, -1]),
        Op("SLICE", f32(1, 2), [1], [2]),
        Op("PAD", f32(1), [[-1, 0]]),
        Op("MIRROR_PAD", f32(1, 2), [[2, 0]], mode="REFLECT"),
        Op("SPLIT_V", f32(1, 2), [1, 2], 0, outputs=2),
        Op("FILL", [2**20, 2**20], ONE),
        Op("TILE", f32(1, 2), [2**30]),
        Op("RANGE", HALF, ONE, np.array(0, np.float32)),
    ],
    ids=repr,
)
def test_an_impossible_shape_is_an_error_that_names_the_operator(op):
    with pytest.raises(UndefinedError, match=op.name):
        op.run()
