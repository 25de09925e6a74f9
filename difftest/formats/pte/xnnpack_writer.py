"""Folds each run of XNNPACK nodes back into one delegate call."""

from __future__ import annotations

import hashlib
import itertools
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ..graph import ABSENT, Constant, Graph, Operator, Subgraph, Tensor
from . import flat
from . import xnnpack_schema as schema
from .flat import Table
from .segments import padding
from .terms import COPY, DELEGATE, DYNAMIC, LIMITS, NEWER_FIELDS, PARTITION, Delegate, Partition

_FLOATS = {"float32": 1, "float16": 2, "bfloat16": 14, "int32": 12}
_PER_TENSOR, _PER_CHANNEL = {"int8": 3, "uint8": 4, "int32": 5}, {"int8": 6, "int32": 7}

Written = dict[Delegate, dict[str, Constant]]  # each new blob, with the constants that it names


def is_node(operator: Operator) -> bool:
    return operator.name in schema.NODES


def with_calls(graph: Graph) -> Graph:
    """A call that is still whole keeps its blob, and with it the named data that the blob refers to."""
    if not any(is_node(operator) for _, operator in graph.operators()):
        return graph
    written: Written = {}
    folded = replace(graph, subgraphs=tuple(_folded(body, written) for body in graph.subgraphs))
    delegates = {operator.options.get("delegate") for _, operator in folded.operators()} - {None}
    named = dict(graph.extras.get("named_data", {}) if delegates - written.keys() else {})
    for constants in written.values():
        named |= constants
    return replace(folded, extras={**graph.extras, "named_data": named})


def _folded(body: Subgraph, written: Written) -> Subgraph:
    def key(item: tuple[int, Operator]) -> object:
        return item[1].options.get(PARTITION) if is_node(item[1]) else item[0]

    operators: list[Operator] = []
    places: list[int] = []  # the new position of each operator
    for _, run in itertools.groupby(enumerate(body.operators), key):
        group = [operator for _, operator in run]
        places += [len(operators)] * len(group)
        operators.append(_call(body, group, written) if is_node(group[0]) else group[0])
    places.append(len(operators))
    for old, operator in enumerate(body.operators):
        if operator.is_jump:
            skip = places[old + operator.options["skip"]] - places[old]
            operators[places[old]] = replace(operator, options={"skip": skip})
    return replace(body, operators=tuple(operators))


def _call(body: Subgraph, nodes: Sequence[Operator], written: Written) -> Operator:
    results = dict.fromkeys(index for node in nodes for index in node.outputs)
    read = dict.fromkeys(index for node in nodes for index in node.operands if index not in results)
    inputs = [
        index for index in read if body.tensors[index].constant is None or body.tensors[index].is_variable
    ]
    others = (index for operator in body.operators if operator not in nodes for index in operator.operands)
    needed = {*body.outputs, *others}
    partition: Partition | None = nodes[0].options.get(PARTITION)
    if partition and len(nodes) == partition.size:
        indices = {id(tensor): index for index, tensor in enumerate(body.tensors)}
        ends = [
            tuple(indices.get(id(item), ABSENT) for item in side)
            for side in (partition.inputs, partition.outputs)
        ]
        if ABSENT not in (*ends[0], *ends[1]) and needed & results.keys() <= set(ends[1]):
            return Operator(
                DELEGATE, ends[0], ends[1], {"delegate": partition.delegate}, number=nodes[0].number
            )
    # The runtime refuses a result that nothing reads.
    inner = {index for node in nodes for index in node.operands}
    outputs = [index for index in results if index in needed or index not in inner]
    writer = _Writer(body, inputs, outputs)
    delegate = Delegate(schema.BACKEND, writer.blob(nodes), ())
    written[delegate] = writer.constants
    return Operator(DELEGATE, tuple(inputs), tuple(outputs), {"delegate": delegate}, number=nodes[0].number)


