"""LSTM, GRU and SVDF over several calls, against LiteRT and plain loops."""

import numpy as np
import pytest

from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter
from tests.ops import layer_models as models
from tests.ops.harness import as_read, assert_litert_within_bounds, expect, load_litert, run_reference

SEQUENCE = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def check(build, *arguments, **options):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        model = build(rng, *arguments, **options)
        assert_litert_within_bounds(
            model, *models.cases_for(rng, model, 3, scale=1), *models.cases_for(rng, model)
        )


@pytest.mark.parametrize("scheme", ["float32", "hybrid", "int8"])
@pytest.mark.parametrize(
    ("name", "features", "options"),
    [
        ("LSTM", "", {}),
        ("LSTM", "cifg peephole projection norm", {"cell_clip": 0.8}),
        (SEQUENCE, "cifg", {"time_major": True}),
        (SEQUENCE, "peephole projection", {"asymmetric_quantize_inputs": True}),
        (SEQUENCE, "norm projection", {"cell_clip": 0.5}),
    ],
)
def test_lstm(scheme, name, features, options):
    check(models.lstm, scheme, name, features.split(), **options)


def test_other_forms():
    check(models.lstm, "float32", features=["projection"], proj_clip=0.4, fused_activation_function="RELU6")
    check(models.svdf, "float32")
    check(models.svdf, "hybrid")
    check(models.svdf, "int8")


@pytest.mark.parametrize(("scheme", "limit"), [("float32", 1e-4), ("uint8", 8)])
def test_basic_lstm(scheme, limit):
    rng = np.random.default_rng(0)
    model = models.basic_lstm(rng, scheme)
    for inputs in models.cases_for(rng, model, scale=1):
        outputs = load_litert(model)(inputs)
        for actual, expected in zip(outputs[:2], expect(Interpreter(as_read(model)), inputs), strict=False):
            assert not expected.violations(actual).any()
            assert expected.allowed.max() < limit or actual.dtype == np.int16


def test_an_integer_svdf_is_not_judged_where_its_sum_overflows():
    model = ModelBuilder()
    features, taps = (model.constant(np.ones([2, 1], kind), quantized(1)) for kind in (np.int8, np.int16))
    state = model.tensor([1, 2], "int16", quantized(1), variable=True)
    inputs = [model.input([1, 1], "int8", quantized(1)), features, taps, np.int32([2**31 - 1, 0]), state]
    model.output(model.op("SVDF", inputs, [1, 2], rank=1))
    (expected,) = expect(Interpreter(as_read(model)), [np.int8([[5]])])
    assert np.isinf(expected.allowed).tolist() == [[True, False]]


@pytest.mark.parametrize("scheme", ["float32", "hybrid", "int8"])
def test_bounds_hold_without_the_lanes_outputs(scheme):
    rng = np.random.default_rng(0)
    model = models.lstm(rng, scheme, features=["peephole"])
    run, judged, plain = load_litert(model), Interpreter(as_read(model)), Interpreter(as_read(model))
    for inputs in models.cases_for(rng, model, scale=1):
        (expected,) = expect(judged, inputs)
        np.testing.assert_array_equal(expected.stored, plain.run(inputs)[0])
        assert not expected.violations(run(inputs)[0]).any()


@pytest.mark.parametrize(("scheme", "limit"), [("float32", 2e-5), ("hybrid", 0.05), ("int8", 2)])
def test_bounds_stay_small_over_a_long_sequence(scheme, limit):
    rng = np.random.default_rng(0)
    model = models.lstm(rng, scheme, steps=100)
    run, oracle = load_litert(model), Interpreter(as_read(model))
    for inputs in models.cases_for(rng, model, scale=1):
        assert expect(oracle, inputs, run(inputs))[0].allowed.max() < limit


@pytest.mark.parametrize("build", [models.lstm, models.svdf])
@pytest.mark.parametrize("scheme", ["float32", "hybrid", "int8"])
def test_a_lane_that_forgets_its_state_is_caught(build, scheme):
    rng = np.random.default_rng(0)
    model = build(rng, scheme)
    oracle, caught = Interpreter(as_read(model)), []
    for inputs in models.cases_for(rng, model, scale=1):
        outputs = load_litert(model)(inputs)
        caught.append(expect(oracle, inputs, outputs)[0].violations(outputs[0]).any())
    assert not caught[0] and any(caught)


@pytest.mark.parametrize("every_step", [False, True])
def test_gru(every_step):
    rng, model = np.random.default_rng(0), ModelBuilder("circle")
    xs, *constants = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ([5, 1, 3], [12, 4], [12], [12, 3], [12], [1, 4])
    )
    shape = [5 if every_step else 1, 1, 4]
    model.output(model.op("GRU", [model.input(xs.shape), *constants], shape, return_sequences=every_step))
    recurrent, recurrent_bias, weights, bias, (state,) = constants
    states = []
    for (x,) in xs:
        fed, held = weights @ x + bias, recurrent @ state + recurrent_bias
        update, reset = (1 / (1 + np.exp(-(fed + held)[:8]))).reshape(2, 4)
        state = update * state + (1 - update) * np.tanh(fed[8:] + reset * held[8:])
        states.append([state])
    looped = np.float32(states[-shape[0] :])
    np.testing.assert_allclose(run_reference(model, [xs])[0], looped, atol=1e-6, strict=True)
    for actual, wrong in ((looped, False), (looped.astype(np.float16).astype(np.float32), True)):
        assert expect(Interpreter(as_read(model)), [xs], [actual])[0].violations(actual).any() == wrong
