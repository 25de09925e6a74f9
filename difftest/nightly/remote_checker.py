"""The process that checks jobs on a worker's machine.

It writes the caller's files at their own absolute paths below one root folder. Code that looks for one file
beside another then works unchanged, and removing the root from a path gives the caller's path.
"""

from __future__ import annotations

import json
import pickle
import shutil
import sys
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..cases.store import remembered_folder
from ..errors import UsageError
from ..lanes.discovery import BackendSpec, resolve
from ..lanes.pool import Pool
from ..options import Options
from ..processes import wire
from ..records import to_plain
from ..runner.job import Job
from ..runner.parallel import check_guarded
from .remote_job import Files, RemoteJob, Reply

_TEXT_SUFFIXES = (".json", ".md", ".py")


class _Checker:
    def __init__(self, scratch: Path) -> None:
        self._root = str(scratch / "caller")
        self._pool = Pool(scratch, 1)
        self._backends: dict[Hashable, tuple[BackendSpec, ...]] = {}

    def answer(self, remote_job: RemoteJob) -> Reply | str:
        """Checks a job and returns the reply, or a string that says why this machine cannot do it."""
        try:
            return self._check(remote_job)
        except UsageError as error:
            return str(error).replace(self._root, "")
        except OSError as error:
            return f"{self._pool.scratch}: {(error.strerror or str(error)).lower()}"

    def _check(self, remote_job: RemoteJob) -> Reply:
        options = remote_job.options.moved(lambda path: self._root + path)
        for name, content in (remote_job.scripts | remote_job.files).items():
            if not (path := Path(self._root + name)).exists():  # do not overwrite a library in use
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                if name in remote_job.scripts and content.startswith(
                    (b"#!", b"\x7fELF")
                ):  # a command backend may execute it
                    path.chmod(0o700)
        backends = self._resolved(options, remote_job)
        run = tuple(self._root + path for path in remote_job.run)
        job = Job(self._root + remote_job.model, options, backends, remote_job.seed, run)
        result = check_guarded(job, self._pool)
        folders = [Path(finding.repro) for finding in result.findings if finding.repro]
        remembered = remembered_folder(Path(options.out), result.sha256)
        reply = Reply(
            self._as_callers(to_plain(result)),
            {folder.name: self._take(folder) for folder in folders},
            self._take(remembered) if folders else {},
        )
        for name in remote_job.files.keys() - remote_job.scripts.keys():
            Path(self._root + name).unlink(missing_ok=True)
        return reply

    def _resolved(self, options: Options, remote_job: RemoteJob) -> tuple[BackendSpec, ...]:
        specs = options.specs
        if specs not in self._backends:
            self._backends[specs] = tuple(resolve(specs[0], self._pool.scratch, *specs[1:]))
        return tuple(
            replace(item, options=remote_job.backend_options.get(item.name, {}))
            for item in self._backends[specs]
        )

    def _take(self, folder: Path) -> Files:
        files = {}
        for path in filter(Path.is_file, folder.rglob("*")):
            content = path.read_bytes()
            if path.suffix in _TEXT_SUFFIXES:
                for spelling in (self._root, repr(self._root)[1:-1], json.dumps(self._root)[1:-1]):
                    content = content.replace(spelling.encode(errors="backslashreplace"), b"")
            files[str(path.relative_to(folder))] = content
        shutil.rmtree(folder, ignore_errors=True)
        return files

    def _as_callers(self, result: dict[str, Any]) -> dict[str, Any]:
        moved: dict[str, Any] = json.loads(json.dumps(result).replace(json.dumps(self._root)[1:-1], ""))
        return moved


class _Server:
    """Serves jobs one after another. Its lanes' workers are reused between jobs and end when it does."""

    def __init__(self) -> None:
        self._checker: _Checker | None = None

    def check(self, pickled_job: bytes, scratch: Path, module_path: list[str]) -> bytes | str:
        sys.path[:] = module_path
        self._checker = self._checker or _Checker(scratch)
        answer = self._checker.answer(pickle.loads(pickled_job))
        return answer if isinstance(answer, str) else pickle.dumps(answer, protocol=5)


def serve(channel: wire.Channel) -> None:
    channel.answer(_Server())
