"""Operators that give a shape, or make a tensor from a few numbers."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Operator, Subgraph, Tensor
from ...formats.onnx.terms import DTYPES, TYPE_CODES
from ...formats.storage import constant_value, numpy_dtype
from ..call import Call
from ..exact import Exact, Moved, check_size
from ..graph_builder import GraphBuilder
from ..inputs import sizes
from ..kernels import indexing, movement
from ..traits import Trait
from . import OPERATORS
from .generating import ANY_TYPE, FLOATS, WIDE, number, stated


@OPERATORS.define("Shape", traits=Trait.READS_SHAPE)
def _shape(call: Call) -> Moved:
    return Moved(np.array(call.stored(0).shape[call.option("start") : call.option("end", None)], np.int64))


@OPERATORS.define("Size", traits=Trait.READS_SHAPE)
def _size(call: Call) -> Moved:
    return Moved(np.array(call.stored(0).size, np.int64))


@OPERATORS.generator("Shape", "Size", schemes=("float32", "int32"))
def _generate_shape(graph: GraphBuilder, name: str) -> None:
    is_sliced = name == "Shape" and graph.opset >= 15
    options = stated(graph, start=(1, -1, -9), end=(-1, 2, 9)) if is_sliced else {}
    graph.op(name, [graph.take(range(3 * is_sliced, 5))], "int64", **options)


@OPERATORS.define("ConstantOfShape", inputs=sizes.filled_shape)
def _constant_of_shape(call: Call) -> Moved:
    value = call.option("value", None)
    filler = np.zeros((), np.float32) if value is None else constant_value(value).reshape(())
    return movement.broadcast_to(filler, call.integers(0))


@OPERATORS.objects_to("ConstantOfShape")
def _unreadable_value(subgraph: Subgraph, operator: Operator) -> str | None:
    value, dtype = operator.options.get("value"), subgraph.tensors[operator.outputs[0]].dtype
    if value is None:
        fits = dtype == "float32"
    else:
        fits = isinstance(value, Tensor) and not value.opaque and (value.dtype, value.size) == (dtype, 1)
    return None if fits else f"its value is not one {dtype}"


@OPERATORS.define("Range", inputs=sizes.range_limits)
def _range(call: Call) -> Exact:
    operands = [call.stored(position).reshape(()) for position in range(3)]
    if operands[0].itemsize == 2 and call.real(0).dtype.kind == "f":  # halves count in a wider type
        stash = DTYPES.get(call.option("stash_type", 1))
        if stash not in ("float32", "float64"):
            raise UnsupportedError(f"the reference interpreter lacks the stash_type {stash}")
        operands = [operand.astype(stash) for operand in operands]
    start, limit, delta = operands
    if delta == 0:
        raise UndefinedError("the step is 0")
    if limit <= start if delta > 0 else limit >= start:
        return Exact(np.zeros(0, call.real(0).dtype))
    return indexing.sequence(start, limit, delta)


@OPERATORS.generator("Shape+ConstantOfShape", schemes=ANY_TYPE)
def _generate_fill(graph: GraphBuilder, name: str) -> None:
    shape = graph.op("Shape", [graph.take()], "int64")
    graph.op("ConstantOfShape", [shape], value=number(graph, [graph.option("value", (0, 1, 7))]))


@OPERATORS.generator("Range+Add", schemes=(FLOATS[0], FLOATS[2], *WIDE))
def _generate_range(graph: GraphBuilder, name: str) -> None:
    value, start = graph.take(), graph.option("start", (0, 5, -3))
    step = graph.option("step", (1, 3, -2, *(0.25, -0.5) * (graph.scheme in FLOATS)))
    limit = start + step * value.shape[-1] - (step // 2 if abs(step) > 1 and graph.flag("short") else 0)
    graph.op("Add", [value, graph.op("Range", [number(graph, item) for item in (start, limit, step)])])


@OPERATORS.define("EyeLike", traits=Trait.READS_SHAPE)
def _eye(call: Call) -> Moved:
    shape = call.stored(0).shape
    if len(shape) != 2:
        raise UndefinedError(f"{list(shape)} is no matrix")
    check_size(shape)
    is_one = np.arange(shape[1]) - np.arange(shape[0])[:, None] == call.option("k")
    return Moved(is_one.astype(numpy_dtype(call.output().dtype)))


@OPERATORS.generator("EyeLike", schemes=(*FLOATS, *WIDE), least_opset=9)
def _generate_eye(graph: GraphBuilder, name: str) -> None:
    dtype = graph.option("dtype", ("", *FLOATS, *WIDE))
    options = stated(graph, k=(1, -2, 70)) | ({"dtype": TYPE_CODES[dtype]} if dtype else {})
    graph.op(name, [graph.take(2)], dtype, **options)
