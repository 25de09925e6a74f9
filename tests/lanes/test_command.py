import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

import difftest
from difftest.cases.case import Case
from difftest.formats.files import read_model
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.discovery import resolve, with_options
from difftest.lanes.outcome import FailureKind
from difftest.lanes.pool import Pool
from difftest.lanes.staging import Model
from difftest.reproducer.replay import replay
from tests.judge.graphs import chain
from tests.scripts import add_model, counter_model

EXAMPLES = Path(__file__).parents[2] / "examples"
HEAD = 'format = 1\nformats = ["tflite"]\n'
ECHO = ["cp", "{input_prefix}0", "{output_prefix}0"]
X = np.arange(4, dtype=np.float32)


def write(folder, tail="", **keys):
    path = folder / "board.toml"
    path.write_text(HEAD + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + tail)
    return path


def sh(text):
    return ["sh", "-c", text]


@contextmanager
def loaded(toml, model=None, timeout=60, options=None):
    model = model or add_model(toml.with_name("add.tflite"))
    scratch = Path(tempfile.mkdtemp(prefix="a b;", dir=toml.parent))
    (backend,) = with_options(resolve([str(toml)], scratch), options or {})
    with (
        Pool(scratch, 1) as pool,
        pool.lane(backend, "copy").open(Model(read_model(model), model), timeout) as it,
    ):
        yield it


@pytest.mark.slow
def test_a_fault_in_the_runner_is_found_at_its_operator(tmp_path):
    for file in EXAMPLES.glob("*.*"):
        shutil.copy(file, tmp_path)
    runner = tmp_path / "litert_runner.py"
    healthy = runner.read_text()
    # Its TANH is NEG, wherever it stands.
    planted = """
    from ai_edge_litert import schema_py_generated as schema
    import flatbuffers
    parsed = schema.ModelT.InitFromPackedBuf(Path(model).read_bytes())
    for code in parsed.operatorCodes:
        if code.builtinCode == 28:
            code.builtinCode = code.deprecatedBuiltinCode = 59
    builder = flatbuffers.Builder()
    builder.Finish(parsed.Pack(builder), b"TFL3")
    source = {"model_content": bytes(builder.Output())}
    kernels ="""
    runner.write_text(healthy.replace("\n    kernels =", planted))
    model = chain("ADD", "TANH", "MUL", size=4).save(tmp_path / "net.tflite")
    backends = ["reference", str(tmp_path / "device.toml")]
    result = difftest.check(
        model, backends=backends, paths="copy", cases=2, seed=1, jobs=1, out=tmp_path / "o"
    )
    (finding,) = result.models[0].findings
    assert (finding.lane, finding.operator.index, finding.operator.name) == ("device:copy", 1, "TANH")

    def alone():
        script = (
            f"import runpy, sys; sys.modules['difftest'] = None; runpy.run_path('{finding.repro}/repro.py')"
        )
        return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd="/")

    assert replay(Path(finding.repro)).now is not None and "output 0[" in alone().stderr
    runner.write_text(healthy)
    assert replay(Path(finding.repro)).now is None and alone().returncode == 0


def test_a_stateful_model_raises_no_alarm(tmp_path):
    model = counter_model(tmp_path / "counter.tflite")
    backends = ["reference", str(EXAMPLES / "device.toml")]
    result = difftest.check(
        model, backends=backends, paths="copy", cases=4, seed=1, jobs=1, out=tmp_path / "o"
    )
    (comparison,) = result.models[0].comparisons
    assert result.passed and not result.models[0].findings and 0 < comparison.cases < 4


