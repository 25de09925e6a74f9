"""The files that a backend is made of, as far as its source and its options name them."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from .command import TARGET_PREFIX
from .discovery import BackendSpec

MOST_FILES = 10_000  # in a folder that an option names. It may be the root of a whole disk.


def backend_files(backend: BackendSpec) -> list[Path]:
    """Returns its file, a script's own modules, a command's programs, and what its options name."""
    files = [Path(name) for name in (backend.file, *backend.modules.values()) if name]
    files += _command_files(backend) if backend.is_command else ()
    for word in option_words(backend):
        for path in dict.fromkeys((Path(word).absolute(), Path(backend.file).parent.absolute() / word)):
            files += (
                islice(filter(os.path.isfile, path.rglob("*")), MOST_FILES) if os.path.isdir(path) else [path]
            )
    return sorted(set(filter(os.path.isfile, files)))


def option_words(backend: BackendSpec) -> set[str]:
    """Returns each option's value and its parts, since one may be FILE;FILE or KEY=FILE."""
    return {word for value in backend.options.values() for word in _parts(value)}


def _parts(text: str) -> list[str]:
    return [os.path.expanduser(word) for word in (text, *re.split(r"[;,=:\s]", text)) if word]


def _command_files(backend: BackendSpec) -> Iterator[Path]:
    for settings in json.loads(backend.target.removeprefix(TARGET_PREFIX))["paths"].values():
        # The placeholders for a model or a case name no file yet.
        values = defaultdict(str, {**settings["values"], **backend.options})
        for command in (*settings["prepare"], *settings["run"]):
            words = [word.format_map(values) for word in command]
            yield from (Path(values["here"], part) for word in words for part in _parts(word))
            yield from map(Path, filter(None, [shutil.which(words[0])]))
