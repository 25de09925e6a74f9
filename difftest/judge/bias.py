"""Catches a requantiser that truncates: it stays within one step, but always errs the same way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from ..cases import Case
from ..formats.graph import Array
from ..results import Kind
from .fault import Fault, find_fault
from .oracle import Expectation

_LEAST_ELEMENTS = 12
_LEAST_SHARE = 0.75
_KEPT_CASES = 100
_SAMPLE = 4096  # elements of one case
# Bounds beyond this mean that the multiplier's own error can move a result by a good part of a step.
_PLAIN_BOUND = 1.05


def _telling(expected: Expectation, zero_point: float) -> dict[str, Array]:
    """Groups of elements that rounding to nearest sends one way, and some kind of truncation the other.

    Fixed-point kernels round twice, which is up to 0.75 steps off, but never downwards for a value that
    is positive, be it with its zero point or without. Each group keeps clear of that.
    """
    limits = np.iinfo(expected.stored.dtype)
    exact = expected.exact
    usable = (
        (expected.allowed <= _PLAIN_BOUND) & ~expected.undefined & (exact > limits.min) & (exact < limits.max)
    )
    fraction = exact - np.floor(exact)
    positive = exact > zero_point
    rounds_up, rounds_down = usable & (fraction < 0.97), usable & (fraction > 0.03) & (fraction < 0.24)
    return {
        "positive results down": rounds_up & positive & (fraction > np.where(exact > 0, 0.6, 0.76)),
        "negative results down": rounds_up & ~positive & (fraction > 0.76),
        "positive results up": rounds_down & positive,
        "negative results up": rounds_down & ~positive,
    }


@lru_cache(64)
def _sample(size: int) -> Array:
    """Scattered, since a stride could fall in step with the channels."""
    return np.arange(size) if size <= _SAMPLE else np.random.default_rng(0).integers(size, size=_SAMPLE)


@dataclass
class _Group:
    elements: int = 0
    missed: int = 0
    error_sum: float = 0.0
    values: set[float] = field(default_factory=set)
    cases: list[Case] = field(default_factory=list)
    last: Fault | None = None


class BiasTally:
    """Adds up the signed errors of one operator's first output over its cases."""

    def __init__(self, zero_point: float) -> None:
        self._zero_point = zero_point
        self._groups: dict[str, _Group] = {}

    def add(self, case: Case, expectations: Sequence[Expectation], actual: Sequence[Array]) -> None:
        expected = expectations[0]
        sample = _sample(expected.exact.size)
        exact, stored, allowed, undefined, given = (
            value.flat[sample]
            for value in (expected.exact, expected.stored, expected.allowed, expected.undefined, actual[0])
        )
        for name, mask in _telling(Expectation(stored, exact, allowed, undefined), self._zero_point).items():
            group = self._groups.setdefault(name, _Group())
            missed = int((given[mask] != stored[mask]).sum())
            group.elements += int(mask.sum())
            if not missed:
                continue
            group.missed += missed
            group.error_sum += float((given[mask] - exact[mask]).sum())
            wanted = len(group.values) < _LEAST_ELEMENTS and len(group.cases) < _KEPT_CASES
            if wanted and 2 * missed > mask.sum():
                group.values.update(np.unique(exact[mask])[:_LEAST_ELEMENTS].tolist())
                group.cases.append(case)
                others = ~_telling(expected, self._zero_point)[name]
                nearest = replace(expected, allowed=np.full(others.shape, 0.5), undefined=others)
                group.last = find_fault([nearest, *expectations[1:]], actual, group.cases)

    def fault(self) -> Fault | None:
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
