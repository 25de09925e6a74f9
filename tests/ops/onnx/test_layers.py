"""ONNX's layers with drawn attributes, held against ONNX Runtime."""

import os

import numpy as np
import pytest

from difftest.errors import UndefinedError, UnsupportedError
from difftest.formats.files import read_model
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.storage import dtype_name
from difftest.ops.interpreter import Interpreter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

DRAWS = 10


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *options):
        return options[self.random.integers(len(options))]

    def ints(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def floats(self, *shape):
        return (self.random.normal(size=shape) * self.one(0.01, 1, 30)).astype("f4")

    def levels(self, *shape, dtype="u1"):
        return self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.2, shape), "f4")

    def window(self, rank):
        size = self.ints(2, 3, rank)
        options = {"kernel_shape": size, "strides": self.ints(1, 2, rank)}
        if self.one(0, 0, 1):
            return options | {"auto_pad": self.one("VALID", "SAME_UPPER", "SAME_LOWER")}
        return options | {"pads": self.ints(0, 1, 2 * rank), "dilations": self.ints(1, 2, rank)}


def convolution(name, draw):
    rank, groups = draw.one(1, 2, 3), draw.one(1, 2, 4)
    options = draw.window(rank) | {"group": groups}
    x, size = draw.floats(2, 4, *draw.ints(5, 8, rank)), options["kernel_shape"]
    if name == "Conv":
        return [x, draw.floats(8, 4 // groups, *size), draw.floats(8)], options
    if name == "ConvTranspose":
        options["output_padding"] = [draw.one(0, stride - 1) for stride in options["strides"]]
        if draw.one(0, 0, 1):
            options["output_shape"] = [
                extent * stride for extent, stride in zip(x.shape[2:], options["strides"], strict=True)
            ]
        return [x, draw.floats(4, 3, *size), draw.floats(3 * groups)], options
    x, filters = draw.levels(*x.shape), draw.levels(8, 4 // groups, *size)
    if name == "ConvInteger":
        return [x, filters, draw.levels(), draw.levels()], options | {"types": ["int32"]}
    scales = [draw.scales(), draw.levels(), filters, draw.scales(8), draw.levels(), 100 * draw.scales()]
    return [x, *scales, draw.levels(), draw.levels(8, dtype="i2").astype("i4")], options


def pool(name, draw):
    rank = draw.one(1, 2, 3)
    options = {} if name.startswith("Global") else draw.window(rank)
    options |= {"ceil_mode": draw.one(0, 1)} if "pads" in options else {}
    if name == "MaxPool":
        options |= {"storage_order": draw.one(0, 1), "types": draw.one(["float32"], ["float32", "int64"])}
    options |= {"count_include_pad": draw.one(0, 1)} if name == "AveragePool" else {}
    options |= {"p": draw.one(1, 2, 3)} if "Lp" in name else {}
    return [draw.floats(2, 3, *draw.ints(5, 8, rank))], options | {"opset": 19}


def product(name, draw):
    if name == "MatMul":
        return [
            draw.floats(*draw.one((), (3,), (2, 1, 3)), 5),
            draw.floats(*draw.one((5,), (5, 4), (6, 5, 4))),
        ], {}
    if name == "Gemm":
        options = {"transA": draw.one(0, 1), "transB": draw.one(0, 1), "alpha": draw.one(1.0, -0.3)}
        bias = draw.floats(*draw.one((), (4,), (4, 1), (4, 4)))
        return [draw.floats(4, 4), draw.floats(4, 4), bias], options | {"beta": draw.one(0.0, 1.0, 0.7)}
    left, right = draw.levels(2, 3, 5), draw.levels(5, 4)
    if name == "MatMulInteger":
        return [left, right, draw.levels(), draw.levels(*draw.one((), (4,)))], {"types": ["int32"]}
    return [
        left,
        draw.scales(),
        draw.levels(),
        right,
        draw.scales(4),
        draw.levels(4),
        50 * draw.scales(),
        draw.levels(),
    ], {}


def normalization(name, draw):
    x, axis = draw.floats(2, 4, 3, 5), draw.one(0, 1, 2, -1)
    channels, trailing = [draw.floats(4), draw.floats(4)], [draw.floats(*x.shape[axis:]) for _ in range(2)]
    return {
        "Softmax": ([x], {"axis": axis, "opset": draw.one(11, 13)}),
        "LogSoftmax": ([x], {"axis": axis, "opset": draw.one(11, 13)}),
        "BatchNormalization": ([x, *channels, draw.floats(4), draw.scales(4)], {"epsilon": 0.01}),
        "InstanceNormalization": ([x, *channels], {}),
        "GroupNormalization": ([x, *channels], {"num_groups": 2}),
        "LayerNormalization": ([x, *trailing], {"axis": axis, "types": ["float32"] * draw.one(1, 3)}),
        "RMSNormalization": ([x, trailing[0]], {"axis": axis, "opset": 23}),
        "LpNormalization": ([x], {"axis": axis, "p": draw.one(1, 2)}),
        "LRN": ([x], {"size": draw.one(1, 3, 5), "alpha": 0.01, "beta": draw.one(0.5, 0.75)}),
    }[name]


def reduction(name, draw):
    x, axis, flag = draw.floats(3, 4, 5), draw.one(0, 1, -1), draw.one(0, 1)
    if name == "CumSum":
        return [x, np.array(axis)], {"exclusive": flag, "reverse": draw.one(0, 1)}
    if name == "TopK":
        options = {"axis": axis, "largest": flag, "sorted": draw.one(0, 1), "types": ["float32", "int64"]}
        return [np.rint(x), np.array([3])], options
    if name.startswith("Arg"):
        return [np.rint(x)], {
            "axis": axis,
            "keepdims": draw.one(0, 1),
            "select_last_index": flag,
            "types": ["int64"],
        }
    x, axes = np.abs(x) if name == "ReduceLogSum" else x, draw.one([axis], [0, -1], [])
    if draw.one(0, 1):
        return [x], {"keepdims": flag, "opset": 11} | ({"axes": axes} if axes else {})
    return [x, np.array(axes, "i8")], {"keepdims": flag, "noop_with_empty_axes": draw.one(0, 1)}


def indexing(name, draw):
    x, axis = draw.floats(3, 4, 5), draw.one(0, 1, -1)
    indices = draw.random.integers(-3, 3, (3, 2, 2))
    combined = {"reduction": draw.one("none", "add", "mul", "max", "min")}
    return {
        "Gather": ([x, indices], {"axis": axis}),
        "GatherElements": ([x, indices], {"axis": axis}),
        "GatherND": ([x, indices], {"batch_dims": draw.one(0, 1)}),
        "ScatterElements": ([x, indices, draw.floats(3, 2, 2)], {"axis": axis, **combined}),
        "ScatterND": ([x, indices, draw.floats(3, 2, 5)], combined),
        "OneHot": ([2 * indices, np.array(4), np.array([2, 7])], {"axis": axis}),
        "NonZero": ([np.rint(x)], {"types": ["int64"]}),
    }[name]


def resize(name, draw):
    modes = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    options = {
        "mode": draw.one("nearest", "linear"),
        "coordinate_transformation_mode": draw.one(*modes),
        "nearest_mode": draw.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    x = draw.one(draw.floats, draw.floats, draw.levels)(1, 2, *draw.ints(3, 9, 2))
    if draw.one(0, 1):
        return [x, None, None, np.array([1, 2, *draw.ints(1, 14, 2)])], options
    # ONNX Runtime wrongly copies where the whole shape stays the same, so the width always changes.
    scales = [1, 1, draw.one(0.5, 0.7, 1, 1.1, 1.5, 2, 3), draw.one(0.5, 0.7, 1.5, 2, 3)]
    return [x, None, np.array(scales, "f4")], options


def quantization(name, draw):
    if name == "DynamicQuantizeLinear":
        return [draw.floats(4, 6)], {"types": ["uint8", "float32", "uint8"]}
    dtype = draw.one("uint8", "int8", "int16")
    shape, options = draw.one(((), {}), ((4,), {"axis": 0}), ((4, 2), {"block_size": 4}))
    parameters = [draw.scales(*shape), draw.levels(*shape, dtype=dtype)]
    if name == "QuantizeLinear":
        return [draw.floats(4, 6), *parameters], options | {"types": [dtype]}
    return [draw.levels(4, 6, dtype=dtype), *parameters], options | {"types": ["float32"]}


FAMILIES = {
    convolution: "Conv ConvTranspose ConvInteger QLinearConv",
    pool: "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool",
    product: "MatMul Gemm MatMulInteger QLinearMatMul",
    normalization: "Softmax LogSoftmax BatchNormalization InstanceNormalization GroupNormalization"
    " LayerNormalization RMSNormalization LpNormalization LRN",
    reduction: "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare"
    " ReduceLogSum ReduceLogSumExp ArgMax ArgMin CumSum TopK",
    indexing: "Gather GatherElements GatherND ScatterElements ScatterND OneHot NonZero",
    resize: "Resize",
    quantization: "QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
}
LAYERS = {name: family for family, names in FAMILIES.items() for name in names.split()}


def single(name, operands, opset=21, types=None, **options):
    net, x = OnnxBuilder(opset), operands[0]
    outputs = [net.tensor(None, dtype) for dtype in types or [dtype_name(x)]]
    net.operator(name, [net.input(x.shape, dtype_name(x), "x"), *operands[1:]], outputs, **options)
    net.output(*outputs)
    return net


def expectations(graph, x, observed=None):
    found = []

    def execute(step):
        found.extend(step.expect(observed=observed))
        return step.compute()

    Interpreter(graph).run([x], 0, execute)
    return found


@pytest.mark.parametrize("name", LAYERS)
def test_onnx_runtime_is_within_a_tight_bound(name, tmp_path):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    for seed in range(DRAWS * (8 if name == "Resize" else 1)):
        operands, options = LAYERS[name](name, Draw(seed))
        path = single(name, operands, **options).save(tmp_path / f"{seed}.onnx")
        actual = onnxruntime.InferenceSession(path, settings).run(None, {"x": operands[0]})
        for expected, theirs in zip(expectations(read_model(path), operands[0], actual), actual, strict=True):
            where = f"seed {seed}: {options}"
            assert (expected.stored.dtype, expected.stored.shape) == (theirs.dtype, theirs.shape), where
            assert not expected.violations(theirs).any(), where
            # A product may overflow, and the nearest element may be either of two.
            if name != "ReduceProd" and not (
                options.get("mode") == "nearest" and expected.allowed.max() > 1e-30
            ):
                spoilt = theirs * 1.001 + 0.001 * np.sign(theirs) if theirs.dtype.kind == "f" else theirs ^ 8
                assert expected.violations(spoilt).any() or not theirs.any(), where


@pytest.mark.parametrize(("offset", "is_fault"), [(10, False), (3000, True)])
def test_only_group_normalization_may_lose_much_of_its_variance_to_cancellation(offset, is_fault):
    x, affine = (offset + Draw(0).scales(1, 2, 8) * 10).astype("f4"), [np.ones(2, "f4"), np.zeros(2, "f4")]
    mean = x.mean(-1, keepdims=True)
    by_squares = (x - mean) / np.sqrt(np.square(x).mean(-1, keepdims=True) - mean * mean + np.float32(1e-5))
    (group,) = expectations(single("GroupNormalization", [x, *affine], num_groups=2).graph(), x)
    (instance,) = expectations(single("InstanceNormalization", [x, *affine]).graph(), x)
    assert not group.violations(by_squares).any()
    assert instance.violations(by_squares).any() == is_fault


def test_a_scale_counts_even_where_the_shape_stays():
    x = np.array([0, 10, 20], "f4")
    net = single(
        "Resize", [x, None, np.float32([1.25])], mode="linear", coordinate_transformation_mode="asymmetric"
    )
    np.testing.assert_allclose(expectations(net.graph(), x)[0].exact, [0, 8, 16])


def test_an_even_window_of_lrn_reaches_further_ahead():
    x = np.array([1, 2, 3], "f4").reshape(1, 3, 1)
    (expected,) = expectations(single("LRN", [x], size=2, alpha=2.0, beta=1.0, bias=0.0).graph(), x)
    np.testing.assert_allclose(expected.exact.ravel(), [1 / 5, 2 / 13, 3 / 9])


def test_an_activation_may_round_its_attribute_to_a_half():
    x = np.full(3, -12, "f2")
    (expected,) = expectations(single("LeakyRelu", [x], alpha=0.2).graph(), x)
    assert expected.violations(np.array([-2.4, -2.3984375, -2.395], "f2")).tolist() == [False, False, True]


X = np.ones((1, 2, 4, 4), "f4")


@pytest.mark.parametrize(
    ("name", "operands", "options", "error", "message"),
    [
        (
            "Resize",
            [None, np.float32([1, 1, 2, 2])],
            {"coordinate_transformation_mode": "tf_crop_and_resize"},
            UndefinedError,
            "operand 1 is missing",
        ),
        ("Resize", [None, np.float32([1, 1, 1e9, 1e9])], {}, UndefinedError, "limit"),
        ("BatchNormalization", [np.ones(2, "f4")] * 4, {"training_mode": 1}, UnsupportedError, "training"),
        ("Gather", [np.array([-3])], {"axis": 1}, UndefinedError, "index -3 is out of range"),
        ("Conv", [np.ones((1, 2, 5, 5), "f4")], {}, UndefinedError, "does not fit"),
        ("Conv", [np.ones((1, 1, 1, 1), "f4")], {}, UndefinedError, "groups"),
        (
            "MaxPool",
            [],
            {"kernel_shape": [1, 1], "strides": [4, 4], "auto_pad": "SAME_UPPER"},
            UnsupportedError,
            "disagree",
        ),
    ],
)
def test_what_has_no_known_result_is_refused(name, operands, options, error, message):
    with pytest.raises(error, match=message):
        expectations(single(name, [X, *operands], **options).graph(), X)


def test_einsum_gives_the_right_value_and_a_tight_bound():
    model = OnnxBuilder()
    weights = np.array([[1, 2], [3, 4]], np.float32)
    model.output(model.op("Einsum", [model.input([2, 2]), weights], [2], equation="ij, jk -> k"))
    expectations = []
    Interpreter(model.graph()).run(
        [weights], execute=lambda step: expectations.extend(step.expect()) or step.compute()
    )
    assert expectations[0].exact.tolist() == [22, 32]
    assert (expectations[0].allowed < 2e-5).all()
