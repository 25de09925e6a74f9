"""Cases together with what the lanes made of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ..cases.case import Case
from ..formats.graph import Array
from ..lanes import spill
from ..lanes.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Trial:
    """One case, or for a stateful model one sequence from a reset."""

    cases: tuple[Case, ...]
    outcomes: dict[str, list[Outcome]]  # by lane
    before: tuple[Case, ...] = ()  # the trial that ran just before it
    earlier: int = 0  # how many trials ran before it

    def outputs(self, lane: str) -> list[tuple[Array, ...]]:
        """Of each case up to the first that failed."""
        spill.release()  # whoever asks has moved on to this trial
        found = []
        for outcome in self.outcomes.get(lane, ()):
            if outcome.failure:
                break
            found.append(outcome.outputs)
        return found

    @cached_property
    def nbytes(self) -> int:
        inputs = sum(value.nbytes for case in self.cases + self.before for value in case.inputs)
        return inputs + self.output_bytes

    @property
    def output_bytes(self) -> int:
        outcomes = (outcome for outcomes in self.outcomes.values() for outcome in outcomes)
        return sum(value.nbytes for outcome in outcomes for value in outcome.outputs)
