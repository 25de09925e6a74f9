"""`--baseline`: sorts faults into new ones, those that the baseline shares, and those that are mended.

A fault is shared only if an experiment shows it on the baseline too, so an old defect hides no new one in
the same operator.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..cases.generation import cases_of_small
from ..formats.model import Model
from ..lanes.lane import Lane
from ..lanes.lane_id import LaneId
from ..results import Kind, Novelty
from .check import Check, Fault
from .naming import may_be_one_failure
from .observations import Observations
from .violation import Violation

_OTHER_CASES = 16
_WORSE = 4  # times the baseline's error


def sorted_by_baseline(faults: Sequence[Fault], seen: Observations) -> Iterator[list[Fault]]:
    """Yields the faults with ever more of them sorted. One that time leaves unsorted counts as new."""
    lanes = [record.lane for record in seen.lanes.values() if record.lane.backend.is_baseline]
    old = [item for item in faults if _is_of(item, baseline=True)]
    done = [replace(item, novelty=Novelty.BASELINE_ONLY) for item in old]
    new = [replace(item, novelty=Novelty.NEW) if lanes else item for item in faults if item not in old]
    yield [*new, *done]
    for place, fault in enumerate(new):
        if lanes and _is_of(fault, baseline=False) and (check := _on(fault.check, lanes, seen)):
            new[place] = _compared(fault, check, [item for item in old if _is_twin(item, fault)])
            yield [*new, *done]
    shared = [item for item in new if item.novelty is Novelty.SHARED]
    done = [item for item in done if not any(_is_twin(item, other) for other in shared)]
    others = [
        at.lane for at in seen.lanes.values() if at.name.is_runtime and at.lane not in lanes and at.runs
    ]
    for place, fault in enumerate(done):
        yield [*new, *done]
        if _is_mended(fault, others, seen):
            done[place] = replace(fault, novelty=Novelty.MENDED)
    yield [*new, *done]


def _is_of(fault: Fault, baseline: bool) -> bool:
    """Whether the fault is a runtime's, and involves only the baseline or not the baseline at all."""
    check = fault.check
    sides = [check.lane, *([check.other] if check.other and check.other.name.is_runtime else [])]
    is_runtimes = fault.lanes[0] == check.lane.name and check.lane.name.is_runtime
    return is_runtimes and all(at.backend.is_baseline == baseline for at in sides if not at.backend.is_golden)


def _is_twin(one: Fault, other: Fault) -> bool:
    facts = ((at.check.name, at.violation.kind, at.blame.site) for at in (one, other))
    return len(set(facts)) == 1


def _on(check: Check, lanes: Sequence[Lane], seen: Observations) -> Check | None:
    """Returns the same check of another backend, whose lanes these are."""

    def like(lane: Lane) -> Lane | None:
        return next((other for other in lanes if other.path == lane.path), None)

    if check.other and check.other.backend.name == check.lane.backend.name:
        lane, other = like(check.lane), like(check.other)
    else:
        lane, other = like(check.lane) or lanes[0], check.other
    if lane is None or (check.other and other is None):
        return None
    return replace(check, lane=lane, other=other, tolerance=seen.lanes[lane.name].tolerance)


def _compared(fault: Fault, baseline: Check, twins: Sequence[Fault]) -> Fault:
    model, ours = fault.example.model, fault.violation
    new = replace(fault, baseline=baseline)
    lanes: dict[LaneId, None] = dict.fromkeys([*fault.lanes, *(name for at in twins for name in at.lanes)])
    shared = replace(fault, novelty=Novelty.SHARED, lanes=tuple(lanes | {baseline.lane.name: None}))
    if not is_shared(baseline, model, ours):
        # A fault that needs the whole model, or chance, shows on neither side here.
        is_elusive = ours.kind is Kind.UNSTABLE or fault.check.violation(model, ours.cases) is None
        return replace(shared, baseline=None) if twins and is_elusive else new
    with fault.check.on(model) as test:
        for case in cases_of_small(model.graph, _OTHER_CASES) if ours.kind is Kind.WRONG_VALUE else ():
            if (other := test([case])) and not other.tensor and not is_shared(baseline, model, other):
                return new.showing(other)
    return shared


def is_shared(baseline: Check, model: Model, ours: Violation) -> bool:
    """Whether the baseline fails on these cases in the same way, and about as badly."""
    theirs = baseline.violation(model, ours.cases)
    if theirs is None or theirs.kind is not ours.kind:
        return False
    if ours.failure and theirs.failure:
        return may_be_one_failure(ours.failure, theirs.failure, model.graph)
    if ours.kind is not Kind.WRONG_VALUE or not _is_worse(ours, theirs):
        return True
    # Memory that was never written holds other values on every load.
    again = baseline.violation(model, ours.cases)
    return again is None or _is_worse(again, theirs) or _is_worse(theirs, again)


def _is_worse(ours: Violation, theirs: Violation) -> bool:
    """Whether some wrong element is right in `theirs`, or many times as far out."""
    for expected, one, other in zip(ours.expectations, ours.actual, theirs.actual, strict=False):
        if not one.shape == other.shape == expected.stored.shape or one.dtype.kind in "Sc":
            continue
        with np.errstate(all="ignore"):
            errors = [
                np.nan_to_num(np.abs(at.astype(np.float64) - expected.exact), nan=np.inf)
                for at in (one, other)
            ]
            if (expected.violations(one) & (errors[0] > _WORSE * errors[1])).any():
                return True
    return False


def _is_mended(fault: Fault, lanes: Sequence[Lane], seen: Observations) -> bool:
    """Whether every other backend passes the baseline's counterexample, which the baseline still fails."""
    model, cases = fault.example.model, fault.violation.cases
    groups = {at.backend.name: [own for own in lanes if own.backend == at.backend] for at in lanes}
    checks = [_on(fault.check, own, seen) for own in groups.values() if not own[0].backend.is_golden]
    is_passed = bool(checks) and all(check and check.passes(model, cases) for check in checks)
    return is_passed and fault.check.violation(model, cases) is not None
