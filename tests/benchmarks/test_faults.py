import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.faults import Mark, totals
from benchmarks.planted import direct
from benchmarks.planted.catalogue import FAULTS
from benchmarks.planted.examination import SEED, Answer, examine, examine_healthy, reproducer_flaws, saved
from benchmarks.planted.runtime import HEALTHY
from benchmarks.planted.subjects import build
from difftest.formats.files import read_model
from difftest.formats.graph import Site
from difftest.ops.cutting import cut
from difftest.results import Finding, Kind, ModelResult, OperatorRef, Verdict

CASES = 8


@pytest.mark.parametrize(
    "name",
    [
        "conv-bias",
        "per-channel-scales",
        "long-dot-fp16-weights",
        "dense-floors-int8",
        "floor-mod-sign",
        "loop-dense-bias",
        "deep-conv-fp16",
        "fused-scale-skips-bias",
        "fused-pad-conv-int8",
        "kernel-lstm-peephole",
        "inputs-overwritten",
        "keep-dims-shape",
        "crash",
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_one_finding_with_the_right_blame(name, tmp_path):
    fault = FAULTS[name]
    answer = examine(fault, saved(fault.model, tmp_path), tmp_path, cases=CASES)
    assert answer.is_blamed, answer.result.findings
    (finding,) = answer.result.findings
    if fault.is_kernel:
        assert len(list(read_model(f"{finding.repro}/model.tflite").operators())) == 1
    if name == "fused-scale-skips-bias":
        assert reproducer_flaws(finding) == []


@pytest.mark.parametrize("name", ["first-run-differs", "stale-outputs-rarely"])
@pytest.mark.slow
def test_a_fault_of_the_session_blames_no_operator_and_reproduces(name, tmp_path):
    answer = examine(FAULTS[name], saved(FAULTS[name].model, tmp_path), tmp_path, cases=40)
    assert answer.is_blamed, answer.result.findings
    assert reproducer_flaws(answer.result.findings[0]) == []


@pytest.mark.parametrize("name", [pytest.param("steps.float32", marks=pytest.mark.slow), "ranking.int8"])
def test_correct_backends_raise_no_alarm(name, tmp_path):
    _, result = examine_healthy(saved(name, tmp_path), tmp_path, cases=5 * CASES)
    assert result.findings == ()
    assert result.verdict is Verdict.ROUNDING


def test_every_fault_changes_something(tmp_path):
    faults = [
        fault for fault in FAULTS.values() if not fault.is_fatal and not fault.name.startswith("graph-")
    ]
    models = {name: saved(name, tmp_path) for name in {fault.model for fault in faults}}
    assert [
        fault.name for fault in faults if not direct.effect_of(fault, models[fault.model], SEED, 20)
    ] == []


@pytest.mark.parametrize("name", [name for name in FAULTS if "fused" in name])
def test_a_bad_fusion_vanishes_when_its_operators_are_cut_out(name):
    fault = FAULTS[name]
    graph = build(fault.model).graph()
    for position in range(len(graph.subgraphs[0].operators)):
        assert not fault.culprits(cut(graph, 0, [position]).graph)
    assert fault.culprits(graph)


def test_a_fault_leaves_other_models_alone():
    graph, inputs = build("mlp.float32").graph(), [np.ones((4, 33), np.float32)]
    assert np.array_equal(FAULTS["conv-bias"].open(graph)(inputs), HEALTHY.open(graph)(inputs))
    assert not np.array_equal(FAULTS["dense-tail"].open(graph)(inputs), HEALTHY.open(graph)(inputs))


@pytest.mark.parametrize(
    ("lane", "operator", "is_right"),
    [
        ("conv-bias:copy", OperatorRef(2, "CONV_2D"), True),
        ("conv-bias:copy", OperatorRef(1, "CONV_2D"), False),
        ("conv-bias:copy", None, False),
        ("reference:copy", OperatorRef(2, "CONV_2D"), False),
    ],
)
def test_blame_needs_the_lane_and_the_operator(lane, operator, is_right):
    result = ModelResult("", Verdict.MISMATCH, findings=(Finding(Kind.WRONG_VALUE, lane, operator, "", ""),))
    assert Answer("conv-bias", result, {Site(0, 2)}).is_blamed == is_right


def test_a_miss_and_a_false_alarm_fail_the_benchmark():
    marks = [Mark("missed", is_fault=True, is_valid=True), Mark("healthy", False, alarm=True, is_valid=True)]
    missed = [ratio.name for ratio in totals(marks) if not ratio.is_met]
    assert missed == ["found (0 of 1)", "rightly blamed (0 of 1)", "no false alarm (0 of 1)"]


@pytest.mark.slow
def test_basic_and_advanced_faults_have_totals_of_their_own(monkeypatch, capsys):
    monkeypatch.setenv("DIFFTEST_FAULTS", "long-dot-tail,kernel-svdf-time-reversed")
    assert main(["faults"]) == 0
    printed = capsys.readouterr().out
    assert "basic: found (1 of 1)" in printed and "advanced: found (1 of 1)" in printed


def test_an_unknown_fault_is_no_pass(monkeypatch, capsys):
    monkeypatch.setenv("DIFFTEST_FAULTS", "nothing")
    assert main(["faults"]) == 2
    assert "no fault or healthy model is named nothing" in capsys.readouterr().out
