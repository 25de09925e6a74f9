"""Reads .npy and .npz files: the headers first, and the elements when they are needed."""

from __future__ import annotations

import contextlib
import io
import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from ..errors import UsageError
from ..formats.graph import Array
from ..formats.validation import MAX_TENSOR_BYTES
from ..formats.zip_members import ZIP_DAMAGE, open_member

# What zipfile and NumPy raise on damaged content.
_DAMAGE = (*ZIP_DAMAGE, SyntaxError, TokenError, TypeError, ArithmeticError)
_LONGEST_HEADER = 2**14  # NumPy allows 10,000 bytes, but first reads as many as the file claims
_BLOCK_BYTES = 2**20

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class LazyArray:
    """An array whose shape and type are known, and whose elements may still be in a file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]
    stream: Callable[[], Iterator[Array]] | None = None  # its rows one at a time, if the file allows that

    @classmethod
    def of(cls, array: Array) -> LazyArray:
        return cls(array.shape, array.dtype, lambda: array)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def bytes_for_a_row(self) -> int:
        return self.nbytes // self.shape[0] if self.stream else self.nbytes

    def rows(self) -> Iterator[Array]:
        """Yields the parts along its first axis."""
        return self.stream() if self.stream else map(np.asarray, self.read())


@contextlib.contextmanager
def _opening(path: Path, kind: str) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():
        raise UsageError("not a regular file")
    with _blaming(kind), path.open("rb") as file:
        yield file


@contextlib.contextmanager
def _blaming(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UsageError(f"not a readable {kind} file: {error}") from None


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with _opening(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        yield archive


def arrays_in(archive: zipfile.ZipFile) -> dict[str, LazyArray]:
    """They can be read while the archive is open."""
    return {item.filename.removesuffix(".npy"): member_array(archive, item) for item in archive.infolist()}


def member_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> LazyArray:
    @contextlib.contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with _blaming(".npz"), open_member(archive, member) as file:
            yield file

    return _array_in(opened, member.filename.removesuffix(".npy"), member.file_size)


def npy_array(path: Path) -> LazyArray:
    return _array_in(partial(_opening, path, ".npy"), "it", path.stat().st_size)


def _array_in(opened: Opener, name: str, length: int) -> LazyArray:
    with opened() as file:
        head = io.BytesIO(file.read(_LONGEST_HEADER))
        is_first_version = np.lib.format.read_magic(head) == (1, 0)
        parse = (
            np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        )
        shape, is_fortran, dtype = parse(head)
    if dtype.hasobject:
        raise UsageError(f"{name} holds pickled objects, which are never loaded")
    if math.prod(shape) * dtype.itemsize > length:
        raise UsageError(f"{name} is cut short: its header declares {dtype}{list(shape)}")

    def pieces(piece: tuple[int, ...], count: int) -> Iterator[Array]:
        require_tensor_size(name, piece, dtype)
        with opened() as file:
            file.read(head.tell())
            for _ in range(count):
                content = _exactly(file, math.prod(piece) * dtype.itemsize, name)
                yield np.ndarray(piece, dtype, content, order="F" if is_fortran else "C")

    def read() -> Array:
        [array] = pieces(shape, 1)
        return array

    return LazyArray(
        shape, dtype, read, partial(pieces, shape[1:], shape[0]) if shape and not is_fortran else None
    )


def require_tensor_size(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if math.prod(size or 1 for size in shape) * max(dtype.itemsize, 1) > MAX_TENSOR_BYTES:
        raise UsageError(f"{name} is beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor")


def _exactly(file: IO[bytes], size: int, name: str) -> bytearray:
    content = bytearray()
    while len(content) < size:
        if not (block := file.read(min(_BLOCK_BYTES, size - len(content)))):
            raise UsageError(f"{name} is cut short")
        content += block
    return content
