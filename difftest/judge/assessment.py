"""Judges the values of one lane, trial by trial, and collects what is wrong and what was not covered."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..cases.case import Case, Origin
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Site
from ..formats.model import Model
from ..formats.storage import holds_floats
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.step import Step
from ..ops.table import traits_of
from ..ops.traits import Trait
from .bytediff import equal_in_value
from .check import Check, Counterexample
from .checks.peer import Peer, beyond_tolerance
from .direction import BiasTally
from .error_propagation import Spread, Watch
from .fusions import is_short
from .open_results import differences_on_undefined_case, open_differences
from .per_operator import OperatorWalk
from .probes import Probe, products_per_element, run_probes, sparse_probe
from .stretches import Stretch, can_be_divided, whole_model
from .suspects import Suspect, confirmed, moved
from .tapped_run import Judged, RunJudge
from .taps import Outputs, Tapper, values_of
from .trial import Trial

_LEAST_TRIALS = 4
# Rough costs in seconds. Work is counted, not timed, so that a seed always gives the same verdict.
_STEP_COST, _ELEMENT_COST, _PRODUCT_COST = 3e-4, 2e-8, 1.2e-10
_RECURRENT_STEPS = 5  # what one time step costs, in plain operators
_TOO_LONG = "no tap near it keeps the outputs, and the stretch around it is too long to bound"


@dataclass
class Assessment:
    found: list[Counterexample] = field(default_factory=list)
    unjudged: dict[Site, str] = field(default_factory=dict)
    margins: dict[Site, float] = field(default_factory=dict)
    reached: set[Site] = field(default_factory=set)  # the operators that ran in the judged cases
    open_differences: dict[str, str] = field(default_factory=dict)  # by the other lane, as a sentence
    cases: int = 0
    judged_elements: int = 0
    undefined_elements: dict[Trial, int] = field(default_factory=dict)
    undefined_because: str = ""
    left_out: str = ""  # why judging did not get to its end

    @property
    def has_nothing_to_judge(self) -> bool:
        return not self.judged_elements and (
            any(self.undefined_elements.values()) or bool(self.undefined_because)
        )


def assess(
    model: Model, check: Check, trials: Sequence[Trial], peer: Lane | None, budget: float, pool: Pool
) -> Assessment:
    """Takes trials in order until `budget`, in rough seconds of work, is spent."""
    deadline, done = check.lane.deadline, 0
    with contextlib.closing(_Assessor(model, check, peer, pool)) as assessor:
        assessor.result.left_out = "unfinished"
        with deadline.keeping_results():
            for trial in trials:
                if trial.cases[0].origin is Origin.GENERATED:
                    # An all-undefined start must not use up the budget.
                    enough = done >= _LEAST_TRIALS * (1 if assessor.result.judged_elements else 4)
                    if enough and assessor.work > budget:
                        break
                    done += 1
                deadline.report(f"judging {check.lane.name}, case {assessor.result.cases + 1}")
                assessor.add(trial)
            assessor.probe()
            assessor.result.left_out = ""
        result = assessor.finish()
    if result.left_out:
        result.left_out = f"{deadline.reason} after {result.cases} cases of {check.lane.name} were judged"
    return result


class _Assessor:
    def __init__(self, model: Model, check: Check, peer: Lane | None, pool: Pool) -> None:
        self.result = Assessment()
        self._model = model
        self._graph = model.graph
        self._check = check
        self._lane = check.lane
        self._tolerance = check.tolerance
        self._peer = peer
        self._pool = pool
        self._whole = whole_model(model.graph)
        self._entries: dict[int, tuple[Tapper, RunJudge]] = {}
        self._walks: dict[Stretch, OperatorWalk] = {}
        self._work: dict[Stretch, float] = {}  # each thread adds to its own stretch's
        self._probes: dict[Site, Probe | None] = {}
        self._suspects: dict[Stretch, Suspect] = {}
        self._tallies: dict[Stretch, BiasTally] = {}
        self._ran: set[Site] = set()  # on the reference
        self._trials: dict[tuple[Origin, int], Trial] = {}  # by the cases in them
        self._first_seen: dict[Site, Trial] = {}
        self._found: list[Counterexample] = []  # by probes, or on the whole model against the peer

    @property
    def work(self) -> float:
        return sum(self._work.values())

    def close(self) -> None:
        for walk in self._walks.values():
            walk.close()
        for tapper, _ in self._entries.values():
            tapper.close()

    def add(self, trial: Trial) -> None:
        if not (outputs := trial.outputs(self._lane.name)):
            return
        self._trials.update({(case.origin, case.number): trial for case in trial.cases})
        # A sequence is judged up to a case that has no defined result.
        for count in range(len(outputs), 0, -1):
            try:
                self._count(trial, outputs[:count], self._judge(trial, outputs[:count]))
                return
            except UndefinedError as error:
                self.result.undefined_because = str(error)
                self._note_open(differences_on_undefined_case(trial, self._lane.name, count - 1, str(error)))

    def _note_open(self, differences: Mapping[str, str]) -> None:
        self.result.open_differences = {**differences, **self.result.open_differences}

    def _judge(self, trial: Trial, outputs: Outputs) -> list[Judged]:
        """Returns the stretches in which some operator meets an undefined element."""
        cases, entry = trial.cases[: len(outputs)], trial.cases[0].subgraph
        if not can_be_divided(self._graph, entry) or not all(map(self._fits_ports, cases, outputs)):
            whole = Judged(self._whole, cases, outputs, None)
            return [whole] if self._walk_through(trial, whole) else []
        if entry not in self._entries:
            judge = RunJudge(
                self._graph, entry, self._tolerance, self._lane.deadline, self._pool, self._watch
            )
            self._entries[entry] = Tapper(self._graph, entry, self._lane), judge
        tapper, judge = self._entries[entry]
        values, undefined = tapper.values(cases, outputs), []
        for judged in judge.judge(cases, values):
            if (reading := judged.reading) is None:
                undefined += [judged] if self._walk_through(trial, judged) else []
                continue
            undefined += [judged] if reading.meets_undefined else []
            self._note_margins(judged.stretch, reading.share if judged.is_firm else min(reading.share, 1.0))
            for result in reading.rounded:
                self._tallies.setdefault(judged.stretch, BiasTally()).add(*result)
            if reading.violation:
                self._suspect(Suspect(judged.stretch, reading.violation, trial, judged.is_firm, tapper))
        return undefined

    def _fits_ports(self, case: Case, outputs: Sequence[Array]) -> bool:
        """A tensor that is an output twice, or an input too, must have one value."""
        body = self._graph.subgraphs[case.subgraph]
        if len(outputs) != len(body.outputs):
            return False
        values = values_of(body, case, outputs)
        ports = zip((*body.inputs, *body.outputs), (*case.inputs, *outputs), strict=True)
        return all(
            values[index] is value or equal_in_value([values[index]], [value]) for index, value in ports
        )

    def _walk_of(self, stretch: Stretch) -> OperatorWalk:
        if stretch not in self._walks:
            self._walks[stretch] = OperatorWalk(stretch.graph, self._check, self._peer, self._watch(stretch))
        return self._walks[stretch]

    def _walk_through(self, trial: Trial, judged: Judged) -> bool:
        """Runs the stretch's operators one by one. If they give its results in turn, those are right."""
        if any(operator.is_unseeded for _, operator in judged.stretch.graph.operators()):
            self.result.unjudged |= dict.fromkeys(judged.stretch.sites, "its result is random")
            return False
        stretch, cases, walk = judged.stretch, judged.cases, self._walk_of(judged.stretch)
        try:
            chain = walk.run(cases)
        except UnsupportedError:
            self._compare_whole_with_peer(trial)
            return False
        finally:
            for site in (*walk.wrong, *walk.disputes, *walk.biased()):
                self._first_seen.setdefault(stretch.origin(site), trial)
        if len(chain.outputs) < len(cases):
            raise UndefinedError(chain.undefined_because)
        self.result.reached.update(
            stretch.origin(site)
            for site, operator in stretch.graph.operators()
            if Trait.STRUCTURAL in traits_of(stretch.graph.format, operator)
        )
        is_explained = all(map(equal_in_value, chain.outputs, judged.actual))
        # A wrong operator may be wrong in another way within the model, and is then the one cause.
        if is_explained or stretch in self._suspects or walk.wrong or walk.disputes:
            return chain.meets_undefined
        try:
            spread = Spread(stretch.graph, cases, self._tolerance, walk.stand_in, self._watch(stretch))
            violation = spread.unexplained(judged.actual, tolerant=bool(walk.unjudged))
        except UnsupportedError:
            self._compare_whole_with_peer(trial)
            return False
        if violation:
            tapper = None if stretch.is_whole else self._entries[trial.cases[0].subgraph][0]
            self._suspect(Suspect(stretch, violation, trial, True, tapper))
        elif not is_short(stretch.graph):
            self.result.unjudged = dict.fromkeys(stretch.sites, _TOO_LONG) | self.result.unjudged
        return chain.meets_undefined

    def _suspect(self, suspect: Suspect) -> None:
        known = self._suspects.get(suspect.stretch)
        if known is None or suspect.rank > known.rank:
            self._suspects[suspect.stretch] = suspect

    def _note_margins(self, stretch: Stretch, share: float) -> None:
        margins = self.result.margins
        self.result.reached.update(stretch.sites)
        for site in stretch.sites:
            margins[site] = max(share, margins.get(site, 0.0))

    def _watch(self, stretch: Stretch) -> Watch:
        def watch(step: Step, outputs: Sequence[Array]) -> None:
            self._lane.deadline.check()
            self._ran.add(stretch.origin(step.site))
            self._work[stretch] = self._work.get(stretch, 0.0) + _cost(step, outputs)
            if step.definition.sums and (site := stretch.origin(step.site)) not in self._probes:
                self._probes[site] = sparse_probe(stretch.graph, step, outputs, site)

        return watch

    def _count(self, trial: Trial, outputs: Outputs, open_stretches: Sequence[Judged]) -> None:
        cases = trial.cases[: len(outputs)]
        undefined = sum(
            value.size - int(np.count_nonzero(np.isfinite(value)))
            for case, values in zip(cases, outputs, strict=True)
            for value in values
            if holds_floats(value) and not case.extreme
        )
        if open_stretches:
            with contextlib.suppress(UnsupportedError):
                stand_in, watch = self._walk_of(self._whole).stand_in, self._watch(self._whole)
                spread = Spread(self._graph, cases, self._tolerance, stand_in, watch)
                undefined = spread.undefined_elements
                others = trial.outcomes.keys() - {self._lane.name, *self.result.open_differences}
                self._note_open(
                    open_differences(
                        self._graph, trial, self._lane.name, others, spread, open_stretches, self._tolerance
                    )
                )
        self.result.cases += len(cases)
        self.result.undefined_elements[trial] = undefined
        self.result.judged_elements += max(
            sum(value.size for values in outputs for value in values) - undefined, 0
        )

    def _compare_whole_with_peer(self, trial: Trial) -> None:
        """All that is left when an operator runs neither on the reference nor alone on the lane."""
        if self._peer is None or self._found:
            return
        pairs = zip(trial.outputs(self._lane.name), trial.outputs(self._peer.name), strict=False)
        for place, (actual, theirs) in enumerate(pairs):
            cases = trial.cases[: place + 1]
            if violation := beyond_tolerance(
                self._tolerance, self._graph, cases, actual, theirs, self._peer.name
            ):
                check = Peer(self._lane, self._tolerance, self._peer)
                self._found.append(Counterexample(check, self._model, violation, trial))
                return

    def probe(self) -> None:
        for tapper, _ in self._entries.values():
            tapper.close()
        wrong = {site for stretch, item in self._suspects.items() if item.is_firm for site in stretch.sites}
        probes = [probe for site, probe in self._probes.items() if probe and site not in wrong]
        for found in run_probes(probes, self._check, self._pool):
            self._found.append(replace(found, trial=next(iter(self._trials.values()))))

    def finish(self) -> Assessment:
        result, found = self.result, []
        for stretch, walk in self._walks.items():
            result.unjudged |= {stretch.origin(site): reason for site, reason in walk.unjudged.items()}
            result.reached |= self._ran.intersection(stretch.sites) if walk.has_finished else set()
            result.margins |= {stretch.origin(site): share for site, share in walk.margins.items()}
            for by_site in (walk.wrong, walk.biased(), walk.disputes):
                trials = (self._first_seen[stretch.origin(site)] for site in by_site)
                found += [
                    moved(item, stretch, trial) for item, trial in zip(by_site.values(), trials, strict=True)
                ]
        suspects = list(self._suspects.values())
        for stretch, tally in self._tallies.items():
            is_wrong = stretch in self._suspects and self._suspects[stretch].is_firm
            if not is_wrong and (violation := tally.violation()):
                trials_of = [self._trials[case.origin, case.number] for case in violation.cases]
                tapper = self._entries[trials_of[-1].cases[0].subgraph][0]
                suspects.append(Suspect(stretch, violation, trials_of[-1], True, tapper, trials_of))
        found += confirmed(suspects, self._model, self._check) + self._found
        firsts: dict[Site | None, Counterexample] = {}
        for item in found:
            firsts.setdefault(item.site, item)
        result.found = sorted(firsts.values(), key=lambda item: (item.site is None, item.site or ()))
        return result


def _cost(step: Step, outputs: Sequence[Array]) -> float:
    operands = [value for value in step.inputs if value is not None]
    elements = sum(value.size for value in (*operands, *outputs))
    products = sum(output.size * products_per_element(step, output) for output in outputs[:1])
    if Trait.RECURRENT in step.traits and len(operands) > 1 and outputs and outputs[0].size:
        products = operands[1].size * (outputs[0].size // outputs[0].shape[-1])
    times = max(operands[0].shape[:2]) if operands and operands[0].ndim == 3 else 1
    steps = 1 + _RECURRENT_STEPS * times * (Trait.RECURRENT in step.traits)
    return _STEP_COST * steps + _ELEMENT_COST * elements + _PRODUCT_COST * products
