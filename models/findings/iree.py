"""IREE."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example
from ._onnx import floats, single


@example("iree", "Asinh", case="Asinh of -10000", expected="-9.9", got="-inf")
def asinh_cancels() -> Example:
    return single("Asinh", [-10000])


@example(
    "iree",
    "DepthToSpace",
    case="0 to 7 in the shape [1, 4, 1, 2], block 2",
    expected="[[0, 2, 1, 3], [4, 6, 5, 7]]",
    got="Another order",
)
def depth_to_space_crd() -> Example:
    return single("DepthToSpace", np.arange(8).reshape(1, 4, 1, 2), blocksize=2, mode="CRD")


@example("iree", "CumSum", case="Exclusive CumSum of [1, 1e9]", expected="[0, 1]", got="[0, 0]")
def exclusive_cumsum_cancels() -> Example:
    return single("CumSum", [1, 1e9], 0, exclusive=1)


@example("iree", "com.microsoft.FusedMatMul", case="[[3]] by [[2]], alpha 0.5", expected="[[3]]", got="[[6]]")
def fused_matmul_ignores_alpha() -> Example:
    model = OnnxBuilder()
    model.output(
        model.op("com.microsoft.FusedMatMul", [model.input([1, 1]), floats([[2]])], [1, 1], alpha=0.5)
    )
    return model, [[[3.0]]]


@example("iree", "Atan", case="Atan of 0.6315", expected="0.5632598", got="0.5632584")
def atan_is_coarse() -> Example:
    return single("Atan", [0.6315])


@example("iree", "Det", case="Det of [[0, 1], [-1, 0]]", expected="1", got="NaN")
def det_does_not_pivot() -> Example:
    return single("Det", [[0, 1], [-1, 0]])


@example("iree", "Asinh", case="Asinh of float16 700", expected="7.246", got="inf")
def float16_asinh_overflows() -> Example:
    return single("Asinh", [700], dtype="float16")


@example("iree", "ReduceLogSumExp", case="ReduceLogSumExp of [800]", expected="800", got="inf")
def log_sum_exp_overflows() -> Example:
    return single("ReduceLogSumExp", [800])


@example("iree", "LpNormalization", case="LpNormalization of [0]", expected="0", got="NaN")
def lp_normalization_of_zeros() -> Example:
    return single("LpNormalization", [0], axis=0)


@example("iree", "Softplus", case="Softplus of float64 26", expected="26 + 5e-12", got="26")
def softplus_has_a_threshold() -> Example:
    return single("Softplus", [26], dtype="float64")


@example("iree", "Div", case="uint8 155 divided by 6", expected="25", got="240")
def uint8_is_signed() -> Example:
    return single("Div", [155], np.array([6], np.uint8), dtype="uint8")
