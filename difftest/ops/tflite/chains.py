"""Chains of element-wise operators and data movement that runtimes fuse or simplify."""

from __future__ import annotations

import numpy as np

from ..graph_builder import GraphBuilder, Value, like
from ..schemes import dtype_of, spanning, stored
from . import OPERATORS
from .movement import reshaped, transposed
from .reductions import reduced
from .unary import squashed

_SCHEMES = ("float32", "qint8")


def _number(graph: GraphBuilder, *choices: float) -> Value:
    """A constant scalar, of the values that rewrites look for."""
    number, dtype = graph.choices.pick(choices), dtype_of(graph.scheme)
    quantization = None if dtype == graph.scheme else spanning(dtype, number, number)
    return graph.given(stored(np.array(number), dtype, quantization), quantization, constant=True)


@OPERATORS.generator("ADD+RELU", "MUL+RELU6", "SUB+RELU_N1_TO_1", "ADD+RELU_0_TO_1", schemes=_SCHEMES)
def _generate_then_activation(graph: GraphBuilder, name: str) -> None:
    first, second = name.split("+")
    value = graph.take()
    result = graph.op(first, [value, graph.partner(value)])
    graph.op(second, [result], like(result) if graph.flag("same scale") else "")


@OPERATORS.generator("MUL+ADD", "ADD+MUL", "SUB+MUL", "MUL+MUL", "ADD+SUB", schemes=(*_SCHEMES, "int32"))
@OPERATORS.generator("MAXIMUM+MINIMUM", "MINIMUM+MAXIMUM", "MUL+DIV", "POW+MUL", schemes=("float32",))
def _generate_with_constants(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    for operator in name.split("+"):
        constant = _number(graph, 2, 1, -1, 6, 0.5, 0) if operator != "DIV" else _number(graph, 2, 1, -1)
        order = 1 if operator in ("DIV", "POW") else graph.option("order", (1, -1))
        value = graph.op(operator, [value, constant][::order])


@OPERATORS.generator("LOGISTIC+MUL", "TANH+MUL", schemes=_SCHEMES)
def _generate_gated(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op("MUL", [value, squashed(graph, name.partition("+")[0], value)])


@OPERATORS.generator("MUL+MAXIMUM", schemes=("float32",))
def _generate_leaky(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    graph.op("MAXIMUM", [value, graph.op("MUL", [value, _number(graph, 0.5, 0.1, 2, -1)])])


@OPERATORS.generator("SQUARE+SUM", "SQUARE+MEAN", "ABS+REDUCE_MAX", "NEG+REDUCE_MIN", schemes=("float32",))
def _generate_then_reduction(graph: GraphBuilder, name: str) -> None:
    first, second = name.split("+")
    reduced(graph, second, graph.op(first, [graph.take()]))


@OPERATORS.generator(
    "NEG+EXP", "NEG+NEG", "ABS+SQRT", "EXP+LOG", "SQUARE+SQRT", "RELU6+RELU_N1_TO_1", schemes=("float32",)
)
def _generate_two_functions(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    for operator in name.split("+"):
        value = graph.op(operator, [value])


@OPERATORS.generator(
    "TRANSPOSE+TRANSPOSE", "RESHAPE+RESHAPE", "TRANSPOSE+RESHAPE", "RESHAPE+TRANSPOSE", schemes=_SCHEMES
)
@OPERATORS.generator("TRANSPOSE+MEAN", "RESHAPE+SUM", schemes=_SCHEMES)
def _generate_rearranged(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(2, 5))
    for operator in name.split("+"):
        move = {"TRANSPOSE": transposed, "RESHAPE": reshaped}.get(operator)
        value = move(graph, value) if move else reduced(graph, operator, value)


@OPERATORS.generator("QUANTIZE+DEQUANTIZE", schemes=("float32",))
def _generate_fake_quantization(graph: GraphBuilder, name: str) -> None:
    steps = graph.op("QUANTIZE", [graph.take()], graph.option("to", ("qint8", "quint8", "qint16")))
    graph.op("DEQUANTIZE", [steps], "float32")


@OPERATORS.generator("CAST+CAST", schemes=("float32", "int32"))
def _generate_there_and_back(graph: GraphBuilder, name: str) -> None:
    between = graph.option("between", ("bool", "float16", "int32", "float32", "int8"))
    value = graph.op("CAST", [graph.take()], between, in_data_type=graph.scheme, out_data_type=between)
    graph.op("CAST", [value], in_data_type=between, out_data_type=graph.scheme)


@OPERATORS.generator("GREATER+SELECT_V2", schemes=("float32", "int32"))
def _generate_thresholded(graph: GraphBuilder, name: str) -> None:
    value = graph.take()
    other = graph.partner(value)
    graph.op("SELECT_V2", [graph.op("GREATER", [value, other], "bool"), value, other])
