"""The published versions of a runtime, as pip or npm finds them."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys

from packaging.version import InvalidVersion, Version

from ..errors import UsageError
from . import environments
from .discovery import BackendSpec


def parsed(version: str) -> Version | None:
    try:
        return Version(version)
    except InvalidVersion:
        return None


def releases(backend: BackendSpec) -> list[str]:
    """Returns those that this Python and platform may install, oldest first, with pre-releases."""
    if backend.is_npm:
        folders = os.pathsep.join([*os.get_exec_path(), str(environments.home() / "node" / "bin")])
        npm = shutil.which("npm", path=folders) or "npm"
        listed = json.loads(_output([npm, "view", backend.distribution, "versions", "--json"], PATH=folders))
    else:
        command = [sys.executable, "-m", "pip", "index", "versions", "--pre", backend.distribution]
        listed = ", ".join(re.findall("Available versions: (.*)", _output(command))).split(", ")
    versions = {version: name for name in listed if (version := parsed(name))}
    return [versions[version] for version in sorted(versions)]


def _output(command: list[str], **variables: str) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, stdin=subprocess.DEVNULL, env=os.environ | variables
        )
    except OSError as error:
        raise UsageError(f"the releases could not be listed: {command[0]}: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"the releases could not be listed: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout
