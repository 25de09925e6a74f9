"""Drops the matches that only look alike, and adds those that a broken operator has hidden."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from ..errors import UndefinedError
from .flow import ancestors, is_real
from .layers import Layer, Layers
from .losses import decibels

_SUSPICIOUS = 4.0  # times the noise that a layer's rounding explains. The matches around it are then tested.
FOLDED_SUMS = 3  # in one layer, as when a converter folds an attention's scale into its queries and keys
_MOST_ROUNDS = 10  # of mending the matches
_UNDONE_WITHIN = 2  # layers with weights, within which a quantiser undoes a scaling of its own


class Mender:
    def __init__(self, layers: Layers) -> None:
        self._all, self._nodes = layers, layers.nodes
        self._places = {result.indices[-1]: place for place, result in enumerate(layers.results)}

    def mend(self) -> None:
        matcher, tried = self._all.matcher, set[Any]()
        ports = {port.key for port in (*self._all.signature.inputs, *self._all.signature.outputs)}
        for _ in range(_MOST_ROUNDS):
            suspicious = list(filter(self._is_suspicious, self._all.layers.values()))
            undone = set[int]()
            for layer in suspicious:
                if layer.key not in ports and layer.key not in undone:
                    undone |= self._undone(layer.key) - ports
                if layer.loss.exceeds(_SUSPICIOUS):
                    undone |= self._drowning(layer) - ports
            matcher.banned |= undone
            matcher.fixed = {key: match for key, match in matcher.fixed.items() if key not in undone}
            is_changed = bool(undone)
            for layer in () if undone else suspicious:
                if (layer.key, layer.nodes) not in tried:
                    tried.add((layer.key, layer.nodes))
                    is_changed |= matcher.split(layer.key, layer.nodes, self._hidden(layer))
            if not is_changed:
                return
            self._all.match_again()

    def _is_suspicious(self, layer: Layer) -> bool:
        loss, sums = layer.loss, sum(self._nodes[key].has_weights for key in layer.nodes)
        is_unlike = (
            is_real(self._all.own[layer.key])
            and loss.local.noise > self._all.matcher.alike * loss.local.signal
        )
        return is_unlike or loss.exceeds(_SUSPICIOUS) or (sums > FOLDED_SUMS and loss.unclipped > loss.floor)

    def _hidden(self, layer: Layer) -> dict[int, bool]:
        """Returns the results within a layer, each with whether it is or directly follows a weighted sum.

        A result that is only another one in a new shape is left out.
        """
        nodes, found = self._all.signature.converted.nodes, dict[int, bool]()
        for index in (at for at in layer.inside if at in self._places and at not in layer.result.indices):
            result = self._all.results[self._places[index]]
            node = nodes[result.indices[0]]
            operands = [
                self._all.results[self._places[at]] for at in node.reads if self._places.get(at) in found
            ]
            is_reshaped = node.moves and not re.search("transpose|permute", node.operator, re.IGNORECASE)
            if not (is_reshaped and any(item.value.size == result.value.size for item in operands)):
                weighted = [found[self._places[item.indices[-1]]] for item in operands]
                is_sum = any(nodes[item.indices[0]].has_weights for item in (result, *operands))
                found[self._places[index]] = is_sum or (node.moves and any(weighted))
        return found

    def _drowning(self, layer: Layer) -> set[int]:
        """Returns the layers just before this one whose healthy rounding is larger than all its error.

        Such a layer may have been cut off a small bias too early or too late, so the two are joined.
        """
        reads = {read for key in layer.nodes for read in self._nodes[key].reads}
        return {
            read for read in reads if read in self._all.layers and self._drowns(self._all.layers[read], layer)
        }

    def _drowns(self, layer: Layer, other: Layer) -> bool:
        rounding = decibels(layer.loss.local.signal, max(layer.loss.local.noise, layer.loss.explained))
        return rounding < other.loss.local.sqnr and not self._is_suspicious(layer)

    def _may_undo(self, layer: Layer, earlier: Layer) -> bool:
        """Whether a weighted sum is too wrong itself to show if it undoes a smaller difference before it."""
        sums = [sum(self._nodes[key].has_weights for key in item.nodes) for item in (earlier, layer)]
        is_worse = layer.loss.local.sqnr < earlier.loss.local.sqnr and layer.loss.exceeds(_SUSPICIOUS)
        return (
            sums == [0, 1] and is_worse and any(earlier.key in self._nodes[key].reads for key in layer.nodes)
        )

    def _undone(self, key: int) -> set[int]:
        """If a later layer undoes this tensor's difference, returns the tensors up to that layer.

        SmoothQuant and AWQ scale a tensor and undo that in the next weights, so it is no counterpart.
        A difference that is smaller than the later layer's rounding must be shown to come through.
        """
        try:
            own = self._all.restored({key: self._all.own[key]}, _UNDONE_WITHIN)[1]
        except UndefinedError:
            return set()
        for later in (at for at in own if at in self._all.matches and at != key and is_real(own[at])):
            grid = self._all.layers[later].result.grid
            values = [
                np.float64(1) * item.reshape(-1)
                for item in (own[later], self._all.own[later], self._all.given(later))
            ]
            if len({item.size for item in values}) > 1:
                continue
            finite = np.isfinite(values[0] + values[1] + values[2])
            without, carried, given = (
                grid.saturate(item[finite]) if grid else item[finite] for item in values
            )
            shift, error = carried - without, given - carried
            if not (power := float(shift @ shift)):
                continue
            # The share of the difference that the converted layer passes on, and its standard error.
            kept = 1 + float(error @ shift) / power
            rest = error + (1 - kept) * shift
            spread = math.sqrt(rest @ rest / (power * max(shift.size - 1, 1)))
            is_drowned = self._drowns(self._all.layers[later], self._all.layers[key])
            is_undone = kept < min(0.5, 1 - 4 * spread) or (is_drowned and kept < max(0.5, 3 * spread))
            is_undone |= bool(4 * np.sum((given - without) ** 2) < min(error @ error, power))
            if is_undone or self._may_undo(self._all.layers[later], self._all.layers[key]):
                return ancestors(self._nodes, [later], lambda at: at not in own) - {later}
        return set()
