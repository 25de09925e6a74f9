"""From `--model` arguments to files."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..errors import ModelError
from . import bundles, containers
from .table import IDENTIFIERS, SUFFIXES


def find_models(patterns: Iterable[str], out: Path, memory_limit: float | None = None) -> dict[str, str]:
    """Each path with "", or with why it leads to no model. Folders under `out` are not searched."""
    found: dict[str, str] = {}
    seen = set()
    for pattern in patterns:
        pattern = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
        matches = [inner for match in _matches(pattern, out) for inner in _unbundled(*match, memory_limit)]
        for path, problem in matches or [(pattern, _why_nothing(pattern))]:
            if os.path.abspath(path) not in seen:
                seen.add(os.path.abspath(path))
                found[path] = problem
    return found


def _unbundled(path: str, problem: str, memory_limit: float | None) -> list[tuple[str, str]]:
    if problem or not bundles.is_bundle(path):
        return [(path, problem)]
    try:
        return [(f"{path}/{name}", "") for name in bundles.models_in(Path(path), memory_limit)]
    except ModelError as error:
        return [(path, str(error))]


def _why_nothing(pattern: str) -> str:
    if os.path.isdir(pattern):
        return f"the folder holds no model ({', '.join(SUFFIXES)}, an nnpackage or a C array)"
    return "no model matches this pattern" if glob.has_magic(pattern) else "no such file or directory"


def _matches(pattern: str, out: Path) -> Iterator[tuple[str, str]]:
    if os.path.isdir(pattern):
        yield from _in_folder(pattern, out)
    elif os.path.lexists(pattern) or bundles.bundle_of(Path(pattern)):
        yield pattern, ""
    else:
        paths = sorted(glob.glob(pattern, recursive=True))
        files = [path for path in paths if not os.path.isdir(path) and not _is_ours(Path(path).parent, out)]
        # `models/*` means the models there, not their notes and recorded cases.
        yield from ((path, "") for path in list(filter(is_model, files)) or files)
        for folder in filter(os.path.isdir, paths):
            if not _is_ours(Path(folder), out):
                inner = list(_in_folder(folder, out))
                is_named_as_model = folder.lower().endswith(SUFFIXES)
                yield from inner or ([(folder, _why_nothing(folder))] if is_named_as_model else [])


def is_model(path: str) -> bool:
    """Whether a file that a folder or a pattern leads to is to be checked, or reported as unreadable."""
    name = os.path.basename(path).lower()
    if name.startswith("._"):  # macOS keeps metadata under such names
        return False
    if name.endswith((*SUFFIXES, *bundles.SUFFIXES)):
        return True
    if name.endswith(containers.SUFFIXES):
        return not os.access(path, os.R_OK) or containers.holds_model(Path(path))
    if not os.path.exists(path):
        return "." not in name  # a broken link, which may have led to a folder of models
    return not name.startswith(".") and _has_identifier(path)


def _has_identifier(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(8)[4:] in IDENTIFIERS


def _is_ours(folder: Path, out: Path) -> bool:
    """Whether it is a reproducer that a run has left in `out`."""
    return folder.resolve().is_relative_to(out.resolve()) and (folder / "finding.json").exists()


def walk(
    top: str | Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`, in order and without hidden folders. It follows links, and enters no folder twice."""
    seen = set()
    for folder, children, names in os.walk(top, onerror=on_error, followlinks=True):
        is_new = os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        children[:] = sorted(name for name in children if is_new and not name.startswith("."))
        if is_new:
            yield folder, children, sorted(names)


def _in_folder(top: str, out: Path) -> Iterator[tuple[str, str]]:
    unreadable: list[OSError] = []
    for folder, children, names in walk(top, unreadable.append):
        if containers.is_package(Path(folder)):
            children.clear()
            yield from _in_package(folder)
            continue
        children[:] = [name for name in children if not _is_ours(Path(folder, name), out)]
        for name in names:
            if is_model(os.path.join(folder, name)):
                yield os.path.join(folder, name), ""
    for error in unreadable:
        yield str(error.filename), str(error.strerror).lower()


def _in_package(folder: str) -> list[tuple[str, str]]:
    """Only what its manifest lists."""
    try:
        return [(str(model), "") for model in containers.package_models(Path(folder))]
    except ModelError as error:
        return [(folder, str(error))]
