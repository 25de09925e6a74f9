"""Finds sizes for dynamic dimensions that are valid together."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..formats.graph import Graph, Subgraph
from ..formats.storage import constant_value
from ..ops.inputs.use import Shape
from ..ops.inputs.values import is_plain_integer
from ..ops.table import traits_of
from ..ops.traits import Trait
from .dry_run import DryRun, Validity
from .overrides import shape_misfit
from .symbols import STARTS, USUAL, VARIATIONS, Dimension, Sizes, Symbols, kind_of

Shapes = tuple[Shape, ...]  # one for each input
Group = tuple[Dimension, ...]  # dimensions that change together

_MOST_LAYOUTS = 7
_MOST_ELEMENTS, _LONGEST_SHAPE = 2**22, 6
# A search ends after this many dry runs, or after the least of them once it has done this much work.
_MOST_TRIALS, _LEAST_TRIALS, _SEARCH_WORK = 150, 8, 1.5
_LONG_SIZES = (32, 512, 4096)  # one of them suits a model that only needs its input to be long enough
_COMMON_SIZES = (2, 3, 4, 8, 16, 64, 128, 224, 256, 5, 6, 7, 16000)


@dataclass(frozen=True)
class Layout:
    shapes: Shapes
    trial: DryRun | None = None


@dataclass(frozen=True)
class Axis:
    """A way to resize the first layout."""

    kind: str  # "batch", "sequence" or "image"
    size: int  # in that layout
    resized: Callable[[int], Shapes]
    is_part: bool = False  # another axis resizes these dimensions along with others


@dataclass(frozen=True)
class Sizing:
    layouts: Sequence[Layout]  # the first is the usual one
    axes: Sequence[Axis] = ()


def sizing_for(
    graph: Graph, subgraph: int, start: Shapes, fixed: Collection[int], attempt: Callable[[Shapes], DryRun]
) -> Sizing:
    """Returns the sets of input shapes to test.

    The first is `start`, unless that is invalid or gives empty tensors, and a better one is found. Inputs in
    `fixed` keep their shape from `start`.
    """
    body = graph.subgraphs[subgraph]
    dimensions = tuple(
        (position, axis)
        for position, tensor in enumerate(body.input_tensors)
        if position not in fixed
        for axis in tensor.dynamic_axes
    )
    if not dimensions:
        is_declared = start == tuple(tensor.shape for tensor in body.input_tensors)
        return Sizing([Layout(start, None if is_declared else attempt(start))])
    if dimensions == ((0, 0),) and _is_batchwise(graph.format, body):
        axis = Axis("batch", start[0][0], partial(_resized, start, dimensions))
        batches = (axis.resized(axis.size + more) for more in (1, 2, 4))
        return Sizing(
            [Layout(start), *(Layout(item) for item in batches if is_affordable(body, item))], [axis]
        )
    groups, named = _groups(dimensions, start), None
    if symbols := Symbols(body.input_tensors, start, fixed):
        named = _by_names(symbols, _Search(body, attempt))
        if named and not _is_idle(named.layouts[0]):
            return named
        start = symbols.shapes(Sizes(1, 1, 1, are_distinct=False))
        groups = list(dict.fromkeys(filter(None, map(symbols.together, groups))))
        if not groups:
            return Sizing([Layout(start, attempt(start))])
    search, given = _Search(body, attempt), [shape for at, shape in enumerate(start) if at in fixed]
    first = search.first_valid(start, groups, given, _candidate_sizes(graph, body, given))
    if named and not works(first):
        return named
    return _varied(first, groups, body, _Search(body, attempt)) if _is_valid(first) else Sizing([first])


def _varied(first: Layout, groups: Sequence[Group], body: Subgraph, search: _Search) -> Sizing:
    found, free = {first.shapes: first}, list[Group]()
    for turn in range(3):
        for group in groups:
            position, axis = group[0]
            size = first.shapes[position][axis]
            options = ((size + 1, 2 * size, size + 8), (size + 2, 3 * size, size + 16), (size + 7, size + 32))
            smaller = (max(size - 1, 1), max(size // 2, 1), 1)[turn : turn + 1]
            is_alike = all(first.shapes[at][own] == size for at, own in group)
            for option in smaller if body.input_tensors[position].is_bounded else options[turn]:
                shapes = _resized(first.shapes, group, option)
                is_wanted = is_alike and shapes not in found and len(found) < _MOST_LAYOUTS
                if is_wanted and (layout := search.layout(shapes)) and _is_as_good(layout, first):
                    found[shapes] = layout
                    free.append(group)
                    break
    axes: list[Axis] = []
    covered: set[Dimension] = set()
    for group in sorted(dict.fromkeys(free), key=len, reverse=True):
        kinds = {kind_of(body.input_tensors[at], axis) for at, axis in group if at == group[0][0]}
        if len(kinds) == 1:
            size, resized = first.shapes[group[0][0]][group[0][1]], partial(_resized, first.shapes, group)
            axes.append(Axis(kinds.pop(), size, resized, is_part=not covered.isdisjoint(group)))
            covered.update(group)
    return Sizing(list(found.values()), axes)


def _by_names(symbols: Symbols, search: _Search) -> Sizing | None:
    """Returns layouts with realistic sizes for named dimensions, if any is valid.

    Leaving a dynamic size at 1 would leave most of a model's work untested.
    """
    tried = ((sizes, search.layout(symbols.shapes(sizes))) for sizes in STARTS)
    for start, first in tried:  # noqa: B007
        if first and first.trial and first.trial.validity > Validity.REFUSED:
            break
    else:
        return None
    if not _is_valid(first):  # the reference lacks an operator, so the sizes cannot be checked
        usual = search.layout(symbols.shapes(USUAL))
        return Sizing([usual if usual and _progress(usual) >= _progress(first) else first])
    found = {first.shapes: first}
    for sizes in VARIATIONS:
        wanted = replace(sizes, are_distinct=start.are_distinct)
        # The model may require one batch size, or allow only the batch size to change.
        for option in (wanted, replace(start, batch=sizes.batch), replace(wanted, batch=start.batch)):
            shapes = symbols.shapes(option)
            if shapes not in found and (layout := search.layout(shapes)) and _is_as_good(layout, first):
                found[shapes] = layout
                break
    return Sizing(list(found.values()), list(_named_axes(symbols, start, found)))


def _named_axes(symbols: Symbols, start: Sizes, valid: Collection[Shapes]) -> Iterator[Axis]:
    """Yields an axis for each kind of dimension, and one for each name where a kind has several."""
    first = symbols.shapes(start)

    def resized(kind: str, size: int) -> Shapes:
        sizes: dict[str, Any] = {kind: size}
        return symbols.shapes(replace(start, **sizes))

    for kind in ("sequence", "batch", "image"):
        groups = symbols.groups(kind)
        is_free = any(shapes[at][axis] != first[at][axis] for shapes in valid for (at, axis), *_ in groups)
        if is_free:
            yield Axis(kind, getattr(start, kind), partial(resized, kind))
        for group in groups[::-1] if len(groups) > 1 else ():
            yield Axis(kind, first[group[0][0]][group[0][1]], partial(_resized, first, group), is_free)


class _Search:
    """Its budget counts work, not time, so that a slow machine gets the same sizes."""

    def __init__(self, body: Subgraph, attempt: Callable[[Shapes], DryRun]) -> None:
        self._body, self._attempt, self._work = body, attempt, 0.0
        self._tried: dict[Shapes, Layout] = {}

    def layout(self, shapes: Shapes) -> Layout | None:
        has_room = len(self._tried) < (_MOST_TRIALS if self._work < _SEARCH_WORK else _LEAST_TRIALS)
        if shapes not in self._tried and has_room and is_affordable(self._body, shapes):
            trial = self._attempt(shapes)
            self._tried[shapes], self._work = Layout(shapes, trial), self._work + trial.work
        return self._tried.get(shapes)

    def first_valid(
        self, start: Shapes, groups: Sequence[Group], given: Sequence[Shape], sizes: Sequence[int]
    ) -> Layout:
        """Searches for a valid layout without empty tensors.

        It fixes one failing operator at a time, since each may constrain different dimensions.
        """
        first = best = Layout(start, self._attempt(start))
        # A dimension that is combined with one that the user gave should match it, not just broadcast.
        for shapes in self._matching(start, groups[0], given):
            if (layout := self.layout(shapes)) and works(layout):
                return layout
        # The batch is seldom what is too small, and a large one is costly.
        ordered = sorted(groups, key=lambda group: any(not axis and start[at][1:] for at, axis in group))
        while best.trial and (best.trial.validity <= Validity.REFUSED or _is_idle(best)):
            changes = (_resized(best.shapes, group, size) for size in sizes for group in ordered)
            tried = filter(None, map(self.layout, changes))
            better = next((layout for layout in tried if _progress(layout) > _progress(best)), None)
            if better is None:
                return best if _is_valid(best) and not _is_valid(first) else first
            best = better
        return self._smallest(best, start, groups)

    def _smallest(self, best: Layout, start: Shapes, groups: Sequence[Group]) -> Layout:
        """Takes back the changes that the model does not need."""
        for group in sorted(groups, key=len, reverse=True):
            shapes = best.shapes
            for at, axis in group:
                shapes = _resized(shapes, ((at, axis),), start[at][axis])
            if shapes not in (start, best.shapes) and (layout := self.layout(shapes)) and works(layout):
                best = layout
        return best

    @staticmethod
    def _matching(start: Shapes, dimensions: Group, given: Sequence[Shape]) -> Iterator[Shapes]:
        for other in given:
            shapes = start
            for position, axis in dimensions:
                if axis < len(other):
                    shapes = _resized(shapes, ((position, axis),), other[axis])
            yield shapes


def _candidate_sizes(graph: Graph, body: Subgraph, given: Sequence[Shape]) -> list[int]:
    """Returns the sizes to try for a dynamic dimension.

    A required size is usually one that appears in the model, in a shape or in a list of sizes, or such a size
    divided by the fixed dimensions.
    """
    lists = (
        tuple(abs(size) for size in constant_value(item).tolist() if abs(size) < _MOST_ELEMENTS)
        for item in graph.tensors()
        if item.constant and is_plain_integer(item) and len(item.shape) == 1 and item.size <= _LONGEST_SHAPE
        if not (item.opaque or item.sparsity)
    )
    shapes = [*given, *(tensor.shape for tensor in (*body.tensors, *graph.tensors())), *lists]
    mentioned = dict.fromkeys(size for shape in shapes for size in (*shape, math.prod(shape)))
    inputs = [tensor for tensor in body.input_tensors if tensor.dynamic_axes and tensor.size]
    quotients = [size // t.size for t in inputs for size in mentioned if size % t.size == 0]
    roots = [math.isqrt(size) for size in quotients if math.isqrt(size) ** 2 == size]
    sizes = [*_LONG_SIZES, *quotients[:12], *roots[:4], *_COMMON_SIZES, *quotients, *mentioned]
    return [size for size in dict.fromkeys(sizes) if size > 0]


def works(layout: Layout) -> bool:
    """Whether the model runs at these sizes, and computes something."""
    return _is_valid(layout) and not _is_idle(layout)


def _is_valid(layout: Layout) -> bool:
    return layout.trial is not None and layout.trial.is_valid


def _is_idle(layout: Layout) -> bool:
    return layout.trial is not None and layout.trial.is_idle


def _is_as_good(layout: Layout, first: Layout) -> bool:
    return _is_valid(layout) and _is_idle(layout) <= _is_idle(first)


def _progress(layout: Layout) -> tuple[bool, int, bool]:
    assert layout.trial is not None
    is_accepted = layout.trial.validity > Validity.REFUSED
    return is_accepted and not layout.trial.is_idle, layout.trial.steps, is_accepted


def _groups(dimensions: Group, shapes: Shapes) -> list[Group]:
    """Returns the groups of dimensions to resize together.

    They are, in order: all; by axis, from the front or the back; all but the batch; by input; each alone;
    all but one.
    """
    keys: list[Callable[[int, int], object]] = [
        lambda position, axis: 0,
        lambda position, axis: axis,
        lambda position, axis: axis - len(shapes[position]),
        lambda position, axis: axis == 0,
        lambda position, axis: position,
        lambda position, axis: (position, axis),
    ]
    groups = (
        tuple(one for one in dimensions if key(*one) == key(*other)) for key in keys for other in dimensions
    )
    rests = (tuple(one for one in dimensions if one != other) for other in dimensions)
    return list(dict.fromkeys(filter(None, (*groups, *rests))))


def _resized(shapes: Shapes, group: Group, size: int) -> Shapes:
    return tuple(
        tuple(size if (position, axis) in group else old for axis, old in enumerate(shape))
        for position, shape in enumerate(shapes)
    )


def is_affordable(body: Subgraph, shapes: Shapes) -> bool:
    return all(
        math.prod(shape) <= max(_MOST_ELEMENTS, 2 * tensor.size) and not shape_misfit(tensor, shape)
        for tensor, shape in zip(body.input_tensors, shapes, strict=True)
    )


def _is_batchwise(format: str, body: Subgraph) -> bool:
    """Returns whether this is a plain network that takes any batch size, so no dry run is needed."""
    for operator in body.operators:
        traits = traits_of(format, operator)
        if Trait.BATCHWISE not in traits or not operator.inputs or len(operator.outputs) != 1:
            return False
        operands, result = (
            [body.tensors[index] for index in operator.operands],
            body.tensors[operator.outputs[0]],
        )
        computed = [at for at, tensor in enumerate(operands) if tensor.constant is None]
        if computed and result.dynamic_axes != (0,):
            return False
        if traits & (Trait.ADDS | Trait.MULTIPLIES):
            if any(
                tensor.shape[:1] not in ((), (1,))
                for tensor in operands
                if len(tensor.shape) == len(result.shape)
            ):
                return False
        elif computed not in ([], [0]):
            return False
        if Trait.RESHAPES in traits and (
            len(operands) != 2 or -1 not in constant_value(operands[1]).flat[:1]
        ):
            return False
    return len(body.inputs) == 1
