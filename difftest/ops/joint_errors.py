"""Tests of a tensor's errors taken together: their typical size, their gain and their sign.

An element may err by `allowed`. Of that, `noise` comes of independent roundings, so few elements have much
of it, and it averages out. Reproducers carry `joint_limits`.
"""

from __future__ import annotations

import numpy as np

from ..formats.graph import Array

TYPICAL = 1 / 4  # of the noise
_MOST_AVERAGED = 4096  # elements. Beyond that, what little they have in common would count.
_SAMPLE = 8192


def joint_limits(actual: Array, exact: Array, allowed: Array, noise: Array) -> tuple[Array, str]:
    """Returns `allowed`, or the limits of the elements that fail a test together, and what they fail."""
    with np.errstate(all="ignore"):
        error, shared = actual.astype(np.float64) - exact, allowed - noise
        sizes = np.abs(error)
        if not (sizes > shared).any() or (sizes > allowed).any():
            return allowed, ""
        usable = np.isfinite(error) & np.isfinite(allowed) & (allowed > 0)
        if _first_failure(error, exact, shared, noise, usable) is None:
            return allowed, ""
        # Equal results mostly come of equal terms, which have equal errors, and so count once.
        failure = _first_failure(error, exact, shared, noise, _distinct(exact, usable))
        return failure or (allowed, "")


def _distinct(exact: Array, usable: Array) -> Array:
    first = np.zeros(exact.shape, bool)
    first.flat[np.flatnonzero(usable)[np.unique(exact[usable], return_index=True)[1]]] = True
    return first


def _first_failure(
    error: Array, exact: Array, shared: Array, noise: Array, usable: Array
) -> tuple[Array, str] | None:
    for name, signs in (("gain", np.sign(exact)), ("mean error", np.ones(exact.shape))):
        among = usable & (signs != 0)
        limits = _averaged(shared, noise, among.sum())
        if among.any() and abs(share := (error * signs / limits)[among].mean()) > 1:
            excess = f"its {name} is {'too high' if share > 0 else 'too low'}, by {abs(share):.2g} times"
            return np.where(among, limits, shared + noise), f"{excess} what rounding explains"
    axes = range(error.ndim)
    groups = [tuple(axes), (*axes[-1:],), *(tuple(at for at in axes if at != kept) for kept in axes)]
    for over in filter(None, dict.fromkeys(groups)):
        counts = usable.sum(over, keepdims=True)
        limits = _typical(shared, noise, counts)
        shares = np.sqrt(np.where(usable, np.square(error / limits), 0).sum(over, keepdims=True) / counts)
        if (shares > 1).any():
            where = "" if over == groups[0] else " in a row or channel"
            excess = f"its typical error{where} is {np.nanmax(shares):.2g} times what rounding explains"
            return np.where(usable & (shares > 1), limits, shared + noise), excess
    return None


def _averaged(shared: Array, noise: Array, count: Array | np.integer) -> Array:
    return np.asarray(shared + noise / np.sqrt(np.clip(count, 1, _MOST_AVERAGED)))


def _typical(shared: Array, noise: Array, count: Array | np.integer) -> Array:
    return np.asarray(shared + noise * np.maximum(TYPICAL, 1 / np.sqrt(np.maximum(count, 1))))


def least_gain_caught(actual: Array, exact: Array, allowed: Array, noise: Array) -> float:
    """Returns the relative error of all elements that the test of gain would catch, given those they have."""
    places = np.unique(np.random.default_rng(0).integers(exact.size, size=_SAMPLE))
    given, exact, allowed, noise = (
        item.flat[places] if item.size > _SAMPLE else item.reshape(-1)
        for item in (actual, exact, allowed, noise)
    )
    with np.errstate(all="ignore"):
        error = given.astype(np.float64) - exact
        among = _distinct(exact, np.isfinite(error) & np.isfinite(allowed) & (allowed > 0) & (exact != 0))
        if not among.any():
            return np.inf
        limits = _averaged(allowed - noise, noise, among.sum())
        own = abs((error * np.sign(exact) / limits)[among].mean())
        return float((1 + own) / (np.abs(exact) / limits)[among].mean())
