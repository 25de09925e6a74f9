"""Oddities that runtimes put up with, smoothed so that the rest of difftest never meets them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..errors import ModelError
from .graph import ABSENT, Constant, Subgraph, Tensor
from .storage import is_float
from .validation import check_tensor

UNUSABLE_SCALES = "unusable scales"  # in a tensor's `extras`, so that they can be written back
_PLACEHOLDER = Tensor("", "float32", (0,))


def smooth(subgraph: Subgraph, format: str, first_buffer: Constant | None) -> Subgraph:
    """Tensors and operators keep their indices. `first_buffer` is buffer 0, which should be empty."""
    written = {i for operator in subgraph.operators for i in operator.outputs + operator.intermediates}
    read = {index for operator in subgraph.operators for index in operator.inputs}.union(subgraph.outputs)
    inputs = set(subgraph.inputs)
    tensors = []
    for index, tensor in enumerate(subgraph.tensors):
        if tensor.constant is not None:
            # LiteRT ignores buffer 0 and TFLite Micro does not: it counts where nothing else gives a value.
            has_source = index in written or index in inputs or tensor.is_variable
            stray = tensor.constant is first_buffer and (has_source or index not in read)
            # Circle's importer ignores the buffer of an operator's output.
            if stray or (format == "circle" and index in written):
                tensor = replace(tensor, constant=None)
        tensor = _smooth_quantization(_smooth_shape(tensor, format))
        is_used = index in read or index in written or index in inputs
        tensors.append(tensor if is_used else _harmless(tensor))
    return _fill_absent_results(replace(subgraph, tensors=tuple(tensors)))


def _smooth_shape(tensor: Tensor, format: str) -> Tensor:
    shape, signature = tensor.shape, tensor.shape_signature
    if format == "circle" and -1 in shape and tensor.constant is None:
        shape, signature = tuple(1 if size == -1 else size for size in shape), shape
    if signature is None:
        return tensor
    if len(signature) != len(shape):
        return replace(tensor, shape_signature=None)
    # Runtimes take a fixed size from the shape, whatever the signature says.
    signature = tuple(-1 if marked < 0 else size for marked, size in zip(signature, shape, strict=True))
    return replace(tensor, shape=shape, shape_signature=signature)


def _smooth_quantization(tensor: Tensor) -> Tensor:
    quantization = tensor.quantization
    if quantization is None or tensor.opaque:
        return tensor
    scales, zero_points = quantization.scales, quantization.zero_points
    if len(zero_points) != len(scales) and (zero_points == zero_points[:1]).all():
        shared = np.full(len(scales), zero_points[:1].sum(), np.int64)
        tensor = replace(tensor, quantization=replace(quantization, zero_points=shared))
    if (np.isfinite(scales) & (scales >= 0)).all():
        return tensor
    if is_float(tensor.dtype):
        return replace(tensor, quantization=None)
    # Calibrating on infinite activations gives such scales. The model runs, but has no exact result.
    reason = "a quantisation scale that is negative or not finite"
    return replace(tensor, quantization=None, opaque=reason, extras={UNUSABLE_SCALES: tensor.quantization})


def _harmless(unused: Tensor) -> Tensor:
    """A fault in a tensor that nothing uses does not spoil the model."""
    try:
        check_tensor(unused)
    except ModelError:
        return replace(_PLACEHOLDER, name=unused.name)
    return unused


def _fill_absent_results(subgraph: Subgraph) -> Subgraph:
    """Gives a tensor to each intermediate, and each output of a custom operator, that is left out."""
    tensors = list(subgraph.tensors)

    def present(index: int) -> int:
        if index != ABSENT:
            return index
        tensors.append(_PLACEHOLDER)
        return len(tensors) - 1

    used = [*subgraph.inputs, *subgraph.outputs]
    for operator in subgraph.operators:
        used += operator.inputs + operator.outputs + operator.intermediates
    if max(used, default=0) >= len(tensors):  # a new tensor must not hide an index out of range
        return subgraph
    operators = tuple(
        replace(
            operator,
            outputs=tuple(map(present, operator.outputs)) if operator.is_custom else operator.outputs,
            intermediates=tuple(map(present, operator.intermediates)),
        )
        if ABSENT in operator.outputs + operator.intermediates
        else operator
        for operator in subgraph.operators
    )
    return replace(subgraph, tensors=tuple(tensors), operators=operators)
