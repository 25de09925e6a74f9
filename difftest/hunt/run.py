"""A hunt: generates models and checks them until the time is up."""

from __future__ import annotations

import contextlib
import importlib.util
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

from ..errors import UsageError
from ..formats.files import write_model
from ..formats.graph import Graph
from ..formats.table import WRITABLE
from ..judge.lane_pairs import takes
from ..lanes.backend_files import backend_files
from ..lanes.discovery import EXPECTED, REFERENCE, BackendSpec, registered_backend
from ..lanes.pool import Pool, scratch_folder
from ..options import DEFAULT_PATHS, Options
from ..results import (
    Coverage,
    Finding,
    Hunt,
    ModelResult,
    Novelty,
    Result,
    Verdict,
    backend_of,
    by_likely_cause,
    worst,
)
from ..runner.job import Job, Observer
from ..runner.out_folder import digest, file_hash, reserved
from ..runner.parallel import check_guarded, check_jobs
from ..runner.run import backends_for, fresh_seed
from ..versions import code_digest, versions_of
from .generation import Target, targets_for
from .resuming import Replay, bring_remembered, replayed, settle
from .selection import Selection
from .shrinking import smaller_model
from .state import BackendState, State, as_of_now, keep, keep_finding, key_of, load_state
from .steering import Attempt, Steering, family_of

CASES = 20  # default number of cases for each model
TIMEOUT = 5.0  # default in seconds; short because the models are tiny
_SHRINKING_SECONDS = 20.0  # for one finding
_SAVING_SECONDS = 5.0


@dataclass(frozen=True)
class HuntConfig:
    """What to generate, and for how long."""

    seconds: float
    selection: Selection = Selection()  # noqa: RUF009
    formats: Sequence[str] = ()


def run_hunt(config: HuntConfig, options: Options, observer: Observer) -> Result:
    out = Path(options.out)
    with reserved(out, observer.warned, "hunt"), scratch_folder() as scratch, Pool(scratch, 1) as pool:
        hunter = _Hunter(config, options, observer, pool)
        try:
            hunter.hunt()
        finally:
            hunter.save()
        return hunter.result()


