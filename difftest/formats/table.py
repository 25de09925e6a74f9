"""One record for each model format. Workers import this, so it needs only the standard library."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Format:
    # Its packages in formats/ and ops/. The first has `reader.read(data, format, path)`,
    # `writer.write(graph, format, path)` and `builder`, with `new_builder`, `copying_model` and
    # `weighted_model`.
    package: str
    suffixes: tuple[str, ...]
    identifiers: tuple[bytes, ...]  # at byte 4 of a file
    layouts: tuple[str, ...] = ()  # in which its constants can be written; see layouts.py
    sibling: str = ""  # a format that it can be repacked as
    read_as: str = ""  # if it cannot be written: the format of the graph that reading it gives
    runtime: str = ""  # the backend whose own format it is

    def module(self, name: str) -> Any:
        return importlib.import_module(f".{self.package}.{name}", __package__)


_FLATBUFFER_LAYOUTS = ("inline", "trailing", "merged", "split", "least-aligned")
_PROGRAM_LAYOUTS = ("constant-buffer", "segment", "ptd", "no-reuse", "merged", "split")

FORMATS = {
    "tflite": Format(
        "tflite", (".tflite",), (b"TFL3",), _FLATBUFFER_LAYOUTS, sibling="circle", runtime="litert"
    ),
    "circle": Format(
        "tflite", (".circle",), (b"CIR0",), _FLATBUFFER_LAYOUTS, sibling="tflite", runtime="onert"
    ),
    "pte": Format("pte", (".pte", ".bpte"), (b"ET12", b"BP08"), _PROGRAM_LAYOUTS, runtime="executorch"),
    "onnx": Format("onnx", (".onnx",), (), ("inline", "external"), runtime="onnxruntime"),
    "ort": Format("onnx", (".ort",), (b"ORTM",), read_as="onnx"),
}
WRITABLE = tuple(name for name, format in FORMATS.items() if not format.read_as)
IDENTIFIERS = {identifier: name for name, format in FORMATS.items() for identifier in format.identifiers}
SUFFIXES = tuple(suffix for format in FORMATS.values() for suffix in format.suffixes)
