"""A runtime may run a stretch in any equal form, and may move its quantisers."""

import numpy as np
import pytest

import difftest
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.tflite.builder import ModelBuilder, quantized
from difftest.ops.interpreter import Interpreter
from difftest.ops.onnx.unsigned import with_unsigned_activations
from tests.judge.test_pte_layers import BACKEND
from tests.runtimes import installed

pytest.importorskip("onnx")
pytestmark = pytest.mark.slow
RANDOM = np.random.default_rng(0)


@pytest.fixture
def checked(tmp_path):
    def check(net, backend, **options):
        settings = {"cases": 8, "seed": 1, "paths": "copy", "out": tmp_path / "out"} | options
        (model,) = difftest.check(
            net.save(tmp_path / "net.onnx"), backends=["reference", backend], **settings
        ).models
        return model

    return check


def assert_decided(model):
    assert model.verdict in ("identical", "rounding"), (model.reason, model.findings)
    assert model.comparisons[-1].operators_judged == model.comparisons[-1].operators_total


@pytest.mark.parametrize("shows_gate", [False, True])
def test_a_hard_swish_may_be_another_formula_than_its_taps_show(checked, shows_gate):
    pytest.importorskip("openvino")
    net = OnnxBuilder(13)
    x = net.op("Mul", [net.input([4, 4096]), np.float32(1.5)])
    gate = net.op("Clip", [net.op("Add", [x, np.float32(3)]), np.float32(0), np.float32(6)])
    net.output(net.op("Div", [net.op("Mul", [x, gate]), np.float32(6)]), *[gate] * shows_gate)
    assert_decided(checked(net, "openvino", ranges={"0": (-2.1, -1.9)}))


def test_a_half_precision_output_may_be_passed_on_unrounded(checked):
    pytest.importorskip("onnxruntime")
    net = OnnxBuilder()
    x, y = net.input([512], "float16"), net.input([512], "float16")
    product = net.op("Mul", [x, y])
    net.output(product, net.op("Sub", [product, np.float16(1)]))
    assert_decided(checked(net, "onnxruntime", ranges={"0": (0.9, 1.1), "1": (0.9, 1.1)}))


def requantized(net, x, scale, dtype="int8"):
    grid = [np.float32(scale), np.array(3, dtype)]
    return net.op(
        "DequantizeLinear", [net.op("QuantizeLinear", [x, *grid], None, dtype), *grid], None, "float32"
    )


def test_a_quantiser_may_move_across_operators_that_only_move_data(checked):
    pytest.importorskip("onnxruntime")
    net = OnnxBuilder(17)
    moved = net.op("Transpose", [net.op("Reshape", [net.op("Erf", [net.input([256])]), np.array([16, 16])])])
    net.output(net.op("Sin", [requantized(net, moved, 0.01, "uint8")]))
    assert_decided(checked(net, "onnxruntime"))


def deep_int8(layers=6):
    net = OnnxBuilder(17)
    x = requantized(net, net.input([1, 16, 40, 40]), 0.03)
    for _ in range(layers):
        levels = RANDOM.integers(-63, 64, (16, 16, 3, 3), dtype=np.int8)
        filters = net.op("DequantizeLinear", [levels, np.float32(0.0023), np.int8(0)], None, "float32")
        x = requantized(net, net.op("Conv", [x, filters], pads=[1] * 4), 0.03)
    net.output(x)
    return net


def test_a_model_gives_the_same_with_unsigned_activations():
    graph, x = deep_int8(2).graph(), RANDOM.normal(size=(1, 16, 40, 40)).astype("f4")
    unsigned = with_unsigned_activations(graph, 0)
    assert sum(tensor.dtype == "uint8" and tensor.constant is None for tensor in unsigned.tensors()) == 3
    assert np.array_equal(Interpreter(unsigned).run([x])[0], Interpreter(graph).run([x])[0])
    assert with_unsigned_activations(unsigned, 0) is None


def test_a_deep_int8_model_is_judged_layer_by_layer_on_onnx_runtime(checked):
    pytest.importorskip("onnxruntime")
    model = checked(deep_int8(), "onnxruntime")
    assert_decided(model)
    assert model.comparisons[-1].resolution_steps in (None, 2)


@pytest.mark.parametrize(("steps", "verdict"), [(2, "rounding"), (4, "undecided")])
def test_a_long_quantised_stretch_is_decided_if_it_is_near_what_its_operators_give(
    checked, tmp_path, steps, verdict
):
    backend = tmp_path / "npu.py"
    is_untapped = "len(body.outputs) == 1 < len(body.operators)"
    fused = f"[run(x)[0] + np.float32(0.03 * {steps})] if {is_untapped} else run(x)"
    backend.write_text(BACKEND.format(weights="w", results=fused))
    model = checked(deep_int8(), backend, cases=2)
    assert model.verdict == verdict
    assert verdict == "undecided" or model.comparisons[-1].resolution_steps == 3


def test_float64_that_is_computed_in_float32_is_one_finding_that_names_its_flag(checked):
    pytest.importorskip("openvino")
    net = OnnxBuilder()
    x = net.input([4, 16], "float64")
    net.output(net.op("Tanh", [net.op("Add", [net.op("MatMul", [x, RANDOM.random((16, 16))]), x])]))
    (finding,) = checked(net, "openvino").findings
    assert finding.causes == ("precision",) and "--precision openvino=fp32" in finding.summary
    assert_decided(checked(net, "openvino", precision={"openvino": "fp32"}))


