"""Searches for inputs that take the branches which the first case does not.

It moves one input or size at a time, and watches how far apart the two sides of a condition's comparisons
are. The first guesses are the values that are compared with, and the next come from the secant method.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product

import numpy as np

from ..formats.graph import Site
from ..formats.storage import is_float
from ..ops.branches import Branch
from ..ops.rounding import is_quantized
from .dry_run import DryRun, Validity
from .edits import Change, Edit
from .sizing import Axis, Layout, Shapes, is_affordable
from .space import Draw, InputSpace

# Dry runs for one branch: at most, and at least even if the whole search has done its work, in rough seconds.
_MOST_TRIALS, _LEAST_TRIALS, _WORK = 400, 8, 1.5
_SELECT_WORK = 0.3  # less, since both sides of a select are computed anyway
_MOST_ROUTES = 16
_NEAREST = 4  # of a condition's comparisons
_FEW_ELEMENTS = 8  # an input of no more is moved element by element
_SECANT_STEPS = 4
_LARGEST = 2.0**53  # of a compared value. Larger ones only stand for an infinity.
_SMALL_NUMBERS = (1, 0, 2, 3, -1, 4, 5, 6, 7, 8, 16)
_LARGEST_SIZE = 2**16


@dataclass(frozen=True)
class Route:
    """A draw that takes a new branch, and the sizes that may suit its edits."""

    draw: Draw
    layouts: Sequence[Shapes]


@dataclass(frozen=True)
class _Move:
    to: Callable[[float], Draw | None]
    is_whole: bool  # it takes only whole numbers
    is_small: bool  # it moves a single number


class _Done(Exception):
    """The branch has been taken, or its budget is spent."""


def routes_for(space: InputSpace, first: Draw) -> list[Route]:
    if not space.branches:
        return []
    found = _Found(space, first)
    for branch in space.branches:
        if branch not in found.taken and len(found.routes) < _MOST_ROUTES:
            with contextlib.suppress(_Done):
                _Search(space, found, branch).run()
    return found.routes


class _Found:
    """The dry runs so far, and the routes among them."""

    def __init__(self, space: InputSpace, first: Draw) -> None:
        self._space, self._first = space, space.trial(first)
        self.trials = {first: self._first}
        self.routes: list[Route] = []
        self.taken = set(self._first.taken)
        self.work = 0.0
        self._resized: set[frozenset[Branch]] = set()

    def add(self, draw: Draw, takes_undefined: bool, layouts: Sequence[Shapes] = ()) -> None:
        """Keeps a draw that takes a new branch, at other sizes if that branch needs them."""
        space = self._space
        self.trials[draw] = trial = space.trial(draw)
        self.work += trial.work
        if not (new := trial.taken - self.taken):
            return
        is_usable = trial.validity > Validity.REFUSED
        is_resizable = any(tensor.dynamic_axes for tensor in space.tensors)
        if (trial.is_idle or not is_usable) and is_resizable and new not in self._resized:
            self._resized.add(new)
            for shapes in (others := space.resized_for(draw.edits))[:1]:
                self.add(replace(draw, shapes=shapes), takes_undefined, others)
        if is_usable and (takes_undefined or trial.validity >= self._first.validity) and new - self.taken:
            usual = space.layouts if draw.shapes in space.layouts else [draw.shapes]
            self.routes.append(Route(draw, layouts or usual))
            self.taken |= trial.taken


class _Search:
    """The search for one branch."""

    def __init__(self, space: InputSpace, found: _Found, branch: Branch) -> None:
        self._space, self._found, self._branch = space, found, branch
        self._condition, self._count = space.branches[branch], 0
        # Where to go on from, by how the comparisons came out. So the parts of a condition are met in turn.
        self._starts: dict[object, Draw] = {}
        # The best are those that get as far as the condition.
        others = {item for item in space.branches if item.site == branch.site}
        draws = [next(iter(found.trials)), *(route.draw for route in found.routes)]
        for draw in sorted(draws, key=lambda item: others.isdisjoint(found.trials[item].taken)):
            self._starts.setdefault(self._outcomes(found.trials[draw]), draw)

    def run(self) -> None:
        for place in count():
            if place == len(self._starts):
                break
            start = list(self._starts.values())[place]
            trial = self._found.trials[start]
            sites, moves = self._comparisons(trial), list(self._moves(start))
            if sites and not all((np.abs(side) < _LARGEST).all() for side in trial.compared[sites[0]]):
                continue  # it tests for NaN or an infinity
            for site, move in product(sites, moves):
                self._solve(move, site, trial)
            for number, move in product(_SMALL_NUMBERS, moves):
                if move.is_small or (move.is_whole and number in (0, 1)):
                    self._try(move.to(number))
        self._settle_for_undefined()

    def _settle_for_undefined(self) -> None:
        """A route whose results are not all finite is the last choice, since it leaves operators unjudged."""
        trials = self._found.trials
        for draw in [item for item in trials if self._branch in trials[item].taken][:1]:
            self._found.add(draw, takes_undefined=True)

    def _solve(self, move: _Move, site: Site, start: DryRun) -> None:
        """Tries the compared values, and then the amounts at which the two sides should meet."""
        first, second = start.compared[site]
        values = [float(side[0]) for side in (second, first) if side.size and np.isfinite(side[0])]
        points: list[tuple[float, DryRun]] = []
        for amount in dict.fromkeys([*values, 1.0, 2.0]):
            if len(points) < 2 and (trial := self._try(move.to(amount))) and site in trial.compared:
                points.append((amount, trial))
        for _ in range(_SECANT_STEPS):
            if len(points) < 2 or (root := _root(site, *points[-2:])) is None:
                return
            root = round(root) if move.is_whole else root
            # Well past it first, so that rounding cannot take a runtime down the other branch.
            far, near = max(abs(root) / 4, 1), 1 if move.is_whole else max(abs(root), 1) / 256
            for offset in (near, -near, far, -far) if move.is_whole else (far, -far, near, -near):
                self._try(move.to(root + offset))
            if root == points[-1][0] or not (trial := self._try(move.to(root))) or site not in trial.compared:
                return
            points.append((root, trial))

    def _moves(self, start: Draw) -> Iterator[_Move]:
        def edit(base: Edit) -> Callable[[float], Draw | None]:
            others = tuple(item for item in start.edits if replace(item, amount=0.0) != base)
            return lambda amount: replace(start, edits=(*others, replace(base, amount=float(amount))))

        slots = self._space.slots(start.shapes)
        for at in sorted(self._condition.inputs, key=lambda at: slots[at].tensor.size):
            tensor = slots[at].tensor
            if tensor.is_primitive or tensor.dtype == "string" or "complex" in tensor.dtype:
                continue
            is_whole = not (is_float(tensor.dtype) or is_quantized(tensor))
            for element in range(tensor.size if tensor.size <= _FEW_ELEMENTS else 0):
                yield _Move(edit(Edit(at, Change.SET, element)), is_whole, True)
            for change in (Change.PLACE, Change.SHIFT, Change.SCALE, Change.FILL) if tensor.size > 1 else ():
                yield _Move(edit(Edit(at, change)), is_whole and change is not Change.SCALE, False)
        if self._condition.reads_shapes and not self._condition.is_select:
            for axis in self._space.sizing.axes:
                yield _Move(partial(self._at_size, start, axis), True, True)

    def _at_size(self, start: Draw, axis: Axis, size: float) -> Draw | None:
        if not 0 < size <= _LARGEST_SIZE:
            return None
        shapes = axis.resized(int(size))
        if not is_affordable(self._space.graph.subgraphs[self._space.subgraph], shapes):
            return None
        self._spend()
        trial = self._space.try_shapes(shapes, self._found.trials[start].work + _WORK, start.edits)
        self._found.work += trial.work
        self._space.add(Layout(shapes, trial))
        return replace(start, shapes=shapes) if trial.is_valid else None

    def _try(self, draw: Draw | None) -> DryRun | None:
        if draw is None or not all(abs(edit.amount) < _LARGEST for edit in draw.edits):
            return None
        if draw not in self._found.trials:
            self._spend()
            self._found.add(draw, takes_undefined=False)
        if self._branch in self._found.taken:
            raise _Done
        trial = self._found.trials[draw]
        if trial.validity > Validity.REFUSED:
            self._starts.setdefault(self._outcomes(trial), draw)
        return trial

    def _spend(self) -> None:
        self._count += 1
        if self._condition.is_select:
            is_spent = self._found.work > _SELECT_WORK
        else:
            is_spent = self._found.work > _WORK and self._count > _LEAST_TRIALS
        if is_spent or self._count > _MOST_TRIALS:
            self._settle_for_undefined()
            raise _Done

    def _comparisons(self, trial: DryRun) -> list[Site]:
        return [site for site in self._condition.comparisons if site in trial.compared][:_NEAREST]

    def _outcomes(self, trial: DryRun) -> object:
        """Tells trials apart by which comparisons ran, and by how the small ones came out."""
        with np.errstate(all="ignore"):
            signs = {site: np.sign(np.subtract(*trial.compared[site])) for site in self._comparisons(trial)}
        return tuple((site, own.size <= _FEW_ELEMENTS and own.tobytes()) for site, own in signs.items())


def _root(site: Site, *points: tuple[float, DryRun]) -> float | None:
    """Returns the amount at which a straight line through two trials has the comparison's sides equal."""
    (first, one), (second, other) = points
    with np.errstate(all="ignore"):
        before, after = (np.subtract(*trial.compared[site]) for trial in (one, other))
        if before.shape != after.shape:
            return None
        roots = second - after * (second - first) / (after - before)
    return next((float(root) for root in roots if abs(root) < _LARGEST), None)
