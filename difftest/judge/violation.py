"""What a check saw go wrong, and the model and cases that show it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..cases.case import Case
from ..formats.graph import Array, Site
from ..formats.model import Model
from ..formats.storage import dtype_name
from ..lanes.outcome import Failure
from ..ops.rounding import Expectation
from ..ops.step import Step
from ..ops.traits import Trait
from ..results import Evidence, Kind
from .bytediff import same_layouts


@dataclass(frozen=True, eq=False)
class Violation:
    kind: Kind
    cases: tuple[Case, ...]  # run in order on one load; it shows in the last
    detail: str = ""
    actual: tuple[Array, ...] = ()
    expected: tuple[Array, ...] = ()
    expected_from: str = "reference"
    expectations: tuple[Expectation, ...] = ()
    evidence: Evidence | None = None
    failure: Failure | None = None
    tensor: str = ""  # that `actual` is of, if not of the outputs

    @property
    def severity(self) -> float:
        """How many times the allowed error the worst element is out."""
        if self.evidence is None or not self.evidence.allowed:
            return np.inf
        share = abs(self.evidence.actual - self.evidence.exact) / self.evidence.allowed
        return np.inf if np.isnan(share) else share

    @property
    def is_mended_by_zeros(self) -> bool:
        """Whether every wrong element should be 0, as unwritten memory mostly is in a new process."""
        if self.kind is not Kind.WRONG_VALUE or self.evidence is None:
            return False
        return not any(
            item.stored[item.violations(given)].any()
            for item, given in zip(self.expectations, self.actual, strict=False)
            if given.dtype.kind != "S"
        )

    @property
    def clarity(self) -> tuple[bool, float]:
        """Orders violations: the greatest makes the best reproducer."""
        return not self.is_mended_by_zeros, self.severity


@dataclass(frozen=True, eq=False)
class Counterexample:
    """A model, and a violation on some cases of it."""

    model: Model  # the user's, or a part of it
    violation: Violation
    origin: Callable[[Site], Site] | None = None  # of a part: where its operators stand in the user's model

    @property
    def part(self) -> list[Site]:
        """The places of its operators in the user's model, or nothing if it is that model."""
        count = len(self.model.graph.subgraphs[0].operators) if self.origin else 0
        return [self.in_model(Site(0, position)) for position in range(count)]

    def in_model(self, site: Site) -> Site:
        return self.origin(site) if self.origin else site

    def within(self, outer: Callable[[Site], Site]) -> Counterexample:
        """Restates a part of a part for the user's model."""
        return replace(self, origin=lambda site: outer(self.in_model(site)))


def has_bound(expected: Expectation) -> bool:
    """Whether any element is held to something."""
    return bool((~expected.undefined & np.isfinite(expected.allowed)).any())


def pointwise_operands(step: Step) -> Sequence[Array | None]:
    """Returns the operands, if one element of each decides an element of the result."""
    return step.inputs if Trait.POINTWISE in step.traits else ()


def largest_share(expectations: Sequence[Expectation], actual: Sequence[Array]) -> float:
    """Returns the largest error as a share of what is allowed, or infinity for another shape or type."""
    if not same_layouts([item.stored for item in expectations], actual):
        return np.inf
    shares = (
        np.max(item.excess(given), where=~item.undefined if item.undefined.any() else True, initial=0.0)
        for item, given in zip(expectations, actual, strict=True)
    )
    return float(max(shares, default=0.0))


def find_violation(
    expectations: Sequence[Expectation],
    actual: Sequence[Array],
    cases: Sequence[Case],
    operands: Sequence[Array | None] = (),
    expected_from: str = "reference",
) -> Violation | None:
    """Holds the last case's outputs against what they may be. See `pointwise_operands` for `operands`."""
    expected = tuple(item.stored for item in expectations)

    def violation(kind: Kind, detail: str, evidence: Evidence | None = None) -> Violation:
        return Violation(
            kind, tuple(cases), detail, tuple(actual), expected, expected_from, tuple(expectations), evidence
        )

    if len(actual) != len(expected):
        return violation(Kind.WRONG_SHAPE, f"{len(actual)} outputs, not {len(expected)}")
    for index, (right, given) in enumerate(zip(expected, actual, strict=True)):
        if dtype_name(given) != dtype_name(right):
            return violation(
                Kind.WRONG_DTYPE, f"output {index} is {dtype_name(given)}, not {dtype_name(right)}"
            )
        if given.shape != right.shape:
            return violation(
                Kind.WRONG_SHAPE, f"output {index} has shape {list(given.shape)}, not {list(right.shape)}"
            )
    for index, (item, given) in enumerate(zip(expectations, actual, strict=True)):
        limits, detail = item.limits(given)
        held = replace(item, allowed=limits, noise=None)
        excess = np.where(item.undefined, 0.0, held.excess(given))
        if (excess > 1).any():
            evidence = _evidence(index, held, given, excess, operands)
            if evidence and expected_from != "reference":
                evidence = replace(evidence, source=expected_from)
            return violation(Kind.WRONG_VALUE, detail, evidence)
    return None


def _evidence(
    output: int, expected: Expectation, actual: Array, excess: Array, operands: Sequence[Array | None]
) -> Evidence | None:
    if actual.dtype.kind in "Sc":
        return None
    element = tuple(int(at) for at in np.unravel_index(int(excess.argmax()), actual.shape))
    elementwise = len(operands) in (1, 2) and all(
        value is not None and value.dtype == operands[0].dtype and _broadcasts(value, actual)  # type: ignore[union-attr]
        for value in operands
    )
    inputs = [
        np.broadcast_to(value, actual.shape)[element]
        for value in operands
        if elementwise and value is not None
    ]
    return Evidence(
        output,
        element,
        _number(expected.exact[element]),
        _number(actual[element]),
        float(expected.allowed[element]),
        int((excess > 1).sum()),
        actual.size,
        tuple(map(_number, inputs)),
    )


def _number(value: Any) -> float:
    """A float cannot hold every 64-bit integer."""
    return int(value) if isinstance(value, np.integer) else float(value)


def _broadcasts(value: Array, onto: Array) -> bool:
    trailing = zip(reversed(value.shape), reversed(onto.shape), strict=False)
    return (
        value.dtype.kind != "S"
        and value.ndim <= onto.ndim
        and all(own in (1, full) for own, full in trailing)
    )
