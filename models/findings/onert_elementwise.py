"""onert: element-wise operators, data movement, reductions and control flow."""

from __future__ import annotations

import numpy as np

from difftest.build import ModelBuilder

from . import Example, defect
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


@defect(
    "onert",
    "SPLIT_V",
    "SPLIT_V leaves its outputs unwritten",
    case="SPLIT_V of float32 [1, 2] into one part",
    expected="[1, 2]",
    got="[0, 0]",
    fingerprints="5ed3c9737ec6 65385e1f9d9a 7d7ae23f338e 851ddc6ea5b7",
)
def split_v_writes_nothing() -> Example:
    return single("SPLIT_V", [Fed([1, 2]), ints([2]), ints(0)], num_splits=1)


@defect(
    "onert",
    "QUANTIZE",
    "QUANTIZE from floats clamps as for uint8, whatever the output's type",
    case="QUANTIZE of float32 -5 to int8 at scale 1",
    expected="-5",
    got="0",
    fingerprints="cf04ce8ce33c",
)
def quantize_to_int8() -> Example:
    return single("QUANTIZE", [Fed([-5])], out=Type("int8", 1))


@defect(
    "onert",
    "ARG_MAX",
    "ARG_MAX and ARG_MIN probably read int8 as uint8",
    case="ARG_MAX of int8 [0, -1]",
    expected="0",
    got="1",
    fingerprints="0552d0052dfe 4dcb364f7619 b98d3c65616d",
)
def arg_max_of_int8() -> Example:
    return single("ARG_MAX", [Fed([0, -1], Type("int8", 1)), ints(0)], [], INT32, output_type="int32")


@defect(
    "onert",
    "CONCATENATION",
    "A constant without elements, such as an empty part or list of axes, kills the process",
    case="CONCATENATION of float32[1] and a constant float32[0]",
    expected="The first operand",
    got="SIGSEGV",
    fingerprints="162e8dfa5b53 38fcfb34e23d 441bf552bf1d 7114c8ee9e7a 733571e6a31d 7a7dd90a8c6d 83871ba5f051"
    " 94c084aa9e40 9aed493bb11b abc7d8f0d003 af36481200f3 b5ecf4990f1f cbd519731088 d5efca7195d9"
    " de9fda3ac7c0 ec16be84cc43",
)
def empty_concatenation_operand() -> Example:
    return single("CONCATENATION", [Fed([1]), np.zeros(0, np.float32)])


@defect(
    "onert",
    "GREATER",
    "Comparisons, MAXIMUM, MINIMUM, logic, SELECT_V2, FLOOR_DIV and SLICE take rank 5 but compute only "
    "part of the result",
    case="GREATER of float32[1,2,1,1,1] ones and zeros",
    expected="[True, True]",
    got="[True, False]",
    fingerprints="0752900d4867 107527dc2dd1 1181ca50dba5 11ca6402ea15 12e26d3680c9 21f88e2b49ce 2672f834d657"
    " 2a52db858b6e 308aee25f6f6 369d9bb706d4 3f6fe69e25f0 4ce1f583c2ad 5a190d1665d7 5c0db8d0880a"
    " 7afce74470ce 7cf5a960e408 8561f1cb3b3e 8b0e4f8fa491 96dd7b215b13 9d3ae39e758d b9b9b098284b"
    " c332eeb7344e cc11cf5b33d7 d02693a53c19 d04bc0561119 d4af08583710 d9449474355f db0ac08cbcda"
    " db777cd395a7 df0a6191fafe e42ed624dd18 e5bc9aa0de54 e7127b5d5069 e9f84db4470b ed4953d6dc28"
    " eee47750f5e5 faded29b1a71 d67820cb0baf 675cded768cf",
)
def rank_5_is_cut_short() -> Example:
    return single("GREATER", [Fed(np.ones((1, 2, 1, 1, 1))), Fed(np.zeros((1, 2, 1, 1, 1)))], out=BOOL)


@defect(
    "onert",
    "GATHER",
    "GATHER ignores `batch_dims`",
    case="GATHER of float32[2,2] by indices [2] along axis 1, with `batch_dims` 1",
    expected="Shape [2]",
    got="Shape [2, 2]",
    fingerprints="042867ef1ea6 310a2eca52d5 45211de59b20 5964f25df08f 755b13c67ca6 d597c6c2e334 de6afb250b0d"
    " ffdb807454b0 d489b38ea8de",
)
def gather_ignores_batch_dims() -> Example:
    return single("GATHER", [Fed([[1, 2], [3, 4]]), ints([0, 1])], [2], axis=1, batch_dims=1)


@defect(
    "onert",
    "STRIDED_SLICE",
    "STRIDED_SLICE ignores `ellipsis_mask` and `new_axis_mask`",
    case="x[...] of float32[1]",
    expected="Shape [1]",
    got="Shape [0]",
    fingerprints="63e032c1fac4 db82c470dd47 f3d9434e0f5a",
)
def strided_slice_ignores_masks() -> Example:
    return single("STRIDED_SLICE", [Fed([1]), ints([0]), ints([0]), ints([1])], ellipsis_mask=1)


