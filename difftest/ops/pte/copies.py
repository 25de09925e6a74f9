"""Casts, copies, selections and fills. A dim order only says how an output is laid out."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.storage import is_float
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, Output, check_size
from ..graph_builder import GraphBuilder
from ..inputs import flows, values
from ..kernels.conversion import cast
from ..traits import Trait
from . import OPERATORS
from .arguments import Operand, aten
from .generating import (
    CHANNELS_LAST,
    EVERY,
    FLOATS,
    NUMBERS,
    RANKS,
    RANKS_MOVEMENT,
    channels_last,
    image,
    named,
    other_type,
    promoted,
    scalar,
)
from .promotion import Argument, Scalar, common_type, converted


def _spread(call: Call, value: Argument, shape: tuple[int, ...]) -> Output:
    """In the output's type, and broadcast."""
    dtype = call.output().dtype
    check_size(shape)
    if isinstance(value, Operand) and value.dtype == dtype:
        with OPERANDS_MUST_FIT:
            return Moved(np.broadcast_to(value.stored, shape))
    result = cast(value.real if isinstance(value, Operand) else np.array(value), dtype)
    return replace(result, value=np.broadcast_to(result.value, shape))


@aten("alias_copy", "clone", "detach_copy", "lift_fresh_copy", "_to_copy", traits=Trait.POINTWISE)
@aten("dim_order_ops::_clone_dim_order", "dim_order_ops::_to_dim_order_copy", traits=Trait.POINTWISE)
def _convert(call: Call, x: Operand, *_layout: object) -> Output:
    return _spread(call, x, x.shape)


OPERATORS.declare(
    "dim_order_ops::_clone_dim_order",
    "aten::alias_copy",
    "aten::clone",
    "aten::detach_copy",
    "aten::lift_fresh_copy",
    inputs=flows.IN_ORDER,
)
OPERATORS.declare("dim_order_ops::_to_dim_order_copy", "aten::_to_copy", inputs=values.CONVERSION)


@OPERATORS.generator(*named("alias_copy clone detach_copy lift_fresh_copy"), schemes=EVERY)
def _generate_copy(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [graph.take(RANKS_MOVEMENT), *[None] * (name == "aten::clone")])


@OPERATORS.generator("aten::_to_copy", schemes=EVERY)
def _generate_cast(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [graph.take(RANKS_MOVEMENT, low=0.0), False, None], graph.option("to", EVERY))


@OPERATORS.generator("dim_order_ops::_clone_dim_order", "dim_order_ops::_to_dim_order_copy", schemes=EVERY)
def _generate_relayout(graph: GraphBuilder, name: str) -> None:
    x = image(graph, RANKS_MOVEMENT)
    is_last = x.rank == 4 and min(x.shape) > 1 and graph.flag("to channels last")
    order = list(CHANNELS_LAST if is_last else range(x.rank))
    result = graph.op(f"{name}.out", [x, False, order], "" if "clone" in name else graph.option("to", EVERY))
    if is_last:
        channels_last(graph, result)


@aten("copy", "full_like", traits=Trait.POINTWISE)
@aten("copy_", overloads=("", "default"), traits=Trait.POINTWISE)
@aten("fill", overloads=("Scalar_out", "Tensor_out"), traits=Trait.POINTWISE)
def _overwrite(call: Call, target: Operand, source: Argument, _layout: object = None) -> Output:
    return _spread(call, source, target.shape)


OPERATORS.declare("aten::copy_", "aten::copy", inputs=flows.moves(1))
OPERATORS.declare("aten::full_like", traits=Trait.READS_SHAPE)


@OPERATORS.generator("aten::copy", "aten::fill", schemes=EVERY)
def _generate_overwrite(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS)
    if name == "aten::copy":
        graph.op(f"{name}.out", [x, graph.operand(x.shape[graph.choices.below(x.rank + 1) :]), False])
    elif graph.flag("tensor"):
        graph.op(f"{name}.Tensor_out", [x, graph.operand(())])
    else:
        graph.op(f"{name}.Scalar_out", [x, scalar(graph)])


@aten("full")
def _full(call: Call, shape: list[int], value: Scalar) -> Output:
    return _spread(call, value, tuple(shape))


@aten("zeros")
def _zeros(call: Call, shape: list[int]) -> Output:
    return _full(call, shape, 0)


