"""The generated schemas of both dialects, behind one interface."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...errors import ModelError

EXTENDED_OPCODE = 127  # in the one-byte opcode field: "see the four-byte field"


@dataclass(frozen=True, eq=False)
class Schema:
    format: str
    identifier: bytes
    version: int
    find: Callable[[str], Any]  # a generated class by name; AttributeError if the dialect lacks it

    def new(self, table: str, **fields: Any) -> Any:
        """An object-API table. Circle's constructors take no arguments."""
        made = self.find(table + "T")()
        vars(made).update(fields)
        return made

    def codes(self, enum: str) -> dict[str, int]:
        return _codes(self.find(enum))

    def names(self, enum: str) -> dict[int, str]:
        return _names(self.find(enum))


@cache
def _codes(enum: type) -> dict[str, int]:
    return {name: code for name, code in vars(enum).items() if not name.startswith("_")}


@cache
def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in _codes(enum).items()}


def _litert_schema() -> Any:
    """Imported apart from its package, whose __init__ would load the runtime into this process."""
    package = importlib.util.find_spec("ai_edge_litert")
    if package is None or package.origin is None:
        raise ModelError("reading a .tflite file takes ai-edge-litert, which has no wheel for every platform")
    path = os.path.join(os.path.dirname(package.origin), "schema_py_generated.py")
    spec = importlib.util.spec_from_file_location("difftest_tflite_schema", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def schema_of(format: str) -> Schema:
    if format == "tflite":
        module = _litert_schema()
        return Schema(format, b"TFL3", 3, lambda name: getattr(module, name))
    package = importlib.import_module("circle_schema.v0_10.circle")

    def find(name: str) -> Any:
        # One module a table, holding both `Name` and `NameT`.
        return getattr(getattr(package, name.removesuffix("T")), name)

    return Schema(format, b"CIR0", 0, find)
