"""A scheme is a dtype, a quantised one such as `qint8`, or `hybrid`: float32 under quantised weights."""

from __future__ import annotations

import numpy as np

from ..formats.graph import Array, Quantization, Tensor
from ..formats.storage import integer_range, is_float, numpy_dtype
from ..formats.tflite.builder import quantized

QUANTISED = ("qint8", "quint8", "qint16")
HYBRID = "hybrid"


def dtype_of(scheme: str) -> str:
    return "float32" if scheme == HYBRID else scheme.removeprefix("q")


def scheme_of(tensor: Tensor) -> str:
    return f"q{tensor.dtype}" if tensor.quantization and not is_float(tensor.dtype) else tensor.dtype


def spanning(dtype: str, low: float, high: float) -> Quantization:
    """As a converter would choose it. Zero is exact, and 16-bit and wider types are symmetric."""
    low, high = min(low, 0.0), max(high, 0.0)
    least, most = integer_range(dtype)
    if dtype not in ("int8", "uint8"):
        return quantized((max(-low, high) or 1.0) / most)
    scale = ((high - low) or 1.0) / (most - least)
    return quantized(scale, round(least - low / scale))


def stored(real: Array, dtype: str, quantization: Quantization | None) -> Array:
    """Per-channel scales are along `quantization.axis`."""
    if quantization is not None:
        shape = [
            -1 if axis == quantization.axis and len(quantization.scales) > 1 else 1
            for axis in range(real.ndim)
        ]
        real = real / quantization.scales.reshape(shape) + quantization.zero_points.reshape(shape)
    if dtype == "bool":
        return np.asarray(real > 0)
    if "int" in dtype:
        real = np.rint(real).clip(*integer_range(dtype))
    return np.asarray(real).astype(numpy_dtype(dtype))
