"""ExecuTorch: element-wise operators."""

from __future__ import annotations

from . import Example, defect
from ._programs import call, tensor


@defect(
    "executorch",
    "aten::add",
    "A first operand of one element is probably swapped with the second, so `alpha` scales the wrong one",
    case="float32 [1] + [10, 20] with alpha 2",
    expected="[21, 41]",
    got="[12, 22]",
    fingerprints="4bdc0edc2796 72342c1bff54 9d96e2525982 d5d5d549112e 87820258b58a bcd9845fa278 42943f11640b"
    " 53fc84b579a0 74f4e300c216",
)
def add_scales_wrong_operand() -> Example:
    return call("add.out", [tensor([1]), tensor([10, 20]), 2], ([2], "float32"))


@defect(
    "executorch",
    "aten::add",
    "The optimised kernel demands that a scalar leaves the tensor's type as it is",
    case="int32 [1] + the scalar 0.5",
    expected="float32 [1.5]",
    got="Error 0x12 when it runs",
    fingerprints="7612076872b0 905a767d3eee 92692c99275c e8dfe9202d30",
)
def add_of_promoting_scalar() -> Example:
    return call("add.Scalar_out", [tensor([1], "int32"), 0.5, 1], ([1], "float32"))


@defect(
    "executorch",
    "aten::remainder",
    "An integer remainder takes the dividend's sign, as in C, and not the divisor's",
    case="int32 -1 % 2",
    expected="1",
    got="-1",
    fingerprints="269d24468457 4a632dbe328f 77b1fd365f7a bb3e92957b3a bd72d3a14baf f8b24f9c8e51 407f8fe34217"
    " 8f3b3a1aa618",
)
def remainder_sign() -> Example:
    return call("remainder.Tensor_out", [tensor([-1], "int32"), tensor([2], "int32")])


@defect(
    "executorch",
    "aten::remainder",
    "A float64 remainder is probably computed in float32",
    case="float64 1 % 0.1",
    expected="0.09999999999999995",
    got="0.10000000149011612",
    fingerprints="83e230d1bfa3 a59038c945b3 d2e87901b6ef 1b2a771d04bc 297a41c46f1d",
)
def remainder_in_float32() -> Example:
    return call("remainder.Tensor_out", [tensor([1], "float64"), tensor([0.1], "float64")])


@defect(
    "executorch",
    "aten::floor_divide",
    "Integer division probably has no guard against overflow; `div` and `remainder` likewise",
    case="int32 -2147483648 // -1",
    expected="Any value, or a clean error",
    got="SIGFPE",
    fingerprints="c2b753828f79 92eaea416a7a 5919d37a9063 69de978e92a8",
    values="extreme",
)
def division_of_least_integer() -> Example:
    return call("floor_divide.out", [tensor([-(2**31)], "int32"), tensor([-1], "int32")])


@defect(
    "executorch",
    "aten::floor",
    "`floor`, `ceil` and `trunc` probably take integers through a float",
    case="floor of int32 16777217",
    expected="16777217",
    got="16777216",
    fingerprints="3eb37a0ffa8c 99bb07a4825b 80cf13167e46 2959a0ef4a9b 3e57cee953dd 22e9ee4da61c",
)
def integers_rounded_as_floats() -> Example:
    return call("floor.out", [tensor([2**24 + 1], "int32")])


@defect(
    "executorch",
    "aten::fmod",
    "`fmod`, `pow` and truncating `div` probably take int64 through float64",
    case="fmod of int64 2^53 + 1 by 2",
    expected="1",
    got="0",
    fingerprints="7556da03b222 0e59acb43111 509465b178d6",
)
def int64_through_float64() -> Example:
    return call("fmod.Tensor_out", [tensor([2**53 + 1], "int64"), tensor([2], "int64")])


@defect(
    "executorch",
    "aten::minimum",
    "An operand without dimensions probably promotes like any other; `where` then rejects its output's type",
    case="minimum of uint8 [100] and the int8 tensor -1, which has no dimensions",
    expected="[100]",
    got="[255]",
    fingerprints="02a4d22fa2ae 1d85d73165a0 217955dd4127 55111198949a 82b898bd059b fdc771210430 35219e2485cc"
    " 330dab01d450 281d46e5bc9b b72764917b52 c287250ef661 e81586d61d90",
)
def promotion_by_dimensionless_operand() -> Example:
    return call("minimum.out", [tensor([100], "uint8"), tensor(-1, "int8")])


@defect(
    "executorch",
    "aten::fmod",
    "A scalar divisor is probably not converted to the tensor's type",
    case="fmod of uint8 [3] by the scalar -3",
    expected="[3]",
    got="[0]",
    fingerprints="cf973806b2b2",
)
def fmod_by_unconverted_scalar() -> Example:
    return call("fmod.Scalar_out", [tensor([3], "uint8"), -3])


@defect(
    "executorch",
    "quantized_decomposed::quantize_per_tensor",
    "The quantised kernels assert, instead of returning an error, on a type that they lack",
    case="quantize_per_tensor of bfloat16 [1] to int8, with scale 0.5",
    expected="[2], or a clean refusal",
    got="SIGABRT",
    fingerprints="04c52dec5423 096c7035b1f3 2169c8c5b588 316e08e59e8d 31b40f723b9b 3430de322a63 5eb4d28df96b"
    " 68095d457fdc 80d40b8b194e 8aa1e315f963 92bfe6148062 a4c4d74aced0 da001a7ea885 0bdcf4481e3e"
    " 18fb20e84eb6",
)
def quantize_aborts_on_bfloat16() -> Example:
    arguments = [tensor([1], "bfloat16"), 0.5, 0, -128, 127, 1]
    return call("quantized_decomposed::quantize_per_tensor.out", arguments, ([1], "int8"))


@defect(
    "executorch",
    "aten::eq",
    "A comparison of float64 with another type is probably made in float32",
    case="float64 [1 + 2^-40] == float32 [1]",
    expected="False",
    got="True",
    fingerprints="3babc5561fcf a05bac4e8806 bd95662abf60 70305b794a3e",
)
def mixed_comparison_in_float32() -> Example:
    return call("eq.Tensor_out", [tensor([1 + 2**-40], "float64"), tensor([1])], ([1], "bool"))
