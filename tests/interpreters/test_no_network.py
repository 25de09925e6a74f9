"""No backend reaches for the network. strace sees native code too, and fails each attempt unsent."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from difftest.conformance.samples import SAMPLES
from difftest.formats.files import write_model
from difftest.judge.lane_pairs import takes
from difftest.lanes import environments
from difftest.lanes.discovery import registered_backends
from difftest.lanes.environments import vulkan_variables
from tests.scripts import write_script

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

CALLS = "connect,sendto,sendmsg,sendmmsg"
CONNECTING = """
def load(path, load=load):
    import socket, struct

    libc = ctypes.CDLL(None)
    address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4s8x", {port}, socket.inet_aton("127.0.0.1"))
    libc.connect(libc.socket(socket.AF_INET, socket.SOCK_STREAM, 0), address, len(address))
    return load(path)
"""


def traced(folder, formats, *arguments):
    """The attempts of a run and all its workers, and its lanes."""
    log, report = folder / "calls", folder / "report.json"
    for format in formats:
        write_model(next(SAMPLES[format]()).graph, folder / f"model.{format}")
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        f"-o{log}",
        f"-etrace={CALLS}",
        f"-einject={CALLS}:error=EPERM",
    ]
    options = ["--model", folder, "--cases", "2", "--seed", "1", "--jobs", "1", "--json", report, *arguments]
    # Runtimes keep quiet on their own when they see CI=true, or an earlier opt-out in the home folder.
    kept = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "TMPDIR")
    environment = {name: os.environ[name] for name in kept if name in os.environ} | {"HOME": str(folder)}
    environment[environments.HOME_VARIABLE] = str(environments.home())
    command = [*strace, sys.executable, "-m", "difftest", *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    attempts = [line for line in log.read_text().splitlines() if "AF_INET" in line]
    return attempts, [lane for model in json.loads(report.read_text())["models"] for lane in model["lanes"]]


def test_a_run_on_every_backend_tries_no_connection(tmp_path):
    present = (item for item in registered_backends() if item.version is not None and not item.is_source)
    names = [item.name for item in present if not item.needs_gpu or vulkan_variables()]
    runtimes = [item for item in registered_backends() if item.name in names and item.name != "reference"]
    attempts, lanes = traced(
        tmp_path,
        [format for format in SAMPLES if any(takes(item, format) for item in runtimes)],
        "--paths=copy,cache-warm",
        "--known=litert-gpu-*",
        *(f"--backend={name}" for name in names),
    )
    assert {lane["name"].partition(":")[0] for lane in lanes if lane["status"] == "ran"} == set(names)
    assert attempts == []


def test_an_attempt_from_native_code_in_a_worker_is_seen_and_stopped(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        script = write_script(tmp_path, "talker", CONNECTING.format(port=port))
        attempts, _ = traced(
            tmp_path, ["tflite"], "--paths=copy", "--backend=reference", f"--backend={script}"
        )
        assert attempts and all(f"htons({port})" in line for line in attempts)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
