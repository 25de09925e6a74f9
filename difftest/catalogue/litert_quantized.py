"""Known causes in LiteRT's CPU kernels that need a quantized model."""

from dataclasses import replace

import numpy as np

from .entry import Entry, Shows, Standing, Workaround
from .signatures import (
    compares_in_256ths,
    dies_while_loading,
    interpolates_in_1024ths,
    quotient_saturates,
    read_as,
    saturates_at_other_end,
    stored_limits,
)
from .symptom import Symptom

_RECURRENT_TO_OUTPUT, _PEEPHOLES, _PROJECTION = 8, (9, 10, 11), 16  # among an LSTM's operands


def _takes_scales_of_other_batch(s: Symptom) -> bool | None:
    """Each row is quantised by its own range, and dequantised by that of the batch whose indices add up."""
    x = s.real().swapaxes(-1, -2) if s.option("adj_x") else s.real()
    rows = x.reshape(-1, *x.shape[-2:])
    low, high = rows.min(-1, keepdims=True, initial=0), rows.max(-1, keepdims=True, initial=0)
    if s.option("asymmetric_quantize_inputs"):
        scale = np.where(high > low, (high - low) / 255, 1)
        zero = np.where(high > low, np.rint(-128 - low / scale), 0)
    else:
        scale, zero = np.where(high > low, np.maximum(high, -low) / 127, 1), np.zeros_like(low)
    used = np.indices(x.shape[:-2]).sum(axis=0).reshape(-1)
    seen = ((np.rint(rows / scale) + zero - zero[used]) * scale[used]).reshape(x.shape).astype(np.float32)
    return s.acts_as(s.with_operands({0: seen.swapaxes(-1, -2) if s.option("adj_x") else seen}))


