"""What a kernel returns: the exact result, and how far from it a correct kernel may land."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import Array
from .arithmetic import Arithmetic

# Called only by the judge, so that plain runs pay nothing for it.
Bound = Callable[[Arithmetic], Array | float]

MAX_ELEMENTS = 2**28


@dataclass(frozen=True)
class Noisy:
    """A bound of which a part comes of independent roundings, and so averages out over many elements."""

    largest: Bound
    noise: Bound

    def __call__(self, arithmetic: Arithmetic) -> Array | float:
        return self.largest(arithmetic)


def noisy(error: Callable[[Arithmetic], tuple[Array | float, Array | float]]) -> Noisy:
    """`error` gives the bound and its noise."""
    once = cache(error)
    return Noisy(lambda arithmetic: once(arithmetic)[0], lambda arithmetic: once(arithmetic)[1])


def noise_of(bound: Bound | None, arithmetic: Arithmetic) -> Array:
    return np.asarray(bound.noise(arithmetic) if isinstance(bound, Noisy) else 0.0)


def keeping_noise(inner: Bound | None, bound: Bound, carry: Callable[[Array], Array] = np.asarray) -> Bound:
    """Returns `bound`, which is made from `inner`, with what `carry` makes of that one's noise."""
    if not isinstance(inner, Noisy):
        return bound
    return Noisy(bound, lambda arithmetic: carry(np.asarray(inner.noise(arithmetic))))


@dataclass(frozen=True, eq=False)
class Exact:
    """`value` is real: float64, plain integers or booleans. Storing it rounds, requantises and saturates."""

    value: Array
    # The absolute error, in real units, of a correct kernel that computes in the given arithmetic.
    # Rounding to the output's type is added by `rounding.expectation`. None: only that rounding.
    bound: Bound | None = None
    undefined: Array | bool = False
    steps: float = 1.0  # what a fixed-point kernel may add, in steps of a quantised output
    unbiased: bool = False  # the operator is specified to round a quantised output to nearest
    # Where an intermediate may overflow. Unlike an infinite bound, this frees an exact infinity or NaN too.
    overflows: Callable[[Arithmetic], Array] | None = None
    # For a quantiser to plain integers: the result in steps before it is rounded, and the zero point.
    unrounded: Callable[[], tuple[Array, Array]] | None = None
    open_because: str = ""  # why elements are undefined or have an infinite bound, if the kernel knows


@dataclass(frozen=True, eq=False)
class Moved:
    """Elements that are only copied: already in the output's type and quantisation, and to be bit-exact."""

    value: Array
    undefined: Array | bool = False


Output = Exact | Moved


class _Fitting:
    """Stands around a single NumPy call that is itself the check that operands fit each other."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ValueError | IndexError):
            raise UndefinedError(str(error).strip()) from None


OPERANDS_MUST_FIT = _Fitting()


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    with OPERANDS_MUST_FIT:
        shape: tuple[int, ...] = np.broadcast_shapes(*map(tuple, shapes))
    check_size(shape)
    return shape


def check_size(shape: Sequence[int]) -> None:
    """Call before allocating a shape that an operand's values decide."""
    if any(size < 0 for size in shape):
        raise UndefinedError(f"the shape {list(shape)} has a negative size")
    if math.prod(int(size) or 1 for size in shape) > MAX_ELEMENTS:
        raise UndefinedError(f"the shape {list(shape)} is beyond the limit of {MAX_ELEMENTS} elements")


def require_elements(sizes: Sequence[int]) -> None:
    """For the axes that a window, a norm or an attention works along. No format defines an empty one."""
    if not all(sizes):
        raise UndefinedError("an axis that it works along is empty")
