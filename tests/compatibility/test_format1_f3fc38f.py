"""What users stored with release f3fc38f still opens whole.

format1-f3fc38f.zip is a project folder as that commit wrote it, less the pages for people to read. It is
never regenerated. Each folder in `checks` is the `--out` of one run, with its `arguments` and its report. The
backends `npu.py` and `dsp.py` have the fault that the file `fault` names, or none.
"""

import json

import pytest

import difftest
from tests.compatibility.projects import command, lost, python, read, unpack

WRONG_ADD = "351ef5510a30"
# Each is named for the check that finds it, except `command`, which is `bounds` on a command backend.
OF_A_BACKEND = (
    *("failure", "loading", "model", "inputs", "stability", "paths", "bounds", "bias", "context", "peer"),
    *("exact", "metadata", "primitive", "aliasing", "move", "command"),
)
# No switch mends these: the fault lies in the files, or for `catalogue` in LiteRT.
LASTING = ("against", "conversion", "recorded", "catalogue")
ALL = (*OF_A_BACKEND, *LASTING, "isolation")
# A script cannot have this fault, since it gets one method at a time. So the reference is given it.
FORGETFUL = """
from difftest_interpreters.reference.owner import Owner

def run(self, inputs, subgraph=0, plain=Owner.run):
    if subgraph:
        self._interpreter.reset()
    return plain(self, inputs, subgraph)

Owner.run = run
"""


def slow_except(quick, names):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture
def project(tmp_path):
    return unpack("format1-f3fc38f.zip", tmp_path)


@pytest.fixture
def switch(project, monkeypatch):
    """Gives the backends a fault, or none for ""."""
    monkeypatch.setenv("PYTHONPATH", str(project / "startup"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (project / "startup").mkdir()

    def to(fault):
        (project / "fault").write_text("bounds" if fault == "command" else fault)
        (project / "startup/sitecustomize.py").write_text(FORGETFUL if fault == "isolation" else "")

    return to


def reproducers(project, name):
    folders = [file.parent for file in project.glob(f"checks/{name}/*/finding.json")]
    assert folders
    return folders


def test_every_report_keeps_every_field(project):
    files = sorted(project.rglob("report.json"))
    assert {file.parent.name for file in files} == {*ALL, "nightly", "hunt"}
    for stored in map(read, files):
        assert lost(stored, json.loads(json.dumps(difftest.Result.from_json(stored).to_json()))) == []


@pytest.mark.slow
def test_a_report_is_rendered(project):
    assert command(project, "report", "nightly/report.json", "--html", "page.html").returncode == 1
    assert WRONG_ADD in (project / "page.html").read_text()


@pytest.mark.parametrize("name", slow_except(["move"], OF_A_BACKEND))
def test_a_reproducer_fails_until_its_fault_is_mended(project, switch, name):
    for status, fault in ((1, name), (0, "")):
        switch(fault)
        for folder in reproducers(project, name):
            assert command(project, "replay", folder).returncode == status
            if fault or name != "context":  # as stored, that script fails on a correct backend too
                assert python(project, folder / "repro.py").returncode == status


@pytest.mark.slow
def test_a_reproducer_of_two_methods_replays(project, switch):
    (folder,) = reproducers(project, "isolation")
    for status, fault in ((1, "isolation"), (0, "")):
        switch(fault)
        assert command(project, "replay", folder).returncode == status


@pytest.mark.parametrize("name", slow_except(["conversion"], LASTING))
def test_a_lasting_fault_replays(project, name):
    (folder,) = reproducers(project, name)
    done = command(project, "replay", folder)
    assert done.returncode == 1 and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", slow_except(["bounds"], ALL))
def test_stored_fingerprints_satisfy_known(project, switch, name):
    switch(name)
    (stored,) = read(project / f"checks/{name}/report.json")["models"]
    arguments = (project / f"checks/{name}/arguments").read_text().split()
    arguments += [f"--known={finding['fingerprint']}=stored" for finding in stored["findings"]]
    done = command(project, *arguments, "--out", "out", "--json", "now.json")
    (model,) = read(project / "now.json")["models"]
    assert {finding["known"] for finding in model["findings"]} == {"stored"}
    assert done.returncode == 0, done.stdout


def test_a_recording_and_a_remembered_case_are_run(project):
    result = difftest.check(
        project / "cos.tflite",
        backends=["reference", project / "npu.py"],
        paths=["copy"],
        data=[project / "recording.npz"],
        cases=0,
        out=project / "nightly",
    )
    comparisons = result.models[0].comparisons
    assert result.passed
    assert {item.recorded_cases for item in comparisons} == {3}
    assert {item.remembered_cases for item in comparisons if item.baseline != "expected"} == {1}
    assert {item.verdict for item in comparisons if item.baseline == "expected"} == {"identical"}


@pytest.mark.slow
def test_a_suite_goes_on_with_its_history(project, switch):
    before = read(project / "nightly/report.json")["history"]
    ledger = read(project / "nightly/history.json")["current"]
    switch("bounds")
    assert command(project, "nightly", "--suite", "suite.toml", "--out", "nightly").returncode == 1
    history = read(project / "nightly/report.json")["history"]
    (tracked,) = history["findings"]
    assert (tracked["status"], tracked["finding"]["fingerprint"]) == ("persisting", WRONG_ADD)
    for field in ("first_seen", "last_good"):
        assert tracked[field] == before["findings"][0][field] != ""
    assert lost(before["runs"], history["runs"]) == []
    assert lost(ledger, read(project / "nightly/history.json")["earlier"]) == []

    switch("")
    assert command(project, "nightly", "--suite", "suite.toml", "--out", "nightly").returncode == 0
    (tracked,) = read(project / "nightly/report.json")["history"]["findings"]
    assert tracked["status"] == "fixed"


@pytest.mark.slow
def test_a_hunt_goes_on_from_its_state(project, switch):
    before = read(project / "hunt/hunt.json")
    switch("bounds")
    arguments = ("--backend", "npu.py", "--ops", "NEG", "--time", "0.1", "--jobs", "1", "--out", "hunt")
    assert command(project, "hunt", *arguments).returncode == 1
    after = read(project / "hunt/hunt.json")
    assert after["models"] > before["models"]
    grown = ("/models", "/seconds", "/grounds/npu/formats/", "/grounds/npu/verdicts/")
    assert [place for place in lost(before, after) if not place.startswith(grown)] == []
