from functools import cache

import numpy as np
import pytest

from benchmarks import faults
from benchmarks.__main__ import main
from benchmarks.planted import direct
from benchmarks.planted.engines import is_installed
from benchmarks.planted.examination import SEED, examine, format_of, saved
from benchmarks.planted.export import exported
from benchmarks.planted.graph_faults import FUSING, GRAPH_FAULTS
from benchmarks.planted.node import nodes
from benchmarks.planted.runtime import HEALTHY
from difftest.formats.files import model_bytes, parse_model
from difftest.ops.cutting import cut, derived_constants
from difftest.ops.interpreter import Interpreter

FAULTS = {fault.name: fault for fault in GRAPH_FAULTS}


@cache
def model_and_cases(name):
    if not is_installed(format_of(name)):
        pytest.skip("its runtime is not installed")
    graph = parse_model(model_bytes(exported(name)))
    return graph, direct.cases_of(graph, SEED, 4)


def all_tapped(graph):
    """Every result is an output, but for the unpacked weights."""
    [body] = graph.subgraphs
    weights = derived_constants(graph.format, body)
    outputs = [item.outputs[0] for item in body.operators if item.outputs[0] not in weights]
    return cut(graph, 0, range(len(body.operators)), outputs=outputs).graph


def test_no_two_faults_share_a_name():
    assert len(FAULTS) == len(GRAPH_FAULTS)


@pytest.mark.parametrize("name", sorted({fault.model for fault in GRAPH_FAULTS}))
@pytest.mark.slow
def test_a_model_is_deep_and_calibrated(name):
    graph, _ = model_and_cases(name)
    [x], tapped = graph.subgraphs[0].input_tensors, all_tapped(graph)
    noise = np.random.default_rng(0).uniform(-1, 1, x.shape)
    values = HEALTHY.open(tapped)([(noise * (100 if x.dtype == "int8" else 1.5)).astype(x.dtype)])
    assert len(values) >= 30
    for value in values:
        assert np.ptp(value.astype(float)) > 0
        assert (value == 127).mean() < 0.05 if value.dtype == np.int8 else np.abs(value).max() < 100


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_needs_more_than_its_operator(name):
    fault = FAULTS[name]
    graph, cases = model_and_cases(fault.model)
    assert direct.output_error(fault, graph, cases) > (5e-4 if "bf16" in name else 0.02)
    for site in fault.culprits(graph):
        assert not fault.culprits(cut(graph, 0, [site.position]).graph)
    survives_taps = "import" in name or "overlap-any" in name
    assert bool(fault.culprits(all_tapped(graph))) == survives_taps


@pytest.mark.parametrize("name", [name for name in FAULTS if "import" in name or "hidden" in name])
def test_a_fault_is_wrong_first_at_its_culprit(name):
    """Also in a part, whose tensors have other indices."""
    fault = FAULTS[name]
    graph, cases = model_and_cases(fault.model)
    first = min(fault.culprits(graph)).position
    count = len(graph.subgraphs[0].operators)
    before, after = (cut(graph, 0, range(end)).graph for end in (first, min(first + 9, count)))
    assert not fault.culprits(before)
    assert direct.output_error(fault, after, cases) > (5e-4 if "bf16" in name else 0.02)


@pytest.mark.parametrize(
    ("name", "model", "most"),
    [
        ("fusing-xnnpack", "graph-resnet.float32.tflite", 1e-5),
        ("fusing-wide-sums", "graph-transformer.float32.pte", 1e-5),
        ("fusing-unrounded", "graph-resnet.int8.onnx", 0.1),
    ],
)
def test_a_correct_script_rounds_otherwise_unless_the_tensor_is_an_output(name, model, most):
    graph, cases = model_and_cases(model)
    assert 0 < direct.output_error(FUSING[name], graph, cases) < most
    assert not any(map(FUSING[name].when, nodes(all_tapped(graph))))


@pytest.mark.parametrize("family", ["mobilenet", "resnet"])
def test_every_format_holds_the_same_network(family):
    image = np.random.default_rng(0).uniform(-2, 2, (1, 17, 17, 3)).astype(np.float32)
    [expected] = Interpreter(exported(f"graph-{family}.float32.tflite")).run([image])
    for format in ("onnx", "pte"):
        graph, _ = model_and_cases(f"graph-{family}.float32.{format}")
        [actual] = HEALTHY.open(graph)([image.transpose(0, 3, 1, 2).copy()])
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("format", ["tflite", "onnx", "pte"])
@pytest.mark.slow
def test_a_faults_script_is_a_backend(format, tmp_path):
    fault = FAULTS[f"graph-import-eighth-{format}-float32"]
    model_and_cases(fault.model)
    assert examine(fault, saved(fault.model, tmp_path), tmp_path, cases=2).is_found


def test_a_missing_runtime_is_no_pass(monkeypatch, capsys):
    monkeypatch.setenv("DIFFTEST_FAULTS", "graph-import-eighth-pte-*")
    monkeypatch.setattr(faults, "is_installed", lambda format: False)
    assert main(["faults"]) == 2
    assert "2 faults and models need executorch" in capsys.readouterr().out
