"""A stretch that is right alone must be right within a larger model too.

The bounds check detects this. The counterexample's model has its taps as outputs.
"""

from __future__ import annotations

import bisect
import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...cases.case import Case
from ...errors import UndefinedError
from ...formats.graph import Array, Graph, Subgraph
from ...formats.model import Model
from ...ops.rounding import Expectation
from ...results import Kind
from ..check import Check, Counterexample, Tester
from ..direction import BiasTally
from ..parts import Cutter
from ..saved import Saved, require_within_bounds
from ..stretches import Stretch, Stretches
from ..tapped_run import RunJudge
from ..taps import values_of
from ..violation import Violation
from .bias import Bias


class Context(Check):
    name = "context"
    cuts = shrinks = False

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        return self._first_wrong(on.graph, cases, on.outputs(cases), lambda stretch: True)

    def first_wrong(
        self, model: Model, cases: Sequence[Case], wanted: Callable[[Stretch], bool]
    ) -> tuple[bool, Violation | None]:
        """Tests only some stretches, on a fresh load. Also returns whether the test could be made."""
        cases = [replace(case, subgraph=0) for case in cases]
        with self.lane.open(model) as loaded:
            outputs = [outcome.outputs for outcome in loaded.run(cases)]
        with contextlib.suppress(UndefinedError):
            has_all = all(len(given) == len(model.graph.subgraphs[0].outputs) for given in outputs)
            return has_all, self._first_wrong(model.graph, cases, outputs, wanted)
        return False, None

    def _first_wrong(
        self,
        graph: Graph,
        cases: Sequence[Case],
        outputs: Sequence[Sequence[Array]],
        wanted: Callable[[Stretch], bool],
    ) -> Violation | None:
        body, judge = graph.subgraphs[0], RunJudge(graph, 0, self.tolerance, self.lane.deadline)
        if any(len(given) != len(body.outputs) for given in outputs):
            return None
        values = [values_of(body, *pair) for pair in zip(cases, outputs, strict=True)]
        starts = [place for place, case in enumerate(cases) if case.fresh or not place]
        tallies: dict[Stretch, BiasTally] = {}
        places: dict[Case, int] = {}
        for start, end in zip(starts, [*starts[1:], len(cases)], strict=True):
            for judged in judge.judge(cases[start:end], values[start:end], wanted):
                places.update(zip(judged.cases, range(start, end), strict=True))
                if judged.reading and (violation := judged.reading.violation) and judged.is_firm:
                    last = places[violation.cases[-1]]
                    return of_model(violation, judged.stretch, body, cases[start : last + 1], outputs[last])
                for result in judged.reading.rounded if judged.reading else ():
                    tallies.setdefault(judged.stretch, BiasTally()).add(*result)
        for stretch, tally in tallies.items():
            if violation := tally.violation():
                own = [places[case] for case in violation.cases]
                return of_model(violation, stretch, body, [cases[at] for at in own], outputs[own[-1]])
        return None

    def concluded(self, found: Counterexample) -> Counterexample:
        """Keeps as few stretches around the wrong one as it takes, and those after it if it can.

        Its operands are then the model's inputs, so that the stored bounds hold on any runtime.
        """
        graph, body = found.model.graph, found.model.graph.subgraphs[0]
        stretches = Stretches(graph, 0).between({*body.inputs, *body.outputs})
        at = next((at for at, item in enumerate(stretches) if found.last == found.origin(item.end)), None)
        if at is None:
            return found
        name = graph.operator(stretches[at].end).name

        def shows(model: Model, cases: Sequence[Case]) -> Violation | None:
            _, violation = self.first_wrong(
                model, cases, lambda item: model.graph.operator(item.end).name == name
            )
            return violation if violation and violation.kind is found.violation.kind else None

        cutter = Cutter(found, shows)

        def part(start: int, end: int) -> Counterexample | None:
            return cutter.attempt(
                0, sorted({at for item in stretches[start:end] for at in item.part.positions})
            )

        count = len(stretches)
        before = bisect.bisect_left(range(at + 1), True, key=lambda n: bool(part(at - n, count)))
        if part(at, count):
            before = 0
        if before > at:
            return found
        end = bisect.bisect_left(range(count), True, at + 1, key=lambda n: bool(part(at - before, n)))
        return part(at - before, end) or found

    def describe(self, violation: Violation, at: str) -> str:
        if violation.kind is Kind.BIASED_ROUNDING:
            return Bias(self.lane).describe(violation, at)
        return super().describe(violation, at)

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return require_right_stretch, {}


def of_model(
    violation: Violation, stretch: Stretch, body: Subgraph, cases: Sequence[Case], outputs: Sequence[Array]
) -> Violation:
    """Restates a stretch's violation for the tapped model, whose other outputs may be anything."""
    own = dict(zip(stretch.part.outputs, violation.expectations, strict=False))
    expectations = tuple(
        own.get(index) or Expectation(value, value, np.full((), np.inf), np.ones((), bool))
        for index, value in zip(body.outputs, outputs, strict=True)
    )
    evidence = violation.evidence
    return replace(
        violation,
        cases=tuple(cases),
        actual=tuple(outputs),
        expected=tuple(item.stored for item in expectations),
        expectations=expectations,
        evidence=evidence
        and replace(evidence, output=body.outputs.index(stretch.part.outputs[evidence.output])),
    )


def require_right_stretch(saved: Saved) -> None:
    """The bounds are those for the operands that the stretch had, which earlier outputs hold."""
    expected, outputs = np.load(saved.model.parent / "expected.npz"), saved.last_outputs()
    free = [
        at
        for at in range(len(outputs))
        if f"allowed_{at}" in expected and np.isinf(expected[f"allowed_{at}"]).all()
    ]
    try:
        require_within_bounds(saved)
    except SystemExit as failure:
        earlier = [at for place, at in enumerate(free) if at == place]
        if any(outputs[at].tobytes() != expected[f"output_{at}"].tobytes() for at in earlier):
            sys.exit(
                f"{failure}\nEarlier outputs have changed too, so only `difftest replay` can judge this."
            )
        raise
