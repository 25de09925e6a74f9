"""One set of input tensors."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from ..formats.graph import Array


class Origin(StrEnum):
    GENERATED = "generated"
    RECORDED = "recorded"
    REMEMBERED = "remembered"


class Aim(StrEnum):
    """What a generated case reaches that those before it do not. The judge must not pass such a case over."""

    BRANCH = "branch"
    SIZE = "size"


@dataclass(frozen=True, eq=False)
class Case:
    inputs: tuple[Array, ...]  # in the subgraph's order, C-contiguous
    subgraph: int = 0  # the entry that it runs
    fresh: bool = True  # starts a sequence: a stateful model is reset before it
    origin: Origin = Origin.GENERATED
    number: int = 0  # its position among the cases with the same origin
    expected: tuple[Array, ...] | None = None  # recorded outputs
    source: str = ""  # the file that it was read from
    extreme: bool = False  # results that are not finite are judged too
    unquantized: tuple[Array | None, ...] = ()  # by input: a sample's real values, where they were quantised
    aim: Aim | None = None

    @property
    def label(self) -> str:
        return f"{self.origin} case {self.source or self.number}"
