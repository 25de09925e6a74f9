"""A nightly run: checks a suite, or its share of one, saving each result as it comes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..atomic import write_file
from ..formats.search import find_models
from ..hunt.run import CASES, TIMEOUT, HuntConfig, run_hunt
from ..hunt.state import MODELS, file_name
from ..lanes.file_log import FileLog
from ..lanes.pool import scratch_folder
from ..options import OPTIONS, Options, Scope
from ..records import to_plain
from ..report.text import count
from ..results import Hunt, ModelResult, Provenance, Subject
from ..runner.job import Job, Observer
from ..runner.out_folder import reserved
from ..runner.parallel import check_jobs
from ..runner.run import Plan, plan_check
from .checkpoint import Checkpoint
from .conclusion import Conclusion, conclude
from .dependencies import conditions_of, model_files, unknown_dependency
from .folder import HUNT, remove_shard_report, shard_reports
from .history import load_history
from .public_folder import published_files
from .shards import Shard, suite_digest
from .suite import HuntStep, Suite
from .tracking import Run


def run_nightly(
    suite: Suite,
    observer: Observer,
    shard: Shard | None = None,
    scheduler: str | None = None,
    keep_runs: int | None = None,
    public: Path | None = None,
) -> Conclusion:
    out = Path(suite.options.out)
    with contextlib.ExitStack() as stack:
        # Shards run in parallel, and lock the whole folder only to write their reports.
        stack.enter_context(reserved(out, observer.warned, shard.stem if shard else ""))
        load_history(out)  # refuse a damaged history now, rather than after a long run
        checkpoint = Checkpoint(out, shard.stem if shard else "whole", suite.options.seed)
        run = _check(suite, shard, scheduler, checkpoint, observer, published_files(public))
        if suite.accept_lost_coverage:
            run = run.accepting()
        if shard:
            stack.enter_context(reserved(out, observer.warned))
        conclusion = conclude(out, run, keep_runs or suite.keep_runs, is_whole=shard is None, public=public)
        if not conclusion.failure:
            checkpoint.discard()
            # reports from another shard count must not be merged with this run
            for path in shard_reports(out):
                if not shard or not path.stem.endswith(f"-of-{shard.count}"):
                    remove_shard_report(path)
        return conclusion


def _check(
    suite: Suite,
    shard: Shard | None,
    scheduler: str | None,
    checkpoint: Checkpoint,
    observer: Observer,
    published: set[str],
) -> Run:
    began = time.monotonic()
    found = find_models(suite.patterns, Path(suite.options.out), suite.options.memory_limit)
    found = {path: problem for path, problem in found.items() if os.path.realpath(path) not in published}
    labels = {path: suite.label_of(path) for path in found}
    own_labels = list(labels.values())
    hunt, hunted = None, dict[str, Options]()
    if suite.hunt and (shard is None or shard.number == 1):
        hunt, hunted = hunt_for(suite, suite.hunt, checkpoint.seed, observer)
        found |= dict.fromkeys(hunted, "")
        labels |= {path: f"{HUNT}/{Path(path).name}" for path in hunted}
    with scratch_folder() as scratch:
        log = FileLog(scratch)
        plan = plan_check(
            found,
            suite.options,
            checkpoint.seed,
            scratch,
            lambda path: hunted.get(path) or suite.options_for(path),
        )
        if shard:
            share = {*shard.share(own_labels), *(labels[path] for path in hunted)}
            plan = _narrowed(plan, {path for path in found if labels[path] in share})
        checkpoint.begin()
        results = plan.begin(observer)
        conditions = _reusable(plan.jobs, scheduler, checkpoint, observer)
        results |= _recalled(conditions, labels, checkpoint, observer)
        jobs = [job for job in plan.jobs if job.path not in results]
        checked = (job for job in plan.jobs if job.path in conditions)
        models = {os.path.realpath(file) for job in checked for file in model_files(job.path, job.options)}
        with contextlib.closing(_checks(jobs, scheduler, scratch, observer)) as checks:
            for job, result in checks:
                # A file that was edited during the check may have been read in either state.
                if job.path in conditions and conditions[job.path] == conditions_of(job):
                    checkpoint.depend_on(log.news(), models)
                    checkpoint.save(labels[job.path], conditions[job.path], result)
                results[job.path] = result
                observer.finished(result)
    subjects = {path: Subject(labels[path], os.path.abspath(path)) for path in plan.paths}
    subjects |= {job.path: _subject(labels[job.path], job) for job in plan.jobs}
    subjects = {path: replace(item, publishes_data=suite.publish_data) for path, item in subjects.items()}
    provenance = Provenance((checkpoint.run_id,), subjects, str(shard or ""), suite_digest(own_labels))
    return Run(
        replace(plan.result(results), hunt=hunt, fail_on_lost_coverage=suite.fail_on_lost_coverage),
        provenance,
        checkpoint.started,
        time.monotonic() - began,
    )


def _reusable(
    jobs: Sequence[Job], scheduler: str | None, checkpoint: Checkpoint, observer: Observer
) -> dict[str, str]:
    """Returns the conditions of each job whose result can be reused, by path. Says why others cannot."""
    on_cluster = "what a cluster's workers have installed is not known" if scheduler else ""
    obstacles = {job.path: on_cluster or unknown_dependency(job) for job in jobs}
    if checkpoint.is_resumed:
        for reason in dict.fromkeys(filter(None, (checkpoint.objection, *obstacles.values()))):
            observer.warned(f"models of the run of {checkpoint.started} are checked again: {reason}")
    return {job.path: conditions_of(job) for job in jobs if not obstacles[job.path]}


def _recalled(
    conditions: Mapping[str, str], labels: Mapping[str, str], checkpoint: Checkpoint, observer: Observer
) -> dict[str, ModelResult]:
    results = {}
    for path in conditions:
        if saved := checkpoint.recall(labels[path], conditions[path], path):
            results[path] = saved
            observer.finished(saved)
    if results:
        observer.warned(
            f"resuming the run of {checkpoint.started}, with {count(len(results), 'saved result')}"
        )
    return results


def _narrowed(plan: Plan, paths: set[str]) -> Plan:
    jobs = tuple(job for job in plan.jobs if job.path in paths)
    used = {backend.name for job in jobs for backend in job.backends}
    return replace(
        plan,
        paths=tuple(path for path in plan.paths if path in paths),
        jobs=jobs,
        missing=tuple(result for result in plan.missing if result.path in paths),
        named_backends=tuple(name for name in plan.named_backends if name in used),
    )


def _checks(
    jobs: Sequence[Job], scheduler: str | None, scratch: Path, observer: Observer
) -> Generator[tuple[Job, ModelResult], None, None]:
    if jobs and scheduler:
        from .cluster import check_on_cluster

        yield from check_on_cluster(jobs, scheduler)
    elif jobs:
        # An interrupted model is shown but not saved, so that the resumed run checks it again.
        cores = jobs[0].options.job_count
        yield from check_jobs(jobs, len(jobs), cores, scratch, observer, observer.finished)


def _subject(label: str, job: Job) -> Subject:
    options = job.options.anchored()
    own = (name for name, option in OPTIONS.items() if option.scope > Scope.RUN and name != "backends")
    golden = next(
        (item.name for item in job.backends if item.is_golden), options.exact and str(options.exact)
    )
    baseline = next((item.name for item in job.backends if item.is_baseline), None)
    return Subject(
        label,
        os.path.abspath(job.path),
        {backend.name: str(backend.spec) for backend in job.backends},
        {backend.name: dict(backend.options) for backend in job.backends if backend.options},
        dict(options.known),
        options.atol,
        options.rtol,
        options.timeout,
        options.memory_limit,
        {name: to_plain(getattr(options, name)) for name in own} | {"exact": golden, "baseline": baseline},
    )


def hunt_for(
    suite: Suite, step: HuntStep, seed: int, observer: Observer
) -> tuple[Hunt | None, dict[str, Options]]:
    """Runs the suite's hunt. Returns its coverage, and by path the options to check each kept model with."""
    out = Path(suite.options.out)
    options = suite.options_of_hunt(step, {"timeout": TIMEOUT, "cases": CASES})
    observer.warned(f"hunting for {step.seconds:g} s")
    config = HuntConfig(step.seconds, step.selection, step.formats)
    result = run_hunt(config, replace(options, out=out / HUNT, seed=seed), Observer())
    assert result.hunt is not None
    for case in (out / HUNT).glob("remembered/*/*.npz"):
        write_file(out / case.relative_to(out / HUNT), case.read_bytes())
    specs = dict(
        zip(
            result.named_backends,
            (spec for spec in options.backends if spec.backend != "reference"),
            strict=False,
        )
    )
    models: dict[str, Options] = {}
    # longest last, since "litert-" also matches litert-ref
    for backend in sorted(result.hunt.verdicts, key=len):
        own = replace(options, backends=list(dict.fromkeys(["reference", specs.get(backend, backend)])))
        prefix = file_name(f"{backend}-")
        models |= {str(path): own for path in sorted((out / HUNT / MODELS).glob(f"{prefix}*"))}
    return result.hunt, models
