"""The third stage: makes a counterexample small, in its history, its operators and its inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ..cases.case import Case, Origin
from ..cases.dry_run import declared_work
from ..cases.shrinking import simplest_cases
from ..formats.layouts import without_memory_plan
from ..formats.model import Model
from ..lanes.outcome import Failure, FailureKind
from ..ops.cost import STEP_COST, work_of
from ..ops.planned import first_overlap
from ..results import Kind, Reason
from .baseline import is_shared
from .check import Fault
from .error_propagation import is_valid
from .naming import may_be_one_failure
from .observations import Observations
from .parts import smallest_part
from .violation import Violation

Fails = Callable[[Sequence[Case]], bool]
# Shrinks a generated case by its recipe, given the case's number, the test and the most calls to make.
RecipeShrinker = Callable[[int, Fails, int], Sequence[Case]]

LONGEST_HISTORY = 500  # runs before the failing one
# Each death costs a new worker, and each hang a timeout. A bias shows only over many cases.
_SHRINK_CALLS = {Kind.CRASH: 8, Kind.HANG: 0, Kind.MEMORY: 0, Kind.BIASED_ROUNDING: 0}
_DEFAULT_SHRINK_CALLS = 120
# Shrinking keeps a tenth of an error, within these limits, which are in multiples of the bound.
_CLEARLY_WRONG, _GROSSLY_WRONG = 4.0, 1000.0
# In rough seconds: all the tests of one shrinking, and what each takes besides the reference's runs.
_SHRINKING_WORK, _CALL_COST = 1.5, 0.005
_RUNS_IN_A_TEST, _LEAST_CALLS = 16, 6
# Simpler inputs may never end a loop, so shrinking waits only so many seconds, and so often.
_LEAST_PATIENCE, _MOST_HANGS = 3.0, 1
_LARGE_MODEL = 20  # operators; beyond this, shrinking waits until the graph is cut down


def shrink_calls(kind: Kind) -> int:
    """Returns how many tests shrinking may spend on a fault of this kind."""
    return _SHRINK_CALLS.get(kind, _DEFAULT_SHRINK_CALLS)


def reductions(fault: Fault, seen: Observations, by_recipe: RecipeShrinker) -> Iterator[Fault]:
    """Yields the fault with ever smaller counterexamples."""
    if fault.check.chooses_cases:
        return
    fault.check.lane.deadline.check()
    yield (fault := fault.check.narrowed(fault, seen))
    check, same = fault.check, _SameFault(fault)
    if fault.blame.reason in (Reason.CONTEXT, Reason.FIRST_DIFFERENCE):  # any other cut would move it
        return
    if (again := _reproduced(fault, same)) is None:
        yield replace(fault, reproduces=False)
        return
    yield (fault := fault.showing(again))
    graph, is_located = fault.example.model.graph, fault.blame.site is not None
    overlap = first_overlap(graph, again.cases) if check.sees_memory_plan and not is_located else None
    if overlap and check.passes(Model(without_memory_plan(graph)), again.cases):
        # A part would get a new memory plan, so the whole program is the reproducer.
        site = overlap.site
        yield fault.blaming(reason=Reason.MEMORY_PLAN, site=site, last=site, remarks=(overlap.description,))
        return
    calls = shrink_calls(again.kind) if check.shrinks else 0
    if check.cuts and (not is_located or len(fault.example.part) > 1):
        cases = again.cases
        is_generated = cases[-1].origin is Origin.GENERATED and not any(case.fresh for case in cases[1:])
        if calls and is_generated and not fault.example.origin and not _is_large(fault):
            few = min(calls, _affordable_calls(fault)) // 4
            fault = _simplified(fault, lambda fails: by_recipe(cases[-1].number, fails, few), seen)
        part = smallest_part(fault.example, lambda model, own, _: same(model, own))
        yield (fault := replace(fault, example=part))
    if calls := min(calls, _affordable_calls(fault)):
        graph, cases, worst = fault.example.model.graph, fault.violation.cases, _worst_place(fault.violation)
        yield _simplified(fault, lambda fails: simplest_cases(graph, cases, fails, calls, worst), seen)


def _affordable_calls(fault: Fault) -> int:
    """Counts work, not time, so that a seed gives the same reproducer on a slow machine."""
    graph, violation = fault.example.model.graph, fault.violation
    elements = sum(value.size for value in (*violation.cases[-1].inputs, *violation.actual))
    run = max(declared_work(graph), work_of(elements, 0)) + STEP_COST * sum(1 for _ in graph.operators())
    return max(int(_SHRINKING_WORK / (_CALL_COST + _RUNS_IN_A_TEST * run)), _LEAST_CALLS)


def _worst_place(violation: Violation) -> tuple[int, int] | None:
    """Returns the flat index of the element that is furthest out, and the size of its tensor."""
    if (evidence := violation.evidence) is None or evidence.output >= len(violation.actual):
        return None
    value = violation.actual[evidence.output]
    return int(np.ravel_multi_index(evidence.element, value.shape)) if value.ndim else 0, value.size


class _SameFault:
    """Tests as the fault's check does, but keeps reduction from drifting to another fault."""

    def __init__(self, fault: Fault) -> None:
        self._check, self._first, self._model = fault.check, fault.violation, fault.example.model
        self._baseline = fault.baseline
        self._was_valid = self._first.failure and is_valid(fault.example.model.graph, self._first.cases)

    def __call__(self, model: Model, cases: Sequence[Case]) -> Violation | None:
        return self.kept(model, self._check.violation(model, cases))

    def kept(self, model: Model, violation: Violation | None) -> Violation | None:
        if (
            violation is None
            or violation.kind is not self._first.kind
            or violation.tensor != self._first.tensor
        ):
            return None
        if self._baseline and is_shared(self._baseline, model, violation):
            return None
        old, new = self._first.failure, violation.failure
        if old is not None and new is not None:
            if not may_be_one_failure(old, new, self._model.graph, model is self._model):
                return None
            if self._was_valid and is_valid(model.graph, violation.cases) is False:
                return None
        return violation


