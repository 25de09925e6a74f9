"""Known causes in ONNX Runtime's WebGPU provider."""

from .entry import Entry

ENTRIES: tuple[Entry, ...] = ()
