"""Functions applied to another kernel's result, which carry its bound along."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic, in_shader
from ..exact import Exact, Noisy, keeping_noise, noise_of


def clamped(result: Exact, low: float | None, high: float | None) -> Exact:
    """Clamping never adds error, and removes what lies beyond the limits."""
    inner, inner_bound = result.value, result.bound
    value = np.clip(inner, low, high)
    if inner.dtype.kind != "f":
        return replace(result, value=value)

    def bound(arithmetic: Arithmetic) -> Array:
        error = 0.0 if inner_bound is None else inner_bound(arithmetic)
        carried = np.maximum(error - np.abs(inner - value), 0.0)
        return np.where(np.isinf(error), np.inf, np.where(np.isinf(inner), 0.0, carried))

    # A clamp made of min and max instructions may turn NaN into either limit.
    undefined = result.undefined | np.isnan(inner)
    return replace(result, value=value, bound=keeping_noise(inner_bound, bound), undefined=undefined)


def tanh_of(result: Exact) -> Exact:
    """The slope is at most 1. Kernels built on exp err by some units of 1, not of the result."""
    inner_bound = result.bound

    def bound(arithmetic: Arithmetic) -> Array | float:
        return (0.0 if inner_bound is None else inner_bound(arithmetic)) + max(
            arithmetic.approximation(16), in_shader(arithmetic, 1e-5, 0)
        )

    return replace(result, value=np.tanh(result.value), bound=keeping_noise(inner_bound, bound))


def followed(result: Exact, function: Callable[[Array], Exact], slope: Array | float) -> Exact:
    """Applies an element-wise kernel, which magnifies the rounded result's error by at most `slope`."""
    outer = function(result.value)

    def bound(arithmetic: Arithmetic) -> Array:
        inner, own = (item.bound(arithmetic) if item.bound else 0.0 for item in (result, outer))
        size = np.abs(result.value)
        error = own + slope * (inner + arithmetic.unit * size + arithmetic.tiny)
        return np.where(size + inner <= arithmetic.largest, error, np.inf)

    def noise(arithmetic: Arithmetic) -> Array:
        return np.asarray(slope * noise_of(result.bound, arithmetic) + noise_of(outer.bound, arithmetic))

    return replace(
        outer,
        bound=Noisy(bound, noise),
        undefined=outer.undefined | result.undefined | ~np.isfinite(result.value),
    )
