"""Each method check passes on a sound backend, and fails on one that has its fault."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from difftest_interpreters.reference.owner import Owner

import difftest
from difftest.formats.files import read_model, write_model
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.pte.terms import Placement
from difftest.judge.checks.method_calls import Failed, MethodChecks
from difftest.judge.checks.methods import method_facts
from difftest.ops import planned
from difftest.report.answer import model_lines
from difftest.reproducer.replay import replay
from difftest.results import Result
from tests.programs import growing_program, two_method_program, with_callers_memory
from tests.scripts import add_model

SCRIPT = """
import os
import numpy as np
from difftest.ops.interpreter import Interpreter
from difftest_interpreters.reference.importers import import_copied
from difftest_interpreters.reference.owner import Owner

class Faulty(Owner):
{}

def load(path):
    return Faulty(Interpreter(import_copied(path))).run
"""
FAULTS = {
    "metadata": """
    def describe_method(self):
        inputs, [(dtype, shape, size)] = super().describe_method()
        return inputs, [(dtype, shape, size // 2)]
    """,
    "primitive": """
    def run(self, inputs):
        return super().run([inputs[0], np.array(3)])
    """,
    "aliasing": """
    def run_into(self, inputs, buffers):
        if len(inputs[0]) > 1:
            buffers[0][:] = 0
        return super().run_into(inputs, buffers)
    """,
    "move": """
    def hand_over(self):
        return Owner(self._interpreter).run
    """,
}


def check(model, tmp_path, backends="reference", **options):
    out = tmp_path / "out"
    return difftest.check(model, backends=backends, cases=3, seed=1, jobs=1, out=out, **options)


def statuses(lane):
    return {item.name: item.status for item in lane.method_checks}


def script(tmp_path, body):
    (tmp_path / "npu.py").write_text(SCRIPT.format(body))
    return str(tmp_path / "npu.py")


def test_the_reference_passes_all_five_and_reports_keep_them(tmp_path):
    models = [growing_program(tmp_path / "cat.pte"), two_method_program(tmp_path / "two.pte")]
    result = check(models, tmp_path, paths="copy,planned")
    assert result.passed and Result.from_json(json.loads(json.dumps(result.to_json()))) == result
    for lane in result.models[0].lanes:
        assert list(statuses(lane).values()) == ["passed"] * 4 + ["not-run"]
        assert lane.method_checks[-1].reason == "the program has one method"
    assert [statuses(lane)["isolation"] for lane in result.models[1].lanes] == ["passed"] * 2
    said = "method checks passed: metadata, primitive, aliasing, move; not run: isolation"
    assert sum(said in line for line in model_lines(result.models[0], verbose=True)) == 1


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_its_check_alone_and_leaves_a_reproducer(name, tmp_path):
    backend = script(tmp_path, FAULTS[name])
    [model] = check(growing_program(tmp_path / "cat.pte"), tmp_path, backend, paths="copy").models
    [finding] = model.findings
    assert (model.verdict, finding.kind, finding.operator) == ("mismatch", "method-check", None)
    assert [key for key, status in statuses(model.lanes[0]).items() if status == "failed"] == [name]
    assert f"fails the {name} check" in finding.summary and '"forward"' in finding.summary
    repro = [sys.executable, Path(finding.repro, "repro.py")]
    assert "method 0" in subprocess.run(repro, capture_output=True, text=True).stderr
    if name == "aliasing":
        assert replay(Path(finding.repro)).now is not None
        script(tmp_path, "    pass")
        assert replay(Path(finding.repro)).now is None
        assert subprocess.run(repro).returncode == 0


def test_a_death_fails_a_check_and_a_missing_ability_is_not_run(tmp_path):
    backend = script(tmp_path, "    describe_method = None\n    def hand_over(self): os.abort()")
    [model] = check(growing_program(tmp_path / "cat.pte"), tmp_path, backend, paths="copy").models
    found = {item.name: item for item in model.lanes[0].method_checks}
    assert (found["metadata"].status, found["metadata"].reason) == ("not-run", "it gives no metadata")
    assert found["move"].status == "failed" and "SIGABRT" in found["move"].reason


def test_methods_in_one_arena_fail_the_isolation_check(tmp_path, monkeypatch):
    graph = read_model(two_method_program(tmp_path / "two.pte"))
    checks = MethodChecks(lambda: Owner(planned.PlannedInterpreter(graph)).run, method_facts(graph))
    calls = [(0, [np.ones(4, np.float32)]), (1, [np.full(16, 5, np.float32)])] * 2
    checks.isolation(calls)

    def reset(self, reset=planned.PlannedInterpreter.reset):
        reset(self)
        self._arenas[1] = planned._Arenas([0, 256])
        frame = self._frame

        def sharing(subgraph):
            made = frame(subgraph)
            self._arenas[1].memory[1] = self._arenas[0].memory[1] = np.resize(self._arenas[0].memory[1], 256)
            return made

        self._frame = sharing

    monkeypatch.setattr(planned.PlannedInterpreter, "reset", reset)
    with pytest.raises(Failed, match="calling method 1 overwrites the state of method 0"):
        checks.isolation(calls)


def test_a_buffer_is_shared_only_where_a_sound_runtime_allows_it(tmp_path):
    def shareable(kernel, arguments, shape):
        program = ProgramBuilder()
        x = program.input([2, 2])
        output = program.tensor(shape)
        program.call(kernel, arguments(x), [output])
        program.output(output)
        graph = read_model(with_callers_memory(program.save(tmp_path / "one.pte")))
        return graph, method_facts(graph)[0].shareable

    ones = np.ones((2, 2), np.float32)
    assert shareable("aten::neg.out", lambda x: [x], [2, 2])[1] == (0, 0, 16)
    assert shareable("aten::cat.out", lambda x: [[x, ones], 0], [4, 2])[1] == (0, 0, 32)
    assert shareable("aten::cat.out", lambda x: [[ones, x], 0], [4, 2])[1] == ()
    assert shareable("aten::cat.out", lambda x: [[x, ones], 1], [2, 4])[1] == ()
    graph, ports = shareable("aten::permute_copy.out", lambda x: [x, [1, 0]], [2, 2])
    assert ports == ()
    # The planned machine really puts both in one buffer, so sharing against the rule spoils the result.
    facts = {0: method_facts(graph)[0]._replace(shareable=(0, 0, 16))}
    with pytest.raises(Failed, match="as with separate buffers"):
        MethodChecks(lambda: Owner(planned.PlannedInterpreter(graph)).run, facts).aliasing([(0, [ones])])


def test_state_that_is_shared_by_design_is_no_fault(tmp_path):
    program = ProgramBuilder()
    for method in (program, program.method("other")):
        state = method.constant(np.zeros(4, np.float32), variable=True)
        total = method.op("aten::add.out", [state, method.input([4]), 1])
        method.call("aten::copy_", [state, total, False], [state])
        method.output(total)
    graph = read_model(program.save(tmp_path / "apart.pte"))

    def shared(body):
        tensors = tuple(
            replace(item, extras={**item.extras, "placement": Placement(2, 0)}) if item.is_variable else item
            for item in body.tensors
        )
        return replace(body, tensors=tensors, extras={**body.extras, "arenas": (*body.extras["arenas"], 16)})

    write_model(replace(graph, subgraphs=tuple(map(shared, graph.subgraphs))), tmp_path / "shared.pte")
    [model] = check(tmp_path / "shared.pte", tmp_path).models
    assert model.verdict == "identical" and "by design" in model.lanes[0].method_checks[-1].reason


def test_other_formats_have_no_method_checks(tmp_path):
    [model] = check(add_model(tmp_path / "add.tflite"), tmp_path).models
    assert [lane.method_checks for lane in model.lanes] == [(), ()]
