"""What is kept of the cases as they pass: counts, and a bounded number of trials for the judge."""

from __future__ import annotations

import contextlib
import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..cases.case import Case, Origin
from ..formats.graph import Graph, Site
from ..formats.storage import holds_floats
from ..lanes.discovery import REFERENCE
from ..lanes.lane import Loaded
from ..lanes.outcome import NOT_RUN, Failure, FailureKind, Outcome
from .bytediff import blocks, distance, identical
from .lane_pairs import Pair, Relation
from .trial import Trial
from .violation import Violation

_MOST_KEPT, _LEAST_KEPT, _KEPT_BYTES = 128, 4, 2**25
_KEPT_ERRORS = 8
_SHARED_BYTES = 2**18


@dataclass(eq=False)
class LaneTally:
    loaded: Loaded
    refusal: Failure | None = None
    death: Failure | None = None
    failed: list[Trial] = field(default_factory=list)  # the one it died on, or a few with errors
    error: str = ""  # the first
    left_out: str = ""  # what there was no time for, as a reason
    doubt: str = ""  # why its error could not be judged
    judged: set[Site] | None = None  # its operators that were, if the judge has seen the lane
    runs: int = 0
    declared_runs: int = 0  # on cases whose inputs have the declared shapes
    fails_declared: bool = False  # on such a case
    refused_cases: int = 0
    seconds: float = 0.0
    slowest: float = 0.0
    load_seconds: float | None = None
    memory: int = 0
    suspected: dict[str, tuple[Violation, Trial]] = field(default_factory=dict)  # by the check that saw it
    reported: dict[str, Any] = field(default_factory=dict)  # fields of its LaneResult that checks fill in

    @property
    def name(self) -> str:
        return self.loaded.lane.name

    @property
    def is_reference(self) -> bool:
        return self.loaded.lane.backend.name == REFERENCE

    @property
    def is_running(self) -> bool:
        return self.death is None and self.refusal is None

    @contextlib.contextmanager
    def in_time(self, work: str) -> Iterator[None]:
        """Ends the block when time is up, and notes that. `work` completes "before the lane ..."."""
        deadline = self.loaded.lane.deadline
        with deadline.keeping_results():
            yield
            return
        self.left_out = self.left_out or f"{deadline.reason} before {self.name} {work}"

    def unload(self, last: Trial) -> None:
        """A death while the model is freed is held against the last trial."""
        if failure := self.loaded.close():
            outcomes = [NOT_RUN] * (len(last.cases) - 1) + [Outcome(failure=failure)]
            self.add(replace(last, outcomes={self.name: outcomes}), undefined=False)

    def add(self, trial: Trial, undefined: bool) -> None:
        """If the trial is `undefined`, a clean error on it is no fault."""
        for case, outcome in zip(trial.cases, trial.outcomes[self.name], strict=False):
            failure = outcome.failure
            if not is_resized(self.loaded.model.graph, case):
                self.declared_runs += failure is None
                self.fails_declared |= failure is not None and failure.kind is not FailureKind.NOT_RUN
            if failure is None:
                self.runs += 1
                self.seconds += outcome.seconds
                self.slowest = max(self.slowest, outcome.seconds)
            elif failure.is_death and self.death is None:
                self.death, self.failed = failure, [trial]
            elif failure.kind is FailureKind.REFUSED:
                self.refused_cases += 1
                self.error = self.error or failure.message
            elif failure.kind is FailureKind.ERROR and self.death is None:
                self.error = self.error or failure.message
                if not undefined and len(self.failed) < _KEPT_ERRORS and trial not in self.failed:
                    self.failed.append(trial)


@dataclass(eq=False)
class PairTally:
    pair: Pair
    compared: Counter[Origin] = field(default_factory=Counter)
    differing: int = 0
    non_finite: int = 0
    shown: tuple[Trial, int] | None = None  # the first differing case of paths; else the furthest apart
    unlike: Trial | None = None  # the first in which the lanes disagree on a result that is not finite
    # The checks fill these in.
    was_judged: bool = False
    judged_cases: int = 0
    undefined_elements: int = 0
    undecided: str = ""  # why a difference could not be judged
    _shown_distance: float = -1.0
    _furthest: list[tuple[float, int, Trial]] = field(default_factory=list)  # a heap

    def add(self, trial: Trial) -> None:
        furthest = None
        if self.pair.baseline == self.pair.candidate:  # it only stands for a comparison that cannot be made
            return
        sides = trial.outputs(self.pair.baseline), trial.outputs(self.pair.candidate)
        for place, (case, baseline, candidate) in enumerate(zip(trial.cases, *sides, strict=False)):
            self.compared[case.origin] += 1
            if identical(baseline, candidate):
                if baseline and baseline[0].nbytes > _SHARED_BYTES:  # one copy serves both
                    outcomes = trial.outcomes[self.pair.candidate]
                    outcomes[place] = replace(outcomes[place], outputs=baseline)
                continue
            self.differing += 1
            gap = 0.0 if self.pair.relation is Relation.PATHS else distance(baseline, candidate, case.extreme)
            furthest = max(gap, furthest or 0.0)
            if gap > self._shown_distance:
                self.shown, self._shown_distance = (trial, place), gap
        if self.pair.relation is Relation.BACKENDS and all(sides):
            self.non_finite += (count := non_finite_elements(trial, self.pair.baseline))
            if count and self.unlike is None and count != non_finite_elements(trial, self.pair.candidate):
                self.unlike = trial
        if furthest is not None and self.pair.relation is not Relation.PATHS:
            heapq.heappush(self._furthest, (furthest, -trial.earlier, trial))
            if len(self._furthest) > room_for(trial):
                heapq.heappop(self._furthest)

    @property
    def is_judged(self) -> bool:
        relation = self.pair.relation
        if relation in (Relation.KERNELS, Relation.MODELS):
            return bool(self.differing)
        return relation is not Relation.PATHS and self.pair.baseline != self.pair.candidate

    @property
    def furthest(self) -> list[Trial]:
        """The differing trials, furthest apart first."""
        return [item[2] for item in sorted(self._furthest, reverse=True)]

    def count_beyond(self, gap: float) -> int:
        """How many of those are further apart than this `distance`."""
        return sum(item[0] > gap for item in self._furthest)


def is_resized(graph: Graph, case: Case) -> bool:
    tensors = graph.subgraphs[case.subgraph].input_tensors
    return any(value.shape != tensor.shape for value, tensor in zip(case.inputs, tensors, strict=False))


def room_for(trial: Trial) -> int:
    """How many trials of this size may be kept."""
    return max(_LEAST_KEPT, min(_MOST_KEPT, _KEPT_BYTES // max(trial.nbytes, 1)))


def non_finite_elements(trial: Trial, lane: str) -> int:
    return sum(
        block.size - int(np.count_nonzero(np.isfinite(block)))
        for case, outputs in zip(trial.cases, trial.outputs(lane), strict=False)
        for value in outputs
        if not case.extreme and holds_floats(value)
        for (block,) in blocks(value)
    )
