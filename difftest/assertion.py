"""`difftest.assert_equivalent`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .options import StrPath
from .report.terminal import summary
from .report.text import model_lines, printable
from .results import Result, Verdict
from .runner.run import check


def assert_equivalent(model: StrPath | Sequence[StrPath], **options: Any) -> Result:
    """Like `check`, but raises AssertionError wherever the command would not exit 0.

    A model that passes as undecided or unsupported gives a warning.
    """
    __tracebackhide__ = True
    result = check(model, **options)
    if not result.passed:
        notable = (item for item in result.models if _is_notable(item.verdict) or result.strict)
        details = ["\n".join(model_lines(item)) for item in notable]
        raise AssertionError("\n\n".join([*details, summary(result)]))
    for item in result.models:
        if item.verdict in (Verdict.UNDECIDED, Verdict.UNSUPPORTED):
            message = f"{item.path}: {item.verdict}: {item.reason} (seed {result.seed})"
            warnings.warn(printable(message), stacklevel=2)
    return result


def _is_notable(verdict: Verdict) -> bool:
    return verdict not in (Verdict.IDENTICAL, Verdict.ROUNDING)
