"""The versions that a result depends on."""

from __future__ import annotations

import hashlib
import importlib.util
import platform
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .lanes.discovery import BackendSpec


@cache
def installed_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "unknown"


@cache
def code_digest() -> str:
    """Returns a digest of difftest's own source, which changes in a checkout while its version does not."""
    digest = hashlib.sha256()
    for package in ("difftest", "difftest_interpreters"):
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            for file in sorted(Path(folder).rglob("*.py")):
                digest.update(file.read_bytes())
    return digest.hexdigest()[:20]


def versions_of(backends: Iterable[BackendSpec]) -> dict[str, str]:
    return {
        "difftest": installed_version("model-difftest"),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "numpy": installed_version("numpy"),
        "hypothesis": installed_version("hypothesis"),
        **{backend.name: backend.version or "" for backend in backends},
    }
