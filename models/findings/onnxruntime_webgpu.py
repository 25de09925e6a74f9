"""ONNX Runtime's WebGPU provider."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example
from ._onnx import single

GPU = "onnxruntime-webgpu"
_NO_SHADER = "The error `Invalid ShaderModule`"


@example(
    GPU,
    "MatMul",
    case="float16 [[0], [0.5]] times the vector [1]",
    expected="[0, 0.5]",
    got="[0, 0], or an error",
)
def product_with_vector() -> Example:
    return single("MatMul", [[0.0], [0.5]], np.ones(1, np.float16), dtype="float16")


@example(GPU, "ReduceL2", case="ReduceL2 of float32 [-0.5] over no axes", expected="[0.5]", got="[-0.5]")
def reduce_l2_over_no_axes() -> Example:
    return single("ReduceL2", [-0.5], noop_with_empty_axes=1)


@example(GPU, "ReduceLogSumExp", case="ReduceLogSumExp of float32 [0, 500]", expected="500", got="inf")
def log_sum_exp_overflows() -> Example:
    return single("ReduceLogSumExp", [0, 500])


@example(
    GPU,
    "LayerNormalization",
    case="LayerNormalization of float32 [[1000, 1000.1]]",
    expected="[[-0.998, 0.998]]",
    got="Far off, or NaN",
)
def layer_norm_cancellation() -> Example:
    return single("LayerNormalization", [[1000, 1000.1]], np.ones(2, np.float32))


@example(GPU, "Resize", case="Cubic Resize of float16[1,1,1,1] by 2", expected="A result", got=_NO_SHADER)
def float16_cubic_resize() -> Example:
    return single(
        "Resize", [[[[0]]]], None, np.array([1, 1, 2, 2], np.float32), dtype="float16", mode="cubic"
    )


@example(GPU, "ThresholdedRelu", case="ThresholdedRelu of float16 [0]", expected="[0]", got=_NO_SHADER)
def float16_thresholded_relu() -> Example:
    return single("ThresholdedRelu", [0], dtype="float16")


@example(
    GPU, "Where", case="Where among booleans, by a scalar condition", expected="A result", got=_NO_SHADER
)
def where_of_booleans() -> Example:
    model = OnnxBuilder()
    model.output(model.op("Where", [np.array(True), model.input([1], "bool"), np.array([True])], [1], "bool"))
    return model, [[False]]


@example(
    GPU,
    "Gemm",
    case="Gemm of int32[4,31] and int32[2,4], both transposed, plus a scalar",
    expected="A result or a refusal",
    got="SIGABRT",
)
def integer_gemm_aborts() -> Example:
    return single(
        "Gemm",
        np.zeros((4, 31)),
        np.ones((2, 4), np.int32),
        np.array(1, np.int32),
        dtype="int32",
        transA=1,
        transB=1,
    )


@example(
    GPU,
    "Transpose",
    case="Gemm gives float32[2,1], and a Transpose has `perm` [0, 1]",
    expected="The shape [2, 1]",
    got="[1, 2]",
)
def gemm_fused_with_any_transpose() -> Example:
    model = OnnxBuilder()
    product = model.op("Gemm", [model.input([2, 1]), np.ones((1, 1), np.float32)], [2, 1])
    model.output(model.op("Transpose", [product], [2, 1], perm=[0, 1]))
    return model, [[[1], [2]]]


@example(
    GPU,
    "com.microsoft.GroupQueryAttention",
    case="One key of ones, at position 1, whose cosine is 0",
    expected="A rotated key",
    got="The key of position 0",
)
def attention_ignores_positions() -> Example:
    model, cosines = OnnxBuilder(), np.array([[1] * 8, [0] * 8], np.float32)
    lengths = [np.zeros(1, np.int32), np.array(1, np.int32)]
    operands = [
        model.input([1, 1, 48]),
        None,
        None,
        None,
        None,
        *lengths,
        cosines,
        1 - cosines,
        np.ones((1, 1), np.int64),
    ]
    results = [model.tensor(shape) for shape in ([1, 1, 16], [1, 1, 1, 16], [1, 1, 1, 16])]
    model.operator(
        "com.microsoft.GroupQueryAttention", operands, results, num_heads=1, kv_num_heads=1, do_rotary=1
    )
    model.output(*results)
    return model, [np.ones((1, 1, 48))]
