"""What nightly runs and hunts share in keeping state under `--out`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from ..atomic import locked, require_writable, write_file
from ..lanes.file_log import stamp_of
from ..records import from_plain, to_plain
from ..results import Finding

T = TypeVar("T")

FORMAT = 1


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


def file_hash(path: str | Path) -> str:
    """Returns a regular file's SHA-256 in hex, or "" if there is none that can be read."""
    stamp = stamp_of(path)
    return stamp and _hash(os.path.abspath(path), stamp)


@lru_cache(maxsize=2**16)
def _hash(path: str, _stamp: str) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def store(path: Path, record: object) -> None:
    write_file(path, json.dumps({"format": FORMAT, **to_plain(record)}))


def fetch(kind: type[T], path: Path) -> T:
    """Raises OSError, or ValueError with the cause."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] == FORMAT:
            return from_plain(kind, data)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"it is damaged ({error})") from None
    raise ValueError(f"its format is {data['format']!r}, and this release reads {FORMAT}")


def moved_to(out: Path, finding: Finding) -> Finding:
    """With its reproducer in `out`, wherever that folder was when it was saved."""
    return replace(finding, repro=str(out / Path(finding.repro).name)) if finding.repro else finding


def reserved(
    out: Path, warn: Callable[[str], None], part: str = ""
) -> contextlib.AbstractContextManager[None]:
    """Keeps other runs out of the folder, or out of a named part of it."""
    require_writable(out, out)
    message = f"{out}: another run is using it; waiting for that to end"
    return locked(out / f".lock{part and '-'}{part}", lambda: warn(message))
