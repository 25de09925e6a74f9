"""The folder that nightly runs write to: its layout, and the files that it keeps of each finding."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..cases.store import remembered_folder
from ..results import Finding

HISTORY = "history.json"
HUNT = "hunt"
SHARDS = "shards"
JSON_REPORT = "report.json"
PAGES = {"html": "index.html", "markdown": "summary.md", "junit": "junit.xml"}


def shard_reports(out: Path) -> list[Path]:
    paths = sorted((out / SHARDS).glob("*.json"))
    return [path for path in paths if re.fullmatch(r"\d+-of-\d+", path.stem)]


def remove_shard_report(path: Path) -> None:
    """Deletes the file only if it is the report of the shard that its name gives."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        if json.loads(path.read_bytes())["history"]["provenance"]["shard"] == path.stem.replace("-of-", "/"):
            path.unlink()


@dataclass(frozen=True)
class SavedCase:
    """Identifies a finding's files by names that stay valid when the output folder moves."""

    reproducer: str
    model_hash: str
    fingerprint: str

    def __post_init__(self) -> None:
        for name in (self.reproducer, self.model_hash, self.fingerprint):
            if not re.fullmatch(r"(\w[\w.-]*)?", name):
                raise ValueError(f"{name!r} is no plain name")

    @classmethod
    def of(cls, finding: Finding, model_hash: str) -> SavedCase:
        return cls(Path(finding.repro).name, model_hash, finding.fingerprint)

    def remembered(self, out: Path) -> Path:
        return remembered_folder(out, self.model_hash) / f"{self.fingerprint}.npz"


def prune(out: Path, former: Iterable[SavedCase], kept: Iterable[SavedCase]) -> None:
    """Deletes the files of the `former` cases that are not `kept`.

    Only files that the history once referred to are deleted, so anything else in the folder stays.
    """
    kept = set(kept)
    reproducers, cases = {case.reproducer for case in kept}, {case.remembered(out) for case in kept}
    for case in set(former) - kept:
        folder = out / case.reproducer
        if case.reproducer and case.reproducer not in reproducers and (folder / "finding.json").is_file():
            shutil.rmtree(folder, ignore_errors=True)
        if case.remembered(out) not in cases:
            with contextlib.suppress(OSError):
                case.remembered(out).unlink()
                case.remembered(out).parent.rmdir()
