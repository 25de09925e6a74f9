"""Several classes for one detection, and the rows that no detection fills."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter
from difftest.ops.unwritten import blanked
from tests.ops.harness import as_read, assert_litert_within_bounds, expect, run_reference

ANCHORS = np.array([[0.2, 0.2, 0.1, 0.1], [0.7, 0.7, 0.2, 0.2], [0.5, 0.2, 0.1, 0.1]], np.float32)
CODES = np.zeros((1, 3, 4), np.float32)
SCORES = np.array([[[0.25, 0.75, 0.5], [0.875, 0.125, 0.25], [0.125, 0.25, 0.125]]], np.float32)


def detector(per_detection, **more):
    options = dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 1.0) | more
    options |= {"max_detections": 3, "max_classes_per_detection": per_detection, "num_classes": 3}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    model, rows = ModelBuilder(), 3 * per_detection
    results = [model.tensor(shape) for shape in ([1, rows, 4], [1, rows], [1, rows], [1])]
    operands = [model.input(CODES.shape), model.input(SCORES.shape), ANCHORS]
    packed = bytes(flexbuffers.Dumps(options))
    model.operator("TFLite_Detection_PostProcess", operands, results, custom_options=packed)
    model.output(*results)
    return model


def test_a_box_has_a_row_for_each_of_its_best_classes():
    boxes, classes, scores, count = run_reference(detector(2), [CODES, SCORES])
    assert (classes[0, :4].tolist(), scores[0, :4].tolist()) == ([0, 2, 1, 2], [0.875, 0.25, 0.75, 0.5])
    np.testing.assert_allclose(boxes[0, :4, 0], [0.6, 0.6, 0.15, 0.15], rtol=1e-6)
    assert count.tolist() == [2]


@pytest.mark.parametrize("per_detection", [1, 2, 4])
@pytest.mark.parametrize("regular", [False, True])
def test_litert_is_within_bounds(per_detection, regular):
    model = detector(per_detection, use_regular_nms=regular)
    cases = ([CODES, scores] for scores in (SCORES, SCORES / 4, np.ones_like(SCORES)))
    assert_litert_within_bounds(model, *cases, kernel_sets=["litert"])


@pytest.mark.parametrize(
    ("classes", "is_right"), [([2, 0], True), ([0, 2], True), ([0, 0], False), ([0, 1], False)]
)
def test_classes_of_equal_score_come_in_any_order(classes, is_right):
    inputs = [CODES, np.array([[[1, 0.5, 1], [0, 0, 0], [0, 0, 0]]], np.float32)]
    outputs = run_reference(detector(2), inputs)
    outputs[1][0, :2] = classes
    expected = expect(Interpreter(as_read(detector(2))), inputs, outputs)[1]
    assert expected.violations(outputs[1]).any() != is_right


def test_only_unwritten_rows_are_blanked():
    graph = as_read(detector(4))
    stale = [np.full(tensor.shape, 2, np.float32) for tensor in graph.subgraphs[0].output_tensors]
    boxes, classes, scores, count = blanked(graph, 0, stale)
    for rows in (boxes[0, :, 3], classes[0], scores[0]):
        assert rows.tolist() == [2, 2, 2, 0, 2, 2, 2, 0, 0, 0, 0, 0]
    assert count.tolist() == [2]


def test_an_unknown_option_is_not_judged():
    assert not Interpreter(as_read(detector(1, _output_quantized=True))).missing()
    (objection,) = Interpreter(as_read(detector(1, soft_nms_sigma=0.5))).missing().values()
    assert '"soft_nms_sigma"' in objection