class _Hunter:
    def __init__(self, config: HuntConfig, options: Options, observer: Observer, pool: Pool) -> None:
        self._began = self._saved = time.monotonic()
        self._config, self._options, self._observer, self._pool = config, options, observer, pool
        self._out = Path(options.out)
        self._seed = fresh_seed() if options.seed is None else options.seed
        self._state = load_state(self._out)
        named = backends_for(options, pool.scratch)
        if str(options.exact) == EXPECTED:
            raise UsageError("--exact expected needs recorded outputs, and a generated model has none")
        self._golden = [item for item in named if item.is_golden and item.name != REFERENCE]
        self._baseline = [item for item in named if item.is_baseline and not item.is_golden]
        tested = [item for item in named if not item.is_golden and not item.is_baseline]
        self._backends = {item.name: item for item in tested if item.name != REFERENCE or len(tested) == 1}
        formats = {
            name: _formats_of(backend, config.formats, self._golden)
            for name, backend in self._backends.items()
        }
        selection = config.selection
        selection.check(sorted({item for some in formats.values() for item in some}))
        self._steerings = {
            name: Steering(
                self._backend_state(backend),
                {format: selection.targets(format, backend) for format in formats[name]},
                partial(selection.admits, backend=backend),
            )
            for name, backend in self._backends.items()
        }
        for name in (name for name, own in self._steerings.items() if not any(own.targets.values())):
            raise UsageError(f"these operators and dtypes leave nothing to generate for {name}")
        # One lane of the reference is enough to compare with.
        reference = registered_backend(REFERENCE)
        self._reference = replace(
            reference, paths={"copy": reference.paths["copy"]}, is_golden=str(options.exact) == REFERENCE
        )
        self._pending: dict[str, Attempt] = {}  # by model path
        self._shrunk = False  # the first finding is shrunk even when the time is up

    def _backend_state(self, backend: BackendSpec) -> BackendState:
        options = self._options
        standard = (options.precision.get(backend.name), dict(options.bounds), options.atol, options.rtol)
        paths, golden = options.paths or DEFAULT_PATHS, [str(options.exact)] if options.exact else []
        golden += [f"baseline {item.name} {item.version}" for item in self._baseline]
        conditions = digest(
            [backend.version, dict(backend.options), options.values, paths, standard, *golden]
        )
        files = digest(
            sorted(
                file_hash(file)
                for item in (backend, *self._golden, *self._baseline)
                for file in backend_files(item)
            )
        )
        state = self._state.backends.get(backend.name, BackendState(conditions))
        if state.conditions != conditions or state.files not in ("", files):
            found = {key: result for key, result in state.kept.items() if result.findings}
            state = BackendState(conditions, kept=found, seeds=state.seeds, code=state.code)
        state.files = files
        self._state.backends[backend.name] = state
        return state

    def hunt(self) -> None:
        self._observer.started(self._seed, 0)
        for name, backend in self._backends.items():
            state = self._steerings[name].state
            for key in list(state.kept):
                self._revisit(backend, key, may_be_renamed=state.code != code_digest())
            state.code = code_digest()
        self._began = time.monotonic()
        cores = self._options.job_count
        with contextlib.closing(check_jobs(self._jobs(), cores, cores, self._pool.scratch)) as checks:
            for job, result in checks:
                self._learn(job, self._pending.pop(job.path), result)
                shutil.rmtree(Path(job.path).parent)
                if time.monotonic() > self._saved + _SAVING_SECONDS:
                    self.save()

    def _revisit(self, backend: BackendSpec, key: str, may_be_renamed: bool) -> None:
        """Tests what an earlier hunt has kept, so that the report holds nothing that is no longer so."""
        state = self._steerings[backend.name].state
        novelties = {item.novelty for item in state.kept[key].findings} - {None}
        if novelties - {Novelty.NEW, Novelty.SHARED} and not self._baseline:
            state.forget(key, [])
            return
        saved = as_of_now(state.kept[key], self._options)
        if saved.findings:
            replay = replayed(saved, (backend, *self._golden, *self._baseline), self._options)
            if replay is Replay.FAILS and not (may_be_renamed or novelties or self._baseline):
                return
        else:
            del state.kept[key]
        with tempfile.TemporaryDirectory(dir=self._pool.scratch) as folder:
            job = self._job_for(Path(saved.path), backend, Path(folder), state.seeds.get(key, self._seed))
            bring_remembered(saved, self._out, job)
            result = _without_idle_reference(check_guarded(job, self._pool), backend)
            if saved.findings:
                settle(state, key, replay, job, result, self._out)
            is_open = bool(saved.findings) and key in state.kept
            if result.sha256 and not is_open:
                self._keep_news(job, None, result, _verdict_on(backend, result))

    def save(self) -> None:
        self._state.seconds += time.monotonic() - self._saved
        self._saved = time.monotonic()
        self._state.save(self._out)

    def _jobs(self) -> Iterator[Job]:
        """Yields jobs until the time is up. Each backend gets at least one model, however short the time."""
        names, exhausted = cycle(self._backends), set[str]()
        deadline, least = self._began + self._config.seconds, self._state.models + len(self._backends)
        while (time.monotonic() < deadline or self._state.models < least) and len(exhausted) < len(
            self._backends
        ):
            name, number = next(names), self._state.models
            attempt = self._steerings[name].next_attempt(Random(f"{self._seed} {number}"))
            if attempt is None:
                exhausted.add(name)
                continue
            self._state.models += 1
            job = self._job(attempt.generated.graph, self._backends[name], str(number), self._seed + number)
            self._pending[job.path] = attempt
            yield job

    def _job(self, graph: Graph, backend: BackendSpec, name: str, seed: int) -> Job:
        folder = self._pool.scratch / f"model-{name}"
        folder.mkdir()
        write_model(graph, folder / f"generated.{graph.format}")
        return self._job_for(folder / f"generated.{graph.format}", backend, folder, seed)

    def _job_for(self, model: Path, backend: BackendSpec, folder: Path, seed: int) -> Job:
        cases = CASES if self._options.cases is None else self._options.cases
        options = replace(self._options, backends=[backend.name], cases=cases, out=folder / "out")
        backends = (
            *([] if backend.name == REFERENCE else [self._reference]),
            *self._golden,
            *self._baseline,
            backend,
        )
        return Job(str(model), options, backends, seed)

    def _learn(self, job: Job, attempt: Attempt, result: ModelResult) -> None:
        backend = job.backends[-1]
        steering, result = self._steerings[backend.name], _without_idle_reference(result, backend)
        verdict = _verdict_on(backend, result)
        is_guess = backend.formats == WRITABLE and not self._config.formats
        never_loaded = all(lane.load_seconds is None for lane in result.lanes if lane.backend == backend.name)
        if is_guess and never_loaded and result.findings and not steering.has_taken(attempt.format):
            # A script that names no formats is not at fault for dying on one that it was never meant for.
            verdict, result = Verdict.UNSUPPORTED, replace(result, findings=())
        twins = [_kept_with_cause_of(steering.state, item) or item for item in result.findings]
        named = (
            replace(item, fingerprint=twin.fingerprint)
            for item, twin in zip(result.findings, twins, strict=True)
        )
        steering.learn(attempt, verdict, list(named))
        self._state.invalid += not any(
            lane.backend == REFERENCE and lane.run_seconds for lane in result.lanes
        )
        for finding in result.findings:
            for key in _under_earlier_names(steering.state, finding):
                self._revisit(backend, key, may_be_renamed=True)
        self._keep_news(job, attempt, result, verdict)

    def _keep_news(self, job: Job, attempt: Attempt | None, result: ModelResult, verdict: Verdict) -> None:
        """Keeps each finding or outcome that is the first of its kind. `attempt` lets the model be shrunk."""
        backend = job.backends[-1]
        state = self._steerings[backend.name].state
        kept = state.kept
        for finding in result.findings:
            if (key := key_of(finding)) not in kept and not _kept_with_cause_of(state, finding):
                found = self._smallest(job, attempt, result, finding) if attempt else (job, result, finding)
                is_first = all(len(by_likely_cause([finding, item])) > 1 for item in _open_findings(state))
                keep_finding(state, *found, self._out)
                self.save()
                if is_first or finding.listed_cause:  # the closing lines name the others
                    self._observer.finished(kept[key])
        outcome = "passing" if verdict in (Verdict.IDENTICAL, Verdict.ROUNDING) else verdict.value
        if not result.findings and verdict is not Verdict.UNSUPPORTED and outcome not in kept:
            kept[outcome] = keep(result, None, f"{backend.name}-{outcome}", Path(job.options.out), self._out)
            if outcome != "passing":
                self._observer.finished(kept[outcome])

    def _smallest(
        self, job: Job, attempt: Attempt, result: ModelResult, finding: Finding
    ) -> tuple[Job, ModelResult, Finding]:
        backend, fingerprint = job.backends[-1], finding.fingerprint
        until = time.monotonic() + _SHRINKING_SECONDS
        if self._shrunk:  # the first finding is shrunk even when the time is up
            until = min(until, self._began + self._config.seconds)
        self._shrunk = True
        values = self._options.values
        if (
            not finding.known
            and not finding.listed_cause
            and (graph := smaller_model(attempt, finding, backend, self._pool, job.seed, values, until))
        ):
            retry = self._job(graph, backend, f"{Path(job.path).parent.name}-{fingerprint}", job.seed)
            again = _without_idle_reference(check_guarded(retry, self._pool), backend)
            for same in (item for item in again.findings if key_of(item) == key_of(finding)):
                job, result, finding = retry, again, same
        return job, result, finding

    def result(self) -> Result:
        states = {name: steering.state for name, steering in self._steerings.items()}
        models = [as_of_now(item, self._options) for state in states.values() for item in state.kept.values()]
        named = tuple(self._backends) if self._options.backends else ()
        versions = versions_of([self._reference, *self._golden, *self._baseline, *self._backends.values()])
        return Result(
            self._seed,
            tuple(models),
            named,
            self._options.strict,
            versions,
            hunt=_summary(self._state, self._steerings),
        )


