"""Confirms a layer's alarm by its effect: with the source's result in its place, the outputs improve."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import Array
from .figures import unpadded
from .flow import fitted, is_real
from .layers import EXACT, Layers
from .losses import MASKED, Noise, compared

_FEW = 64  # elements
# A layer's effect on the outputs must exceed this share of what all the healthy layers do to them.
_SHARE, _SHARE_OF_RANGES = 0.01, 0.1
_HARMLESS = 0.01  # of a layer's limit: random noise of this power shows what an innocent error does
_MORE_HARMFUL = 10.0  # times what that noise does
_WORSE = 2.0  # times the outputs' noise. If restoring a layer gives that much, it was matched wrongly.


class Effects:
    """The effects of the layers that raise an alarm, on one case.

    `alarms` has the noise that each of them may have, for each element. With `of_ranges` it tests layers
    whose own rounding or clipping explains their loss. Later ranges that are as narrow must not hide those.
    """

    def __init__(self, layers: Layers, alarms: Mapping[int, float], of_ranges: bool) -> None:
        self._layers, self._alarms, self._of_ranges = layers, alarms, of_ranges
        self._ports = {port.key: port for port in layers.signature.outputs if port.key in layers.matches}
        # Labels and a few logits say little of an error, so the last tensors before them are watched too.
        small = (key for key in self._ports if not is_real(layers.own[key]) or layers.own[key].size < _FEW)
        labels = (layers.layers[key] for key in small)
        reads = {read for layer in labels for key in layer.nodes for read in layers.nodes[key].reads}
        self._ends = [
            *self._ports,
            *(key for key in reads if key in layers.matches and layers.nodes[key].operator),
        ]
        self._given = {key: layers.given(key) for key in self._ends}
        self._healthy = self._with(dict.fromkeys(self._alarms, EXACT))

    def _with(self, values: dict[int, Array]) -> dict[int, Array]:
        try:
            passed, changed = self._layers.restored(values, clips=not self._of_ranges)
        except UndefinedError:  # the source refuses what the later layers then make, so all of them go
            return {key: self._layers.source.values[key] for key in self._ends}
        return {key: passed[key] if key in changed else self._given[key] for key in self._ends}

    def _noise(self, key: int, wanted: Array, given: Array) -> float:
        if wanted.shape != given.shape:
            return math.inf
        layers, noise = self._layers, Noise()
        port = self._ports.get(key)
        wanted, given = (unpadded(layers.signature, port, layers.case, item) for item in (wanted, given))
        noise.add(*compared(wanted, given))
        return noise.noise

    def confirms(self, keys: Collection[int]) -> bool:
        """Whether these layers together harm an output more than rounding would."""
        is_all = len(keys) == len(self._alarms)
        restored = self._healthy if is_all else self._with(dict.fromkeys(keys, EXACT))
        share, harmed = _SHARE_OF_RANGES if self._of_ranges else _SHARE, {}
        for key in self._ends:
            wanted, given = self._layers.source.values[key], self._given[key]
            shift = self._noise(key, restored[key], given)
            is_worse = self._noise(key, wanted, restored[key]) > _WORSE * self._noise(key, wanted, given)
            rest = self._noise(key, wanted, self._healthy[key])
            if not is_worse and shift > (share * rest if rest < math.inf else 0):
                harmed[key] = shift
        if not harmed or math.inf in harmed.values():
            return bool(harmed)
        # One layer's noise stands for all, since a later one's value would hide an earlier one's.
        first = min(keys, key=list(self._layers.layers).index)
        plain, noisy = self._with({first: EXACT}), self._with({first: self._noisy(first)})
        return any(
            shift > _MORE_HARMFUL * self._noise(key, plain[key], noisy[key]) for key, shift in harmed.items()
        )

    def _noisy(self, key: int) -> Array:
        value = self._layers.own[key]
        if not is_real(value):
            return value
        # A limit that a mask's huge values have raised would drown all the others.
        counts = np.abs(value) < -MASKED
        power = float(np.mean(np.square(value[counts], dtype=np.float64))) if counts.any() else math.inf
        size = math.sqrt(min(self._alarms[key], power / 10 or math.inf) * _HARMLESS)
        return fitted(
            value + np.random.default_rng(0).standard_normal(value.shape) * size * (value > MASKED), value
        )
