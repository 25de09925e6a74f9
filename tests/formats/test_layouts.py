import numpy as np
import pytest

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.layouts import fed_values, relaid
from difftest.formats.storage import constant_value
from difftest.formats.tflite.builder import ModelBuilder

TWICE = np.arange(6, dtype=np.float32)


def model(trailing=False):
    builder = ModelBuilder()
    value = builder.input([6])
    for _ in range(2):
        value = builder.op("ADD", [value, builder.constant(TWICE, trailing=trailing)])
    builder.output(builder.op("RESHAPE", [value, np.array([2, 3], np.int64)], [2, 3]))
    builder.signature("main")
    return builder.graph()


def constants(graph, layout):
    written = parse_model(model_bytes(relaid(graph, layout)))
    return [tensor for tensor in written.tensors() if tensor.constant is not None]


@pytest.mark.parametrize("trailing", [False, True])
@pytest.mark.parametrize("layout", ["inline", "trailing", "merged", "split", "least-aligned"])
def test_values_survive(layout, trailing):
    values = [constant_value(tensor).tolist() for tensor in constants(model(trailing), layout)]
    assert values == [TWICE.tolist(), TWICE.tolist(), [2, 3]]


def test_constants_move_in_and_out_of_the_flatbuffer():
    assert all(tensor.constant.trailing for tensor in constants(model(), "trailing"))
    assert not any(tensor.constant.trailing for tensor in constants(model(trailing=True), "inline"))


def test_equal_buffers_merge_and_split():
    assert len({tensor.constant.offset for tensor in constants(model(), "merged")}) == 2
    assert len({tensor.constant.offset for tensor in constants(relaid(model(), "merged"), "split")}) == 3


@pytest.mark.parametrize("trailing", [False, True])
def test_least_alignment_is_an_odd_multiple_of_the_element(trailing):
    first, second, wide = (tensor.constant.offset for tensor in constants(model(trailing), "least-aligned"))
    assert (first % 8, second % 8, wide % 16) == (4, 4, 8)


def test_weights_become_inputs_and_shapes_do_not():
    assert [tensor.dtype for tensor in constants(model(), "as-inputs")] == ["int64"]
    assert len(relaid(model(), "as-inputs").signatures[0].inputs) == 3
    np.testing.assert_array_equal(fed_values(model(), "as-inputs")[0], [TWICE, TWICE])
