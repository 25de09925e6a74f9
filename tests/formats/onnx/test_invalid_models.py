"""Models that ONNX's checker lets through, and about which no runtime can be right or wrong."""

import os

import numpy as np
import pytest

import difftest
from difftest.formats.files import parse_model
from difftest.formats.onnx.terms import OBJECTIONS

onnx = pytest.importorskip("onnx")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CONSTANTS = """
    int64 s0 = {0}, int64 s1 = {1}, int64 s7 = {7}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v7 = {7},
    int64[2] v00 = {0, 0}, int64[2] v11 = {1, 1}, int64[2] open = {-1, -1}, int64[2] v13 = {1, 3},
    float f0 = {0}, float f1 = {1}, float half = {0.5}, float[2] f11 = {1, 1}, float[3] f3 = {1, 1, 1},
    float[4] f4 = {1, 1, 1, 1}, int64[4] v4 = {1, 2, 2, 4}, int8[3] z3 = {0, 0, 0},
    float[2, 2, 1, 1] w = {1, 1, 1, 1}, bool yes = {1}, bool no = {0}
"""


def model_of(nodes, opset=18, inputs="", declared=""):
    text = f"""<ir_version: 8, opset_import: ["": {opset}]>
    g (float[1, 2, 2, 4] x {inputs}) => (float y) <{CONSTANTS} {declared}> {{ {nodes} }}"""
    model = onnx.parser.parse_model(text)
    model.graph.output[0].ClearField("type")
    typed = onnx.shape_inference.infer_shapes(model).graph.output[0].type.tensor_type
    model.graph.output[0].type.tensor_type.elem_type = typed.elem_type or onnx.TensorProto.FLOAT
    return model.SerializeToString()


def error_of(*model, **more):
    return parse_model(model_of(*model, **more)).extras[OBJECTIONS].error


def run(model):
    session = pytest.importorskip("onnxruntime").InferenceSession(model)
    return session.run(None, {"x": np.ones((1, 2, 2, 4), np.float32)})


# An invalid node, a valid one like it, and the cause.
RULES = [
    ("Mod(x, x)", "Mod<fmod = 1>(x, x)", "needs fmod=1"),
    ("Slice(x, s0, s1)", "Slice(x, v0, v1)", "starts must have rank 1"),
    ("Slice(x, v0, v11)", "Slice(x, v00, v11)", "differ in length"),
    ("Slice(x, v0, v1, v0, v0)", "Slice(x, v0, v1, v0, v1)", "a step is 0"),
    ("Slice(x, v00, v11, v11)", "Slice(x, v00, v11, v13)", "name one twice"),
    ("ReduceSum(x, s1)", "ReduceSum(x, v1)", "axes must have rank 1"),
    ("Reshape(x, open)", "Reshape(x, v4)", "one -1"),
    ("Clip(x, f4)", "Clip(x, f0)", "min must be one value"),
    ("CumSum(x, s7)", "CumSum(x, s1)", "do not fit"),
    ("Tile(x, v11)", "Tile(x, v4)", "repeats"),
    ("Pad(x, v11)", "Pad(x, v11, f0, v1)", "2 pads for 4 axes"),
    ('Pad<mode = "zero">(x, v11, f0, v1)', 'Pad<mode = "edge">(x, v11, f0, v1)', "cannot be 'zero'"),
    ("Gather<axis = 1>(x, v7)", "Gather<axis = 1>(x, v1)", "index 7"),
    ("Transpose<perm = [0, 1, 1, 2]>(x)", "Transpose<perm = [0, 1, 3, 2]>(x)", "perm"),
    ("Range(f0, f1, f0)", "Range(f0, f1, half)", "delta is 0"),
    ("OneHot(v1, s7, f3)", "OneHot(v1, s7, f11)", "an off and an on"),
    ('Resize(x, "", f4, v4)', 'Resize(x, "", "", v4)', "not both"),
    ("Conv(x, w, f3)", "Conv(x, w, f11)", "3 biases"),
    ("Conv<group = 2>(x, w)", "Conv<group = 1>(x, w)", "weights are for 4"),
    ('Conv<auto_pad = "VALID", pads = [1, 1, 1, 1]>(x, w)', "Conv<pads = [1, 1, 1, 1]>(x, w)", "not both"),
    ("MaxPool<kernel_shape = [0, 1]>(x)", "MaxPool<kernel_shape = [1, 1]>(x)", "must be positive"),
    ("InstanceNormalization(x, f3, f3)", "InstanceNormalization(x, f11, f11)", "2 channels"),
    ("QuantizeLinear(x, f3, z3)", "QuantizeLinear(x, f11)", "3 scales for an axis of 2"),
    (", z = TopK(x, v7)", ", z = TopK(x, v1)", "its K, 7"),
    (", z = Split<axis = 3>(x, v11)", ", z = Split<axis = 3>(x, v13)", "do not add up"),
]


def assigned(node):
    return f"y{node}" if node.startswith(",") else f"y = {node}"


