"""`difftest.check`."""

from __future__ import annotations

import contextlib
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..atomic import require_writable
from ..errors import ModelError, UsageError, explaining_no_room, without_numpy_warnings
from ..formats.model import open_model, require_model
from ..formats.search import find_models
from ..lanes.discovery import EXPECTED, BackendSpec, broken_backends, resolve, with_options
from ..lanes.pool import scratch_folder
from ..lanes.thread_paths import CONCURRENT, THREADS
from ..option_kinds import as_strings
from ..options import DEFAULT_OUT, DEFAULT_PATHS, Options, StrPath
from ..results import ModelResult, Result, Verdict
from ..versions import versions_of
from .job import Job, Observer
from .parallel import check_jobs


@dataclass(frozen=True)
class _Interrupted(Result):
    """The result of a run that Ctrl-C ended. It never passes."""

    interrupted: bool = True

    @property
    def problems(self) -> list[str]:
        return ["the run was interrupted"]


@explaining_no_room()
@without_numpy_warnings()
def check(model: StrPath | Sequence[StrPath], **options: Any) -> Result:
    """Checks a model file, a folder, a glob or a list of them.

    The options are the command line's, as listed in docs/usage.md. Bad ones raise UsageError; all
    that is wrong with a model or a runtime is in the result.
    """
    # These import Hypothesis, which the command imports only while its workers start.
    from ..cases.samples import as_files
    from ..conversion.exporting import is_of_torch, save_program

    unknown = options.keys() - {field.name for field in fields(Options)}
    if unknown:
        raise TypeError(f"check() got an unexpected keyword argument {min(unknown)!r}")
    with tempfile.TemporaryDirectory(prefix="difftest-") as folder:
        if "data" in options:
            options["data"] = as_files(options["data"], Path(folder))
        if is_of_torch(options.get("against")):
            graph = require_model(as_strings(model)[0], options.get("ptd"), options.get("memory_limit")).graph
            options["against"] = save_program(options["against"], graph, Path(folder))
        return run_check(as_strings(model), Options(**options), Observer())


def fresh_seed() -> int:
    return secrets.randbelow(10**9)


def check_choices(backends: Sequence[BackendSpec], options: Options) -> None:
    """Refuses options that name what no backend has."""
    known = dict.fromkeys(path for backend in backends for path in backend.paths)
    for path in options.paths or ():
        if path not in (*known, *DEFAULT_PATHS, THREADS, CONCURRENT, "all"):
            raise UsageError(f"unknown import path {path}: these backends have {', '.join(known)}")
    names = [backend.name for backend in backends]
    for name in options.precision:
        if name not in (*names, EXPECTED):
            raise UsageError(f"a precision is declared for {name}, but the backends are {', '.join(names)}")


def backends_for(options: Options, scratch: Path) -> tuple[BackendSpec, ...]:
    backends = tuple(
        with_options(
            resolve(options.backends, scratch, options.exact, options.baseline), options.backend_options
        )
    )
    check_choices(backends, options)
    return backends


def _require_inputs(jobs: Sequence[Job]) -> None:
    """An override that no model has an input for is a typing error."""
    used: set[str] = set()
    unused: set[str] = set()
    for job in jobs:
        keys = (job.options.ranges.keys() | job.options.shapes.keys()) - used
        if keys:
            from ..cases.overrides import unmatched  # with Hypothesis, which a plain run imports later

            with contextlib.suppress(ModelError):
                graph = open_model(job.path, job.options.ptd, job.options.memory_limit).graph
                missing = unmatched(graph, job.options.ranges, job.options.shapes)
                used |= keys - missing
                unused |= missing
    if unused := unused - used:
        raise UsageError(f"no model has an input called {min(unused)}; `difftest inspect` lists the inputs")


@dataclass(frozen=True)
class Plan:
    """What a run is to do."""

    seed: int
    paths: tuple[str, ...]  # in the order of the report
    jobs: tuple[Job, ...]
    missing: tuple[ModelResult, ...]  # for the paths that lead to no model
    named_backends: tuple[str, ...]
    strict: bool
    versions: dict[str, str]
    warnings: tuple[str, ...]

    def begin(self, observer: Observer) -> dict[str, ModelResult]:
        """Returns the results that need no check, by path."""
        for warning in self.warnings:
            observer.warned(warning)
        observer.started(self.seed, len(self.paths))
        for result in self.missing:
            observer.finished(result)
        return {result.path: result for result in self.missing}

    def result(self, results: Mapping[str, ModelResult]) -> Result:
        models = tuple(results[path] for path in self.paths)
        return Result(self.seed, models, self.named_backends, self.strict, self.versions)


def plan_check(
    found: Mapping[str, str],
    options: Options,
    seed: int,
    scratch: Path,
    options_for: Callable[[str], Options] | None = None,
) -> Plan:
    """`found` is what `find_models` gave. `options_for` gives a model options of its own."""
    chosen = {path: options_for(path) if options_for else options for path in found if not found[path]}
    choices = {own.specs: own for own in chosen.values() or [options]}
    resolved = {specs: resolve(specs[0], scratch, *specs[1:]) for specs in choices}
    everyone = [backend for backends in resolved.values() for backend in backends]

    def backends_of(own: Options) -> tuple[BackendSpec, ...]:
        # A setting for the whole run may name a backend that this model leaves out.
        check_choices(list({backend.name: backend for backend in everyone}.values()), own)
        settings = {backend.name: backend.options for backend in with_options(everyone, own.backend_options)}
        backends = resolved[own.specs]
        return tuple(replace(item, options=settings[item.name]) for item in backends)

    run = tuple(found)
    jobs = tuple(
        Job(path, own, backends_of(own), seed, run if own.data else ()) for path, own in chosen.items()
    )
    if not jobs:
        backends_of(options)
    _require_inputs(jobs)
    named = (
        backend.name
        for own in choices.values()
        if own.names_runtimes
        for backend in resolved[own.specs]
        if not backend.is_source
    )
    takes_defaults = not all(own.names_runtimes for own in choices.values())
    return Plan(
        seed,
        tuple(found),
        jobs,
        tuple(ModelResult(path, Verdict.ERROR, problem) for path, problem in found.items() if problem),
        tuple(dict.fromkeys(named)),
        options.strict,
        versions_of(everyone),
        tuple(f"{problem}; it is left out" for problem in (broken_backends() if takes_defaults else ())),
    )


def run_check(patterns: Sequence[str], options: Options, observer: Observer) -> Result:
    if not patterns:
        raise UsageError("no model was named")
    seed = fresh_seed() if options.seed is None else options.seed
    out = Path(options.out)
    if out != Path(DEFAULT_OUT).absolute():  # a run from a read-only folder may never need the default
        require_writable(out, out)
    with scratch_folder() as scratch:
        plan = plan_check(find_models(patterns, out, options.memory_limit), options, seed, scratch)
        results = plan.begin(observer)

        def note(result: ModelResult) -> None:
            results[result.path] = result
            observer.finished(result)

        checks = check_jobs(plan.jobs, len(plan.jobs), options.job_count, scratch, observer, note)
        try:
            with contextlib.closing(checks):
                for _, result in checks:
                    note(result)
        except KeyboardInterrupt:
            reason = "the run was interrupted before it was checked"
            unchecked = {path: ModelResult(path, Verdict.UNDECIDED, reason) for path in plan.paths}
            observer.interrupted(_Interrupted(**vars(plan.result(unchecked | results))))
            raise
    return plan.result(results)
