"""A reproducer's files, and one zip of them, for hosts that list no folders."""

from __future__ import annotations

import contextlib
import io
import zipfile
from pathlib import Path

from ..atomic import write_file
from ..errors import UsageError

NAME = "reproducer.zip"
_MOST_BYTES = 2**27


def files_of(folder: Path) -> list[str]:
    """Returns their relative names, the zip first.

    A report may name any folder, so only a reproducer has any.
    """
    with contextlib.suppress(OSError, ValueError):
        if (folder / "finding.json").is_file():
            found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
            return sorted(
                (path.relative_to(folder).as_posix() for path in found), key=lambda name: (name != NAME, name)
            )
    return []


def pack(folder: Path) -> None:
    """Leaves a large or read-only reproducer without a zip. The page then links only its files."""
    names, content = files_of(folder), io.BytesIO()
    with contextlib.suppress(OSError, UsageError, UnicodeError):
        if (
            names
            and NAME not in names
            and sum((folder / name).stat().st_size for name in names) <= _MOST_BYTES
        ):
            with zipfile.ZipFile(
                content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as zipped:
                for name in names:
                    zipped.write(folder / name, f"{folder.name}/{name}")
            write_file(folder / NAME, content.getvalue())
