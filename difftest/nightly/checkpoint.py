"""Stores the results of an unfinished run, so that a killed run can resume."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from ..cases.store import remembered_folder
from ..lanes.file_log import Use, stamp_of
from ..results import ModelResult, Verdict
from ..runner.out_folder import digest, fetch, file_hash, moved_to, store
from ..runner.run import fresh_seed

_HEADER, _USED = "run.json", "used.json"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class _Header:
    run_id: str
    seed: int
    started: str


@dataclass(frozen=True)
class _Used:
    """The files that the workers had read when a result was last saved. One worker serves many models."""

    token: str  # each result that depends on these files is saved with it
    hashes: dict[str, str] = field(default_factory=dict)  # by path
    obstacle: str = ""  # why the results may depend on more than these


@dataclass(frozen=True)
class _Entry:
    conditions: str
    result: ModelResult


class Checkpoint:
    """The saved results of an unfinished run. A model whose entry cannot be read is checked again."""

    def __init__(self, out: Path, part: str, seed: int | None) -> None:
        self._out = out
        self._folder = out / ".unfinished" / part
        self._header = _Header(secrets.token_hex(8), fresh_seed() if seed is None else seed, now())
        self._used = _Used(secrets.token_hex(8))
        self.is_resumed = False
        self.objection = ""  # why none of the saved results is reused
        with contextlib.suppress(OSError, ValueError):
            earlier = fetch(_Header, self._folder / _HEADER)
            if seed in (None, earlier.seed):
                self._header, self.is_resumed = earlier, True
                self._take_up(fetch(_Used, self._folder / _USED))
        self.run_id, self.seed, self.started = self._header.run_id, self._header.seed, self._header.started

    def _take_up(self, used: _Used) -> None:
        changed = (f"{path} has changed" for path, old in used.hashes.items() if file_hash(path) != old)
        self.objection = used.obstacle or next(changed, "")
        if not self.objection:
            self._used = used

    def begin(self) -> None:
        store(self._folder / _HEADER, self._header)
        store(self._folder / _USED, self._used)

    def depend_on(self, uses: Iterable[Use], models: Collection[str]) -> None:
        """Makes every saved result depend on what the workers have read.

        `models` are the real paths of the model files, on each of which only its own result depends.
        """
        hashes, obstacle = dict(self._used.hashes), self._used.obstacle
        for use in uses:
            if use.obstacle:
                obstacle = obstacle or use.obstacle
            elif os.path.realpath(use.path) not in models:
                content = file_hash(use.path)
                if hashes.setdefault(use.path, content) != content or stamp_of(use.path) != use.stamp:
                    obstacle = obstacle or f"{use.path} changed during the run"
        if (used := _Used(self._used.token, hashes, obstacle)) != self._used:
            store(self._folder / _USED, used)
            self._used = used

    def save(self, label: str, conditions: str, result: ModelResult) -> None:
        store(self._folder / f"{digest(label)}.json", _Entry(self._completed(conditions, result), result))

    def recall(self, label: str, conditions: str, path: str) -> ModelResult | None:
        try:
            entry = fetch(_Entry, self._folder / f"{digest(label)}.json")
        except (OSError, ValueError):
            return None
        result = entry.result
        findings = tuple(moved_to(self._out, finding) for finding in result.findings)
        is_whole = all(finding.repro and Path(finding.repro).is_dir() for finding in findings)
        is_alike = entry.conditions == self._completed(conditions, result)
        # An error may have come from whatever ended the run, such as a lack of memory.
        if not is_alike or not is_whole or result.verdict is Verdict.ERROR:
            return None
        return replace(result, path=path, findings=findings)

    def _completed(self, conditions: str, result: ModelResult) -> str:
        """Adds what is known only after a check: the files read, and the cases that it has remembered."""
        cases = remembered_folder(self._out, result.sha256).glob("*.npz")
        return digest([conditions, self._used.token, {case.name: file_hash(case) for case in cases}])

    def discard(self) -> None:
        """Deletes the files that hold a checkpoint's records, and their folder if nothing else is in it."""
        for path in self._folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError):
                fetch({_HEADER: _Header, _USED: _Used}.get(path.name, _Entry), path)
                path.unlink()
        with contextlib.suppress(OSError):
            self._folder.rmdir()
            self._folder.parent.rmdir()
