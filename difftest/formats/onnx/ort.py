"""Reads ONNX Runtime's flatbuffer form of a model (.ort), by way of the ONNX model that it stands for."""

from __future__ import annotations

import heapq
import importlib
import importlib.util
import struct
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ..graph import Constant, Graph
from ..validation import MAX_NESTING
from .reader import LEFT_IN_PLACE, from_proto
from .terms import EXTRA, FROM_ORT, package

_SCHEMA = "ort_flatbuffers_py"  # its modules import each other by this name
_IMPORTING = threading.Lock()
_STEP = 4  # bytes. Each item of a vector takes at least this in the file.
_REVISITS = 32  # how often, on average, tables and strings may be shared


def read(data: memoryview) -> Graph:
    converter = _Converter(data)
    try:
        model = converter.model(_schema("InferenceSession").GetRootAs(data, 0).Model())
    except (struct.error, AttributeError, LookupError, TypeError, ValueError, OverflowError):
        # The generated code verifies nothing, and gives None for what is absent.
        raise ModelError("not a whole ONNX Runtime model: it is truncated or corrupted") from None
    graph = from_proto(model, converter.stored)
    return replace(graph, extras={**graph.extras, FROM_ORT: True})


def _schema(name: str) -> Any:
    """A generated class, imported without the runtime whose package holds it."""
    with _IMPORTING:
        if _SCHEMA not in sys.modules:
            runtime = importlib.util.find_spec("onnxruntime")
            folder = Path(runtime.origin).parent if runtime and runtime.origin else None
            file = folder and folder / "tools" / "ort_format_model" / _SCHEMA / "__init__.py"
            if not file or not file.is_file():
                raise ModelError(f"an ONNX Runtime model, which needs the extra: {EXTRA}")
            spec = importlib.util.spec_from_file_location(_SCHEMA, file)
            assert spec is not None
            sys.modules[_SCHEMA] = importlib.util.module_from_spec(spec)
        return getattr(importlib.import_module(f"{_SCHEMA}.fbs.{name}"), name)


