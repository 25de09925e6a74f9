"""Runs the saved cases of a finding that a run did not see, since new cases may just have missed it."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import DifftestError, UsageError
from ..formats.model import hash_of
from ..lanes.discovery import EXPECTED, BackendSpec, resolve
from ..lanes.lane_id import LaneId
from ..lanes.pool import Pool, scratch_folder
from ..options import OPTIONS, Options
from ..reproducer.folder import LaneRef, Manifest, load_manifest
from ..reproducer.replay import replay
from ..results import CONVERTED, Finding, Kind, ModelResult, Status, Subject, Verdict, backend_of
from ..runner.current_settings import with_current_settings
from ..runner.job import Job
from ..runner.out_folder import moved_to
from ..runner.parallel import check_guarded
from ..specs import Spec
from .history import OpenFinding


@dataclass(frozen=True)
class Recheck:
    status: Status
    note: str = ""
    finding: Finding | None = None  # the finding as it shows now, if it persists


def recheck(out: Path, item: OpenFinding, model: ModelResult, subject: Subject) -> Recheck:
    if not model.verdict.compared:
        return Recheck(Status.UNCONFIRMED, f"the model was not compared: {model.reason}")
    if item.finding.lane == CONVERTED:
        return _recheck_conversion(model)
    if item.finding.lane == EXPECTED or _is_against_recording(item.finding):
        return _recheck_recording(model)
    try:
        with scratch_folder() as scratch:
            now = _rerun(out, item, model, subject, scratch)
    except (DifftestError, OSError) as error:
        return Recheck(Status.UNCONFIRMED, str(error))
    if now is None:
        return Recheck(Status.FIXED)
    now = replace(now, repro=moved_to(out, item.finding).repro).marked(subject.known)
    return Recheck(Status.PERSISTING, finding=now)


def _recheck_conversion(model: ModelResult) -> Recheck:
    """A conversion is fixed by making it again, so its saved model says nothing."""
    own = [
        at for at in model.comparisons if at.candidate == CONVERTED or LaneId(at.baseline).path == "against"
    ]
    passes = (item.verdict in (Verdict.IDENTICAL, Verdict.ROUNDING) for item in own if item.verdict.compared)
    if any(item.ran for item in own) and all(passes):
        return Recheck(Status.FIXED)
    return Recheck(Status.UNCONFIRMED, "the conversion did not pass in this run")


def _is_against_recording(finding: Finding) -> bool:
    return finding.kind is Kind.NOT_EXACT and any(item.baseline.lane == EXPECTED for item in finding.outputs)


def _recheck_recording(model: ModelResult) -> Recheck:
    """Rechecks a wrong recording against the current recorded cases, since it is fixed by replacing it."""
    recorded = [item for item in model.comparisons if item.baseline == EXPECTED and item.recorded_cases]
    if recorded and all(item.verdict.compared and not item.verdict.failed for item in recorded):
        return Recheck(Status.FIXED)
    return Recheck(Status.UNCONFIRMED, "no recorded case passed in this run")


def _rerun(
    out: Path, item: OpenFinding, model: ModelResult, subject: Subject, scratch: Path
) -> Finding | None:
    """Reruns a finding's saved cases, and returns the finding, or None if they all pass.

    Raises UsageError if the outcome cannot be determined.
    """
    finding = item.finding
    lanes = finding.lanes or (finding.lane,)
    _require_lane(model, lanes[0])
    if not item.case.reproducer:
        raise UsageError("its reproducer could not be saved")
    folder = out / item.case.reproducer
    manifest = load_manifest(folder)
    options = _options(manifest, model, subject, scratch / "out")
    backends = tuple(
        replace(backend, options=subject.backend_options.get(backend.name, {}))
        for backend in resolve(options.backends, scratch, options.exact, options.baseline)
    )
    _require_versions(backends, model)
    precision = next(lane.precision for lane in model.lanes if lane.name == lanes[0])
    today = with_current_settings(manifest, folder, options, partial(_located, subject), precision)
    if now := replay(folder, manifest=today).now:
        # The reproducer may have been saved under an earlier fingerprint.
        return replace(
            now, fingerprint=finding.fingerprint, earlier_fingerprints=finding.earlier_fingerprints
        )

    for lane in lanes:
        _require_lane(model, lane)
    if hash_of(subject.file, memory_limit=subject.memory_limit) != model.sha256:
        raise UsageError(f"{subject.file} is not here as it was checked")
    if not item.case.remembered(out).is_file():
        raise UsageError(f"its remembered case is gone: {item.case.remembered(out)}")
    # Store it under the model's current hash, so that the case is also tried on a changed model.
    target = replace(item.case, model_hash=model.sha256).remembered(Path(options.out))
    target.parent.mkdir(parents=True)
    shutil.copyfile(item.case.remembered(out), target)
    with Pool(scratch, 1) as pool:
        whole = check_guarded(Job(subject.file, options, backends, 0), pool)
    for seen in whole.findings:
        if finding.fingerprint in seen.fingerprints:
            return seen
    for lane in lanes:
        if not _ran_remembered(whole, lane):
            raise UsageError(f"its remembered case could not be run on {lane} with today's model")
    return None


def _require_lane(model: ModelResult, name: str) -> None:
    lane = next((lane for lane in model.lanes if lane.name == name), None)
    if lane is None:
        raise UsageError(f"{name} was not part of this run")
    if lane.status == "unsupported":
        raise UsageError(f"{name} refused the model: {lane.reason}")


def _require_versions(backends: tuple[BackendSpec, ...], model: ModelResult) -> None:
    """Raises UsageError if a runtime here has a different version from the one in the run.

    A shard or a cluster may have had other versions, and a recheck here says nothing about those.
    """
    here = {backend.name: backend.version for backend in backends}
    for lane in model.lanes:
        if lane.version and here.get(lane.backend, lane.version) != lane.version:
            raise UsageError(
                f"{lane.backend} was {lane.version} in the run, but is {here[lane.backend]} here"
            )


def _options(manifest: Manifest, model: ModelResult, subject: Subject, out: Path) -> Options:
    saved = {lane.name: lane.backend for lane in (manifest.lane, manifest.other) if lane}
    involved = {*saved, *map(backend_of, manifest.finding.lanes)}
    # Backends that are not involved are included so that the lanes at fault can be compared with them.
    names = [lane.backend for lane in model.lanes if lane.status == "ran" or lane.backend in involved]
    # A report from the first release records only these options.
    told: dict[str, Any] = {
        "paths": [lane.name.rpartition(":")[2] for lane in model.lanes],
        "values": model.values or "ordinary",
        "precision": {lane.backend: lane.precision for lane in model.lanes if lane.declares_precision},
        "bounds": model.bounds,
        **{name: getattr(subject, name) for name in ("atol", "rtol", "timeout", "memory_limit")},
    }
    told |= {name: value for name, value in subject.options.items() if name in OPTIONS}
    specs = [
        Spec.parse(_spec_of(name, subject, saved.get(name, name))).named(name)
        for name in dict.fromkeys(names)
    ]
    told.update(backends=specs, cases=0, budget=None, data=(), ranges={}, known={}, out=out)
    return Options(**told)


def _spec_of(name: str, subject: Subject, saved: str) -> str:
    """Returns a backend's spec from this run, or `saved` if the run recorded only its name.

    The first release recorded no path for a command backend or an environment, only the name.
    """
    return saved if subject.backends.get(name, name) == name else subject.backends[name]


def _located(subject: Subject, lane: LaneRef) -> LaneRef:
    if lane.name not in subject.backends:
        return lane
    settings = subject.backend_options.get(lane.name, {})
    return replace(lane, backend=_spec_of(lane.name, subject, lane.backend), options=settings)


def _ran_remembered(result: ModelResult, name: str) -> bool:
    return any(lane.name == name and lane.status == "ran" for lane in result.lanes) and any(
        name in (item.baseline, item.candidate) and item.verdict.compared and item.remembered_cases
        for item in result.comparisons
    )
