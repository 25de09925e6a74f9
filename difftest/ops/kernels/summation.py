"""The error of a long sum, in any order. docs/bounds.md gives the reasons, under "Sums"."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic

Adder = Callable[[Array], Array]  # sums the terms of each result

# Adding K terms one by one errs by about this times u * sqrt(K) * hypot(the sum, the root of its squares).
_DEVIATION = 0.24
_LARGEST_DEVIATIONS = 12
SHARED = 1 / 4  # of a largest error. Elements with nearly the same terms may all have this much of it.
# Terms in a smooth order have larger partial sums. The margin for that is taken as far as it costs little.
_MOST_MARGIN, _CHEAP_DEVIATION = 4.0, 0.0035
_BY_CHANCE = 3.0  # over sqrt(K): how far terms of random sign lean to one side
_MOST_LOST = 0.5  # of a sum. A kernel that loses more needs a wider accumulator.
_SAMPLE, _FEW_VALUES = 2048, 4


class Error(NamedTuple):
    largest: Array
    noise: Array  # the part of it that differs from element to element

    def plus(self, other: Error) -> Error:
        return Error(self.largest + other.largest, self.noise + other.noise)

    def beside(self, other: Error) -> Error:
        """Adds an error that has other causes, so that the two are hardly ever at their limits together."""
        largest = np.hypot(self.largest, other.largest)
        return Error(
            largest, np.fmax(largest - np.hypot(self.largest - self.noise, other.largest - other.noise), 0)
        )


class Terms(NamedTuple):
    """What each element of a result is the sum of."""

    number: Array | int
    value: Array  # their sum
    total: Array  # that of their magnitudes
    size: Array  # the root of the sum of their squares
    regularity: float = 0.0  # of both factors. Regular terms have errors that add up, whatever their sum.

    @property
    def lean(self) -> Array:
        """From 0 for terms of random sign to nearly 1 for terms of one sign, whose errors may add up."""
        lean = np.abs(self.value, dtype=self.total.dtype) / self.total
        return np.asarray(
            np.fmax(lean - _BY_CHANCE / np.sqrt(np.maximum(self.number, 1), dtype=lean.dtype), 0)
        )


def terms_of(adder: Adder, terms: Array) -> Terms:
    """Zeros are not counted, since adding one rounds nothing."""
    sizes = np.abs(terms)
    total = np.asarray(adder(sizes))
    size = root_of_squares(adder(np.square(sizes)), total)
    number = adder((terms != 0).astype(np.float64))
    return Terms(number, adder(terms), total, size, regularity_along_any_axis(terms))


def root_of_squares(squares: Array, total: Array) -> Array:
    """Where the squares have left the range of their type, half the sum of magnitudes stands in."""
    is_sound = squares > np.finfo(squares.dtype).tiny * 2**24
    return np.asarray(np.where(is_sound & np.isfinite(squares), np.fmin(np.sqrt(squares), total), total / 2))


def regularity(values: Array) -> float:
    """Returns from 0 for noise to 1 for few distinct values, or for neighbours in C order of one sign."""
    if values.ndim and values.shape[-1] < 2:
        return 0.0
    places = np.arange(1, min(values.size, 2 * _SAMPLE))
    if values.size > 2 * _SAMPLE:
        places = np.linspace(1, values.size - 1, _SAMPLE).astype(np.intp)
    first, second = (np.nan_to_num(values.flat[at].astype(np.float64)) for at in (places - 1, places))
    if len(np.unique(np.abs(first[:256]))) <= _FEW_VALUES < np.count_nonzero(first[:256]) // 4:
        return 1.0
    agreement = np.sign(first) * np.sign(second)
    return max(2 * abs(float(agreement.sum())) / max(int(np.count_nonzero(agreement)), 1) - 1, 0.0)


def regularity_along_any_axis(values: Array) -> float:
    return max((regularity(values.swapaxes(axis, -1)) for axis in range(values.ndim)), default=0.0)


def sum_error(
    terms: Terms, arithmetic: Arithmetic, extra: int = 0, start: Array | None = None, longest: int = 0
) -> Error:
    """Each term is rounded `extra` times before it is added. The sum may begin at `start`.

    `longest` replaces the arithmetic's `longest_sum`.
    """
    unit, dtype = arithmetic.unit, terms.total.dtype
    additions = np.maximum(terms.number - (start is None), 0)
    in_a_row = np.minimum(additions, longest or arithmetic.longest_sum).astype(dtype)
    value, total, size = np.abs(terms.value, dtype=dtype), terms.total, terms.size
    lean, reach = terms.lean, value + size
    drift = value * lean
    if start is not None:
        first = np.abs(start, dtype=dtype)
        total, reach, drift = total + first, reach + 2 * first, drift + 2 * first * lean
    if terms.regularity:
        drift = np.maximum(drift, terms.regularity * total)
    deviation = _DEVIATION * unit * np.sqrt(in_a_row + 4 * extra)
    margin = np.clip(_CHEAP_DEVIATION / deviation, 1, _MOST_MARGIN)
    # The sum of two magnitudes stands in for their hypotenuse, which is up to 1.4 times smaller.
    noise = (_LARGEST_DEVIATIONS / 1.3 * margin * deviation).astype(dtype) * reach
    largest = np.minimum(unit * (in_a_row / 2 + extra), _MOST_LOST).astype(dtype) * drift
    largest += noise
    shared = largest - (1 - SHARED) * noise
    largest = np.minimum(largest, ((additions + extra) * unit).astype(dtype) * total)
    error = Error(largest, np.fmax(largest - shared, 0))
    if np.any(size < np.max(terms.number, initial=0) * arithmetic.tiny / unit):
        error = error.plus(_flushed(terms, arithmetic.tiny))
    if start is None:  # where one term rules, no more can be lost than the others
        most = 2 * (total - size) + (extra + 8) * unit * total + 2 * arithmetic.tiny
        error = Error(
            np.minimum(error.largest, most), np.fmax(error.noise - np.fmax(error.largest - most, 0), 0)
        )
    overflows = ~(total + error.largest <= arithmetic.largest)  # a partial sum may
    return Error(np.where(overflows, np.inf, error.largest), error.noise) if overflows.any() else error


def _flushed(terms: Terms, tiny: float) -> Error:
    """Terms and partial sums below `tiny` may be lost."""
    all_lost = np.sqrt(terms.number) * tiny  # the root of their squares, if each were that large
    noise = np.minimum(3 * all_lost, 6 * terms.size)
    shared = np.abs(terms.value) * np.fmin(np.square(all_lost / terms.size), 1)
    shared = shared + tiny * (
        terms.number * np.maximum(terms.lean, terms.regularity) + 2 * (terms.number > 0)
    )
    largest = np.minimum(shared + noise, 2 * tiny * terms.number)
    return Error(largest, np.fmax(largest - shared, 0))


def one_signed_error(adder: Adder, terms: Array, arithmetic: Arithmetic, extra: int = 0) -> Array:
    """The largest error of a sum of squares or exponentials. `adder` keeps the axes."""
    total, number = adder(terms), adder((terms != 0).astype(np.float64))
    general = sum_error(
        Terms(number, total, total, total / np.sqrt(np.maximum(number, 1))), arithmetic, extra
    )
    # An addition errs by no more than one rounding, nor than the term that it adds.
    each = adder(np.minimum(terms, arithmetic.unit * total + 2 * arithmetic.tiny))
    error = np.minimum(general.largest, each + extra * arithmetic.unit * total)
    return np.where(np.isinf(general.largest), np.inf, error)


def carried_error(worst: Array, root: Array, one_way: Array, lean: Array | float) -> Error:
    """What errors in one factor make of a sum of products, if each is anywhere within its limit.

    The arguments are sums of limit times weight: of magnitudes, the root of that of squares, and signed.
    """
    noise = 6 * root
    shared = np.abs(one_way) + lean * worst + SHARED * noise
    largest = np.minimum(worst, shared + (1 - SHARED) * noise)
    return Error(np.where(np.isfinite(worst), largest, np.inf), np.fmax(largest - shared, 0))
