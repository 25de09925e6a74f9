"""Matrix products and convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Operator
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact, check_size, noisy
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..inputs.use import Shape
from ..kernels.convolution import convolution, transposed_convolution, transposed_filters
from ..kernels.integers import checked, is_integer
from ..kernels.products import Weights, matmul, scaled_matmul
from ..kernels.rearranged import rearranged
from ..kernels.summation import Error, Terms, regularity_along_any_axis, root_of_squares, sum_error
from ..traits import Sums, Trait, matrix_product, weighted_sum
from . import OPERATORS
from .generating import FLOATS, WIDE, image, narrowed, stated, window
from .sliding import (
    auto_pad,
    channels_first,
    channels_last,
    check_fit,
    halved,
    per_axis,
    stated_window,
    window_over,
)


def multiply(left: Array, right: Array) -> Exact:
    """As NumPy does: a vector is one row on the left, and one column on the right."""
    if not left.ndim or not right.ndim:
        raise UndefinedError("it cannot multiply a scalar")
    columns = right[None] if right.ndim == 1 else right.swapaxes(-1, -2)
    added = tuple(axis for axis, operand in ((-2, left), (-1, right)) if operand.ndim == 1)
    if left.shape[-1] != columns.shape[-1]:
        raise UndefinedError(f"it cannot multiply {list(left.shape)} by {list(right.shape)}")
    if is_integer(left):
        with OPERANDS_MUST_FIT:
            check_size(
                (
                    *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]),
                    *left.shape[-2:-1],
                    columns.shape[-2],
                )
            )
        return checked(np.matmul, left, right)
    result = matmul(np.atleast_2d(left), Weights(columns))
    return rearranged(result, lambda values: values.squeeze(added))


@OPERATORS.define("MatMul", traits=Trait.ROWWISE, inputs=values.GROWS, sums=matrix_product())
def _matmul(call: Call) -> Exact:
    return multiply(call.real(0), call.stored(1))


def right_shape(graph: GraphBuilder, left: Value) -> Shape:
    """Of a matrix product's second operand."""
    depth, kind = left.shape[-1], graph.option("right", ("matrix", "vector", "batched", "more batches"))
    batch = narrowed(graph, left.shape[:-2]) if kind == "batched" else ()
    if kind == "more batches":
        batch = (2, *left.shape[:-2])
    return (depth,) if kind == "vector" else (*batch, depth, graph.size())


@OPERATORS.generator("MatMul", schemes=(*FLOATS, *WIDE))
def _generate_matmul(graph: GraphBuilder, name: str) -> None:
    left = graph.take()
    graph.op(name, [left, graph.operand(right_shape(graph, left))])


@OPERATORS.define("Gemm", inputs=values.GROWS, sums=matrix_product(transposed="transA"))
def _gemm(call: Call) -> Exact:
    left, is_batched = call.real(0), call.operator.version >= 29
    if call.option("transA") and left.ndim > 1:
        left = left.swapaxes(-1, -2)
    columns = call.stored(1) if call.option("transB") else call.stored(1).T
    if columns.ndim != 2 or not (left.ndim == 2 or is_batched) or left.shape[-1] != columns.shape[1]:
        raise UndefinedError(f"it cannot multiply {list(left.shape)} by {list(columns.T.shape)}")
    alpha, beta = call.option("alpha", 1.0), call.option("beta", 1.0)
    bias = call.optional(2) if beta else None
    if not is_integer(left):
        shape, rows = (*left.shape[:-1], len(columns)), math.prod(left.shape[:-1])
        check_size(shape)
        with OPERANDS_MUST_FIT:
            bias = None if bias is None else np.broadcast_to(bias, shape).reshape(rows, len(columns))
        result = scaled_matmul(left.reshape(rows, left.shape[-1]), Weights(columns), alpha, bias, beta)
        return rearranged(result, lambda values: values.reshape(shape))
    if alpha % 1 or beta % 1:
        raise UnsupportedError("ONNX does not say how it rounds integers that a fraction scales")
    offset = np.zeros((), left.dtype) if bias is None else bias
    with OPERANDS_MUST_FIT:
        return checked(lambda a, b, c: int(alpha) * (a @ b.T) + int(beta) * c, left, columns, offset)


