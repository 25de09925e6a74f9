"""If and Loop. The outer tensors that their graphs use are their last operands."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array, Tensor
from ...formats.onnx.terms import CAPTURES, SUBGRAPH
from ...formats.storage import numpy_dtype
from ..call import Call
from ..exact import Moved
from ..inputs import flows
from ..inputs.use import ENDS_LOOP, Needs, Use, ValidInputs
from ..traits import Trait
from . import OPERATORS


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
    return [Moved(value) for value in (*carried, *stacks)]


def _shaped_as(scalar: Array, tensor: Tensor) -> Array:
    return scalar.reshape([1] * len(tensor.shape))


def _stacked(values: Sequence[Array], element: Tensor) -> Array:
    if values:
        return np.stack(values)
    if not element.is_ranked or element.shape_signature:
        raise UndefinedError(f'the loop never ran, so the shape of "{element.name}" is unknown')
    return np.zeros((0, *element.shape), numpy_dtype(element.dtype))


OPERATORS.declare("If", "Loop", not_generated="the builder of ONNX models makes no subgraphs")
