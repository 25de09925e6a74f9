"""What the lanes made of the cases: counts, and a bounded number of trials. Nothing here ever changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..cases.case import Aim, Case, Origin
from ..formats.graph import Array, Graph
from ..formats.model import Model
from ..formats.storage import holds_floats
from ..lanes.lane import Lane
from ..lanes.lane_id import LaneId
from ..lanes.outcome import Failure, FailureKind, Outcome
from ..lanes.output_watch import Change
from ..ops.interpreter import Interpreter
from ..processes import spill
from ..results import MethodCheck
from .bytediff import blocks, distance, identical, nans_apart
from .lane_pairs import Pair, Relation
from .naming import may_be_one_failure
from .tolerance import Tolerance

_MOST_KEPT, _LEAST_KEPT, _KEPT_BYTES = 128, 4, 2**25
_ERRORS_OF_A_KIND, _KEPT_ERRORS = 8, 24


@dataclass(frozen=True, eq=False)
class Trial:
    """One case, or for a stateful model one sequence from a reset, with each lane's outcomes."""

    cases: tuple[Case, ...]
    outcomes: Mapping[LaneId, Sequence[Outcome]]
    before: tuple[Case, ...] = ()  # the trial that ran just before it
    earlier: int = 0  # how many trials ran before it

    @property
    def aim(self) -> Aim | None:
        return next((case.aim for case in self.cases if case.aim), None)

    def outputs(self, lane: LaneId) -> list[tuple[Array, ...]]:
        """Returns those of each case up to the first that failed."""
        found = []
        for outcome in self.outcomes.get(lane, ()):
            if outcome.failure:
                break
            found.append(outcome.outputs)
        return found

    def failure(self, lane: LaneId) -> tuple[tuple[Case, ...], Failure]:
        """Returns the lane's first death or error, which it must have, and the cases up to that."""
        return next(
            (self.cases[: place + 1], outcome.failure)
            for place, outcome in enumerate(self.outcomes[lane])
            if outcome.failure and (outcome.failure.is_death or outcome.failure.kind is FailureKind.ERROR)
        )

    @property
    def output_bytes(self) -> int:
        outcomes = (outcome for outcomes in self.outcomes.values() for outcome in outcomes)
        return sum(value.nbytes for outcome in outcomes for value in outcome.outputs)

    @cached_property
    def room(self) -> int:
        """How many trials of its size may be kept."""
        size = self.output_bytes + sum(x.nbytes for case in self.cases + self.before for x in case.inputs)
        return max(_LEAST_KEPT, min(_MOST_KEPT, _KEPT_BYTES // max(size, 1)))

    def non_finite_elements(self, lane: LaneId) -> int:
        spill.release()
        return sum(
            block.size - int(np.count_nonzero(np.isfinite(block)))
            for case, outputs in zip(self.cases, self.outputs(lane), strict=False)
            for value in outputs
            if not case.extreme and holds_floats(value)
            for (block,) in blocks(value)
        )


@dataclass(frozen=True, eq=False)
class LaneRecord:
    """What one lane did."""

    lane: Lane
    model: Model
    tolerance: Tolerance = Tolerance()  # noqa: RUF009
    pending: str = "had run its cases"  # completes "before the lane ...". Empty once all its work is done.
    refusal: Failure | None = None
    death: Failure | None = None
    failed: tuple[Trial, ...] = ()  # the one that it died on, or a few with errors
    error: str = ""  # the first
    runs: int = 0
    refused_cases: int = 0
    declared_runs: int = 0  # on cases whose inputs have the declared shapes
    fails_declared: bool = False  # on such a case
    # Each entry's inputs, as it ran them.
    shapes: frozenset[tuple[int, tuple[tuple[int, ...], ...]]] = frozenset()
    changed_input: Trial | None = None  # the first in which it wrote to an input
    changed_output: tuple[Trial, Change] | None = None  # the first in which an output was seen to change
    changed_model: bool = False
    rerun: tuple[Trial, Trial] | None = None  # a trial, and a later run of it that gave other bytes
    method_checks: tuple[tuple[MethodCheck, tuple[Case, ...]], ...] = ()  # each with the calls that failed
    reported_precision: str = ""
    notes: tuple[str, ...] = ()
    seconds: float = 0.0
    slowest: float = 0.0
    load_seconds: float | None = None
    memory: int = 0
    concurrent_runs: int = 0

    @property
    def name(self) -> LaneId:
        return self.lane.name

    @property
    def is_running(self) -> bool:
        return self.death is None and self.refusal is None

    @property
    def failed_to_load(self) -> bool:
        """Whether a runtime refused the model with an error, which may be a fault."""
        refusal = self.refusal
        return bool(refusal and refusal.at_load and not refusal.is_deliberate and self.name.is_runtime)

    @property
    def is_intact(self) -> bool:
        """Whether its outputs mean anything. After a death or a changed model they may come of the damage."""
        return self.death is None and not self.changed_model

    @property
    def is_repeatable(self) -> bool:
        return self.is_intact and self.rerun is None

    def after(self, trial: Trial, is_undefined: bool = False) -> LaneRecord:
        """Returns the record with one more trial. A clean error on an undefined trial is no fault."""
        record = self
        for case, outcome in zip(trial.cases, trial.outcomes[self.name], strict=False):
            is_declared = not is_resized(self.model.graph, case)
            if outcome.failure is None:
                record = replace(
                    record,
                    runs=record.runs + 1,
                    declared_runs=record.declared_runs + is_declared,
                    shapes=record.shapes | {(case.subgraph, tuple(value.shape for value in case.inputs))},
                    seconds=record.seconds + outcome.seconds,
                    slowest=max(record.slowest, outcome.seconds),
                    changed_input=record.changed_input or (trial if outcome.changed_inputs else None),
                ).noting(trial, outcome.changed_output)
            elif outcome.failure.kind is not FailureKind.NOT_RUN and record.death is None:
                record = record._failing(trial, outcome.failure, is_undefined)
                record = replace(record, fails_declared=record.fails_declared or is_declared)
        return record

    def noting(self, trial: Trial, change: Change | None) -> LaneRecord:
        return replace(self, changed_output=(trial, change)) if change and not self.changed_output else self

    def _failing(self, trial: Trial, failure: Failure, is_undefined: bool) -> LaneRecord:
        if failure.is_death:
            return replace(self, death=failure, failed=(trial,))
        record = replace(self, error=self.error or failure.message)
        if failure.kind is FailureKind.REFUSED:
            return replace(record, refused_cases=self.refused_cases + 1)
        if is_undefined or trial in self.failed or len(self.failed) >= _KEPT_ERRORS:
            return record
        kept = (item.failure(self.name)[1] for item in self.failed)
        alike = sum(may_be_one_failure(failure, item, self.model.graph, is_same_model=True) for item in kept)
        has_room = alike < _ERRORS_OF_A_KIND
        return replace(record, failed=(*self.failed, trial)) if has_room else record


@dataclass(frozen=True, eq=False)
class PairRecord:
    """How the outputs of two lanes compared."""

    pair: Pair
    compared: tuple[int, ...] = (0,) * len(Origin)  # cases, in the order of `Origin`
    differing: int = 0
    non_finite: int = 0  # elements of the baseline's outputs
    shown: tuple[float, Trial, int] | None = None  # the case that is furthest apart, with its `distance`
    ranked: tuple[tuple[float, Trial], ...] = ()  # differing trials, furthest apart first
    unlike: Trial | None = None  # the first in which the lanes disagree on a result that is not finite
    nan_case: str = ""  # the label of the first case in which one lane gives NaN and the other a number

    @property
    def needs_judge(self) -> bool:
        """Whether the pair can pass only once its lanes' values are held to their bounds."""
        if self.pair.relation in (Relation.KERNELS, Relation.MODELS):
            return bool(self.differing)
        return self.pair.relation is not Relation.PATHS

    @property
    def furthest(self) -> list[Trial]:
        return [trial for _, trial in self.ranked]

    def after(self, trial: Trial) -> PairRecord:
        """Returns the record with one more trial. Between import paths, the first difference is shown."""
        pair = self.pair
        sides = trial.outputs(pair.baseline), trial.outputs(pair.candidate)
        if pair.baseline == pair.candidate or not all(sides):
            return self
        compared, gaps, nan_case = list(self.compared), [], self.nan_case
        for place, (case, baseline, candidate) in enumerate(zip(trial.cases, *sides, strict=False)):
            compared[list(Origin).index(case.origin)] += 1
            if not identical(baseline, candidate):
                gap = 0.0 if pair.relation is Relation.PATHS else distance(baseline, candidate, case.extreme)
                gaps.append((gap, trial, place))
                nan_case = nan_case or (case.label if nans_apart(baseline, candidate) else "")
        count = trial.non_finite_elements(pair.baseline) if pair.relation is Relation.BACKENDS else 0
        record = replace(self, compared=tuple(compared), non_finite=self.non_finite + count)
        if not gaps:
            return record
        is_unlike = nan_case != self.nan_case or 0 < count != trial.non_finite_elements(pair.candidate)
        ranked = sorted([*self.ranked, (max(gap for gap, *_ in gaps), trial)], key=lambda item: -item[0])
        return replace(
            record,
            differing=self.differing + len(gaps),
            shown=max(filter(None, (self.shown, *gaps)), key=lambda item: item[0]),
            ranked=() if pair.relation is Relation.PATHS else tuple(ranked[: trial.room]),
            unlike=self.unlike or (trial if is_unlike else None),
            nan_case=nan_case,
        )


@dataclass(frozen=True, eq=False)
class Observations:
    model: Model  # the one under test. A lane of `--against` has another.
    lanes: Mapping[LaneId, LaneRecord]
    pairs: Sequence[PairRecord]
    absent: Mapping[LaneId, str]  # lanes that were asked for and do not exist, with the reason
    samples: Sequence[Case] = ()  # the user's, whether or not they ran
    stored: Sequence[Trial] = ()  # of recorded and remembered cases
    first: Sequence[Trial] = ()  # of generated ones
    example: tuple[Case, ...] = ()  # cases that exist even if none ran
    generated: int = 0  # how many generated cases ran
    is_costly: bool = False
    unvaried: Sequence[tuple[int, int]] = ()  # entries whose outputs never changed, and how often they ran
    is_cut_short: bool = False  # more cases were wanted than there was time for
    recording_tolerance: Tolerance = Tolerance()  # noqa: RUF009

    @property
    def first_trial(self) -> Trial:
        return next(iter([*self.stored, *self.first]), Trial(self.example, {}))

    @property
    def added_lanes(self) -> set[LaneId]:
        """The reference's lane, if it runs only because a backend is alone."""
        return {item.pair.baseline for item in self.pairs if item.pair.is_implied}

    @cached_property
    def stand_in(self) -> LaneRecord | None:
        """A lane of the other model, if the reference can run that and not a delegated form of it."""
        others = (item for item in self.lanes.values() if item.model is not self.model and item.is_running)
        return next((at for at in others if at.runs and stands_in(at.model.graph, self.model.graph)), None)

    def related(self, relation: Relation) -> list[PairRecord]:
        return [item for item in self.pairs if item.pair.relation is relation]

    def records(self, pair: Pair) -> Iterable[LaneRecord]:
        return (self.lanes[name] for name in pair.lanes if name in self.lanes)

    def identical_paths(self, name: LaneId) -> tuple[LaneId, ...]:
        """Returns a lane, and the import paths that have agreed with it in every byte."""
        same = (
            item.pair.candidate
            for item in self.pairs
            if item.pair.relation in (Relation.PATHS, Relation.KERNELS)
            if item.pair.baseline == name and any(item.compared) and not item.differing
        )
        return name, *(lane for other in same for lane in self.identical_paths(other))


def stands_in(source: Graph, graph: Graph) -> bool:
    """Whether the reference sees into the source but not into the model, as when that is delegated."""
    return bool(Interpreter(graph).missing()) and not Interpreter(source).missing()


def is_resized(graph: Graph, case: Case) -> bool:
    tensors = graph.subgraphs[case.subgraph].input_tensors
    return any(value.shape != tensor.shape for value, tensor in zip(case.inputs, tensors, strict=False))
