import numpy as np

from difftest.formats.graph import Site
from difftest.formats.subgraphs import promoted
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.cutting import cut, derived_constants
from models.build import float_cnn, loop
from tests.ops.harness import load_litert, run_reference


def test_two_halves_give_what_the_whole_gives_on_litert():
    graph = float_cnn().graph()
    body = graph.subgraphs[0]
    inputs = [np.random.default_rng(0).normal(size=body.input_tensors[0].shape).astype("f4")]
    tail = cut(graph, 0, range(2, len(body.operators)))
    head = cut(graph, 0, range(2), outputs=tail.inputs)
    assert tail.origin(Site(0, 1)) == Site(0, 3)
    halves = load_litert(tail.graph)(load_litert(head.graph)(inputs))
    np.testing.assert_array_equal(halves[0], load_litert(graph)(inputs)[0])


def test_called_subgraphs_come_along_and_others_do_not():
    graph = loop().graph()
    position = next(site.position for site, op in graph.operators() if op.name == "WHILE")
    assert len(cut(graph, 0, [position]).graph.subgraphs) == 3
    assert len(cut(graph, 2, [0]).graph.subgraphs) == 1
    assert promoted(graph, 2).subgraphs[0].inputs == graph.subgraphs[2].inputs


def test_unpacked_weights_stay_constant():
    model = ModelBuilder()
    unpacked = model.op("DEQUANTIZE", [model.constant(np.ones(2, np.float16))], None, "float32")
    model.output(model.op("ADD", [model.input([2]), unpacked]))
    graph = model.graph()
    assert derived_constants("tflite", graph.subgraphs[0]) == {unpacked}
    part = cut(graph, 0, [1], frozen={unpacked: np.ones(2, np.float32)})
    assert run_reference(part.graph, [np.ones(2, np.float32)])[0].tolist() == [2, 2]
