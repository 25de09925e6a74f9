"""Each result must lie within its operator's error bound, and the model's outputs within what those allow."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from ...cases.case import Case, Origin
from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Graph, Site
from ...formats.model import Model
from ...lanes.discovery import REFERENCE
from ...lanes.lane import Lane
from ...ops.table import traits_of
from ...ops.traits import Trait
from ...results import Kind, OperatorMargin
from ..bytediff import distance, equal_in_value, identical
from ..check import Check, Counterexample, Tester
from ..compare import Comparer
from ..error_propagation import Spread
from ..findings import name_unjudged, operator_family, operator_ref
from ..lane_pairs import Relation
from ..parts import Cutter
from ..per_operator import Chain, OperatorWalk
from ..reduce import copying_test
from ..tallies import LaneTally, PairTally, non_finite_elements
from ..tolerance import is_one_operator
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation, find_violation
from .peer import Peer, beyond_tolerance
from .stability import Stability, unlike_fresh_load

_JUDGE_SECONDS = 1.0  # of work on one model, shared among its backends
_LEAST_TRIALS = 4
_WINDOW = 4  # operators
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
            peer = None if tally is first else first.loaded.lane
            lane = tally.loaded.lane
            check, trials = cls(lane, triage.tolerance(lane.backend.name)), _by_interest(triage.comparer, own)
            assessment = assess(tally.loaded.model, check, trials, peer, _JUDGE_SECONDS / len(tallies))
            _add_by_cause(triage, tally, assessment.found)
            _note(assessment, tally, own)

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
        return is_one_operator(part.model.graph) or not _is_explained_by_operators(part)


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
    ordered = comparer.stored + furthest[:2] + comparer.first[:2] + furthest[2:] + comparer.first[2:]
    return list(dict.fromkeys(ordered))


def _add_by_cause(triage: Triage, tally: LaneTally, found: Sequence[Counterexample]) -> None:
    """Operators of one name and types have one cause, and so have all if the lane is wrong on any model."""
    groups: dict[object, list[Counterexample]] = {}
    for item in found:
        groups.setdefault(item.site and operator_family(tally.loaded.model.graph, item.site), []).append(item)
    on_any_model = False
    if len(groups) > 1 and isinstance(found[0].check, Bounds):
        fails, cases = copying_test(found[0], of_output=True)
        on_any_model = fails(cases)
    identical_lanes = [
        triage.tallies[item.pair.candidate]
        for item in triage.comparer.pairs
        if item.pair.relation in (Relation.PATHS, Relation.KERNELS)
        if item.pair.baseline == tally.name and item.compared and not item.differing
    ]
    for first, *others in [found] if on_any_model else groups.values():
        reduced = triage.reduced(first)
        also_at = tuple(item.site for item in others if item.site)
        reduced = replace(reduced, also_at=also_at, on_any_model=on_any_model or reduced.on_any_model)
        triage.add(reduced, [tally, *identical_lanes])


def _note(assessment: Assessment, tally: LaneTally, pairs: Sequence[PairTally]) -> None:
    """Tells the lane and its pairs what was judged."""
    graph, shares = tally.loaded.model.graph, dict.fromkeys(assessment.unjudged) | assessment.margins
    tally.reported["margins"] = tuple(
        OperatorMargin(operator_ref(graph, site), shares[site]) for site in sorted(shares)
    )
    for item in pairs:
        item.was_judged = True
        if item.differing or not item.compared:
            item.undecided = item.undecided or name_unjudged(graph, assessment.unjudged)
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


@dataclass
class Assessment:
    found: list[Counterexample] = field(default_factory=list)
    unjudged: dict[Site, str] = field(default_factory=dict)
    margins: dict[Site, float] = field(default_factory=dict)
    cases: int = 0
    judged_elements: int = 0
    undefined_elements: dict[Trial, int] = field(default_factory=dict)
    undefined_because: str = ""

    @property
    def has_nothing_to_judge(self) -> bool:
        return not self.judged_elements and (
            any(self.undefined_elements.values()) or bool(self.undefined_because)
        )


def assess(
    model: Model, check: Check, trials: Sequence[Trial], peer: Lane | None, budget: float
) -> Assessment:
    """Takes trials in order until `budget`, in rough seconds of work, is spent."""
    with contextlib.closing(OperatorWalk(model.graph, check, peer)) as walk:
        assessor = _Assessor(model, check, peer, walk)
        done = 0
        for trial in trials:
            if trial.cases[0].origin is Origin.GENERATED:
                # An all-undefined start must not use up the budget.
                enough = done >= _LEAST_TRIALS * (1 if assessor.result.judged_elements else 4)
                if enough and assessor.work > budget:
                    break
                done += 1
            assessor.add(trial)
    return assessor.finish()


class _Assessor:
    def __init__(self, model: Model, check: Check, peer: Lane | None, walk: OperatorWalk) -> None:
        self.result = Assessment(unjudged=walk.unjudged, margins=walk.margins)
        self.work = 0.0
        self._model = model
        self._check = check
        self._lane = check.lane
        self._tolerance = check.tolerance
        self._peer = peer
        self._walk = walk
        self._first_seen: dict[Site, Trial] = {}
        self._whole: Counterexample | None = None
        self._furthest: tuple[float, Trial | None] = (_LAST_BITS, None)  # from its own chain

    def add(self, trial: Trial) -> None:
        outputs = trial.outputs(self._lane.name)
        if not outputs:
            return
        try:
            chain = self._walk.run(trial.cases[: len(outputs)])
            self.work += chain.work
            self.result.undefined_because = chain.undefined_because or self.result.undefined_because
            if chain.outputs:
                self._explain(trial, chain, outputs[: len(chain.outputs)])
        except UnsupportedError:
            self._compare_whole_with_peer(trial, outputs)
        except UndefinedError as error:
            self.result.undefined_because = str(error)
        for site in (*self._walk.wrong, *self._walk.disputes, *self._walk.biased()):
            self._first_seen.setdefault(site, trial)

    def _explain(self, trial: Trial, chain: Chain, outputs: Sequence[Sequence[Array]]) -> None:
        cases = trial.cases[: len(outputs)]
        explained = all(map(equal_in_value, chain.outputs, outputs))
        # A wrong operator may be wrong in another way within the model, and is then the one cause.
        settled = explained or self._whole is not None or bool(self._walk.wrong or self._walk.disputes)
        undefined = 0
        if chain.meets_undefined or not settled:
            spread = Spread(self._model.graph, cases, self._tolerance, self._walk.stand_in)
            undefined = spread.undefined_elements
            if not settled and (violation := spread.unexplained(outputs, tolerant=bool(self._walk.unjudged))):
                self._whole = Counterexample(self._check, self._model, violation, trial)
            elif not settled and not undefined:
                gap = max(map(distance, chain.outputs, outputs))
                self._furthest = max(self._furthest, (gap, trial), key=lambda pair: pair[0])
            self.work += spread.runs * chain.work / 2
        self.result.cases += len(cases)
        self.result.undefined_elements[trial] = undefined
        self.result.judged_elements += (
            sum(value.size for values in chain.outputs for value in values) - undefined
        )

    def _compare_whole_with_peer(self, trial: Trial, outputs: Sequence[Sequence[Array]]) -> None:
        """All that is left when an operator runs neither on the reference nor alone on the lane."""
        if self._peer is None or self._whole is not None:
            return
        for place, (actual, theirs) in enumerate(zip(outputs, trial.outputs(self._peer.name), strict=False)):
            cases, graph = trial.cases[: place + 1], self._model.graph
            if violation := beyond_tolerance(self._tolerance, graph, cases, actual, theirs, self._peer.name):
                self._whole = Counterexample(
                    Peer(self._lane, self._tolerance, self._peer), self._model, violation, trial
                )
                return

    def finish(self) -> Assessment:
        walk, found = self._walk, self.result.found
        biased = {site: item for site, item in walk.biased().items() if site not in walk.wrong}
        for by_site in (walk.wrong, biased, walk.disputes):
            found += [replace(by_site[site], trial=self._first_seen[site]) for site in sorted(by_site)]
        if not walk.wrong and not walk.disputes:
            found += filter(None, [self._confirmed(self._whole) if self._whole else self._look_closer()])
        return self.result

    def _confirmed(self, found: Counterexample) -> Counterexample:
        """A wrong result that a fresh load gets right is no kernel's fault."""
        cases = found.violation.cases
        with self._lane.open(self._model) as loaded:
            again = loaded.run(cases)[-1]
        seen = found.trial.outputs(self._lane.name)[len(cases) - 1]
        if again.failure or identical(again.outputs, seen) or self._check.violation(self._model, cases):
            return found
        return replace(
            found,
            check=Stability(self._lane, self._tolerance),
            violation=unlike_fresh_load(cases, seen, again.outputs),
        )

    def _look_closer(self) -> Counterexample | None:
        """A deep model's spread is wide enough to hide a bad fusion; that of a few operators is not."""
        trial = self._furthest[1]
        if trial is None or self.result.unjudged:
            return None
        whole = Counterexample(self._check, self._model, Violation(Kind.WRONG_VALUE, trial.cases), trial)
        cutter = Cutter(whole, self._check.violation)
        parts = (cutter.attempt(cutter.entry, window) for window in _windows(self._model.graph, cutter.entry))
        return next((part for part in parts if part and not _is_explained_by_operators(part)), None)