def _formats_of(backend: BackendSpec, wanted: Sequence[str], golden: Sequence[BackendSpec]) -> list[str]:
    for format in set(wanted) - set(WRITABLE):
        raise UsageError(f"unknown format {format}: there are {', '.join(WRITABLE)}")
    has_onnx = importlib.util.find_spec("onnx") is not None
    repacked = ["circle"] if "tflite" in backend.formats and "circle" in wanted else []
    usable = [item for item in dict.fromkeys([*backend.formats, *repacked]) if item in WRITABLE]
    formats = [item for item in usable if item in (wanted or usable) and (has_onnx or item != "onnx")]
    formats = [item for item in formats if all(takes(other, item) for other in golden)]
    if not formats:
        raise UsageError(f"no model can be made for {backend.name}, which takes {', '.join(backend.formats)}")
    return formats


def _open_findings(state: BackendState) -> Iterator[Finding]:
    """Yields the kept findings that nothing explains or accepts."""
    findings = (item for result in state.kept.values() for item in result.findings)
    return (item for item in findings if not item.listed_cause and not item.known)


def _kept_with_cause_of(state: BackendState, finding: Finding) -> Finding | None:
    """One model is enough for a cause in the catalogue, unless only one of the two is accepted."""

    def cause(item: Finding) -> object:
        return item.listed_cause, item.novelty, bool(item.known)

    kept = (item for result in state.kept.values() for item in result.findings)
    return next((item for item in kept if item.listed_cause and cause(item) == cause(finding)), None)


