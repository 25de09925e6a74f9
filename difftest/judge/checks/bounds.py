"""Each result must lie within its operator's error bound, or within what a few such bounds allow."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from ...cases.case import Case
from ...errors import UnsupportedError
from ...lanes.discovery import REFERENCE
from ...results import Kind, OperatorMargin
from ..assessment import Assessment, assess
from ..check import Check, Counterexample, Tester
from ..compare import Comparer
from ..error_propagation import Spread
from ..findings import name_unjudged, operator_family, operator_ref
from ..lane_pairs import Relation
from ..per_operator import OperatorWalk, is_explained_by_operators
from ..reduce import copying_test
from ..tallies import LaneTally, PairTally, non_finite_elements
from ..tolerance import is_one_operator
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation, find_violation

_JUDGE_SECONDS = 1.0  # of work on one model, shared among its backends
# Cases whose `distance` is below this differ only in their last bits, and are much alike. So only some are
# judged, unless the model is tiny.
_LAST_BITS, _CLOSE_TRIALS, _TINY_MODEL = 1e-4, 16, 3


class Bounds(Check):
    name = "bounds"
    sees_memory_plan = True

    @classmethod
    def detect(cls, triage: Triage) -> None:
        pairs = [tally for tally in triage.comparer.pairs if tally.is_judged]
        tallies = [
            tally
            for name, tally in triage.tallies.items()
            if tally.runs
            and tally.loaded.lane.backend.name != REFERENCE
            and name not in triage.unreliable - triage.erratic
            if any(name in (item.pair.baseline, item.pair.candidate) for item in pairs)
        ]
        for tally in tallies:
            own = [item for item in pairs if tally.name in (item.pair.baseline, item.pair.candidate)]
            first = next(other for other in tallies if other.loaded.model is tally.loaded.model)
            # Lanes of unlike precision differ by more than the tolerance, and neither is wrong.
            is_alike = first.loaded.precision == tally.loaded.precision
            peer = first.loaded.lane if tally is not first and is_alike else None
            lane = tally.loaded.lane
            check, trials = cls(lane, triage.tolerance(lane.name)), _by_interest(triage.comparer, own)
            budget = _JUDGE_SECONDS / len(tallies)
            assessment = assess(tally.loaded.model, check, trials, peer, budget, triage.comparer.pool)
            _note(assessment, tally, own)
            _add_by_cause(triage, tally, assessment.found)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        outputs = on.outputs(cases)
        if is_one_operator(on.graph):
            for place, (operands, expectations) in enumerate(
                self.tolerance.expect_each(on.graph, cases, outputs)
            ):
                if violation := find_violation(expectations, outputs[place], cases[: place + 1], operands):
                    return violation
            return None
        with contextlib.closing(OperatorWalk(on.graph, self)) as walk:
            return Spread(on.graph, cases, self.tolerance, walk.stand_in).unexplained(outputs)

    def trusts(self, part: Counterexample) -> bool:
        """The spread is an estimate, and among many parts one may fall outside it by chance."""
        return is_one_operator(part.model.graph) or not is_explained_by_operators(part)


def misshapen_result(triage: Triage, error: Counterexample, cases: Sequence[Case]) -> Counterexample | None:
    """An operator may be right to raise an error, if one before it has given the wrong shape or type."""
    if len(error.part) < 2:
        return None
    lane = error.check.lane
    graph = triage.tallies[lane.name].loaded.model.graph
    with (
        contextlib.closing(OperatorWalk(graph, Bounds(lane, error.check.tolerance))) as walk,
        contextlib.suppress(UnsupportedError),
    ):
        walk.run(cases)
    for site in error.part[:-1]:
        if site in walk.wrong and walk.wrong[site].violation.kind is not Kind.WRONG_VALUE:
            return triage.reduced(replace(walk.wrong[site], trial=error.trial))
    return None


def _by_interest(comparer: Comparer, pairs: Sequence[PairTally]) -> list[Trial]:
    """Orders trials: the furthest apart first, with two plain cases among them, since agreeing lanes may both
    be wrong.
    """
    is_tiny = sum(1 for _ in comparer.model.graph.operators()) <= _TINY_MODEL
    ranked = (
        tally.furthest[: None if is_tiny else tally.count_beyond(_LAST_BITS) + _CLOSE_TRIALS]
        for tally in pairs
    )
    furthest = [trial for rank in zip_longest(*ranked) for trial in rank if trial]
    unlike = [tally.unlike for tally in pairs if tally.unlike][:1]
    ordered = comparer.stored + furthest[:2] + unlike + comparer.first[:2] + furthest[2:] + comparer.first[2:]
    return list(dict.fromkeys(ordered))


def _add_by_cause(triage: Triage, tally: LaneTally, found: Sequence[Counterexample]) -> None:
    """Operators of one name and types have one cause, and so have all if the lane is wrong on any model."""
    groups: dict[object, list[Counterexample]] = {}
    for item in found:
        groups.setdefault(item.site and operator_family(tally.loaded.model.graph, item.site), []).append(item)
    on_any_model = False
    with triage.deadline.keeping_results():
        if len(groups) > 1 and isinstance(found[0].check, Bounds):
            fails, cases = copying_test(found[0], of_output=True)
            on_any_model = fails(cases)
    for first, *others in [found] if on_any_model else groups.values():
        reduced = triage.reduced(first)
        also_at = tuple(item.site for item in others if item.site)
        reduced = replace(reduced, also_at=also_at, on_any_model=on_any_model or reduced.on_any_model)
        triage.add(reduced, triage.with_identical_lanes(tally.name))


def _note(assessment: Assessment, tally: LaneTally, pairs: Sequence[PairTally]) -> None:
    """Tells the lane and its pairs what was judged."""
    graph, shares = tally.loaded.model.graph, assessment.margins | dict.fromkeys(assessment.unjudged)
    tally.reported["margins"] = tuple(
        OperatorMargin(operator_ref(graph, site), shares[site]) for site in sorted(shares)
    )
    tally.judged = assessment.reached - assessment.unjudged.keys()
    for item in pairs:
        item.was_judged = True
        other = item.pair.baseline if item.pair.candidate == tally.name else item.pair.candidate
        item.undecided = item.undecided or assessment.open_differences.get(other, "")
        if item.differing or not item.compared:
            item.undecided = item.undecided or name_unjudged(graph, assessment.unjudged)
        if assessment.left_out:
            item.undecided = item.undecided or assessment.left_out
        if assessment.has_nothing_to_judge:
            why = assessment.undefined_because or "every output is undefined or not finite"
            item.undecided = item.undecided or f"nothing is left to judge: {why}"
        if item.pair.relation is not Relation.RECORDED:
            # Outside the judged trials, only results that are not finite can be counted.
            counted = assessment.undefined_elements.items()
            hidden = sum(
                max(0, count - non_finite_elements(trial, item.pair.baseline)) for trial, count in counted
            )
            item.judged_cases, item.undefined_elements = assessment.cases, item.non_finite + hidden
