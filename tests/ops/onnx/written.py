"""Models in ONNX's text syntax, so that a test case takes a line or two."""

import os

import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model
from difftest.ops.interpreter import Interpreter

onnx = pytest.importorskip("onnx")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


class Written:
    """The nodes read the named arrays as inputs, and give `y`, whose type is inferred."""

    def __init__(self, opset, nodes, **inputs):
        self.opset, self.nodes, self.inputs = opset, nodes, inputs

    def __repr__(self):
        return f"{self.opset}-{' '.join(self.nodes.split())[:48]}"

    @property
    def data(self):
        head = f'<ir_version: 10, opset_import: ["": {self.opset}]>'
        model = onnx.parser.parse_model(f"{head} g () => (y) {{ {self.nodes} }}")
        for name, value in self.inputs.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, value.shape))
        model.graph.output[0].CopyFrom(onnx.shape_inference.infer_shapes(model).graph.output[0])
        return model.SerializeToString()

    def run(self):
        return Interpreter(parse_model(self.data)).run(list(self.inputs.values()))[0]

    def expected(self, observed=None):
        """Of the first result of the last operator that has a bound."""
        found = []

        def execute(step):
            found.append(step.expect(observed=observed)[0])
            return step.compute()

        Interpreter(parse_model(self.data)).run(list(self.inputs.values()), execute=execute)
        return found[-1]

    def on_runtime(self):
        """Of the model as difftest rewrites it."""
        rewritten = model_bytes(parse_model(self.data))
        return pytest.importorskip("onnxruntime").InferenceSession(rewritten).run(None, self.inputs)[0]


def check(model, right):
    """The reference and ONNX Runtime both give this."""
    for result in (model.run(), model.on_runtime()):
        assert result.shape == np.shape(right)
        np.testing.assert_allclose(result, right, rtol=1e-6, atol=1e-6)
