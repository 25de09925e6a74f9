"""ExecuTorch: layers, reductions, movement and the runtime itself."""

from __future__ import annotations

import math

from difftest.build import ProgramBuilder

from . import Example, defect
from ._programs import call, tensor


@defect(
    "executorch",
    "aten::native_group_norm",
    "The variance is probably the mean square less the squared mean, in float32, and can come out negative",
    case="float32 [[10000, 10001]] as one group",
    expected="[[-0.99998, 0.99998]]",
    got="[[nan, nan]]",
    fingerprints="33f8b6730eca b946b375475e",
)
def group_norm_cancellation() -> Example:
    arguments = [tensor([[10000, 10001]]), None, None, 1, 2, 1, 1, 1e-5]
    return call("native_group_norm.out", arguments, ([1, 2], "float32"), *[([1, 1], "float32")] * 2)


@defect(
    "executorch",
    "aten::max_pool2d_with_indices",
    "A NaN is probably compared like any number, and so loses",
    case="A window over float32 [1, nan]",
    expected="nan",
    got="1",
    fingerprints="32b14032ba6e 1e13cfaf2afa 9b23e158b79d 680788cf7990",
    values="extreme",
)
def max_pool_drops_nan() -> Example:
    arguments = [tensor([[[1, math.nan]]]), [1, 2], [1, 1], [0, 0], [1, 1], False]
    return call("max_pool2d_with_indices.out", arguments, ([1, 1, 1], "float32"), ([1, 1, 1], "int64"))


@defect(
    "executorch",
    "aten::sum",
    "A sum over the last axis probably accumulates in float32, for integers and float64 too",
    case="The sum of int64 [16777216, 1]",
    expected="16777217",
    got="16777216",
    fingerprints="13609b3406af e530962df8d7",
)
def sum_in_float32() -> Example:
    return call("sum.IntList_out", [tensor([2**24, 1], "int64"), [0], False, None], ([], "int64"))


@defect(
    "executorch",
    "aten::sum",
    "The kernel asks a tensor without dimensions for the size of its axis, which asserts",
    case="The sum of the float32 tensor 1, which has no dimensions, over axis 0",
    expected="1",
    got="SIGABRT",
    fingerprints="40b460093cd7 d03c73043d3f 76177c538c3e",
)
def sum_without_dimensions() -> Example:
    return call("sum.IntList_out", [tensor(1), [0], False, None])


@defect(
    "executorch",
    "aten::cumsum",
    "The check of the axis rejects every axis of a tensor without dimensions",
    case="cumsum of the float32 tensor 1, which has no dimensions, along axis 0",
    expected="1",
    got="Error 0x12 when it runs",
    fingerprints="095dd040cc54 0df910ba2056 64c47fbee2bf 7520062cdb8e 884010e25889 95bc8ab99ffe 9ffce68bcdfa"
    " bfa77d5e9f59 c78a0a41dc3c d148a2c87f42 d20104206a62 80914d1590dc da8c51a0bd66",
)
def cumsum_without_dimensions() -> Example:
    return call("cumsum.out", [tensor(1), 0, None])


@defect(
    "executorch",
    "aten::_adaptive_avg_pool2d",
    "A float64 average probably accumulates in float32",
    case="The average of float64 [0.2]",
    expected="0.2",
    got="0.200000003",
    fingerprints="98435231aae0",
)
def adaptive_pool_in_float32() -> Example:
    return call("_adaptive_avg_pool2d.out", [tensor([[[0.2]]], "float64"), [1, 1]])


@defect(
    "executorch",
    "aten::upsample_bilinear2d",
    "The weights for float64 are probably computed in float32",
    case="float64 [0, 3] to a width of 4, with aligned corners",
    expected="[0, 1, 2, 3]",
    got="[0, 1.00000003, 2.00000006, 3]",
    fingerprints="7d0bb44e750f",
)
def bilinear_weights_in_float32() -> Example:
    arguments = [tensor([[[[0, 3]]]], "float64"), [1, 4], True, None]
    return call("upsample_bilinear2d.vec_out", arguments, ([1, 1, 1, 4], "float64"))


@defect(
    "executorch",
    "aten::roll",
    "The check wants an axis for each shift, although none means the flattened tensor",
    case="float32 [1, 2] rolled by 1, with no axis",
    expected="[2, 1]",
    got="Error 0x12 when it runs",
    fingerprints="1c203c932696 3a028587c0c3 494253ed5e73 4afcd624c65d 7c4702a3607d 8c67298ca44d 927a97a2d83f"
    " b80c40453dc0 db677b4be8f4 eb704f8fda91",
)
def roll_without_axes() -> Example:
    return call("roll.out", [tensor([1, 2]), [1], []])


@defect(
    "executorch",
    None,
    "The Python `Runtime` probably gives all methods of a program the same arenas",
    case="One method keeps a running sum; another, which negates its input, is called in between",
    expected="The sum is kept",
    got="It is overwritten",
    fingerprints="d01f7c45f353",
)
def method_overwrites_state() -> Example:
    program = ProgramBuilder()
    state = program.constant(tensor([0] * 4), variable=True)
    total = program.op("aten::add.out", [state, program.input([4]), 1])
    program.call("aten::copy_", [state, total, False], [state])
    program.output(total)
    other = program.method("other")
    other.output(other.op("aten::neg.out", [other.input([16])]))
    return program, None
