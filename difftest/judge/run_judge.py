"""Judges the values of one lane: each stretch is within its bound, wrong, or unjudged for a reason.

Detection, reduction, replay and a reproducer's expected values all come from `RunJudge.judge`.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from ..cases.case import Case, Origin
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Site
from ..formats.model import Model
from ..lanes.lane import Lane
from ..lanes.pool import Pool
from ..ops.arithmetic import BF16
from ..ops.cost import cost_of
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..processes import spill
from .bytediff import distance, equal_in_value
from .direction import BiasTally
from .error_propagation import OpenResult, Spread, Watch
from .fusions import are_steps_apart, is_short
from .judgement import NOT_REACHED, Coverage, Judgement, Wrong
from .measured import Measured
from .naming import name_operator, operator_family, operator_ref
from .observations import Trial
from .op_runner import OpRunner
from .open_results import differences_on_undefined_case, open_differences
from .per_operator import OperatorWalk
from .probes import kind_of, needs_probes, probes_for
from .reordering import Reordering
from .stretches import Measurement, Stretch, can_be_divided, repeating, whole_model
from .tally import NEAR, Tally
from .tapped_run import StretchResult, TappedRun
from .taps import Outputs, Tapper, values_of
from .tolerance import Tolerance, is_one_operator
from .violation import Counterexample, Violation

_TOO_LONG = "reading the tensors near it changes the outputs, and too many operators lie between the others"
_LEAST_TRIALS, _TRIALS_FOR_COVERAGE = 4, 16  # generated ones; the second while something is unjudged
_WORK_FOR_COVERAGE, _WORK_WHEN_WRONG, _LANE_CALL_COST = 30.0, 0.05, 6e-4  # rough seconds


class RunJudge:
    """Keeps its tapped models and cut operators loaded from one call of `judge` to the next."""

    def __init__(
        self,
        model: Model,
        lane: Lane,
        tolerance: Tolerance,
        pool: Pool | None = None,
        peer: Lane | None = None,
        measured: Measured | None = None,
    ) -> None:
        """With a `pool` it adds taps and probes, and demands a resolution. A counterexample needs none.

        An operator that the reference lacks is compared with `peer`.
        """
        self._model, self._graph, self._lane, self._tolerance = model, model.graph, lane, tolerance
        self._pool, self._peer, self._measured = pool, peer, measured
        self._whole = whole_model(model.graph)
        self._tappers: dict[int, Tapper] = {}  # by entry
        self._runs: dict[int, TappedRun] = {}
        self._runners: dict[tuple[Stretch, bool], tuple[OpRunner, OpRunner | None]] = {}

    def close(self) -> None:
        runners = (runner for pair in self._runners.values() for runner in pair if runner)
        loaded: list[Tapper | OpRunner] = [*self._tappers.values(), *runners]
        for item in loaded:
            item.close()

    def judge(
        self,
        trials: Iterable[Trial],
        budget: float = math.inf,
        wanted: Callable[[Stretch], bool] = lambda stretch: True,
    ) -> Iterator[Judgement]:
        """Yields one judgement, which is unfinished if the deadline ends the work.

        It takes the trials in order until `budget`, in rough seconds of work, is spent. Those with an aim
        do not count, and must come first.
        """
        self._tally = tally = Tally(wanted, demands_resolution=self._pool is not None)
        is_finished, generated = False, 0
        try:
            for trial in trials:
                if trial.cases[0].origin is Origin.GENERATED and not trial.aim:
                    if generated >= _LEAST_TRIALS and (work := sum(tally.work.values())) > budget:
                        so_far = tally.judgement(self._graph, False)
                        is_covered = not (so_far.undefined_because or NOT_REACHED in so_far.unjudged.values())
                        if is_covered or generated >= _TRIALS_FOR_COVERAGE or work > _WORK_FOR_COVERAGE:
                            break
                    generated += 1
                if self._pool:
                    self._lane.deadline.report(f"judging {self._lane.name}, case {len(tally.trials) + 1}")
                self._add(trial)
            self._probe()
            self._examine()
            is_finished = True
        finally:
            yield tally.judgement(self._graph, is_finished)

    def _add(self, trial: Trial) -> None:
        """Judges a sequence up to a case that has no defined result."""
        spill.release()
        outputs, tally, reason = trial.outputs(self._lane.name), self._tally, ""
        for count in range(len(outputs), 0, -1):
            undefined_because, results = self._judge_sequence(trial, outputs[:count])
            if not undefined_because:
                coverage = self._coverage(trial, outputs[:count], results)
                tally.trials[trial] = replace(coverage, reason=reason or coverage.reason)
                return
            reason = undefined_because
            tally.trials[trial] = Coverage(0, 0, 0, reason)
            differences = differences_on_undefined_case(trial, self._lane.name, count - 1, reason)
            tally.open_differences = differences | tally.open_differences

    def _judge_sequence(
        self, trial: Trial, outputs: Outputs
    ) -> tuple[str, list[tuple[StretchResult, OpenResult]]]:
        """Returns why the cases have no defined result, or "", and the stretches that have open results."""
        cases, reason, found = trial.cases[: len(outputs)], "", []
        for result in self._stretch_results(cases, outputs):
            stretch, measured = result.stretch, result.measured
            if measured and measured.violation and reason:  # an undefined operator may have damaged anything
                continue
            self._tally.in_model.update(
                (own, (trial, place)) for place, own in enumerate(result.cases) if not stretch.is_whole
            )
            if measured:
                self._note(trial, result)
            elif not result.undefined_because and not reason:
                result = self._walk_through(trial, result)
            if result.undefined_because:
                self._tally.open.update(dict.fromkeys(stretch.sites, result.undefined_because))
                reason = reason or result.undefined_because
            elif result.measured and result.measured.open:
                found.append((result, result.measured.open))
        return reason, found

    def _stretch_results(self, cases: Sequence[Case], outputs: Outputs) -> Iterator[StretchResult]:
        entry, graph = cases[0].subgraph, self._graph
        if not can_be_divided(graph, entry) or not all(map(self._fits_ports, cases, outputs)):
            if self._pool is None and is_one_operator(graph):  # cutting it out would give the same model
                measured = self._whole.measure_directly(self._tolerance, cases, outputs)
                yield StretchResult(self._whole, cases, outputs, measured, is_certain=True)
            else:
                yield StretchResult(self._whole, cases, outputs, None)
            return
        if self._pool and entry not in self._tappers:
            self._tappers[entry] = Tapper(graph, entry, self._lane)
        if tapper := self._tappers.get(entry):
            reordering = Reordering(graph, cases, self._tolerance, self._watch(self._whole))
            stands_for = reordering.may_stand_for if self._lane.may_reorder else None
            values, graph = tapper.values(cases, outputs, stands_for), tapper.graph
        else:
            values = [values_of(graph.subgraphs[entry], *pair) for pair in zip(cases, outputs, strict=True)]
        if entry not in self._runs or self._runs[entry].graph is not graph:
            known = self._measured if graph is self._graph else None
            self._runs[entry] = TappedRun(
                graph, entry, self._tolerance, self._lane.deadline, self._pool, self._watch, known
            )
        run, left = self._runs[entry], set[Stretch]()
        if self._pool and self._tolerance.precision == BF16.name:  # in which none of them can be judged
            left = repeating(run.stretches.between(values[0]), graph.subgraphs[entry].outputs)
            self._tally.open |= {site: _TOO_LONG for stretch in left for site in stretch.sites}

        def is_wanted(stretch: Stretch) -> bool:
            is_done = stretch in left or self._is_given_up(stretch) or self._is_clearly_wrong(stretch)
            return self._tally.wanted(stretch) and not is_done

        yield from run.judge(cases, values, is_wanted)

    def _is_clearly_wrong(self, stretch: Stretch) -> bool:
        """Further cases could only give a clearer example, which is not worth much work."""
        tally = self._tally
        is_certain = stretch in tally.violations and tally.violations[stretch][0][0]
        return bool(self._pool and is_certain) and tally.work.get(stretch, 0.0) > _WORK_WHEN_WRONG

    def _is_given_up(self, stretch: Stretch) -> bool:
        """A long stretch in 16 bits that stays unjudged gets only the cases that differ most."""
        is_lowered = bool(self._pool and self._tolerance.precision)
        return is_lowered and stretch.is_far_too_coarse and stretch not in self._tally.violations

    def _fits_ports(self, case: Case, outputs: Sequence[Array]) -> bool:
        """Whether the count of outputs is right, and a tensor that stands twice has one value."""
        body = self._graph.subgraphs[case.subgraph]
        if len(outputs) != len(body.outputs):
            return False
        values = values_of(body, case, outputs)
        ports = zip((*body.inputs, *body.outputs), (*case.inputs, *outputs), strict=True)
        return all(equal_in_value([values[at]], [value]) for at, value in ports if values[at] is not value)

    def _note(self, trial: Trial, result: StretchResult) -> None:
        stretch, measured, tally = result.stretch, result.measured, self._tally
        assert measured is not None
        if measured.is_bounded or measured.violation:
            share = measured.share if result.is_certain else min(measured.share, 1.0)
            tally.shares.update({site: max(share, tally.shares.get(site, 0.0)) for site in stretch.sites})
            tally.resolve(dict.fromkeys(stretch.sites, stretch.resolution))
            if self._is_given_up(stretch):
                tally.unresolved.pop(tuple(stretch.sites), None)
            elif needs_probes(stretch.graph, stretch.resolution):
                tally.unresolved.setdefault(
                    tuple(stretch.sites), (stretch.graph, stretch.origin, result.cases[-1])
                )
        elif measured.open:
            tally.open.update(dict.fromkeys(stretch.sites, measured.open.reason))
        for item in measured.rounded:
            tally.directions.setdefault(stretch, BiasTally()).add(*item)
        if measured.violation:
            self._keep(stretch, measured.violation, trial, result.is_certain)

    def _keep(self, stretch: Stretch, violation: Violation, trial: Trial, is_certain: bool) -> None:
        """Keeps the clearest violation of a stretch. Users look for their own case first."""
        rank = is_certain, trial.cases[0].origin is Origin.RECORDED, violation.clarity
        if stretch not in self._tally.violations or rank > self._tally.violations[stretch][0]:
            self._tally.violations[stretch] = rank, self._wrong(stretch, violation, trial)

    def _wrong(self, stretch: Stretch, violation: Violation, trial: Trial) -> Wrong:
        if stretch.is_whole:
            example = Counterexample(self._model, violation)
            return Wrong(example, trial, None, stretch, violation.cases, at_outputs=violation)
        places = [self._tally.in_model[case] for case in violation.cases]
        cases = tuple(dict.fromkeys(case for own, place in places for case in own.cases[: place + 1]))
        (trial, place), tapper = places[-1], self._tappers.get(stretch.part.subgraph)
        example = Counterexample(Model(stretch.graph), violation, stretch.origin)
        graph, taps = (tapper.graph, tapper.taps) if tapper else (self._graph, ())
        taps = tuple(index for index in taps if index not in self._runs[stretch.part.subgraph].misshapen)
        wrong = Wrong(example, trial, stretch.main_operator, stretch, cases, taps, graph)
        ports = self._graph.subgraphs[stretch.part.subgraph].outputs
        if not set(stretch.part.outputs) <= set(ports):
            return wrong
        outputs = dict(zip(ports, trial.outputs(self._lane.name)[place], strict=True))
        return replace(wrong, at_outputs=_of_model(violation, stretch, cases, ports, outputs))

    def _new_walk(self, stretch: Stretch, mends_weights: bool = True) -> OperatorWalk:
        if (key := (stretch, mends_weights)) not in self._runners:  # a cut operator keeps its weights
            peer = OpRunner(stretch.graph, self._peer) if self._peer else None
            self._runners[key] = OpRunner(stretch.graph, self._lane), peer
        runner, peer = self._runners[key]
        return OperatorWalk(
            runner, self._tolerance, peer, self._watch(stretch, _LANE_CALL_COST), mends_weights
        )

    def _walk_of(self, stretch: Stretch) -> OperatorWalk:
        if stretch not in self._tally.walks:
            self._tally.walks[stretch] = self._new_walk(stretch)
        return self._tally.walks[stretch]

    def _walk_through(self, trial: Trial, result: StretchResult) -> StretchResult:
        """Runs the stretch's operators one by one. If they give its results in turn, those are right."""
        stretch, tally = result.stretch, self._tally
        for operator in (item for _, item in stretch.graph.operators() if item.is_unseeded):
            tally.unjudged |= dict.fromkeys(stretch.sites, f"{operator.name} {operator.randomness}")
            return result
        walk = self._walk_of(stretch)
        try:
            chain = walk.run(result.cases)
            if len(chain.outputs) < len(result.cases):
                return replace(result, undefined_because=chain.undefined_because)
            # A wrong operator may be wrong in another way within the model, and is then the one cause.
            is_wrong = stretch in tally.violations or tally.bears_out.get(stretch)
            has_cause = self._pool and (is_wrong or walk.wrong.keys() - walk.doubtful or walk.disputes)
            if walk.doubtful and not has_cause:
                tally.bears_out.setdefault(stretch, False)
            differs = not has_cause and not all(map(equal_in_value, chain.outputs, result.actual))
            if differs and _is_near(stretch, chain.outputs, result.actual):
                tally.nearly_chained.update(stretch.sites)
            elif differs:
                watch = self._watch(stretch)
                spread = Spread(stretch.graph, result.cases, self._tolerance, walk.stand_in, watch)
                if violation := spread.unexplained(result.actual, tolerant=bool(walk.unjudged)):
                    tally.bears_out[stretch] = True
                    if not (self._pool and walk.doubtful):
                        self._keep(stretch, violation, trial, True)
                elif walk.has_wrong_weights and self._follows_wrong_weights(result, chain.outputs):
                    tally.bears_out[stretch] = True
                elif not is_short(stretch.graph):
                    tally.unjudged = dict.fromkeys(stretch.sites, _TOO_LONG) | tally.unjudged
        except UnsupportedError:
            self._compare_with_peer(trial)
            return result
        finally:
            for site in (*walk.wrong, *walk.disputes, *walk.biased()):
                tally.first_seen.setdefault(stretch.origin(site), trial)
            tally.resolve({stretch.origin(site): item for site, item in walk.resolutions.items()})
            for site, (part, case) in walk.unresolved.items():
                place = stretch.origin(site)
                tally.unresolved.setdefault((place,), (part.graph, {Site(0, 0): place}.__getitem__, case))
        return replace(result, measured=Measurement(open=chain.open))

    def _follows_wrong_weights(self, result: StretchResult, mended: Outputs) -> bool:
        """Whether its results are far nearer to what the lane's own weights give than to `mended`."""
        own = self._new_walk(result.stretch, mends_weights=False).run(result.cases).outputs
        runs = zip(result.actual, own, mended, strict=False)
        return any(distance(actual, one) < distance(actual, other) / 2 for actual, one, other in runs)

    def _compare_with_peer(self, trial: Trial) -> None:
        """Compares whole outputs, which is all that is left if an operator cannot be run alone."""
        if self._peer is None or self._tally.confirmed:
            return
        pairs = zip(trial.outputs(self._lane.name), trial.outputs(self._peer.name), strict=False)
        for place, (actual, theirs) in enumerate(pairs):
            cases = trial.cases[: place + 1]
            if violation := self._tolerance.beyond(self._graph, cases, actual, theirs, self._peer.name):
                self._tally.confirmed.append(Wrong(Counterexample(self._model, violation), trial))
                return

    def _watch(self, stretch: Stretch, extra: float = 0.0) -> Watch:
        """Counts each operator's work, and `extra` seconds more."""

        def watch(step: Step, outputs: Sequence[Array]) -> None:
            self._lane.deadline.check()
            self._tally.work[stretch] = self._tally.work.get(stretch, 0.0) + cost_of(step, outputs) + extra

        return watch

    def _coverage(
        self, trial: Trial, outputs: Outputs, results: Sequence[tuple[StretchResult, OpenResult]]
    ) -> Coverage:
        """Counts the output elements that depend on no open result, and notes who differs in the rest."""
        name, cases, tally = self._lane.name, trial.cases[: len(outputs)], self._tally
        undefined = replace(trial, cases=cases).non_finite_elements(name)
        reason = "the outputs are not finite"
        for result, first in results[:1]:
            where = name_operator(operator_ref(self._graph, result.stretch.origin(first.site)))
            reason = f"{where}: {first.reason}"
            with contextlib.suppress(UnsupportedError, UndefinedError):
                stand_in, watch = self._walk_of(self._whole).stand_in, self._watch(self._whole)
                spread = Spread(self._graph, cases, self._tolerance, stand_in, watch)
                undefined = spread.undefined_elements
                others = trial.outcomes.keys() - {name, *tally.open_differences}
                stretches = [item for item, _ in results]
                tally.open_differences |= open_differences(
                    self._graph, trial, name, others, spread, stretches, self._tolerance
                )
        total = sum(value.size for values in outputs for value in values)
        return Coverage(len(cases), max(total - undefined, 0), undefined, reason if undefined else "")

    def _probe(self) -> None:
        """Runs each stretch that no case has resolved as a model of its own, on other operands."""
        tally, kinds = self._tally, dict[object, Judgement]()
        if not (self._pool and tally.trials):
            return
        for tapper in self._tappers.values():
            tapper.close()
        wrong = {site for item, (rank, _) in tally.violations.items() if rank[0] for site in item.sites}
        for sites, (graph, origin, case) in tally.unresolved.items():
            if sites[-1] in wrong or not needs_probes(graph, tally.resolutions.get(sites[-1])):
                continue
            if (kind := kind_of(graph, case)) not in kinds:
                kinds[kind] = self._judge_alone(Model(graph), probes_for(graph, case))
                for item in kinds[kind].wrong:
                    site = origin(item.site or Site(0, 0))
                    tally.confirmed.append(Wrong(item.example.within(origin), next(iter(tally.trials)), site))
            tally.resolve({origin(site): item for site, item in kinds[kind].resolutions.items()})

    def _judge_alone(self, model: Model, cases: Sequence[Case]) -> Judgement:
        """Takes the cases in turn, until they have resolved the model finely enough."""
        with self._lane.open(model) as loaded:
            pairs = zip(cases, loaded.run(cases) if cases else (), strict=True)
        trials = [
            Trial((case,), {self._lane.name: [outcome]}) for case, outcome in pairs if not outcome.failure
        ]
        with contextlib.closing(RunJudge(model, self._lane, self._tolerance)) as judge:

            def is_open(_: Trial) -> bool:
                resolutions = judge._tally.resolutions.values()
                return not resolutions or needs_probes(model.graph, max(resolutions))

            (judgement,) = judge.judge(takewhile(is_open, trials))
        return judgement

    def _examine(self) -> None:
        """Runs the operators of each kind of wrong stretch alone, to find one wrong or to clear them all."""
        tally, kinds = self._tally, set()
        for stretch, direction in tally.directions.items():
            is_wrong = stretch in tally.violations and tally.violations[stretch][0][0]
            if not is_wrong and (violation := direction.violation()):
                tally.violations.pop(stretch, None)
                self._keep(stretch, violation, next(iter(tally.trials)), True)
        for stretch in sorted(tally.violations, key=lambda item: item.end):
            (is_certain, *_), wrong = tally.violations[stretch]
            violation = wrong.example.violation
            kind = violation.kind, *(operator_family(self._graph, site) for site in stretch.sites)
            is_alone = self._pool is None and len(stretch.sites) == 1
            if stretch.needs_cutting or (is_certain and (is_alone or kind in kinds)):
                continue
            walk, outputs = self._new_walk(stretch), []
            with contextlib.suppress(UnsupportedError):
                outputs = walk.run(violation.cases).outputs
            sure = {site: item for site, item in walk.wrong.items() if site not in walk.doubtful}
            found = [
                Wrong(example.within(stretch.origin), wrong.trial, stretch.origin(site))
                for site, example in (sure or (is_certain and walk.wrong) or walk.biased()).items()
            ]
            # If each operator was within its bound and they give this result, the sampled spread fell short.
            is_explained = not walk.unjudged and outputs and equal_in_value(outputs[-1], violation.actual)
            if found or is_explained:
                del tally.violations[stretch]
                tally.confirmed += [replace(item, at_outputs=wrong.at_outputs) for item in found]
            if (found[0].site == wrong.site) if found else (is_certain and not is_explained):
                kinds.add(kind)


