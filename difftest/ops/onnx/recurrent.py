"""RNN, GRU and LSTM. Each step restarts from the lane's own last output, where the model has that."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder
from ..inputs import sizes
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels.indexing import check_indices
from ..kernels.products import Weights, quantisation_error
from ..kernels.tracking import Estimate, Rising, Tracker, joined, sigmoid, tracked
from ..traits import Trait
from . import OPERATORS
from .generating import stated
from .quantized import floats_of, generated_grid, generated_levels
from .schemas import takes

_QUANTIZED = "com.microsoft.DynamicQuantizeLSTM"
_FUNCTIONS: dict[str, Rising] = {"sigmoid": sigmoid, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
_BIASES, _LENGTHS, _FIRST_OUTPUT, _FIRST_CELL, _PEEPHOLES = range(3, 8)

State = tuple[Estimate, ...]  # the output, and an LSTM's cell


@dataclass(frozen=True, eq=False)
class _Direction:
    """One direction. Weights are [gate, unit, operand], and biases [input or state, gate, unit]."""

    call: Call
    tracker: Tracker
    fed: Array
    held: Array
    biases: Array
    peepholes: Array | None
    functions: list[Rising]

    def total(self, gate: int, x: Estimate, last: Estimate, *more: tuple[Estimate, Weights]) -> Estimate:
        terms = [(x, Weights(self.fed[gate])), (last, Weights(self.held[gate])), *more]
        inner = self.tracker.linear(terms, self.biases[0, gate])
        return self.tracker.add(inner, Estimate(self.biases[1, gate]))

    def activated(self, function: int, total: Estimate) -> Estimate:
        return self.tracker.curve(
            self.functions[function], self.tracker.clip(total, self.call.option("clip"))
        )


def _rnn_step(layer: _Direction, x: Estimate, state: State) -> State:
    return (layer.activated(0, layer.total(0, x, state[0])),)


def _gru_step(layer: _Direction, x: Estimate, state: State) -> State:
    tracker, (last,) = layer.tracker, state
    update, reset = (layer.activated(0, layer.total(gate, x, last)) for gate in (0, 1))
    if layer.call.option("linear_before_reset"):
        held = tracker.multiply(reset, tracker.linear([(last, Weights(layer.held[2]))], layer.biases[1, 2]))
        total = tracker.add(tracker.linear([(x, Weights(layer.fed[2]))], layer.biases[0, 2]), held)
    else:
        total = layer.total(2, x, tracker.multiply(reset, last))
    fresh = tracker.multiply(tracker.complement(update), layer.activated(1, total))
    return (tracker.add(fresh, tracker.multiply(update, last)),)


def _lstm_step(layer: _Direction, x: Estimate, state: State) -> State:
    """The gates are input, output, forget and candidate."""
    tracker, (last, cell) = layer.tracker, state

    def opened(gate: int, seen: Estimate) -> Estimate:
        peeped = [] if layer.peepholes is None else [(seen, Weights(layer.peepholes[gate]))]
        return layer.activated(0, layer.total(gate, x, last, *peeped))

    admit = opened(0, cell)
    forget = tracker.complement(admit) if layer.call.option("input_forget") else opened(2, cell)
    candidate = layer.activated(1, layer.total(3, x, last))
    cell = tracker.add(tracker.multiply(forget, cell), tracker.multiply(admit, candidate))
    return tracker.multiply(opened(1, cell), tracker.curve(layer.functions[2], cell)), cell


# The step, the number of gates, and the default activations.
_KINDS: dict[str, tuple[Callable[[_Direction, Estimate, State], State], int, tuple[str, ...]]] = {
    "RNN": (_rnn_step, 1, ("Tanh",)),
    "GRU": (_gru_step, 3, ("Sigmoid", "Tanh")),
    **dict.fromkeys(("LSTM", _QUANTIZED), (_lstm_step, 4, ("Sigmoid", "Tanh", "Tanh"))),
}


def _weights(call: Call, position: int) -> Array:
    """Returns [direction, gates x units, operand]."""
    if call.operator.name != _QUANTIZED:
        return call.real(position)
    stored = floats_of(call, position)
    scale, zero = (floats_of(call, 6 + 2 * position + at).reshape(len(stored), 1, -1) for at in (0, 1))
    return np.asarray((stored - zero) * scale).swapaxes(1, 2)


def _directions(call: Call, tracker: Tracker, count: int) -> Iterator[_Direction]:
    _, gates, defaults = _KINDS[call.operator.name]
    names = [name.lower() for name in call.option("activations", defaults * count)]
    if not set(names) <= set(_FUNCTIONS) or len(names) < len(defaults) * count:
        raise UnsupportedError(f"the reference interpreter lacks the activations {', '.join(names)}")
    with OPERANDS_MUST_FIT:
        units = _weights(call, 2).shape[2]
        fed, held = (_weights(call, position).reshape(count, gates, units, -1) for position in (1, 2))
        biases = call.real(_BIASES) if call.has(_BIASES) else np.zeros((count, 2 * gates * units))
        biases = biases.reshape(count, 2, gates, units)
        peepholes = call.real(_PEEPHOLES).reshape(count, 3, units) if call.has(_PEEPHOLES) else [None] * count
    for at in range(count):
        functions = [_FUNCTIONS[name] for name in names[at * len(defaults) :]]
        yield _Direction(call, tracker, fed[at], held[at], biases[at], peepholes[at], functions)


def _as_multiplied(layer: _Direction, x: Estimate) -> Estimate:
    """The quantised form rounds the whole of an operand to 8 bits."""
    if layer.call.operator.name != _QUANTIZED or layer.tracker.arithmetic is None:
        return x
    axes = tuple(range(x.value.ndim))
    return replace(x, error=x.error + quantisation_error(x.reach, axes, layer.tracker.arithmetic))


def _chosen(mask: Array, first: Estimate, second: Estimate) -> Estimate:
    return Estimate(np.where(mask, first.value, second.value), np.where(mask, first.error, second.error))


def _run(
    layer: _Direction, xs: Array, state: State, lengths: Array, reverse: bool, seen: Array | None
) -> State:
    """Returns every step's output, and then the last state.

    Steps past a sequence's end give zeros. So does the last state of an empty one, whatever its first was.
    """
    step, inputs = _KINDS[layer.call.operator.name][0], _as_multiplied(layer, Estimate(xs))
    unit = layer.tracker.arithmetic.unit if layer.tracker.arithmetic else 0.0
    outputs, final, nothing = {}, state, Estimate(np.zeros(()))
    for time in range(len(xs))[:: -1 if reverse else 1]:
        is_live = (time < lengths)[:, None]
        x = inputs.moved(lambda part, time=time: part[time])  # type: ignore[misc]
        new = step(layer, x, (_as_multiplied(layer, state[0]), *state[1:]))
        final = tuple(_chosen(is_live, *pair) for pair in zip(new, final, strict=True))
        outputs[time] = _chosen(is_live, new[0], nothing).moved(lambda part: part[None])
        if seen is not None:  # a kernel may keep more digits than it shows
            new = (Estimate(seen[time], unit * np.abs(seen[time])), *new[1:])
        state = tuple(_chosen(is_live, *pair) for pair in zip(new, state, strict=True))
    final = tuple(_chosen((lengths > 0)[:, None], item, nothing) for item in final)
    return joined([outputs[time] for time in sorted(outputs)], 0), *final


@sizes.rule(_LENGTHS, indices=True)
def _valid_lengths(use: Use) -> dict[int, Domain]:
    return {_LENGTHS: sizes.between(0, use.shape(0)[use.operator.options.get("layout", 0)])}


OPERATORS.declare(
    _QUANTIZED, objection=takes("hidden_size direction activations clip input_forget", range(12), 3)
)


@OPERATORS.define(*_KINDS, traits=Trait.CHOOSES, inputs=_valid_lengths)
def _recurrent(call: Call) -> list[Exact]:
    is_batch_first, direction = call.option("layout"), call.option("direction", "forward")
    reverses = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}.get(direction)
    if reverses is None or {call.stored(at).ndim for at in range(3)} != {3} or not call.stored(0).size:
        raise UndefinedError("its direction or its operands' ranks are invalid, or it has no steps")

    def time_first(values: Array) -> Array:
        return values.swapaxes(0, 1) if is_batch_first else values

    xs, units = time_first(call.real(0)), _weights(call, 2).shape[2]
    steps, batch, count = *xs.shape[:2], len(reverses)
    lengths = call.stored(_LENGTHS) if call.has(_LENGTHS) else np.full(batch, steps)
    check_indices(lengths, steps + 1)
    positions = (_FIRST_OUTPUT, _FIRST_CELL)[: 1 + call.operator.name.endswith("LSTM")]
    with OPERANDS_MUST_FIT:
        lengths = lengths.reshape(batch)
        firsts = [
            (time_first(call.real(at)) if call.has(at) else np.zeros(count * batch * units)).reshape(
                count, batch, units
            )
            for at in positions
        ]
    order = (2, 0, 1, 3) if is_batch_first else (0, 1, 2, 3)  # from [time, direction, batch, unit]
    shown = call.seen(0, tuple((steps, count, batch, units)[axis] for axis in order))
    seen = None if shown is None else shown.astype(np.float64).transpose(np.argsort(order))

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        runs = [
            _run(layer, xs, tuple(Estimate(first[at]) for first in firsts), lengths, reverses[at], own)
            for at, layer in enumerate(_directions(call, Tracker(arithmetic), count))
            for own in [None if seen is None else seen[:, at]]
        ]
        whole, *finals = (
            joined([item.moved(lambda part: part[None]) for item in parts], 0)
            for parts in zip(*runs, strict=True)
        )
        whole = whole.moved(lambda part: part.swapaxes(0, 1).transpose(order))
        return [whole, *(item.moved(time_first) for item in finals)][: call.output_count]

    return tracked(run)


@OPERATORS.generator("RNN", "GRU", "LSTM", schemes=("float32", "float16"))
@OPERATORS.generator(_QUANTIZED, schemes=("float32",))
def _generate(graph: GraphBuilder, name: str) -> None:
    steps, batch, depth, units = graph.size(1, 5), graph.size(1, 3), graph.size(1, 17), graph.size(1, 17)
    options = stated(graph, direction=("reverse", "bidirectional"), clip=(0.7,))
    options |= stated(
        graph, **{"GRU": {"linear_before_reset": (1,)}, "RNN": {}}.get(name, {"input_forget": (1,)})
    )
    count, rows = 1 + (options.get("direction") == "bidirectional"), _KINDS[name][1] * units

    def optional(role: str, *shape: int) -> Any:
        return graph.operand((count, *shape), low=-1, high=1) if graph.flag(role) else None

    operands: list[Any] = [
        graph.operand([steps, batch, depth], constant=False),
        None,
        None,
        optional("bias", 2 * rows),
        None,
    ]
    operands.append(optional("first output", batch, units))
    if graph.flag("lengths"):
        operands[_LENGTHS] = graph.given(np.floor(graph.random([batch], 0, steps + 1)).astype(np.int32))
    if name.endswith("LSTM"):
        operands += [optional("first cell", batch, units), optional("peepholes", 3 * units)]
    for position, width in ((1, depth), (2, units)):
        if name == _QUANTIZED:
            kind = (
                graph.option("weight type", ("int8", "uint8")) if position == 1 else operands[1].tensor.dtype
            )
            operands[position] = generated_levels(graph, (count, width, rows), kind, True)
            grid = generated_grid(graph, kind, (count,), symmetric=True)
            operands += [grid.scale / 8, grid.zero]
        else:
            operands[position] = graph.operand([count, rows, width], low=-0.5, high=0.5, constant=True)
    graph.emit(name, operands, [""] * (2 + name.endswith("LSTM")), hidden_size=units, **options)
