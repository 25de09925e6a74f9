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
