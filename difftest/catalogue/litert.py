"""Known causes in LiteRT's CPU kernels."""

import numpy as np

from .entry import Entry, Shows, Standing, Workaround

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-builtin-bilinear-reads-past-the-row",
        "litert-builtin",
        "The integer kernel's step, rounded to 1/1024, carries it past the end of a row, and only the"
        " upper index is capped",
        "RESIZE_BILINEAR",
        lambda s: s.is_quantized and max(s.result.shape[1:3]) > 32,
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/reference/resize_bilinear.h, "
            "ComputeInterpolationValuesInteger"
        ),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-builtin-hybrid-matmul-of-rank-4",
        "litert-builtin",
        "Hybrid BATCH_MATMUL steps through its rows' scales by one matrix on every batch axis, which is"
        " right only for the last",
        "BATCH_MATMUL",
        lambda s: s.is_hybrid and s.rank >= 4,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/batch_matmul.h, BatchMatMul"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-builtin-in-place-over-live-tensor",
        "litert-builtin",
        "Before an operator works in place, the planner counts readers at both ends of a chain of"
        " reshapes, but not in between",
        "RESHAPE|SQUEEZE|EXPAND_DIMS",
        lambda s: s.beside("RESHAPE|SQUEEZE|EXPAND_DIMS") and len(s.graph.subgraphs[0].operators) > 3,
        source=("google-ai-edge/LiteRT: tflite/arena_planner.cc, ArenaPlanner::IdentifyInPlaceTensors"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-builtin-infinity-is-clamped",
        "litert-builtin",
        "Without a fused activation, float results are still clamped to the largest finite value",
        "ADD|SUB|MUL|DIV|.*CONV.*|FULLY_CONNECTED|.*POOL_2D",
        lambda s: s.clamps_infinity,
        source=("google-ai-edge/LiteRT: tflite/kernels/kernel_util.h, CalculateActivationRange"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-builtin-int16-add-of-power-of-two-scales",
        "litert-builtin",
        "For scales near powers of two, int16 ADD takes a kernel that cannot broadcast, and aborts on"
        " operands of unequal size",
        "ADD|SUB",
        lambda s: s.dtype == "int16" and s.option("pot_scale_int16") and s.says("SIGABRT"),
        Shows.FAILURE,
        source=("google-ai-edge/LiteRT: tflite/kernels/add.cc, EvalAddQuantized"),
    ),
    Entry(
        "litert-builtin-int16-exp-table-overflows",
        "litert-builtin",
        "Where EXP overflows float32, the int16 table's correction subtracts infinities, and the NaN"
        " is stored as 0",
        "EXP",
        lambda s: s.dtype == "int16" and s.scales[0] * 32767 > 20,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/common.h, LUTPopulateInt16"),
    ),
    Entry(
        "litert-builtin-quantize-of-large-value",
        "litert-builtin",
        "QUANTIZE converts to int32 before it clamps",
        "QUANTIZE",
        lambda s: abs(s.where_wrong()) / s.scales[-1] >= 2**31 - 2**16,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/quantize.h, AffineQuantize"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-comparison-of-coarse-scale",
        "litert",
        "A scale from 1 up needs a left shift, which quantised comparisons pass to a routine that only"
        " shifts right",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.is_quantized and max(s.scales) >= 1,
        Shows.VALUES | Shows.FAILURE,
        source=("google-ai-edge/LiteRT: tflite/kernels/comparisons.cc, ComparisonQuantized"),
    ),
    Entry(
        "litert-comparison-of-fine-scale",
        "litert",
        "Quantised comparisons round both operands to multiples of 1/256, whatever their scale",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.is_quantized and (abs(s.where_wrong(0) - s.where_wrong(1)) <= 1 / 128),
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/reference/comparisons.h, ComparisonWithScaling"
        ),
    ),
    Entry(
        "litert-cos-of-large-argument",
        "litert",
        "XNNPACK reduces the argument in float32, which breaks down for large ones; its tests cover"
        " only -100 to 100",
        "COS|SIN",
        lambda s: abs(s.where_wrong()) > 1e5,
        standing=Standing.LIMIT,
        source=("google/XNNPACK: src/f32-vsin/rational-5-4.c.in, xnn_f32_vcos_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-depthwise-int4-under-int16",
        "litert",
        "Under int16 activations, packed int4 weights are read as int8",
        "DEPTHWISE_CONV_2D",
        lambda s: s.dtype == "int16" and "int4" in s.dtypes,
        source=("google-ai-edge/LiteRT: tflite/kernels/depthwise_conv.cc, EvalQuantizedPerChannel16x8"),
    ),
    Entry(
        "litert-embedding-int4-odd-rows",
        "litert",
        "An int4 row that starts in the middle of a byte is read one element early",
        "EMBEDDING_LOOKUP",
        lambda s: "int4" in s.dtypes and np.prod(s.tensor(1).shape[1:]) % 2,
        source=("google-ai-edge/LiteRT: tflite/kernels/embedding_lookup.cc, EvalHybrid"),
    ),
    Entry(
        "litert-exp-of-nan",
        "litert",
        "XNNPACK's EXP loses NaN when it clamps its argument, and its LOG turns NaN into a number too",
        "EXP|LOG",
        lambda s: np.isnan(s.where_wrong()),
        source=("google/XNNPACK: src/f32-vexp/rational-3-2.c.in, xnn_f32_vexp_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-float16-exp-overflows-early",
        "litert",
        "XNNPACK's float16 EXP overflows for results below the largest float16",
        "EXP",
        lambda s: s.dtype == "float16" and np.isinf(s.got) & (s.wanted > 32768),
        processor="Arm with float16 arithmetic",
    ),
    Entry(
        "litert-floor-mod-of-least-integer",
        "litert",
        "FLOOR_MOD divides the least integer by -1",
        "FLOOR_MOD|FLOOR_DIV|DIV",
        lambda s: s.says("SIGFPE") and s.values[0].min() <= -(2**31),
        Shows.FAILURE,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/floor_mod.h, FloorMod"),
    ),
    Entry(
        "litert-int16-ordering-ignores-scales",
        "litert",
        "int16 LESS, GREATER and their kin compare stored values, whatever the two scales",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.dtype == "int16" and s.scales[0] != s.scales[1],
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/comparisons.cc, LessEval"),
    ),
    Entry(
        "litert-int16-prelu",
        "litert",
        "int16 PRELU reads its slopes as int8, and does not check their type",
        "PRELU",
        lambda s: s.dtype == "int16" and (s.where_wrong() < 0),
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/activations.cc, PreluEval"),
    ),
    Entry(
        "litert-layer-loses-nan",
        "litert",
        "Without a fused activation, XNNPACK still clamps to the infinities, which loses NaN",
        ".*CONV.*|FULLY_CONNECTED|.*POOL_2D|BATCH_MATMUL",
        lambda s: np.isnan(s.wanted) & ~(abs(s.got) < 3e38),
        source=("google/XNNPACK: src/f32-avgpool/avgpool.c.in, xnn_f32_avgpool_minmax_ukernel_9p"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-log-of-large-argument",
        "litert",
        "XNNPACK's LOG first multiplies its argument by the root of 2, which overflows near the"
        " largest float",
        "LOG",
        lambda s: s.where_wrong() > 1e38,
        source=("google/XNNPACK: src/f32-vlog/rational-3-3.c.in, xnn_f32_vlog_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-logistic-of-large-argument",
        "litert",
        "XNNPACK's LOGISTIC for AVX-512 has no cut-off for large arguments, at which its argument"
        " reduction breaks down",
        "LOGISTIC",
        lambda s: (abs(s.where_wrong()) > 1e9) & np.isnan(s.got),
        source=(
            "google/XNNPACK: src/f32-vsigmoid/avx512f-rr2-lut32-p2-perm2-scalef.c.in, "
            "xnn_f32_vsigmoid_ukernel"
        ),
        workaround=Workaround(backend="litert-builtin"),
        processor="AVX-512",
    ),
    Entry(
        "litert-lstm-hidden-zero-point",
        "litert",
        "Before a projection, the integer LSTM negates its hidden zero point, and so saturates at the"
        " wrong values",
        ".*LSTM",
        lambda s: s.is_quantized and s.has(16) and s.zero_of(s.operator.intermediates[4]),
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmOutputInteger8x8_16"),
    ),
    Entry(
        "litert-lstm-peepholes-under-projection",
        "litert",
        "The integer LSTM's peepholes run over the projection's width, not over the cells",
        ".*LSTM",
        lambda s: (
            s.is_quantized and s.has(16) and s.has(10) and s.tensor(16).shape[0] != s.tensor(16).shape[1]
        ),
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmGateInteger8x8_16"),
    ),
    Entry(
        "litert-lstm-projection-clip",
        "litert",
        "The integer LSTM's projection clip leaves out the output's zero point",
        ".*LSTM",
        lambda s: s.is_quantized and s.has(16) and s.option("proj_clip") and s.zeros[-1],
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmOutputInteger8x8_16"),
    ),
    Entry(
        "litert-lstm-with-run-time-weights",
        "litert",
        "The integer LSTM reads its biases and weights while loading, and does not check that they"
        " are constants",
        ".*LSTM",
        lambda s: s.is_quantized and any(s.has(at) and s.tensor(at).constant is None for at in range(1, 18)),
        Shows.FAILURE,
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm.cc, PrecomputeZeroPointTimesWeightWithBias"),
    ),
    Entry(
        "litert-lstm-without-activation",
        "litert",
        "The activation NONE copies nothing, so the output gets stale scratch values in place of"
        " the cell state",
        ".*LSTM",
        lambda s: s.activation == "NONE" and not s.is_quantized,
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmOutputFloat"),
    ),
    Entry(
        "litert-matmul-per-channel",
        "litert",
        "Integer BATCH_MATMUL accepts per-channel weights, and reads their per-tensor scale, which is then 0",
        "BATCH_MATMUL",
        lambda s: s.is_quantized and s.has_channel_scales,
        source=("google-ai-edge/LiteRT: tflite/kernels/batch_matmul.cc, Prepare"),
    ),
    Entry(
        "litert-nearest-drifts",
        "litert",
        "The optimised 8-bit kernel rounds its step up to 16 fractional bits, and so drifts;"
        " `litert-ref` is right",
        "RESIZE_NEAREST_NEIGHBOR",
        lambda s: (
            s.dtype in ("int8", "uint8") and max(s.result.shape[1:3]) > 128 and np.isin(s.got, s.values[0])
        ),
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/optimized/optimized_ops.h, ResizeNearestNeighbor"
        ),
        workaround=Workaround(backend="litert-ref"),
    ),
    Entry(
        "litert-quantized-add-wraps",
        "litert",
        "The vector loops of quantised ADD and MUL pass through int16 and wrap there, when a result is"
        " some 2^15 steps out of range",
        "ADD|SUB|MUL",
        lambda s: s.is_quantized and s.should_saturate,
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/optimized/integer_ops/add.h, AddElementwiseInt8"
        ),
        workaround=Workaround(backend="litert-ref"),
    ),
    Entry(
        "litert-quantized-div-of-small-quotient",
        "litert",
        "For small quotients, quantised DIV shifts an int32 right by 32 bits or more, and the"
        " result saturates",
        "DIV",
        lambda s: s.is_quantized and (abs(s.wanted - s.zeros[-1]) <= 1),
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/div.h, DivElementwise"),
    ),
    Entry(
        "litert-quantized-product-of-one-factor",
        "litert",
        "Where nothing is multiplied, quantised REDUCE_PROD copies its input without rescaling it",
        "REDUCE_PROD",
        lambda s: s.is_quantized and s.tensor(0).size == s.result.size,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/optimized/reduce.h, QuantizedReduceProd"),
        workaround=Workaround(backend="litert-ref"),
    ),
    Entry(
        "litert-quantized-sqrt-truncates",
        "litert",
        "Quantised SQRT truncates its result",
        "SQRT",
        lambda s: s.is_quantized and (s.violation.kind == "biased-rounding" or np.all(s.wanted - s.got == 1)),
        source=("google-ai-edge/LiteRT: tflite/kernels/elementwise.cc, SqrtEvalQuantized"),
    ),
    Entry(
        "litert-ref-extreme-of-infinity",
        "litert-ref",
        "REDUCE_MIN and REDUCE_MAX start from the largest finite value",
        "REDUCE_M(IN|AX)",
        lambda s: s.clamps_infinity,
        source=("google-ai-edge/LiteRT: tflite/kernels/reduce.cc, EvalType"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-ref-local-response-window",
        "litert-ref",
        "The window leaves out its last channel",
        "LOCAL_RESPONSE_NORMALIZATION",
        lambda s: (s.got * s.wanted > 0) & ((abs(s.got) - abs(s.wanted)) * s.option("beta") > 0),
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/reference/reference_ops.h, "
            "LocalResponseNormalization"
        ),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-ref-quantized-product-wraps",
        "litert-ref",
        "Quantised REDUCE_PROD keeps its partial product in int32, which wraps before the result is clamped",
        "REDUCE_PROD",
        lambda s: s.is_quantized and s.should_saturate,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/reduce.h, QuantizedReduceProd"),
    ),
    Entry(
        "litert-ref-softmax-of-many-classes",
        "litert-ref",
        "A large sum of exponentials asks for a shift beyond 31 bits, which an assertion forbids",
        "SOFTMAX",
        lambda s: s.is_quantized and s.tensor(0).shape[-1] >= 256 and s.says("SIGABRT"),
        Shows.FAILURE,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/softmax.h, Softmax"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-rsqrt-of-zero",
        "litert",
        "XNNPACK's RSQRT refines its estimate with 0 x infinity",
        "RSQRT",
        lambda s: np.isnan(s.got) & ((abs(s.where_wrong()) < 2**-126) | np.isinf(s.where_wrong())),
        source=("google/XNNPACK: src/f32-vrsqrt/simd-rsqrt.c.in, xnn_f32_vrsqrt_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-sqrt-of-large-argument",
        "litert",
        "XNNPACK's SQRT squares an estimate of the reciprocal root, which underflows above a quarter of"
        " the largest float",
        "SQRT|RSQRT",
        lambda s: s.where_wrong() > 1e37,
        standing=Standing.LIMIT,
        source=("google/XNNPACK: test/unary-ops.h, SquareRoot::Domain"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-unpacked-weights-as-output",
        "litert",
        "Weights that XNNPACK dequantises or densifies for their reader are not written as a model output",
        "DEQUANTIZE|DENSIFY",
        lambda s: (
            s.tensor(0).constant
            and (
                (s.operator.outputs[0] in s.graph.subgraphs[0].outputs and s.beside(".*"))
                or (s.operator.name == "DENSIFY" and s.beside("DEPTHWISE_CONV_2D"))
            )
        ),
        source=(
            "google-ai-edge/LiteRT: tflite/delegates/xnnpack/xnnpack_delegate.cc, "
            "Delegate::PrepareOpsToDelegate"
        ),
        workaround=Workaround(backend="litert-builtin"),
    ),
)
