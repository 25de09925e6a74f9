"""Known causes in ExecuTorch."""

from typing import Any

import numpy as np

from ..formats.graph import Array
from ..formats.pte.terms import In
from .entry import Entry, Shows, Standing
from .signatures import turns_nan_into_number
from .symptom import Symptom

_FLOAT_FUNCTIONS: dict[str, Any] = {"fmod": np.fmod, "remainder": np.mod, "pow": np.power, "div": np.divide}


def _pair(s: Symptom) -> list[Array]:
    """Returns the kernel's first two arguments, whether tensors or scalars."""
    arguments = s.option("args", (In(0), In(1)))[:2]
    return [s.values[item.position] if isinstance(item, In) else np.array(item) for item in arguments]


def _scales_wrong_operand(s: Symptom) -> bool | None:
    first, second = s.real(0), s.real(1)
    return s.gives(s.scalars[-1] * first + (second if s.name == "add" else -second))


def _keeps_remainder_in_float32(s: Symptom) -> bool | None:
    dividend, divisor = (value.astype(np.float64) for value in _pair(s))
    rest = np.fmod(dividend, divisor).astype(np.float32)
    is_turned = ((dividend < 0) != (divisor < 0)) & (rest != 0)
    return s.gives(np.where(is_turned, rest + divisor, rest).astype(np.float32))


def _variance_cancels(s: Symptom) -> bool | None:
    """The reported deviation must be off by a rounding of the mean square, and the result must follow it."""
    _, mean, inverse = s.results
    rows, given = s.real().reshape(inverse.size, -1), s.actual(2).astype(np.float64).reshape(-1)
    variance = inverse.astype(np.float64).reshape(-1) ** -2
    rounding = 2.0**-23 * (rows.shape[1] + 2) * (rows**2).mean(axis=1)  # each term may round the same way
    if not np.where(np.isnan(given), variance <= rounding, abs(given**-2 - variance) <= 2 * rounding).all():
        return False
    bias = s.with_operands({0: np.zeros_like(s.values[0])}).results[0].astype(np.float64)
    scaled = (s.results[0] - bias).reshape(rows.shape) * (given * np.sqrt(variance))[:, None]
    predicted = scaled.reshape(bias.shape) + bias
    if (given < 0).any() or (np.isnan(predicted) != np.isnan(s.actual())).any():
        return False
    if (abs(predicted - s.actual()) > 1e-2 * np.maximum(abs(s.actual()), 1)).any():
        return None
    return s.acts_as(s.giving(predicted, mean, s.actual(2)))


def _skips_nan(s: Symptom) -> bool | None:
    """A NaN wins only as the first element of its window, and then keeps the index of that element."""
    x = s.values[0]
    skipped = s.with_operands({0: np.where(np.isnan(x), -np.inf, x).astype(x.dtype)}).results
    first = s.with_operands({0: np.zeros_like(x)}).results[1]
    planes = x.reshape(*x.shape[:-2], -1)
    is_kept = np.isnan(np.take_along_axis(planes, first.reshape(*x.shape[:-2], -1), -1)).reshape(first.shape)
    if (np.isnan(s.actual()) != is_kept).any():
        return False
    return s.acts_as(s.giving(np.where(is_kept, np.nan, skipped[0]), np.where(is_kept, first, skipped[1])))


