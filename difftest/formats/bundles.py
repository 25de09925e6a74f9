"""Files that hold several models: MediaPipe's .task, which is a zip, and LiteRT-LM's .litertlm.

A model inside is named as if the bundle were a folder: `hands.task/detector.tflite`.
"""

from __future__ import annotations

import io
import math
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from ..errors import ModelError
from ..options import DEFAULT_MEMORY_MB, MEMORY_PER_MODEL_BYTE
from . import table
from .files import apparent_format
from .zip_members import ZIP_DAMAGE, ZIP_MAGIC, open_member

SUFFIXES = (".task", ".litertlm")
# A member is a model by its content, or else by its name. Those of language models have no suffix.
_MODEL_NAME = re.compile(rf"(?i:{'|'.join(map(re.escape, table.SUFFIXES))})$|(^|/)TF_LITE_\w+$")
_LARGEST_HEADER = 2**20
_MOST_NESTED = 3
_COPIES = 2  # of a member in memory, while it is unpacked and while a worker loads it
_DAMAGE = (*ZIP_DAMAGE, OSError)

Members = dict[str, Callable[[], bytes]]


class _Room:
    """How much may be unpacked from one bundle, going by the sizes that it declares."""

    def __init__(self, bundle: Path, memory_limit: float | None) -> None:
        """The default limit grows with a model, so here it goes by the file, whose size is no mere claim."""
        by_default = max(
            DEFAULT_MEMORY_MB * 2**20 / MEMORY_PER_MODEL_BYTE, MEMORY_PER_MODEL_BYTE * bundle.stat().st_size
        )
        self._largest = memory_limit * 2**20 / _COPIES if memory_limit else by_default
        self._held = 0

    def require(self, size: int) -> None:
        if (total := self._held + size) > self._largest:
            raise ModelError(
                f"unpacking it takes {total / 2**20:.0f} MB, and the limit is {self._largest / 2**20:.0f} MB;"
                f" to allow it, set --memory-limit to {math.ceil(_COPIES * total / 2**20)} or more"
            )

    def hold(self, size: int) -> None:
        """Counts an inner archive, which stays in memory."""
        self._held += size


def is_bundle(path: str | Path) -> bool:
    """MediaPipe's models for the web are plain TFLite files under a bundle's suffix."""
    return str(path).lower().endswith(SUFFIXES) and os.path.isfile(path) and not apparent_format(path)


def bundle_of(path: Path) -> Path | None:
    """Returns the bundle that the path names or leads into."""
    return next(filter(is_bundle, (path, *path.parents)), None)


def models_in(bundle: Path, memory_limit: float | None = None) -> list[str]:
    return list(_members(bundle, memory_limit))


def extract(bundle: Path, path: Path, memory_limit: float | None = None) -> bytes:
    """A bundle of one model may be named itself. `memory_limit` is the option's value."""
    members, inner = _members(bundle, memory_limit), path.relative_to(bundle)
    # An inner archive that cannot be read stands for the models in it.
    names = [item.as_posix() for item in (inner, *inner.parents)]
    if path == bundle and len(members) == 1:
        names = list(members)
    name = next(filter(members.__contains__, names), None)
    try:
        content = members[name]() if name else b""
    except _DAMAGE as error:
        raise ModelError(f"the bundle is damaged: {error}") from None
    if name != names[0]:
        raise ModelError(f"name one of the bundle's models, as {bundle.name}/NAME: {', '.join(members)}")
    return content


def _members(bundle: Path, memory_limit: float | None) -> Members:
    try:
        room = _Room(bundle, memory_limit)
        if bundle.suffix.lower() == ".litertlm":
            found = _sections(bundle, room)
        else:
            found = _zipped(lambda: bundle.open("rb"), room)
    except (*_DAMAGE, IndexError, TypeError) as error:
        raise ModelError(f"not a readable {bundle.suffix} bundle: {error}") from None
    if not found:
        raise ModelError("the bundle holds no TFLite model")
    return found


def _zipped(opened: Callable[[], IO[bytes]], room: _Room, depth: int = 0) -> Members:
    """A member that may be a model and cannot be read is listed too, and reading it raises the error."""

    def read(member: zipfile.ZipInfo) -> bytes:
        room.require(member.file_size)
        with opened() as file, zipfile.ZipFile(file) as archive, open_member(archive, member) as content:
            return content.read(member.file_size)

    found: Members = {}
    with opened() as file, zipfile.ZipFile(file) as archive:
        for name, member in sorted(_by_name(archive.infolist()).items()):
            try:
                with open_member(archive, member) as content:
                    head = content.read(8)
                if head[4:] in table.IDENTIFIERS or _MODEL_NAME.search(name):
                    found[name] = partial(read, member)
                elif name.lower().endswith(SUFFIXES) or head.startswith(ZIP_MAGIC):
                    found |= _nested(name, read(member), room, depth + 1)
            except (*_DAMAGE, ModelError) as error:
                found[name] = partial(_fail, f"this member of the bundle cannot be read: {error}")
    return found


def _nested(name: str, content: bytes, room: _Room, depth: int) -> Members:
    room.hold(len(content))
    if depth > _MOST_NESTED:
        raise ModelError(f"archives are nested beyond the depth limit of {_MOST_NESTED}")
    inner = _zipped(partial(io.BytesIO, content), room, depth)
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


def _sections(bundle: Path, room: _Room) -> Members:
    try:
        from litert_lm_builder import litertlm_core, litertlm_peek
    except ImportError:
        raise ModelError(
            "a .litertlm file, which needs the extra: pip install 'model-difftest[litertlm]'"
        ) from None

    def read(start: int, end: int) -> bytes:
        if not start <= end <= bundle.stat().st_size:
            raise ModelError("the bundle is cut short")
        room.require(end - start)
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