@pytest.mark.parametrize(("invalid", "valid", "cause"), RULES)
def test_a_broken_rule_is_named(invalid, valid, cause):
    assert cause in error_of(assigned(invalid))
    assert error_of(assigned(valid)) == ""


@pytest.mark.slow
@pytest.mark.parametrize(("invalid", "valid", "cause"), RULES)
def test_onnxruntime_does_not_put_up_with_a_broken_rule(invalid, valid, cause):
    assert run(model_of(assigned(valid)))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model_of(assigned(invalid)))


@pytest.mark.parametrize(
    ("opset", "invalid", "valid", "cause"),
    [
        (
            9,
            "Slice<starts = [0], ends = [1, 1]>(x)",
            "Slice<starts = [0], ends = [1]>(x)",
            "differ in length",
        ),
        (9, "Pad<pads = [1, 1]>(x)", "Pad<pads = [1, 1]>(f3)", "2 pads for 4 axes"),
        (9, ", z = TopK<k = 7>(x)", ", z = TopK<k = 4>(x)", "its K, 7"),
        (9, "Scatter(f3, v13, f11)", "Scatter(f4, v13, f11)", "index 3"),
        (7, "Upsample<scales = [0.5]>(f4)", "Upsample<scales = [1.5]>(f4)", "at least 1"),
        (9, "Upsample(x, f3)", "Upsample(x, f4)", "3 scales for 4 axes"),
        (18, "Det(x)", "Det(w)", "square"),
        (18, "EyeLike(x)", "Det(w)", "rank 2"),
        (
            18,
            'Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, "", f4)',
            'Resize(x, "", f4)',
            "needs a roi",
        ),
    ],
)
def test_a_broken_rule_of_a_rare_or_early_operator_is_named(opset, invalid, valid, cause):
    assert cause in error_of(assigned(invalid), opset)
    assert error_of(assigned(valid), opset) == ""


def test_a_computed_scalar_cannot_slice_either():
    assert "ends must have rank 1" in error_of("size = Size(x) y = Slice(x, v0, size)")


def test_a_type_that_an_operator_does_not_take_is_an_error():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> g (int32[2] x) => (int32[2] y) { y = Sigmoid(x) }'
    )
    assert "unsupported type" in parse_model(model.SerializeToString()).extras[OBJECTIONS].error


def test_what_is_allowed_or_only_stale_is_no_error():
    assert error_of("y = Mod(x, x)", 28) == ""
    assert error_of("y = Unsqueeze(x, s0)") == ""
    assert error_of("t = Relu(x) y = Conv(t, w)", declared=", float[1, 5, 2, 4] t") == ""
    assert error_of("t = Relu(x) u = Relu(t) y = Conv(u, w)", declared=", float[1, 5, 2, 4] t") == ""
    assert error_of("y = Tile(x, s1, s0)", 5) == ""


def test_an_inputs_shape_counts_beside_a_stale_one():
    assert "index 7" in error_of("t = Relu(x) y = Gather(x, v7)", declared=", float[9, 2, 2, 4] t")


def test_an_invalid_model_gets_the_verdict_error(tmp_path):
    (tmp_path / "mod.onnx").write_bytes(model_of("y = Mod(x, x)"))
    result = difftest.check(tmp_path / "mod.onnx", backends=["reference"], cases=1, out=tmp_path)
    assert result.models[0].verdict == "error" and "fmod=1" in result.models[0].reason


DROPS = "is in training mode, and so random"


@pytest.mark.parametrize(
    ("nodes", "opset", "randomness"),
    [
        ("y = Dropout(x, half, yes)", 18, DROPS),
        ('y = Dropout<seed = 3>(x, "", yes)', 18, DROPS),
        ("y = Dropout(x, half, given)", 18, DROPS),
        ("mode = Constant<value = bool {1}>() y = Dropout(x, half, mode)", 18, DROPS),
        ("y = Dropout(x)", 6, DROPS),
        ("y = Dropout<is_test = 1>(x)", 6, ""),
        ("y = Dropout<ratio = 0.5>(x)", 10, ""),
        ("y = Dropout(x, half)", 18, ""),
        ("y = Dropout(x, half, no)", 18, ""),
        ("y = Dropout(x, f0, yes)", 18, ""),
        ("y, m, v = BatchNormalization<training_mode = 1>(x, f11, f11, f11, f11)", 18, "is in training mode"),
        ("y, m, v, a, b = BatchNormalization(x, f11, f11, f11, f11)", 9, "is in training mode"),
        ("y = BatchNormalization(x, f11, f11, f11, f11)", 18, ""),
        ("y = RandomUniformLike(x)", 18, "is random"),
    ],
)
def test_training_is_random_whatever_the_seed(nodes, opset, randomness):
    ((_, operator),) = parse_model(model_of(nodes, opset, ", bool given")).operators()
    assert operator.randomness == randomness
    assert operator.is_random == operator.is_unseeded == bool(randomness)
