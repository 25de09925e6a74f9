"""Each result must lie within its operator's error bound, or within what a few such bounds allow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest

from ...cases.case import Aim, Case
from ...formats.graph import Graph, Site
from ...formats.model import Model
from ...lanes.discovery import REFERENCE
from ...lanes.lane_id import LaneId
from ...lanes.pool import Pool
from ...ops.planned import first_overlap
from ...results import Cause, Reason
from ..bytediff import agree_to, identical
from ..check import Blame, Check, Fault, Rank, Record, Script, Tester
from ..context import InContext, failing_elsewhere
from ..judgement import Wrong
from ..measured import Measured
from ..naming import name_operator, name_unjudged, operator_ref
from ..observations import LaneRecord, Observations, PairRecord, Trial
from ..parts import Cutter
from ..portable import outputs_read, portable
from ..run_judge import RunJudge
from ..saved import require_within_bounds
from ..stretches import Stretch
from ..taps import tapped
from ..violation import Counterexample, Violation
from .peer import Peer
from .races import Races, unlike_other_run
from .stability import Stability, unlike_fresh_load

_JUDGE_SECONDS = 1.0  # of work on one model, shared among its backends
# Cases whose `distance` is below this differ only in their last bits, and are much alike. So only some are
# judged, unless the model is tiny.
_LAST_BITS, _CLOSE_TRIALS, _TINY_MODEL = 1e-4, 16, 3


@dataclass(frozen=True)
class Bounds(Check):
    name = "bounds"
    rank = Rank.VALUES
    sees_memory_plan = True

    wanted: Callable[[Stretch], bool] = lambda stretch: True  # the stretches that `test` judges

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        pairs = [item for item in seen.pairs if item.needs_judge]
        names = {name for item in pairs for name in item.pair.lanes if name.is_runtime}
        records = [own for own in seen.lanes.values() if own.name in names and own.runs and own.is_intact]
        shared: dict[str, Measured] = {}  # by the first lane with the same model and tolerance
        for record in records:
            alike = [at for at in records if at.model is record.model and at.tolerance == record.tolerance]
            measured = shared.setdefault(alike[0].name, Measured()) if alike[1:] else None
            first = next(other for other in records if other.model is record.model)
            # Lanes of unlike precision differ by more than the tolerance, and neither is wrong.
            is_alike = first is not record and first.reported_precision == record.reported_precision
            peer = first.lane if is_alike else None
            trials = _by_interest(seen, record.name, _telling(seen, record, pairs))
            with contextlib.closing(
                RunJudge(record.model, record.lane, record.tolerance, pool, peer, measured)
            ) as judge:
                for judgement in judge.judge(trials, _JUDGE_SECONDS / len(records)):
                    yield record.name, judgement
                    for wrong in judgement.wrong:
                        is_disputed = wrong.example.violation.expected_from != REFERENCE
                        check = (Peer if is_disputed else cls)(record.lane, record.tolerance)
                        check = replace(check, other=peer) if is_disputed else check
                        blame = replace(_first_blame(wrong), is_disputed=is_disputed)
                        lanes = seen.identical_paths(record.name)
                        yield Fault(check, wrong.example, lanes, wrong.trial, blame, wrong=wrong)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        outcomes = on.outcomes(cases)
        starts = [place for place, case in enumerate(cases) if case.fresh or not place]
        trials = {
            Trial(tuple(cases[start:end]), {self.lane.name: outcomes[start:end]}): start
            for start, end in pairwise([*starts, len(cases)])
        }
        (judgement,) = on.judge.judge(list(trials), wanted=self.wanted)
        for wrong in sorted(judgement.wrong, key=lambda item: item.at_outputs is None):
            violation = wrong.at_outputs
            if violation is None:
                where = name_operator(operator_ref(on.graph, wrong.site or Site(0, 0)))
                violation = replace(wrong.example.violation, cases=wrong.trial.cases, tensor=f"of {where}")
            before = tuple(cases[: trials[wrong.trial]]) if violation.cases[0] in wrong.trial.cases else ()
            return replace(violation, cases=before + violation.cases)
        unjudged = "" if judgement.shares else name_unjudged(on.graph, judgement.unjudged)
        on.obstacle = judgement.undefined_because or unjudged or None
        return None

    def narrowed(self, fault: Fault, seen: Observations) -> Fault:
        """Returns the wrong stretch alone if that fails, and else the least of the model that it needs."""
        wrong, model = fault.wrong, seen.lanes[self.lane.name].model
        if wrong is None or (stretch := wrong.stretch) is None or fault.blame.reason is Reason.ANY_MODEL:
            return fault
        if unstable := self._unstable(fault, wrong.cases, model):
            return unstable
        if stretch.is_whole:
            return fault
        if first_overlap(model.graph, wrong.cases) and (whole := self._at_outputs(model, wrong.cases)):
            return replace(fault, example=whole, blame=Blame())
        cutter = Cutter(fault.example, lambda part, cases, _: self.violation(part, cases))
        if (alone := cutter.attempt(0, range(len(stretch.part.positions)))) and not alone.violation.tensor:
            return replace(fault, example=alone).blaming(reason=Reason.NOT_LOCATED)
        entry = stretch.part.subgraph
        is_output = set(stretch.part.outputs) & set(model.graph.subgraphs[entry].outputs)
        whole = self._at_outputs(model, wrong.cases) if is_output else None
        if whole and stretch.needs_cutting and not wrong.taps:  # only the user's own file may show it
            return replace(fault, example=whole, blame=Blame())
        if whole and (part := failing_elsewhere(whole, stretch, self)):
            return replace(fault, example=part, blame=Blame())
        larger = Model(tapped(wrong.graph or model.graph, entry, wrong.taps))
        cases = [replace(case, subgraph=0, expected=None) for case in wrong.cases]
        within = self._of(lambda item: item.end.position == stretch.end.position).violation(larger, cases)
        if within is None or within.tensor:
            return fault.blaming(reason=Reason.NOT_LOCATED)
        example = Counterexample(larger, within, lambda site: Site(entry, site.position))
        return self._in(fault, stretch, InContext(example, stretch.end, self._of).smallest())

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        stretch = fault.wrong and fault.wrong.stretch
        if stretch and fault.blame.reason is Reason.CONTEXT and len(fault.example.part) > len(stretch.sites):
            yield (fault := fault.remarking("the operator is right when it runs alone, outside the model"))
            if found := InContext(fault.example, stretch.end, self._of).overwritten(self.lane):
                part, writer, reader = found
                causes = (Cause.OVERWRITTEN,)
                yield self._in(fault, stretch, part).blaming(site=reader, overwriter=writer, causes=causes)

    def _of(self, wanted: Callable[[Stretch], bool]) -> Bounds:
        return replace(self, wanted=wanted)

    def _in(self, fault: Fault, stretch: Stretch, example: Counterexample) -> Fault:
        """Returns the fault in a larger model, with a check that asks only about the stretch's operators."""
        check = self._of(lambda item: example.in_model(item.end) in stretch.sites)
        return replace(fault, check=check, example=example)

    def _at_outputs(self, model: Model, cases: Sequence[Case]) -> Counterexample | None:
        violation = self.violation(model, cases)
        return Counterexample(model, violation) if violation and not violation.tensor else None

    def _unstable(self, fault: Fault, cases: Sequence[Case], model: Model) -> Fault | None:
        """Returns an instability if a fresh load gives other outputs that are right."""
        cases = [case for case in cases if case in fault.trial.cases]
        first = fault.trial.outputs(self.lane.name)[len(cases) - 1]
        with self.lane.open(model) as loaded:
            again = loaded.run(cases)[-1]
        if again.failure or identical(again.outputs, first) or self._at_outputs(model, cases):
            return None
        if self.lane.may_reorder:
            example = Counterexample(model, unlike_other_run(cases, first, again.outputs))
            return Fault(Races(self.lane, self.tolerance), example, fault.lanes, fault.trial)
        example = Counterexample(model, unlike_fresh_load(cases, first, again.outputs))
        return Fault(Stability(self.lane, self.tolerance), example, fault.lanes, fault.trial)

    def stored(self, graph: Graph, violation: Violation) -> Violation:
        return portable(graph, violation, self.tolerance)

    def script(self, graph: Graph, violation: Violation) -> Script:
        operands = outputs_read(graph, violation)
        return require_within_bounds, {"operands": operands} if operands else {}


