"""The first stage: runs every case on every lane, and compares the bytes."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ..cases.case import Aim, Case, Origin
from ..cases.dry_run import is_costly
from ..cases.schedule import Schedule
from ..deadline import OutOfTime
from ..formats.graph import Array
from ..lanes.lane_id import RECORDING, LaneId
from ..lanes.outcome import NOT_RUN, Failure, FailureKind, Outcome
from ..lanes.pool import Pool
from ..ops.unwritten import blanked
from ..options import Options
from ..processes import spill, wire
from ..results import CheckStatus, MethodCheck
from .bytediff import identical
from .checks.methods import Isolation, method_plans, run_method_checks, shares_state
from .lane_pairs import LanePairs, Relation
from .observations import LaneRecord, Observations, PairRecord, Trial
from .tolerance import Tolerance

_BATCH_SECONDS, _BATCH_BYTES, _BATCH_SEQUENCES = 0.25, 2**22, 128
_SHARED_BYTES = 2**18  # from this size on, lanes with equal outputs share one copy of them
_REPEATS = 8  # runs of a case that show that a lane with threads repeats its bytes
FIRST_CASES = 4  # generated ones that are always kept for the judge

_SPARED = Outcome(failure=Failure(FailureKind.NOT_RUN, "the reference runs only some cases of a large model"))

Batch = list[tuple[Case, ...]]
Running = Future[tuple[list[Outcome], int]]  # a lane's outcomes, and its memory afterwards


@dataclass(frozen=True)
class Pace:
    """Generated cases beyond the `least` are to end by `until`, in seconds of the whole check."""

    until: float = math.inf
    least: int = FIRST_CASES
    advance: Callable[[int], None] = lambda cases: None  # is told of each batch


def observe(lanes: LanePairs, schedule: Schedule, pool: Pool, options: Options, pace: Pace) -> Observations:
    """If time runs out, the records of the unfinished lanes say what is pending."""
    observer = _Observer(lanes, schedule, pool, options)
    with pool.deadline.keeping_results():
        observer.run(pace)
    pool.wait()
    return observer.close()


class _Observer:
    def __init__(self, lanes: LanePairs, schedule: Schedule, pool: Pool, options: Options) -> None:
        self._lanes, self._schedule, self._pool, self._options = lanes, schedule, pool, options
        self._loaded = {name: lane.open(lanes.model_of(lane)) for name, lane in lanes.lanes.items()}
        self._records = {name: LaneRecord(item.lane, item.model) for name, item in self._loaded.items()}
        self._is_costly = any(map(is_costly, {loaded.model.graph for loaded in self._loaded.values()}))
        self._reference_cases = math.inf  # how many generated cases the reference lanes run
        self._stored: list[Trial] = []
        self._store = spill.Store()
        self._first: list[Trial] = []
        self._last: Trial | None = None
        self._only: dict[int, tuple[int, Sequence[Array] | None]] = {}  # by entry: runs, and its one result
        self._generated, self._batch_size, self._output_bytes = 0, 1, 0
        self._is_cut_short = False
        self._pairs: list[PairRecord] = []
        self._pair_up()

    def run(self, pace: Pace) -> None:
        self._check_methods()
        # The slow loads go first, so that no core waits for the last one.
        loads = self._pool.start(self._load, sorted(self._records, key=lambda name: name.is_reference))
        batches = self._batches()
        batch = next(batches, [])
        self._pool.wait(loads)
        for load in loads:
            load.result()
        may_spare = self._options.cases is None or self._lanes.guide
        if may_spare and self._is_costly and not all(name.is_reference for name in self._running()):
            self._reference_cases = max(FIRST_CASES, len(self._lanes.model.graph.entries))
        self._pair_up()
        for name, record in self._records.items():
            if record.death and batch:  # it died while loading, and its reproducer still needs a case
                self._update(name, failed=(Trial(batch[0], {name: [Outcome(failure=record.death)]}),))
        self._run_batches(batch, batches, pace)
        for name, record in self._records.items():
            if record.is_running and record.refused_cases and not record.runs and not record.failed:
                self._update(name, refusal=Failure(FailureKind.REFUSED, record.error))
        self._pool.deadline.check()
        self._pool.deadline.report("running cases again")
        self._pool.map(self._run_again, self._running())
        self._pairs = list(map(self._held_to_bytes, self._pairs))

    def close(self) -> Observations:
        for name, loaded in self._loaded.items():
            with self._pool.deadline.keeping_results():
                loaded.close()
            tolerance = Tolerance.of(self._options, name.backend, loaded.precision)
            self._update(name, tolerance=tolerance, reported_precision=loaded.precision, notes=loaded.notes)
        has_trials = self._stored or self._first
        return Observations(
            self._lanes.model,
            dict(self._records),
            tuple(self._pairs),
            dict(self._lanes.absent),
            tuple(case for case in self._schedule.stored if case.origin is Origin.RECORDED),
            tuple(self._stored),
            tuple(self._first),
            () if has_trials else tuple(self._pool.deadline.best([], map(self._schedule.samples, [1]))),
            self._generated,
            self._is_costly,
            tuple((entry, runs) for entry, (runs, only) in self._only.items() if only is not None),
            self._is_cut_short,
            Tolerance.of(self._options, RECORDING),
        )

    def _update(self, name: LaneId, **changes: object) -> None:
        self._records[name] = replace(self._records[name], **changes)  # type: ignore[arg-type]

    def _running(self) -> list[LaneId]:
        return [name for name, record in self._records.items() if record.is_running]

    def _check_methods(self) -> None:
        graph = self._lanes.model.graph
        if not (plans := method_plans(graph, self._schedule.samples)):
            return

        def check(name: LaneId) -> None:
            results = [(MethodCheck(at.name, CheckStatus.NOT_RUN, "no time was left"), ()) for at in plans]
            self._update(name, method_checks=tuple(results), pending="had its method checks")
            for place, result in enumerate(run_method_checks(self._records[name], plans)):
                done = self._records[name].method_checks
                self._update(name, method_checks=(*done[:place], result, *done[place + 1 :]))
            self._update(name, pending=LaneRecord.pending)

        lanes = (lane for group in self._lanes.groups.values() for lane in group)
        self._pool.map(check, [lane.name for lane in lanes if not lane.base])
        results = (item for record in self._records.values() for item in record.method_checks)
        if shares_state(graph) or any(item.name == Isolation.name and calls for item, calls in results):
            # A sequence that mixes methods would only show that again, at some innocent operator.
            self._schedule.mixes_signatures = False

    def _load(self, name: LaneId) -> None:
        loaded = self._loaded[name]
        failure = loaded.load()
        self._update(name, memory=loaded.lane.memory())
        if failure is None:
            self._update(name, load_seconds=loaded.load_seconds, concurrent_runs=loaded.concurrent_runs)
        else:
            self._update(name, **{"death" if failure.is_death else "refusal": failure})

    def _pair_up(self) -> None:
        refusing = {name for name, record in self._records.items() if record.refusal}
        has_recorded = any(case.expected is not None for case in self._schedule.stored)
        pairs = self._lanes.pairs(refusing, has_recorded)
        self._pairs = list(map(PairRecord, pairs))
        across = [pair.baseline for pair in pairs if pair.relation is Relation.BACKENDS]
        # Without the reference's outputs, no difference points at the cases worth judging.
        is_guided = self._reference_cases == math.inf
        is_guided &= any(name.is_reference and name not in refusing for name in across)
        is_exact = any(pair.relation is Relation.EXACT for pair in pairs)
        self._keeps_many = is_exact or (bool(across) and not is_guided)

    def _batches(self) -> Iterator[Batch]:
        batch, size = Batch(), 0
        for sequence in self._schedule:
            inputs = sum(value.nbytes for case in sequence for value in case.inputs)
            batch.append(tuple(map(self._spilled, sequence)) if inputs >= wire.LARGE_BYTES else sequence)
            size += inputs + self._output_bytes
            if len(batch) >= self._batch_size or size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _spilled(self, case: Case) -> Case:
        if case.origin is not Origin.GENERATED or not any(value.size for value in case.inputs):
            return case
        return replace(case, inputs=spill.spilled(case.inputs, self._pool.scratch))

    def _run_batches(self, batch: Batch, batches: Iterator[Batch], pace: Pace) -> None:
        deadline = self._pool.deadline

        def next_batch(ahead: float) -> Batch:
            """Returns nothing if the cases would end too late, `ahead` seconds from now."""
            with deadline.keeping_results():
                deadline.check()
                if self._generated < pace.least or deadline.elapsed + ahead <= pace.until:
                    return next(batches, [])
            self._is_cut_short = True
            return []

        each = 0.0  # seconds of one sequence
        futures, started = self._start(batch, {}), time.monotonic()
        while futures:
            count = sum(case.origin is Origin.GENERATED for sequence in batch for case in sequence)
            self._generated += count
            # It is queued now, so that a lane waits neither for the others nor for us, unless it may refuse.
            upcoming = next_batch(each * (len(batch) + self._batch_size)) if self._last else []
            queued = self._start(upcoming, futures)
            with deadline.keeping_results():
                self._pool.wait(futures.values())
            self._record(batch, {name: self._outcomes(name, future) for name, future in futures.items()})
            pace.advance(count)
            each, started = (time.monotonic() - started) / len(batch), time.monotonic()
            self._batch_size = max(1, min(_BATCH_SEQUENCES, 8 * len(batch), int(_BATCH_SECONDS / each)))
            batch = upcoming or next_batch(each / 2)
            futures = queued if upcoming else self._start(batch, {})

    def _start(self, batch: Batch, earlier: Mapping[LaneId, Running]) -> dict[LaneId, Running]:
        cases = [case for sequence in batch for case in sequence]
        most = self._reference_cases
        few = [item for item in batch if item[0].origin is not Origin.GENERATED or item[0].number < most]
        # One run of the reference on a large case costs far less than judging that, and mostly settles it.
        large = [item for item in batch if item[0].aim is Aim.SIZE]
        references = [name for name in self._running() if name.is_reference]

        def cases_of(name: LaneId) -> list[Case]:
            if not name.is_reference or len(few) == len(batch):
                return cases
            own = few + large if name == references[0] else few
            return [case for sequence in batch if sequence in own for case in sequence]

        def run(name: LaneId) -> tuple[list[Outcome], int]:
            failures = [item.failure for item in earlier[name].result()[0]] if name in earlier else []
            if any(item and (item.is_death or item is NOT_RUN.failure) for item in failures):
                return [NOT_RUN], 0
            loaded, own = self._loaded[name], cases_of(name)
            outcomes = loaded.run(own)
            if own is not cases:
                by_case = dict(zip(own, outcomes, strict=False))
                outcomes = [by_case.get(case, _SPARED) for case in cases]
            return outcomes, loaded.lane.memory()

        names = [name for name in self._running() if cases_of(name)]
        return dict(zip(names, self._pool.start(run, names), strict=True))

    def _outcomes(self, name: LaneId, future: Running) -> list[Outcome]:
        outcomes, memory = ([NOT_RUN], 0) if isinstance(future.exception(), OutOfTime) else future.result()
        record, failure = self._records[name], outcomes[0].failure
        self._update(name, memory=max(record.memory, memory))
        # A runtime that refuses its first run has refused the model, if that has one entry.
        refuses_cases = record.lane.backend.is_script or record.lane.backend.static_shapes
        is_first = self._last is None and len(record.model.graph.entries) == 1
        if failure and failure.kind is FailureKind.REFUSED and is_first and not refuses_cases:
            self._update(name, refusal=failure)
            self._pair_up()
        return outcomes

    def _record(self, batch: Batch, outcomes: Mapping[LaneId, list[Outcome]]) -> None:
        start = 0
        for cases in batch:
            spill.release()
            own = {name: results[start : start + len(cases)] for name, results in outcomes.items()}
            start += len(cases)
            if cases[0].expected is not None:
                graph = self._lanes.model.graph
                own[RECORDING] = [
                    Outcome(blanked(graph, case.subgraph, case.expected)) if case.expected else NOT_RUN
                    for case in cases
                ]
            _share_equal_outputs(own.values())
            if cases[0].origin is not Origin.GENERATED:  # all of these trials are kept
                _spill_outputs(own.values(), self._store)
            last = self._last
            trial = Trial(cases, own, last.cases, last.earlier + 1) if last else Trial(cases, own)
            self._last = trial
            failures = (item.failure for name in own if name.is_reference for item in own[name][:1])
            is_undefined = any(failure and failure.kind is FailureKind.ERROR for failure in failures)
            self._records |= {name: self._records[name].after(trial, is_undefined) for name in outcomes}
            self._pairs = [record.after(trial) for record in self._pairs]
            self._keep(trial)
        self._output_bytes = trial.output_bytes // len(outcomes)

    def _keep(self, trial: Trial) -> None:
        """Keeps the first trials, with one of each entry, and notes whose outputs have never changed."""
        is_new_entry = trial.cases[0].subgraph not in self._only
        if trial.cases[0].origin is not Origin.GENERATED:
            self._stored.append(trial)
        elif (
            is_new_entry or trial.aim or len(self._first) < (trial.room if self._keeps_many else FIRST_CASES)
        ):
            self._first.append(trial)
        outputs = next(filter(None, map(trial.outputs, self._records)), [])
        for case, values in zip(trial.cases, outputs, strict=False):
            runs, only = self._only.get(case.subgraph, (0, values))
            is_same = only is not None and identical(only, values)
            self._only[case.subgraph] = runs + 1, only if is_same else None

    def _run_again(self, name: LaneId) -> None:
        """Runs the first cases again after all the others, and the last on a fresh load."""
        firsts, last = (self._stored + self._first)[:2], self._last
        if last and name != self._lanes.guide:
            self._update(name, pending="had run its cases again")
            self._update(name, changed_model=self._loaded[name].changed_model())
            if self._is_costly:  # the last is rerun below
                firsts = [trial for trial in firsts if trial is not last] or firsts
            if not (self._is_costly and name.is_reference):
                for trial, before in zip(firsts, [last, *firsts], strict=False):
                    self._rerun(name, trial, before.cases, last.earlier + 1)
                if last.earlier or not self._is_costly:  # an only case has had its run on a fresh load
                    self._unload(name, last)
                    self._rerun(name, last, last.before, last.earlier + 1)
            self._unload(name, last)
        self._update(name, pending="")

    def _held_to_bytes(self, record: PairRecord) -> PairRecord:
        """Two paths with the user's threads must agree in every byte too, if each repeats its own."""
        lanes = [self._records[name] for name in record.pair.lanes if name in self._records]
        settings = {(own.lane.kernels, own.lane.threads, own.lane.base) for own in lanes}
        if record.pair.relation is not Relation.KERNELS or len(settings) > 1:
            return record
        if record.shown:
            trial = record.shown[1]
            for own in lanes * _REPEATS:
                again = Trial(trial.cases, {own.name: self._loaded[own.name].run(trial.cases)})
                if own.rerun or not all(map(identical, trial.outputs(own.name), again.outputs(own.name))):
                    return record
        return replace(record, pair=replace(record.pair, relation=Relation.PATHS), ranked=())

    def _rerun(self, name: LaneId, trial: Trial, before: tuple[Case, ...], earlier: int) -> None:
        if (record := self._records[name]).is_running:
            again = Trial(trial.cases, {name: self._loaded[name].run(trial.cases)}, before, earlier)
            seen, now = trial.outputs(name), again.outputs(name)
            self._records[name] = record.after(again) if len(now) < len(seen) else record
            for outcome in again.outcomes[name]:
                self._records[name] = self._records[name].noting(again, outcome.changed_output)
            if record.rerun is None and not all(map(identical, seen, now)):
                self._update(name, rerun=(trial, again))

    def _unload(self, name: LaneId, last: Trial) -> None:
        """A death while the model is freed is held against the last trial."""
        if failure := self._loaded[name].close():
            outcomes = [NOT_RUN] * (len(last.cases) - 1) + [Outcome(failure=failure)]
            self._records[name] = self._records[name].after(replace(last, outcomes={name: outcomes}))
        self._records[name] = self._records[name].noting(last, self._loaded[name].changed_output)


def _share_equal_outputs(lanes: Iterable[list[Outcome]]) -> None:
    distinct: dict[int, list[tuple[Array, ...]]] = {}  # by the case's place
    for outcomes in lanes:
        for place, outcome in enumerate(outcomes):
            if outcome.outputs and outcome.outputs[0].nbytes > _SHARED_BYTES:
                known = distinct.setdefault(place, [])
                if same := next((item for item in known if identical(item, outcome.outputs)), None):
                    outcomes[place] = replace(outcome, outputs=same)
                else:
                    known.append(outcome.outputs)


def _spill_outputs(lanes: Iterable[list[Outcome]], store: spill.Store) -> None:
    """Outputs that lanes share stay shared."""
    places = [(outcomes, place, outcome) for outcomes in lanes for place, outcome in enumerate(outcomes)]
    distinct = {id(outcome.outputs): outcome.outputs for *_, outcome in places if outcome.outputs}
    kept = {key: store.keep(outputs) for key, outputs in distinct.items()}
    for outcomes, place, outcome in places:
        if outcome.outputs:
            outcomes[place] = replace(outcome, outputs=kept[id(outcome.outputs)])
