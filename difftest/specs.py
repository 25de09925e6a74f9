"""Parses the value of `--backend`: NAME, FILE.py or FILE.toml, each optionally with @ENV."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import NamedTuple

VERSION = re.compile(r"\d+(\.[0-9A-Za-z]+)*([-+!_][0-9A-Za-z.]+)*")
_FILE_SUFFIXES = (".py", ".toml")
_FILE_WITH_ENVIRONMENT = re.compile(r"(.*?\.(?:py|toml))@(.*)", re.IGNORECASE | re.DOTALL)


class Cpu(NamedTuple):
    machine: str
    model: str  # QEMU's
    description: str


CPUS = {
    "cortex-a53": Cpu("aarch64", "cortex-a53", "plain NEON"),
    "neoverse-n1": Cpu("aarch64", "neoverse-n1", "dot products and float16, as Cortex-A76"),
    "cortex-a710": Cpu("aarch64", "cortex-a710", "i8mm and SVE2"),
    "arm-sme": Cpu("aarch64", "max,pauth-impdef=on", "SME"),
    "nehalem": Cpu("x86_64", "Nehalem,check=off", "x86 without AVX"),
    "haswell": Cpu("x86_64", "Haswell,check=off", "AVX2 without VNNI"),
}


class Spec(NamedTuple):
    backend: str
    environment: str | None = None
    written: str | None = None  # the environment as the user wrote it, once its path has been made absolute

    @classmethod
    def parse(cls, text: str) -> Spec:
        """Splits a spec at the @ before its environment. A path on either side may contain an @ too."""
        if text.lower().endswith(_FILE_SUFFIXES):
            return cls(text)
        if match := _FILE_WITH_ENVIRONMENT.fullmatch(text):
            return cls(match[1], match[2])
        name, separator, environment = text.partition("@")
        return cls(name, environment if separator else None)

    def __str__(self) -> str:
        return self.backend if self.environment is None else f"{self.backend}@{self.environment}"

    @property
    def label(self) -> str | None:
        """The text after the @ in the names of the backend and its lanes."""
        return self.written or self.environment

    def named(self, name: str) -> Spec:
        """Returns the spec that gives the same backend under the name that it had in an earlier run."""
        return self._replace(written=name.partition("@")[2] or None) if self.environment else self

    @property
    def is_file(self) -> bool:
        return self.backend.lower().endswith(_FILE_SUFFIXES)

    @property
    def names_version(self) -> bool:
        """Whether the environment is a version rather than a folder.

        A folder named like a version must be written ./2.3.0. A backend given as a file has no versions.
        """
        return not self.is_file and VERSION.fullmatch(self.environment or "") is not None

    def names_cpu(self, folder: str | os.PathLike[str] = "") -> bool:
        """Whether the environment is an emulated CPU. An environment of that name in `folder` comes first."""
        name = self.environment or ""
        return not self.is_file and name in CPUS and not os.path.exists(os.path.join(folder, name, "bin"))

    def anchored(self, folder: str | os.PathLike[str] = "") -> Spec:
        """Returns the spec with relative paths resolved against `folder`. Its label is unchanged."""

        def absolute(path: str) -> str:
            return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))

        is_path = self.environment and not self.names_version and not self.names_cpu(folder)
        environment = absolute(self.environment or "") if is_path else self.environment
        return Spec(self.moved(absolute).backend, environment, self.label)

    def moved(self, move: Callable[[str], str]) -> Spec:
        """Returns the spec with `move` applied to its file's path, if it names a file."""
        return self._replace(backend=move(self.backend)) if self.is_file else self


def split_lane(text: str) -> tuple[str, str]:
    """Splits SPEC[:PATH] into its backend and its import path, which may be ""."""
    spec, _, path = text.rpartition(":")
    return (text, "") if not spec or path.lower().endswith(_FILE_SUFFIXES) or "/" in path else (spec, path)
