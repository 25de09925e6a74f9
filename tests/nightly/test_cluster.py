"""Against a real scheduler and real workers on loopback."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from difftest.errors import UsageError
from difftest.nightly import cluster
from difftest.nightly.cluster import check_on_cluster
from difftest.nightly.remote_job import Packer, script_files
from difftest.options import Options
from difftest.reproducer.replay import replay
from difftest.runner.job import Job
from difftest.runner.parallel import check_jobs
from difftest.runner.run import backends_for
from tests.scripts import WEIGHTS, add_model, write_script

needs_dask = pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="needs distributed")

WITHOUT_DIFFTEST = "import sys; sys.modules['difftest'] = None\n"
SCHEDULER = """
import asyncio, distributed
async def main():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0"
    ) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(main())
"""
WORKER = """
import asyncio, distributed, sys
async def main():
    async with distributed.Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0"
    ) as worker:
        print(worker.address, flush=True)
        await worker.finished()
asyncio.run(main())
"""


class Machines:
    """Each process has a working and a temporary folder of its own."""

    def __init__(self, folders):
        self._folders, self._processes = folders, []
        self.scheduler, self.address = self._start(WITHOUT_DIFFTEST + SCHEDULER)

    def _start(self, code, *arguments):
        folder = self._folders.mktemp("machine")
        process = subprocess.Popen(
            [sys.executable, "-c", code, *arguments],
            cwd=folder,
            env={**os.environ, "TMPDIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        process.folder = folder
        self._processes.append(process)
        return process, process.stdout.readline().strip()

    def worker(self, prelude=""):
        return self._start(prelude + WORKER, self.address)[0]

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()


@pytest.fixture
def machines(tmp_path_factory):
    with contextlib.closing(Machines(tmp_path_factory)) as started:
        yield started


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    with contextlib.closing(Machines(tmp_path_factory)) as started:
        started.only = started.worker()
        yield started


def jobs_for(paths, scratch, **settings):
    options = Options(cases=3, seed=5, paths="copy", **settings)
    backends = backends_for(options, scratch)
    return [Job(str(path), options, backends, 5) for path in paths]


def essence(result):
    return result.verdict, result.reason, result.comparisons, [replace(f, repro="") for f in result.findings]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@needs_dask
def test_a_killed_workers_models_are_run_again_with_the_local_verdicts(machines, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workers = {process.pid: process for process in (machines.worker(), machines.worker())}
    trap, caught = tmp_path / "trap", tmp_path / "caught"
    script = write_script(
        tmp_path,
        "device",
        f"""
        import psutil

        def load(path):
            if Path(path).name == "m2.tflite" and os.path.exists({str(trap)!r}):
                Path({str(trap)!r}).write_text(json.dumps([p.pid for p in psutil.Process().parents()]))
                os.rename({str(trap)!r}, {str(caught)!r})
                time.sleep(600)
            return litert(path)
        """,
    )
    models = [add_model(Path(f"models/m{n}.tflite"), shape=(n + 1, 4)) for n in range(5)]
    Path("models/bad.tflite").write_bytes(b"no model")
    wrong = np.ones((1, 4), np.float32)
    np.savez("models/m0.io.npz", input_0=wrong, output_0=wrong)
    paths = [*models, "models/bad.tflite", "models/absent.tflite"]
    jobs = jobs_for(paths, tmp_path, backends=["reference", script.name], out="local")
    local = {job.path: essence(result) for job, result in check_jobs(jobs, len(jobs), 1, tmp_path)}
    assert {verdict for verdict, *_ in local.values()} == {"identical", "mismatch", "error"}

    def kill_its_worker():
        wait_until(caught.exists)
        (pid,) = workers.keys() & set(json.loads(caught.read_text()))
        workers.pop(pid).kill()

    trap.touch()
    jobs = [replace(job, options=replace(job.options, out="remote")) for job in jobs]
    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill_its_worker)
        results = [(job.path, essence(result)) for job, result in check_on_cluster(jobs, machines.address)]
        killing.result()
    assert len(results) == len(jobs) and dict(results) == local


@needs_dask
def test_files_travel_both_ways(one_worker, tmp_path, monkeypatch):
    home = tmp_path / "caller's é"
    (home / "kernels").mkdir(parents=True)
    monkeypatch.chdir(home)
    (home / "kernels/fault.py").write_text("OFFSET = 1")
    script = write_script(
        home,
        "device",
        """
        from kernels.fault import OFFSET

        def load(path):
            run = litert(path)
            return lambda inputs: [output + np.float32(OFFSET) for output in run(inputs)]
        """,
    )
    model = add_model(Path("net.tflite"))
    x = np.ones(4, np.float32)
    np.savez("net.io.npz", input_0=x, output_0=x + WEIGHTS)
    np.savez("more.npz", input_0=2 * x)
    jobs = jobs_for([model], tmp_path, backends=["reference", "device.py"], data=["more.npz"], out="out")

    def run_with_files_hidden():
        submit = cluster._Cluster.submit

        def submit_hidden(self, *arguments):
            home.rename(tmp_path / "hidden")
            submit(self, *arguments)
            wait_until(lambda: all(future.done() for future in self.running))
            (tmp_path / "hidden").rename(home)

        with monkeypatch.context() as patch:
            patch.setattr(cluster._Cluster, "submit", submit_hidden)
            ((_, result),) = check_on_cluster(jobs, one_worker.address)
        return result

    result = run_with_files_hidden()
    (finding,) = result.findings
    assert (result.path, finding.lane) == ("net.tflite", "device:copy")
    assert (result.comparisons[0].recorded_cases, result.comparisons[0].remembered_cases) == (2, 0)
    folder = Path(finding.repro)
    assert folder.parent == home / "out"
    assert json.loads((folder / "finding.json").read_text())["lane"]["backend"] == str(script)
    texts = [repr(result), *(file.read_text("latin-1") for file in folder.rglob("*") if file.is_file())]
    assert not any("difftest-run-" in text for text in texts)
    assert replay(folder).now is not None

    (home / "kernels/fault.py").write_text("OFFSET = 0")
    mended = run_with_files_hidden()
    assert not mended.findings and mended.comparisons[0].remembered_cases == 1


@needs_dask
def test_jobs_are_taken_lazily_lanes_are_reused_and_nothing_is_left(one_worker, tmp_path):
    log = tmp_path / "imports"
    script = write_script(tmp_path, "device", f"print(os.getpid(), file=open({str(log)!r}, 'a'), flush=True)")
    (job,) = jobs_for(
        [add_model(tmp_path / "m.tflite")], tmp_path, backends=["reference", script], out=tmp_path
    )
    jobs = iter([job] * 100)
    with contextlib.closing(check_on_cluster(jobs, one_worker.address)) as results:
        assert next(results)[1].verdict == "identical"
        imports = log.read_text()
        assert [next(results)[1].verdict for _ in range(3)] == ["identical"] * 3
        assert log.read_text() == imports
    assert len(list(jobs)) >= 94
    worker = one_worker.only
    wait_until(
        lambda: not psutil.Process(worker.pid).children() and not any(worker.folder.glob("difftest-*"))
    )


@needs_dask
def test_a_backend_that_a_worker_lacks_is_an_error(one_worker, tmp_path):
    script = write_script(tmp_path, "device", f"assert os.getcwd() == {os.getcwd()!r}, 'no driver here'")
    jobs = jobs_for([add_model(tmp_path / "m.tflite")], tmp_path, backends=[script])
    with pytest.raises(UsageError, match="no driver here") as error:
        list(check_on_cluster(jobs, one_worker.address))
    assert f"{socket.gethostname()}: {script}: not a usable script backend" in str(error.value)


@needs_dask
def test_a_cluster_that_cannot_work_is_explained(machines, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_WORKER_SECONDS", 0)
    monkeypatch.setattr(cluster, "REPLACEMENT_SECONDS", 0)
    (job,) = jobs_for([add_model(tmp_path / "m.tflite")], tmp_path, backends=["reference"])

    def killing(process):
        process.kill()
        process.wait()
        yield job

    with pytest.raises(UsageError, match="the scheduler has no workers"):
        list(check_on_cluster([job], machines.address))
    with pytest.raises(UsageError, match="every worker has gone"):
        list(check_on_cluster(killing(machines.worker()), machines.address))
    worker = machines.worker(WITHOUT_DIFFTEST)
    with pytest.raises(UsageError, match=r"worker tcp://127.0.0.1:\d+ cannot import difftest.*pip install"):
        list(check_on_cluster([job], machines.address))
    worker.kill()
    machines.worker()
    with pytest.raises(UsageError, match="the connection to the scheduler was lost"):
        list(check_on_cluster(killing(machines.scheduler), machines.address))


@needs_dask
def test_a_bad_address_is_explained(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(UsageError, match=f"{address}: no Dask scheduler answers"):
            list(check_on_cluster([], address))
        for wrong in ("", address.replace("tcp", "pigeon"), address + "x"):
            with pytest.raises(UsageError, match="tcp://HOST:8786"):
                list(check_on_cluster([], wrong))


def test_missing_dask_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match=r"model-difftest\[dask\]"):
        list(check_on_cluster([], "unused"))


def test_the_other_model_travels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, other = add_model(tmp_path / "a.tflite"), add_model(tmp_path / "old/b.tflite")
    remote_job = Packer().pack(Job(str(model), Options(against="old/b.tflite"), (), 1))
    assert remote_job.files.keys() == {str(model), str(other)}
    assert remote_job.options.moved("/there".__add__).against == f"/there{other}"


def test_a_script_takes_along_only_what_it_names(tmp_path):
    sent = {
        "device.py": "import first, importlib\nimportlib.import_module('lazy')\nopen('table.bin')",
        "first.py": "from package.inner import x\nimport device",
        "lazy.py": "not python (",
        "package/inner.py": "x = 1",
        "table.bin": "",
    }
    for name, text in (sent | {"private.py": "", "notes.txt": "", "other/inner.py": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert script_files(tmp_path / "device.py") == {str(tmp_path / k): v.encode() for k, v in sent.items()}