def gemm(graph: GraphBuilder, left: Value) -> Value:
    options = stated(graph, transA=(1,), transB=(1,))
    if graph.scheme in FLOATS:
        options |= stated(graph, alpha=(0.5, -2.0), beta=(0.0, 2.0))
    (rows, depth), columns = left.shape[:: -1 if "transA" in options else 1], graph.size()
    operands = [left, graph.operand((columns, depth) if "transB" in options else (depth, columns))]
    if graph.flag("bias"):
        operands.append(graph.operand(narrowed(graph, (rows, columns))))
    return graph.op("Gemm", operands, **options)


@OPERATORS.generator("Gemm", schemes=(*FLOATS, *WIDE))
def _generate_gemm(graph: GraphBuilder, name: str) -> None:
    gemm(graph, graph.take(2))


_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bhij,bhkj->bhik", "bihj,bkhj->bhik", "...ij,...jk->...ik", "ij,jk"),
    *("ij->ji", "ij->i", "ii->i", "ii", "i,i", "i,j->ij", "ij,ij->j", "bi,ij,bj->b"),
)


def _einsum_terms(operator: Operator, operands: Sequence[Array | None], result: Array) -> int:
    terms = operator.options["equation"].replace(" ", "").partition("->")[0].split(",")
    extents: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        assert operand is not None
        head, _, tail = term.partition("...")
        extents |= dict(zip(head, operand.shape, strict=False)) | dict(
            zip(tail[::-1], operand.shape[::-1], strict=False)
        )
        extents["..."] = max(
            extents.get("...", 1), math.prod(operand.shape[len(head) : operand.ndim - len(tail)])
        )
    return math.prod(extents.values()) // max(result.size, 1)


@OPERATORS.define("Einsum", inputs=values.GROWS, sums=Sums(_einsum_terms))
def _einsum(call: Call) -> Exact:
    """Each factor after a term's first is rounded once, and so is each addition, in any order."""
    equation = call.option("equation").replace(" ", "")
    operands = [call.real(position) for position in range(len(call.inputs))]

    def contract(*arrays: Array) -> Array:
        with OPERANDS_MUST_FIT:
            return np.asarray(np.einsum(equation, *arrays, optimize=True))

    if is_integer(operands[0]):
        return checked(contract, *operands)

    def error(arithmetic: Arithmetic) -> Error:
        sizes = [np.abs(operand) for operand in operands]
        total, number = contract(*sizes), contract(*map(np.sign, sizes))
        size = root_of_squares(contract(*map(np.square, sizes)), total)
        regular = math.prod(map(regularity_along_any_axis, operands))
        found = sum_error(Terms(number, value, total, size, regular), arithmetic, len(operands) - 1)
        # A kernel contracts two operands at a time, so the others magnify what it flushes or overflows.
        reach = contract(*(np.where(size > 0, np.maximum(size, 1.0), 0.0) for size in sizes))
        flushed = 2 * arithmetic.tiny * (number + len(operands)) * reach if len(operands) > 2 else 0.0
        return Error(np.where(reach <= arithmetic.largest, found.largest + flushed, np.inf), found.noise)

    value = contract(*operands)
    return Exact(value, noisy(error), overflows=lambda _: ~np.isfinite(value))


@OPERATORS.generator("Einsum", schemes=(*FLOATS, *WIDE), least_opset=12)
def _generate_einsum(graph: GraphBuilder, name: str) -> None:
    equation = graph.option("equation", _EQUATIONS)
    extents = {label: graph.size(most=17 if label in "ijk" else 3) for label in "ijkbh."}
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    operands = [
        graph.operand([extents[label] for label in term], constant=None if at else False)
        for at, term in enumerate(terms)
    ]
    graph.op(name, operands, equation=equation)


def _check_channels(call: Call, x: Array, filters: Array, bias: Array | None) -> None:
    groups = call.option("group", 1)
    if x.ndim != filters.ndim or x.shape[1] != filters.shape[1] * groups:
        raise UndefinedError(f"{groups} groups of {list(filters.shape)} do not fit {list(x.shape)}")
    if bias is not None and bias.shape != filters.shape[:1]:
        raise UndefinedError(f"a bias of {list(bias.shape)} does not fit {len(filters)} channels")


