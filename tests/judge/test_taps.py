"""Faults that need the whole graph, and what taps cost."""

from pathlib import Path

import numpy as np
import pytest

import difftest
from benchmarks.planted.catalogue import FAULTS
from benchmarks.planted.engines import is_installed
from benchmarks.planted.examination import examine, format_of, reproducer_flaws, saved
from difftest.formats.files import read_model
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.tflite.builder import ModelBuilder
from difftest.reproducer.replay import replay
from tests.judge.graphs import chain, weights
from tests.judge.test_pte_layers import BACKEND

HIDES = "points to a fusion or to the memory plan"


@pytest.mark.parametrize(
    ("name", "kind", "hides", "most_operators"),
    [
        ("import-eighth-tflite-int8", "wrong-value", False, 12),
        ("hidden-channel-tflite-int8", "wrong-value", True, 2),
        ("overlap-tflite-int8", "wrong-value", False, 3),
        ("overlap-any-tflite-float32", "wrong-value", False, 5),
        ("hidden-stale-tflite-float32", "unstable", True, 2),
        ("add-floors-onnx-int8", "biased-rounding", True, 4),
        ("conv-floors-onnx-int8", "biased-rounding", True, 6),
        ("overlap-pte-int8", "wrong-value", False, 12),
    ],
)
@pytest.mark.slow
def test_a_fault_of_the_whole_graph_is_blamed_and_reduced(tmp_path, name, kind, hides, most_operators):
    fault = FAULTS[f"graph-{name}"]
    if not is_installed(format_of(fault.model)):
        pytest.skip("its runtime is not installed")
    answer = examine(fault, saved(fault.model, tmp_path), tmp_path, cases=4)
    (finding,) = answer.result.findings
    assert answer.is_blamed
    assert (finding.kind, HIDES in finding.summary) == (kind, hides)
    assert (finding.overwritten_by is not None) == ("overlap" in name)
    assert len(finding.part) <= most_operators
    assert not reproducer_flaws(finding)


@pytest.mark.slow
def test_a_reproducer_that_needs_its_context_passes_once_the_fault_is_mended(judged, twisted, standalone):
    large = "when=lambda node: node.name == 'MUL' and len(node.body.operators) >= 5"
    backend = twisted(f"{large}, result=lambda call: call.y * 1.01")
    (finding,) = judged(chain("TANH", "NEG", "MUL", "ABS", "TANH", "NEG", "ABS"), backend).findings
    assert (finding.operator.index, len(finding.part)) == (2, 5)
    assert replay(Path(finding.repro), "litert").now is None
    twisted("")
    assert replay(Path(finding.repro)).now is None


@pytest.mark.parametrize("element", [0, 99_999, -1])
def test_one_wrong_element_of_a_large_tensor_is_found(judged, tampering, element):
    backend = tampering(f"if 'TANH' in made_by: y[made_by.index('TANH')].flat[{element}] += 0.01")
    builder = ModelBuilder()
    builder.output(builder.op("TANH", [builder.input([7, 30_011])]))
    (finding,) = judged(builder, backend, cases=1).findings
    assert finding.evidence.wrong_elements == 1
    assert finding.evidence.element == np.unravel_index(element % (7 * 30_011), (7, 30_011))


@pytest.mark.parametrize(("results", "verdict"), [("run(x)", "identical"), ("list(x)", "mismatch")])
def test_a_cast_that_feeds_a_cast_must_round(tmp_path, results, verdict):
    pytest.importorskip("onnx")
    net, backend = OnnxBuilder(), tmp_path / "npu.py"
    half = net.op("Cast", [net.input((64,))], None, "float16", to=10)
    net.output(net.op("Cast", [half], None, "float32", to=1))
    skipping = f"{results} if len(body.operators) == 2 and len(body.outputs) == 1 else run(x)"
    backend.write_text(BACKEND.format(weights="w", results=skipping))
    settings = {"cases": 4, "seed": 1, "paths": ["copy"], "out": tmp_path / "out"}
    result = difftest.check(net.save(tmp_path / "net.onnx"), backends=["reference", backend], **settings)
    assert result.models[0].verdict == verdict


def test_a_healthy_model_costs_a_device_few_compiles(judged, tmp_path):
    builder = ModelBuilder()
    value = builder.input([1, 96])
    for _ in range(15):
        value = builder.op("TANH", [builder.op("FULLY_CONNECTED", [value, weights(96, 96) / 8, None])])
    builder.output(builder.op("SOFTMAX", [value], beta=1.0))
    runner, log = Path(__file__).parents[2] / "examples" / "litert_runner.py", tmp_path / "compiles"
    device = tmp_path / "device.toml"
    device.write_text(
        f"format = 1\nformats = ['tflite']\nprepare = 'sh -c \"echo >> {log}\"'\n"
        f"run = '{{python}} {runner} {{model}} {{num_inputs}} {{input_prefix}} {{output_prefix}}'\n"
    )
    model = judged(builder, str(device), cases=4)
    assert len(list(read_model(model.path).operators())) == 31
    assert model.verdict == "rounding"
    assert all(margin.share is not None for margin in model.lanes[1].margins)
    assert 2 <= len(log.read_text()) <= 5
