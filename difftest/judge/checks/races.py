"""With several threads, runs of one case may differ only as far as another order of sums explains."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...lanes.pool import Pool
from ...lanes.repetition import largest_gap
from ...results import Kind
from ..bytediff import distance
from ..check import Check, Fault, Script, Tester
from ..lane_pairs import Relation
from ..observations import LaneRecord, Observations, Trial
from ..reordering import Reordering
from ..saved import Saved
from ..violation import Violation
from .stability import Stability

_SUSPECTS = 2  # trials that are run again, of those that are furthest from another path
_LAST_BITS = 1e-4  # a `distance` that is left to the judge of values
_RUNS = 8  # of one test
_MORE_RUNS = 8  # times, on a path that runs each case only once, and in a reproducer


class Races(Stability):
    """It stands for the check of stability on a lane that may reorder its sums."""

    name = "races"
    shrinks = False  # on simpler inputs a race shows more rarely

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        """A backend that is unstable on one thread has that finding, and is not asked about several."""
        unstable = {name.backend for name, at in seen.lanes.items() if at.rerun and not at.lane.may_reorder}
        for name, record in seen.lanes.items():
            if record.lane.may_reorder and record.is_intact and name.backend not in unstable:
                yield from islice(cls._faults_of(seen, record), 1)

    @classmethod
    def _faults_of(cls, seen: Observations, record: LaneRecord) -> Iterator[Fault]:
        for trial, again in _second_runs(seen, record):
            count = min(len(item.outputs(record.name)) for item in (trial, again))
            first, second = (item.outputs(record.name)[:count] for item in (trial, again))
            cases = trial.cases[:count]
            if not _reordering(cls(record.lane, record.tolerance), record.model.graph, cases).explains(
                first, second
            ):
                yield cls.fault_of(record, unlike_other_run(cases, first[-1], second[-1]), trial)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """Holds the last sequence, after the earlier ones and again and again, to a run on a fresh load."""
        own = cases[max(place for place, case in enumerate(cases) if case.fresh) :]
        reordering = _reordering(self, on.graph, own)
        on.loaded.close()
        fresh = on.outputs(own)
        on.loaded.close()
        runs = [on.outputs(cases)[-len(own) :] for _ in range(self._tries(cases))]
        furthest = max(runs, key=lambda run: max(map(distance, fresh, run)))
        return (
            None if reordering.explains(fresh, furthest) else unlike_other_run(cases, furthest[-1], fresh[-1])
        )

    def narrowed(self, fault: Fault, seen: Observations) -> Fault:
        """Puts another case first, since inferences on equal inputs may hide that they share a buffer."""
        cases = fault.violation.cases
        others = (trial.cases for trial in (*seen.first[::-1], *seen.stored) if trial.cases[0] not in cases)
        for before in filter(None, (fault.trial.before, *islice(others, 2))):
            if found := self.violation(fault.example.model, before + cases):
                return fault.showing(found)
        return fault

    def _tries(self, cases: Sequence[Case]) -> int:
        runs = _RUNS if self.lane.repeats_cases else _RUNS * _MORE_RUNS
        return max(2, runs // len(cases))

    def describe(self, violation: Violation, at: str) -> str:
        return f"gives other values from one run to the next{at}, by more than the order of sums explains"

    def script(self, graph: Graph, violation: Violation) -> Script:
        gap = largest_gap(violation.expected, violation.actual)
        return require_repeatable_values, {
            "tries": self._tries(violation.cases) * _MORE_RUNS,
            "allowed": min(gap / 100, 1e-3),
        }


def _reordering(check: Check, graph: Graph, cases: Sequence[Case]) -> Reordering:
    return Reordering(graph, cases, check.tolerance, lambda step, outputs: check.lane.deadline.check())


def _second_runs(seen: Observations, record: LaneRecord) -> Iterator[tuple[Trial, Trial]]:
    """Yields trials, each with another run of it."""
    if record.rerun:
        yield record.rerun
    pairs = (item for item in seen.related(Relation.KERNELS) if item.pair.candidate == record.name)
    trials = [trial for pair in pairs for gap, trial in pair.ranked[:_SUSPECTS] if gap > _LAST_BITS]
    with record.lane.open(record.model) as loaded:
        runs = [Trial(trial.cases, {record.name: loaded.run(trial.cases)}) for trial in trials]
    yield from zip(trials, runs, strict=True)


def unlike_other_run(cases: Sequence[Case], seen: tuple[Array, ...], other: tuple[Array, ...]) -> Violation:
    return Violation(Kind.UNSTABLE, tuple(cases), "from one run to the next", seen, other, "another run")


def require_repeatable_values(saved: Saved, tries: int, allowed: float) -> None:
    """`allowed` is a share of an output's largest value."""
    runs = saved.runs()
    fresh = saved.last_outputs(runs[max(at for at, (_, is_fresh) in enumerate(runs) if is_fresh) :])
    for _ in range(tries):
        if (gap := largest_gap(fresh, saved.last_outputs())) > allowed:
            sys.exit(f"two runs of one case differ by {gap:.3g} of an output's largest value")
