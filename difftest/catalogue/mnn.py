"""Known causes in MNN and its converter that an ONNX model shows. Some show with TFLite too."""

import numpy as np

from .entry import Entry, Shows
from .signatures import (
    broadcasts,
    has_negative_index,
    ignores,
    norms,
    picks_other_equal_elements,
    reduces_nothing,
    segfaults_on_load,
)
from .symptom import Symptom

_REDUCTIONS = "Reduce[A-Z].*"


def _compares_bits(s: Symptom) -> bool | None:
    is_same = s.values[0].view(np.int32) == s.values[1].view(np.int32)
    return s.gives(is_same ^ (s.name == "NOT_EQUAL"))


def _counts_within_channel(s: Symptom) -> bool | None:
    return s.acts_as(s.giving(s.results[0], s.results[1] % s.values[0][0, 0].size))


def _orders_bits(s: Symptom) -> bool | None:
    if s.name == "Shrink":
        x, limit, bias = s.values[0], np.float32(s.option("lambd", 0.5)), s.option("bias", 0)
        is_less = x.view(np.int32) < (-limit).view(np.int32)
        return s.gives(np.where(x > limit, x - bias, np.where(is_less, x + bias, 0)))
    return s.acts_as(s.with_operands({at: value.view(np.int32) for at, value in enumerate(s.values)}))


def _approximates_gelu(s: Symptom) -> bool | None:
    x = s.real()
    return s.gives_real(x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))) or None


def _goes_through_one(s: Symptom) -> bool | None:
    if s.name == "Log1p":
        return s.gives_real(np.log((1 + s.values[0]).astype(np.float64)))
    return s.is_within(2**-22, of=1) and bool(((1 + s.got).astype(np.float32) == 1 + s.got).all())


def _reduces_everything(s: Symptom) -> bool:
    return s.actual().shape in ((), (1,) * s.values[0].ndim)


def _has_two_first_axes_swapped(s: Symptom) -> bool | None:
    return s.actual().shape == s.results[0].swapaxes(0, 1).shape if s.is_misshapen else None


def _pads_as_same_upper(s: Symptom) -> bool | None:
    return s.acts_as(s.with_options(auto_pad="SAME_UPPER")) or None


