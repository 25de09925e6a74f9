import numpy as np
import pytest
from hypothesis import find, given, settings

from difftest.cases.strategies import model_inputs, tensors
from difftest.errors import ModelError, UsageError
from difftest.formats.tflite.builder import ModelBuilder


@given(tensors(np.float32, (1, 96, 96, 3), values="extreme", low=0))
def test_tensors(x):
    assert x.shape == (1, 96, 96, 3) and x.dtype == np.float32 and (x >= 0).all()


def test_tensors_shrink_to_few_elements():
    x = find(tensors("float32", (1000,)), lambda x: (x > 100).any(), settings=settings(max_examples=300))
    assert np.count_nonzero(x) == 1


def test_model_inputs(tmp_path):
    model = ModelBuilder()
    model.output(model.input((1,)))
    lookup = model.subgraph()
    lookup.output(
        lookup.op("GATHER", [lookup.input((5,), name="table"), lookup.input((-1,), "int32")], (-1,))
    )
    model.signature("lookup", lookup)
    path = model.save(tmp_path / "net.tflite")

    @given(model_inputs(path, values="extreme", signature="lookup", ranges={"table": (1, 2)}))
    def check(inputs):
        table, indices = inputs
        assert indices.min() >= 0 and (table[indices] >= 1).all()

    check()
    for options in ({"signature": "other"}, {"ranges": {"other": (0, 1)}}):
        with pytest.raises(UsageError, match=r"net.tflite: .*other"):
            model_inputs(path, **options)
    with pytest.raises(ModelError, match=r"absent\.tflite"):
        model_inputs(tmp_path / "absent.tflite")
