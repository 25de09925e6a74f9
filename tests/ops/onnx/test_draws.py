"""Random operators, which are held to their range."""

import numpy as np
import pytest

import difftest
from difftest.formats.files import parse_model
from difftest.ops.interpreter import Interpreter
from tests.ops.onnx.written import Written, f32

X = np.zeros(500, np.float32)


@pytest.mark.parametrize(
    ("model", "beyond"),
    [
        (Written(15, "y = RandomNormalLike<mean = 5.0, scale = 0.1>(x)", x=X), 3.9),
        (Written(15, "y = RandomNormal<shape = [500]>()"), 11),
        (Written(15, "y = RandomUniformLike(x)", x=X), -0.01),
        (Written(15, "y = RandomUniform<shape = [2, 250], low = 2.0, high = 4.0>()"), 4.01),
    ],
    ids=repr,
)
def test_a_draw_is_held_to_its_range(model, beyond):
    expected, actual = model.expected(), model.on_runtime()
    assert (expected.stored.shape, expected.stored.dtype) == (actual.shape, actual.dtype)
    assert not expected.violations(actual).any()
    assert expected.violations(np.full_like(actual, beyond)).all()


def test_a_seeded_draw_is_not_judged():
    graph = parse_model(Written(15, "y = RandomNormalLike<seed = 3.0>(x)", x=X).data)
    assert list(Interpreter(graph).missing().values()) == ["ONNX does not say which numbers a seed gives"]


@pytest.mark.slow
def test_a_model_whose_noise_is_off_is_judged_in_full(tmp_path):
    pytest.importorskip("onnxruntime")
    model = Written(15, "n = RandomNormalLike(x) m = Mul(n, k) y = Add(m, x)", x=X + 1, k=f32([0]))
    (tmp_path / "model.onnx").write_bytes(model.data)
    np.savez(tmp_path / "case.npz", **model.inputs)
    backends = ["reference", "onnxruntime"]
    (result,) = difftest.check(
        tmp_path / "model.onnx",
        backends=backends,
        data=[tmp_path / "case.npz"],
        cases=0,
        out=tmp_path / "out",
    ).models
    assert result.verdict == "identical"
    assert any(item.operators_total == item.operators_judged == 3 for item in result.comparisons)
