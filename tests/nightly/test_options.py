"""Changes of options from night to night, and the reasons for lost coverage, in every report."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from difftest.nightly.news import news_lines
from tests.nightly.nights import enter_night, report
from tests.report.samples import FINDING, model, with_reference_paths

HEALTHY = model("rounding", "a.tflite")
BROKEN = replace(model("mismatch", "a.tflite"), findings=(replace(FINDING, repro=""),))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listed(changes):
    return [(item.subject, item.before, item.after) for item in changes]


def published():
    return "".join(path.read_text() for path in Path("site").iterdir())


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ({"values": "extreme"}, ("--values", "ordinary", "extreme")),
        ({"no_judge": True}, ("--no-judge", "off", "on")),
        ({"cases": 0}, ("--cases", "", "0")),
        ({"shapes": {"x": (1, 3)}}, ("--shape x", "", "1x3")),
        ({"data": ["samples/a.npy"]}, ("--data", "", "samples/a.npy")),
        ({"backend_options": {"npu.threads": 4}}, ("--backend-option npu.threads", "", "4")),
    ],
)
def test_a_change_is_listed_once_and_stays_with_the_finding(options, change):
    enter_night(HEALTHY)
    history = enter_night(BROKEN, **options).history
    assert listed(history.changed_options) == listed(history.findings[0].changes) == [change]
    assert f"changed option: {change[0]} {change[1] or 'none'} -> {change[2]}, for a.tflite" in news_lines(
        history
    )
    assert f"Changed options:\n\n- `{change[0]}`" in Path("out/summary.md").read_text()
    history = enter_night(BROKEN, **options).history
    assert not history.changed_options and listed(history.findings[0].changes) == [change]


def test_known_and_strict_are_changes_but_cause_no_finding():
    enter_night(HEALTHY)
    history = enter_night(BROKEN, strict=True, known={"0123456789ab": "why"}).history
    assert listed(history.changed_options) == [("--known 0123456789ab", "", "on"), ("--strict", "off", "on")]
    assert "with the same versions, options and model" in Path("out/index.html").read_text()


def test_a_moved_checkout_and_the_options_of_the_run_are_no_change(monkeypatch):
    enter_night(HEALTHY, data=["samples"], against="source.onnx", timeout=60, seed=1)
    shutil.copytree("out", "elsewhere/out")
    monkeypatch.chdir("elsewhere")
    history = enter_night(HEALTHY, data=["samples"], against="source.onnx", jobs=3, seed=2).history
    assert len(history.runs) == 2 and not history.changed_options


def test_a_history_without_options_shows_no_change_and_does_not_claim_the_same():
    enter_night(HEALTHY)
    path = Path("out/history.json")
    stored = json.loads(
        path.read_text(), object_hook=lambda item: {key: item[key] for key in item if key != "options"}
    )
    path.write_text(json.dumps(stored))
    history = enter_night(BROKEN, values="extreme").history
    assert not history.changed_options and not history.findings[0].changes
    assert "Not all of its options are on record" in Path("out/index.html").read_text()
    assert "not all of its options are on record" in "".join(news_lines(history))


@pytest.mark.parametrize("shares_data", [False, True])
def test_paths_and_passwords_are_in_no_public_file(shares_data):
    def options(word):
        return {"backend_options": {"npu.password": word}, "data": [word], "shares_data": shares_data}

    enter_night(HEALTHY, **options("hunter1"))
    enter_night(BROKEN, **options("hunter2"), values="extreme")
    assert "hunter1 → hunter2" in Path("out/summary.md").read_text()
    assert "hunter" not in published() and "ordinary → extreme" in published()
    assert "`--data`: `a private value → another`" in published()

    shutil.copy("site/history.json", "out")
    history = enter_night(BROKEN, **options("hunter2")).history
    assert listed(history.changed_options) == [("--values", "extreme", "ordinary")]
    assert not history.findings[0].changes and not history.findings[0].options_compared


def test_the_reason_for_a_loss_is_in_the_full_reports_but_not_in_the_public_ones():
    paths = ("a.tflite", "b.tflite")
    enter_night(*(model("rounding", path) for path in paths))
    history = enter_night(*(with_reference_paths(model("unsupported", path)) for path in paths)).history
    assert news_lines(history)[:2] == [
        "lost coverage: a.tflite and 1 more on npu rounding -> unsupported",
        "  why it is unsupported",
    ]
    assert "`rounding → unsupported` `why it is unsupported`" in Path("out/summary.md").read_text()
    assert report("site")["history"]["runs"][-1]["lost"] == {"npu": 2}
    assert "why it is" not in published()
