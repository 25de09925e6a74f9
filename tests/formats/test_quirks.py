import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as tfl

from difftest.formats.files import model_bytes, parse_model
from difftest.formats.graph import Tensor
from difftest.formats.tflite.builder import ModelBuilder
from tests.formats.samples import ONES, UNUSED, X, Y, buffer, changed, run, scales

FOUR = np.arange(4, dtype=np.float32)
ONES_BUFFER = buffer(np.ones(4, np.float32))


def tensors(*changes):
    return parse_model(changed(*changes)).subgraphs[0].tensors


@pytest.mark.parametrize(
    "change",
    [
        ("model", "buffers", [buffer(np.uint8([7])), ONES_BUFFER]),
        (UNUSED, "shape", [2**20, 2**20]),
        (X, "shapeSignature", [-1, 4]),
        (Y, "shapeSignature", [7]),
        (X, "quantization", scales([np.inf], [0])),
        (X, "quantization", scales([-1.0], [0])),
        ("add", "intermediates", [-1]),
        ("add", "intermediates", [UNUSED]),
    ],
)
def test_what_litert_runs_is_read_and_rewritten(change):
    content = changed(change)
    graph = parse_model(content)
    ports = graph.subgraphs[0].input_tensors + graph.subgraphs[0].output_tensors
    assert [(port.describe(), port.constant, port.quantization) for port in ports] == [
        ("float32[4]", None, None)
    ] * 2
    for either in (content, model_bytes(graph)):
        np.testing.assert_array_equal(run(either, FOUR)[0], FOUR + 1)


def test_buffer_zero_counts_where_nothing_else_gives_a_value():
    found = tensors(("model", "buffers", [ONES_BUFFER]), (ONES, "buffer", 0))
    assert [tensor.constant is not None for tensor in found] == [False, False, True, False]


@pytest.mark.parametrize(("count", "zero_points", "shared"), [(4, None, 0), (4, [3], 3), (1, [3, 3], 3)])
def test_one_zero_point_serves_every_scale(count, zero_points, shared):
    quantization = tensors((X, "quantization", scales([1.0] * count, zero_points)))[X].quantization
    assert quantization.zero_points.tolist() == [shared] * count


def test_a_vector_may_name_the_axis_of_its_weights():
    assert (
        len(tensors((ONES, "quantization", scales([1.0] * 4, [0] * 4, axis=3)))[ONES].quantization.scales)
        == 4
    )


def test_an_infinite_scale_is_left_to_the_runtimes():
    found = tensors((X, "type", tfl.TensorType.INT8), (X, "quantization", scales([np.inf], [0])))
    assert "not finite" in found[X].opaque


def test_inputs_and_variables_may_have_a_buffer():
    assert tensors((X, "buffer", 1))[X].constant is not None
    assert tensors((Y, "buffer", 1), (Y, "isVariable", True))[Y].constant is not None


def test_a_custom_operator_may_leave_an_output_out():
    model = ModelBuilder()
    model.operator("Custom", [model.input([1])], [-1])
    subgraph = parse_model(model_bytes(model.graph())).subgraphs[0]
    assert subgraph.tensors[subgraph.operators[0].outputs[0]].size == 0


def test_circle_may_mark_a_dynamic_size_in_the_shape_and_give_an_output_a_buffer():
    model = ModelBuilder("circle")
    x, y = model.input([1, 4]), model.constant(FOUR)
    model.tensors[x] = Tensor("x", "float32", (-1, 4))
    model.operator("NEG", [x], [y])
    found = parse_model(model_bytes(model.graph())).subgraphs[0].tensors
    assert (found[x].shape, found[x].dynamic_axes, found[y].constant) == ((1, 4), (0,), None)
