"""Gives a generated model an axis of size 0."""

from __future__ import annotations

from dataclasses import replace
from random import Random

import numpy as np

from ..cases.dry_run import Limits, Validity, attempt
from ..deadline import Deadline
from ..formats.graph import Graph
from ..formats.storage import numpy_dtype
from ..ops.inputs.values import is_plain_integer

_TRIALS = 6


def with_empty_axis(graph: Graph, random: Random) -> Graph | None:
    """Returns the model with one size of its inputs set to 0, if the reference finds any that may be."""
    body = graph.subgraphs[0]
    # The values of an integer operand or of a variable may have to suit the old sizes.
    if graph.subgraphs[1:] or graph.is_stateful or any(map(is_plain_integer, body.input_tensors[1:])):
        return None
    if any(tensor.shape_signature for tensor in body.tensors):
        return None
    ports = [tensor for tensor in body.input_tensors if not tensor.is_primitive]
    axes = [(tensor, axis) for tensor in ports for axis in range(len(tensor.shape))]
    for chosen, axis in random.sample(axes, min(len(axes), _TRIALS)):
        shapes = [
            tuple(
                0 if (own == axis if tensor is chosen else size == chosen.shape[axis] > 1) else size
                for own, size in enumerate(tensor.shape)
            )
            for tensor in body.input_tensors
        ]
        inputs = [
            np.ones(shape, numpy_dtype(at.dtype))
            for shape, at in zip(shapes, body.input_tensors, strict=True)
        ]
        trial = attempt(graph, 0, inputs, Limits(), True, Deadline())
        if trial.is_complete and trial.validity is Validity.CLEAN:
            tensors = (
                replace(item, shape=trial.shapes[0].get(at, item.shape))
                for at, item in enumerate(body.tensors)
            )
            return replace(graph, subgraphs=(replace(body, tensors=tuple(tensors)),))
    return None
