"""A user's recorded outputs, the lane `expected`, must be what the model computes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...cases.case import Case
from ...errors import UnsupportedError
from ...formats.graph import Array, Graph
from ...lanes.lane_id import RECORDING
from ...lanes.pool import Pool
from ...ops.interpreter import Interpreter
from ...ops.rounding import Expectation
from ...ops.step import Step
from ...processes import spill
from ..bytediff import identical
from ..check import Check, Fault, Rank, Record, Ruling, Tester
from ..error_propagation import Spread
from ..lane_pairs import Relation
from ..naming import name_unjudged
from ..observations import Observations, Trial
from ..stretches import whole_model
from ..tolerance import Tolerance, is_one_operator
from ..violation import Counterexample, Violation


class _Widened(Tolerance):
    """Adds `--atol` and `--rtol` to each bound, since nothing is known of what made a recording."""

    def expect(
        self,
        step: Step,
        extreme: bool,
        observed: Sequence[Array] | None = None,
        inputs: Sequence[Array | None] | None = None,
    ) -> list[Expectation]:
        return list(map(self.tolerant, super().expect(step, extreme, observed, inputs), step.output_tensors))


class Recorded(Check):
    name = "recorded"
    rank = Rank.RECORDING
    cuts = shrinks = False

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Record]:
        records = [item for item in seen.related(Relation.RECORDED) if item.differing]
        names = [item.pair.candidate for item in records if seen.lanes[item.pair.candidate].is_intact]
        if not names:
            return
        own = seen.stand_in or seen.lanes[names[0]]
        check, doubt = cls(own.lane, seen.recording_tolerance), ""

        def differs(trial: Trial) -> bool:
            spill.release()
            recorded = trial.outputs(RECORDING)
            return not all(all(map(identical, recorded, trial.outputs(name))) for name in names)

        with check.on(own.model) as test:
            for trial in dict.fromkeys([*records[0].furthest, *filter(differs, seen.stored)]):
                pool.deadline.check()
                compared = min(len(trial.outputs(name)) for name in (RECORDING, own.name))
                if compared and (violation := test(trial.cases[:compared])):
                    blamed = own.name if violation.expected_from == RECORDING else RECORDING
                    yield Fault(check, Counterexample(own.model, violation), (blamed,), trial)
                    doubt = "another lane differs from it"
                    break
                doubt = doubt or (test.why_untested if compared else f"{own.name} did not run it")
        unjudged = name_unjudged(own.model.graph, Interpreter(own.model.graph).missing())
        doubt = unjudged or (doubt and f"the recorded case could not be judged: {doubt}")
        yield from (Ruling(item.pair, doubt) for item in records)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """Holds the recording against the reference if that can run the model, and else against the lane."""
        try:
            recorded = self._recorded_outputs(on.graph, cases)
            if not is_one_operator(on.graph):
                return Spread(on.graph, cases, self.tolerance).unexplained(recorded, tolerant=True)
            widened = _Widened(**vars(self.tolerance))
            return whole_model(on.graph).measure_directly(widened, cases, recorded).violation
        except UnsupportedError:
            return next(filter(None, self._against_lane(on, cases)), None)

    def summary(self, fault: Fault, at: str) -> str:
        violation = fault.violation
        how = f": {violation.detail}" if violation.detail else " by more than rounding"
        if violation.expected_from != RECORDING:
            return f"the model differs from the recorded outputs{at}{how}"
        how = how.replace("rounding", "the tolerance")
        return (
            f"{fault.lanes[0]} differs from the recorded outputs{at}{how};"
            " the reference has no result there, so either may be wrong"
        )

    def _against_lane(self, on: Tester, cases: Sequence[Case]) -> Iterator[Violation | None]:
        for place, (case, actual) in enumerate(zip(cases, on.outputs(cases), strict=True)):
            if case.expected is not None:
                yield self.tolerance.beyond(on.graph, cases[: place + 1], actual, case.expected, RECORDING)

    def _recorded_outputs(self, graph: Graph, cases: Sequence[Case]) -> list[Sequence[Array]]:
        """A reproducer keeps only those of its last case, so the reference's stand in for the others."""

        def execute(step: Step, case: Case) -> list[Array]:
            return [item.stored for item in self.tolerance.expect(step, case.extreme)]

        if all(case.expected is not None for case in cases):
            return [case.expected or () for case in cases]
        right = Interpreter(graph).run_each(cases, execute)
        return [case.expected or own for case, own in zip(cases, right, strict=True)]
