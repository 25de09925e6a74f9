"""What the conformance suite leaves open about OpenVINO."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import difftest
from difftest.cases.case import Case
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.lanes.discovery import registered_backend
from difftest.lanes.outcome import FailureKind
from difftest.lanes.pool import Pool
from difftest.lanes.staging import Model
from tests.runtimes import installed

X = np.array([1, -2, 3, 0], np.float32)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    backend = registered_backend("openvino")
    if backend.version is None:
        pytest.skip("openvino is not installed")
    with Pool(tmp_path_factory.mktemp("lanes"), 1) as pool:

        def run(model, *inputs, **options):
            lane = pool.lane(backend, "copy")
            lane.backend = replace(backend, options=options)  # one worker serves all
            try:
                with lane.open(Model(model.graph())) as loaded:
                    return loaded.run([Case(inputs)])[0]
            finally:
                lane.backend = backend

        yield run


def negation(dtype="float32"):
    model = ModelBuilder()
    model.output(model.op("NEG", [model.input([4], dtype)]))
    return model


def refusal(outcome):
    assert outcome.failure.kind is FailureKind.REFUSED
    return outcome.failure.message


def test_outputs_that_it_merges_come_back_in_the_models_order(run):
    model = ModelBuilder()
    x = model.input([4])
    negative, square = model.op("NEG", [x]), model.op("MUL", [x, x])
    model.output(negative, square, negative, x)
    np.testing.assert_array_equal(run(model, X).outputs, [-X, X * X, -X, X])


def test_inputs_of_one_name_are_refused_rather_than_merged(run):
    model = ModelBuilder()
    model.output(model.op("SUB", [model.input([4], name="x"), model.input([4], name="x")]))
    assert 'two are named "x"' in refusal(run(model, X, 2 * X))


def test_an_output_that_it_drops_is_refused(run):
    model = negation()
    model.output(model.constant(X, name="table"))
    assert 'no output for "table"' in refusal(run(model, X))


def test_a_refusal_gives_the_reason_without_source_locations(run):
    model = ModelBuilder()
    model.output(model.op("Mystery", [model.input([4])]))
    reason = refusal(run(model, X))
    assert "Mystery" in reason and ".cpp" not in reason


def test_activations_are_not_quantised_for_compressed_weights(run):
    model, generator = ModelBuilder(), np.random.default_rng(1)
    stored = generator.integers(0, 256, (64, 128), np.uint8)
    weights = model.op("DEQUANTIZE", [model.constant(stored, quantized(0.25, 128))], None, "float32")
    model.output(model.op("FULLY_CONNECTED", [model.input([2, 128]), weights, None], [2, 64]))
    x = generator.normal(size=(2, 128)).astype(np.float32)
    np.testing.assert_allclose(run(model, x).outputs[0], x @ (stored.T / 4 - 32), rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_keep_their_type_or_are_refused(run, dtype):
    outcome = run(negation(np.dtype(dtype).name), X.astype(dtype))
    if outcome.failure:
        assert refusal(outcome)
    else:
        assert outcome.outputs[0].dtype == dtype and outcome.outputs[0].tolist() == (-X).tolist()


def test_options_are_taken(run):
    outcome = run(negation(), X, device="AUTO:CPU", threads="2", precision="bf16")
    assert outcome.outputs[0].tolist() == (-X).tolist()


@pytest.mark.parametrize(
    ("name", "value"), [("threads", "many"), ("precision", "int3"), ("device", "ABACUS")]
)
def test_a_bad_option_is_named(run, name, value):
    assert value in refusal(run(negation(), X, **{name: value}))


@pytest.mark.slow
def test_taps_keep_a_run_in_bfloat16_as_it_is(tmp_path):
    """Only a CPU that has bfloat16 computes in it. There, float32 taps left no operator to be judged."""
    model, random = ModelBuilder(), np.random.default_rng(0)
    x = model.input([1, 8, 8, 16])
    for _ in range(6):
        for name, shape in (("CONV_2D", (16, 1, 1, 16)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 16))):
            operands = [x, random.normal(0, 0.3, shape).astype(np.float32), np.ones(16, np.float32)]
            options = {"depth_multiplier": 1} if name.startswith("DEPTH") else {}
            x = model.op(name, operands, padding="SAME", stride_w=1, stride_h=1, **options)
    model.output(x)
    path, backends = model.save(tmp_path / "net.tflite"), [installed("openvino")]
    (result,) = difftest.check(path, backends=backends, cases=4, seed=1, out=tmp_path / "out").models
    (lane,) = (lane for lane in result.lanes if lane.name == "openvino:default")
    assert not result.findings and sum(item.share is not None for item in lane.margins) == 12
