"""Writes small TFLite and Circle models in Python."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..files import write_model
from ..graph import ABSENT, Array, Graph, Operator, Quantization, Signature, Subgraph, Tensor
from ..storage import as_constant, dtype_name
from .options import table_for, to_mapping, to_table
from .schema import schema_of

# Where the schema's default of zero makes no sense.
_DEFAULT_OPTIONS = {"stride_w": 1, "stride_h": 1, "depth_multiplier": 1}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}  # where runtimes register no version 1


def quantized(scale: ArrayLike, zero_point: ArrayLike = 0, axis: int = 0) -> Quantization:
    scales = np.atleast_1d(np.asarray(scale, np.float32))
    return Quantization(scales, np.broadcast_to(np.asarray(zero_point, np.int64), scales.shape).copy(), axis)


class SubgraphBuilder:
    """Tensors are handed out as their indices."""

    def __init__(self, format: str, index: int, name: str) -> None:
        self.format = format
        self.index = index
        self.name = name
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []
        self.inputs: list[int] = []
        self.outputs: list[int] = []

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor if tensor.name else replace(tensor, name=f"t{len(self.tensors)}"))
        return len(self.tensors) - 1

    def tensor(
        self,
        shape: Sequence[int],
        dtype: str = "float32",
        quantization: Quantization | None = None,
        name: str = "",
        variable: bool = False,
    ) -> int:
        """A size of -1 is dynamic."""
        signature = tuple(shape) if -1 in shape else None
        sizes = tuple(1 if size < 0 else int(size) for size in shape)
        return self.add(Tensor(name, dtype, sizes, signature, quantization, is_variable=variable))

    def input(
        self,
        shape: Sequence[int],
        dtype: str = "float32",
        quantization: Quantization | None = None,
        name: str = "",
    ) -> int:
        self.inputs.append(self.tensor(shape, dtype, quantization, name))
        return self.inputs[-1]

    def constant(
        self,
        values: Array,
        quantization: Quantization | None = None,
        name: str = "",
        dtype: str | None = None,
        trailing: bool = False,
    ) -> int:
        """`dtype` is for types that NumPy lacks, such as int4. `trailing` stores it after the flatbuffer."""
        dtype = dtype or dtype_name(values)
        stored = replace(as_constant(values, dtype), trailing=trailing)
        return self.add(Tensor(name, dtype, values.shape, None, quantization, stored))

    def operator(
        self,
        name: str,
        inputs: Sequence[int | Array | None],
        outputs: Sequence[int],
        /,
        *,
        op_version: int = 0,
        intermediates: Sequence[int] = (),
        custom_options: bytes = b"",
        **options: Any,
    ) -> None:
        """An input is a tensor, an array that becomes a constant, or None. Unknown names are custom."""
        schema = schema_of(self.format)
        is_custom = name not in schema.codes("BuiltinOperator")
        table = "" if is_custom else table_for(name, schema)
        if table:
            fields = to_mapping(table, schema.new(table), schema)
            defaults = {key: value for key, value in _DEFAULT_OPTIONS.items() if key in fields}
            options = to_mapping(table, to_table(table, defaults | options, schema), schema)
            options = {key: _as_stored(value) for key, value in options.items()}
        elif options:
            raise ValueError(f"{name} takes no options")
        operands = tuple(
            ABSENT if item is None else item if isinstance(item, int) else self.constant(np.asarray(item))
            for item in inputs
        )
        version = op_version or _FIRST_VERSIONS.get(name, 1)
        self.operators.append(
            Operator(
                name,
                operands,
                tuple(outputs),
                options,
                table,
                version,
                tuple(intermediates),
                is_custom,
                custom_options,
            )
        )

    def op(
        self,
        name: str,
        inputs: Sequence[int | Array | None],
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        quantization: Quantization | None = None,
        /,
        **options: Any,
    ) -> int:
        """An operator with one output, which is like the first input except as given."""
        first = inputs[0] if inputs else None
        like = self.tensors[first] if isinstance(first, int) else Tensor("", "float32", ())
        if shape is None:
            shape = like.shape_signature or like.shape
        output = self.tensor(
            shape, dtype or like.dtype, quantization or (None if dtype else like.quantization)
        )
        self.operator(name, inputs, [output], **options)
        return output

    def output(self, *tensors: int) -> None:
        self.outputs.extend(tensors)

    def finish(self) -> Subgraph:
        return Subgraph(
            self.name, tuple(self.tensors), tuple(self.operators), tuple(self.inputs), tuple(self.outputs)
        )


def _as_stored(value: Any) -> Any:
    """An option as it would be read back from a file."""
    if isinstance(value, list):
        return tuple(value)
    return float(np.float32(value)) if isinstance(value, float) else value


class ModelBuilder(SubgraphBuilder):
    """The first subgraph, and the model around it."""

    def __init__(self, format: str = "tflite") -> None:
        super().__init__(format, 0, "main")
        self._subgraphs: list[SubgraphBuilder] = [self]
        self._signatures: dict[str, int] = {}

    def subgraph(self, name: str = "") -> SubgraphBuilder:
        self._subgraphs.append(SubgraphBuilder(self.format, len(self._subgraphs), name))
        return self._subgraphs[-1]

    def signature(self, key: str, subgraph: SubgraphBuilder | None = None) -> None:
        self._signatures[key] = (subgraph or self).index

    def graph(self) -> Graph:
        subgraphs = tuple(builder.finish() for builder in self._subgraphs)

        def ports(number: int, indices: tuple[int, ...]) -> tuple[tuple[str, int], ...]:
            return tuple((subgraphs[number].tensors[index].name, index) for index in indices)

        signatures = tuple(
            Signature(key, at, ports(at, subgraphs[at].inputs), ports(at, subgraphs[at].outputs))
            for key, at in self._signatures.items()
        )
        return Graph(self.format, subgraphs, signatures)

    def save(self, path: str | os.PathLike[str]) -> Path:
        write_model(self.graph(), Path(path))
        return Path(path)


def new_builder(format: str, opset: int = 0) -> ModelBuilder:
    return ModelBuilder(format)


def copying_model(
    format: str, avoided: Collection[str], value: Array, quantization: Quantization | None
) -> Graph:
    """Returns a model that only copies its input, with none of the `avoided` operators if possible."""
    model = ModelBuilder(format)
    given = model.input(value.shape, dtype_name(value), quantization)
    if "RESHAPE" in avoided:
        model.output(model.op("EXPAND_DIMS", [given, np.array(0, np.int32)], [1, *value.shape]))
    else:
        model.output(model.op("RESHAPE", [given, np.array([value.size], np.int32)], [value.size]))
    return model.graph()


def weighted_model(format: str, avoided: Collection[str], weights: Array) -> Graph:
    """Returns a model that adds weights to its input, or multiplies it by them."""
    model = ModelBuilder(format)
    model.output(
        model.op(
            "MUL" if "ADD" in avoided else "ADD",
            [model.input(weights.shape, weights.dtype.name), weights],
            weights.shape,
        )
    )
    return model.graph()
