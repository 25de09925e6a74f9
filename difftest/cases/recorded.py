"""Reads arrays from .npy and .npz files, and fits them to a model's tensors without changing a value."""

from __future__ import annotations

import contextlib
import lzma
import math
import os
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from ..errors import DifftestError, UsageError
from ..formats.graph import Array, Subgraph, Tensor
from ..formats.storage import PACKED_BITS, integer_range, numpy_dtype
from ..formats.validation import MAX_TENSOR_BYTES
from .overrides import shape_misfit

# What zipfile and NumPy raise on damaged, encrypted or oddly compressed content.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ArithmeticError,
    lzma.LZMAError,
    struct.error,
)


def recorded_beside(model_path: str | os.PathLike[str]) -> Path | None:
    model = Path(model_path)
    path = model.parent / f"{model.stem}.io.npz"
    return path if os.path.lexists(path) else None


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns an OSError or a DifftestError in the block into a UsageError that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{os.fspath(path)}: {(error.strerror or str(error)).lower()}") from None
    except DifftestError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with naming(path):
        if path.exists() and not path.is_file():
            raise UsageError("not a regular file")
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except _DAMAGE as error:
            raise UsageError(f"not a readable .npz file: {error}") from None


def read_arrays(path: Path) -> dict[str, Array]:
    with open_archive(path) as archive:
        return {item.filename.removesuffix(".npy"): read_array(archive, item) for item in archive.infolist()}


def read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with archive.open(member) as file:
        return _array_in(file, member.filename.removesuffix(".npy"), member.file_size)


def read_npy(path: Path) -> Array:
    with naming(path):
        if path.exists() and not path.is_file():
            raise UsageError("not a regular file")
        try:
            with path.open("rb") as file:
                return _array_in(file, "it", path.stat().st_size)
        except _DAMAGE as error:
            raise UsageError(f"not a readable .npy file: {error}") from None


def _array_in(file: IO[bytes], name: str, length: int) -> Array:
    """Checks the header first, since NumPy allocates whatever that claims."""
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise UsageError(f"{name} holds pickled objects, which are never loaded")
    size = math.prod(size or 1 for size in shape) * max(dtype.itemsize, 1)
    if size > MAX_TENSOR_BYTES:
        raise UsageError(f"{name} is beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor")
    if math.prod(shape) * dtype.itemsize > length:
        raise UsageError(f"{name} is cut short")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)


def fit_entry(
    inputs: Sequence[Array], outputs: Sequence[Array], body: Subgraph
) -> tuple[tuple[Array, ...], tuple[Array, ...] | None]:
    fitted = fit_all(inputs, body.input_tensors, "input")
    return fitted, fit_all(outputs, body.output_tensors, "output") if outputs else None


def fit_all(arrays: Sequence[Array], tensors: Sequence[Tensor], role: str) -> tuple[Array, ...]:
    if len(arrays) != len(tensors):
        raise UsageError(f"it has {len(arrays)} {role}s, and the model has {len(tensors)}")
    fitted = []
    for number, (array, tensor) in enumerate(zip(arrays, tensors, strict=True)):
        try:
            shaped = _reshaped(array, tensor, role == "input")
            fitted.append(np.array(_cast(shaped, tensor.dtype), order="C"))
        except UsageError as error:
            raise UsageError(f"{role}_{number}, {array.dtype.name}{list(array.shape)}: {error}") from None
    return tuple(fitted)


def _reshaped(array: Array, tensor: Tensor, is_input: bool) -> Array:
    """Reshapes a recorded array to fit its tensor, if it is flat or differs only in axes of size 1.

    Anything more is unsafe: NCHW data would fit an NHWC tensor, and be wrong.
    """
    cause = shape_misfit(tensor, array.shape)
    if not cause:
        return array
    sizes = [size for size in array.shape if size != 1]
    if array.size == tensor.size and (
        len(sizes) <= 1 or sizes == [size for size in tensor.shape if size != 1]
    ):
        # Files often declare an output as a scalar when they mean "unknown".
        return array.reshape(tensor.shape) if is_input or tensor.shape else array
    if is_input:
        is_permuted = sorted(array.shape) == sorted(tensor.shape)
        raise UsageError(cause + "; its axes seem to be in another order, as NHWC against NCHW" * is_permuted)
    return array  # declared output shapes can be stale, so the comparison decides


def _cast(array: Array, dtype: str) -> Array:
    kind = numpy_dtype(dtype)
    if dtype == "string":
        if array.dtype.kind not in "SU":
            raise UsageError("the model's tensor holds strings")
        return array if array.dtype.kind == "S" else np.char.encode(array, "utf-8", "backslashreplace")
    if dtype == "bfloat16" and array.dtype in (kind, np.dtype("V2")):
        return array.view(kind)  # .npy has no name for the type
    if array.dtype.kind not in "biufc":
        raise UsageError(f"the model's tensor is {dtype}")
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        cast = array.astype(kind)
        # Compare both ways, since comparing different types rounds, and a round trip can wrap twice.
        kept = ((cast == array) & (cast.astype(array.dtype) == array)) | ((cast != cast) & (array != array))
    if dtype in PACKED_BITS:
        low, high = integer_range(dtype)
        kept &= (cast >= low) & (cast <= high)
    if not np.all(kept):
        raise UsageError(f"the model's tensor is {dtype}, which cannot hold {array[~kept].flat[0]}")
    return cast
