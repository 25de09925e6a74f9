"""Every choice that makes a model, as one list of numbers. Smaller numbers make a simpler model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")

# From a count, and the name of the choice if coverage is kept of it, to a number below that count.
Source = Callable[[int, str], int]

_STEERED = 0.7  # how often a named choice takes its least tried option


class Choices:
    def __init__(self, source: Source) -> None:
        self.numbers: list[int] = []
        self._source = source

    def below(self, count: int, name: str = "") -> int:
        self.numbers.append(self._source(count, name) if count > 1 else 0)
        return self.numbers[-1]

    def between(self, low: int, high: int) -> int:
        """Both ends included."""
        return low + self.below(high - low + 1)

    def pick(self, options: Sequence[T], name: str = "") -> T:
        """List the simplest first."""
        return options[self.below(len(options), name)]

    def chance(self, percent: int) -> bool:
        """Shrinks to False."""
        return self.below(100) >= 100 - percent


def replaying(numbers: Sequence[int]) -> Choices:
    rest = iter(numbers)
    return Choices(lambda count, name: min(next(rest, 0), count - 1))


def steering(random: Random, tried: Counter[str]) -> Choices:
    """Leans toward the options that `tried` has counted least, and counts."""

    def source(count: int, name: str) -> int:
        number = random.randrange(count)
        if name:
            if random.random() < _STEERED:
                # The first option is the default, which is all that a kernel ignoring it gets right.
                number = min(range(count), key=lambda at: (tried[f"{name} {at}"], not at, random.random()))
            tried[f"{name} {number}"] += 1
        return number

    return Choices(source)
