"""Known causes in MNN that only a TFLite model shows."""

import numpy as np

from .entry import Entry, Shows
from .signatures import DAMAGED_MEMORY, ignores, ignores_activation, ignores_bias, segfaults_on_load
from .symptom import Symptom


def _keeps_stored_type(s: Symptom) -> bool | None:
    """The converter leaves the operator out, or makes it a cast to float32."""
    if s.is_misshapen:
        return s.actual().dtype in (s.dtype, np.float32) and s.actual().shape == s.results[0].shape
    return s.gives_real(writer.real()) or None if (writer := s.writer(0)) else None


def _has_dequantized_weights(s: Symptom) -> bool:
    return (writer := s.writer(1)) is not None and writer.name == "DEQUANTIZE"


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "mnn-batch-of-blocks",
        "mnn",
        "SPACE_TO_BATCH_ND and its inverse misplace elements with padding, a batch, or other than 4 axes",
        "SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND",
        lambda s: s.rank != 4 or s.values[2].any() or min(len(s.values[0]), len(s.results[0])) > 1,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        source="source/geometry/GeometrySpaceToBatchND.cpp",
    ),
    Entry(
        "mnn-convolution-of-dequantized-weights",
        "mnn",
        "The converter dies on a convolution whose weights come from a DEQUANTIZE",
        "(DEPTHWISE_)?CONV_2D",
        _has_dequantized_weights,
        Shows.FAILURE,
        signature=segfaults_on_load,
    ),
    Entry(
        "mnn-dense-keeps-first-axis",
        "mnn",
        "FULLY_CONNECTED keeps its input's first axis and flattens the others, whatever its weights' width",
        "FULLY_CONNECTED",
        lambda s: s.values[0][0].size != s.values[1].shape[1],
        Shows.FAILURE | Shows.SHAPE | Shows.VALUES,
        signature=lambda s: s.says("Reshape error|Compute Shape Error") if s.fails else None,
        source="tools/converter/source/optimizer/tflitextra/FullConnect.cpp",
    ),
    Entry(
        "mnn-depth-multiplier",
        "mnn",
        "DEPTHWISE_CONV_2D with a `depth_multiplier` above 1 pairs its weights with the wrong channels",
        "DEPTHWISE_CONV_2D",
        lambda s: s.values[1].shape[-1] > s.values[0].shape[-1],
    ),
    Entry(
        "mnn-gather-ignores-batch-dims",
        "mnn",
        "GATHER ignores `batch_dims`",
        "GATHER",
        lambda s: s.option("batch_dims"),
        Shows.SHAPE,
        signature=ignores("batch_dims"),
        source="tools/converter/source/tflite/GatherTflite.cpp",
    ),
    Entry(
        "mnn-gather-negative-axis",
        "mnn",
        "GATHER fails on an axis that counts from the end",
        "GATHER",
        lambda s: s.option("axis", 0) < 0,
        Shows.FAILURE,
        lambda s: s.says("Compute Shape Error"),
    ),
    Entry(
        "mnn-hybrid-weights",
        "mnn",
        "A layer with float data and int8 weights gives unrelated values, or the converter dies",
        "FULLY_CONNECTED|(DEPTHWISE_)?CONV_2D|TRANSPOSE_CONV|BATCH_MATMUL",
        lambda s: s.is_hybrid,
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: segfaults_on_load(s) or None,
    ),
    Entry(
        "mnn-integer-activation-is-ignored",
        "mnn",
        "Arithmetic on plain integers ignores a fused RELU6",
        "ADD|SUB|MUL|DIV",
        lambda s: s.is_integer and s.activation != "NONE",
    ),
    Entry(
        "mnn-integer-floor-mod-truncates",
        "mnn",
        "FLOOR_MOD of integers gives a remainder with the sign of the dividend",
        "FLOOR_MOD",
        lambda s: s.is_integer,
        signature=lambda s: s.gives(np.fmod(*s.values)),
        source="source/backend/cpu/CPUBinary.cpp",
    ),
    Entry(
        "mnn-mirror-pad-fills-with-zeros",
        "mnn",
        "A SYMMETRIC MIRROR_PAD fills with zeros",
        "MIRROR_PAD",
        lambda s: s.option("mode") == "SYMMETRIC",
        signature=lambda s: s.gives(np.pad(s.values[0], s.values[1])),
    ),
    Entry(
        "mnn-nearest-resize-floors",
        "mnn",
        "With `align_corners` or `half_pixel_centers`, RESIZE_NEAREST_NEIGHBOR may take the pixel before",
        "RESIZE_NEAREST_NEIGHBOR",
        lambda s: s.option("align_corners") or s.option("half_pixel_centers"),
        source="tools/converter/source/tflite/ResizeBilinear.cpp",
    ),
    Entry(
        "mnn-pads-with-stored-zero",
        "mnn",
        "The padding of a quantised tensor is the stored 0, and not the zero point",
        "PAD|SPACE_TO_BATCH_ND",
        lambda s: s.is_quantized and s.zeros[0],
        signature=lambda s: bool((s.got == 0).all()) or None,
        source="tools/converter/source/tflite/PadTflite.cpp",
    ),
    Entry(
        "mnn-pool-ignores-activation",
        "mnn",
        "A pool's fused activation is ignored",
        "(MAX|AVERAGE)_POOL_2D",
        lambda s: s.activation != "NONE",
        signature=ignores_activation,
    ),
    Entry(
        "mnn-quantize-is-left-out",
        "mnn",
        "QUANTIZE and DEQUANTIZE are left out or become a cast, so a result has another type or range",
        "(DE)?QUANTIZE",
        lambda s: True,
        Shows.VALUES | Shows.SHAPE,
        signature=_keeps_stored_type,
        source="tools/converter/source/tflite/QuantizeTflite.cpp",
    ),
    Entry(
        "mnn-run-time-weights-drop-bias",
        "mnn",
        "A DEPTHWISE_CONV_2D whose weights are not constants leaves out its bias",
        "DEPTHWISE_CONV_2D",
        lambda s: s.tensor(1).constant is None and s.has(2),
        signature=lambda s: ignores_bias(2)(s) or None,
    ),
    Entry(
        "mnn-select-of-rows",
        "mnn",
        "SELECT broadcasts a condition of one axis along the last axis, and not the first",
        "SELECT",
        lambda s: s.values[0].ndim == 1 < s.rank,
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.says("Broad cast error") if s.fails else s.gives(np.where(*s.values)),
    ),
    Entry(
        "mnn-softmax-ignores-beta",
        "mnn",
        "SOFTMAX ignores `beta`",
        "SOFTMAX",
        lambda s: s.option("beta") != 1,
        signature=lambda s: s.acts_as(s.with_options(beta=1.0)),
    ),
    Entry(
        "mnn-strided-slice-with-new-axis",
        "mnn",
        "With `new_axis_mask`, STRIDED_SLICE reads from the wrong place",
        "STRIDED_SLICE",
        lambda s: s.option("new_axis_mask"),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
    ),
    Entry(
        "mnn-transpose-conv-of-inputs",
        "mnn",
        "The converter dies on a TRANSPOSE_CONV whose weights are not constants",
        "TRANSPOSE_CONV",
        lambda s: s.tensor(1).constant is None,
        Shows.FAILURE,
        segfaults_on_load,
    ),
    Entry(
        "mnn-transpose-conv-with-bias",
        "mnn",
        "A TRANSPOSE_CONV with a bias gives a result that does not come of its operands",
        "TRANSPOSE_CONV",
        lambda s: s.has(3),
        signature=lambda s: bool((abs(s.got) < 1e-38).all()) or None,
    ),
    Entry(
        "mnn-uint8-activation",
        "mnn",
        "The RELU family of uint8 gives values that do not follow from the scales, or dies",
        "RELU6?|LEAKY_RELU",
        lambda s: s.dtype == "uint8",
        Shows.VALUES | Shows.FAILURE,
    ),
    Entry(
        "mnn-uint8-layer",
        "mnn",
        "A layer with uint8 weights is taken for a float one: it gives float32, or dies",
        "FULLY_CONNECTED|(DEPTHWISE_)?CONV_2D|TRANSPOSE_CONV",
        lambda s: s.tensor(1).dtype == "uint8",
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: (s.says(DAMAGED_MEMORY) if s.fails else s.actual().dtype == np.float32) or None,
    ),
)
