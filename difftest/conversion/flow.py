"""A model as nodes that can be run one at a time, on operands of the caller's choice."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..formats.graph import Array, Tensor

Values = dict[int, Array]  # by the key of their node. Quantised ones are real numbers.
WHOLE = "model"  # the operator of an output, if the model can only be run in one piece


class Node(NamedTuple):
    """What makes one tensor that depends on the inputs. An input has no operator."""

    tensor: str
    operator: str = ""
    name: str = ""  # in the file; for PyTorch, its module
    number: int = -1
    reads: tuple[int, ...] = ()  # other nodes
    has_weights: bool = False
    moves: bool = False
    clamps: bool = False
    recodes: bool = False  # it is a quantiser, a dequantiser or a cast between floats
    accumulates: bool = False  # it scatters, and its result is defined for repeated indices
    has_state: bool = False  # it reads what earlier runs have left
    line: str = ""  # of the Python source

    @property
    def label(self) -> str:
        return self.name or (f"{self.operator} {self.number}" if self.operator else self.tensor)

    @property
    def computes(self) -> bool:
        return bool(self.operator) and not (self.moves or self.recodes)


class Run(Protocol):
    """A model after one case."""

    values: Values
    is_open: bool  # the format leaves some operator's result open
    state: Any  # what the next case of its sequence starts from

    def compute(self, key: int, operands: Values, constants: Mapping[int, Array] = {}) -> Array:
        """Runs one node. `constants` replace its own, by their position. Raises UndefinedError."""

    def constants(self, key: int) -> dict[int, Array]:
        """Returns a node's float operands that do not depend on the inputs, by their position."""

    def rounding(self, keys: Collection[int], operands: Values) -> Values:
        """Returns a sample of how far its own rounding moves each node, since the given operands."""


class Flow(Protocol):
    """One signature of a model."""

    nodes: dict[int, Node]  # in the order of a run
    inputs: dict[int, Tensor]
    outputs: list[tuple[int, Tensor]]

    def run(self, inputs: Sequence[Array], state: Any = None) -> Run:
        """Raises UndefinedError if the inputs have no result."""


def ancestors(nodes: Mapping[int, Node], keys: Iterable[int], is_known: Callable[[int], bool]) -> set[int]:
    """Returns the keys, and all the nodes that they are computed from after the known ones."""
    found = set(pending := list(keys))
    while pending:
        reads = {read for read in nodes[pending.pop()].reads if read not in found and not is_known(read)}
        found |= reads
        pending += reads
    return found


def is_real(value: Array) -> bool:
    return value.dtype.kind == "f" or "float" in value.dtype.name


def fitted(value: Array, like: Array) -> Array:
    """Returns the values in another tensor's shape, as float32 unless one of the two is wider."""
    is_wide = max(value.itemsize, like.itemsize) > 4
    return np.asarray(value, np.float64 if is_wide else np.float32).reshape(like.shape)
