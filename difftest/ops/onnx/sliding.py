"""The windows of convolutions and pools, which work on [batch, channels, *spatial]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array
from ..call import Call
from ..exact import Exact
from ..kernels.rearranged import rearranged
from ..kernels.windows import Window


def channels_last(x: Array) -> Array:
    if x.ndim < 3:
        raise UndefinedError(f"{list(x.shape)} has no spatial axis")
    return np.moveaxis(x, 1, -1)


def channels_first(result: Exact) -> Exact:
    return rearranged(result, lambda values: np.moveaxis(values, -1, 1))


def per_axis(call: Call, name: str, count: int, default: int) -> tuple[int, ...]:
    values = tuple(call.option(name, ()) or (default,) * count)
    if len(values) != count:
        raise UndefinedError(f"{name} has {len(values)} values, not {count}")
    return values


def auto_pad(call: Call) -> str:
    mode: str = call.option("auto_pad", "") or "NOTSET"
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise UndefinedError(f"auto_pad cannot be {mode}")
    return mode


def halved(call: Call, total: int) -> tuple[int, int]:
    """Padding before and after."""
    if total % 2 and call.operator.name == "ConvTranspose" and call.operator.version < 11:
        raise UnsupportedError("before opset 11, ONNX and its runtimes put odd padding at opposite ends")
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad(call) == "SAME_UPPER" else (more, less)


def stated_window(call: Call, size: Sequence[int]) -> Window:
    """With the padding that `pads` gives, unless `auto_pad` overrules it."""
    count = len(size)
    pads = per_axis(call, "pads", 2 * count, 0) if auto_pad(call) == "NOTSET" else (0,) * 2 * count
    if min(pads, default=-1) < 0 or tuple(call.option("kernel_shape", ()) or size) != tuple(size):
        raise UndefinedError(f"pads or kernel_shape do not fit a window of {list(size)}")
    strides, dilations = (per_axis(call, name, count, 1) for name in ("strides", "dilations"))
    return Window(tuple(size), strides, dilations, tuple(zip(pads[:count], pads[count:], strict=True)))


def window_over(call: Call, extents: Sequence[int], size: Sequence[int]) -> Window:
    window = stated_window(call, size)
    axes = list(zip(extents, window.spans, window.strides, strict=True))
    if not auto_pad(call).startswith("SAME"):
        return window
    totals = [(extent - 1) // stride * stride + span - extent for extent, span, stride in axes]
    if min(totals) < -1:  # ONNX's formula does not stop at 0, so half of it may be cropped in front
        raise UnsupportedError("runtimes disagree on where windows start when auto_pad is negative")
    return replace(window, padding=tuple(halved(call, max(total, 0)) for total in totals))


def check_fit(window: Window, extents: tuple[int, ...]) -> None:
    if 0 in window.positions(extents):
        raise UndefinedError(f"a window of {window.spans} does not fit {list(extents)}")
