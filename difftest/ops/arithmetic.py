"""The float formats that a lane may compute in."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..formats.graph import Array


@dataclass(frozen=True)
class Arithmetic:
    name: str
    digits: int  # significant bits, the hidden one included
    min_exponent: int
    max_exponent: int
    is_shader: bool = False  # it follows "Floating Point Accuracy" of the WebGPU Shading Language
    has_coarse_tiles: bool = False  # its Winograd convolutions interpolate at whole numbers, up to 3

    @property
    def unit(self) -> float:
        """The largest relative error of one operation. A shader may round to either neighbour."""
        return 2.0 ** (self.is_shader - self.digits)

    @property
    def dequantizes(self) -> bool:
        """Whether quantised operators may run in it too, as on a GPU, and in OpenVINO's bfloat16 mode."""
        return self.is_shader or self.name == "bf16"

    @property
    def tiny(self) -> float:
        """The smallest normal number: what one operation may lose by flushing to zero."""
        return 2.0**self.min_exponent

    @property
    def largest(self) -> float:
        return (2 - 2.0 ** (1 - self.digits)) * 2.0**self.max_exponent

    @property
    def longest_sum(self) -> int:
        """How often in a row a correct kernel rounds a sum to it. Longer sums take blocks or a wider type."""
        return int(4 ** min(self.digits - 5, 30))

    def approximation(self, units: float) -> float:
        """The error of a function that libraries give to that many units.

        No processor computes functions in bfloat16, so that type only rounds a few values on the way.
        """
        return self.unit * (min(units, 4) if self.digits < FP16.digits else units)

    def round(self, values: Array) -> Array:
        """The nearest numbers of this format, as float64."""
        if self.digits == FP32.digits and values.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return values.astype(np.float32).astype(np.float64)
        has_range = values.dtype == np.float32 and self.min_exponent == FP32.min_exponent
        if has_range and values.ndim and np.abs(values).max(initial=0) < 2.0**FP32.max_exponent:
            return _shortened(values, FP32.digits - self.digits).astype(np.float64)
        wide = values.astype(np.float64)
        exponents = np.maximum(np.frexp(wide)[1], self.min_exponent + 1) - self.digits
        rounded = np.ldexp(np.rint(np.ldexp(wide, -exponents)), exponents)
        return np.where(np.abs(rounded) > self.largest, np.copysign(np.inf, wide), rounded)


def _shortened(values: Array, dropped: int) -> Array:
    """Rounds the last bits of float32 values away, to the nearest and ties to even."""
    bits = values.view(np.uint32)
    rounded = (bits >> dropped & 1) + bits
    rounded += 2 ** (dropped - 1) - 1
    rounded &= 2**32 - 2**dropped
    return np.asarray(rounded.view(np.float32))


FP64 = Arithmetic("fp64", 53, -1022, 1023)
FP32 = Arithmetic("fp32", 24, -126, 127)
FP16 = Arithmetic("fp16", 11, -14, 15)
BF16 = Arithmetic("bf16", 8, -126, 127)
TF32 = Arithmetic("tf32", 11, -126, 127)
_SHADERS = [replace(item, name=f"shader-{item.name}", is_shader=True) for item in (FP32, FP16)]
WINOGRAD = replace(FP32, name="winograd-fp32", has_coarse_tiles=True)

DECLARABLE = {arithmetic.name: arithmetic for arithmetic in (FP32, FP16, BF16, TF32, WINOGRAD, *_SHADERS)}
UNLIMITED = " without overflow"  # ends the name of a format that is given room for every float32
ARITHMETICS = DECLARABLE | {item.name + UNLIMITED: replace(item, max_exponent=128) for item in (BF16, TF32)}
OF_DTYPE = {"float64": FP64, "float32": FP32, "float16": FP16, "bfloat16": BF16}


def in_shader(arithmetic: Arithmetic, in_float32: float, in_float16: float) -> float:
    """Returns an entry of WGSL's table of accuracy, or 0 for an arithmetic of another kind."""
    return (in_float32 if arithmetic.digits > FP16.digits else in_float16) if arithmetic.is_shader else 0.0
