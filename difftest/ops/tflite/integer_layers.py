"""A layer whose data and weights are both quantised: exact integer sums, then their scale."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ...errors import UnsupportedError
from ...formats.graph import Array, Quantization, Tensor
from ...formats.storage import integer_range, is_float
from ..arithmetic import Arithmetic
from ..call import Call
from ..exact import Exact
from ..kernels.products import Weights, along_rows
from .operands import CLAMPS, activated

# Takes the data, the weights, the bias, and whether the operator is hybrid.
Kernel = Callable[[Array, Weights, Array | None, bool], Exact]


@dataclass(frozen=True)
class Layout:
    """Where an operator has its operands. The weights are operand 1."""

    data: int = 0
    bias: int = 2
    channel_axis: int = 0  # of the stored weights
    depth_axes: tuple[int, ...] = (1, 2, 3)  # those that one sum runs over


@dataclass(frozen=True, eq=False)
class _Operand:
    scales: Array
    zeros: Array | None
    least: float
    most: float  # these two bound stored - zero
    largest_scale: float


@lru_cache(maxsize=4096)  # on small layers, working this out takes as long as the sums
def _described(quantization: Quantization | None, dtype: str) -> _Operand:
    if quantization is None or not quantization.scales.any():
        raise UnsupportedError("an integer operand has no scale")
    zeros, (low, high) = quantization.zero_points, integer_range(dtype)
    return _Operand(
        quantization.scales.astype(np.float64),
        zeros.astype(np.float64) if zeros.any() else None,
        float(low - zeros.max()),
        float(high - zeros.min()),
        float(quantization.scales.max()),
    )


def _operand(tensor: Tensor) -> _Operand:
    return _described(tensor.quantization, tensor.dtype)


def accumulators(call: Call, kernel: Kernel, layout: Layout) -> tuple[Array, float]:
    """The sums with their bias, and the largest that they can be."""
    data, weights, stored = _operand(call.tensor(layout.data)), _operand(call.tensor(1)), call.stored(1)
    quantization, axis = call.tensor(1).quantization, layout.channel_axis % stored.ndim
    if data.scales.size > 1 or (weights.scales.size > 1 and quantization and quantization.axis != axis):
        raise UnsupportedError("it has scales along another axis than the output channels")
    largest = max(-data.least, data.most) * max(-weights.least, weights.most)
    largest *= math.prod(stored.shape[depth] for depth in layout.depth_axes)
    bias, fractional = None, False
    if call.has(layout.bias) and call.stored(layout.bias).size:
        # An integer bias is added to the sums as it is, whatever scale the file gives it.
        bias = call.stored(layout.bias).reshape(-1).astype(np.float64)
        if fractional := is_float(call.tensor(layout.bias).dtype):
            bias /= data.scales * weights.scales
        largest += float(np.abs(bias).max())
    # Float32 holds every integer up to 2**24, and is twice as fast.
    exact_type = np.float32 if largest <= 2**24 and not fractional else np.float64
    x: Array = call.stored(layout.data).astype(exact_type)
    if data.zeros is not None:
        x -= data.zeros.item()
    zeros = weights.zeros
    if zeros is not None:
        zeros = zeros.reshape([-1 if other == axis else 1 for other in range(stored.ndim)])
    sums = kernel(x, Weights(stored, None, zeros), None if bias is None else bias.astype(x.dtype), False)
    return sums.value.astype(np.float64, copy=False), largest


def integer_layer(call: Call, kernel: Kernel, layout: Layout) -> Exact:
    value, largest = accumulators(call, kernel, layout)
    data, weights = _operand(call.tensor(layout.data)), _operand(call.tensor(1))
    unit = weights.scales * data.largest_scale
    along_rows(np.multiply, value, unit)
    if is_float(call.output().dtype):
        return activated(call, Exact(value, lambda arithmetic: 4 * arithmetic.unit * np.abs(value)))

    output = _operand(call.output())
    step = output.largest_scale
    multiplier = data.largest_scale * weights.largest_scale / step
    # Rounding twice, as a multiplication and then a shift do, leans outwards when the shift is short.
    unbiased = multiplier < 1 / 4
    narrow = call.output().dtype in ("int8", "uint8")
    if narrow and largest < 2**31 and largest * multiplier < 2**30:
        return _activated_in_place(call, Exact(value, unbiased=unbiased), output)

    # Kernels sum in the bias's type. Products of two 16-bit operands leave no room in 32 bits.
    has_bias = call.has(layout.bias)
    wide = call.tensor(layout.bias).dtype == "int64" if has_bias else call.tensor(1).dtype == "int16"
    relative = 0.0 if narrow else 2.0**-15  # kernels for 16 bits cut their multiplier to 16 bits

    def bound(arithmetic: Arithmetic) -> Array:
        """The sums are exact while they fit 32 or 48 bits. So must the steps, before they are saturated."""
        limit, sizes = np.minimum(unit * 2.0 ** (47 if wide else 31), step * 2.0**30), np.abs(value)
        return np.where(sizes < limit, relative * sizes, np.inf)

    unbiased = unbiased and bool(relative * np.abs(value).sum() <= value.size * step / 8)
    reason = f"its sum overflows {48 if wide else 32} bits, before or after it is rescaled"
    if has_bias and not wide and np.abs(call.stored(layout.bias).astype(np.float64)).max(initial=0) >= 2**30:
        reason = "its bias fills 32 bits, so that the sum overflows"
    return replace(activated(call, Exact(value, bound, unbiased=unbiased)), open_because=reason)


def _activated_in_place(call: Call, result: Exact, output: _Operand) -> Exact:
    limits = CLAMPS.get(call.option("fused_activation_function", "NONE"))
    if limits is None:
        return activated(call, result)
    low, high = limits
    # Converters usually fit the output's range to the clamp, which saturation then does for free.
    step = output.largest_scale
    if low > output.least * step or (high is not None and high < (output.most - 2**-10) * step):
        result.value.clip(low, high, out=result.value)
    return result
