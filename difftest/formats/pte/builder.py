"""Writes small ExecuTorch programs in Python."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..files import write_model
from ..graph import ABSENT, Array, Graph, Operator, Signature, Subgraph, Tensor
from ..storage import as_constant, dtype_name
from .method_reader import primitive
from .terms import ET_VIEW, In, Listed, Tail


@dataclass(frozen=True)
class Value:
    """A tensor of a method."""

    index: int
    shape: tuple[int, ...]
    dtype: str


class MethodBuilder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []

    def add(self, tensor: Tensor) -> Value:
        self.tensors.append(replace(tensor, name=tensor.name or f"%{len(self.tensors)}"))
        return Value(len(self.tensors) - 1, tensor.shape, tensor.dtype)

    def reference_to(self, index: int) -> Value:
        return Value(index, self.tensors[index].shape, self.tensors[index].dtype)

    def tensor(self, shape: Sequence[int], dtype: str = "float32", dynamic: bool = False) -> Value:
        """A dynamic tensor's shape is its upper bound."""
        signature = (-1,) * len(shape) if dynamic else None
        return self.add(Tensor("", dtype, tuple(map(int, shape)), signature, is_bounded=True))

    def input(self, shape: Sequence[int], dtype: str = "float32", dynamic: bool = False) -> Value:
        value = self.tensor(shape, dtype, dynamic)
        self.inputs.append(value.index)
        return value

    def scalar_input(self, traced: bool | int | float) -> Value:
        value = self.add(primitive(traced, ""))
        self.inputs.append(value.index)
        return value

    def constant(self, values: Array, variable: bool = False) -> Value:
        """A variable starts with these values, and keeps what `aten::copy_` writes to it."""
        dtype = dtype_name(values)
        return self.add(
            Tensor("", dtype, values.shape, constant=as_constant(values, dtype), is_variable=variable)
        )

    def call(self, kernel: str, args: Sequence[Any], outputs: Sequence[Value]) -> None:
        """`kernel` is as in "aten::add.out", and `args` are its schema's, without the outs.

        An argument is a Value, an array that becomes a constant, a scalar, None, or a list of one of these.
        """
        name, _, overload = kernel.partition(".")
        inputs: list[int] = []

        def argument(item: Any) -> Any:
            item = self.constant(item) if isinstance(item, np.ndarray) else item
            if isinstance(item, Value):
                inputs.append(item.index)
                return In(len(inputs) - 1)
            if isinstance(item, list | tuple) and not isinstance(item, Listed):
                return Listed(self._list_kind(name, item), tuple(map(argument, item)))
            return item.item() if isinstance(item, np.generic) else item

        is_scalar = any(self.tensors[value.index].is_primitive for value in outputs)
        tail = Tail.ONCE if is_scalar or name.endswith("_") or name == ET_VIEW else Tail.OUTS
        tail = Tail.LISTS if name.startswith(("aten::split", "aten::unbind")) else tail
        options = {"overload": overload, "args": tuple(map(argument, args)), "tail": tail}
        self.operators.append(Operator(name, tuple(inputs), tuple(value.index for value in outputs), options))

    def op(
        self, kernel: str, args: Sequence[Any], shape: Sequence[int] | None = None, dtype: str | None = None
    ) -> Value:
        """A kernel with one output, which is like the first Value among the arguments except as given."""
        like = next((item for item in args if isinstance(item, Value)), None)
        dynamic = like is not None and bool(self.tensors[like.index].shape_signature)
        shape = (like.shape if like else ()) if shape is None else shape
        output = self.tensor(shape, dtype or (like.dtype if like else "float32"), dynamic)
        self.call(kernel, args, [output])
        return output

    def operator(
        self, node: str, inputs: Sequence[Value | None], outputs: Sequence[int], **fields: Any
    ) -> None:
        """Adds a node of the XNNPACK delegate, such as "XNNAdd"."""
        operands = tuple(ABSENT if item is None else item.index for item in inputs)
        self.operators.append(Operator(node, operands, tuple(outputs), fields))

    def append(self, operator: Operator) -> None:
        """For instructions that are no kernel calls; see `terms`."""
        self.operators.append(operator)

    def output(self, *values: Value) -> None:
        self.outputs.extend(value.index for value in values)

    def finish(self) -> Subgraph:
        return Subgraph(
            self.name, tuple(self.tensors), tuple(self.operators), tuple(self.inputs), tuple(self.outputs)
        )

    def _list_kind(self, name: str, items: Sequence[Any]) -> str:
        values = [item for item in items if isinstance(item, Value)]
        has_tensors = any(not self.tensors[value.index].is_primitive for value in values)
        if has_tensors or any(isinstance(item, np.ndarray) for item in items):
            return "OptionalTensorList" if name.startswith("aten::index") else "TensorList"
        kinds = {float: "DoubleList", bool: "BoolList"}
        return kinds.get(type(items[0]), "IntList") if items else "IntList"


class ProgramBuilder(MethodBuilder):
    """The first method, and the program around it."""

    def __init__(self, name: str = "forward") -> None:
        super().__init__(name)
        self._methods: list[MethodBuilder] = [self]

    def method(self, name: str) -> MethodBuilder:
        self._methods.append(MethodBuilder(name))
        return self._methods[-1]

    def graph(self) -> Graph:
        signatures = tuple(Signature(method.name, at, (), ()) for at, method in enumerate(self._methods))
        return Graph("pte", tuple(method.finish() for method in self._methods), signatures)

    def save(self, path: str | os.PathLike[str]) -> Path:
        write_model(self.graph(), Path(path))
        return Path(path)


def new_builder(format: str, opset: int = 0) -> ProgramBuilder:
    return ProgramBuilder()


def copying_model(format: str, avoided: Collection[str], value: Array, quantization: object) -> Graph:
    program = ProgramBuilder()
    tensor = program.input(value.shape, dtype_name(value))
    if "aten::view_copy" in avoided:
        program.output(program.op("aten::unsqueeze_copy.out", [tensor, 0], [1, *value.shape]))
    else:
        program.output(program.op("aten::view_copy.out", [tensor, [value.size]], [value.size]))
    return program.graph()


def weighted_model(format: str, avoided: Collection[str], weights: Array) -> Graph:
    program = ProgramBuilder()
    operands = [program.input(weights.shape, weights.dtype.name), weights]
    is_taken = "aten::add" in avoided
    program.output(
        program.op("aten::mul.out", operands) if is_taken else program.op("aten::add.out", [*operands, 1])
    )
    return program.graph()