def _is_explained_by_operators(part: Counterexample) -> bool:
    """Whether the lane's result is just what its own operators give in turn, each within its bound."""
    cases = part.violation.cases
    with contextlib.closing(OperatorWalk(part.model.graph, part.check)) as walk:
        try:
            outputs = walk.run(cases).outputs
        except UnsupportedError:
            return False
        return (
            not walk.wrong
            and len(outputs) == len(cases)
            and equal_in_value(outputs[-1], part.violation.actual)
        )


def _windows(graph: Graph, subgraph: int) -> Iterator[list[int]]:
    """Yields each operator with its nearest ancestors."""
    body = graph.subgraphs[subgraph]
    producers = {
        index: position for position, operator in enumerate(body.operators) for index in operator.outputs
    }
    # Shape arithmetic is exact, so no spread hides a violation in it.
    exact: set[int] = set()
    for last, operator in enumerate(body.operators):
        if Trait.READS_SHAPE in traits_of(graph.format, operator) or all(
            index in exact or body.tensors[index].constant is not None for index in operator.operands
        ):
            integers = [
                index for index in operator.outputs if body.tensors[index].dtype in ("int32", "int64")
            ]
            exact.update(integers)
            if integers:
                continue
        window = [last]
        for position in window:  # grows as producers are found
            operands = set(body.operators[position].operands) - exact
            parents = {producers[index] for index in operands if index in producers}
            window += sorted(parents - set(window), reverse=True)[: _WINDOW - len(window)]
        if 1 < len(window) < len(body.operators):
            yield sorted(window)
