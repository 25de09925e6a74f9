"""Tests an earlier hunt's finding again, since its cause may have been fixed where no version shows it."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from ..cases.store import remembered_folder
from ..errors import DifftestError, InternalError
from ..lanes.discovery import BackendSpec
from ..options import Options
from ..reproducer.folder import LaneRef, load_manifest
from ..reproducer.replay import replay
from ..results import ModelResult
from ..runner.current_settings import with_current_settings
from ..runner.job import Job
from .state import BackendState, keep_finding, key_of


class Replay(Enum):
    FAILS = auto()
    PASSES = auto()
    IMPOSSIBLE = auto()


def replayed(saved: ModelResult, backends: Sequence[BackendSpec], options: Options) -> Replay:
    """Replays the reproducer of a kept result on this hunt's backends."""

    def located(lane: LaneRef) -> LaneRef:
        for backend in backends:
            if backend.name == lane.name:
                return replace(lane, backend=str(backend.spec), options=dict(backend.options))
        return lane

    finding = saved.findings[0]
    if not finding.repro:
        return Replay.IMPOSSIBLE
    lanes = (lane for lane in saved.lanes if lane.name == finding.first_lane and lane.reports_precision)
    folder, reported = Path(finding.repro), next((lane.precision for lane in lanes), "")
    try:
        manifest = with_current_settings(load_manifest(folder), folder, options, located, reported)
        return Replay.FAILS if replay(folder, manifest=manifest).now else Replay.PASSES
    except (DifftestError, InternalError, OSError):
        return Replay.IMPOSSIBLE


def bring_remembered(saved: ModelResult, out: Path, job: Job) -> None:
    """Copies the remembered cases of a kept model to where a new check of it looks for them."""
    cases = remembered_folder(out, saved.sha256)
    if saved.sha256 and cases.is_dir():
        shutil.copytree(cases, remembered_folder(Path(job.options.out), saved.sha256))


def settle(state: BackendState, key: str, replay: Replay, job: Job, result: ModelResult, out: Path) -> None:
    """Updates a kept finding from its replay and from `result`, a new check of its model.

    It stays, or takes the fingerprints and causes that this release gives it, or is dropped as fixed. One
    that could not be tested does not count as fixed.
    """
    old = state.kept[key].findings[0]
    heirs = [finding for finding in result.findings if old.fingerprint in finding.fingerprints]
    if replay is Replay.FAILS and (not heirs or key in map(key_of, heirs)):
        return
    ran = [
        item for item in result.comparisons if item.ran and old.first_lane in (item.baseline, item.candidate)
    ]
    has_its_case = key in state.seeds or any(item.remembered_cases for item in ran)
    if not heirs and replay is Replay.IMPOSSIBLE and not (ran and has_its_case):
        return
    name = Path(state.kept[key].path).stem
    state.forget(key, [finding.fingerprint for finding in heirs])
    for finding in heirs:
        if key_of(finding) not in state.kept:
            # A nightly history knows the finding by its model's file, so that keeps its name.
            keep_finding(state, job, result, finding, out, name)
            name = ""