def test_stages_run_in_order_on_plain_paths(tmp_path):
    log = 'echo $0 "$@" >> {here}/log'
    toml = write(
        tmp_path,
        "[options]\nthreads = 1\n",
        prepare=[[*sh(log), "prepare", "{model}", "{threads}"]],
        run=[[*sh(log), "run", "{inputs}", "{outputs}"], ECHO],
        cleanup=[["false"], [*sh(log), "cleanup", "{work}"]],
    )
    with loaded(toml, add_model(tmp_path / "-rf $(x) y.tflite"), options={"board.threads": "4"}) as model:
        outcomes = model.run([Case((X,)), Case((-X,))])
    assert [item.outputs[0].tolist() for item in outcomes] == [X.tolist(), (-X).tolist()]
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    work = lines[-1][1]
    assert lines == [
        ["prepare", f"{work}/model.tflite", "4"],
        *(["run", f"{work}/case{n}/input0", f"{work}/case{n}/output0"] for n in (1, 2)),
        ["cleanup", work],
    ]
    assert not Path(work).exists()


@pytest.mark.parametrize(
    ("keys", "trouble", "said"),
    [
        ({"prepare": sh("echo no such op; exit 1"), "run": ECHO}, FailureKind.REFUSED, "no such op"),
        ({"run": sh("exit 3"), "unsupported_status": 3}, FailureKind.REFUSED, "refused"),
        ({"run": [ECHO, sh("echo oops; exit 1")]}, FailureKind.ERROR, "status 1 (oops)"),
        ({"run": sh("echo oops; kill -SEGV $$")}, FailureKind.CRASH, "SIGSEGV (oops)"),
        ({"run": sh("exit 134")}, FailureKind.CRASH, "SIGABRT"),
        ({"run": sh("echo abc > {output_prefix}0")}, FailureKind.ERROR, "output0 has 4 bytes"),
        ({"run": [ECHO, sh("echo -4 > {output_prefix}0.shape")]}, FailureKind.ERROR, "not sizes"),
        ({"run": sh("mkdir once && " + " ".join(ECHO) + "; true")}, FailureKind.ERROR, "no file output0"),
    ],
)
def test_failures_are_never_results(tmp_path, keys, trouble, said):
    with loaded(write(tmp_path, cleanup="touch cleaned", **keys)) as model:
        failure = [model.run([Case((X,))])[0] for _ in range(2)][-1].failure
    assert failure.kind is trouble and said in failure.explanation
    assert (tmp_path / "cleaned").exists()


def test_a_timeout_kills_the_command(tmp_path):
    with loaded(
        write(tmp_path, run=["timeout", "60", *sh("echo $$ > pid; exec sleep 60")]), timeout=1
    ) as model:
        assert model.run([Case((X,))])[0].failure.kind is FailureKind.HANG
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_shapes(tmp_path):
    with loaded(write(tmp_path, run=[ECHO, sh("echo 2,2 > {output_prefix}0.shape")])) as model:
        declared, other = model.run([Case((X,)), Case((X[:2],))])
    assert declared.outputs[0].shape == (2, 2) and "dynamic_shapes" in other.failure.message
    scalar = ModelBuilder()
    scalar.output(scalar.op("NEG", [scalar.input([])]))
    toml = write(tmp_path, run=[ECHO, sh("printf 1 > {output_prefix}0.shape")])
    with loaded(toml, scalar.save(tmp_path / "scalar.tflite")) as model:
        assert model.run([Case((np.array(2, np.float32),))])[0].outputs[0].shape == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('run = "true"', "starts with format = 1"),
        ('format = 2\nrun = "true"', ":1: .*has format = 2"),
        ('format = 1\nrun = "true"', "formats must list"),
        (HEAD, "run must give"),
        (HEAD + 'runn = "true"', ":3: unknown key runn; did you mean run"),
        (HEAD + 'run = "true"\n[no-copy]\nformats = 1', ":5: unknown key formats"),
        (HEAD + 'run = "true {modle}"', "did you mean model"),
        (HEAD + 'run = "true {"', "no placeholder"),
        (HEAD + 'run = "true -i={inputs}"', "stand alone"),
        (HEAD + 'run = "true > log"', "no shell"),
        (HEAD + 'run = "true"\nprepare = "true {case}"', ":4: .*only in run"),
        (HEAD + 'run = "./absent"', "no program ./absent"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, said):
    (path := tmp_path / "board.toml").write_text(text)
    with pytest.raises(difftest.UsageError, match=said):
        resolve([str(path)], tmp_path)
