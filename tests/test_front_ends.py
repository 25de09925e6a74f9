"""Every kind of backend works through every front end, with relative paths taken from the right folder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import difftest

# By the name that each gets. The files are the first release's sample, whose fault a file switches on.
BACKENDS = {
    "litert": "litert",
    "litert@env": "litert@env",
    "npu": "npu.py",
    "npu@env": "npu.py@env",
    "device": "device.toml",
}
FAULTY = {"npu", "npu@env", "device"}
FLAGS = [f"--backend={spec}" for spec in ("reference", *BACKENDS.values())]
QUICK = ["--cases=1", "--seed=1", "--paths=copy"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).parent / "compatibility/format1.zip") as archive:
        archive.extractall(tmp_path, ["add.tflite", "npu.py", "runner.py", "device.toml"])
    (tmp_path / "env").symlink_to(sys.prefix)
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def python(*arguments, folder="."):
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def compared(report):
    (model,) = json.loads(Path(report).read_text())["models"]
    passing = (item for item in model["comparisons"] if item["verdict"] in ("identical", "rounding"))
    return {item["candidate"].removesuffix(":copy") for item in passing}


def test_the_command_and_check(project):
    assert python("difftest", "--model=add.tflite", *FLAGS, *QUICK, "--json=report.json")[0] == 0
    assert compared("report.json") == set(BACKENDS)
    result = difftest.check("add.tflite", backends=["reference", *BACKENDS.values()], cases=1, paths="copy")
    assert result.passed and result.named_backends == ("reference", *BACKENDS)


@pytest.mark.parametrize("spec", BACKENDS.values())
def test_the_commands_of_one_lane(project, spec):
    for command, *more in (("run",), ("record", "--cases=1", "--out=cases.npz")):
        status, said = python("difftest", command, "--model=add.tflite", f"--backend={spec}:copy", *more)
        assert status == 0, said


def test_a_hunt(project):
    shutil.copytree(
        Path(__file__).parents[1] / "examples", project, dirs_exist_ok=True
    )  # its runner takes any model
    status, said = python("difftest", "hunt", *FLAGS, *QUICK, "--ops=NEG", "--time=0.01", "--out=out")
    assert status == 0, said
    assert set(json.loads(Path("out/report.json").read_text())["hunt"]["verdicts"]) == set(BACKENDS)


@pytest.mark.parametrize("where", ["flags", "ini"])
def test_pytest(project, where):
    listed = "\n  ".join(["reference", *BACKENDS.values()])
    Path("pytest.ini").write_text(f"[pytest]\ndifftest_model = add.tflite\ndifftest_backend = {listed}\n")
    flags = [*QUICK, f"--json={project}/report.json", *(FLAGS if where == "flags" else ())]
    folder = "below" if where == "ini" else "."
    status, said = python("pytest", *(f"--difftest-{flag[2:]}" for flag in flags), folder=folder)
    assert status == 0, said
    assert compared("report.json") == set(BACKENDS)


@pytest.mark.slow
def test_a_suite_and_its_rechecks(project):
    specs = json.dumps(["reference", *BACKENDS.values()])
    settings = 'models = "add.tflite"\ncases = 1\npaths = "copy"\nprecision."npu@env" = "fp32"'
    Path("suite.toml").write_text(f"{settings}\nbackends = {specs}\n")

    def night(folder):
        python(
            "difftest",
            "nightly",
            f"--suite={os.path.relpath('suite.toml', folder)}",
            f"--out={project}/out",
            folder=folder,
        )
        tracked = json.loads(Path("out/report.json").read_text())["history"]["findings"]
        return {
            (lane.removesuffix(":copy"), item["status"])
            for item in tracked
            for lane in item["finding"]["lanes"]
        }

    Path("fault").write_text("bounds")
    assert night("below") == {(name, "new") for name in FAULTY}
    Path("fault").unlink()
    shutil.rmtree("__pycache__", ignore_errors=True)
    assert night(".") == {(name, "fixed") for name in FAULTY}
    assert compared("out/report.json") == set(BACKENDS)


def test_a_cluster(project):
    distributed = pytest.importorskip("distributed")
    settings = {
        "n_workers": 1,
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**settings) as cluster:
        scheduler = f"--scheduler={cluster.scheduler_address}"
        status, said = python(
            "difftest", "nightly", "--model=add.tflite", *FLAGS, *QUICK, "--out=out", scheduler
        )
    assert status == 0, said
    assert compared("out/report.json") == set(BACKENDS)
