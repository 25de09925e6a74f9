"""LSTM, GRU and SVDF."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Operator, Quantization, Tensor
from ...formats.storage import integer_range
from ...formats.tflite.builder import quantized
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Output
from ..graph_builder import GraphBuilder, Out, Value
from ..kernels.products import Weights
from ..kernels.rearranged import rearranged
from ..kernels.recurrent import GATE_GRID, Gate, Lstm, gru, lstm, svdf
from ..kernels.tracking import Estimate, Grid, Rising
from ..rounding import is_quantized, scale_and_zero, to_real
from ..schemes import HYBRID, dtype_of, spanning, stored
from ..traits import Trait
from . import OPERATORS
from .generating import ACTIVATIONS, bias, symmetric
from .linear import bias_of, is_hybrid, weights_of
from .operands import CLAMPS, activated

# An LSTM's operands. Gates come in the order input, forget, candidate, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _NORMS = 1, 5, 12, 20


_PEEPHOLES = (9, 10, None, 11)


_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19


_NORM_EPSILON = 1e-8
_NORM_STEP = 2.0**-10  # of an integer kernel's normalised values

# The form with 8-bit gates has three intermediates for each gate: its sum, and its two products.
_BYTE_GATE_INTERMEDIATES = 12
_FRACTION = Grid(2.0**-15, -1.0, 1.0 - 2.0**-15)  # its cell state and its hidden values


def _grid(tensor: Tensor) -> Grid:
    if not is_quantized(tensor):
        raise UndefinedError(f'tensor "{tensor.name}" has no scale')
    step, zero = (part.item() for part in scale_and_zero(tensor, 1))
    low, high = integer_range(tensor.dtype)
    return Grid(step, (low - zero) * step, (high - zero) * step)


def _state(call: Call, position: int, shape: tuple[int, ...]) -> Estimate:
    error = call.state_errors.get(position)
    with OPERANDS_MUST_FIT:
        return Estimate(call.real(position).reshape(shape), 0.0 if error is None else error.reshape(shape))


def _keep(call: Call, position: int, state: Exact) -> None:
    if call.tensor(position).is_variable:
        call.new_state[position] = rearranged(state, lambda part: part.reshape(call.stored(position).shape))


def _observed(call: Call, shape: tuple[int, ...]) -> Array | None:
    if call.observed is None or call.observed[0].shape != shape:
        return None
    return to_real(call.observed[0], call.output())


def _present(call: Call, position: int | None) -> Weights | None:
    """Old converters write an empty tensor for an operand that is left out."""
    if position is None or not call.has(position) or call.stored(position).size == 0:
        return None
    return weights_of(call, position)


def _activation(call: Call) -> Rising:
    name = call.option("fused_activation_function", "NONE")
    if name == "TANH":
        return np.tanh
    if name == "NONE":
        return np.positive
    if name in CLAMPS:
        return lambda values: values.clip(*CLAMPS[name])
    raise UnsupportedError(f"the activation {name} has no agreed meaning")


def _has_byte_gates(call: Call) -> bool:
    return call.operator.name == "LSTM" and len(call.operator.intermediates) == _BYTE_GATE_INTERMEDIATES


def _intermediate(call: Call, number: int) -> Grid:
    if len(call.operator.intermediates) != 5 and not _has_byte_gates(call):
        raise UnsupportedError("an integer LSTM needs 5 intermediates, or 12 for gates of 8 bits")
    return _grid(call.subgraph.tensors[call.operator.intermediates[number]])


def _integer_bias(call: Call, position: int, step: float, weights: int) -> Array | None:
    if _present(call, position) is None:
        return None
    return np.asarray(call.stored(position) * step * scale_and_zero(call.tensor(weights), 1)[0])


def _gate(call: Call, number: int) -> Gate:
    gate = Gate(
        weights_of(call, _INPUT_WEIGHTS + number),
        weights_of(call, _RECURRENT_WEIGHTS + number),
        bias_of(call, _BIASES + number, 0, _INPUT_WEIGHTS + number),
        _present(call, _PEEPHOLES[number]),
        _present(call, _NORMS + number),
    )
    if not call.is_quantized(0):
        return gate
    if _has_byte_gates(call) and (
        gate.norm is None or gate.peephole is not None or not call.has(_PROJECTION)
    ):
        raise UnsupportedError("gates of 8 bits need layer normalisation and a projection, and no peepholes")
    if gate.norm is None:
        return replace(gate, grid=GATE_GRID)
    bias = _integer_bias(call, _BIASES + number, _NORM_STEP, _NORMS + number)
    if not _has_byte_gates(call):
        return replace(gate, bias=bias, grid=_intermediate(call, number))
    total, *products = (_intermediate(call, 3 * number + at) for at in range(3))
    wide = Grid(
        total.step, -(2**15) * total.step, (2**15 - 1) * total.step
    )  # whatever type the file gives it
    return replace(gate, bias=bias, grid=wide, product_grids=tuple(products))


def _layer(call: Call) -> Lstm:
    layer = Lstm(
        None if _present(call, _INPUT_WEIGHTS) is None else _gate(call, 0),
        _gate(call, 1),
        _gate(call, 2),
        _gate(call, 3),
        _activation(call),
        call.option("cell_clip"),
        _present(call, _PROJECTION),
        bias_of(call, _PROJECTION_BIAS, 0, _PROJECTION) if call.has(_PROJECTION) else None,
        call.option("proj_clip"),
        _NORM_EPSILON,
        is_hybrid(call, 0, _INPUT_WEIGHTS + 3),
    )
    if not call.is_quantized(0):
        return layer
    cell, output = _grid(call.tensor(_CELL_STATE)), _grid(call.output())
    if _has_byte_gates(call) and not np.isclose(cell.step, _FRACTION.step, rtol=1e-3, atol=0):
        raise UnsupportedError("gates of 8 bits need a cell state with the scale 2^-15")
    if len(call.operator.intermediates) > 5 and not _has_byte_gates(call):
        raise UnsupportedError("an integer LSTM needs 5 intermediates, or 12 for gates of 8 bits")
    layer = replace(layer, cell_grid=cell, output_grid=output, norm_epsilon=1e-30)
    if layer.projection is None:
        return layer
    hidden = _FRACTION if _has_byte_gates(call) else _intermediate(call, 4)
    bias = _integer_bias(call, _PROJECTION_BIAS, hidden.step, _PROJECTION)
    return replace(layer, hidden_grid=hidden, projection_bias=bias)


def _scratch_space(operator: Operator, results: Mapping[int, Array]) -> dict[int, bool]:
    return {2: True, 3: True} if operator.options.get("kernel_type") == "BASIC" else {}


OPERATORS.declare("LSTM", unwritten=_scratch_space)


@OPERATORS.define("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", traits=Trait.RECURRENT)
def _lstm(call: Call) -> list[Output]:
    if call.option("kernel_type", "FULL") == "BASIC":
        return _basic_lstm(call)
    x, layer = call.real(0), _layer(call)
    time_major = call.operator.name == "LSTM" or call.option("time_major")

    def sequence(part: Array) -> Array:
        return part[None] if x.ndim == 2 else part if time_major else part.swapaxes(0, 1)

    xs = sequence(x)
    output, cell = (_state(call, position, (xs.shape[1], -1)) for position in (_OUTPUT_STATE, _CELL_STATE))
    seen = _observed(call, (*x.shape[:-1], output.value.shape[-1]))
    outputs, last, state = lstm(layer, xs, output, cell, None if seen is None else sequence(seen))
    _keep(call, _OUTPUT_STATE, last)
    _keep(call, _CELL_STATE, state)
    return [rearranged(outputs, (lambda part: part[0]) if x.ndim == 2 else sequence)]


_SCHEMES = ("float32", HYBRID, "qint8")


_GATE, _CELL, _NORMALISED = quantized(2**-12), quantized(2**-11), quantized(2**-10)


def _zeros(
    graph: GraphBuilder,
    shape: Sequence[int],
    dtype: str = "float32",
    quantization: Quantization | None = None,
) -> Value:
    """A state, or without elements an intermediate, which is there only for its quantisation."""
    tensor = Tensor("", dtype, tuple(shape), None, quantization, is_variable=all(shape))
    return graph.add(tensor, stored(np.zeros(shape), dtype, quantization))


def _factors(graph: GraphBuilder, shape: Sequence[int], kind: str = "per-tensor", low: float = -0.5) -> Value:
    real = graph.random(shape, low, low + 1)
    if graph.scheme == "float32" or (graph.scheme == HYBRID and kind == "norm"):
        return graph.given(real.astype(np.float32), constant=True)
    return symmetric(graph, real, "per-tensor" if graph.scheme == HYBRID or kind == "per-tensor" else "int16")


def _rarely(graph: GraphBuilder, name: str) -> bool:
    return graph.option(name, (False, False, True))


def _lstm_options(graph: GraphBuilder, is_sequence: bool) -> dict[str, Any]:
    activations = ("TANH",) if graph.scheme == "qint8" else ("TANH",) * 4 + ACTIVATIONS
    options = {
        "fused_activation_function": graph.option("activation", activations),
        "cell_clip": graph.option("cell clip", (0.0, 10.0, 0.5)),
        "asymmetric_quantize_inputs": graph.scheme == HYBRID and graph.flag("asymmetric"),
    }
    return options | ({"time_major": graph.flag("time major")} if is_sequence else {})


def _byte_gate(graph: GraphBuilder, x: Value, width: int) -> list[int]:
    """Returns a gate's intermediates, each about as wide as its values."""
    assert x.quantization is not None
    reaches = (64 * float(x.quantization.scales[0]) * x.shape[-1] ** 0.5, width**0.5 / 2)
    products = [_zeros(graph, [0], "int8", spanning("int8", -reach, 1.2 * reach)) for reach in reaches]
    return [item.index for item in (_zeros(graph, [0], "int16", quantized(sum(reaches) / 2**14)), *products)]


