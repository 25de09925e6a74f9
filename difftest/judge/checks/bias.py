"""A quantised result must be rounded to nearest, by one operator and by a fused group alike.

The bounds check detects this, as it judges the stretches.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...cases.case import Case
from ...results import Kind
from ..check import Check, Tester
from ..direction import BiasTally
from ..stretches import whole_model
from ..tolerance import is_one_operator
from ..violation import Violation


class Bias(Check):
    name = "bias"

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        reading = whole_model(on.graph).read_directly(self.tolerance, cases, on.outputs(cases))
        wrong = reading.violation
        # The errors of a group's earlier operators may rightly take it past the last one's bound.
        if wrong and (is_one_operator(on.graph) or wrong.kind is not Kind.WRONG_VALUE):
            return wrong
        return BiasTally(reading.rounded).violation()

    def describe(self, violation: Violation, at: str) -> str:
        return f"does not round to nearest{at}: {violation.detail}"
