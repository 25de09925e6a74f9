"""A reproducer's files, and one zip of them, for hosts that list no folders."""

from __future__ import annotations

import contextlib
import io
import zipfile
from pathlib import Path

from ..atomic import write_file
from ..errors import UsageError

_MOST_BYTES = 2**27


def zip_name(folder: str | Path) -> str:
    """The zip is named after its reproducer, so that several can be downloaded to one place."""
    return f"{Path(folder).name}.zip"


def files_of(folder: Path) -> list[str]:
    """Returns their relative names, the zip first. A zip from when the folder had another name is left out.

    A report may name any folder, so only a reproducer has any.
    """
    with contextlib.suppress(OSError, ValueError):
        if (folder / "finding.json").is_file():
            found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
            names = sorted(path.relative_to(folder).as_posix() for path in found)
            own = [name for name in names if name == zip_name(folder)]
            return own + [name for name in names if "/" in name or not name.endswith(".zip")]
    return []


def pack(folder: Path) -> None:
    """Leaves a large or read-only reproducer without a zip. The page then links only its files."""
    names, content = files_of(folder), io.BytesIO()
    with contextlib.suppress(OSError, UsageError, UnicodeError):
        if (
            names
            and zip_name(folder) not in names
            and sum((folder / name).stat().st_size for name in names) <= _MOST_BYTES
        ):
            with zipfile.ZipFile(
                content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as zipped:
                for name in names:
                    zipped.write(folder / name, f"{folder.name}/{name}")
            write_file(folder / zip_name(folder), content.getvalue())
