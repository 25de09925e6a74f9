"""Tallies the direction of rounding. A requantiser that truncates stays within a step, but errs one way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array
from ..ops.rounding import Expectation
from ..results import Kind
from .violation import Violation, find_violation

_LEAST_ELEMENTS = 12
_LEAST_SHARE = 0.75
_KEPT_CASES = 100
_SAMPLE = 4096  # elements of one case
# Bounds beyond this mean that the multiplier's own error can move a result by a good part of a step.
_PLAIN_BOUND = 1.05
# Fractions of a step. Within `_CLEAR` of a whole step, float error alone may cross it. Rounding once turns at
# 0.5, and rounding twice as late as 0.75.
_CLEAR, _PAST_ONE_ROUNDING, _PAST_TWO_ROUNDINGS = 0.03, 0.6, 0.76


def _decisive_elements(expected: Expectation) -> dict[str, Array]:
    """Returns groups of elements that rounding to nearest sends one way, and truncation the other.

    Fixed-point kernels round twice, which is up to 0.75 steps off, but never downwards for a value that
    is positive, be it with its zero point or without. Each group keeps clear of that.
    """
    limits = np.iinfo(expected.stored.dtype)
    exact = expected.exact
    usable = (
        (expected.allowed <= _PLAIN_BOUND) & ~expected.undefined & (exact > limits.min) & (exact < limits.max)
    )
    fraction = exact - np.floor(exact)
    positive = exact > expected.zero_point
    rounds_up = usable & (fraction < 1 - _CLEAR)
    rounds_down = usable & (fraction > _CLEAR) & (fraction < 1 - _PAST_TWO_ROUNDINGS)
    is_past = fraction > np.where(exact > 0, _PAST_ONE_ROUNDING, _PAST_TWO_ROUNDINGS)
    return {
        "positive results down": rounds_up & positive & is_past,
        "negative results down": rounds_up & ~positive & (fraction > _PAST_TWO_ROUNDINGS),
        "positive results up": rounds_down & positive,
        "negative results up": rounds_down & ~positive,
    }


@lru_cache(64)
def _sample(size: int) -> Array:
    """Returns scattered positions, since a stride could fall in step with the channels."""
    return np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(size, size=_SAMPLE)


@dataclass
class _Group:
    elements: int = 0
    missed: int = 0
    error_sum: float = 0.0
    values: set[float] = field(default_factory=set)
    cases: list[Case] = field(default_factory=list)
    last: Violation | None = None


class BiasTally:
    """Adds up the signed errors of one result over its cases."""

    def __init__(self, results: Iterable[tuple[Case, Expectation, Array]] = ()) -> None:
        self._groups: dict[str, _Group] = {}
        for result in results:
            self.add(*result)

    def add(self, case: Case, expected: Expectation, actual: Array) -> None:
        result, shown, step = expected, actual, np.ones(())
        if expected.levels:
            expected, origin, step = expected.levels
            actual = np.rint((actual - origin) / step)
        sample, zero_points = _sample(actual.size), np.broadcast_to(expected.zero_point, actual.shape)
        whole = (expected.exact, expected.stored, expected.allowed, expected.undefined, zero_points, actual)
        exact, stored, allowed, undefined, zero_point, given = (value.flat[sample] for value in whole)
        for name, mask in _decisive_elements(
            Expectation(stored, exact, allowed, undefined, True, zero_point)
        ).items():
            group = self._groups.setdefault(name, _Group())
            missed = int((np.less if name.endswith("down") else np.greater)(given[mask], stored[mask]).sum())
            group.elements += int(mask.sum())
            if not missed:
                continue
            group.missed += missed
            group.error_sum += float((given[mask] - exact[mask]).sum())
            wanted = len(group.values) < _LEAST_ELEMENTS and len(group.cases) < _KEPT_CASES
            if wanted and 2 * missed > mask.sum():
                group.values.update(np.unique(exact[mask])[:_LEAST_ELEMENTS].tolist())
                group.cases.append(case)
                others = ~_decisive_elements(expected)[name]
                nearest = replace(result, allowed=np.full(others.shape, 0.5) * np.abs(step), undefined=others)
                group.last = find_violation([nearest], [shown], group.cases)

    def violation(self) -> Violation | None:
        for name, group in self._groups.items():
            # Distinct values, since one unlucky value may fill a whole tensor.
            enough = len(group.values) >= _LEAST_ELEMENTS
            if enough and group.last is not None and group.missed >= _LEAST_SHARE * group.elements:
                detail = (
                    f"it rounds {name}: {group.missed} of {group.elements} elements that are nearer the other"
                    f" step, with a mean error of {group.error_sum / group.elements:+.2f} steps"
                )
                return replace(group.last, kind=Kind.BIASED_ROUNDING, detail=detail)
        return None


def looks_biased(case: Case, expected: Expectation, actual: Array) -> bool:
    """Whether this one result is enough to show a bias."""
    differs = not np.array_equal(expected.stored, actual)
    return differs and BiasTally([(case, expected, actual)]).violation() is not None
