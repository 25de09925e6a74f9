"""Sorts the files of a `--data` folder: the model's own, those of the run's other models, and the rest."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from ..errors import DifftestError, ModelError
from ..formats.bundles import bundle_of
from ..formats.model import open_model
from ..formats.search import is_model, walk
from ..options import Options
from . import hdf5_files
from .file_kinds import FileKind, is_test_data, kind_of
from .raw_files import raw_files, raw_prefix
from .recording import Header, content_hash, read_header

# What follows a model's name in the name of a file that is meant for it. The last is a recording's.
_ENDING = re.compile(
    r"(\.io)?\.np[yz]$|(\.input|\.expected)?\.(h5|hdf5)$|\.(in|out)put\d+(\.shape)?$|-[0-9a-f]{8}-.*\.npz$",
    re.IGNORECASE,
)
_PART_OF_A_SAMPLE = re.compile(r"(in|out)put(\d+(\.shape)?|_\d+\.pb)$|expected\.h5$")


class Owners:
    """Tells which model a file is meant for."""

    def __init__(self, model: Path, run: Collection[str] | None, options: Options) -> None:
        """`run` has the paths of the run's models. Without it, those in the model's folder stand for them."""
        self.model, self._run, self._options = model, run, options

    @cached_property
    def hash(self) -> str:
        return _hash_of(self.model, self._options)

    @cached_property
    def _others(self) -> list[Path]:
        paths = self._run
        if paths is None:
            paths = [str(path) for path in self.model.parent.glob("*") if is_model(str(path))]
        return [path for path in (Path(item).absolute() for item in paths) if path != self.model]

    @cached_property
    def _other_names(self) -> set[str]:
        return {name for path in self._others for name in (path.name, path.stem)}

    def is_recording_of_another(self, header: Header) -> bool:
        """One that has this model's name may be out of date, so only its hash can show that."""
        if header.model != self.model.name and header.model in self._other_names:
            return True
        return any(_hash_of(path, self._options) == header.sha256 for path in self._others)

    def is_for_another(self, path: Path, top: Path) -> bool:
        """Goes by a recording's header, else by the file's name, else by its folders' names below `top`."""
        if path.suffix.lower() == ".npz" and (header := _header_if_any(path, self._options)):
            return header.sha256 != self.hash and self.is_recording_of_another(header)
        is_away = is_test_data(path) and path.parent != self.model.parent
        if is_away and any(other.parent == path.parent for other in self._others):
            return True
        for name in (_ENDING.sub("", path.name), *reversed(path.relative_to(top).parts[:-1])):
            if name in (self.model.name, self.model.stem):
                return False
            if name in self._other_names:
                return True
        return False


@dataclass
class Contents:
    sources: list[Path] = field(default_factory=list)  # to be loaded for the model
    unread: list[Path] = field(default_factory=list)  # parts of samples whose other files are missing
    strays: list[Path] = field(default_factory=list)  # they are neither samples nor models
    unlisted: list[OSError] = field(default_factory=list)  # of the folders that cannot be read
    serves_others: bool = False


def contents_of(top: Path, owners: Owners) -> Contents:
    found = Contents()
    for paths in _by_folder(top, found.unlisted):
        own = [path for path in paths if not owners.is_for_another(path, top)]
        found.serves_others |= len(own) < len(paths)
        sources = list(filter(_is_source, own))
        found.sources += sources
        read = {file for source in sources for file in files_of(source)}
        for path in sorted(set(own) - read - set(sources)):
            if _PART_OF_A_SAMPLE.search(path.name):
                found.unread.append(path)
            elif not is_model(str(path)):
                found.strays.append(path)
    return found


def files_of(source: Path) -> list[Path]:
    """Returns the files that are read for a source of cases. Some may not exist."""
    if is_test_data(source):
        return sorted(source.glob("*.pb"))
    if (prefix := raw_prefix(source)) is not None:
        return raw_files(prefix)
    expected = hdf5_files.expected_beside(source)
    return [source, expected] if expected else [source]


def _is_source(path: Path) -> bool:
    kind = kind_of(path)
    if kind is FileKind.HDF5:
        return not path.name.endswith("expected.h5") and not hdf5_files.holds_other_data(path)
    return path.name.endswith("input0") if kind is FileKind.RAW else kind is not None


def _by_folder(top: Path, unlisted: list[OSError]) -> Iterator[list[Path]]:
    """Yields each folder's files and sets of ONNX test data, except hidden ones and what a check wrote."""
    for folder, children, names in walk(top, unlisted.append):
        sets = [child for child in children if is_test_data(Path(folder, child))]
        children[:] = [name for name in children if name not in sets and not _is_output(Path(folder, name))]
        yield [Path(folder, name) for name in (*sets, *names) if not name.startswith(".")]


def _is_output(folder: Path) -> bool:
    is_remembered = folder.parent.name == "remembered" and re.fullmatch(r"[0-9a-f]{16}", folder.name)
    return bool(is_remembered) or os.path.exists(folder / "finding.json")


def _version_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _hash_of(model: Path, options: Options) -> str:
    with contextlib.suppress(OSError, ModelError):  # the code that checks the model reports the error
        return _cached_hash(model, options.memory_limit, *_version_of(bundle_of(model) or model))
    return ""


def _header_if_any(path: Path, options: Options) -> Header | None:
    with contextlib.suppress(OSError, DifftestError):  # likewise, the code that loads the file
        return _cached_header(path, options.memory_bytes(), *_version_of(path))
    return None


# These two are cached because every model in a run looks at every recording in the data folder.


@lru_cache(maxsize=2**16)
def _cached_hash(model: Path, memory_limit: float | None, *_version: int) -> str:
    return content_hash(open_model(model, memory_limit=memory_limit))


@lru_cache(maxsize=2**16)
def _cached_header(path: Path, memory_bytes: float, *_version: int) -> Header | None:
    """Returns a recording's header without its cases, or None."""
    header = read_header(path, memory_bytes)
    return header and replace(header, cases=())
