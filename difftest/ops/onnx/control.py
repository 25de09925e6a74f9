"""If, Loop and Scan. The outer tensors that their graphs use are their last operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array, Tensor
from ...formats.onnx.terms import CAPTURES, SUBGRAPH
from ...formats.storage import numpy_dtype
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Moved
from ..inputs import flows, sizes
from ..inputs.use import ENDS_LOOP, Need, Needs, Use, ValidInputs
from ..traits import Trait
from . import OPERATORS
from .containers import as_declared

_BATCHED_SCAN = 8  # the opset whose Scan has a batch axis


def _operands(call: Call, start: int) -> list[Array]:
    return [call.stored(position) for position in range(start, len(call.inputs))]


@OPERATORS.define("If", traits=Trait.STRUCTURAL, inputs=flows.calling(1))
def _if(call: Call) -> list[Moved]:
    branch = call.option(("then_branch" if call.stored(0).item() else "else_branch") + SUBGRAPH)
    return [Moved(value) for value in call.machine.invoke(branch, _operands(call, 1))]


def _ends_loop(use: Use) -> Needs:
    """With a trip count, the loop ends whatever the other operands are."""
    return [(at, ENDS_LOOP) for at in ([0] if use.has(0) else flows.every_operand(use))]


@OPERATORS.define(
    "Loop",
    traits=Trait.STRUCTURAL,
    inputs=flows.calling(gives_outputs=False) | ValidInputs((_ends_loop,)),
)
def _loop(call: Call) -> list[Moved]:
    number = call.option("body" + SUBGRAPH)
    body = call.machine.graph.subgraphs[number]
    operands = _operands(call, 2)
    count = len(operands) - call.option(CAPTURES)
    carried, captured = operands[:count], operands[count:]
    trips = call.stored(0).item() if call.has(0) else np.inf
    going = call.stored(1).item() if call.has(1) else True
    scanned: list[list[Array]] = []
    while going and len(scanned) < trips:
        call.machine.count_iteration()
        header = map(_shaped_as, (np.array(len(scanned), np.int64), np.array(True)), body.input_tensors)
        condition, *results = call.machine.invoke(number, [*header, *carried, *captured])
        going, carried = condition.item(), results[:count]
        scanned.append(results[count:])
    if not call.has(1) and len(scanned) < trips:
        raise UndefinedError(
            "the body ends a loop that has no condition, which runtimes obey and ONNX ignores"
        )
    stacks = [
        _stacked([row[place] for row in scanned], tensor)
        for place, tensor in enumerate(body.output_tensors[1 + count :])
    ]
    # A body may be given an optional, and give back what it holds, or the other way round.
    results = [*carried, *stacks]
    for position, place in enumerate(call.operator.output_places or range(len(call.operator.outputs))):
        if place < count:
            results[place] = as_declared(results[place], call.output(position))
    return [Moved(value) for value in results]


def _shaped_as(scalar: Array, tensor: Tensor) -> Array:
    return scalar.reshape([1] * len(tensor.shape))


def _stacked(values: Sequence[Array], element: Tensor) -> Array:
    if values:
        with OPERANDS_MUST_FIT:
            return np.stack(values)
    if not element.is_ranked or element.shape_signature:
        raise UndefinedError(f'the loop never ran, so the shape of "{element.name}" is unknown')
    return np.zeros((0, *element.shape), numpy_dtype(element.dtype))


def _each(call: Call, name: str, count: int) -> Sequence[int]:
    values: Sequence[int] = call.option(name, ()) or (0,) * count
    if len(values) != count:
        raise UndefinedError(f"{name} has {len(values)} values, not {count}")
    return values


def _scan_flow(use: Use) -> Needs:
    """Opset 8 has the lengths in front of what the body takes."""
    if use.operator.version > _BATCHED_SCAN:
        return flows.calling(gives_outputs=False).flow(use)
    longest = use.shape(len(use.operator.inputs) - use.operator.options[CAPTURES] - 1)[1]
    # Only the full length leaves no padding, which is undefined.
    return [*flows.calling(1, gives_outputs=False).flow(use), (0, Need(sizes.between(longest, longest)))]


@OPERATORS.define("Scan", traits=Trait.STRUCTURAL, inputs=ValidInputs(flow=_scan_flow))
def _scan(call: Call) -> list[Moved]:
    is_batched, count = call.operator.version <= _BATCHED_SCAN, call.option("num_scan_inputs")
    operands = _operands(call, int(is_batched))
    end = len(operands) - call.option(CAPTURES)
    if not 0 < count <= end:
        raise UndefinedError(f"it cannot scan {count} of {end} operands")
    states, scanned, captured = operands[: end - count], operands[end - count : end], operands[end:]
    if is_batched:
        return _scan_batches(call, states, scanned, captured)
    with OPERANDS_MUST_FIT:
        scanned = [
            np.moveaxis(x, axis, 0)
            for x, axis in zip(scanned, _each(call, "scan_input_axes", count), strict=True)
        ]
    states, stacks = _scan_rows(call, states, _directed(call, "scan_input_directions", scanned), captured)
    stacks, axes = (
        _directed(call, "scan_output_directions", stacks),
        _each(call, "scan_output_axes", len(stacks)),
    )
    with OPERANDS_MUST_FIT:
        stacks = [np.moveaxis(stack, 0, axis) for stack, axis in zip(stacks, axes, strict=True)]
    return [Moved(value) for value in (*states, *stacks)]


def _directed(call: Call, name: str, stacks: Sequence[Array]) -> list[Array]:
    directions = _each(call, name, len(stacks))
    return [
        stack[::-1] if is_reversed else stack for stack, is_reversed in zip(stacks, directions, strict=True)
    ]


def _scan_rows(
    call: Call, states: list[Array], scanned: Sequence[Array], captured: Sequence[Array]
) -> tuple[list[Array], list[Array]]:
    """Scans along the first axis. Returns the last states, and the stacks of the body's other results."""
    number, count = call.option("body" + SUBGRAPH), len(states)
    if len(set(map(len, scanned))) > 1:
        raise UndefinedError("its scanned operands differ in length")
    rows: list[list[Array]] = []
    for turn in range(len(scanned[0])):
        results = call.machine.invoke(number, [*states, *(x[turn, ...] for x in scanned), *captured])
        if [value.shape for value in results[:count]] != [value.shape for value in states]:
            raise UndefinedError("its body changes the shape of a state")
        states = results[:count]
        rows.append(results[count:])
    elements = call.machine.graph.subgraphs[number].output_tensors[count:]
    return states, [_stacked([row[place] for row in rows], tensor) for place, tensor in enumerate(elements)]


def _scan_batches(
    call: Call, states: Sequence[Array], scanned: Sequence[Array], captured: Sequence[Array]
) -> list[Moved]:
    """Each entry of the batch is scanned by itself, up to its own length."""
    extents = scanned[0].shape[:2]
    if (
        len(extents) < 2
        or any(x.shape[:2] != extents for x in scanned)
        or any(x.shape[:1] != extents[:1] for x in states)
    ):
        raise UndefinedError("its operands do not share a batch and a length")
    batch, longest = extents
    lengths = call.integers(0) if call.has(0) else [longest] * batch
    if not batch or len(lengths) != batch or not all(0 < length <= longest for length in lengths):
        raise UndefinedError(f"its lengths do not fit {batch} sequences of {longest}")
    entries = []
    for entry, length in enumerate(lengths):
        rows = _directed(call, "directions", [x[entry, :length] for x in scanned])
        last, stacks = _scan_rows(call, [x[entry, ...] for x in states], rows, captured)
        if stacks and length < longest:
            raise UndefinedError("ONNX does not say what pads the results of a shorter sequence")
        entries.append([*last, *stacks])
    with OPERANDS_MUST_FIT:
        return [Moved(np.stack(parts)) for parts in zip(*entries, strict=True)]


OPERATORS.declare("If", "Loop", "Scan", not_generated="the builder of ONNX models makes no subgraphs")
