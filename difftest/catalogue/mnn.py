"""Known causes in MNN and its converter."""

import numpy as np

from .entry import Entry, Shows
from .signatures import (
    broadcasts,
    dies_while_loading,
    has_negative_index,
    ignores,
    ignores_activation,
    ignores_bias,
    norms,
    picks_other_equal_elements,
    reduces_nothing,
)
from .symptom import Symptom

_REDUCTIONS = "Reduce[A-Z].*"


def _compares_bits(s: Symptom) -> bool | None:
    is_same = s.values[0].view(np.int32) == s.values[1].view(np.int32)
    return s.gives(is_same ^ (s.name == "NOT_EQUAL"))


def _counts_within_channel(s: Symptom) -> bool | None:
    return s.acts_as(s.giving(s.results[0], s.results[1] % s.values[0][0, 0].size))


def _segfaults_on_load(s: Symptom) -> bool:
    return dies_while_loading(s, "SIGSEGV")


def _orders_bits(s: Symptom) -> bool | None:
    return s.acts_as(s.with_operands({at: value.view(np.int32) for at, value in enumerate(s.values)}))


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "mnn-arg-max-ignores-last-index",
        "mnn",
        "ArgMax and ArgMin ignore `select_last_index`",
        "Arg(Max|Min)",
        lambda s: s.option("select_last_index"),
        signature=ignores("select_last_index"),
    ),
    Entry(
        "mnn-arg-max-of-integers",
        "mnn",
        "ArgMax and ArgMin probably read integers as floats",
        "Arg(Max|Min)",
        lambda s: s.is_integer,
    ),
    Entry(
        "mnn-batch-normalization-of-inputs",
        "mnn",
        "The converter dies on a BatchNormalization whose parameters are not constants",
        "BatchNormalization",
        lambda s: any(item.constant is None for item in s.operands[1:]),
        Shows.FAILURE,
        _segfaults_on_load,
    ),
    Entry(
        "mnn-conv-3d-ignores-auto-pad",
        "mnn",
        "A Conv with three spatial axes ignores `auto_pad`",
        "Conv",
        lambda s: s.rank == 5 and "SAME" in s.option("auto_pad"),
        Shows.SHAPE,
        ignores("auto_pad"),
    ),
    Entry(
        "mnn-equal-compares-bits",
        "mnn",
        "Floats are tested for equality by their bits, so -0 is not 0, and NaN is NaN",
        "Equal|EQUAL|NOT_EQUAL",
        lambda s: s.dtype == "float32",
        signature=_compares_bits,
    ),
    Entry(
        "mnn-fmod-floors",
        "mnn",
        "Mod ignores `fmod`, and gives a remainder with the sign of the divisor",
        "Mod",
        lambda s: s.option("fmod"),
        signature=lambda s: s.gives_real(np.mod(s.real(0), s.real(1))),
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
        "mnn-gelu-is-approximate",
        "mnn",
        "An exact GELU is computed with tanh",
        "Gelu|GELU",
        lambda s: s.option("approximate", "none") in ("none", False),
        signature=lambda s: s.acts_as(s.with_options(approximate="tanh")) or None,
    ),
    Entry(
        "mnn-gemm-transposes-result",
        "mnn",
        "A Gemm with `transA` and constant weights gives its result transposed",
        "Gemm",
        lambda s: s.option("transA") and s.tensor(1).constant,
        signature=lambda s: s.gives(s.results[0].T.reshape(s.results[0].shape)) or None,
    ),
    Entry(
        "mnn-grid-sample-does-not-reflect",
        "mnn",
        "GridSample takes the padding `reflection` for `border`",
        "GridSample",
        lambda s: s.option("padding_mode") == "reflection",
        signature=lambda s: s.acts_as(s.with_options(padding_mode="border")),
    ),
    Entry(
        "mnn-integer-activation-is-ignored",
        "mnn",
        "Arithmetic on plain integers ignores a fused RELU6",
        "ADD|SUB|MUL|DIV",
        lambda s: s.is_integer and s.activation != "NONE",
    ),
    Entry(
        "mnn-integer-product-in-floats",
        "mnn",
        "A product of integer matrices probably takes their bits for floats",
        "MatMul|Gemm",
        lambda s: s.is_integer,
    ),
    Entry(
        "mnn-less-compares-bits",
        "mnn",
        "Floats are ordered by their bits, which is wrong if both are negative",
        "Less|LESS",
        lambda s: s.dtype == "float32",
        signature=_orders_bits,
    ),
    Entry(
        "mnn-lp-normalization-of-zeros",
        "mnn",
        "LpNormalization divides by a norm of 0, where ONNX says that the result is 0",
        "LpNormalization",
        lambda s: not norms(s).all(),
        signature=lambda s: np.isnan(s.got) & (s.where_wrong() == 0),
    ),
    Entry(
        "mnn-max-pool-index-within-channel",
        "mnn",
        "MaxPool's indices start anew in each channel",
        "MaxPool",
        lambda s: s.wrong_outputs == [1],
        signature=_counts_within_channel,
    ),
    Entry(
        "mnn-minimum-of-one-operand",
        "mnn",
        "The converter dies on a Min or a Max of a single operand",
        "Min|Max|Sum|Mean",
        lambda s: len(s.operands) == 1,
        Shows.FAILURE,
        _segfaults_on_load,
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
        "mnn-negative-index",
        "mnn",
        "GatherND, GatherElements and ScatterElements do not count a negative index from the end",
        "GatherND|(Gather|Scatter)Elements",
        has_negative_index,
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
        "mnn-pool-ignores-dilations",
        "mnn",
        "Pools ignore `dilations`",
        "(Max|Average)Pool",
        lambda s: max(s.option("dilations")) > 1,
        Shows.VALUES | Shows.SHAPE,
        ignores("dilations"),
    ),
    Entry(
        "mnn-recurrent-ignores-clip",
        "mnn",
        "The recurrent operators ignore `clip`",
        "RNN|GRU|LSTM",
        lambda s: s.option("clip"),
        signature=ignores("clip"),
    ),
    Entry(
        "mnn-reduction-drops-axes",
        "mnn",
        "Where `keepdims` is not given, some reductions take it for 0, though its default is 1",
        _REDUCTIONS,
        lambda s: s.option("keepdims") is None,
        Shows.SHAPE,
        lambda s: s.acts_as(s.with_options(keepdims=0)),
    ),
    Entry(
        "mnn-reduction-ignores-noop",
        "mnn",
        "Reductions ignore `noop_with_empty_axes`, and reduce every axis",
        _REDUCTIONS,
        reduces_nothing,
        Shows.SHAPE,
        ignores("noop_with_empty_axes"),
    ),
    Entry(
        "mnn-reverse-sequence-of-length-0",
        "mnn",
        "ReverseSequence fails on a length of 0",
        "ReverseSequence|REVERSE_SEQUENCE",
        lambda s: not s.values[1].all(),
        Shows.FAILURE,
        lambda s: s.says("ReverseSequence info error"),
    ),
    Entry(
        "mnn-round-takes-ties-outwards",
        "mnn",
        "Rounding takes a tie away from zero, and not to the even number",
        "Round|ROUND",
        lambda s: s.where_wrong() % 1 == 0.5,
        signature=lambda s: s.got == s.where_wrong() + np.copysign(0.5, s.where_wrong()),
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
        "mnn-scatter-ignores-reduction",
        "mnn",
        "ScatterND and ScatterElements overwrite, whatever `reduction` says",
        "Scatter(ND|Elements)",
        lambda s: s.option("reduction", "none") != "none",
        signature=lambda s: ignores("reduction")(s) or None,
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
        "mnn-softplus-stops-at-87",
        "mnn",
        "Softplus takes the logarithm of an exponential that is clamped",
        "Softplus",
        lambda s: s.where_wrong() > 87,
        signature=lambda s: abs(s.got - 87) < 1e-3,
    ),
    Entry(
        "mnn-sum-of-many-does-not-broadcast",
        "mnn",
        "With more than two operands that broadcast, Sum gives what stray memory holds",
        "Sum|Mean|Max|Min",
        lambda s: len(s.values) > 2 and broadcasts(s),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
    ),
    Entry(
        "mnn-top-k-is-unstable",
        "mnn",
        "Of equal elements, TopK may not take the first, as the formats require",
        "TopK|TOPK_V2",
        lambda s: s.wrong_outputs == [1] and len(np.unique(s.values[0])) < s.values[0].size,
        signature=picks_other_equal_elements,
    ),
    Entry(
        "mnn-transpose-conv-of-inputs",
        "mnn",
        "The converter dies on a TRANSPOSE_CONV whose weights are not constants",
        "TRANSPOSE_CONV",
        lambda s: s.tensor(1).constant is None,
        Shows.FAILURE,
        _segfaults_on_load,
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
        "The RELU family of uint8 gives values that do not follow from the scales",
        "RELU6?|LEAKY_RELU",
        lambda s: s.dtype == "uint8",
    ),
    Entry(
        "mnn-uint8-arithmetic-dies",
        "mnn",
        "Element-wise arithmetic on uint8 is accepted, and dies",
        "Abs|Sign|Neg|Add|Sub|Mul|Div|Mod|ADD|SUB|MUL|DIV",
        lambda s: s.dtype == "uint8",
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV"),
    ),
)
