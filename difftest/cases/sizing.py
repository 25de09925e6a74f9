"""Finds sizes for dynamic dimensions that are valid together."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from ..formats.graph import Graph, Subgraph, Tensor
from ..formats.storage import constant_value
from ..ops.inputs.use import Shape
from ..ops.table import traits_of
from ..ops.traits import Trait
from .dry_run import DryRun, Validity, affordable_dry_runs
from .overrides import shape_misfit

Shapes = tuple[Shape, ...]  # one for each input
Group = tuple[tuple[int, int], ...]  # dimensions that change together: (input, axis)

_MOST_LAYOUTS = 7
_LEAST_SYMBOLIC_TRIALS = 8
_MOST_ELEMENTS = 2**22
_COMMON_SIZES = (2, 3, 4, 8, 16, 32, 64, 128, 224, 256, 5, 6, 7)

Dimension = tuple[int, int]  # input and axis


@dataclass(frozen=True)
class Layout:
    shapes: Shapes
    trial: DryRun | None = None


def layouts(
    graph: Graph, subgraph: int, start: Shapes, fixed: Collection[int], attempt: Callable[[Shapes], DryRun]
) -> list[Layout]:
    """Returns the sets of input shapes to test.

    The first is `start`, unless that is invalid and a valid one is found. Inputs in `fixed` keep their shape
    from `start`.
    """
    body = graph.subgraphs[subgraph]
    dimensions = tuple(
        (position, axis)
        for position, tensor in enumerate(body.input_tensors)
        if position not in fixed
        for axis in tensor.dynamic_axes
    )
    if not dimensions:
        return [
            Layout(start, attempt(start) if start != tuple(t.shape for t in body.input_tensors) else None)
        ]
    if dimensions == ((0, 0),) and _is_batchwise(graph.format, body):
        batches = (_resized(start, dimensions, start[0][0] + more) for more in (1, 2, 4))
        return [Layout(start), *(Layout(shapes) for shapes in batches if _is_affordable(body, shapes))]
    groups = _groups(dimensions, start)
    if symbols := Symbols(body.input_tensors, start, fixed):
        search = _Search(body, attempt, max(affordable_dry_runs(graph, 150), _LEAST_SYMBOLIC_TRIALS))
        if telling := _telling_layouts(symbols, search):
            return telling
        start = symbols.shapes(Sizes(1, 1, 1, are_distinct=False))
        groups = list(dict.fromkeys(filter(None, map(symbols.together, groups))))
        if not groups:
            return [Layout(start, attempt(start))]
    search = _Search(body, attempt, max(affordable_dry_runs(graph, 150), 3))
    first = search.first_valid(start, groups, [shape for at, shape in enumerate(start) if at in fixed])
    if not _is_valid(first):
        return [first]
    found = {first.shapes: first}
    for turn in range(3):
        for group in groups:
            position, axis = group[0]
            size = first.shapes[position][axis]
            options = ((size + 1, 2 * size, size + 8), (size + 2, 3 * size, size + 16), (size + 7, size + 32))
            smaller = (max(size - 1, 1), max(size // 2, 1), 1)[turn : turn + 1]
            for option in smaller if body.input_tensors[position].is_bounded else options[turn]:
                shapes = _resized(first.shapes, group, option)
                layout = None if shapes in found or len(found) == _MOST_LAYOUTS else search.layout(shapes)
                if layout is not None and _is_valid(layout):
                    found[shapes] = layout
                    break
    return list(found.values())


def _telling_layouts(symbols: Symbols, search: _Search) -> list[Layout]:
    """Returns layouts with realistic sizes for named dimensions, or an empty list if none is valid.

    Leaving a dynamic size at 1 would leave most of a model's work untested.
    """
    for start in STARTS:
        first = search.layout(symbols.shapes(start))
        if first and first.trial and first.trial.validity > Validity.REFUSED:
            break
    else:
        return []
    if not _is_valid(first):  # the reference lacks an operator, so the sizes cannot be checked
        usual = search.layout(symbols.shapes(USUAL))
        return [usual if usual and _progress(usual) >= _progress(first) else first]
    found = {first.shapes: first}
    for sizes in VARIATIONS:
        wanted = replace(sizes, are_distinct=start.are_distinct)
        # The model may require one batch size, or allow only the batch size to change.
        for option in (wanted, replace(start, batch=sizes.batch), replace(wanted, batch=start.batch)):
            shapes = symbols.shapes(option)
            if shapes not in found and (layout := search.layout(shapes)) and _is_valid(layout):
                found[shapes] = layout
                break
    return list(found.values())


class _Search:
    def __init__(self, body: Subgraph, attempt: Callable[[Shapes], DryRun], budget: int) -> None:
        self._body, self._attempt, self._budget = body, attempt, budget
        self._tried: dict[Shapes, Layout] = {}

    def layout(self, shapes: Shapes) -> Layout | None:
        if (
            shapes not in self._tried
            and len(self._tried) < self._budget
            and _is_affordable(self._body, shapes)
        ):
            self._tried[shapes] = Layout(shapes, self._attempt(shapes))
        return self._tried.get(shapes)

    def first_valid(self, start: Shapes, groups: Sequence[Group], given: Sequence[Shape]) -> Layout:
        """Searches for a valid layout.

        It fixes one failing operator at a time, since each may constrain different dimensions.
        """
        first = best = Layout(start, self._attempt(start))
        # A dimension that is combined with one that the user gave should match it, not just broadcast.
        for shapes in self._matching(start, groups[0], given):
            if (layout := self.layout(shapes)) and _is_valid(layout):
                return layout
        while best.trial and best.trial.validity <= Validity.REFUSED:
            changes = (_resized(best.shapes, group, size) for size in self._sizes(given) for group in groups)
            tried = filter(None, map(self.layout, changes))
            better = next((layout for layout in tried if _progress(layout) > _progress(best)), None)
            if better is None:
                return first
            best = better
        return best

    @staticmethod
    def _matching(start: Shapes, dimensions: Group, given: Sequence[Shape]) -> Iterator[Shapes]:
        for other in given:
            shapes = start
            for position, axis in dimensions:
                if axis < len(other):
                    shapes = _resized(shapes, ((position, axis),), other[axis])
            yield shapes

    def _sizes(self, given: Sequence[Shape]) -> list[int]:
        """Returns the sizes to try for a dynamic dimension.

        A required size is usually one that appears in the model, or such a size divided by the fixed
        dimensions.
        """
        shapes = [*given, *(tensor.shape for tensor in self._body.tensors)]
        mentioned = dict.fromkeys(size for shape in shapes for size in (*shape, math.prod(shape)))
        inputs = [tensor for tensor in self._body.input_tensors if tensor.dynamic_axes and tensor.size]
        quotients = [size // t.size for t in inputs for size in mentioned if size % t.size == 0]
        roots = [math.isqrt(size) for size in quotients if math.isqrt(size) ** 2 == size]
        sizes = dict.fromkeys([*quotients[:12], *roots[:4], *_COMMON_SIZES, *quotients, *mentioned])
        return [size for size in sizes if size > 0]


def _is_valid(layout: Layout) -> bool:
    return layout.trial is not None and layout.trial.is_complete and layout.trial.validity > Validity.REFUSED


def _progress(layout: Layout) -> tuple[bool, int]:
    assert layout.trial is not None
    return layout.trial.validity > Validity.REFUSED, layout.trial.steps


def _groups(dimensions: Group, shapes: Shapes) -> list[Group]:
    """Returns the groups of dimensions to resize together.

    They are, in order: all; by axis, from the front or the back; all but the batch; by input; each alone.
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
    return list(dict.fromkeys(groups))


