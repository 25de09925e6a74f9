"""Lost coverage, from night to night. The nights are entered as results, so that no runtime has to run."""

import json
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from difftest.errors import UsageError
from difftest.nightly.conclusion import conclude
from difftest.nightly.suite import load_suite
from difftest.nightly.tracking import Run
from difftest.results import Comparison, LaneResult, ModelResult, Provenance, Result, Subject, Verdict
from tests.nightly.nights import Commands, report
from tests.report.samples import FINDING

NUMBERS = count(1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model(verdict="rounding", judged=9, total=9, path="a.tflite", sha256="aa"):
    verdict = Verdict(verdict)
    if verdict is Verdict.ERROR:
        return ModelResult(path, verdict)
    own = Comparison("reference:copy", "npu:copy", verdict, 5, operators_total=total, operators_judged=judged)
    paths = Comparison("reference:copy", "reference:no-copy", Verdict.IDENTICAL, 5)
    lanes = [LaneResult(name, "ran") for name in ("reference:copy", "reference:no-copy", "npu:copy")]
    whole = verdict if verdict.compared else Verdict.IDENTICAL
    return ModelResult(path, whole, sha256=sha256, comparisons=(paths, own), lanes=tuple(lanes))


def night(checked, accepts=False, out="out", shard=""):
    """Returns the exit status, and each loss."""
    number = next(NUMBERS)
    provenance = Provenance((f"run{number}",), {checked.path: Subject(checked.path, checked.path)}, shard)
    run = Run(Result(1, (checked,)), provenance, f"{2000 + number}-01-01T00:00:00+00:00", 1.0)
    result = conclude(Path(out), run.accepting() if accepts else run, None, is_whole=not shard).result
    return result.exit_status, [(item.before, item.after) for item in result.history.lost_coverage]


@pytest.mark.parametrize(
    ("less", "loss"),
    [
        (model("unsupported"), ("rounding", "unsupported")),
        (model("undecided"), ("rounding", "undecided")),
        (model(judged=8), ("9 operators judged", "8")),
        (
            replace(model(), comparisons=model().comparisons[:1], lanes=model().lanes[:2]),
            ("rounding", "not run"),
        ),
    ],
)
def test_a_loss_stays_until_it_is_back_or_accepted(less, loss):
    assert [night(item) for item in (model(), less, less)] == [(0, []), (2, [loss]), (2, [loss])]
    assert [night(item) for item in (model(), less)] == [(0, []), (2, [loss])]
    assert night(less, accepts=True) == (0, [])
    assert [(item["before"], item["after"]) for item in report()["history"]["changed_standings"]] == [loss]
    assert night(less) == (0, [])


def test_neither_an_error_a_finding_nor_another_file_hides_a_loss():
    night(model())
    assert [night(model("error")) for _ in range(2)] == [(2, [("rounding", "error")])] * 2
    assert night(model("mismatch", judged=2)) == (1, [])
    assert night(model(judged=8)) == (2, [("9 operators judged", "8")])
    assert night(model(judged=19, total=20, sha256="bb")) == (2, [("0 operators not judged", "1")])
    assert night(model(judged=4, total=4, sha256="cc")) == (0, [])


@pytest.mark.parametrize(("now", "status"), [("rounding", 0), ("undecided", 0), ("unsupported", 2)])
def test_the_first_releases_counts_are_not_held_against_a_run(now, status):
    night(model())
    history = json.loads(Path("out/history.json").read_text())
    for reach in history["current"]["models"]["a.tflite"]["backends"].values():
        del reach["unjudged"]
    Path("out/history.json").write_text(json.dumps(history))
    assert night(model(now, judged=3))[0] == status


def test_a_merge_agrees_with_its_shards(capsys):
    run = Commands(capsys)
    with_gap = replace(model(path="b.tflite"), gaps=("a sample was not run",))
    night(model(), out="s1")
    assert night(model("unsupported"), out="s1", shard="1/2")[0] == 2
    assert night(model(path="b.tflite"), out="s2", shard="2/2")[0] == 0
    for destination in ((), ("--out", "s1"), ("--out", "new")):
        assert run("report", "s1", "s2", *destination) == 2 and "lost coverage: a.tflite on npu" in run.out
    assert run("report", "s1", "s2", "--accept-lost-coverage") == 2 and "needs --out" in run.err
    assert run("report", "s1", "s2", "--out", "s1", "--accept-lost-coverage") == 0

    assert night(model("unsupported"), out="s1", shard="1/2")[0] == 0
    assert night(with_gap, out="s2", shard="2/2")[0] == 2
    for destination in ((), ("--out", "s1")):
        assert (
            run("report", "s1", "s2", *destination) == 2
            and "b.tflite: incomplete: a sample was not" in run.out
        )


def test_a_loss_that_a_shard_accepts_is_accepted_by_the_merge(capsys):
    night(model())
    assert night(model("unsupported"), accepts=True, out="s1", shard="1/1") == (0, [])
    assert Commands(capsys)("report", "s1", "--out", "out") == 0
    assert night(model("unsupported")) == (0, [])


def test_a_suite_may_accept_every_loss_but_only_with_true_or_false():
    Path("suite.toml").write_text('models = ["."]\naccept_lost_coverage = true\n')
    assert load_suite(Path("suite.toml"), {}).accept_lost_coverage
    Path("suite.toml").write_text('models = ["."]\naccept_lost_coverage = "no"\n')
    with pytest.raises(UsageError, match="accept_lost_coverage must be true or false"):
        load_suite(Path("suite.toml"), {})


def test_accepting_a_loss_does_not_accept_a_gap():
    unrun = replace(model("unsupported"), gaps=("no runtime ran it",))
    assert [night(model()), night(unrun, accepts=True), night(unrun)] == [(0, []), (2, []), (2, [])]


def test_mending_a_wrong_recording_is_no_loss_but_dropping_it_is():
    def with_recording(verdict, *findings):
        recorded = Comparison("expected", "npu:copy", Verdict(verdict), recorded_cases=1)
        return replace(model(verdict), comparisons=(*model().comparisons, recorded), findings=findings)

    wrong = replace(FINDING, lane="expected", lanes=("expected",), repro="")
    assert night(with_recording("mismatch", wrong)) == (1, [])
    assert night(with_recording("rounding")) == (0, [])
    assert night(model()) == (2, [("compared", "not run")])
