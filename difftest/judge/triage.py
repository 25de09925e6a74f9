"""Gives the checks what the comparison saw, and collects their counterexamples."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from ..lanes.lane import Lane
from ..options import Options
from ..results import backend_of
from .check import Check, Counterexample
from .compare import Comparer
from .lane_pairs import Relation
from .reduce import reduce
from .tallies import LaneTally, PairTally
from .tolerance import Tolerance
from .trial import Trial
from .violation import Violation


class Triage:
    def __init__(self, comparer: Comparer, options: Options) -> None:
        self.comparer = comparer
        self.tallies = comparer.tallies
        self.deadline = comparer.deadline
        self.found: list[Counterexample] = []
        self.unreliable: set[str] = set()  # lanes that died, or whose outputs change from run to run
        self.erratic: set[str] = set()  # of those, the ones whose values are judged all the same
        self._options = options

    def run(self) -> list[Counterexample]:
        """When time is up each check still detects, since it may know of a fault without using a lane."""
        self.deadline.report("judging")
        for check in self.comparer.checks:
            with self.in_time(tally for tally in self.comparer.pairs if tally.is_judged):
                check.detect(self)
        for check in self.comparer.checks:
            check.settle(self)
        return self.found

    @contextlib.contextmanager
    def in_time(self, pairs: Iterable[PairTally]) -> Iterator[None]:
        """Ends the block when time is up, and leaves these pairs undecided unless their bytes agree."""
        with self.deadline.keeping_results():
            yield
            return
        for tally in pairs:
            if tally.differing or not tally.compared:
                tally.undecided = tally.undecided or f"{self.deadline.reason} before this was judged"

    @property
    def blamed(self) -> set[str]:
        return {name for item in self.found for name in item.lanes}

    def lane(self, name: str) -> Lane:
        return self.tallies[name].loaded.lane

    def tolerance(self, lane: str) -> Tolerance:
        reported = self.tallies[lane].loaded.precision if lane in self.tallies else ""
        return Tolerance.of(self._options, backend_of(lane), reported)

    def differing(self, relation: Relation) -> list[PairTally]:
        return [tally for tally in self.comparer.pairs if tally.pair.relation is relation and tally.differing]

    def with_identical_lanes(self, name: str) -> list[LaneTally]:
        """Returns a lane, and the import paths that have agreed with it in every byte."""
        same = (
            item.pair.candidate
            for item in self.comparer.pairs
            if item.pair.relation in (Relation.PATHS, Relation.KERNELS)
            if item.pair.baseline == name and item.compared and not item.differing
        )
        return [self.tallies[lane] for lane in (name, *same)]

    def reduced(self, found: Counterexample) -> Counterexample:
        return reduce(found, self.comparer.schedule.shrink)

    def confirmed(self, check: Check, violation: Violation, trial: Trial) -> Counterexample:
        """Reproduces and reduces what the check's lane did on the whole of its model."""
        return self.reduced(
            Counterexample(check, self.tallies[check.lane.name].loaded.model, violation, trial)
        )

    def add(self, found: Counterexample, lanes: Sequence[LaneTally]) -> None:
        self.found.append(replace(found, lanes=tuple(tally.name for tally in lanes)))

    def add_suspected(self, check: type[Check], tallies: Iterable[LaneTally]) -> None:
        """Confirms what the check's `watch` or `probe` saw, once for each backend."""
        # Whatever else a lane did before it died may come from the same damaged memory.
        for group in by_backend(
            tally for tally in tallies if check.name in tally.suspected and not tally.death
        ):
            lane = group[0].loaded.lane
            self.add(
                self.confirmed(check(lane, self.tolerance(lane.name)), *group[0].suspected[check.name]),
                group,
            )


def by_backend(
    tallies: Iterable[LaneTally], key: Callable[[LaneTally], Hashable] = lambda tally: None
) -> Iterator[list[LaneTally]]:
    """Groups the lanes of one backend that run one model and have the same key."""
    groups: dict[Hashable, list[LaneTally]] = {}
    for tally in tallies:
        groups.setdefault((tally.loaded.lane.backend.name, tally.loaded.model, key(tally)), []).append(tally)
    return iter(groups.values())
