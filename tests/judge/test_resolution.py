"""Every pass states how small an error would have been caught, and a tenth always is."""

import json

import numpy as np
import pytest

import difftest
from benchmarks import resolution
from benchmarks._wide_layers import wide_layers
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.report import answer, html, junit, markdown

# Those that may be left unjudged in a half. docs/measurements.md lists them by type.
NOT_JUDGED = {
    *("IF", "ReduceProd", "ReduceL2", "ReduceSumSquare", "SoftmaxCrossEntropyLoss", "DFT", "STFT"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "Det", "Pow", "Tan", "RoiAlign"),
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "aten::upsample_bilinear2d"),
    *("MaxPoolingWithArgmax2D", "MaxUnpooling2D"),
}


@pytest.fixture(scope="module")
def trying():
    with resolution.scaled_lanes() as function:
        yield function


def shortfalls(trying, models, dtype, may_be_unjudged=()):
    tried = [(name, own) for name, graph in models if (own := trying(graph, dtype))]
    assert tried
    return [
        (name, own)
        for name, own in tried
        if own.missed or own.is_false_alarm or not (own.is_judged or name in may_be_unjudged)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", resolution.DTYPES)
@pytest.mark.parametrize("format", resolution.FORMATS)
def test_every_float_operator_is_caught_if_it_is_zeroed_negated_or_a_tenth_too_large(trying, format, dtype):
    if format == "onnx":
        pytest.importorskip("onnx")
    excused = ("IF", "ReduceProd") if dtype == "float32" else NOT_JUDGED
    assert shortfalls(trying, resolution.generated(format, dtype), dtype, excused) == []


@pytest.mark.slow
@pytest.mark.parametrize("dtype", resolution.DTYPES)
def test_so_is_every_layer_at_a_real_size(trying, dtype):
    pytest.importorskip("onnx")
    assert shortfalls(trying, wide_layers(dtype), dtype) == []


def dense(width):
    model, weights = ModelBuilder(), np.random.default_rng(0).normal(size=(32, width)) / width**0.5
    model.output(model.op("FULLY_CONNECTED", [model.input([4, width]), weights.astype("f4")], [4, 32]))
    return model


def against_reference(model):
    return next(item for item in model.comparisons if item.baseline == "reference:copy")


def test_an_error_above_the_resolution_is_caught_and_one_far_below_it_is_not(judged, tampering):
    stated = against_reference(judged(dense(256), tampering())).resolution
    assert 1e-7 < stated < 1e-4
    for factor, verdict in ((1.5, "mismatch"), (0.1, "rounding")):
        backend = tampering(f"y = [(y[0] * np.float64({1 + factor * stated})).astype('f4')]", name=verdict)
        assert judged(dense(256), backend).verdict == verdict


def test_every_report_gives_the_resolution_and_in_steps_if_it_is_quantised(tmp_path):
    model = ModelBuilder()
    x = model.input([64], "int8", quantized(0.05))
    model.output(model.op("TANH", [x], [64], "int8", quantized(1 / 128)))
    result = difftest.check(
        model.save(tmp_path / "net.tflite"), backends=["reference", "litert"], cases=4, out=tmp_path
    )
    stored = json.loads(json.dumps(result.to_json()))["models"][0]["comparisons"][-1]
    assert (stored["resolution"], stored["resolution_steps"]) == (2 / 256, 2)
    for text in (
        "\n".join(answer.model_lines(result.models[0])),
        html.render(result),
        junit.render(result),
        markdown.render(result),
    ):
        assert "0.78% (2 steps)" in text


def test_an_operator_that_a_tenth_would_pass_is_not_judged(judged, tampering):
    model = judged(dense(8), tampering("y = [y[0] * np.float32(1.01)]"), bounds={"FULLY_CONNECTED": 1e4})
    comparison = against_reference(model)
    assert (comparison.verdict, comparison.operators_judged, comparison.resolution) == ("undecided", 0, None)
    assert "10% would not have been caught" in comparison.reason


@pytest.mark.parametrize(("fault", "verdict"), [("", "judged"), ("y = [y[0] * np.float32(1.1)]", "mismatch")])
def test_a_saturated_function_is_probed_with_other_operands(judged, tampering, fault, verdict):
    model = ModelBuilder()
    model.output(model.op("LOGISTIC", [model.input([32])]))
    result = judged(model, tampering(fault), ranges={"0": (-40, -30)})
    assert result.verdict.failed == (verdict == "mismatch")
    assert fault or against_reference(result).resolution < 1e-5


def test_the_reproducer_of_a_wrong_gain_fails_until_that_is_mended(judged, tampering, standalone):
    is_noise = "x[0].all() and abs(x[0].mean()) < x[0].std() / 4"  # so that no simpler input shows it
    backend = tampering(f"y = [y[0] + np.sign(y[0]) * np.float32(0.08 * ({is_noise})) * np.abs(y[0]).mean()]")
    (finding,) = judged(dense(4096), backend, precision={"npu": "fp16"}).findings
    assert "its gain is too high" in finding.summary
    assert "its gain is too high" in standalone(finding.repro).stderr
    tampering()
    assert standalone(finding.repro).returncode == 0
