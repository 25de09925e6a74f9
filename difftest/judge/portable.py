"""Restates a violation with expected values that any correct runtime gives, for a reproducer to store.

The judge bounds a stretch on the operands that the faulty lane had, and a recurrent step on its last state.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Graph
from ..ops.rounding import Expectation
from ..ops.table import traits_of
from ..results import Kind
from .context import sources
from .error_propagation import Spread
from .tolerance import FOLLOWS_LANE, Tolerance
from .violation import Violation, find_violation, has_bound


def outputs_read(graph: Graph, violation: Violation) -> list[int]:
    """Returns the places of outputs that have no bound, and on which the bounds of the others rest."""
    outputs = graph.subgraphs[0].outputs
    bounded = [at for at, item in zip(outputs, violation.expectations, strict=False) if has_bound(item)]
    read = sources(graph, bounded).difference(bounded)
    return [place for place, index in enumerate(outputs) if index in read]


def portable(graph: Graph, violation: Violation, tolerance: Tolerance) -> Violation:
    follows = any(traits_of(graph.format, operator) & FOLLOWS_LANE for _, operator in graph.operators())
    is_held = list(map(has_bound, violation.expectations))
    if violation.kind not in (Kind.WRONG_VALUE, Kind.BIASED_ROUNDING) or (all(is_held) and not follows):
        return violation
    try:
        spread = Spread(graph, violation.cases, tolerance)
    except (UndefinedError, UnsupportedError):
        return violation
    right, actual = spread.centre[-1], violation.actual
    held = [given if holds else value for holds, given, value in zip(is_held, actual, right, strict=True)]
    if violation.kind is Kind.WRONG_VALUE and (follows or outputs_read(graph, violation)):
        if found := spread.unexplained([*spread.centre[:-1], held]):
            return replace(found, actual=actual)
        if follows:  # the error is too small for the spread, so a result must be nearer to right than to it
            exact = [value.astype(np.float64) for value in right]
            gaps = (np.nan_to_num(np.abs(given - value)).max(initial=0) for given, value in zip(held, exact))  # noqa: B905
            halfway = [
                Expectation(value, centre, np.full(value.shape, gap / 2 or np.inf), mask)
                for value, centre, gap, mask in zip(right, exact, gaps, spread.undefined[-1], strict=True)
            ]
            return find_violation(halfway, actual, violation.cases) or violation
    expectations = tuple(
        item if holds else replace(item, stored=value, exact=value)
        for holds, item, value in zip(is_held, violation.expectations, right, strict=True)
    )
    return replace(violation, expected=tuple(item.stored for item in expectations), expectations=expectations)
