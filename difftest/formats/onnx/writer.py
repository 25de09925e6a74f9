"""Writes a Graph as an ONNX model, with a file of external data if it has external constants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import UnsupportedError
from ..graph import ABSENT, Constant, Graph, Operator, Subgraph, Tensor
from ..storage import constant_value, dense_bytes, is_container
from . import wire
from .terms import CAPTURES, DECLARED, PROTO, SUBGRAPH, TYPE_CODES, UNKNOWN, contained, is_reserved, package

DEFAULT_OPSET = 21
_INLINE_LIMIT = 2**31 - 2**26  # protobuf ends at 2 GiB
_LEAST_ALIGNED = 128  # bytes. No runtime uses a smaller constant in place.
_ALIGNMENT = 8  # of the widest element
_PAGE = 4096  # external data must start on one, to be mapped


def write(graph: Graph, format: str, path: Path | None = None) -> list[bytes | memoryview]:
    """The file's bytes, in pieces so that constants need no copy."""
    onnx = package()
    writer = _Writer(graph, path)
    main = writer.graph(graph.subgraphs[0], [])
    if writer.external:
        assert path is not None
        with path.with_name(path.name + ".data").open("wb") as file:
            for constant, offset in writer.external.items():
                file.writelines([bytes(offset - file.tell()), constant.raw.data])
    opsets = graph.extras.get("opsets", {"": DEFAULT_OPSET})
    imports = [onnx.OperatorSetIdProto(domain=name, version=version) for name, version in opsets.items()]
    ir_version = graph.extras.get("ir_version") or onnx.helper.find_min_ir_version_for(imports, True)
    # Before version 4, each initialiser had to be an input too.
    model = onnx.ModelProto(ir_version=max(ir_version, 4), producer_name="difftest", opset_import=imports)
    body: list[bytes | memoryview] = [main.SerializeToString()]
    size = len(body[0])
    for proto, raw in writer.weights:
        body += [_padded(proto, size, partial(_initializer_head, len(raw))), raw]
        size += len(body[-2]) + len(raw)
    return [_padded(model, 0, lambda head: head + wire.prefix(wire.GRAPH, size)), *body]


def _initializer_head(size: int, fields: bytes) -> bytes:
    head = fields + wire.prefix(wire.RAW_DATA, size)
    return wire.prefix(wire.INITIALIZER, len(head) + size) + head


def _padded(proto: Any, offset: int, framed: Callable[[bytes], bytes]) -> bytes:
    """Its doc string grows until what follows is aligned, so that a runtime can use weights in place."""
    while (offset + len(head := framed(proto.SerializeToString()))) % _ALIGNMENT:
        proto.doc_string += " "
    return head


def _claimed(name: str, taken: set[str]) -> str:
    """Returns `name`, or a variant of it that is not taken, and adds that to `taken`."""
    base = name
    while name in taken:
        name = f"{base}_{len(taken)}"
        base += "_"
    taken.add(name)
    return name


