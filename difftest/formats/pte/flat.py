"""Flatbuffers to and from plain objects, by a schema that is given as data. Every offset is checked."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

from ...errors import ModelError
from ..graph import Constant

# By table: its fields in order, each with its type as a .fbs file spells it. A union is a tuple of tables.
Schema = Mapping[str, Mapping[str, str | tuple[str, ...]]]

_SCALARS = {
    "bool": "?",
    "byte": "b",
    "ubyte": "B",
    "short": "h",
    "ushort": "H",
    "int": "i",
    "uint": "I",
    "long": "q",
    "ulong": "Q",
    "float": "f",
    "double": "d",
}
BYTES = "bytes"  # a [ubyte] that is kept in place, as a Constant
_NEWER = "has_newer_fields"
_BYTES_ALIGNMENT = 16
_WORK_PER_BYTE = 8  # tables may be shared, so a small file could otherwise unfold without end


class Table(SimpleNamespace):
    """`kind` is its name in the schema. A field that is absent is 0, "", () or None."""

    def __init__(self, kind: str, /, **fields: Any) -> None:
        super().__init__(kind=kind, **fields)


def has_newer_fields(table: Table) -> bool:
    """Whether its file sets fields after the last that the schema has."""
    return hasattr(table, _NEWER)


def decode(data: memoryview, schema: Schema, root: str, start: int = 0) -> Table:
    """`start` is where `data` lies in its file."""
    decoder = _Decoder(data, schema, start)
    return decoder.table(decoder.follow(0), root)


class _Decoder:
    def __init__(self, data: memoryview, schema: Schema, start: int) -> None:
        self._data = data
        self._schema = schema
        self._start = start
        self._work = _WORK_PER_BYTE * len(data) + 4096

    def _check(self, position: int, size: int, work: int = 1) -> None:
        if position < 0 or position + size > len(self._data):
            raise ModelError(
                f"truncated or corrupted: it refers to byte {position + size} of {len(self._data)}"
            )
        self._work -= work
        if self._work < 0:
            raise ModelError("corrupted: its tables refer to each other far too often")

    def _scalar(self, position: int, code: str) -> Any:
        self._check(position, struct.calcsize(code))
        return struct.unpack_from("<" + code, self._data, position)[0]

    def follow(self, position: int) -> int:
        return position + int(self._scalar(position, "I"))

    def table(self, position: int, name: str) -> Table:
        vtable = position - self._scalar(position, "i")
        count = max(self._scalar(vtable, "H") // 2 - 2, 0)
        self._check(vtable + 4, 2 * count)
        slots = iter(struct.unpack_from(f"<{min(count, 32)}H", self._data, vtable + 4))
        fields = {}
        for field, kind in self._schema[name].items():
            offset = next(slots, 0)
            if isinstance(kind, tuple):
                tag = self._scalar(position + offset, "B") if offset else 0
                offset = next(slots, 0)
                if not offset or not 0 < tag <= len(kind):
                    raise ModelError(f"corrupted or too new: a {name} is of the unknown kind {tag}")
                kind = kind[tag - 1]
            fields[field] = self._value(position + offset, kind) if offset else _absent(kind)
        return Table(name, **fields, **({_NEWER: True} if any(slots) else {}))

    def _value(self, position: int, kind: str) -> Any:
        if kind in _SCALARS:
            return self._scalar(position, _SCALARS[kind])
        position = self.follow(position)
        if kind in self._schema:
            return self.table(position, kind)
        count, position = self._scalar(position, "I"), position + 4
        if kind in ("string", BYTES):
            self._check(position, count, count if kind == "string" else 1)
            raw = self._data[position : position + count]
            if kind == "string":
                return str(raw, errors="replace")
            return Constant(np.frombuffer(raw, np.uint8), self._start + position)
        if code := _SCALARS.get(kind[1:-1]):
            self._check(position, count * struct.calcsize(code), count)
            return struct.unpack_from(f"<{count}{code}", self._data, position)
        self._check(position, 4 * count)
        return tuple(self._value(position + 4 * at, kind[1:-1]) for at in range(count))


def _absent(kind: str) -> Any:
    if kind in _SCALARS:
        return {"bool": False, "float": 0.0, "double": 0.0}.get(kind, 0)
    if kind == BYTES:
        return Constant(np.zeros(0, np.uint8))
    return "" if kind == "string" else () if kind.startswith("[") else None


class Encoded(NamedTuple):
    root: int  # the root table's offset
    body: memoryview  # all that follows the identifier


def encode(root: Table, schema: Schema) -> Encoded:
    """In two parts, since both formats put a header of their own after the identifier."""
    builder = flatbuffers.Builder(4096)
    builder.Prep(_BYTES_ALIGNMENT, 0)
    builder.Finish(_build(builder, root, root.kind, schema), b"????")
    data = memoryview(builder.Bytes)[builder.Head() :]
    return Encoded(struct.unpack_from("<I", data)[0], data[8:])


def _build(builder: Any, value: Any, kind: str, schema: Schema) -> int:
    if kind == "string":
        return int(builder.CreateString(value))
    if kind == BYTES:
        builder.Prep(2 * value.alignment or _BYTES_ALIGNMENT, len(value.raw) + value.alignment)
        return int(builder.CreateNumpyVector(value.raw))
    if kind in schema:
        return _build_table(builder, value, schema)
    if code := _SCALARS.get(kind[1:-1]):
        return int(builder.CreateNumpyVector(np.array(value, "<" + code)))
    offsets = [_build(builder, item, kind[1:-1], schema) for item in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())


def _build_table(builder: Any, table: Table, schema: Schema) -> int:
    slots: list[tuple[str, Any]] = []  # each a scalar's code and value, or "" and an offset
    for field, kind in schema[table.kind].items():
        value: Any = getattr(table, field, None)
        if isinstance(kind, tuple):
            slots.append(("B", kind.index(value.kind) + 1))
            kind = value.kind
        if kind in _SCALARS:
            slots.append((_SCALARS[kind], value))
        else:
            slots.append(("", None if value is None else _build(builder, value, kind, schema)))
    builder.StartObject(len(slots))
    for slot, (code, value) in enumerate(slots):
        if value is None:
            continue
        if not code:
            builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        elif any(packed := struct.pack("<" + code, value)):  # -0.0 is no default
            builder.Prep(len(packed), 0)
            builder.head -= len(packed)
            builder.Bytes[builder.head : builder.head + len(packed)] = packed
            builder.Slot(slot)
    return int(builder.EndObject())
