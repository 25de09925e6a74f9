"""A small model whose answers are known exactly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Graph


@dataclass(frozen=True, eq=False)
class Sample:
    name: str
    graph: Graph
    cases: Sequence[Case]  # each with `expected`, unless the model must be refused
    needs_float32: bool = False


def known_case(
    inputs: Sequence[Array], outputs: Sequence[Array], subgraph: int = 0, fresh: bool = True
) -> Case:
    return Case(tuple(inputs), subgraph, fresh, expected=tuple(outputs))


def ramp(*shape: int) -> Array:
    return np.arange(1, np.prod(shape, dtype=int) + 1, dtype=np.float32).reshape(shape)
