"""Scaled dot-product attention and rotary embeddings, over [batch, heads, tokens, features]."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT
from .softmax import softmax
from .tracking import Estimate, Tracker, joined

_SCALING_ROUNDINGS = 6  # the scale's root is taken and rounded, and applied to both factors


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
    logits = biased
    if scoring.sink is not None:
        with OPERANDS_MUST_FIT:
            sink = np.broadcast_to(scoring.sink.reshape(-1, 1, 1), (*shapes[0][:3], 1))
        logits = joined([biased, Estimate(sink)], -1)
    weights = _softmax(tracker, logits, scoring.coarsest).moved(lambda part: part[..., : shapes[1][2]])
    return Attended(scores, capped, biased, weights, tracker.matmul(weights, value, extra=2))


def _biased(tracker: Tracker, scores: Estimate, biases: tuple[Array, ...]) -> Estimate:
    """A sum that overflows downwards only hides its key, as the mask meant it to."""
    value, sizes = scores.value, np.abs(scores.value)
    for bias in biases:
        with OPERANDS_MUST_FIT:
            bias = np.broadcast_to(bias, value.shape)
        value, sizes = value + bias, sizes + np.abs(bias)
    if tracker.arithmetic is None or not biases:
        return Estimate(value, scores.error)
    rounding = np.where(np.isneginf(value), 0.0, len(biases) * tracker.arithmetic.unit * sizes)
    return Estimate(value, scores.error + rounding)


def _softmax(tracker: Tracker, x: Estimate, coarsest: Arithmetic | None) -> Estimate:
    is_blind = np.isneginf(x.value).all(axis=-1, keepdims=True)
    logits = np.where(is_blind, 0.0, x.value)
    result = softmax(logits)
    value = np.where(is_blind, 0.0, result.value)
    if tracker.arithmetic is None:
        return Estimate(value)
    assert result.bound is not None
    arithmetic = min(tracker.arithmetic, coarsest or tracker.arithmetic, key=lambda item: item.digits)
    slack = x.error + np.where(np.isfinite(logits), arithmetic.unit * np.abs(logits), 0.0) * bool(coarsest)
    high, low = logits + slack, logits - slack
    most = np.exp(np.minimum(high - np.logaddexp.reduce(low, axis=-1, keepdims=True, initial=-np.inf), 0))
    least = np.exp(low - np.logaddexp.reduce(high, axis=-1, keepdims=True, initial=-np.inf))
    # Twice its own error, since a kernel that works in blocks rescales its sums by more exponentials.
    error = np.maximum(most - value, value - least) + 2 * result.bound(arithmetic) + arithmetic.unit * value
    overflows = ~(np.abs(low.max(axis=-1, keepdims=True, initial=-np.inf)) <= arithmetic.largest)
    return Estimate(value, np.where(is_blind, 0.0, np.where(overflows, np.inf, error)))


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
