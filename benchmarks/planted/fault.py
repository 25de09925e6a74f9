"""A planted fault: a twist, the model that it shows in, and the right answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from difftest.formats.graph import Graph, Site

from .node import Node, nodes
from .runtime import Twist


@dataclass(frozen=True)
class Fault(Twist):
    name: str
    model: str  # one that it shows in
    # A kernel fault shows in a model of one operator.
    is_kernel: bool = True
    # The operators to blame, given one that triggers it: any that does the work of a fused group, and for
    # overlapping buffers the one that overwrites or one that reads the damaged tensor.
    blames: Callable[[Node], list[Node]] = lambda node: [node]
    path: str = "copy"  # the import path at fault
    is_fatal: bool = False
    timeout: float | None = None
    witness: float | None = None  # an input value that triggers it, where few do

    def culprits(self, graph: Graph) -> set[Site]:
        """Empty where no operator is to blame."""
        return {blamed.site for node in nodes(graph) if self.when(node) for blamed in self.blames(node)}
