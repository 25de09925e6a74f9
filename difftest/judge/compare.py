"""Runs every case on every lane, and compares the bytes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace

from ..cases.case import Case, Origin
from ..cases.dry_run import is_costly
from ..cases.schedule import Schedule
from ..formats.graph import Array
from ..lanes import spill
from ..lanes.discovery import EXPECTED, REFERENCE
from ..lanes.outcome import NOT_RUN, Failure, FailureKind, Outcome
from ..lanes.pool import Pool
from .bytediff import identical
from .check import Check
from .lane_pairs import LanePairs, Relation
from .tallies import LaneTally, PairTally, room_for
from .trial import Trial

_BATCH_SECONDS = 0.25
_BATCH_BYTES = 2**22
_BATCH_SEQUENCES = 128
FIRST_CASES = 4  # generated ones that are always kept for the judge

Batch = list[tuple[Case, ...]]
Running = Future[list[Outcome]]


class Comparer:
    def __init__(
        self, lanes: LanePairs, schedule: Schedule, pool: Pool, checks: Sequence[type[Check]]
    ) -> None:
        self.model = lanes.model
        self.schedule = schedule
        self.checks = checks
        self._watchers = [check for check in checks if "watch" in vars(check)]
        self.tallies = {
            name: LaneTally(lane.open(lanes.model_of(lane))) for name, lane in lanes.lanes.items()
        }
        self.pairs: list[PairTally] = []
        self.stored: list[Trial] = []  # of recorded and remembered cases
        self.first: list[Trial] = []  # of generated ones
        self.unvaried: dict[int, tuple[int, Sequence[Array] | None]] = {}  # by entry: runs, the one result
        self.lanes = lanes
        self.pool = pool
        self.last: Trial | None = None
        self.deadline = pool.deadline
        self.is_costly = any(map(is_costly, {tally.loaded.model.graph for tally in self.tallies.values()}))
        self.generated = 0  # cases so far
        self.is_late = False  # whether generating them was stopped for lack of time
        self._reference_cases = math.inf  # how many generated cases the reference lanes run
        self._batch_size = 1
        self._output_bytes = 0  # of one lane in one sequence, lately
        self._keeps_many = False

    @property
    def refusing(self) -> set[str]:
        return {name for name, tally in self.tallies.items() if tally.refusal}

    def run(self, until: float, least: int, spares_reference: bool, advance: Callable[[int], None]) -> None:
        """Generated cases beyond the `least` are to end by `until`, in seconds of the whole check.

        With `spares_reference`, the reference lanes run only the first cases of a costly model.
        """
        batches, batch = (
            self._batches(self.schedule),
            Batch(),
        )  # lazily, since a check may change the schedule
        with self.deadline.keeping_results():
            for check in self.checks:
                check.before_cases(self)
            # The slow loads first, so that no core waits for the last one.
            loads = self.pool.start(_load, sorted(self.tallies.values(), key=lambda item: item.is_reference))
            batch = next(batches, [])
            self.pool.wait(loads)
            for load in loads:
                load.result()
        self.pool.wait()
        others = (tally for tally in self.tallies.values() if not tally.is_reference)
        if spares_reference and self.is_costly and any(tally.is_running for tally in others):
            self._reference_cases = max(FIRST_CASES, len(self.model.graph.entries))
        self._pair_up()
        for tally in self.tallies.values():
            if tally.death and batch:  # while loading; its reproducer still needs a case
                tally.failed = [Trial(batch[0], {tally.name: [Outcome(failure=tally.death)]})]
        with self.deadline.keeping_results():
            self._run_batches(batch, batches, until, least, advance)
        self.pool.wait()
        for tally in self.tallies.values():
            if tally.is_running and tally.refused_cases and not tally.runs and not tally.failed:
                tally.refusal = Failure(FailureKind.REFUSED, tally.error)
        running = [tally for tally in self.tallies.values() if tally.is_running]
        for tally in running:
            with tally.in_time("had run its cases"):
                self.deadline.check()
        with self.deadline.keeping_results():
            self.deadline.report("running cases again")
            self.pool.map(self._probe, running if self.last else ())
        self.pool.wait()

    def _run_batches(
        self, batch: Batch, batches: Iterator[Batch], until: float, least: int, advance: Callable[[int], None]
    ) -> None:
        def next_batch(ahead: float) -> Batch:
            """Returns nothing if the cases would end too late, `ahead` seconds from now."""
            with self.deadline.keeping_results():
                self.deadline.check()
                self.is_late = self.generated >= least and self.deadline.elapsed + ahead > until
                if not self.is_late:
                    return next(batches, [])
            return []

        each = 0.0  # seconds of one sequence
        futures, started = self._start(batch, {}), time.monotonic()
        while futures:
            count = sum(case.origin is Origin.GENERATED for sequence in batch for case in sequence)
            self.generated += count
            # Queued now, so that a lane waits neither for the others nor for us, unless it may yet refuse.
            upcoming = next_batch(each * (len(batch) + self._batch_size)) if self.last else []
            queued = self._start(upcoming, futures)
            with self.deadline.keeping_results():
                self.pool.wait(futures.values())
            outcomes = {name: future.result() for name, future in futures.items()}
            if self.last is None and self._drop_late_refusers(outcomes):
                self._pair_up()
            self._record(batch, outcomes)
            advance(count)
            each, started = (time.monotonic() - started) / len(batch), time.monotonic()
            self._batch_size = max(1, min(_BATCH_SEQUENCES, 8 * len(batch), int(_BATCH_SECONDS / each)))
            batch = upcoming or next_batch(each / 2)
            futures = queued if upcoming else self._start(batch, {})

    def _start(self, batch: Batch, earlier: Mapping[str, Running]) -> dict[str, Running]:
        cases = [case for sequence in batch for case in sequence]
        few = sum(
            len(sequence)
            for sequence in batch
            if sequence[0].origin is not Origin.GENERATED or sequence[0].number < self._reference_cases
        )
        counts = {tally: few if tally.is_reference else len(cases) for tally in self.tallies.values()}
        running = [tally for tally, count in counts.items() if tally.is_running and count]
        futures = self.pool.start(
            lambda tally: _run(cases, counts[tally], tally, earlier.get(tally.name)), running
        )
        return {tally.name: future for tally, future in zip(running, futures, strict=True)}

    def close(self) -> None:
        for tally in self.tallies.values():
            tally.loaded.close()

    def _pair_up(self) -> None:
        has_recorded = any(case.expected is not None for case in self.schedule.stored)
        self.pairs = [PairTally(pair) for pair in self.lanes.pairs(self.refusing, has_recorded)]
        across = [tally.pair for tally in self.pairs if tally.pair.relation is Relation.BACKENDS]
        # Without the reference's outputs, no difference points at the cases worth judging.
        guided = self._reference_cases == math.inf and any(
            pair.baseline.startswith(f"{REFERENCE}:") and pair.baseline not in self.refusing
            for pair in across
        )
        is_exact = any(tally.pair.relation is Relation.EXACT for tally in self.pairs)
        self._keeps_many = is_exact or (bool(across) and not guided)

    def _batches(self, sequences: Iterable[tuple[Case, ...]]) -> Iterator[Batch]:
        batch: Batch = []
        size = 0
        for sequence in sequences:
            inputs = sum(value.nbytes for case in sequence for value in case.inputs)
            if inputs >= spill.LARGE_BYTES:
                sequence = tuple(map(self._spilled, sequence))
            batch.append(sequence)
            size += inputs + self._output_bytes
            if len(batch) >= self._batch_size or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _spilled(self, case: Case) -> Case:
        if case.origin is not Origin.GENERATED or not any(value.size for value in case.inputs):
            return case
        return replace(case, inputs=spill.spilled(case.inputs, self.pool.scratch))

    def _drop_late_refusers(self, outcomes: dict[str, list[Outcome]]) -> bool:
        """A runtime that refuses at the first run has refused the model, if that has one entry."""
        dropped = False
        for name, results in outcomes.items():
            tally, failure = self.tallies[name], results[0].failure
            backend = tally.loaded.lane.backend
            if backend.is_script or backend.static_shapes:  # these refuse single cases
                continue
            if failure and failure.kind is FailureKind.REFUSED and len(tally.loaded.model.graph.entries) == 1:
                tally.refusal, dropped = failure, True
        return dropped

    def _record(self, batch: Batch, outcomes: dict[str, list[Outcome]]) -> None:
        start = 0
        for cases in batch:
            own = {name: results[start : start + len(cases)] for name, results in outcomes.items()}
            start += len(cases)
            if cases[0].expected is not None:
                own[EXPECTED] = [Outcome(case.expected) if case.expected else NOT_RUN for case in cases]
            last = self.last
            self.last = trial = Trial(cases, own, last.cases if last else (), last.earlier + 1 if last else 0)
            undefined = any(
                name.startswith(f"{REFERENCE}:")
                and results[0].failure
                and results[0].failure.kind is FailureKind.ERROR
                for name, results in own.items()
            )
            for name in outcomes:
                self.tallies[name].add(trial, undefined)
                for check in self._watchers:
                    if violation := check.watch(trial, name):
                        self.tallies[name].suspected.setdefault(check.name, (violation, trial))
            for pair in self.pairs:
                pair.add(trial)
            self._keep(trial)
            self._note_variation(trial)
        self._output_bytes = trial.output_bytes // len(outcomes)

    def _keep(self, trial: Trial) -> None:
        if trial.cases[0].origin is not Origin.GENERATED:
            self.stored.append(trial)
        elif len(self.first) < (room_for(trial) if self._keeps_many else FIRST_CASES):
            self.first.append(trial)

    def _note_variation(self, trial: Trial) -> None:
        if all(
            case.subgraph in self.unvaried and self.unvaried[case.subgraph][1] is None for case in trial.cases
        ):
            return
        outputs = next(filter(None, map(trial.outputs, self.tallies)), [])
        for case, values in zip(trial.cases, outputs, strict=False):
            runs, only = self.unvaried.get(case.subgraph, (0, values))
            self.unvaried[case.subgraph] = (
                runs + 1,
                only if only is not None and identical(only, values) else None,
            )

    def _probe(self, tally: LaneTally) -> None:
        assert self.last is not None
        with tally.in_time("had run its cases again"):
            for check in self.checks:
                if tally.is_running and (seen := check.probe(self, tally)):
                    tally.suspected.setdefault(check.name, seen)
        tally.unload(self.last)


def _load(tally: LaneTally) -> None:
    failure = tally.loaded.load()
    tally.memory = tally.loaded.lane.memory()
    if failure is None:
        tally.load_seconds = tally.loaded.load_seconds
    elif failure.is_death:
        tally.death = failure
    else:
        tally.refusal = failure


def _run(cases: Sequence[Case], count: int, tally: LaneTally, earlier: Running | None) -> list[Outcome]:
    """Runs the first `count` cases."""
    failures = (outcome.failure for outcome in earlier.result() if outcome.failure) if earlier else ()
    outcomes = []
    if not any(failure.is_death or failure.kind is FailureKind.NOT_RUN for failure in failures):
        with tally.in_time("had run its cases"):
            outcomes = tally.loaded.run(cases[:count])
            tally.memory = max(tally.memory, tally.loaded.lane.memory())
    return outcomes + [NOT_RUN] * (len(cases) - len(outcomes))
