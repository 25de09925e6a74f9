"""Between real values and stored ones, and what a stored result may be."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..formats.graph import Array, Tensor
from ..formats.storage import integer_range, is_float, numpy_dtype
from .arithmetic import FP64, OF_DTYPE, Arithmetic
from .exact import Exact, Moved, Output, noise_of
from .joint_errors import joint_limits


@dataclass(frozen=True, eq=False)
class Expectation:
    """What one output may be. The arrays have its shape, and are in its stored units (steps if quantised)."""

    stored: Array  # the reference's own result
    exact: Array  # before rounding to the output's type; `stored` itself where nothing is rounded
    allowed: Array  # how far from `exact` a correct kernel may be; inf where any value may come out
    undefined: Array  # elements that have no right answer
    unbiased: bool = False  # a quantised result that is rounded to nearest, so errors average out
    zero_point: Array | float = 0.0  # of such a result
    unrounded: Callable[[], tuple[Array, Array]] | None = None  # see `Exact`
    # Of a dequantised result: what its levels may be, the value of level 0, and that of one step.
    levels: tuple[Expectation, Array, Array] | None = None
    open_because: str = ""  # see `Exact`
    noise: Array | None = None  # the part of `allowed` that averages out over many elements

    def violations(self, actual: Array) -> Array:
        """The elements of `actual`, of the right shape and type, that no correct kernel gives."""
        return (self.excess(actual) > 1) & ~self.undefined

    def excess(self, actual: Array) -> Array:
        """Each element's error as a share of what is allowed."""
        return error_shares(actual, self.stored, self.exact, self.limits(actual)[0])

    def limits(self, actual: Array) -> tuple[Array, str]:
        """Returns `allowed`, or tighter limits and why, if the errors are too large only together."""
        if self.noise is None:
            return self.allowed, ""
        allowed = np.where(self.undefined, np.inf, self.allowed) if self.undefined.any() else self.allowed
        return joint_limits(actual, self.exact, allowed, self.noise)


def error_shares(actual: Array, stored: Array, exact: Array, allowed: Array) -> Array:
    """See `Expectation.excess`. Reproducers carry this function."""
    with np.errstate(all="ignore"):
        if exact.dtype.kind != "f":
            return np.where((actual == exact) | np.isinf(allowed), 0.0, np.inf)
        share = np.asarray(actual.astype(np.float64) - exact)
        np.abs(share, out=share)
        share /= allowed
        if share.max(initial=0.0) <= 1:
            return share
        wide, odd = actual.astype(np.float64), ~(share <= 1)
        agrees = (wide == exact) | (actual == stored) | np.isinf(allowed)
        agrees |= np.isnan(wide) & np.isnan(exact)
        if actual.dtype.kind not in "iub":
            # A result within its bound of the largest float may overflow.
            reach = np.abs(exact) + allowed
            agrees |= wide == np.copysign(reach, exact).astype(actual.dtype).astype(np.float64)
        return np.where(odd & agrees, 0.0, np.where(np.isnan(share), np.inf, share))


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
    """Returns the kernel's bound, plus the rounding that storing the result takes."""
    expected = _with_rounding(output, tensor, arithmetic)
    if isinstance(output, Exact) and output.open_because:
        return replace(expected, open_because=output.open_because)
    return expected


def _with_rounding(output: Output, tensor: Tensor, arithmetic: Arithmetic) -> Expectation:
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
        allowed = np.broadcast_to(allowed, value.shape)
        return Expectation(_nearest(exact, tensor), exact, allowed, undefined, output.unbiased, zero)
    stored = to_stored(output, tensor)
    if is_float(tensor.dtype):
        storage = OF_DTYPE[tensor.dtype]
        exact = value.astype(np.float64, copy=False)
        allowed = np.abs(exact)
        allowed *= max(storage.unit, arithmetic.unit)
        allowed += error
        allowed += max(storage.tiny, arithmetic.tiny)
        if arithmetic is FP64 and output.bound is not None:
            allowed = 2 * allowed  # our own result is computed in float64 too, and may err as much
        if not np.isfinite(allowed.max(initial=0.0)):
            # An exact infinity or NaN must come out as such, whatever the formula makes of it.
            allowed = np.where(np.isfinite(exact), np.where(np.isnan(allowed), np.inf, allowed), 0.0)
        if output.overflows is not None:
            allowed = np.where(output.overflows(arithmetic), np.inf, allowed)
        noise = None
        if (part := noise_of(output.bound, arithmetic)).any():
            noise = np.broadcast_to(np.fmin(part, error), value.shape)
        return Expectation(stored, exact, np.asarray(allowed), undefined, noise=noise)
    # Integers and booleans are exact, but where the bound is infinite. A finite bound counts in units.
    finite = np.isfinite(error) & (error > 0)
    exact = stored.astype(np.float64) if finite.any() else stored
    return Expectation(
        stored, exact, np.broadcast_to(error, value.shape), undefined, unrounded=output.unrounded
    )
