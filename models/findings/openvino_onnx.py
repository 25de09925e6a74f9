"""OpenVINO, on ONNX models."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, example
from ._onnx import WITH_INDICES, single, slight_resize
from ._processors import WITH_AVX512


@example("openvino", "HardSigmoid", case="HardSigmoid of float32 0, beta 0", expected="0", got="0.5")
def hard_sigmoid_zero_attribute() -> Example:
    return single("HardSigmoid", [0], beta=0.0)


@example(
    "openvino",
    "LRN",
    case="LRN of the float32 channels [1, 2], size 2, alpha 1",
    expected="[0.391, 0.877]",
    got="[0.738, 0.877]",
)
def lrn_of_even_size() -> Example:
    return single("LRN", [[[[1]], [[2]]]], size=2, alpha=1.0)


@example("openvino", "LRN", case="LRN of float32 1, size 1, bias 0.5", expected="1.68", got="1000")
def lrn_bias_is_truncated() -> Example:
    return single("LRN", [[[[1]]]], size=1, bias=0.5)


@example(
    "openvino",
    "MaxPool",
    case="MaxPool with indices of float32 [[1, 2], [0, 0]], window 2x2, storage_order 1",
    expected="Index 2",
    got="Index 1; other results have a transposed shape",
)
def max_pool_storage_order() -> Example:
    return single("MaxPool", [[[[1, 2], [0, 0]]]], results=WITH_INDICES, kernel_shape=[2, 2], storage_order=1)


@example(
    "openvino",
    "MaxPool",
    case="MaxPool with indices of uint8 [5, 0], window 1",
    expected="Indices [0, 1]",
    got="Indices [0, 0]",
)
def max_pool_index_of_lowest() -> Example:
    return single("MaxPool", [[[5, 0]]], dtype="uint8", results=("uint8", "int64"), kernel_shape=[1])


@example(
    "openvino",
    "TopK",
    case="TopK 15 of 31 float32 zeros",
    expected="Indices 0 to 14",
    got="Indices that start with 1",
)
def top_k_is_unstable() -> Example:
    return single("TopK", np.zeros(31), [15], results=WITH_INDICES)


@example("openvino", "ReduceL2", case="ReduceL2 of float32 [-8] over no axes", expected="[8]", got="[-8]")
def reduce_l2_over_no_axes() -> Example:
    return single("ReduceL2", [-8], noop_with_empty_axes=1)


@example(
    "openvino",
    "Softplus",
    case="Softplus of float32 [-68, -20]",
    expected="[2.9e-30, 2.1e-9]",
    got="[7.6e-6, -1.9e-6]",
)
def softplus_cancels() -> Example:
    return single("Softplus", [-68, -20])


@example(
    "openvino",
    "Mod",
    case="Mod with `fmod` of float32 -500 and 6.0956936",
    expected="-0.15312576",
    got="-0.15313721",
)
def fmod_is_rounded() -> Example:
    return single("Mod", [-500], np.array([6.0956936], np.float32), fmod=1)


@example("openvino", "LpNormalization", case="LpNormalization of float32 [0.0002]", expected="1", got="0.501")
def lp_normalization_epsilon() -> Example:
    return single("LpNormalization", [0.0002])


@example(
    "openvino",
    "Resize",
    case="Linear, asymmetric Resize of float32 [0, 1, 2] by 1.25",
    expected="[0, 0.8, 1.6]",
    got="[0, 1, 2]",
)
def resize_to_same_shape_copies() -> Example:
    return slight_resize()


@example("openvino", "Sqrt", case="Sqrt of float64 0.3", expected="0.547722558", got="0.547722578")
def float64_in_32_bits() -> Example:
    return single("Sqrt", [0.3], dtype="float64")


@example(
    "openvino",
    "Sum",
    case="Sum of three float64 constants and an input",
    expected="A compiled model, as for float32",
    got="No answer",
    timeout=4,
)
def float64_sum_hangs() -> Example:
    model = OnnxBuilder()
    model.output(model.op("Sum", [np.ones(2), np.ones(1), np.ones(2), model.input([2], "float64")]))
    return model, [np.zeros(2)]


@example(
    "openvino",
    "Expand",
    case="Expand of an int64 scalar to the shape []",
    expected="Shape []",
    got="Shape [1]",
)
def expand_to_scalar() -> Example:
    return single("Expand", 0, np.zeros(0, np.int64), dtype="int64")


@example(
    "openvino",
    "Mul",
    case="GELU of float32 from -0.1 to 0.1, written with Erf",
    expected="Within a few ULP",
    got="Up to 1e-6 off",
    processor=WITH_AVX512,
)
def gelu_is_coarse_near_zero() -> Example:
    model = OnnxBuilder()
    x, (root, one, half) = (
        model.input([1, 9, 64]),
        (np.array(value, np.float32) for value in (2**0.5, 1, 0.5)),
    )
    gate = model.op("Add", [model.op("Erf", [model.op("Div", [x, root])]), one])
    model.output(model.op("Mul", [model.op("Mul", [x, gate]), half]))
    return model, [np.linspace(-0.1, 0.1, 576).reshape(1, 9, 64)]
