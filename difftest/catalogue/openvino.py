"""Known causes in OpenVINO."""

import numpy as np

from .entry import Entry, Shows, Standing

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
    ),
    Entry(
        "openvino-equal-quantized-values-differ",
        "openvino",
        "A constant is dequantised by a product and an input by FakeQuantize, so equal values can differ",
        "(NOT_)?EQUAL|(LESS|GREATER)(_EQUAL)?",
        lambda s: (
            s.is_quantized and np.isclose(s.where_wrong(0), s.where_wrong(1), 1e-5, 1e-5 * max(s.scales))
        ),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/tflite_transformations/"
            "tflite_quantize_resolver.cpp, TFLQuantizeReplacer"
        ),
    ),
    Entry(
        "openvino-expand-to-scalar",
        "openvino",
        "An empty target shape is replaced by [1], so a scalar gains an axis",
        "Expand",
        lambda s: not s.values[0].ndim and not s.values[1].size,
        Shows.SHAPE,
        source=("openvinotoolkit/openvino: src/frontends/onnx/frontend/src/op/expand.cpp, expand"),
    ),
    Entry(
        "openvino-float64-in-32-bits",
        "openvino",
        "float64 is computed in float32",
        ".*",
        lambda s: (
            "float64" in s.dtypes and (s.is_within(1e-4) or s.largest > 3e38 or np.all(abs(s.wanted) > 3e38))
        ),
        standing=Standing.LIMIT,
        source=(
            "openvinotoolkit/openvino: docs/articles_en/openvino-workflow/running-inference/"
            "inference-devices-and-modes/cpu-device.rst, Supported Model Precision"
        ),
    ),
    Entry(
        "openvino-float64-sum-hangs",
        "openvino",
        "Compiling hangs on a float64 Sum that starts with three constants",
        "Sum|Mean|Max|Min",
        lambda s: s.dtype == "float64" and s.says("hung"),
        Shows.FAILURE,
    ),
    Entry(
        "openvino-fmod-is-rounded",
        "openvino",
        "A float remainder, which is exact, is computed as x - trunc(x / y) * y with a rounded product",
        "Mod|FLOOR_MOD",
        lambda s: not s.is_integer and (abs(s.got - s.wanted) <= 1e-3 * abs(s.where_wrong(0))),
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
        lambda s: (
            (s.operator.name != "Erf" or s.beside("Mul"))
            and "avx512f" in s.processor
            and s.is_within(2e-5, 1)
        ),
        processor="AVX-512",
    ),
    Entry(
        "openvino-gelu-of-infinity",
        "openvino",
        "With AVX-512, GELU evaluates a polynomial of the unclamped input, which turns infinity into NaN",
        "GELU|Gelu",
        lambda s: np.isnan(s.got) & (abs(s.where_wrong()) > 1e18),
        source=(
            "uxlfoundation/oneDNN: src/cpu/x64/injectors/jit_uni_eltwise_injector.cpp, "
            "gelu_erf_minimax_approx_compute_vector_fwd"
        ),
        processor="AVX-512",
    ),
    Entry(
        "openvino-hard-sigmoid-zero-attribute",
        "openvino",
        "An `alpha` or `beta` of 0 is replaced by its default",
        "HardSigmoid",
        lambda s: 0 in (s.option("alpha"), s.option("beta")),
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/mathematics.cpp, Math::execute"),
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
    ),
    Entry(
        "openvino-int64-in-32-bits",
        "openvino",
        "int64 is computed in 32 bits",
        ".*",
        lambda s: "int64" in s.dtypes and max(s.largest, abs(s.wanted).min()) >= 2**31,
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
        lambda s: s.is_integer and (s.wanted - s.got == 1),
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
        lambda s: s.is_integer and s.is_within(1e-5),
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
        lambda s: (
            (s.real() ** 2).sum(axis=-1).min() < 1e-4
            and (abs(s.got - (s.zeros or [0])[-1]) < abs(s.wanted - (s.zeros or [0])[-1]))
        ),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/op/l2_normalization.cpp, "
            "l2_normalization"
        ),
    ),
    Entry(
        "openvino-lp-normalization-epsilon",
        "openvino",
        "An epsilon that ONNX does not have is probably added under the root",
        "LpNormalization",
        lambda s: (abs(s.got) < abs(s.wanted)) & (abs(s.where_wrong()) < 0.5),
    ),
    Entry(
        "openvino-lrn-bias-is-truncated",
        "openvino",
        "`bias` is kept in an integer, and so truncated",
        "LRN",
        lambda s: s.option("bias", 1) % 1,
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/lrn.h, Lrn::k"),
    ),
    Entry(
        "openvino-lrn-of-even-size",
        "openvino",
        "The window reaches equally far to both sides, so one of even size leaves out its last channel",
        "LRN",
        lambda s: s.option("size") % 2 == 0,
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
        source=(
            "openvinotoolkit/openvino: src/frontends/onnx/frontend/src/utils/pooling_factory.cpp, "
            "PoolingFactory::make_max_pool_with_indices"
        ),
    ),
    Entry(
        "openvino-nan-is-greater",
        "openvino",
        "With AVX-512, GREATER is tested as not less or equal, and so is true for NaN;"
        " GREATER_EQUAL likewise",
        "GREATER(_EQUAL)?|Greater(OrEqual)?",
        lambda s: np.isnan(s.where_wrong(0) - s.where_wrong(1)),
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
        lambda s: s.option("half_pixel_centers") and (s.is_quantized or np.isin(s.got, s.values[0])),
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
        lambda s: s.tensor(2).constant is None and (s.got == (s.zeros or [0])[-1]),
        source=("openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/pad.cpp, Pad::createPrimitive"),
    ),
    Entry(
        "openvino-pairs-of-products-saturate",
        "openvino",
        "As its makers document, pairs of 8-bit products saturate in 16 bits; in convolutions too",
        "FULLY_CONNECTED|.*CONV.*|BATCH_MATMUL|(QLinear)?(Conv|MatMul|Gemm)(Integer)?",
        lambda s: (
            "avx2" in s.processor
            and "vnni" not in s.processor
            and any("int8" in item.dtype for item in s.graph.tensors())
        ),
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
    ),
    Entry(
        "openvino-reduce-l2-over-no-axes",
        "openvino",
        "With `noop_with_empty_axes`, the input is copied, where ONNX still squares it and takes the root",
        "Reduce(L1|L2|SumSquare|LogSum)",
        lambda s: s.option("noop_with_empty_axes") and (s.got == s.where_wrong()),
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
        lambda s: s.violation.actual[0].shape == s.values[0].shape and (s.got == s.where_wrong()),
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/interpolate.cpp, "
            "InterpolateExecutorBase::coordTransToInput"
        ),
    ),
    Entry(
        "openvino-root-of-int16-zero",
        "openvino",
        "The root of an int16 zero is the least value, probably since zero dequantises to a little less",
        "R?SQRT|LOG",
        lambda s: s.is_quantized and (s.where_wrong() == 0),
    ),
    Entry(
        "openvino-scatter-nd-overwrites",
        "openvino",
        "SCATTER_ND overwrites where it should add the updates of one index",
        "SCATTER_ND",
        lambda s: len(np.unique(rows := s.values[0].reshape(-1, s.values[0].shape[-1]), axis=0)) < len(rows),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_common/src/op/scatter_nd.cpp, "
            "translate_scatter_nd_op"
        ),
    ),
    Entry(
        "openvino-softplus-cancels",
        "openvino",
        "Softplus of a negative number is the sum of two large terms that cancel, so it is lost and"
        " may be negative",
        "Softplus|Mish",
        lambda s: np.all(s.where_wrong() < 0) and s.is_within(1e-6),
        source=(
            "uxlfoundation/oneDNN: src/cpu/x64/injectors/jit_uni_eltwise_injector.cpp, "
            "soft_relu_compute_vector_fwd"
        ),
    ),
    Entry(
        "openvino-space-to-batch-pads-with-next-batch",
        "openvino",
        "A loop bound below zero is rounded up to zero, so padding is filled from the next batch",
        "SPACE_TO_BATCH_ND",
        lambda s: s.tensor(0).shape[0] > 1 and s.values[2].any() and (s.wanted == (s.zeros or [0])[-1]),
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/space_to_batch.cpp, "
            "SpaceToBatch::SpaceToBatchKernel"
        ),
    ),
    Entry(
        "openvino-space-to-batch-pads-with-stored-zero",
        "openvino",
        "Dequantisation is moved after SPACE_TO_BATCH_ND, which then pads with a stored 0 and not with"
        " the zero point",
        "SPACE_TO_BATCH_ND",
        lambda s: s.is_quantized and (s.wanted == s.zeros[-1]) & (s.got == 0),
        source=(
            "openvinotoolkit/openvino: src/common/low_precision_transformations/src/space_to_batch.cpp, "
            "SpaceToBatchTransformation::transform"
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
        source=("openvinotoolkit/openvino: src/frontends/onnx/frontend/src/op/topk.cpp, topk"),
    ),
    Entry(
        "openvino-transpose-conv-activation",
        "openvino",
        "The fused activation is ignored",
        "TRANSPOSE_CONV",
        lambda s: s.activation != "NONE" and (s.result.quantization or np.isin(s.wanted, (-1, 0, 1, 6))),
        source=(
            "openvinotoolkit/openvino: src/frontends/tensorflow_lite/src/op/transpose_conv.cpp, "
            "transpose_conv"
        ),
    ),
    Entry(
        "openvino-transpose-conv-bias",
        "openvino",
        "In uint8, every channel gets the first channel's bias",
        "TRANSPOSE_CONV",
        lambda s: s.result.dtype == "uint8" and len(np.unique(s.values[3])) > 1,
    ),
    Entry(
        "openvino-while-without-a-turn",
        "openvino",
        "Results are taken from the loop's body even if it never ran, so a WHILE that makes no turn"
        " gives empty ones",
        "WHILE|Loop",
        lambda s: s.fails or not all(value.size for value in s.violation.actual),
        Shows.SHAPE | Shows.FAILURE,
        source=(
            "openvinotoolkit/openvino: src/plugins/intel_cpu/src/nodes/tensoriterator.cpp, "
            "TensorIterator::reshapeAndFillOutput"
        ),
    ),
)
