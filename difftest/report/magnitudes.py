"""Errors and differences as text that does not mislead: near a bound, or where a value is not finite."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..results import OutputDiff

_FEWEST_DIGITS, _FLOAT_DIGITS = 3, 17


def share_text(share: float, unit: str) -> str:
    """Formats an error as a share of its bound, with enough digits to show on which side of 1 it lies."""
    if not math.isfinite(share):
        return "beyond any bound"
    texts = (f"{share:.{digits}g}" for digits in range(_FEWEST_DIGITS, _FLOAT_DIGITS + 1))
    return next((text for text in texts if text != "1"), "1") + unit


def absolute_text(differences: Sequence[float], digits: int = _FEWEST_DIGITS) -> str:
    """Describes the largest of some absolute differences."""
    if any(map(math.isnan, differences)):
        return "a value is NaN"
    largest = max(differences)
    return "infinite" if math.isinf(largest) else f"{largest:.{digits}g} absolute"


def float_difference(diff: OutputDiff) -> str:
    """Describes the largest difference of a float output, or returns "" for any other."""
    if diff.max_ulp is None or diff.max_abs is None:
        return ""
    text = absolute_text([diff.max_abs], digits=6)
    return f"{text}, {diff.max_ulp} ULP" if math.isfinite(diff.max_abs) else text