def _is_large(fault: Fault) -> bool:
    return sum(1 for _ in fault.example.model.graph.operators()) > _LARGE_MODEL


def _reproduced(fault: Fault, same: _SameFault) -> Violation | None:
    """Tests on a fresh load, with as little of what ran before as it takes."""
    cases, before = fault.violation.cases, fault.trial.before
    if len(cases) > len(before) and cases[: len(before)] == before:
        cases = cases[len(before) :]
    attempts = [cases, cases * 2]
    if before and not fault.example.origin:
        attempts += [before + cases, before * min(fault.trial.earlier, LONGEST_HISTORY) + cases]
    histories = chain(dict.fromkeys(attempts), fault.check.longer_histories(fault))
    return next(filter(None, (same(fault.example.model, history) for history in histories)), None)


def _simplified(fault: Fault, search: Callable[[Fails], Sequence[Case]], seen: Observations) -> Fault:
    model, original, same = fault.example.model, fault.violation, _SameFault(fault)
    unshrunk = fault.unshrunk or original
    slowest = max((at.slowest + (at.load_seconds or 0.0) for at in seen.lanes.values()), default=0.0)
    patience = min(fault.check.lane.limits.seconds, max(_LEAST_PATIENCE, 10 * slowest))
    hangs = 0

    def fails(simpler: Sequence[Case]) -> bool:
        nonlocal hangs
        if hangs >= _MOST_HANGS:
            return False
        violation = test(simpler)
        failure = violation.failure if violation else test.obstacle
        hangs += isinstance(failure, Failure) and failure.kind is FailureKind.HANG
        return _is_as_clear(original, same.kept(model, violation))

    with replace(fault.check, timeout=fault.check.timeout or patience).on(model) as test:
        cases = search(fails)
    # The model stayed loaded meanwhile, and a reproducer starts from nothing.
    violation = None if tuple(cases) == original.cases else same(model, cases)
    if violation and _is_as_clear(original, violation):
        return replace(fault.showing(violation), unshrunk=unshrunk)
    return fault


def _is_as_clear(original: Violation, simpler: Violation | None) -> bool:
    """Whether simpler inputs still give an error that nobody would take for rounding."""
    least = min(original.severity, max(_CLEARLY_WRONG, min(original.severity / 10, _GROSSLY_WRONG)))
    if simpler is None or simpler.severity < least:
        return False
    if simpler.is_mended_by_zeros and not original.is_mended_by_zeros:
        return False
    inputs = [[value.shape for value in item.cases[-1].inputs] for item in (original, simpler)]
    outputs = [[value.shape for value in item.expected] for item in (original, simpler)]
    # Other output shapes would no longer be those that the cut model declares.
    return inputs[0] != inputs[1] or outputs[0] == outputs[1]
