import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.lanes.discovery import resolve
from difftest.lanes.folder_marks import mark_as_ours
from difftest.reproducer.replay import replay
from difftest.specs import Spec
from tests.scripts import add_model, write_script

PLUGIN = """
from dataclasses import replace
from difftest_interpreters.litert import LITERT
TOY = replace(LITERT, module="toy_runtime", distribution="toy-runtime", install=("toy-runtime{}",))
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_ENVIRONMENTS", str(tmp_path / "home"))
    return tmp_path / "home"


def command(*arguments):
    line = [sys.executable, "-m", "difftest", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True)


def site_packages(folder):
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


@pytest.fixture
def other(tmp_path):
    """Borrows this Python's packages, but not difftest, and calls its LiteRT 9.9."""
    folder = tmp_path / "old env"
    venv.create(folder, symlinks=True)
    (site_packages(folder) / "borrowed.pth").write_text(str(Path(np.__file__).parents[1]))
    (info := site_packages(folder) / "ai_edge_litert-9.9.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ai-edge-litert\nVersion: 9.9\n")
    return folder


@pytest.mark.parametrize(
    ("text", "anchored"),
    [
        ("litert", ("litert", None)),
        ("litert@0.dev20260101-gabc", ("litert", "0.dev20260101-gabc")),
        ("litert@./2.3.0", ("litert", "/at/2.3.0")),
        ("me@home/gpu.py", ("/at/me@home/gpu.py", None)),
        ("me@home/gpu.toml@python@3.10", ("/at/me@home/gpu.toml", "/at/python@3.10")),
    ],
)
def test_specs(text, anchored):
    assert str(Spec.parse(text)) == text and Spec.parse(text).anchored("/at")[:2] == anchored


def test_an_environment_by_path_runs_the_lane_and_replays_from_anywhere(tmp_path, other, monkeypatch):
    body = """
    def load(path):
        run = litert(path)
        return lambda inputs: [out + np.float32(sys.prefix.endswith("old env")) for out in run(inputs)]
    """
    write_script(tmp_path, "gpu", body)
    monkeypatch.chdir(tmp_path)
    backends = ["litert", "litert@old env/bin/python", "gpu.py@old env"]
    model = add_model(tmp_path / "add.tflite")
    result = difftest.check(model, backends=backends, paths="copy", cases=3, seed=1, jobs=1)
    assert result.versions["litert@old env/bin/python"] == "9.9" != result.versions["litert"]
    (finding,) = result.models[0].findings
    assert finding.lanes == ("gpu@old env:copy",)
    monkeypatch.chdir("/")
    (tmp_path / "gpu.py").unlink()
    assert replay(Path(finding.repro)).now is not None


def test_unusable_environments_are_explained(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    for spec, said in {
        "litert@": "must be followed",
        "litert@2.3.0": "difftest backends install litert==2.3.0",
        f"litert@{tmp_path}/absent": "no environment or Python",
        f"litert@{tmp_path}": "is no Python",
        f"litert@{tmp_path}/bare": "No module named 'numpy'",
        f"reference@{tmp_path}/bare": "part of difftest",
    }.items():
        with pytest.raises(difftest.UsageError, match=said):
            resolve([spec], tmp_path)


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A plugin whose runtime comes from local wheels. Version 0.5 installs but does not import."""
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[difftest.backends]\ntoy = toy_plugin:TOY\n")
    (tmp_path / "toy_plugin.py").write_text(PLUGIN)
    for version, source in (("0.5", "raise ImportError('no libtoy')"), ("1.0", "")):
        with zipfile.ZipFile(tmp_path / f"toy_runtime-{version}-py3-none-any.whl", "w") as wheel:
            folder = f"toy_runtime-{version}.dist-info"
            wheel.writestr("toy_runtime.py", source)
            wheel.writestr("borrowed.pth", str(Path(np.__file__).parents[1]))
            wheel.writestr(
                f"{folder}/METADATA", f"Metadata-Version: 2.1\nName: toy-runtime\nVersion: {version}\n"
            )
            wheel.writestr(
                f"{folder}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr(f"{folder}/RECORD", "")
    for name, value in {"PYTHONPATH": tmp_path, "PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": 1}.items():
        monkeypatch.setenv(name, str(value))


def test_a_failed_install_leaves_nothing(toy, home):
    (home / ".partial-of-a-killed-install").mkdir(parents=True)
    mark_as_ours(home / ".partial-of-a-killed-install")
    failed = command("backends", "install", "toy==0.5")
    assert failed.returncode == 2 and "no libtoy" in failed.stderr and os.listdir(home) == [".lock"]


@pytest.mark.slow
def test_concurrent_installs_make_the_one_environment_that_the_plain_name_uses(toy, home, tmp_path):
    line = [sys.executable, "-m", "difftest", "backends", "install"]
    installs = [subprocess.Popen([*line, request]) for request in ("toy", "toy==1.0")]
    assert [process.wait() for process in installs] == [0, 0]
    assert sorted(os.listdir(home)) == [".lock", "toy-runtime.default.json", "toy-runtime@1.0"]
    assert "toy@1.0" in command("backends").stdout
    model = add_model(tmp_path / "add.tflite")
    assert command("run", "--model", model, "--backend", "toy").returncode == 0


@pytest.mark.skipif(
    "1" not in (os.environ.get("DIFFTEST_INSTALL_TESTS"), os.environ.get("DIFFTEST_NO_SKIPS")),
    reason="set DIFFTEST_INSTALL_TESTS=1 to download runtimes",
)
def test_two_litert_versions_in_one_command(tmp_path):
    assert command("backends", "install", "litert==2.2.0", "litert==2.3.0").returncode == 0
    backends = ("--backend", "litert@2.2.0", "--backend", "litert-ref@2.3.0")
    model, report = add_model(tmp_path / "add.tflite"), tmp_path / "report.json"
    assert command("--model", model, *backends, "--cases", 5, "--jobs", 1, "--json", report).returncode == 0
    lanes = json.loads(report.read_text())["models"][0]["lanes"]
    versions = {lane["name"]: lane["version"] for lane in lanes if lane["status"] == "ran"}
    assert (versions["litert@2.2.0:copy"], versions["litert-ref@2.3.0:copy"]) == ("2.2.0", "2.3.0")
