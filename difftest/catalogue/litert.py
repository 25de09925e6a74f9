"""Known causes in LiteRT's CPU kernels. Those that need a quantized model are in litert_quantized.py."""

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from .entry import Entry, Shows, Standing, Workaround
from .signatures import turns_nan_into_number, window_of_channels
from .symptom import Symptom


def _reduces_in_float32(s: Symptom) -> bool | None:
    """Whole turns are taken off in two parts, and a rational function gets the rest, however large it is."""
    x, pi, predictions = s.values[0].astype(np.float32), np.float32(np.pi), []
    turns = np.rint(x * np.float32(0.5 / np.pi))
    for product_type in (np.float32, np.float64):  # without and with fused multiply-add
        rest = x
        for part in (6.28125, 2 * np.pi - 6.28125):
            rest = (rest - turns.astype(product_type) * np.float32(part)).astype(np.float32)
        rest = pi / 2 - rest if s.name == "COS" else rest
        rest = np.maximum(np.minimum(rest, pi - rest), -pi - np.minimum(rest, pi - rest))
        rest = np.minimum(rest, pi - rest)
        square = rest * rest
        numerator = rest * (1 + square * (-0.13314664 + square * 3.2340582e-3))
        predictions.append(numerator / (1 + square * (3.3519913e-2 + square * 4.8770776e-4)))
    return s.gives(*predictions)


def _leaves_out_last_channel(s: Symptom) -> bool | None:
    squares = window_of_channels(s.real(), -1, s.option("radius"), s.option("radius") - 1)
    return s.gives_real(s.real() * (s.option("bias") + s.option("alpha") * squares) ** -s.option("beta"))


def _detector_options(s: Symptom) -> dict[str, Any]:
    return dict(flexbuffers.Loads(s.operator.custom_options))


