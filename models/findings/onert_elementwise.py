"""onert: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder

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


@example("onert", "SPLIT_V", case="SPLIT_V of float32 [1, 2] into one part", expected="[1, 2]", got="[0, 0]")
def split_v_writes_nothing() -> Example:
    return single("SPLIT_V", [Fed([1, 2]), ints([2]), ints(0)], num_splits=1)


@example("onert", "QUANTIZE", case="QUANTIZE of float32 -5 to int8 at scale 1", expected="-5", got="0")
def quantize_to_int8() -> Example:
    return single("QUANTIZE", [Fed([-5])], out=Type("int8", 1))


@example("onert", "ARG_MAX", case="ARG_MAX of int8 [0, -1]", expected="0", got="1")
def arg_max_of_int8() -> Example:
    return single("ARG_MAX", [Fed([0, -1], Type("int8", 1)), ints(0)], [], INT32, output_type="int32")


@example(
    "onert",
    "CONCATENATION",
    case="CONCATENATION of float32[1] and a constant float32[0]",
    expected="The first operand",
    got="SIGSEGV",
)
def empty_concatenation_operand() -> Example:
    return single("CONCATENATION", [Fed([1]), np.zeros(0, np.float32)])


@example(
    "onert",
    "GREATER",
    case="GREATER of float32[1,2,1,1,1] ones and zeros",
    expected="[True, True]",
    got="[True, False]",
)
def rank_5_is_cut_short() -> Example:
    return single("GREATER", [Fed(np.ones((1, 2, 1, 1, 1))), Fed(np.zeros((1, 2, 1, 1, 1)))], out=BOOL)


@example(
    "onert",
    "GATHER",
    case="GATHER of float32[2,2] by indices [2] along axis 1, with `batch_dims` 1",
    expected="Shape [2]",
    got="Shape [2, 2]",
)
def gather_ignores_batch_dims() -> Example:
    return single("GATHER", [Fed([[1, 2], [3, 4]]), ints([0, 1])], [2], axis=1, batch_dims=1)


@example("onert", "STRIDED_SLICE", case="x[...] of float32[1]", expected="Shape [1]", got="Shape [0]")
def strided_slice_ignores_masks() -> Example:
    return single("STRIDED_SLICE", [Fed([1]), ints([0]), ints([0]), ints([1])], ellipsis_mask=1)


@example(
    "onert", "TILE", case="TILE of float32[1,1] by int64 [1, 1]", expected="Shape [1, 1]", got="Shape [1, 0]"
)
def tile_by_int64() -> Example:
    return single("TILE", [Fed([[1]]), ints([1, 1], "int64")])


@example("onert", "SUM", case="SUM of uint8 [200], from scale 1 to 0.5", expected="255", got="144")
def quantized_sum_wraps() -> Example:
    return single("SUM", [Fed([200], Type("uint8", 1)), ints([0])], [], Type("uint8", 0.5))


@example(
    "onert",
    "ONE_HOT",
    case="ONE_HOT of int64 [0, 1], depth 2",
    expected="[[1, 0], [0, 1]]",
    got="[[1, 0], [1, 0]]",
)
def one_hot_of_int64() -> Example:
    on, off = np.array(1, np.float32), np.array(0, np.float32)
    return single("ONE_HOT", [Fed([0, 1], INT64), ints(2), on, off], [2, 2], Type(), axis=-1)


@example(
    "onert",
    "FLOOR_MOD",
    case="FLOOR_MOD of int64 -2^63 and -1",
    expected="0, or an error",
    got="SIGFPE",
    values="extreme",
)
def floor_mod_traps() -> Example:
    return single("FLOOR_MOD", [Fed([-(2**63)], INT64), Fed([-1], INT64)])


@example(
    "onert",
    "DIV",
    case="DIV of float32 infinity by 2",
    expected="Infinity",
    got="3.4028235e38",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return single("DIV", [Fed([np.inf]), Fed([2])])


@example("onert", "ADD", case="ADD of float32[0] and float32[1]", expected="Shape [0]", got="Shape [1]")
def empty_sum_has_an_element() -> Example:
    return single("ADD", [Fed([]), Fed([1])])


@example(
    "onert",
    "WHILE",
    case="A loop whose condition is false at once, run again and again",
    expected="Its operands",
    got='"Cannot allocate memory for a tensor. It was already allocated"',
    cases=8,
)
def while_run_again() -> Example:
    return idle_loop(), None


@example(
    "onert",
    "SPACE_TO_BATCH_ND",
    case="float32[1,1,1], block 2, padding 1; on the import path `no-copy`",
    expected="A result or a refusal",
    got="SIGFPE while loading",
    paths="copy,no-copy",
)
def space_to_batch_of_rank_3() -> Example:
    return single("SPACE_TO_BATCH_ND", [Fed([[[5]]]), ints([2]), ints([[0, 1]])], [2, 1, 1])


@example(
    "onert", "SELECT", case="SELECT of float32[2,1] by a bool[2]", expected="Shape [2, 1]", got="Shape [2, 2]"
)
def select_by_rows() -> Example:
    return single(
        "SELECT", [Fed([True, False], BOOL), Fed([[1], [2]]), Fed([[3], [4]])], [2, 1], Type("float32")
    )


@example(
    "onert",
    "IF",
    case="-x goes to EXP and to an IF that negates it, beside abs(w) and cos(y) - z; all are 0",
    expected="0 from the IF",
    got="-1",
)
def if_operand_is_overwritten() -> Example:
    model = ModelBuilder()
    branches = model.subgraph(), model.subgraph()
    for branch in branches:
        branch.output(branch.op("NEG", [branch.input([1])]))
    others = [model.op("ABS", [model.input([2])])]
    negated = model.op("NEG", [model.input([1])])
    others.append(model.op("EXP", [negated]))
    others.append(model.op("SUB", [model.op("COS", [model.input([1])]), model.input([1])]))
    flag = model.input([1], "bool")
    options = {"then_subgraph_index": branches[0].index, "else_subgraph_index": branches[1].index}
    model.output(*others, model.op("IF", [flag, negated], [1], "float32", **options))
    return model, [[0, 0], [0], [0], [0], [False]]
