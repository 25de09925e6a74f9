"""A model with the files that it came from."""

from __future__ import annotations

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..errors import ModelError, UsageError
from ..options import StrPath
from . import bundles, containers
from .files import mapped, parse_model, write_model
from .graph import Graph
from .onnx.terms import FROM_ORT
from .pte import bundle


@dataclass(frozen=True, eq=False)
class Model:
    graph: Graph
    file: Path | None = None  # whose bytes lanes get as they are; without one, the graph is written
    content: bytes | None = None  # those bytes, where the file only wraps them
    is_member: bool = False  # the file holds other models too
    taps: int = 0  # how many of its last outputs are inner tensors, which the judge has added

    @property
    def format(self) -> str:
        """Of its file. An .ort file's graph is ONNX."""
        return "ort" if self.file and self.graph.extras.get(FROM_ORT) else self.graph.format

    @property
    def files(self) -> list[Path]:
        return [self.file, *(item.path for item in self.graph.companions)] if self.file else []

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files) if self.content is None else len(self.content)

    def sha256(self) -> str:
        """Of its files, one after the other."""
        digest = hashlib.sha256(self.content or b"" if self.is_member else b"")
        for path in () if self.is_member else self.files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """With its companions. An .ort file becomes ONNX, unless the path ends in .ort too."""
        converts = self.format != self.graph.format and path.suffix != f".{self.format}"
        # Two models in one folder may have given their data the same name.
        named = [path.parent / companion.name for companion in self.graph.companions if companion.name]
        if self.file is None or converts or any(target == path or target.exists() for target in named):
            write_model(self.graph, path)
            return
        if self.content is None:
            shutil.copyfile(self.file, path)
        else:
            path.write_bytes(self.content)
        for companion in self.graph.companions:
            target = (
                path.parent / companion.name if companion.name else path.with_suffix(companion.path.suffix)
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(companion.path, target)


def open_model(path: StrPath, ptd: StrPath | None = None, memory_limit: float | None = None) -> Model:
    """Of a model file, or of a folder, source file or bundle that holds one. Raises ModelError.

    `memory_limit` is the option's value, which bounds what is unpacked from a bundle.
    """
    if holder := bundles.bundle_of(Path(path)):
        content = bundles.extract(holder, Path(path), memory_limit)
        return Model(parse_model(content), holder, content, is_member=True)
    inner = containers.unpack(Path(path)) or Path(path)
    file, data = (inner, mapped(inner)) if isinstance(inner, Path) else (Path(path), memoryview(inner))
    graph = parse_model(data, Path(ptd or file))
    if data[4:8] == bundle.IDENTIFIER:
        return Model(graph, file, bytes(bundle.program_in(data)))
    return Model(graph, file, None if isinstance(inner, Path) else inner)


def require_model(path: StrPath, ptd: StrPath | None = None, memory_limit: float | None = None) -> Model:
    """For commands that take a single model."""
    try:
        return open_model(path, ptd, memory_limit)
    except ModelError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


def hash_of(path: StrPath, ptd: StrPath | None = None, memory_limit: float | None = None) -> str:
    """As a result gives it: "" if the model cannot be read."""
    try:
        return open_model(path, ptd, memory_limit).sha256()
    except (ModelError, OSError):
        return ""
