"""Known causes in OpenCV's DNN module."""

import re

import numpy as np

from ..formats.storage import integer_range
from .entry import Entry, Shows
from .signatures import (
    DAMAGED_MEMORY,
    broadcasts,
    exponential_leaves_range,
    has_negative_index,
    ignores,
    ignores_bias,
    is_unwritten,
    norms,
    pools_lowest_value,
    reduces_nothing,
    rounds_to_float32,
)
from .symptom import Symptom

_LENGTHS, _FIRST_STATE = 4, 5


def _keeps_first_state(s: Symptom) -> bool | None:
    is_empty = (s.values[_LENGTHS] == 0).reshape((-1, 1, 1) if s.option("layout") else (-1, 1))
    pairs = zip(s.values[_FIRST_STATE:], s.results[1:], strict=False)
    states = (np.where(is_empty, first, last) if first.size else last for first, last in pairs)
    return s.acts_as(s.giving(s.results[0], *states))


def _in_float64(s: Symptom) -> Symptom:
    wide = s.with_operands({0: s.values[0].astype(np.float64)})
    return wide.with_tensor(s.operator.outputs[0], dtype="float64")


def _runs_every_step(s: Symptom) -> bool | None:
    steps = np.full_like(s.values[_LENGTHS], s.values[0].shape[s.option("layout", 0)])
    return s.acts_as(s.with_operands({_LENGTHS: steps})) or None


