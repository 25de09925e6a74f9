"""ONNX Runtime's own quantised operators: weights in blocks, products that give floats, and QLinear."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Operator
from ..arithmetic import BF16, FP16, Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..kernels.conversion import computed_in, dequantize
from ..kernels.indexing import check_indices
from ..kernels.packed import BlockWeights, block_matmul, unpacked
from ..kernels.products import Weights, sum_of_products
from ..kernels.rearranged import rearranged
from ..traits import Sums, matrix_product, scale_at
from . import OPERATORS
from .fused import WINDOW, standard
from .generating import BYTES, image, narrowed, stated, window
from .linear import filters_for, multiply
from .quantized import (
    SCALE,
    Grid,
    along,
    floats_of,
    generated_grid,
    generated_levels,
    generated_weights,
    grid_over,
    per_column,
    requantized,
)
from .schemas import takes

_HALVES = ("float32", "float16")
_INT8_LEVEL = 4  # of `accuracy_level`


def _bits(call: Call) -> int:
    bits: int = call.option("bits", 4)
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"the reference interpreter lacks weights of {bits} bits")
    return bits


def _depth(operator: Operator, operands: Sequence[Array | None], result: Array) -> int:
    return int(operator.options.get("K", 0))


def _regrouped(x: Array, stored: Array, groups: Array, bits: int) -> tuple[Array, Array]:
    """Reorders the terms so that those which `groups` gives one scale lie in one block."""
    depth, length = x.shape[-1], stored.shape[2] * 8 // bits
    groups = groups.reshape(-1)[:depth]
    order = np.argsort(groups, kind="stable")
    if not np.array_equal(groups[order], np.arange(depth) // length):
        raise UnsupportedError("the reference interpreter lacks groups of other sizes than its blocks")
    levels = unpacked(stored.reshape(len(stored), -1), bits, 0, np.uint8)
    levels[:, :depth] = levels[:, order]
    fields = levels.reshape(*stored.shape, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return x[..., order], np.bitwise_or.reduce(fields, axis=-1)


@OPERATORS.define(
    "com.microsoft.MatMulNBits",
    objection=takes("K N bits block_size accuracy_level", range(6), weight_prepacked=0),
    sums=Sums(_depth),
)
def _matmul_n_bits(call: Call) -> Exact:
    x, bits = call.real(0), _bits(call)
    depth, channels, length = (call.option(name) for name in ("K", "N", "block_size"))
    if min(depth, channels) < 1 or length < 16 or x.shape[-1:] != (depth,):
        raise UndefinedError(f"K, N and block_size do not fit {list(x.shape)}")
    blocks, zero = -(-depth // length), None
    with OPERANDS_MUST_FIT:
        stored = call.stored(1).reshape(channels, blocks, length * bits // 8)
        scale = call.stored(2).reshape(channels, blocks, 1)
        if call.has(3):
            given = call.stored(3).reshape(channels, -1)
            given = unpacked(given, bits, 0, np.uint8) if given.dtype == np.uint8 else given
            zero = given[:, :blocks].reshape(scale.shape)
    if call.has(4):
        x, stored = _regrouped(x, stored, call.stored(4), bits)
    level = call.option("accuracy_level")
    weights = BlockWeights(stored, scale, zero, bits, depth)
    result = block_matmul(x.reshape(-1, depth), weights, call.optional(5), level == _INT8_LEVEL)
    if coarse := {2: FP16, 3: BF16}.get(level):
        result = computed_in(result, coarse)
    return rearranged(result, lambda part: part.reshape(*x.shape[:-1], channels))


def _bytes(graph: GraphBuilder, *shape: int) -> Array:
    return np.floor(graph.random(shape, 0, 256)).astype(np.uint8)


@OPERATORS.generator("com.microsoft.MatMulNBits", schemes=_HALVES)
def _generate_matmul_n_bits(graph: GraphBuilder, name: str) -> None:
    value, channels = graph.take(range(2, 4)), graph.size()
    bits, length = graph.option("bits", (4, 8, 2)), graph.option("block", (32, 16, 128))
    blocks = -(-value.shape[-1] // length)
    scales = (graph.random((channels, blocks), -2, 2) / 2**bits).astype(graph.scheme)
    operands = [value, _bytes(graph, channels, blocks, length * bits // 8), scales, None, None, None]
    if graph.flag("zero points"):
        operands[3] = _bytes(graph, channels, -(-blocks * bits // 8))
    if graph.flag("bias"):
        operands[5] = graph.operand([channels], constant=True)
    options = stated(graph, accuracy_level=(_INT8_LEVEL, 1))
    graph.op(name, operands, K=value.shape[-1], N=channels, bits=bits, block_size=length, **options)


@sizes.rule(1, indices=True)
def _valid_rows(use: Use) -> dict[int, Domain]:
    return {1: sizes.index_into(use.shape(0), use.operator.options.get("gather_axis", 0))}


@OPERATORS.define(
    "com.microsoft.GatherBlockQuantized",
    objection=takes("bits block_size gather_axis quantize_axis", range(4)),
    inputs=_valid_rows,
)
def _gather_block_quantized(call: Call) -> Exact:
    """Only the slices that are asked for are unpacked."""
    table, length = call.stored(0), call.option("block_size", 128)
    axis, blocked = call.option("gather_axis"), call.option("quantize_axis", 1)
    with OPERANDS_MUST_FIT:
        axis, blocked = (normalize_axis_index(item, table.ndim) for item in (axis, blocked))
    is_packed = call.tensor(0).dtype == "uint8"
    if length < 1 or (is_packed and (axis or not 0 < blocked == table.ndim - 1)):
        raise UnsupportedError("the reference interpreter lacks such blocks")
    rows = call.stored(1)
    rows = np.where(rows < 0, rows + table.shape[axis], rows)
    check_indices(rows, table.shape[axis])

    def taken(position: int, indices: Array) -> Array:
        with OPERANDS_MUST_FIT:
            chosen = np.asarray(call.stored(position).take(indices, axis))
        return (
            unpacked(chosen, _bits(call)) if chosen.dtype == np.uint8 and is_packed else chosen.astype(float)
        )

    stored = taken(0, rows)

    def of_each_element(position: int) -> Array:
        if axis == blocked:
            return taken(position, rows // length)
        place = blocked if blocked < axis else blocked + rows.ndim - 1
        with OPERANDS_MUST_FIT:
            return np.asarray(taken(position, rows).take(np.arange(stored.shape[place]) // length, place))

    scale = of_each_element(2)
    zero = of_each_element(3) if call.has(3) else np.asarray(2.0 ** (_bits(call) - 1) * is_packed)
    with OPERANDS_MUST_FIT:
        return dequantize((stored - zero) * scale, scale, zero, "")


@OPERATORS.generator("com.microsoft.GatherBlockQuantized", schemes=_HALVES)
def _generate_gather_block_quantized(graph: GraphBuilder, name: str) -> None:
    rows, blocks, length, bits = (
        graph.size(),
        graph.size(1, 4),
        graph.option("block", (16, 32)),
        graph.option("bits", (4, 8)),
    )
    ids = graph.given(
        np.floor(graph.random(graph.shape(range(1, 3))[:2], 0, rows)).astype(np.int64)[:4], constant=False
    )
    scales = (graph.random((rows, blocks)) / 2**bits).astype(graph.scheme)
    operands = [_bytes(graph, rows, blocks * length * bits // 8), ids, scales]
    operands += [_bytes(graph, rows, -(-blocks * bits // 8))] * graph.flag("zero points")
    graph.op(name, operands, bits=bits, block_size=length)


@OPERATORS.define("com.microsoft.DynamicQuantizeMatMul", objection=takes("", range(5)), sums=matrix_product())
def _dynamic_matmul(call: Call) -> Exact:
    x = call.real(0)
    with OPERANDS_MUST_FIT:
        weights = (floats_of(call, 1) - per_column(call, 3)) * per_column(call, 2)
    if not x.ndim or weights.ndim < 2:
        raise UnsupportedError("the reference interpreter lacks its form for a vector of weights")
    multiply(np.atleast_2d(x)[..., :0, :], weights)  # it raises if they do not fit
    return sum_of_products(np.matmul, x, Weights(weights), None, call.optional(4), tuple(range(x.ndim)))


def _scaled_sums(sums: Array, scale: Array, bias: Array | None) -> Exact:
    """The sum and the product of the scales are each rounded, and then multiplied.

    The bias may be divided by the scale, and added first.
    """
    with OPERANDS_MUST_FIT:
        scaled = sums * scale
        value = scaled if bias is None else scaled + bias
    size = np.abs(scaled) + (0 if bias is None else np.abs(bias))
    return Exact(value, lambda arithmetic: 4 * arithmetic.unit * size, np.abs(sums) >= 2**31)


@OPERATORS.define(
    "com.microsoft.MatMulIntegerToFloat", objection=takes("", range(7)), inputs=values.within(SCALE, 2, 3)
)
def _matmul_to_float(call: Call) -> Exact:
    """Both scales broadcast against the result, since the optimiser may have swapped them."""
    if call.has(4) and call.stored(4).size > 1:
        raise UnsupportedError("the reference interpreter lacks a zero point for each row")
    with OPERANDS_MUST_FIT:
        scale = per_column(call, 2) * per_column(call, 3)
        left, right = (floats_of(call, at) - per_column(call, 4 + at) for at in (0, 1))
    result = _scaled_sums(multiply(left, right).value, scale, call.optional(6))

    def bound(arithmetic: Arithmetic) -> Array:
        """A runtime may also dequantise the operands first, and sum in floats."""
        in_floats = multiply(left, right).bound
        assert result.bound is not None and in_floats is not None
        return np.asarray(result.bound(arithmetic) + np.abs(scale) * in_floats(arithmetic))

    return replace(result, bound=bound)


@OPERATORS.generator("com.microsoft.DynamicQuantizeMatMul", schemes=("float32",))
@OPERATORS.generator("com.microsoft.MatMulIntegerToFloat", schemes=("uint8",))
def _generate_product_to_float(graph: GraphBuilder, name: str) -> None:
    value = graph.take(range(2, 5))
    weights, grid = generated_weights(graph, (value.shape[-1], graph.size()), 1)
    bias = graph.operand(weights.shape[1:], "float32", constant=True) if graph.flag("bias") else None
    if graph.scheme == "float32":
        graph.op(name, [value, weights, *grid, bias])
    else:
        own = generated_grid(graph, graph.scheme)
        graph.op(name, [value, weights, own.scale, grid.scale, own.zero, grid.zero, bias], "float32")


def _real(call: Call, position: int) -> Array:
    """An operand that its scale and zero point follow."""
    with OPERANDS_MUST_FIT:
        scale, zero = (floats_of(call, position + at).reshape(()) for at in (1, 2))
    return np.asarray((floats_of(call, position) - zero) * scale)


def _stored(call: Call, result: Exact, position: int) -> Exact:
    """By the scale at `position`, and the zero point after it."""
    with OPERANDS_MUST_FIT:
        scale, zero = (floats_of(call, position + at).reshape(()) for at in (0, 1))
    if not 0 < scale < math.inf:
        raise UndefinedError("a scale is not positive and finite")
    return requantized(call, result.value / scale, zero, result.undefined)


@OPERATORS.define(
    "com.microsoft.QGemm",
    objection=takes("alpha transA transB", range(9)),
    inputs=values.within(SCALE, 1, 4, 7),
    result_scale=scale_at(7),
)
def _quantized_gemm(call: Call) -> Exact:
    left, right = floats_of(call, 0) - floats_of(call, 2), floats_of(call, 3)
    left, right = (
        item.T if call.option(name) else item for item, name in ((left, "transA"), (right, "transB"))
    )
    with OPERANDS_MUST_FIT:
        sums = multiply(left, right - per_column(call, 5)).value + floats_of(call, 6)
    result = _scaled_sums(sums, call.option("alpha", 1.0) * floats_of(call, 1) * per_column(call, 4), None)
    return _stored(call, result, 7) if call.has(7) else result


@OPERATORS.generator("com.microsoft.QGemm", schemes=BYTES)
def _generate_quantized_gemm(graph: GraphBuilder, name: str) -> None:
    left, columns, options = graph.take(2), graph.size(), stated(graph, transB=(1,), alpha=(0.5,))
    is_transposed, own = "transB" in options, generated_grid(graph, graph.scheme)
    weights, grid = generated_weights(
        graph, (left.shape[1], columns)[:: -1 if is_transposed else 1], 1 - is_transposed
    )
    bias = graph.operand([columns], "int32", -5000, 5000, constant=True) if graph.flag("bias") else None
    operands = [left, *own, weights, *grid, bias]
    if graph.flag("float result"):
        graph.op(name, operands, "float32", **options)
    else:
        reach = 1e4 * left.shape[1] ** 0.5 * own.scale * grid.scale.max()
        graph.op(name, [*operands, *grid_over(graph, reach * np.array([-1, 1]))], **options)


# Each is the standard operator of that name between quantisers: the places of its quantised operands, that of
# the result's scale, and its attributes.
_QLINEAR: dict[str, tuple[tuple[int, ...], int, str]] = {
    "Add": ((0, 3), 6, ""),
    "Mul": ((0, 3), 6, ""),
    "Sigmoid": ((0,), 3, ""),
    "LeakyRelu": ((0,), 3, "alpha"),
    "Softmax": ((0,), 3, "axis opset"),
    "ReduceMean": ((0,), 3, "axes keepdims"),
    "GlobalAveragePool": ((0,), 3, "channels_last"),
    "AveragePool": ((0,), 3, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"),
    "Where": ((1, 4), 7, ""),
    "Concat": ((), 0, "axis"),
    "Conv": ((0,), 6, f"{WINDOW} channels_last"),
}
_PREFIX = "com.microsoft.QLinear"


def _between_quantizers(call: Call) -> Exact:
    name, options = call.operator.name.removeprefix(_PREFIX), dict(call.operator.options)
    places, result_scale, _ = _QLINEAR[name]
    operands: list[Array | None] = [_real(call, at) for at in places or range(2, len(call.inputs), 3)]
    if name == "Softmax":  # unlike the standard operator's, this default is the same in every opset
        options.setdefault("axis", -1)
    if name == "Where":
        operands.insert(0, call.stored(0))
    if name == "Conv":
        filters = floats_of(call, 3)
        scale, zero = (along(floats_of(call, at), filters.shape, 0) for at in (4, 5))
        bias = floats_of(call, 8) * floats_of(call, 1) * scale.reshape(-1) if call.has(8) else None
        operands += [(filters - zero) * scale, bias]
    if is_last := options.pop("channels_last", 0):
        operands[0] = np.moveaxis(_real(call, 0), -1, 1)
    result = standard(call, name, operands, options.pop("opset", 13), **options)
    if is_last:
        result = rearranged(result, lambda part: np.moveaxis(part, 1, -1))
    return _stored(call, result, result_scale)


for _name, _facts in _QLINEAR.items():
    OPERATORS.define(
        _PREFIX + _name, objection=takes(_facts[2], range(2**10)), result_scale=scale_at(_facts[1])
    )(_between_quantizers)


def _with_grid(graph: GraphBuilder, value: Value) -> list[Any]:
    return [value, *generated_grid(graph, graph.scheme)]


@OPERATORS.generator(*(_PREFIX + name for name in _QLINEAR), schemes=BYTES)
def _generate_between_quantizers(graph: GraphBuilder, full_name: str) -> None:
    name = full_name.removeprefix(_PREFIX)
    value = image(graph) if name.endswith(("Pool", "Conv")) else graph.take(range(2, 5))
    operands, options, reach = _with_grid(graph, value), dict[str, Any](), np.array([-12.0, 12.0])
    if name in ("Add", "Mul", "Where", "Concat"):
        shape = value.shape if name == "Concat" else narrowed(graph, value.shape)
        operands += _with_grid(graph, generated_levels(graph, shape, graph.scheme))
    if name == "Conv":
        shape, options = filters_for(graph, value)
        weights, grid = generated_weights(graph, shape, 0)
        operands, reach = [*operands, weights, *grid], reach * math.prod(shape[1:]) ** 0.5
    elif name == "AveragePool":
        options = window(graph, value, dilates=False) | stated(graph, count_include_pad=(1,))
    elif name == "ReduceMean":
        options = {"axes": [graph.axis(value.rank)], "keepdims": int(graph.flag("keepdims"))}
    elif name in ("Softmax", "Concat"):
        options = {"axis": graph.axis(value.rank)}
        if name == "Softmax":
            options = stated(graph, axis=(options["axis"],)) | {"opset": graph.option("opset", (13, 11))}
    elif name == "LeakyRelu":
        options = {"alpha": graph.option("alpha", (0.01, 0.3))}
    result = grid_over(graph, reach)
    if name in ("Softmax", "Sigmoid"):
        result = Grid(np.asarray(2.0**-8, np.float32), np.asarray(np.iinfo(graph.scheme).min, graph.scheme))
    first = [graph.operand(value.shape, "bool")] if name == "Where" else []
    graph.op(full_name, [*result, *operands] if name == "Concat" else [*first, *operands, *result], **options)
