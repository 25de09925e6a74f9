"""Findings to which a later release gives other fingerprints."""

from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from difftest.nightly.conclusion import conclude
from difftest.nightly.tracking import Run
from difftest.results import Provenance, Result, Subject
from tests.nightly.nights import Commands, rename_findings, report, statuses, write_backend
from tests.report.samples import FINDING, model
from tests.scripts import add_model


@pytest.fixture
def night(tmp_path):
    """Enters a night with findings, each given as its fingerprints: "ba" is b, which was called a."""
    numbers = count(1)

    def night(*findings):
        number = next(numbers)
        found = (
            replace(FINDING, fingerprint=names[0], earlier_fingerprints=tuple(names[1:]), repro="")
            for names in findings
        )
        checked = replace(model("mismatch", "m"), findings=tuple(found))
        provenance = Provenance((str(number),), {"m": Subject("m", "m")})
        run = Run(Result(1, (checked,)), provenance, f"night {number}", 1.0)
        tracked = conclude(tmp_path, run, None, is_whole=True).result.history.findings
        return sorted(f"{item.finding.fingerprint} {item.status} since {item.first_seen}" for item in tracked)

    return night


def test_a_renamed_finding_persists(night):
    assert night("a") == ["a new since night 1"]
    assert night("ba") == night("ba") == ["b persisting since night 1"]
    assert night("cba", "d") == ["c persisting since night 1", "d new since night 4"]


def test_joined_findings_are_one_with_the_earliest_date(night):
    night("a")
    night("a", "b")
    assert night("ba") == ["b persisting since night 1"]


def test_the_halves_of_a_split_finding_persist_and_are_then_followed_apart(night):
    night("a")
    assert night("a", "ba") == ["a persisting since night 1", "b persisting since night 1"]
    assert night("ba") == ["a unconfirmed since night 1", "b persisting since night 1"]


@pytest.mark.slow
def test_a_renamed_finding_that_only_its_remembered_case_shows_is_not_fixed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run, path = Commands(capsys), add_model(Path("models/add.tflite"))
    np.save("rare.npy", np.full(4, 12345.5, np.float32))
    write_backend("(x == 12345.5).all()")
    assert run.nightly("--data", "rare.npy") == 1
    # The reproducer's model is now right, and no generated case shows the fault in the changed model.
    add_model(path, name="trigger")
    write_backend("(x == 12345.5).all() and b'trigger' in Path(path).read_bytes()")
    rename_findings(monkeypatch, lambda finding: ["0123456789ab"])
    assert (run.nightly(), statuses()) == (1, ["persisting"])
    (checked,) = report()["models"]
    assert checked["findings"][0]["fingerprint"] == "0123456789ab"
    assert "in a saved case" in checked["comparisons"][-1]["reason"]
