"""What a check leaves out: on a costly model, when its budget runs out, and on Ctrl-C."""

import os
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import deadline
from difftest.cases.dry_run import is_costly
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.judge import observe, pipeline
from difftest.judge.reduce import reductions
from difftest.lanes.lane import Loaded
from difftest.reproducer.replay import replay
from difftest.runner import model as model_check
from tests.programs import two_method_program
from tests.scripts import WEIGHTS, add_model, write_script

BUDGET = 1000.0


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(tmp_path):
    return add_model(tmp_path / "add.tflite")


@pytest.fixture
def spend(tmp_path, monkeypatch):
    """Gives a function that moves the deadline's clock on. A script does so by writing to `spent`."""
    file = tmp_path / "spent"
    file.write_text("")

    class Clock:
        @staticmethod
        def monotonic():
            return time.monotonic() + sum(map(float, file.read_text().split()))

    def spend(seconds=BUDGET):
        with file.open("a") as stream:
            stream.write(f"{seconds}\n")

    monkeypatch.setattr(deadline, "time", Clock)
    return spend


@pytest.fixture
def late_judge(spend, monkeypatch):
    examine = model_check.examine
    monkeypatch.setattr(model_check, "examine", lambda *arguments: spend() or examine(*arguments))


@pytest.fixture
def runs(monkeypatch):
    """How many cases each lane has run."""
    counts, run = Counter(), Loaded.run

    def counted(self, cases):
        counts[self.lane.name] += len(cases)
        return run(self, cases)

    monkeypatch.setattr(Loaded, "run", counted)
    return counts


def check(model, *backends, **options):
    return difftest.check(model, backends=list(backends), **{"seed": 1, "jobs": 1} | options)


def device(folder, change="pass", at_load="pass"):
    """A script whose lanes do `change` to `outputs` in each run."""
    body = f"""
        def spend(seconds={BUDGET}):
            with open({str(folder / "spent")!r}, "a") as file:
                file.write(f"{{seconds}}\\n")

        def load(path, lane="copy"):
            {at_load}
            run, calls = litert(path), []

            def changed(inputs):
                outputs = run(inputs)
                calls.append(1)
                {change}
                return outputs

            return changed

        load_no_copy = lambda path: load(path, "no-copy")
    """
    return write_script(folder, "device", body)


def test_cost_counts_products(tmp_path):
    def convolution(width):
        model = ModelBuilder()
        operands = [np.ones((64, width, width, 64), np.float32), np.ones(64, np.float32)]
        x = model.input([1, 128, 128, 64])
        model.output(model.op("CONV_2D", [x, *operands], padding="SAME", stride_w=1, stride_h=1))
        return read_model(model.save(tmp_path / f"{width}.tflite"))

    assert not is_costly(convolution(1)) and is_costly(convolution(5))


@pytest.mark.parametrize(
    ("costly", "cases", "reference", "runtime", "reruns"),
    [
        (False, None, 100, 100, (3, 3)),
        (True, None, 4, 100, (0, 3)),
        (True, 9, 9, 9, (0, 3)),
        (True, 1, 1, 1, (0, 1)),
    ],
)
def test_the_reference_is_spared_on_a_costly_model(
    model, monkeypatch, runs, costly, cases, reference, runtime, reruns
):
    monkeypatch.setattr(observe, "is_costly", lambda graph: costly)
    [result] = check(model, "reference", "litert", cases=cases).models
    assert result.verdict == "identical"
    assert [item.cases for item in result.comparisons] == [reference, runtime, runtime, reference]
    assert (runs["reference:no-copy"] - reference, runs["litert:no-copy"] - runtime) == reruns


def test_a_spared_reference_still_runs_recorded_cases_and_a_lone_one_runs_all(model, monkeypatch):
    monkeypatch.setattr(observe, "is_costly", lambda graph: True)
    np.savez("case.npz", input_0=WEIGHTS)
    own = check(model, "reference", "litert", data="case.npz").models[0].comparisons[0]
    assert (own.cases, own.recorded_cases) == (4, 1)
    assert check(model, "reference").models[0].comparisons[0].cases == 100


def test_loads_count_towards_the_default_time(model, tmp_path, spend):
    [result] = check(model, device(tmp_path, at_load="spend(6)"), seed=None).models
    assert result.verdict == "identical" and 4 <= result.comparisons[0].cases < 100


