"""Reads an ONNX model into a Graph; see `terms`."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ModelError
from ..graph import ABSENT, RANDOM_OPTIONS, Constant, Graph, Operator, Subgraph, Tensor
from ..storage import as_constant, dtype_name, is_container
from ..validation import MAX_NESTING
from . import wire
from .constants import Constants, sparse_tensor
from .inference import release, with_types
from .rules import broken_rule
from .terms import (
    CAPTURES,
    DECLARED,
    MICROSOFT,
    OBJECTIONS,
    STANDARD,
    SUBGRAPH,
    UNKNOWN,
    contained,
    is_reserved,
    package,
    type_name,
)

LEFT_IN_PLACE = 256  # bytes. Shape inference reads smaller constants, such as shapes and axes.
_LARGE = 2**24  # bytes of a file. Such a model is read once, and needs the memory.
_RANDOM = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
# The place of each dropout's ratio. Its training_mode follows.
_DROPOUT_RATIOS = {
    "Dropout": 1,
    f"{MICROSOFT}.BitmaskDropout": 1,
    f"{MICROSOFT}.BiasDropout": 3,
    f"{MICROSOFT}.BitmaskBiasDropout": 3,
}
_LAST_OPSET_WITH_IS_TEST = 6
_LITERALS = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def read(data: memoryview, format: str, path: Path | None = None) -> Graph:
    if format == "ort":
        from . import ort

        return ort.read(data)
    onnx = package()
    from google.protobuf.message import DecodeError

    try:
        skeleton, spans = wire.without_weights(data)
        model = onnx.ModelProto.FromString(skeleton)
    except (ValueError, DecodeError) as error:
        raise ModelError(f"not a whole ONNX model: {error}") from None
    stored = {}
    for number, (start, end) in spans.items():
        initializer = model.graph.initializer[number]
        stored[initializer.name] = Constant(np.frombuffer(data[start:end], np.uint8), start)
        if end - start < LEFT_IN_PLACE:
            initializer.raw_data = bytes(data[start:end])
    graph = from_proto(model, stored, path)
    if len(data) > _LARGE:
        release()
    return graph


def from_proto(model: Any, stored: Mapping[str, Constant] = {}, path: Path | None = None) -> Graph:
    """`stored` has the raw data of initialisers whose protos lack it."""
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("not a whole ONNX model: it lacks its graph or its opset")
    try:
        _inline_small_external(model, path)
        numbers = _sort(model.graph)
        typed, objections = with_types(model)
        if numbers:
            objections = objections._replace(habit="its nodes are not in topological order")
        reader = _Reader(typed, stored, path, numbers if len(numbers) == len(typed.graph.node) else ())
    except UnicodeDecodeError:
        raise ModelError("corrupted: a name is not UTF-8") from None
    declared = {_text(item.name): item.SerializeToString() for item in model.graph.value_info}
    reader.subgraphs[0] = replace(reader.subgraphs[0], extras={DECLARED: declared})
    graph = Graph(
        "onnx",
        tuple(reader.subgraphs[number] for number in sorted(reader.subgraphs)),
        description=_text(model.producer_name),
        companions=tuple(reader.constants.companions.values()),
        extras={"opsets": reader.opsets, "ir_version": model.ir_version, OBJECTIONS: objections},
    )
    if objections.error:
        return graph
    error = broken_rule(graph, trusts_shapes=not _declares_inner_shapes(model))
    return replace(graph, extras={**graph.extras, OBJECTIONS: objections._replace(error=error)})


def _declares_inner_shapes(model: Any) -> bool:
    """Such a shape may be stale, and inference passes it on to the tensors that follow."""
    read = {name for node in model.graph.node for name in node.input}
    declared = [*model.graph.value_info, *(item for item in model.graph.output if item.name in read)]
    declared += [item for function in model.functions for item in getattr(function, "value_info", ())]
    has_branches = any(item.HasField("g") for node in model.graph.node for item in node.attribute)
    return has_branches or any(item.type.tensor_type.HasField("shape") for item in declared)


def _inline_small_external(model: Any, path: Path | None) -> None:
    """Gives inference a copy of external shapes and axes. They still count as external."""
    constants = Constants(path)
    for proto in model.graph.initializer:
        if proto.data_location == proto.EXTERNAL:
            constant = constants.tensor(proto, _text(proto.name)).constant
            if constant is not None and len(constant.raw) < LEFT_IN_PLACE:
                proto.raw_data = constant.raw.tobytes()


def _sort(graph: Any) -> Sequence[int]:
    """Puts the nodes in order, and returns their old positions. Returns nothing if they were in order."""
    writers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    sources = {
        at: {writers[name] for name in _read_by(node) if name in writers}
        for at, node in enumerate(graph.node)
    }
    if all(source < at for at, own in sources.items() for source in own):
        return ()
    try:
        order = list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError:
        return ()
    nodes = [copy.deepcopy(graph.node[at]) for at in order]
    del graph.node[:]
    graph.node.extend(nodes)
    return order


def _read_by(node: Any) -> list[str]:
    inner = (item for attribute in node.attribute if attribute.HasField("g") for item in attribute.g.node)
    return [*node.input, *(name for item in inner for name in _read_by(item))]


def _text(value: str | bytes) -> str:
    """protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


