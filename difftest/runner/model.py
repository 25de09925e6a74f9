"""Checks one model: sets its lanes and cases up, takes them through the judge, and saves the findings."""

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
from ..judge.blame import remedies
from ..judge.causes import by_fingerprint
from ..judge.check import Fault
from ..judge.checks.bounds import Bounds
from ..judge.checks.table import CHECKS
from ..judge.findings import finding_for, worst_first_key
from ..judge.gaps import conclusion, named_paths
from ..judge.lane_pairs import LanePairs, Relation
from ..judge.naming import name_operator, operator_ref
from ..judge.observations import Observations
from ..judge.observe import FIRST_CASES, Pace, observe
from ..judge.pipeline import Detector, Records, examine
from ..judge.verdicts import Verdicts
from ..lanes.discovery import REFERENCE
from ..lanes.outcome import FailureKind
from ..lanes.pool import Pool
from ..options import DEFAULT_BUDGET_SECONDS
from ..reproducer.folder import save_reproducer
from ..results import Finding, ModelResult, Verdict
from .against import Against
from .coverage import branches_not_taken
from .job import Job, Observer, require_room, set_limits
from .lane_results import lane_results
from .malformed import malformation
from .randomness import before_randomness, first_unseeded, of_part, repeats
from .rewrites import RewriteProof
from .warnings import warnings_for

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
        self._against = Against(job, lanes, pool) if options.against else None
        set_limits(lanes.lanes.values(), options, self._model.size)
        _require_comparable(self._model.graph)
        require_room(self._model, options)
        self._schedule = Schedule(
            Path(job.path),
            self._against.named_graph if self._against else self._model.graph,
            facts.sha256,
            options,
            job.seed,
            self._against.input_guide if self._against else None,
            pool.deadline,
            job.run,
        )
        self._schedule.mixes_signatures = all(lane.backend.runs_signatures for lane in lanes.lanes.values())
        self._warnings = [
            f"no input is called {key}, so its --range or --shape was not used"
            for key in sorted(self._schedule.unmatched)
        ]
        self._whole, self._cut_because = self._model.graph, ""
        if site := first_unseeded(self._whole):
            self._avoid_randomness(site)
        self._prove_rewrites()

    def _avoid_randomness(self, site: Site) -> None:
        """Keeps the cases on which runs repeat, or else the operators that come before chance does."""
        schedule, named = self._schedule, name_operator(operator_ref(self._whole, site))
        operator = self._whole.operator(site)
        random = operator.randomness
        lanes = [lane for lane in self._lanes.leaders(()) if lane.backend.name != REFERENCE]
        if any(
            repeats(lane, self._model, [*schedule.stored, *schedule.samples(_REPEATS)]) for lane in lanes[:1]
        ):
            return
        if any(repeats(lane, self._model, schedule.stored) for lane in lanes[:1]):
            schedule.keep_only_stored()
            self._warnings.append(f"no case was generated, since {named}, {random} on generated inputs")
            return
        self._model = self._lanes.model = Model(before_randomness(self._whole, site))
        if any(case.expected for case in schedule.stored):
            schedule.gaps.append(f"the recorded outputs were not compared, since {named}, {random}")
        schedule.stored = [replace(case, expected=None) for case in schedule.stored]
        advice = "if an input scales its noise, set that to 0 with --range or --data"
        if operator.in_training:
            advice = "export the model for inference"
        self._cut_because = f"it was judged only up to {named}, which {random}; {advice}"

    def _prove_rewrites(self) -> None:
        if layouts := {lane.layout for lane in self._lanes.lanes.values()} - {""}:
            count = max(2, len(self._model.graph.entries))
            proof = RewriteProof(
                self._model.graph, self._schedule.samples(count), self._pool.scratch, self._pool.deadline
            )
            for layout in sorted(layouts):
                if objection := proof.objection(layout):
                    self._lanes.withdraw(layout, objection)

    def run(self, observer: Observer) -> ModelResult:
        seen, deadline = self._observe(observer.advanced), self._pool.deadline
        started = time.perf_counter()
        if flaw := deadline.best("", map(malformation, [seen], [self._pool])):
            for lane in self._lanes.lanes.values():  # it may have damaged their processes
                lane.retire()
            return replace(self._facts, verdict=Verdict.ERROR, reason=f"the model is malformed: {flaw}")
        detectors: list[Detector] = [item.detect for item in CHECKS if item is not Bounds]
        detectors += [] if self._options.no_judge else [Bounds.detect]
        detectors += [self._against.detect] if self._against else []
        # Only a reduced fault has the fingerprint that tells whether the user has accepted it.
        announce = None if self._options.known else observer.found
        records = examine(seen, detectors, self._pool, self._schedule.shrink, announce)
        found = by_fingerprint(self._finding(fault, seen) for fault in records.faults)
        if found and not deadline.remaining:
            self._warnings.append(f"{deadline.reason}, so the findings may not be fully reduced")
        self._warnings += deadline.collected(warnings_for(seen, records, self._options, deadline))
        self._facts = replace(self._facts, branches_not_taken=branches_not_taken(seen, deadline))
        with deadline.keeping_results():
            return self._result(seen, records, found, started)
        return self._result(seen, records, found, started)  # Ctrl-C came while the findings were being saved

    def _finding(self, fault: Fault, seen: Observations) -> tuple[Finding, Fault]:
        deadline = self._pool.deadline
        fault, defect = deadline.best((fault, None), map(explained, [fault]))
        fault = deadline.best(fault, remedies(fault))
        fault = fault.showing(fault.check.stored(fault.example.model.graph, fault.violation))
        return replace(finding_for(fault, seen), defect=defect), fault

    def _result(
        self, seen: Observations, records: Records, found: Sequence[tuple[Finding, Fault]], started: float
    ) -> ModelResult:
        found = [(self._saved(finding.marked(self._options.known), fault), fault) for finding, fault in found]
        found.sort(key=lambda item: worst_first_key(item[0]))
        findings = tuple(finding for finding, _ in found)
        for lane in self._lanes.lanes.values():
            lane.models_served += 1
            if any(lane.name in finding.lanes for finding in findings):  # it may have damaged its process
                lane.retire()
        verdicts = Verdicts(seen, records, found, self._options, self._pool.deadline.reason)
        comparisons = verdicts.comparisons()
        if self._cut_because:
            comparisons = [
                of_part(item, self._model.graph, self._whole, self._cut_because) for item in comparisons
            ]
        verdict, reason, gaps = conclusion(verdicts, comparisons, self._schedule.gaps)
        return replace(
            self._facts,
            verdict=verdict,
            reason="" if findings else reason,
            comparisons=tuple(comparisons),
            findings=findings,
            lanes=tuple(lane_results(verdicts)),
            warnings=(*self._schedule.warnings, *self._warnings),
            operators=tuple(sorted({item.name for _, item in self._whole.operators()})),
            gaps=gaps,
            named_paths=named_paths(verdicts, comparisons),
            judge_seconds=time.perf_counter() - started,
        )

    def _observe(self, advance: Callable[[int], None], start: float = 0.0) -> Observations:
        """The time for cases counts from `start`, in seconds of the whole check."""
        options, deadline, lanes = self._options, self._pool.deadline, self._lanes.lanes
        if options.budget:  # the other half is for the judge
            pace = Pace((start + options.budget) / 2, 1, advance)
        elif options.cases is not None or options.seed is not None:
            pace = Pace(math.inf, FIRST_CASES, advance)
        else:
            is_emulated = any(backend.cpu for backend in self._job.backends)  # starting alone takes that long
            pace = Pace(start + DEFAULT_BUDGET_SECONDS * (4 if is_emulated else 1), FIRST_CASES, advance)
        used = {name for name, lane in lanes.items() if lane.models_served}
        seen = observe(self._lanes, self._schedule, self._pool, options, pace)
        if self._model.size > _LARGE_MODEL:  # the judge needs the memory, and mostly none of these
            paths = (*seen.related(Relation.PATHS), *seen.related(Relation.KERNELS))
            same = [item.pair.candidate for item in paths if not item.differing]
            for name in (name for name in lanes if name in same or name.is_reference):
                lanes[name].retire()
        deaths = (seen.lanes[name].death for name in used)
        if deadline.remaining and any(death and death.kind is not FailureKind.HANG for death in deaths):
            # An earlier model may have corrupted or filled that worker, so this one gets new workers.
            for lane in lanes.values():
                lane.retire()
            return self._observe(lambda cases: None, deadline.elapsed)
        if options.budget and seen.is_cut_short and seen.generated < (options.cases or 0):
            self._warnings.append(f"the budget allowed {seen.generated} of the {options.cases} cases")
        return seen

    def _saved(self, finding: Finding, fault: Fault) -> Finding:
        """Returns the finding with its reproducer, and remembers its cases."""
        out, model_hash = Path(self._options.out), self._facts.sha256
        try:
            finding = save_reproducer(out, self._job.path, model_hash, fault, finding)
            if not fault.check.chooses_cases:
                remember(out, model_hash, finding.fingerprint, fault.trial.cases)
        except UsageError as error:  # the finding matters more than its folder
            self._warnings.append(f"a reproducer was not saved: {error}")
        return finding


def _require_comparable(graph: Graph) -> None:
    if not any(graph.subgraphs[entry.subgraph].outputs for entry in graph.entries):
        raise UnsupportedError("the model has no outputs to compare")
