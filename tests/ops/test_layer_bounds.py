"""The layers' bounds reject planted errors. Each fault is LiteRT running a changed model."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from difftest.formats.storage import as_constant, constant_value
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter
from tests.ops import layer_models as models
from tests.ops.harness import as_read, expect, load_litert


def constant_changed(position, change, subgraph):
    tensors, index = list(subgraph.tensors), subgraph.operators[0].inputs[position]
    values = change(constant_value(tensors[index]))
    tensors[index] = replace(tensors[index], constant=as_constant(values, tensors[index].dtype))
    return replace(subgraph, tensors=tuple(tensors))


def options_changed(subgraph, **options):
    (operator,) = subgraph.operators
    return replace(subgraph, operators=(replace(operator, options=operator.options | options),))


def wrong_zero_point(subgraph):
    first, *rest = subgraph.tensors
    shifted = replace(first.quantization, zero_points=first.quantization.zero_points + 9)
    return replace(subgraph, tensors=(replace(first, quantization=shifted), *rest))


def halved(values):
    return values.astype(np.float16).astype(values.dtype)


dropped_bias = partial(constant_changed, 2, np.zeros_like)
dropped_tail = partial(constant_changed, 1, lambda w: w * (np.arange(w.shape[-1]) < w.shape[-1] - 1))
half_weights = partial(constant_changed, 1, halved)
flipped_taps = partial(constant_changed, 1, lambda weights: weights[:, ::-1, ::-1])
no_sampling_options = partial(options_changed, align_corners=False, half_pixel_centers=False)


def caught(model, run, cases):
    oracle = Interpreter(as_read(model))
    outputs = ((inputs, run(inputs)) for inputs in cases)
    return any(expect(oracle, inputs, actual)[0].violations(actual[0]).any() for inputs, actual in outputs)


@pytest.mark.parametrize(
    ("build", "scheme", "fault"),
    [
        *((models.conv, scheme, dropped_bias) for scheme in ("float32", "int8", "int16", "hybrid")),
        *((models.dense, scheme, dropped_tail) for scheme in ("float32", "int8", "int16", "hybrid")),
        (models.conv, "float32", half_weights),
        (models.lstm, "float32", half_weights),
        (models.svdf, "float32", half_weights),
        (models.lstm, "int8", dropped_tail),
        (models.lstm, "hybrid", dropped_tail),
        (models.depthwise, "int8-channel", flipped_taps),
        (models.transpose_conv, "float32", flipped_taps),
        (models.conv, "int8", wrong_zero_point),
        (partial(models.lstm, cell_clip=0.3), "int8", partial(options_changed, cell_clip=0.0)),
        (partial(models.normalizer, name="SOFTMAX"), "int16", partial(options_changed, beta=1.1)),
        (partial(models.resize, name="RESIZE_BILINEAR"), "int8", no_sampling_options),
        (partial(models.resize, name="RESIZE_NEAREST_NEIGHBOR"), "uint8", no_sampling_options),
    ],
)
def test_a_changed_model_is_caught_whenever_it_matters(build, scheme, fault):
    verdicts = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        model = build(rng, scheme)
        graph, cases = as_read(model), models.cases_for(rng, model, scale=1)
        faulty = replace(graph, subgraphs=(fault(graph.subgraphs[0]),))
        (wrong,), (right,) = load_litert(faulty)(cases[0]), load_litert(graph)(cases[0])
        if np.abs(wrong.astype(float) - right).max() > (0 if right.dtype.kind == "f" else 1):
            verdicts.append(caught(model, load_litert(faulty), cases))
    assert verdicts and all(verdicts)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        *((models.pool, name) for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")),
        *((models.resize, name) for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")),
        *(
            (models.normalizer, name)
            for name in ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION", "LOCAL_RESPONSE_NORMALIZATION")
        ),
    ],
)
def test_half_precision_is_caught(build, name):
    rng = np.random.default_rng(0)
    model = build(rng, "float32", name)
    run = load_litert(model, "litert-builtin")
    assert caught(model, lambda inputs: [halved(run(inputs)[0])], models.cases_for(rng, model, scale=1))


def test_sparse_inputs_expose_half_weights_in_a_long_sum():
    rng, model = np.random.default_rng(0), ModelBuilder()
    weights, x = (rng.normal(size=shape).astype(np.float32) for shape in ([8, 8192], [1, 8192]))
    model.output(model.op("FULLY_CONNECTED", [model.input(x.shape), weights], [1, 8]))
    x[:, 16:] = 0
    assert not caught(model, lambda inputs: [x @ weights.T], [[x]])
    assert caught(model, lambda inputs: [x @ halved(weights).T], [[x]])


@pytest.mark.parametrize("name", ["INSTANCE_NORM", "RMS_NORM"])
def test_norms_in_float32_pass_and_in_float16_fail(name):
    rng, model = np.random.default_rng(0), ModelBuilder("circle")
    x, gamma, beta = (rng.normal(size=shape).astype(np.float32) for shape in ([2, 5, 6, 7], [7], [7]))
    model.output(model.op(name, [model.input(x.shape), gamma, beta], epsilon=1e-3))
    axes = (1, 2) if name == "INSTANCE_NORM" else -1
    centred = x - x.mean(axes, keepdims=True) if name == "INSTANCE_NORM" else x
    actual = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-3) * gamma + beta
    assert not caught(model, lambda inputs: [actual], [[x]])
    assert caught(model, lambda inputs: [halved(actual)], [[x]])


def test_a_sum_that_may_overflow_is_not_judged():
    model = ModelBuilder()
    model.output(model.op("FULLY_CONNECTED", [model.input([2, 3]), np.float32([[1, 1, -1]])], [2, 1]))
    (expected,) = expect(Interpreter(as_read(model)), [np.float32([[3e38] * 3, [1e30] * 3])])
    assert np.isinf(expected.allowed).tolist() == [[True], [False]]


def test_truncation_shows_in_the_mean_error():
    rng = np.random.default_rng(0)
    model = models.conv(rng, "int8-channel")
    (inputs,) = models.cases_for(rng, model, 1, scale=1)
    (expected,) = expect(Interpreter(as_read(model)), inputs)
    between = expected.exact % 1 != 0
    assert expected.unbiased
    assert abs((load_litert(model)(inputs)[0] - expected.exact)[between].mean()) < 0.1
    assert (np.floor(expected.exact) - expected.exact)[between].mean() < -0.3
