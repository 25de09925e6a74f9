"""A runtime that loads a valid model must load it at every optimisation level, and in every layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...cases.case import Case
from ...formats.graph import Graph
from ...formats.layouts import plainer_layout
from ...lanes.discovery import REFERENCE
from ...lanes.lane import Lane
from ...lanes.outcome import Failure, FailureKind
from ...results import Kind
from ..check import Check, Counterexample, Tester
from ..tallies import LaneTally
from ..triage import Triage, by_backend
from ..trial import Trial
from ..violation import Violation
from .failure import Failures, violation_of

_UNOPTIMIZED = "none"


class Loading(Check):
    """`other` is the lane that loads the model."""

    name = "loading"
    shrinks = False

    @classmethod
    def detect(cls, triage: Triage) -> None:
        comparer = triage.comparer
        failing = (
            tally
            for tally in triage.tallies.values()
            if tally.refusal and tally.refusal.at_load and not tally.refusal.is_deliberate
            if tally.loaded.lane.backend.name != REFERENCE and tally.loaded.model is comparer.model
        )
        for group in by_backend(failing, lambda tally: tally.refusal and tally.refusal.message):
            first, lane = group[0], group[0].loaded.lane
            trials = comparer.stored + comparer.first
            trial = trials[0] if trials else Trial(tuple(comparer.schedule.samples(1)), {})
            for other in _alternatives(triage, first):
                check = cls(lane, triage.tolerance(lane.name), other)
                if violation := check.violation(comparer.model, trial.cases[:1]):
                    triage.add(triage.confirmed(check, violation, trial), group)
                    break

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        failure = on.loaded.load()
        if failure is None or _only_declines(failure, self.lane, on.other.lane):
            return None
        if any(outcome.failure for outcome in on.other.run(cases)):
            on.obstacle = f"{on.other.lane.name} does not run it either"
            return None
        return violation_of(failure if failure.is_death else replace(failure, kind=FailureKind.ERROR), cases)

    def describe(self, violation: Violation, at: str) -> str:
        assert self.other is not None
        how = self.other.backend.paths[self.other.path].description
        message = violation.detail.rstrip(".")
        return f"fails to load a valid model{at}, which {self.other.name} runs ({how}): {message}"

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        return f"{kind.value} at load", operator

    def shares_cause(self, own: Counterexample, earlier: Counterexample) -> bool:
        is_alike = isinstance(earlier.check, Loading) and own.site == earlier.site
        return is_alike and self.lane.backend.distribution == earlier.check.lane.backend.distribution != ""

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return Failures(self.lane).script(graph)


def _only_declines(failure: Failure, lane: Lane, other: Lane) -> bool:
    """If only the optimised graph needs what the runtime lacks, its optimiser is at fault all the same."""
    is_by_optimizer = other.optimization == _UNOPTIMIZED and other.layout == lane.layout
    return failure.is_deliberate or (failure.names_a_missing_feature and not is_by_optimizer)


def _alternatives(triage: Triage, tally: LaneTally) -> Iterator[Lane]:
    """Yields lanes that differ in either the layout or the optimisation level. The run may lack them."""
    lane, graph = tally.loaded.lane, tally.loaded.model.graph
    if lane.layout == "as-inputs":  # which is another model
        return
    seen = {(lane.layout, lane.optimization)}
    for name, path in lane.backend.paths.items():
        own = triage.tallies.get(f"{lane.backend.name}:{name}")
        is_plainer = path.optimization == _UNOPTIMIZED or "" != path.layout == plainer_layout(graph)
        is_near = (path.layout == lane.layout) != (path.optimization == lane.optimization)
        is_usable = path.layout != "as-inputs" and graph.format in (path.formats or [graph.format])
        if is_near and is_usable and (own.runs if own else is_plainer):
            if (path.layout, path.optimization) not in seen:
                other = triage.comparer.pool.lane(lane.backend, name)
                other.limits = lane.limits
                yield other
            seen.add((path.layout, path.optimization))
