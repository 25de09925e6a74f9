"""A differential tester for on-device ML models. docs/usage.md names the whole public API."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import strategies as strategies
    from .assertion import assert_equivalent as assert_equivalent
    from .errors import DifftestError as DifftestError
    from .errors import UsageError as UsageError
    from .results import Result as Result
    from .results import Verdict as Verdict
    from .runner.run import check as check

# Imported on first use, so that `--help`, the pytest plugin and workers start fast.
_HOMES = {
    "check": "runner.run",
    "assert_equivalent": "assertion",
    "DifftestError": "errors",
    "UsageError": "errors",
    "Result": "results",
    "Verdict": "results",
}
__all__ = [*_HOMES, "strategies"]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return importlib.import_module(".strategies", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if sys.platform == "win32" and name in ("check", "assert_equivalent"):
        from .errors import ON_WINDOWS, UsageError

        raise UsageError(ON_WINDOWS)
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
