"""Installs difftest into this Python and runs a short suite.

With --lowest, at pyproject.toml's lower bounds.
"""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ("hdf5", "onnx")
TESTS = (
    "cases/test_recorded.py",
    "compatibility",
    "interpreters/test_litert.py",
    "interpreters/test_onnxruntime.py",
    "lanes/test_lane.py",
    "report/test_html.py",
    "test_assertion.py",
    "test_build.py",
)

project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
needs = [
    *project["dependencies"],
    *(item for name in EXTRAS for item in project["optional-dependencies"][name]),
]
pins = [re.sub(r">=([\d.]+)", r"==\1", item, count=1) for item in needs] if "--lowest" in sys.argv else []
environment = {name: value for name, value in os.environ.items() if not name.startswith("DIFFTEST_")}
for command in (
    ["pip", "install", "--quiet", "--editable", f".[{','.join(EXTRAS)}]", "pytest-xdist", *pins],
    ["pytest", "-q", "-n", "auto", *(f"tests/{name}" for name in TESTS)],
):
    if status := subprocess.call([sys.executable, "-m", *command], cwd=ROOT, env=environment):
        sys.exit(status)
