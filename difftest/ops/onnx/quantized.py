"""Quantised operators. Their integer tensors are plain, and the scales are operands."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.onnx.terms import DTYPES
from ...formats.storage import integer_range
from ..arithmetic import FP32, OF_DTYPE, Arithmetic
from ..call import Call
from ..exact import OPERANDS_MUST_FIT, Exact
from ..graph_builder import GraphBuilder, Value
from ..inputs import values
from ..inputs.domain import Domain
from ..inputs.use import Shape
from ..kernels import conversion
from ..schemes import spanning
from ..traits import Trait, scale_at
from . import OPERATORS
from .generating import BYTES, image
from .linear import convolve, filters_for, multiply

SCALE = Domain(2.0**-8, 4)


def floats_of(call: Call, position: int) -> Array:
    """Zero if the operand is left out."""
    return call.stored(position).astype(np.float64) if call.has(position) else np.zeros(())


def along(values: Array, shape: tuple[int, ...], axis: int) -> Array:
    """One value, or one for each place on that axis."""
    if values.size == 1:
        return values.reshape(())
    axis = normalize_axis_index(axis, len(shape))
    with OPERANDS_MUST_FIT:
        return values.reshape(shape[axis], *[1] * (len(shape) - axis - 1))


def _parameter(call: Call, position: int) -> Array:
    """A scale or zero point for the tensor, an axis or blocks, shaped to broadcast against operand 0."""
    values, shape, axis = floats_of(call, position), call.stored(0).shape, call.option("axis", 1)
    block = call.option("block_size")
    if not block or values.size == 1:
        return along(values, shape, axis)
    with OPERANDS_MUST_FIT:
        return np.broadcast_to(values.take(np.arange(shape[axis]) // block, axis), shape)


def _coarsest(*dtypes: str) -> Arithmetic:
    return min([FP32, *(OF_DTYPE[name] for name in dtypes if name in OF_DTYPE)], key=lambda item: item.digits)


def levels_of(call: Call, steps: Array, zero: Array) -> Array:
    return np.asarray(np.clip(np.rint(steps) + zero, *integer_range(call.output().dtype)))


@OPERATORS.define(
    "QuantizeLinear", traits=Trait.QUANTIZES, inputs=values.within(SCALE, 1), result_scale=scale_at(1)
)
def _quantize(call: Call) -> Exact:
    x, scale, zero = floats_of(call, 0), _parameter(call, 1), _parameter(call, 2)
    result = conversion.quantize_to_integers(x, scale, zero, *integer_range(call.output().dtype))
    division = _coarsest(call.tensor(1).dtype, DTYPES.get(call.option("precision"), ""))

    def bound(arithmetic: Arithmetic) -> Array | float:
        """A coarser division may cross more than a tie."""
        assert result.bound is not None
        unit = max(arithmetic.unit, division.unit)
        if unit <= FP32.unit:
            return result.bound(arithmetic)
        low, high = (levels_of(call, x / scale * (1 + share * unit), zero) for share in (-3, 3))
        return np.asarray(np.nan_to_num(np.abs(high - low)))

    return replace(result, bound=bound)


@OPERATORS.define(
    "DequantizeLinear", traits=Trait.UNPACKS | Trait.DEQUANTIZES, inputs=values.within(SCALE, 1)
)
def _dequantize(call: Call) -> Exact:
    scale, zero = _parameter(call, 1), _parameter(call, 2)
    real = np.asarray((floats_of(call, 0) - zero) * scale)
    return conversion.dequantize(real, scale, zero, call.tensor(0).dtype)


class Grid(NamedTuple):
    scale: Array
    zero: Array


def generated_grid(graph: GraphBuilder, dtype: str, shape: Shape = (), symmetric: bool = False) -> Grid:
    low, high = integer_range(dtype)
    if symmetric or not graph.flag("zero point"):
        zero = np.full(shape, (low + high + 1) // 2)
    else:
        zero = graph.random(shape, low, high)
    return Grid(np.asarray(graph.random(shape, 1, 12) / (high - low), np.float32), np.asarray(zero, dtype))


@OPERATORS.generator("QuantizeLinear", "DequantizeLinear", schemes=BYTES)
@OPERATORS.generator("QuantizeLinear", "DequantizeLinear", schemes=("int16",), least_opset=21)
def _generate_conversion(graph: GraphBuilder, name: str) -> None:
    source, result = ("float32", graph.scheme)[:: 1 if name == "QuantizeLinear" else -1]
    value = graph.take(scheme=source)
    kind = graph.option(
        "granularity", ("tensor", "axis", "block")[: 1 + (graph.opset >= 13) + (graph.opset >= 21)]
    )
    options = {} if kind == "tensor" else {"axis": graph.axis(value.rank)}
    shape = [value.shape[axis] for axis in options.values()]
    if kind == "block":
        shape, options["block_size"] = list(value.shape), graph.option("block", (2, 4, 16))
        shape[options["axis"]] = -(-shape[options["axis"]] // options["block_size"])
    graph.op(name, [value, *generated_grid(graph, graph.scheme, tuple(shape))], result, **options)


@OPERATORS.define("DynamicQuantizeLinear", traits=Trait.CHOOSES)
def _quantize_dynamically(call: Call) -> list[Exact]:
    """Where the zero point may be rounded either way, the levels follow the lane's own."""
    x = call.real(0)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / 255)
    if not (scale > FP32.tiny and high - low < FP32.largest):  # it would divide by zero or infinity
        return [Exact(np.zeros(shape), undefined=True) for shape in (x.shape, (), ())]
    zero = np.rint(-low / scale)
    slack = 255 * 8 * FP32.unit
    is_near_tie = abs(-low / scale - zero) > 0.5 - slack
    if call.observed and is_near_tie and abs(float(call.observed[2]) + low / scale) < 0.5 + slack:
        zero, is_near_tie = np.float64(call.observed[2]), False
    reach = levels_of(call, x / scale + slack, zero) - levels_of(call, x / scale - slack, zero) + is_near_tie
    return [
        Exact(levels_of(call, FP32.round(x / FP32.round(scale)), zero), lambda _: reach),
        Exact(scale, lambda arithmetic: 3 * arithmetic.unit * scale),
        Exact(np.asarray(zero), lambda _: float(is_near_tie)),
    ]


