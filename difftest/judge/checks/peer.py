"""What the reference cannot bound must lie within `--atol` and `--rtol` of another backend's result.

The bounds check detects this, as it walks the operators.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...results import Kind
from ..check import Check, Tester
from ..tolerance import Tolerance
from ..violation import Violation, find_violation


class Peer(Check):
    name = "peer"

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        theirs = on.outputs(cases, on.other)[-1]
        return beyond_tolerance(
            self.tolerance, on.graph, cases, on.outputs(cases)[-1], theirs, on.other.lane.name
        )

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.WRONG_VALUE:
            return f"is beyond the tolerance from {violation.expected_from}{at}"
        return super().describe(violation, at)


def beyond_tolerance(
    tolerance: Tolerance,
    graph: Graph,
    cases: Sequence[Case],
    actual: Sequence[Array],
    truth: Sequence[Array],
    source: str,
) -> Violation | None:
    """Holds the last case's outputs against those that `source` gave."""
    tensors = graph.subgraphs[cases[-1].subgraph].output_tensors
    around = [tolerance.around(*pair, cases[-1].extreme) for pair in zip(truth, tensors, strict=False)]
    return find_violation(around, actual, cases, expected_from=source)
