"""The same case must give the same bytes, whatever ran before it and on every load."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...lanes.pool import Pool
from ...results import Kind
from ..blame import fails_on_a_copy, on_any_model
from ..bytediff import identical
from ..check import Check, Fault, Script, Tester
from ..observations import Observations
from ..reduce import LONGEST_HISTORY
from ..saved import Saved, require_same_bytes
from ..violation import Violation


class Stability(Check):
    name = "stability"
    sees_memory_plan = True

    @classmethod
    def detect(cls, seen: Observations, pool: Pool) -> Iterator[Fault]:
        for name, record in seen.lanes.items():
            if record.rerun and record.is_intact and not record.lane.may_reorder:
                trial, again = record.rerun
                pairs = enumerate(zip(trial.outputs(name), again.outputs(name), strict=False))
                place, (first, second) = next(item for item in pairs if not identical(*item[1]))
                cases, detail = again.before + trial.cases[: place + 1], "from one run to the next"
                violation = Violation(Kind.UNSTABLE, cases, detail, second, first, "its first run")
                yield cls.fault_of(record, violation, again)

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """The last sequence must give the same bytes after the earlier ones as on a fresh load."""
        start = max(place for place, case in enumerate(cases) if case.fresh)
        results = []
        for run in (cases, cases[start:]):
            on.loaded.close()
            results.append(on.outputs(run)[-1])
        return None if identical(*results) else unlike_fresh_load(cases, results[0], results[1], bool(start))

    def narrowed(self, fault: Fault, seen: Observations) -> Fault:
        """Puts the largest case first if the fault needs that, since a buffer may be kept from its size."""
        cases = fault.violation.cases
        others = (trial for trial in (*seen.stored, *seen.first) if trial.cases[0] not in cases)
        largest = max(
            others, key=lambda trial: sum(value.size for value in trial.cases[0].inputs), default=None
        )
        if largest is None or self.violation(fault.example.model, cases):
            return fault
        found = self.violation(fault.example.model, largest.cases + cases[-len(fault.trial.cases) :])
        unlocated = (self.lane.name.plain_backend, Kind.UNSTABLE.value, "")
        return fault.showing(found).blaming(known_as=(unlocated,)) if found else fault

    def longer_histories(self, fault: Fault) -> Iterator[tuple[Case, ...]]:
        """For a fault that comes only now and then: repeats the cases, and yields the runs up to a change."""
        cases, before = fault.violation.cases, fault.trial.before
        pattern = cases if len(cases) > len(fault.trial.cases) else before + cases
        history = pattern * (min(2 * fault.trial.earlier, LONGEST_HISTORY) // len(pattern) + 2)
        with self.lane.open(fault.example.model) as loaded:
            outputs = [outcome.outputs for outcome in loaded.run(history)]
        later = range(len(pattern), len(history))
        changes = (place for place in later if not identical(outputs[place], outputs[place % len(pattern)]))
        for place in islice(changes, 3):
            yield history[: place + 1]

    def blamed(self, fault: Fault, seen: Observations) -> Iterator[Fault]:
        # The last case may have been shrunk to zeros, on which a copy shows less than a layer with a bias.
        if fails_on_a_copy(fault) or fails_on_a_copy(fault, backwards=True):
            yield on_any_model(fault)

    def describe(self, violation: Violation, at: str) -> str:
        return f"gives other bytes {violation.detail}{at}"

    def script(self, graph: Graph, violation: Violation) -> Script:
        return require_stable_outputs, {}


def unlike_fresh_load(
    cases: Sequence[Case], seen: tuple[Array, ...], fresh: tuple[Array, ...], has_history: bool = True
) -> Violation:
    detail = "after other runs than on a fresh load" if has_history else "from one load to the next"
    return Violation(Kind.UNSTABLE, tuple(cases), detail, seen, fresh, "a fresh load")


def require_stable_outputs(saved: Saved) -> None:
    runs = saved.runs()
    start = max(at for at, (_, fresh) in enumerate(runs) if fresh)
    require_same_bytes(saved.last_outputs(), saved.last_outputs(runs[start:]))
