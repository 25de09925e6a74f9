"""An operator as input inference sees it: shapes and constants, but no values that are computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ...errors import UnsupportedError
from ...formats.graph import ABSENT, Array, Operator, Subgraph, Tensor
from ...formats.storage import constant_value
from ..traits import Trait
from .domain import Domain

Shape = tuple[int, ...]

# What a rule raises when a malformed operator lacks an operand, or its shapes do not fit each other.
# Inference then knows less, and leaves more to dry runs; no verdict rests on it.
MALFORMED = (ArithmeticError, LookupError, ValueError, TypeError, StopIteration, UnsupportedError)


@dataclass(frozen=True)
class Need:
    """What the readers of a tensor demand of it."""

    domain: Domain = field(default_factory=Domain)  # in real units
    is_unsure: bool = False  # a value in the domain may still give an invalid index or size
    decides_loop: bool = False

    def meet(self, other: Need) -> Need:
        return Need(
            self.domain.meet(other.domain),
            self.is_unsure or other.is_unsure,
            self.decides_loop or other.decides_loop,
        )


ENDS_LOOP = Need(is_unsure=True, decides_loop=True)
Needs = Iterable[tuple[int, Need | None]]  # each with the position of its operand


class Walk(Protocol):
    """The backward pass over a graph that calls the rules."""

    hidden: Need  # of state, which any input may have written
    is_risky: bool

    def inputs(self, subgraph: int, outputs: Sequence[Need | None]) -> list[Need | None]:
        """Returns what a subgraph needs of its inputs, given what is needed of its outputs."""

    def traits(self, operator: Operator) -> Trait: ...

    def run(self, body: Subgraph, inputs: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class Use:
    operator: Operator
    body: Subgraph
    shapes: Mapping[int, Shape]  # by tensor, where a run has shown them
    walk: Walk
    wanted: Sequence[Need | None] = ()  # of its outputs

    def readers(self) -> list[Use]:
        """Returns the operators that read its first output."""
        result = self.operator.outputs[0]
        return [
            replace(self, operator=other, wanted=())
            for other in self.body.operators
            if result in other.inputs
        ]

    def tensor(self, position: int) -> Tensor:
        return self.body.tensors[self.operator.inputs[position]]

    def output(self, position: int = 0) -> Tensor:
        return self.body.tensors[self.operator.outputs[position]]

    def shape_of(self, index: int) -> Shape:
        return self.shapes.get(index, self.body.tensors[index].shape)

    def shape(self, position: int) -> Shape:
        return self.shape_of(self.operator.inputs[position])

    def is_computed(self, position: int) -> bool:
        return self.has(position) and self.tensor(position).constant is None

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != ABSENT

    def constant(self, position: int) -> Array | None:
        return None if self.is_computed(position) else constant_value(self.tensor(position))

    def numbers(self, position: int) -> list[int] | None:
        values = self.constant(position)
        return None if values is None else values.reshape(-1).tolist()

    def promised(self, rank: int, position: int = 0) -> Shape:
        """The sizes that the model declares for an output, with -1 where it leaves them open."""
        output = self.output(position)
        sizes = output.shape_signature or output.shape
        return sizes if len(sizes) == rank else (-1,) * rank


Rule = Callable[[Use], Needs]


def both(first: Need | None, second: Need | None) -> Need | None:
    return first.meet(second) if first and second else first or second


def flags_of(need: Need | None) -> Need | None:
    """Returns what is left of a need when the way to it is unknown."""
    if need is None or not (need.is_unsure or need.domain.structural):
        return None
    return Need(is_unsure=True, decides_loop=need.decides_loop)


def vaguely(use: Use) -> Needs:
    """The flow of an operator that cannot be inverted: any operand may decide any output."""
    return [(position, flags_of(need)) for need in use.wanted for position in range(len(use.operator.inputs))]


def _never(use: Use) -> bool:
    return False


@dataclass(frozen=True)
class ValidInputs:
    """Which operands give an operator a defined result. Parts combine with `|`."""

    rules: tuple[Rule, ...] = ()  # what it needs of its operands for its own sake
    flow: Rule = vaguely  # what it needs of them so that its outputs are as `use.wanted` says
    risk: Callable[[Use], bool] = _never  # whether ordinary operands may still give an undefined result

    def __or__(self, other: ValidInputs) -> ValidInputs:
        return ValidInputs(
            self.rules + other.rules,
            self.flow if other.flow is vaguely else other.flow,
            self.risk if other.risk is _never else other.risk,
        )

    def flowing_if(self, holds: Callable[[Use], bool]) -> ValidInputs:
        """Returns the same, but that it is not inverted unless `holds`."""
        return replace(self, flow=lambda use: self.flow(use) if holds(use) else vaguely(use))

    def is_risky(self, use: Use) -> bool:
        has_input = any(map(use.is_computed, range(len(use.operator.inputs))))
        return has_input and bool(use.operator.outputs) and self.risk(use)
