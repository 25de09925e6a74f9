"""Known causes in OpenVINO that need an operator of ONNX."""

import math
from dataclasses import replace

import numpy as np

from ..formats.storage import integer_range
from .entry import Entry, Shows, Standing
from .signatures import window_of_channels
from .symptom import Symptom


def _adds_epsilon(s: Symptom) -> bool | None:
    x, power = s.real(), s.option("p", 2)
    total = (abs(x) ** power).sum(axis=s.option("axis", -1), keepdims=True)
    return s.gives_real(x / (total + np.finfo(np.float32).eps) ** (1 / power))


def _normalizes_by_even_reach(s: Symptom) -> bool | None:
    """Predicts both defects of LRN, since one model may have both."""
    size = s.option("size")
    squares = window_of_channels(s.real(), 1, (size - 1) // 2, (size - 1) // 2)
    base = int(s.option("bias", 1)) + s.option("alpha", 1e-4) / size * squares
    return s.gives_real(s.real() * base ** -s.option("beta", 0.75))


def _lowest_gets_first_index(s: Symptom) -> bool | None:
    values, indices = s.results
    plane = math.prod(s.values[0].shape[2:])
    is_lowest = values <= (integer_range(s.dtype)[0] if s.is_integer else np.finfo(s.dtype).min)
    firsts = (0, indices // plane * plane)  # of the tensor, and of the window's own channel
    return s.acts_as(*(s.giving(values, np.where(is_lowest, first, indices)) for first in firsts))


def _transposes_indices(s: Symptom) -> bool | None:
    values, by_rows = s.with_options(storage_order=0).results
    turned = by_rows.transpose(0, 1, *range(by_rows.ndim - 1, 1, -1))
    return s.acts_as(replace(s, replacement=(values, turned))) or None


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "openvino-expand-to-scalar",
        "openvino",
        "An empty target shape is replaced by [1], so a scalar gains an axis",
        "Expand",
        lambda s: not s.values[0].ndim and not s.values[1].size,
        Shows.SHAPE,
        signature=lambda s: s.actual().shape == (1,),
        source=("openvinotoolkit/openvino: src/frontends/onnx/frontend/src/op/expand.cpp, expand"),
    ),
    Entry(
        "openvino-float64-sum-hangs",
        "openvino",
        "Compiling hangs on a float64 Sum that starts with three constants",
        "Sum|Mean|Max|Min",
        lambda s: s.dtype == "float64" and sum(bool(item.constant) for item in s.operands) >= 2,
        Shows.FAILURE,
        signature=lambda s: s.says("hung"),
    ),
    Entry(
        "openvino-hard-sigmoid-zero-attribute",
        "openvino",
        "An `alpha` or `beta` of 0 is replaced by its default",
        "HardSigmoid",
        lambda s: 0 in (s.option("alpha"), s.option("beta")),
        signature=lambda s: s.acts_as(
            s.with_options(alpha=s.option("alpha") or 0.2, beta=s.option("beta") or 0.5)
        ),
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/mathematics.cpp, Math::execute"),
    ),
    Entry(
        "openvino-lp-normalization-epsilon",
        "openvino",
        "An epsilon that ONNX does not have is probably added under the root",
        "LpNormalization",
        lambda s: True,
        signature=_adds_epsilon,
    ),
    Entry(
        "openvino-lrn-bias-is-truncated",
        "openvino",
        "`bias` is kept in an integer, and so truncated",
        "LRN",
        lambda s: s.option("bias", 1) % 1,
        signature=_normalizes_by_even_reach,
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/lrn.h, Lrn::k"),
    ),
    Entry(
        "openvino-lrn-of-even-size",
        "openvino",
        "The window reaches equally far to both sides, so one of even size leaves out its last channel",
        "LRN",
        lambda s: s.option("size") % 2 == 0,
        signature=_normalizes_by_even_reach,
        source=("uxlfoundation/oneDNN: src/cpu/ref_lrn.cpp, ref_lrn_fwd_t::execute_forward"),
    ),
    Entry(
        "openvino-max-pool-index-of-lowest",
        "openvino",
        "A window that holds only the type's lowest value gets index 0, which may lie outside it",
        "MaxPool",
        lambda s: (
            s.wrong_outputs == [1]
            and not s.option("storage_order")
            and (s.values[0] <= (0 if s.dtype == "uint8" else -128)).any()
        ),
        signature=_lowest_gets_first_index,
        source=(
            "openvinotoolkit/openvino: src/core/reference/include/openvino/reference/max_pool.hpp, "
            "max_pool_1d"
        ),
    ),
    Entry(
        "openvino-max-pool-storage-order",
        "openvino",
        "`storage_order` transposes the tensor of indices, where it should count them by columns",
        "MaxPool",
        lambda s: s.option("storage_order") and len(s.operator.outputs) > 1,
        Shows.VALUES | Shows.SHAPE,
        signature=_transposes_indices,
        source=(
            "openvinotoolkit/openvino: src/frontends/onnx/frontend/src/utils/pooling_factory.cpp, "
            "PoolingFactory::make_max_pool_with_indices"
        ),
    ),
    Entry(
        "openvino-reduce-l2-over-no-axes",
        "openvino",
        "With `noop_with_empty_axes`, the input is copied, where ONNX still squares it and takes the root",
        "Reduce(L1|L2|SumSquare|LogSum)",
        lambda s: s.option("noop_with_empty_axes"),
        signature=lambda s: s.gives(s.values[0]),
        standing=Standing.UNUSUAL,
        source=(
            "openvinotoolkit/openvino: src/frontends/onnx/frontend/src/op/reduce.cpp, make_ov_reduction_op"
        ),
    ),
    Entry(
        "openvino-resize-to-same-shape-copies",
        "openvino",
        "An axis that keeps its length is copied, whatever its scale",
        "Resize",
        lambda s: s.results[0].shape == s.values[0].shape,
        signature=lambda s: s.gives(s.values[0]),
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/interpolate.cpp, "
            "InterpolateExecutorBase::coordTransToInput"
        ),
    ),
    Entry(
        "openvino-softplus-cancels",
        "openvino",
        "Softplus of a negative number is the sum of two large terms that cancel, so it is lost and"
        " may be negative",
        "Softplus|Mish",
        lambda s: s.where_wrong() < 0,
        signature=lambda s: (
            abs(s.got - s.wanted) <= 1e-6 * (1 - s.where_wrong()) ** (2 if s.name == "Mish" else 1)
        ),
        source=(
            "uxlfoundation/oneDNN: src/cpu/x64/injectors/jit_uni_eltwise_injector.cpp, "
            "soft_relu_compute_vector_fwd"
        ),
    ),
)
