"""The sizes that only a few cases have: large ones, those around a tile, and 0.

What is affordable follows from counted work, so a slow machine gets the same sizes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from .dry_run import LARGE_WORK, SMALL_WORK, Validity, declared_work
from .sizing import Axis, Layout, Shapes, is_affordable, works
from .space import InputSpace

_BATCHES = ((33, SMALL_WORK), (17, SMALL_WORK), (9, LARGE_WORK))
_LENGTHS = (300, 256, 129, 128, 65, 64, 33, 32)  # each power of two is for a model that needs a multiple
_FACTORS = (32, 8, 2)  # for a size that is long already
_TILES, _BATCH_TILE = (128, 64, 32, 16), 8
_MOST_AXES = 3
_MISJUDGED = 2.5  # how many times its predicted work a dry run may take, since attention grows faster


def large_sizes(space: InputSpace) -> Iterator[Shapes]:
    """Yields the largest affordable size of each axis, and then sizes on both sides of a tile."""
    sizes = _Sizes(space)
    axes = [axis for axis in space.sizing.axes if not axis.is_part][:_MOST_AXES]
    for axis in axes:
        lengths = [size for size in _LENGTHS if 2 * size > 3 * axis.size]
        lengths = lengths or [axis.size * factor for factor in _FACTORS]
        options = _BATCHES if axis.kind == "batch" else [(size, LARGE_WORK) for size in lengths]
        larger = (sizes.valid(axis.resized(size), work) for size, work in options if size > axis.size)
        if shapes := next(filter(None, larger), None):
            yield shapes
    for axis in axes:
        for size in sizes.around_tile(axis):
            if axis.resized(size) not in sizes.found:
                if not (shapes := sizes.valid(axis.resized(size), SMALL_WORK)):
                    break
                yield shapes


def empty_sizes(space: InputSpace) -> Iterator[Shapes]:
    """Yields a layout for each axis that may be 0, if that leaves the results as defined as they were."""
    usual = space.sizing.layouts[0].trial
    for shapes in dict.fromkeys(axis.resized(0) for axis in space.sizing.axes):
        trial = space.try_shapes(shapes)
        if trial.is_valid and trial.validity >= (usual.validity if usual else Validity.CLEAN):
            space.add(Layout(shapes, trial))
            yield shapes


class _Sizes:
    def __init__(self, space: InputSpace) -> None:
        self._space, self._body = space, space.graph.subgraphs[space.subgraph]
        self._first = first = space.sizing.layouts[0]
        self.found = set(space.layouts)
        known = sorted((_elements(at.shapes), at.trial.work) for at in space.sizing.layouts if at.trial)
        if len(known) > 1 and known[-1][0] > known[0][0]:
            self._rate = (known[-1][1] - known[0][1]) / (known[-1][0] - known[0][0])
        else:
            work = first.trial.work if first.trial else declared_work(space.graph)
            self._rate = work / max(_elements(first.shapes), 1)

    def is_within(self, shapes: Shapes, work: float) -> bool:
        more = _elements(shapes) - _elements(self._first.shapes)
        return is_affordable(self._body, shapes) and more * self._rate <= work

    def valid(self, shapes: Shapes, work: float) -> Shapes | None:
        if not self.is_within(shapes, work):
            return None
        layout, usual = Layout(shapes), self._first.trial
        if usual:  # without one, the model is known to take any batch
            layout = Layout(shapes, self._space.try_shapes(shapes, usual.work + _MISJUDGED * work))
            if not works(layout):
                return None
        self._space.add(layout)
        self.found.add(shapes)
        return shapes

    def around_tile(self, axis: Axis) -> Sequence[int]:
        """A size on either side of a tile is also that of every smaller one."""
        if axis.kind == "batch":
            return (_BATCH_TILE,)
        for tile in _TILES:
            if self.is_within(axis.resized(tile + 1), SMALL_WORK):
                return tile + 1, tile, tile - 1
        return ()


def _elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))
