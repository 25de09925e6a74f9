"""A full temporary folder is an error of the run, and never a backend's crash."""

import json
import subprocess
import sys

import numpy as np
import pytest

import difftest
from tests.lanes.test_command import ECHO, sh, write
from tests.scripts import add_model, write_script

MB = 2**20


@pytest.mark.parametrize("backend", ["script", "command"])
def test_a_write_that_finds_no_room_in_a_worker(tmp_path, backend):
    if backend == "script":
        body = "load = lambda path: lambda inputs: Path('/dev/full').write_bytes(b'x')"
        spec = write_script(tmp_path, "npu", body)
    else:
        spec = write(tmp_path, run=sh("ulimit -f 0; exec cp {input_prefix}0 {output_prefix}0"))
    model = add_model(tmp_path / "add.tflite")
    [result] = difftest.check(model, backends=[spec], paths="copy", cases=1, out=tmp_path / "out").models
    assert (result.verdict, result.findings) == ("error", ())
    assert result.reason.startswith("the temporary folder") and "TMPDIR" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "elements", "samples", "run"),
    [
        ("1m", MB, 0, ECHO),  # its input's file
        ("6m", MB, 0, ECHO),  # the command's output
        ("6m", MB, 0, sh("cp {input_prefix}0 {output_prefix}0 || rm {output_prefix}0")),
        ("4m", 4 * MB, 0, ECHO),  # a spilled case
        ("6m", MB // 16, 80, ECHO),  # the samples
    ],
)
def test_a_real_file_system_that_fills_up(tmp_path, size, elements, samples, run):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("it needs a mount namespace")
    model, report = add_model(tmp_path / "add.tflite", shape=(elements // 4, 4)), tmp_path / "report.json"
    for folder in ("small", "data"):
        (tmp_path / folder).mkdir()
    for number in range(samples):
        np.save(tmp_path / f"data/{number}.npy", np.zeros(elements, np.float32))
    words = ["--model", model, "--backend", write(tmp_path, run=run), "--cases", "1", "--json", report]
    script = f'mount -t tmpfs -o size={size} none small && TMPDIR=$PWD/small exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-m", "difftest", *words]
    done = subprocess.run(
        command + (["--data", "data"] if samples else []), cwd=tmp_path, capture_output=True
    )
    [result] = json.loads(report.read_text())["models"]
    assert (done.returncode, result["verdict"]) == (2, "error")
    assert "small is full: no space left on device" in result["reason"]