class _Reader:
    def __init__(
        self, model: Any, stored: Mapping[str, Constant], path: Path | None, numbers: Sequence[int]
    ) -> None:
        """`numbers` are the file's positions of the main graph's nodes, if it has them in another order."""
        self.numbers = numbers
        self.opsets = {
            "" if item.domain in STANDARD else _text(item.domain): item.version for item in model.opset_import
        }
        self.constants = Constants(path)
        self.subgraphs: dict[int, Subgraph] = {}
        self.count = 1
        self.subgraphs[0] = _Scope(self, model.graph, None, stored).finish(())


class _Scope:
    def __init__(
        self, reader: _Reader, graph: Any, outer: _Scope | None, stored: Mapping[str, Constant]
    ) -> None:
        self.depth: int = outer.depth + 1 if outer else 0
        if self.depth > MAX_NESTING:
            raise ModelError(f"subgraphs are nested beyond the depth limit of {MAX_NESTING}")
        self.captured: list[str] = []
        self._reader, self._graph, self._outer = reader, graph, outer
        self._types = {item.name: item for item in (*graph.value_info, *graph.output, *graph.input)}
        self._ports = {item.name for item in (*graph.input, *graph.output) if outer is None}
        self._tensors: list[Tensor] = []
        self._indices: dict[str, int] = {}
        for proto in graph.initializer:
            self._define(
                proto.name, reader.constants.tensor(proto, _text(proto.name), stored.get(proto.name))
            )
        for sparse in graph.sparse_initializer:
            self._define(sparse.values.name, sparse_tensor(sparse, _text(sparse.values.name)))
        # An input that has an initialiser need not be given, and is not.
        self._inputs = [self._declare(item.name) for item in graph.input if item.name not in self._indices]
        self._results = {name for node in graph.node for name in node.output}
        numbers = reader.numbers if outer is None and reader.numbers else range(len(graph.node))
        operators = list(map(self._operator, graph.node, numbers))
        self._operators = tuple(filter(None, operators))
        self._outputs = tuple(self.find(item.name) for item in graph.output)

    def finish(self, captures: tuple[str, ...]) -> Subgraph:
        inputs = (*self._inputs, *(self._capture(name) for name in captures))
        return Subgraph(_text(self._graph.name), tuple(self._tensors), self._operators, inputs, self._outputs)

    def _define(self, name: str, tensor: Tensor) -> int:
        if name in self._indices:
            raise ModelError(f'tensor "{_text(name)}" is defined twice')
        self._indices[name] = len(self._tensors)
        self._tensors.append(tensor)
        return self._indices[name]

    def _declare(self, name: str) -> int:
        tensor = _declared(_text(name), self._types.get(name))
        if name in self._ports:
            tensor = replace(tensor, dtype=contained(tensor.dtype)[0])
        return self._define(name, tensor)

    def _capture(self, name: str) -> int:
        if name in self.captured:
            return self._indices[name]
        assert self._outer is not None
        tensor = self._outer._tensors[self._outer.find(name)]
        self._tensors.append(replace(tensor, constant=None))
        return len(self._tensors) - 1

    def find(self, name: str) -> int:
        if name in self._indices:
            return self._indices[name]
        if name in self._results:
            raise ModelError(
                f'the graph is cyclic or out of order: "{_text(name)}" is read before it is written'
            )
        if self._outer is None:
            raise ModelError(f'nothing writes the tensor "{_text(name)}"')
        tensor = self._outer._tensors[self._outer.find(name)]
        if tensor.constant is None:
            self.captured.append(name)
        return self._define(name, tensor)

    def _operator(self, node: Any, number: int) -> Operator | None:
        domain = "" if node.domain in STANDARD else _text(node.domain)
        name = ".".join(filter(None, (domain, _text(node.op_type))))
        if name == "Constant" and (constant := self._constant(node)):
            self._define(node.output[0], constant)
            return None
        if name == "Identity" and self._renames_container(node):
            return None
        options: dict[str, Any] = {}
        scopes = {}
        for attribute in node.attribute:
            key = _text(attribute.name)
            if attribute.type == attribute.GRAPH:
                options[key + SUBGRAPH] = place = self._reader.count
                self._reader.count += 1
                scopes[place] = _Scope(self._reader, attribute.g, self, {})
            else:
                options[key + "_" * is_reserved(key)] = self._attribute(attribute)
        captures = tuple(dict.fromkeys(item for scope in scopes.values() for item in scope.captured))
        for place, scope in scopes.items():
            self._reader.subgraphs[place] = scope.finish(captures)
            options[CAPTURES] = len(captures)
        inputs = tuple(self.find(item) if item else ABSENT for item in (*node.input, *captures))
        places = tuple(place for place, item in enumerate(node.output) if item)
        operator = Operator(
            name,
            inputs,
            tuple(self._declare(node.output[place]) for place in places),
            options,
            RANDOM_OPTIONS if name in _RANDOM else "",
            self._reader.opsets.get(domain, 1),
            number=number,
            node=_text(node.name),
            output_places=places if places != tuple(range(len(places))) else (),
        )
        return replace(operator, in_training=True) if _is_training(operator, self._tensors) else operator

    def _renames_container(self, node: Any) -> bool:
        """No lane can run the Identity of a sequence alone, so its result becomes another name for that."""
        if len(node.input) != 1 or len(node.output) != 1 or not node.input[0]:
            return False
        index, name = self.find(node.input[0]), node.output[0]
        if not is_container(self._tensors[index].dtype) or name in self._ports or name in self._indices:
            return False
        self._indices[name] = index
        return True

    def _constant(self, node: Any) -> Tensor | None:
        if len(node.attribute) != 1 or len(node.output) != 1:
            return None
        attribute, name = node.attribute[0], _text(node.output[0])
        if attribute.type == attribute.SPARSE_TENSOR:
            return sparse_tensor(attribute.sparse_tensor, name)
        value = self._attribute(attribute)
        if isinstance(value, Tensor):
            return replace(value, name=name)
        if attribute.name not in (*_LITERALS, "value_string", "value_strings"):
            return None
        try:
            array = np.array(value, _LITERALS.get(attribute.name, "U"))
        except (ValueError, TypeError, OverflowError):
            raise ModelError(f'constant "{name}" does not fit its attribute {attribute.name}') from None
        array = np.char.encode(array) if array.dtype.kind == "U" else array
        return Tensor(name, dtype_name(array), array.shape, constant=as_constant(array, dtype_name(array)))

    def _attribute(self, attribute: Any) -> Any:
        """A number, a string, a Tensor or a tuple. Any other kind stays a proto."""
        kind = attribute.type
        if kind == attribute.TENSOR:
            return self._reader.constants.tensor(attribute.t, _text(attribute.name))
        plain: dict[int, Callable[[], Any]] = {
            attribute.INT: lambda: attribute.i,
            attribute.FLOAT: lambda: attribute.f,
            attribute.STRING: lambda: attribute.s.decode(errors="surrogateescape"),
            attribute.INTS: lambda: tuple(attribute.ints),
            attribute.FLOATS: lambda: tuple(attribute.floats) or attribute,
            attribute.STRINGS: lambda: (
                tuple(item.decode(errors="surrogateescape") for item in attribute.strings) or attribute
            ),
        }
        return plain[kind]() if kind in plain else attribute


