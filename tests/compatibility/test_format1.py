"""What users stored with the first release still opens whole.

format1.zip is a project folder as commit c47e1a4 wrote it. It is never regenerated: a format that changes
gets a migration, and a sample of its own beside this one. Its backend `npu.py` has the fault that the file
`fault` names, or none.
"""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import difftest

WRITTEN_IN, WRITTEN_BY = "/srv/project", "/srv/python"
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
    with zipfile.ZipFile(Path(__file__).with_name("format1.zip")) as archive:
        archive.extractall(tmp_path)
    for file in (*tmp_path.rglob("*.json"), *tmp_path.rglob("*.py")):
        file.write_text(
            file.read_text().replace(WRITTEN_IN, str(tmp_path)).replace(WRITTEN_BY, sys.executable)
        )
    return tmp_path


def python(project, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=project, capture_output=True, text=True)


def command(project, *arguments):
    return python(project, "-m", "difftest", *arguments)


def read(path):
    return json.loads(path.read_text())


def lost(old, new, place=""):
    """The places of `old` whose values `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [item for key in old for item in lost(old[key], new.get(key, ...), f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        return [item for at, value in enumerate(old) for item in lost(value, new[at], f"{place}/{at}")]
    return [] if old == new else [place]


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


def test_a_reproducer_of_two_models_on_the_reference_still_runs(project):
    (folder,) = project.glob("reproducers/*-f1d51c*")
    assert command(project, "replay", folder).returncode == 1
    assert "exact 9.5, got 5.5" in python(project, folder / "repro.py").stderr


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
