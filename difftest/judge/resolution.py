"""How small an error of a result would have been caught."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..ops.joint_errors import least_gain_caught
from ..ops.rounding import Expectation
from ..ops.traits import Trait

COARSEST = 0.1  # an operator that is not judged to this is not judged
FAR_TOO_COARSE = 2.5 * COARSEST  # neither more runs of the spread nor other cases make up for this
_FEW_ELEMENTS, _SAMPLE = 16, 1024


class Resolution(NamedTuple):
    fraction: float  # of a float result, or of the range of a quantised one
    steps: int = 0  # if it is quantised

    @property
    def is_fine(self) -> bool:
        return self.fraction <= COARSEST

    @property
    def is_final(self) -> bool:
        """Whether it is so fine that working it out for more cases is not worth the time."""
        return self.fraction <= 1e-4 or 0 < self.steps <= 2


EXACT = Resolution(0.0)


def resolution_of(expectations: Sequence[Expectation], actual: Sequence[Array]) -> Resolution | None:
    """Returns that of the coarsest result. It is None if one is all zeros, or has no bound."""
    found = [_of_result(*pair) for pair in zip(expectations, actual, strict=True) if pair[1].size]
    worst = max(filter(None, found), default=None if found else EXACT)
    return None if None in found and worst and worst.is_fine else worst


def is_telling(case: Case, traits: Iterable[Trait]) -> bool:
    """Returns False if a float operand is one value throughout. Then much of a kernel's work cancels out.

    That holds only if one of the operators, which have these `traits`, mixes elements.
    """
    if all(own & (Trait.POINTWISE | Trait.MOVES) for own in traits):
        return True
    large = (value for value in case.inputs if holds_floats(value) and value.size > _FEW_ELEMENTS)
    return not any(value.flat[0] == value.flat[-1] and (value == value.flat[0]).all() for value in large)


def finest(resolutions: Iterable[Resolution | None]) -> Resolution | None:
    """A fault is caught if any case shows it."""
    return min(filter(None, resolutions), default=None)


def _of_result(expected: Expectation, actual: Array) -> Resolution | None:
    if expected.levels:
        expected = expected.levels[0]
        actual = expected.stored
    allowed = (
        np.where(expected.undefined, np.inf, expected.allowed)
        if expected.undefined.any()
        else expected.allowed
    )
    if not (bounded := np.isfinite(allowed)).any():
        return None
    if not holds_floats(expected.stored):
        steps = math.floor(np.median(allowed[bounded])) + 1 if allowed[bounded].any() else 0
        return Resolution(steps / 2 ** (8 * actual.itemsize), steps)
    if not ((allowed > 0) & (allowed != np.abs(expected.exact))).any():  # a copy may only flush subnormals
        return EXACT
    with np.errstate(all="ignore"):
        sizes = np.where(bounded & np.isfinite(expected.exact), np.abs(expected.exact), 0.0)
        if not sizes.any():
            return None
        # The best element would flatter: it may be little more than a bias.
        shares = sizes / sizes.max()
        large = np.flatnonzero(shares >= np.sqrt(np.square(shares).mean()))
        large = large[:: len(large) // _SAMPLE + 1]
        limits = allowed.flat[large]
        errors = np.fmin(np.abs(actual.flat[large].astype(np.float64) - expected.exact.flat[large]), limits)
        fraction = float(np.quantile((limits + errors) / sizes.flat[large], 0.25, method="lower"))
    if expected.noise is not None:
        fraction = min(fraction, least_gain_caught(actual, expected.exact, allowed, expected.noise))
    return Resolution(fraction)
