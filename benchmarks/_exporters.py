"""Runs the scripts that need PyTorch and the exporters, in an environment of their own."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

import platformdirs

from . import NotRunError

TORCH_VARIABLE = "DIFFTEST_TORCH"  # an environment with the packages that docs/measurements.md lists


def exporters() -> str:
    if not os.environ.get(TORCH_VARIABLE):
        raise NotRunError(f"set {TORCH_VARIABLE} to an environment with torch and the exporters")
    return os.environ[TORCH_VARIABLE]


def run_script(name: str, *arguments: str | Path) -> str:
    """Returns what it has printed."""
    command = [Path(exporters(), "bin", "python"), "-I", Path(__file__).with_name(name), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise NotRunError(done.stderr[-2000:])
    return done.stdout


def converted_by(name: str) -> Path:
    """Returns the folder of a script's conversions. They take long to make, so they are kept in the cache."""
    folder = platformdirs.user_cache_path("difftest") / "benchmarks" / Path(name).stem.lstrip("_")
    folder.mkdir(parents=True, exist_ok=True)
    run_script(name, folder)
    return folder
