"""ExecuTorch: element-wise operators."""

from __future__ import annotations

from . import Example, example
from ._programs import call, tensor


@example(
    "executorch", "aten::add", case="float32 [1] + [10, 20] with alpha 2", expected="[21, 41]", got="[12, 22]"
)
def add_scales_wrong_operand() -> Example:
    return call("add.out", [tensor([1]), tensor([10, 20]), 2], ([2], "float32"))


@example(
    "executorch",
    "aten::add",
    case="int32 [1] + the scalar 0.5",
    expected="float32 [1.5]",
    got="Error 0x12 when it runs",
)
def add_of_promoting_scalar() -> Example:
    return call("add.Scalar_out", [tensor([1], "int32"), 0.5, 1], ([1], "float32"))


@example("executorch", "aten::remainder", case="int32 -1 % 2", expected="1", got="-1")
def remainder_sign() -> Example:
    return call("remainder.Tensor_out", [tensor([-1], "int32"), tensor([2], "int32")])


@example(
    "executorch",
    "aten::remainder",
    case="float64 1 % 0.1",
    expected="0.09999999999999995",
    got="0.10000000149011612",
)
def remainder_in_float32() -> Example:
    return call("remainder.Tensor_out", [tensor([1], "float64"), tensor([0.1], "float64")])


@example(
    "executorch",
    "aten::floor_divide",
    case="int32 -2147483648 // -1",
    expected="Any value, or a clean error",
    got="SIGFPE",
    values="extreme",
)
def division_of_least_integer() -> Example:
    return call("floor_divide.out", [tensor([-(2**31)], "int32"), tensor([-1], "int32")])


@example("executorch", "aten::floor", case="floor of int32 16777217", expected="16777217", got="16777216")
def integers_rounded_as_floats() -> Example:
    return call("floor.out", [tensor([2**24 + 1], "int32")])


@example("executorch", "aten::fmod", case="fmod of int64 2^53 + 1 by 2", expected="1", got="0")
def int64_through_float64() -> Example:
    return call("fmod.Tensor_out", [tensor([2**53 + 1], "int64"), tensor([2], "int64")])


@example(
    "executorch",
    "aten::minimum",
    case="minimum of uint8 [100] and the int8 tensor -1, which has no dimensions",
    expected="[100]",
    got="[255]",
)
def promotion_by_dimensionless_operand() -> Example:
    return call("minimum.out", [tensor([100], "uint8"), tensor(-1, "int8")])


@example("executorch", "aten::fmod", case="fmod of uint8 [3] by the scalar -3", expected="[3]", got="[0]")
def fmod_by_unconverted_scalar() -> Example:
    return call("fmod.Scalar_out", [tensor([3], "uint8"), -3])


@example(
    "executorch",
    "quantized_decomposed::quantize_per_tensor",
    case="quantize_per_tensor of bfloat16 [1] to int8, with scale 0.5",
    expected="[2], or a clean refusal",
    got="SIGABRT",
)
def quantize_aborts_on_bfloat16() -> Example:
    arguments = [tensor([1], "bfloat16"), 0.5, 0, -128, 127, 1]
    return call("quantized_decomposed::quantize_per_tensor.out", arguments, ([1], "int8"))


@example("executorch", "aten::eq", case="float64 [1 + 2^-40] == float32 [1]", expected="False", got="True")
def mixed_comparison_in_float32() -> Example:
    return call("eq.Tensor_out", [tensor([1 + 2**-40], "float64"), tensor([1])], ([1], "bool"))
