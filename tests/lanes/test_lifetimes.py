"""Constants that are freed too early must show every time."""

import shutil
import subprocess
import sys

import pytest

import difftest
from tests.scripts import add_model

# It adds the weights to its input. The offset keeps them clear of what free() writes into a block.
RUNTIME = """
#include <stdlib.h>
#include <string.h>
enum { OFFSET = 64 };
void *load(const float *weights, int count) {
    float *block = malloc((OFFSET + count + OFFSET) * sizeof(float));
    memcpy(block + OFFSET, weights, count * sizeof(float));
    if (FREES) free(block);
    return block + OFFSET;
}
void run(const float *weights, const float *x, float *y, int count) {
    for (int i = 0; i < count; i++) y[i] = x[i] + weights[i];
}
"""
BACKEND = """
import ctypes
import numpy as np
from difftest.formats.files import parse_model
from difftest.formats.storage import constant_value

FORMATS, library = ["tflite"], ctypes.CDLL({library!r})
library.load.restype = ctypes.c_void_p


def load(path):
    graph = parse_model(open(path, "rb").read())
    constants = [constant_value(item) for item in graph.tensors() if item.constant]
    if len(constants) != 1 or graph.subgraphs[0].operators[0].name != "ADD":
        raise NotImplementedError
    weights = ctypes.c_void_p(library.load(constants[0].ctypes, constants[0].size))

    def run(inputs):
        y = np.empty_like(inputs[0])
        library.run(weights, inputs[0].ctypes, y.ctypes, y.size)
        return [y]

    return run
"""


@pytest.fixture
def native(tmp_path):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs a C compiler and glibc")

    def build(frees):
        (tmp_path / "runtime.c").write_text(RUNTIME)
        flags = ["-shared", "-fPIC", "-O0", "-w", f"-DFREES={int(frees)}"]
        subprocess.run(["cc", *flags, "runtime.c", "-o", "runtime.so"], cwd=tmp_path, check=True)
        (tmp_path / "npu.py").write_text(BACKEND.format(library=str(tmp_path / "runtime.so")))
        return tmp_path / "npu.py"

    return build


@pytest.mark.slow
def test_freed_constants_are_found_in_ten_runs_of_ten(tmp_path, native):
    model, backend = add_model(tmp_path / "add.tflite"), native(frees=True)
    for seed in range(10):
        paths = "all" if seed == 0 else "copy,poisoned"
        result = difftest.check(
            model, backends=[backend], paths=paths, cases=2, seed=seed, out=tmp_path / str(seed)
        )
        (finding, *_) = (item for item in result.models[0].findings if "npu:poisoned" in item.lanes)
    assert subprocess.run([sys.executable, f"{finding.repro}/repro.py"], capture_output=True).returncode == 1


def test_constants_that_are_kept_pass_on_the_new_paths(tmp_path, native):
    model, backend = add_model(tmp_path / "add.tflite"), native(frees=False)
    result = difftest.check(
        model, backends=[backend], paths="copy,poisoned,shared", cases=3, out=tmp_path / "out"
    )
    assert result.passed and [item.verdict for item in result.models[0].comparisons] == ["identical"] * 2