@OPERATORS.generator("DynamicQuantizeLinear", schemes=("float32",))
def _generate_dynamic(graph: GraphBuilder, name: str) -> None:
    graph.emit(name, [graph.take()], ["uint8", "float32", "uint8"])


def _per_row(call: Call, position: int) -> Array:
    values = floats_of(call, position)
    return along(values, call.stored(0).shape, -2) if values.ndim < 2 else values


def per_column(call: Call, position: int) -> Array:
    values = floats_of(call, position)
    return values.reshape(()) if values.size == 1 else values


def _matrix_sums(call: Call, right: int, zeros: tuple[int, int]) -> Array:
    """In float64, which is exact."""
    left = floats_of(call, 0) - _per_row(call, zeros[0])
    return multiply(left, floats_of(call, right) - per_column(call, zeros[1])).value


def _window_sums(call: Call, right: int, zeros: tuple[int, int], bias: Array | None = None) -> Array:
    filters = floats_of(call, right)
    filters -= along(floats_of(call, zeros[1]), filters.shape, 0)
    return convolve(call, floats_of(call, 0) - floats_of(call, zeros[0]).reshape(()), filters, bias).value


def _overflows(sums: Array) -> Array:
    return np.asarray((sums < -(2**31)) | (sums >= 2**31))


@OPERATORS.define("MatMulInteger", "ConvInteger")
def _accumulated(call: Call) -> Exact:
    sums = (_matrix_sums if call.operator.name == "MatMulInteger" else _window_sums)(call, 1, (2, 3))
    return Exact(sums.astype(np.int64), undefined=_overflows(sums))


