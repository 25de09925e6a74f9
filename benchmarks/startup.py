"""the default check of the smallest example, over importing numpy, hypothesis and LiteRT"""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from difftest.lanes.discovery import resolve

from . import NotRunError, Ratio

ROOT = Path(__file__).parents[1]
ROUNDS = 7
IMPORTS = "import numpy, hypothesis, ai_edge_litert.interpreter"


def measure() -> Iterator[Ratio]:
    for package in ("difftest", "interpreters"):  # as an install does
        compileall.compile_dir(ROOT / package, quiet=1)
    model = min(
        (path for path in (ROOT / "models").iterdir() if path.suffix in (".tflite", ".circle")),
        key=os.path.getsize,
    )
    with tempfile.TemporaryDirectory() as folder:
        names = ", ".join(item.name for item in resolve([], Path(folder)) if "tflite" in item.formats)
        commands = (["-m", "difftest", "--model", str(model)], ["-c", IMPORTS])
        rounds = [[_seconds(command, folder) for command in commands] for _ in range(ROUNDS)]
    check, imports = map(statistics.median, zip(*rounds, strict=True))
    print(f"  {model.name} on {names}: {check:.2f} s; the imports: {imports:.2f} s")
    yield Ratio("check over imports", check / imports, under=4)


def _seconds(arguments: list[str], folder: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise NotRunError(f"it ended with status {done.returncode}: {(done.stdout + done.stderr)[-300:]}")
    return time.perf_counter() - started
