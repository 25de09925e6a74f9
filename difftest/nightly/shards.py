"""Dividing a suite's models among several runs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from ..errors import UsageError
from ..runner.out_folder import digest


@dataclass(frozen=True)
class Shard:
    number: int  # from 1
    count: int

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"shard must be I/N with I from 1 to N, such as 1/4, not {text!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    @property
    def stem(self) -> str:
        return f"{self.number}-of-{self.count}"

    def share(self, labels: Iterable[str]) -> set[str]:
        """Returns this shard's labels. They go round-robin, since models with similar names cost alike."""
        return set(sorted(set(labels))[self.number - 1 :: self.count])


def suite_digest(labels: Iterable[str]) -> str:
    """Returns a digest of the model labels that does not depend on where a machine keeps the models."""
    paths = [label.split(os.sep) for label in sorted(labels)]
    folders = zip(*(path[:-1] for path in paths), strict=False)
    common = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return digest([path[common:] for path in paths])