@OPERATORS.generator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", schemes=_SCHEMES)
def _generate_lstm(graph: GraphBuilder, name: str) -> None:
    is_integer, rank = graph.scheme == "qint8", 2 if name == "LSTM" else 3
    x = graph.take(
        rank,
        fits=lambda value: max(value.shape[:-1]) <= 5 and value.shape[-1] <= 65,
        shape=lambda: [*(graph.size(1, 4) for _ in range(rank - 1)), graph.size(1, 33)],
    )
    options = _lstm_options(graph, rank == 3)
    batch, cells = x.shape[1 if options.get("time_major") else 0], graph.size(1, 17)
    gates = [not _rarely(graph, "coupled gates"), True, True, True]
    peeps, projects, normalises = (_rarely(graph, part) for part in ("peephole", "projection", "layer norm"))
    has_byte_gates = is_integer and name == "LSTM" and _rarely(graph, "8-bit gates")
    if has_byte_gates:  # the one form that runtimes have
        gates[0], peeps, projects, normalises = False, False, True, True
    width = graph.size(1, 9) if projects else cells

    fed, held = (
        [_factors(graph, [cells, size]) if used else None for used in gates] for size in (x.shape[-1], width)
    )
    peepholes = [_factors(graph, [cells], "peephole") if used and peeps else None for used in gates[:3]]
    norms = [_factors(graph, [cells], "norm", 0.2) if used and normalises else None for used in gates]
    source = Value(-1, Tensor("", "int16", (), None, _NORMALISED), np.zeros(())) if normalises else x
    biases = [own and bias(graph, cells, source, norm or own) for own, norm in zip(fed, norms, strict=True)]

    shown = spanning("int8", -1.0, graph.option("output range", (1.0, 1.5))) if is_integer else None
    hidden = x
    if has_byte_gates:
        hidden = Value(-1, Tensor("", "int16", (), None, quantized(_FRACTION.step)), np.zeros(()))
        options["intermediates"] = [index for _ in gates for index in _byte_gate(graph, x, width)]
    elif is_integer:
        before = graph.option("hidden", (quantized(2**-7), quantized(0.006, -20))) if projects else shown
        hidden = _zeros(graph, [0], "int8", before)
        options["intermediates"] = [*(_zeros(graph, [0], "int16", _GATE).index for _ in gates), hidden.index]
    projection: list[Value | None] = [None, None]
    if projects:
        factors = _factors(graph, [width, cells])
        projection = [
            factors,
            bias(graph, width, hidden, factors, 0.3)
            if has_byte_gates or graph.flag("projection bias")
            else None,
        ]
        options["proj_clip"] = graph.option("projection clip", (0.0, 0.4))
    output = _zeros(graph, [batch, width], dtype_of(graph.scheme), shown)
    held_in = quantized(_FRACTION.step) if has_byte_gates else _CELL
    cell = _zeros(graph, [batch, cells], "int16", held_in) if is_integer else _zeros(graph, [batch, cells])
    operands = [x, *fed, *held, *peepholes, *biases, *projection, output, cell, *norms]
    graph.op(name, operands, Out(graph.scheme, shown), **options)


