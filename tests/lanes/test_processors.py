"""GPUs and emulated CPUs, and the platforms on which difftest itself runs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest import build
from difftest.lanes.installing import install
from difftest.ops.arithmetic import DECLARABLE
from difftest.ops.kernels import binary, unary
from difftest.reproducer.replay import replay
from tests.runtimes import installed
from tests.scripts import add_model

MODELS = Path(__file__).parents[2] / "models"


def check(path, tmp_path, *backends, **options):
    settings = {"backends": ["reference", *map(installed, backends)], "cases": 3, "seed": 1, "out": tmp_path}
    return difftest.check(path, **settings | options).models[0]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["float_cnn", "int8_cnn"])
def test_a_healthy_model_passes_on_the_gpu_in_both_precisions(tmp_path, name, precision):
    options = {"litert-gpu.precision": precision}
    model = check(
        MODELS / f"{name}.tflite",
        tmp_path,
        "litert-gpu",
        backend_options=options,
        known={"litert-gpu-*": "listed"},
    )
    lane = model.lanes[-1]
    assert model.verdict.compared and not model.failed and lane.precision == f"shader-{precision}"
    assert "GPU" in lane.processor and "on the GPU" in lane.notes[0]


def test_a_fault_of_the_gpu_is_blamed_on_it(tmp_path):
    (finding,) = check(add_model(tmp_path / "add.tflite"), tmp_path, "litert-gpu", "litert").findings
    assert {lane.partition(":")[0] for lane in finding.lanes} == {"litert-gpu"}
    assert "difftest backends install litert-gpu" in Path(finding.repro, "README.md").read_text()
    assert subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True).returncode == 1


def test_a_model_that_falls_back_whole_has_not_tested_the_gpu(tmp_path):
    model = build.ModelBuilder()
    model.output(model.op("LOG_SOFTMAX", [model.input([1, 4])]))
    result = check(model.save(tmp_path / "soft.tflite"), tmp_path, "litert-gpu")
    assert result.verdict == "unsupported" and "falls back" in result.reason


def test_onnx_runtime_says_which_operators_the_gpu_left(corpus, tmp_path):
    model = check(corpus / "shipped/bert.onnx", tmp_path, "onnxruntime-webgpu", paths="copy")
    assert model.verdict == "rounding" and "on the CPU: " in model.lanes[-1].notes[-1]


def test_a_fault_of_one_arm_cpu_names_that_cpu(tmp_path):
    pytest.importorskip("onnx")
    model = build.OnnxBuilder()
    results = [model.tensor(None, "float16"), model.tensor(None, "int64")]
    model.operator("MaxPool", [model.input([1, 1, 2, 2], "float16")], results, kernel_shape=[1, 1])
    model.output(*results)
    cpus = ("onnxruntime@neoverse-n1", "onnxruntime@cortex-a53")
    result = check(model.save(tmp_path / "pool.onnx"), tmp_path, *cpus, paths="copy")
    (finding,) = result.findings
    assert finding.lanes == ("onnxruntime@neoverse-n1:copy",)
    assert ["asimddp" in lane.processor for lane in result.lanes[1:]] == [True, False]
    report = Path(finding.repro, "README.md").read_text()
    assert "aarch64" in report and "x86_64" not in report and "--cpu neoverse-n1" in report
    assert replay(Path(finding.repro), approve=pytest.fail).now


@pytest.mark.parametrize(
    ("cpu", "has", "lacks"),
    [("cortex-a710", "i8mm", "sme"), ("arm-sme", "sme", "avx"), ("nehalem", "x86_64", "avx")],
)
def test_each_cpu_has_its_features(tmp_path, cpu, has, lacks):
    model = check(MODELS / "int8_cnn.tflite", tmp_path, f"litert@{cpu}", paths="copy")
    assert not model.failed and has in model.lanes[-1].processor and lacks not in model.lanes[-1].processor


def test_kernels_that_are_chosen_for_the_host_do_not_reach_an_emulated_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("NPY_ENABLE_CPU_FEATURES", "X86_V3")
    model = check(MODELS / "float_cnn.tflite", tmp_path, "litert@nehalem", paths="copy")
    assert model.verdict == "rounding" and "emulated nehalem" in model.lanes[-1].processor


def test_an_install_without_its_emulator_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_ENVIRONMENTS", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(difftest.UsageError, match=r"qemu-x86_64 is missing|only on Linux"):
        install("litert", "nehalem")
    assert os.listdir(tmp_path) == [".lock"]


def test_a_shaders_atan2_may_be_as_coarse_as_its_atan():
    bound = binary.atan2(np.array(-1.0), np.array(12.0)).bound
    assert bound(DECLARABLE["fp32"]) < 1e-7 < 6e-5 < bound(DECLARABLE["shader-fp32"]) < 1e-4


def test_a_shaders_sine_may_be_coarser_than_a_cpus():
    bound = unary.sin(np.ones(1)).bound
    assert bound(DECLARABLE["fp32"]) < 2**-20 < 2**-11 <= bound(DECLARABLE["shader-fp32"]) < 2**-10


def command(prelude, *arguments):
    script = f"import sys\n{prelude}\nfrom difftest.cli.main import command\ncommand()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.slow
def test_all_paths_run_with_256_open_files(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"
    backends = [f"--backend={name}" for name in ("reference", "litert", "litert-builtin", "litert-ref")]
    done = command(
        limit,
        "--model",
        add_model(tmp_path / "add.tflite"),
        *backends,
        "--paths=all",
        "--verbose",
        "--cases=1",
        f"--out={tmp_path}/out",
    )
    assert done.returncode == 0 and "litert-ref:poisoned" in done.stdout, done.stdout + done.stderr


def test_windows_gets_one_line():
    done = command(
        "import difftest.cli.main; sys.platform = 'win32'; sys.modules['fcntl'] = None", "backends"
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "WSL" in done.stderr


def test_onnx_is_checked_without_litert(corpus, tmp_path):
    pytest.importorskip("onnxruntime")
    hide = (
        "import importlib.util as u; find = u.find_spec; u.find_spec = lambda name, *rest: None if name"
        " == 'ai_edge_litert' else find(name, *rest)"
    )
    done = command(
        hide,
        "--model",
        corpus / "shipped/cnn.onnx",
        "--backend=onnxruntime",
        "--cases=1",
        f"--out={tmp_path}",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    done = command(hide, "--model", MODELS / "float_cnn.tflite", f"--out={tmp_path}")
    assert done.returncode == 2 and "takes ai-edge-litert" in done.stdout
