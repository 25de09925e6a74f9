"""The few numbers that Hypothesis draws and shrinks for a tensor, and the styles that bias them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import product
from random import Random
from typing import TypeVar

from hypothesis import strategies as st

from ..errors import UsageError
from ..options import VALUE_KINDS
from .search import evenly

T = TypeVar("T")


class Fill(IntEnum):
    """How a tensor is filled. Listed simplest first, since shrinking moves towards the first."""

    ZEROS = 0
    CONSTANT = 1
    WHOLE = 2
    HALVES = 3
    SPARSE = 4
    UNIFORM = 5
    BELL = 6
    RAMP = 7
    MIXED = 8  # each element has its own scale
    SPECIALS = 9
    PAIRS = 10  # special values in order, so that two inputs cover every pair


class Sign(IntEnum):
    ANY = 0
    POSITIVE = 1
    NEGATIVE = 2


class Echo(IntEnum):
    """How many elements repeat those of an earlier input."""

    NONE = 0
    SOME = 1
    ALL = 2


EXPONENTS = (0, 1, -1, 2, -2, 3, -4, 5, -7, 7, 9, 10, -12, -20)
FIRST, LAST = 0, 1  # places that mean the first and last element; the others count from 2
PLACES = 2**20
SPECIALS = 64  # more special values than any type has
WHOLE_TENSOR = 2**30


@dataclass(frozen=True)
class Recipe:
    seed: int = 0
    fill: Fill = Fill.ZEROS
    exponent: int = 0  # the scale, as a power of two
    sign: Sign = Sign.ANY
    echo: Echo = Echo.NONE
    extreme: bool = False
    restrained: bool = True  # stay within the ranges that calibration found safe
    placed: tuple[tuple[int, int], ...] = ()  # (place, special value)
    turn: int = 0  # how far this case is through the list of special pairs
    # Shrinking clears all but the `width` elements before `stop`.
    stop: int = WHOLE_TENSOR
    width: int = WHOLE_TENSOR


@dataclass(frozen=True)
class Style:
    """The recipe choices for one case. Each input picks from them independently."""

    fills: tuple[Fill, ...]
    exponents: tuple[int, ...] = (0,)
    signs: tuple[Sign, ...] = (Sign.ANY,)
    echoes: tuple[Echo, ...] = (Echo.NONE,)
    places: tuple[int | None, ...] = ()  # where special values go; None means anywhere
    extreme: bool = False


_DENSE = (Fill.UNIFORM, Fill.BELL)
_ENDS = (FIRST, LAST, None)
UNIT = Style((Fill.UNIFORM,))
BELL = Style((Fill.BELL,), (0, 1))
SPIKED = Style(_DENSE, (0, 1, 2), places=_ENDS)
MIXED = Style((Fill.MIXED,), (3, 5, 7), places=(LAST, None))
TIES = Style((Fill.HALVES,), (1, 2, 3), echoes=(Echo.SOME,))
LARGE = Style((Fill.UNIFORM,), (10,))
TINY = Style(_DENSE, (-12, -20))
NEGATIVE = Style(_DENSE, (0, 0, 3), (Sign.NEGATIVE,))
POSITIVE = Style((Fill.UNIFORM,), (0, 0, 3, 7), (Sign.POSITIVE,))
PAIRS = Style((Fill.PAIRS,))
ZEROS = Style((Fill.ZEROS,))
CONSTANT = Style((Fill.CONSTANT,), (0, 0, 3, 7))
FREE = Style(tuple(Fill), EXPONENTS, (Sign.ANY, *Sign), (Echo.NONE, Echo.NONE, *Echo), (None,))
_SPECIALS = Style((Fill.SPECIALS,))
_EXTREME_PAIRS = replace(PAIRS, extreme=True)
_EXTREME_MIXED = Style((Fill.MIXED,), extreme=True)
_EXTREME_SPIKED = replace(SPIKED, extreme=True)

# The styles of successive cases. The order is fixed because a short run would miss some at random.
_ORDINARY = (
    *(SPIKED, MIXED, TIES, BELL, PAIRS, LARGE, NEGATIVE, UNIT, POSITIVE, PAIRS),
    *(TINY, Style((Fill.SPARSE,), (0, 2)), _SPECIALS, UNIT, PAIRS, Style(_DENSE, (3, 5, 7)), CONSTANT),
    *(FREE, SPIKED, PAIRS, Style((Fill.WHOLE,), (1, 3, 7)), ZEROS, BELL, FREE, PAIRS),
    *(Style(_DENSE, echoes=(Echo.SOME, Echo.ALL)), Style((Fill.RAMP,), (0, 3, 5)), _SPECIALS, FREE),
)
_EXTREME = (
    *(_EXTREME_PAIRS, _EXTREME_MIXED, _EXTREME_PAIRS, _EXTREME_SPIKED, _EXTREME_PAIRS, SPIKED),
    *(_EXTREME_PAIRS, replace(_SPECIALS, extreme=True), _EXTREME_PAIRS, replace(TINY, extreme=True)),
    *(_EXTREME_PAIRS, replace(LARGE, extreme=True), _EXTREME_PAIRS, replace(FREE, extreme=True)),
    *(_EXTREME_PAIRS, TIES, replace(SPIKED, places=(None,), extreme=True), PAIRS, FREE, MIXED),
    *(replace(CONSTANT, extreme=True), ZEROS, LARGE),
)


def schedule(values: str) -> tuple[Style, ...]:
    if values not in VALUE_KINDS:
        raise UsageError(f"values must be one of {', '.join(VALUE_KINDS)}, not {values!r}")
    return _EXTREME if values == "extreme" else _ORDINARY


def pick(draw: st.DrawFn, options: Sequence[T]) -> T:
    return options[draw(st.integers(0, len(options) - 1))] if len(options) > 1 else options[0]


@st.composite
def recipes(draw: st.DrawFn, style: Style, count: int, turn: int) -> tuple[Recipe, ...]:
    """Draws one recipe for each of a case's `count` inputs."""

    def placed(place: int | None) -> tuple[int, int]:
        return draw(st.integers(0, PLACES)) if place is None else place, draw(st.integers(0, SPECIALS))

    return tuple(
        Recipe(
            fill=pick(draw, style.fills),
            exponent=pick(draw, style.exponents),
            sign=pick(draw, style.signs),
            echo=pick(draw, style.echoes),
            extreme=style.extreme,
            placed=tuple(map(placed, style.places)),
            turn=turn,
            seed=draw(st.integers(0, 2**32 - 1)),
        )
        for _ in range(count)
    )