def _is_near(stretch: Stretch, chained: Outputs, actual: Outputs) -> bool:
    """Whether a quantised stretch gives what its operators give in turn, as nearly as a fused group must."""
    is_plain = len(stretch.graph.subgraphs) == 1 and not is_short(stretch.graph)
    pairs = zip(chained, actual, strict=True)
    return is_plain and all(are_steps_apart(stretch.graph, *pair, NEAR.steps - 1) for pair in pairs)


def _of_model(
    violation: Violation,
    stretch: Stretch,
    cases: Sequence[Case],
    ports: Sequence[int],
    outputs: Mapping[int, Array],
) -> Violation:
    """Restates a stretch's violation for the model, whose other outputs may be anything."""
    own = dict(zip(stretch.part.outputs, violation.expectations, strict=False))
    expectations = tuple(
        own.get(index) or Expectation(outputs[index], outputs[index], np.full((), np.inf), np.ones((), bool))
        for index in ports
    )
    evidence = violation.evidence
    return replace(
        violation,
        cases=tuple(cases),
        actual=tuple(outputs[index] for index in ports),
        expected=tuple(item.stored for item in expectations),
        expectations=expectations,
        evidence=evidence and replace(evidence, output=ports.index(stretch.part.outputs[evidence.output])),
    )
