"""Writing and locking files, so that a reader sees the old content or the new, never half of either."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from .errors import UsageError

PARTIAL_PREFIX = ".partial-"


def _partial_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.parent / f"{PARTIAL_PREFIX}{secrets.token_hex(6)}"


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {(error.strerror or str(error)).lower()}") from None


def require_writable(folder: Path, named: Path) -> None:
    """Raises a UsageError about `named` unless `folder` can be created and written. Leaves no files."""
    with _explained(named):
        for place in (folder, *folder.parents):
            with contextlib.suppress(FileNotFoundError):
                place.lstat()
                break
        # Permission bits do not reveal read-only or special file systems, so try a real write.
        tempfile.TemporaryFile(dir=place).close()


def is_stream(path: Path) -> bool:
    """Returns whether `path` must be written in place: a pipe, a device or our standard output."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _is_standard_output(path)


def _is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):
        return False


def write_file(path: Path, content: str | bytes | IO[bytes]) -> None:
    # A file name that is not valid UTF-8 reaches us as lone surrogates.
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    source = io.BytesIO(data) if isinstance(data, bytes) else data
    with _explained(path):
        if _is_standard_output(path):
            sys.stdout.flush()
            shutil.copyfileobj(source, sys.stdout.buffer)
            return
        if is_stream(path):
            with path.open("wb") as file:
                shutil.copyfileobj(source, file)
            return
        target = Path(os.path.realpath(path))
        partial = _partial_beside(target)
        try:
            with partial.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which replaces `path` when the block ends."""
    with _explained(path):
        partial, old = _partial_beside(path), _partial_beside(path)
        try:
            partial.mkdir()
            yield partial
            with contextlib.suppress(FileNotFoundError):
                path.rename(old)
            try:
                partial.rename(path)
            except OSError:
                if not path.is_dir():  # a folder here means another run just wrote the same thing
                    with contextlib.suppress(OSError):
                        old.rename(path)
                    raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            shutil.rmtree(old, ignore_errors=True)


@contextlib.contextmanager
def locked(file: Path, if_taken: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds a file lock that is released when the process ends, even if it is killed.

    If another process has the lock, `if_taken` is called before waiting, and may raise to avoid the wait.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(file)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if_taken()
            lock.acquire()
    except OSError as error:
        raise UsageError(
            f"{file.parent}: cannot be locked: {(error.strerror or str(error)).lower()}"
        ) from None
    try:
        yield
    finally:
        lock.release()