def _basic_lstm(call: Call) -> list[Output]:
    """One matrix holds the gates input, candidate, forget and output, for the input and then the state."""
    x, weights, bias = call.real(0), weights_of(call, 2), bias_of(call, 3, 0, 2)
    depth, units, integer = x.shape[-1], weights.shape[0] // 4, call.is_quantized(0)

    def gate(number: int) -> Gate:
        rows = slice(number * units, (number + 1) * units)
        fed, held = (
            replace(weights, stored=part) for part in np.split(weights.stored[rows], [depth], axis=1)
        )
        return Gate(fed, held, None if bias is None else bias[rows], grid=GATE_GRID if integer else None)

    layer = Lstm(gate(0), gate(2), gate(1), gate(3))
    if integer:
        layer = replace(layer, cell_grid=_grid(call.output(1)), output_grid=_grid(call.output(0)))
    output, cell = (_state(call, position, (-1, units)) for position in (1, 4))
    outputs, last, state = lstm(layer, x.reshape(1, -1, depth), output, cell, None)
    _keep(call, 1, last)
    _keep(call, 4, state)
    results = [rearranged(part, lambda part: part.reshape(*x.shape[:-1], units)) for part in (outputs, state)]
    # The last two outputs are scratch space, which a kernel may fill as it likes.
    scratch = [np.zeros((*x.shape[:-1], size)) for size in (depth + units, 4 * units)]
    return [*results, *(Exact(part, lambda arithmetic: np.inf) for part in scratch)]


