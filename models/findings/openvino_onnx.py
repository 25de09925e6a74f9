"""OpenVINO, on ONNX models."""

from __future__ import annotations

import numpy as np

from difftest.build import OnnxBuilder

from . import Example, defect
from ._onnx import WITH_INDICES, single, slight_resize


@defect(
    "openvino",
    "HardSigmoid",
    "An `alpha` or `beta` of 0 is replaced by its default",
    case="HardSigmoid of float32 0, beta 0",
    expected="0",
    got="0.5",
    fingerprints="8d8a552484eb 961573cc07b1",
)
def hard_sigmoid_zero_attribute() -> Example:
    return single("HardSigmoid", [0], beta=0.0)


@defect(
    "openvino",
    "LRN",
    "A window of even size leaves out its last channel",
    case="LRN of the float32 channels [1, 2], size 2, alpha 1",
    expected="[0.391, 0.877]",
    got="[0.738, 0.877]",
    fingerprints="15181d0a4a52",
)
def lrn_of_even_size() -> Example:
    return single("LRN", [[[[1]], [[2]]]], size=2, alpha=1.0)


@defect(
    "openvino",
    "LRN",
    "`bias` is truncated to a whole number",
    case="LRN of float32 1, size 1, bias 0.5",
    expected="1.68",
    got="1000",
    fingerprints="15181d0a4a52 c33ab80f4a2d",
)
def lrn_bias_is_truncated() -> Example:
    return single("LRN", [[[[1]]]], size=1, bias=0.5)


@defect(
    "openvino",
    "MaxPool",
    "`storage_order` transposes the tensor of indices, where it should count them by columns",
    case="MaxPool with indices of float32 [[1, 2], [0, 0]], window 2x2, storage_order 1",
    expected="Index 2",
    got="Index 1; other results have a transposed shape",
    fingerprints="ad66fb67893a d6a36eab2fef 29735f39bb27 a8e4be57fbac 9a644ab91f6e 029c1a9a5d23 f9bc4691579c "
    "be097a504e64 7e5d8fa9a477",
)
def max_pool_storage_order() -> Example:
    return single("MaxPool", [[[[1, 2], [0, 0]]]], results=WITH_INDICES, kernel_shape=[2, 2], storage_order=1)


@defect(
    "openvino",
    "MaxPool",
    "A window that holds only the type's lowest value gets index 0, which may lie outside it",
    case="MaxPool with indices of uint8 [5, 0], window 1",
    expected="Indices [0, 1]",
    got="Indices [0, 0]",
    fingerprints="6296c4f4fc28",
)
def max_pool_index_of_lowest() -> Example:
    return single("MaxPool", [[[5, 0]]], dtype="uint8", results=("uint8", "int64"), kernel_shape=[1])


@defect(
    "openvino",
    "TopK",
    "Of equal elements, TopK does not take the first, as ONNX requires",
    case="TopK 15 of 31 float32 zeros",
    expected="Indices 0 to 14",
    got="Indices that start with 1",
    fingerprints="8f401ecbe361 0916372196b6 c371b31b2085 24d37bc2f11d f844a1120fa5 93627b4af00d 36c008cb30f5",
)
def top_k_is_unstable() -> Example:
    return single("TopK", np.zeros(31), [15], results=WITH_INDICES)


@defect(
    "openvino",
    "ReduceL2",
    "With `noop_with_empty_axes`, the input is copied, where ONNX still squares it and takes the root",
    case="ReduceL2 of float32 [-8] over no axes",
    expected="[8]",
    got="[-8]",
    fingerprints="81466770c25b db693d245900",
)
def reduce_l2_over_no_axes() -> Example:
    return single("ReduceL2", [-8], noop_with_empty_axes=1)


@defect(
    "openvino",
    "Softplus",
    "Softplus of a negative number is lost, probably to cancellation, and may be negative",
    case="Softplus of float32 [-68, -20]",
    expected="[2.9e-30, 2.1e-9]",
    got="[7.6e-6, -1.9e-6]",
    fingerprints="6137e6aa8475",
)
def softplus_cancels() -> Example:
    return single("Softplus", [-68, -20])


