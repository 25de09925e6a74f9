"""The read-only, format-neutral view of a model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ABSENT = -1  # an optional operand that is left out
IN_ANOTHER_FILE = "weights in another file"  # the `opaque` of a TFLite tensor with an external buffer
RANDOM_OPTIONS = "RandomOptions"  # the `options_table` of an operator that draws random numbers


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one pair per tensor or per slice along `axis`."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class SparseLevel:
    """One level of a sparse tensor's traversal: dense, or compressed when it has segments."""

    size: int
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[SparseLevel, ...]


@dataclass(frozen=True, eq=False)
class Constant:
    """Bytes as the file stores them. Tensors that share a buffer hold the same object."""

    raw: NDArray[np.uint8]
    offset: int | None = None  # in the file it was read from
    trailing: bool = False  # stored after the flatbuffer
    external: bool = False  # stored in a companion file
    alignment: int = 0  # if set, it is written at an odd multiple of this


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str  # NumPy's name where it has one, else int4, string, resource and so on
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...] | None = None  # -1 marks a dynamic dimension
    quantization: Quantization | None = None
    constant: Constant | None = None
    sparsity: Sparsity | None = None
    is_variable: bool = False
    # Why only a runtime can interpret this tensor, such as "blockwise quantisation". Such a tensor
    # cannot be written back either.
    opaque: str = ""
    is_ranked: bool = True  # if not, the file leaves its rank open, and `shape` says nothing
    dim_order: tuple[int, ...] = ()  # its axes in memory, outermost first, unless that is their own order
    is_bounded: bool = False  # its shape is the largest that it may take
    is_primitive: bool = False  # a scalar that is no tensor to the runtime; `constant` is its first value
    extras: Mapping[str, Any] = field(default_factory=dict)  # what only its format knows of

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dynamic_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape_signature or ()) if size < 0)

    def describe(self) -> str:
        if not self.is_ranked:
            return self.dtype
        sizes = ("?" if size < 0 else str(size) for size in self.shape_signature or self.shape)
        return f"{self.dtype}[{','.join(sizes)}]"


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # the format's own name; a custom operator's is its custom code
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    # The schema's fields in snake_case. Enums are their names, tensor types their dtype.
    options: Mapping[str, Any] = field(default_factory=dict)
    options_table: str = ""
    version: int = 1
    intermediates: tuple[int, ...] = ()
    is_custom: bool = False
    custom_options: bytes = b""
    number: int | None = None  # its index in the file, where that is not its position in the subgraph
    # Its name in the file: an ONNX node's, or that of a TFLite operator's first output. A .pte file has none.
    node: str = ""
    output_places: tuple[int, ...] = ()  # of its outputs among all that it can give, if some are left out
    in_training: bool = False  # it drops elements, or uses its batch's statistics, or an input may make it

    @property
    def operands(self) -> tuple[int, ...]:
        return tuple(index for index in self.inputs if index != ABSENT)

    @property
    def is_jump(self) -> bool:
        """Whether a false input makes the run go on `options["skip"]` operators later, or earlier."""
        return "skip" in self.options

    @property
    def is_random(self) -> bool:
        """Whether its result may depend on more than its operands: on chance, or on training's state."""
        return self.in_training or self.options_table == RANDOM_OPTIONS

    @property
    def is_unseeded(self) -> bool:
        """Whether no two runs need agree. A dropout's seed names no generator, so it does not count."""
        is_seeded = self.options.get("seed") or self.options.get("seed2")
        return self.in_training or (self.is_random and not is_seeded)

    @property
    def randomness(self) -> str:
        """Completes "the operator ...", or is "" unless it `is_random`."""
        if not self.in_training:
            return "is random" if self.is_random else ""
        return (
            "is in training mode, and so random" if "dropout" in self.name.lower() else "is in training mode"
        )

    @property
    def callees(self) -> tuple[int, ...]:
        """The subgraphs that this operator calls."""
        found: list[int] = []
        for key, value in self.options.items():
            if names_subgraph(key):
                found.extend(value if isinstance(value, tuple) else [value])
        return tuple(found)


def names_subgraph(option: str) -> bool:
    return option.endswith(("subgraph_index", "subgraph_indices")) or option in (
        "subgraph",
        "called_computations",
    )


@dataclass(frozen=True, eq=False)
class Subgraph:
    name: str
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    extras: Mapping[str, Any] = field(default_factory=dict)  # a part that is cut from it has none

    @property
    def input_tensors(self) -> list[Tensor]:
        return [self.tensors[index] for index in self.inputs]

    @property
    def output_tensors(self) -> list[Tensor]:
        return [self.tensors[index] for index in self.outputs]


@dataclass(frozen=True)
class Signature:
    key: str
    subgraph: int
    inputs: tuple[tuple[str, int], ...]  # (name, tensor index)
    outputs: tuple[tuple[str, int], ...]


class Entry(NamedTuple):
    """A subgraph that callers can run, and its signature key if it has one."""

    subgraph: int = 0
    key: str = ""


class Site(NamedTuple):
    """Where an operator stands."""

    subgraph: int
    position: int


class Companion(NamedTuple):
    """Another file that holds some of a model's constants."""

    path: Path
    name: str = ""  # relative to the model's folder; "" if it goes by the model's own stem


@dataclass(frozen=True, eq=False)
class Graph:
    format: str  # a name in files.FORMATS
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[tuple[str, Constant], ...] = ()
    description: str = ""
    companions: tuple[Companion, ...] = ()  # that it was read from
    extras: Mapping[str, Any] = field(default_factory=dict)  # parts that are cut from it inherit these

    @property
    def entries(self) -> tuple[Entry, ...]:
        """The first subgraph, then every other one that a signature names."""
        keys = {0: ""} | {signature.subgraph: signature.key for signature in reversed(self.signatures)}
        return tuple(Entry(*item) for item in sorted(keys.items()))

    @property
    def is_stateful(self) -> bool:
        """Whether a run may depend on earlier ones. What a custom operator keeps is unknown."""
        return any(tensor.is_variable or tensor.dtype == "resource" for tensor in self.tensors()) or any(
            operator.is_custom or operator.is_random for _, operator in self.operators()
        )

    def tensors(self) -> Iterator[Tensor]:
        for subgraph in self.subgraphs:
            yield from subgraph.tensors

    def operators(self) -> Iterator[tuple[Site, Operator]]:
        for number, subgraph in enumerate(self.subgraphs):
            for position, operator in enumerate(subgraph.operators):
                yield Site(number, position), operator

    def operator(self, site: Site) -> Operator:
        return self.subgraphs[site.subgraph].operators[site.position]

    def number(self, site: Site) -> int:
        """The operator's index as its file counts."""
        number = self.operator(site).number
        return site.position if number is None else number
