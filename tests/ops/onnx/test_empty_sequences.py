import os

import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.ops.interpreter import Interpreter

pytest.importorskip("onnx")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.mark.parametrize("lengths", [[2, 0, 3], [0, 0, 0]])
@pytest.mark.parametrize(("name", "gates", "states"), [("RNN", 1, 1), ("GRU", 3, 1), ("LSTM", 4, 2)])
def test_an_empty_sequence_gives_zeros_whatever_its_first_state(name, gates, states, lengths):
    def noise(*shape):
        return np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)

    builder = OnnxBuilder(17)
    inputs = {"x": noise(3, 3, 5), "lengths": np.array(lengths, np.int32)}
    x, given = (builder.input(value.shape, value.dtype.name, key) for key, value in inputs.items())
    operands = [x, noise(2, 4 * gates, 5), noise(2, 4 * gates, 4), None, given, *[noise(2, 3, 4)] * states]
    results = [builder.tensor(shape) for shape in [(3, 2, 3, 4), *[(2, 3, 4)] * states]]
    builder.operator(name, operands, results, hidden_size=4, direction="bidirectional")
    builder.output(*results)
    model = model_bytes(builder.graph())
    ours = Interpreter(parse_model(model)).run(list(inputs.values()))
    for value in ours:
        assert not value[..., 1, :].any() and value[..., 0, :].any() == bool(lengths[0])
    theirs = pytest.importorskip("onnxruntime").InferenceSession(model).run(None, inputs)
    for pair in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)
