"""Runs a reproducer again."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ..cases.store import load_cases
from ..errors import UsageError
from ..formats.model import require_model
from ..judge.checks.failure import violation_of
from ..judge.findings import with_evidence
from ..lanes.discovery import resolve
from ..lanes.lane import Lane
from ..lanes.outcome import Failure, FailureKind
from ..lanes.pool import Pool, scratch_folder
from ..lanes.script import SAVED_COPY
from ..results import Finding
from ..specs import Spec
from .folder import LaneRef, Manifest, load_manifest


@dataclass(frozen=True)
class Replayed:
    original: Finding
    now: Finding | None  # None: the lane is right


def replay(folder: Path, backend: str | None = None, manifest: Manifest | None = None) -> Replayed:
    """Tests the lane at fault, or `backend` in its place. Raises UsageError if the test cannot be made."""
    manifest = manifest or load_manifest(folder)
    model, culprit = require_model(folder / manifest.model), manifest.lane.backend
    cases = load_cases(folder / "inputs.npz", model.graph)
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:

        def lane(saved: LaneRef) -> Lane:
            at_fault = saved.backend == culprit
            spec = backend if backend and at_fault else _located(saved, folder if at_fault else None, scratch)
            found = replace(resolve([spec], scratch)[0], options=saved.options)
            if saved.path not in found.paths:
                raise UsageError(f"{folder}: backend {found.name} has no import path {saved.path}")
            return pool.lane(found, saved.path)

        check = manifest.restored(
            lane, require_model(folder / manifest.other_model) if manifest.other_model else None
        )
        with check.on(model) as test:
            violation, obstacle = test(cases), test.obstacle
    if isinstance(obstacle, Failure) and obstacle.kind is not FailureKind.REFUSED:
        violation = violation_of(obstacle, cases)
    elif obstacle is not None:
        reason = obstacle if isinstance(obstacle, str) else obstacle.message
        raise UsageError(f"{folder}: {check.lane.name} could not be tested: {reason}")
    original = replace(manifest.finding, repro=str(folder.absolute()))
    if violation is None:
        return Replayed(original, None)
    tested = check.lane.name if backend else original.lane
    summary = tested + original.summary.removeprefix(original.lane)
    if violation.kind is not original.kind:
        summary = f"{tested} now fails in another way ({violation.kind}) {violation.detail}"
    now = replace(original, kind=violation.kind, lane=tested, lanes=(tested,), summary=summary)
    return Replayed(original, with_evidence(now, model.graph, violation))


def _located(reference: LaneRef, folder: Path | None, scratch: Path) -> str:
    """A script that has gone from its place is taken from the reproducer."""
    spec = Spec.parse(reference.backend)
    if not spec.backend.endswith(".py") or Path(spec.backend).exists() or folder is None:
        return reference.backend
    if not (folder / SAVED_COPY).is_file():
        return reference.backend
    return str(spec.moved(lambda file: str(shutil.copyfile(folder / SAVED_COPY, scratch / Path(file).name))))
