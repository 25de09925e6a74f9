"""The same case must give the same bytes, whatever ran before it and on every load."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from ...cases.case import Case
from ...formats.graph import Array, Graph
from ...results import Kind
from ..bytediff import identical
from ..check import Check, Counterexample, Tester
from ..compare import Comparer
from ..reduce import LONGEST_HISTORY, blaming_no_operator, copying_test
from ..saved import Saved, require_same_bytes
from ..tallies import LaneTally
from ..triage import Triage
from ..trial import Trial
from ..violation import Violation

_FIRST_RUN = "its first run"


class Stability(Check):
    name = "stability"
    sees_memory_plan = True

    @classmethod
    def probe(cls, comparer: Comparer, tally: LaneTally) -> tuple[Violation, Trial] | None:
        """Runs the first cases again after all the others, and the last on a fresh load."""
        firsts, last = (comparer.stored + comparer.first)[:2], comparer.last
        assert last is not None
        if comparer.is_costly and tally.is_reference:
            return None
        if comparer.is_costly:  # the last is rerun below
            firsts = [trial for trial in firsts if trial is not last] or firsts
        seen = []
        with tally.in_time("had run its cases again"):
            for trial, before in zip(firsts, [last, *firsts], strict=False):
                seen.append(_run_again(tally, trial, before.cases, last))
            if last.earlier or not comparer.is_costly:  # an only case has had its run on a fresh load
                tally.unload(last)
                seen.append(_run_again(tally, last, last.before, last))
        return next(filter(None, seen), None)

    @classmethod
    def detect(cls, triage: Triage) -> None:
        # A lane that has changed its model needs no other explanation for changed outputs.
        triage.add_suspected(
            cls, (tally for name, tally in triage.tallies.items() if name not in triage.unreliable)
        )
        if not triage.deadline.remaining:
            triage.found[:] = map(_with_history, triage.found)
        triage.unreliable |= {name for name, tally in triage.tallies.items() if cls.name in tally.suspected}
        triage.erratic |= {name for item in filter(_is_erratic, triage.found) for name in item.lanes}

    @classmethod
    def settle(cls, triage: Triage) -> None:
        """Keeps a wrong-value finding over an instability, if that reproduces more reliably."""
        for erratic in [
            item for item in triage.found if _is_erratic(item) and triage.erratic >= set(item.lanes)
        ]:
            others = [
                item
                for item in triage.found
                if item is not erratic
                and set(item.lanes) & set(erratic.lanes)
                and item.check.name in ("bounds", cls.name)
            ]
            is_firmer = any(
                item.reproduces and (item.site is not None or not erratic.reproduces) for item in others
            )
            if erratic in triage.found:
                triage.found[:] = [
                    item for item in triage.found if item not in ([erratic] if is_firmer else others)
                ]

    def test(self, on: Tester, cases: Sequence[Case]) -> Violation | None:
        """The last sequence must give the same bytes after the earlier ones as on a fresh load."""
        start = max(place for place, case in enumerate(cases) if case.fresh)
        results = []
        for run in (cases, cases[start:]):
            on.loaded.close()
            results.append(on.outputs(run)[-1])
        return (
            None
            if identical(*results)
            else unlike_fresh_load(cases, results[0], results[1], has_history=bool(start))
        )

    def longer_histories(self, found: Counterexample) -> Iterator[tuple[Case, ...]]:
        """For a fault that comes only now and then: repeats the cases, and yields the runs up to a change."""
        pattern = found.trial.before + found.violation.cases
        history = pattern * (min(2 * found.trial.earlier, LONGEST_HISTORY) // len(pattern) + 2)
        with self.lane.open(found.model) as loaded:
            outputs = [outcome.outputs for outcome in loaded.run(history)]
        later = range(len(pattern), len(history))
        changes = (place for place in later if not identical(outputs[place], outputs[place % len(pattern)]))
        for place in islice(changes, 3):
            yield history[: place + 1]

    def concluded(self, found: Counterexample) -> Counterexample:
        fails, cases = copying_test(found)
        # The last case may have been shrunk to zeros, on which a copy shows less than a layer with a bias.
        return blaming_no_operator(found) if fails(cases) or fails(cases[::-1]) else found

    def describe(self, violation: Violation, at: str) -> str:
        return f"gives other bytes {violation.detail}{at}"

    def is_same(self, first: Violation, second: Violation) -> bool:
        return True

    def script(self, graph: Graph) -> tuple[Callable[..., None], dict[str, Any]]:
        return require_stable_outputs, {}


def unlike_fresh_load(
    cases: Sequence[Case], seen: tuple[Array, ...], fresh: tuple[Array, ...], has_history: bool = True
) -> Violation:
    detail = "after other runs than on a fresh load" if has_history else "from one load to the next"
    return Violation(Kind.UNSTABLE, tuple(cases), detail, seen, fresh, "a fresh load")


def _with_history(found: Counterexample) -> Counterexample:
    """Where there was no time to find what must run first, the reproducer has what did."""
    if not isinstance(found.check, Stability) or found.violation.expected_from != _FIRST_RUN:
        return found
    cases = found.trial.before + found.violation.cases
    return replace(found, violation=replace(found.violation, cases=cases))


def _is_erratic(found: Counterexample) -> bool:
    """Whether its outputs change whatever ran before, as memory does that was never written."""
    has_history = any(case.fresh for case in found.violation.cases[1:])
    return isinstance(found.check, Stability) and not (found.reproduces and has_history)


def _run_again(
    tally: LaneTally, trial: Trial, before: tuple[Case, ...], last: Trial
) -> tuple[Violation, Trial] | None:
    if not tally.is_running:
        return None
    again = Trial(trial.cases, {tally.name: tally.loaded.run(trial.cases)}, before, last.earlier + 1)
    seen, now = trial.outputs(tally.name), again.outputs(tally.name)
    if len(now) < len(seen):
        tally.add(again, undefined=False)
    for place, (first, second) in enumerate(zip(seen, now, strict=False)):
        if not identical(first, second):
            cases = trial.cases[: place + 1]
            return Violation(
                Kind.UNSTABLE, cases, "from one run to the next", second, first, _FIRST_RUN
            ), again
    return None


def require_stable_outputs(saved: Saved) -> None:
    runs = saved.runs()
    start = max(at for at, (_, fresh) in enumerate(runs) if fresh)
    require_same_bytes(saved.last_outputs(), saved.last_outputs(runs[start:]))
