"""Reads TFLite and Circle flatbuffers. The generated accessors verify nothing, so this does."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ..graph import (
    IN_ANOTHER_FILE,
    Array,
    Constant,
    Graph,
    Operator,
    Quantization,
    Signature,
    SparseLevel,
    Sparsity,
    Subgraph,
    Tensor,
)
from ..quirks import smooth
from . import options, plan
from .details import BLOCKWISE, DETAILS, VERBATIM, Details, linked
from .schema import EXTENDED_OPCODE, Schema, schema_of

# What the accessors raise when an offset leads outside the file.
_BAD_OFFSET = (struct.error, IndexError, TypeError, ValueError, OverflowError)
_MAX_REPEATS = 4096  # tables that are listed more than once, which converters do only for buffers
_DETAILS = {BLOCKWISE: "blockwise quantisation"}


def read(data: memoryview, format: str, path: Path | None = None) -> Graph:
    """Constants are views of `data`; everything else is copied out of it."""
    try:
        return _Reader(data, schema_of(format)).graph()
    except _BAD_OFFSET:
        raise ModelError(
            f"truncated or corrupted: an offset points outside the file's {len(data)} bytes"
        ) from None


class _StrictBytes(np.ndarray[Any, Any]):
    """The accessors slice only to read a string, and would silently take a truncated one."""

    def __getitem__(self, span: Any) -> Any:
        if span.stop >= len(self):  # a terminator follows
            raise IndexError(span)
        return self.data[span]


class _Reader:
    def __init__(self, data: memoryview, schema: Schema) -> None:
        self._bytes = np.frombuffer(data, np.uint8)
        self._schema = schema
        # Offsets may alias, so a small file can describe an enormous model. Real files spend
        # several bytes on each thing that is charged here.
        self._allowance = len(data) + 1024
        self._visited: set[int] = set()
        self._repeats = 0

    def graph(self) -> Graph:
        model = self._schema.find("Model").GetRootAs(self._bytes.view(_StrictBytes), 0)
        if self._schema.format == "tflite" and model.Version() != self._schema.version:
            raise ModelError(f"TFLite schema version {model.Version()}, where only 3 exists")
        self._buffers = self._all_buffers(model)
        self._opcodes = self._each(model, "OperatorCodes", "opcode", self._opcode)
        graph = Graph(
            self._schema.format,
            self._each(model, "Subgraphs", "subgraph", self._subgraph),
            self._each(model, "SignatureDefs", "signature", self._signature),
            self._each(model, "Metadata", "metadata entry", self._metadata),
            self._text(model.Description()),
        )
        # Smoothing may have added tensors, and a plan that does not list them all could not be written back.
        counts = [model.Subgraphs(number).TensorsLength() for number in range(len(graph.subgraphs))]
        offsets = plan.offsets_of(graph, counts)
        return plan.with_plan(graph, offsets) if offsets and not plan.offsets_of(graph) else graph

    def _charge(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise ModelError("truncated or corrupted: it lists more items than the file can hold")

    def _visit(self, table: Any) -> None:
        self._repeats += table._tab.Pos in self._visited
        self._visited.add(table._tab.Pos)
        if self._repeats > _MAX_REPEATS:
            raise ModelError("corrupted: it lists the same items over and over")

    def _tables(self, owner: Any, field: str) -> Iterator[Any]:
        count = getattr(owner, field + "Length")()
        self._charge(4 * count)
        return map(getattr(owner, field), range(count))

    def _each(self, owner: Any, field: str, noun: str, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
        found = []
        for index, table in enumerate(self._tables(owner, field)):
            self._visit(table)
            try:
                found.append(convert(table))
            except ModelError as error:
                raise ModelError(f"{noun} {index}: {error}") from None
        return tuple(found)

    def _vector(self, owner: Any, field: str) -> Array:
        count = getattr(owner, field + "Length")()
        self._charge(count // 4)
        return np.array(getattr(owner, field + "AsNumpy")() if count else [])

    def _integers(self, owner: Any, field: str) -> tuple[int, ...]:
        return tuple(self._vector(owner, field).tolist())

    def _text(self, raw: bytes | None) -> str:
        self._charge(len(raw or b"") // 16)
        return (raw or b"").decode(errors="replace")

    def _trailing(self, offset: int, size: int) -> Array:
        if offset + size > len(self._bytes):
            raise ModelError(
                f"truncated: data at bytes {offset} to {offset + size} lie past the end of the file"
                f" ({len(self._bytes)} bytes)"
            )
        return self._bytes[offset : offset + size]

    def _all_buffers(self, model: Any) -> list[Constant | None]:
        """Buffers with the same place in the file become one constant."""
        buffers: list[Constant | None] = []
        by_table: dict[int, Constant | None] = {}
        by_place: dict[tuple[int | None, int], Constant] = {}
        for table in self._tables(model, "Buffers"):
            if table._tab.Pos not in by_table:
                found = self._buffer(table)
                by_table[table._tab.Pos] = found and by_place.setdefault(
                    (found.offset, len(found.raw)), found
                )
            buffers.append(by_table[table._tab.Pos])
        if sum(size for _, size in by_place) > 2 * len(self._bytes):
            raise ModelError("corrupted: its buffers overlap, and list more bytes than the file can hold")
        return buffers

    def _buffer(self, table: Any) -> Constant | None:
        if table.DataLength():
            raw = table.DataAsNumpy()
            return Constant(raw, raw.ctypes.data - self._bytes.ctypes.data)
        # Offsets 0 and 1 are placeholders.
        if table.Offset() > 1 and table.Size():
            return Constant(self._trailing(table.Offset(), table.Size()), table.Offset(), trailing=True)
        return None

    def _constant(self, index: int) -> Constant | None:
        if index >= max(len(self._buffers), 1):
            raise ModelError(f"buffer index {index} is out of range (there are {len(self._buffers)})")
        return self._buffers[index] if self._buffers else None

    def _opcode(self, table: Any) -> tuple[str, bool, int]:
        short, full = table.DeprecatedBuiltinCode(), table.BuiltinCode()
        if self._schema.format == "tflite":
            code = max(short, full)
        else:  # Circle's own codes are negative, and old files leave one of the two fields zero.
            code = full if short in (EXTENDED_OPCODE, 0) else short
        name = self._schema.names("BuiltinOperator").get(code, f"UNKNOWN_OPERATOR_{code}")
        if name == "CUSTOM":
            return self._text(table.CustomCode()) or name, True, table.Version()
        return name, False, table.Version()

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = linked(self._each(table, "Tensors", "tensor", self._tensor))
        subgraph = Subgraph(
            self._text(table.Name()),
            tensors,
            self._each(table, "Operators", "operator", partial(self._operator, tensors)),
            self._integers(table, "Inputs"),
            self._integers(table, "Outputs"),
        )
        return smooth(subgraph, self._schema.format, self._constant(0))

    def _tensor(self, table: Any) -> Tensor:
        quantization = table.Quantization()
        tensor = Tensor(
            self._text(table.Name()),
            self._schema.names("TensorType").get(table.Type(), f"type {table.Type()}").lower(),
            self._integers(table, "Shape"),
            self._integers(table, "ShapeSignature") or None,
            quantization and self._quantization(quantization),
            self._constant(table.Buffer()),
            table.Sparsity() and self._sparsity(table.Sparsity()),
            bool(table.IsVariable()),
        )
        opaque, extras = self._opaque(table)
        return replace(tensor, opaque=opaque, extras=extras) if opaque else tensor

    def _opaque(self, table: Any) -> tuple[str, dict[str, Any]]:
        """Says why only a runtime can interpret the tensor, with what it takes to write that back."""
        if hasattr(table, "ExternalBuffer") and table.ExternalBuffer():
            return IN_ANOTHER_FILE, {}
        if table.VariantTensorsLength():
            return "a variant type", {}
        reason, extras, verbatim = "", dict[str, Any](), {}
        if (quantization := table.Quantization()) is not None and quantization.DetailsType():
            name, details = self._union(quantization, "Details", "QuantizationDetails")
            reason = _DETAILS.get(name, f"the quantisation scheme {name or 'of an unknown kind'}")
            if details is None or options.newer_fields(name, details, self._schema):
                return reason, {}
            fields = vars(self._schema.find(name + "T").InitFromObj(details))
            self._charge(sum(map(np.size, fields.values())) // 16)
            fields = {key: np.array(item) if np.ndim(item) else item for key, item in fields.items()}
            extras[DETAILS] = Details(name, fields, quantization.QuantizedDimension())
        if hasattr(table, "CompressionType") and table.CompressionType():
            reason, verbatim["compressionType"] = "compressed weights", table.CompressionType()
        if table.Type() not in self._schema.names("TensorType"):
            reason, verbatim["type"] = f"the unknown element type {table.Type()}", table.Type()
        return reason, extras | ({VERBATIM: (self._schema.format, verbatim)} if verbatim else {})

    def _quantization(self, table: Any) -> Quantization | None:
        scales = self._vector(table, "Scale").astype(np.float32)
        if not len(scales):
            return None
        zero_points = self._vector(table, "ZeroPoint").astype(np.int64)
        return Quantization(scales, zero_points, table.QuantizedDimension())

    def _sparsity(self, table: Any) -> Sparsity:
        return Sparsity(
            self._integers(table, "TraversalOrder"),
            self._integers(table, "BlockMap"),
            self._each(table, "DimMetadata", "sparse level", self._sparse_level),
        )

    def _sparse_level(self, table: Any) -> SparseLevel:
        kind = self._schema.names("DimensionType").get(table.Format())
        if kind is None:
            raise ModelError(f"unknown kind {table.Format()}")
        if kind == "DENSE":
            return SparseLevel(table.DenseSize())
        vectors = []
        for field in ("ArraySegments", "ArrayIndices"):
            _, vector = self._union(table, field, "SparseIndexVector")
            if vector is None:
                raise ModelError("a compressed level has no indices")
            vectors.append(self._vector(vector, "Values"))
        return SparseLevel(table.DenseSize(), *vectors)

    def _union(self, owner: Any, field: str, union: str) -> tuple[str, Any]:
        tag, table = getattr(owner, field + "Type")(), getattr(owner, field)()
        if not tag or table is None:
            return "", None
        name = self._schema.names(union).get(tag)
        if name is None:
            return f"Unknown{union}{tag}", None
        member = self._schema.find(name)()
        member.Init(table.Bytes, table.Pos)
        return name, member

    def _operator(self, tensors: Sequence[Tensor], table: Any) -> Operator:
        if table.OpcodeIndex() >= len(self._opcodes):
            raise ModelError(
                f"opcode index {table.OpcodeIndex()} is out of range (there are {len(self._opcodes)})"
            )
        name, is_custom, version = self._opcodes[table.OpcodeIndex()]
        options_table, values = self._options(table)
        if table.LargeCustomOptionsOffset() > 1:
            custom = self._trailing(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
            self._charge(len(custom) // 4)
        else:
            custom = self._vector(table, "CustomOptions")
        outputs = self._integers(table, "Outputs")
        return Operator(
            name,
            self._integers(table, "Inputs"),
            outputs,
            values,
            options_table,
            version,
            self._integers(table, "Intermediates"),
            is_custom,
            custom.tobytes(),
            node=tensors[outputs[0]].name if outputs and 0 <= outputs[0] < len(tensors) else "",
        )

    def _options(self, operator: Any) -> tuple[str, dict[str, Any]]:
        for union in options.UNIONS:
            name, member = self._union(operator, union, union)
            if member is not None:
                values = options.to_mapping(
                    name, self._schema.find(name + "T").InitFromObj(member), self._schema
                )
                self._charge(sum(len(v) for v in values.values() if isinstance(v, tuple | bytes | str)) // 16)
                return name, values | dict.fromkeys(options.newer_fields(name, member, self._schema), True)
            if name:
                return name, {}
        return "", {}

    def _signature(self, table: Any) -> Signature:
        def port(item: Any) -> tuple[str, int]:
            return self._text(item.Name()), item.TensorIndex()

        return Signature(
            self._text(table.SignatureKey()),
            table.SubgraphIndex(),
            self._each(table, "Inputs", "input", port),
            self._each(table, "Outputs", "output", port),
        )

    def _metadata(self, table: Any) -> tuple[str, Constant]:
        return self._text(table.Name()), self._constant(table.Buffer()) or Constant(np.zeros(0, np.uint8))
