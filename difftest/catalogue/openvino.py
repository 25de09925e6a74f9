"""Known causes in OpenVINO, but for those in openvino_onnx.py and openvino_quantized.py."""

import itertools
from dataclasses import replace

import numpy as np

from ..formats.graph import Array
from ..formats.storage import integer_range
from .entry import Entry, Shows, Standing, Workaround
from .signatures import has_trailing_constants, ignores_activation, picks_other_equal_elements
from .symptom import Symptom


def _computes_in_float32(s: Symptom) -> bool | None:
    if s.result.dtype == "float64" and not s.fits_in("float32") and not np.isnan(s.got).any():
        return False
    if s.result.dtype == "float64" and s.is_within(1e-4) and s.largest < 3e38:
        return True
    rounded = {
        at: _through(value, "float32") for at, value in enumerate(s.values) if value.dtype == "float64"
    }
    results = s.with_operands(rounded).results[0]
    largest = np.finfo(np.float32).max
    return s.gives(_through(results, "float32"), results.clip(-largest, largest)) or None


def _computes_in_int32(s: Symptom) -> bool | None:
    """A value that is too large wraps in some conversions, and saturates in others."""
    wide = {at: value for at, value in enumerate(s.values) if value.dtype == "int64"}
    predictions = []
    for choices in itertools.product((0, 1), repeat=min(len(wide), 3)):
        pairs = zip(wide.items(), itertools.cycle(choices))
        narrow = {at: _narrowed(value)[choice] for (at, value), choice in pairs}
        for result in s.with_operands(narrow).results[:1]:
            predictions += _narrowed(result) if result.dtype == "int64" else [result]
    return s.gives(*predictions) or None


def _narrowed(values: Array) -> list[Array]:
    return [_through(values, "int32"), np.asarray(values.clip(*integer_range("int32")))]


def _through(values: Array, dtype: str) -> Array:
    return values.astype(dtype).astype(values.dtype)


def _rounds_the_product(s: Symptom) -> bool | None:
    x, y = (s.real(at).astype(np.float32) for at in (0, 1))
    whole = np.floor(x / y) if s.name == "FLOOR_MOD" else np.trunc(x / y)
    return s.gives_real(x - whole * y, x - whole.astype(np.float64) * y) or None


def _keeps_last_update(s: Symptom) -> bool | None:
    indices, updates = s.values[0], s.real(1)
    result = np.zeros(s.results[0].shape)
    for at in np.ndindex(indices.shape[:-1]):
        result[tuple(indices[at])] = updates[at]
    return s.gives_real(result)