@OPERATORS.define("GRU", traits=Trait.RECURRENT)
def _gru(call: Call) -> Exact:
    """Circle's runtimes take time along the first axis whatever `time_major` says, and keep no state."""
    if call.is_quantized(0) or call.option("fused_activation_function", "NONE") not in ("NONE", "TANH"):
        raise UnsupportedError("only the float GRU with tanh has an agreed meaning")
    xs, weights = call.real(0), (weights_of(call, 3), weights_of(call, 1))
    state = call.real(5).reshape(-1, weights[1].shape[1])
    if xs.ndim != 3 or xs.shape[1] != len(state):
        raise UnsupportedError("only a GRU over [time, batch, features] has an agreed meaning")
    every_step = call.option("return_sequences")
    seen = _observed(call, (len(xs), *state.shape)) if every_step else None
    outputs = gru(xs, state, weights, (call.optional(4), call.optional(2)), is_hybrid(call), seen)
    return outputs if every_step else rearranged(outputs, lambda part: part[-1:])


@OPERATORS.generator("GRU", schemes=("float32",), only_format="circle")
def _generate_gru(graph: GraphBuilder, name: str) -> None:
    x = graph.operand([graph.size(1, 5), graph.size(1, 3), graph.size(1, 17)], constant=False)
    units = graph.size(1, 17)
    shapes = ([3 * units, units], [3 * units], [3 * units, x.shape[2]], [3 * units], [x.shape[1], units])
    operands = [x, *(_factors(graph, shape) for shape in shapes)]
    graph.op(name, operands, return_sequences=graph.flag("every step"), time_major=True)


@OPERATORS.define("SVDF", traits=Trait.RECURRENT)
def _svdf(call: Call) -> Exact:
    x, taps = call.real(0), call.real(2)
    taps = taps.reshape(-1, call.option("rank"), taps.shape[1])
    grid = _grid(call.tensor(4)) if call.is_quantized(0) else None
    memory = _state(call, 4, (len(x), *taps.shape))
    output, kept = svdf(x, memory, weights_of(call, 1), taps, bias_of(call, 3, 4, 2), is_hybrid(call), grid)
    _keep(call, 4, kept)
    if grid is not None:
        output = _within_32_bits(output, grid.step * scale_and_zero(call.tensor(2), 1)[0].item())
    return activated(call, replace(output, steps=1.0))


@OPERATORS.generator("SVDF", schemes=_SCHEMES)
def _generate_svdf(graph: GraphBuilder, name: str) -> None:
    x = graph.take(2, fits=lambda value: value.shape[0] <= 9, shape=lambda: [graph.size(1, 4), graph.size()])
    rank, units, memory = graph.option("rank", (1, 2, 3)), graph.size(1, 9), graph.size(1, 9)
    features, taps = (
        _factors(graph, [units * rank, x.shape[1]]),
        _factors(graph, [units * rank, memory], "taps"),
    )
    shape = [x.shape[0], units * rank * memory]
    if x.quantization:
        # Wide enough for any input, and so coarse that the sums over time fit 32 bits.
        state = _zeros(graph, shape, "int16", quantized(x.quantization.scales * x.shape[1] / 16))
    else:
        state = _zeros(graph, shape)
    graph.op(
        name,
        [x, features, taps, bias(graph, units, state, taps), state],
        rank=rank,
        fused_activation_function=graph.option("activation", ACTIVATIONS),
        asymmetric_quantize_inputs=graph.scheme == HYBRID and graph.flag("asymmetric"),
    )


def _within_32_bits(sums: Exact, unit: float) -> Exact:
    """An integer kernel's sum wraps around beyond them."""

    def bound(arithmetic: Arithmetic) -> Array:
        error = 0.0 if sums.bound is None else sums.bound(arithmetic)
        return np.where(np.abs(sums.value) + error < unit * 2.0**31, error, np.inf)

    return replace(sums, bound=bound)
