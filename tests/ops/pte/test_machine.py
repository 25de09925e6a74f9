"""Control flow, state, views and memory plans."""

import numpy as np
import pytest

import difftest
from difftest.cli.main import main
from difftest.errors import UndefinedError
from difftest.formats.files import write_model
from difftest.formats.pte.builder import ProgramBuilder
from difftest.ops.interpreter import Interpreter
from difftest.ops.planned import PlannedInterpreter
from difftest.reproducer.replay import replay
from tests.formats.pte import programs
from tests.formats.pte.programs import WEIGHTS, as_read

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(3, 4)
machines = pytest.mark.parametrize("machine", [Interpreter, PlannedInterpreter])


@machines
def test_a_condition_takes_one_branch(machine):
    run = machine(as_read(programs.branching())).run
    assert [run([np.array(flag), X])[0].tolist() for flag in (True, False)] == [
        (-X).tolist(),
        (X * WEIGHTS).tolist(),
    ]


@machines
def test_a_loop_gathers_its_rows_each_time(machine):
    run = machine(as_read(programs.looping())).run
    assert [run([x])[0].tolist() for x in (X, WEIGHTS)] == [(-X).tolist(), (-WEIGHTS).tolist()]


@machines
def test_state_starts_from_its_value_and_lasts_until_reset(machine):
    interpreter = machine(as_read(programs.every_feature()))
    inputs = [np.ones((3, 4), np.float32), np.array(2)]
    first, second = (interpreter.run(inputs)[0] for _ in range(2))
    np.testing.assert_array_equal(first, [*np.roll(1 + 2 * WEIGHTS.reshape(-1), 6), *WEIGHTS[0]])
    np.testing.assert_array_equal(second[:12], 1 + 2 * first[:12])
    assert interpreter.run([], 1)[0] == 4
    interpreter.reset()
    np.testing.assert_array_equal(interpreter.run(inputs)[0], first)
    with pytest.raises(UndefinedError, match="traced with 2"):
        interpreter.run([inputs[0], np.array(3)])


@machines
def test_a_dynamic_shape_may_shrink_but_not_grow(machine):
    program = ProgramBuilder()
    program.output(program.op("aten::neg.out", [program.input([3, 4], dynamic=True)]))
    run = machine(as_read(program)).run
    np.testing.assert_array_equal(run([X[:2]])[0], -X[:2])
    with pytest.raises(UndefinedError, match=r"at most \[3, 4\]"):
        run([np.zeros((4, 4), np.float32)])


def check(tmp_path, graph):
    write_model(graph, tmp_path / "net.pte")
    options = {"backends": ["reference"], "paths": "copy,no-copy,planned", "cases": 5, "seed": 1}
    return difftest.check(tmp_path / "net.pte", out=tmp_path / "out", **options).models[0]


def test_an_overlap_in_the_plan_names_both_tensors(tmp_path):
    graph = as_read(programs.residual())
    first, second = (
        graph.subgraphs[0].tensors[item.outputs[0]].name for item in graph.subgraphs[0].operators[:2]
    )
    (finding,) = check(tmp_path, programs.with_tensor_on(graph, 1, 0)).findings
    assert (finding.lane, finding.operator.name) == ("reference:planned", "aten::sin")
    assert f'tensor "{second}"' in finding.summary and f'overlap "{first}"' in finding.summary
    assert replay(tmp_path / finding.repro).now is not None


def test_only_a_pointwise_kernel_may_work_in_place(tmp_path):
    assert check(tmp_path, programs.with_tensor_on(as_read(programs.residual()), 2, 0)).verdict == "identical"
    program = ProgramBuilder()
    square = program.op("aten::neg.out", [program.input([3, 3])])
    program.output(program.op("aten::mm.out", [square, np.eye(3, dtype=np.float32)]))
    (finding,) = check(tmp_path, programs.with_tensor_on(as_read(program), 1, 0)).findings
    assert finding.operator.name == "aten::mm"


def test_run_says_how_large_the_arena_must_be(tmp_path, capsys):
    arguments = ["run", "--model", str(programs.residual().save(tmp_path / "net.pte")), "--arena"]
    assert main([*arguments, "239"]) == 2
    assert "the plan needs 240" in capsys.readouterr().err
    assert main([*arguments, "240"]) == 0
