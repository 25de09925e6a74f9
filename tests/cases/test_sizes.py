"""Dynamic dimensions get sizes at which a model works, and a few large ones."""

from itertools import islice, pairwise

import numpy as np
import pytest

import difftest
from difftest.cases.generation import CaseSource
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter
from difftest.report.text import coverage_lines
from tests.scripts import write_script

pytest.importorskip("onnx")


def shapes_of(net, count=20, **options):
    return [case.inputs[0].shape for case in islice(CaseSource(net.graph(), seed=2, **options), count)]


def dense(width=8):
    net = OnnxBuilder()
    x = net.op("MatMul", [net.input(("batch", "length", width)), np.ones((width, width), "f4")])
    net.output(net.op("Softmax", [x]))
    return net


def framing(path=None):
    """Cuts a signal into frames of 400 samples. At its declared size it has none."""
    model = ModelBuilder()
    weights, bias = np.linspace(-1, 1, 800, dtype="f4").reshape(2, 1, 400, 1), np.zeros(2, "f4")
    x = model.input((-1, 1, -1, 1), name="signal")
    model.output(model.op("CONV_2D", [x, weights, bias], (-1, 1, -1, 2), padding="VALID", stride_w=160))
    return model.save(path) if path else model


def test_sizes_are_found_at_which_the_output_has_elements():
    graph = framing().graph()
    cases = list(islice(CaseSource(graph, seed=1), 20))
    assert all(Interpreter(graph).run(case.inputs)[0].size for case in cases)
    assert cases[0].inputs[0].shape[0] == 1


def test_litert_runs_a_model_that_it_cannot_prepare_at_the_declared_size(tmp_path):
    result = difftest.check(
        framing(tmp_path / "m.tflite"), backends=["litert"], cases=4, seed=1, out=tmp_path / "out"
    )
    assert result.passed
    assert {item.operators_judged for item in result.models[0].comparisons} == {1}


def test_a_few_cases_are_large_and_a_small_one_follows_each():
    shapes = shapes_of(dense())
    assert max(batch for batch, _, _ in shapes) > 8
    assert {127, 128, 129, 300} <= {length for _, length, _ in shapes}
    after_large = {second for first, second in pairwise(shapes) if first[0] > 3 or first[1] > 64}
    assert after_large == {shapes[0]}
    assert shapes_of(dense(), 60)[20:].count((1, 300, 8)) == 0


@pytest.mark.slow
def test_a_wide_model_gets_smaller_large_cases():
    net = OnnxBuilder()
    x, weights = net.input((1, "length", 1024)), net.constant(np.full((1024, 1024), 1e-3, "f4"))
    for _ in range(150):
        x = net.op("MatMul", [x, weights])
    net.output(x)
    assert 64 < max(length for _, length, _ in shapes_of(net, 6)) < 300


def test_only_extreme_values_have_sizes_of_0():
    assert all(all(shape) for shape in shapes_of(dense(), 40))
    assert {(0, 7, 8), (1, 0, 8)} <= set(shapes_of(dense(), values="extreme"))


def test_an_axis_that_a_window_slides_along_is_never_empty():
    net = OnnxBuilder()
    net.output(net.op("MaxPool", [net.input(("batch", 2, "length"))], kernel_shape=[3], pads=[1, 1]))
    assert {shape for shape in shapes_of(net, values="extreme") if 0 in shape} == {(0, 2, 7)}


def test_sequence_lengths_include_0():
    net = OnnxBuilder()
    operands = [net.input((3, 4, 2)), np.ones((1, 2, 2), "f4"), np.ones((1, 2, 2), "f4"), None]
    net.output(net.op("RNN", [*operands, net.input((4,), "int32")], hidden_size=2))
    cases = islice(CaseSource(net.graph(), seed=1), 10)
    assert {length for case in cases for length in case.inputs[1].tolist()} == {0, 1, 2, 3}


_WRONG_WHEN_LARGE = """
def load(path):
    run = litert(path)

    def wrong(inputs):
        outputs = run(inputs)
        if len(outputs[0]) > 8:
            outputs[0][-1] = outputs[0][0]
        return outputs

    return wrong
"""


def test_a_fault_in_a_large_batch_is_found_and_the_sizes_are_reported(tmp_path):
    model = ModelBuilder()
    model.output(model.op("TANH", [model.input((-1, 4), name="x")]))
    script = write_script(tmp_path, "npu", _WRONG_WHEN_LARGE)
    result = difftest.check(
        model.save(tmp_path / "m.tflite"), backends=[script], cases=8, seed=1, out=tmp_path / "out"
    )
    assert [finding.operator.name for finding in result.models[0].findings] == ["TANH"]
    assert coverage_lines(result.models[0]) == ["npu ran 8 cases, x[0] 1 to 33"]
