"""Fourier transforms and their windows. A complex number is a last axis of two."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..arithmetic import FP32, Arithmetic
from ..call import Call
from ..exact import Exact, check_size
from ..graph_builder import GraphBuilder
from ..inputs import sizes
from ..kernels.conversion import computed_in
from . import OPERATORS
from .generating import int64, stated

# The weights of 1, cos(t) and cos(2t).
_WINDOWS = {
    "HannWindow": (0.5, -0.5, 0.0),
    "HammingWindow": (25 / 46, -21 / 46, 0.0),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


def _complex(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise UndefinedError(f"{list(x.shape)} is neither real nor complex")
    return np.asarray(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0])


def _transformed(spectrum: Array, total: Array, length: int) -> Exact:
    """`total` is the sum of the magnitudes that make each element.

    A direct sum rounds `length` times. Each twiddle factor's angle, up to 2 pi length in a direct sum or in
    Bluestein's chirp, is rounded a few times too.
    """
    value = np.stack([spectrum.real, spectrum.imag], -1) if np.iscomplexobj(spectrum) else spectrum[..., None]

    def bound(arithmetic: Arithmetic) -> Array:
        units = 32 + (1 + 4 * math.pi) * length
        error = units * (arithmetic.unit * total + arithmetic.tiny)
        return np.broadcast_to(
            np.where(4 * length * total <= arithmetic.largest, error, np.inf)[..., None], value.shape
        )

    return Exact(value, bound, np.broadcast_to(~np.isfinite(total)[..., None], value.shape))


@OPERATORS.define("DFT", inputs=sizes.screened(1, 2))
def _dft(call: Call) -> Exact:
    x, is_inverse, is_half = _complex(call.real(0)), call.option("inverse"), call.option("onesided")
    axis = (
        call.integers(2)[0] if call.has(2) else call.option("axis", 1 if call.operator.version < 20 else -2)
    )
    if (axis := normalize_axis_index(axis, x.ndim + 1)) == x.ndim:
        raise UndefinedError("it cannot transform the axis of the two parts")
    extent = 2 * (x.shape[axis] - 1) if is_inverse and is_half else x.shape[axis]
    length = call.integers(1)[0] if call.has(1) else extent
    if length < 1 or not x.size:
        raise UndefinedError("its length is not positive")
    check_size([length, *x.shape])
    if is_half and np.iscomplexobj(x) != bool(is_inverse):
        raise UnsupportedError("one side is the spectrum of a real signal only")
    function = ((np.fft.fft, np.fft.rfft), (np.fft.ifft, np.fft.irfft))[bool(is_inverse)][bool(is_half)]
    total = np.abs(x).sum(axis=axis, keepdims=True) * ((1 + is_half) / length if is_inverse else 1)
    return _transformed(function(x, length, axis), total, length)


@OPERATORS.generator("DFT", schemes=("float32", "float64"), least_opset=20)
def _generate_dft(graph: GraphBuilder, name: str) -> None:
    options = stated(graph, inverse=(1,)) or stated(graph, onesided=(1,))
    parts = 1 if "onesided" in options else graph.option("parts", (1, 2))
    x = graph.operand([graph.size(1, 3), graph.size(2, 33), graph.size(2, 9), parts], constant=False)
    length = int64(graph.size(2, 33)) if graph.flag("length") else None
    graph.op(name, [x, length, int64(graph.option("axis", (1, 2, -2)))], **options)


@OPERATORS.define("STFT", inputs=sizes.screened(1, 3))
def _stft(call: Call) -> Exact:
    """PyTorch exports a real signal without its last axis, and runtimes accept that."""
    signal, (step, *_), window = call.real(0), call.integers(1) or [0], call.optional(2)
    x = signal if signal.ndim == 2 else _complex(signal)
    (length, *_) = (
        (call.integers(3) or [0]) if call.has(3) else [x.shape[-1] if window is None else window.size]
    )
    if (
        x.ndim != 2
        or step < 1
        or not 0 < length <= x.shape[1]
        or (window is not None and window.shape != (length,))
    ):
        raise UndefinedError("its frames do not fit its signal")
    is_half = call.option("onesided", 1)
    if is_half and np.iscomplexobj(x):
        raise UnsupportedError("one side is the spectrum of a real signal only")
    frames = sliding_window_view(x, length, axis=1)[:, ::step] * (1.0 if window is None else window)
    spectrum = np.fft.rfft(frames) if is_half else np.fft.fft(frames)
    return _transformed(spectrum, np.abs(frames).sum(axis=-1, keepdims=True), length)


@OPERATORS.generator("STFT", schemes=("float32", "float64"), least_opset=17)
def _generate_stft(graph: GraphBuilder, name: str) -> None:
    length, is_half = graph.size(2, 33), graph.flag("onesided")
    parts = 1 if is_half else graph.option("parts", (1, 2))
    x = graph.operand([graph.size(1, 3), length + graph.size(), parts], constant=False)
    window = graph.operand([length], low=0, high=1, constant=True) if graph.flag("window") else None
    graph.op(name, [x, int64(graph.size(1, 9)), window, int64(length)], onesided=int(is_half))


@OPERATORS.define(*_WINDOWS, inputs=sizes.screened(0))
def _window(call: Call) -> Exact:
    (count, *_), (first, second, third) = call.integers(0) or [0], _WINDOWS[call.operator.name]
    check_size([count])
    if call.operator.name == "HammingWindow" and call.operator.version >= 29:
        first, second = call.option("alpha", 0.54), -call.option("beta", 0.46)
    if "float" not in call.output().dtype:
        raise UnsupportedError("ONNX does not say how it rounds a window to integers")
    angles = 2 * math.pi * np.arange(count) / (count - (not call.option("periodic", 1)))
    value = first + second * np.cos(angles) + third * np.cos(2 * angles)
    # An angle of up to 2 pi is rounded a few times. The definition computes in float32, with 7 digits.
    result = computed_in(Exact(value, lambda arithmetic: 64 * arithmetic.unit), FP32)
    return replace(result, undefined=np.isnan(value))


@OPERATORS.generator(*_WINDOWS, schemes=("float32",), least_opset=17)
def _generate_window(graph: GraphBuilder, name: str) -> None:
    value = graph.take(least=2)
    graph.op("Mul", [value, graph.op(name, [int64(value.shape[-1])], **stated(graph, periodic=(0,)))])
