"""ONE's HDF5 files: /value/<record>/<input>, or /value/<input> for the one record of an nnpackage's test."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array, Graph, Tensor
from .array_files import require_tensor_size
from .case import Case
from .file_kinds import HDF5_MAGIC, head_of
from .raw_files import from_raw
from .recorded import naming, require_memory
from .sample_values import Converter

NEEDS_H5PY = "reading HDF5 needs h5py; install it with `pip install 'model-difftest[hdf5]'`"


def has_h5py() -> bool:
    return importlib.util.find_spec("h5py") is not None


def holds_other_data(path: Path) -> bool:
    """Whether the file is known to be no sample, as Keras's weights are. A damaged one may have been one."""
    if path.name.endswith("input.h5"):
        return False
    if head_of(path) != HDF5_MAGIC:
        return os.access(path, os.R_OK)
    with contextlib.suppress(UsageError), _reading(path), _opened(path) as (_, file):
        return "value" not in list(file)
    return False


def expected_beside(path: Path) -> Path | None:
    expected = path.with_name(path.name.removesuffix("input.h5") + "expected.h5")
    return expected if path.name.endswith("input.h5") and os.path.lexists(expected) else None


def load_hdf5(path: Path, graph: Graph, converter: Converter, memory_bytes: float) -> Iterator[Case]:
    """Yields a case for each record, on the first entry of the model that it fits."""
    with contextlib.ExitStack() as files:
        inputs, expected = _Records(path, files), expected_beside(path)
        outputs = _Records(expected, files) if expected else None
        if outputs and outputs.count != inputs.count:
            raise UsageError(
                f"{expected}: it has {outputs.count} records, and {path.name} has {inputs.count}"
            )
        for number in range(inputs.count):
            given = inputs.read(number, memory_bytes)
            results = outputs.read(number, memory_bytes) if outputs else []
            misfits = []
            for entry in graph.entries:
                body = graph.subgraphs[entry.subgraph]
                try:
                    with naming(f"{path}: record {number}"):
                        arrays = inputs.decoded(given, body.input_tensors)
                        case = converter.inputs(arrays, entry.subgraph, f"{number} of {path}")
                    with naming(f"{expected}: record {number}"):
                        arrays = outputs.decoded(results, body.output_tensors) if outputs else []
                        case = replace(
                            case, number=number, expected=converter.outputs(arrays, entry.subgraph)
                        )
                except UsageError as invalid:
                    misfits.append(invalid)
                else:
                    yield case
                    break
            else:
                raise misfits[0]


class _Records:
    def __init__(self, path: Path, files: contextlib.ExitStack) -> None:
        self._path = path
        with _reading(path):
            self._h5py, file = files.enter_context(_opened(path))
            self._value = _child(self._h5py, file, "value")
            if not isinstance(self._value, self._h5py.Group):
                raise UsageError("/value is no group")
            if not len(self._value):
                raise UsageError("/value is empty")
            self._is_flat = isinstance(_child(self._h5py, self._value, "0"), self._h5py.Dataset)
            self._is_raw = "rawData" in self._value.attrs
            self.count = 1 if self._is_flat else len(self._value)

    def read(self, number: int, memory_bytes: float) -> list[Array]:
        h5py = self._h5py
        with _reading(self._path):
            datasets = _children(
                h5py, self._value if self._is_flat else _child(h5py, self._value, str(number))
            )
            require_memory(
                f"record {number}", sum(_declared_bytes(h5py, item) for item in datasets), memory_bytes
            )
            return [_array(h5py, item) for item in datasets]

    def decoded(self, arrays: list[Array], tensors: Sequence[Tensor]) -> list[Array]:
        if not self._is_raw or len(arrays) != len(tensors):
            return arrays
        return [from_raw(item.tobytes(), tensor) for item, tensor in zip(arrays, tensors, strict=True)]


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with naming(path):
        path.stat()
        try:
            yield
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"not a readable HDF5 file: {' '.join(str(error).split())[:200]}") from None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yields h5py, and the file."""
    if not path.is_file():
        raise UsageError("not a regular file")
    if not has_h5py():
        raise UsageError(NEEDS_H5PY)
    h5py = importlib.import_module("h5py")
    with h5py.File(path, "r", locking=False) as file:
        yield h5py, file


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


def _declared_bytes(h5py: Any, dataset: Any) -> int:
    """A chunk is unpacked whole, and may be larger than its array."""
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        raise UsageError(f"{dataset.name} is no array")
    if dataset.external or dataset.is_virtual:
        raise UsageError(f"{dataset.name} is stored in another file, which is never read")
    require_tensor_size(dataset.name, dataset.shape, dataset.dtype)
    return int(max(math.prod(dataset.shape), math.prod(dataset.chunks or ())) * dataset.dtype.itemsize)


def _array(h5py: Any, dataset: Any) -> Array:
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if dataset.dtype.hasobject and not is_text:
        raise UsageError(f"{dataset.name} holds objects, not numbers")
    return np.asarray(dataset[()], "S" if is_text else None)
