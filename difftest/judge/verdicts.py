"""The last stage: computes verdicts from records. Where there is no record, there is no pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..formats.graph import Site
from ..lanes.lane_id import RECORDING, LaneId
from ..options import Options
from ..results import CONVERTED, Comparison, Finding, Verdict, worst
from .bytediff import diff_outputs
from .check import Fault
from .judgement import Judgement
from .lane_pairs import Relation
from .naming import name_unjudged
from .observations import Observations, PairRecord
from .pipeline import Records

_PASSES = (Verdict.IDENTICAL, Verdict.ROUNDING)


@dataclass(frozen=True)
class Verdicts:
    seen: Observations
    records: Records
    findings: Sequence[tuple[Finding, Fault]]
    options: Options
    out_of_time: str = "the check ended"  # completes "... before this was judged"

    def comparisons(self) -> list[Comparison]:
        found = [self._comparison(item) for item in self.seen.pairs if not item.pair.is_implied]
        for item in (item for item in self.seen.pairs if item.pair.is_implied):
            # The user did not ask for this pair, so it shows only if it says what no other does.
            implied = self._comparison(item)
            is_covered = any(other.ran and implied.candidate in other.lanes for other in found)
            if implied.verdict.compared and not (implied.verdict in _PASSES and is_covered):
                found.append(implied)
        found += self.records.by_layers
        for finding, _ in self.findings:
            lane = LaneId(finding.first_lane)
            if not any(item.verdict.failed and lane in item.lanes for item in found):
                itself = Comparison(lane, lane, finding.kind.verdict, reason=finding.summary)
                found.append(self._with_operators(itself, [lane]))
        return found

    def _comparison(self, record: PairRecord) -> Comparison:
        pair = record.pair
        judgements = [self.records.judgements[name] for name in pair.lanes if name in self.records.judgements]
        is_counted = judgements and pair.relation is not Relation.RECORDED and record.needs_judge
        trials = judgements[-1].trials if is_counted else {}
        # Outside the judged trials, only results that are not finite can be counted.
        counts = (
            own.undefined_elements - at.non_finite_elements(pair.baseline) for at, own in trials.items()
        )
        hidden = sum(count for count in counts if count > 0)
        judged_cases = sum(own.cases for own in trials.values())
        verdict, reason = self._verdict(record)
        generated, recorded, remembered = record.compared
        if not any(record.compared) and self.judged(pair.candidate):
            generated = judged_cases  # the reference lacks an operator, and has met the lane at the others
        comparison = Comparison(
            *pair.lanes,
            verdict,
            generated,
            recorded,
            remembered,
            record.differing,
            judged_cases,
            record.non_finite + hidden if trials else 0,
            reason,
            is_exact=pair.relation is Relation.EXACT,
            refused_cases=max((own.refused_cases for own in self.seen.records(pair) if own.runs), default=0),
        )
        if record.shown:
            _, trial, place = record.shown
            tensors = self.seen.model.graph.subgraphs[trial.cases[place].subgraph].output_tensors
            sides = (trial.outputs(name)[place] for name in pair.lanes)
            outputs = diff_outputs([tensor.name for tensor in tensors], pair.lanes, *sides)
            comparison = replace(comparison, case=trial.cases[place].label, outputs=outputs)
        return self._with_operators(comparison, pair.lanes)

    def _with_operators(self, comparison: Comparison, lanes: Sequence[LaneId]) -> Comparison:
        if self.options.no_judge:
            return comparison
        own = [name for name in lanes if name.is_runtime and not self._runs_source(name)]
        judged = set.intersection(*map(self.judged, own)) if own and comparison.verdict.compared else set()
        operators = dict(self.seen.model.graph.operators())
        left = [operator.name for site, operator in operators.items() if site not in judged]
        judgements = filter(None, map(self._judgement_of, own))
        resolutions = [
            found for item in judgements for site, found in item.resolutions.items() if site in judged
        ]
        return replace(
            comparison,
            resolution=max((item.fraction for item in resolutions), default=None),
            resolution_steps=max((item.steps for item in resolutions), default=0) or None,
            operators_total=len(operators),
            operators_judged=len(operators) - len(left),
            unjudged_operators=tuple(sorted(set(left))),
        )

    def _runs_source(self, name: LaneId) -> bool:
        return name in self.seen.lanes and self.seen.lanes[name].model is not self.seen.model

    def judged(self, name: LaneId) -> set[Site]:
        """Returns the lane's operators that were held to a bound, on it or on a path with the same bytes."""
        for lane in self.seen.lanes:
            if name in self.seen.identical_paths(lane):
                if self.is_judged_by_source(lane):
                    return {site for site, _ in self.seen.model.graph.operators()}
                if lane in self.records.judgements:
                    return set(self.records.judgements[lane].shares)
        return set()

    def _judgement_of(self, name: LaneId) -> Judgement | None:
        own = (
            item for lane, item in self.records.judgements.items() if name in self.seen.identical_paths(lane)
        )
        return next(own, None)

    def is_judged_by_source(self, name: LaneId) -> bool:
        """Whether the model of `--against` has bounded a lane whose own operators the reference lacks."""
        own = (item for item in self.seen.related(Relation.MODELS) if item.pair.candidate == name)
        return any(self.records.rulings.get(item.pair) == "" for item in own) and bool(self.seen.stand_in)

    def _verdict(self, record: PairRecord) -> tuple[Verdict, str]:
        pair, lanes = record.pair, list(self.seen.records(record.pair))
        # The judge can rule on a lane even when the reference's lane refuses the model. With another model to
        # compare with, that ruling is left to the comparison with it.
        is_by_judge = pair.relation is Relation.BACKENDS and pair.baseline.is_reference
        is_by_judge &= pair.candidate in self.records.judgements and not self.seen.related(Relation.MODELS)
        # A load that should have succeeded is no refusal.
        loading = (item for item, fault in self.findings if fault.check.name == "loading")
        refusals = [f"{name}: {text}" for name in pair.lanes[is_by_judge:] if (text := self.refusal(name))]
        if refusals and not any(name in item.lanes for item in loading for name in pair.lanes):
            return Verdict.UNSUPPORTED, refusals[-1]
        if findings := self._deciding(record):
            return worst(finding.kind.verdict for finding in findings), findings[0].summary
        if deaths := [lane.death for lane in lanes if lane.death and lane.name.is_runtime]:
            return Verdict.CRASH, deaths[0].message
        if pair.relation in (Relation.PATHS, Relation.EXACT) and record.differing:
            return Verdict.MISMATCH, ""
        if pair.relation is Relation.EXACT and pair.baseline == pair.candidate:
            return Verdict.UNSUPPORTED, "no other runtime takes this model"
        if pair.baseline == RECORDING and not any(case.expected for case in self.seen.samples):
            return Verdict.UNSUPPORTED, "the model has no recorded outputs; give them with --data"
        if doubt := next(filter(None, self._doubts(record)), ""):
            return Verdict.UNDECIDED, doubt
        if not any(record.compared):
            errors = [f"; {lane.name}: {lane.error}" for lane in lanes if lane.error]
            return Verdict.UNSUPPORTED, "no case ran on both lanes" + "".join(errors[-1:])
        return Verdict.ROUNDING if record.differing else Verdict.IDENTICAL, ""

    def _doubts(self, record: PairRecord) -> Iterator[str]:
        """Yields what keeps a pair from passing, the most important first, or ""."""
        pair, lanes = record.pair, list(self.seen.records(record.pair))[::-1]
        for lane in lanes:
            if lane.pending and lane.is_running:
                yield f"{self.out_of_time} before {lane.name} {lane.pending}"
        for lane in (item for item in lanes if item.failed and not item.death):
            yield self.records.rulings.get(lane.name, self.unjudged_error(lane.name))
        yield self.unfinished(record)
        for lane in (item for item in lanes if record.needs_judge and item.name.is_runtime and item.runs):
            if (judgement := self.records.judgements.get(lane.name)) is None:
                yield f"{lane.name} was not judged" if record.differing else ""
                continue
            yield from (judgement.open_differences.get(name, "") for name in pair.lanes)
            if (record.differing or not any(record.compared)) and not self.is_judged_by_source(
                pair.candidate
            ):
                yield name_unjudged(
                    lane.model.graph, {} if judgement.undefined_because else judgement.unjudged
                )
            yield judgement.undefined_because and f"every output is undefined: {judgement.undefined_because}"
        yield self.records.rulings.get(pair, "")
        if record.nan_case:
            yield f"one lane gives NaN and the other a number, on {record.nan_case}"

    def unfinished(self, record: PairRecord) -> str:
        """Returns why the checks did not get to the end of a pair, or ""."""
        lanes = [lane for lane in self.seen.records(record.pair) if lane.runs]
        if not all(lane.is_intact for lane in lanes):
            return ""
        for lane in lanes if record.needs_judge and not self.options.no_judge else ():
            judgement = self.records.judgements.get(lane.name)
            if lane.name.is_runtime and not (judgement and judgement.is_finished):
                count = judgement.cases if judgement else 0
                return f"{self.out_of_time} after {count} cases of {lane.name} were judged"
        needs_ruling = record.pair.relation is Relation.EXACT and any(record.compared)
        needs_ruling |= record.pair.relation in (Relation.RECORDED, Relation.MODELS) and record.differing > 0
        is_ruled = record.pair in self.records.rulings or self._deciding(record)
        if needs_ruling and not is_ruled:
            return f"{self.out_of_time} before {' was compared with '.join(record.pair.lanes[::-1])}"
        return ""

    def unjudged_error(self, name: LaneId) -> str:
        return f"{self.out_of_time} before the error that {name} raised was judged"

    def _deciding(self, record: PairRecord) -> list[Finding]:
        """Returns the findings that fail a pair."""
        relation, lanes = record.pair.relation, set(record.pair.lanes)
        lanes |= (
            {LaneId(CONVERTED)}
            if relation is Relation.MODELS and (record.differing or self.seen.stand_in)
            else set()
        )
        is_across = record.differing or relation is Relation.BACKENDS
        return [
            finding
            for finding, fault in self.findings
            if lanes.intersection(finding.lanes) and fault.check.relation in (None, relation)
            if is_across or fault.check.relation or finding.kind.verdict is Verdict.CRASH
        ]

    def refusal(self, name: LaneId) -> str:
        if (lane := self.seen.lanes.get(name)) is None:
            return self.seen.absent.get(name, "")
        if lane.refusal:
            return lane.refusal.explanation
        return lane.death.message if lane.death and name.is_reference else ""
