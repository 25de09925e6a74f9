"""What the conformance suite leaves open about the runtimes that have environments of their own."""

from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.build import ModelBuilder, OnnxBuilder, check_model
from difftest.cases.case import Case
from difftest.formats.model import Model
from difftest.lanes.discovery import registered_backend
from difftest.lanes.outcome import FailureKind
from difftest.lanes.pool import Pool
from tests.runtimes import installed

pytest.importorskip("onnx")
WEIGHTS = np.arange(4096, dtype=np.float32).reshape(64, 64) / 4096


def dense():
    model = OnnxBuilder(17)
    model.output(model.op("MatMul", [model.input([1, 64]), WEIGHTS], [1, 64]))
    return model


@pytest.mark.parametrize(
    ("name", "path", "is_mapped"),
    [
        ("iree", "copy", False),
        ("iree", "no-copy", True),
        ("opencv", "copy", False),
        ("opencv", "mapped", True),
        ("tract", "copy", False),
        ("mnn", "copy", False),
    ],
)
def test_a_file_stays_mapped_only_on_a_path_that_says_so(tmp_path, name, path, is_mapped):
    with Pool(tmp_path, 1) as pool:
        lane = pool.lane(registered_backend(installed(name)), path)
        with lane.open(Model(dense().graph())) as loaded:
            (outcome,) = loaded.run([Case((np.ones((1, 64), np.float32),))])
            lines = Path(f"/proc/{lane.spawn().pid}/maps").read_text().splitlines()
    np.testing.assert_allclose(outcome.outputs[0][0], WEIGHTS.sum(0), rtol=1e-5)
    assert any(str(tmp_path) in line and "(deleted)" not in line for line in lines) is is_mapped


@pytest.mark.parametrize(
    ("name", "operator", "dtype"), [("opencv", "Relu", "int16"), ("tract", "ReduceMax", "bool")]
)
def test_a_type_that_is_noticed_only_in_a_run_is_a_refusal(tmp_path, name, operator, dtype):
    model = OnnxBuilder()
    model.output(model.op(operator, [model.input([1], dtype)]))
    with Pool(tmp_path, 1) as pool:
        lane = pool.lane(registered_backend(installed(name)), "copy")
        with lane.open(Model(model.graph())) as loaded:
            (outcome,) = loaded.run([Case((np.ones(1, dtype),))])
    assert outcome.failure.kind is FailureKind.REFUSED


@pytest.mark.slow
@pytest.mark.parametrize("name", ["iree", "mnn", "onnxruntime-web", "opencv", "tract"])
def test_a_healthy_layer_passes_on_every_path(tmp_path, name):
    path = dense().save(tmp_path / "dense.onnx")
    result = difftest.check(
        path, backends=[installed(name)], paths="all", cases=4, seed=1, out=tmp_path / "out"
    )
    assert result.passed and not result.models[0].findings


def checked(name, model, tmp_path):
    options = {"backends": ["reference", installed(name)], "cases": 6, "seed": 1, "out": tmp_path}
    (result,) = check_model(model, None, **options).models
    return result


def test_the_winograd_convolutions_of_mnn_pass_at_their_own_precision(tmp_path):
    model, weights = OnnxBuilder(), np.random.default_rng(0).normal(size=(32, 32, 3, 3))
    operands = [model.input([1, 32, 56, 56]), weights.astype(np.float32)]
    model.output(model.op("Conv", operands, [1, 32, 54, 54], kernel_shape=[3, 3]))
    result = checked("mnn", model, tmp_path)
    resolutions = {item.candidate: item.resolution for item in result.comparisons}
    assert result.verdict == "rounding"
    assert resolutions["mnn:copy"] < 1e-4 < resolutions["mnn:default"] < 1e-2


def test_mnn_passes_a_model_with_a_convolution_of_one_axis(tmp_path):
    model, weights = OnnxBuilder(), np.full((4, 3, 3), 0.3, np.float32)
    inner = model.op("Conv", [model.input([1, 3, 8]), weights], [1, 4, 6], kernel_shape=[3])
    model.output(model.op("Tanh", [inner]))
    assert checked("mnn", model, tmp_path).verdict == "rounding"


def test_tract_runs_a_model_whose_sizes_it_cannot_follow(tmp_path):
    model = OnnxBuilder()
    model.output(model.op("Tanh", [model.input([-1, -1])]))
    result = checked("tract", model, tmp_path)
    assert result.verdict == "rounding" and not any(item.refused_cases for item in result.comparisons)


def test_a_run_that_litert_web_only_prints_as_failed_is_an_error_with_one_cause(tmp_path):
    model = ModelBuilder()
    model.output(model.op("REVERSE_V2", [model.input([2, 2, 2]), np.array([0, 2], np.int32)]))
    (finding,) = checked("litert-web", model, tmp_path).findings
    assert (finding.kind, finding.listed_cause) == ("error", "litert-web-failed-run-raises-nothing")


def test_a_remainder_of_a_half_that_opencv_keeps_in_float32_is_no_mismatch(tmp_path):
    """A step of the dividend, 2, is nearly the divisor, so whole steps hardly move the remainder."""
    model, weights = OnnxBuilder(), np.random.default_rng(0).uniform(2, 4, (64, 64)).astype(np.float16)
    y = model.input([8, 64], "float16")
    for factors in (weights, weights / 200):
        y = model.op("Relu", [model.op("MatMul", [y, factors])])
    model.output(model.op("Mod", [y, np.array(1.9375, np.float16)], fmod=1))
    options = {"backends": ["reference", installed("opencv")], "paths": "copy", "ranges": {"0": (14, 18)}}
    assert not check_model(model, None, cases=6, seed=1, out=tmp_path, **options).models[0].findings
