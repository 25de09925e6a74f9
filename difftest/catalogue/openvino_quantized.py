"""Known causes in OpenVINO that need a quantized model."""

import itertools
import math
from typing import Any

import numpy as np

from ..formats.graph import Array
from ..formats.storage import integer_range
from ..ops.rounding import scale_and_zero
from ..ops.tflite.operands import CLAMPS
from .entry import Entry, Standing
from .signatures import stored_limits
from .symptom import Symptom

_MOST_PAIRS = 1024  # of products in one sum, each of which takes a run of the reference to predict


def _clamps_at_a_step(s: Symptom) -> bool | None:
    """Each wrong element must be a limit of the clamp, moved to a neighbouring step of an operand."""
    name = s.name if s.name.startswith("RELU") else s.activation
    limits = [limit for limit in {**CLAMPS, "RELU_0_TO_1": (0, 1)}[name] if limit]
    steps = itertools.product(limits, s.scales, (np.floor, np.ceil))
    return s.gives_real(*(rounded(limit / scale) * scale for limit, scale, rounded in steps)) or None


def _takes_other_last_weight(s: Symptom) -> bool | None:
    weights = s.values[1].copy()
    weights[:, -1] = weights[:, 0]
    return s.acts_as(s.with_operands({1: weights})) or None


def _keeps_inner_results_wide(s: Symptom) -> bool | None:
    wide = {
        at: np.asarray((writer.unsaturated - writer.zeros[-1]) * writer.scales[-1], np.float32)
        for at in range(len(s.values))
        if (writer := s.writer(at)) and writer.result.dtype == "int16"
    }
    return s.gives_real(s.in_floats().with_operands(wide).results[0]) or None


def _integers_behind(s: Symptom, position: int) -> Array:
    """Returns an operand as it is stored, or as the DequantizeLinear that writes it reads it."""
    writer = s.writer(position)
    return writer.values[0] if writer and writer.name == "DequantizeLinear" else s.values[position]


def _pair_can_saturate(s: Symptom) -> bool:
    """Whether two products can pass int16, once either operand is shifted to uint8 and the other to int8."""
    first, second = (_integers_behind(s, at) for at in (0, 3 if s.name.startswith("QLinear") else 1))
    if not all(value.dtype in (np.int8, np.uint8) for value in (first, second)):
        return s.beside("DequantizeLinear")  # the integers may lie further back

    def largest(value: Array, dtype: str) -> int:
        shift = integer_range(dtype)[0] - integer_range(value.dtype.name)[0]
        return int(abs(value.astype(np.int64) + shift).max())

    orders = ((first, second), (second, first))
    return any(2 * largest(one, "uint8") * largest(other, "int8") > 32767 for one, other in orders)


def _saturates_pairs(s: Symptom) -> bool | None:
    """Neighbours along the depth are multiplied as uint8 by int8, and their sum is clamped to int16.

    The reference finds each pair's sum, in a model of floats whose other weights are zero.
    """
    if s.name not in ("FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL") or not s.is_quantized:
        return None
    data = s.values[0].astype(np.float32) + (128 if s.dtype == "int8" else 0)
    weights = s.values[1].astype(np.float32)
    is_by_columns = s.name == "BATCH_MATMUL" and not s.option("adj_y")
    depth = weights.shape[-2 if is_by_columns else -1]
    taps = weights.shape[1:3] if s.name == "CONV_2D" else ()
    if math.prod(taps) * depth > 2 * _MOST_PAIRS:
        return None
    plain = s.with_options(fused_activation_function="NONE")
    floats = plain.with_operator(inputs=s.operator.inputs[:2]).with_operands({0: data})
    floats = floats.with_tensor(s.operator.outputs[0], dtype="float32", quantization=None)
    lost = np.zeros(s.results[0].shape)
    for tap, first in itertools.product(np.ndindex(*taps), range(0, depth - 1, 2)):
        pair = np.zeros_like(weights)
        at: Any = (..., *tap, slice(first, first + 2), *([slice(None)] if is_by_columns else []))
        pair[at] = weights[at]
        sums = floats.with_operands({1: pair}).results[0]
        lost += sums - sums.clip(-32768, 32767)
    step = s.scales[0] * scale_and_zero(s.tensor(1), 1)[0] / s.scales[-1]
    predicted = np.clip(np.rint(plain.unsaturated - lost * step), *stored_limits(s))
    # Some kernels pair other neighbours, or take their operands the other way round.
    return s.gives(predicted) or None


def _sums_stored_values(s: Symptom) -> bool | None:
    """The sum of the stored values is quantised twice over."""
    scale, zero = s.scales[-1], s.zeros[-1]
    floats = s.with_operands({0: s.values[0].astype(np.float32)})
    sums = floats.with_tensor(s.operator.outputs[0], dtype="float32", quantization=None).results[0]
    return (s.name == "CUMSUM" and s.gives_real(sums / scale + zero)) or None


