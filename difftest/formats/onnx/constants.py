"""Initialisers and tensor attributes as tensors, without copying what the files hold."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...errors import ModelError
from ..files import mapped
from ..graph import Companion, Constant, Tensor
from ..storage import PACKED_BITS, as_constant, dense_bytes
from ..validation import check_tensor
from .terms import DTYPES, PROTO, package, type_name


class Constants:
    def __init__(self, path: Path | None) -> None:
        self.companions: dict[str, Companion] = {}
        self._path = path
        self._files: dict[str, memoryview] = {}
        self._shared: dict[tuple[str, int, int], Constant] = {}

    def tensor(self, proto: Any, name: str, stored: Constant | None = None) -> Tensor:
        """`stored` is its raw data, if that was left in the model's file."""
        dtype = DTYPES.get(proto.data_type, f"data type {proto.data_type}")
        bare = Tensor(name, dtype, tuple(proto.dims), opaque="" if proto.data_type in DTYPES else dtype)
        try:
            if any(size < 0 for size in bare.shape):
                raise ModelError(f"its shape {list(bare.shape)} has a negative size")
            if proto.data_location == proto.EXTERNAL:
                stored = self._external({entry.key: entry.value for entry in proto.external_data}, bare)
            tensor = replace(bare, constant=stored or _inline(proto, bare))
            if bare.opaque and not stored and not proto.HasField("raw_data"):  # its data is in a typed field
                tensor = replace(tensor, extras={PROTO: proto})
            check_tensor(tensor)
        except ModelError as error:
            raise ModelError(f'tensor "{name}": {error}') from None
        return tensor

    def _external(self, entries: dict[str, str], tensor: Tensor) -> Constant:
        location, offset, length = (entries.get(key, "") for key in ("location", "offset", "length"))
        if not all(
            text.isascii() and text.isdecimal() and len(text) < 20 for text in (offset, length) if text
        ):
            raise ModelError("its external offset or length is no number")
        if location not in self._files:
            self._files[location] = self._open(location)
        data, start = self._files[location], int(offset or 0)
        size = int(length or dense_bytes(tensor.dtype, tensor.size) or 0)
        if start + size > len(data):
            raise ModelError(f"{location} is truncated: it has {len(data)} bytes, not {start + size}")
        constant = Constant(np.frombuffer(data[start : start + size], np.uint8), start, external=True)
        return self._shared.setdefault((location, start, size), constant)

    def _open(self, location: str) -> memoryview:
        if self._path is None:
            raise ModelError(f"its data is in {location}, and the model has no folder")
        parts = PurePosixPath(str(location).replace("\\", "/"))
        leaves = parts.is_absolute() or ".." in parts.parts or "\0" in str(location)
        path = self._path.parent / str(location)
        # A download cache links a model and its data into one folder elsewhere.
        homes = (os.path.realpath(self._path.parent), os.path.dirname(os.path.realpath(self._path)))
        if leaves or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
            raise ModelError(f"its external data {location} leaves the model's folder")
        try:
            data = mapped(path)
        except ModelError as error:
            raise ModelError(f"its external data {location}: {error}") from None
        self.companions[location] = Companion(path, location)
        return data


def sparse_tensor(proto: Any, name: str) -> Tensor:
    """Only a runtime reads it. Its message is kept, so that the rest of the model can still be rewritten."""
    dtype, nothing = type_name(proto.values.data_type), Constant(np.zeros(0, np.uint8))
    return Tensor(
        name, dtype, tuple(proto.dims), constant=nothing, opaque="sparse storage", extras={PROTO: proto}
    )


def _inline(proto: Any, tensor: Tensor) -> Constant:
    if proto.HasField("raw_data") or tensor.opaque:
        return Constant(np.frombuffer(proto.raw_data, np.uint8))
    if tensor.dtype == "string":
        if len(proto.string_data) != tensor.size:
            raise ModelError(f"it has {len(proto.string_data)} strings, not {tensor.size}")
        return as_constant(np.array(list(proto.string_data), "S"), "string")
    try:
        values = package().numpy_helper.to_array(proto)
    except (ValueError, TypeError, OverflowError):
        raise ModelError(f"its data does not fit {tensor.describe()}") from None
    return as_constant(values.astype(np.int8) if tensor.dtype in PACKED_BITS else values, tensor.dtype)
