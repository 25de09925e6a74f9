"""Gives a saved reproducer the settings of the run that replays it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..judge.tolerance import Tolerance
from ..options import Options
from ..reproducer.folder import LaneRef, Manifest
from .job import limits_for


def with_current_settings(
    manifest: Manifest, folder: Path, options: Options, located: Callable[[LaneRef], LaneRef], reported: str
) -> Manifest:
    """Returns the manifest with this run's backends, bounds and limits.

    With the saved ones, a finding that the new settings resolve would keep failing for ever. `located` gives
    a lane its present backend, and `reported` is the precision that the runtime states.
    """
    limits = limits_for(options, (folder / manifest.model).stat().st_size)
    return replace(
        manifest,
        lane=located(manifest.lane),
        other=manifest.other and located(manifest.other),
        tolerance=Tolerance.of(options, manifest.lane.name, reported),
        timeout=limits.seconds,
        memory_bytes=limits.memory_bytes,
    )