def test_cases_get_half_of_the_budget(model, tmp_path, spend):
    script = device(tmp_path, at_load="spend(220)")  # twice before the cases, and twice after them
    [whole] = check(model, script, cases=50, budget=BUDGET).models
    assert (whole.comparisons[0].cases, whole.warnings) == (50, ())
    script = device(
        tmp_path, at_load="lane == 'copy' and spend(600 * ('seen' not in vars(sys))); sys.seen = 1"
    )
    [part] = check(model, script, cases=50, budget=BUDGET).models
    assert (part.verdict, part.comparisons[0].cases) == ("identical", 1)
    assert part.warnings == ("the budget allowed 1 of the 50 cases",)


@pytest.mark.parametrize(("call", "cases", "work"), [(2, 1, "its cases"), (3, 2, "its cases again")])
def test_a_run_that_outlasts_the_budget_is_undecided_and_no_hang(model, tmp_path, spend, call, cases, work):
    script = device(tmp_path, f"len(calls) == {call} and (spend(), time.sleep(200))")
    result = check(model, script, cases=2, budget=BUDGET, strict=True)
    comparison = result.models[0].comparisons[0]
    assert (comparison.verdict, comparison.cases, result.exit_status) == ("undecided", cases, 1)
    assert comparison.reason.startswith("the budget ran out") and comparison.reason.endswith(work)
    assert not result.models[0].findings


def test_a_load_that_outlasts_the_budget_compares_nothing_and_spares_the_next_model(model, tmp_path, spend):
    script = device(tmp_path, at_load="'add' in path and (spend(), time.sleep(200))")
    alone = check(model, script, budget=BUDGET)
    assert (alone.models[0].verdict, alone.exit_status) == ("undecided", 2)
    assert "no runtime was tested on it: the budget ran out" in alone.problems[0]
    both = check([model, add_model(tmp_path / "next.tflite")], script, budget=BUDGET)
    assert [item.verdict for item in both.models] == ["undecided", "identical"]


def test_method_checks_without_time_are_not_passed(tmp_path, spend, monkeypatch):
    execute = Loaded.execute
    monkeypatch.setattr(Loaded, "execute", lambda *arguments: spend() or execute(*arguments))
    [result] = check(two_method_program(tmp_path / "counter.pte"), "reference", budget=BUDGET).models
    assert result.verdict == "undecided" and "method checks" in result.reason


def test_a_difference_that_was_not_judged_is_no_rounding(model, tmp_path, late_judge):
    script = device(tmp_path, "outputs[0] += 1")
    np.savez("case.npz", input_0=WEIGHTS, output_0=WEIGHTS)
    [result] = check(model, "reference", script, cases=2, budget=BUDGET, data="case.npz").models
    differing = [item for item in result.comparisons if item.differing_cases]
    assert len(differing) == 3 and {item.verdict for item in differing} == {"undecided"}
    assert all("the budget ran out" in item.reason for item in differing)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("outputs[0] += lane == 'no-copy'", "path-mismatch"),
        ("os.abort()", "crash"),
        ("assert lane == 'copy'", "error"),
        ("inputs[0][:] = 7", "changed-input"),
        ("outputs[0] += len(calls)", "unstable"),
    ],
)
def test_a_fault_is_reported_without_time_to_reduce_it(model, tmp_path, late_judge, change, kind):
    [result] = check(model, device(tmp_path, change), cases=2, budget=BUDGET).models
    [finding] = result.findings
    assert (finding.kind, result.verdict.failed) == (kind, True)
    assert "may not be fully reduced" in result.warnings[0]
    assert replay(Path(finding.repro)).now


def test_check_raises_keyboard_interrupt_after_saving(model, tmp_path):
    change = (
        f"outputs[0] += lane == 'no-copy'; len(calls) == 2 and (os.kill({os.getpid()}, 2), time.sleep(200))"
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            check(model, device(tmp_path, change))
    finally:
        signal.signal(signal.SIGINT, before)
    assert list(tmp_path.glob("difftest-out/*/repro.py"))


def test_a_name_of_the_catalogue_is_known_without_time_to_reduce_the_fault(spend, monkeypatch):
    model = Path(__file__).parents[2] / "models" / "defects" / "int4_embedding.tflite"
    monkeypatch.setattr(pipeline, "reductions", lambda *arguments: spend() or reductions(*arguments))
    result = check(
        model, "reference", "litert", cases=8, budget=BUDGET, known={"litert-embedding-*": "listed"}
    )
    assert [finding.known for finding in result.models[0].findings] == ["listed"] and result.passed
    assert "may not be fully reduced" in result.models[0].warnings[-1]
