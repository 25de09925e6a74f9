"""Files that hold several models: MediaPipe's .task, which is a zip, and LiteRT-LM's .litertlm.

A model inside is named as if the bundle were a folder: `hands.task/detector.tflite`.
"""

from __future__ import annotations

import io
import lzma
import os
import re
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import ModelError
from . import table

SUFFIXES = (".task", ".litertlm")
# A member is a model by its content, or else by its name. Those of language models have no suffix.
_MODEL_NAME = re.compile(rf"(?i:{'|'.join(map(re.escape, table.SUFFIXES))})$|(^|/)TF_LITE_\w+$")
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
    """A member that may be a model and cannot be read is listed too, and reading it raises the error."""

    def read(member: zipfile.ZipInfo) -> bytes:
        if member.file_size > _LARGEST_MODEL:
            raise ModelError(f"{member.filename} is beyond the limit of {_LARGEST_MODEL >> 30} GiB")
        with opened() as file, zipfile.ZipFile(file) as archive:
            return archive.read(member)

    found: Members = {}
    with opened() as file, zipfile.ZipFile(file) as archive:
        for name, member in sorted(_by_name(archive.infolist()).items()):
            try:
                with archive.open(member) as content:
                    head = content.read(8)
                if head[4:] in table.IDENTIFIERS or _MODEL_NAME.search(name):
                    found[name] = partial(read, member)
                elif name.lower().endswith(SUFFIXES) or head.startswith(b"PK\x03\x04"):
                    found |= _nested(name, read(member), depth + 1)
            except (*_DAMAGE, ModelError) as error:
                found[name] = partial(_fail, f"this member of the bundle cannot be read: {error}")
    return found


def _nested(name: str, content: bytes, depth: int) -> Members:
    if depth > _MOST_NESTED:
        raise ModelError(f"archives are nested beyond the depth limit of {_MOST_NESTED}")
    inner = _zipped(partial(io.BytesIO, content), depth)
    if not inner and name.lower().endswith(SUFFIXES):
        raise ModelError("it holds no TFLite model")
    return {f"{name}/{key}": reader for key, reader in inner.items()}


def _fail(message: str) -> bytes:
    raise ModelError(message)


def _by_name(members: Iterable[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """Names each file by a plain path inside the bundle. A repeated name gets a number: `a~2.tflite`."""
    found: dict[str, zipfile.ZipInfo] = {}
    repeats = Counter[PurePosixPath]()
    for member in members:
        parts = [part for part in re.split(r"[/\\]", member.filename) if part not in ("", ".", "..")]
        path = PurePosixPath(*parts or ["unnamed"])
        if member.filename.endswith(("/", "\\")) or "__MACOSX" in parts or path.name.startswith("._"):
            continue
        name = str(path)
        while name in found:
            repeats[path] += 1
            name = str(path.with_name(f"{path.stem}~{repeats[path] + 1}{path.suffix}"))
        found[name] = member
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
    index, found = litertlm_peek.read_litertlm_header(str(bundle), io.StringIO()).SectionMetadata(), Members()
    for number in range(min(index.ObjectsLength(), _LARGEST_HEADER) if index else 0):
        section = index.Objects(number)
        if litertlm_core.any_section_data_type_to_string(section.DataType()) == "TFLiteModel":
            kind = "".join(filter(str.isidentifier, litertlm_peek.get_model_type(section) or "model"))
            found[f"{number}_{kind}.tflite"] = partial(read, section.BeginOffset(), section.EndOffset())
    return found
