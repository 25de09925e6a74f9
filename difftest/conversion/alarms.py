"""Holds each layer to its own arithmetic, and finds the first alarm that its effect confirms."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from ..judge.tolerance import Tolerance
from .effects import Effects
from .layers import Layers
from .measurement import Measurement, Total

# How many times the noise of its own rounding a layer may lose: 20 dB, or 10 dB between equal quantisers.
_MARGIN, _MARGIN_IF_ALIKE = 100.0, 10.0
_UNEXPLAINED = 4.0  # likewise, for a loss that is more than rounding at all
_RUINED = 0.5  # of the signal: too much even for a stretch of many layers, whatever explains it
_FEW = 32  # elements, whose signal may be small by chance
_DRIFT = 1e-7  # of the signal: how far two float32 models' states may drift apart
_TRIED_CASES, _FURTHER_LAYERS = 3, 2


@dataclass(frozen=True)
class Limit:
    noise: float  # that the layer may have
    is_beyond_rounding: bool  # it loses far more than its own rounding explains
    is_under_minimum: bool  # its signal-to-noise ratio is under the least that any layer may have


def limit_of(total: Total, measured: Measurement, tolerance: Tolerance) -> Limit:
    """A minimum that the user has given replaces the limit of the layer's own arithmetic."""
    loss, is_lossy = total.loss, measured.pairing.is_lossy
    least = loss.local.signal * 10 ** (-tolerance.least_layer_sqnr / 10) if total.is_real else math.inf
    is_unexplained = loss.exceeds(_UNEXPLAINED)
    if tolerance.min_layer_sqnr is not None and total.is_real:
        # Generated cases say nothing of a range, so they are spared the quantiser's own loss.
        noise = (
            loss.local.noise if measured.on_samples else loss.unclipped - loss.elements * total.step**2 / 3
        )
        return Limit(least, False, noise > least)
    if measured.on_samples and not total.is_stretch and loss.elements >= _FEW:
        is_under = loss.local.noise > least
    else:
        is_under = loss.unclipped > least and is_unexplained
        is_under |= measured.on_samples and total.is_real and loss.local.noise > _RUINED * loss.local.signal
    if total.has_state:  # which has the errors of earlier runs
        most = math.inf if is_lossy else max(_DRIFT * loss.local.signal, _MARGIN * loss.explained)
        return Limit(min(least, most), loss.unclipped > most, is_under)
    margin = _MARGIN_IF_ALIKE if total.step and not is_lossy else _MARGIN
    is_beyond = loss.exceeds(margin) or (loss.unclipped > least and is_unexplained)
    return Limit(min(least, loss.allowed(margin)), is_beyond, is_under)


@dataclass(frozen=True, eq=False)
class Culprit:
    total: Total
    limit: Limit
    measured: Measurement
    layers: Layers  # of a case that shows it
    others: Sequence[Total] = ()  # later layers that are at fault too


def first_culprit(measured: Measurement, tolerance: Tolerance) -> Culprit | None:
    limits = {total: limit_of(total, measured, tolerance) for total in measured.totals}
    alarms = [total for total, limit in limits.items() if limit.is_beyond_rounding or limit.is_under_minimum]
    if alarms and tolerance.min_layer_sqnr is not None:
        return Culprit(alarms[0], limits[alarms[0]], measured, measured.again(alarms[0].worst), alarms[1:])
    # The case in which an error is largest may not be one in which it matters, so a few are tried.
    visits = {id(item.worst): item.worst for item in alarms} | {id(item): item for item in measured.visits}
    for visit in list(visits.values())[:_TRIED_CASES] if alarms else ():
        layers = measured.again(visit)
        own = [item for item in alarms if item.signature is layers.signature and item.key in layers.layers]
        if own and (found := list(_confirmed(own, limits, layers))):
            return Culprit(found[0], limits[found[0]], measured, layers, found[1:])
    return None


def _confirmed(alarms: Sequence[Total], limits: dict[Total, Limit], layers: Layers) -> Iterator[Total]:
    """Yields the first layer that harms the outputs, and a few later ones that do."""
    allowed = {total.key: limits[total].noise / max(total.loss.elements, 1) for total in alarms}
    effects = cache(partial(Effects, layers, allowed))
    wrong = [total for total in alarms if limits[total].is_beyond_rounding]
    first = _first_harmful(wrong, effects(False)) if wrong else None
    coarse = [total for total in alarms[: alarms.index(first) if first else None] if total not in wrong]
    if first := (_first_harmful(coarse, effects(True)) if coarse else None) or first:
        yield first
        later = [total for total in alarms[alarms.index(first) + 1 :] if total in wrong]
        yield from (total for total in later[:_FURTHER_LAYERS] if effects(False).confirms([total.key]))


def _first_harmful(group: Sequence[Total], effects: Effects) -> Total | None:
    """Several layers may harm the outputs only together. It then returns the one that tips the balance."""

    def is_enough(count: int) -> bool:
        return effects.confirms([total.key for total in group[:count]])

    if is_enough(1):
        return group[0]
    if len(group) == 1 or not is_enough(len(group)):
        return None
    return group[bisect.bisect_left(range(2, len(group)), True, key=is_enough) + 1]