@cache
def outlines(styles: tuple[Style, ...]) -> st.SearchStrategy[tuple[Recipe, ...]]:
    """Returns a strategy for one partial recipe for each style. `completed` fills in the rest."""

    def of(style: Style) -> st.SearchStrategy[Recipe]:
        choices = product(style.fills, style.exponents, style.signs, style.echoes)
        return evenly(list(choices)).map(lambda choice: Recipe(0, *choice, style.extreme))

    return st.tuples(*map(of, styles))


def completed(outline: Recipe, style: Style, turn: int, random: Random) -> Recipe:
    """Adds the seed and the placed special values to a partial recipe.

    They are drawn outside Hypothesis, because no choice of them is simpler than another.
    """
    places = (random.randint(0, PLACES) if place is None else place for place in style.places)
    placed = tuple((place, random.randint(0, SPECIALS)) for place in places)
    return replace(outline, seed=random.getrandbits(32), placed=placed, turn=turn)


def simplicity(recipe: Recipe, size: int) -> list[int]:
    """Encodes a recipe as numbers. Lowering any of them makes `simplified` return a simpler recipe."""
    head = [recipe.fill, min(recipe.stop, size), min(recipe.width, size), recipe.extreme]
    tail = [recipe.echo, EXPONENTS.index(recipe.exponent), recipe.sign]
    return [*map(int, head + tail), *[1] * len(recipe.placed)]


def simplified(recipe: Recipe, numbers: Sequence[int]) -> Recipe:
    """Returns the recipe that `numbers` encode. The seed is kept, as a lower one is not simpler."""
    fill, stop, width, extreme, echo, exponent, sign, *kept = numbers
    placed = tuple(item for item, keep in zip(recipe.placed, kept, strict=True) if keep)
    return replace(
        recipe,
        fill=Fill(fill),
        exponent=EXPONENTS[exponent],
        sign=Sign(sign),
        echo=Echo(echo),
        extreme=bool(extreme),
        placed=placed,
        stop=stop,
        width=width,
    )
