"""Writes a Graph as a TFLite or Circle flatbuffer."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from ...errors import UnsupportedError
from ..graph import Array, Constant, Graph, Operator, Signature, SparseLevel, Subgraph, Tensor
from ..quirks import UNUSABLE_SCALES
from . import options
from .details import DETAILS, VERBATIM, Details
from .schema import EXTENDED_OPCODE, Schema, schema_of

ALIGNMENT = 16  # what the schema asks of every buffer
_INLINE_LIMIT = 2**31 - 2**26  # a flatbuffer ends at 2 GiB


def write(graph: Graph, format: str, path: Path | None = None) -> list[memoryview]:
    """The file's bytes, in pieces so that constants after the flatbuffer need no copy."""
    writer = _Writer(graph, schema_of(format))
    head = writer.pack()
    pieces, position = [], len(head)
    for buffer, constant in writer.trailing:
        raw = constant.raw
        padding = (constant.alignment - position) % (2 * constant.alignment or ALIGNMENT)
        buffer.offset = position + padding
        position += padding + len(raw)
        pieces += [memoryview(bytes(padding)), raw.data]
    # The offsets have a fixed width, so the second packing is as long as the first.
    return [writer.pack() if pieces else head, *pieces]


def _place_among(tensors: list[Tensor], wanted: Tensor) -> int:
    """Finds a constant by its content, since a layout may have moved it. Appends it if it is not there."""
    assert wanted.constant is not None
    for index, tensor in enumerate(tensors):
        is_alike = tensor.name == wanted.name and (tensor.dtype, tensor.shape) == (wanted.dtype, wanted.shape)
        if is_alike and tensor.constant and np.array_equal(tensor.constant.raw, wanted.constant.raw):
            return index
    tensors.append(wanted)
    return len(tensors) - 1


@dataclass
class _AlignedBuffer:
    """Stands in for the generated BufferT, which ignores the schema's alignment."""

    raw: Array
    alignment: int

    def Pack(self, builder: Any) -> int:
        builder.Prep(2 * self.alignment or ALIGNMENT, len(self.raw) + self.alignment)
        builder.StartVector(1, len(self.raw), 1)
        builder.head -= len(self.raw)
        memoryview(builder.Bytes)[builder.head : builder.head + len(self.raw)] = self.raw.data
        data = builder.EndVector()
        builder.StartObject(1)
        builder.PrependUOffsetTRelativeSlot(0, data, 0)
        return int(builder.EndObject())


