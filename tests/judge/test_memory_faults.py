"""Faults of a runtime's memory plan, which move or vanish when the graph is cut or tapped."""

import pytest

from difftest.formats.tflite.builder import ModelBuilder
from difftest.results import Cause
from tests.judge.graphs import weights

ARENA = """\
import numpy as np
from difftest.formats.files import read_model
from difftest.ops.interpreter import Interpreter

FAULT = {fault!r}


def load(path):
    graph = read_model(path)
    body, interpreter = graph.subgraphs[0], Interpreter(graph)
    readers = {{}}
    for position, operator in enumerate(body.operators):
        for index in operator.operands:
            readers.setdefault(index, []).append(position)
    slots, ends = {{}}, []  # each inner tensor gets the first slot that is free
    for position, operator in enumerate(body.operators):
        (index,) = operator.outputs
        own = readers.get(index, [position])
        end = len(body.operators) if index in body.outputs else own[0 if FAULT == "freed early" else -1]
        slots[index] = next((at for at, last in enumerate(ends) if last < position), len(ends))
        ends[slots[index] : slots[index] + 1] = [end]

    def run(inputs):
        arena = {{}}

        def execute(step):
            given = zip(step.operator.inputs, step.inputs)
            operands = [arena[slots[index]] if index in slots else value for index, value in given]
            result = step.expect(inputs=operands)[0].stored.copy()
            if FAULT == "large plan" and step.operator.name == "MUL" and len(body.operators) > 6:
                result[-4:] = 0
            arena[slots[step.operator.outputs[0]]] = result
            return [result]

        return interpreter.run(inputs, 0, execute)

    return run
"""


def residual():
    """0 TANH, 1 SIN, 2 MUL, 3 COS, 4 ADD of 0 and 3, 5 LOGISTIC, 6 SIN, 7 NEG"""
    model = ModelBuilder()
    skip = model.op("TANH", [model.input([16])])
    value = model.op("COS", [model.op("MUL", [model.op("SIN", [skip]), weights(16)])])
    value = model.op("ADD", [skip, value])
    model.output(model.op("NEG", [model.op("SIN", [model.op("LOGISTIC", [value])])]))
    return model


@pytest.fixture
def arena(tmp_path):
    def write(fault):
        (tmp_path / "npu.py").write_text(ARENA.format(fault=fault))
        return str(tmp_path / "npu.py")

    return write


def test_a_sound_plan_passes(judged, arena):
    assert judged(residual(), arena("")).verdict in ("identical", "rounding")


def test_a_later_operator_is_not_blamed_because_the_fault_goes_without_it(judged, arena):
    (finding,) = judged(residual(), arena("large plan")).findings
    assert (finding.operator.index, finding.reason, finding.overwritten_by) == (2, "context", None)


def test_a_buffer_that_is_freed_early_shows_at_its_reader_and_the_writer_is_the_cause(judged, arena):
    (finding,) = judged(residual(), arena("freed early")).findings
    assert (finding.operator.index, finding.overwritten_by.index) == (4, 2)
    assert finding.causes == (Cause.OVERWRITTEN,)