def _adds_under_root(s: Symptom) -> bool | None:
    power = s.option("p", 2)
    return s.gives_real(s.real() / (norms(s) ** power + 1e-10) ** (1 / power))


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "opencv-bit-shift-does-not-broadcast",
        "opencv",
        "BitShift fails unless its amounts are a scalar or have its operand's shape",
        "BitShift",
        broadcasts,
        Shows.FAILURE,
        signature=lambda s: s.says("isScalarShift"),
    ),
    Entry(
        "opencv-blocked-layout-after-conv",
        "opencv",
        "After a Conv with one or three spatial axes, some operators fail on its layout of blocked channels",
        "Split|PRelu|Reshape|(Group|Instance)Normalization",
        lambda s: (
            s.beside("Conv") and (s.values[0].ndim in (3, 5) or not all(item.size for item in s.results))
        ),
        Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.says(r"dims == 5 in function") or None,
    ),
    Entry(
        "opencv-cast-saturates",
        "opencv",
        "A cast to a narrower integer saturates, where ONNX drops the higher bits",
        "Cast(Like)?",
        lambda s: s.is_integer and "int" in s.result.dtype,
        signature=lambda s: s.gives(s.values[0].astype(np.float64).clip(*integer_range(s.result.dtype))),
    ),
    Entry(
        "opencv-clip-rejects-crossed-limits",
        "opencv",
        "Clip asserts that min is at most max, where ONNX says that the result is then max",
        "Clip",
        lambda s: s.values[1] > s.values[2],
        Shows.FAILURE,
        lambda s: s.says("actualMin <= actualMax"),
    ),
    Entry(
        "opencv-contrib-rotary-embedding",
        "opencv",
        "com.microsoft's RotaryEmbedding is read as ONNX's own, whose operands are in another order",
        "RotaryEmbedding",
        lambda s: s.operator.name.startswith("com.microsoft"),
        Shows.FAILURE,
        lambda s: s.says("RotaryEmbeddingLayer: "),
    ),
    Entry(
        "opencv-cosine-of-large-argument",
        "opencv",
        "Cos and Sin of a very large argument are far outside -1 to 1",
        "Cos|Sin",
        lambda s: abs(s.where_wrong()) > 2**24,
        signature=lambda s: bool(np.isinf(s.got).all()) or None,
    ),
    Entry(
        "opencv-det-of-small-pivots",
        "opencv",
        "Det takes a matrix with small pivots for singular",
        "Det",
        lambda s: s.values[0].shape[-1] > 3 and s.largest < 1e-3,
        signature=lambda s: s.got == 0,
    ),
    Entry(
        "opencv-einsum-trace-damages-memory",
        "opencv",
        "An Einsum that takes a trace or a diagonal damages the heap",
        "Einsum",
        lambda s: re.match(r"(\w)\1(->\1?)?$", s.option("equation")),
        Shows.FAILURE,
        signature=lambda s: s.says(DAMAGED_MEMORY) or None,
    ),
    Entry(
        "opencv-einsum-without-output",
        "opencv",
        "Einsum fails on an equation that leaves its output implicit",
        "Einsum",
        lambda s: "->" not in s.option("equation"),
        Shows.FAILURE,
        lambda s: s.says("Ranks of pair-wise operands must be equal"),
    ),
    Entry(
        "opencv-empty-sequence-keeps-state",
        "opencv",
        "A sequence of length 0 gives its initial state as its last, where ONNX Runtime gives zeros",
        "RNN|GRU|LSTM",
        lambda s: (s.values[_LENGTHS] == 0).any() and any(value.any() for value in s.values[_FIRST_STATE:]),
        signature=_keeps_first_state,
    ),
    Entry(
        "opencv-float16-prelu",
        "opencv",
        "A float16 PRelu gives 0 for negative values, or fails",
        "PRelu",
        lambda s: s.dtype == "float16",
        Shows.VALUES | Shows.FAILURE,
    ),
    Entry(
        "opencv-gather-elements-needs-full-indices",
        "opencv",
        "GatherElements fails if the indices are smaller than the data on another axis than its own",
        "GatherElements",
        broadcasts,
        Shows.FAILURE,
        lambda s: s.says("GatherElements: shape mismatched"),
    ),
    Entry(
        "opencv-gather-nd-negative-index",
        "opencv",
        "GatherND does not count a negative index from the end, and so reads before its operand",
        "GatherND",
        has_negative_index,
        Shows.VALUES | Shows.FAILURE,
    ),
    Entry(
        "opencv-gather-nd-of-scalar",
        "opencv",
        "GatherND fails if its result is a scalar",
        "GatherND",
        lambda s: not s.results[0].shape,
        Shows.FAILURE | Shows.SHAPE,
        lambda s: s.says("changed during forward") if s.fails else None,
    ),
    Entry(
        "opencv-gru-first-state-has-one-row",
        "opencv",
        "Without a first state, GRU fails on a batch of more than 1",
        "GRU",
        lambda s: not s.has(_FIRST_STATE),
        Shows.FAILURE,
        signature=lambda s: s.says("Initial hidden state blob has incorrect dimensions"),
    ),
    Entry(
        "opencv-integer-mean-rounds",
        "opencv",
        "An integer ReduceMean rounds to nearest, where ONNX Runtime and ONNX's reference truncate",
        "ReduceMean",
        lambda s: s.is_integer,
        signature=lambda s: s.gives(np.rint(_in_float64(s).results[0])),
    ),
    Entry(
        "opencv-integer-power-through-float32",
        "opencv",
        "An integer Pow is computed in float32",
        "Pow",
        lambda s: s.is_integer and (abs(s.wanted) > 2**24).all(),
        signature=rounds_to_float32,
    ),
    Entry(
        "opencv-inverse-dft-of-reals",
        "opencv",
        "An inverse DFT takes real values for pairs, and reads beyond its operand",
        "DFT",
        lambda s: s.option("inverse") and s.values[0].shape[-1] == 1,
    ),
    Entry(
        "opencv-log-softmax-underflows",
        "opencv",
        "LogSoftmax takes the logarithm of a softmax that has underflowed",
        "LogSoftmax",
        lambda s: s.wanted < -80,
        signature=exponential_leaves_range,
    ),
    Entry(
        "opencv-lp-normalization-adds-epsilon",
        "opencv",
        "LpNormalization adds 1e-10 under the root",
        "LpNormalization",
        lambda s: norms(s).min() < 0.1,
        signature=_adds_under_root,
    ),
    Entry(
        "opencv-lstm-ignores-lengths",
        "opencv",
        "LSTM ignores `sequence_lens`",
        "LSTM",
        lambda s: s.values[_LENGTHS].min() < s.values[0].shape[s.option("layout", 0)],
        signature=_runs_every_step,
    ),
    Entry(
        "opencv-max-pool-loses-lowest",
        "opencv",
        "MaxPool with indices writes nothing for a window that holds only its type's least value",
        "MaxPool",
        lambda s: len(s.results) > 1 and pools_lowest_value(s),
        signature=is_unwritten,
    ),
    Entry(
        "opencv-max-pool-pads-without-dilations",
        "opencv",
        "MaxPool with indices works out SAME padding as if it had no `dilations`",
        "MaxPool",
        lambda s: len(s.results) > 1 and max(s.option("dilations")) > 1 and "SAME" in s.option("auto_pad"),
    ),
    Entry(
        "opencv-nms-rejects-negative-threshold",
        "opencv",
        "NonMaxSuppression asserts that the score threshold is not negative, though scores may be",
        "NonMaxSuppression",
        lambda s: s.values[4] < 0,
        Shows.FAILURE,
        lambda s: s.says("score_threshold >= 0"),
    ),
    Entry(
        "opencv-pad-with-negative-int8",
        "opencv",
        "Pad probably reads a negative int8 filler as unsigned, and saturates it",
        "Pad",
        lambda s: s.dtype == "int8" and s.values[2] < 0,
        signature=lambda s: s.got == 127,
    ),
    Entry(
        "opencv-qgemm-drops-bias",
        "opencv",
        "QGemm leaves out its bias",
        "QGemm",
        lambda s: s.has(6),
        signature=ignores_bias(6),
    ),
    Entry(
        "opencv-quantize-in-blocks",
        "opencv",
        "QuantizeLinear takes the wrong scales for blocks that do not lie along the last axis",
        "QuantizeLinear",
        lambda s: s.option("block_size") and s.option("axis", 1) % s.rank < s.rank - 1,
    ),
    Entry(
        "opencv-quantized-leaky-relu-is-relu",
        "opencv",
        "A quantised LeakyRelu gives 0 for negative values",
        "(QLinear)?LeakyRelu",
        lambda s: s.name != "LeakyRelu" or s.beside("QuantizeLinear"),
        signature=lambda s: s.acts_as(s.with_options(alpha=0.0)),
    ),
    Entry(
        "opencv-recurrent-ignores-clip",
        "opencv",
        "The recurrent operators ignore `clip` and `input_forget`",
        "RNN|GRU|LSTM",
        lambda s: s.option("clip") or s.option("input_forget"),
        signature=lambda s: ignores("clip", "input_forget")(s) or None,
    ),
    Entry(
        "opencv-reduction-of-nothing-copies",
        "opencv",
        "With `noop_with_empty_axes`, a reduction copies its operand, and skips the square or the like too",
        "Reduce(L1|L2|SumSquare|LogSum)",
        reduces_nothing,
        signature=lambda s: s.gives(s.values[0]),
    ),
    Entry(
        "opencv-resize-of-three-operands",
        "opencv",
        "A Resize with scales and no operand after them fails on some ranks",
        "Resize",
        lambda s: len(s.operator.inputs) == 3,
        Shows.FAILURE,
        lambda s: s.says(r"ninputs == 1 \|\| ninputs == 2"),
    ),
    Entry(
        "opencv-roi-align-of-empty-region",
        "opencv",
        "RoiAlign samples a region without width or height, for which ONNX gives 0",
        "RoiAlign",
        lambda s: (s.values[1][:, 2:] <= s.values[1][:, :2]).any() and s.wanted == 0,
    ),
    Entry(
        "opencv-rotary-embedding-of-constants",
        "opencv",
        "RotaryEmbedding does not count its constant operands, and so finds too few",
        "RotaryEmbedding",
        lambda s: any(item.constant for item in s.operands),
        Shows.FAILURE,
        lambda s: s.says("at least three inputs are required"),
    ),
    Entry(
        "opencv-scalar-is-not-written",
        "opencv",
        "For a scalar, IsNaN, IsInf and BitShift probably do not write their result",
        "Is(NaN|Inf)|BitShift",
        lambda s: s.rank == 0,
    ),
    Entry(
        "opencv-scatter-elements-negative-axis",
        "opencv",
        "ScatterElements fails on an axis that counts from the end",
        "ScatterElements",
        lambda s: s.option("axis", 0) < 0,
        Shows.FAILURE,
        lambda s: s.says(r"idx < \(size_t\)\(dims > 0"),
    ),
    Entry(
        "opencv-shape-of-crossed-range",
        "opencv",
        "Shape fails if `start` lies after `end`, where ONNX gives no elements",
        "Shape",
        lambda s: not s.results[0].size,
        Shows.FAILURE,
        signature=lambda s: s.says("start_ <= end_"),
    ),
    Entry(
        "opencv-short-dft-damages-memory",
        "opencv",
        "A DFT that is shorter than its axis damages the heap",
        "DFT",
        lambda s: s.has(1) and s.values[0].size > s.results[0].size,
        Shows.VALUES | Shows.FAILURE,
        lambda s: s.says(DAMAGED_MEMORY) if s.fails else None,
    ),
    Entry(
        "opencv-smooth-softmax-is-ignored",
        "opencv",
        "GroupQueryAttention ignores `smooth_softmax`",
        "GroupQueryAttention",
        lambda s: s.option("smooth_softmax"),
        signature=lambda s: ignores("smooth_softmax")(s) or None,
    ),
    Entry(
        "opencv-softplus-overflows",
        "opencv",
        "Softplus is computed as log(exp(x) + 1)",
        "Softplus",
        lambda s: s.where_wrong() > 80,
        signature=exponential_leaves_range,
    ),
    Entry(
        "opencv-sum-of-many-broadcasts-wrongly",
        "opencv",
        "With more than two operands that broadcast, Sum and its like assert, or give stray memory",
        "Sum|Mean|Max|Min",
        lambda s: len(s.values) > 2 and broadcasts(s),
        Shows.VALUES | Shows.FAILURE,
        lambda s: s.says(r"\(s0x\|s1x\) == 1u") or None,
    ),
    Entry(
        "opencv-trilu-of-bytes",
        "opencv",
        "Trilu of 8-bit integers leaves its operand as it is",
        "Trilu",
        lambda s: s.dtype in ("int8", "uint8"),
        signature=lambda s: s.gives(s.values[0]),
    ),
    Entry(
        "opencv-trilu-of-tall-matrix",
        "opencv",
        "Trilu leaves the last rows of a matrix that has more rows than columns as they are",
        "Trilu",
        lambda s: s.values[0].shape[-2] > s.values[0].shape[-1],
        signature=lambda s: s.got == s.where_wrong(),
    ),
)
