"""Saves a caller's PyTorch module for a worker: as a program, or as it is if it cannot be traced.

The caller has imported torch.
"""

from __future__ import annotations

import copy
import inspect
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..cases.generation import case_source
from ..errors import UsageError
from ..formats.graph import Graph
from .ports import CHANNELS_LAST
from .program import PROGRAM_SUFFIX

_WRAPPED = "difftest_module"  # in front of each submodule's name
_EAGER = b"difftest eager module 1\n"  # tells the backend `torch` that a pickled module follows
_PLANAR = (0, 3, 1, 2)


def is_of_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module | torch.export.ExportedProgram)


def save_program(module: Any, graph: Graph, folder: Path) -> Path:
    """`graph` is the module's export, whose inputs it is traced with."""
    torch, path = sys.modules["torch"], folder / f"{type(module).__name__}{PROGRAM_SUFFIX}"
    if getattr(module, "training", False) and any(_is_random_in_training(item) for item in module.modules()):
        raise UsageError("the module is in training mode, where dropout and batch norm differ; call .eval()")
    try:
        if isinstance(module, torch.export.ExportedProgram):
            torch.export.save(module, path)
        else:
            _save_module(module, graph, path)
    except Exception as error:  # this runs the caller's code
        raise UsageError(
            f"the module does not run on the model's inputs, or cannot be saved: {error!s:.500}"
        ) from None
    return path


def _is_random_in_training(module: Any) -> bool:
    return bool(getattr(module, "p", 0) or getattr(module, "track_running_stats", False))


def _save_module(module: Any, graph: Graph, path: Path) -> None:
    torch, tensors = sys.modules["torch"], graph.subgraphs[0].input_tensors
    # Tracing takes a size of 0 or 1 for a fixed one.
    cases = iter(case_source(graph, seed=0, values="ordinary", ranges={}, shapes={}, has_large=False))
    examples = max(
        (next(cases).inputs for _ in range(8)),
        key=lambda inputs: sum(size > 1 for item in inputs for size in item.shape),
    )
    inputs = tuple(
        torch.from_numpy(np.array(value, np.float32 if item.quantization else None))
        for value, item in zip(examples, tensors, strict=True)
    )
    axes = [tensor.dynamic_axes for tensor in tensors]
    wrapper = _flat(module, [tensor.name for tensor in tensors])
    try:
        outputs = copy.deepcopy(wrapper)(*inputs)
    except RuntimeError:
        if not any(item.ndim == 4 for item in inputs) or graph.format not in CHANNELS_LAST:
            raise
        axes = [
            tuple(map(_PLANAR.index, own)) if x.ndim == 4 else own
            for x, own in zip(inputs, axes, strict=True)
        ]
        inputs = tuple(item.permute(_PLANAR).contiguous() if item.ndim == 4 else item for item in inputs)
        outputs = copy.deepcopy(wrapper)(*inputs)
    dynamic = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes)
    try:
        torch.export.save(torch.export.export(wrapper, inputs, dynamic_shapes=(dynamic,)), path)
    except Exception:  # tracing raises many types, as for a branch on a tensor's value
        names = [*(tensor.name for tensor in tensors), *(f"output_{at}" for at in range(len(outputs)))]
        axes += [tuple(range(item.ndim)) if any(axes) else () for item in outputs]
        ports = [
            (at, name, str(value.dtype).removeprefix("torch."), _open_sizes(value.shape, own))
            for at, (name, value, own) in enumerate(zip(names, (*inputs, *outputs), axes, strict=True))
        ]
        import cloudpickle  # which saves classes that no module has, as in a notebook

        saved = cloudpickle.dumps((wrapper, ports[: len(inputs)], ports[len(inputs) :]))
        path.write_bytes(_EAGER + pickle.dumps(list(map(os.path.abspath, sys.path))) + saved)


def _open_sizes(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(-1 if axis in axes else size for axis, size in enumerate(shape))


def _flat(module: Any, names: Sequence[str]) -> Any:
    """Returns a module that takes the inputs in order, and gives a tuple of tensors."""
    by_name = set(names) <= inspect.signature(module.forward).parameters.keys()

    def forward(self: Any, *inputs: Any) -> Any:
        torch, inner = sys.modules["torch"], getattr(self, _WRAPPED)
        outputs = inner(**dict(zip(names, inputs, strict=True))) if by_name else inner(*inputs)
        return tuple(item for item in torch.utils._pytree.tree_leaves(outputs) if torch.is_tensor(item))

    wrapper = type("Flat", (sys.modules["torch"].nn.Module,), {"forward": forward})()
    setattr(wrapper, _WRAPPED, module)
    return wrapper
