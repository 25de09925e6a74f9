"""Language models get conversations, whether their cache grows or has a fixed size."""

from itertools import islice

import numpy as np
import pytest

from difftest.cases.generation import case_source
from difftest.cases.schedule import sequences
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter

TABLE = np.arange(1, 61, dtype=np.float32).reshape(10, 6)
LENGTH = 200


def cases_of(graph, count):
    return list(islice(case_source(graph, seed=1, values="ordinary", ranges={}, shapes={}), count))


def cache_as_ports():
    model = ModelBuilder()
    for body, key, tokens in ((model, "prefill", 4), (model.subgraph(), "decode", 1)):
        ids, places = (
            body.input((1, tokens), "int32", name="tokens"),
            body.input((tokens,), "int32", name="input_pos"),
        )
        mask, cache = (
            body.input((1, 1, tokens, LENGTH), name="mask"),
            body.input((1, LENGTH, 6), name="kv_cache_k_0"),
        )
        rows = body.op("GATHER", [TABLE, ids], (1, tokens, 6))
        first = body.op("SLICE", [places, np.int32([0]), np.int32([1])], (1,))
        start = body.op("PAD", [first, np.int32([[1, 1]])], (3,))
        written = body.tensor((1, LENGTH, 6), name="kv_cache_k_0")
        body.operator("DYNAMIC_UPDATE_SLICE", [cache, rows, start], [written])
        body.output(written, body.op("SOFTMAX", [mask]))
        model.signature(key, body)
    return model.graph()


def test_a_cache_among_the_inputs_is_filled_up_to_the_position_and_masked_beyond_it():
    graph = cache_as_ports()
    cases = cases_of(graph, 10)
    for ids, places, mask, cache in (case.inputs for case in cases):
        assert 0 <= ids.min() <= ids.max() < len(TABLE)
        assert places.tolist() == list(range(places[0], places[0] + ids.size))
        assert (mask[0, 0] == 0).sum(axis=1).tolist() == (places + 1).tolist()
        assert cache[0].any(axis=1).tolist() == (np.arange(LENGTH) < places[0]).tolist()
    assert [case.subgraph for case in cases[:2]] == [0, 1]
    assert np.array_equal(cases[1].inputs[3], Interpreter(graph).run(cases[0].inputs)[0])
    assert {127, 128, LENGTH - 1} <= {case.inputs[1][0] for case in cases}


def test_a_cache_that_is_state_is_written_in_order_and_within_its_length():
    program = ProgramBuilder()
    ids, place = program.input((1, 1), "int64"), program.input((1,), "int64")
    cache = program.constant(np.zeros((1, 40, 6), "f4"), variable=True)
    rows = program.op("aten::embedding.out", [TABLE, ids, -1, False, False], (1, 1, 6), "float32")
    written = program.op("aten::index_put.out", [cache, [None, place], rows, False])
    program.call("aten::copy_.default", [cache, written, False], [cache])
    program.output(written)
    talks = [[case.inputs[1].item() for case in talk] for talk in sequences(cases_of(program.graph(), 60))]
    assert all(talk == list(range(len(talk))) for talk in talks)
    assert 32 < max(map(len, talks)) <= 40


def test_a_cache_that_grows_gets_a_long_prompt_and_a_long_conversation():
    pytest.importorskip("onnx")
    net = OnnxBuilder()
    ids = net.input(("batch", "sequence"), "int64", "input_ids")
    past = net.input(("batch", "past_sequence", 6), name="past.0")
    present = net.tensor(("batch", "total", 6), name="present.0")
    net.operator("Concat", [past, net.op("Gather", [TABLE, ids])], [present], axis=1)
    net.output(present)
    sizes = [(*case.inputs[0].shape, case.inputs[1].shape[1]) for case in cases_of(net.graph(), 10)]
    assert {(1, 300, 0), (1, 1, 255), (1, 1, 256), (9, 2, 0)} <= set(sizes)
