"""Checks each model once in a session, on lanes that stay alive from test to test."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..atomic import locked, require_writable, write_file
from ..formats.files import apparent_format
from ..formats.search import find_models
from ..judge.lane_pairs import takes
from ..lanes.discovery import REFERENCE
from ..lanes.pool import Pool, scratch_folder
from ..options import DEFAULT_OUT, Options
from ..records import from_plain, to_plain
from ..results import ModelResult
from ..runner.parallel import check_guarded
from ..runner.run import plan_check
from .settings import Settings


class Checker:
    """Checks models for the tests. All backends run together, as in the command, so the verdicts agree."""

    def __init__(self, settings: Settings, seed: int, workers: int, shared: Path | None) -> None:
        """`shared` is the folder where xdist's workers share results. Raises UsageError for bad settings."""
        self.options = Options(**settings.options)
        self._cores = self.options.jobs or max(1, self.options.job_count // workers)
        out = Path(self.options.out)
        if out != Path(DEFAULT_OUT).absolute():
            require_writable(out, out)
        with contextlib.ExitStack() as stack:
            self._scratch = stack.enter_context(scratch_folder())
            found = find_models(settings.models, out, self.options.memory_limit)
            self.plan = plan_check(found, self.options, seed, self._scratch)
            self._folder = stack.pop_all()
        self._jobs = {job.path: job for job in self.plan.jobs}
        # A worker on another machine cannot see the shared folder, so it uses its own.
        self.shared = shared if shared and shared.is_dir() else self._scratch
        self._lanes = contextlib.ExitStack()
        self._pool: Pool | None = None

    def close(self) -> None:
        with self._folder:
            self._lanes.close()

    def backends(self, path: str) -> list[str]:
        """Returns the backends to test a model on: those that were named, or else those that read its format.

        The list is empty for a path that leads to no model.
        """
        if path not in self._jobs:
            return []
        format = None if self.options.names_runtimes else apparent_format(path)
        backends = (item for item in self._jobs[path].backends if not (item.is_source or item.is_baseline))
        return [item.name for item in backends if not format or takes(item, format)]

    def keep_only(self, path: str, selected: Collection[str]) -> None:
        """A deselected backend may be a device that is busy or off. Only the yardsticks stay besides."""
        if job := self._jobs.get(path):
            kept = [
                item
                for item in job.backends
                if item.name in (*selected, REFERENCE) or item.is_golden or item.is_baseline or item.is_source
            ]
            precision = {
                item.name: job.options.precision[item.name]
                for item in kept
                if item.name in job.options.precision
            }
            self._jobs[path] = replace(
                job, backends=tuple(kept), options=replace(job.options, precision=precision)
            )

    def result(self, path: str) -> ModelResult:
        if path not in self._jobs:
            return next(result for result in self.plan.missing if result.path == path)
        saved = self.shared / f"{hashlib.sha256(os.fsencode(path)).hexdigest()}.json"
        with locked(saved.with_suffix(".lock")):
            if saved.exists():
                return from_plain(ModelResult, json.loads(saved.read_text()))
            result = self._check(path)
            write_file(saved, json.dumps(to_plain(result)))
            return result

    def _check(self, path: str) -> ModelResult:
        self._pool = self._pool or self._lanes.enter_context(Pool(self._scratch, self._cores))
        try:
            return check_guarded(self._jobs[path], self._pool)
        except BaseException:  # such as a test's time limit, which leaves lanes in the middle of a request
            self._pool = None
            self._lanes.close()
            raise