class _Writer:
    def __init__(self, body: Subgraph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self._tensors, self._inputs, self._outputs = list(body.tensors), inputs, outputs
        self._values: list[Table] = []
        self._numbers: dict[int, int] = {ABSENT: schema.NO_VALUE}
        # Outside the blob, as the exporter has them: the runtime frees that while kernels still read it.
        self.constants: dict[str, Constant] = {}

    def blob(self, operators: Sequence[Operator]) -> Constant:
        for copy in (operator for operator in operators if operator.name == COPY):
            ends = (
                *copy.inputs,
                *copy.outputs,
            )  # the program has plain integers where the delegate has a scale
            grid = self._tensors[ends[0]].quantization or self._tensors[ends[1]].quantization
            for index in ends:
                self._tensors[index] = replace(self._tensors[index], quantization=grid)
        input_ids, output_ids = (list(map(self._value, side)) for side in (self._inputs, self._outputs))
        nodes = [node for operator in operators for node in self._nodes(operator)]
        entries = [(0, ""), *((len(constant.raw), key) for key, constant in self.constants.items())]
        root = Table(
            "XNNGraph",
            version="0",
            xnodes=nodes,
            xvalues=[Table("XValue", xvalue_union=value) for value in self._values],
            num_externs=len(input_ids) + len(output_ids),
            input_ids=input_ids,
            output_ids=output_ids,
            constant_data=[
                Table("ConstantDataOffset", size=size, named_key=key or None) for size, key in entries
            ],
        )
        offset, body = flat.encode(root, schema.GRAPH)
        start, size = schema.HEADER.size + len(padding(schema.HEADER.size)), 8 + len(body)
        header = schema.HEADER.pack(schema.MAGIC, schema.HEADER.size, start, size, start + size, 0)
        head = header.ljust(start, b"\0") + struct.pack("<I4s", offset, schema.IDENTIFIERS[-1])
        return Constant(np.frombuffer(head + body, np.uint8))

    def _nodes(self, operator: Operator) -> list[Table]:
        if NEWER_FIELDS in operator.options:
            raise UnsupportedError(f"{operator.name} has fields of a newer schema, which cannot be rewritten")
        inputs, outputs = (list(map(self._value, side)) for side in (operator.inputs, operator.outputs))
        found = []
        if axes := operator.options.get(DYNAMIC):
            source, inputs[0] = inputs[0], len(self._values)
            value = self._plain(self._tensors[operator.inputs[0]], schema.DYNAMIC)
            self._add(value, Table("PerTokenDynamicQuant", num_nonbatch_dims=axes))
            found.append(
                Table("XNode", xnode_union=Table("XNNConvert", input_id=source, output_id=inputs[0]))
            )
        names = schema.ports(operator.name)
        fields: dict[str, Any] = {
            key: schema.NO_VALUE for key in schema.NODES[operator.name] if key.endswith("_id")
        }
        fields |= {
            key: value for key, value in operator.options.items() if key in schema.NODES[operator.name]
        }
        fields |= dict(zip(names[0], inputs, strict=False)) | dict(zip(names[1], outputs, strict=True))
        low, high = operator.options.get(LIMITS, (-np.inf, np.inf))
        limits = Table("OutputMinMax", output_min=low, output_max=high)
        return [*found, Table("XNode", xnode_union=Table(operator.name, **fields), output_min_max=limits)]

    def _value(self, index: int) -> int:
        if index not in self._numbers:
            tensor, self._numbers[index] = self._tensors[index], len(self._values)
            datatype, parameters = self._type_of(tensor)
            value = self._plain(tensor, datatype)
            if index in self._inputs or index in self._outputs:
                value.external_id = [*self._inputs, *self._outputs].index(index)
                value.flags = schema.IS_INPUT if index in self._inputs else schema.IS_OUTPUT
            elif tensor.constant is not None:
                value.constant_buffer_idx = self._stored(tensor.constant)
            self._add(value, parameters)
        return self._numbers[index]

    def _plain(self, tensor: Tensor, datatype: int) -> Table:
        blocks = tensor.extras.get("blocks")
        dims = (
            [tensor.shape[0], blocks.depth]
            if blocks
            else [tensor.shape[axis] for axis in tensor.dim_order] or tensor.shape
        )
        facts = {"datatype": datatype, "num_dims": len(dims), "dims": dims, "id_out": len(self._values)}
        return Table("XNNTensorValue", **facts, external_id=schema.NO_VALUE)

    def _add(self, value: Table, parameters: Table | None) -> None:
        quantized = Table("XNNQuantizedTensorValue", tensor_value=value, quant_params=parameters)
        self._values.append(quantized if parameters else value)

    def _stored(self, constant: Constant) -> int:
        key = hashlib.sha256(constant.raw.data).hexdigest()
        self.constants.setdefault(key, constant)
        return list(self.constants).index(key) + 1  # 0 means none

    def _type_of(self, tensor: Tensor) -> tuple[int, Table | None]:
        quantization, blocks = tensor.quantization, tensor.extras.get("blocks")
        if blocks and blocks.length:
            short = (blocks.scales.reshape(-1).view(np.uint32) >> 16).astype("<u2")
            apart = {
                "scale_buffer_idx": self._stored(Constant(short.view(np.uint8))),
                "num_scales": len(short),
            }
            return schema.BLOCKS_OF_4_BITS, Table(
                "PerChannelGroupQuant", scale=(), group_size=blocks.length, **apart
            )
        if blocks:
            return schema.PER_CHANNEL_4_BITS, Table("PerChannelQuant", scale=blocks.scales.reshape(-1))
        if quantization is None:
            if tensor.dtype in _FLOATS:
                return _FLOATS[tensor.dtype], None
        elif tensor.constant is not None and (
            len(quantization.scales) > 1 or tensor.extras.get("per_channel")
        ):
            parameters = Table("PerChannelQuant", scale=quantization.scales, channel_dim=quantization.axis)
            if tensor.dtype in _PER_CHANNEL:
                return _PER_CHANNEL[tensor.dtype], parameters
        elif tensor.dtype in _PER_TENSOR:
            scale, zero = float(quantization.scales[0]), int(quantization.zero_points[0])
            return _PER_TENSOR[tensor.dtype], Table("PerTensorQuant", scale=scale, zero_point=zero)
        raise UnsupportedError(f'tensor "{tensor.name}": XNNPACK has no such type as {tensor.dtype}')
