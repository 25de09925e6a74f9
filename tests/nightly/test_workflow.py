"""Runs the workflow's own shell steps, with a folder as the remote. actionlint checks the rest in .ci/run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.nightly.nights import statuses, write_backend
from tests.scripts import add_model

yaml = pytest.importorskip("yaml")

ROOT = Path(__file__).parents[2]
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
STEPS = {step["name"]: step for job in WORKFLOW["jobs"].values() for step in job["steps"] if "name" in step}
OUT, PUBLIC, BRANCH = (WORKFLOW["env"][name] for name in ("OUT", "PUBLIC", "BRANCH"))


class Runner:
    """A fresh machine with a checkout."""

    def __init__(self, folder, remote):
        self.checkout, self._temp = folder / "checkout", folder / "temp"
        self._temp.mkdir(parents=True)
        git("init", "-q", self.checkout)
        git("-C", self.checkout, "remote", "add", "origin", remote)
        shutil.copy(ROOT / ".gitignore", self.checkout)
        (self._temp / "output").touch()

    def step(self, name, **more):
        environment = os.environ | WORKFLOW["env"] | {"ACCEPT": "", "RUNNER_TEMP": str(self._temp)}
        environment["GITHUB_STEP_SUMMARY"] = str(self._temp / "summary")
        environment["GITHUB_OUTPUT"] = str(self._temp / "output")
        environment["PATH"] = os.pathsep.join((os.path.dirname(sys.executable), environment["PATH"]))
        command = ["bash", "-e", "-c", STEPS[name]["run"]]
        return subprocess.run(command, cwd=self.checkout, env=environment | more).returncode

    def check(self):
        """Returns the check's exit status, and the job summary."""
        assert self.step("Fetch the history") == 0
        status = self.step("Check the models")
        assert self.step("Write the job summary", CHECK="failure" if status else "success") == 0
        return status, (self._temp / "summary").read_text()

    def push(self):
        return self.step("Push the history", RESTORED=(self._temp / "output").read_text().strip()[7:])


def git(*arguments):
    return subprocess.run(["git", *map(str, arguments)], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def remote(tmp_path):
    git("init", "-q", "--bare", tmp_path / "remote")
    return tmp_path / "remote"


def pushed(remote):
    return git("-C", remote, "ls-tree", "-r", "--name-only", BRANCH).split()


@pytest.mark.slow
def test_our_suite_passes_with_its_known_defect_and_leaves_a_page_and_a_summary(tmp_path, remote):
    runner = Runner(tmp_path, remote)
    shutil.copytree(ROOT / "models/defects", runner.checkout / "models/defects")
    shutil.copy(ROOT / "models/running_mlp.pte", runner.checkout / "models")
    suite = "seed = 1\njobs = 1\n" + (ROOT / "models/nightly.toml").read_text().replace("= 200", "= 5")
    (runner.checkout / "models/nightly.toml").write_text(suite)
    status, summary = runner.check()
    public = runner.checkout / PUBLIC
    assert status == 0
    assert summary == (public / "summary.md").read_text()
    assert "xnnpack_cos" in (public / "index.html").read_text()
    assert runner.push() == 0 and any(name.endswith("/repro.py") for name in pushed(remote))


@pytest.mark.slow
def test_a_finding_persists_on_a_fresh_machine_although_no_data_was_pushed(tmp_path, remote, monkeypatch):
    for night, status in (("first", "new"), ("second", "persisting")):
        runner = Runner(tmp_path / night, remote)
        monkeypatch.chdir(add_model(runner.checkout / "models/add.tflite").parent)
        write_backend("True")
        Path("nightly.toml").write_text('models = ["."]\nbackends = ["mine.py"]\ncases = 2\njobs = 1\n')
        assert runner.check()[0] == 1 and statuses(runner.checkout / PUBLIC) == [status]
        assert runner.push() == 0 and not any("/" in name for name in pushed(remote))


def test_a_run_that_breaks_off_keeps_the_history_and_does_not_show_the_last_report(tmp_path, remote):
    first, second = Runner(tmp_path / "first", remote), Runner(tmp_path / "second", remote)
    (first.checkout / PUBLIC).mkdir(parents=True)
    for name in ("summary.md", "index.html", "history.json"):
        (first.checkout / PUBLIC / name).write_text(json.dumps("all was well"))
    assert first.push() == 0
    status, summary = second.check()  # there is no suite
    assert status == 2
    assert "did not finish" in summary and not (second.checkout / PUBLIC / "index.html").exists()
    assert (second.checkout / OUT / "history.json").exists()
    assert second.push() == 0 and pushed(remote) == ["history.json"]
    assert first.push() != 0 and pushed(remote) == ["history.json"]


def test_a_remote_that_cannot_be_read_is_no_empty_history(tmp_path):
    assert Runner(tmp_path, tmp_path / "gone").step("Fetch the history") != 0


def test_the_private_folder_leaves_the_runner_only_in_a_private_repository():
    uploads = [
        step for step in STEPS.values() if any(word in step.get("uses", "") for word in ("upload", "save"))
    ]
    private = [step for step in uploads if step["with"]["path"] != "${{ env.PUBLIC }}"]
    assert len(uploads) == 4 and len(private) == 2
    for step in private:
        assert step["if"].endswith("&& github.event.repository.private") and "pages" not in step["uses"]


def test_the_history_is_carried_over_when_the_check_fails():
    restore, save = STEPS["Restore the private folder"], STEPS["Cache the private folder"]
    assert save["with"]["path"] == restore["with"]["path"]
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    steps = WORKFLOW["jobs"]["check"]["steps"]
    for step in (*steps[steps.index(STEPS["Check the models"]) + 1 :], WORKFLOW["jobs"]["history"]):
        assert step["if"].startswith("always()")
