"""With `--baseline`, a run fails only for what the baseline lacks."""

import json
from pathlib import Path

import pytest

import difftest
from difftest.cli.main import main
from difftest.report import markdown
from difftest.report.answer import model_lines
from difftest.reproducer.replay import replay
from tests.judge.graphs import chain
from tests.pytest_plugin.test_plugin import run_pytest


def wrong(operator, change="value + 1"):
    changed = f"({change}).astype(value.dtype) if at == {operator!r} else value"
    return f"y = [{changed} for value, at in zip(y, made_by)]\n"


@pytest.fixture
def builds(tampering, tmp_path):
    """Writes two builds of one script, each as npu.py in a folder of its own."""

    def write(old, new):
        for name in ("old", "new"):
            (tmp_path / name).mkdir(exist_ok=True)
        return tampering(old, name="old/npu"), tampering(new, name="new/npu")

    return write


def check(tmp_path, old, new, *operators):
    path = chain(*operators).save(tmp_path / "net.tflite")
    return difftest.check(path, backends=[new], baseline=old, cases=8, seed=1, out=tmp_path / "out")


def standings(result):
    return {(at.operator.name, at.novelty) for model in result.models for at in model.findings if at.operator}


def test_only_the_new_defect_fails_and_the_others_are_listed_apart(tmp_path, builds):
    old, new = builds(wrong("TANH") + wrong("ABS"), wrong("TANH") + wrong("LOGISTIC"))
    result = check(tmp_path, old, new, "TANH", "LOGISTIC", "ABS")
    assert result.exit_status == 1
    assert standings(result) == {("LOGISTIC", "new"), ("TANH", "shared"), ("ABS", "mended")}
    (failing,) = [item for item in result.models[0].findings if not item.known]
    assert failing.lanes == ("npu:copy",) and replay(Path(failing.repro), old).now is None
    text = "\n".join(model_lines(result.models[0]))
    assert "shared with the baseline: npu:copy is wrong at operator 0, TANH" in text
    assert "mended since the baseline: old/npu:copy is wrong at operator 2, ABS" in text
    page = markdown.render(result)
    assert page.index("LOGISTIC") < page.index("## Shared with") < page.index("## Mended since")
    assert standings(difftest.Result.from_json(result.to_json())) == standings(result)


def test_a_shared_defect_alone_passes(tmp_path, builds):
    result = check(tmp_path, *builds(wrong("TANH"), wrong("TANH")), "TANH", "ABS")
    assert result.passed and standings(result) == {("TANH", "shared")}


@pytest.mark.parametrize(
    "change", ["np.where(np.abs(value) > 0.5, value + 0.5, value)", "np.where(value > 0.5, value + 9, value)"]
)
def test_an_old_defect_hides_no_new_or_far_worse_one_in_the_same_operator(tmp_path, builds, change):
    old, new = builds(wrong("TANH", "np.where(value > 0.5, value + 0.5, value)"), wrong("TANH", change))
    result = check(tmp_path, old, new, "TANH")
    (failing,) = [item for item in result.models[0].findings if not item.known]
    assert result.exit_status == 1 and failing.novelty == "new" and replay(Path(failing.repro)).now


@pytest.mark.parametrize(("before", "status"), [("os.abort()", 0), ("pass", 1)])
def test_a_crash_is_new_unless_the_baseline_crashes_too(tmp_path, builds, before, status):
    assert check(tmp_path, *builds(before, "os.abort()"), "TANH").exit_status == status


def test_a_baseline_needs_another_runtime(tmp_path, builds):
    old, _ = builds("", "")
    with pytest.raises(difftest.UsageError, match="needs another to compare with it"):
        check(tmp_path, old, old, "TANH")


@pytest.mark.slow
def test_a_hunt_fails_for_the_new_defect_alone_and_passes_once_that_is_mended(tmp_path, builds):
    def hunt(new):
        old, new = builds(wrong("TANH"), new)
        flags = [
            "--backend",
            new,
            "--baseline",
            old,
            "--ops",
            "TANH,ABS",
            "--dtypes",
            "float32",
            "--seed",
            "1",
        ]
        flags += ["--formats", "tflite", "--time", "0.001", "--jobs", "1", "--out", str(tmp_path / "out")]
        statuses = [main(["hunt", *flags]) for _ in range(2)]  # each tries one operator
        report = json.loads((tmp_path / "out/report.json").read_text())
        return statuses[-1], standings(difftest.Result.from_json(report))

    assert hunt(wrong("TANH") + wrong("ABS")) == (1, {("TANH", "shared"), ("ABS", "new")})
    assert hunt(wrong("TANH")) == (0, {("TANH", "shared")})


@pytest.mark.slow
def test_pytest_and_suites_take_a_baseline(tmp_path, builds):
    builds(wrong("TANH"), wrong("TANH") + wrong("ABS"))
    for name in ("TANH", "ABS"):
        chain(name).save(tmp_path / f"{name}.tflite")
    flags = ("--difftest-model=.", "--difftest-backend=new/npu.py", "--difftest-baseline=old/npu.py")
    run = run_pytest(tmp_path, *flags, "--difftest-cases=2")
    assert run.tests == {"ABS.tflite[npu]": "failure", "TANH.tflite[npu]": "xfail"}
    suite = tmp_path / "suite.toml"
    for model, status in (("TANH", 0), ("ABS", 1)):
        suite.write_text(
            f'models = ["{model}.tflite"]\nbackends = "new/npu.py"\nbaseline = "old/npu.py"\ncases = 2'
        )
        assert main(["nightly", "--suite", str(suite), "--out", str(tmp_path / model)]) == status