class _Converter:
    def __init__(self, data: memoryview) -> None:
        self.stored: dict[str, Constant] = {}  # the main graph's raw data, as views of the file
        self._onnx = package()
        self._address = np.frombuffer(data, np.uint8).ctypes.data
        self._size = len(data)
        self._budget = _REVISITS * len(data)

    def model(self, table: Any) -> Any:
        model = self._onnx.ModelProto(
            ir_version=table.IrVersion(), producer_name=self._text(table.ProducerName())
        )
        for opset in self._items(table, "OpsetImport"):
            model.opset_import.add(domain=self._text(opset.Domain()), version=opset.Version())
        self._graph(table.Graph(), model.graph, 0)
        return model

    def _spend(self, size: int) -> None:
        """Tables that point to each other can stand for far more than the file holds."""
        self._budget -= size
        if self._budget < 0:
            raise ValueError

    def _items(self, table: Any, field: str) -> Iterator[Any]:
        count = getattr(table, f"{field}Length")()
        if count * _STEP > self._size:
            raise ValueError
        self._spend(count * _STEP * _REVISITS)
        return map(getattr(table, field), range(count))

    def _bytes(self, value: Any) -> bytes:
        self._spend(len(value))
        return bytes(value)

    def _text(self, value: bytes | None) -> str:
        return self._bytes(value or b"").decode()

    def _graph(self, table: Any, graph: Any, depth: int) -> None:
        if depth > MAX_NESTING:
            raise ModelError(f"subgraphs are nested beyond the depth limit of {MAX_NESTING}")
        graph.name = "graph"
        for tensor in self._items(table, "Initializers"):
            self._tensor(tensor, graph.initializer.add(), may_stay=depth == 0)
        for sparse in self._items(table, "SparseInitializers"):
            proto = graph.sparse_initializer.add(dims=list(self._items(sparse, "Dims")))
            self._tensor(sparse.Values(), proto.values)
            self._tensor(sparse.Indices(), proto.indices)
        infos = {info.name: info for info in map(self._value_info, self._items(table, "NodeArgs"))}
        for field, ports in (("Inputs", graph.input), ("Outputs", graph.output)):
            ports.extend(infos[self._text(name)] for name in self._items(table, field))
        nodes = _in_order([self._node(node, depth) for node in self._items(table, "Nodes")])
        graph.node.extend(nodes)
        inner = {name for node in nodes for name in node.output} - {"", *(port.name for port in graph.output)}
        graph.value_info.extend(info for name, info in infos.items() if name in inner)

    def _tensor(self, table: Any, proto: Any, may_stay: bool = False) -> None:
        proto.name, proto.data_type = self._text(table.Name()), table.DataType()
        proto.dims.extend(self._items(table, "Dims"))
        proto.string_data.extend(map(self._bytes, self._items(table, "StringData")))
        if table.RawDataLength():
            raw = table.RawDataAsNumpy()
            if may_stay:
                self.stored[proto.name] = Constant(raw, raw.ctypes.data - self._address)
            if not may_stay or len(raw) < LEFT_IN_PLACE:
                proto.raw_data = self._bytes(raw.data)

    def _value_info(self, table: Any) -> Any:
        info, kind = self._onnx.ValueInfoProto(name=self._text(table.Name())), table.Type()
        if kind is None:
            return info
        kinds = _schema("TypeInfoValue")
        if kind.ValueType() != kinds.tensor_type:
            other = info.type.map_type if kind.ValueType() == kinds.map_type else info.type.sequence_type
            other.SetInParent()
            return info
        declared, value = _schema("TensorTypeAndShape")(), kind.Value()
        declared.Init(value.Bytes, value.Pos)
        info.type.tensor_type.elem_type = declared.ElemType()
        if (shape := declared.Shape()) is not None:
            info.type.tensor_type.shape.SetInParent()
            for dimension in self._items(shape, "Dim"):
                size, dim = dimension.Value(), info.type.tensor_type.shape.dim.add()
                if size and size.DimType() == _schema("DimensionValueType").VALUE:
                    dim.dim_value = size.DimValue()
                elif size and size.DimParam():
                    dim.dim_param = self._text(size.DimParam())
        return info

    def _node(self, table: Any, depth: int) -> tuple[Any, set[str]]:
        """With the names that it and its subgraphs read."""
        inputs, outputs, captures = (
            [self._text(name) for name in self._items(table, field)]
            for field in ("Inputs", "Outputs", "ImplicitInputs")
        )
        node = self._onnx.NodeProto(
            name=self._bytes(table.Name() or b"").decode(errors="replace"),
            op_type=self._text(table.OpType()),
            domain=self._text(table.Domain()),
            input=inputs,
            output=outputs,
        )
        for attribute in self._items(table, "Attributes"):
            self._attribute(attribute, node.attribute.add(), depth)
        return node, {*inputs, *captures}

    def _attribute(self, table: Any, proto: Any, depth: int) -> None:
        proto.name, proto.type = self._text(table.Name()), table.Type()  # the two schemas number types alike
        match proto.type:
            case proto.FLOAT:
                proto.f = table.F()
            case proto.INT:
                proto.i = table.I()
            case proto.STRING:
                proto.s = self._bytes(table.S() or b"")
            case proto.TENSOR:
                self._tensor(table.T(), proto.t)
            case proto.GRAPH:
                self._graph(table.G(), proto.g, depth + 1)
            case proto.FLOATS:
                proto.floats.extend(self._items(table, "Floats"))
            case proto.INTS:
                proto.ints.extend(self._items(table, "Ints"))
            case proto.STRINGS:
                proto.strings.extend(map(self._bytes, self._items(table, "Strings")))
            case proto.TENSORS:
                for tensor in self._items(table, "Tensors"):
                    self._tensor(tensor, proto.tensors.add())


def _in_order(nodes: list[tuple[Any, set[str]]]) -> list[Any]:
    """The file lists a fused node last, after those that read it."""
    writers = {name: at for at, (node, _) in enumerate(nodes) for name in node.output if name}
    awaited = [{writers[name] for name in names if name in writers} for _, names in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for at, sources in enumerate(awaited):
        for source in sources:
            readers[source].append(at)
    ready, ordered = [at for at, sources in enumerate(awaited) if not sources], []
    while ready:
        at = heapq.heappop(ready)
        ordered.append(nodes[at][0])
        for reader in readers[at]:
            awaited[reader].remove(at)
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        raise ModelError("the graph is cyclic")
    return ordered
