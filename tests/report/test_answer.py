from dataclasses import replace

import pytest

from difftest.judge.findings import worst_first_key
from difftest.report.answer import brief_lines, model_lines
from difftest.report.terminal import closing_lines
from difftest.report.wrapping import fitted, wrapped
from difftest.results import (
    BranchRef,
    Comparison,
    Evidence,
    Finding,
    Kind,
    LaneResult,
    ModelResult,
    OperatorRef,
    Result,
    Verdict,
    by_likely_cause,
)

JUDGED = {"cases": 9, "operators_total": 3, "operators_judged": 3, "resolution": 2e-5}
PASS = ModelResult(
    "net.onnx",
    Verdict.ROUNDING,
    comparisons=(
        Comparison("npu:copy", "npu:no-copy", Verdict.IDENTICAL, **JUDGED),
        Comparison("reference:copy", "npu:copy", Verdict.ROUNDING, **JUDGED),
        Comparison("reference:copy", "dsp:copy", Verdict.UNSUPPORTED, reason="dsp:copy: no Foo"),
    ),
    lanes=(
        LaneResult("reference:copy", "ran", cases=9),
        LaneResult("npu:copy", "ran", version="1.2", cases=9, threads=1, notes=("needs an arena",)),
        LaneResult("npu:no-copy", "ran", version="1.2", cases=9, threads=2),
        LaneResult("dsp:copy", "unsupported", "no Foo"),
    ),
)
PARTIAL = replace(
    PASS,
    comparisons=tuple(
        replace(item, operators_judged=2, unjudged_operators=("Foo",), refused_cases=4)
        for item in PASS.comparisons
    ),
    lanes=tuple(replace(lane, precision="fp16" if lane.threads else "") for lane in PASS.lanes),
    bounds={"Cos": 0.01},
    warnings=("the outputs never varied",),
    branches_not_taken=(BranchRef(OperatorRef(2, "If"), "then"),),
)


def test_a_pass_has_a_line_for_each_runtime_and_notes_only_on_request():
    assert model_lines(PASS) == [
        "net.onnx: passed",
        "  npu 1.2   import paths identical; 3 of 3 operators right to 0.002%; 9 cases, 1 and 2 threads",
        "  dsp       cannot run it: no Foo",
    ]
    assert model_lines(PASS, verbose=True)[3:] == ["  npu:copy needs an arena"]


def test_a_pass_among_several_models_is_one_line():
    assert brief_lines(PASS) == [
        "net.onnx: passed on npu; 3 of 3 operators right to 0.002%; 9 cases, 1 and 2 threads;"
        " dsp cannot run it"
    ]


@pytest.mark.parametrize("lines_of", [model_lines, brief_lines])
def test_a_pass_says_once_each_thing_that_it_does_not_prove(lines_of):
    text = "\n".join([*lines_of(PARTIAL), *closing_lines(Result(1, (PARTIAL,)), {PARTIAL.path})])
    for fact in (
        "2 of 3",
        "not judged",
        "refused 4 cases",
        "fp16",
        "bound of 0.01",
        "branch",
        "never varied",
    ):
        assert text.count(fact) == 1, fact


def test_a_model_that_strict_fails_is_not_called_passed():
    assert brief_lines(PARTIAL, strict=True)[0] == "net.onnx: failed --strict"


def test_a_gap_is_said_once():
    gap = "no runtime was tested on it: dsp:copy: no Foo"
    model = ModelResult(
        "net.onnx", Verdict.UNSUPPORTED, "dsp:copy: no Foo", lanes=PASS.lanes[3:], gaps=(gap,)
    )
    result = Result(1, (model,))
    assert model_lines(model) == [f"net.onnx: unsupported: {gap}", "  dsp   cannot run it"]
    assert closing_lines(result, {model.path}) == ["[TEST INCOMPLETE]"]
    assert closing_lines(result) == [f"net.onnx: {gap}", "[TEST INCOMPLETE]"]


def test_findings_are_ordered_by_how_bad_they_are():
    def finding(kind, actual=None, known=""):
        evidence = actual and Evidence(0, (0,), 1.0, actual, 1e-3, 1, 1)
        return Finding(kind, "npu:copy", None, "", "", evidence=evidence, known=known)

    ordered = [
        finding(Kind.CRASH),
        finding(Kind.WRONG_SHAPE),
        finding(Kind.WRONG_VALUE, float("nan")),
        finding(Kind.WRONG_VALUE, 9.0),
        finding(Kind.PATH_MISMATCH),
        finding(Kind.WRONG_VALUE, 1.002),
        finding(Kind.BIASED_ROUNDING),
        finding(Kind.CRASH, known="reported"),
    ]
    assert sorted([*ordered[1::2], *ordered[::2]], key=worst_first_key) == ordered


def test_a_long_line_breaks_between_clauses_and_hangs_under_its_text():
    assert wrapped(model_lines(PASS)[1], 60) == [
        "  npu 1.2   import paths identical;",
        "            3 of 3 operators right to 0.002%;",
        "            9 cases, 1 and 2 threads",
    ]


@pytest.mark.parametrize(
    "whole",
    [
        "my models/a b.onnx",
        "`pip install a b`",
        "--backend-option npu.fast=0",
        "reproduce: difftest replay 'a b'",
    ],
)
def test_what_users_copy_is_never_broken(whole):
    line = f"  some words that come before {whole}"
    lines = wrapped(line, 20, ["my models/a b.onnx"])
    assert lines[-1].strip() == whole and all(len(part) <= 20 for part in lines[:-1])
    assert " ".join(lines).split() == line.split()


def test_piped_sentences_stay_whole_and_a_terminal_gets_its_width(monkeypatch, capsys):
    clause = "word " * 30 + "end"
    lines = [f"net.onnx: {clause}; {clause}", f"  {clause}; {clause}"]
    monkeypatch.setenv("COLUMNS", "50")
    assert fitted(lines).splitlines() == [lines[0], f"  {clause};", f"      {clause}"]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert max(map(len, fitted(lines).splitlines())) <= 50


def test_findings_that_stray_memory_may_explain_are_one_likely_cause():
    def finding(kind, lane, name="Max"):
        return Finding(kind, lane, OperatorRef(0, name), "", "")

    same = [finding(Kind.WRONG_VALUE, "npu:copy"), finding(Kind.UNSTABLE, "npu:default")]
    others = [finding(Kind.CRASH, "npu:copy"), finding(Kind.UNSTABLE, "dsp:copy")]
    others.append(finding(Kind.WRONG_VALUE, "npu:copy", "Min"))
    assert by_likely_cause([*same, *others]) == [same, *([item] for item in others)]
