"""Packs a job with its files for a machine that shares no disk with this one, and unpacks the reply."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..atomic import write_file, writing_folder
from ..cases.recorded_search import recorded_files
from ..cases.store import remembered_folder
from ..errors import UsageError
from ..formats.bundles import bundle_of
from ..formats.model import hash_of
from ..lanes.script_modules import own_modules
from ..options import Options
from ..records import from_plain
from ..results import ModelResult
from ..runner.job import Job
from .dependencies import model_files

Files = dict[str, bytes]


@dataclass(frozen=True)
class RemoteJob:
    """A job and its files. Every path in it is an absolute path on the caller's machine."""

    model: str
    options: Options
    backend_options: dict[str, dict[str, str]]  # by backend
    seed: int
    files: Files
    scripts: Files  # the same for many jobs
    run: tuple[str, ...] = ()  # as in `Job`


@dataclass(frozen=True)
class Reply:
    result: dict[str, Any]
    reproducers: dict[str, Files] = field(default_factory=dict)  # by the folder's name
    remembered: Files = field(default_factory=dict)


class Packer:
    """Packs jobs. It reads each script once, so an edit during the run cannot give jobs different code."""

    def __init__(self) -> None:
        self._scripts: dict[str, Files] = {}

    def pack(self, job: Job) -> RemoteJob:
        """Returns the job with the contents of its files. Raises OSError if one cannot be read."""
        options = job.options.anchored()
        model = os.path.abspath(job.path)
        file = bundle_of(Path(model)) or Path(model)
        files = {str(file): _content(file)}
        remembered = remembered_folder(
            Path(job.options.out), hash_of(job.path, options.ptd, options.memory_limit)
        )
        # The remote check reports a missing file, as a local one would.
        read = (*recorded_files(job.path, job.options, job.run), *model_files(job.path, job.options))
        for path in (*read, *remembered.glob("*.npz")):
            if path.exists() and os.path.abspath(path) not in files:
                files[os.path.abspath(path)] = _content(path)
        scripts: Files = {}
        specs = *options.backends, options.exact, options.baseline
        for script in (spec.backend for spec in specs if spec and spec.is_file):
            if script not in self._scripts:
                self._scripts[script] = script_files(Path(script))
            scripts |= self._scripts[script]
        chosen = {backend.name: dict(backend.options) for backend in job.backends}
        return RemoteJob(
            model, options, chosen, job.seed, files, scripts, tuple(map(os.path.abspath, job.run))
        )


def _content(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # reading a pipe may never end
        raise OSError(0, "not a regular file", str(path))
    return path.read_bytes()


def script_files(script: Path) -> Files:
    """Returns a script or a command file, and the files that it imports or names from its own folder.

    The rest of that folder is not sent.
    """
    neighbours = [path for path in script.parent.iterdir() if not path.name.startswith(".")]
    files: Files = {}
    pending = [script, *map(Path, own_modules(script).values())]
    while pending:
        path = pending.pop()
        if str(path) in files or not path.is_file():
            continue
        files[str(path)] = path.read_bytes()
        if path.suffix == ".py" or path == script:
            content = files[str(path)]
            names = set(
                _names_in(content) if path.suffix == ".py" else re.findall(r"[\w.+-]+", os.fsdecode(content))
            )
            pending += (file for neighbour in neighbours for file in _named_files(neighbour, names))
    return files


def _names_in(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the worker reports the error if it matters
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value  # as in import_module("kernels") or with_name("libgpu.so")


def _named_files(neighbour: Path, names: set[str]) -> list[Path]:
    if neighbour.is_dir():
        if neighbour.name not in names or neighbour.name == "difftest":
            return []
        return [file for pattern in ("*.py", "*.so") for file in neighbour.rglob(pattern)]
    is_module = neighbour.suffix in (".py", ".so") and neighbour.name.partition(".")[0] in names
    return [neighbour] if is_module or neighbour.name in names else []


def unpack(job: Job, reply: Reply) -> ModelResult:
    """Returns a reply's result, saving its reproducers and remembered cases where a local check would."""
    out = Path(job.options.out)
    result = from_plain(ModelResult, reply.result)
    findings, warnings = [], list(result.warnings)
    for finding in result.findings:
        name, saved = Path(finding.repro).name, ""
        try:
            if name in reply.reproducers:
                with writing_folder(out / name) as folder:
                    for file, content in reply.reproducers[name].items():
                        write_file(folder / file, content)
                saved = str(out / name)
            if (case := f"{finding.fingerprint}.npz") in reply.remembered:
                write_file(remembered_folder(out, result.sha256) / case, reply.remembered[case])
        except UsageError as error:  # the finding matters more than its folder
            warnings.append(f"a reproducer was not saved: {error}")
        findings.append(replace(finding, repro=saved))
    return replace(result, path=job.path, findings=tuple(findings), warnings=tuple(warnings))
