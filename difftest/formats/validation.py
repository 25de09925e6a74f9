"""Refuses graphs that no runtime could run safely, before anything is allocated for them."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np

from ..errors import ModelError
from .graph import ABSENT, Constant, Graph, Subgraph, Tensor
from .storage import dense_bytes, sparse_count, string_offsets

T = TypeVar("T")

MAX_TENSOR_BYTES = 2**30  # for a tensor that the file does not store densely
MAX_LIVE_BYTES = 2**32  # for all that a run holds at one time, beyond what the file stores
MAX_NESTING = 32  # subgraphs calling subgraphs
MAX_RANK = 32


def validate(graph: Graph) -> None:
    if not graph.subgraphs:
        raise ModelError("the model has no subgraphs")
    for number, subgraph in enumerate(graph.subgraphs):
        try:
            _check_indices(subgraph, len(graph.subgraphs))
            _check_tensors(subgraph)
            _check_order(subgraph)
        except ModelError as error:
            raise ModelError(f"subgraph {number}: {error}" if number else str(error)) from None
    for signature in graph.signatures:
        where = f'signature "{signature.key}"'
        _check_index(signature.subgraph, len(graph.subgraphs), f"{where}: subgraph")
        for _, index in signature.inputs + signature.outputs:
            _check_index(index, len(graph.subgraphs[signature.subgraph].tensors), f"{where}: tensor")
    _check_nesting(graph)
    _check_memory(graph)


def _check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise ModelError(f"{what} index {index} is out of range (there are {count})")


def item_at(items: Sequence[T], index: int, what: str) -> T:
    _check_index(index, len(items), what)
    return items[index]


def _check_indices(subgraph: Subgraph, subgraph_count: int) -> None:
    count = len(subgraph.tensors)
    for role, indices in (("input", subgraph.inputs), ("output", subgraph.outputs)):
        for index in indices:
            _check_index(index, count, f"{role} tensor")
    for position, operator in enumerate(subgraph.operators):
        where = f"operator {position}, {operator.name}"
        for index in (*operator.operands, *operator.outputs, *operator.intermediates):
            _check_index(index, count, f"{where}: tensor")
        for index in operator.callees:
            _check_index(index, subgraph_count, f"{where}: subgraph")


def _check_tensors(subgraph: Subgraph) -> None:
    for index, tensor in enumerate(subgraph.tensors):
        try:
            check_tensor(tensor)
        except ModelError as error:
            raise ModelError(f'tensor {index} "{tensor.name}": {error}') from None


def check_tensor(tensor: Tensor) -> None:
    _check_shape(tensor)
    _check_quantization(tensor)
    _check_constant(tensor)


def _check_shape(tensor: Tensor) -> None:
    if len(tensor.shape) > MAX_RANK:
        raise ModelError(f"its rank {len(tensor.shape)} is beyond the limit of {MAX_RANK}")
    if any(size < 0 for size in tensor.shape):
        raise ModelError(f"its shape {list(tensor.shape)} has a negative size")
    if tensor.shape_signature is not None and len(tensor.shape_signature) != len(tensor.shape):
        raise ModelError("its shape and its shape signature differ in rank")
    # An empty tensor's other sizes count too: NumPy refuses them beyond its own limit.
    count = math.prod(size or 1 for size in tensor.shape)
    needed = dense_bytes(tensor.dtype, count) or count
    stored = 0 if tensor.constant is None else len(tensor.constant.raw)
    if needed > max(MAX_TENSOR_BYTES, stored):
        raise ModelError(
            f"{tensor.dtype}{list(tensor.shape)} needs {needed / 2**30:.3g} GiB,"
            f" beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor"
        )


def _check_quantization(tensor: Tensor) -> None:
    quantization = tensor.quantization
    if quantization is None or tensor.opaque:
        return
    count = len(quantization.scales)
    if len(quantization.zero_points) != count:
        raise ModelError(f"it has {count} scales but {len(quantization.zero_points)} zero points")
    # Old converters gave a bias the axis of its weights, so a vector's axis is taken as 0.
    axis = 0 if len(tensor.shape) == 1 else quantization.axis
    if count > 1 and not (0 <= axis < len(tensor.shape) and tensor.shape[axis] == count):
        raise ModelError(f"its {count} scales do not fit axis {axis} of {list(tensor.shape)}")


def _check_constant(tensor: Tensor) -> None:
    if tensor.constant is None or tensor.opaque:
        return
    count = tensor.size if tensor.sparsity is None else sparse_count(tensor.sparsity, tensor.shape)
    needed = dense_bytes(tensor.dtype, count)
    if needed is not None and len(tensor.constant.raw) < needed:
        raise ModelError(
            f"its buffer has {len(tensor.constant.raw)} bytes, where {tensor.describe()} needs {needed}"
        )


def _check_order(subgraph: Subgraph) -> None:
    producers = {
        index: position for position, operator in enumerate(subgraph.operators) for index in operator.outputs
    }
    ready = {ABSENT, *subgraph.inputs}
    ready.update(
        index
        for index, tensor in enumerate(subgraph.tensors)
        if tensor.constant is not None
        or tensor.is_variable
        or ((tensor.opaque or tensor.size == 0) and index not in producers)
    )
    for position, operator in enumerate(subgraph.operators):
        for index in set(operator.inputs) - ready:
            reading = (
                f'operator {position}, {operator.name}, reads tensor {index} "{subgraph.tensors[index].name}"'
            )
            if index not in producers and operator.is_custom:  # scratch space, as Vela gives an Ethos-U
                continue
            if index not in producers:
                raise ModelError(f"{reading}, which nothing writes")
            edges = {
                at: [producers[i] for i in other.inputs if i in producers]
                for at, other in enumerate(subgraph.operators)
            }
            kind = "the graph is cyclic" if _sorted_or_none(edges) is None else "operators are out of order"
            raise ModelError(f"{kind}: {reading} before operator {producers[index]} writes it")
        for index in operator.outputs:
            tensor = subgraph.tensors[index]
            if tensor.constant is not None and not (tensor.is_variable or tensor.is_primitive):
                raise ModelError(
                    f"operator {position}, {operator.name}, writes to the constant tensor {index}"
                )
        ready.update(operator.outputs)
    for index in set(subgraph.outputs) - ready:
        raise ModelError(f'nothing writes the output tensor {index} "{subgraph.tensors[index].name}"')


def _sorted_or_none(edges: dict[int, list[int]]) -> list[int] | None:
    try:
        return list(graphlib.TopologicalSorter(edges).static_order())
    except graphlib.CycleError:
        return None


def _check_nesting(graph: Graph) -> None:
    calls = {
        number: [callee for operator in subgraph.operators for callee in operator.callees]
        for number, subgraph in enumerate(graph.subgraphs)
    }
    order = _sorted_or_none(calls)
    if order is None:
        raise ModelError("the graph is cyclic: a subgraph calls itself, directly or through others")
    depths: dict[int, int] = {}
    for number in order:
        depths[number] = max((depths[callee] + 1 for callee in calls[number]), default=0)
        if depths[number] > MAX_NESTING:
            raise ModelError(f"subgraphs are nested beyond the depth limit of {MAX_NESTING}")


def _check_memory(graph: Graph) -> None:
    expanded = _expanded_bytes(graph)
    for subgraph in graph.subgraphs:
        needed = expanded + _repeated_bytes(subgraph) + _peak_bytes(subgraph)
        if needed > MAX_LIVE_BYTES:
            raise ModelError(
                f"its tensors need {needed / 2**30:.3g} GiB at one time,"
                f" beyond the memory limit of {MAX_LIVE_BYTES >> 30} GiB a model"
            )


def _bytes_of(tensor: Tensor) -> int:
    return dense_bytes(tensor.dtype, tensor.size) or tensor.size


def _expanded_bytes(graph: Graph) -> int:
    """What sparse and string constants take once decoded. NumPy pads strings to the longest."""
    total = 0
    longest: dict[tuple[Constant, int], int] = {}
    for tensor in graph.tensors():
        if tensor.constant is None or tensor.opaque:
            continue
        if tensor.dtype == "string":
            key = tensor.constant, tensor.size
            if key not in longest:
                try:
                    offsets = string_offsets(tensor.constant.raw, tensor.size)
                except ModelError as error:
                    raise ModelError(f'tensor "{tensor.name}": {error}') from None
                longest[key] = int(np.diff(offsets).max(initial=1))
            total += tensor.size * longest[key]
        elif tensor.sparsity is not None:
            total += _bytes_of(tensor)
    return total


def _repeated_bytes(subgraph: Subgraph) -> int:
    """What an importer that copies each tensor spends on those that share a buffer."""
    total = 0
    seen: set[Constant] = set()
    for tensor in subgraph.tensors:
        if tensor.constant is not None and tensor.sparsity is None:
            total += _bytes_of(tensor) if tensor.constant in seen else 0
            seen.add(tensor.constant)
    return total


def _peak_bytes(subgraph: Subgraph) -> int:
    """The most that is alive at once, each tensor from its first use to its last."""
    kept = [index for index, tensor in enumerate(subgraph.tensors) if tensor.is_variable]
    kept += subgraph.inputs
    steps = [kept, *(op.operands + op.outputs for op in subgraph.operators), [*kept, *subgraph.outputs]]
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for step, indices in enumerate(steps):
        for index in indices:
            first.setdefault(index, step)
            last[index] = step
    changes = [0] * (len(steps) + 1)
    for index, start in first.items():
        if subgraph.tensors[index].constant is None:
            changes[start] += _bytes_of(subgraph.tensors[index])
            changes[last[index] + 1] -= _bytes_of(subgraph.tensors[index])
    return max(accumulate(changes))
