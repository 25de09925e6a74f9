"""Inputs for ONNX models, held against the oracle."""

from itertools import islice

import numpy as np
import pytest

from difftest.cases.generation import CaseSource
from difftest.cases.space import InputSpace
from difftest.errors import UnsupportedError
from difftest.formats.onnx.builder import OnnxBuilder
from tests.cases.test_space import checked

pytest.importorskip("onnx")

TABLE = np.arange(35, dtype=np.float32).reshape(7, 5)


def extremes(cases, position):
    values = np.concatenate([case.inputs[position].ravel() for case in cases])
    return values.min(), values.max()


def layouts(net, **shapes):
    return InputSpace(net.graph(), 0, "ordinary", {}, shapes).layouts


def encoder(positions=512):
    """Its inputs have names that give nothing away."""
    net = OnnxBuilder(13)
    ids, mask, kinds = (net.input(("b", "n"), "int64", name) for name in "abc")
    length = net.op("Gather", [net.op("Shape", [ids]), np.array([1])])
    places = net.op("Slice", [np.zeros((positions, 5), "f4"), np.array([0]), length])
    x = net.op("Add", [net.op("Gather", [TABLE, ids]), net.op("Gather", [TABLE[:2], kinds])])
    floats = net.op("Cast", [net.op("Unsqueeze", [mask, np.array([2])])], None, "float32", to=1)
    offset = net.op("Mul", [net.op("Sub", [np.float32(1), floats]), np.float32(-1e4)])
    net.output(net.op("Add", [net.op("Add", [x, places]), offset]))
    return net


@pytest.mark.parametrize("values", ["ordinary", "extreme"])
def test_token_ids_and_type_ids_fit_their_tables(values):
    cases, _ = checked(encoder().graph(), 30, values)
    assert (extremes(cases, 0), extremes(cases, 2)) == ((0, 6), (0, 1))


def test_a_mask_is_known_by_its_use():
    assert extremes(checked(encoder().graph())[0], 1) == (0, 1)
    net = OnnxBuilder()
    inverted = net.op("Sub", [np.float32(1), net.input((4,))])
    net.output(net.op("Cast", [inverted], None, "bool", to=9))
    assert extremes(checked(net.graph())[0], 0) == (0, 1)


def test_equal_names_change_together():
    found = layouts(encoder())
    assert all(len(set(shapes)) == 1 for shapes in found)
    assert [shapes[0] for shapes in found] == [(1, 7), (2, 16), (3, 3), (1, 1), (1, 37)]


def test_sizes_stay_within_a_table_of_positions():
    lengths = {shapes[0][1] for shapes in layouts(encoder(positions=8))}
    assert lengths == {1, 3, 7}


def test_a_given_shape_sets_its_names_everywhere():
    assert layouts(encoder(), b=(4, 9)) == [((4, 9),) * 3]


def test_a_decoder_mask_spans_the_past_and_the_present():
    net = OnnxBuilder()
    new, past = net.input(("batch", "sequence_length")), net.input(("batch", "past_sequence_length"))
    mask = net.input(("batch", "past_sequence_length + 1"))
    net.output(net.op("Mul", [net.op("Concat", [past, new], axis=1), mask]))
    assert layouts(net)[0] == ((1, 7), (1, 8), (1, 15))


def test_images_get_channels_and_room():
    net = OnnxBuilder()
    net.output(net.op("Conv", [net.input(("n", "c", "h", "w")), np.ones((1, 3, 7, 7), "f4")], strides=[8, 8]))
    shapes = [shape for (shape,) in layouts(net)]
    assert {shape[0] for shape in shapes} == {1, 2, 3}
    assert all(channels == 3 and 32 <= height < width for _, channels, height, width in shapes)


def test_a_size_that_the_model_pins_is_found():
    net = OnnxBuilder()
    net.output(net.op("MatMul", [net.input(("rows", "columns")), TABLE.T]))
    assert {shape[1] for (shape,) in layouts(net)} == {5}


def test_an_open_rank_needs_a_shape():
    net = OnnxBuilder()
    net.inputs.append(net.tensor(None, name="x"))
    net.output(net.op("Relu", net.inputs))
    with pytest.raises(UnsupportedError, match=r'input "x" has no declared rank.*--shape'):
        layouts(net)
    (case,) = islice(CaseSource(net.graph(), seed=1, shapes={"x": (2, 3)}), 1)
    assert case.inputs[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("Gather", [(3, 4), [5]], {"axis": 1}),
        ("GatherElements", [(3, 4), [2, 4]], {}),
        ("GatherND", [(2, 9, 3), [2, 4, 2]], {"batch_dims": 1}),
        ("ScatterND", [(3, 4), [1, 2], (1,)], {}),
        ("Reshape", [(3, 4), [2]], {}),
        ("Expand", [(3, 1), [3]], {}),
        ("Tile", [(3, 2), [2]], {}),
        ("Unsqueeze", [(3, 2), [2]], {}),
        ("ReduceSum", [(3, 2, 4), [2]], {}),
        ("CumSum", [(3, 2), []], {}),
        ("Pad", [(3, 2), [4]], {}),
        ("Slice", [(5, 4), [2], [2]], {}),
        ("Resize", [(1, 1, 2, 2), None, None, [4]], {}),
        ("Acos", [(9,)], {}),
        ("Log", [(9,)], {}),
        ("Div", [[9], [9]], {}),
    ],
)
def test_operands_that_are_inputs_are_valid_and_varied(name, operands, options):
    """A tuple is the shape of a float input, and a list that of an integer one."""
    net = OnnxBuilder()
    inputs = [
        None if shape is None else net.input(shape, "int64" if isinstance(shape, list) else "float32")
        for shape in operands
    ]
    net.output(net.op(name, inputs, **options))
    cases, _ = checked(net.graph(), 12)
    assert len({case.inputs[-1].tobytes() for case in cases}) > 1
