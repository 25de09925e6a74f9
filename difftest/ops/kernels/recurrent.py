"""Recurrent layers over sequences laid out as [time, batch, features].

Given a lane's own outputs as `observed`, each step restarts from the one before it, so the only error
that builds up is that of the state which the lane does not show.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact
from .products import Weights
from .tracking import Estimate, Grid, Rising, Tracker, sigmoid, tracked

GATE_GRID = Grid(2.0**-12, -8.0, 8.0 - 2.0**-12)  # what a 16-bit sigmoid or tanh takes


@dataclass(frozen=True, eq=False)
class Gate:
    input: Weights
    recurrent: Weights
    bias: Array | None = None
    peephole: Weights | None = None
    norm: Weights | None = None  # the gain of a layer normalisation, which comes before the bias
    grid: Grid | None = None  # of an integer kernel's sum
    product_grids: tuple[Grid, ...] = ()  # of its two products, where each is first stored in 8 bits


@dataclass(frozen=True, eq=False)
class Lstm:
    input: Gate | None  # None couples it to the forget gate
    forget: Gate
    candidate: Gate
    output: Gate
    activation: Rising = np.tanh
    cell_clip: float = 0.0
    projection: Weights | None = None
    projection_bias: Array | None = None
    projection_clip: float = 0.0
    norm_epsilon: float = 0.0
    hybrid: bool = False
    # Of an integer kernel. The hidden values are those before the projection.
    cell_grid: Grid | None = None
    hidden_grid: Grid | None = None
    output_grid: Grid | None = None


def lstm(layer: Lstm, xs: Array, output: Estimate, cell: Estimate, observed: Array | None) -> list[Exact]:
    """Gives every step's output, then the output and cell state to go on from."""

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        tracker = Tracker(arithmetic, layer.hybrid, layer.cell_grid is not None)
        last, state, outputs = output, cell, []
        for time, x in enumerate(xs):
            last, state = _lstm_step(layer, tracker, Estimate(x), last, state)
            outputs.append(last)
            last = _carried(last, layer.output_grid) if observed is None else _seen(observed[time], tracker)
            state = _carried(state, layer.cell_grid)
        return [_stacked(outputs, output), last, state]

    return tracked(run)


def _lstm_step(
    layer: Lstm, tracker: Tracker, x: Estimate, last: Estimate, cell: Estimate
) -> tuple[Estimate, Estimate]:
    def opened(gate: Gate, function: Rising, state: Estimate) -> Estimate:
        terms = [(x, gate.input), (last, gate.recurrent)]
        if gate.peephole is not None:
            terms.append((state, gate.peephole))
        return tracker.curve(function, _gate_argument(tracker, gate, terms, layer.norm_epsilon))

    forget = opened(layer.forget, sigmoid, cell)
    admit = tracker.complement(forget) if layer.input is None else opened(layer.input, sigmoid, cell)
    candidate = opened(layer.candidate, layer.activation, cell)
    cell = tracker.add(tracker.multiply(forget, cell), tracker.multiply(admit, candidate))
    cell = tracker.store(tracker.clip(cell, layer.cell_clip), layer.cell_grid, steps=2)  # one per product
    hidden = tracker.multiply(opened(layer.output, sigmoid, cell), tracker.curve(layer.activation, cell))
    if layer.projection is not None:
        terms = [(tracker.store(hidden, layer.hidden_grid), layer.projection)]
        hidden = tracker.clip(tracker.linear(terms, layer.projection_bias), layer.projection_clip)
    return tracker.store(hidden, layer.output_grid), cell


def _gate_argument(
    tracker: Tracker, gate: Gate, terms: Sequence[tuple[Estimate, Weights]], epsilon: float
) -> Estimate:
    bias = gate.bias if gate.norm is None else None
    if gate.grid is None:
        total = tracker.linear(terms, bias)
    elif gate.product_grids:
        pairs = zip(terms, gate.product_grids, strict=True)
        products = (tracker.store(tracker.linear([term]), grid) for term, grid in pairs)
        total = tracker.store(tracker.add(*products), gate.grid, steps=2)  # one per product
    else:
        total = _saturating_sum(tracker, terms, bias, gate.grid)
    if gate.norm is None:
        return total
    total = tracker.linear([(tracker.standardize(total, epsilon, gate.grid), gate.norm)], gate.bias)
    if gate.grid is None or gate.norm.scale is None:
        return total
    # An integer kernel rounds to the gain's own scale on the way.
    return tracker.store(total, GATE_GRID, steps=1 + float(gate.norm.scale.max()) / GATE_GRID.step)


