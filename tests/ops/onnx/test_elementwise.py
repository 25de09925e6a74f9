"""Element-wise and movement operators, on what the onnx package's own cases leave out."""

import os
from dataclasses import replace

import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.formats.files import model_bytes, parse_model
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.storage import dtype_name
from difftest.ops.interpreter import Interpreter

pytest.importorskip("onnx")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
LAST = 2**63 - 1


def f32(*values):
    return np.array(values, np.float32)


def i64(*values):
    return np.array(values, np.int64)


def scalars(dtype, *values):
    return [np.array(value, dtype) for value in values]


class Node:
    """A model of one operator, whose operands are all inputs."""

    def __init__(self, name, *operands, gives=None, opset=22, **attributes):
        self.name, self.gives = name, gives
        self.inputs = [np.asarray(item) for item in operands if item is not None]
        builder = OnnxBuilder(opset)
        ports = [None if item is None else builder.input(item.shape, dtype_name(item)) for item in operands]
        dtype = None if gives is None else dtype_name(gives)
        builder.output(builder.op(name, ports, None, dtype, **attributes))
        self.model = model_bytes(builder.graph())

    def __repr__(self):
        return f"{self.name}-{self.inputs[0].dtype}"

    def expected(self):
        found = []

        def execute(step):
            found.extend(step.expect())
            return step.compute()

        Interpreter(parse_model(self.model)).run(self.inputs, execute=execute)
        return found[0]

    def on_runtime(self):
        session = pytest.importorskip("onnxruntime").InferenceSession(self.model)
        names = [port.name for port in session.get_inputs()]
        return session.run(None, dict(zip(names, self.inputs, strict=True)))[0]


KNOWN = [
    Node("Div", i64(-11, 11), i64(3, -3), gives=i64(-3, -3)),
    Node("Pow", i64(3, -1), i64(39, LAST), gives=i64(3**39, -1)),
    Node("Pow", np.int32([2, -1]), np.uint64([5, 2**40]), gives=np.int32([32, 1])),
    Node("Pow", i64(10, 2), f32(0.5, -1), gives=i64(3, 0)),
    Node("PRelu", i64(-2, 2**62), i64(4), gives=i64(-8, 2**62)),
    Node("Clip", i64(LAST, -5), np.int64(0), gives=i64(LAST, 0)),
    Node("Clip", f32(0, 5), *scalars("f4", 3, 1), gives=f32(1, 1)),
    Node("Max", f32(1, 5), f32(3), f32([4], [0]), gives=f32([4, 5], [3, 5])),
    Node("Cast", i64(200, -129), to=3, gives=np.int8([-56, 127])),
    Node(
        "Where", np.array([True, False]), np.array([b"a"]), np.array([b"bc"]), gives=np.array([b"a", b"bc"])
    ),
    Node("Slice", i64(1, 2, 3), i64(-9), i64(-LAST), i64(0), i64(-1), gives=i64(1)),
    Node("Slice", i64(1, 2, 3), i64(LAST), i64(-LAST - 1), None, i64(-2), gives=i64(3, 1)),
    Node("Squeeze", i64([[1], [2]]), axes=[-1], opset=11, gives=i64([1, 2])),
    Node("Unsqueeze", i64(1, 2), axes=[0], opset=9, gives=i64([1, 2])),
    Node("Pad", i64(1, 2, 3), i64(-1, 2), np.int64(9), gives=i64(2, 3, 9, 9)),
    Node("Pad", i64(1, 2), i64(3, 1), mode="wrap", gives=i64(2, 1, 2, 1, 2, 1)),
    Node("Trilu", i64([1, 2], [3, 4]), np.int64(-LAST - 1), gives=i64([1, 2], [3, 4])),
    Node("Range", *scalars("i8", 5, 1, 1), gives=i64()),
    Node("Add", f32(1)[0], f32(2)[0], gives=f32(3)[0]),
]


@pytest.mark.parametrize("node", KNOWN, ids=repr)
def test_known_results(node):
    expected = node.expected()
    np.testing.assert_array_equal(expected.stored, node.gives, strict=True)
    assert not expected.undefined.any()


@pytest.mark.parametrize(
    ("node", "undefined"),
    [
        (Node("Add", np.int8([127, 1]), np.int8([1])), [True, False]),
        (Node("Mod", i64(1, 1), i64(0, 2)), [True, False]),
        (Node("Pow", i64(2, 2, 2), i64(-1, 300, 62)), [True, True, False]),
        (Node("Min", f32(np.nan, 1), f32(0), f32(2)), [True, False]),
        (Node("Cast", f32(300, 3), to=3, gives=np.int8([])), [True, False]),
        (Node("BitShift", np.uint8([1]), np.uint8([8, 7]), direction="LEFT"), [True, False]),
        (Node("Pad", i64(1, 2, 3), i64(1, -1), mode="wrap"), [True, False, False]),
    ],
    ids=repr,
)
def test_elements_without_a_right_answer(node, undefined):
    assert node.expected().undefined.tolist() == undefined