def _looks_up_overflowed_table(s: Symptom) -> bool | None:
    """The table has 512 intervals. Each entry is lowered by half the error of interpolating to the next."""
    points = (-32768 + np.arange(1025) * 65535 / 1024) * s.scales[0]
    steps = np.rint(np.exp(points.astype(np.float32)) * np.float32(65536 / 65535 / s.scales[1]))
    start, middle, end = steps[:-1:2], steps[1::2], steps[2::2]
    corrected = np.append(start - np.rint((np.rint((start + end) / 2) - middle) / 2), steps[-1])
    table = np.nan_to_num(corrected.clip(-32768, 32767)).astype(np.int64)
    interval, offset = np.divmod(s.values[0].astype(np.int64) + 32768, 128)
    slope = np.diff(table).astype(np.int16)[interval]
    return s.gives(table[interval] + (slope * offset + 64) // 128)


def _reads_packed_weights_as_bytes(s: Symptom) -> bool | None:
    """The later half of the weights is read from beyond the constant."""
    nibbles = s.values[1].reshape(-1).astype(np.uint8) & 15
    pairs = np.pad(nibbles, (0, nibbles.size % 2)).reshape(-1, 2)
    packed = (pairs[:, 0] | pairs[:, 1] << 4).view(np.int8)
    seen = (np.append(packed, np.full(nibbles.size // 2, beyond, np.int8)) for beyond in (-128, 127))
    one, other = (s.with_operands({1: item.reshape(s.values[1].shape)}).results[0] for item in seen)
    return s.gives_where(one == other, one) or None


def _starts_rows_at_whole_bytes(s: Symptom) -> bool | None:
    table = s.values[1]
    width = table[0].size
    starts = np.arange(len(table)) * width // 2 * 2
    seen = table.reshape(-1)[starts[:, None] + np.arange(width)].reshape(table.shape)
    return s.acts_as(s.with_operands({1: seen}))


# The integer LSTM may have several of its defects at once, so no one prediction can rule its cause out.


def _negates_hidden_zero_point(s: Symptom) -> bool | None:
    index = s.operator.intermediates[4]
    own = s.body.tensors[index].quantization
    negated = own and replace(own, zero_points=-own.zero_points)
    return s.acts_as(s.with_tensor(index, quantization=negated)) or None


def _leaves_out_later_peepholes(s: Symptom) -> bool | None:
    width, cells = s.tensor(_PROJECTION).shape
    kept = {at: s.values[at] * (np.arange(cells) < width) for at in _PEEPHOLES if s.has(at)}
    return s.acts_as(s.with_operands(kept)) or None


def _clips_around_stored_zero(s: Symptom) -> bool | None:
    limit = min(int(s.option("proj_clip") / s.scales[-1]), 127)
    return s.gives(s.with_options(proj_clip=0.0).results[0].clip(-limit, limit)) or None


def _forgets_state_in_output_gate(s: Symptom) -> bool | None:
    return s.acts_as(s.with_operands({_RECURRENT_TO_OUTPUT: 0 * s.values[_RECURRENT_TO_OUTPUT]})) or None


def _steps_in_65536ths(s: Symptom) -> bool | None:
    result = s.values[0]
    for axis in (1, 2):
        size, count = result.shape[axis], s.results[0].shape[axis]
        result = result.take(np.arange(count) * ((size << 16) // count + 1) >> 16, axis, mode="clip")
    return s.gives(result)


def _wraps_in_int16(s: Symptom) -> bool | None:
    steps = s.with_options(fused_activation_function="NONE").unsaturated
    zero = int(s.zeros[-1])  # it is added after the wrap, or before
    wrapped = (steps.astype(np.int16), (steps - zero).astype(np.int16).astype(np.int64) + zero)
    return s.gives(*(np.clip(item, *stored_limits(s)) for item in wrapped))


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "litert-builtin-bilinear-reads-past-the-row",
        "litert-builtin",
        "The integer kernel's step, rounded to 1/1024, carries it past the end of a row, and only the"
        " upper index is capped",
        "RESIZE_BILINEAR",
        lambda s: s.is_quantized and max(s.result.shape[1:3]) > 32,
        signature=interpolates_in_1024ths,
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
        signature=_takes_scales_of_other_batch,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/batch_matmul.h, BatchMatMul"),
        workaround=Workaround(backend="litert"),
    ),
    Entry(
        "litert-builtin-int16-add-of-power-of-two-scales",
        "litert-builtin",
        "For scales near powers of two, int16 ADD takes a kernel that cannot broadcast, and aborts on"
        " operands of unequal size",
        "ADD|SUB",
        lambda s: s.dtype == "int16" and s.option("pot_scale_int16") and s.tensor(0).size != s.tensor(1).size,
        Shows.FAILURE,
        signature=lambda s: s.says("SIGABRT"),
        source=("google-ai-edge/LiteRT: tflite/kernels/add.cc, EvalAddQuantized"),
    ),
    Entry(
        "litert-builtin-int16-exp-table-overflows",
        "litert-builtin",
        "Where EXP overflows float32, the int16 table's correction subtracts infinities, and the NaN"
        " is stored as 0",
        "EXP",
        lambda s: s.dtype == "int16" and s.scales[0] * 32767 > 20,
        signature=_looks_up_overflowed_table,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/common.h, LUTPopulateInt16"),
    ),
    Entry(
        "litert-builtin-quantize-of-large-value",
        "litert-builtin",
        "QUANTIZE converts to int32 before it clamps",
        "QUANTIZE",
        lambda s: abs(s.where_wrong()) / s.scales[-1] >= 2**31 - 2**16,
        signature=saturates_at_other_end,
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
        signature=compares_in_256ths,
        source=("google-ai-edge/LiteRT: tflite/kernels/comparisons.cc, ComparisonQuantized"),
    ),
    Entry(
        "litert-comparison-of-fine-scale",
        "litert",
        "Quantised comparisons round both operands to multiples of 1/256, whatever their scale",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.is_quantized and (abs(s.where_wrong(0) - s.where_wrong(1)) <= 1 / 128),
        signature=compares_in_256ths,
        source=(
            "google-ai-edge/LiteRT: tflite/kernels/internal/reference/comparisons.h, ComparisonWithScaling"
        ),
    ),
    Entry(
        "litert-depthwise-int4-under-int16",
        "litert",
        "Under int16 activations, packed int4 weights are read as int8",
        "DEPTHWISE_CONV_2D",
        lambda s: s.dtype == "int16" and "int4" in s.dtypes,
        signature=_reads_packed_weights_as_bytes,
        source=("google-ai-edge/LiteRT: tflite/kernels/depthwise_conv.cc, EvalQuantizedPerChannel16x8"),
    ),
    Entry(
        "litert-embedding-int4-odd-rows",
        "litert",
        "An int4 row that starts in the middle of a byte is read one element early",
        "EMBEDDING_LOOKUP",
        lambda s: "int4" in s.dtypes and np.prod(s.tensor(1).shape[1:]) % 2,
        signature=_starts_rows_at_whole_bytes,
        source=("google-ai-edge/LiteRT: tflite/kernels/embedding_lookup.cc, EvalHybrid"),
    ),
    Entry(
        "litert-int16-ordering-ignores-scales",
        "litert",
        "int16 LESS, GREATER and their kin compare stored values, whatever the two scales",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.dtype == "int16" and s.scales[0] != s.scales[1],
        signature=lambda s: s.acts_as(
            s.with_tensor(s.operator.inputs[1], quantization=s.tensor(0).quantization)
        ),
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/comparisons.cc, LessEval"),
    ),
    Entry(
        "litert-int16-prelu",
        "litert",
        "int16 PRELU reads its slopes as int8, and does not check their type",
        "PRELU",
        lambda s: s.dtype == "int16" and (s.where_wrong() < 0),
        signature=lambda s: s.acts_as(s.with_operands({1: read_as(s.values[1], "int8")})),
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/activations.cc, PreluEval"),
    ),
    Entry(
        "litert-lstm-hidden-zero-point",
        "litert",
        "Before a projection, the integer LSTM negates its hidden zero point, and so saturates at the"
        " wrong values",
        ".*LSTM",
        lambda s: (
            s.has(16)
            and len(s.operator.intermediates) == 5
            and s.is_quantized
            and s.zero_of(s.operator.intermediates[4])
        ),
        signature=_negates_hidden_zero_point,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmOutputInteger8x8_16"),
    ),
    Entry(
        "litert-lstm-output-gate-of-8-bits",
        "litert",
        "With gates of 8 bits, the output gate reads its recurrent multiplier from beyond the array, and so"
        " loses that term",
        "LSTM",
        lambda s: s.is_quantized and len(s.operator.intermediates) == 12,
        signature=_forgets_state_in_output_gate,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, LstmStepInteger8x8_8"),
    ),
    Entry(
        "litert-lstm-peepholes-under-projection",
        "litert",
        "The integer LSTM's peepholes run over the projection's width, not over the cells",
        ".*LSTM",
        lambda s: (
            s.is_quantized and s.has(16) and s.has(10) and s.tensor(16).shape[0] != s.tensor(16).shape[1]
        ),
        signature=_leaves_out_later_peepholes,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm_eval.cc, CalculateLstmGateInteger8x8_16"),
    ),
    Entry(
        "litert-lstm-projection-clip",
        "litert",
        "The integer LSTM's projection clip leaves out the output's zero point",
        ".*LSTM",
        lambda s: s.is_quantized and s.has(16) and s.option("proj_clip") and s.zeros[-1],
        signature=_clips_around_stored_zero,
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
        signature=lambda s: dies_while_loading(s, "SIGSEGV"),
        standing=Standing.UNUSUAL,
        source=("google-ai-edge/LiteRT: tflite/kernels/lstm.cc, PrecomputeZeroPointTimesWeightWithBias"),
    ),
    Entry(
        "litert-matmul-per-channel",
        "litert",
        "Integer BATCH_MATMUL accepts per-channel weights, and reads their per-tensor scale, which is then 0",
        "BATCH_MATMUL",
        lambda s: s.is_quantized and s.has_channel_scales,
        signature=lambda s: s.gives_real(0),
        source=("google-ai-edge/LiteRT: tflite/kernels/batch_matmul.cc, Prepare"),
    ),
    Entry(
        "litert-nearest-drifts",
        "litert",
        "The optimised 8-bit kernel rounds its step up to 16 fractional bits, and so drifts;"
        " `litert-ref` is right",
        "RESIZE_NEAREST_NEIGHBOR",
        lambda s: s.dtype in ("int8", "uint8") and max(s.result.shape[1:3]) > 128,
        signature=_steps_in_65536ths,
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
        lambda s: s.is_quantized and np.isin(s.wanted, stored_limits(s)),
        signature=_wraps_in_int16,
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
        signature=quotient_saturates,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/div.h, DivElementwise"),
    ),
    Entry(
        "litert-quantized-product-of-one-factor",
        "litert",
        "Where nothing is multiplied, quantised REDUCE_PROD copies its input without rescaling it",
        "REDUCE_PROD",
        lambda s: s.is_quantized and s.tensor(0).size == s.result.size,
        signature=lambda s: s.gives(s.values[0].reshape(s.results[0].shape)),
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/optimized/reduce.h, QuantizedReduceProd"),
        workaround=Workaround(backend="litert-ref"),
    ),
    Entry(
        "litert-quantized-sqrt-truncates",
        "litert",
        "Quantised SQRT truncates its result",
        "SQRT",
        lambda s: s.is_quantized,
        signature=lambda s: s.wanted - s.got == 1,
        source=("google-ai-edge/LiteRT: tflite/kernels/elementwise.cc, SqrtEvalQuantized"),
    ),
    Entry(
        "litert-ref-quantized-product-wraps",
        "litert-ref",
        "Quantised REDUCE_PROD keeps its partial product in int32, which wraps before the result is clamped",
        "REDUCE_PROD",
        lambda s: s.is_quantized and s.should_saturate,
        signature=lambda s: saturates_at_other_end(s) or None,
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/reduce.h, QuantizedReduceProd"),
    ),
    Entry(
        "litert-ref-softmax-of-many-classes",
        "litert-ref",
        "A large sum of exponentials asks for a shift beyond 31 bits, which an assertion forbids",
        "SOFTMAX",
        lambda s: s.is_quantized and s.tensor(0).shape[-1] >= 256,
        Shows.FAILURE,
        signature=lambda s: s.says("SIGABRT"),
        source=("google-ai-edge/LiteRT: tflite/kernels/internal/reference/softmax.h, Softmax"),
        workaround=Workaround(backend="litert-builtin"),
    ),
)
