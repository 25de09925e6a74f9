"""The tensors of one run of a subgraph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import ABSENT, Array, Operator, Subgraph, Tensor
from ..formats.storage import constant_value, numpy_dtype
from .step import State


class Frame:
    def __init__(self, body: Subgraph, states: dict[int, State]) -> None:
        self.body = body
        self.states = states  # they outlive the run
        self._values: dict[int, Array] = {}

    def read(self, index: int) -> Array:
        if index in self.states:
            return self.states[index].value
        return self._values[index] if index in self._values else _unwritten(self.body.tensors[index])

    def write(self, index: int, value: Array) -> None:
        if self.body.tensors[index].is_bounded:
            check_bounds(self.body.tensors[index], value)
        self._values[index] = value
        if index in self.states:
            self.states[index] = State(value)

    def operands(self, operator: Operator) -> list[Array | None]:
        return [None if index == ABSENT else self.read(index) for index in operator.inputs]

    def store(self, operator: Operator, outputs: Sequence[Array]) -> None:
        for index, value in zip(operator.outputs, outputs, strict=True):
            self.write(index, value)

    def free(self, indices: Iterable[int]) -> None:
        for index in indices:
            self._values.pop(index, None)


def check_bounds(tensor: Tensor, value: Array) -> None:
    fits = value.ndim == len(tensor.shape) and value.size <= tensor.size
    if not (fits if tensor.shape_signature else value.shape == tensor.shape):
        most = "at most " * bool(tensor.shape_signature)
        raise UndefinedError(f'tensor "{tensor.name}" is {most}{list(tensor.shape)}, not {list(value.shape)}')


def _unwritten(tensor: Tensor) -> Array:
    if tensor.constant is not None or tensor.opaque:
        return constant_value(tensor)
    return np.zeros(tensor.shape, numpy_dtype(tensor.dtype))  # validation allows this only when empty
