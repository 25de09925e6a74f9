"""A lane must not die, hang, run out of memory, or raise an error on a valid case."""

from __future__ import annotations

import contextlib
import faulthandler
import re
import resource
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from ...cases.case import Case, Origin
from ...errors import UnsupportedError
from ...formats.graph import IN_ANOTHER_FILE, Graph
from ...lanes.outcome import Failure, FailureKind
from ...lanes.pool import Pool
from ...results import Kind, Reason
from ..blame import fails_on_a_copy, on_any_model
from ..check import Blame, Check, Fault, Rank, Record, Ruling, Script, Tester
from ..error_propagation import is_valid
from ..naming import error_words, may_be_one_failure
from ..observations import LaneRecord, Observations, Trial, is_resized
from ..op_runner import OpRunner
from ..per_operator import OperatorWalk
from ..saved import Run, Saved
from ..violation import Violation
from .bounds import Bounds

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
    rank = Rank.FAILURE

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        """A clean error is a fault only on a case that is known to be valid."""
        slowest = max((at.slowest + (at.load_seconds or 0.0) for at in seen.lanes.values()), default=0.0)
        failing, validity = [item for item in seen.lanes.values() if item.failed], cache(is_valid)

        def fault(record: LaneRecord, trial: Trial) -> Fault:
            cases, failure = trial.failure(record.name)
            least = _LEAST_LOAD_PATIENCE if record.load_seconds is None else _LEAST_PATIENCE
            patience = min(record.lane.limits.seconds, max(least, 5 * slowest))
            timeout = patience if failure.kind is FailureKind.HANG else None
            found = cls.fault_of(record, violation_of(failure, cases), trial, timeout=timeout)
            return found.remarking(_about_shapes(record))

        yield from (fault(item, item.failed[0]) for item in failing if item.death and item.name.is_runtime)
        for record in (item for item in failing if not item.death):
            graph, reported, doubt = record.model.graph, list[Failure](), ""
            for trial in record.failed:
                cases, failure = trial.failure(record.name)
                if any(may_be_one_failure(failure, item, graph, is_same_model=True) for item in reported):
                    continue
                if trial is not record.failed[0]:  # the first is judged even without time
                    pool.deadline.check()
                valid = validity(graph, cases)
                if valid or (valid is None and _is_taken_as_valid(record, trial, len(cases) - 1)):
                    reported.append(failure)
                    yield fault(record, trial)
                elif valid is None:
                    doubt = doubt or _doubt(record, cases[-1], failure)
            yield Ruling(record.name, doubt)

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

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        kind = fault.violation.kind
        if kind in (Kind.HANG, Kind.MEMORY):  # tells what the user's model did, not the part with its limits
            failure = fault.trial.failure(self.lane.name)[1]
            yield (fault := fault.showing(replace(fault.violation, detail=failure.message, failure=failure)))
        if kind is Kind.ERROR and len(fault.example.part) > 1 and (earlier := self._misshapen_result(fault)):
            yield earlier
        # The first crash may come of memory that the operator damaged earlier. The second is in a new worker.
        elif all(fails_on_a_copy(fault) for _ in range(2 if kind is Kind.CRASH else 1)):
            yield on_any_model(fault)

    def _misshapen_result(self, error: Fault) -> Fault | None:
        """Returns the fault of an operator whose wrong shape or type makes a later one right to fail."""
        with contextlib.closing(OpRunner(error.example.model.graph, self.lane)) as runner:
            walk = OperatorWalk(runner, self.tolerance)
            with contextlib.suppress(UnsupportedError):
                walk.run(error.violation.cases)
        for example in (item.within(error.example.in_model) for item in walk.wrong.values()):
            if example.violation.kind is not Kind.WRONG_VALUE and example.part != error.example.part[-1:]:
                blame = Blame(Reason.ALONE, example.part[0], example.part[0])
                return Fault(Bounds(self.lane, self.tolerance), example, error.lanes, error.trial, blame)
        return None

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.ERROR:
            return f"raises an error on a valid case{at}: {violation.detail}"
        loading = " while loading" if violation.failure and violation.failure.at_load else ""
        return f"{violation.detail}{loading}{at}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        limits, failure = self.lane.limits, violation.failure
        words = error_words(failure, graph) if failure and violation.kind is not Kind.MEMORY else []
        seconds, memory = self.timeout or limits.seconds, int(limits.memory_bytes)
        return require_no_failure, {"seconds": seconds, "memory": memory, "words": words}


def violation_of(failure: Failure, cases: Sequence[Case]) -> Violation:
    return Violation(_KINDS[failure.kind], tuple(cases), failure.message, failure=failure)


def _is_taken_as_valid(record: LaneRecord, trial: Trial, place: int) -> bool:
    """Whether a case is valid by the user's word, or runs on another import path of the same runtime.

    That another runtime runs it shows nothing, since many do not check their indices.
    """
    ran = [name for name in trial.outcomes if len(trial.outputs(name)) > place]
    is_recorded = trial.cases[place].origin is Origin.RECORDED
    return any(is_recorded or name.backend == record.name.backend for name in ran)


def _doubt(record: LaneRecord, case: Case, failure: Failure) -> str:
    if any(tensor.opaque == IN_ANOTHER_FILE for tensor in record.model.graph.tensors()):
        return (
            f"{record.name} raised an error on {case.label}: {failure.message}; the model's weights are in"
            " another file, which no backend is given, so export it with its weights inside"
        )
    flags = "--shape or --data" if _about_shapes(record) else "--range or --data"
    return (
        f"{record.name} raised an error on {case.label}, and the reference cannot tell whether that is valid:"
        f" {failure.message}; give valid inputs with {flags}"
    )


def _about_shapes(record: LaneRecord) -> str:
    are_resized = (any(is_resized(record.model.graph, case) for case in item.cases) for item in record.failed)
    if record.fails_declared or not record.declared_runs or not all(are_resized):
        return ""
    advice = "set STATIC_SHAPES = True in the script" if record.lane.backend.is_script else "give --shape"
    return f"only resized cases fail: if it takes only the declared shapes, {advice}"


def require_no_failure(saved: Saved, seconds: float, memory: int, words: Sequence[str]) -> None:
    """An exception is the fault if it has half of the fault's `words`. Any other is a broken set-up."""
    runs = saved.runs()

    def repeated() -> Iterator[Run]:
        for _ in range(4):  # a failure that depends on stray memory may take more runs in this process
            faulthandler.dump_traceback_later(seconds, exit=True)
            yield from runs

    faulthandler.enable()
    with contextlib.suppress(ValueError, OSError):  # macOS rejects this limit
        resource.setrlimit(resource.RLIMIT_DATA, (memory, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    try:
        saved.last_outputs(repeated())
    except Exception as error:
        said = set(re.findall(r"\w+", f"{type(error).__name__} {error}"))
        if 2 * sum(word in said for word in words) < len(words) or (
            not words and isinstance(error, ImportError)
        ):
            raise
        sys.exit(traceback.format_exc())
