"""Arithmetic that carries an error bound through a long chain of operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...formats.graph import Array
from ..arithmetic import FP16, Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, noisy
from .products import Weights, quantisation_error
from .summation import Terms, carried_error, regularity, root_of_squares, sum_error, terms_of

Rising = Callable[[Array], Array]  # never decreases
_SHORT_SUM = 64  # terms. Up to here the worst case is tight enough, and costs less.


@dataclass(frozen=True, eq=False)
class Estimate:
    value: Array
    error: Array | float = 0.0  # how far a correct kernel's own value may be from it
    noise: Array | float = 0.0  # the part of that which averages out, where it is a result

    @property
    def reach(self) -> Array:
        return np.asarray(np.abs(self.value) + self.error)

    def moved(self, move: Callable[[Array], Array]) -> Estimate:
        """`move` only rearranges elements."""
        with OPERANDS_MUST_FIT:
            error, noise = (
                move(np.broadcast_to(part, self.value.shape)) if np.ndim(part) else part
                for part in (self.error, self.noise)
            )
            return Estimate(move(self.value), error, noise)


def joined(parts: Sequence[Estimate], axis: int) -> Estimate:
    with OPERANDS_MUST_FIT:
        value = np.concatenate([part.value for part in parts], axis)
    if not any(np.any(part.error) for part in parts):
        return Estimate(value)
    return Estimate(
        value, np.concatenate([np.broadcast_to(part.error, part.value.shape) for part in parts], axis)
    )


@dataclass(frozen=True)
class Grid:
    """The real values that a quantised tensor can hold."""

    step: float
    low: float
    high: float

    def saturate(self, values: Array) -> Array:
        return values.clip(self.low, self.high)

    def nearest(self, values: Array) -> Array:
        return np.asarray(np.rint(self.saturate(values) / self.step) * self.step)


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@dataclass(frozen=True)
class Tracker:
    """Without an arithmetic it computes values only."""

    arithmetic: Arithmetic | None
    hybrid: bool = False  # each row that meets a matrix is first rounded to 8 bits
    fixed: bool = False  # sums are exact integers, and curves have 16 bits

    def _rounded(self, value: Array, error: Array | float, size: Array, count: Array | int = 1) -> Estimate:
        assert self.arithmetic is not None
        if not self.fixed:
            error = error + count * (self.arithmetic.unit * size + 2 * self.arithmetic.tiny)
        return Estimate(value, np.where(size + error <= self.arithmetic.largest, error, np.inf))

    def linear(self, terms: Sequence[tuple[Estimate, Weights]], bias: Array | None = None) -> Estimate:
        """One sum of products, in any order. Weights of rank 1 are a diagonal."""
        value = sum(
            (_times(x.value, weights) for x, weights in terms), np.zeros(()) if bias is None else bias
        )
        if self.arithmetic is None:
            return Estimate(value)
        # A hybrid kernel has two scales for each matrix, each rounded and applied.
        extra = 1 + 4 * self.hybrid * len(terms)
        is_long = not self.fixed and sum(weights.shape[-1] for _, weights in terms) > _SHORT_SUM
        sums, squares = np.zeros((2, 2, *value.shape))
        one_way, count, regular = np.zeros(value.shape), np.zeros((), int), 0.0
        for x, weights in terms:
            sizes, is_matrix = x.reach, len(weights.shape) == 2
            slack = x.error + np.where(sizes < self.arithmetic.tiny, sizes, 0.0)
            if self.hybrid and is_matrix:
                slack += quantisation_error(sizes, (-1,), self.arithmetic)
            both = np.stack([sizes, slack])
            sums += _times(both, weights, np.abs)
            count = count + (np.count_nonzero(sizes, axis=-1, keepdims=True) if is_matrix else 1)
            if is_long:
                squares += _times(np.square(both), weights, np.square)
                one_way += np.abs(_times(slack, weights))
                regular = max(regular, regularity(x.value) and regularity(weights.first_rows(0)))
        if not is_long:
            size = sums[0] + (0 if bias is None else np.abs(bias))
            return self._rounded(value, sums[1], size, count + extra)
        sizes = root_of_squares(squares, sums)
        products = Terms(count, value if bias is None else value - bias, sums[0], sizes[0], regular)
        carried = carried_error(sums[1], sizes[1], one_way, np.maximum(products.lean, regular))
        return Estimate(value, carried.plus(sum_error(products, self.arithmetic, extra, bias)).largest)

    def of(self, result: Exact) -> Estimate:
        """Takes another kernel's result, rounded, as the start of a chain."""
        if self.arithmetic is None:
            return Estimate(result.value)
        error = result.bound(self.arithmetic) if result.bound else 0.0
        return self._rounded(result.value, error, np.abs(result.value))

    def matmul(self, left: Estimate, right: Estimate, extra: int = 0) -> Estimate:
        """Both factors may be in error. Each term may be rounded `extra` times more.

        It is part of a fused kernel, and those sum bfloat16 in float32.
        """
        with OPERANDS_MUST_FIT:
            value = left.value @ right.value
        if self.arithmetic is None:
            return Estimate(value)
        total = left.reach @ right.reach
        size = root_of_squares(np.square(left.reach) @ np.square(right.reach), total)
        regular = regularity(left.value) * regularity(right.value.swapaxes(-1, -2))
        terms = Terms(np.count_nonzero(left.reach, axis=-1, keepdims=True), value, total, size, regular)
        error = sum_error(
            terms, self.arithmetic, 1 + extra, longest=4 * (self.arithmetic.digits < FP16.digits)
        )
        limits = [np.broadcast_to(item.error, item.value.shape) for item in (left, right)]
        for item, first, second in ((left, limits[0], right.reach), (right, np.abs(left.value), limits[1])):
            if np.any(item.error):
                worst = first @ second
                root = root_of_squares(np.square(first) @ np.square(second), worst)
                error = error.plus(carried_error(worst, root, np.zeros(()), np.maximum(terms.lean, regular)))
        return Estimate(value, *error)

    def add(self, first: Estimate, second: Estimate) -> Estimate:
        with OPERANDS_MUST_FIT:
            value = first.value + second.value
        if self.arithmetic is None:
            return Estimate(value)
        return self._rounded(value, first.error + second.error, first.reach + second.reach)

    def total(self, x: Estimate, axes: tuple[int, ...], bias: Array | None) -> Estimate:
        offset = np.zeros(()) if bias is None else bias
        value = x.value.sum(axis=axes) + offset
        if self.arithmetic is None:
            return Estimate(value)
        error = np.broadcast_to(x.error, x.value.shape).sum(axis=axes)
        if self.fixed:
            return self._rounded(value, error, x.reach.sum(axis=axes) + np.abs(offset))
        terms = terms_of(lambda part: np.asarray(part.sum(axis=axes)), x.value)
        return Estimate(value, error + sum_error(terms, self.arithmetic, 1, bias).largest)

    def multiply(self, first: Estimate, second: Estimate) -> Estimate:
        with OPERANDS_MUST_FIT:
            value = first.value * second.value
        if self.arithmetic is None:
            return Estimate(value)
        error = first.reach * second.error + np.abs(second.value) * first.error
        return self._rounded(value, error, np.abs(value) + error)

    def divide(self, first: Estimate, second: Estimate) -> Estimate:
        """It may multiply by an estimate of the reciprocal, which errs by 2.5 ULP."""
        value = np.asarray(first.value / second.value)
        if self.arithmetic is None:
            return Estimate(value)
        least = np.abs(second.value) - second.error
        error = np.where(least > 0, (first.error + np.abs(value) * second.error) / least, np.inf)
        return self._rounded(value, error, np.abs(value) + error, 5)

    def complement(self, x: Estimate) -> Estimate:
        return self.add(Estimate(np.ones(())), Estimate(-x.value, x.error))

    def through(self, function: Rising, x: Estimate, extra: float = 0.0) -> Estimate:
        """The function's values at the two ends of the argument's range, which also caps the error."""
        value = function(x.value)
        if self.arithmetic is None:
            return Estimate(value)
        error = np.maximum(function(x.value + x.error) - value, value - function(x.value - x.error))
        return Estimate(value, np.where(np.isfinite(x.error), error + extra, np.inf))

    def curve(self, function: Rising, x: Estimate) -> Estimate:
        """Sigmoid and tanh err by some units of 1, in floats and in 16-bit fixed point alike."""
        if function not in (sigmoid, np.tanh) or self.arithmetic is None:
            return self.through(function, x)
        return self.through(function, x, 16 * 2.0**-15 if self.fixed else self.arithmetic.approximation(16))

    def clip(self, x: Estimate, limit: float) -> Estimate:
        """A limit that is not positive means none."""
        return self.through(lambda values: values.clip(-limit, limit), x) if limit > 0 else x

    def store(self, x: Estimate, grid: Grid | None, steps: float = 1.0) -> Estimate:
        """Requantises. Our own value is saturated, but not rounded."""
        return (
            x if grid is None else self.through(grid.saturate, Estimate(x.value, x.error + steps * grid.step))
        )

    def standardize(self, x: Estimate, epsilon: float, grid: Grid | None) -> Estimate:
        """To mean 0 and variance 1 along the last axis, where no element can exceed sqrt(count)."""

        def mean(values: Array) -> Array:
            return np.asarray(values.mean(axis=-1, keepdims=True))

        centred = x.value - mean(x.value)
        variance = mean(centred**2)
        value = centred / np.sqrt(variance + epsilon)
        if self.arithmetic is None:
            return Estimate(value)
        count, error = value.shape[-1], np.broadcast_to(x.error, value.shape)
        if grid is None:
            rounding = (count + 12) * self.arithmetic.unit
            drift = rounding * mean(x.reach) + self.arithmetic.tiny
            noise = rounding * (variance + mean(error**2) + epsilon) + drift**2 + 2 * self.arithmetic.tiny
            rounding *= np.sqrt(count)
        else:
            # The mean and the result have 10 fractional bits, 1 / count has 20, and the variance none.
            rounding, drift = 2.0**-9, np.asarray(grid.step * 2.0**-10)
            noise = grid.step**2 + count * 2.0**-20 * mean(x.reach**2) + 2 * drift * mean(x.reach)
        spread = np.sqrt(mean(error**2))  # the deviation is a seminorm, so it moves no further than this
        least = np.sqrt(np.maximum(np.maximum(np.sqrt(variance) - spread, 0) ** 2 + epsilon - noise, 1e-300))
        most = np.sqrt((np.sqrt(variance) + spread) ** 2 + epsilon + noise)
        slack = error + mean(error) + drift
        ends = np.array([(centred + side) / norm for side in (-slack, slack) for norm in (least, most)])
        furthest = np.abs(ends.clip(-np.sqrt(count), np.sqrt(count)) - value).max(axis=0)
        overflows = ~(count * most**2 <= self.arithmetic.largest)
        return Estimate(value, np.where(overflows, np.inf, furthest + rounding))


def _times(x: Array, weights: Weights, prepare: Callable[[Array], Array] = np.asarray) -> Array:
    if len(weights.shape) == 1:
        with OPERANDS_MUST_FIT:
            return np.asarray(x * prepare(weights.real()))
    with OPERANDS_MUST_FIT:
        parts = [x @ prepare(block).T for block in weights.blocks(0)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def tracked(run: Callable[[Arithmetic | None], Sequence[Estimate]]) -> list[Exact]:
    """Runs once for the values now, and once more for all the bounds if they are asked for."""
    with_errors = cache(run)

    def result(position: int, value: Array) -> Exact:
        def error(arithmetic: Arithmetic) -> tuple[Array, Array | float]:
            estimate = with_errors(arithmetic)[position]
            return np.broadcast_to(estimate.error, value.shape), estimate.noise

        # The errors already hold every requantisation. Gates differ in what they make of an infinity.
        return Exact(value, noisy(error), ~np.isfinite(value), steps=0.0)

    return [result(position, estimate.value) for position, estimate in enumerate(run(None))]