def _reads_latest_of_a_name(s: Symptom) -> bool | None:
    tensors, latest, operators = s.body.tensors, dict[str, int](), []

    def found(indices: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(latest.get(tensors[index].name, index) if index >= 0 else index for index in indices)

    for operator in s.body.operators:
        operators.append(replace(operator, inputs=found(operator.inputs)))
        latest |= {tensors[index].name: index for index in operator.outputs if tensors[index].name}
    return s.acts_as(s.with_body(operators=tuple(operators), outputs=found(s.body.outputs))) or None


def _gives_empty_results(s: Symptom) -> bool | None:
    if s.fails:
        return None
    pairs = zip(s.violation.actual, s.violation.expected, strict=True)
    return all(given.shape == right.shape or not given.size for given, right in pairs)


ENTRIES: tuple[Entry, ...] = (
    Entry(
        "openvino-float64-in-32-bits",
        "openvino",
        "float64 is computed in float32",
        ".*",
        lambda s: (
            "float64" in s.dtypes and (s.is_within(1e-4) or s.largest > 3e38 or np.all(abs(s.wanted) > 3e38))
        ),
        signature=_computes_in_float32,
        standing=Standing.LIMIT,
        source=(
            "openvinotoolkit/openvino: docs/articles_en/openvino-workflow/running-inference/"
            "inference-devices-and-modes/cpu-device.rst, Supported Model Precision"
        ),
    ),
    Entry(
        "openvino-fmod-is-rounded",
        "openvino",
        "A float remainder, which is exact, is computed as x - trunc(x / y) * y with a rounded product",
        "Mod|FLOOR_MOD",
        lambda s: not s.is_integer and (abs(s.got - s.wanted) <= 1e-3 * abs(s.where_wrong(0))),
        signature=_rounds_the_product,
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/emitters/plugin/x64/"
            "jit_eltwise_emitters.cpp, jit_mod_emitter::emit_isa"
        ),
    ),
    Entry(
        "openvino-gelu-is-coarse-near-zero",
        "openvino",
        "GELU, also one that is fused from Erf, probably uses a polynomial that is good to only about 1e-6",
        "GELU|Gelu|Erf",
        lambda s: (s.name != "Erf" or s.beside("Mul")) and "avx512f" in s.processor and s.is_within(2e-5, 1),
        processor="AVX-512",
    ),
    Entry(
        "openvino-gelu-of-infinity",
        "openvino",
        "With AVX-512, GELU evaluates a polynomial of the unclamped input, which turns infinity into NaN",
        "GELU|Gelu",
        lambda s: abs(s.where_wrong()) > 1e18,
        signature=lambda s: np.isnan(s.got),
        source=(
            "uxlfoundation/oneDNN: src/cpu/x64/injectors/jit_uni_eltwise_injector.cpp, "
            "gelu_erf_minimax_approx_compute_vector_fwd"
        ),
        processor="AVX-512",
    ),
    Entry(
        "openvino-int64-in-32-bits",
        "openvino",
        "int64 is computed in 32 bits",
        ".*",
        lambda s: "int64" in s.dtypes and max(s.largest, abs(s.wanted).min()) >= 2**31,
        signature=_computes_in_int32,
        standing=Standing.LIMIT,
        source=(
            "openvinotoolkit/openvino: docs/articles_en/openvino-workflow/running-inference/"
            "inference-devices-and-modes/cpu-device.rst, Supported Model Precision"
        ),
    ),
    Entry(
        "openvino-integer-div-floors",
        "openvino",
        "Integer DIV becomes a Divide with its default rounding, which floors, where TFLite truncates",
        "DIV|Div",
        lambda s: s.is_integer,
        signature=lambda s: s.gives(s.values[0] // s.values[1]),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_common/src/op/binary_op.cpp, "
            "translate_binary_op"
        ),
    ),
    Entry(
        "openvino-integer-pow-in-float",
        "openvino",
        "Integer POW is computed in float32",
        "POW|Pow",
        lambda s: s.is_integer,
        signature=lambda s: s.fits_in("float32") and np.isclose(s.got, s.wanted, 1e-5, 0),
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/emitters/plugin/x64/"
            "jit_eltwise_emitters.cpp, jit_power_dynamic_emitter::get_supported_precisions"
        ),
    ),
    Entry(
        "openvino-l2-normalization-floor",
        "openvino",
        "The floor of 1e-6 is put under the sum of squares, where TFLite puts it under the norm",
        "L2_NORMALIZATION",
        lambda s: (s.real() ** 2).sum(axis=-1).min() < 1e-4,
        signature=lambda s: s.gives_real(
            s.real() / np.sqrt((s.real() ** 2).sum(axis=-1, keepdims=True).clip(1e-6))
        ),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/op/l2_normalization.cpp, "
            "l2_normalization"
        ),
    ),
    Entry(
        "openvino-nan-is-greater",
        "openvino",
        "With AVX-512, GREATER is tested as not less or equal, and so is true for NaN;"
        " GREATER_EQUAL likewise",
        "GREATER(_EQUAL)?|Greater(OrEqual)?",
        lambda s: np.isnan(s.where_wrong(0) - s.where_wrong(1)),
        signature=lambda s: s.got == 1,
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/emitters/plugin/x64/jit_emitter.hpp, "
            "jit_emitter::_cmp_gt_os"
        ),
        processor="AVX-512",
    ),
    Entry(
        "openvino-nearest-half-pixel",
        "openvino",
        "`half_pixel_centers` of a nearest-neighbour resize is always read as false",
        "RESIZE_NEAREST_NEIGHBOR",
        lambda s: s.option("half_pixel_centers"),
        signature=lambda s: s.acts_as(s.with_options(half_pixel_centers=False)),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/decoder_flatbuffer.cpp, "
            "DecoderFlatBuffer::get_attribute"
        ),
    ),
    Entry(
        "openvino-padv2-ignores-run-time-filler",
        "openvino",
        "With static shapes, a filler that is no constant is taken as 0 while compiling and never read again",
        "PADV2",
        lambda s: s.tensor(2).constant is None,
        signature=lambda s: s.acts_as(s.with_operands({2: np.full_like(s.values[2], (s.zeros or [0])[-1])})),
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/pad.cpp, Pad::createPrimitive"),
    ),
    Entry(
        "openvino-scatter-nd-overwrites",
        "openvino",
        "SCATTER_ND overwrites where it should add the updates of one index",
        "SCATTER_ND",
        lambda s: len(np.unique(rows := s.values[0].reshape(-1, s.values[0].shape[-1]), axis=0)) < len(rows),
        signature=_keeps_last_update,
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_common/src/op/scatter_nd.cpp, "
            "translate_scatter_nd_op"
        ),
    ),
    Entry(
        "openvino-space-to-batch-pads-with-next-batch",
        "openvino",
        "A loop bound below zero is rounded up to zero, so padding is filled from the next batch",
        "SPACE_TO_BATCH_ND",
        lambda s: s.tensor(0).shape[0] > 1 and s.values[2].any() and (s.wanted == (s.zeros or [0])[-1]),
        signature=lambda s: np.isin(s.got, s.values[0][1:]).all() or None,
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/space_to_batch.cpp, "
            "SpaceToBatch::SpaceToBatchKernel"
        ),
    ),
    Entry(
        "openvino-tensors-of-one-name",
        "openvino",
        "Tensors are looked up by name, so inner tensors of one name are merged",
        ".*",
        lambda s: any(
            sum(other.name == item.name for other in s.graph.subgraphs[0].tensors) > 1
            for item in s.operands
            if item.name
        ),
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=_reads_latest_of_a_name,
        standing=Standing.UNUSUAL,
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/frontend.cpp, "
            "FrontEnd::translate_graph"
        ),
    ),
    Entry(
        "openvino-tflite-exp-of-nan",
        "openvino",
        "EXP clamps its input with an instruction that turns NaN into the upper limit",
        "EXP|Exp",
        lambda s: np.isnan(s.where_wrong()),
        signature=lambda s: np.isposinf(s.got),
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/emitters/plugin/x64/"
            "jit_eltwise_emitters.cpp, jit_exp_emitter::emit_isa"
        ),
    ),
    Entry(
        "openvino-top-k-is-unstable",
        "openvino",
        "The reader does not ask for a stable TopK, so of equal elements it may not take the first, as"
        " ONNX requires",
        "TopK|TOPK_V2",
        lambda s: s.wrong_outputs == [1] and len(np.unique(s.values[0])) < s.values[0].size,
        signature=picks_other_equal_elements,
        source=("openvinotoolkit/openvino: src/frontends/onnx/frontend/src/op/topk.cpp, topk"),
    ),
    Entry(
        "openvino-trailing-constants",
        "openvino",
        "Constants stored after the flatbuffer are taken for tensors that nothing has written, so the model"
        " does not load",
        ".*",
        has_trailing_constants,
        Shows.VALUES | Shows.SHAPE | Shows.FAILURE,
        signature=lambda s: s.says("should be either input, constant or should be already produced") or None,
        workaround=Workaround(path="inline"),
    ),
    Entry(
        "openvino-transpose-conv-activation",
        "openvino",
        "The fused activation is ignored",
        "TRANSPOSE_CONV",
        lambda s: s.activation != "NONE",
        signature=ignores_activation,
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/op/transpose_conv.cpp, "
            "transpose_conv"
        ),
    ),
    Entry(
        "openvino-while-without-a-turn",
        "openvino",
        "Results are taken from the loop's body even if it never ran, so a WHILE that makes no turn"
        " gives empty ones",
        "WHILE|Loop",
        lambda s: s.fails or not all(value.size for value in s.violation.actual),
        Shows.SHAPE | Shows.FAILURE,
        signature=_gives_empty_results,
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/tensoriterator.cpp, "
            "TensorIterator::reshapeAndFillOutput"
        ),
    ),
)
