"""Stores the results of an unfinished run, so that a killed run can resume."""

from __future__ import annotations

import contextlib
import secrets
import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ..cases.recorded_search import recorded_files
from ..formats.model import hash_of
from ..results import ModelResult, Verdict
from ..runner.job import Job
from ..runner.out_folder import digest, fetch, moved_to, store
from ..runner.run import fresh_seed
from ..versions import versions_of
from .folder import file_hash


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class _Header:
    run_id: str
    seed: int
    started: str


@dataclass(frozen=True)
class _Entry:
    conditions: str
    result: ModelResult


def conditions_of(job: Job) -> str:
    """Returns a digest of everything that a job's result depends on, except the model's own bytes."""
    options = job.options
    files = recorded_files(job.path, options.data)
    return digest(
        vars(options)
        | {
            "out": None,
            "jobs": None,
            "seed": (job.seed, options.seed),
            "data": [file_hash(file) for file in files],
            "backends": (bool(options.backends), [(item.name, dict(item.options)) for item in job.backends]),
            "versions": versions_of(job.backends),
        }
    )


class Checkpoint:
    """The saved results of an unfinished run. A model whose entry cannot be read is checked again."""

    def __init__(self, out: Path, part: str, seed: int | None) -> None:
        self._out = out
        self._folder = out / ".unfinished" / part
        self._header = _Header(secrets.token_hex(8), fresh_seed() if seed is None else seed, now())
        with contextlib.suppress(OSError, ValueError):
            earlier = fetch(_Header, self._folder / "run.json")
            if seed in (None, earlier.seed):
                self._header = earlier
        self.run_id, self.seed, self.started = self._header.run_id, self._header.seed, self._header.started

    def begin(self) -> None:
        store(self._folder / "run.json", self._header)

    def save(self, label: str, conditions: str, result: ModelResult) -> None:
        store(self._folder / f"{digest(label)}.json", _Entry(conditions, result))

    def recall(self, label: str, conditions: str, path: str) -> ModelResult | None:
        try:
            entry = fetch(_Entry, self._folder / f"{digest(label)}.json")
        except (OSError, ValueError):
            return None
        result = entry.result
        findings = tuple(moved_to(self._out, finding) for finding in result.findings)
        is_whole = all(finding.repro and Path(finding.repro).is_dir() for finding in findings)
        # An error may have come from whatever ended the run, such as a lack of memory.
        if entry.conditions != conditions or result.verdict is Verdict.ERROR or not is_whole:
            return None
        return replace(result, path=path, findings=findings) if result.sha256 == hash_of(path) else None

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()
