"""Known causes in ONNX Runtime."""

from typing import Any

import numpy as np

from ..judge.checks.changed_output import is_freed_input
from .entry import Entry, Shows, Standing, Workaround
from .signatures import exponential_leaves_range
from .symptom import Symptom


def _starts_from_lowest_float(s: Symptom) -> bool | None:
    """A window of nothing but -inf gives the lowest float, and keeps the index -1 that it started with."""
    is_lost = np.isneginf(s.results[0])
    values = np.where(is_lost, np.finfo(s.dtype).min, s.results[0])
    if s.acts_as(s.giving(values, *(np.where(is_lost, -1, indices) for indices in s.results[1:]))):
        return True
    return None if 1 in s.wrong_outputs else False


def _pads_for_overhang(s: Symptom) -> bool | None:
    window = np.array(s.option("kernel_shape"))
    before = np.array(s.option("pads", (0,) * len(window))[: len(window)])
    reach = (np.array(s.results[0].shape[2:]) - 1) * s.option("strides", 1) + window
    after = np.maximum(reach - before - s.values[0].shape[2:], 0)
    return s.acts_as(s.with_options(pads=(*before.tolist(), *after.tolist()), ceil_mode=0)) or None


def _pads_as_if_undilated(s: Symptom) -> bool | None:
    """Negative padding either is rejected or cuts the operand."""
    if s.fails:
        return s.says("padding values must be non-negative") or None
    x, strides = s.values[0], np.array(s.option("strides", 1))
    sizes = np.array(x.shape[2:])
    total = (-(-sizes // strides) - 1) * strides + s.option("kernel_shape") - sizes
    before = np.trunc((total + (s.option("auto_pad") == "SAME_LOWER")) / 2).astype(int)
    pads = np.concatenate([before, total - before])
    kept: Any = (..., *map(slice, np.maximum(-before, 0), sizes + np.minimum(total - before, 0)))
    variant = s.with_options(auto_pad="NOTSET", pads=tuple(np.maximum(pads, 0).tolist()))
    return s.acts_as(variant.with_operands({0: x[kept]})) or None


def _slices_to_the_beginning(s: Symptom) -> bool | None:
    ends, steps = s.values[2], s.values[4]
    is_largest = np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)
    return s.acts_as(s.with_operands({2: np.where(is_largest, np.iinfo(ends.dtype).min, ends)}))


def _reads_matrix_untransposed(s: Symptom) -> bool | None:
    matrices = {at: value for at, value in enumerate(s.values) if value.ndim > 1}
    as_stored = {at: value.swapaxes(-1, -2).reshape(value.shape) for at, value in matrices.items()}
    return s.acts_as(s.with_operands(as_stored)) or None


def _crops_only_resized_axes(s: Symptom) -> bool | None:
    axes = list(s.option("axes") or range(s.values[0].ndim))
    is_kept = np.equal(s.values[0].shape, s.results[0].shape)[axes]
    region = np.where(is_kept, [[0], [1]], s.values[1].reshape(2, -1))
    return s.acts_as(s.with_operands({1: region.reshape(-1).astype(s.values[1].dtype)})) or None


def _lacks_an_axis(s: Symptom) -> bool:
    pairs = zip(s.violation.actual, s.violation.expected, strict=True)
    return any((given.ndim + 1, given.size) == (right.ndim, right.size) for given, right in pairs)


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "onnxruntime-output-points-into-input",
        "onnxruntime",
        "Where an input is an output too, the Python binding returns an array on the input's memory that does"
        " not keep the input alive",
        ".*",
        lambda s: bool(set(s.body.inputs) & set(s.body.outputs)),
        Shows.LATER,
        signature=lambda s: is_freed_input(s.body, s.violation),
        workaround=Workaround(advice="copy that output before the input is freed"),
        last_version="1.25.1",
    ),
    Entry(
        "onnxruntime-col2im-dilated-in-3d",
        "onnxruntime",
        "With three spatial axes and `dilations`, elements land in the wrong places",
        "Col2Im",
        lambda s: len(s.option("dilations")) > 2 and max(s.option("dilations")) > 1,
    ),
    Entry(
        "onnxruntime-crop-ignored-at-same-size",
        "onnxruntime",
        "`tf_crop_and_resize` does not crop an axis that keeps its size",
        "Resize",
        lambda s: (
            s.option("coordinate_transformation_mode") == "tf_crop_and_resize"
            and np.equal(s.values[0].shape, s.results[0].shape).any()
        ),
        signature=_crops_only_resized_axes,
    ),
    Entry(
        "onnxruntime-deformable-convolution-only-in-2d",
        "onnxruntime",
        "A DeformConv with one or three spatial axes is loaded, and rejected as it runs",
        "DeformConv",
        lambda s: s.values[0].ndim != 4,
        Shows.FAILURE,
        signature=lambda s: s.says("Input X must be 4D"),
    ),
    Entry(
        "onnxruntime-division-of-least-integer",
        "onnxruntime",
        "Integer division checks for a zero divisor, but not for overflow",
        "Div|Mod",
        lambda s: s.values[0].min() <= -(2**31),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGFPE"),
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/math/element_wise_ops.cc, Div::Compute"
        ),
    ),
    Entry(
        "onnxruntime-float-data-is-quantized",
        "onnxruntime",
        "A product with dequantised weights becomes MatMulNBits, whose default accuracy level rounds"
        " float data to 8 bits",
        "MatMul|Gemm",
        lambda s: s.beside("DequantizeLinear"),
        standing=Standing.SETTING,
        source=(
            "microsoft/onnxruntime: include/onnxruntime/core/session/"
            "onnxruntime_session_options_config_keys.h, kOrtSessionOptionsQDQMatMulNBitsAccuracyLevel"
        ),
        workaround=Workaround(option="session.qdq_matmulnbits_accuracy_level=1"),
    ),
    Entry(
        "onnxruntime-float16-log-sum-exp-overflows",
        "onnxruntime",
        "A float16 ReduceLogSumExp probably runs as Exp, ReduceSum and Log, and overflows",
        "ReduceLogSumExp",
        lambda s: s.dtype == "float16",
        signature=exponential_leaves_range,
    ),
    Entry(
        "onnxruntime-float16-max-pool-gives-no-indices",
        "onnxruntime",
        "The float16 kernel is chosen although it does not write the indices",
        "MaxPool",
        lambda s: s.dtype == "float16" and len(s.operator.outputs) > 1 and "aarch64" in s.processor,
        Shows.FAILURE,
        processor="Arm with float16 arithmetic",
    ),
    Entry(
        "onnxruntime-float16-softplus-overflows",
        "onnxruntime",
        "ONNX defines Softplus as Exp, Add and Log, which overflow; float64, and float16 in opset 18,"
        " probably run that way",
        "Softplus|Mish",
        lambda s: s.dtype in ("float16", "float64"),
        signature=exponential_leaves_range,
        standing=Standing.LIMIT,
        source=("onnx/onnx: onnx/defs/math/old.cc, Softplus"),
    ),
    Entry(
        "onnxruntime-float64-shrink-is-rounded",
        "onnxruntime",
        "Shrink converts every value to float32 first",
        "Shrink",
        lambda s: s.dtype == "float64",
        signature=lambda s: (
            s.fits_in("float32") and s.is_within(1e-6, max(s.largest, abs(s.option("bias", 0))))
        ),
        source=("microsoft/onnxruntime: onnxruntime/core/providers/cpu/nn/shrink.cc, ShrinkCore"),
    ),
    Entry(
        "onnxruntime-int64-power-is-rounded",
        "onnxruntime",
        "An int64 power goes through `std::pow`, and so through float64",
        "Pow",
        lambda s: s.result.dtype == "int64" and (abs(s.wanted) >= 2**53),
        signature=lambda s: s.gives(np.power(s.values[0].astype(np.float64), s.values[1])),
        source=("microsoft/onnxruntime: onnxruntime/core/providers/cpu/math/element_wise_ops.cc, PowImpl"),
    ),
    Entry(
        "onnxruntime-int64-sum-is-rounded",
        "onnxruntime",
        "Integers are summed in float64 to avoid overflow; a comment in the source accepts the"
        " rounding beyond 2^53",
        "Reduce(Sum|SumSquare|L1|Prod|Mean)",
        lambda s: s.dtype == "int64" and max(s.largest * s.values[0].size, abs(s.wanted).min()) >= 2**53,
        signature=lambda s: s.fits_in("float64") and s.is_within(1e-12),
        standing=Standing.LIMIT,
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/reduction/reduction_ops.h, "
            "ReduceAggregatorSum"
        ),
    ),
    Entry(
        "onnxruntime-inverse-dft-scale-in-float32",
        "onnxruntime",
        "A float64 inverse DFT probably computes 1 / N in float32",
        "DFT",
        lambda s: s.dtype == "float64" and s.option("inverse"),
        signature=lambda s: s.is_within(1e-6),
    ),
    Entry(
        "onnxruntime-max-pool-loses-infinity",
        "onnxruntime",
        "The search for a maximum starts from the lowest finite float, so -inf is lost",
        "(Global)?MaxPool",
        lambda s: np.isneginf(s.values[0]).any(),
        signature=_starts_from_lowest_float,
        source=(
            "microsoft/onnxruntime: onnxruntime/core/mlas/lib/pooling.cpp, MLAS_MAXIMUM_POOLING::InitialValue"
        ),
    ),
    Entry(
        "onnxruntime-pairs-of-products-saturate",
        "onnxruntime",
        "Each pair of uint8 by int8 products is summed in 16 bits, and saturates; in convolutions too",
        "(QLinear|DynamicQuantize|Q)?(Conv|MatMul|Gemm|LSTM|Attention)(Integer(ToFloat)?)?",
        lambda s: (
            "avx2" in s.processor
            and "vnni" not in s.processor
            and any("int8" in item.dtype for item in s.graph.tensors())
        ),
        standing=Standing.SETTING,
        source=(
            "microsoft/onnxruntime: include/onnxruntime/core/session/"
            "onnxruntime_session_options_config_keys.h, kOrtSessionOptionsAvx2PrecisionMode"
        ),
        workaround=Workaround(
            option="session.x64quantprecision=1",
            advice="or quantise the weights to 7 bits, with reduce_range",
        ),
        processor="AVX2 without VNNI",
    ),
    Entry(
        "onnxruntime-quantized-pool-counts-overhang",
        "onnxruntime",
        "Fused with its quantisers, AveragePool counts what `ceil_mode` adds as padding; alone it does not",
        "(QLinear)?AveragePool",
        lambda s: (
            s.option("ceil_mode")
            and s.option("count_include_pad")
            and ("float32" not in s.dtypes or s.beside("QuantizeLinear"))
        ),
        signature=_pads_for_overhang,
        source=(
            "microsoft/onnxruntime: onnxruntime/contrib_ops/cpu/quantization/qlinear_pool.cc, "
            "QLinearPool1DTask"
        ),
        workaround=Workaround(option="session.disable_quant_qdq=1"),
    ),
    Entry(
        "onnxruntime-quantized-pool-with-dilations",
        "onnxruntime",
        "The optimiser fuses AveragePool with its quantisers into an operator that has no `dilations`",
        "AveragePool",
        lambda s: s.option("dilations"),
        Shows.FAILURE,
        signature=lambda s: s.says("dilations for operator QLinearAveragePool"),
        workaround=Workaround(option="session.disable_quant_qdq=1"),
    ),
    Entry(
        "onnxruntime-resize-to-same-shape-copies",
        "onnxruntime",
        "The input is copied if the result has its shape, whatever the scales",
        "Resize|Upsample",
        lambda s: s.results[0].shape == s.values[0].shape,
        signature=lambda s: s.gives(s.values[0]),
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/tensor/upsample.cc, Upsample::BaseCompute"
        ),
    ),
    Entry(
        "onnxruntime-same-padding-ignores-dilations",
        "onnxruntime",
        "Pools leave `dilations` out when they work out the padding for `auto_pad`",
        "(Max|Average|Lp)Pool",
        lambda s: "SAME" in str(s.option("auto_pad")) and max(s.option("dilations") or [1]) > 1,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=_pads_as_if_undilated,
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/nn/pool_attributes.h, "
            "ComputeSizePadDilations"
        ),
    ),
    Entry(
        "onnxruntime-same-padding-is-negative",
        "onnxruntime",
        "With a stride beyond the window, `auto_pad` gives pools negative padding, which they then reject",
        "(Max|Average|Lp)Pool|Conv.*",
        lambda s: (
            "SAME" in str(s.option("auto_pad"))
            and np.greater(s.option("strides"), s.option("kernel_shape")).any()
        ),
        Shows.VALUES | Shows.FAILURE,
        signature=_pads_as_if_undilated,
        same_as=("onnxruntime-same-padding-ignores-dilations"),
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/nn/pool_attributes.h, "
            "ComputeSizePadDilations"
        ),
    ),
    Entry(
        "onnxruntime-single-block",
        "onnxruntime",
        "Blocked quantisation of a vector in one block is taken for the per-tensor kind, and"
        " rejected as it runs",
        "(De)?[Qq]uantizeLinear",
        lambda s: s.option("block_size"),
        Shows.FAILURE,
        signature=lambda s: s.says("block_size must be 0"),
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/quantization/quantize_linear.cc, "
            "PrepareForQDQ"
        ),
    ),
    Entry(
        "onnxruntime-single-query-is-not-causal",
        "onnxruntime",
        "With a cache, `is_causal` is ignored for a single query",
        "Attention",
        lambda s: s.option("is_causal") and s.has(4) and s.values[0].shape[-2] == 1,
        signature=lambda s: s.acts_as(s.with_options(is_causal=0)),
    ),
    Entry(
        "onnxruntime-slice-backwards-to-largest-end",
        "onnxruntime",
        "With a negative step, the largest integer as the end is read as the beginning, where ONNX clamps it",
        "Slice",
        lambda s: ((s.values[2] >= 2**31 - 1) & (s.values[4] < 0)).any(),
        Shows.SHAPE | Shows.FAILURE,
        signature=_slices_to_the_beginning,
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/tensor/slice_helper.h, PrepareForCompute"
        ),
    ),
    Entry(
        "onnxruntime-split-to-sequence-drops-axis",
        "onnxruntime",
        "`keepdims=0` is applied although `split` is a given scalar, where ONNX says to ignore it",
        "SplitToSequence",
        lambda s: s.option("keepdims") == 0 and s.has(1) and not s.tensor(1).shape,
        Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: (s.says("new size") if s.fails else _lacks_an_axis(s)) or None,
    ),
    Entry(
        "onnxruntime-transpose-before-two-products",
        "onnxruntime",
        "Loading dies on a float16 Transpose of batch axes that two MatMuls read, one with a higher rank",
        "Transpose",
        lambda s: s.beside("MatMul") and s.dtype == "float16" and s.says("SIGSEGV"),
        Shows.FAILURE,
        workaround=Workaround(option="optimization.disable_specified_optimizers=MatmulTransposeFusion"),
    ),
    Entry(
        "onnxruntime-transpose-lost-before-vector",
        "onnxruntime",
        "Times a vector, a matrix is read as contiguous rows, so a Transpose that was fused into the"
        " MatMul is lost",
        "MatMul",
        lambda s: s.beside("Transpose") and 1 in (len(s.values[0].shape), len(s.values[1].shape)),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=_reads_matrix_untransposed,
        source=(
            "microsoft/onnxruntime: onnxruntime/core/providers/cpu/math/matmul_helper.h, "
            "MatMulComputeHelper::Compute"
        ),
        workaround=Workaround(option="optimization.disable_specified_optimizers=MatmulTransposeFusion"),
    ),
)
