"""Runs a model on a lane one operator at a time, each cut out, for what taps cannot show.

Each operator gets the lane's own earlier results. So an allowed error upstream is never held against
it, even if it is a step function, and the last results are what the whole model should give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Site
from ..lanes.lane import Lane
from ..lanes.outcome import FailureKind, Outcome
from ..ops.cutting import Part
from ..ops.interpreter import Interpreter
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..results import Kind
from .bytediff import same_layouts
from .direction import BiasTally
from .error_propagation import OpenResult, Watch, open_result
from .op_runner import CutOperator, OpRunner
from .probes import needs_probes
from .resolution import Resolution, finest, is_telling, resolution_of
from .tolerance import Tolerance, follows_lane
from .violation import Counterexample, find_violation, has_bound, largest_share, pointwise_operands

_VISITS_A_CASE = 200  # of one operator in a loop; later ones are left to the reference


@dataclass
class Chain:
    """What the operators of one trial gave in turn."""

    outputs: list[list[Array]]  # of each case, up to one that has no defined result
    open: OpenResult | None = None
    undefined_because: str = ""


class OperatorWalk:
    def __init__(
        self,
        runner: OpRunner,
        tolerance: Tolerance,
        peer: OpRunner | None = None,
        watch: Watch = lambda *_: None,
        mends_weights: bool = True,
    ) -> None:
        """An operator that the reference lacks is compared with `peer`.

        With `mends_weights`, later operators get the exact weights where the lane has unpacked wrong ones.
        """
        self._mends_weights = mends_weights
        self.wrong: dict[Site, Counterexample] = {}  # of operators outside their bounds
        self.disputes: dict[Site, Counterexample] = {}  # of operators that differ from the peer's
        self.unjudged: dict[Site, str] = {}
        self.shares: dict[Site, float] = {}  # of operators that had a bound: the largest error over it
        self.resolutions: dict[Site, Resolution | None] = {}
        self.unresolved: dict[Site, tuple[Part, Case]] = {}  # a case of each operator that had no fine one
        self.open: dict[Site, str] = {}  # why an operator had none in some elements
        self.has_finished = False  # some case
        self._watch = watch
        self._tolerance = tolerance
        self._interpreter = Interpreter(runner.graph)
        self._runner = runner
        self._peer = peer
        self._tallies: dict[CutOperator, BiasTally] = {}
        self._weights: dict[Site, list[Array]] = {}
        self._given_up: set[Site] = set()
        self._visits: Counter[Site] = Counter()
        self._chain = Chain([])

    def run(self, cases: Sequence[Case]) -> Chain:
        """Raises UnsupportedError if neither the reference nor the lane can run some operator alone."""
        self._chain = chain = Chain([])
        for case in cases:
            if case.fresh:
                for runner in filter(None, (self._runner, self._peer)):
                    runner.reset()
            self._visits.clear()
            try:
                chain.outputs += self._interpreter.run_each([case], self._execute)
                self.has_finished = True
            except UndefinedError as error:
                chain.undefined_because = str(error)
                break
        return chain

    @property
    def doubtful(self) -> set[Site]:
        """The wrong operators that may be right within the model, where their result is not an output.

        Some runtimes give an output another shape or type, and some do not write one that is only weights.
        """
        misshapen = {site for site, item in self.wrong.items() if item.violation.kind is not Kind.WRONG_VALUE}
        return misshapen | (self.wrong.keys() & self._weights.keys())

    @property
    def has_wrong_weights(self) -> bool:
        return not self._weights.keys().isdisjoint(self.wrong)

    def biased(self) -> dict[Site, Counterexample]:
        return {
            alone.part.origin(Site(0, 0)): alone.counterexample(violation)
            for alone, tally in self._tallies.items()
            if (violation := tally.violation())
        }

    def stand_in(self, step: Step, case: Case) -> list[Array]:
        """Returns the lane's result for an operator that the reference lacks."""
        if case.fresh:
            self._runner.reset()
        return self._unbounded(step, case)[1]

    def _execute(self, step: Step, case: Case) -> list[Array]:
        if step.site in self._weights:
            return self._weights[step.site]
        try:
            outputs = self._judge(step, case)
        except UnsupportedError as error:
            self.unjudged.setdefault(step.site, str(error))
            outputs = self._compare_with_peer(step, case)
        if self._runner.is_weights(step):
            self._weights[step.site] = outputs
        self._watch(step, outputs)
        return outputs

    def _judge(self, step: Step, case: Case) -> list[Array]:
        waits = follows_lane(step) or step.operator.is_custom
        expectations = None if waits else self._expect(step, case)
        right = step.compute() if expectations is None else [item.stored for item in expectations]
        self._visits[step.site] += 1
        if step.site in self._given_up or self._visits[step.site] > _VISITS_A_CASE:
            return right
        alone, outcome = self._runner.run(step, [value.shape for value in right], case.extreme)
        actual = list(outcome.outputs)
        fits = not outcome.failure and same_layouts(actual, right)
        if expectations is None:
            expectations = self._expect(step, case, actual if fits else None)
        if outcome.failure and self._runner.is_weights(step):
            # XNNPACK unpacks weights only for a reader. The whole model must then fit the exact ones.
            self.shares.setdefault(step.site, 0.0)
            return right
        if outcome.failure:
            # The whole model ran, so this says nothing about the user's model.
            if outcome.failure.kind is not FailureKind.ERROR or not any(map(_is_open, expectations)):
                self._given_up.add(step.site)
                self.unjudged.setdefault(step.site, f"on its own, {_why_not(self._runner.lane, outcome)}")
            return right
        if fits and not alone.is_stateful and largest_share(expectations, actual) > 1:
            # A result that is wrong only now and then is no kernel's fault; the whole model will show it.
            again = self._runner.run(step, [value.shape for value in right], case.extreme)[1].outputs
            actual = list(again) if same_layouts(again, right) and not waits else actual
        fitted = actual if fits else _reshaped(actual, right)
        self._hold(step, alone, expectations, actual, fitted)
        if self._mends_weights and step.site in self.wrong and self._runner.is_weights(step):
            self.shares[step.site] = 0.0  # the stretch must fit the exact weights, or else this is blamed
            return right
        return fitted if fits or self.shares.get(step.site, 0.0) <= 1 else right

    def _expect(self, step: Step, case: Case, observed: list[Array] | None = None) -> list[Expectation]:
        expectations = self._tolerance.expect(step, case.extreme, observed)
        for result in (open_result(step, item) for item in expectations if _is_open(item)):
            self._chain.open = self._chain.open or result
            self.open.setdefault(*result)
        return expectations

    def _hold(
        self,
        step: Step,
        alone: CutOperator,
        expectations: list[Expectation],
        actual: list[Array],
        fitted: list[Array],
    ) -> None:
        """`fitted` is `actual` itself if that has the right shapes, and else a reshaped copy."""
        fits = fitted is actual
        margin = largest_share(expectations, fitted)
        if margin > 1 or not any(map(_is_open, expectations)) or any(map(has_bound, expectations)):
            self.shares[step.site] = max(margin, self.shares.get(step.site, 0.0))
            known = self.resolutions.get(step.site)
            is_final = known and known.is_final
            if np.isfinite(margin) and not is_final and is_telling(alone.history[-1], [step.traits]):
                self.resolutions[step.site] = known = finest([known, resolution_of(expectations, fitted)])
            if fits and needs_probes(alone.part.graph, known):
                self.unresolved.setdefault(step.site, (alone.part, alone.history[-1]))
        if margin > 1 or not fits:
            violation = find_violation(expectations, actual, alone.history, pointwise_operands(step))
            earlier = self.wrong.get(step.site)
            if violation and (earlier is None or violation.clarity > earlier.violation.clarity):
                self.wrong[step.site] = alone.counterexample(violation)
        elif expectations and expectations[0].unbiased and not alone.is_stateful:
            self._tallies.setdefault(alone, BiasTally()).add(alone.history[-1], expectations[0], actual[0])

    def _unbounded(self, step: Step, case: Case) -> tuple[CutOperator, list[Array]]:
        alone, outcome = self._runner.run(step, None, case.extreme)
        if outcome.failure or len(outcome.outputs) != len(step.operator.outputs):
            where = f"operator {step.site.position}, {step.operator.name}"
            raise UnsupportedError(f"{where}: on its own, {_why_not(self._runner.lane, outcome)}")
        return alone, list(outcome.outputs)

    def _compare_with_peer(self, step: Step, case: Case) -> list[Array]:
        alone, actual = self._unbounded(step, case)
        if self._peer is None or step.operator.is_random:
            return actual
        _, theirs = self._peer.run(step, None, case.extreme)
        tensors = alone.part.graph.subgraphs[0].output_tensors
        if not theirs.failure and len(theirs.outputs) == len(tensors) and step.site not in self.disputes:
            expectations = [
                self._tolerance.around(value, tensor, case.extreme)
                for value, tensor in zip(theirs.outputs, tensors, strict=True)
            ]
            if violation := find_violation(
                expectations, actual, alone.history, pointwise_operands(step), self._peer.lane.name
            ):
                self.disputes[step.site] = alone.counterexample(violation)
        return actual


def _reshaped(actual: list[Array], right: list[Array]) -> list[Array]:
    if [value.size for value in actual] != [value.size for value in right]:
        return list(actual)
    return [value.reshape(like.shape) for value, like in zip(actual, right, strict=True)]


def _is_open(expected: Expectation) -> bool:
    return bool(expected.undefined.any() or np.isinf(expected.allowed).any())


def _why_not(lane: Lane, outcome: Outcome) -> str:
    if outcome.failure is None:
        return f"{lane.name} gave {len(outcome.outputs)} outputs for it"
    if outcome.failure.is_death:
        return f"{lane.name} {outcome.failure.message}"
    return f"{lane.name} did not run it: {outcome.failure.message}"