def _requantized(call: Call, sums: Array, scale: Array) -> Exact:
    """Within one step of the real-valued result, as for any quantised product."""
    target, zero = _per_row(call, 6), _per_row(call, 7)
    if not all(np.isfinite(part).all() and (part > 0).all() for part in (scale, target)):
        raise UndefinedError("a scale is not positive and finite")
    return requantized(call, sums * scale / target, zero, _overflows(sums))


def requantized(call: Call, steps: Array, zero: Array, undefined: Array | bool = False) -> Exact:
    """`steps` is the real-valued result, in steps from the zero point."""
    value = levels_of(call, steps, zero)
    slack = 0.5 + 4 * _coarsest(call.tensor(1).dtype).unit * np.abs(steps)

    def bound(_: Arithmetic) -> Array:
        return np.asarray(
            np.maximum(
                levels_of(call, steps + slack, zero) - value, value - levels_of(call, steps - slack, zero)
            )
        )

    return Exact(value, bound, undefined)


@OPERATORS.define("QLinearMatMul", inputs=values.within(SCALE, 1, 4, 6), result_scale=scale_at(6))
def _quantized_matmul(call: Call) -> Exact:
    return _requantized(call, _matrix_sums(call, 3, (2, 5)), _per_row(call, 1) * per_column(call, 4))


@OPERATORS.define("QLinearConv", inputs=values.within(SCALE, 1, 4, 6), result_scale=scale_at(6))
def _quantized_conv(call: Call) -> Exact:
    sums = _window_sums(call, 3, (2, 5), floats_of(call, 8) if call.has(8) else None)
    return _requantized(call, sums, floats_of(call, 1).reshape(()) * along(floats_of(call, 4), sums.shape, 1))


def grid_over(graph: GraphBuilder, real: Array) -> Grid:
    slack = graph.choices.pick((1.3, 2.0, 0.7))
    found = spanning(graph.scheme, slack * float(real.min()), slack * float(real.max()))
    return Grid(np.asarray(found.scales[0], np.float32), np.asarray(found.zero_points[0], graph.scheme))


def generated_levels(graph: GraphBuilder, shape: Shape, dtype: str, constant: bool | None = None) -> Value:
    return graph.operand(shape, dtype, *integer_range(dtype), constant=constant)


def generated_weights(graph: GraphBuilder, shape: Shape, axis: int) -> tuple[Value, Grid]:
    dtype = graph.option("weight type", BYTES) if graph.scheme == "uint8" else "int8"
    channels = (shape[axis],) * (graph.opset >= 13 and graph.flag("per channel"))
    return generated_levels(graph, shape, dtype, True), generated_grid(
        graph, dtype, channels, symmetric=bool(channels)
    )


@OPERATORS.generator("QLinearConv", "ConvInteger", "QLinearMatMul", "MatMulInteger", schemes=BYTES)
def _generate_product(graph: GraphBuilder, name: str) -> None:
    value = image(graph) if "Conv" in name else graph.take(range(2, 5))
    shape, options = filters_for(graph, value) if "Conv" in name else ((value.shape[-1], graph.size()), {})
    grid, (weights, weight_grid) = (
        generated_grid(graph, graph.scheme),
        generated_weights(graph, shape, int("Conv" not in name)),
    )
    if name.endswith("Integer"):
        graph.op(name, [value, weights, grid.zero, weight_grid.zero], "int32", **options)
        return
    depth = weights.sample.size // shape["Conv" not in name]
    reach = 1e4 * depth**0.5 * grid.scale * weight_grid.scale.max()
    operands = [value, *grid, weights, *weight_grid, *grid_over(graph, reach * np.array([-1, 1]))]
    if "Conv" in name and graph.flag("bias"):
        operands.append(graph.operand(shape[:1], "int32", -5000, 5000, constant=True))
    graph.op(name, operands, **options)
