"""Checks one model on its lanes: compares them, has the checks judge what differs, and gives the verdicts."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..cases.schedule import Schedule
from ..cases.store import remember
from ..catalogue.matching import explained
from ..errors import UnsupportedError, UsageError
from ..formats.graph import Graph, Site
from ..formats.model import Model
from ..judge.check import Check, Counterexample
from ..judge.checks.other_model import input_guide
from ..judge.checks.table import CHECKS
from ..judge.compare import FIRST_CASES, Comparer
from ..judge.conclusion import Conclusion
from ..judge.findings import finding_for, merged, name_operator, operator_ref, with_remedy, with_versions
from ..judge.lane_pairs import LanePairs, Relation
from ..judge.malformed import malformation
from ..judge.triage import Triage
from ..judge.verdicts import Verdicts
from ..lanes.discovery import REFERENCE
from ..lanes.outcome import FailureKind
from ..lanes.pool import Pool
from ..options import DEFAULT_BUDGET_SECONDS
from ..reproducer.folder import save_reproducer
from ..results import Comparison, Finding, ModelResult
from .against import Against
from .job import Job, require_room, set_limits
from .randomness import before_randomness, first_unseeded, of_part, repeats
from .rewrites import RewriteProof

_LARGE_MODEL = 2**26  # bytes. Checking it takes much longer than starting its workers again.
_REPEATS = 8  # generated cases that must repeat, if the model has a random operator


class ModelCheck:
    def __init__(self, job: Job, facts: ModelResult, lanes: LanePairs, pool: Pool) -> None:
        self._job = job
        self._options = options = job.options
        self._model = lanes.model
        self._facts = facts
        self._lanes = lanes
        self._pool = pool
        self._malformation = ""
        self._against = Against(job, lanes, pool) if options.against else None
        set_limits(lanes.lanes.values(), options, self._model.size)
        _require_comparable(self._model.graph)
        require_room(self._model, options)
        self._schedule = Schedule(
            Path(job.path),
            self._model.graph,
            facts.sha256,
            options,
            job.seed,
            input_guide(lanes),
            pool.deadline,
        )
        self._schedule.mixes_signatures = all(lane.backend.runs_signatures for lane in lanes.lanes.values())
        self._warnings = [
            f"no input is called {key}, so its override was not used"
            for key in sorted(self._schedule.unmatched)
        ]
        self._whole, self._cut_because = self._model.graph, ""
        if site := first_unseeded(self._whole):
            self._avoid_randomness(site)
        self._prove_rewrites()

    def _avoid_randomness(self, site: Site) -> None:
        """Keeps the cases on which runs repeat, or else the operators that come before chance does."""
        schedule, named = self._schedule, name_operator(operator_ref(self._whole, site))
        lanes = [lane for lane in self._lanes.leaders(()) if lane.backend.name != REFERENCE]
        if any(
            repeats(lane, self._model, [*schedule.stored, *schedule.samples(_REPEATS)]) for lane in lanes[:1]
        ):
            return
        if any(repeats(lane, self._model, schedule.stored) for lane in lanes[:1]):
            schedule.keep_only_stored()
            self._warnings.append(f"no case was generated, since {named}, is random on those")
            return
        self._model = self._lanes.model = Model(before_randomness(self._whole, site))
        schedule.stored = [replace(case, expected=None) for case in schedule.stored]
        self._cut_because = (
            f"it was judged only up to {named}, which is random;"
            " if an input scales its noise, set that to 0 with --range or --data"
        )

    def _prove_rewrites(self) -> None:
        if layouts := {lane.layout for lane in self._lanes.lanes.values()} - {""}:
            count = max(2, len(self._model.graph.entries))
            proof = RewriteProof(
                self._model.graph, self._schedule.samples(count), self._pool.scratch, self._pool.deadline
            )
            for layout in sorted(layouts):
                if objection := proof.objection(layout):
                    self._lanes.withdraw(layout, objection)

    def run(self, advance: Callable[[int], None]) -> ModelResult:
        comparer = self._compare(advance)
        started, deadline = time.perf_counter(), self._pool.deadline
        with deadline.keeping_results():
            self._malformation = malformation(comparer)
        counterexamples = Triage(comparer, self._options).run()
        with deadline.keeping_results():
            counterexamples = merged(counterexamples)
            counterexamples = [with_remedy(explained(found)) for found in counterexamples]
        by_layers = self._against.conclude(self._schedule.stored, counterexamples) if self._against else []
        if counterexamples and not deadline.remaining:
            self._warnings.append(f"{deadline.reason}, so the findings may not be fully reduced")
        with deadline.keeping_results():
            return self._result(comparer, counterexamples, by_layers, started)
        return self._result(
            comparer, counterexamples, by_layers, started
        )  # Ctrl-C came while it was being saved

    def _result(
        self,
        comparer: Comparer,
        counterexamples: Sequence[Counterexample],
        by_layers: Sequence[Comparison],
        started: float,
    ) -> ModelResult:
        found = self._findings(counterexamples)
        findings = tuple(finding for finding, _ in found)
        judge_seconds = time.perf_counter() - started
        for lane in self._lanes.lanes.values():
            lane.models_served += 1
            if any(lane.name in finding.lanes for finding in findings):  # it may have damaged its process
                lane.retire()
        verdicts = Verdicts(comparer, found)
        comparisons = verdicts.comparisons(by_layers)
        if self._cut_because:
            comparisons = [
                of_part(item, self._model.graph, self._whole, self._cut_because) for item in comparisons
            ]
        conclusion = Conclusion(comparer, comparisons, self._options, self._malformation)
        verdict, reason = conclusion.verdict()
        return replace(
            self._facts,
            verdict=verdict,
            reason="" if findings else reason,
            comparisons=tuple(comparisons),
            findings=findings,
            lanes=tuple(verdicts.lanes(self._options)),
            warnings=(*self._schedule.warnings, *self._warnings, *conclusion.warnings()),
            operators=tuple(sorted({item.name for _, item in self._whole.operators()})),
            gaps=tuple(self._schedule.gaps),
            named_paths=conclusion.named_paths(),
            judge_seconds=judge_seconds,
        )

    def _compare(self, advance: Callable[[int], None], start: float = 0.0) -> Comparer:
        """The time for cases counts from `start`, in seconds of the whole check."""
        options, deadline = self._options, self._pool.deadline
        if options.budget:  # the other half is for the judge
            until, least = (start + options.budget) / 2, 1
        else:
            is_unlimited = options.cases is not None or options.seed is not None
            is_emulated = any(backend.cpu for backend in self._job.backends)  # starting alone takes that long
            until, least = (
                math.inf if is_unlimited else start + DEFAULT_BUDGET_SECONDS * (4 if is_emulated else 1),
                FIRST_CASES,
            )
        used = {name for name, lane in self._lanes.lanes.items() if lane.models_served}
        comparer = Comparer(self._lanes, self._schedule, self._pool, CHECKS)
        comparer.run(until, least, options.cases is None, advance)
        with deadline.keeping_results():
            comparer.close()
        if self._model.size > _LARGE_MODEL:  # the judge needs the memory, and mostly none of these
            for tally in comparer.pairs:
                if tally.pair.relation is Relation.PATHS and not tally.differing:
                    self._lanes.lanes[tally.pair.candidate].retire()
            for lane in self._lanes.lanes.values():
                if lane.backend.name == REFERENCE:
                    lane.retire()
        deaths = (tally.death for name, tally in comparer.tallies.items() if name in used)
        if deadline.remaining and any(death and death.kind is not FailureKind.HANG for death in deaths):
            # An earlier model may have corrupted or filled that worker, so this one gets new workers.
            for lane in self._lanes.lanes.values():
                lane.retire()
            return self._compare(lambda cases: None, deadline.elapsed)
        if options.budget and comparer.is_late and comparer.generated < (options.cases or 0):
            self._warnings.append(f"the budget allowed {comparer.generated} of the {options.cases} cases")
        return comparer

    def _findings(self, counterexamples: Sequence[Counterexample]) -> list[tuple[Finding, Check]]:
        """Saves a reproducer for each fingerprint."""
        out, model_hash = Path(self._options.out), self._facts.sha256
        baselines = [f"{backend.name}:{next(iter(backend.paths))}" for backend in self._job.backends]
        findings: dict[str, tuple[Finding, Check]] = {}
        for found in counterexamples:
            found = with_versions(found, self._job.backends)
            finding = finding_for(self._lanes.model_of(found.check.lane).graph, found, baselines)
            if self._malformation:
                summary = f"the model is malformed ({self._malformation}); on it, {finding.summary}"
                finding = replace(finding, summary=summary)
            # Of two causes in one kernel, the one that the catalogue lacks is shown.
            if finding.fingerprint in findings and (
                finding.defect or not findings[finding.fingerprint][0].defect
            ):
                earlier, check = findings[finding.fingerprint]
                lanes = tuple(dict.fromkeys(earlier.lanes + finding.lanes))
                places = dict.fromkeys([*earlier.also_at, finding.operator, *finding.also_at])
                also_at = tuple(item for item in places if item and item != earlier.operator)
                findings[finding.fingerprint] = replace(earlier, lanes=lanes, also_at=also_at), check
                continue
            finding = finding.marked(self._options.known)
            try:
                finding = save_reproducer(out, self._job.path, model_hash, found, finding)
                if found.check.remembers:
                    remember(out, model_hash, finding.fingerprint, found.trial.cases)
            except UsageError as error:  # the finding matters more than its folder
                self._warnings.append(f"a reproducer was not saved: {error}")
            findings[finding.fingerprint] = finding, found.check
        return list(findings.values())


def _require_comparable(graph: Graph) -> None:
    if not any(graph.subgraphs[entry.subgraph].outputs for entry in graph.entries):
        raise UnsupportedError("the model has no outputs to compare")
