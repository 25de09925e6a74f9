"""Gives each comparison and each lane its verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..cases.case import Origin
from ..lanes.discovery import REFERENCE
from ..lanes.staging import conversion_for
from ..options import Options
from ..results import Comparison, Finding, LaneResult, Verdict, backend_of, worst
from .bytediff import diff_outputs
from .check import Check
from .compare import Comparer
from .lane_pairs import Relation
from .tallies import LaneTally, PairTally


class Verdicts:
    def __init__(self, comparer: Comparer, findings: Sequence[tuple[Finding, Check]]) -> None:
        self._comparer = comparer
        self._findings = findings

    def comparisons(self) -> list[Comparison]:
        found = [self._comparison(tally) for tally in self._comparer.pairs]
        for finding, _ in self._findings:
            sides = [item for item in found if finding.lane in (item.baseline, item.candidate)]
            if not any(item.verdict.failed for item in sides):  # the lane disagrees with itself
                found.append(
                    Comparison(finding.lane, finding.lane, finding.kind.verdict, reason=finding.summary)
                )
        return found

    def _comparison(self, tally: PairTally) -> Comparison:
        names = (tally.pair.baseline, tally.pair.candidate)
        verdict, reason = self._verdict(tally)
        counts = (tally.compared[origin] for origin in (Origin.GENERATED, Origin.RECORDED, Origin.REMEMBERED))
        generated, recorded, remembered = counts
        comparison = Comparison(
            *names,
            verdict,
            generated,
            recorded,
            remembered,
            tally.differing,
            tally.judged_cases,
            tally.undefined_elements,
            reason,
        )
        if tally.shown is None:
            return comparison
        trial, place = tally.shown
        case = trial.cases[place]
        tensors = self._comparer.model.graph.subgraphs[case.subgraph].output_tensors
        sides = (trial.outputs(name)[place] for name in names)
        return replace(
            comparison, case=case.label, outputs=diff_outputs([t.name for t in tensors], names, *sides)
        )

    def _verdict(self, tally: PairTally) -> tuple[Verdict, str]:
        pair = tally.pair
        names = (pair.baseline, pair.candidate)
        lanes = [self._comparer.tallies[name] for name in names if name in self._comparer.tallies]
        # The judge can rule on a lane even when the reference lane refuses the model. With another model to
        # compare with, that ruling is left to the comparison with it.
        is_by_judge = (
            pair.relation is Relation.BACKENDS and backend_of(pair.baseline) == REFERENCE and tally.was_judged
        )
        needed = names[1:] if is_by_judge and not self._comparer.lanes.other_lanes else names
        if refusals := [f"{name}: {reason}" for name in needed if (reason := self._refusal(name))]:
            return Verdict.UNSUPPORTED, refusals[-1]
        if findings := [
            item
            for item, check in self._findings
            if set(item.lanes) & set(names) and check.concerns(tally, item.kind)
        ]:
            return worst(finding.kind.verdict for finding in findings), findings[0].summary
        if deaths := [lane.death for lane in lanes if lane.death]:
            return Verdict.CRASH, deaths[0].message
        is_mismatch = pair.relation is Relation.PATHS and tally.differing
        left_out = next((lane.left_out for lane in lanes[::-1] if lane.left_out and not is_mismatch), "")
        if reason := left_out or tally.undecided:
            return Verdict.UNDECIDED, reason
        if not tally.compared:
            errors = [f"; {lane.name}: {lane.error}" for lane in lanes if lane.error]
            return Verdict.UNSUPPORTED, "no case ran on both lanes" + "".join(errors[-1:])
        if not tally.differing:
            return Verdict.IDENTICAL, ""
        return Verdict.MISMATCH if pair.relation is Relation.PATHS else Verdict.ROUNDING, ""

    def _refusal(self, name: str) -> str:
        tally = self._comparer.tallies.get(name)
        if tally is None:
            return self._comparer.lanes.absent.get(name, "")
        if tally.refusal:
            return tally.refusal.explanation
        return tally.error if tally.refused_cases and not tally.runs and not tally.death else ""

    def lanes(self, options: Options) -> list[LaneResult]:
        absent = [
            LaneResult(name, "unsupported", reason) for name, reason in self._comparer.lanes.absent.items()
        ]
        # A lane that had no time for any case has no result, and so counts as having compared nothing.
        tallies = self._comparer.tallies.values()
        known = (tally for tally in tallies if tally.runs or not tally.left_out or not tally.is_running)
        return [self._lane(tally, options) for tally in known] + absent

    def _lane(self, tally: LaneTally, options: Options) -> LaneResult:
        backend = tally.loaded.lane.backend
        graph = tally.loaded.model.graph
        refusal = self._refusal(tally.name)
        notes = list(tally.loaded.notes)
        if graph.format not in backend.formats and not refusal:
            notes.append(f"ran the model repacked as {backend.formats[0]}")
        if (layout := conversion_for(backend, graph)) and not refusal:
            notes.append(f"ran the model after its legacy constant_buffer was converted to a {layout}")
        if tally.refused_cases and not refusal:
            notes.append(f"refused {tally.refused_cases} cases: {tally.error}")
        return LaneResult(
            tally.name,
            "crash" if tally.death else "unsupported" if refusal else "ran",
            tally.death.message if tally.death else refusal,
            backend.version or "",
            options.precision.get(backend.name, ""),
            tally.load_seconds,
            tally.seconds / tally.runs if tally.runs else None,
            tally.memory or None,
            tuple(notes),
            **tally.reported,
        )
