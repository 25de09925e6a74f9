"""ExecuTorch: layers, reductions, movement and the runtime itself."""

from __future__ import annotations

import math

from difftest.build import ProgramBuilder

from . import Example, example
from ._programs import call, tensor


@example(
    "executorch",
    "aten::native_group_norm",
    case="float32 [[10000, 10001]] as one group",
    expected="[[-0.99998, 0.99998]]",
    got="[[nan, nan]]",
)
def group_norm_cancellation() -> Example:
    arguments = [tensor([[10000, 10001]]), None, None, 1, 2, 1, 1, 1e-5]
    return call("native_group_norm.out", arguments, ([1, 2], "float32"), *[([1, 1], "float32")] * 2)


@example(
    "executorch",
    "aten::max_pool2d_with_indices",
    case="A window over float32 [1, nan]",
    expected="nan",
    got="1",
    values="extreme",
)
def max_pool_drops_nan() -> Example:
    arguments = [tensor([[[1, math.nan]]]), [1, 2], [1, 1], [0, 0], [1, 1], False]
    return call("max_pool2d_with_indices.out", arguments, ([1, 1, 1], "float32"), ([1, 1, 1], "int64"))


@example(
    "executorch", "aten::sum", case="The sum of int64 [16777216, 1]", expected="16777217", got="16777216"
)
def sum_in_float32() -> Example:
    return call("sum.IntList_out", [tensor([2**24, 1], "int64"), [0], False, None], ([], "int64"))


@example(
    "executorch",
    "aten::sum",
    case="The sum of the float32 tensor 1, which has no dimensions, over axis 0",
    expected="1",
    got="SIGABRT",
)
def sum_without_dimensions() -> Example:
    return call("sum.IntList_out", [tensor(1), [0], False, None])


@example(
    "executorch",
    "aten::cumsum",
    case="cumsum of the float32 tensor 1, which has no dimensions, along axis 0",
    expected="1",
    got="Error 0x12 when it runs",
)
def cumsum_without_dimensions() -> Example:
    return call("cumsum.out", [tensor(1), 0, None])


@example(
    "executorch",
    "aten::_adaptive_avg_pool2d",
    case="The average of float64 [0.2]",
    expected="0.2",
    got="0.200000003",
)
def adaptive_pool_in_float32() -> Example:
    return call("_adaptive_avg_pool2d.out", [tensor([[[0.2]]], "float64"), [1, 1]])


@example(
    "executorch",
    "aten::upsample_bilinear2d",
    case="float64 [0, 3] to a width of 4, with aligned corners",
    expected="[0, 1, 2, 3]",
    got="[0, 1.00000003, 2.00000006, 3]",
)
def bilinear_weights_in_float32() -> Example:
    arguments = [tensor([[[[0, 3]]]], "float64"), [1, 4], True, None]
    return call("upsample_bilinear2d.vec_out", arguments, ([1, 1, 1, 4], "float64"))


@example(
    "executorch",
    "aten::roll",
    case="float32 [1, 2] rolled by 1, with no axis",
    expected="[2, 1]",
    got="Error 0x12 when it runs",
)
def roll_without_axes() -> Example:
    return call("roll.out", [tensor([1, 2]), [1], []])


@example(
    "executorch",
    None,
    case="One method keeps a running sum; another, which negates its input, is called in between",
    expected="The sum is kept",
    got="It is overwritten",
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
