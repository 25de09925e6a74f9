"""Results as a correct kernel may give them, for the reference runs that sample a spread."""

from __future__ import annotations

import numpy as np

from ..formats.graph import Array
from ..formats.storage import dtype_name, holds_floats
from ..ops.arithmetic import OF_DTYPE
from ..ops.joint_errors import TYPICAL
from ..ops.rounding import Expectation
from ..ops.step import Step


class Push:
    """Moves every result by its error. Odd pairs add the typical noise, and so must have random signs."""

    def __init__(self, sign: float, pair: int, strength: float) -> None:
        self.has_noise = pair % 2 == 1
        self._strength = strength
        self._sign = sign
        self._pair = pair
        self._random = np.random.default_rng(pair)

    def _signs(self, values: Array) -> Array | float:
        """Pair 0 moves all elements one way, as a bias does, and pair 2 away from zero, as a gain does."""
        if self._pair in (0, 2):
            return np.asarray(self._sign * np.copysign(1.0, values)) if self._pair else self._sign
        bits = np.unpackbits(
            np.frombuffer(self._random.bytes(-(-values.size // 8)), np.uint8), count=values.size
        )
        return np.asarray((2 * bits.view(np.int8) - 1).reshape(values.shape) * self._sign)

    def of_rounded(self, value: Array) -> Array:
        """Returns a half-precision input as it may have been before it was rounded, in float32."""
        if not is_half(value):
            return value
        storage, wide = OF_DTYPE[value.dtype.name], value.astype(np.float32)
        error = np.maximum(np.abs(np.nan_to_num(wide)), storage.tiny) * storage.unit
        return (wide + self._signs(wide) * self._strength * error).astype(np.float32)

    def __call__(self, step: Step, expected: Expectation) -> Array:
        stored, exact = expected.stored, expected.exact
        if exact.dtype.kind != "f":
            return stored
        allowed = expected.allowed
        if not np.isfinite(allowed.max(initial=0.0)):
            allowed = np.where(np.isfinite(allowed), allowed, 0.0)
        signs = self._signs(exact)
        if holds_floats(stored):
            storage = OF_DTYPE[dtype_name(stored)]
            # A result that needs no rounding gets none from a kernel that only rounds.
            rounding = np.abs(exact) * storage.unit + storage.tiny
            settled = (stored == exact) & (allowed <= rounding)
            if expected.noise is not None:
                allowed = np.maximum(allowed - expected.noise * (1 - TYPICAL * self.has_noise), 0.0)
            # One rounding more, so that rounding to the stored type cannot undo the push.
            allowed = allowed + np.fmin(rounding, allowed)
            pushed = np.asarray(exact + self._strength * signs * allowed)
            np.copyto(pushed, exact, where=settled)
            if (
                is_half(stored)
                and not allowed[np.abs(exact) >= storage.tiny].any()
                and (stored != exact).any()
            ):
                return pushed.astype(np.float32)  # a copy passes an unrounded operand on as it is
        else:
            pushed = np.where(signs > 0, np.floor(exact + allowed), np.ceil(exact - allowed))
            limits = (
                (0, 1) if stored.dtype == bool else (np.iinfo(stored.dtype).min, np.iinfo(stored.dtype).max)
            )
            pushed = pushed.clip(*limits)
        pushed = np.asarray(pushed).astype(stored.dtype)
        return np.where(expected.undefined, stored, pushed) if expected.undefined.any() else pushed


def is_half(value: Array) -> bool:
    return holds_floats(value) and value.itemsize == 2


def unrounded(step: Step, expected: Expectation) -> Array:
    """Runtimes chain half-precision operators in float32, whose results lie between those of any push."""
    return expected.exact.astype(np.float32) if is_half(expected.stored) else expected.stored
