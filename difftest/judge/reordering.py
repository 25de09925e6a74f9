"""Tells what another order of sums explains, between two runs of a lane that has several threads."""

from __future__ import annotations

from collections.abc import Sequence

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph
from ..formats.storage import is_float
from ..ops.table import traits_of
from ..ops.traits import Trait
from .bytediff import distance, equal_in_value, same_layouts
from .error_propagation import Spread, Watch
from .taps import Outputs
from .tolerance import Tolerance

_CONVERTS = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.RECODES | Trait.CASTS | Trait.MOVES
_NEAR = 0.01  # of an element, or of a hundredth of its tensor's mean


class Reordering:
    """What the outputs of one sequence of cases may be. The reference runs only when it is needed."""

    def __init__(
        self,
        graph: Graph,
        cases: Sequence[Case],
        tolerance: Tolerance,
        watch: Watch = lambda step, outputs: None,
    ) -> None:
        self._graph, self._cases, self._tolerance, self._watch = graph, cases, tolerance, watch
        self._spread: Spread | None = None

    def explains(self, first: Outputs, second: Outputs) -> bool:
        """Whether two runs may both be right, or both be wrong in one way."""
        if all(map(equal_in_value, first, second)):
            return True
        try:
            if _sums_only_integers(self._graph):
                return all(map(_equal_where_defined, first, second, self._bounds().undefined))
            within = [self._bounds().unexplained(outputs) is None for outputs in (first, second)]
        except UndefinedError:
            return True
        except UnsupportedError:
            within = [False, False]
        if any(within):
            return all(within)
        return not any(
            self._tolerance.beyond(self._graph, self._cases[: place + 1], one, other, "")
            for place, (one, other) in enumerate(zip(first, second, strict=True))
        )

    def may_stand_for(self, rerun: Outputs, outputs: Outputs) -> bool:
        """Whether another run may be judged in place of these outputs. Those must be within the bounds."""
        try:
            is_near = all(distance(*pair) <= _NEAR for pair in zip(outputs, rerun, strict=True))
            return is_near and self._bounds().unexplained(outputs) is None
        except (UndefinedError, UnsupportedError):
            return False

    def _bounds(self) -> Spread:
        self._spread = self._spread or Spread(self._graph, self._cases, self._tolerance, watch=self._watch)
        return self._spread


def _sums_only_integers(graph: Graph) -> bool:
    """Such sums are the same in any order. The bounds of a deep quantised model would allow far more."""
    for site, operator in graph.operators():
        tensors = graph.subgraphs[site.subgraph].tensors
        has_floats = any(is_float(tensors[at].dtype) for at in (*operator.operands, *operator.outputs))
        if has_floats and not traits_of(graph.format, operator) & _CONVERTS:
            return False
    return True


def _equal_where_defined(first: Sequence[Array], second: Sequence[Array], undefined: Sequence[Array]) -> bool:
    return same_layouts(first, second) and all(
        mask.shape != one.shape or equal_in_value([one[~mask]], [other[~mask]])
        for one, other, mask in zip(first, second, undefined, strict=False)
    )