def _under_earlier_names(state: BackendState, finding: Finding) -> list[str]:
    """Returns the keys of the kept findings that a seemingly new one may be, under an earlier fingerprint."""
    if key_of(finding) in state.kept:
        return []
    return [
        key
        for key, result in state.kept.items()
        if any(item.fingerprint in finding.earlier_fingerprints for item in result.findings)
    ]


def _verdict_on(backend: BackendSpec, result: ModelResult) -> Verdict:
    if result.verdict is Verdict.ERROR:
        return Verdict.ERROR
    return worst(item.verdict for item in result.comparisons_of(backend.name))


def _without_idle_reference(result: ModelResult, backend: BackendSpec) -> ModelResult:
    """Returns `result` without the reference's other import paths, which a hunt skips on purpose.

    It has no gaps either, since the user asked for no generated model in particular.
    """

    def is_used(lane: str) -> bool:
        return backend.name == REFERENCE or backend_of(lane) != REFERENCE or lane == f"{REFERENCE}:copy"

    return replace(
        result,
        comparisons=tuple(item for item in result.comparisons if is_used(item.candidate)),
        lanes=tuple(lane for lane in result.lanes if is_used(lane.name)),
        gaps=(),
    )


def _summary(whole: State, steerings: dict[str, Steering]) -> Hunt:
    states = {name: steering.state for name, steering in steerings.items()}
    coverage = (
        Coverage(backend, format, operator, scheme, record.ran, record.refused, record.findings)
        for backend, state in states.items()
        for key, record in sorted(state.operators.items())
        if record.ran or record.refused
        for format, operator, scheme in [key.split(" ")]
    )
    verdicts = {backend: dict(state.verdicts) for backend, state in states.items()}
    cells = tuple(coverage)
    operators: dict[str, dict[str, tuple[str, ...]]] = {name: {} for name in steerings}
    left_out: dict[str, dict[str, int]] = {name: {} for name in steerings}
    for name, steering in steerings.items():
        for format, targets in steering.targets.items():
            family = family_of(format)
            operators[name][family] = tuple(sorted(_operators_of(targets)))
            met = {cell.operator for cell in cells if (cell.backend, cell.format) == (name, family)}
            left_out[name][family] = len(_operators_of(targets_for(format)) - _operators_of(targets) - met)
    return Hunt(whole.seconds, whole.models, whole.invalid, verdicts, cells, operators, left_out)


def _operators_of(targets: Sequence[Target]) -> set[str]:
    return {name for pattern, _ in targets for name in pattern.split("+")}