def _saturates_difference(s: Symptom) -> bool | None:
    zero, limits = int(s.zeros[0]), integer_range(s.dtype)
    seen = (s.values[0].astype(np.int64) - zero).clip(*limits) + zero
    return s.acts_as(s.with_operands({0: seen.astype(s.dtype)})) or None


def _takes_first_bias(s: Symptom) -> bool | None:
    """The activation is ignored as well."""
    variant = s.with_operands({3: np.full_like(s.values[3], s.values[3].flat[0])})
    return s.acts_as(variant.with_options(fused_activation_function="NONE")) or None


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "openvino-clamp-on-the-input-grid",
        "openvino",
        "A quantised clamp, fused or not, is moved onto the stored integers, so its limits fall on the"
        " input's steps",
        ".*",
        lambda s: (
            s.is_quantized
            and (s.operator.name.startswith("RELU") or s.activation != "NONE")
            and s.is_within(1, 1 + max(s.scales) / s.scales[-1])
        ),
        signature=_clamps_at_a_step,
        source=(
            "openvinotoolkit/openvino: src/common/low_precision_transformations/src/clamp.cpp, "
            "ClampTransformation::transform"
        ),
    ),
    Entry(
        "openvino-dense-int4-odd-depth",
        "openvino",
        "With int4 weights of an odd depth and several rows of data, the last product is wrong",
        "FULLY_CONNECTED",
        lambda s: "int4" in s.dtypes and s.tensor(1).shape[-1] % 2,
        signature=_takes_other_last_weight,
    ),
    Entry(
        "openvino-equal-quantized-values-differ",
        "openvino",
        "A constant is dequantised by a product and an input by FakeQuantize, so equal values can differ",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: s.is_quantized,
        signature=lambda s: np.isclose(s.where_wrong(0), s.where_wrong(1), 1e-5, 1e-5 * max(s.scales)),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/tflite_transformations/"
            "tflite_quantize_resolver.cpp, TFLQuantizeReplacer"
        ),
    ),
    Entry(
        "openvino-inner-result-does-not-saturate",
        "openvino",
        "An int16 result between two operators does not saturate, probably since its quantisation is"
        " optimised away",
        ".*",
        lambda s: (
            s.dtype == "int16"
            and s.beside(".*")
            and s.operator.inputs[0] not in s.graph.subgraphs[0].inputs
            and np.isin(s.values[0], (-32768, 32767)).any()
        ),
        signature=_keeps_inner_results_wide,
    ),
    Entry(
        "openvino-pairs-of-products-saturate",
        "openvino",
        "As its makers document, pairs of 8-bit products saturate in 16 bits; in convolutions too",
        "FULLY_CONNECTED|.*CONV.*|BATCH_MATMUL|(QLinear)?(Conv|MatMul|Gemm)(Integer)?",
        lambda s: "avx2" in s.processor and "vnni" not in s.processor and _pair_can_saturate(s),
        signature=_saturates_pairs,
        standing=Standing.LIMIT,
        source=("openvinotoolkit/oneDNN: doc/advanced/int8_computations.md"),
        processor="AVX2 without VNNI",
    ),
    Entry(
        "openvino-quantized-cumsum",
        "openvino",
        "Quantised CUMSUM and WHILE are off by their scale, since the operand is not dequantised;"
        " STABLEHLO_COMPOSITE is off too",
        "CUMSUM|WHILE|STABLEHLO_COMPOSITE",
        lambda s: any(item.quantization and "int" in item.dtype for item in s.operands),
        signature=_sums_stored_values,
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/op_table.cpp, get_supported_ops"
        ),
    ),
    Entry(
        "openvino-quantized-reduce-min",
        "openvino",
        "Quantised REDUCE_MIN and REDUCE_MAX probably keep the difference from the zero point in"
        " the 8-bit type",
        "REDUCE_M(IN|AX)",
        lambda s: s.is_quantized and s.zeros[0],
        signature=_saturates_difference,
    ),
    Entry(
        "openvino-root-of-int16-zero",
        "openvino",
        "The root of an int16 zero is the least value, probably since zero dequantises to a little less",
        "R?SQRT|LOG",
        lambda s: s.is_quantized and (s.where_wrong() == 0),
        signature=lambda s: s.got == integer_range(s.result.dtype)[0],
    ),
    Entry(
        "openvino-space-to-batch-pads-with-stored-zero",
        "openvino",
        "Dequantisation is moved after SPACE_TO_BATCH_ND, which then pads with a stored 0 and not with"
        " the zero point",
        "SPACE_TO_BATCH_ND",
        lambda s: s.is_quantized and (s.wanted == s.zeros[-1]),
        signature=lambda s: s.got == 0,
        source=(
            "openvinotoolkit/openvino: src/common/low_precision_transformations/src/space_to_batch.cpp, "
            "SpaceToBatchTransformation::transform"
        ),
    ),
    Entry(
        "openvino-transpose-conv-bias",
        "openvino",
        "In uint8, every channel gets the first channel's bias",
        "TRANSPOSE_CONV",
        lambda s: s.result.dtype == "uint8" and len(np.unique(s.values[3])) > 1,
        signature=_takes_first_bias,
    ),
)
