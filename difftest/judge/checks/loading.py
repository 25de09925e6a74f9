"""A runtime that loads a valid model must load it on every import path, in every version and layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...cases.case import Case
from ...formats.graph import Graph
from ...formats.layouts import plainer_layout
from ...lanes.lane import Lane
from ...lanes.lane_id import LaneId
from ...lanes.outcome import Failure, FailureKind
from ...lanes.pool import Pool
from ...results import Kind
from ..check import Check, Rank, Record, Ruling, Script, Tester
from ..observations import LaneRecord, Observations
from ..violation import Violation
from .failure import Failures, violation_of

_UNOPTIMIZED = "none"


class Loading(Check):
    """`other` is the lane that loads the model."""

    name = "loading"
    rank = Rank.FAILURE
    shrinks = False

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        for record in seen.lanes.values():
            if record.failed_to_load and record.model is seen.model:
                for other in _alternatives(seen, record, pool):
                    check, trial = cls(record.lane, record.tolerance, other), seen.first_trial
                    if violation := check.violation(seen.model, trial.cases[:1]):
                        yield cls.fault_of(record, violation, trial, other=other)
                        break
                yield Ruling(record.name)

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
        theirs = self.other.backend
        is_same = theirs.name == self.lane.backend.name
        how = theirs.paths[self.other.path].description if is_same else f"version {theirs.version}"
        message = violation.detail.rstrip(".")
        return f"fails to load a valid model{at}, which {self.other.name} runs ({how}): {message}"

    def identity(self, kind: Kind, operator: str) -> tuple[str, ...]:
        return f"{kind.value} at load", operator

    def script(self, graph: Graph, violation: Violation) -> Script:
        return Failures(self.lane).script(graph, violation)


def _only_declines(failure: Failure, lane: Lane, other: Lane) -> bool:
    """If only the optimised graph needs what the runtime lacks, its optimiser is at fault all the same."""
    is_by_optimizer = other.optimization == _UNOPTIMIZED != lane.optimization and other.layout == lane.layout
    return failure.is_deliberate or (failure.names_a_missing_feature and not is_by_optimizer)


def _alternatives(seen: Observations, record: LaneRecord, pool: Pool) -> Iterator[Lane]:
    """Yields lanes that differ in only the layout, the optimisation level, the import path or the version.

    The run may lack the first two kinds.
    """
    lane, graph = record.lane, record.model.graph
    if lane.layout == "as-inputs":  # which is another model
        return
    tried = {(lane.layout, lane.optimization)}
    for name, path in lane.backend.paths.items():
        own = seen.lanes.get(LaneId(f"{lane.backend.name}:{name}"))
        is_plainer = path.optimization == _UNOPTIMIZED or "" != path.layout == plainer_layout(graph)
        is_near = (path.layout == lane.layout) != (path.optimization == lane.optimization)
        is_usable = path.layout != "as-inputs" and graph.format in (path.formats or [graph.format])
        if is_near and is_usable and (own.runs if own else is_plainer):
            if (path.layout, path.optimization) not in tried:
                other = pool.lane(lane.backend, name)
                other.limits = lane.limits
                yield other
            tried.add((path.layout, path.optimization))
    for other in (item.lane for item in seen.lanes.values() if item.runs and item.model is record.model):
        settings = {(at.name.plain_backend, at.layout, at.optimization, at.kernels) for at in (lane, other)}
        if len(settings) == 1 and (other.backend.name == lane.backend.name or other.path == lane.path):
            yield other
