"""Known findings, each expected anywhere in the session or in certain tests."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Known:
    fingerprint: str
    tests: str  # a test's name in which * stands for any text, or "" for wherever it shows
    reason: str

    @classmethod
    def parse(cls, key: str, reason: str) -> Known:
        """`key` is FINGERPRINT or FINGERPRINT@TESTS."""
        fingerprint, _, tests = key.partition("@")
        return cls(fingerprint.strip(), tests.strip(), reason.strip() or "no reason given")

    @property
    def key(self) -> str:
        return f"{self.fingerprint}@{self.tests}" if self.tests else self.fingerprint

    def is_expected_in(self, test: str) -> bool:
        # Not fnmatch, to which the brackets of every test's name would be a set of letters.
        return bool(re.fullmatch(".*".join(map(re.escape, self.tests.split("*"))), test))

    def excuses(self, fingerprint: str, test: str) -> bool:
        return fingerprint == self.fingerprint and (not self.tests or self.is_expected_in(test))
