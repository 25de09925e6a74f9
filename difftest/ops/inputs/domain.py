"""The values that a tensor may take."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ...formats.graph import Array

NOT_ZERO = 2.0**-14  # the least magnitude of a divisor; float16's least normal number


@dataclass(frozen=True, eq=False)
class Domain:
    """Bounds are inclusive. An array of them has one for each element, in C order."""

    low: float | Array = -math.inf
    high: float | Array = math.inf
    least: float = 0.0  # magnitudes, counted from the zero point if quantised
    most: float = math.inf
    unit: float = 1.0  # the typical magnitude of a float
    options: tuple[Array, ...] = ()  # whole tensors to choose from, where elements depend on each other
    whole: bool = False  # even if the type is a float
    structural: bool = False  # an index, axis or size: it holds for every kind of values
    given: bool = False  # the bounds are the user's, so they hold for every kind of values too

    @property
    def is_empty(self) -> bool:
        return bool(np.any(np.greater(self.low, self.high)))

    def admits(self, values: Array) -> bool:
        flat = values.reshape(-1)
        return bool(np.all((flat >= self.low) & (flat <= self.high)))

    def for_any_size(self) -> Domain:
        """The bounds that suit every element. If there are none, nothing is known about them."""
        if self.options:
            return self.pinned().for_any_size()
        low, high = np.max(self.low, initial=-math.inf), np.min(self.high, initial=math.inf)
        if low > high:
            low, high = np.min(self.low), np.max(self.high)
        return replace(self, low=float(low), high=float(high))

    def pinned(self) -> Domain:
        """Settles for the first option, which bounds can express."""
        if not self.options:
            return self
        first = self.options[0].reshape(-1).astype(np.float64)
        return replace(self, low=first, high=first, options=())

    def meet(self, other: Domain) -> Domain:
        """What suits both. Where nothing does, a structural need comes first, and then this one."""
        both = Domain(
            np.maximum(self.low, other.low),
            np.minimum(self.high, other.high),
            max(self.least, other.least),
            min(self.most, other.most),
            unit=max(self.unit, other.unit),
            whole=self.whole or other.whole,
            structural=self.structural or other.structural,
            given=self.given or other.given,
        )
        options = self.options or other.options
        if self.options and other.options:
            others = {tuple(option.flat) for option in other.options}
            options = tuple(option for option in options if tuple(option.flat) in others)
        options = tuple(filter(both.admits, options))
        if both.is_empty or (not options and (self.options or other.options)):
            return other if other.structural and not (self.structural or self.given) else self
        return replace(both, options=options)