class _Writer:
    def __init__(self, graph: Graph, path: Path | None) -> None:
        self.weights: list[tuple[Any, memoryview]] = []  # the main graph's initialisers, less their data
        self.external: dict[Constant, int] = {}  # with their offsets
        self._onnx = package()
        self._graph = graph
        self._path = path
        self._names: set[str] = set()
        self._node_names: set[str] = set()
        self._inline_bytes = self._external_bytes = 0

    def _unique(self, name: str) -> str:
        return _claimed(name or "t", self._names)

    def graph(self, body: Subgraph, captures: Sequence[str], is_main: bool = True) -> Any:
        """`captures` are the outer names of its last inputs."""
        own = body.inputs[: len(body.inputs) - len(captures)]
        names = dict(zip(body.inputs[len(own) :], captures, strict=True))
        used = [*own, *body.outputs, *(index for item in body.operators for index in item.operands)]
        written = [index for item in body.operators for index in item.outputs]
        for index in dict.fromkeys([*used, *written]):
            if index not in names:
                names[index] = self._unique(body.tensors[index].name)
        proto = self._onnx.GraphProto(name=body.name or "graph")
        for index in dict.fromkeys(used):
            if body.tensors[index].constant is not None and index not in body.inputs:
                self._initializer(proto, body.tensors[index], names[index], is_main)
        proto.node.extend(self._node(operator, names) for operator in body.operators)
        proto.input.extend(self._value_info(body.tensors[index], names[index], True) for index in own)
        # A runtime fuses by these shapes, so a rewritten model needs them to round as its file does.
        declared, outputs = body.extras.get(DECLARED, {}), set(body.outputs)
        for index in written:
            if index not in outputs and body.tensors[index].name in declared:
                info = proto.value_info.add()
                info.ParseFromString(declared[body.tensors[index].name])
                info.name = names[index]
        for index in body.outputs:
            name = names[index]
            if not is_main and index not in written:  # an inner graph must make its own outputs
                name = self._unique(name)
                proto.node.add(op_type="Identity", input=[names[index]], output=[name])
            proto.output.append(self._value_info(body.tensors[index], name, False))
        return proto

    def _value_info(self, tensor: Tensor, name: str, is_input: bool) -> Any:
        info = self._onnx.ValueInfoProto(name=name)
        if tensor.dtype == UNKNOWN and not is_input:
            return info
        declared, dtype = info.type, tensor.dtype
        while is_container(dtype):
            kind, dtype = contained(dtype)
            declared = getattr(declared, f"{kind}_type").elem_type
        declared.tensor_type.elem_type = _type_code(replace(tensor, dtype=dtype))
        if tensor.is_ranked:
            info.type.tensor_type.shape.SetInParent()
            symbols = tensor.extras.get("symbols", ())
            for axis, size in enumerate(tensor.shape_signature or tensor.shape):
                dim = info.type.tensor_type.shape.dim.add()
                if size >= 0:
                    dim.dim_value = size
                elif symbols and symbols[axis]:
                    dim.dim_param = symbols[axis]
        return info

    def _initializer(self, graph: Any, tensor: Tensor, name: str, is_main: bool) -> None:
        constant = tensor.constant
        assert constant is not None
        if isinstance(sparse := tensor.extras.get(PROTO), self._onnx.SparseTensorProto):
            node = graph.node.add(op_type="Constant", output=[name])
            node.attribute.append(self._onnx.helper.make_attribute("sparse_value", sparse))
            return
        size = dense_bytes(tensor.dtype, tensor.size)
        if size is None or (size < _LEAST_ALIGNED and not constant.external) or not is_main:
            graph.initializer.append(self._tensor(tensor, name))
            return
        proto = self._onnx.TensorProto(name=name, data_type=_type_code(tensor), dims=tensor.shape)
        if not constant.external and self._inline_bytes + size <= _INLINE_LIMIT:
            self._inline_bytes += size
            self.weights.append((proto, constant.raw[:size].data))
            return
        if self._path is None:
            raise UnsupportedError("a model with external data needs a path")
        if constant not in self.external:
            self.external[constant] = -(-self._external_bytes // _PAGE) * _PAGE
            self._external_bytes = self.external[constant] + len(constant.raw)
        proto.data_location = proto.EXTERNAL
        entries = {"location": self._path.name + ".data", "offset": self.external[constant], "length": size}
        for key, value in entries.items():
            proto.external_data.add(key=key, value=str(value))
        graph.initializer.append(proto)

    def _tensor(self, tensor: Tensor, name: str) -> Any:
        proto = self._onnx.TensorProto(name=name, data_type=_type_code(tensor), dims=tensor.shape)
        assert tensor.constant is not None
        if PROTO in tensor.extras:
            proto.CopyFrom(tensor.extras[PROTO])
            proto.name = name
        elif tensor.dtype == "string":
            proto.string_data.extend(constant_value(tensor).reshape(-1).tolist())
        else:
            proto.raw_data = tensor.constant.raw[: dense_bytes(tensor.dtype, tensor.size)].tobytes()
        return proto

    def _node(self, operator: Operator, names: Mapping[int, str]) -> Any:
        def named(indices: Iterable[int]) -> list[str]:
            return ["" if index == ABSENT else names[index] for index in indices]

        count = len(operator.inputs) - operator.options.get(CAPTURES, 0)
        domain, _, kind = operator.name.rpartition(".")
        given = dict(zip(operator.output_places or itertools.count(), operator.outputs, strict=False))
        outputs = [given.get(place, ABSENT) for place in range(max(given, default=-1) + 1)]
        node = self._onnx.NodeProto(op_type=kind, input=named(operator.inputs[:count]), output=named(outputs))
        if operator.node:  # ONNX Runtime refuses two nodes of one name
            node.name = _claimed(operator.node, self._node_names)
        if domain:
            node.domain = domain
        for key, value in operator.options.items():
            if key.endswith(SUBGRAPH):
                inner = self.graph(
                    self._graph.subgraphs[value], named(operator.inputs[count:]), is_main=False
                )
                node.attribute.append(self._onnx.helper.make_attribute(key.removesuffix(SUBGRAPH), inner))
            elif key != CAPTURES:
                name = key.removesuffix("_") if is_reserved(key) else key
                node.attribute.append(self._attribute(name, value))
        return node

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, self._onnx.AttributeProto):
            return value
        if isinstance(value, Tensor):
            value = self._tensor(value, "")
        items = value if isinstance(value, tuple | list) else [value]
        items = [item.encode(errors="surrogateescape") if isinstance(item, str) else item for item in items]
        if not items:
            return self._onnx.AttributeProto(name=name, type=self._onnx.AttributeProto.INTS)
        return self._onnx.helper.make_attribute(name, items if isinstance(value, tuple | list) else items[0])


def _type_code(tensor: Tensor) -> int:
    if (code := tensor.dtype.removeprefix("data type ")).isdecimal():  # such as an 8-bit float
        return int(code)
    if tensor.dtype not in TYPE_CODES:
        raise UnsupportedError(
            f'tensor "{tensor.name}" is of the type {tensor.dtype}, which cannot be rewritten'
        )
    return TYPE_CODES[tensor.dtype]
