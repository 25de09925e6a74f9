"""Tells which kind of sample a file is: by its first bytes, or else by its name."""

from __future__ import annotations

import contextlib
import os
import re
from enum import Enum, auto
from pathlib import Path

from ..errors import UsageError
from ..formats.zip_members import ZIP_MAGIC
from . import images
from .array_files import open_archive
from .raw_files import raw_prefix

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_NPY_MAGIC = b"\x93NUMPY"
_TEST_DATA = re.compile(r"test_data_set_\d+")


class FileKind(Enum):
    TEST_DATA = auto()  # ONNX's folder of tensors
    RAW = auto()
    NPY = auto()
    NPZ = auto()  # a recording is one too
    HDF5 = auto()
    IMAGE = auto()


_BY_SUFFIX = {".npy": FileKind.NPY, ".npz": FileKind.NPZ, ".h5": FileKind.HDF5, ".hdf5": FileKind.HDF5}


def is_test_data(path: Path) -> bool:
    return bool(_TEST_DATA.fullmatch(path.name)) and path.is_dir()


def kind_of(path: Path) -> FileKind | None:
    """A damaged or missing file has the kind that its name says, and loading it gives the error."""
    if is_test_data(path):
        return FileKind.TEST_DATA
    if raw_prefix(path) is not None:
        return FileKind.RAW
    head, named = head_of(path), _BY_SUFFIX.get(path.suffix.lower())
    if head.startswith(_NPY_MAGIC):
        return FileKind.NPY
    if head == HDF5_MAGIC:
        return FileKind.HDF5
    if head.startswith(ZIP_MAGIC) and (named is FileKind.NPZ or _holds_arrays(path)):
        return FileKind.NPZ
    return named or (FileKind.IMAGE if images.is_image(path) else None)


def head_of(path: Path) -> bytes:
    """Returns a file's first bytes, or none if it cannot be read."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(len(HDF5_MAGIC))


def _holds_arrays(path: Path) -> bool:
    with contextlib.suppress(UsageError, OSError), open_archive(path) as archive:
        return all(name.endswith((".npy", "recording.json")) for name in archive.namelist())
    return False