def _promotes_like_any_other(s: Symptom) -> bool | None:
    if s.fails:
        return s.says(r"Check failed \(.*(common_type|canCast)")
    variant = s.with_operands({at: value.reshape(1) for at, value in enumerate(s.values) if not value.ndim})
    if s.result.dtype != "bool":
        wide = "int64" if "int" in s.result.dtype else "float64"
        variant = variant.with_tensor(s.operator.outputs[0], dtype=wide)
    return s.gives(variant.results[0])


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "executorch-adaptive-pool-in-float32",
        "executorch",
        "The average accumulates in float32, whatever the tensor's type",
        "_adaptive_avg_pool2d|avg_pool2d",
        lambda s: s.dtype == "float64",
        signature=lambda s: s.is_within(1e-5) and (s.name == "avg_pool2d" or s.fits_in("float32")),
        source=(
            "pytorch/executorch: kernels/portable/cpu/op__adaptive_avg_pool2d.cpp, _adaptive_avg_pool2d_out"
        ),
    ),
    Entry(
        "executorch-add-of-promoting-scalar",
        "executorch",
        "The optimised kernel demands that a scalar leaves the tensor's type as it is",
        "add|sub|mul|div",
        lambda s: len(s.operands) == 1 and s.dtype != s.result.dtype,
        Shows.FAILURE,
        signature=lambda s: s.says(r"Check failed \(+(common_type|a_type) == "),
        source=("pytorch/executorch: kernels/optimized/cpu/op_add.cpp, opt_add_scalar_out"),
    ),
    Entry(
        "executorch-add-scales-wrong-operand",
        "executorch",
        "A first operand of one element is swapped with the second, so `alpha` scales the wrong one",
        "add|sub",
        lambda s: s.values[0].size == 1 and len(s.operands) > 1 and s.scalars[-1] != 1,
        signature=_scales_wrong_operand,
        source=("pytorch/executorch: kernels/optimized/cpu/op_add.cpp, opt_add_out"),
    ),
    Entry(
        "executorch-bilinear-weights-in-float32",
        "executorch",
        "The scales and weights are float32, for a float64 tensor too",
        "upsample_bilinear2d",
        lambda s: s.dtype == "float64",
        signature=lambda s: s.is_within(2**-21 * max(s.values[0].shape[-2:])),
        source=(
            "pytorch/executorch: kernels/portable/cpu/op_upsample_bilinear2d.cpp, "
            "upsample_bilinear2d_kernel_impl_nchw"
        ),
    ),
    Entry(
        "executorch-cumsum-without-dimensions",
        "executorch",
        "The check of the axis rejects every axis of a tensor without dimensions",
        "cumsum",
        lambda s: s.rank == 0,
        Shows.FAILURE,
        signature=lambda s: s.says("Dimension should be between 0 and -1"),
        source=("pytorch/executorch: kernels/portable/cpu/util/kernel_ops_util.cpp, check_cumsum_args"),
    ),
    Entry(
        "executorch-delegated-exp-of-nan",
        "executorch",
        "XNNPACK's exponential and logarithm turn NaN into a number",
        "XNNExp|XNNLog",
        lambda s: np.isnan(s.where_wrong()),
        signature=turns_nan_into_number,
        same_as=("litert-exp-of-nan"),
    ),
    Entry(
        "executorch-division-of-least-integer",
        "executorch",
        "Integer division has no guard against overflow; `div` and `remainder` likewise",
        "floor_divide|div|remainder|fmod|floordiv|mod",
        lambda s: s.is_integer and s.values[0].min() <= -(2**31),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGFPE"),
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, floor_divide"),
    ),
    Entry(
        "executorch-float16-root-of-negative-zero",
        "executorch",
        "XNNPACK's float16 root takes -0 for a negative number",
        "XNNSquareRoot",
        lambda s: s.dtype == "float16" and (s.where_wrong() == 0),
        signature=lambda s: np.isnan(s.got),
    ),
    Entry(
        "executorch-fmod-by-unconverted-scalar",
        "executorch",
        "A scalar divisor goes straight to float64, where PyTorch first wraps it into the tensor's"
        " integer type",
        "fmod|remainder",
        lambda s: s.dtype == "uint8" and s.scalars[0] < 0,
        signature=lambda s: s.gives(
            _FLOAT_FUNCTIONS[s.name](s.values[0].astype(np.float64), s.scalars[0]).astype(np.int64)
        ),
        source=("pytorch/executorch: kernels/portable/cpu/op_fmod.cpp, fmod_Scalar_out"),
    ),
    Entry(
        "executorch-group-norm-cancellation",
        "executorch",
        "The variance is the mean square less the squared mean, from float32 sums, and can come out negative",
        "native_group_norm|native_layer_norm",
        lambda s: np.isnan(s.got) | (s.wrong_outputs == [2]) | (s.real().std() < abs(s.real().mean()) / 30),
        signature=_variance_cancels,
        source=("pytorch/executorch: kernels/portable/cpu/op_native_group_norm.cpp, group_norm"),
    ),
    Entry(
        "executorch-int64-through-float64",
        "executorch",
        "`fmod`, `pow` and truncating `div` take int64 through float64",
        "fmod|pow|div|remainder",
        lambda s: s.result.dtype == "int64" and max(s.largest, abs(s.wanted).min()) >= 2**53,
        signature=lambda s: s.gives(
            _FLOAT_FUNCTIONS[s.name](*(value.astype(np.float64) for value in _pair(s)))
        ),
        source=("pytorch/executorch: kernels/portable/cpu/op_fmod.cpp, fmod_Tensor_out"),
    ),
    Entry(
        "executorch-integers-rounded-as-floats",
        "executorch",
        "`floor`, `ceil` and `trunc` take integers through float32",
        "floor|ceil|trunc|round",
        lambda s: s.is_integer,
        signature=lambda s: s.gives(s.values[0].astype(np.float32)),
        source=(
            "pytorch/executorch: kernels/portable/cpu/pattern/unary_ufunc_realhbf16.cpp, "
            "unary_ufunc_realhbf16"
        ),
    ),
    Entry(
        "executorch-max-pool-drops-nan",
        "executorch",
        "A value replaces the maximum only if it is greater, which a NaN never is",
        "max_pool2d.*",
        lambda s: s.has_nan,
        signature=_skips_nan,
        source=(
            "pytorch/executorch: kernels/portable/cpu/op_max_pool2d_with_indices.cpp, "
            "max_pool2d_with_indices_out"
        ),
    ),
    Entry(
        "executorch-method-overwrites-state",
        "executorch",
        "The Python `Runtime` gives all methods of a program the same arenas",
        ".*",
        lambda s: s.violation.kind == "method-check" and len(s.graph.entries) > 1,
        signature=lambda s: (
            "overwrites the state" in s.violation.detail and "when it runs alone" in s.violation.detail
        ),
        source=("pytorch/executorch: extension/pybindings/pybindings.cpp, PyProgram::PyProgram"),
    ),
    Entry(
        "executorch-mixed-comparison-in-float32",
        "executorch",
        "A comparison of float64 with another type is made in float32",
        "eq|ne|lt|le|gt|ge",
        lambda s: "float64" in s.dtypes and len(s.dtypes) > 2,
        signature=lambda s: s.acts_as(
            s.with_operands({at: s.values[at].astype(np.float32) for at in (0, 1)})
        ),
        source=("pytorch/executorch: kernels/portable/cpu/pattern/comparison_op.h, comparison_tensor_out"),
    ),
    Entry(
        "executorch-promotion-by-dimensionless-operand",
        "executorch",
        "An operand without dimensions promotes like any other; `where` then rejects its output's type",
        "minimum|maximum|where|add|sub|mul|div|remainder|fmod|floor_divide|pow|clamp|bitwise_.*|eq|ne|lt|le|gt|ge",
        lambda s: (
            not s.says("SIG")
            and any(
                not item.shape and item.dtype not in ("bool", other.dtype)
                for item in s.operands
                for other in s.operands
                if other.shape and other.dtype != "bool"
            )
        ),
        Shows.VALUES | Shows.FAILURE,
        signature=_promotes_like_any_other,
        source=("pytorch/executorch: kernels/portable/cpu/op_minimum.cpp, minimum_out"),
    ),
    Entry(
        "executorch-quantize-aborts-on-bfloat16",
        "executorch",
        "The quantised kernels assert, instead of returning an error, on a type that they lack",
        "(de)?quantize_per_.*|choose_qparams.*",
        lambda s: "bfloat16" in s.dtypes,
        Shows.FAILURE,
        signature=lambda s: s.says(r"Unhandled \w+ dtype"),
        source=("pytorch/executorch: kernels/quantized/cpu/op_quantize.cpp, quantize_per_tensor_out"),
    ),
    Entry(
        "executorch-remainder-in-float32",
        "executorch",
        "A float64 remainder is kept in a float32 variable",
        "remainder",
        lambda s: s.result.dtype == "float64",
        signature=_keeps_remainder_in_float32,
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, remainder_override"),
    ),
    Entry(
        "executorch-remainder-sign",
        "executorch",
        "An integer remainder takes the dividend's sign, as in C, and not the divisor's",
        "remainder|mod",
        lambda s: "int" in s.result.dtype,
        signature=lambda s: s.gives(np.fmod(*_pair(s))),
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, remainder_override"),
    ),
    Entry(
        "executorch-roll-without-axes",
        "executorch",
        "The check wants an axis for each shift, although none means the flattened tensor",
        "roll",
        lambda s: not s.option("args")[2].items,
        Shows.FAILURE,
        signature=lambda s: s.says(r"shifts.size\(\) == dims.size\(\)"),
        standing=Standing.UNUSUAL,
        source=("pytorch/executorch: kernels/portable/cpu/op_roll.cpp, check_roll_args"),
    ),
    Entry(
        "executorch-sum-in-float32",
        "executorch",
        "The optimised sum over any one axis accumulates in float32, for integers and float64 too",
        "sum|mean",
        lambda s: s.result.dtype in ("int32", "int64", "float64"),
        signature=lambda s: s.is_within(1e-5) and (s.name == "mean" or s.fits_in("float32")),
        source=("pytorch/executorch: kernels/optimized/cpu/op_sum.cpp, sum_innermost"),
    ),
    Entry(
        "executorch-sum-without-dimensions",
        "executorch",
        "The optimised kernel asks a tensor without dimensions for the size of its axis, which asserts",
        "sum",
        lambda s: s.rank == 0,
        Shows.FAILURE,
        signature=lambda s: s.says("Dimension out of range"),
        source=("pytorch/executorch: kernels/optimized/cpu/op_sum.cpp, opt_sum_dim_out"),
    ),
)
