"""Unpacks a project folder that an earlier release wrote, and runs today's difftest in it."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

WRITTEN_IN, WRITTEN_BY = "/srv/project", "/srv/python"


def unpack(name, folder):
    with zipfile.ZipFile(Path(__file__).with_name(name)) as archive:
        archive.extractall(folder)
    for file in (*folder.rglob("*.json"), *folder.rglob("*.py")):
        file.write_text(file.read_text().replace(WRITTEN_IN, str(folder)).replace(WRITTEN_BY, sys.executable))
    return folder


def python(project, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=project, capture_output=True, text=True)


def command(project, *arguments):
    return python(project, "-m", "difftest", *arguments)


def read(path):
    return json.loads(path.read_text())


def lost(old, new, place=""):
    """The places of `old` whose values `new` does not have."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [item for key in old for item in lost(old[key], new.get(key, ...), f"{place}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        return [item for at, value in enumerate(old) for item in lost(value, new[at], f"{place}/{at}")]
    return [] if old == new else [place]
