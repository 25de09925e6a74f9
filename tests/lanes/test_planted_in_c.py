"""Faults of threads and buffers, planted in a C runtime, must show every time."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import difftest
from difftest.build import ModelBuilder
from difftest.reproducer.replay import replay

WIDTH = 256

# Its ADD packs the input by columns into a scratch buffer, and its RESHAPE copies.
RUNTIME = """
#include <stdlib.h>
#include <string.h>
typedef struct { float *scratch; long rows; } Session;
static float one_for_all[1 << 20];

void add(Session *own, const float *x, const float *weights, float *y, long rows, long width) {
    if (rows > own->rows) own->scratch = realloc(own->scratch, rows * width * sizeof(float));
    if (rows > own->rows || !KEPT_SIZE) own->rows = rows;
    float *scratch = SHARED_SCRATCH ? one_for_all : own->scratch;
    for (long i = 0; i < rows * width; i++) scratch[i % width * rows + i / width] = x[i];
    for (long i = 0; i < rows * width; i++)
        y[i] = scratch[i % width * own->rows + i / width] + weights[i % width];
}
const float *reshape(const float *x, float *y, long count) {
    return ALIAS ? x : memcpy(y, x, count * sizeof(float));
}
"""
BACKEND = """
import ctypes
import numpy as np
from difftest.formats.files import parse_model
from difftest.formats.storage import constant_value

FORMATS, library, count = ["tflite"], ctypes.CDLL({library!r}), ctypes.c_long
library.reshape.restype = ctypes.POINTER(ctypes.c_float)


def load(path):
    body = parse_model(open(path, "rb").read()).subgraphs[0]
    if any(item.name not in ("ADD", "RESHAPE") for item in body.operators):
        raise NotImplementedError
    constants = {{at: constant_value(item).copy() for at, item in enumerate(body.tensors) if item.constant}}
    session = (ctypes.c_long * 2)()

    def run(inputs):
        values = constants | dict(zip(body.inputs, inputs))
        for operator in body.operators:
            x, other = (values[at] for at in operator.inputs)
            y = np.empty_like(x)
            if operator.name == "ADD":
                sizes = count(x.size // other.size), count(other.size)
                library.add(session, x.ctypes, other.ctypes, y.ctypes, *sizes)
            else:
                data = library.reshape(x.ctypes, y.ctypes, count(x.size))
                if ctypes.addressof(data.contents) != y.ctypes.data:
                    y = np.ctypeslib.as_array(data, [x.size])
                y = y.reshape(other)
            values[operator.outputs[0]] = y
        return [values[at] for at in body.outputs]

    return run
"""
# The lane at fault, and the kinds of finding that it may have.
FAULTS = {
    "SHARED_SCRATCH": ("npu:concurrent", {"unstable", "wrong-value"}),
    "KEPT_SIZE": ("npu:copy", {"unstable"}),
    "ALIAS": ("npu:copy", {"changed-output"}),
}


def check(folder, fault, **options):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs a C compiler and glibc")
    folder.mkdir(exist_ok=True)
    (folder / "runtime.c").write_text(RUNTIME)
    flags = ["-shared", "-fPIC", "-O1", *(f"-D{name}={int(name == fault)}" for name in FAULTS)]
    subprocess.run(["cc", *flags, "runtime.c", "-o", "runtime.so"], cwd=folder, check=True)
    (folder / "npu.py").write_text(BACKEND.format(library=str(folder / "runtime.so")))
    model = ModelBuilder()
    x = model.input([-1, WIDTH])
    model.output(
        model.op("ADD", [x, np.linspace(1, 2, WIDTH, dtype=np.float32)]),
        model.op("RESHAPE", [x, np.array([-1], np.int32)], [-1]),
    )
    path = model.save(folder / "model.tflite")
    return difftest.check(path, backends=[folder / "npu.py"], out=folder / "out", **options)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_one_finding_in_ten_runs_of_ten(tmp_path, fault):
    (lane, kinds), fingerprints = FAULTS[fault], set()
    for seed in range(10):
        paths = "all" if seed == 0 else "copy,concurrent"
        result = check(tmp_path / str(seed), fault, paths=paths, cases=8, seed=seed)
        (finding,) = result.models[0].findings
        assert finding.lane == lane and finding.kind in kinds
        fingerprints.add(finding.fingerprint)
    assert len(fingerprints) == 1
    assert subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True).returncode == 1
    assert replay(Path(finding.repro)).now


def test_the_healthy_runtime_passes_with_two_inferences_at_once(tmp_path):
    result = check(tmp_path, "", paths="concurrent", cases=8, seed=0)
    assert result.passed and [item.verdict for item in result.models[0].comparisons] == ["identical"]
    assert [lane.concurrent_runs for lane in result.models[0].lanes] == [0, 2]
