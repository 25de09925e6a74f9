"""Convolutions, dense layers, pools, resizes and normalisations, against LiteRT and literal values."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from difftest.errors import UndefinedError, UnsupportedError
from difftest.formats.graph import SparseLevel, Sparsity
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter
from tests.ops import layer_models as models
from tests.ops.harness import KERNEL_SETS, as_read, assert_litert_within_bounds, run_reference

PLAIN = ("float32", "int8", "uint8", "int16")
WEIGHTED = (*PLAIN, "int8-channel", "int16-channel", "hybrid-channel")
FAMILIES = {
    "conv": (models.conv, (*WEIGHTED, "hybrid", "int8-channel-int4", "hybrid-channel-int4")),
    "grouped conv": (partial(models.conv, groups=3), WEIGHTED),
    "depthwise": (models.depthwise, (*WEIGHTED, "int8-channel-int4")),
    "transpose conv": (models.transpose_conv, WEIGHTED),
    "dense": (models.dense, (*WEIGHTED, "hybrid", "hybrid-int4")),
    "batch matmul": (models.batch_matmul, ("float32", "int8", "int16", "hybrid")),
    "average pool": (partial(models.pool, name="AVERAGE_POOL_2D"), PLAIN),
    "max pool": (partial(models.pool, name="MAX_POOL_2D"), PLAIN),
    "l2 pool": (partial(models.pool, name="L2_POOL_2D"), PLAIN[:1]),
    "bilinear": (partial(models.resize, name="RESIZE_BILINEAR"), PLAIN),
    "nearest": (partial(models.resize, name="RESIZE_NEAREST_NEIGHBOR"), PLAIN),
    "softmax": (partial(models.normalizer, name="SOFTMAX"), PLAIN),
    "log softmax": (partial(models.normalizer, name="LOG_SOFTMAX"), PLAIN[:3]),
    "l2 norm": (partial(models.normalizer, name="L2_NORMALIZATION"), PLAIN[:3]),
    "lrn": (partial(models.normalizer, name="LOCAL_RESPONSE_NORMALIZATION"), PLAIN[:1]),
}
HEALTHY_KERNELS = {
    # The reference kernel's window lacks its last element.
    ("lrn", "float32"): ("litert", "litert-builtin"),
    # The other two take the wrong rows' scales beyond the first batch of a rank-4 input.
    ("batch matmul", "hybrid"): ("litert",),
}


@pytest.mark.parametrize(
    ("family", "scheme"), [(name, scheme) for name in FAMILIES for scheme in FAMILIES[name][1]]
)
def test_litert_is_within_the_bounds(family, scheme):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        model = FAMILIES[family][0](rng, scheme)
        kernel_sets = HEALTHY_KERNELS.get((family, scheme), tuple(KERNEL_SETS))
        assert_litert_within_bounds(model, *models.cases_for(rng, model), kernel_sets=kernel_sets)


def result(name, x, *constants, dtype="float32", **options):
    model, x = ModelBuilder("circle"), np.array(x, dtype)
    operands = [np.array(item, dtype) if isinstance(item, list) else item for item in constants]
    model.output(model.op(name, [model.input(x.shape, dtype), *operands], **options))
    return run_reference(model, [x])[0]


def check(expected, name, *operands, **options):
    np.testing.assert_allclose(result(name, *operands, **options), expected, rtol=1e-6, strict=False)


def test_literal_results():
    check([[1.2, -1.4]], "RMS_NORM", [[3, -7]], [2, 1], epsilon=-4.0)
    check([[[[8, -1]], [[12, 1]]]], "INSTANCE_NORM", [[[[1, 0]], [[3, 8]]]], [2, 1], [10, 0], epsilon=0.0)
    check(
        [[[8, 12], [0, 1]]],
        "INSTANCE_NORM",
        [[[1, 3], [0, 8]]],
        [2, 1],
        [10, 0],
        fused_activation_function="RELU",
    )
    check(
        [[[[1 / 5, 2 / 14, 3 / 13]]]],
        "LOCAL_RESPONSE_NORMALIZATION",
        [[[[1, 2, 3]]]],
        radius=1,
        alpha=1.0,
        beta=1.0,
    )
    check([[0.25, 0.75]], "SOFTMAX", [[0, np.log(9)]], beta=0.5)
    check([[2048]], "FULLY_CONNECTED", [[2048, 1, -1]], [[1, 1, 1]], dtype="float16")
    check([[[[1], [2], [3]]]], "RESIZE_BILINEAR", [[[[1], [3]]]], np.int32([1, 3]), align_corners=True)
    check([[[[1], [1], [3]]]], "RESIZE_NEAREST_NEIGHBOR", [[[[1], [3]]]], np.int32([1, 3]))


def test_an_integer_bias_has_the_scale_of_the_products():
    for declared in (None, quantized(100.0)):
        model = ModelBuilder()
        inputs = [
            model.input([1, 1], "int8", quantized(0.5)),
            model.constant(np.int8([[2]]), quantized(0.25)),
        ]
        model.output(model.op("FULLY_CONNECTED", [*inputs, model.constant(np.int32([10]), declared)]))
        assert run_reference(model, [np.int8([[3]])])[0].tolist() == [[4]]


def test_integer_sums_beyond_float32_are_exact():
    rng, model = np.random.default_rng(0), ModelBuilder()
    x, y = (rng.integers(100, 128, shape).astype(np.int8) for shape in ([4, 3001], [3001, 4]))
    inputs = [model.input(x.shape, "int8", quantized(1)), model.constant(y, quantized(1))]
    model.output(model.op("BATCH_MATMUL", inputs, [4, 4], "int32"))
    np.testing.assert_array_equal(run_reference(model, [x])[0], x.astype(int) @ y.astype(int))


def test_a_softmax_scale_near_a_power_of_two():
    model = ModelBuilder()
    x = model.input([50, 3], "int8", quantized(0.1))
    model.output(model.op("SOFTMAX", [x], None, "int16", quantized(1 / 65530, -32768), beta=1.0))
    assert_litert_within_bounds(model, *models.cases_for(np.random.default_rng(0), model))


def test_sparse_weights():
    model = ModelBuilder()
    rows = SparseLevel(3, np.int32([0, 1, 3]), np.int32([2, 0, 1]))
    stored = model.tensors[model.constant(np.float32([5, 6, 7]))]
    weights = model.add(replace(stored, shape=(2, 3), sparsity=Sparsity((0, 1), (), (SparseLevel(2), rows))))
    model.output(model.op("FULLY_CONNECTED", [model.input([1, 3]), weights], [1, 2]))
    assert run_reference(model, [np.float32([[1, 10, 100]])])[0].tolist() == [[500, 76]]


def test_large_weights_are_widened_a_block_at_a_time():
    rng, model = np.random.default_rng(0), ModelBuilder()
    weights, x = rng.integers(-9, 9, [4099, 1024]).astype(np.int8), np.ones([1, 1024], np.float32)
    scales = 2.0 ** rng.integers(-3, 3, len(weights))
    model.output(
        model.op("FULLY_CONNECTED", [model.input(x.shape), model.constant(weights, quantized(scales))])
    )
    oracle = Interpreter(as_read(model))
    tracemalloc.start()
    (output,) = oracle.run([x])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(output[0], weights.sum(axis=1) * scales)
    assert peak < 8 * weights.size / 3


def test_an_image_larger_than_one_block():
    rng, model = np.random.default_rng(0), ModelBuilder()
    weights, bias = (rng.normal(size=shape).astype(np.float32) for shape in ([2, 3, 3, 8], [2]))
    model.output(model.op("CONV_2D", [model.input([2, 70, 71, 8]), weights, bias], [2, 70, 71, 2]))
    assert_litert_within_bounds(model, *models.cases_for(rng, model, 1, scale=1))


@pytest.mark.parametrize(
    ("error", "name", "constants", "options"),
    [
        (UndefinedError, "RESIZE_BILINEAR", [np.int32([2**20, 2**20])], {}),
        (UndefinedError, "RESIZE_NEAREST_NEIGHBOR", [np.int32([0, 2])], {}),
        (UndefinedError, "MAX_POOL_2D", [], {"filter_height": 2**30, "filter_width": 2}),
        (UndefinedError, "CONV_2D", [np.ones([1, 1, 1, 2], np.float32)], {}),
        (UndefinedError, "CONV_2D", [np.ones([1, 1, 1, 3], np.float32)], {"stride_h": 0}),
        (
            UnsupportedError,
            "FULLY_CONNECTED",
            [np.ones([1, 3], np.float32)],
            {"weights_format": "SHUFFLED4x16INT8"},
        ),
    ],
)
def test_refusals(error, name, constants, options):
    with pytest.raises(error):
        result(name, np.ones([1, 2, 2, 3]), *constants, **options)
