"""Known causes in TFLite Micro."""

import numpy as np

from .entry import Entry, Shows, Standing, Workaround
from .signatures import (
    compares_in_256ths,
    dies_while_loading,
    has_trailing_constants,
    ignores_activation,
    interpolates_in_1024ths,
    quotient_saturates,
    saturates_at_other_end,
    uses_first_scale,
)

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "tflm-add-n-zero-point",
        "tflm",
        "int8 ADD_N and CUMSUM start their sum from the input's offset, not from 0",
        "ADD_N|CUMSUM",
        lambda s: s.dtype == "int8" and s.zeros[0],
        signature=lambda s: s.gives(
            np.rint(s.unsaturated - s.zeros[0] * s.scales[0] / s.scales[-1]).clip(-128, 127)
        ),
        standing=Standing.UNUSUAL,
        source=("tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/add_n.h, AddN"),
    ),
    Entry(
        "tflm-bilinear-reads-past-the-row",
        "tflm",
        "As in LiteRT, the integer kernel's rounded step carries it past the end of a row",
        "RESIZE_BILINEAR",
        lambda s: s.is_quantized and max(s.result.shape[1:3]) > 32,
        signature=interpolates_in_1024ths,
        same_as=("litert-builtin-bilinear-reads-past-the-row"),
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/resize_bilinear.h, "
            "ComputeInterpolationValuesInteger"
        ),
    ),
    Entry(
        "tflm-comparison-of-coarse-scale",
        "tflm",
        "Quantised comparisons pass their scales to a routine that aborts from 1 up",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.is_quantized and max(s.scales) >= 1,
        Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGABRT"),
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/comparisons.cc, ComparisonsPrepare"),
    ),
    Entry(
        "tflm-comparison-of-fine-scale",
        "tflm",
        "Quantised comparisons round both operands to multiples of 1/256, as LiteRT's do",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.dtype == "int8" and (abs(s.where_wrong(0) - s.where_wrong(1)) <= 1 / 128),
        signature=compares_in_256ths,
        same_as=("litert-comparison-of-fine-scale"),
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/comparisons.h, "
            "ComparisonWithScaling"
        ),
    ),
    Entry(
        "tflm-extreme-of-infinity",
        "tflm",
        "REDUCE_MIN and REDUCE_MAX start from the largest finite value, as in LiteRT",
        "REDUCE_M(IN|AX)",
        lambda s: np.isinf(s.wanted),
        signature=lambda s: s.clamps_infinity,
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/micro/kernels/reduce_common.cc, "
            "MinMaxReducerCompare::initialValue"
        ),
    ),
    Entry(
        "tflm-first-scale-for-all-channels",
        "tflm",
        "BATCH_MATMUL, DEQUANTIZE and EMBEDDING_LOOKUP accept per-channel scales, and use the first for all",
        "BATCH_MATMUL|DEQUANTIZE|EMBEDDING_LOOKUP",
        lambda s: s.has_channel_scales,
        signature=uses_first_scale,
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/batch_matmul.cc, BatchMatMulPrepare"),
    ),
    Entry(
        "tflm-hybrid-lstm",
        "tflm",
        "Hybrid models are unsupported, but the LSTM does not refuse them, and reads int8 weights as floats",
        ".*LSTM",
        lambda s: s.is_hybrid,
        Shows.VALUES | Shows.FAILURE,
        standing=Standing.LIMIT,
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/conv_common.cc, ConvPrepare"),
    ),
    Entry(
        "tflm-infinity-is-clamped",
        "tflm",
        "Without a fused activation, float results are still clamped to the largest finite value,"
        " as in LiteRT",
        "ADD|SUB|MUL|DIV|.*CONV.*|FULLY_CONNECTED|.*POOL_2D",
        lambda s: np.isinf(s.wanted),
        signature=lambda s: s.clamps_infinity,
        same_as=("litert-builtin-infinity-is-clamped"),
        source=("tensorflow/tflite-micro: tensorflow/lite/kernels/kernel_util.h, CalculateActivationRange"),
    ),
    Entry(
        "tflm-int16-comparison",
        "tflm",
        "int16 GREATER is always false, since it rescales by parameters that are set only for int8",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.dtype == "int16",
        signature=lambda s: s.acts_as(
            s.with_operands({at: np.zeros(s.values[at].shape, np.float32) for at in (0, 1)})
        ),
        standing=Standing.UNUSUAL,
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/comparisons.cc, ComparisonsPrepare"),
    ),
    Entry(
        "tflm-int32-add-ignores-activation",
        "tflm",
        "int32 ADD ignores its fused activation",
        "ADD",
        lambda s: s.dtype == "int32" and s.activation != "NONE",
        signature=ignores_activation,
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/add.cc, EvalAdd"),
    ),
    Entry(
        "tflm-int32-bias-under-int16",
        "tflm",
        "Under int16 activations, DEPTHWISE_CONV_2D and TRANSPOSE_CONV read an int32 bias as int64",
        "DEPTHWISE_CONV_2D|TRANSPOSE_CONV",
        lambda s: s.result.dtype == "int16" and s.operands[-1].dtype == "int32",
        Shows.VALUES | Shows.FAILURE,
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/micro/kernels/depthwise_conv.cc, DepthwiseConvEval"
        ),
    ),
    Entry(
        "tflm-lstm-activation",
        "tflm",
        "The cell state goes through tanh whatever the activation is, and the cell gate skips any but"
        " tanh and sigmoid",
        ".*LSTM",
        lambda s: s.activation != "TANH",
        standing=Standing.UNUSUAL,
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/lstm_eval.h, UpdateLstmHidden"),
    ),
    Entry(
        "tflm-quantize-of-large-value",
        "tflm",
        "QUANTIZE converts to int32 before it clamps, as in LiteRT",
        "QUANTIZE",
        lambda s: abs(s.where_wrong()) / s.scales[-1] >= 2**31 - 2**16,
        signature=saturates_at_other_end,
        same_as=("litert-builtin-quantize-of-large-value"),
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/quantize.h, AffineQuantize"
        ),
    ),
    Entry(
        "tflm-quantized-div-of-small-quotient",
        "tflm",
        "As in LiteRT, quantised DIV shifts an int32 right by 32 bits or more for small quotients, and"
        " the result saturates",
        "DIV",
        lambda s: s.is_quantized and (abs(s.wanted - s.zeros[-1]) <= 1),
        signature=quotient_saturates,
        same_as=("litert-quantized-div-of-small-quotient"),
        source=("tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/div.h, DivElementwise"),
    ),
    Entry(
        "tflm-relu6-does-not-rescale",
        "tflm",
        "Quantised RELU6 ignores its output's scale and zero point",
        "RELU6",
        lambda s: s.is_quantized and (s.scales[0], s.zeros[0]) != (s.scales[1], s.zeros[1]),
        signature=lambda s: s.acts_as(
            s.with_tensor(s.operator.outputs[0], quantization=s.tensor(0).quantization)
        ),
        source=("tensorflow/tflite-micro: tensorflow/lite/micro/kernels/activations_common.cc, Relu6Prepare"),
    ),
    Entry(
        "tflm-softmax-of-many-classes",
        "tflm",
        "As in `litert-ref`, a large sum of exponentials asks for a shift beyond 31 bits, which an"
        " assertion forbids",
        "SOFTMAX",
        lambda s: s.is_quantized and s.tensor(0).shape[-1] >= 256,
        Shows.FAILURE,
        signature=lambda s: s.says("SIGABRT"),
        same_as=("litert-ref-softmax-of-many-classes"),
        source=("tensorflow/tflite-micro: tensorflow/lite/kernels/internal/reference/softmax.h, Softmax"),
    ),
    Entry(
        "tflm-space-to-batch-pads-with-stored-zero",
        "tflm",
        "Quantised SPACE_TO_BATCH_ND never sets its padding value, which should be the zero point",
        "SPACE_TO_BATCH_ND",
        lambda s: s.is_quantized and (s.wanted == s.zeros[-1]),
        signature=lambda s: s.got == 0,
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/micro/kernels/space_to_batch_nd.cc, "
            "SpaceToBatchNDPrepare"
        ),
    ),
    Entry(
        "tflm-svdf-activation",
        "tflm",
        "The int8 kernel ignores its fused activation",
        "SVDF",
        lambda s: s.dtype == "int8" and s.activation != "NONE",
        signature=ignores_activation,
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/micro/kernels/svdf_common.cc, EvalIntegerSvdfReference"
        ),
    ),
    Entry(
        "tflm-trailing-constants",
        "tflm",
        "Constants stored after the flatbuffer are ignored, without an error",
        ".*",
        has_trailing_constants,
        Shows.VALUES | Shows.FAILURE,
        source=(
            "tensorflow/tflite-micro: tensorflow/lite/micro/micro_allocator.cc, GetFlatbufferTensorBuffer"
        ),
        workaround=Workaround(path="inline"),
    ),
)
