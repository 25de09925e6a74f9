import numpy as np
import pytest

from difftest.errors import UndefinedError
from difftest.formats.tflite.builder import ModelBuilder
from difftest.ops.interpreter import Interpreter
from tests.ops.harness import as_read, run_reference
from tests.ops.single import f32


def applying(model, name, constant, dtype=None):
    body = model.subgraph()
    body.output(body.op(name, [body.input([1]), f32(constant)], None, dtype))
    return body.index


def doubling_loop():
    model = ModelBuilder()
    condition, body = applying(model, "LESS", 100, "bool"), applying(model, "MUL", 2)
    model.output(
        model.op("WHILE", [model.input([1])], cond_subgraph_index=condition, body_subgraph_index=body)
    )
    return model


def handle(builder):
    return builder.op("VAR_HANDLE", [], [], "resource", shared_name="total")


@pytest.mark.parametrize(("condition", "result"), [(True, 7), (False, 10)])
def test_if(condition, result):
    model = ModelBuilder()
    then, otherwise = applying(model, "ADD", 2), applying(model, "MUL", 2)
    operands = [model.input([1], "bool"), model.input([1])]
    model.output(
        model.op("IF", operands, [1], "float32", then_subgraph_index=then, else_subgraph_index=otherwise)
    )
    assert run_reference(model, [np.array([condition]), f32(5)])[0] == result


@pytest.mark.parametrize(("start", "result"), [(3, 192), (500, 500)])
def test_while(start, result):
    assert run_reference(doubling_loop(), [f32(start)])[0] == result


def test_an_endless_loop_is_stopped():
    with pytest.raises(UndefinedError, match="has not ended"):
        run_reference(doubling_loop(), [f32(0)])


def test_a_composite_runs_its_decomposition():
    model = ModelBuilder()
    body = applying(model, "SUB", 2)
    model.output(model.op("STABLEHLO_COMPOSITE", [model.input([1])], decomposition_subgraph_index=body))
    assert run_reference(model, [f32(5)])[0] == 3


def test_a_variable_is_initialised_once_and_kept_until_reset():
    model = ModelBuilder()
    setup = model.subgraph()
    setup.operator("ASSIGN_VARIABLE", [handle(setup), f32(10)], [])
    model.operator("CALL_ONCE", [], [], init_subgraph_index=setup.index)
    variable = handle(model)
    total = model.op("ADD", [model.op("READ_VARIABLE", [variable], [1], "float32"), model.input([1])])
    model.operator("ASSIGN_VARIABLE", [variable, total], [])
    model.output(total)
    oracle = Interpreter(as_read(model))
    assert [oracle.run([f32(1)])[0].item() for _ in range(2)] == [11, 12]
    oracle.reset()
    assert oracle.run([f32(1)])[0] == 11


def test_reading_an_unassigned_variable_is_undefined():
    model = ModelBuilder()
    model.output(model.op("READ_VARIABLE", [handle(model)], [1], "float32"))
    with pytest.raises(UndefinedError, match="before anything is assigned"):
        run_reference(model, [])