def _resized(shapes: Shapes, group: Group, size: int) -> Shapes:
    return tuple(
        tuple(size if (position, axis) in group else old for axis, old in enumerate(shape))
        for position, shape in enumerate(shapes)
    )


def _is_affordable(body: Subgraph, shapes: Shapes) -> bool:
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


@dataclass(frozen=True)
class Sizes:
    batch: int
    sequence: int
    image: int
    are_distinct: bool = True  # different names get different sizes, so that a mix-up of two axes shows


# The first that is valid is kept. Images are multiples of 32, which most networks can halve five times.
STARTS = (Sizes(1, 7, 64), Sizes(1, 7, 64, False), Sizes(1, 16, 224, False), Sizes(1, 1, 32, False))
USUAL = STARTS[2]  # the likeliest to be valid where that cannot be checked
VARIATIONS = (Sizes(2, 16, 96), Sizes(3, 3, 32), Sizes(1, 1, 64), Sizes(1, 37, 128))

_CHANNELS = 3


class Symbols:
    """Assigns sizes to named dimensions, with equal sizes for equal names.

    Inputs in `fixed` keep their sizes from `start`, and other dimensions with the same names get them too.
    """

    def __init__(self, tensors: Sequence[Tensor], start: Sequence[Shape], fixed: Collection[int]) -> None:
        self._tensors, self._start = tensors, start
        names = {
            (position, axis): "".join(symbols[axis].split()) or f"<{position} {axis}>"
            for position, tensor in enumerate(tensors)
            if (symbols := tensor.extras.get("symbols"))
            for axis in tensor.dynamic_axes
        }
        self._given = {name: start[at][axis] for (at, axis), name in names.items() if at in fixed}
        self._names = {dimension: name for dimension, name in names.items() if dimension[0] not in fixed}

    def __bool__(self) -> bool:
        return bool(self._names)

    def together(self, group: Collection[Dimension]) -> tuple[Dimension, ...]:
        """Returns the dimensions that must change along with those in `group`."""
        names = {self._names[one] for one in group if one in self._names} - set(self._given)
        return tuple(dimension for dimension, name in self._names.items() if name in names)

    def shapes(self, sizes: Sizes) -> tuple[Shape, ...]:
        chosen = dict(self._given)
        kinds: list[str] = []
        for (position, axis), name in self._names.items():
            if name not in chosen:
                kind = _kind(self._tensors[position], axis, name)
                earlier = kinds.count(kind) % 4 * sizes.are_distinct
                by_kind = {"batch": sizes.batch, "image": sizes.image + 32 * earlier, "channels": _CHANNELS}
                chosen[name] = by_kind.get(kind, sizes.sequence + earlier)
                kinds.append(kind)
        for name in chosen.keys() - self._given.keys():
            terms = _terms(name, chosen)
            if all(term in chosen or term.isdecimal() for term in terms):
                chosen[name] = sum(chosen[term] if term in chosen else int(term[:6]) for term in terms)
        return tuple(
            tuple(chosen.get(self._names.get((position, axis), ""), size) for axis, size in enumerate(shape))
            for position, shape in enumerate(self._start)
        )


def _terms(name: str, known: Collection[str]) -> list[str]:
    """Splits the name of a dimension that is a sum into its terms.

    Exporters use two other names for the length of a decoder's mask, and those are sums too.
    """
    parts = ["past_sequence_length", "sequence_length"]
    is_total = name in ("total_sequence_length", "past_sequence_length+1") and all(
        part in known for part in parts
    )
    return parts if is_total else name.split("+")


def _kind(tensor: Tensor, axis: int, name: str) -> str:
    rank, name = len(tensor.shape), name.lower()
    if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
        return "batch"
    if "channel" in name:
        return "channels"
    if rank != 4 or "seq" in name:
        return "sequence"
    return "channels" if axis == 1 and len(set(tensor.dynamic_axes) - {0}) == 3 else "image"
