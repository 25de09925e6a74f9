"""What the judge found in the values of one lane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..cases.case import Case
from ..formats.graph import Graph, Site
from ..lanes.lane_id import LaneId
from .observations import Trial
from .resolution import Resolution
from .stretches import Stretch
from .violation import Counterexample, Violation

NOT_REACHED = "no judged case ran it"


@dataclass(frozen=True, eq=False)
class Wrong:
    """An operator or a stretch whose result was wrong for the operands that it had."""

    example: Counterexample  # the operator or stretch as a model, with those operands as its cases
    trial: Trial
    site: Site | None = None  # of the operator that does the work
    stretch: Stretch | None = None  # None: the operator was wrong when it ran alone
    cases: tuple[Case, ...] = ()  # of the model, up to the one in which the stretch was wrong
    taps: tuple[int, ...] = ()  # with which the model ran
    graph: Graph | None = None  # that had those taps: the model's, or an equal one
    at_outputs: Violation | None = None  # the same for the model's own outputs, if they show it


@dataclass(frozen=True)
class Coverage:
    """How much of one trial's outputs had a bound."""

    cases: int
    judged_elements: int
    undefined_elements: int
    reason: str = ""  # why it has undefined elements, or cases that were left out


@dataclass(frozen=True, eq=False)
class Judgement:
    """Every operator of the model is in either `shares` or `unjudged`."""

    shares: Mapping[Site, float]  # of those that ran and had a bound: the largest error over that bound
    unjudged: Mapping[Site, str]
    wrong: Sequence[Wrong] = ()
    trials: Mapping[Trial, Coverage] = field(default_factory=dict)
    open_differences: Mapping[LaneId, str] = field(default_factory=dict)  # by the other lane
    is_finished: bool = True
    resolutions: Mapping[Site, Resolution] = field(
        default_factory=dict
    )  # of those whose results are not all 0

    @property
    def cases(self) -> int:
        return sum(item.cases for item in self.trials.values())

    @property
    def undefined_because(self) -> str:
        """Why no output element had a bound, or "" if some had."""
        if any(item.judged_elements for item in self.trials.values()):
            return ""
        return next((item.reason for item in self.trials.values() if item.reason), "")
