"""Matrix products and convolutions."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder
from ..inputs import values
from ..kernels.convolution import convolution, transposed_convolution, transposed_filters
from ..kernels.integers import checked, is_integer
from ..kernels.products import Weights, matmul, scaled_matmul
from ..kernels.rearranged import rearranged
from ..kernels.windows import Window
from ..traits import matrix_product, weighted_sum
from . import OPERATORS
from .arguments import Operand, aten, per_axis
from .generating import FLOATS, NUMBERS, abridged, keep_layout, option_per_axis, planes, scalar


def _check_matrices(call: Call, left: Operand, right: Operand) -> None:
    rank = 3 if call.operator.name == "aten::bmm" else 2
    if not len(left.shape) == len(right.shape) == rank or left.shape[:-2] != right.shape[:-2]:
        raise UndefinedError(f"it cannot multiply {list(left.shape)} by {list(right.shape)}")


@aten("mm", "bmm", inputs=values.GROWS, sums=matrix_product())
def _mm(call: Call, left: Operand, right: Operand) -> Exact:
    _check_matrices(call, left, right)
    if is_integer(left.stored):
        return checked(np.matmul, left.stored, right.stored)
    return matmul(left.real, Weights(right.stored.swapaxes(-1, -2)))


@aten("addmm", inputs=values.GROWS, sums=matrix_product(1))
def _addmm(call: Call, bias: Operand, left: Operand, right: Operand, beta: float, alpha: float) -> Exact:
    """With a beta of 0 the bias is not read, so its NaNs do not spread."""
    _check_matrices(call, left, right)
    if is_integer(left.stored):
        operands = (bias.stored, left.stored, right.stored)
        with OPERANDS_MUST_FIT:
            return checked(lambda c, a, b: int(beta) * c + int(alpha) * (a @ b), *operands)
    return scaled_matmul(left.real, Weights(right.stored.T), alpha, bias.real if beta else None, beta)


@OPERATORS.generator("aten::mm", "aten::bmm", "aten::addmm", schemes=NUMBERS)
def _generate_product(graph: GraphBuilder, name: str) -> None:
    left = graph.take(3 if name == "aten::bmm" else 2)
    rows, columns = left.shape[-2], graph.size(most=33)
    operands = [left, graph.operand([*left.shape[:-2], left.shape[-1], columns])]
    if name != "aten::addmm":
        graph.op(f"{name}.out", operands)
        return
    bias = graph.operand(graph.option("bias", ((columns,), (rows, columns), (rows, 1), (1, columns), ())))
    factors = [scalar(graph) if graph.flag(factor) else 1 for factor in ("beta", "alpha")]
    graph.op(f"{name}.out", [bias, *operands, *factors])


@aten("convolution", inputs=values.GROWS, sums=weighted_sum(channel_axis=1))
def _convolution(
    call: Call,
    x: Operand,
    weights: Operand,
    bias: Operand | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Exact:
    count = len(weights.shape) - 2
    margins = per_axis(padding or [0], count)
    if len(x.shape) != count + 2 or min(margins) < 0:
        raise UndefinedError(f"{list(weights.shape)} cannot convolve {list(x.shape)} with padding {padding}")
    strides, dilations = per_axis(stride or [1], count), per_axis(dilation or [1], count)
    window = Window(weights.shape[2:], strides, dilations, tuple((width, width) for width in margins))
    filters = transposed_filters(weights.stored, groups) if transposed else weights.stored
    if x.shape[1] != filters.shape[1] * groups:
        raise UndefinedError(f"{groups} groups of {filters.shape[1]} do not make {x.shape[1]} channels")
    if transposed:
        axes = zip(
            x.shape[2:], strides, margins, window.spans, per_axis(output_padding or [0], count), strict=True
        )
        extents = [(size - 1) * step - 2 * width + span + more for size, step, width, span, more in axes]
    else:
        extents = window.positions(x.shape[2:])
    if min(extents) < 1:
        raise UndefinedError(f"the result would be {extents} in size")

    def convolve(data: Array, taps: Array, offset: Array | None = None) -> Exact:
        if transposed:
            return transposed_convolution(window, tuple(extents), data, Weights(taps), offset)
        return convolution(window, data, Weights(taps), offset)

    operands = [np.moveaxis(x.real, 1, -1), np.moveaxis(filters, 1, -1), *([bias.real] if bias else [])]
    if is_integer(x.stored):
        result = checked(lambda *arrays: convolve(*arrays).value, *operands)
    else:
        result = convolve(*operands)
    return rearranged(result, lambda values: np.moveaxis(values, -1, 1))


@OPERATORS.generator("aten::convolution", schemes=(*FLOATS, "int64"))
def _generate_convolution(graph: GraphBuilder, name: str) -> None:
    count, transposed = graph.option("axes", (2, 1, 2, 3)), graph.flag("transposed")
    groups, reads, writes = graph.option("groups", (1, 2, 3)), graph.size(most=5), graph.size(most=5)
    sizes, strides = (
        option_per_axis(graph, "size", (1, 2, 3), count),
        option_per_axis(graph, "stride", (1, 2, 3), count),
    )
    dilations = option_per_axis(graph, "dilation", (1, 2) if graph.scheme in FLOATS else (1,), count)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    padding = [graph.choices.below((span + 1) // 2 if transposed else 3) for span in spans]
    more = [graph.choices.below(stride if transposed else 1) for stride in strides]
    x = planes(graph, [graph.size(most=2), groups * reads], spans)
    weights = graph.operand([*((groups * reads, writes) if transposed else (groups * writes, reads)), *sizes])
    bias = graph.operand([groups * writes]) if graph.flag("bias") else None
    window = [abridged(graph, values) for values in (strides, padding, dilations)]
    keep_layout(graph, x, graph.op(f"{name}.out", [x, weights, bias, *window, transposed, more, groups]))
