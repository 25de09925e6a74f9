"""Plain integer arithmetic, where a result that does not fit its type has no right answer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...formats.graph import Array
from ..exact import OPERANDS_MUST_FIT, Exact


def is_integer(values: Array) -> bool:
    return values.dtype.kind in "iu"


def checked(function: Callable[..., Array], *operands: Array) -> Exact:
    """Wrapping moves a result by a multiple of 2^bits, which float64 sees even for 64 bits."""
    with OPERANDS_MUST_FIT:
        wrapped = np.asarray(function(*operands)).astype(operands[0].dtype, copy=False)
    estimate = function(*(operand.astype(np.float64) for operand in operands))
    fits = np.abs(estimate - wrapped) < 2.0 ** (8 * wrapped.itemsize - 1)
    return Exact(wrapped, undefined=~fits, open_because=f"the result overflows {wrapped.dtype}")


def indivisible(dividend: Array, divisor: Array) -> Array:
    """Division by zero, and the one quotient that overflows."""
    overflows = (dividend == np.iinfo(dividend.dtype).min) & (divisor == -1)
    return np.asarray((divisor == 0) | overflows)


def truncated_quotient(dividend: Array, divisor: Array) -> Array:
    return np.asarray((dividend - np.fmod(dividend, divisor)) // divisor)