class _Writer:
    def __init__(self, graph: Graph, schema: Schema) -> None:
        self._schema = schema
        self._buffers: list[Any] = [schema.new("Buffer")]
        self._buffer_numbers: dict[Constant, int] = {}
        self._opcodes: dict[tuple[str, bool, int], int] = {}
        self._inline_bytes = 0
        self.trailing: list[tuple[Any, Constant]] = []
        self._model = schema.new(
            "Model",
            version=schema.version,
            description=graph.description or None,
            subgraphs=[self._subgraph(subgraph) for subgraph in graph.subgraphs],
            signatureDefs=[self._signature(signature) for signature in graph.signatures] or None,
            metadata=[
                schema.new("Metadata", name=name, buffer=self._buffer(value))
                for name, value in graph.metadata
            ]
            or None,
            operatorCodes=[self._opcode(*key) for key in self._opcodes],
            buffers=self._buffers,
        )

    def pack(self) -> memoryview:
        builder = flatbuffers.Builder(self._inline_bytes + 4096)
        builder.Finish(self._model.Pack(builder), self._schema.identifier)
        return memoryview(builder.Bytes)[builder.Head() :]

    def _code(self, enum: str, name: str, noun: str) -> int:
        code = self._schema.codes(enum).get(name)
        if code is None:
            raise UnsupportedError(f"the {self._schema.format} format has no {noun} {name}")
        return code

    def _buffer(self, constant: Constant | None) -> int:
        if constant is None:
            return 0
        if constant not in self._buffer_numbers:
            self._buffer_numbers[constant] = len(self._buffers)
            size = len(constant.raw)
            if size and (constant.trailing or self._inline_bytes + size > _INLINE_LIMIT):
                self._buffers.append(self._schema.new("Buffer", offset=1, size=size))
                self.trailing.append((self._buffers[-1], constant))
            else:
                inline = _AlignedBuffer(constant.raw, constant.alignment)
                self._buffers.append(inline if size else self._schema.new("Buffer"))
                self._inline_bytes += size + 2 * ALIGNMENT
        return self._buffer_numbers[constant]

    def _opcode(self, name: str, is_custom: bool, version: int) -> Any:
        code = self._code("BuiltinOperator", "CUSTOM" if is_custom else name, "operator")
        return self._schema.new(
            "OperatorCode",
            deprecatedBuiltinCode=min(code, EXTENDED_OPCODE),
            builtinCode=code,
            customCode=name if is_custom else None,
            version=version,
        )

    def _subgraph(self, subgraph: Subgraph) -> Any:
        tensors = list(subgraph.tensors)  # it grows by the scales that a cut has left out
        return self._schema.new(
            "SubGraph",
            name=subgraph.name or None,
            tensors=[self._tensor(tensor, tensors) for tensor in tensors],
            operators=[self._operator(operator) for operator in subgraph.operators],
            inputs=list(subgraph.inputs),
            outputs=list(subgraph.outputs),
        )

    def _tensor(self, tensor: Tensor, tensors: list[Tensor]) -> Any:
        format, verbatim = tensor.extras.get(VERBATIM, (self._schema.format, {}))
        is_kept = (
            tensor.extras.keys() & {DETAILS, VERBATIM, UNUSABLE_SCALES} and format == self._schema.format
        )
        if tensor.opaque and not is_kept:
            raise UnsupportedError(f'tensor "{tensor.name}" uses {tensor.opaque}, which cannot be rewritten')
        table = self._schema.new(
            "Tensor",
            name=tensor.name,
            type=verbatim.get("type") or self._code("TensorType", tensor.dtype.upper(), "type"),
            shape=list(tensor.shape),
            shapeSignature=tensor.shape_signature and list(tensor.shape_signature),
            buffer=self._buffer(tensor.constant),
            isVariable=tensor.is_variable,
            hasRank=True,
        )
        vars(table).update(verbatim)
        if quantization := tensor.quantization or tensor.extras.get(UNUSABLE_SCALES):
            table.quantization = self._schema.new(
                "QuantizationParameters",
                scale=quantization.scales,
                zeroPoint=quantization.zero_points,
                quantizedDimension=quantization.axis,
            )
        if details := tensor.extras.get(DETAILS):
            table.quantization = table.quantization or self._schema.new("QuantizationParameters")
            vars(table.quantization).update(self._details(details, tensors))
        if sparsity := tensor.sparsity:
            table.sparsity = self._schema.new(
                "SparsityParameters",
                traversalOrder=list(sparsity.traversal_order),
                blockMap=list(sparsity.block_map),
                dimMetadata=[self._sparse_level(level) for level in sparsity.levels],
            )
        return table

    def _details(self, details: Details, tensors: list[Tensor]) -> dict[str, Any]:
        indices = {key: _place_among(tensors, tensor) for key, tensor in details.tensors.items()}
        return {
            "detailsType": self._code("QuantizationDetails", details.table, "quantisation scheme"),
            "details": self._schema.new(details.table, **{**details.fields, **indices}),
            "quantizedDimension": details.axis,
        }

    def _sparse_level(self, level: SparseLevel) -> Any:
        table = self._schema.new("DimensionMetadata", denseSize=level.size)
        if level.segments is not None and level.indices is not None:
            table.format = self._schema.codes("DimensionType")["SPARSE_CSR"]
            tag = self._schema.codes("SparseIndexVector")["Int32Vector"]
            table.arraySegmentsType = table.arrayIndicesType = tag
            table.arraySegments = self._schema.new("Int32Vector", values=level.segments.astype(np.int32))
            table.arrayIndices = self._schema.new("Int32Vector", values=level.indices.astype(np.int32))
        return table

    def _operator(self, operator: Operator) -> Any:
        key = (operator.name, operator.is_custom, operator.version)
        if not operator.is_custom:  # before its options table, whose name would say less
            self._code("BuiltinOperator", operator.name, "operator")
        table = self._schema.new(
            "Operator",
            opcodeIndex=self._opcodes.setdefault(key, len(self._opcodes)),
            inputs=list(operator.inputs),
            outputs=list(operator.outputs),
            intermediates=list(operator.intermediates) or None,
            customOptions=np.frombuffer(operator.custom_options, np.uint8)
            if operator.custom_options
            else None,
        )
        if name := operator.options_table:
            union = options.UNIONS[name not in self._schema.codes(options.UNIONS[0])]
            field = "b" + union[1:]
            setattr(table, field + "Type", self._code(union, name, "options table"))
            setattr(table, field, options.to_table(name, operator.options, self._schema))
        return table

    def _signature(self, signature: Signature) -> Any:
        def ports(pairs: tuple[tuple[str, int], ...]) -> list[Any]:
            return [self._schema.new("TensorMap", name=name, tensorIndex=index) for name, index in pairs]

        return self._schema.new(
            "SignatureDef",
            signatureKey=signature.key,
            subgraphIndex=signature.subgraph,
            inputs=ports(signature.inputs),
            outputs=ports(signature.outputs),
        )
