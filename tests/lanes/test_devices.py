"""Command backends as devices: behind a real sshd, interrupted, and deselected."""

import getpass
import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import difftest
from tests.scripts import add_model

RUNNER = Path(__file__).parents[2] / "examples" / "litert_runner.py"


def device(folder, **keys):
    path = folder / "board.toml"
    lines = [
        f"{key} = {json.dumps(value)}" for key, value in {"format": 1, "formats": ["tflite"], **keys}.items()
    ]
    path.write_text("\n".join(lines))
    return path


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def ssh_config(tmp_path):
    """Names the host `board`: an sshd on loopback, with keys of its own."""
    sshd = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin")
    if not sshd or (getpass.getuser() == "root" and not Path("/run/sshd").exists()):
        pytest.skip("needs sshd, and for root the folder /run/sshd")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = (
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/key\nAuthorizedKeysFile {tmp_path}/key.pub\n"
    )
    (tmp_path / "sshd").write_text(
        server + "StrictModes no\nPidFile none\nPasswordAuthentication no\nSubsystem sftp internal-sftp\n"
    )
    (tmp_path / "hosts").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'key.pub').read_text()}")
    client = f"Host board\nHostName 127.0.0.1\nPort {port}\nIdentityFile {tmp_path}/key\nBatchMode yes\n"
    (tmp_path / "ssh").write_text(client + f"UserKnownHostsFile {tmp_path}/hosts\n")
    with subprocess.Popen([sshd, "-D", "-f", tmp_path / "sshd"]) as process:
        try:
            wait_until(lambda: not subprocess.call(["ssh", "-q", "-F", tmp_path / "ssh", "board", "true"]))
            yield tmp_path / "ssh"
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_ssh_form(tmp_path, ssh_config):
    ssh, scp, far = f"ssh -F {ssh_config} board", f"scp -F {ssh_config}", f"{tmp_path}/far/{{id}}"
    run = f"{sys.executable} {RUNNER} {{model_name}} {{num_inputs}} {{case_id}}/input {{case_id}}/output"
    board = device(
        tmp_path,
        prepare=[f"{ssh} mkdir -p {far}", f"{scp} {{model}} board:{far}/"],
        run=[
            f"{scp} -r {{case}} board:{far}/",
            f"{ssh} cd {far} && {run}",
            f"{scp} -r board:{far}/{{case_id}} {{work}}",
        ],
        cleanup=f"{ssh} rm -r {far}",
    )
    result = difftest.check(
        add_model(tmp_path / "add.tflite"), backends=["reference", board], cases=2, out=tmp_path / "out"
    )
    assert result.passed and result.models[0].verdict == "identical" and not any((tmp_path / "far").iterdir())


@pytest.mark.parametrize("interrupts", [False, True])
def test_the_clean_up_runs_after_a_timeout_or_ctrl_c(tmp_path, interrupts):
    far = tmp_path / "far"
    far.mkdir()
    board = device(tmp_path, prepare=f"touch {far}/{{id}}", run="sleep 100", cleanup=f"rm {far}/{{id}}")
    flags = [
        "--backend=reference",
        f"--backend={board}",
        f"--timeout={60 if interrupts else 0.3}",
        "--cases=1",
    ]
    command = [sys.executable, "-m", "difftest", "--model", add_model(tmp_path / "add.tflite"), *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: any(far.iterdir()))
        if interrupts:
            process.send_signal(signal.SIGINT)
    assert process.returncode == (130 if interrupts else 1) and not any(far.iterdir())


@pytest.mark.parametrize(
    "selection", [["-k", "litert"], ["difftest::add.tflite[litert]"], ["-n1", "difftest::add.tflite[litert]"]]
)
def test_pytest_leaves_a_deselected_device_alone(tmp_path, selection):
    add_model(tmp_path / "add.tflite")
    board = device(tmp_path, prepare=f"touch {tmp_path}/touched", run="false")
    flags = [
        "--difftest-model=add.tflite",
        "--difftest-backend=litert",
        f"--difftest-backend={board}",
        "--difftest-cases=2",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *flags, *selection],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 0 and "1 passed" in done.stdout and "difftest::add.tflite[litert]" in done.stdout
    ), done.stdout
    assert not (tmp_path / "touched").exists()
