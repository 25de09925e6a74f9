"""Of a large float32 result, only the worst slices get their bounds worked out. No fault may hide by that."""

import numpy as np
import pytest
from difftest_interpreters.onnxruntime_driver import OnnxRuntime

from difftest.build import ModelBuilder, OnnxBuilder
from difftest.cases.case import Case
from difftest.judge.screening import Screen
from difftest.judge.stretches import Stretches
from difftest.judge.tolerance import Tolerance
from difftest.ops.arithmetic import BF16, TF32
from difftest.ops.interpreter import Interpreter
from tests.judge.graphs import weights
from tests.runtimes import installed


def dense(model):
    product = model.op("MatMul", [model.input([1, 300, 256]), weights(256, 192)])
    return model.op("Erf", [model.op("Add", [product, weights(192)])])


def attention(model):
    keys = model.op("Transpose", [model.input([2, 200, 32])], perm=[0, 2, 1])
    return model.op("MatMul", [model.input([2, 200, 32]), keys])


def convolution(model):
    x, skipped = model.input([1, 32, 14, 14]), model.input([1, 256, 14, 14])
    return model.op(
        "Add", [model.op("Conv", [x, weights(256, 32, 3, 3), weights(256)], pads=[1] * 4), skipped]
    )


def softmax(model):
    return model.op("Softmax", [model.input([4, 128, 128])], axis=-1)


def run_of(tmp_path, layer, change=lambda inputs: None):
    """Returns the model as one stretch, a case, and ONNX Runtime's result."""
    installed("onnxruntime")
    model = OnnxBuilder()
    model.output(layer(model))
    path, graph = model.save(tmp_path / "net.onnx"), model.graph()
    body, random = graph.subgraphs[0], np.random.default_rng(1)
    inputs = [random.normal(0, 0.1, item.shape).astype(np.float32) for item in body.input_tensors]
    change(inputs)
    (result,) = OnnxRuntime(str(path), {}).run(inputs)
    (stretch,) = Stretches(graph, 0).between({*body.inputs, *body.outputs})
    own = dict(zip(body.inputs, inputs, strict=True))
    return stretch, Case(tuple(own[index] for index in stretch.part.inputs)), result


LAYERS = [dense, attention, convolution, softmax]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_right_result_passes_on_a_few_slices(tmp_path, layer):
    stretch, case, result = run_of(tmp_path, layer)
    sample = Screen(stretch.graph).sample(case.inputs, result, lambda *_: None)
    assert 4096 <= sample.result.size <= result.size / 3
    np.testing.assert_allclose(Interpreter(sample.graph).run(sample.inputs)[0], sample.result, atol=1e-4)
    measured = stretch.measure(Tolerance(), [case], [[result]])
    assert not measured.violation and 0 < measured.share < 1 and stretch.resolution.fraction < 1e-3


@pytest.mark.parametrize("layer", LAYERS)
def test_one_wrong_element_is_caught_wherever_it_lies(tmp_path, layer):
    stretch, case, result = run_of(tmp_path, layer)
    for place in (0, result.size - 1, *np.random.default_rng(0).integers(result.size, size=3)):
        for error in (3e-3 * np.abs(result).mean(), np.nan)[: 2 if place == 0 else 1]:
            wrong = result.copy()
            wrong.flat[place] += error
            violation = stretch.measure(Tolerance(), [case], [[wrong]]).violation
            assert violation.evidence.element == np.unravel_index(place, result.shape)


def test_a_mask_in_its_row_does_not_hide_a_wrong_element(tmp_path):
    def masked(model):
        return model.op("Add", [model.op("Exp", [model.input([512, 64])]), model.input([512, 64])])

    def mask(inputs):
        inputs[1][100:, 1:] = -1e30

    stretch, case, result = run_of(tmp_path, masked, mask)
    assert not stretch.measure(Tolerance(), [case], [[result]]).violation
    result[300, 0] *= 1.001
    assert stretch.measure(Tolerance(), [case], [[result]]).violation.evidence.element == (300, 0)


def test_a_small_gain_of_every_element_is_caught(tmp_path):
    stretch, case, result = run_of(tmp_path, attention)
    assert stretch.measure(Tolerance(), [case], [[result * np.float32(1 + 3e-5)]]).violation


def test_a_wrong_channel_of_a_tflite_convolution_is_a_finding(judged, tampering):
    model = ModelBuilder()
    operands = [model.input([1, 16, 16, 8]), weights(128, 1, 1, 8), weights(128)]
    strides = dict.fromkeys(("stride_w", "stride_h", "dilation_w_factor", "dilation_h_factor"), 1)
    model.output(model.op("CONV_2D", operands, [1, 16, 16, 128], padding="VALID", **strides))
    assert not judged(model, tampering(), cases=2).findings
    (finding,) = judged(model, tampering("y[0][..., 77] *= 1.0002"), cases=2).findings
    assert finding.operator.name == "CONV_2D" and finding.evidence.element[-1] == 77


@pytest.mark.parametrize("arithmetic", [BF16, TF32])
def test_float32_is_shortened_as_float64_is(arithmetic):
    bits = np.random.default_rng(0).integers(0, 0x7E000000, 5000, dtype=np.uint32)
    values = np.concatenate([bits, bits & 0xFFFF8000, bits & 0xFFFFF000 | 2**31]).view(np.float32)
    np.testing.assert_array_equal(arithmetic.round(values), arithmetic.round(values.astype(np.float64)))


def test_a_mask_that_a_bfloat16_lane_has_kept_finite_leaves_nothing_open(tmp_path):
    def mask(model):
        return model.op("Mul", [model.input([8]), np.array(np.finfo(np.float32).min)])

    stretch, case, result = run_of(tmp_path, mask, lambda inputs: np.copyto(inputs[0], [0, 1] * 4))
    tolerance = Tolerance("bf16")
    measured = stretch.measure(tolerance, [case], [[np.maximum(result, np.float32(-BF16.largest))]])
    assert not measured.open and not measured.violation
    overflowed = stretch.measure(tolerance, [case], [[np.float32([np.nan, -np.inf] * 4)]])
    assert overflowed.open and not overflowed.violation
