"""Known causes in tract. It cannot unwind through its binding, so a panic is SIGABRT."""

from functools import partial

import numpy as np

from .entry import Entry, Shows
from .signatures import (
    exponential_leaves_range,
    has_negative_index,
    ignores,
    ignores_bias,
    norms,
    pools_lowest_value,
    rounds_to_float32,
)
from .symptom import Symptom

_LARGEST = 2**63 - 1


def _divides_by_count(s: Symptom) -> bool | None:
    count = s.values[0][0, 0].size
    return s.gives_real(s.results[0].astype(np.float64) / count ** (1 / s.option("p", 2)))


def _leaves_factor_out(s: Symptom) -> bool | None:
    x, alpha = s.real(), s.option("alpha")
    return s.gives_real(x.clip(0) + np.expm1(x / alpha).clip(max=0))


def _rounds_coordinates(s: Symptom) -> bool | None:
    x = s.values[0]
    for axis, (scale, size) in enumerate(zip(s.values[1], s.results[0].shape, strict=True)):
        x = x.take(np.ceil(np.arange(size) / scale - 0.5).astype(int), axis, mode="clip")
    return s.gives(x)


def _has_flat_floor(s: Symptom) -> bool:
    """Its vector kernel clamps the exponential near the least normal number."""
    return exponential_leaves_range(s) or bool(np.all((s.wanted < s.got) & (abs(s.got + 92) < 5)))


def _aligns_fractional_corners(s: Symptom) -> bool | None:
    x = s.real()
    for axis, (scale, count) in enumerate(zip(s.values[2], s.results[0].shape, strict=True)):
        extent = x.shape[axis]
        places = np.arange(count) * (extent - 1) / max(extent * float(scale) - 1, 1e-9)
        x = np.apply_along_axis(partial(np.interp, places, np.arange(extent)), axis, x)
    return s.gives(np.rint(x) if s.is_integer else x) or None


