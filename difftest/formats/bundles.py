"""Files that hold several models: MediaPipe's .task, which is a zip, and LiteRT-LM's .litertlm.

A model inside is named as if the bundle were a folder: `hands.task/detector.tflite`.
"""

from __future__ import annotations

import io
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

from ..errors import ModelError

SUFFIXES = (".task", ".litertlm")
_LARGEST_MODEL = 2**32
_LARGEST_HEADER = 2**20
_MOST_NESTED = 3
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)

Members = dict[str, Callable[[], bytes]]


def is_bundle(path: str | Path) -> bool:
    return str(path).lower().endswith(SUFFIXES) and os.path.isfile(path)


def bundle_of(path: Path) -> Path | None:
    """Returns the bundle that the path names or leads into."""
    return next(filter(is_bundle, (path, *path.parents)), None)


def models_in(bundle: Path) -> list[str]:
    return list(_members(bundle))


def extract(bundle: Path, path: Path) -> bytes:
    """A bundle of one model may be named itself."""
    members = _members(bundle)
    name = (
        next(iter(members)) if path == bundle and len(members) == 1 else path.relative_to(bundle).as_posix()
    )
    if name not in members:
        raise ModelError(f"name one of the bundle's models, as {bundle.name}/NAME: {', '.join(members)}")
    try:
        return members[name]()
    except _DAMAGE as error:
        raise ModelError(f"the bundle is damaged: {error}") from None


def _members(bundle: Path) -> Members:
    try:
        found = (
            _sections(bundle) if bundle.suffix.lower() == ".litertlm" else _zipped(lambda: bundle.open("rb"))
        )
    except (*_DAMAGE, IndexError, TypeError) as error:
        raise ModelError(f"not a readable {bundle.suffix} bundle: {error}") from None
    if not found:
        raise ModelError("the bundle holds no TFLite model")
    return found


def _zipped(opened: Callable[[], IO[bytes]], depth: int = 0) -> Members:
    """A model is known by its content, since those of language models have no suffix."""

    def read(name: str) -> bytes:
        with opened() as file, zipfile.ZipFile(file) as archive:
            if archive.getinfo(name).file_size > _LARGEST_MODEL:
                raise ModelError(f"{name} is beyond the limit of {_LARGEST_MODEL >> 30} GiB")
            return archive.read(name)

    found: Members = {}
    with opened() as file, zipfile.ZipFile(file) as archive:
        for name in sorted(set(archive.namelist())):
            if name != Path(name).as_posix().lstrip("/") or ".." in Path(name).parts:
                continue
            with archive.open(name) as member:
                is_model = member.read(8)[4:] == b"TFL3"
            if is_model or name.lower().endswith(".tflite"):
                found[name] = partial(read, name)
            elif name.lower().endswith(".task") and depth < _MOST_NESTED:
                inner = _zipped(partial(io.BytesIO, read(name)), depth + 1)
                found |= {f"{name}/{key}": reader for key, reader in inner.items()}
    return found


def _sections(bundle: Path) -> Members:
    try:
        from litert_lm_builder import litertlm_core, litertlm_peek
    except ImportError:
        raise ModelError(
            "a .litertlm file, which needs the extra: pip install 'model-difftest[litertlm]'"
        ) from None

    def read(start: int, end: int) -> bytes:
        if not start <= end <= bundle.stat().st_size:
            raise ModelError("the bundle is cut short")
        with bundle.open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    place = litertlm_core.HEADER_END_LOCATION_BYTE_OFFSET
    if int.from_bytes(read(place, place + 8), "little") > _LARGEST_HEADER:  # the package would allocate that
        raise ValueError("its header is too long")
    table, found = litertlm_peek.read_litertlm_header(str(bundle), io.StringIO()).SectionMetadata(), Members()
    for number in range(min(table.ObjectsLength(), _LARGEST_HEADER) if table else 0):
        section = table.Objects(number)
        if litertlm_core.any_section_data_type_to_string(section.DataType()) == "TFLiteModel":
            kind = "".join(filter(str.isidentifier, litertlm_peek.get_model_type(section) or "model"))
            found[f"{number}_{kind}.tflite"] = partial(read, section.BeginOffset(), section.EndOffset())
    return found
