"""Which sizes and which branch each of an entry's sequences gets.

After the first come one for each further branch, and three ordinary ones. Each rare size is then followed by
the usual one, so that a large size comes before a small one in one session. The rest are ordinary, and a
quarter of those go down the further branches again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from itertools import chain

from .case import Aim
from .dry_run import is_costly
from .rare_sizes import empty_sizes, large_sizes
from .recipes import Fill, Recipe
from .sizing import Shapes
from .space import Draw, InputSpace, Recipes
from .steering import Route, routes_for

_OPENING = 4  # ordinary sequences before the rare sizes
_JUDGED_AFTER = 1  # of the usual sizes that follow a rare one, those that the judge must see
_RESIZING, _RESIZING_PERIOD = 24, 2048  # sequences
_SMALL = 1024  # input elements


class Plan:
    """It searches for branches and sizes only when a sequence needs them."""

    def __init__(
        self, space: InputSpace, first: Callable[[], Draw], seed: int, has_large: bool, has_empty: bool
    ) -> None:
        self._space, self._first, self._seed = space, first, seed
        self._rare: list[Shapes] = []
        self._unsought = chain(
            empty_sizes(space) if has_large and has_empty else (),
            large_sizes(space) if has_large and space.sizing.axes else (),
        )

    @cached_property
    def routes(self) -> list[Route]:
        return routes_for(self._space, self._first())

    def draw(
        self, sequence: int, recipes: Recipes, variation: int, is_first: bool
    ) -> tuple[Draw, Aim | None]:
        """`is_first` is false for a sequence's later calls, which keep its sizes and take `recipes`."""
        space = self._space
        if 0 < sequence <= len(self.routes):
            route = self.routes[sequence - 1]
            return (route.draw, Aim.BRANCH) if is_first else (self._along(route, recipes, variation), None)
        turn = sequence and sequence - len(self.routes)
        place, is_after = divmod(turn - _OPENING, 2)
        while len(self._rare) <= place and (shapes := next(self._unsought, None)):
            self._rare.append(shapes)
        if 0 <= place < len(self._rare):
            # Plain noise, since equal rows would hide a fault that mixes them up.
            plain = tuple(Recipe(self._seed + sequence, Fill.UNIFORM) for _ in recipes)
            shapes = space.layouts[0] if is_after else self._rare[place]
            has_aim = is_first and (not is_after or place < _JUDGED_AFTER)
            return space.settle(Draw(shapes, plain if is_first else recipes)), Aim.SIZE if has_aim else None
        if place >= 0:
            turn -= 2 * len(self._rare)
        if turn > _OPENING and turn % 4 == 3 and self.routes and not is_costly(space.graph):
            rounds, at = divmod(turn // 4, len(self.routes))
            route = self.routes[at]
            return self._along(route, recipes, variation, 0 if space.graph.is_stateful else rounds), None
        return space.settle(Draw(self._ordinary_shapes(turn), recipes, variation)), None

    def _along(self, route: Route, recipes: Recipes, variation: int, turn: int = 0) -> Draw:
        """Returns the route with other values, and in turn other sizes, as far as those are valid."""
        other = route.layouts[turn % len(route.layouts)] if turn else route.draw.shapes
        options = dict.fromkeys(
            Draw(at, recipes, variation, route.draw.edits) for at in (other, route.draw.shapes)
        )
        return next(filter(self._space.accepts, options), route.draw)

    def _ordinary_shapes(self, turn: int) -> Shapes:
        """At least half of the sequences have the first layout, since some runtimes cannot resize."""
        first, *others = self._space.layouts
        # A larger batch of a large input costs several cases, and soon shows nothing new.
        is_late = turn % _RESIZING_PERIOD >= _RESIZING and sum(map(math.prod, first)) > _SMALL
        return first if not others or turn % 4 in (0, 3) or is_late else others[turn // 2 % len(others)]
