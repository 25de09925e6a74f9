"""What users stored with the first release still opens whole.

format1.zip is a project folder as commit c47e1a4 wrote it. It is never regenerated: a format that changes
gets a migration, and a sample of its own beside this one. Its backend `npu.py` has the fault that the file
`fault` names, or none.
"""

import json

import pytest

import difftest
from difftest.reproducer.replay import replay
from tests.compatibility.projects import command, lost, python, read, unpack

WRONG_ADD = "351ef5510a30"
# By the start of its fingerprint: the fault that each reproducer shows.
REPRODUCERS = {
    "1c5d9d": "paths",
    "a4fe15": "stability",
    "966dfe": "inputs",
    "24a138": "error",
    "7607f1": "bounds",
}


@pytest.fixture
def project(tmp_path):
    return unpack("format1.zip", tmp_path)


def test_a_report_keeps_every_field(project):
    stored = read(project / "nightly/report.json")
    assert lost(stored, json.loads(json.dumps(difftest.Result.from_json(stored).to_json()))) == []
    assert command(project, "report", "nightly/report.json", "--html", "page.html").returncode == 1
    assert WRONG_ADD in (project / "page.html").read_text()


@pytest.mark.parametrize(("start", "fault"), REPRODUCERS.items())
def test_a_reproducer_fails_until_its_fault_is_mended(project, start, fault):
    (folder,) = project.glob(f"reproducers/*-{start}*")
    for status, switch in ((1, fault), (0, "")):
        (project / "fault").write_text(switch)
        assert command(project, "replay", folder).returncode == status
        assert python(project, folder / "repro.py").returncode == status


def test_a_reproducer_of_two_models_on_the_reference_still_replays(project):
    (folder,) = project.glob("reproducers/*-f1d51c*")
    evidence = replay(folder).now.evidence
    assert (evidence.exact, evidence.actual) == (9.5, 5.5)
    assert command(project, "replay", folder).returncode == 1


@pytest.mark.parametrize(("start", "fault"), REPRODUCERS.items())
def test_fingerprints_stay(project, start, fault):
    (folder,) = project.glob(f"reproducers/*-{start}*")
    finding = read(folder / "finding.json")["finding"]
    (project / "fault").write_text(fault)
    backends = ["reference", project / "device.toml"] if fault == "bounds" else [project / "npu.py"]
    known = {finding["fingerprint"]: "stored"}
    result = difftest.check(
        project / "add.tflite", backends=backends, cases=2, known=known, out=project / "out"
    )
    assert [item.known for item in result.models[0].findings] == ["stored"]
    assert result.passed


def test_a_recording_and_a_remembered_case_are_run(project):
    result = difftest.check(
        project / "add.tflite",
        backends=["reference", "litert"],
        data=[project / "recording.npz"],
        cases=0,
        out=project / "nightly",
    )
    comparisons = result.models[0].comparisons
    assert result.passed
    assert {item.recorded_cases for item in comparisons} == {3}
    assert {item.remembered_cases for item in comparisons if item.baseline != "expected"} == {1}
    assert {item.verdict for item in comparisons if item.baseline == "expected"} == {"identical"}


def test_a_suite_goes_on_with_its_history(project):
    before = read(project / "nightly/report.json")["history"]
    ledger = read(project / "nightly/history.json")["current"]
    (project / "fault").write_text("bounds")
    assert command(project, "nightly", "--suite", "suite.toml", "--out", "nightly").returncode == 1
    report = read(project / "nightly/report.json")
    (tracked,) = report["history"]["findings"]
    assert (tracked["status"], tracked["finding"]["fingerprint"]) == ("persisting", WRONG_ADD)
    for field in ("first_seen", "last_good"):
        assert tracked[field] == before["findings"][0][field] != ""
    assert lost(before["runs"], report["history"]["runs"]) == []
    assert lost(ledger, read(project / "nightly/history.json")["earlier"]) == []
    (subject,) = report["history"]["provenance"]["subjects"].values()
    assert lost(before["provenance"]["subjects"]["add.tflite"], subject) == []

    (project / "fault").write_text("")
    assert command(project, "nightly", "--suite", "suite.toml", "--out", "nightly").returncode == 0
    assert [item["status"] for item in read(project / "nightly/report.json")["history"]["findings"]] == [
        "fixed"
    ]


def test_a_hunt_goes_on_from_its_state(project):
    before = read(project / "hunt/hunt.json")
    (project / "fault").write_text("bounds")
    arguments = ("--backend", "npu.py", "--ops", "NEG", "--time", "0.1", "--jobs", "1", "--out", "hunt")
    assert command(project, "hunt", *arguments).returncode == 1
    after = read(project / "hunt/hunt.json")
    assert after["models"] > before["models"]
    grown = ("/models", "/seconds", "/grounds/npu/formats/", "/grounds/npu/verdicts/")
    assert [place for place in lost(before, after) if not place.startswith(grown)] == []
