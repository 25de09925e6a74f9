"""`difftest.assert_equivalent`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from .options import StrPath
from .report.answer import model_lines, outcome_word
from .report.terminal import closing_lines
from .report.text import printable
from .results import Result, Verdict
from .runner.run import check


def assert_equivalent(model: StrPath | Sequence[StrPath], **options: Any) -> Result:
    """Like `check`, but raises AssertionError wherever the command would not exit 0.

    A model that passes as undecided or unsupported gives a warning.
    """
    __tracebackhide__ = True
    result = check(model, **options)
    if not result.passed:
        notable = [item for item in result.models if outcome_word(item, result.strict) != "passed"]
        details = [line for item in notable for line in model_lines(item, strict=result.strict)]
        closing = closing_lines(result, {item.path for item in notable})
        raise AssertionError("\n".join([*details, f"seed {result.seed}", *closing]))
    for item in result.models:
        if item.verdict in (Verdict.UNDECIDED, Verdict.UNSUPPORTED):
            message = f"{item.path}: {item.verdict}: {item.reason} (seed {result.seed})"
            warnings.warn(printable(message), stacklevel=2)
    return result
