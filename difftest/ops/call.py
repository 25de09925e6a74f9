"""One operator with its operands, as a format's table sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..errors import UndefinedError
from ..formats.graph import Array, Graph, Operator, Subgraph, Tensor
from .exact import Exact
from .rounding import is_quantized, to_real


class Machine(Protocol):
    """What control flow and resource variables need of the interpreter."""

    graph: Graph
    resources: dict[Any, Array]
    initialised: set[int]  # subgraphs that CALL_ONCE has run

    def invoke(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]: ...

    def count_iteration(self) -> None: ...


@dataclass(eq=False)
class Call:
    operator: Operator
    subgraph: Subgraph
    inputs: Sequence[Array | None]
    machine: Machine
    # The lane's own outputs, when the judge has them. A recurrent kernel restarts each time step
    # from them, which keeps its bound from compounding.
    observed: Sequence[Array] | None = None
    in_float32: bool = False  # `real` leaves float32 as it is
    # By operand position: how far a lane's hidden state may be from ours by now, in real units.
    state_errors: dict[int, Array] = field(default_factory=dict)
    # By operand position: what the kernel writes to its variable tensors.
    new_state: dict[int, Exact] = field(default_factory=dict)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def stored(self, position: int) -> Array:
        """The operand as it is stored. It may be read-only, and must not be changed."""
        value = self.inputs[position] if position < len(self.inputs) else None
        if value is None:
            raise UndefinedError(f"operand {position} is missing")
        return value

    def real(self, position: int) -> Array:
        value, tensor = self.stored(position), self.tensor(position)
        return value.copy() if self.in_float32 and tensor.dtype == "float32" else to_real(value, tensor)

    def optional(self, position: int) -> Array | None:
        return self.real(position) if self.has(position) else None

    def integers(self, position: int) -> list[int]:
        return [int(value) for value in self.stored(position).reshape(-1).tolist()]

    def tensor(self, position: int) -> Tensor:
        return self.subgraph.tensors[self.operator.inputs[position]]

    def output(self, position: int = 0) -> Tensor:
        return self.subgraph.tensors[self.operator.outputs[position]]

    @property
    def output_count(self) -> int:
        """How many results the kernel must give, with those that the model leaves out before its last."""
        return max(self.operator.output_places, default=len(self.operator.outputs) - 1) + 1

    def seen(self, place: int, shape: tuple[int, ...]) -> Array | None:
        """Returns the lane's own result in that place, if the judge has one of that shape."""
        places = self.operator.output_places or range(len(self.operator.outputs))
        value = dict(zip(places, self.observed or (), strict=False)).get(place)
        return value if value is not None and value.shape == shape else None

    def is_quantized(self, position: int) -> bool:
        return is_quantized(self.tensor(position))

    def option(self, name: str, default: Any = 0) -> Any:
        """`default` applies when the file leaves the whole options table out."""
        return self.operator.options.get(name, default)
