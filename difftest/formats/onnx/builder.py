"""Writes small ONNX models in Python."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..files import write_model
from ..graph import ABSENT, Array, Graph, Operator, Subgraph, Tensor
from ..storage import as_constant, dtype_name
from .writer import DEFAULT_OPSET

_OLD_OPSET = 14  # which runtimes of several years ago load too


class OnnxBuilder:
    """Tensors are handed out as their indices."""

    def __init__(self, opset: int = DEFAULT_OPSET) -> None:
        self.tensors: list[Tensor] = []
        self._opset = opset
        self.operators: list[Operator] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(replace(tensor, name=tensor.name or f"t{len(self.tensors)}"))
        return len(self.tensors) - 1

    def tensor(self, shape: Sequence[int | str] | None, dtype: str = "float32", name: str = "") -> int:
        """A size that is a string is symbolic. Without a shape, the rank is left open."""
        if shape is None or not any(isinstance(size, str) for size in shape):
            return self.add(Tensor(name, dtype, tuple(map(int, shape or ())), is_ranked=shape is not None))
        signature = tuple(-1 if isinstance(size, str) else size for size in shape)
        symbols = tuple(size if isinstance(size, str) else "" for size in shape)
        return self.add(
            Tensor(name, dtype, tuple(map(abs, signature)), signature, extras={"symbols": symbols})
        )

    def input(self, shape: Sequence[int | str], dtype: str = "float32", name: str = "") -> int:
        self.inputs.append(self.tensor(shape, dtype, name))
        return self.inputs[-1]

    def constant(self, values: Array, name: str = "", dtype: str | None = None) -> int:
        dtype = dtype or dtype_name(values)
        return self.add(Tensor(name, dtype, values.shape, constant=as_constant(values, dtype)))

    def operator(
        self, name: str, inputs: Sequence[int | Array | None], outputs: Sequence[int], /, **attributes: Any
    ) -> None:
        """An input is a tensor, an array that becomes a constant, or None."""
        operands = tuple(
            ABSENT if item is None else item if isinstance(item, int) else self.constant(np.asarray(item))
            for item in inputs
        )
        options = {key: self._stored(value) for key, value in attributes.items()}
        places, version = options.pop("output_places", ()), 1 if "." in name else self._opset
        self.operators.append(
            Operator(name, operands, tuple(outputs), options, version=version, output_places=places)
        )

    def op(
        self,
        name: str,
        inputs: Sequence[int | Array | None],
        shape: Sequence[int | str] | None = None,
        dtype: str | None = None,
        /,
        **attributes: Any,
    ) -> int:
        """An operator with one output, of the first input's type unless given."""
        first = inputs[0]
        dtype = dtype or (
            self.tensors[first].dtype if isinstance(first, int) else dtype_name(np.asarray(first))
        )
        output = self.tensor(shape, dtype)
        self.operator(name, inputs, [output], **attributes)
        return output

    def output(self, *tensors: int) -> None:
        self.outputs.extend(tensors)

    def graph(self) -> Graph:
        body = Subgraph(
            "main", tuple(self.tensors), tuple(self.operators), tuple(self.inputs), tuple(self.outputs)
        )
        domains = {operator.name.rpartition(".")[0]: 1 for operator in self.operators}
        return Graph("onnx", (body,), extras={"opsets": domains | {"": self._opset}})

    def save(self, path: str | os.PathLike[str]) -> Path:
        write_model(self.graph(), Path(path))
        return Path(path)

    @staticmethod
    def _stored(value: Any) -> Any:
        """An attribute as it would be read back from a file."""
        if isinstance(value, np.ndarray):
            return Tensor("", dtype_name(value), value.shape, constant=as_constant(value, dtype_name(value)))
        if isinstance(value, list | tuple):
            return tuple(map(OnnxBuilder._stored, value))
        return float(np.float32(value)) if isinstance(value, float) else value


def new_builder(format: str, opset: int) -> OnnxBuilder:
    return OnnxBuilder(opset)


def copying_model(format: str, avoided: Collection[str], value: Array, quantization: object) -> Graph:
    model = OnnxBuilder(_OLD_OPSET)
    name, numbers = (
        ("Unsqueeze", [0]) if "Reshape" in avoided or not value.size else ("Reshape", [value.size])
    )
    model.output(model.op(name, [model.input(value.shape, dtype_name(value)), np.array(numbers, np.int64)]))
    return model.graph()


def weighted_model(format: str, avoided: Collection[str], weights: Array) -> Graph:
    model = OnnxBuilder(_OLD_OPSET)
    model.output(
        model.op(
            "Mul" if "Add" in avoided else "Add",
            [model.input(weights.shape, dtype_name(weights)), weights],
            weights.shape,
        )
    )
    return model.graph()
