"""Fits the other model of `--against` to the one under test, so that lanes can run both on the same cases."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..errors import UsageError
from ..formats.graph import Graph, Subgraph, Tensor
from ..formats.model import Model
from ..ops.interpreter import Interpreter


def in_order(model: Model, path: Path, graph: Graph) -> Model:
    """Returns the model with its named ports in the graph's order. Raises UsageError if they do not fit."""
    other_model = model.graph
    numbers = [entry.subgraph for entry in graph.entries]
    if numbers != [entry.subgraph for entry in other_model.entries]:
        raise UsageError(f"{path} has other signatures than this model")
    subgraphs = list(other_model.subgraphs)
    for number in numbers:
        ours, theirs = graph.subgraphs[number], other_model.subgraphs[number]
        inputs = _matched(path, "input", ours.input_tensors, theirs, theirs.inputs)
        outputs = _matched(path, "output", ours.output_tensors, theirs, theirs.outputs)
        if (inputs, outputs) != (theirs.inputs, theirs.outputs):
            subgraphs[number] = replace(theirs, inputs=inputs, outputs=outputs)
    if subgraphs == list(other_model.subgraphs):
        return model
    return Model(replace(other_model, subgraphs=tuple(subgraphs)))


def stands_in(other_model: Graph, graph: Graph) -> bool:
    """Whether the reference sees into the other model but not into the model, as when that is delegated."""
    return bool(Interpreter(graph).missing()) and not Interpreter(other_model).missing()


def input_guide(graph: Graph, other_model: Graph) -> Graph | None:
    """Returns the other model with the model's input names, if it tells more about which inputs are valid."""
    if other_model.is_stateful != graph.is_stateful or not stands_in(other_model, graph):
        return None
    subgraphs = list(other_model.subgraphs)
    for number, _ in graph.entries:
        tensors = list(subgraphs[number].tensors)
        for index, ours in zip(subgraphs[number].inputs, graph.subgraphs[number].input_tensors, strict=True):
            if (ours.shape, ours.dynamic_axes) != (tensors[index].shape, tensors[index].dynamic_axes):
                return None
            tensors[index] = replace(tensors[index], name=ours.name)
        subgraphs[number] = replace(subgraphs[number], tensors=tuple(tensors))
    return replace(other_model, subgraphs=tuple(subgraphs))


def _matched(
    path: Path, role: str, ours: list[Tensor], body: Subgraph, indices: tuple[int, ...]
) -> tuple[int, ...]:
    if len(ours) != len(indices):
        raise UsageError(f"{path} has {len(indices)} {role}s, and this model {len(ours)}")
    by_name = {body.tensors[index].name: index for index in indices}
    if len(by_name) == len(ours) and by_name.keys() == {tensor.name for tensor in ours}:
        indices = tuple(by_name[tensor.name] for tensor in ours)
    for position, (tensor, index) in enumerate(zip(ours, indices, strict=True)):
        other = body.tensors[index]
        # An output's declared shape may be left open; the real ones are compared later.
        if tensor.dtype != other.dtype or (role == "input" and not _shapes_fit(tensor, other)):
            raise UsageError(f"{path}: {role} {position} is {other.describe()}, not {tensor.describe()}")
        if _scale_of(tensor) != _scale_of(other):
            raise UsageError(f"{path}: {role} {position} has another scale or zero point than this model's")
    return indices


def _shapes_fit(ours: Tensor, theirs: Tensor) -> bool:
    """Whether theirs takes every shape that ours does."""
    sizes = [tensor.shape_signature or tensor.shape for tensor in (ours, theirs)]
    return len(sizes[0]) == len(sizes[1]) and all(
        other in (own, -1) for own, other in zip(*sizes, strict=True)
    )


def _scale_of(tensor: Tensor) -> tuple[list[float], list[int]] | None:
    quantization = tensor.quantization
    if quantization is None or "int" not in tensor.dtype or not quantization.scales.any():
        return None
    return quantization.scales.tolist(), quantization.zero_points.tolist()
