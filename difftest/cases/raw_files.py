"""ONE's raw tensor files: MODEL.input0.., and optionally MODEL.output0.. with MODEL.output0.shape.."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from ..errors import UnsupportedError, UsageError
from ..formats.graph import Array, Graph, Subgraph, Tensor
from ..formats.storage import numpy_dtype
from ..formats.validation import MAX_TENSOR_BYTES
from ..ops.inputs.use import Shape
from .case import Case, Origin
from .recorded import fit_all, naming, require_memory

_INPUT = re.compile(r"(.*)input(?:0|[1-9][0-9]*)?", re.DOTALL)
_LARGEST_SHAPE_FILE = 4096


def raw_prefix(path: Path) -> str | None:
    """Returns the part of the path before `input0`, given any input file or their common prefix."""
    match = _INPUT.fullmatch(str(path))
    return match[1] if match and (os.path.lexists(path) or os.path.lexists(f"{match[1]}input0")) else None


def raw_files(prefix: str) -> list[Path]:
    files = _numbered(prefix, "input") + _numbered(prefix, "output")
    return files + list(filter(os.path.lexists, map(_shape_file, files)))


def load_raw(prefix: str, graph: Graph, memory_bytes: float) -> Case:
    """Loads raw tensor files as a case, for the first entry of the model that they fit."""
    with naming(f"{prefix}input0"):
        require_memory(
            "the sample", sum(map(os.path.getsize, filter(Path.is_file, raw_files(prefix)))), memory_bytes
        )
    misfits = []
    for entry in graph.entries:
        try:
            inputs, outputs = _tensors(prefix, graph.subgraphs[entry.subgraph])
        except UsageError as invalid:
            misfits.append(invalid)
        else:
            return Case(inputs, entry.subgraph, True, Origin.RECORDED, 0, outputs or None, f"{prefix}input0")
    raise misfits[0]


def from_raw(data: bytes, tensor: Tensor, shape: Shape | None = None) -> Array:
    """Decodes little-endian, row-major bytes. Without `shape`, one dynamic dimension may vary."""
    if tensor.dtype == "string":
        raise UnsupportedError("strings cannot be given as raw bytes")
    kind = numpy_dtype(tensor.dtype)
    stated = shape is not None
    shape = _inferred(tensor, len(data) // kind.itemsize) if shape is None else shape
    if (size := math.prod(shape) * kind.itemsize) != len(data):
        wanted = f"{tensor.dtype}{list(shape)} of its .shape file" if stated else tensor.describe()
        raise UsageError(f"it has {len(data)} bytes, and {wanted} takes {size}")
    values = np.frombuffer(data, np.uint8) != 0 if tensor.dtype == "bool" else np.frombuffer(data, kind)
    return values.reshape(shape)


def _inferred(tensor: Tensor, elements: int) -> Shape:
    shape = list(tensor.shape)
    if elements != tensor.size and len(tensor.dynamic_axes) == 1:
        (axis,) = tensor.dynamic_axes
        shape[axis] = elements // max(1, math.prod(shape[:axis] + shape[axis + 1 :]))
    return tuple(shape)


def _numbered(prefix: str, role: str) -> list[Path]:
    return list(takewhile(os.path.lexists, (Path(f"{prefix}{role}{number}") for number in count())))


def _shape_file(path: Path) -> Path:
    return Path(f"{path}.shape")


def _tensors(prefix: str, body: Subgraph) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    given = list(_read_all(prefix, "input", body.input_tensors))
    with naming(f"{prefix}input0"):
        inputs = fit_all(given, body.input_tensors, "input")
    numbers = range(len(body.outputs) + 1)  # one too many is an error, and must not be overlooked
    has_outputs = any(os.path.lexists(f"{prefix}output{number}") for number in numbers)
    return inputs, tuple(_read_all(prefix, "output", body.output_tensors)) if has_outputs else ()


def _read_all(prefix: str, role: str, tensors: Sequence[Tensor]) -> Iterator[Array]:
    if os.path.lexists(extra := f"{prefix}{role}{len(tensors)}"):
        raise UsageError(f"{extra}: the model has only {len(tensors)} {role}s")
    for number, tensor in enumerate(tensors):
        path = Path(f"{prefix}{role}{number}")
        shape = _shape(_shape_file(path), tensor)
        with naming(path):
            value = from_raw(_content(path, MAX_TENSOR_BYTES), tensor, shape)
        yield value


def _shape(path: Path, tensor: Tensor) -> Shape | None:
    if not os.path.lexists(path):
        return None
    with naming(path):
        text = _content(path, _LARGEST_SHAPE_FILE).decode("utf-8-sig", "replace").strip()
        sizes = [size.strip() for size in text.removesuffix(",").split(",")] if text else []
        if len(sizes) > 32 or not all(re.fullmatch(r"[0-9]{1,9}", size) for size in sizes):
            raise UsageError(f"{text[:40]!r} is not a list of sizes such as 1,8,8,3")
        shape = tuple(map(int, sizes))
        if math.prod(size or 1 for size in shape) > MAX_TENSOR_BYTES:
            raise UsageError(f"the shape is beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor")
    return () if shape == (1,) and not tensor.shape else shape  # ONE writes a scalar's shape as 1


def _content(path: Path, limit: int) -> bytes:
    size = path.stat().st_size
    if not path.is_file():
        raise UsageError("not a regular file")
    if size > limit:
        raise UsageError(f"its {size} bytes are beyond the limit of {limit}")
    return path.read_bytes()
