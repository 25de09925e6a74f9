"""What a method does besides computing tensors: sizes, views, state and loops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...formats.graph import Operator
from ...formats.pte import builder as pte
from ...formats.pte.method_reader import primitive
from ...formats.pte.terms import COPY_INDEX, ET_VIEW, JUMP, In, Out, Tail
from ..graph_builder import GraphBuilder, Value
from . import OPERATORS
from .control import FUNCTIONS
from .generating import EVERY, retyped
from .movement import reshaped
from .promotion import Scalar

_PRIM = "executorch_prim"
# From a size and another number to the arguments of the kernels that do not take just those two.
_ARGUMENTS: dict[str, Callable[[Any, Any], list[Any]]] = {
    **dict.fromkeys(("neg", "sym_float", "sym_int"), lambda size, other: [size]),
    **dict.fromkeys(("ceil", "trunc", "round"), lambda size, other: [other + 1.5]),
    "sym_not": lambda size, other: [other > 0],
    "sym_ite": lambda size, other: [other > 0, size, 7],
}


def _handle(value: Value) -> pte.Value:
    return pte.Value(value.index, value.shape, value.tensor.dtype)


def _call(graph: GraphBuilder, kernel: str, arguments: list[Any], result: pte.Value) -> pte.Value:
    """For an instruction that cannot run apart from its program, and so has no sample."""
    graph.model.call(kernel, arguments, [result])
    graph.made.append((kernel.partition(".")[0], graph.scheme))
    return result


@OPERATORS.generator(
    *(f"aten::sym_size+{_PRIM}::{verb}+aten::full" for verb in FUNCTIONS), schemes=("float32", "int64")
)
def _generate_size_arithmetic(graph: GraphBuilder, name: str) -> None:
    x, kernel = graph.take(), name.split("+")[1]
    verb, axis = kernel.partition("::")[2], graph.axis(x.rank, negative=False)
    takes_floats = graph.scheme == "float32" and verb not in ("mod", "sym_max", "sym_min")
    other = graph.option("other", (1, x.shape[axis], -3) + (0.5,) * takes_floats)
    size = _call(graph, "aten::sym_size.int", [_handle(x), axis], graph.model.add(primitive(0, "")))
    given = _ARGUMENTS.get(verb, lambda size, other: [size, other])
    value = FUNCTIONS[verb](*given(x.shape[axis], other))
    overload = "int" if verb == "mod" else "Scalar"
    _fill_with(graph, _call(graph, f"{kernel}.{overload}", given(size, other), _blank(graph, value)), value)


@OPERATORS.generator(
    "aten::sym_numel+aten::full", "aten::_local_scalar_dense+aten::full", schemes=("float32", "int64")
)
def _generate_scalar_of_tensor(graph: GraphBuilder, name: str) -> None:
    kernel = name.partition("+")[0]
    x = graph.take() if "numel" in kernel else graph.operand((), constant=False)
    value = x.sample.size if "numel" in kernel else x.sample.item()
    _fill_with(graph, _call(graph, kernel, [_handle(x)], _blank(graph, value)), value)


def _blank(graph: GraphBuilder, value: Scalar) -> pte.Value:
    blank: pte.Value = graph.model.add(primitive(type(value)(), ""))
    return blank


def _fill_with(graph: GraphBuilder, scalar: pte.Value, value: Scalar) -> None:
    graph.emit("aten::full.out", [[2], scalar], [graph.scheme], [np.full(2, value, graph.scheme)])


@OPERATORS.generator(f"{ET_VIEW}+aten::clone", schemes=EVERY)
def _generate_view(graph: GraphBuilder, name: str) -> None:
    """An export never makes an output of a view."""
    x = graph.take()
    sizes = reshaped(graph, x)
    sample = x.sample.reshape(sizes)
    view = _call(
        graph, f"{ET_VIEW}.default", [_handle(x), sizes], graph.model.tensor(sample.shape, graph.scheme)
    )
    graph.emit("aten::clone.out", [view, None], [graph.scheme], [sample])


@OPERATORS.generator("aten::clone+aten::copy_", schemes=EVERY)
def _generate_state(graph: GraphBuilder, name: str) -> None:
    """Gives what the call before it was given."""
    x = graph.take()
    first = retyped(graph, graph.operand(x.shape, constant=True), is_variable=True)
    graph.emit("aten::clone.out", [first, None], [graph.scheme], [first.sample])
    _call(graph, "aten::copy_", [_handle(first), _handle(x), False], _handle(first))


@OPERATORS.generator(
    f"aten::select_copy+{COPY_INDEX}+{_PRIM}::add+{_PRIM}::eq+{_PRIM}::sub", schemes=("float32", "int64")
)
def _generate_loop(graph: GraphBuilder, name: str) -> None:
    """Copies each row in a turn of its own, as `map` is exported."""
    x, method = graph.take(range(2, 5)), graph.model
    rows = method.tensor(x.shape, graph.scheme, dynamic=True)
    turn, done = method.add(primitive(0, "")), method.add(primitive(False, ""))
    row = method.tensor(x.shape[1:], graph.scheme)
    _call(graph, "aten::select_copy.int_out", [_handle(x), 0, turn], row)
    options = {"overload": "tensor", "args": (Out(0), In(0), In(1)), "tail": Tail.NONE}
    method.append(Operator(COPY_INDEX, (row.index, turn.index), (rows.index,), options))
    graph.made.append((COPY_INDEX, graph.scheme))
    _call(graph, f"{_PRIM}::add.Scalar", [turn, 1], turn)
    _call(graph, f"{_PRIM}::eq.Scalar", [turn, x.shape[0]], done)
    method.append(Operator(JUMP, (done.index,), (), {"skip": -4}))
    _call(graph, f"{_PRIM}::sub.Scalar", [turn, x.shape[0]], turn)
    method.output(rows)