def _squeezes_from_the_end(s: Symptom) -> bool:
    axes = s.values[1] if s.has(1) else s.option("axes")
    return len(axes) > 1 and bool(min(axes) < 0)


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "tract-align-corners-of-fractional-length",
        "tract",
        "Resize aligns its corners to the length before it is rounded, as older releases of ONNX's tests did",
        "Resize",
        lambda s: s.option("coordinate_transformation_mode") == "align_corners" and s.values[2].size,
        signature=_aligns_fractional_corners,
    ),
    Entry(
        "tract-attention-mask-panics",
        "tract",
        "com.microsoft's Attention with a `mask_index` panics in the reader",
        "Attention",
        lambda s: s.operator.name.startswith("com.microsoft") and s.has(3),
        Shows.FAILURE,
        lambda s: s.says(r"panicked at onnx/src/ops/nn/attention\.rs"),
    ),
    Entry(
        "tract-celu-lacks-factor",
        "tract",
        "Celu is computed as exp(x / alpha) - 1, without the factor alpha",
        "Celu",
        lambda s: s.option("alpha", 1) != 1,
        signature=_leaves_factor_out,
    ),
    Entry(
        "tract-constant-of-another-type",
        "tract",
        "It expands some operators with float32 constants, and then fails on operands of another type",
        "Attention|Gemm|RNN|GRU|LSTM",
        lambda s: s.dtype in ("float16", "float64"),
        Shows.FAILURE,
        signature=lambda s: s.says(
            r"tensor is F(16|64), accessed as F32|F32 .*expected to match fact .*F(16|64)"
        ),
    ),
    Entry(
        "tract-fractional-range-panics",
        "tract",
        "Range panics on a step between -1 and 1, probably since it cuts the step to a whole number",
        "Range",
        lambda s: abs(s.values[2]) < 1,
        Shows.FAILURE,
        lambda s: s.says(r"panicked at data/src/dim/tree\.rs"),
    ),
    Entry(
        "tract-gather-nd-negative-index",
        "tract",
        "GatherND panics on an index that counts from the end",
        "GatherND",
        has_negative_index,
        Shows.FAILURE,
        lambda s: s.says(r"panicked at \S+gather_nd\.rs|out of bounds"),
    ),
    Entry(
        "tract-gather-rounds-block-scales",
        "tract",
        "GatherBlockQuantized and MatMulNBits keep their scales in float16",
        "GatherBlockQuantized|MatMulNBits",
        lambda s: s.result.dtype == "float32",
        signature=lambda s: s.acts_as(
            s.with_operands({2: s.values[2].astype(np.float16).astype(np.float32)})
        ),
    ),
    Entry(
        "tract-global-lp-pool-averages",
        "tract",
        "GlobalLpPool takes the root of the mean, and not of the sum",
        "GlobalLpPool",
        lambda s: s.values[0][0, 0].size > 1,
        signature=_divides_by_count,
    ),
    Entry(
        "tract-int64-product-panics",
        "tract",
        "A product of int64 matrices panics, where other types that it lacks get an error",
        "Einsum|MatMul|Gemm",
        lambda s: s.dtype in ("int64", "uint64", "uint32"),
        Shows.FAILURE,
        lambda s: s.says(r"panicked at linalg/src/frame/weights\.rs"),
    ),
    Entry(
        "tract-integer-square-through-float32",
        "tract",
        "An integer that is multiplied by itself is squared in float32",
        "Mul|ReduceSumSquare",
        lambda s: s.is_integer and len(set(s.operator.inputs[: 2 if s.name == "Mul" else 1])) == 1,
        signature=lambda s: rounds_to_float32(s) or None,
    ),
    Entry(
        "tract-log-softmax-underflows",
        "tract",
        "LogSoftmax takes the logarithm of a softmax that has underflowed",
        "LogSoftmax",
        lambda s: s.wanted < -9,
        signature=_has_flat_floor,
    ),
    Entry(
        "tract-log-sum-exp-overflows",
        "tract",
        "ReduceLogSumExp does not subtract the maximum first",
        "ReduceLogSumExp",
        lambda s: abs(s.wanted) > 9,
        signature=exponential_leaves_range,
    ),
    Entry(
        "tract-lp-normalization-of-tiny-norm",
        "tract",
        "LpNormalization multiplies by the reciprocal of the norm, which is infinite for 0 and near it",
        "LpNormalization",
        lambda s: (norms(s) ** s.option("p", 2) < np.finfo(s.dtype).tiny).any(),
        signature=lambda s: np.where(s.where_wrong() == 0, np.isnan(s.got), np.isinf(s.got)).all() or None,
    ),
    Entry(
        "tract-max-pool-index-of-lowest",
        "tract",
        "MaxPool gives the index 0 for a window that holds only its type's least value",
        "MaxPool",
        lambda s: s.wrong_outputs == [1] and pools_lowest_value(s),
        signature=lambda s: s.got == 0,
    ),
    Entry(
        "tract-nearest-resize-shifts",
        "tract",
        "In opset 10, a nearest Resize rounds its coordinates, where ONNX's own tests take the floor",
        "Resize",
        lambda s: s.operator.version < 11 and s.option("mode", "nearest") == "nearest",
        signature=_rounds_coordinates,
    ),
    Entry(
        "tract-negative-pad-panics",
        "tract",
        "Pad panics on a negative amount",
        "Pad",
        has_negative_index,
        Shows.FAILURE,
        signature=lambda s: s.says("panicked at"),
    ),
    Entry(
        "tract-recurrent-first-state-has-one-row",
        "tract",
        "Without a first state, a recurrent operator fails on a batch of more than 1",
        "RNN|GRU|LSTM",
        lambda s: not s.has(5) and s.values[0].shape[1 - s.option("layout", 0)] > 1,
        Shows.FAILURE,
        signature=lambda s: s.says("Clashing resolution for expression"),
    ),
    Entry(
        "tract-recurrent-ignores-clip",
        "tract",
        "The recurrent operators ignore `clip` and `input_forget`",
        "RNN|GRU|LSTM",
        lambda s: s.option("clip") or s.option("input_forget"),
        signature=lambda s: ignores("clip", "input_forget")(s) or None,
    ),
    Entry(
        "tract-recurrent-ignores-reverse",
        "tract",
        "The recurrent operators run forwards when their direction is `reverse`",
        "RNN|GRU|LSTM",
        lambda s: s.option("direction") == "reverse",
        signature=lambda s: ignores("direction", "clip", "input_forget")(s) or None,
    ),
    Entry(
        "tract-scatter-nd-negative-index",
        "tract",
        "ScatterND fails on an index that counts from the end",
        "ScatterND",
        has_negative_index,
        Shows.FAILURE,
        lambda s: s.says(r"panicked at \S+scatter_nd\.rs|ScatterND index -\d+ out of bounds"),
    ),
    Entry(
        "tract-selu-has-short-constants",
        "tract",
        "Selu's default constants are 1.67326 and 1.0507, which are too short",
        "Selu",
        lambda s: None in (s.option("alpha"), s.option("gamma")),
        signature=lambda s: s.acts_as(
            s.with_options(
                alpha=s.option("alpha", float(np.float32(1.67326))),
                gamma=s.option("gamma", float(np.float32(1.0507))),
            )
        ),
    ),
    Entry(
        "tract-skip-normalization-drops-bias",
        "tract",
        "SkipSimplifiedLayerNormalization leaves out its bias",
        "SkipSimplifiedLayerNormalization",
        lambda s: s.has(3),
        signature=ignores_bias(3),
    ),
    Entry(
        "tract-slice-backwards-to-largest-end",
        "tract",
        "A Slice with a negative step takes an end of 2^63 - 1 for the start of the axis, and gives it all",
        "Slice",
        lambda s: ((s.values[2] == _LARGEST) & (s.values[4] < 0)).any(),
        Shows.SHAPE,
        lambda s: (
            s.acts_as(s.with_operands({2: np.where(s.values[4] < 0, ~s.values[2], s.values[2])})) or None
        ),
    ),
    Entry(
        "tract-slice-start-wraps",
        "tract",
        "A Slice takes a start of 1 - 2^63 for 1",
        "Slice",
        lambda s: (s.values[1] == -_LARGEST).any(),
        Shows.VALUES | Shows.SHAPE,
        lambda s: s.acts_as(s.with_operands({1: np.where(s.values[1] == -_LARGEST, 1, s.values[1])})) or None,
    ),
    Entry(
        "tract-softplus-overflows",
        "tract",
        "Softplus is computed as log(exp(x) + 1)",
        "Softplus",
        lambda s: s.where_wrong() > 9,
        signature=exponential_leaves_range,
    ),
    Entry(
        "tract-squeeze-negative-axes",
        "tract",
        "Squeeze panics on several axes if one counts from the end, probably since it sorts them as given",
        "Squeeze",
        _squeezes_from_the_end,
        Shows.FAILURE,
        lambda s: s.says(r"panicked at \S+smallvec"),
    ),
    Entry(
        "tract-swish-ignores-alpha",
        "tract",
        "Swish ignores `alpha`",
        "Swish",
        lambda s: s.option("alpha", 1) != 1,
        signature=ignores("alpha"),
    ),
)
