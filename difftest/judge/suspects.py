"""Finds out why a stretch was wrong in a run: by a kernel, by a fusion, or only within the larger model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..cases.case import Case, Origin
from ..errors import UnsupportedError
from ..formats.graph import Site
from ..formats.model import Model
from ..ops.planned import first_overlap
from ..results import Kind
from .bytediff import equal_in_value, identical
from .check import Check, Counterexample
from .checks.bias import Bias
from .checks.context import Context, of_model
from .checks.stability import Stability, unlike_fresh_load
from .findings import operator_family
from .fusions import Neighbours
from .parts import Cutter, smallest_part
from .per_operator import OperatorWalk
from .stretches import Stretch
from .taps import Tapper, tappable, tapped
from .trial import Trial
from .violation import Violation


@dataclass(frozen=True, eq=False)
class Suspect:
    stretch: Stretch
    violation: Violation  # on the stretch's own cases
    trial: Trial
    is_firm: bool  # see `Judged`
    tapper: Tapper | None  # None if the stretch is the whole model
    trials: Sequence[Trial] = ()  # if it took several to show the violation

    @property
    def rank(self) -> tuple[bool, bool, tuple[bool, float]]:
        """The greatest is reported. Users look for their own case first."""
        return self.is_firm, self.trial.cases[0].origin is Origin.RECORDED, self.violation.clarity

    def worker(self, hides: bool = False) -> Site:
        return self.stretch.origin(Site(0, Neighbours(self.stretch.graph, 0).worker(hides)))


def moved(found: Counterexample, stretch: Stretch, trial: Trial) -> Counterexample:
    """Restates a counterexample from within a stretch for the whole model."""
    site = found.site and stretch.origin(found.site)
    return replace(found, site=site, origin=lambda site: stretch.origin(found.origin(site)), trial=trial)


def confirmed(suspects: Sequence[Suspect], model: Model, check: Check) -> list[Counterexample]:
    """Examines the first suspect of each cause. The others only add their operators to its finding."""
    found: list[Counterexample] = []
    causes: dict[object, Counterexample] = {}
    for suspect in sorted(suspects, key=lambda item: item.stretch.sites[-1:]):
        stretch = suspect.stretch
        cause = (suspect.violation.kind, *(operator_family(model.graph, site) for site in stretch.sites))
        if cause in causes and suspect.is_firm and causes[cause].site is not None:
            earlier = causes[cause]
            found.append(replace(earlier, site=suspect.worker(earlier.hides)))
            continue
        own = [_unconfirmed(suspect, model, check)] if suspect.is_firm else []
        with check.lane.deadline.keeping_results():
            own = _examined(suspect, model, check)
        found += own
        if own and own[0].site == (None if stretch.is_whole else suspect.worker(own[0].hides)):
            causes[cause] = own[0]
    return found


def _unconfirmed(suspect: Suspect, model: Model, check: Check) -> Counterexample:
    """Returns what is known without another run: the stretch as a model, or the whole one."""
    stretch, violation = suspect.stretch, suspect.violation
    if violation.kind is Kind.BIASED_ROUNDING:
        check = Bias(check.lane, check.tolerance)
    if stretch.is_whole:
        return Counterexample(check, model, violation, suspect.trial)
    found = Counterexample(
        check, Model(stretch.graph), violation, suspect.trial, suspect.worker(), stretch.origin
    )
    return replace(found, is_cut=True, last=stretch.end)


def _examined(suspect: Suspect, model: Model, check: Check) -> list[Counterexample]:
    stretch, violation, trial = suspect.stretch, suspect.violation, suspect.trial
    if not stretch.needs_cutting:  # else its operators have been run alone already
        with (
            contextlib.closing(OperatorWalk(stretch.graph, check)) as walk,
            contextlib.suppress(UnsupportedError),
        ):
            outputs = walk.run(violation.cases).outputs
            if wrong := walk.wrong or walk.biased():
                return [moved(item, stretch, trial) for item in wrong.values()]
            if not walk.unjudged and outputs and equal_in_value(outputs[-1], violation.actual):
                return []  # each operator was within its bound, and the sampled spread fell short
    if not suspect.is_firm:
        return []
    if unstable := _unstable(suspect, model, check):
        return [unstable]
    whole = _unconfirmed(suspect, model, check)
    if suspect.tapper is None:
        return [whole]
    cases = [
        case
        for item in suspect.trials or [trial]
        for case in item.cases[: len(item.outputs(check.lane.name))]
    ]
    if first_overlap(model.graph, cases) and (seen := check.violation(model, cases)):
        return [Counterexample(check, model, seen, trial)]
    if _hides(stretch, model, check, cases):
        whole = replace(whole, site=suspect.worker(hides=True), hides=True)
    if alone := Cutter(whole, whole.check.violation).attempt(0, range(len(stretch.part.positions))):
        return [alone]
    found = _in_context(suspect, suspect.tapper, whole, model, cases)
    if isinstance(found.check, Context) and (spoilt := found.check.overwritten(found)):
        return [spoilt]
    return [_elsewhere(suspect, model, check, cases) or found]


def _hides(stretch: Stretch, model: Model, check: Check, cases: Sequence[Case]) -> bool:
    """Whether the stretch is right once the tensors inside it are outputs too."""
    entry, positions = stretch.part.subgraph, set(stretch.part.positions)
    tensors = tappable(model.graph, entry)
    if not tensors.keys() & (positions - {stretch.end.position}):
        return False
    larger = Model(tapped(model.graph, entry, (index for own in tensors.values() for index in own)))
    context = Context(check.lane, check.tolerance)
    return context.first_wrong(larger, cases, lambda item: item.end.position in positions) == (True, None)


def _elsewhere(suspect: Suspect, model: Model, check: Check, cases: Sequence[Case]) -> Counterexample | None:
    """A wrong output may be spoilt by other operators than its own. They then fail without that one."""
    stretch = suspect.stretch
    is_output = set(stretch.part.outputs) & set(model.graph.subgraphs[stretch.part.subgraph].outputs)
    if not is_output or stretch.needs_cutting or not (seen := check.violation(model, cases)):
        return None
    found = Counterexample(check, model, seen, suspect.trial)
    part = smallest_part(found, check.violation)
    return part if part.is_cut and stretch.end not in part.part and check.trusts(part) else None


def _unstable(suspect: Suspect, model: Model, check: Check) -> Counterexample | None:
    """A wrong result that a fresh load gets right is no kernel's fault."""
    lane, trial = check.lane, suspect.trial
    outputs = trial.outputs(lane.name)[: len(suspect.violation.cases)]
    cases = trial.cases[: len(outputs)]
    with lane.open(model) as loaded:
        again = loaded.run(cases)[-1]
    if again.failure or identical(again.outputs, outputs[-1]) or check.violation(model, cases):
        return None
    violation = unlike_fresh_load(cases, outputs[-1], again.outputs)
    return Counterexample(Stability(lane, check.tolerance), model, violation, trial)


def _in_context(
    suspect: Suspect, tapper: Tapper, found: Counterexample, model: Model, cases: Sequence[Case]
) -> Counterexample:
    stretch, check = suspect.stretch, found.check
    if not tapper.taps and stretch.needs_cutting:  # only the user's own file may show it
        seen = check.violation(model, cases)
        return Counterexample(check, model, seen, suspect.trial) if seen else replace(found, reproduces=False)
    entry = stretch.part.subgraph
    larger = Model(tapped(model.graph, entry, tapper.taps))
    cases = [replace(case, subgraph=0, expected=None) for case in cases]
    with check.lane.open(larger) as loaded:
        outputs = loaded.run(cases)[-1].outputs
    body = larger.graph.subgraphs[0]
    is_tapped = set(stretch.part.outputs) <= set(body.outputs)  # a later case may have cost it its tap
    if len(outputs) != len(body.outputs) or stretch.needs_cutting or not is_tapped:
        return found
    return replace(
        found,
        check=Context(check.lane, check.tolerance),
        model=larger,
        violation=of_model(suspect.violation, stretch, body, cases, outputs),
        origin=lambda site: Site(entry, site.position),
    )
