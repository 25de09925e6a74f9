"""Marks a temporary folder as difftest's own, so that a later run may remove it if this one is killed."""

from __future__ import annotations

import os
import stat
from pathlib import Path

_MARK = ".made-by-difftest"


def _identity(folder: Path) -> bytes:
    """Names the folder and its mark by path and by inode, so that a copy or a renamed one differs."""
    inodes = f"{folder.lstat().st_ino} {(folder / _MARK).lstat().st_ino} "
    return inodes.encode() + os.fsencode(os.path.realpath(folder))


def mark_as_ours(folder: Path) -> None:
    with (folder / _MARK).open("xb") as file:
        file.write(_identity(folder))


def is_ours(folder: Path) -> bool:
    """Returns whether difftest made this very folder, in this place and for this user. Changes nothing."""
    try:
        status, mark = folder.lstat(), (folder / _MARK).lstat()
        if not stat.S_ISDIR(status.st_mode) or not stat.S_ISREG(mark.st_mode) or mark.st_uid != os.getuid():
            return False
        identity = _identity(folder)
        return mark.st_size == len(identity) and (folder / _MARK).read_bytes() == identity
    except OSError:
        return False
