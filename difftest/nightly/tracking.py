"""Enters a run in the history: which findings are new, persisting or fixed, and what has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..report import losses
from ..results import (
    Change,
    Comparison,
    Finding,
    History,
    Loss,
    ModelResult,
    Provenance,
    Result,
    RunSummary,
    Status,
    TrackedFinding,
    worst,
)
from ..runner.out_folder import digest, moved_to
from . import option_changes, reach
from .folder import SavedCase
from .history import HistoryState, ModelRecord, OpenFinding, RunRecord, Sighting
from .option_changes import bearing_on_findings
from .recheck import Recheck, recheck


@dataclass(frozen=True)
class Run:
    """A run whose models have all been checked."""

    result: Result
    provenance: Provenance
    started: str
    seconds: float
    # Findings whose saved cases passed when a shard reran them, as (label, fingerprint, last seen).
    confirmed: frozenset[tuple[str, str, str]] = field(default_factory=frozenset)
    losses: tuple[Loss, ...] = ()  # of coverage, that shards have found against their own histories

    def accepting(self) -> Run:
        """Returns the run with its lost coverage accepted."""
        subjects = self.provenance.subjects
        accepted = {path: replace(subject, accepts_lost_coverage=True) for path, subject in subjects.items()}
        return replace(self, provenance=replace(self.provenance, subjects=accepted))


def track(out: Path, state: HistoryState, run: Run, keep_runs: int) -> tuple[Result, HistoryState]:
    """Returns the run's result with its history attached, and the new state. Writes nothing to `out`."""
    labels = {path: subject.label for path, subject in run.provenance.subjects.items()}
    return _Tracker(out, state.relabelled(labels), run).track(keep_runs)


def summary_of(
    run: Run, models: Sequence[ModelResult], findings: Iterable[TrackedFinding], lost: Iterable[Loss]
) -> RunSummary:
    return RunSummary(
        run.started,
        run.result.seed,
        dict(Counter(model.verdict.value for model in models)),
        dict(Counter(item.status.value for item in findings)),
        run.seconds,
        dict(Counter(model.verdict.value for model in models if model.verdict.failed and not model.failed)),
        losses.counts(lost),
    )


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[Change, ...]:
    pairs = (Change(name, before.get(name, ""), after.get(name, "")) for name in {**after, **before})
    return tuple(change for change in pairs if change.before != change.after)


def _forerunners(finding: Finding, earlier: Mapping[str, OpenFinding]) -> list[OpenFinding]:
    """Returns the open findings that are this one, under its own fingerprint or an earlier release's.

    A release may split a finding and leave one half the old fingerprint. Once the history holds both halves,
    the old fingerprint no longer stands for the other half.
    """
    own = earlier.get(finding.fingerprint)
    settled = own.finding.earlier_fingerprints if own else ()
    names = [finding.fingerprint, *(name for name in finding.earlier_fingerprints if name not in settled)]
    return [earlier[name] for name in names if name in earlier]


def _with_finding(model: ModelResult, finding: Finding) -> ModelResult:
    verdict = finding.kind.verdict
    comparison = Comparison(
        finding.first_lane,
        finding.first_lane,
        verdict,
        remembered_cases=1,
        reason=f"in a saved case, {finding.summary}",
    )
    return replace(
        model,
        verdict=worst((model.verdict, verdict)),
        reason="",
        comparisons=(*model.comparisons, comparison),
        findings=(*model.findings, finding),
    )


def _compared_lanes(model: ModelResult) -> set[str]:
    compared = (item for item in model.comparisons if item.verdict.compared)
    idle = {lane.name for lane in model.lanes if lane.status != "ran"}
    return {name for item in compared for name in (item.baseline, item.candidate)} - idle