@aten("ones")
def _ones(call: Call, shape: list[int]) -> Output:
    return _full(call, shape, 1)


@OPERATORS.generator("aten::zeros", "aten::ones", schemes=EVERY)
def _generate_uniform(graph: GraphBuilder, name: str) -> None:
    graph.op(f"{name}.out", [list(graph.shape(RANKS))])


@aten("scalar_tensor", inputs=values.CONVERSION)
def _scalar_tensor(call: Call, value: Scalar) -> Output:
    return _full(call, [], value)


@OPERATORS.generator(*named("full full_like scalar_tensor"), schemes=EVERY)
def _generate_fill(graph: GraphBuilder, name: str) -> None:
    if name == "aten::full_like":
        dtype = other_type(graph)
        graph.op(f"{name}.out", [graph.take(RANKS_MOVEMENT), scalar(graph, dtype), None], dtype)
    else:
        sizes = [list(graph.shape(RANKS_MOVEMENT))] if name == "aten::full" else []
        graph.op(f"{name}.out", [*sizes, scalar(graph)])


@aten("where", overloads=("self_out",), traits=Trait.POINTWISE, inputs=flows.moves(1, 2))
def _where(call: Call, condition: Operand, chosen: Operand, other: Operand) -> Moved:
    dtype = common_type(chosen, other)
    with OPERANDS_MUST_FIT:
        return Moved(np.where(condition.stored, converted(chosen, dtype), converted(other, dtype)))


OPERATORS.declare("aten::where", traits=Trait.SELECTS)
OPERATORS.declare("aten::masked_fill", traits=Trait.MASKS)


@OPERATORS.generator("aten::where", schemes=EVERY)
def _generate_where(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS)
    y = graph.operand(x.shape[graph.choices.below(x.rank + 1) :], other_type(graph))
    graph.op(f"{name}.self_out", [graph.partner(x, "bool"), x, y], promoted(x, y))


@aten("masked_fill", overloads=("Scalar_out", "Tensor_out"), traits=Trait.POINTWISE, inputs=flows.MOVES)
def _masked_fill(call: Call, x: Operand, mask: Operand, value: Argument) -> Moved:
    filler = _spread(call, value, ())
    with OPERANDS_MUST_FIT:
        return Moved(
            np.where(mask.stored, converted(value, x.dtype), x.stored), mask.stored & filler.undefined
        )


@OPERATORS.generator("aten::masked_fill", schemes=EVERY)
def _generate_masked_fill(graph: GraphBuilder, name: str) -> None:
    x = graph.take(RANKS)
    graph.op(f"{name}.Scalar_out", [x, graph.partner(x, "bool"), scalar(graph)])


@aten("arange")
def _arange_to(call: Call, end: Scalar) -> Exact:
    return _arange(call, 0, end)


@OPERATORS.generator("aten::arange", schemes=NUMBERS)
def _generate_arange(graph: GraphBuilder, name: str) -> None:
    if not graph.flag("start"):
        graph.op(f"{name}.out", [graph.size()])
        return
    step = graph.option("step", (1, 2, -1, -3) + (0.5, 0.1, -0.3) * (graph.scheme in FLOATS))
    length = graph.size(most=33)
    start = graph.choices.pick((0, 3, 50)) + (length if step < 0 else 0)
    graph.op(f"{name}.start_out", [start, start + (length if step > 0 else -length), step])


@aten("arange", overloads=("start_out",))
def _arange(call: Call, start: Scalar, end: Scalar, step: Scalar = 1) -> Exact:
    """Each element is start + i * step, with both rounded first: errors do not add up along it."""
    if step == 0 or not math.isfinite((end - start) / step) or (end - start) * step < 0:
        raise UndefinedError(f"steps of {step} do not lead from {start} to {end}")
    count = math.ceil((end - start) / step)
    check_size([count])
    positions = np.arange(count, dtype=np.int64)
    if not is_float(call.output().dtype):
        # Runtimes differ on whether fractions are dropped before or after the sum.
        return Exact(int(start) + positions * int(step), undefined=bool(start % 1 or step % 1))
    offsets = positions * float(step)
    return Exact(start + offsets, lambda arithmetic: 2 * arithmetic.unit * (abs(start) + np.abs(offsets)))


OPERATORS.declare("aten::_to_copy", "dim_order_ops::_to_dim_order_copy", traits=Trait.CASTS)
