"""Findings from one night to the next."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest

from tests.nightly.nights import Commands, report, statuses, write_backend
from tests.scripts import add_model


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    add_model(tmp_path / "models/add.tflite")
    write_backend()
    return Commands(capsys)


@pytest.fixture
def faulty(run):
    write_backend("True")
    assert run.nightly() == 1
    return report()["models"][0]["findings"][0]


def test_a_finding_is_absent_new_persisting_fixed_and_new_again_in_a_folder_that_moves(run):
    assert (run.nightly(), statuses()) == (0, []) and run.out.endswith("\n[TEST PASSED]\n")
    assert all(Path("out", name).stat().st_size for name in ("index.html", "summary.md", "junit.xml"))
    write_backend("True")
    assert (run.nightly(), statuses()) == (
        1,
        ["new"],
    ) and "\nnew: models/add.tflite: path-mismatch" in run.out
    history = report()["history"]
    [new], [finding] = history["findings"], report()["models"][0]["findings"]
    assert (new["last_good"], finding["status"]) == (history["runs"][0]["started"], "new")
    assert [change["subject"] for change in new["changes"]] == ["mine"]
    assert [change["after"] for change in history["changed_verdicts"]] == ["mismatch"]

    assert (run.nightly("--known", finding["fingerprint"]), statuses()) == (0, ["persisting"])
    assert report()["history"]["findings"][0]["first_seen"] == new["first_seen"]

    os.rename("out", "moved")
    write_backend()
    assert (run.nightly("--keep-runs", 1, out="moved"), statuses("moved")) == (0, ["fixed"])
    reproducer = Path(report("moved")["history"]["findings"][0]["finding"]["repro"])
    assert reproducer.parent.name == "moved" and reproducer.is_dir()

    shutil.copytree(reproducer, "moved/kept-by-the-user")
    assert (run.nightly("--keep-runs", 1, out="moved"), statuses("moved")) == (0, [])
    assert len(report("moved")["history"]["runs"]) == 1 and Path("moved/kept-by-the-user").is_dir()
    assert not reproducer.exists() and not list(Path("moved").glob("remembered/*"))

    write_backend("True")
    assert (run.nightly(out="moved"), statuses("moved")) == (1, ["new"])


@pytest.mark.slow
def test_what_was_not_rerun_is_never_fixed(run, faulty):
    def note():
        assert statuses() == ["unconfirmed"]
        return report()["history"]["findings"][0]["note"]

    write_backend(name="other")
    assert run.nightly(backend="other.py") == 2 and "lost coverage: models/add.tflite on mine" in run.out
    assert run.nightly("--accept-lost-coverage", backend="other.py") == 0
    assert "mine:no-copy was not part" in note()
    write_backend(prelude="raise NotImplementedError('no')")
    assert run.nightly("--accept-lost-coverage") == 0 and "refused the model" in note()
    write_backend()
    assert run.nightly(model="gone.tflite") == 2 and "model was not part" in note()
    shutil.rmtree("out/remembered")
    assert run.nightly() == 0 and "remembered case is gone" in note()
    shutil.rmtree(faulty["repro"])
    assert run.nightly() == 0 and "not a reproducer" in note()


def test_a_finding_is_followed_to_another_checkout_and_working_folder(run, faulty, monkeypatch):
    Path("elsewhere").mkdir()
    for name in ("models", "out", "mine.py"):
        os.rename(name, f"elsewhere/{name}")
    monkeypatch.chdir("elsewhere")
    assert (run.nightly(), statuses()) == (1, ["persisting"])
    write_backend()
    monkeypatch.chdir("models")
    assert run.nightly(model="add.tflite", out="../out", backend="../mine.py") == 0
    assert statuses("../out") == ["fixed"]


def test_a_saved_case_that_still_fails_fails_the_run_although_the_model_has_changed(run):
    add_model(Path("models/add.tflite"), name="trigger")
    write_backend("b'trigger' in Path(path).read_bytes()")
    assert run.nightly() == 1
    [first] = report()["models"][0]["findings"]
    add_model(Path("models/add.tflite"))
    assert (run.nightly(), statuses()) == (1, ["persisting"])
    [model] = report()["models"]
    assert (model["verdict"], model["findings"][0]["repro"]) == ("mismatch", first["repro"])
    assert "in a saved case" in model["comparisons"][-1]["reason"]
    assert [change["subject"] for change in report()["history"]["changed_models"]] == ["models/add.tflite"]
    write_backend()
    assert (run.nightly(), statuses()) == (0, ["fixed"])


@pytest.mark.parametrize("content", ['{"format": 1, "curr', '{"format": 2}', '{"format": 1}', "[]", ""])
def test_an_unreadable_history_is_named_and_kept(run, content):
    Path("out").mkdir()
    Path("out/history.json").write_text(content)
    assert run.nightly() == 2 and "out/history.json: the history cannot be read" in run.err
    assert Path("out/history.json").read_text() == content and not Path("out/report.json").exists()


def test_a_full_disk_leaves_the_history_whole_and_the_run_to_resume(run, monkeypatch):
    assert run.nightly() == 0
    before, replace = Path("out/history.json").read_bytes(), Path.replace

    def fail(self, target):
        if Path(target).name == "history.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        assert run.nightly() == 2 and "history.json: cannot be written: no space left" in run.err
    assert Path("out/history.json").read_bytes() == before and "[TEST PASSED]" not in run.out
    assert run.nightly() == 0 and "1 saved result" in run.err and len(report()["history"]["runs"]) == 2


def test_a_history_cannot_point_outside_its_folder(run, faulty):
    history = json.loads(Path("out/history.json").read_text())
    history["current"]["findings"][0]["case"]["reproducer"] = "../models"
    Path("out/history.json").write_text(json.dumps(history))
    assert run.nightly() == 2 and "no plain name" in run.err


@pytest.mark.parametrize(
    "flags",
    [("--shard", "0/2"), ("--shard", "3/2"), ("--shard", "x"), ("--keep-runs", 0), ("--suite", "a.toml")],
)
def test_bad_flags_are_named(run, flags):
    assert run.nightly(*flags) == 2 and flags[0][2:] in run.err and not Path("out").exists()