def _first_blame(wrong: Wrong) -> Blame:
    if wrong.site is None:
        return Blame()
    if wrong.stretch is None:
        return Blame(Reason.ALONE, wrong.site, wrong.site)
    return Blame(Reason.CONTEXT, wrong.site, wrong.stretch.end)


def _is_settled(trial: Trial, name: LaneId) -> bool:
    """Whether the outputs are the reference's to the last bits, so that a large case need not be judged."""
    exact = next((own for lane in trial.outcomes if lane.is_reference and (own := trial.outputs(lane))), [])
    ours = trial.outputs(name)
    return len(exact) == len(ours) and all(
        agree_to(_LAST_BITS, *pair) for pair in zip(exact, ours, strict=True)
    )


def _telling(seen: Observations, record: LaneRecord, pairs: Sequence[PairRecord]) -> list[PairRecord]:
    """Returns the lane's pairs, if possible without a less precise lane, which differs on every case."""
    own = [item for item in pairs if record.name in item.pair.lanes]
    coarser = {
        at.name for at in seen.lanes.values() if at.reported_precision and not record.reported_precision
    }
    return [item for item in own if coarser.isdisjoint(item.pair.lanes)] or own


def _by_interest(seen: Observations, name: LaneId, pairs: Sequence[PairRecord]) -> list[Trial]:
    """Puts the trials that differ most first, with two plain ones, since agreeing lanes may be wrong."""
    is_tiny = sum(1 for _ in seen.model.graph.operators()) <= _TINY_MODEL
    ranked = (
        item.furthest[: None if is_tiny else sum(gap > _LAST_BITS for gap, _ in item.ranked) + _CLOSE_TRIALS]
        for item in pairs
    )
    furthest = [trial for rank in zip_longest(*ranked) for trial in rank if trial]
    unlike = [item.unlike for item in pairs if item.unlike][:1]
    aimed = [
        trial
        for trial in seen.first
        if trial.aim is Aim.BRANCH or (trial.aim and not _is_settled(trial, name))
    ]
    plain = [trial for trial in seen.first if not trial.aim]
    furthest = [trial for trial in furthest if not trial.aim]
    ordered = (*seen.stored, *furthest[:2], *unlike, *plain[:1], *aimed, *plain[1:2], *furthest[2:])
    return list(dict.fromkeys([*ordered, *seen.first]))
