"""A lane must not die, hang, run out of memory, or raise an error on a valid case."""

from __future__ import annotations

import faulthandler
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...cases.case import Case, Origin
from ...formats.graph import Graph
from ...lanes.lane import Lane
from ...lanes.outcome import Failure, FailureKind
from ...results import Kind, backend_of
from ..check import Check, Counterexample, Tester
from ..error_propagation import is_valid
from ..findings import remarked
from ..reduce import blaming_no_operator, copying_test
from ..saved import Run, Saved
from ..tallies import LaneTally, is_resized
from ..triage import Triage, by_backend
from ..trial import Trial
from ..violation import Violation
from .bounds import misshapen_result

# Seconds before a part counts as hung, unless five times the slowest lane's time is more.
_LEAST_PATIENCE, _LEAST_LOAD_PATIENCE = 2.0, 5.0
_KINDS = {
    FailureKind.ERROR: Kind.ERROR,
    FailureKind.CRASH: Kind.CRASH,
    FailureKind.HANG: Kind.HANG,
    FailureKind.MEMORY: Kind.MEMORY,
}


class Failures(Check):
    name = "failure"

    @classmethod
    def detect(cls, triage: Triage) -> None:
        tallies = triage.tallies.values()
        slowest = max((tally.slowest + (tally.load_seconds or 0.0) for tally in tallies), default=0.0)
        triage.unreliable |= {tally.name for tally in tallies if tally.death}
        failing = (tally for tally in tallies if tally.failed)
        for group in by_backend(failing, lambda tally: tally.death and tally.death.cause_key):
            first = group[0]
            least = _LEAST_LOAD_PATIENCE if first.load_seconds is None else _LEAST_PATIENCE
            patience = min(first.loaded.lane.limits.seconds, max(least, 5 * slowest))
            attempts = (_confirmed(triage, first, trial, patience) for trial in first.failed)
            if found := next(filter(None, attempts), None):
                triage.add(remarked(found, _about_shapes(first)), group)
            for tally in group:
                tally.doubt = "" if found else first.doubt

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        for place, outcome in enumerate(on.loaded.run(cases)):
            if outcome.failure is None or outcome.failure.kind is FailureKind.NOT_RUN:
                continue
            if outcome.failure.kind is FailureKind.REFUSED:
                on.obstacle = outcome.failure
                return None
            on.loaded.close()
            return violation_of(outcome.failure, cases[: place + 1])
        failure = on.loaded.close()
        return violation_of(failure, cases) if failure else None

    def concluded(self, found: Counterexample) -> Counterexample:
        fails, cases = copying_test(found)
        # The first death may come of memory that the operator spoiled earlier. The second is in a new worker.
        times = 2 if found.violation.kind is Kind.CRASH else 1
        return blaming_no_operator(found) if all(fails(cases) for _ in range(times)) else found

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.ERROR:
            return f"raises an error on a valid case{at}: {violation.detail}"
        loading = " while loading" if violation.failure and violation.failure.at_load else ""
        return f"{violation.detail}{loading}{at}"

    def is_same(self, first: Violation, second: Violation) -> bool:
        return bool(first.failure and second.failure and first.failure.cause_key == second.failure.cause_key)

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        limits = self.lane.limits
        return require_no_failure, {
            "seconds": self.timeout or limits.seconds,
            "memory": int(limits.memory_bytes),
        }


def violation_of(failure: Failure, cases: Sequence[Case]) -> Violation:
    return Violation(_KINDS[failure.kind], tuple(cases), failure.message, failure=failure)


def _confirmed(triage: Triage, tally: LaneTally, trial: Trial, patience: float) -> Counterexample | None:
    """Returns None for a clean error on a case that is not known to be valid."""
    lane, model = tally.loaded.lane, tally.loaded.model
    failures = enumerate(outcome.failure for outcome in trial.outcomes[tally.name])
    place, failure = next((at, item) for at, item in failures if item and item.kind in _KINDS)
    cases = trial.cases[: place + 1]
    if not failure.is_death:
        valid = None
        with triage.deadline.keeping_results():
            valid = is_valid(model.graph, cases)
        if not valid and not (valid is None and _is_vouched_for(triage, lane, trial, place)):
            with tally.in_time("had its error judged"):
                triage.deadline.check()
                if valid is None:
                    tally.doubt = tally.doubt or _doubt(tally, cases[-1], failure)
            return None
    timeout = patience if failure.kind is FailureKind.HANG else None
    check = Failures(lane, triage.tolerance(lane.name), timeout=timeout)
    found = triage.confirmed(check, violation_of(failure, cases), trial)
    with triage.deadline.keeping_results():
        if not failure.is_death and (earlier := misshapen_result(triage, found, cases)):
            return earlier
    # The finding tells what the user's model did, not the part with its shorter timeout.
    return replace(found, violation=replace(found.violation, detail=failure.message, failure=failure))


def _is_vouched_for(triage: Triage, lane: Lane, trial: Trial, place: int) -> bool:
    """Whether a case is valid by the user's word, or runs on another import path of the same runtime.

    That another runtime runs it shows nothing, since many do not check their indices.
    """
    ran = [name for name in trial.outcomes if len(trial.outputs(name)) > place]
    is_recorded = trial.cases[place].origin is Origin.RECORDED
    return any(is_recorded or backend_of(name) == lane.backend.name for name in ran)


def _doubt(tally: LaneTally, case: Case, failure: Failure) -> str:
    flags = "--shape or --data" if _about_shapes(tally) else "--range or --data"
    return (
        f"{tally.name} raised an error on {case.label}, and the reference cannot tell whether that is valid:"
        f" {failure.message}; give valid inputs with {flags}"
    )


def _about_shapes(tally: LaneTally) -> str:
    if tally.fails_declared or not tally.declared_runs:
        return ""
    graph, backend = tally.loaded.model.graph, tally.loaded.lane.backend
    if not all(any(is_resized(graph, case) for case in trial.cases) for trial in tally.failed):
        return ""
    advice = "set STATIC_SHAPES = True in the script" if backend.is_script else "give --shape"
    return f"only resized cases fail: if it takes only the declared shapes, {advice}"


def require_no_failure(saved: Saved, seconds: float, memory: int) -> None:
    def repeated() -> Iterator[Run]:
        for _ in range(4):  # a failure that depends on stray memory may take more runs in this process
            faulthandler.dump_traceback_later(seconds, exit=True)
            yield from saved.runs()

    faulthandler.enable()
    with suppress(ValueError, OSError):  # macOS rejects this limit
        resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    saved.last_outputs(repeated())
