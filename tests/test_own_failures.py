"""A bug in difftest never passes, and neither does a Python that lacks something optional fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import difftest
from difftest.formats.onnx.builder import OnnxBuilder
from tests.scripts import add_model, write_script

COS_MODEL = Path(__file__).parents[1] / "models/defects/xnnpack_cos.tflite"


def run_with(tmp_path, startup, *arguments):
    """`startup` runs first in every process, the workers too."""
    (tmp_path / "sitecustomize.py").write_text(startup)
    command = [sys.executable, "-m", "difftest", "--seed=1", "--cases=20", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("kernel", "error"),
    [
        ("x + None", "TypeError"),
        ("x.reshape(7, 7, 7)", "ValueError"),
        ("x.shape[9]", "IndexError"),
        ("dataclasses.replace(cos(x), bound=lambda arithmetic: 1 // 0)", "ZeroDivisionError"),
    ],
)
def test_a_programming_error_in_a_kernel_or_its_bound_exits_2(tmp_path, kernel, error):
    startup = (
        "import dataclasses\nfrom difftest.ops.kernels import unary\n"
        f"cos, unary.cos = unary.cos, lambda x: {kernel}\n"
    )
    done = run_with(tmp_path, startup, "--model", COS_MODEL, "--backend=reference", "--backend=litert")
    assert done.returncode == 2
    assert "difftest itself failed in the reference's kernel of operator 2, COS" in done.stdout
    assert error in done.stdout and "Traceback" not in done.stderr and "PASSED" not in done.stdout


def test_a_python_without_memfd_create_checks_models(tmp_path):
    model = COS_MODEL.parents[1] / "float_cnn.tflite"
    done = run_with(
        tmp_path, "import os\nvars(os).pop('memfd_create', None)", "--model", model, "--backend=reference"
    )
    assert done.stdout.endswith("[TEST PASSED]\n")


def test_hypothesis_is_used_only_through_its_public_api():
    for file in Path(difftest.__file__).parent.rglob("*.py"):
        imports = {
            line.strip()
            for line in file.read_text().splitlines()
            if "import" in line and "hypothesis" in line
        }
        assert imports <= {"import hypothesis", "from hypothesis import strategies as st"}, file


def broken(module, old, new):
    """Returns start-up code that makes workers import the module with a piece of its source replaced."""
    return f"""
import sys
from importlib.machinery import SourceFileLoader

def get_code(loader, name, plain=SourceFileLoader.get_code):
    if name != {module!r}:
        return plain(loader, name)
    source = loader.get_source(name)
    assert {old!r} in source
    return compile(source.replace({old!r}, {new!r}), loader.path, "exec")

SourceFileLoader.get_code = get_code
"""


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


LITERT, WORKER = "difftest_interpreters.litert", "difftest.lanes.worker"
SHARED, COMMANDS = "difftest.lanes.shared_paths", "difftest.lanes.command_runner"


@pytest.mark.parametrize(
    ("backend", "path", "module", "old", "new"),
    [
        (
            "litert",
            "no-copy",
            LITERT,
            "value.shape for value in inputs",
            "value.reshape(9) for value in inputs",
        ),
        ("script", "no-copy", WORKER, "self._buffer.end = end", "raise RuntimeError('uncaught')"),
        slow("litert", "no-copy", LITERT, "source.interfaces[0])}", "source.interfaces[7])}"),
        slow("litert", "no-copy", LITERT, "vars(self).clear()", "vars(self).clean()"),
        slow("litert", "no-copy", LITERT, "_checked_options(source),", "_checked_options(source, x=1),"),
        slow("litert", "no-copy", LITERT, "_OPTIONS = {", "_OPTION = {"),
        slow("script", "no-copy", "difftest.lanes.outputs", "array.dtype.isnative", "array.dtype.native"),
        slow("script", "no-copy", "difftest.processes.wire", "end = start + len(content)", "end = 1 // 0"),
        slow("script", "as-inputs", SHARED, "source.path + FED_SUFFIX", "source.path + '.none'"),
        slow(
            "script",
            "shared",
            SHARED,
            "gc.collect()\n        return self",
            "gc.collected()\n        return self",
        ),
        slow("commands", "poisoned", COMMANDS, "self.runs += 1", "self.runs += None"),
        slow("onnxruntime", "no-copy", "difftest_interpreters.onnxruntime_driver", "data[4:8]", "data[4, 8]"),
        slow("openvino", "no-copy", "difftest_interpreters.openvino", '.partition(":")', '.split(":")'),
    ],
)
def test_a_programming_error_in_a_worker_is_an_error_and_no_finding(
    tmp_path, monkeypatch, backend, path, module, old, new
):
    model = add_model(tmp_path / "add.tflite")
    if backend in ("onnxruntime", "openvino"):
        pytest.importorskip(backend)
    if backend == "onnxruntime":
        builder = OnnxBuilder()
        builder.output(builder.op("Relu", [builder.input([4])]))
        model = builder.save(tmp_path / "relu.onnx")
    if backend == "script":
        backend = write_script(tmp_path, "npu")
    if backend == "commands":
        backend = tmp_path / "device.toml"
        backend.write_text('format = 1\nformats = ["tflite"]\nrun = "cp {inputs} {outputs}"\n')
    (tmp_path / "sitecustomize.py").write_text(broken(module, old, new))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = difftest.check(model, backends=[backend], paths=["copy", path], cases=2, out=tmp_path / "out")
    (checked,) = result.models
    assert (checked.verdict, checked.findings) == ("error", ())
    assert checked.reason.startswith("difftest itself failed, at ")


@pytest.mark.parametrize(
    "load",
    [
        "lambda path: lambda inputs: inputs[0].reshape(9)",
        slow("lambda path: lambda: None"),
        slow("lambda path: np.linalg.inv"),
        slow("lambda path: lambda inputs: [[[1], [1, 2]]]"),
    ],
)
def test_a_programming_error_in_a_script_stays_its_crash(tmp_path, load):
    script = write_script(tmp_path, "queue", f"load_no_copy = {load}")
    result = difftest.check(
        add_model(tmp_path / "add.tflite"), backends=[script], cases=2, out=tmp_path / "out"
    )
    assert [(item.lane, item.kind) for item in result.models[0].findings] == [("queue:no-copy", "error")]


@pytest.mark.slow
def test_a_programming_error_under_a_method_check_is_no_failed_check(tmp_path):
    startup = broken("difftest_interpreters.reference.owner", "bytes_of(tensor))", "bytes_of(tensors))")
    model = COS_MODEL.parents[1] / "running_mlp.pte"
    done = run_with(tmp_path, startup, "--model", model, "--backend=reference")
    assert done.returncode == 2 and "difftest itself failed, at owner.py" in done.stdout
