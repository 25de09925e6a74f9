"""Scaled dot-product attention and rotary embeddings, over [batch, heads, tokens, features]."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, require_elements
from .softmax import denominator_error, softmax
from .summation import SHARED, Error, Terms, regularity, root_of_squares
from .tracking import Estimate, Tracker, joined

_SCALING_ROUNDINGS = 6  # the scale's root is taken and rounded, and applied to both factors
_MANY_FEATURES = 32
# A single rounding often reaches its limit, so it counts this much beside limits that are rarely reached.
_HARD = 4
_MOST_LOST = 0.02  # of the denominator, which an attention kernel sums in blocks of keys or in float32


@dataclass(frozen=True, eq=False)
class Scoring:
    scale: float | None = None  # default: 1 / sqrt(features)
    softcap: float = 0.0
    biases: tuple[Array, ...] = ()  # each is added to the scores; -inf hides a key
    sink: Array | None = None  # by head: the score of a key that has no value
    coarsest: Arithmetic | None = None  # in which the softmax may be computed


class Attended(NamedTuple):
    scores: Estimate
    capped: Estimate
    biased: Estimate
    weights: Estimate
    output: Estimate


def split_heads(x: Estimate, heads: int) -> Estimate:
    """From [batch, tokens, heads * features]."""
    if x.value.ndim != 3 or heads < 1 or x.value.shape[2] % heads:
        raise UndefinedError(f"{list(x.value.shape)} does not have {heads} heads")
    return x.moved(lambda part: part.reshape(*part.shape[:2], heads, part.shape[2] // heads).swapaxes(1, 2))


def merge_heads(x: Estimate) -> Estimate:
    batch, heads, tokens, features = x.value.shape
    return x.moved(lambda part: part.swapaxes(1, 2).reshape(batch, tokens, heads * features))


def hiding(visible: Array) -> Array:
    return np.where(visible, 0.0, -np.inf)


def window(queries: int, keys: int, offset: Array | int, behind: int, ahead: int) -> Array:
    """Returns the bias that shows query i the keys around `offset + i`. A negative reach has no limit."""
    distance = np.arange(keys) - np.arange(queries)[:, None] - np.reshape(offset, (-1, 1, 1, 1))
    return hiding(((distance >= -behind) | (behind < 0)) & ((distance <= ahead) | (ahead < 0)))


def attend(tracker: Tracker, query: Estimate, key: Estimate, value: Estimate, scoring: Scoring) -> Attended:
    """Several heads of the query may share one of the key. A query that sees no key gives zeros."""
    shapes = [item.value.shape for item in (query, key, value)]
    if {len(shape) for shape in shapes} != {4} or not shapes[1][1] or shapes[0][1] % shapes[1][1]:
        raise UndefinedError(f"the heads of {', '.join(str(list(shape)) for shape in shapes)} do not fit")
    if shapes[1][:3] != shapes[2][:3] or shapes[0][0] != shapes[1][0] or not shapes[0][3]:
        raise UndefinedError("its query, keys and values do not fit each other")
    require_elements([shapes[0][2], shapes[1][2]])
    key, value = (
        item.moved(lambda part: part.repeat(shapes[0][1] // shapes[1][1], 1)) for item in (key, value)
    )
    scale = shapes[0][3] ** -0.5 if scoring.scale is None else scoring.scale
    products = tracker.matmul(query, key.moved(lambda part: part.swapaxes(2, 3)), _SCALING_ROUNDINGS)
    capped = scores = tracker.multiply(products, Estimate(np.asarray(scale)))
    if scoring.softcap > 0:
        inner = tracker.curve(np.tanh, tracker.multiply(scores, Estimate(np.asarray(1 / scoring.softcap))))
        capped = tracker.multiply(inner, Estimate(np.asarray(scoring.softcap)))
    biased = _biased(tracker, capped, scoring.biases)
    logits, keys = biased, shapes[1][2]
    if scoring.sink is not None:
        with OPERANDS_MUST_FIT:
            sink = np.broadcast_to(scoring.sink.reshape(-1, 1, 1), (*shapes[0][:3], 1))
        logits = joined([biased, Estimate(sink)], -1)
        value = joined([value, Estimate(np.zeros((*value.value.shape[:2], 1, value.value.shape[3])))], 2)
    weights, output = _weighted(tracker, logits, value, scoring.coarsest)
    return Attended(scores, capped, biased, weights.moved(lambda part: part[..., :keys]), output)


def _biased(tracker: Tracker, scores: Estimate, biases: tuple[Array, ...]) -> Estimate:
    """A sum that overflows downwards only hides its key, as the mask meant it to."""
    value, sizes = scores.value, np.abs(scores.value)
    for bias in biases:
        with OPERANDS_MUST_FIT:
            bias = np.broadcast_to(bias, value.shape)
        value, sizes = value + bias, sizes + np.abs(bias)
    if tracker.arithmetic is None or not biases:
        return Estimate(value, scores.error)
    additions = sum(bool((np.isfinite(bias) & (bias != 0)).any()) for bias in biases)  # others round nothing
    rounding = np.where(np.isneginf(value), 0.0, _HARD * additions * tracker.arithmetic.unit * sizes)
    return Estimate(value, scores.error + rounding)


def _weighted(
    tracker: Tracker, scores: Estimate, value: Estimate, coarsest: Arithmetic | None
) -> tuple[Estimate, Estimate]:
    """Returns the softmax of the scores, and its product with the values."""
    is_blind = np.isneginf(scores.value).all(axis=-1, keepdims=True)
    logits = np.where(is_blind, 0.0, scores.value)
    weights = np.where(is_blind, 0.0, softmax(logits).value)
    output = tracker.matmul(Estimate(weights), value, extra=2)
    if tracker.arithmetic is None:
        return Estimate(weights), output
    arithmetic = min(tracker.arithmetic, coarsest or tracker.arithmetic, key=lambda item: item.digits)
    peak = logits.max(axis=-1, keepdims=True, initial=-np.inf)
    shifted = logits - peak
    # An exponential's argument is rounded when it is shifted, scaled and reduced.
    units = 3 * np.abs(shifted) + np.abs(logits) * bool(coarsest)
    slack = scores.error + arithmetic.unit * units + arithmetic.approximation(8)
    slack = np.where(np.isneginf(shifted), 0.0, slack)
    least = np.exp(shifted - slack).sum(axis=-1, keepdims=True)
    # What each key's weight may gain or lose, apart from what all do together when they are normalised.
    moved = np.fmin(np.exp(shifted + slack - np.log(least)) * -np.expm1(-slack), 1.0) * ~is_blind
    terms = np.exp(shifted)
    total, lost = terms.sum(axis=-1, keepdims=True), denominator_error(terms, arithmetic)
    gain = np.minimum(lost / (total - lost), _MOST_LOST) + 2 * arithmetic.unit
    flushed = np.where(weights < arithmetic.tiny, weights, 0.0)
    error = _reweighted(weights, moved, value.value, output.value)
    error = error.beside(Error(np.asarray(output.error), np.asarray(output.noise)))
    # Each feature of the values has sums of its own, so little of their noise is shared.
    apart = 1 + SHARED * (value.value.shape[-1] >= _MANY_FEATURES)
    error = Error(error.largest, np.minimum(error.noise * apart, error.largest))
    largest = error.largest + np.abs(output.value) * gain + np.abs(flushed @ value.value)
    peaks = np.abs([(logits + way * slack).max(axis=-1, keepdims=True, initial=-np.inf) for way in (-1, 1)])
    overflows = ~(peaks <= arithmetic.largest).all(axis=0)
    of_weights = moved + flushed + weights * (moved.sum(axis=-1, keepdims=True) + gain)
    of_weights, largest = (np.where(overflows, np.inf, item) for item in (of_weights, largest))
    return Estimate(weights, of_weights), Estimate(output.value, largest, error.noise)


def _reweighted(weights: Array, moved: Array, values: Array, output: Array) -> Error:
    """A weight that moves shifts the output by as much of its value's distance from the output."""
    sizes, squares = np.abs(values), np.square(moved)
    worst = moved @ sizes + np.abs(output) * moved.sum(axis=-1, keepdims=True)
    energy = squares @ np.square(values) + np.square(output) * squares.sum(axis=-1, keepdims=True)
    root = root_of_squares(np.maximum(energy - 2 * output * (squares @ values), 2**-40 * energy), worst)
    # Keys that repeat have the same error. That matters only if their values repeat too.
    centred = values - values.mean(axis=-2, keepdims=True) if values.size else values
    number = 1 / np.square(weights).sum(axis=-1, keepdims=True)  # of keys that count
    total = weights @ np.abs(centred)
    lean = np.maximum(
        Terms(number, weights @ centred, total, total).lean, regularity(centred.swapaxes(-1, -2))
    )
    # The scores' errors are limits that lie many deviations out already.
    shared = lean * worst + SHARED * root
    largest = np.minimum(worst, shared + (1 - SHARED) * root)
    return Error(largest, np.fmax(largest - shared, 0))


def rotate(tracker: Tracker, x: Estimate, cos: Array, sin: Array, interleaved: bool) -> Estimate:
    """Turns pairs among the first features. `cos` and `sin` are [batch, tokens, pairs]."""
    pairs = cos.shape[-1]
    if cos.ndim != 3 or cos.shape != sin.shape or 2 * pairs > x.value.shape[-1]:
        raise UndefinedError(f"angles of {list(cos.shape)} do not fit {list(x.value.shape)}")
    order = np.arange(2 * pairs).reshape(pairs, 2).T.reshape(-1) if interleaved else np.arange(2 * pairs)
    first, second = (x.moved(lambda part, at=at: part[..., at]) for at in np.split(order, 2))  # type: ignore[misc]

    def combined(of_first: Array, of_second: Array) -> Estimate:
        terms = ((first, of_first), (second, of_second))
        return tracker.add(*(tracker.multiply(item, Estimate(factor[:, None])) for item, factor in terms))

    turned = joined([combined(cos, -sin), combined(sin, cos)], -1)
    rest = x.moved(lambda part: part[..., 2 * pairs :])
    return joined([turned.moved(lambda part: part[..., np.argsort(order)]), rest], -1)
