"""The endless, seeded stream of generated cases for a model, and the shrinking of one that fails."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count, islice
from random import Random
from types import MappingProxyType

from ..deadline import Deadline
from ..errors import UnsupportedError
from ..formats.graph import Graph
from . import overrides, search
from .case import Aim, Case
from .expansion import fingerprint
from .fixed_cache import FixedCacheSource
from .language import DecoderSource
from .plan import Plan
from .recipes import Recipe, Style, completed, outlines, schedule, simplicity, simplified
from .space import Draw, InputSpace

_SEQUENCE_LENGTHS = (3, 4, 2, 9)
# Drawing costs more than expanding. So after this many passes through the styles, each drawn example
# serves for several passes, with other noise.
_FRESH_PASSES = 4
_PASSES_PER_EXAMPLE = 32
_OUTLINES_AT_ONCE = 4
_OUTLINED_INPUTS = 4  # further inputs take the same outlines in turn, with other noise
_SMALL_MODEL = 12  # operators


@dataclass(frozen=True)
class _Call:
    """The making of one case."""

    space: InputSpace
    draw: Draw
    aim: Aim | None = None


class CaseSource:
    """Case k depends only on the model, the arguments and k."""

    def __init__(
        self,
        graph: Graph,
        *,
        seed: int,
        values: str = "ordinary",
        ranges: Mapping[str, tuple[float, float]] = MappingProxyType({}),
        shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({}),
        deadline: Deadline | None = None,
        has_large: bool = True,
    ) -> None:
        self._seed = seed
        self._styles = schedule(values)
        self._is_stateful = graph.is_stateful
        spaces = [
            InputSpace(graph, entry.subgraph, values, ranges, shapes, deadline) for entry in graph.entries
        ]
        self.unmatched = overrides.unmatched(graph, ranges, shapes)
        self.warnings = list(dict.fromkeys(warning for space in spaces for warning in space.warnings))
        self._spaces = [space for space in spaces if space.is_usable]
        if not self._spaces:
            raise UnsupportedError(spaces[0].warnings[-1])
        self._plans = [
            Plan(space, partial(self._first_draw, place), seed, has_large, values == "extreme")
            for place, space in enumerate(self._spaces)
        ]
        self._drawn: dict[tuple[int, int], tuple[int, tuple[Recipe, ...]]] = {}

    def __iter__(self) -> Iterator[Case]:
        for number in count():
            yield self._case(self._call(number), number, self._sequence(number)[1] == number)

    def down_each_branch(self) -> Iterator[Case]:
        """Yields cases that take, between them, all the branches that were reached. Each is a fresh one."""
        for place, (space, plan) in enumerate(zip(self._spaces, self._plans, strict=True)):
            has_calls = any(not condition.is_select for condition in space.branches.values())
            draws = [self._first_draw(place)] if has_calls or plan.routes else []
            for draw in (*draws, *(route.draw for route in plan.routes)):
                yield self._case(_Call(space, draw, Aim.BRANCH), 0, True)

    def shrink(
        self, number: int, still_fails: Callable[[Sequence[Case]], bool], max_calls: int = 100
    ) -> list[Case]:
        """The simplest sequence found that ends in a case like `number` and still fails."""
        start = self._sequence(number)[1]
        calls = [self._call(at) for at in range(start, number + 1)]
        original = [self._case(call, at, at == start) for at, call in enumerate(calls, start)]
        verdicts = {_digest(original): True}

        def sequence(numbers: Sequence[int]) -> list[Case]:
            kept = _simplified(calls, numbers)
            return [self._case(call, start + at, at == min(kept)) for at, call in kept.items()]

        def fails(numbers: list[int]) -> bool:
            cases = sequence(numbers)
            digest = _digest(cases)
            if digest not in verdicts:
                if len(verdicts) > max_calls:
                    raise search.Exhausted
                kept = _simplified(calls, numbers).values()
                is_valid = all(call.space.accepts(call.draw) for call in kept)
                verdicts[digest] = is_valid and still_fails(cases)
            return verdicts[digest]

        return sequence(search.minimise(_simplicity(calls), fails))

    def _sequence(self, number: int) -> tuple[int, int]:
        """The sequence that a case is in, and the number of its first case."""
        if not self._is_stateful:
            return number // len(self._spaces), number
        # Long enough for every entry to see the state that the others leave.
        lengths = [length + len(self._spaces) - 1 for length in _SEQUENCE_LENGTHS]
        cycles, offset = divmod(number, sum(lengths))
        index = 0
        while offset >= lengths[index]:
            offset -= lengths[index]
            index += 1
        return cycles * len(lengths) + index, number - offset

    def _call(self, number: int) -> _Call:
        visit, place = divmod(number, len(self._spaces))
        if self._is_stateful:
            place = (place + visit // 2) % len(self._spaces)  # so that entries follow in several orders
        space = self._spaces[place]
        passes, step = divmod(visit, len(self._styles))
        variation = max(passes - _FRESH_PASSES, 0) % _PASSES_PER_EXAMPLE
        drawn_at = visit - variation * len(self._styles)
        drawn = self._drawn.get((place, step))
        if drawn is None or drawn[0] != drawn_at:
            style = self._styles[step]
            turn = (passes - variation) * self._styles.count(style) + self._styles[:step].count(style)
            drawn = drawn_at, self._recipes(space, drawn_at, turn)
            self._drawn[place, step] = drawn
        sequence, start = self._sequence(number)
        is_first = number - start < len(self._spaces)
        return _Call(space, *self._plans[place].draw(sequence, drawn[1], variation, is_first))

    def _first_draw(self, place: int) -> Draw:
        space = self._spaces[place]
        return space.settle(Draw(space.layouts[0], self._recipes(space, 0, 0)))

    def _recipes(self, space: InputSpace, visit: int, turn: int) -> tuple[Recipe, ...]:
        passes, step = divmod(visit, len(self._styles))
        count, random = len(space.tensors), Random(f"{self._seed} {space.subgraph} {visit}")
        own = min(count, _OUTLINED_INPUTS)
        # Counting only the passes that draw leaves no outline of a batch unused.
        draws = min(passes, _FRESH_PASSES) + max(passes - _FRESH_PASSES, 0) // _PASSES_PER_EXAMPLE
        numbers = [divmod(self._seed + draws * own + at % own, _OUTLINES_AT_ONCE) for at in range(count)]
        drawn = (_outlines(self._styles, batch)[place][step] for batch, place in numbers)
        return tuple(completed(recipe, self._styles[step], turn, random) for recipe in drawn)

    @staticmethod
    def _case(call: _Call, number: int, fresh: bool) -> Case:
        return Case(call.space.inputs(call.draw), call.space.subgraph, fresh, number=number, aim=call.aim)


def case_source(
    graph: Graph,
    *,
    seed: int,
    values: str,
    ranges: Mapping[str, tuple[float, float]],
    shapes: Mapping[str, tuple[int, ...]],
    deadline: Deadline | None = None,
    has_large: bool = True,
) -> CaseSource | DecoderSource | FixedCacheSource:
    """Without `has_large`, no case has one of the large or empty sizes."""
    if not shapes:
        with contextlib.suppress(UnsupportedError):
            return DecoderSource(graph, seed, ranges, deadline or Deadline(), has_large)
        with contextlib.suppress(UnsupportedError):
            return FixedCacheSource(graph, seed, ranges, deadline or Deadline(), has_large)
    return CaseSource(
        graph, seed=seed, values=values, ranges=ranges, shapes=shapes, deadline=deadline, has_large=has_large
    )


@lru_cache(8)
def _outlines(styles: tuple[Style, ...], batch: int) -> list[tuple[Recipe, ...]]:
    """Each example has a recipe for every style, since starting Hypothesis costs more than drawing."""
    return search.examples(outlines(styles), batch, _OUTLINES_AT_ONCE)


def _simplicity(calls: Sequence[_Call]) -> list[int]:
    """Whether each earlier call is kept, whether the layouts are, and then every recipe."""
    numbers = [1] * (len(calls) - 1) + [int(any(call.draw.shapes != call.space.layouts[0] for call in calls))]
    for call in calls:
        for recipe, shape in zip(call.draw.recipes, call.draw.shapes, strict=True):
            numbers += simplicity(recipe, math.prod(shape))
    return numbers


def _simplified(calls: Sequence[_Call], numbers: Sequence[int]) -> dict[int, _Call]:
    """The calls that are kept, by their place in the sequence."""
    stream = iter(numbers)
    keeps = [*islice(stream, len(calls) - 1), 1]
    keeps_layout = next(stream)
    kept = {}
    for at, call in enumerate(calls):
        simpler = tuple(
            simplified(recipe, list(islice(stream, len(simplicity(recipe, 0)))))
            for recipe in call.draw.recipes
        )
        if keeps[at]:
            shapes = call.draw.shapes if keeps_layout else call.space.layouts[0]
            kept[at] = replace(call, draw=replace(call.draw, shapes=shapes, recipes=simpler))
    return kept


def _digest(cases: Sequence[Case]) -> tuple[tuple[int, bytes], ...]:
    return tuple((case.subgraph, fingerprint(case.inputs)) for case in cases)


def cases_of_small(graph: Graph, number: int) -> list[Case]:
    """Returns ordinary cases for a reduced model, the same each time. A large or stateful one gets none."""
    with contextlib.suppress(UnsupportedError):
        if not graph.is_stateful and sum(1 for _ in graph.operators()) <= _SMALL_MODEL:
            source = case_source(graph, seed=0, values="ordinary", ranges={}, shapes={}, has_large=False)
            return list(islice(source, number))
    return []
