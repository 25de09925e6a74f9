"""An equal model with uint8 in place of int8, where ONNX Runtime makes that change by itself.

On x86 it runs int8 activations as uint8 if their quantiser has no other reader, and only then fuses them into
integer kernels. An output is such a reader. So inner tensors can be outputs only once they are uint8.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ...formats.graph import ABSENT, Graph, Operator, Subgraph
from ...formats.storage import as_constant, constant_value


def with_unsigned_activations(graph: Graph, entry: int) -> Graph | None:
    """Returns None if nothing would change. Every tensor and operator keeps its place."""
    body = graph.subgraphs[entry]
    tensors, operators = list(body.tensors), list(body.operators)
    readers: dict[int, list[int]] = defaultdict(list)
    for position, operator in enumerate(operators):
        for index in operator.operands:
            readers[index].append(position)
    for position, quantizer in enumerate(body.operators):
        if (
            not _has_signed_zero_point(body, quantizer, "QuantizeLinear")
            or quantizer.outputs[0] in body.outputs
        ):
            continue
        own = readers[quantizer.outputs[0]]
        if len(own) != 1 or not _has_signed_zero_point(body, operators[own[0]], "DequantizeLinear"):
            continue
        if len(readers[result := operators[own[0]].outputs[0]]) + (result in body.outputs) > 1:
            continue
        tensors[quantizer.outputs[0]] = replace(tensors[quantizer.outputs[0]], dtype="uint8")
        for at in (position, own[0]):
            zero = tensors[operators[at].inputs[2]]
            shifted = as_constant(
                np.asarray(constant_value(zero).astype(np.int16) + 128).astype(np.uint8), "uint8"
            )
            tensors.append(replace(zero, name=f"{zero.name} as uint8 {at}", dtype="uint8", constant=shifted))
            operators[at] = replace(operators[at], inputs=(*operators[at].inputs[:2], len(tensors) - 1))
    if len(tensors) == len(body.tensors):
        return None
    changed = replace(body, tensors=tuple(tensors), operators=tuple(operators))
    return replace(graph, subgraphs=tuple(changed if item is body else item for item in graph.subgraphs))


def _has_signed_zero_point(body: Subgraph, operator: Operator, name: str) -> bool:
    if operator.name != name or ABSENT in operator.inputs or len(operator.inputs) < 3:
        return False
    zero = body.tensors[operator.inputs[2]]
    is_plain = zero.constant is not None and zero.size == 1 and not operator.options.get("output_dtype")
    return is_plain and zero.dtype == "int8"
