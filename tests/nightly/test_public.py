"""`--public`: what may be published, and what may not."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from difftest.nightly.conclusion import conclude
from difftest.nightly.tracking import Run
from difftest.report import json_report
from difftest.report.redaction import public_result
from difftest.results import CheckStatus, MethodCheck, Provenance, Result, Subject
from tests.nightly.nights import Commands, report, statuses, write_backend
from tests.report import samples
from tests.scripts import add_model, write_script

PUBLIC_FILES = {"history.json", "index.html", "junit.xml", "published.json", "report.json", "summary.md"}
SAMPLE = "48271.5"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


def files(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


def text_of(folder):
    return "".join(Path(folder, name).read_text(errors="replace") for name in files(folder))


def test_a_sample_is_in_no_public_file_or_log_unless_the_suite_asks(run):
    add_model(Path("models/add.tflite"))
    np.save("sample.npy", np.full(4, float(SAMPLE), np.float32))
    write_backend(f"(x == {SAMPLE}).all()")
    suite = 'models = ["."]\nbackends = ["mine.py"]\ndata = ["sample.npy"]\ncases = 1\njobs = 1\n'
    Path("suite.toml").write_text(suite + "publish_data = true\n")
    command = ("nightly", "--suite", "suite.toml", "--out", "out", "--public", "site")
    assert run(*command) == 1 and SAMPLE in run.out and SAMPLE in Path("site/index.html").read_text()
    folder = Path(report("site")["models"][0]["findings"][0]["repro"])
    assert folder.parent.name == "site" and {"model.tflite", "inputs.npz"} <= files(folder)
    assert f'href="./{folder.name}/repro.py"' in Path("site/index.html").read_text()
    assert list(Path("site").glob("remembered/*/*.npz"))

    Path("site/CNAME").write_text("the user's own")
    Path("suite.toml").write_text(suite)
    assert run(*command) == 1 and statuses("site") == ["persisting"]
    assert [model["path"] for model in report()["models"]] == ["./models/add.tflite"]
    assert {path.name for path in Path("site").iterdir()} == {*PUBLIC_FILES, "CNAME"}
    assert SAMPLE in Path("out/history.json").read_text()
    log = run.out + run.err
    assert run("report", "out", "--out", "merged", "--public", "merged-site") == 1
    assert files("merged-site") == PUBLIC_FILES
    # The sample, and the right and the wrong sum of it and the first weight.
    for value in (SAMPLE, "48272.75", "49272.75"):
        assert value in text_of("out")
        assert value not in text_of("site") + text_of("merged-site") + log + run.out + run.err


def test_no_value_or_message_is_left_and_the_outcome_is_the_same():
    secret, night = "SECRET", samples.nightly()
    finding = replace(
        samples.FINDING,
        **dict.fromkeys(("summary", "log", "recorded_case", "repro"), secret),
        inputs=(secret,),
        recorded_evidence=samples.FINDING.evidence,
    )
    checks = (MethodCheck("move", CheckStatus.FAILED, secret),)
    models = [
        replace(
            model,
            reason=secret,
            warnings=(secret,),
            findings=tuple(replace(finding, known=item.known) for item in model.findings),
            comparisons=tuple(
                replace(item, reason=secret, case=secret, notes=(secret,)) for item in model.comparisons
            ),
            lanes=tuple(
                replace(lane, reason=secret, notes=(secret,), method_checks=checks) for lane in model.lanes
            ),
        )
        for model in night.models
    ]
    subjects = {"a": Subject("a", secret, backend_options={"npu": {"password": secret}})}
    history = replace(
        night.history,
        findings=tuple(replace(item, finding=finding, note=secret) for item in night.history.findings),
        provenance=Provenance(("1",), subjects),
    )
    statuses = set()
    for model in (*models, replace(models[0], gaps=(secret,))):
        result = replace(night, models=(model,), history=history)
        text = json_report.render(public_result(result))
        for private in (secret, "0.87311965", "4912.596", "4913.5", "c5 84", "10000000000", "5000000.0"):
            assert private not in text
        statuses.add(result.exit_status)
        assert Result.from_json(json.loads(text)).exit_status == result.exit_status
    assert statuses == {0, 1, 2}


def test_sharing_does_not_reach_the_findings_of_a_model_that_has_left_the_suite(run):
    for number, name in enumerate(("private", "shared")):
        Path("out", name).mkdir(parents=True)
        Path("out", name, "finding.json").touch()
        finding = replace(samples.FINDING, repro=f"out/{name}", log=f"the {name} log")
        result = samples.run(replace(samples.model("mismatch", name), findings=(finding,)))
        provenance = Provenance((name,), {name: Subject(name, name, publishes_data=name == "shared")})
        conclude(Path("out"), Run(result, provenance, str(number), 1.0), None, True, Path("site"))
    assert statuses("site") == ["new", "unconfirmed"]
    assert "the shared log" in text_of("site") and "the private log" not in text_of("site")
    assert Path("site/shared").is_dir() and not Path("site/private").exists()

    listing = {"format": 1, "files": ["../out/history.json", str(Path("out/report.json").absolute())]}
    Path("site/published.json").write_text(json.dumps(listing))
    conclude(Path("out"), Run(result, provenance, "2", 1.0), None, False, Path("site"))
    assert {"history.json", "report.json"} <= files("out")


@pytest.mark.slow
def test_a_hunt_goes_on_from_the_public_folder_and_its_script_stays_private(run):
    script = """
    FORMATS = ("tflite",)  # a secret of the script

    def load(path):
        run = litert(path)
        return lambda inputs: [y + np.float32(1) if y.dtype == "f4" else y for y in run(inputs)]
    """
    write_script(Path(), "npu", script)
    Path("suite.toml").write_text(
        'seed = 1\njobs = 1\n[hunt]\ntime = 0.01\nbackends = ["npu.py"]\nops = ["NEG"]\ncases = 2\n'
    )
    command = ("nightly", "--suite", "suite.toml", "--out", "out", "--public", "site")
    assert run(*command) == 1 and statuses() == ["new"]
    assert "a secret" in text_of("out") and "a secret" not in text_of("site")
    shutil.rmtree("out")
    shutil.copytree("site", "out")
    assert run(*command) == 1 and statuses() == ["persisting"] and report()["hunt"]["models"] > 1


@pytest.mark.parametrize(
    ("public", "problem"),
    [
        ("out", "must not hold --out"),
        (".", "must not hold --out"),
        ("mine", "did not write"),
        ("", "a folder"),
    ],
)
def test_a_folder_that_cannot_be_public_is_refused_before_the_run(run, public, problem):
    Path("mine").mkdir()
    Path("mine/index.html").write_text("the user's own")
    assert run.nightly("--public", public) == 2 and problem in run.err and not Path("out").exists()
    assert run("report", "out", "--public", "site") == 2 and "needs --out" in run.err
