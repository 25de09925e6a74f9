"""The activation that many TFLite operators apply to their result."""

from __future__ import annotations

from ...errors import UnsupportedError
from ..call import Call
from ..exact import Exact
from ..kernels.following import clamped, tanh_of

CLAMPS: dict[str, tuple[int, int | None]] = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def activated(call: Call, result: Exact) -> Exact:
    name = call.option("fused_activation_function", "NONE")
    if name == "NONE":
        return result
    if name in CLAMPS:
        return clamped(result, *CLAMPS[name])
    if name == "TANH":
        return tanh_of(result)
    raise UnsupportedError(f"the fused activation {name} has no agreed meaning")
