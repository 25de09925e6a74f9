"""Rewrites that move a model's constants and leave its meaning alone."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .graph import Array, Constant, Graph, Subgraph, Tensor
from .pte.xnnpack_writer import with_calls
from .storage import PACKED_BITS, constant_value, dense_bytes, is_float
from .tflite import plan

_WORD = 4  # a flatbuffer's vectors can lie on any multiple of this
_LEAST_EXTERNAL = 128  # bytes


def relaid(graph: Graph, layout: str) -> Graph:
    """The constants inside a delegate stay where they are."""
    return _REWRITES[layout](with_calls(graph)) if layout else graph


def fed_values(graph: Graph, layout: str) -> dict[int, list[Array]]:
    """By subgraph: the values of the inputs that the layout adds after the model's own."""
    if layout != "as-inputs":
        return {}
    graph = with_calls(graph)
    return {
        number: [constant_value(graph.subgraphs[number].tensors[index]) for index in indices]
        for number, indices in _feedable(graph).items()
    }


def with_constants(graph: Graph, change: Callable[[Tensor, Constant], Constant]) -> Graph:
    def tensor(item: Tensor) -> Tensor:
        return item if item.constant is None else replace(item, constant=change(item, item.constant))

    subgraphs = (replace(body, tensors=tuple(map(tensor, body.tensors))) for body in graph.subgraphs)
    return replace(graph, subgraphs=tuple(subgraphs))


def _placed(graph: Graph, trailing: bool) -> Graph:
    moved: dict[Constant, Constant] = {}
    return with_constants(
        graph, lambda _, old: moved.setdefault(old, replace(old, trailing=trailing, external=False))
    )


def _external(graph: Graph) -> Graph:
    """Small constants stay, since runtimes read shapes and axes before they open any other file."""
    moved: dict[Constant, Constant] = {}
    return with_constants(
        graph, lambda _, old: moved.setdefault(old, replace(old, external=len(old.raw) >= _LEAST_EXTERNAL))
    )


def plainer_layout(graph: Graph) -> str:
    """Returns the layout that brings constants from elsewhere into the model itself, or "" if none are."""
    constants = [tensor.constant for tensor in graph.tensors() if tensor.constant is not None]
    if graph.format == "pte":
        return "segment" if any(item.external for item in constants) else ""
    return "inline" if any(item.external or item.trailing for item in constants) else ""


def _in_program(graph: Graph, inline: bool = False, external: bool = False) -> Graph:
    """In the model's file or a companion. `inline` is for ExecuTorch, which keeps them all in one place."""
    moved: dict[Constant, Constant] = {}
    graph = with_constants(graph, lambda _, old: moved.setdefault(old, replace(old, external=external)))
    return replace(graph, extras={**graph.extras, "constant_buffer": inline})


def without_memory_plan(graph: Graph) -> Graph:
    """Returns the graph without the places that its file gives to tensors, or itself if there are none.

    An ExecuTorch program is then written with memory of its own for each tensor. TFLite Micro plans at load.
    """
    if plan.has_plan(graph):
        return plan.without_plan(graph)
    if not any(body.extras.get("arenas") for body in graph.subgraphs):
        return graph
    subgraphs = (replace(body, extras={**body.extras, "arenas": ()}) for body in graph.subgraphs)
    return replace(graph, subgraphs=tuple(subgraphs))


def _merged(graph: Graph) -> Graph:
    """Never one that a run may write to."""
    by_content: dict[bytes, Constant] = {}
    written = {body.tensors[index] for body in graph.subgraphs for index in body.inputs}

    def shared(tensor: Tensor, constant: Constant) -> Constant:
        if tensor.is_variable or tensor in written:
            return constant
        return by_content.setdefault(hashlib.sha256(constant.raw.data).digest(), constant)

    return with_constants(graph, shared)


def _split(graph: Graph) -> Graph:
    return with_constants(graph, lambda _, constant: replace(constant))


def _least_aligned(graph: Graph) -> Graph:
    needs: dict[Constant, int] = {}
    for tensor in graph.tensors():
        if tensor.constant is not None:
            needs[tensor.constant] = max(needs.get(tensor.constant, _WORD), dense_bytes(tensor.dtype, 1) or 0)
    moved = {constant: replace(constant, alignment=size) for constant, size in needs.items()}
    return with_constants(graph, lambda _, constant: moved[constant])


def _feedable(graph: Graph) -> dict[int, list[int]]:
    """Plain integers stay: they are mostly shapes and axes, which runtimes may need at load."""
    called = {callee for _, operator in graph.operators() for callee in operator.callees}

    def of(body: Subgraph) -> list[int]:
        read = {index for operator in body.operators for index in operator.operands}
        return [
            index
            for index in sorted(read - {*body.inputs, *body.outputs})
            if (tensor := body.tensors[index]).constant is not None
            and tensor.size
            and (is_float(tensor.dtype) or (tensor.quantization and tensor.quantization.scales.any()))
            and tensor.dtype not in (*PACKED_BITS, "bfloat16")
            and not (tensor.sparsity or tensor.is_variable or tensor.opaque or tensor.is_primitive)
        ]

    return {number: of(graph.subgraphs[number]) for number, _ in graph.entries if number not in called}


def _as_inputs(graph: Graph) -> Graph:
    fed = _feedable(graph)
    subgraphs = list(graph.subgraphs)
    for number, indices in fed.items():
        tensors = list(subgraphs[number].tensors)
        for index in indices:
            tensors[index] = replace(tensors[index], constant=None)
        inputs = (*subgraphs[number].inputs, *indices)
        subgraphs[number] = replace(subgraphs[number], tensors=tuple(tensors), inputs=inputs)
    signatures = (
        replace(item, inputs=(*item.inputs, *((f"constant_{at}", at) for at in fed.get(item.subgraph, ()))))
        for item in graph.signatures
    )
    if offsets := plan.offsets_of(graph):  # a constant's offset meant nothing, and would now count
        for number, indices in fed.items():
            for index in indices:
                offsets[number][index] = plan.AT_RUNTIME
        graph = plan.with_plan(graph, offsets)
    return replace(graph, subgraphs=tuple(subgraphs), signatures=tuple(signatures))


_REWRITES: dict[str, Callable[[Graph], Graph]] = {
    "inline": partial(_placed, trailing=False),
    "trailing": partial(_placed, trailing=True),
    "constant-buffer": partial(_in_program, inline=True),
    "segment": _in_program,
    "ptd": partial(_in_program, external=True),
    "external": _external,
    "no-reuse": without_memory_plan,
    "merged": _merged,
    "split": _split,
    "least-aligned": _least_aligned,
    "as-inputs": _as_inputs,
}
