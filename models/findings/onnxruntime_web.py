"""ONNX Runtime Web."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example


@example(
    "onnxruntime-web",
    "AveragePool",
    case="Pad of float32 [1] by one before, then AveragePool with window 1",
    expected="[0, 1]",
    got="The error `Pad should be smaller than kernel`",
)
def pad_fused_past_window() -> Example:
    model = OnnxBuilder()
    padded = model.op("Pad", [model.input([1, 1, 1]), np.array([0, 0, 1, 0, 0, 0])], [1, 1, 2])
    model.output(model.op("AveragePool", [padded], kernel_shape=[1], pads=[0, 0]))
    return model, [[[[1.0]]]]
