"""Finds the release of a runtime at which a reproducer's outcome changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..errors import UsageError
from ..lanes.discovery import BackendSpec, known_backend
from ..lanes.installing import install
from ..lanes.releases import parsed, releases
from .folder import load_manifest
from .replay import replay

Fails = Callable[[str], bool]  # of a version. Raises UsageError if that cannot be tested.


@dataclass(frozen=True)
class Change:
    """The outcome changes after `before`, at `after` or at one of `between`, which could not be tested."""

    before: str
    between: tuple[str, ...]
    after: str
    is_mended: bool
    left_out: tuple[str, ...]  # every version that could not be tested


def bisect(folder: Path, name: str, good: str, bad: str, tell: Callable[[str], None]) -> Change:
    """`tell` gets a line on each version that is tried."""
    load_manifest(folder)
    backend = known_backend(name)
    if not backend.has_runtime_of_its_own:
        raise UsageError(f"backend {name} is part of difftest, and has no releases")
    versions, is_mended = _range(backend, good, bad)
    return search(versions, is_mended, partial(_fails, folder, backend), tell)


def _range(backend: BackendSpec, good: str, bad: str) -> tuple[list[str], bool]:
    """Returns the releases from the older of the two to the newer, and whether the older is the bad one."""
    known = {version: text for text in releases(backend) if (version := parsed(text))}
    ends = []
    for flag, text in (("--good", good), ("--bad", bad)):
        if (version := parsed(text)) is None or version not in known:
            listed = ", ".join(list(known.values())[-12:])
            raise UsageError(
                f"{flag} {text} is no release of {backend.name} for this Python; the last are {listed}"
            )
        ends.append(version)
    if ends[0] == ends[1]:
        raise UsageError("--good and --bad name the same release")
    takes_any = any(version.is_prerelease for version in ends)
    inside = (at for at in known if min(ends) <= at <= max(ends) and (takes_any or not at.is_prerelease))
    return [known[version] for version in inside], ends[1] < ends[0]


def _fails(folder: Path, backend: BackendSpec, version: str) -> bool:
    spec = backend.name
    if version != backend.version:
        spec += "@" + install(f"{backend.name}=={version}")[1].version
    outcome = replay(folder, spec)
    if outcome.now and outcome.now.kind.verdict is not outcome.original.kind.verdict:
        raise UsageError(outcome.now.summary)  # which says nothing of the fault that is sought
    return outcome.now is not None


def search(versions: Sequence[str], is_mended: bool, fails: Fails, tell: Callable[[str], None]) -> Change:
    """The first and the last version are tested only if the answer rests on them."""
    usable, left_out = list(versions), []
    low, high = 0, len(usable) - 1
    while high - low > 1:
        middle = (low + high) // 2
        try:
            is_failing = fails(usable[middle])
        except UsageError as error:
            tell(f"{usable[middle]} is left out: {error}")
            left_out.append(usable.pop(middle))
            high -= 1
            continue
        tell(f"{usable[middle]} {'fails' if is_failing else 'passes'}")
        low, high = (middle, high) if is_failing == is_mended else (low, middle)
    for end, should_fail in ((0, is_mended), (len(usable) - 1, not is_mended)):
        if end in (low, high):
            is_failing = fails(usable[end])
            tell(f"{usable[end]} {'fails' if is_failing else 'passes'}")
            if is_failing != should_fail:
                flag, outcome = ("--bad", "passes") if should_fail else ("--good", "fails")
                raise UsageError(f"{flag} is {usable[end]}, but the reproducer {outcome} on it")
    between = versions[versions.index(usable[low]) + 1 : versions.index(usable[high])]
    return Change(
        usable[low], tuple(between), usable[high], is_mended, tuple(sorted(left_out, key=versions.index))
    )