def _ignores_lengths(s: Symptom) -> bool | None:
    full = s.with_operands({4: np.full_like(s.values[4], len(s.values[0]))})
    return s.acts_as(full) or None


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
        "ArgMax and ArgMin read integers as floats",
        "Arg(Max|Min)|ARG_(MAX|MIN)",
        lambda s: "int" in s.dtype,
        source="source/backend/cpu/CPUArgMax.cpp",
    ),
    Entry(
        "mnn-batch-normalization-of-inputs",
        "mnn",
        "The converter dies on a BatchNormalization whose parameters are not constants",
        "BatchNormalization",
        lambda s: any(item.constant is None for item in s.operands[1:]),
        Shows.FAILURE,
        segfaults_on_load,
    ),
    Entry(
        "mnn-concat-from-sequence-negative-axis",
        "mnn",
        "ConcatFromSequence fails on an axis that counts from the end",
        "ConcatFromSequence",
        lambda s: s.option("axis") < 0,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.says("elements in seq have different shape|SIGABRT") or None,
        source="source/shape/ShapeTensorArray.cpp",
    ),
    Entry(
        "mnn-conv-1d-keeps-added-axis",
        "mnn",
        "As an output, the result of a Conv with one spatial axis keeps an axis that the converter has added",
        "Conv(Transpose)?",
        lambda s: s.rank == 3,
        Shows.SHAPE,
        signature=lambda s: s.actual().shape == (*s.results[0].shape, 1),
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
        "mnn-dequantize-linear-in-blocks",
        "mnn",
        "DequantizeLinear ignores `block_size`: its values are wrong, or the converter dies",
        "DequantizeLinear",
        lambda s: s.option("block_size"),
        Shows.VALUES | Shows.FAILURE,
        source="tools/converter/source/optimizer/onnxextra/OnnxDeQuantizeLinear.cpp",
    ),
    Entry(
        "mnn-dequantize-linear-of-input",
        "mnn",
        "DequantizeLinear takes an input for packed channels, and reads and writes beyond it",
        "DequantizeLinear",
        lambda s: s.operator.inputs[0] in s.body.inputs,
        Shows.VALUES | Shows.FAILURE,
        source="source/backend/cpu/CPUInt8ToFloat.cpp",
    ),
    Entry(
        "mnn-dequantize-linear-swaps-axes",
        "mnn",
        "DequantizeLinear takes any operand with 4 axes for weights, and swaps its first two axes",
        "DequantizeLinear",
        lambda s: s.values[0].ndim == 4 and max(s.values[0].shape[:2]) > 1,
        Shows.VALUES | Shows.SHAPE,
        signature=_has_two_first_axes_swapped,
        source="tools/converter/source/optimizer/onnxextra/OnnxDeQuantizeLinear.cpp",
    ),
    Entry(
        "mnn-det-keeps-sign",
        "mnn",
        "Det does not change its sign when it swaps two rows",
        "Det",
        lambda s: s.values[0].shape[-1] > 1,
        signature=lambda s: s.gives(-s.results[0]) or None,
        source="source/backend/cpu/CPUDet.cpp",
    ),
    Entry(
        "mnn-det-of-small-pivots",
        "mnn",
        "Det takes a pivot under 1e-6 for 0",
        "Det",
        lambda s: abs(s.wanted) < 1e-6 * max(s.largest, 1) ** (s.values[0].shape[-1] - 1),
        signature=lambda s: s.got == 0,
        source="source/backend/cpu/CPUDet.cpp",
    ),
    Entry(
        "mnn-empty-split",
        "mnn",
        "A result of Split that has no elements cannot be read",
        "Split|SPLIT_V",
        lambda s: not all(value.size for value in s.results),
        Shows.FAILURE,
        signature=lambda s: s.says("readMap"),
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
        "mnn-expm1-cancels",
        "mnn",
        "Expm1 and Log1p add or subtract 1 in float32, which loses a small argument's digits",
        "Expm1|Log1p",
        lambda s: abs(s.where_wrong()) < 1,
        signature=_goes_through_one,
    ),
    Entry(
        "mnn-fmod-cancels",
        "mnn",
        "Mod of floats probably subtracts a rounded product, which loses digits if the quotient is large",
        "Mod",
        lambda s: s.dtype == "float32" and abs(s.where_wrong()) > abs(s.where_wrong(1)),
        signature=lambda s: abs(s.got - s.wanted) <= 2**-23 * abs(s.where_wrong()),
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
        "mnn-gelu-is-approximate",
        "mnn",
        "An exact GELU is computed with tanh",
        "(Bias)?Gelu|GELU",
        lambda s: s.option("approximate", "none") in ("none", False),
        signature=_approximates_gelu,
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
        "Less|LESS|Shrink",
        lambda s: s.dtype == "float32",
        signature=_orders_bits,
    ),
    Entry(
        "mnn-log-softmax-does-not-flatten",
        "mnn",
        "Before opset 13, LogSoftmax takes only its axis, and not all from there on",
        "LogSoftmax",
        lambda s: s.operator.version < 13,
        signature=lambda s: s.acts_as(s.with_operator(version=13)),
        source="tools/converter/source/optimizer/onnxextra/OnnxLogSoftmax.cpp",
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
        "mnn-lstm-without-cell-state",
        "mnn",
        "An LSTM that is given its first output but not its first cell state dies",
        "LSTM",
        lambda s: s.has(5) and not s.has(6),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV|SIGABRT"),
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
        segfaults_on_load,
    ),
    Entry(
        "mnn-negative-index",
        "mnn",
        "GatherND, GatherElements and ScatterElements do not count a negative index from the end",
        "GatherND|(Gather|Scatter)Elements",
        has_negative_index,
    ),
    Entry(
        "mnn-pad-fills-three-axes",
        "mnn",
        "In a tensor of more than three axes, the padding of the first ones may be filled with zeros",
        "Pad|PADV2|MIRROR_PAD",
        lambda s: s.rank > 3,
        signature=lambda s: bool((s.got == 0).all()) or None,
        source="source/geometry/GeometryCrop.cpp",
    ),
    Entry(
        "mnn-pad-ignores-axes",
        "mnn",
        "Pad ignores its operand `axes`, and reads amounts for every axis",
        "Pad",
        lambda s: s.has(3),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.says("SIGABRT") or None,
        source="tools/converter/source/optimizer/onnxextra/OnnxPad.cpp",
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
        "mnn-prelu-of-integers",
        "mnn",
        "PRelu compares integers with a float 0, and fails",
        "PRelu",
        lambda s: s.is_integer,
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.says("Compute Shape Error") or None,
        source="tools/converter/source/optimizer/onnxextra/OnnxPrelu.cpp",
    ),
    Entry(
        "mnn-quantize-linear-gives-int8",
        "mnn",
        "A quantiser to uint8 gives a result of the type int8",
        "(Dynamic)?QuantizeLinear",
        lambda s: s.result.dtype == "uint8",
        Shows.SHAPE,
        signature=lambda s: s.actual().dtype == np.int8,
        source="tools/converter/source/optimizer/onnxextra/OnnxQuantizeLinear.cpp",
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
        "mnn-recurrent-ignores-lengths",
        "mnn",
        "The recurrent operators ignore `sequence_lens`",
        "RNN|GRU|LSTM",
        lambda s: s.has(4) and s.values[4].min() < len(s.values[0]),
        signature=_ignores_lengths,
        source="tools/converter/source/optimizer/onnxextra/OnnxLSTMMerge.cpp",
    ),
    Entry(
        "mnn-recurrent-ignores-reverse",
        "mnn",
        "The recurrent operators run forwards when their direction is `reverse`",
        "RNN|GRU|LSTM",
        lambda s: s.option("direction") == "reverse",
        signature=lambda s: ignores("direction", "clip")(s) or None,
        source="tools/converter/source/optimizer/onnxextra/OnnxLSTMMerge.cpp",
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
        "mnn-reduction-ignores-axes",
        "mnn",
        "ReduceL1 and its kin ignore `axes` as an operand, and reduce every axis",
        "Reduce(L1|L2|LogSum|LogSumExp|SumSquare)",
        lambda s: s.has(1) and 0 < s.values[1].size < s.values[0].ndim,
        Shows.SHAPE,
        signature=_reduces_everything,
        source="tools/converter/source/optimizer/onnxextra/OnnxReduceL2.cpp",
    ),
    Entry(
        "mnn-reduction-ignores-noop",
        "mnn",
        "Reductions ignore `noop_with_empty_axes`, and reduce every axis",
        _REDUCTIONS,
        reduces_nothing,
        Shows.SHAPE,
        signature=_reduces_everything,
    ),
    Entry(
        "mnn-resize-ignores-roi",
        "mnn",
        "Resize with `tf_crop_and_resize` ignores `roi`",
        "Resize",
        lambda s: s.option("coordinate_transformation_mode") == "tf_crop_and_resize",
        source="tools/converter/source/optimizer/onnxextra/OnnxUpsample.cpp",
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
        "mnn-same-lower-is-same-upper",
        "mnn",
        "Convolutions and pools take SAME_LOWER for SAME_UPPER",
        "Conv(Transpose)?|(Max|Average)Pool",
        lambda s: s.option("auto_pad") == "SAME_LOWER",
        signature=_pads_as_same_upper,
        source="tools/converter/source/optimizer/onnxextra/OnnxConvolutionMerge.cpp",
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
        "mnn-sequence-length-has-an-axis",
        "mnn",
        "SequenceLength gives a vector of one element, and not a scalar",
        "SequenceLength",
        lambda s: True,
        Shows.SHAPE,
        signature=lambda s: s.actual().shape == (1,),
        source="source/shape/ShapeTensorArray.cpp",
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
        "mnn-split-to-sequence-drops-axis",
        "mnn",
        "SplitToSequence applies `keepdims` although it has a `split`",
        "SplitToSequence",
        lambda s: s.has(1) and s.tensor(1).size == 1 and not s.option("keepdims", 1),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        source="source/shape/ShapeTensorArray.cpp",
    ),
    Entry(
        "mnn-split-to-sequence-gives-floats",
        "mnn",
        "SplitToSequence takes every type for float32",
        "SplitToSequence",
        lambda s: s.dtype != "float32",
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: any(value.dtype == np.float32 for value in s.violation.actual) or None,
        source="tools/converter/source/onnx/SequenceOnnx.cpp",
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
        "mnn-uint8-arithmetic-dies",
        "mnn",
        "Element-wise arithmetic on uint8 is accepted, and dies",
        "Abs|Sign|Neg|Add|Sub|Mul|Div|Mod|ADD|SUB|MUL|DIV",
        lambda s: s.dtype == "uint8",
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV"),
    ),
    Entry(
        "mnn-uint8-comparison",
        "mnn",
        "Comparisons, MaxPool and TopK accept uint8, and give what does not follow from its values",
        "(Greater|Less)(OrEqual)?|(GREATER|LESS)(_EQUAL)?|Equal|(NOT_)?EQUAL|Max|Min|MAXIMUM|MINIMUM|MaxPool|TopK|TOPK_V2",
        lambda s: s.dtype == "uint8",
        Shows.VALUES | Shows.FAILURE,
    ),
    Entry(
        "mnn-upsample-without-mode",
        "mnn",
        "Upsample fails if `mode` is left at its default",
        "Upsample",
        lambda s: s.option("mode") is None,
        Shows.FAILURE,
        signature=lambda s: s.says("code=2 in onForward"),
        source="tools/converter/source/optimizer/onnxextra/OnnxUpsample.cpp",
    ),
    Entry(
        "mnn-where-does-not-broadcast",
        "mnn",
        "Where does not broadcast its last operand if the second has the result's size",
        "Where|SELECT_V2",
        lambda s: 1 < s.values[2].size < s.values[1].size == s.results[0].size,
        Shows.VALUES | Shows.FAILURE,
        source="source/geometry/GeometrySelect.cpp",
    ),
)
