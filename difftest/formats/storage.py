"""How tensors are stored: element types, packed nibbles, strings and sparse layouts."""

from __future__ import annotations

import math
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ..errors import ModelError, UnsupportedError
from .graph import Array, Constant, SparseLevel, Sparsity, Tensor

PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}
_NUMPY_NAMES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """The type of the array that holds such elements; sub-byte integers widen to a byte."""
    if dtype in _NUMPY_NAMES:
        return np.dtype(dtype)
    if dtype in PACKED_BITS:
        return np.dtype(np.uint8 if dtype.startswith("u") else np.int8)
    if dtype == "string":
        return np.dtype("S")
    if is_container(dtype):
        return np.dtype(object)
    if dtype == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    raise UnsupportedError(f"tensors of type {dtype} are not supported")


def is_container(dtype: str) -> bool:
    """Whether it is a type such as sequence(float32), whose values hold tensors and stay inside a model."""
    return dtype.startswith(("sequence(", "optional("))


def is_handle(dtype: str) -> bool:
    """Whether such a value can be neither an input nor an output of a model that a lane runs."""
    return dtype == "resource" or is_container(dtype)


def dtype_name(array: Array) -> str:
    return "string" if array.dtype.kind == "S" else _name_of(array.dtype)


@cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which takes longer than many a small operator."""
    return dtype.name


def is_float(dtype: str) -> bool:
    return dtype in ("float16", "bfloat16", "float32", "float64")


def integer_range(dtype: str) -> tuple[int, int]:
    bits = PACKED_BITS.get(dtype) or 8 * numpy_dtype(dtype).itemsize
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def dense_bytes(dtype: str, count: int) -> int | None:
    """The bytes that `count` elements take in a file, or None where the type has no fixed size."""
    if dtype in PACKED_BITS:
        return -(-count * PACKED_BITS[dtype] // 8)
    if dtype == "bfloat16":
        return 2 * count
    return count * np.dtype(dtype).itemsize if dtype in _NUMPY_NAMES else None


def constant_value(tensor: Tensor) -> Array:
    """A constant's dense elements: a view of its bytes, unless they are packed, sparse or strings."""
    if tensor.opaque:
        raise UnsupportedError(f'tensor "{tensor.name}" uses {tensor.opaque}')
    assert tensor.constant is not None
    raw = tensor.constant.raw
    if tensor.dtype == "string":
        return _unpack_strings(raw, tensor.size).reshape(tensor.shape)
    if order := tensor.dim_order:
        stored = _elements(raw, tensor.dtype, tensor.size).reshape([tensor.shape[axis] for axis in order])
        return stored.transpose(np.argsort(order))
    if tensor.sparsity is None:
        return _elements(raw, tensor.dtype, tensor.size).reshape(tensor.shape)
    positions = sparse_positions(tensor.sparsity, tensor.shape)
    dense = np.zeros(tensor.size, numpy_dtype(tensor.dtype))
    # Runtimes fill the gaps with a stored 0, whatever the zero point.
    dense[positions] = _elements(raw, tensor.dtype, len(positions))
    return dense.reshape(tensor.shape)


def as_constant(values: Array, dtype: str) -> Constant:
    """The inverse of `constant_value`, for dense tensors."""
    flat = np.ascontiguousarray(values).reshape(-1)
    if dtype == "string":
        items = flat.tolist()
        offsets = np.cumsum([4 * (len(items) + 2), *map(len, items)])
        header = np.array([len(items), *offsets], "<i4").tobytes()
        return Constant(np.frombuffer(header + b"".join(items), np.uint8))
    if bits := PACKED_BITS.get(dtype):
        fields = np.pad(flat.astype(np.uint8) & (2**bits - 1), (0, -flat.size % (8 // bits)))
        shifted = fields.reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
        return Constant(np.bitwise_or.reduce(shifted, axis=1))
    return Constant(flat.astype(numpy_dtype(dtype), copy=False).view(np.uint8))


def _elements(raw: Array, dtype: str, count: int) -> Array:
    kind = numpy_dtype(dtype)
    if bits := PACKED_BITS.get(dtype):
        # The first element lies in the lowest bits. Moving it to the top and back extends its sign.
        raised = raw[: dense_bytes(dtype, count), None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        unpacked: Array = (raised.view(kind) >> (8 - bits)).reshape(-1)[:count]
        return unpacked
    return raw[: count * kind.itemsize].view(kind)


def string_offsets(raw: Array, count: int) -> Array:
    """Where each of `count` strings starts in `raw`, and where the last one ends."""
    if count == 0:
        return np.zeros(1, np.int64)
    if len(raw) < 4 * (count + 2):
        raise ModelError("its string table is cut short")
    header = raw[: 4 * (count + 2)].view("<i4")
    offsets = header[1:].astype(np.int64)
    if header[0] != count or (np.diff(offsets) < 0).any() or offsets[0] < 0 or offsets[-1] > len(raw):
        raise ModelError("its string table is corrupted")
    return offsets


def _unpack_strings(raw: Array, count: int) -> Array:
    offsets = string_offsets(raw, count).tolist()
    return np.array([raw[start:end].tobytes() for start, end in pairwise(offsets)], "S")


def sparse_count(sparsity: Sparsity, shape: tuple[int, ...]) -> int:
    """How many elements are stored. Checks the layout without expanding it."""
    count = 1
    for level, extent, _ in _sparse_levels(sparsity, shape):
        if level.segments is None or level.indices is None:
            count *= extent
            continue
        counts = np.diff(level.segments.astype(np.int64))
        if (
            len(counts) != count
            or ((counts < 0) | (counts > extent)).any()
            or counts.sum() != len(level.indices)
            or ((level.indices < 0) | (level.indices >= extent)).any()
        ):
            raise ModelError("its sparse indices are out of range")
        count = len(level.indices)
    return count


def sparse_positions(sparsity: Sparsity, shape: tuple[int, ...]) -> Array:
    """The flat position in the dense tensor of each stored element."""
    if sparse_count(sparsity, shape) == 0:
        return np.zeros(0, np.int64)
    positions = np.zeros(1, np.int64)
    for level, extent, stride in _sparse_levels(sparsity, shape):
        if level.segments is None or level.indices is None:
            positions = (positions[:, None] + np.arange(extent) * stride).reshape(-1)
        else:
            counts: Array = np.diff(level.segments.astype(np.int64))
            positions = np.repeat(positions, counts) + level.indices.astype(np.int64) * stride
    return positions


def _sparse_levels(sparsity: Sparsity, shape: tuple[int, ...]) -> list[tuple[SparseLevel, int, int]]:
    """Each level, outermost first, with its extent and its stride in the dense tensor."""
    rank, order, blocked = len(shape), sparsity.traversal_order, sparsity.block_map
    if (
        sorted(order) != list(range(rank + len(blocked)))
        or len(sparsity.levels) != len(order)
        or len(set(blocked)) != len(blocked)
        or not all(0 <= axis < rank for axis in blocked)
    ):
        raise ModelError("its sparse layout does not fit its rank")
    extents = list(shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = sparsity.levels[order.index(rank + number)].size
        if block <= 0 or shape[axis] % block:
            raise ModelError("its sparse blocks do not divide its shape")
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block
    return [(level, extents[axis], strides[axis]) for axis, level in zip(order, sparsity.levels, strict=True)]


def holds_floats(value: Array | None) -> bool:
    return value is not None and is_float(dtype_name(value))