def _is_training(operator: Operator, tensors: Sequence[Tensor]) -> bool:
    def is_zero(place: int, if_absent: bool) -> bool:
        if place >= len(operator.inputs) or operator.inputs[place] == ABSENT:
            return if_absent
        constant = tensors[operator.inputs[place]].constant
        return constant is not None and not constant.raw.any()

    options = operator.options
    if operator.name == "BatchNormalization":  # before opset 14, only its further outputs tell
        return bool(options.get("training_mode")) or len(operator.outputs) > 1
    if operator.name == "Dropout" and operator.version <= _LAST_OPSET_WITH_IS_TEST:
        return not options.get("is_test") and options.get("ratio") != 0
    ratio = _DROPOUT_RATIOS.get(operator.name)
    return ratio is not None and not is_zero(ratio, False) and not is_zero(ratio + 1, True)


def _type_of(proto: Any) -> str:
    kind: str = (proto.WhichOneof("value") or UNKNOWN).removesuffix("_type")
    if kind in ("sequence", "optional"):
        return f"{kind}({_type_of(getattr(proto, kind + '_type').elem_type)})"
    return type_name(proto.tensor_type.elem_type) if kind == "tensor" else kind


def _declared(name: str, info: Any) -> Tensor:
    kind = info.type.WhichOneof("value") if info is not None else None
    if kind != "tensor_type":
        return Tensor(name, _type_of(info.type) if kind else UNKNOWN, (), is_ranked=False)
    declared = info.type.tensor_type
    dtype = type_name(declared.elem_type)
    dims = declared.shape.dim
    signature = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else -1 for dim in dims
    )
    if -1 not in signature:
        return Tensor(name, dtype, signature, is_ranked=declared.HasField("shape"))
    symbols = tuple(_text(dim.dim_param) for dim in dims)
    return Tensor(
        name,
        dtype,
        tuple(1 if size < 0 else size for size in signature),
        signature,
        extras={"symbols": symbols},
    )
