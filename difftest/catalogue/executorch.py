"""Known causes in ExecuTorch."""

import numpy as np

from .entry import Entry, Shows, Standing

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "executorch-adaptive-pool-in-float32",
        "executorch",
        "The average accumulates in float32, whatever the tensor's type",
        "_adaptive_avg_pool2d|avg_pool2d",
        lambda s: s.dtype == "float64" and s.is_within(1e-5),
        source=(
            "pytorch/executorch: kernels/portable/cpu/op__adaptive_avg_pool2d.cpp, _adaptive_avg_pool2d_out"
        ),
    ),
    Entry(
        "executorch-add-of-promoting-scalar",
        "executorch",
        "The optimised kernel demands that a scalar leaves the tensor's type as it is",
        "add|sub|mul|div",
        lambda s: len(s.operands) == 1 and s.dtype != s.result.dtype and s.says("0x12"),
        Shows.FAILURE,
        source=("pytorch/executorch: kernels/optimized/cpu/op_add.cpp, opt_add_scalar_out"),
    ),
    Entry(
        "executorch-add-scales-wrong-operand",
        "executorch",
        "A first operand of one element is swapped with the second, so `alpha` scales the wrong one",
        "add|sub",
        lambda s: s.values[0].size == 1 and len(s.operands) > 1 and s.scalars[-1] != 1,
        source=("pytorch/executorch: kernels/optimized/cpu/op_add.cpp, opt_add_out"),
    ),
    Entry(
        "executorch-bilinear-weights-in-float32",
        "executorch",
        "The scales and weights are float32, for a float64 tensor too",
        "upsample_bilinear2d",
        lambda s: s.dtype == "float64" and s.is_within(1e-4),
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
        lambda s: s.rank == 0 and s.says("0x12"),
        Shows.FAILURE,
        source=("pytorch/executorch: kernels/portable/cpu/util/kernel_ops_util.cpp, check_cumsum_args"),
    ),
    Entry(
        "executorch-delegated-exp-of-nan",
        "executorch",
        "XNNPACK's exponential and logarithm turn NaN into a number",
        "XNNExp|XNNLog",
        lambda s: np.isnan(s.where_wrong()),
        same_as=("litert-exp-of-nan"),
    ),
    Entry(
        "executorch-division-of-least-integer",
        "executorch",
        "Integer division has no guard against overflow; `div` and `remainder` likewise",
        "floor_divide|div|remainder|fmod|floordiv|mod",
        lambda s: s.says("SIGFPE") and s.is_integer and s.values[0].min() <= -(2**31),
        Shows.FAILURE,
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, floor_divide"),
    ),
    Entry(
        "executorch-float16-root-of-negative-zero",
        "executorch",
        "XNNPACK's float16 root takes -0 for a negative number",
        "XNNSquareRoot",
        lambda s: s.dtype == "float16" and (s.where_wrong() == 0),
    ),
    Entry(
        "executorch-fmod-by-unconverted-scalar",
        "executorch",
        "A scalar divisor goes straight to float64, where PyTorch first wraps it into the tensor's"
        " integer type",
        "fmod|remainder",
        lambda s: s.dtype == "uint8" and s.scalars[0] < 0,
        source=("pytorch/executorch: kernels/portable/cpu/op_fmod.cpp, fmod_Scalar_out"),
    ),
    Entry(
        "executorch-group-norm-cancellation",
        "executorch",
        "The variance is the mean square less the squared mean, from float32 sums, and can come out negative",
        "native_group_norm|native_layer_norm",
        lambda s: np.isnan(s.got) | (s.wrong_outputs == [2]) | (s.real().std() < abs(s.real().mean()) / 30),
        source=("pytorch/executorch: kernels/portable/cpu/op_native_group_norm.cpp, group_norm"),
    ),
    Entry(
        "executorch-int64-through-float64",
        "executorch",
        "`fmod`, `pow` and truncating `div` take int64 through float64",
        "fmod|pow|div|remainder",
        lambda s: s.result.dtype == "int64" and max(s.largest, abs(s.wanted).min()) >= 2**53,
        source=("pytorch/executorch: kernels/portable/cpu/op_fmod.cpp, fmod_Tensor_out"),
    ),
    Entry(
        "executorch-integers-rounded-as-floats",
        "executorch",
        "`floor`, `ceil` and `trunc` take integers through float32",
        "floor|ceil|trunc|round",
        lambda s: s.is_integer and (abs(s.wanted) >= 2**24),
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
        lambda s: (
            s.violation.kind == "method-check"
            and "when it runs alone" in s.violation.detail
            and len(s.graph.entries) > 1
        ),
        source=("pytorch/executorch: extension/pybindings/pybindings.cpp, PyProgram::PyProgram"),
    ),
    Entry(
        "executorch-mixed-comparison-in-float32",
        "executorch",
        "A comparison of float64 with another type is made in float32",
        "eq|ne|lt|le|gt|ge",
        lambda s: (
            "float64" in s.dtypes
            and len(s.dtypes) > 2
            and np.isclose(s.where_wrong(0), s.where_wrong(1), 1e-6, 1e-37)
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
        source=("pytorch/executorch: kernels/portable/cpu/op_minimum.cpp, minimum_out"),
    ),
    Entry(
        "executorch-quantize-aborts-on-bfloat16",
        "executorch",
        "The quantised kernels assert, instead of returning an error, on a type that they lack",
        "(de)?quantize_per_.*|choose_qparams.*",
        lambda s: "bfloat16" in s.dtypes and s.says("SIGABRT"),
        Shows.FAILURE,
        source=("pytorch/executorch: kernels/quantized/cpu/op_quantize.cpp, quantize_per_tensor_out"),
    ),
    Entry(
        "executorch-remainder-in-float32",
        "executorch",
        "A float64 remainder is kept in a float32 variable",
        "remainder",
        lambda s: s.result.dtype == "float64" and (s.got == s.got.astype(np.float32)),
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, remainder_override"),
    ),
    Entry(
        "executorch-remainder-sign",
        "executorch",
        "An integer remainder takes the dividend's sign, as in C, and not the divisor's",
        "remainder|mod",
        lambda s: "int" in s.result.dtype and (s.got * s.wanted < 0),
        source=("pytorch/executorch: kernels/portable/cpu/util/math_util.h, remainder_override"),
    ),
    Entry(
        "executorch-roll-without-axes",
        "executorch",
        "The check wants an axis for each shift, although none means the flattened tensor",
        "roll",
        lambda s: not s.option("args")[2].items and s.says("0x12"),
        Shows.FAILURE,
        standing=Standing.UNUSUAL,
        source=("pytorch/executorch: kernels/portable/cpu/op_roll.cpp, check_roll_args"),
    ),
    Entry(
        "executorch-sum-in-float32",
        "executorch",
        "The optimised sum over any one axis accumulates in float32, for integers and float64 too",
        "sum|mean",
        lambda s: s.result.dtype in ("int32", "int64", "float64") and s.is_within(1e-5),
        source=("pytorch/executorch: kernels/optimized/cpu/op_sum.cpp, sum_innermost"),
    ),
    Entry(
        "executorch-sum-without-dimensions",
        "executorch",
        "The optimised kernel asks a tensor without dimensions for the size of its axis, which asserts",
        "sum",
        lambda s: s.rank == 0 and s.says("SIGABRT"),
        Shows.FAILURE,
        source=("pytorch/executorch: kernels/optimized/cpu/op_sum.cpp, opt_sum_dim_out"),
    ),
)