def test_a_lower_precision_does_not_cover_a_gross_fault_beside_it(judged, tampering):
    rounded = "y = [(v + 0.25 * (op == 'TANH')).astype('f2').astype('f4') for v, op in zip(y, made_by)]"
    model = ModelBuilder()
    x = model.input([64])
    model.output(model.op("TANH", [x]), model.op("SIN", [x]), model.op("COS", [x]))
    findings = judged(model, tampering(rounded)).findings
    assert sorted((item.causes, item.operator.name, len(item.also_at)) for item in findings) == [
        ((), "TANH", 0),
        (("precision",), "SIN", 1),
    ]
    assert any("--precision npu=fp16" in item.summary for item in findings)


@pytest.mark.parametrize(
    ("result", "passes"), [("y", True), ("[y[0] * 0 + np.uint8(127)]", True), ("[y[0] ^ np.uint8(8)]", False)]
)
def test_a_copy_with_a_scale_on_one_side_is_held_to_one_of_its_meanings(judged, tampering, result, passes):
    model = ModelBuilder()
    x = model.input([1, 4, 4, 2], "uint8")
    model.output(model.op("SPACE_TO_DEPTH", [x], [1, 2, 2, 8], "uint8", quantized(0.01, 127), block_size=2))
    found = judged(model, tampering(f"y = {result}"))
    assert found.verdict in (("identical", "rounding") if passes else ("mismatch",))


def test_a_half_may_pass_unrounded_through_operators_that_only_move_it(checked):
    pytest.importorskip("onnxruntime")
    net = OnnxBuilder(13)
    tiny = net.op("Relu", [net.op("MatMul", [net.input([5, 7], "float16"), net.input([7, 64], "float16")])])
    results = [net.tensor(None, dtype) for dtype in ("float16", "int64")]
    padded = net.op("Pad", [tiny, np.array([0, 0, -1, 0])])
    net.operator("TopK", [padded, np.array([21])], results)
    net.output(tiny, padded, *results)
    assert not checked(net, "onnxruntime", ranges={"0": (-2e-4, 2e-4), "1": (-1e-6, 1e-6)}).findings


def test_a_bias_may_be_added_before_an_integer_product_is_scaled(checked):
    pytest.importorskip("openvino")
    net, scales = OnnxBuilder(13), [np.float32(0.0031), np.float32([0.0007] * 64)]
    weights, bias = RANDOM.integers(0, 9, (3, 64), dtype=np.uint8), RANDOM.normal(size=64).astype("f4")
    operands = [net.input([50, 3], "uint8"), weights, *scales, np.uint8(3), np.uint8([4] * 64), bias]
    net.output(net.op("com.microsoft.MatMulIntegerToFloat", operands, [50, 64], "float32"))
    assert_decided(checked(net, "openvino"))


def test_an_integer_product_may_be_summed_in_floats_whose_terms_cancel(checked):
    pytest.importorskip("openvino")
    net, scales = OnnxBuilder(13), [np.float32(0.031), np.float32([0.07] * 64)]
    weights = RANDOM.integers(0, 17, (40, 64), dtype=np.uint8)
    operands = [net.input([50, 40], "uint8"), weights, *scales, np.uint8(128), np.uint8([8] * 64)]
    net.output(net.op("com.microsoft.MatMulIntegerToFloat", operands, [50, 64], "float32"))
    assert_decided(checked(net, "openvino"))


def test_a_ranking_may_see_halves_that_were_never_rounded(checked):
    net, weights = OnnxBuilder(13), RANDOM.normal(size=(8, 5)).astype("f2")
    tiny = net.op("MatMul", [net.input([31, 5], "float16"), net.input([5, 8], "float16")])
    scores = net.op("MatMul", [tiny, weights])
    net.output(tiny, scores, net.op("Hardmax", [scores], axis=0))
    assert not checked(net, installed("opencv"), ranges={"0": (-2e-4, 2e-4), "1": (-1e-6, 1e-6)}).findings


def test_a_narrow_window_of_squares_may_slide(checked):
    net = OnnxBuilder(13)
    net.output(net.op("LRN", [net.input([1, 3, 1, 1])], size=1, beta=0.5, bias=2.0))
    x = np.float32([-162.72954, 972.61316, -56.522915]).reshape(1, 3, 1, 1)
    assert_decided(checked(net, installed("opencv"), data=[x]))


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(("index", "passes"), [(0, True), (3, True), (1, False), (4, False)])
def test_a_pool_may_name_any_of_its_equal_maxima(checked, tmp_path, order, index, passes):
    net, script = OnnxBuilder(), tmp_path / "npu.py"
    results = [net.tensor(None, dtype) for dtype in ("float32", "int64")]
    net.operator("MaxPool", [net.input([1, 1, 2, 2])], results, kernel_shape=[2, 2], storage_order=order)
    net.output(*results)
    outputs = f"[xs[0].max(keepdims=True), np.full((1, 1, 1, 1), {index})]"
    script.write_text(f"import numpy as np\ndef load(path):\n    return lambda xs: {outputs}\n")
    model = checked(net, script, cases=0, data=[np.float32([[[[5, 1], [2, 5]]]])])
    assert model.verdict in (("identical", "rounding") if passes else ("mismatch",))


@pytest.mark.parametrize(("query", "is_judged"), [(1, True), (300, False)])
def test_an_attention_whose_score_overflows_float16_may_give_nan(checked, tmp_path, query, is_judged):
    net, script = OnnxBuilder(23), tmp_path / "npu.py"
    keys = np.float16([[[[0], [300]]]])
    net.output(net.op("Attention", [net.input([1, 1, 1, 1], "float16"), keys, keys], [1, 1, 1, 1]))
    script.write_text("def load(path):\n    return lambda xs: [xs[0] * float('nan')]\n")
    model = checked(net, script, cases=0, data=[np.float16([[[[query]]]])])
    assert bool(model.findings) == is_judged
