"""Replaces a call of the XNNPACK delegate by its nodes; see `terms`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import ModelError, UnsupportedError
from ..graph import ABSENT, Array, Constant, Operator, Quantization, Subgraph, Tensor
from ..validation import check_tensor, item_at
from . import flat
from . import xnnpack_schema as schema
from .flat import Table
from .terms import COPY, DELEGATE, DYNAMIC, LIMITS, NEWER_FIELDS, PARTITION, Blocks, Partition


def with_nodes(body: Subgraph, named: Mapping[str, Constant]) -> Subgraph:
    """A blob that has what this release does not know, or is damaged, stays one opaque operator."""
    tensors, operators = list(body.tensors), []
    for operator in body.operators:
        nodes = [operator]
        if operator.name == DELEGATE and operator.options["delegate"].name == schema.BACKEND:
            with contextlib.suppress(ModelError, UnsupportedError):
                blob = _Blob(operator, tensors, named)
                nodes, tensors = blob.operators(), blob.tensors
        operators += nodes
    return replace(body, tensors=tuple(tensors), operators=tuple(operators))


class _Blob:
    def __init__(self, call: Operator, tensors: list[Tensor], named: Mapping[str, Constant]) -> None:
        self.tensors = list(tensors)
        self._call, self._named = call, named
        self._arguments = (*call.inputs, *call.outputs)
        self._is_dynamic = any(tensors[index].dynamic_axes for index in self._arguments)
        self._whole: Constant = call.options["delegate"].blob
        data = self._whole.raw.data
        start, size, self._constants_at = 0, len(data), 0
        if data[4:8] == schema.MAGIC and len(data) >= schema.HEADER.size:
            _, _, start, size, self._constants_at, _ = schema.HEADER.unpack_from(data)
        if bytes(data[start + 4 : start + 8]) not in schema.IDENTIFIERS:
            raise UnsupportedError
        self._root = flat.decode(data[start : start + size], schema.GRAPH, "XNNGraph")
        self._indices: dict[int, int] = {}  # of the tensors, by the number of their value
        self._rounded: dict[int, int] = {}  # the values that are quantised at run time, with their axes
        self._before: list[Operator] = []
        self._after: list[Operator] = []

    def operators(self) -> list[Operator]:
        for item in self._root.xvalues:
            self._add_value(item.xvalue_union)
        nodes = [node for place, item in enumerate(self._root.xnodes) if (node := self._node(place, item))]
        found = [*self._before, *nodes, *self._after]
        ready = {
            ABSENT,
            *self._call.inputs,
            *(at for at in self._indices.values() if self.tensors[at].constant),
        }
        for operator in found:
            if not ready.issuperset(operator.inputs) or not ready.isdisjoint(operator.outputs):
                raise UnsupportedError
            ready.update(operator.outputs)
        if not found or not ready.issuperset(self._call.outputs):
            raise UnsupportedError
        ends = (tuple(self.tensors[at] for at in side) for side in (self._call.inputs, self._call.outputs))
        partition = Partition(self._call.options["delegate"], len(found), *ends)
        return [
            replace(item, options={**item.options, PARTITION: partition}, number=self._call.number)
            for item in found
        ]

    def _node(self, place: int, item: Table) -> Operator | None:
        node = item.xnode_union
        inputs, outputs = ([getattr(node, field) for field in side] for side in schema.ports(node.kind))
        if outputs[0] in self._rounded:  # its readers round their operand themselves
            if node.kind != "XNNConvert" or outputs[0] in self._indices:
                raise UnsupportedError
            self._indices[outputs[0]] = self._index(inputs[0])
            return None
        options: dict[str, Any] = {
            field: getattr(node, field) for field in schema.NODES[node.kind] if not field.endswith("_id")
        }
        if flat.has_newer_fields(item) or flat.has_newer_fields(node):
            options[NEWER_FIELDS] = True
        if limits := item.output_min_max:
            options[LIMITS] = limits.output_min, limits.output_max
        if inputs[0] in self._rounded:
            options[DYNAMIC] = self._rounded[inputs[0]]
        if self._rounded.keys() & inputs[1:] or schema.NO_VALUE in outputs:
            raise UnsupportedError
        operands, results = (tuple(map(self._index, side)) for side in (inputs, outputs))
        return Operator(node.kind, operands, results, options, node=f"XNNPACK node {place}")

    def _index(self, number: int) -> int:
        if number != schema.NO_VALUE and number not in self._indices:
            raise UnsupportedError
        return self._indices.get(number, ABSENT)

    def _add_value(self, item: Table) -> None:
        value, parameters = getattr(item, "tensor_value", item), getattr(item, "quant_params", None)
        if value is None or any(map(flat.has_newer_fields, filter(None, (item, value, parameters)))):
            raise UnsupportedError
        if parameters and parameters.kind == "PerTokenDynamicQuant":
            self._rounded[value.id_out] = parameters.num_nonbatch_dims
            return
        if value.dq_datatype:
            if value.dq_datatype != schema.SIGNED_BYTES or parameters or not value.flags & schema.IS_INPUT:
                raise UnsupportedError
            self._rounded[value.id_out] = 1
        inner = self._tensor(value, parameters)
        check_tensor(inner)
        if value.external_id == schema.NO_VALUE or not value.flags & (schema.IS_INPUT | schema.IS_OUTPUT):
            self._indices[value.id_out] = len(self.tensors)
            self.tensors.append(inner)
            return
        index = item_at(self._arguments, value.external_id, "argument")
        outer = self.tensors[index]
        if outer.dtype != inner.dtype or outer.is_primitive or inner.constant:
            raise UnsupportedError
        if inner.quantization is None and not outer.dim_order:
            self._indices[value.id_out] = index
            return
        self._indices[value.id_out] = own = len(self.tensors)
        shape = tuple(outer.shape[axis] for axis in outer.dim_order) or outer.shape
        # Axes of size 1 have no place in memory, so exporters give them any, and the delegate's own counts.
        is_same = [size for size in shape if size > 1] == [size for size in inner.shape if size > 1]
        self.tensors.append(self._sized(inner, inner.shape if is_same else shape))
        if value.flags & schema.IS_INPUT:
            self._before.append(Operator(COPY, (index,), (own,)))
        else:
            self._after.append(Operator(COPY, (own,), (index,)))

    def _sized(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        signature = tuple(-1 if size > 1 else size for size in shape) if self._is_dynamic and shape else None
        return replace(tensor, shape=shape, shape_signature=signature)

    def _tensor(self, value: Table, parameters: Table | None) -> Tensor:
        if value.datatype not in schema.DTYPES:
            raise UnsupportedError
        name = f"%{self._call.number}.{value.id_out}"
        tensor = Tensor(name, schema.DTYPES[value.datatype], value.dims, is_bounded=True)
        if value.constant_buffer_idx:
            tensor = replace(tensor, constant=self._constant(value.constant_buffer_idx))
        else:
            tensor = self._sized(tensor, value.dims)
        if parameters is None:
            return tensor
        if parameters.kind == "PerTensorQuant":
            scales, zeros = (
                np.array([parameters.scale], np.float32),
                np.array([parameters.zero_point], np.int64),
            )
            return replace(tensor, quantization=Quantization(scales, zeros))
        scales = self._scales(parameters)
        if value.datatype not in (schema.PER_CHANNEL_4_BITS, schema.BLOCKS_OF_4_BITS):
            zeros = np.zeros(len(scales), np.int64)
            grid = Quantization(scales, zeros, parameters.channel_dim)
            return replace(tensor, quantization=grid, extras={"per_channel": True})  # even with one channel
        length = getattr(parameters, "group_size", 0)
        if (
            len(value.dims) != 2
            or parameters.channel_dim
            or tensor.constant is None
            or length % 2
            or length < 0
        ):
            raise UnsupportedError
        channels, depth = value.dims
        if not depth or depth % (length or depth) or scales.size != channels * depth // (length or depth):
            raise UnsupportedError
        blocks = Blocks(depth, scales.reshape(channels, depth // (length or depth)), length)
        return replace(tensor, shape=(channels, -(-depth // 2)), extras={"blocks": blocks})

    def _scales(self, parameters: Table) -> Array:
        """The runtime keeps the scales of blocks in bfloat16."""
        is_short = parameters.kind == "PerChannelGroupQuant"
        if parameters.scale_buffer_idx:
            raw, width = self._constant(parameters.scale_buffer_idx).raw, 2 if is_short else 4
            bits = raw[: min(parameters.num_scales, len(raw) // width) * width].view(f"<u{width}")
            return (bits.astype(np.uint32) << (16 if is_short else 0)).view(np.float32)
        scales = np.array(parameters.scale, np.float32)
        return (
            ((scales * np.float32(1.00389105)).view(np.uint32) >> 16 << 16).view(np.float32)
            if is_short
            else scales
        )

    def _constant(self, number: int) -> Constant:
        if not self._root.constant_data:
            stored: Constant = item_at(self._root.constant_buffer, number, "constant").storage
            return replace(stored, offset=None)
        entry = item_at(self._root.constant_data, number, "constant")
        if entry.named_key:
            if entry.named_key not in self._named:
                raise UnsupportedError
            return self._named[entry.named_key]
        start = self._constants_at + entry.offset
        offset = None if self._whole.offset is None else self._whole.offset + start
        return replace(self._whole, raw=self._whole.raw[start : start + entry.size], offset=offset)
