import numpy as np
import pytest

from difftest.build import ModelBuilder, check_model
from difftest.cases.case import Case
from difftest.hunt.generation import generate
from difftest.judge.error_propagation import Spread
from difftest.judge.tolerance import Tolerance
from difftest.ops.choices import replaying
from difftest.results import Verdict


def test_weights_that_xnnpack_unpacks_only_for_a_reader_are_judged(tmp_path):
    pytest.importorskip("ai_edge_litert")
    model = ModelBuilder()
    packed = model.constant(np.random.default_rng(0).uniform(-1, 1, (9, 33)).astype(np.float16))
    weights = model.op("DEQUANTIZE", [packed], None, "float32")
    model.output(model.op("FULLY_CONNECTED", [model.input([2, 33]), weights, None], [2, 9]))
    result = check_model(model, backends=["reference", "litert"], paths="copy", cases=3, seed=1, out=tmp_path)
    assert result.models[0].verdict is Verdict.ROUNDING


def test_an_integer_svdf_without_relu_is_refused_by_litert(tmp_path):
    pytest.importorskip("ai_edge_litert")
    graph = generate("tflite", [("SVDF", "qint8")], replaying([])).graph
    result = check_model(graph, backends=["reference", "litert"], paths="copy", cases=1, seed=1, out=tmp_path)
    assert result.models[0].verdict is Verdict.UNSUPPORTED


def test_a_resize_may_overflow_on_the_neighbour_that_it_gives_no_weight(tmp_path):
    pytest.importorskip("ai_edge_litert")
    model = ModelBuilder()
    operands = [model.input([1, 1, 2, 1]), np.int32([1, 4])]
    model.output(model.op("RESIZE_BILINEAR", operands, [1, 1, 4, 1], half_pixel_centers=True))
    inputs = [np.float32([1e38, -3e38]).reshape(1, 1, 2, 1)]
    result = check_model(model, inputs, backends=["reference", "litert"], values="extreme", out=tmp_path)
    assert result.models[0].verdict in (Verdict.ROUNDING, Verdict.UNDECIDED)


def test_an_infinity_that_an_overflow_may_cancel_leaves_what_follows_free():
    model = ModelBuilder()
    total = model.op("FULLY_CONNECTED", [model.input([2, 2]), np.float32([[1, 2]]), None], [2, 1])
    model.output(model.op("RELU6", [total]))
    case = Case((np.float32([[np.inf, -3e38], [np.inf, 1]]),), extreme=True)
    spread = Spread(model.graph(), [case], Tolerance())
    assert spread.unexplained([[np.float32([[0], [6]])]]) is None
    assert spread.unexplained([[np.float32([[6], [0]])]]) is not None
