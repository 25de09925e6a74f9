"""Runs a reproducer again."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..cases.store import load_cases
from ..errors import UsageError
from ..formats.model import require_model
from ..judge.checks.failure import violation_of
from ..judge.findings import with_evidence
from ..lanes.discovery import EXPECTED, resolve, with_options
from ..lanes.lane import Lane
from ..lanes.outcome import Failure, FailureKind
from ..lanes.pool import Pool, scratch_folder
from ..lanes.script import SAVED_COPY, SAVED_MODULES
from ..results import CONVERTED, Finding
from ..specs import Spec
from .folder import MANIFEST, LaneRef, Manifest, load_manifest

_PLAIN_VALUE = re.compile(r"[\w,;:+ -]*|[\d.]+")


@dataclass(frozen=True)
class Replayed:
    original: Finding
    now: Finding | None  # None: the lane is right


def find_reproducers(folders: Iterable[Path]) -> list[Path]:
    """Returns each folder that is a reproducer, and those below each that is not."""
    found: list[Path] = []
    for folder in folders:
        files = [folder / MANIFEST] if (folder / MANIFEST).exists() else sorted(folder.rglob(MANIFEST))
        own = [
            file.parent for file in files if not any(at[0] == "." for at in file.relative_to(folder).parts)
        ]
        if not own:
            raise UsageError(f"{folder}: not a reproducer: it has no {MANIFEST}, and no folder in it has one")
        found += own
    return list(dict.fromkeys(found))


def replay(
    folder: Path,
    backend: str | None = None,
    manifest: Manifest | None = None,
    options: Mapping[str, str] | None = None,
    approve: Callable[[Sequence[str]], None] | None = None,
) -> Replayed:
    """Tests the lane at fault, or `backend` in its place. Raises UsageError if the test cannot be made.

    `approve` is told of the programs that the folder chooses, before any runs, and raises to refuse them.
    """
    manifest = manifest or load_manifest(folder)
    model, culprit = require_model(folder / manifest.model), manifest.lane.backend
    cases = load_cases(folder / "inputs.npz", model.graph)
    kept = [
        item for item in (manifest.lane, manifest.other) if item and not (backend and item.backend == culprit)
    ]
    programs = list(dict.fromkeys(path for item in kept for path in _programs(item, folder, culprit)))
    programs += [str((folder / manifest.program).absolute())] if manifest.program else []
    for program in programs if backend else ():
        if _lies_in(program, folder):
            raise UsageError(
                f"{folder}: it compares with {program}, and --backend runs nothing from the folder"
            )
    if programs and approve:
        approve(programs)
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:

        def lane(saved: LaneRef) -> Lane:
            if saved in kept:
                found, settings = (
                    resolve([_located(saved, folder, culprit, scratch)], scratch)[0],
                    saved.options,
                )
                if "/" in saved.name.partition("@")[0]:  # another script has its file's name
                    found = replace(found, name=saved.name)
            else:
                found = resolve([backend or ""], scratch)[0]
                settings = {key: value for key, value in _plain(saved).items() if found.takes_option(key)}
            if saved.backend == culprit:
                settings = {**settings, **with_options([found], options or {})[0].options}
            if saved.path not in found.paths:
                raise UsageError(f"{folder}: backend {found.name} has no import path {saved.path}")
            return pool.lane(replace(found, options=settings), saved.path)

        check = manifest.restored(lane, folder)
        with check.on(model) as test:
            violation, obstacle = test(cases), test.obstacle
    if isinstance(obstacle, Failure) and obstacle.kind is not FailureKind.REFUSED:
        violation = violation_of(obstacle, cases)
    elif obstacle is not None:
        raise UsageError(f"{folder}: {check.lane.name} could not be tested: {test.why_untested}")
    original = replace(manifest.finding, repro=str(folder.absolute()))
    if violation is None:
        return Replayed(original, None)
    now = replace(original, kind=violation.kind, lanes=original.lanes[: 1 if original.lane else None])
    if backend and original.lane not in (EXPECTED, CONVERTED):
        tested = check.lane.name
        summary = original.summary.replace(original.first_lane, tested, 1)
        now = replace(now, lane=original.lane and tested, lanes=(tested, *now.lanes[1:]), summary=summary)
    if violation.kind is not original.kind:
        summary = f"{now.first_lane} now fails in another way ({violation.kind}) {violation.detail}"
        now = replace(now, summary=summary)
    return Replayed(
        original,
        with_evidence(
            now, model.graph, violation if violation.tensor else check.stored(model.graph, violation)
        ),
    )


def _plain(saved: LaneRef) -> dict[str, str]:
    """Returns the options that cannot name a file, such as a library to load."""
    return {key: value for key, value in saved.options.items() if _PLAIN_VALUE.fullmatch(value)}


def _programs(saved: LaneRef, folder: Path, culprit: str) -> Iterator[str]:
    spec = Spec.parse(saved.backend).anchored()
    if spec.is_file:
        yield str((folder / SAVED_COPY).absolute()) if _uses_copy(saved, folder, culprit) else spec.backend
    if spec.environment and not spec.names_version and not spec.names_cpu():
        yield spec.environment
    plain = _plain(saved)
    yield from (os.path.abspath(value) for key, value in saved.options.items() if key not in plain)


def _lies_in(path: str, folder: Path) -> bool:
    places = (os.path.abspath, os.path.realpath)  # an environment's Python is a link that leads out of it
    return any(Path(one(path)).is_relative_to(other(folder)) for one in places for other in places)


def _uses_copy(saved: LaneRef, folder: Path, culprit: str) -> bool:
    """A script that has gone from its place is taken from the reproducer."""
    file = Spec.parse(saved.backend).backend
    is_gone = file.endswith(".py") and not Path(file).exists()
    return is_gone and saved.backend == culprit and (folder / SAVED_COPY).is_file()


def _located(saved: LaneRef, folder: Path, culprit: str, scratch: Path) -> str:
    if not _uses_copy(saved, folder, culprit):
        return saved.backend
    home = scratch / SAVED_MODULES
    home.mkdir(exist_ok=True)
    if (folder / SAVED_MODULES).is_dir():
        shutil.copytree(folder / SAVED_MODULES, home, dirs_exist_ok=True)
    spec = Spec.parse(saved.backend)
    return str(spec.moved(lambda file: str(shutil.copyfile(folder / SAVED_COPY, home / Path(file).name))))
