"""Keeps a generated model that the report shows, with its reproducers, in the hunt's folder."""

from __future__ import annotations

import re
import shutil
from dataclasses import replace
from pathlib import Path

from ..atomic import write_file, writing_folder
from ..cases.store import remembered_folder
from ..errors import UsageError
from ..options import Options
from ..reproducer.replay import replay
from ..results import Finding, ModelResult
from ..runner.out_folder import moved_to
from .state import BackendState

MODELS = "models"


def file_name(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", label).lstrip(".-")


def keep(
    result: ModelResult, finding: Finding | None, label: str, scratch_out: Path, out: Path
) -> ModelResult:
    """With only that finding. `scratch_out` is where its check wrote."""
    source = Path(result.path)
    name = file_name(label)
    target = out / MODELS / f"{name}{source.suffix}"
    write_file(target, source.read_bytes())
    if finding is None:
        return replace(result, path=str(target))
    if finding.repro:
        with writing_folder(out / name) as folder:
            shutil.copytree(finding.repro, folder, dirs_exist_ok=True)
        finding = replace(finding, repro=str(out / name))
    for case in remembered_folder(scratch_out, result.sha256).glob(f"{finding.fingerprint}.npz"):
        write_file(remembered_folder(out, result.sha256) / case.name, case.read_bytes())
    return replace(result, path=str(target), findings=(finding,))


def as_of_now(result: ModelResult, options: Options) -> ModelResult:
    """The folder may have moved, and the list of known findings changed."""
    out = Path(options.out)
    findings = (
        replace(moved_to(out, finding), known=options.known.get(finding.fingerprint, ""))
        for finding in result.findings
    )
    return replace(result, path=str(out / MODELS / Path(result.path).name), findings=tuple(findings))


def still_failing(state: BackendState, options: Options) -> dict[str, ModelResult]:
    """After the backend has changed. A finding whose reproducer cannot be rerun is not taken for fixed."""
    kept = {}
    for key, result in state.kept.items():
        for finding in as_of_now(result, options).findings:
            try:
                if replay(Path(finding.repro)).now is None:
                    continue
            except UsageError:
                pass
            kept[key] = result
    return kept