@defect(
    "openvino",
    "Mod",
    "A float remainder, which is exact, is probably computed as x - trunc(x / y) * y with a rounded product",
    case="Mod with `fmod` of float32 -500 and 6.0956936",
    expected="-0.15312576",
    got="-0.15313721",
    fingerprints="8963ce1a5f20",
)
def fmod_is_rounded() -> Example:
    return single("Mod", [-500], np.array([6.0956936], np.float32), fmod=1)


@defect(
    "openvino",
    "LpNormalization",
    "An epsilon that ONNX does not have is probably added under the root",
    case="LpNormalization of float32 [0.0002]",
    expected="1",
    got="0.501",
    fingerprints="93a259753b5d",
)
def lp_normalization_epsilon() -> Example:
    return single("LpNormalization", [0.0002])


@defect(
    "openvino",
    "Resize",
    "The input is copied if the result has its shape, whatever the scales",
    case="Linear, asymmetric Resize of float32 [0, 1, 2] by 1.25",
    expected="[0, 0.8, 1.6]",
    got="[0, 1, 2]",
    fingerprints="0dd650735105 24bc4a86710d 19f7c2f93f2e f173f8e368d8 9a229bfe402e",
)
def resize_to_same_shape_copies() -> Example:
    return slight_resize()


@defect(
    "openvino",
    "Sqrt",
    "float64 is computed in float32",
    case="Sqrt of float64 0.3",
    expected="0.547722558",
    got="0.547722578",
    fingerprints="00eb8ccecedf 031bc9a226a0 049f2a7e0ed6 073fe74e3798 09b2f3066b57 0d88497df3cc 0db66dba54ec"
    " 101da3185336 10aa4586d8ca 19040106e46d 1e08a42b43f8 22594e0f3ce6 2885d827e931 2fdfdf5c13f7"
    " 34562c950dc7 3999914c0348 3a3d6db99d83 3d1c9a364597 3fd8f343c190 496f977a51e3 4d9fced66b89"
    " 4dbf51dddeb8 507bea499475 50a29a6f3076 515db936e1e3 551961961b9f 5702394d14ec 5f97e839c2bf"
    " 671113d70654 6b888326f39f 6fe2b70baa83 71d71c9133b3 721bb696e31e 730e340ff7f6 7bc7202f08e3"
    " 82e25fe1cb3b 839164e53c6c 89ee602af8dd 8a9cbb65719d 963f70367743 9894879e516d 99677179849d"
    " 9a3894ec97ff 9e75696d7bbd 9fb35509d131 a87095dc4598 aa2af18cf18b b346ba524355 b7a2389426f8"
    " b86786d73890 b8f218872969 bc3cfe94981c bdefc5026bd7 bec6ad693b9b befa8e9275f8 bfdc483e7988"
    " c2d12b2eab46 c4c630926806 c6b4e4ae7f30 d165a922ef19 d632b3b5cdab d7a09bee5838 d7b81177dcbc"
    " dbd1630d6b38 dc77c3d12f1d dc82cfbaea45 dd8dfbba5e36 e1984170484d e63ab50fde34 e8d3d08c0bd0"
    " f2fd477707f5 f3df8560a88c f7507af2b5a8 f76dab9b3ab1 fd1c32cad4f6 17a9501425af 23ac2c407ad9",
)
def float64_in_32_bits() -> Example:
    return single("Sqrt", [0.3], dtype="float64")


@defect(
    "openvino",
    "Sum",
    "Compiling hangs on a float64 Sum that starts with three constants",
    case="Sum of three float64 constants and an input",
    expected="A compiled model, as for float32",
    got="No answer",
    fingerprints="1c4a0db80c99",
    timeout=4,
)
def float64_sum_hangs() -> Example:
    model = OnnxBuilder()
    model.output(model.op("Sum", [np.ones(2), np.ones(1), np.ones(2), model.input([2], "float64")]))
    return model, [np.zeros(2)]


@defect(
    "openvino",
    "Expand",
    "A scalar that is expanded to an empty shape gains an axis",
    case="Expand of an int64 scalar to the shape []",
    expected="Shape []",
    got="Shape [1]",
    fingerprints="d87b6eb9c9dc a5f026f942da",
)
def expand_to_scalar() -> Example:
    return single("Expand", 0, np.zeros(0, np.int64), dtype="int64")
