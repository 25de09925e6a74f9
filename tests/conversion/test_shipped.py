import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import build
from difftest.reproducer.replay import replay


def compared(folder, tmp_path, name, source, sample=None, **options):
    options |= {"data": folder / f"{sample}_sample.npz"} if sample else {}
    (model,) = difftest.check(
        folder / name,
        against=folder / source,
        backends=["reference"],
        cases=2,
        seed=1,
        out=tmp_path,
        **options,
    ).models
    return model


def layered(model):
    (comparison,) = (item for item in model.comparisons if item.question)
    return comparison


@pytest.mark.parametrize(
    ("name", "source", "sample"),
    [
        *((f"bert_{kind}.onnx", "bert.onnx", "bert") for kind in ("fp16", "int8", "int4", "fused")),
        *((f"cnn_{kind}.onnx", "cnn.onnx", "cnn") for kind in ("fp16", "int8", "int8_full_range", "qlinear")),
        ("cnn_xnnpack.pte", "cnn.pte", "cnn"),
        ("cnn_xnnpack_int8.pte", "cnn.onnx", "cnn"),
        ("lstm_int8.onnx", "lstm.onnx", None),
        ("layout_nhwc.tflite", "layout_nchw.onnx", None),
    ],
)
def test_a_healthy_conversion_passes(corpus, tmp_path, name, source, sample):
    model = compared(corpus / "shipped", tmp_path, name, source, sample)
    assert model.verdict in ("identical", "rounding") and layered(model).layers


@pytest.mark.parametrize(
    ("name", "source", "sample", "node", "cause"),
    [
        ("bert_int8_doubled_scale.onnx", "bert.onnx", "bert", "layer.0/intermediate/dense", "2.00 times"),
        ("bert_int8_doubled_scale.onnx", "bert.onnx", None, "layer.0/intermediate/dense", "2.00 times"),
        ("cnn_int8_range_too_narrow.onnx", "cnn.onnx", "cnn", '"image"', "clipping"),
        ("cnn_int8_range_too_wide.onnx", "cnn.onnx", "cnn", '"image"', "too coarse a range"),
        ("huge_fp16.onnx", "huge.onnx", "huge", "the source's", "overflow"),
        ("rms_fp16.onnx", "rms.onnx", "rms", "the source's", "overflow"),
        ("cnn_transposed_kernel.onnx", "cnn.onnx", "cnn", "/c2/Conv", "a transposed weight"),
        ("cnn_xnnpack_transposed_kernel.pte", "cnn.onnx", "cnn", "/c2/Conv", "a transposed weight"),
    ],
)
def test_a_broken_conversion_fails_at_its_node(corpus, tmp_path, name, source, sample, node, cause):
    (finding,) = compared(corpus / "shipped", tmp_path, name, source, sample).findings
    assert node in finding.summary and cause in finding.summary


@pytest.mark.parametrize("name", ["cnn_int8_range_too_narrow.onnx", "cnn_int8_range_too_wide.onnx"])
def test_calibration_is_tested_only_on_samples(corpus, tmp_path, name):
    model = compared(corpus / "shipped", tmp_path, name, "cnn.onnx")
    assert model.verdict == "rounding" and "calibration was not tested" in layered(model).notes[-1]


def test_half_precision_on_samples_names_the_operator_that_overflows(corpus, tmp_path):
    folder = corpus / "shipped"
    options = {"backends": ["reference", "onnxruntime"], "precision": {"onnxruntime": "fp16"}, "cases": 0}
    pytest.importorskip("onnxruntime")
    (model,) = difftest.check(
        folder / "rms.onnx", data=folder / "rms_sample.npz", out=tmp_path, **options
    ).models
    assert any("overflows float16" in warning for warning in model.warnings)


def dense(path, half=False, factors=(1, 1, 1)):
    """Three dense layers, with float16 weights if `half`."""
    model, random = build.ModelBuilder("tflite"), np.random.default_rng(0)
    value = model.input([1, 16], name="x")
    for factor in factors:
        weights = random.standard_normal((16, 16)).astype(np.float32) * np.float32(factor / 4)
        weights = (
            model.op("DEQUANTIZE", [weights.astype(np.float16)], [16, 16], "float32") if half else weights
        )
        value = model.op("TANH", [model.op("FULLY_CONNECTED", [value, weights, None], [1, 16])])
    model.output(value)
    return model.save(path).name


def test_each_broken_node_has_its_own_fingerprint_and_a_reproducer(tmp_path):
    source = dense(tmp_path / "source.tflite")
    findings = [
        compared(
            tmp_path, tmp_path / "out", dense(tmp_path / f"{at}.tflite", True, factors), source
        ).findings[0]
        for at, factors in enumerate([(1, 2, 1), (1, 1, 2)])
    ]
    assert [(item.kind, item.lane, item.operator.index) for item in findings] == [
        ("conversion", "converted", at) for at in (4, 7)
    ]
    assert findings[0].fingerprint != findings[1].fingerprint
    assert replay(Path(findings[0].repro)).now is not None
    assert (
        subprocess.run([sys.executable, f"{findings[0].repro}/repro.py"], capture_output=True).returncode == 1
    )


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [({}, "rounding"), ({"min_sqnr": 90}, "mismatch"), ({"min_layer_sqnr": 90}, "mismatch")],
)
def test_the_limits_decide_how_much_may_be_lost(tmp_path, limits, verdict):
    names = dense(tmp_path / "half.tflite", True), dense(tmp_path / "source.tflite")
    assert compared(tmp_path, tmp_path / "out", *names, **limits).verdict == verdict


def test_the_comparison_with_the_source_is_enough_for_a_pass(tmp_path):
    names = dense(tmp_path / "half.tflite", True), dense(tmp_path / "source.tflite")
    options = {"backends": ["reference"], "paths": "copy", "cases": 1, "out": tmp_path / "out"}
    assert difftest.check(tmp_path / names[0], against=tmp_path / names[1], **options).passed


def test_a_suite_compares_with_a_source(tmp_path):
    dense(tmp_path / "source.tflite"), dense(tmp_path / "half.tflite", True)
    (tmp_path / "suite.toml").write_text(
        'models = ["half.tflite"]\nagainst = "source.tflite"\nmin_sqnr = 90\nbackends = ["reference"]\n'
    )
    command = [sys.executable, "-m", "difftest", "nightly", "--suite", "suite.toml", "--out", "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "loses too much" in (tmp_path / "out" / "index.html").read_text()


def test_pytest_compares_with_a_source(tmp_path):
    dense(tmp_path / "source.tflite"), dense(tmp_path / "half.tflite", True, (1, 2, 1))
    flags = [
        "--difftest-model=half.tflite",
        "--difftest-against=source.tflite",
        "--difftest-backend=reference",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and "2.00 times the source's" in done.stdout