class _Tracker:
    def __init__(self, out: Path, state: HistoryState, run: Run) -> None:
        self._out = out
        self._state = state
        self._run = run
        self._versions_key = digest(run.result.versions)
        self._flags = {
            subject.label: option_changes.flags_of(subject, run.result.strict)
            for subject in run.provenance.subjects.values()
        }
        self._unsettled: dict[str, list[OpenFinding]] = {}
        for item in state.findings:
            self._unsettled.setdefault(item.label, []).append(item)
        self._records: dict[str, ModelRecord] = {}
        self._open: list[OpenFinding] = []
        self._tracked: list[TrackedFinding] = []
        self._cases: list[SavedCase] = []
        self._reviews: list[reach.Review] = []

    def track(self, keep_runs: int) -> tuple[Result, HistoryState]:
        run, state = self._run, self._state
        models = tuple(map(self._enter_model, run.result.models))
        if not run.provenance.shard:
            self._enter_absent(keep_runs)
        lost = reach.worst_first(item for review in self._reviews for item in review.losses)
        summary = summary_of(run, models, self._tracked, lost)
        record = RunRecord(run.provenance.run_ids, summary, self._versions_key, tuple(self._cases))
        runs = (*state.runs, record)[-keep_runs:]
        history = History(
            tuple(item.summary for item in runs),
            tuple(sorted(self._tracked, key=lambda item: list(Status).index(item.status))),
            provenance=run.provenance,
            lost_coverage=lost,
        )
        result = replace(run.result, models=models, history=self._with_changes(history))
        return result, HistoryState(runs, self._records, tuple(self._open), self._versions_in_use(runs))

    def _enter_model(self, model: ModelResult) -> ModelResult:
        run = self._run
        subject = run.provenance.subjects[model.path]
        label, record = subject.label, self._state.models.get(subject.label)
        earlier = {item.finding.fingerprint: item for item in self._unsettled.pop(label, ())}
        unseen = dict(earlier)
        good = record.lanes if record else {}
        findings = []
        for finding in model.findings:
            forerunners = _forerunners(finding, earlier)
            for forerunner in forerunners:
                unseen.pop(forerunner.finding.fingerprint, None)
            item = min(forerunners, key=lambda item: item.first_seen, default=None)
            case = SavedCase.of(finding, model.sha256)
            status = Status.PERSISTING if item else Status.NEW
            item = item or OpenFinding(label, finding, case, run.started, "", good.get(finding.first_lane))
            # A shard may report a finding because its old case still fails. Keep that case for rechecks.
            if finding.repro and case.reproducer != item.case.reproducer:
                item = replace(item, case=case)
            findings.append(self._enter_seen(item, finding, status, model))
        model = replace(model, findings=tuple(findings))
        for item in unseen.values():
            is_confirmed = (*item.key, item.last_seen) in run.confirmed
            outcome = Recheck(Status.FIXED) if is_confirmed else recheck(self._out, item, model, subject)
            if not outcome.finding:
                self._enter(item, outcome.status, model.path, model.sha256, outcome.note)
            # Under today's fingerprint it may turn out to be a finding that is entered already.
            elif all(seen.fingerprint != outcome.finding.fingerprint for seen in model.findings):
                model = _with_finding(model, self._enter_seen(item, outcome.finding, outcome.status, model))
        flags = self._flags[label]
        sighting = Sighting(run.started, model.sha256, self._versions_key, bearing_on_findings(flags))
        entered = ModelRecord(
            model.path,
            model.verdict,
            model.sha256 or (record.model_hash if record else ""),
            good | dict.fromkeys(sorted(_compared_lanes(model)), sighting),
            backends=reach.reach_of(model),
            options=flags,
        )
        self._reviews.append(self._review(record, entered, model))
        self._records[label] = self._reviews[-1].record
        return model

    def _review(self, before: ModelRecord | None, after: ModelRecord, model: ModelResult) -> reach.Review:
        subject, backends = self._run.provenance.subjects[model.path], self._run.result.versions
        if before and self._state.runs:
            review = reach.review(before, after, self._state.runs[-1].summary.started)
            lost = (replace(loss, reason=reach.reason_for(loss, model, backends)) for loss in review.losses)
            review = replace(review, losses=tuple(lost))
        else:  # this history does not know the model, but a shard's may have
            own = (item for item in self._run.losses if f"{item.subject} on ".startswith(f"{after.path} on "))
            review = reach.Review(after, tuple(own))
        return review.accepted() if subject.accepts_lost_coverage else review

    def _enter_seen(self, item: OpenFinding, finding: Finding, status: Status, model: ModelResult) -> Finding:
        finding = replace(finding, status=status.value, repro=finding.repro or item.finding.repro)
        item = replace(item, finding=finding, last_seen=self._run.started)
        self._enter(item, status, model.path, model.sha256)
        return moved_to(self._out, finding)

    def _enter_absent(self, keep_runs: int) -> None:
        """Keeps the records of models that this run lacked, until the last run that had them is dropped."""
        for label, record in self._state.models.items():
            if label not in self._records and record.runs_absent < keep_runs:
                self._records[label] = replace(record, runs_absent=record.runs_absent + 1)
                for item in self._unsettled.get(label, ()):
                    self._enter(item, Status.UNCONFIRMED, label, "", "the model was not part of this run")

    def _enter(self, item: OpenFinding, status: Status, path: str, model_hash: str, note: str = "") -> None:
        changes: tuple[Change, ...] = ()
        flags, is_compared = bearing_on_findings(self._flags.get(item.label)), False
        if good := item.last_good:
            is_compared = option_changes.are_comparable(good.options, flags)
            changes = option_changes.changes(good.options, flags)
            changes += _changes(self._state.versions[good.versions], self._run.result.versions)
            changes += _changes({path: good.model_hash}, {path: model_hash or good.model_hash})
        finding = replace(moved_to(self._out, item.finding), status=status.value)
        since = good.started if good else ""
        self._tracked.append(
            TrackedFinding(
                path, finding, status, item.first_seen, item.last_seen, since, changes, note, is_compared
            )
        )
        self._cases.append(item.case)
        if status is not Status.FIXED:
            self._open.append(item)

    def _with_changes(self, history: History) -> History:
        state = self._state
        history = replace(
            history,
            changed_standings=reach.worst_first(item for review in self._reviews for item in review.changes),
        )
        if not state.runs:
            return history
        paths = {subject.label: path for path, subject in self._run.provenance.subjects.items()}

        def present(records: Mapping[str, ModelRecord]) -> dict[str, ModelRecord]:
            return {
                paths.get(label, label): record
                for label, record in records.items()
                if not record.runs_absent and (label in paths or not self._run.provenance.shard)
            }

        both = present(state.models), present(self._records)
        processors = _changes(*(reach.processors(side.values()) for side in both))
        return replace(
            history,
            changed_verdicts=reach.worst_first(
                _changes(*({path: m.verdict.value for path, m in side.items()} for side in both))
            ),
            changed_models=_changes(*({path: m.model_hash for path, m in side.items()} for side in both)),
            changed_options=option_changes.changes_by_option(
                *({path: m.options for path, m in side.items()} for side in both)
            ),
            changed_versions=_changes(state.versions[state.runs[-1].versions], self._run.result.versions)
            + tuple(change for change in processors if change.before and change.after),
        )

    def _versions_in_use(self, runs: Iterable[RunRecord]) -> dict[str, dict[str, str]]:
        keys = {run.versions for run in runs}
        keys |= {item.versions for record in self._records.values() for item in record.lanes.values()}
        keys |= {item.last_good.versions for item in self._open if item.last_good}
        known = self._state.versions | {self._versions_key: self._run.result.versions}
        return {key: known[key] for key in sorted(keys)}