def _saturating_sum(
    tracker: Tracker, terms: Sequence[tuple[Estimate, Weights]], bias: Array | None, grid: Grid
) -> Estimate:
    """Each term is requantised, by a multiplier of 16 bits or more, and may saturate before it is added."""
    parts = [tracker.linear([term], None if number else bias) for number, term in enumerate(terms)]
    value = grid.saturate(sum((part.value for part in parts), np.zeros(())))
    if tracker.arithmetic is None:
        return Estimate(value)
    error = np.zeros(value.shape)
    for side in (-1, 1):
        whole = running = apart = np.zeros(value.shape)
        for part in parts:
            end = part.value + side * (part.error + grid.step + 2.0**-15 * part.reach)
            whole, running = whole + end, grid.saturate(running + end)
            apart = grid.saturate(apart + grid.saturate(end))
        error = np.maximum(
            error, np.abs(np.array([grid.saturate(whole), running, apart]) - value).max(axis=0)
        )
    return Estimate(value, error)


def gru(
    xs: Array,
    state: Array,
    weights: tuple[Weights, Weights],
    biases: tuple[Array | None, Array | None],
    hybrid: bool,
    observed: Array | None,
) -> Exact:
    """Gives every step's output. Each pair is for the input and the state: update, reset, candidate."""

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        tracker = Tracker(arithmetic, hybrid)
        last, outputs = Estimate(state), []
        for time, x in enumerate(xs):
            fed = _thirds(tracker.linear([(Estimate(x), weights[0])], biases[0]))
            held = _thirds(tracker.linear([(last, weights[1])], biases[1]))
            update, reset = (tracker.curve(sigmoid, tracker.add(fed[gate], held[gate])) for gate in (0, 1))
            candidate = tracker.curve(np.tanh, tracker.add(fed[2], tracker.multiply(reset, held[2])))
            fresh = tracker.multiply(tracker.complement(update), candidate)
            outputs.append(tracker.add(tracker.multiply(update, last), fresh))
            last = outputs[-1] if observed is None else _seen(observed[time], tracker)
        return [_stacked(outputs, Estimate(state))]

    return tracked(run)[0]


def svdf(
    x: Array,
    memory: Estimate,
    features: Weights,
    taps: Array,
    bias: Array | None,
    hybrid: bool,
    grid: Grid | None,
) -> list[Exact]:
    """Gives the output and the new memory. `memory` is [batch, units, rank, time], oldest first.

    `taps` is [units, rank, time]. `grid` is that of an integer kernel's memory.
    """

    def run(arithmetic: Arithmetic | None) -> list[Estimate]:
        tracker = Tracker(arithmetic, hybrid, grid is not None)
        newest = _carried(tracker.store(tracker.linear([(Estimate(x), features)]), grid), grid)

        def shifted(old: Array | float, new: Array | float) -> Array:
            column = np.broadcast_to(new, newest.value.shape).reshape(*memory.value.shape[:-1], 1)
            return np.concatenate([np.broadcast_to(old, memory.value.shape)[..., 1:], column], axis=-1)

        kept = Estimate(shifted(memory.value, newest.value), shifted(memory.error, newest.error))
        return [tracker.total(tracker.multiply(kept, Estimate(taps)), (-2, -1), bias), kept]

    return tracked(run)


def _carried(x: Estimate, grid: Grid | None) -> Estimate:
    """Rounded as a state tensor holds it. A lane's value lies on the grid too, so whole steps away."""
    if grid is None:
        return x
    value = grid.nearest(x.value)
    return Estimate(value, np.floor((x.error + np.abs(value - x.value)) / grid.step + 1e-6) * grid.step)


def _seen(output: Array, tracker: Tracker) -> Estimate:
    """A float kernel may keep more digits than it shows."""
    if tracker.arithmetic is None or tracker.fixed:
        return Estimate(output)
    return Estimate(output, tracker.arithmetic.unit * np.abs(output))


def _stacked(steps: Sequence[Estimate], like: Estimate) -> Estimate:
    shape = like.value.shape
    with OPERANDS_MUST_FIT:
        values = np.array([step.value for step in steps]).reshape(len(steps), *shape)
    return Estimate(
        values, np.array([np.broadcast_to(step.error, shape) for step in steps]).reshape(values.shape)
    )


def _thirds(x: Estimate) -> list[Estimate]:
    errors = np.split(np.broadcast_to(x.error, x.value.shape), 3, axis=-1)
    return list(map(Estimate, np.split(x.value, 3, axis=-1), errors))
