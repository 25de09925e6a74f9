"""Detects a model file's format from its content, and reads and writes model files."""

from __future__ import annotations

import mmap
import os
import stat
from pathlib import Path

from ..errors import ModelError
from .graph import Graph
from .table import FORMATS, IDENTIFIERS
from .validation import validate

_OTHER_CONTENT = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the model itself; fetch it with `git lfs pull`"),
    (4, b"FT01", "an ExecuTorch tensor file (.ptd), not a program; name the .pte that uses it"),
    (0, b"PK\x03\x04", "a zip archive, not a model; unpack it first"),
    (0, b"\x1f\x8b", "a gzip archive, not a model; unpack it first"),
    (0, b"\x89HDF", "an HDF5 file, not a model that difftest reads"),
    (0, b"GGUF", "a GGUF file, not a model that difftest reads"),
)


def read_model(path: str | os.PathLike[str]) -> Graph:
    """Reads a model by mapping its file. The constants are read-only views that keep the mapping open."""
    return parse_model(mapped(path), Path(path))


def mapped(path: str | os.PathLike[str]) -> memoryview:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ModelError("not a regular file")
        if status.st_size == 0:
            raise ModelError("the file is empty")
        with open(path, "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModelError((error.strerror or str(error)).lower()) from None
    return memoryview(mapping)


def parse_model(data: bytes | memoryview, path: Path | None = None) -> Graph:
    """Parses and validates a model's bytes. Companion files are looked for beside `path`."""
    view = memoryview(data)
    format = _identified(view)
    if format is None:
        raise ModelError(_describe_other(bytes(view[:256])))
    try:
        graph: Graph = FORMATS[format].module("reader").read(view, format, path)
        validate(graph)
    except ModelError as error:
        raise ModelError(_one_line(str(error))) from None
    return graph


def apparent_format(path: str | os.PathLike[str]) -> str | None:
    """Returns a file's format judged by its first bytes alone, or None if they do not identify one."""
    try:
        format = _identified(mapped(path))
    except ModelError:
        return None
    return format and (FORMATS[format].read_as or format)


def model_bytes(graph: Graph, format: str | None = None) -> bytes:
    """Serialises a graph. Raises UnsupportedError if it uses something that the format lacks."""
    format = format or graph.format
    return b"".join(FORMATS[format].module("writer").write(graph, format))


def write_model(graph: Graph, path: Path, format: str | None = None) -> None:
    format = format or graph.format
    writer = FORMATS[format].module("writer")
    pieces = writer.write(graph, format, path)
    with path.open("wb") as file:
        file.writelines(pieces)


def _identified(data: memoryview) -> str | None:
    return IDENTIFIERS.get(bytes(data[4:8]), "onnx" if _starts_as_onnx(bytes(data[:3])) else None)


def _starts_as_onnx(head: bytes) -> bool:
    """Recognises ONNX, which has no identifier, by its version followed by another ModelProto field."""
    return (
        len(head) == 3 and head[0] == 0x08 and head[1] < 64 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42\x72"
    )


def _one_line(message: str) -> str:
    """Shortens and escapes a message, as names quoted from a file may be long or hold control characters."""
    if len(message) > 400:
        message = f"{message[:200]}...{message[-200:]}"
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)


def _describe_other(head: bytes) -> str:
    for offset, magic, description in _OTHER_CONTENT:
        if head.startswith(magic, offset):
            return description
    if not head:
        return "the file is empty"
    if len(head) < 8:
        return f"truncated: {len(head)} bytes are too few for a model"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "a web page, not a model; the download probably failed"
    return f"not a TFLite, Circle, ExecuTorch or ONNX model: it starts with {head[:8].hex(' ')}"
