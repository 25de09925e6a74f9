"""Saves a caller's PyTorch module as a program, so that a worker can run it.

The caller has imported torch.
"""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..cases.generation import case_source
from ..errors import UsageError
from ..formats.graph import Graph
from .source import PROGRAM_SUFFIX

_WRAPPED = "difftest_module"  # in front of each submodule's name


def is_of_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


def save_program(module: Any, graph: Graph, folder: Path) -> Path:
    """`graph` is the module's export, whose inputs it is traced with."""
    torch, path = sys.modules["torch"], folder / f"{type(module).__name__}{PROGRAM_SUFFIX}"
    if getattr(module, "training", False) and any(_is_random_in_training(item) for item in module.modules()):
        raise UsageError("the module is in training mode, where dropout and batch norm differ; call .eval()")
    try:
        torch.export.save(
            module if isinstance(module, torch.export.ExportedProgram) else _exported(module, graph), path
        )
    except Exception as error:  # tracing runs the caller's code
        raise UsageError(
            f"torch.export fails on the module, so pass a program of your own: {error!s:.500}"
        ) from None
    return path


def _is_random_in_training(module: Any) -> bool:
    return bool(getattr(module, "p", 0) or getattr(module, "track_running_stats", False))


def _exported(module: Any, graph: Graph) -> Any:
    torch, tensors = sys.modules["torch"], graph.subgraphs[0].input_tensors
    names = [tensor.name for tensor in tensors]
    by_name = set(names) <= inspect.signature(module.forward).parameters.keys()

    def forward(self: Any, *inputs: Any) -> Any:
        inner = getattr(self, _WRAPPED)
        outputs = inner(**dict(zip(names, inputs, strict=True))) if by_name else inner(*inputs)
        return tuple(item for item in torch.utils._pytree.tree_leaves(outputs) if torch.is_tensor(item))

    wrapper = type("Flat", (torch.nn.Module,), {"forward": forward})()
    setattr(wrapper, _WRAPPED, module)
    # Tracing takes a size of 0 or 1 for a fixed one.
    cases = iter(case_source(graph, seed=0, values="ordinary", ranges={}, shapes={}))
    examples = max(
        (next(cases).inputs for _ in range(8)),
        key=lambda inputs: sum(size > 1 for item in inputs for size in item.shape),
    )
    inputs = [
        torch.from_numpy(np.array(value, np.float32 if item.quantization else None))
        for value, item in zip(examples, tensors, strict=True)
    ]
    dynamic = tuple(dict.fromkeys(tensor.dynamic_axes, torch.export.Dim.AUTO) for tensor in tensors)
    try:
        return torch.export.export(wrapper, tuple(inputs), dynamic_shapes=(dynamic,))
    except RuntimeError:
        if not any(item.ndim == 4 for item in inputs) or graph.format not in ("tflite", "circle"):
            raise
        planar = tuple(item.permute(0, 3, 1, 2).contiguous() if item.ndim == 4 else item for item in inputs)
        return torch.export.export(wrapper, planar)