@pytest.mark.parametrize(
    "node",
    [
        Node("Reshape", f32(1, 2), i64(3)),
        Node("Expand", f32(1), i64(2**20, 2**20)),
        Node("Slice", f32(1, 2), i64(0), i64(1), i64(0), i64(0)),
        Node("Slice", f32(1, 2), i64(0, 0), i64(1, 1), i64(0, -1)),
        Node("Squeeze", f32([1]), i64()),
        Node("Pad", f32([1, 2]), i64(0, 3, -1, -1), mode="edge"),
        Node("Range", *scalars("f4", 0, 1, 0)),
        Node("Range", *scalars("i8", 0, LAST, 1)),
    ],
    ids=repr,
)
def test_calls_without_a_right_answer(node):
    with pytest.raises(UndefinedError, match=node.name):
        node.expected()


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (Node("Add", f32(1), f32(1), opset=6), "defined otherwise in opset 6"),
        (Node("Gelu", f32(1), opset=13), "no such operator"),
        (Node("Relu", f32(1), opset=999), "newer"),
        (Node("Relu", f32(1), alpha=0.5), 'unknown attribute "alpha"'),
        (Node("Elu", f32(1), alpha="1"), "not of the type FLOAT"),
        (Node("Concat", f32(1)), 'lacks the attribute "axis"'),
        (Node("Add", f32(1)), "cannot take 1 inputs"),
        (Node("Add", f32(1), i64(1)), "contradict"),
        (Node("Sqrt", i64(4)), "cannot be int64"),
        (Node("Pad", f32(1), i64(0, 0), mode="mirror"), "unknown mode"),
        (Node("Gelu", f32(1), approximate="fast"), "unknown approximation"),
        (Node("Cast", f32(1), to=8, gives=np.array([b"1"])), "text"),
        (Node("Dropout", f32(1), np.float32(0.5), np.array(True)), "random"),
    ],
    ids=repr,
)
def test_what_we_do_not_know_is_refused(node, reason):
    (found,) = Interpreter(parse_model(node.model)).missing().values()
    assert reason in found


def test_a_definition_newer_than_ours_is_refused(monkeypatch):
    monkeypatch.setattr("difftest.ops.onnx.schemas.NEWEST_OPSET", 21)
    assert not Interpreter(parse_model(Node("Relu", f32(1)).model)).missing()
    (found,) = Interpreter(parse_model(Node("Sin", f32(1)).model)).missing().values()
    assert "opset 22 changed it" in found


FUNCTIONS = """
Acos Acosh Asin Asinh Atan Atanh Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log Mish
Reciprocal Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu
"""


def awkward(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = np.array([0, 0.5, 1, 3, 89, limits.max, limits.tiny / 4, np.inf, np.nan])
    return np.r_[edges, -edges, rng.normal(size=300) * 10 ** rng.uniform(-4, 3, 300)].astype(dtype)


@pytest.mark.parametrize(
    "node",
    [
        *(Node(name, awkward(dtype)) for name in FUNCTIONS.split() for dtype in ("float32", "float16")),
        *(
            Node(name, awkward("float32")[:40, None], awkward("float32")[:40])
            for name in ("Div", "Pow", "Sum", "Mean", "Max")
        ),
        Node("Gelu", awkward("float64"), approximate="tanh"),
        Node("Range", *scalars("f4", 0, 100, 0.1)),
    ],
    ids=repr,
)
def test_the_bound_admits_onnx_runtime_and_rejects_a_small_fault(node):
    expected, actual = node.expected(), node.on_runtime()
    assert not expected.violations(actual).any()
    with np.errstate(all="ignore"):
        spoilt = actual * actual.dtype.type(1.05 if actual.dtype == np.float16 else 1.0001)
    assert replace(expected, undefined=expected.undefined | ~np.isfinite(spoilt)).violations(spoilt).any()


def erf_by_power(x):
    """Abramowitz and Stegun 7.1.28."""
    terms = f32(4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 4.22820123e-2, 7.05230784e-2, 1)
    power = np.polyval(terms, np.abs(x))
    for _ in range(4):
        power = power * power
    return np.copysign(1 - 1 / power, x)


def turned_sine(x):
    """Errs by 4 units of 1, as a sine does whose argument is first moved into another quadrant."""
    return np.sin(x) + np.float32(2**-22)


@pytest.mark.parametrize(
    ("name", "x", "algorithm"),
    [
        ("Erf", np.linspace(-4, 4, 20001), erf_by_power),
        ("Atanh", np.linspace(-0.9999, 0.9999, 20001), lambda x: np.log1p(2 * x / (1 - x)) / 2),
        ("Tan", np.linspace(-1.5, 1.5, 20001), lambda x: turned_sine(x) / np.cos(x)),
        ("Exp", np.linspace(-120, 10, 20001), lambda x: np.exp(x.clip(-87))),
    ],
)
def test_a_common_algorithm_is_within_the_bound_and_a_small_gain_is_not(name, x, algorithm):
    expected, given = Node(name, x := x.astype(np.float32)).expected(), algorithm(x)
    assert given.dtype == np.float32 and not expected.violations(given).any()
    assert expected.violations(given * np.float32(1.00005)).mean() > 0.5
