"""Sequences and optionals, which hold tensors on their way through a model.

A sequence is a vector of arrays, and an optional is a scalar that holds a value or None. No lane takes or
gives either, so these operators are judged by the tensors that come out of them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array, Tensor
from ...formats.onnx.terms import CAPTURES, SUBGRAPH, TYPE_CODES, contained
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Moved, check_size
from ..graph_builder import GraphBuilder, Value
from ..inputs import flows, sizes, values
from ..kernels import movement
from ..traits import Trait
from . import OPERATORS
from .generating import ANY_TYPE, int64, stated

_EITHER_END = sizes.between(-1, 0)  # the positions that any sequence with a tensor has


def _sequence(items: Sequence[Array]) -> Moved:
    held = np.empty(len(items), object)
    for place, item in enumerate(items):  # NumPy would join arrays of one shape
        held[place] = item
    return Moved(held)


def _optional(value: Array | None) -> Array:
    held = np.empty((), object)
    held[()] = value
    return held


def _content(value: Array) -> Array | None:
    """What an optional holds. Any other value stands for itself."""
    content: Array | None = value[()] if value.dtype == object and not value.ndim else value
    return content


def as_declared(value: Array, tensor: Tensor) -> Array:
    """Puts the value into an optional or takes it out, as the tensor's type demands."""
    content = _content(value)
    if contained(tensor.dtype)[0] == "optional":
        return _optional(content)
    if not isinstance(content, np.ndarray):
        raise UndefinedError("the optional is empty")
    return content


def _items(call: Call, position: int = 0) -> list[Array]:
    return list(as_declared(call.stored(position), call.tensor(position)))


def _place(call: Call, position: int, length: int, last: int) -> int:
    """A negative position counts from the end. Without one, it is `last`."""
    given = call.integers(position) if call.has(position) else [last]
    if len(given) != 1 or not -length <= given[0] <= last or last < 0:
        raise UndefinedError(f"a sequence of {length} tensors has no position {', '.join(map(str, given))}")
    return given[0] + length if given[0] < 0 else given[0]


@OPERATORS.define("SequenceEmpty", "SequenceConstruct", inputs=flows.moves(flows.every_operand))
def _construct(call: Call) -> Moved:
    return _sequence([call.stored(position) for position in range(len(call.inputs))])


@OPERATORS.define("SequenceInsert", inputs=flows.moves(0, 1) | values.within(_EITHER_END, 2))
def _insert(call: Call) -> Moved:
    items = _items(call)
    items.insert(_place(call, 2, len(items), len(items)), call.stored(1))
    return _sequence(items)


@OPERATORS.define("SequenceErase", inputs=flows.MOVES | values.within(_EITHER_END, 1))
def _erase(call: Call) -> Moved:
    items = _items(call)
    del items[_place(call, 1, len(items), len(items) - 1)]
    return _sequence(items)


@OPERATORS.define("SequenceAt", inputs=flows.MOVES | values.within(_EITHER_END, 1))
def _at(call: Call) -> Moved:
    items = _items(call)
    return Moved(items[_place(call, 1, len(items), len(items) - 1)])


@OPERATORS.define("SequenceLength")
def _length(call: Call) -> Moved:
    return Moved(int64(len(_items(call))))


@OPERATORS.define("SplitToSequence", inputs=flows.MOVES | sizes.screened(1))
def _split(call: Call) -> Moved:
    x, axis = call.stored(0), call.option("axis")
    with OPERANDS_MUST_FIT:
        extent = x.shape[axis]
    lengths = call.integers(1) if call.has(1) else [1]
    if not call.has(1) or not call.stored(1).ndim:
        if lengths[0] < 1:
            raise UndefinedError("the length of its parts is not positive")
        lengths = [min(lengths[0], extent - start) for start in range(0, extent, lengths[0])]
    if min(lengths, default=0) < 0 or sum(lengths) != extent:
        raise UndefinedError(f"{extent} elements do not split into {lengths[:8]}")
    parts = [part.value for part in movement.split(x, lengths, axis)] if lengths else []
    keeps_axis = call.has(1) or call.option("keepdims", 1)
    return _sequence(parts if keeps_axis else [part.squeeze(axis) for part in parts])


@OPERATORS.define("ConcatFromSequence", inputs=flows.MOVES)
def _concat(call: Call) -> Moved:
    items, axis = _items(call), call.option("axis")
    check_size([sum(item.size for item in items)])
    with OPERANDS_MUST_FIT:
        return Moved(np.stack(items, axis) if call.option("new_axis") else np.concatenate(items, axis))


