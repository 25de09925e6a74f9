"""Known causes in onert."""

import numpy as np

from .entry import Entry, Shows, Workaround
from .signatures import (
    DAMAGED_MEMORY,
    dies_while_loading,
    has_trailing_constants,
    interpolates_in_1024ths,
    is_unwritten,
    read_as,
    uses_first_scale,
)
from .symptom import Symptom


def _has_grown(s: Symptom) -> bool:
    first, *later = (case.inputs[0].size for case in s.violation.cases)
    return any(size > first for size in later)


def _takes_larger_sizes(s: Symptom) -> bool:
    shapes = [(1,) * (s.rank - value.ndim) + value.shape for value in s.values]
    return s.actual().shape == tuple(map(max, *shapes))


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "onert-arg-max-of-int8",
        "onert",
        "ARG_MAX and ARG_MIN probably read int8 as uint8",
        "ARG_M(AX|IN)",
        lambda s: s.dtype == "int8" and s.values[0].min() < 0,
        signature=lambda s: s.acts_as(s.with_operands({0: s.values[0].view(np.uint8)})),
    ),
    Entry(
        "onert-bilinear-extrapolates",
        "onert",
        "With half-pixel centres, the int8 kernel extrapolates before the first element",
        "RESIZE_BILINEAR",
        lambda s: s.dtype == "int8" and s.option("half_pixel_centers"),
        signature=lambda s: interpolates_in_1024ths(s, extrapolates=True),
        source=(
            "Samsung/ONE: runtime/compute/cker/include/cker/operation/ResizeBilinear.h, "
            "ComputeInterpolationValues"
        ),
    ),
    Entry(
        "onert-bilinear-reads-past-the-row",
        "onert",
        "As in LiteRT, the int8 kernel's rounded step carries it past the end of a row",
        "RESIZE_BILINEAR",
        lambda s: s.dtype == "int8" and max(s.result.shape[1:3]) > 32,
        signature=lambda s: interpolates_in_1024ths(s, extrapolates=True),
        same_as=("litert-builtin-bilinear-reads-past-the-row"),
        source=(
            "Samsung/ONE: runtime/compute/cker/include/cker/operation/ResizeBilinear.h, "
            "ComputeInterpolationValues"
        ),
    ),
    Entry(
        "onert-dense-drops-dimensions",
        "onert",
        "The loader does not read `keep_num_dims`, so the result always has rank 2",
        "FULLY_CONNECTED",
        lambda s: s.option("keep_num_dims") and len(s.tensor(0).shape) != 2,
        Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_options(keep_num_dims=False)),
        source=("Samsung/ONE: runtime/onert/core/src/loader/BaseLoader.h, loadFC"),
    ),
    Entry(
        "onert-empty-concatenation-operand",
        "onert",
        "A constant without elements, such as an empty part or list of axes, kills the process",
        ".*",
        lambda s: any(not item.size for item in s.operands),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV"),
    ),
    Entry(
        "onert-empty-sum-has-an-element",
        "onert",
        "Broadcasting takes the larger size, also of 0 and 1",
        "ADD|SUB|MUL|DIV|M(AX|IN)IMUM",
        lambda s: any(not item.size and item.constant is None for item in s.operands),
        Shows.SHAPE | Shows.FAILURE,
        signature=_takes_larger_sizes,
        source=("Samsung/ONE: runtime/onert/core/src/util/ShapeInference.cc, broadcastShapes"),
    ),
    Entry(
        "onert-first-scale-for-all-channels",
        "onert",
        "Hybrid FULLY_CONNECTED and DEQUANTIZE accept per-channel scales, and use the first for all",
        "FULLY_CONNECTED|DEQUANTIZE",
        lambda s: s.has_channel_scales and s.result.dtype == "float32",
        signature=uses_first_scale,
        source=(
            "Samsung/ONE: runtime/onert/backend/cpu/ops/FullyConnectedLayer.cc, "
            "FullyConnectedLayer::fullyConnectedHybrid"
        ),
    ),
    Entry(
        "onert-floor-mod-traps",
        "onert",
        "Integer FLOOR_MOD divides by 0, and the least integer by -1",
        "FLOOR_MOD|FLOOR_DIV",
        lambda s: s.is_integer and (s.values[0].min() <= -(2**31) or not s.values[1].all()),
        Shows.FAILURE,
        signature=lambda s: s.says("SIGFPE"),
        source=("Samsung/ONE: runtime/compute/cker/include/cker/operation/FloorMod.h, FloorModElementwise"),
    ),
    Entry(
        "onert-gather-ignores-batch-dims",
        "onert",
        "The loader does not read GATHER's `batch_dims`",
        "GATHER",
        lambda s: s.option("batch_dims"),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_options(batch_dims=0)),
        source=("Samsung/ONE: runtime/onert/core/src/loader/BaseLoader.h, loadGather"),
    ),
    Entry(
        "onert-grouped-convolution",
        "onert",
        "A grouped convolution is accepted, and run as a plain one, beyond the end of its weights",
        "CONV_2D",
        lambda s: s.tensor(0).shape[3] != s.tensor(1).shape[3],
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.says(DAMAGED_MEMORY) or None,
        source=(
            "Samsung/ONE: runtime/compute/cker/include/cker/operation/optimized/Conv.h, multithreaded::Conv"
        ),
    ),
    Entry(
        "onert-hybrid-dense-exits",
        "onert",
        "The hybrid kernel ends the process on a fused activation that it lacks",
        "FULLY_CONNECTED",
        lambda s: s.is_hybrid and s.activation != "NONE",
        Shows.FAILURE,
        signature=lambda s: s.says(r"exited with status 1\b"),
        source=("Samsung/ONE: runtime/compute/cker/include/cker/PortableTensorUtils.h, ActivationFunctor"),
    ),
    Entry(
        "onert-hybrid-dense-keeps-first-batch",
        "onert",
        "The hybrid kernel sizes its scratch buffers at the first run, and a larger batch writes past them",
        "FULLY_CONNECTED",
        lambda s: s.is_hybrid and bool(s.tensor(0).dynamic_axes),
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: (_has_grown(s) and s.says(DAMAGED_MEMORY)) or None,
        source=(
            "Samsung/ONE: runtime/onert/backend/cpu/ops/FullyConnectedLayer.cc, "
            "FullyConnectedLayer::fullyConnectedHybrid"
        ),
    ),
    Entry(
        "onert-hybrid-depthwise-batch",
        "onert",
        "The hybrid kernel has room to quantise one image only, and writes the whole batch there",
        "DEPTHWISE_CONV_2D",
        lambda s: s.is_hybrid and s.tensor(0).shape[0] > 1,
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.says(DAMAGED_MEMORY) or None,
        source=(
            "Samsung/ONE: runtime/onert/backend/cpu/ops/DepthwiseConv2DLayer.cc, "
            "DepthwiseConvolutionLayer::prepareQ8iHybridPerChannel"
        ),
    ),
    Entry(
        "onert-if-operand-is-overwritten",
        "onert",
        "The memory plan counts only readers in a tensor's own kernel set, so it frees an operand that"
        " an IF has yet to read",
        "IF",
        lambda s: len(s.graph.subgraphs[0].operators) > 2,
        source=("Samsung/ONE: runtime/onert/core/include/backend/basic/BackendContextHelpers.h, planTensors"),
    ),
    Entry(
        "onert-infinity-is-clamped",
        "onert",
        "DIV, POW and the layers clamp float results to the largest finite value",
        "ADD|SUB|MUL|DIV|POW|.*CONV.*|FULLY_CONNECTED|.*POOL_2D",
        lambda s: np.isinf(s.wanted),
        signature=lambda s: s.clamps_infinity,
        source=("Samsung/ONE: runtime/onert/backend/cpu/ops/OperationUtils.h, CalculateActivationRange"),
    ),
    Entry(
        "onert-one-hot-of-int64",
        "onert",
        "ONE_HOT reads int64 indices as int32",
        "ONE_HOT",
        lambda s: s.dtype == "int64",
        Shows.VALUES | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_operands({0: read_as(s.values[0], "int32")})),
        source=("Samsung/ONE: runtime/onert/backend/cpu/ops/OneHotLayer.cc, OneHotLayer::oneHotImpl"),
    ),
    Entry(
        "onert-quantize-to-int8",
        "onert",
        "QUANTIZE from floats writes uint8, whatever the output's type",
        "QUANTIZE",
        lambda s: (s.dtype, s.result.dtype) == ("float32", "int8"),
        signature=lambda s: s.gives(s.unsaturated.clip(0, 255)),
        source=("Samsung/ONE: runtime/onert/backend/cpu/ops/QuantizeLayer.cc, QuantizeLayer::run"),
    ),
    Entry(
        "onert-quantized-sum-wraps",
        "onert",
        "Quantised SUM wraps where it should saturate",
        "SUM|MEAN",
        lambda s: s.is_quantized and s.should_saturate,
        signature=lambda s: s.gives(s.unsaturated),
        source=(
            "Samsung/ONE: runtime/compute/cker/include/cker/operation/Reduce.h, Reduce::QuantizedMeanOrSum"
        ),
    ),
    Entry(
        "onert-rank-5-is-cut-short",
        "onert",
        "Comparisons, MAXIMUM, MINIMUM, logic, SELECT_V2, FLOOR_DIV and SLICE take rank 5 but compute"
        " only part of the result",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?|M(AX|IN)IMUM|LOGICAL_.*|SELECT(_V2)?|FLOOR_(DIV|MOD)|SLICE|POW|SQUARED_DIFFERENCE",
        lambda s: s.rank >= 5,
        Shows.VALUES | Shows.FAILURE,
        signature=is_unwritten,
        source=("Samsung/ONE: runtime/onert/backend/cpu/ops/OperationUtils.h, getExtendedTensorShape"),
    ),
    Entry(
        "onert-select-by-rows",
        "onert",
        "SELECT is loaded as SELECT_V2, so a condition of rank 1 is broadcast along the last axis"
        " instead of choosing along the first",
        "SELECT",
        lambda s: len(s.tensor(0).shape) == 1 < s.rank,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_operator(name="SELECT_V2")),
        source=("Samsung/ONE: runtime/onert/core/src/loader/BaseLoader.h, loadOperation"),
    ),
    Entry(
        "onert-sequence-lstm",
        "onert",
        "It dies on even the plainest LSTM",
        ".*LSTM",
        lambda s: True,
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV"),
    ),
    Entry(
        "onert-space-to-batch-of-rank-3",
        "onert",
        "A tensor of rank 3 is accepted, and its shape is divided by a second block size read from"
        " beyond the constant",
        "SPACE_TO_BATCH_ND|BATCH_TO_SPACE_ND",
        lambda s: s.rank == 3,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: dies_while_loading(s, "SIGFPE") or None,
        source=("Samsung/ONE: runtime/onert/core/src/util/ShapeInference.cc, inferSpaceToBatchNDShape"),
    ),
    Entry(
        "onert-split-v-writes-nothing",
        "onert",
        "SPLIT_V leaves its outputs unwritten",
        "SPLIT_V",
        lambda s: True,
        signature=lambda s: not any(s.actual(place).any() for place in range(len(s.results))) or None,
    ),
    Entry(
        "onert-strided-slice-ignores-masks",
        "onert",
        "The loader does not read STRIDED_SLICE's `ellipsis_mask` and `new_axis_mask`",
        "STRIDED_SLICE",
        lambda s: s.option("ellipsis_mask") or s.option("new_axis_mask"),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_options(ellipsis_mask=0, new_axis_mask=0)),
        source=("Samsung/ONE: runtime/onert/core/src/loader/BaseLoader.h, loadStridedSlice"),
    ),
    Entry(
        "onert-tile-by-int64",
        "onert",
        "TILE and BROADCAST_TO read int64 sizes as int32",
        "TILE|BROADCAST_TO",
        lambda s: s.tensor(1).dtype == "int64",
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.acts_as(s.with_operands({1: read_as(s.values[1], "int32")})),
        source=(
            "Samsung/ONE: runtime/onert/core/src/compiler/StaticShapeInferer.cc, "
            "StaticShapeInferer::visit(Tile)"
        ),
    ),
    Entry(
        "onert-trailing-constants",
        "onert",
        "The loader ignores a buffer's offset, so constants stored after the flatbuffer have no data,"
        " and the process dies",
        ".*",
        has_trailing_constants,
        Shows.FAILURE,
        signature=lambda s: s.says("SIGSEGV") or None,
        source=("Samsung/ONE: runtime/onert/core/src/loader/BaseLoader.h, loadOperand"),
        workaround=Workaround(path="inline"),
    ),
    Entry(
        "onert-while-run-again",
        "onert",
        "A WHILE that makes no turn returns without freeing its condition's result, and a later run fails",
        "WHILE",
        lambda s: True,
        Shows.FAILURE,
        signature=lambda s: s.says("already allocated"),
        source=("Samsung/ONE: runtime/onert/core/src/backend/builtin/kernel/WhileLayer.cc, WhileLayer::run"),
    ),
)