def _skips_a_class(s: Symptom) -> bool | None:
    """The result is that of a model in which the class with the number of threads has no score."""
    assert s.threads is not None
    scores = s.values[1].copy()
    lowest = -np.inf if scores.dtype.kind == "f" else np.iinfo(scores.dtype).min
    scores[..., s.threads - _detector_options(s)["num_classes"]] = lowest
    return s.acts_as(s.with_operands({1: scores}))


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-detection-loses-a-class",
        "litert",
        "With N threads, the regular suppression never looks at class N: a shared counter starts at N, and is"
        " raised before it is read",
        "TFLite_Detection_PostProcess",
        lambda s: (
            _detector_options(s)["use_regular_nms"]
            and 1 < (s.threads or 1) < _detector_options(s)["num_classes"]
        ),
        signature=_skips_a_class,
        source="tensorflow/lite/kernels/detection_postprocess.cc, NonMaxSuppressionWorkerTask",
        workaround=Workaround(option="threads=1"),
    ),
    Entry(
        "litert-builtin-in-place-over-live-tensor",
        "litert-builtin",
        "Before an operator works in place, the planner counts readers at both ends of a chain of"
        " reshapes, but not in between",
        "RESHAPE|SQUEEZE|EXPAND_DIMS",
        lambda s: s.beside("RESHAPE|SQUEEZE|EXPAND_DIMS") and len(s.graph.subgraphs[0].operators) > 3,
        source=("google-ai-edge/LiteRT: tflite/arena_planner.cc, ArenaPlanner::IdentifyInPlaceTensors"),
        workaround=Workaround(backend="litert", path="no-reuse"),
    ),
    Entry(
        "litert-builtin-infinity-is-clamped",
        "litert-builtin",
        "Without a fused activation, float results are still clamped to the largest finite value",
        "ADD|SUB|MUL|DIV|.*CONV.*|FULLY_CONNECTED|.*POOL_2D",
        lambda s: np.isinf(s.wanted),
        signature=lambda s: s.clamps_infinity,
        source=("google-ai-edge/LiteRT: tflite/kernels/kernel_util.h, CalculateActivationRange"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-cos-of-large-argument",
        "litert",
        "XNNPACK reduces the argument in float32, which breaks down for large ones; its tests cover"
        " only -100 to 100",
        "COS|SIN",
        lambda s: abs(s.where_wrong()) > 1e5,
        signature=_reduces_in_float32,
        standing=Standing.LIMIT,
        source=("google/XNNPACK: src/f32-vsin/rational-5-4.c.in, xnn_f32_vcos_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-exp-of-nan",
        "litert",
        "XNNPACK's EXP loses NaN when it clamps its argument, and its LOG turns NaN into a number too",
        "EXP|LOG",
        lambda s: np.isnan(s.where_wrong()),
        signature=turns_nan_into_number,
        source=("google/XNNPACK: src/f32-vexp/rational-3-2.c.in, xnn_f32_vexp_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-float16-exp-overflows-early",
        "litert",
        "XNNPACK's float16 EXP overflows for results below the largest float16",
        "EXP",
        lambda s: s.dtype == "float16" and (s.wanted > 32768),
        signature=lambda s: np.isposinf(s.got),
        processor="Arm with float16 arithmetic",
    ),
    Entry(
        "litert-floor-mod-of-least-integer",
        "litert",
        "FLOOR_MOD divides the least integer by -1",
        "FLOOR_MOD|FLOOR_DIV|DIV",
        lambda s: s.values[0].min() <= -(2**31),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGFPE"),
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/floor_mod.h, FloorMod"),
    ),
    Entry(
        "litert-layer-loses-nan",
        "litert",
        "Without a fused activation, XNNPACK still clamps to the infinities, which loses NaN",
        ".*CONV.*|FULLY_CONNECTED|.*POOL_2D|BATCH_MATMUL",
        lambda s: np.isnan(s.wanted),
        signature=lambda s: abs(s.got) >= np.finfo(np.float32).max,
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
        signature=lambda s: s.gives(np.inf, 127.5 * np.log(2)),
        source=("google/XNNPACK: src/f32-vlog/rational-3-3.c.in, xnn_f32_vlog_ukernel"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-logistic-of-large-argument",
        "litert",
        "XNNPACK's LOGISTIC for AVX-512 has no cut-off for large arguments, at which its argument"
        " reduction breaks down",
        "LOGISTIC",
        lambda s: abs(s.where_wrong()) > 1e9,
        signature=lambda s: np.isnan(s.got),
        source=(
            "google/XNNPACK: src/f32-vsigmoid/avx512f-rr2-lut32-p2-perm2-scalef.c.in, "
            "xnn_f32_vsigmoid_ukernel"
        ),
        workaround=Workaround(backend="litert-builtin"),
        processor="AVX-512",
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
        "litert-ref-extreme-of-infinity",
        "litert-ref",
        "REDUCE_MIN and REDUCE_MAX start from the largest finite value",
        "REDUCE_M(IN|AX)",
        lambda s: np.isinf(s.wanted),
        signature=lambda s: s.clamps_infinity,
        source=("google-ai-edge/LiteRT: tflite/kernels/reduce.cc, EvalType"),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-ref-local-response-window",
        "litert-ref",
        "The window leaves out its last channel",
        "LOCAL_RESPONSE_NORMALIZATION",
        lambda s: True,
        signature=_leaves_out_last_channel,
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/reference/reference_ops.h, "
            "LocalResponseNormalization"
        ),
        workaround=Workaround(backend="litert-builtin"),
    ),
    Entry(
        "litert-rsqrt-of-zero",
        "litert",
        "XNNPACK's RSQRT refines its estimate with 0 x infinity",
        "RSQRT",
        lambda s: (abs(s.where_wrong()) < 2**-126) | np.isinf(s.where_wrong()),
        signature=lambda s: np.isnan(s.got),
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
        signature=lambda s: np.isclose(s.got, 1.5 * s.wanted, 1e-3, 0),  # the estimate has 12 bits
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
