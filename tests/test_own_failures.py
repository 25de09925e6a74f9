"""A bug in difftest never passes, and neither does a Python that lacks something optional fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import difftest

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