def convolve(call: Call, x: Array, filters: Array, bias: Array | None) -> Exact:
    _check_channels(call, x, filters, bias)
    window = window_over(call, x.shape[2:], filters.shape[2:])
    check_fit(window, x.shape[2:])
    return channels_first(convolution(window, channels_last(x), Weights(channels_last(filters)), bias))


@OPERATORS.define("Conv", inputs=values.GROWS, sums=weighted_sum(channel_axis=1))
def _conv(call: Call) -> Exact:
    return convolve(call, call.real(0), call.stored(1), call.optional(2))


def filters_for(graph: GraphBuilder, value: Value) -> tuple[Shape, dict[str, Any]]:
    """A convolution's filter shape and attributes."""
    channels, options = value.shape[1], window(graph, value)
    some = next((count for count in (2, 3, 5) if channels % count == 0), 1)
    groups = graph.option("groups", (1, channels, some))
    each = graph.size(1, 33) if groups == 1 else graph.choices.pick((1, 2, 8))
    return (groups * each, channels // groups, *options["kernel_shape"]), options | {"group": groups}


def generated_convolve(graph: GraphBuilder, value: Value, constant: bool | None = None) -> Value:
    shape, options = filters_for(graph, value)
    shapes = [shape, shape[:1]][: 1 + graph.flag("bias")]
    return graph.op("Conv", [value, *(graph.operand(item, constant=constant) for item in shapes)], **options)


@OPERATORS.generator("Conv", schemes=FLOATS)
def _generate_conv(graph: GraphBuilder, name: str) -> None:
    generated_convolve(graph, image(graph))


@OPERATORS.define("ConvTranspose", sums=weighted_sum(channel_axis=1))
def _conv_transpose(call: Call) -> Exact:
    x, bias = call.real(0), call.optional(2)
    filters = transposed_filters(call.stored(1), call.option("group", 1))
    _check_channels(call, x, filters, bias)
    window, count = stated_window(call, filters.shape[2:]), x.ndim - 2
    axes = zip(
        x.shape[2:], window.strides, window.spans, per_axis(call, "output_padding", count, 0), strict=True
    )
    full = [(extent - 1) * stride + span + more for extent, stride, span, more in axes]
    wanted = call.option("output_shape", ())[-count:]
    if not wanted and auto_pad(call).startswith("SAME"):
        wanted = [extent * stride for extent, stride in zip(x.shape[2:], window.strides, strict=True)]
        if any(size > most for size, most in zip(wanted, full, strict=True)):
            raise UnsupportedError(
                "runtimes disagree on the size that auto_pad gives where it would need negative padding"
            )
    if wanted:  # what is wanted beyond the full result lies at its end
        totals = (max(most - size, 0) for most, size in zip(full, wanted, strict=True))
        window = replace(window, padding=tuple(halved(call, total) for total in totals))
    extents = tuple(wanted or (most - sum(pads) for most, pads in zip(full, window.padding, strict=True)))
    if min(extents) < 1:
        raise UndefinedError(f"the result would be {list(extents)} in size")
    weights = Weights(channels_last(filters))
    return channels_first(transposed_convolution(window, extents, channels_last(x), weights, bias))


@OPERATORS.generator("ConvTranspose", schemes=FLOATS)
def _generate_conv_transpose(graph: GraphBuilder, name: str) -> None:
    value = image(graph)
    (count, _, *size), options = filters_for(graph, value)
    strides = options.get("strides", [1] * len(size))
    if "auto_pad" in options:  # runtimes disagree on what a stride beyond the window means here
        options["strides"] = list(map(min, strides, size))
    elif graph.flag("output padding"):
        options["output_padding"] = [graph.choices.below(stride) for stride in strides]
    shapes = [(value.shape[1], count // options["group"], *size), (count,)][: 1 + graph.flag("bias")]
    graph.op(name, [value, *map(graph.operand, shapes)], **options)