@defect(
    "onert",
    "TILE",
    "TILE and BROADCAST_TO read int64 sizes as int32",
    case="TILE of float32[1,1] by int64 [1, 1]",
    expected="Shape [1, 1]",
    got="Shape [1, 0]",
    fingerprints="2048fc78eac1 de551340f59c 759852a2aa1f",
)
def tile_by_int64() -> Example:
    return single("TILE", [Fed([[1]]), ints([1, 1], "int64")])


@defect(
    "onert",
    "SUM",
    "Quantised SUM wraps where it should saturate",
    case="SUM of uint8 [200], from scale 1 to 0.5",
    expected="255",
    got="144",
    fingerprints="4890c9c2e573",
)
def quantized_sum_wraps() -> Example:
    return single("SUM", [Fed([200], Type("uint8", 1)), ints([0])], [], Type("uint8", 0.5))


@defect(
    "onert",
    "ONE_HOT",
    "ONE_HOT reads int64 indices as int32",
    case="ONE_HOT of int64 [0, 1], depth 2",
    expected="[[1, 0], [0, 1]]",
    got="[[1, 0], [1, 0]]",
    fingerprints="97bb4c03524d",
)
def one_hot_of_int64() -> Example:
    on, off = np.array(1, np.float32), np.array(0, np.float32)
    return single("ONE_HOT", [Fed([0, 1], INT64), ints(2), on, off], [2, 2], Type(), axis=-1)


@defect(
    "onert",
    "FLOOR_MOD",
    "Integer FLOOR_MOD divides by 0, and the least integer by -1",
    case="FLOOR_MOD of int64 -2^63 and -1",
    expected="0, or an error",
    got="SIGFPE",
    fingerprints="6d3cd9638622",
    values="extreme",
)
def floor_mod_traps() -> Example:
    return single("FLOOR_MOD", [Fed([-(2**63)], INT64), Fed([-1], INT64)])


@defect(
    "onert",
    "DIV",
    "DIV, POW and the layers clamp float results to the largest finite value",
    case="DIV of float32 infinity by 2",
    expected="Infinity",
    got="3.4028235e38",
    fingerprints="2dc5cc09af74 305a02e8ed2e 6e7c0fd19436 7610a2f0589a 8634c84aba1d e7551cf9ce65",
    values="extreme",
)
def infinity_is_clamped() -> Example:
    return single("DIV", [Fed([np.inf]), Fed([2])])


@defect(
    "onert",
    "ADD",
    "Broadcasting takes the larger size, also of 0 and 1",
    case="ADD of float32[0] and float32[1]",
    expected="Shape [0]",
    got="Shape [1]",
)
def empty_sum_has_an_element() -> Example:
    return single("ADD", [Fed([]), Fed([1])])


@defect(
    "onert",
    "WHILE",
    "A WHILE that makes no turn leaves a tensor allocated, and a later run fails",
    case="A loop whose condition is false at once, run again and again",
    expected="Its operands",
    got='"Cannot allocate memory for a tensor. It was already allocated"',
    fingerprints="51a57c25c7f3 5682b0705be1 aee7f72c94a0",
    cases=8,
)
def while_run_again() -> Example:
    return idle_loop(), None


@defect(
    "onert",
    "SPACE_TO_BATCH_ND",
    "A tensor of rank 3 is accepted, and a second block size is probably read from beyond the constant",
    case="float32[1,1,1], block 2, padding 1; on the import path `no-copy`",
    expected="A result or a refusal",
    got="SIGFPE while loading",
    fingerprints="21c70c8dfe1e 85300dfe8d01 94ca57795188",
    paths="copy,no-copy",
)
def space_to_batch_of_rank_3() -> Example:
    return single("SPACE_TO_BATCH_ND", [Fed([[[5]]]), ints([2]), ints([[0, 1]])], [2, 1, 1])


@defect(
    "onert",
    "SELECT",
    "A condition of rank 1 is broadcast along the last axis, where it should choose along the first",
    case="SELECT of float32[2,1] by a bool[2]",
    expected="Shape [2, 1]",
    got="Shape [2, 2]",
    fingerprints="4932c874ed3d e36a9f80b904",
)
def select_by_rows() -> Example:
    return single(
        "SELECT", [Fed([True, False], BOOL), Fed([[1], [2]]), Fed([[3], [4]])], [2, 1], Type("float32")
    )


@defect(
    "onert",
    "IF",
    "The memory of an IF's operand is probably given to another tensor before the IF runs",
    case="-x goes to EXP and to an IF that negates it, beside abs(w) and cos(y) - z; all are 0",
    expected="0 from the IF",
    got="-1",
    fingerprints="c0b7ba677029",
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
