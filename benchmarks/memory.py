"""peak memory: for ten times the cases, for 1 GB of weights, and of the main process for a 40 MB input"""

from __future__ import annotations

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.tflite.builder import ModelBuilder
from difftest.lanes.discovery import registered_backend

from . import NotRunError, Ratio
from ._processes import cost_of
from .throughput import small_cnn

CASES = 3000
LAYERS, WIDTH = 16, 4096  # 1 GiB of float32
INPUT_BYTES = 40 * 2**20

_MAIN_PROCESS = """
import resource, sys
import difftest
assert difftest.check(sys.argv[1], backends=["reference", "litert"], cases=10, seed=1).passed
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""

# A lane by itself: its stand-alone loader, and one run.
_ALONE = """
import sys, time
from pathlib import Path
import numpy as np
OPTIONS = {{}}
{loader}
run = load(sys.argv[1])
run([np.ones((1, {width}), np.float32)])
time.sleep(1)
"""


def measure() -> Iterator[Ratio]:
    if not importlib.util.find_spec("onnxruntime"):
        raise NotRunError("it needs the extra `onnx`")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield Ratio("the main process, over a 40 MB input", _main_process(folder) / INPUT_BYTES, under=12)
        few, many = (_check(small_cnn(folder), "onnxruntime", cases) for cases in (CASES, 10 * CASES))
        print(f"  {CASES} cases: {few >> 20} MB; {10 * CASES} cases: {many >> 20} MB")
        yield Ratio("ten times the cases", many / few, under=1.1)
        for backend, build in (("onnxruntime", _large_onnx), ("litert", _large_tflite)):
            model = build(folder)
            ours, lanes = (
                _check(model, backend, 10),
                sum(_alone(model, backend, path) for path in ("copy", "no-copy")),
            )
            print(f"  1 GB on {backend}: the check {ours >> 20} MB, its two lanes alone {lanes >> 20} MB")
            yield Ratio(f"1 GB of weights on {backend}", ours / lanes, under=1.3)
            model.unlink()


def _main_process(folder: Path) -> int:
    model = ModelBuilder()
    model.output(model.op("TANH", [model.input([1, INPUT_BYTES // 4])]))
    command = [sys.executable, "-c", _MAIN_PROCESS, str(model.save(folder / "wide.tflite"))]
    return int(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)


def _weights() -> Iterator[np.ndarray[tuple[int, ...], np.dtype[np.float32]]]:
    random = np.random.default_rng(0)
    for _ in range(LAYERS):
        yield (random.random((WIDTH, WIDTH), np.float32) - np.float32(0.5)) / np.float32(20)


def _large_onnx(folder: Path) -> Path:
    model = OnnxBuilder()
    x = model.input([1, WIDTH])
    for weights in _weights():
        x = model.op("MatMul", [x, weights], [1, WIDTH])
    model.output(x)
    return model.save(folder / "large.onnx")


def _large_tflite(folder: Path) -> Path:
    model = ModelBuilder()
    x = model.input([1, WIDTH])
    for weights in _weights():
        x = model.op("FULLY_CONNECTED", [x, model.constant(weights, trailing=True), None])
    model.output(x)
    return model.save(folder / "large.tflite")


def _check(model: Path, backend: str, cases: int) -> int:
    flags = ["--model", str(model), "--backend", backend, "--cases", str(cases), "--seed", "1", "--no-judge"]
    flags += ["--paths", "copy,no-copy"]
    return cost_of([sys.executable, "-m", "difftest", *flags], model.parent).peak_bytes


def _alone(model: Path, backend: str, path: str) -> int:
    script = _ALONE.format(loader=registered_backend(backend).paths[path].script, width=WIDTH)
    (model.parent / "alone.py").write_text(script)
    return cost_of([sys.executable, "alone.py", str(model)], model.parent).peak_bytes
