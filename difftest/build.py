"""Write a small model in Python, and check it on any backend. See docs/building.md."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .cases.store import npz_bytes
from .errors import UnsupportedError, UsageError
from .formats.files import write_model
from .formats.graph import Graph
from .formats.onnx.builder import OnnxBuilder
from .formats.pte.builder import ProgramBuilder
from .formats.tflite.builder import ModelBuilder, quantized
from .results import Result
from .runner.run import check

__all__ = ["ModelBuilder", "OnnxBuilder", "ProgramBuilder", "check_model", "quantized", "save"]

Buildable = ModelBuilder | ProgramBuilder | OnnxBuilder | Graph


def save(model: Buildable, path: str | Path) -> Path:
    """Writes a builder's model to a file. Also takes a graph drawn from `difftest.strategies.models`."""
    try:
        write_model(model if isinstance(model, Graph) else model.graph(), Path(path))
    except UnsupportedError as error:
        raise UsageError(f"the model cannot be written: {error}") from None
    return Path(path)


def check_model(
    model: Buildable,
    inputs: Sequence[ArrayLike] | None = None,
    expected: Sequence[ArrayLike] = (),
    **options: Any,
) -> Result:
    """Checks a built model, as `difftest.check` does a file.

    If `inputs` are given, only those are run, unless `cases` asks for generated ones too.
    """
    if len(expected) and inputs is None:
        raise UsageError("expected outputs need their inputs")
    graph = model if isinstance(model, Graph) else model.graph()
    with tempfile.TemporaryDirectory(prefix="difftest-") as folder:
        path = save(graph, Path(folder, f"model.{graph.format}"))
        if inputs is not None:
            roles = (("input", inputs), ("output", expected))
            arrays = {
                f"{role}_{at}": np.asarray(value) for role, values in roles for at, value in enumerate(values)
            }
            Path(folder, "model.io.npz").write_bytes(npz_bytes(arrays))
            options = {"cases": 0} | options
        return check(path, **options)
