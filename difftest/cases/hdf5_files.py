"""ONE's HDF5 files: /value/<record>/<input>, or /value/<input> for the one record of an nnpackage's test."""

from __future__ import annotations

import importlib
import importlib.util
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Graph, Tensor
from ..formats.validation import MAX_TENSOR_BYTES
from .case import Case, Origin
from .raw_files import from_raw
from .recorded import fit_all, naming

SUFFIXES = (".h5", ".hdf5")
NEEDS_H5PY = "reading HDF5 needs h5py; install it with `pip install 'model-difftest[hdf5]'`"
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@dataclass(frozen=True)
class _Records:
    path: Path
    arrays: list[list[Array]]
    is_raw: bool

    def fitted(self, number: int, tensors: Sequence[Tensor], role: str) -> tuple[Array, ...]:
        arrays = self.arrays[number]
        with naming(f"{self.path}: record {number}"):
            if self.is_raw and len(arrays) == len(tensors):
                arrays = [
                    from_raw(item.tobytes(), tensor) for item, tensor in zip(arrays, tensors, strict=True)
                ]
            return fit_all(arrays, tensors, role)


def has_h5py() -> bool:
    return importlib.util.find_spec("h5py") is not None


def is_hdf5(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def expected_beside(path: Path) -> Path | None:
    expected = path.with_name(path.name.removesuffix("input.h5") + "expected.h5")
    return expected if path.name.endswith("input.h5") and os.path.lexists(expected) else None


def load_hdf5(path: Path, graph: Graph) -> list[Case]:
    """Loads an HDF5 file's cases, for the first entry of the model that they all fit."""
    inputs, expected = _read(path), expected_beside(path)
    outputs = _read(expected) if expected else None
    if outputs and len(outputs.arrays) != len(inputs.arrays):
        counts = f"{len(outputs.arrays)} records, and {path.name} has {len(inputs.arrays)}"
        raise UsageError(f"{expected}: it has {counts}")
    misfits = []
    for entry in graph.entries:
        body = graph.subgraphs[entry.subgraph]
        try:
            return [
                Case(
                    inputs.fitted(number, body.input_tensors, "input"),
                    entry.subgraph,
                    origin=Origin.RECORDED,
                    number=number,
                    expected=outputs.fitted(number, body.output_tensors, "output") if outputs else None,
                    source=f"{number} of {path}",
                )
                for number in range(len(inputs.arrays))
            ]
        except UsageError as invalid:
            misfits.append(invalid)
    raise misfits[0]


def _read(path: Path) -> _Records:
    with naming(path):
        path.stat()
        if not path.is_file():
            raise UsageError("not a regular file")
        if not has_h5py():
            raise UsageError(NEEDS_H5PY)
        h5py = importlib.import_module("h5py")
        try:
            with h5py.File(path, "r", locking=False) as file:
                value = _child(h5py, file, "value")
                children = _children(h5py, value)
                if not children:
                    raise UsageError("/value is empty")
                is_flat = isinstance(children[0], h5py.Dataset)
                records = [children] if is_flat else [_children(h5py, child) for child in children]
                arrays = [[_array(h5py, item) for item in record] for record in records]
                return _Records(path, arrays, "rawData" in value.attrs)
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"not a readable HDF5 file: {' '.join(str(error).split())[:200]}") from None


def _child(h5py: Any, group: Any, name: str) -> Any:
    place, link = f"{group.name.rstrip('/')}/{name}", group.get(name, getlink=True)
    if link is None:
        raise UsageError(f"it has no {place}")
    if not isinstance(link, h5py.HardLink):
        raise UsageError(f"{place} is a link, which is never followed")
    return group[name]


def _children(h5py: Any, group: Any) -> list[Any]:
    if not isinstance(group, h5py.Group):
        raise UsageError(f"{group.name} is no group")
    return [_child(h5py, group, str(number)) for number in range(len(group))]


def _array(h5py: Any, dataset: Any) -> Array:
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise UsageError(f"{dataset.name} is no array")
    if dataset.external or dataset.is_virtual:
        raise UsageError(f"{dataset.name} is stored in another file, which is never read")
    if math.prod(size or 1 for size in dataset.shape) * dataset.dtype.itemsize > MAX_TENSOR_BYTES:
        raise UsageError(
            f"{dataset.name} is beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor"
        )
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if dataset.dtype.hasobject and not is_text:
        raise UsageError(f"{dataset.name} holds objects, not numbers")
    return np.asarray(dataset[()], "S" if is_text else None)
