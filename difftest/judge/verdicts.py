"""Gives each comparison and each lane its verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..cases.case import Origin
from ..formats.graph import Site
from ..lanes.discovery import EXPECTED, REFERENCE
from ..lanes.staging import conversion_for
from ..options import Options
from ..results import Comparison, Finding, LaneResult, Verdict, backend_of, worst
from .bytediff import diff_outputs
from .check import Check
from .checks.loading import Loading
from .compare import Comparer
from .lane_pairs import Relation
from .tallies import LaneTally, PairTally


class Verdicts:
    def __init__(self, comparer: Comparer, findings: Sequence[tuple[Finding, Check]]) -> None:
        self._comparer = comparer
        self._findings = findings

    def comparisons(self, others: Sequence[Comparison] = ()) -> list[Comparison]:
        found = [self._with_operators(self._comparison(tally)) for tally in self._comparer.pairs]
        found += others
        for finding, _ in self._findings:
            lane = finding.first_lane
            sides = [item for item in found if lane in (item.baseline, item.candidate)]
            if not any(item.verdict.failed for item in sides):  # the lane disagrees with itself
                comparison = Comparison(lane, lane, finding.kind.verdict, reason=finding.summary)
                found.append(self._with_operators(comparison))
        return found

    def _with_operators(self, comparison: Comparison) -> Comparison:
        if not comparison.verdict.compared:
            judged: set[Site] = set()
        else:
            names = (comparison.baseline, comparison.candidate)
            others = {lane.name for lane in self._comparer.lanes.other_lanes}
            own = (
                name for name in names if name not in others and backend_of(name) not in (REFERENCE, EXPECTED)
            )
            sides = list(map(self._judged, own))
            judged = set.intersection(*sides) if sides else set()
        operators = dict(self._comparer.model.graph.operators())
        left = [operator.name for site, operator in operators.items() if site not in judged]
        return replace(
            comparison,
            operators_total=len(operators),
            operators_judged=len(operators) - len(left),
            unjudged_operators=tuple(sorted(set(left))),
        )

    def _judged(self, name: str) -> set[Site]:
        """A lane that has agreed with a judged import path in every byte is judged with it."""
        tally = self._comparer.tallies.get(name)
        if tally and tally.judged is not None:
            return tally.judged
        baselines = (
            item.pair.baseline
            for item in self._comparer.pairs
            if item.pair.relation in (Relation.PATHS, Relation.KERNELS)
            if item.pair.candidate == name != item.pair.baseline and item.compared and not item.differing
        )
        return next(map(self._judged, baselines), set())

    def _comparison(self, tally: PairTally) -> Comparison:
        names = (tally.pair.baseline, tally.pair.candidate)
        verdict, reason = self._verdict(tally)
        counts = (tally.compared[origin] for origin in (Origin.GENERATED, Origin.RECORDED, Origin.REMEMBERED))
        generated, recorded, remembered = counts
        if not tally.compared and tally.was_judged and self._judged(names[1]):
            generated = (
                tally.judged_cases
            )  # the reference lacks an operator, and has met the lane at the others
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
            is_exact=tally.pair.relation is Relation.EXACT,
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
        findings = [
            item
            for item, check in self._findings
            if set(item.lanes) & set(names) and check.concerns(tally, item.kind)
        ]
        # A load that should have succeeded is no refusal.
        faulty = {name for item, check in self._findings if isinstance(check, Loading) for name in item.lanes}
        refusals = [f"{name}: {self._refusal(name)}" for name in needed if self._refusal(name)]
        if refusals and (faulty.isdisjoint(names) or not findings):
            return Verdict.UNSUPPORTED, refusals[-1]
        if findings:
            return worst(finding.kind.verdict for finding in findings), findings[0].summary
        if deaths := [lane.death for lane in lanes if lane.death]:
            return Verdict.CRASH, deaths[0].message
        must_agree = pair.relation in (Relation.PATHS, Relation.EXACT)
        if must_agree and tally.differing:
            return Verdict.MISMATCH, ""
        left_out = next((lane.left_out for lane in lanes[::-1] if lane.left_out), "")
        doubt = next((lane.doubt for lane in lanes[::-1] if lane.doubt), "")
        if reason := left_out or doubt or tally.undecided:
            return Verdict.UNDECIDED, reason
        if pair.relation is Relation.EXACT and pair.baseline == pair.candidate:
            return Verdict.UNSUPPORTED, "no other runtime takes this model"
        if pair.baseline == EXPECTED and not any(case.expected for case in self._comparer.schedule.stored):
            return Verdict.UNSUPPORTED, "the model has no recorded outputs; give them with --data"
        if not tally.compared:
            errors = [f"; {lane.name}: {lane.error}" for lane in lanes if lane.error]
            return Verdict.UNSUPPORTED, "no case ran on both lanes" + "".join(errors[-1:])
        return Verdict.ROUNDING if tally.differing else Verdict.IDENTICAL, ""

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
            options.precision.get(backend.name, tally.loaded.precision),
            tally.load_seconds,
            tally.seconds / tally.runs if tally.runs else None,
            tally.memory or None,
            tuple(notes),
            reports_precision=bool(tally.loaded.precision) and backend.name not in options.precision,
            processor=tally.loaded.lane.processor,
            **tally.reported,
        )