@OPERATORS.define(
    "SequenceMap",
    inputs=flows.calling(),
    not_generated="the builder of ONNX models makes no subgraphs",
)
def _map(call: Call) -> list[Moved]:
    """An operand that is a tensor goes to every turn. So does any outer value that the body uses."""
    number, count = call.option("body" + SUBGRAPH), len(call.inputs) - call.option(CAPTURES)
    length = len(_items(call))
    columns = [
        _items(call, at) if at < count and call.stored(at).dtype == object else [call.stored(at)] * length
        for at in range(len(call.inputs))
    ]
    if any(len(column) != length for column in columns):
        raise UndefinedError("its sequences differ in length")
    rows = [call.machine.invoke(number, operands) for operands in zip(*columns, strict=True)]
    places = range(len(call.machine.graph.subgraphs[number].outputs))
    return [_sequence([row[place] for row in rows]) for place in places]


@OPERATORS.define("Optional", inputs=flows.MOVES)
def _wrap(call: Call) -> Moved:
    return Moved(_optional(call.stored(0) if call.has(0) else None))


@OPERATORS.define("OptionalHasElement")
def _has_element(call: Call) -> Moved:
    return Moved(np.array(call.has(0) and _content(call.stored(0)) is not None))


@OPERATORS.define("OptionalGetElement", inputs=flows.MOVES)
def _element(call: Call) -> Moved:
    return Moved(as_declared(call.stored(0), call.output()))


_SEQUENCES = (
    *("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceAt"),
    *("SequenceLength", "SplitToSequence", "ConcatFromSequence"),
)
_OPTIONALS = ("Optional", "OptionalHasElement", "OptionalGetElement")
OPERATORS.declare(*_SEQUENCES, "SequenceMap", *_OPTIONALS, traits=Trait.STRUCTURAL)


def _position(graph: GraphBuilder, length: int, last: int) -> Array:
    dtype = graph.option("position type", ("int64", "int32"))
    return np.asarray(graph.choices.between(-length, last), dtype)


def _generated_split(graph: GraphBuilder, value: Value, dtype: str) -> Value:
    axis = graph.axis(value.rank)
    extent = value.shape[axis]
    first = graph.choices.between(1, extent)
    lengths = graph.option("split", ([], [int64(first)], [int64([first, extent - first])]))
    return graph.op("SplitToSequence", [value, *lengths], dtype, axis=axis, **stated(graph, keepdims=(0,)))


@OPERATORS.generator(*_SEQUENCES, schemes=ANY_TYPE)
def _generate_sequence(graph: GraphBuilder, name: str) -> None:
    """A sequence is made, perhaps changed, and read."""
    value, dtype = graph.take(), f"sequence({graph.scheme})"
    if name == "SplitToSequence":
        sequence = _generated_split(graph, value, dtype)
    elif name == "SequenceEmpty":
        empty = graph.op(name, [], dtype, dtype=TYPE_CODES[graph.scheme])
        sequence = graph.op("SequenceInsert", [empty, value], dtype)
    else:
        others = [graph.operand(value.shape) for _ in range(graph.option("others", (1, 2, 4)))]
        sequence = graph.op("SequenceConstruct", [value, *others], dtype)
    if name in ("SequenceInsert", "SequenceErase"):
        length, added = sequence.sample.size, [graph.operand(value.shape)] if name == "SequenceInsert" else []
        place = [_position(graph, length, length - 1 + len(added))] if graph.flag("position") else []
        sequence = graph.op(name, [sequence, *added, *place], dtype)
    length = sequence.sample.size
    if name == "SequenceLength":
        graph.op(name, [sequence], "int64")
    elif name in ("SequenceAt", "SplitToSequence"):
        graph.op("SequenceAt", [sequence, _position(graph, length, length - 1)])
    else:
        options = stated(graph, new_axis=(1,))
        graph.op("ConcatFromSequence", [sequence], axis=graph.axis(value.rank + len(options)), **options)


@OPERATORS.generator(*_OPTIONALS, schemes=ANY_TYPE, least_opset=15)
def _generate_optional(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    if name == "Optional" or graph.opset < 18 or not graph.flag("plain tensor"):
        value = graph.op("Optional", [value], f"optional({graph.scheme})")
    if name == "OptionalHasElement":
        graph.op(name, [value], "bool")
    else:
        graph.op("OptionalGetElement", [value])
