"""Plants a fault of a conversion at one operator of a converted model, in any format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from difftest.conversion.graph_flow import depending_on_inputs
from difftest.formats.files import read_model, write_model
from difftest.formats.graph import Array, Graph, Operator, Site, Subgraph, Tensor
from difftest.formats.storage import as_constant, constant_value
from difftest.ops.rounding import is_quantized
from difftest.ops.table import definition_of, traits_of
from difftest.ops.traits import Trait

Random = np.random.Generator
Fault = Callable[[Graph, int, Random], Subgraph | None]  # None: it does not apply to that operator

_WRONG_FUNCTIONS = {
    "Gelu": "Relu",
    "Erf": "Sigmoid",
    "Relu": "Abs",
    "Add": "Sub",
    "GELU": "RELU",
    "ADD": "SUB",
}


def _constants(graph: Graph, position: int) -> list[int]:
    """Returns the constant tensors that an operator reads, through any dequantisers, largest first."""
    body = graph.subgraphs[0]
    varying = depending_on_inputs(graph.format, body)
    writers = {index: item for item in body.operators for index in item.outputs}
    pending, found = [at for at in body.operators[position].operands if at not in varying], []
    while pending:
        if body.tensors[index := pending.pop()].constant is not None:
            found.append(index)
        elif index in writers and not varying.intersection(writers[index].operands):
            pending += writers[index].operands
    return sorted(found, key=lambda index: -body.tensors[index].size)


def _weights(graph: Graph, position: int) -> int | None:
    body = graph.subgraphs[0]
    sums = definition_of(graph.format, body.operators[position]).sums
    found = _constants(graph, position)
    return (
        found[0] if sums and sums.has_products and found and len(body.tensors[found[0]].shape) > 1 else None
    )


def _with_tensor(graph: Graph, index: int, tensor: Tensor) -> Subgraph | None:
    """Returns None if another operator would have the fault too."""
    body = graph.subgraphs[0]
    if sum(index in operator.operands for operator in body.operators) > 1:
        return None
    return replace(body, tensors=(*body.tensors[:index], tensor, *body.tensors[index + 1 :]))


def _changed(graph: Graph, index: int | None, change: Callable[[Array], Array]) -> Subgraph | None:
    if index is None:
        return None
    tensor = replace(graph.subgraphs[0].tensors[index], dim_order=())
    value = constant_value(graph.subgraphs[0].tensors[index])
    if np.array_equal(new := change(value).astype(value.dtype).reshape(value.shape), value):
        return None
    return _with_tensor(graph, index, replace(tensor, constant=as_constant(new, tensor.dtype)))


def transposed(graph: Graph, position: int, random: Random) -> Subgraph | None:
    def change(value: Array) -> Array:
        alike = [at for at in range(value.ndim - 1) if 1 < value.shape[at] == value.shape[at + 1]]
        return value.swapaxes(alike[-1], alike[-1] + 1) if alike else value.swapaxes(0, 1)

    return _changed(graph, _weights(graph, position), change)


def shifted(graph: Graph, position: int, random: Random) -> Subgraph | None:
    """The weights are read from a row too late."""
    return _changed(graph, _weights(graph, position), lambda value: np.roll(value, 1, axis=0))


def truncated(graph: Graph, position: int, random: Random) -> Subgraph | None:
    """The second half of the weights is lost."""

    def change(value: Array) -> Array:
        return value.reshape(-1) * (np.arange(value.size) < value.size // 2)

    return _changed(graph, _weights(graph, position), change)


def scaled(graph: Graph, position: int, random: Random) -> Subgraph | None:
    if (index := _weights(graph, position)) is None:
        return None
    factor, tensors = np.float32(random.choice([0.5, 2.0])), graph.subgraphs[0].tensors
    if is_quantized(tensor := tensors[index]) and tensor.quantization:
        quantization = replace(tensor.quantization, scales=tensor.quantization.scales * factor)
        return _with_tensor(graph, index, replace(tensor, quantization=quantization))
    floats = (at for at in _constants(graph, position) if "float" in tensors[at].dtype)
    is_scale = "float" in tensor.dtype or graph.format == "onnx"
    return _changed(graph, next(floats, None) if is_scale else None, lambda value: value * factor)


def other_function(graph: Graph, position: int, random: Random) -> Subgraph | None:
    body = graph.subgraphs[0]
    operator, varying = body.operators[position], depending_on_inputs(graph.format, body)
    result = body.tensors[operator.outputs[0]]
    is_real = "float" in result.dtype or is_quantized(result)
    if operator.name not in _WRONG_FUNCTIONS or not is_real or not varying.issuperset(operator.operands):
        return None
    options = operator.options if "add" in operator.name.lower() else {}
    wrong = replace(operator, name=_WRONG_FUNCTIONS[operator.name], options=options)
    table = operator.options_table.replace("Add", "Sub") if options else ""
    return _with_operator(body, position, replace(wrong, options_table=table))


def lost_activation(graph: Graph, position: int, random: Random) -> Subgraph | None:
    body = graph.subgraphs[0]
    operator = body.operators[position]
    readers = {item.name for item in body.operators if operator.outputs[0] in item.operands}
    if readers == {"QuantizeLinear"} or is_quantized(body.tensors[operator.outputs[0]]):
        return None  # the quantised range would still clamp
    if Trait.CLAMPS in traits_of(graph.format, operator) and graph.format == "onnx":
        return _with_operator(body, position, replace(operator, name="Identity"))
    if operator.options.get("fused_activation_function", "NONE") != "NONE":
        options = {**operator.options, "fused_activation_function": "NONE"}
        return _with_operator(body, position, replace(operator, options=options))
    return None


def _with_operator(body: Subgraph, position: int, operator: Operator) -> Subgraph:
    return replace(body, operators=(*body.operators[:position], operator, *body.operators[position + 1 :]))


FAULTS: tuple[Fault, ...] = (transposed, shifted, truncated, scaled, other_function, lost_activation)


def plant(source: Path, target: Path, random: Random) -> tuple[str, tuple[int, str]]:
    """Writes the model with a fault of a random kind and place. Returns the kind and the operator."""
    graph = read_model(source)
    for fault in (FAULTS[at] for at in random.permutation(len(FAULTS))):
        for position in map(int, random.permutation(len(graph.subgraphs[0].operators))):
            if (body := fault(graph, position, random)) and _write(source, graph, body, target):
                written, site = read_model(target), Site(0, position)
                return fault.__name__, (written.number(site), written.operator(site).name)
    raise ValueError(f"no fault applies to {source}")


def _write(source: Path, graph: Graph, body: Subgraph, target: Path) -> bool:
    """A delegate's blob is written back as it was read, so in a program only bytes of weights can change."""
    if graph.format != "pte":
        write_model(replace(graph, subgraphs=(body, *graph.subgraphs[1:])), target)
        return True
    data = source.read_bytes()
    for old, new in zip(graph.subgraphs[0].tensors, body.tensors, strict=True):
        if old is not new and old.constant and new.constant:
            before, after = old.constant.raw.tobytes(), new.constant.raw.tobytes()
            if old.quantization is not new.quantization and old.quantization and new.quantization:
                before, after = old.quantization.scales.tobytes(), new.quantization.scales.tobytes()
            if data.count(before) == 1 and len(before) == len(after):
                target.write_bytes(data.replace(before, after))
                return True
    return False
