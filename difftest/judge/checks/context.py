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
from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Graph, Site, Subgraph
from ...formats.model import Model
from ...ops.cutting import Part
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

_SMALL_PART = 8  # operators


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

    def overwritten(self, found: Counterexample) -> Counterexample | None:
        """Blames an operator that runs meanwhile, if the stretch is right without that one alone."""
        stretches, at = _stretches(found)
        if at is None:
            return None
        cutter, own = _StretchCutter(self, found, stretches[at]), stretches[at].part.positions
        everything = range(len(found.model.graph.subgraphs[0].operators))
        others = [position for position in everything if position > own[0] and position not in own]

        def is_right_without(dropped: Sequence[int]) -> bool:
            return cutter.passes(0, [position for position in everything if position not in dropped])

        if is_right_without(()):
            return None
        count = bisect.bisect_left(
            range(len(others) + 1), True, 1, key=lambda n: is_right_without(others[:n])
        )
        if count > len(others) or not is_right_without(others[count - 1 : count]):
            return None
        writer = others[count - 1]
        around = [position for position in everything if own[0] <= position <= max(own[-1], writer)]
        found = replace(found, site=found.origin(Site(0, writer)), overwrites=True)
        cutter = _StretchCutter(self, found, stretches[at])
        return cutter.attempt(0, sorted({*own, writer})) or cutter.attempt(0, around) or found

    def concluded(self, found: Counterexample) -> Counterexample:
        """Keeps as few stretches before the wrong one as it takes, and those after it if it can.

        Its operands are then the model's inputs, so that the stored bounds hold on any runtime.
        """
        stretches, at = _stretches(found)
        if at is None or (found.overwrites and len(found.part) <= _SMALL_PART):
            return found
        cutter = _StretchCutter(self, found, stretches[at])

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


class _StretchCutter(Cutter):
    """A part fails only if this one stretch is wrong in it, and in the same way."""

    def __init__(self, check: Context, found: Counterexample, stretch: Stretch) -> None:
        super().__init__(found, check.violation)
        self._check, self._kind, self._end = check, found.violation.kind, stretch.end

    def _test(self, part: Part, model: Model, cases: Sequence[Case]) -> Violation | None:
        ran, violation = self._check.first_wrong(
            model, cases, lambda item: part.origin(item.end) == self._end
        )
        if not ran:
            raise UnsupportedError("the part does not run")
        return violation if violation and violation.kind is self._kind else None


def _stretches(found: Counterexample) -> tuple[list[Stretch], int | None]:
    """Returns those of its model, and the place of the wrong one among them."""
    graph, body = found.model.graph, found.model.graph.subgraphs[0]
    stretches = Stretches(graph, 0).between({*body.inputs, *body.outputs})
    places = (at for at, item in enumerate(stretches) if found.last == found.origin(item.end))
    return stretches, next(places, None)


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
