"""Between real values and stored ones."""

from __future__ import annotations

import numpy as np

from difftest.formats.graph import Array, Tensor
from difftest.formats.storage import integer_range, is_float, numpy_dtype
from difftest.judge.arithmetic import FP64, OF_DTYPE, Arithmetic
from difftest.judge.oracle import Expectation

from .exact import Exact, Moved, Output


def is_quantized(tensor: Tensor) -> bool:
    """Calibrated float tensors carry scales too, and a scale of 0 means none."""
    return (
        tensor.quantization is not None and "int" in tensor.dtype and bool(tensor.quantization.scales.any())
    )


def scale_and_zero(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    """In float64, shaped to broadcast against an array of that rank."""
    quantization = tensor.quantization
    assert quantization is not None
    shape = [1] * rank
    if len(quantization.scales) > 1:
        shape[quantization.axis if rank > 1 else 0] = -1
    return (
        quantization.scales.astype(np.float64).reshape(shape),
        quantization.zero_points.astype(np.float64).reshape(shape),
    )


def to_real(stored: Array, tensor: Tensor) -> Array:
    """Floats and quantised values as float64. Plain integers, booleans and strings stay as they are."""
    if is_quantized(tensor):
        scale, zero = scale_and_zero(tensor, stored.ndim)
        real = stored.astype(np.float64)
        if zero.any():
            real -= zero
        real *= scale
        return real
    return stored.astype(np.float64) if is_float(tensor.dtype) else stored


def to_stored(output: Output, tensor: Tensor) -> Array:
    value = np.asarray(output.value)
    if tensor.dtype in ("string", "resource"):
        return value
    if isinstance(output, Exact) and is_quantized(tensor):
        return _nearest(_in_steps(value, tensor), tensor)
    return value.astype(numpy_dtype(tensor.dtype), copy=False)


def _in_steps(real: Array, tensor: Tensor) -> Array:
    scale, zero = scale_and_zero(tensor, real.ndim)
    steps = np.asarray(real / scale)
    steps += zero
    return steps.clip(*integer_range(tensor.dtype), out=steps)


def _nearest(steps: Array, tensor: Tensor) -> Array:
    return np.asarray(np.rint(steps)).astype(numpy_dtype(tensor.dtype))


def expectation(output: Output, tensor: Tensor, arithmetic: Arithmetic) -> Expectation:
    """The kernel's bound, plus the rounding that storing the result takes."""
    value = np.asarray(output.value)
    undefined = np.broadcast_to(output.undefined, value.shape)
    if isinstance(output, Moved):
        stored = to_stored(output, tensor)
        if not is_float(tensor.dtype):
            return Expectation(stored, stored, np.broadcast_to(0.0, value.shape), undefined)
        is_unrounded = value.dtype == np.float32 and stored.itemsize == 2 and value.shape == stored.shape
        exact = (value if is_unrounded else stored).astype(np.float64)  # the spread passes such halves on
        flushable = np.abs(exact) < OF_DTYPE[tensor.dtype].tiny
        return Expectation(stored, exact, np.where(flushable, np.abs(exact), 0.0), undefined)

    error = np.asarray(0.0 if output.bound is None else output.bound(arithmetic), np.float64)
    if is_quantized(tensor):
        exact = _in_steps(value, tensor)
        scale, zero = scale_and_zero(tensor, value.ndim)
        # Saturation swallows the part of the error that lies beyond the type's range.
        beyond = np.abs(value / scale + zero - exact)
        carried = np.where(np.isinf(value), 0.0, np.maximum(error / scale - beyond, 0.0))
        allowed = output.steps + np.where(np.isnan(carried), np.inf, carried)
        undefined = undefined | np.isnan(exact)
        return Expectation(
            _nearest(exact, tensor), exact, np.broadcast_to(allowed, value.shape), undefined, output.unbiased
        )
    stored = to_stored(output, tensor)
    if is_float(tensor.dtype):
        storage = OF_DTYPE[tensor.dtype]
        exact = value.astype(np.float64, copy=False)
        allowed = (
            error + np.abs(exact) * max(storage.unit, arithmetic.unit) + max(storage.tiny, arithmetic.tiny)
        )
        if arithmetic is FP64 and output.bound is not None:
            allowed = 2 * allowed  # our own result is computed in float64 too, and may err as much
        if not np.isfinite(allowed).all():
            # An exact infinity or NaN must come out as such, whatever the formula makes of it.
            allowed = np.where(np.isfinite(exact), np.where(np.isnan(allowed), np.inf, allowed), 0.0)
        if output.overflows is not None:
            allowed = np.where(output.overflows(arithmetic), np.inf, allowed)
        return Expectation(stored, exact, np.asarray(allowed), undefined)
    # Integers and booleans are exact, but where the bound is infinite. A finite bound counts in units.
    finite = np.isfinite(error) & (error > 0)
    exact = stored.astype(np.float64) if finite.any() else stored
    return Expectation(stored, exact, np.broadcast_to(error, value.shape), undefined)
