"""Both models on one case, cut into layers at the tensors that match."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError
from ..formats.graph import Array
from ..ops.kernels.tracking import Grid
from .converted import FOUR_BITS, Result
from .dither import Dither
from .flow import Node, Values, ancestors, fitted, is_real
from .losses import Loss, as_numbers, compared, decibels
from .matching import ALIKE, ALIKE_IN_4_BITS, Match, Matcher, Matches
from .ports import Port, Signature

_SUSPICIOUS = 4.0  # times the noise that a layer's rounding explains. The matches around it are then tested.
FOLDED_SUMS = 3  # in one layer, as when a converter folds an attention's scale into its queries and keys
_MOST_ROUNDS = 10  # of mending the matches
_DITHERED_ELEMENTS, _MOST_DITHERS, _DITHERS_OF_LABELS = 64, 8, 32  # a small result is dithered several times
_UNDONE_WITHIN = 2  # layers with weights, within which a quantiser undoes a scaling of its own
EXACT: Array = np.zeros(0)  # in place of a layer's result: what the source makes of the layer's operands


class NoResultError(Exception):
    """The converted model has no result, or one of another shape, where the source has one."""

    @classmethod
    def of_shape(cls, port: Port, given: Sequence[int], wanted: Sequence[int]) -> NoResultError:
        name = port.converted.name
        return cls(f'differs from its source: output "{name}" is {list(given)}, and not {list(wanted)}')


def same_sizes(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two shapes agree, apart from axes of size 1."""
    return [size for size in one if size != 1] == [size for size in other if size != 1]


class States(NamedTuple):
    """What the earlier cases of a sequence have left in each model."""

    source: Any = None
    converted: Any = None


@dataclass(frozen=True, eq=False)
class Layer:
    """The operators of each model from some matched tensors up to the next one."""

    key: int  # of that tensor, in the source
    result: Result
    nodes: tuple[int, ...]  # the source's, in their order
    inside: tuple[int, ...]  # the converted model's tensors
    loss: Loss


class Layers:
    """Raises RefusedError or NoResultError. `known` are the matches of a case like this one."""

    def __init__(
        self, signature: Signature, case: Case, states: States, known: Matches | None = None
    ) -> None:
        self.signature, self.case, self.nodes = signature, case, signature.source.nodes
        self.source = signature.run_source(case, states.source)
        try:
            self.converted = signature.converted.flow.run(case.inputs, states.converted)
        except UndefinedError as error:
            raise NoResultError(f"has no result where its source has one: {error}") from None
        self.states = States(self.source.state, self.converted.state)
        self.results = signature.converted.results(self.converted)
        self._places = {result.indices[-1]: place for place, result in enumerate(self.results)}
        self._order = {key: place for place, key in enumerate(self.nodes)}
        self._measured: dict[tuple[Any, ...], tuple[Array, Loss]] = {}
        self._alike = ALIKE_IN_4_BITS if FOUR_BITS in signature.converted.arithmetic else ALIKE
        self._matcher = Matcher(
            self.nodes, self.source, self.results, (known or {}) | self._ports(), self._alike
        )
        self.own, self.passed = self._matcher.own, self._matcher.passed
        self._matcher.sweep(chooses=known is None)
        for port in signature.outputs:
            # A shape may depend on values, so the source gets its chance on the converted operands too.
            shape = port.as_in_source(
                self.converted.stored[signature.converted.flow.outputs[port.position][0]]
            ).shape
            if not any(
                same_sizes(shape, values[port.key].shape) for values in (self.source.values, self.own)
            ):
                raise NoResultError.of_shape(port, shape, self.source.values[port.key].shape)
        self.layers = self._layers()
        if known is None:
            self._mend_matches()

    @property
    def matches(self) -> Matches:
        return self._matcher.matches

    def _ports(self) -> Matches:
        body, places = self.signature.converted.flow.body, dict[int, int]()
        for place, result in enumerate(self.results):
            places |= dict.fromkeys(result.indices, place)
        sides = ((self.signature.inputs, body.inputs), (self.signature.outputs, body.outputs))
        found = {}
        for ports, indices in sides[::-1]:
            for port in ports:
                place = places[indices[port.position]]
                rank = self.results[place].value.ndim
                found[port.key] = Match(place, port.axes if len(port.axes) == rank else tuple(range(rank)))
        return found

    def given(self, key: int) -> Array:
        """Returns a matched tensor's converted value, in the source's layout."""
        return self._matcher.arranged(self.matches[key], self.own[key])

    def _layers(self) -> dict[int, Layer]:
        matches, layers, unexplained = self.matches, {}, []
        known = {index for match in matches.values() for index in self.results[match.result].indices}
        for key, match in matches.items():
            result, own = self.results[match.result], self.own[key]
            nodes = tuple(
                sorted(ancestors(self.nodes, [key], matches.__contains__), key=self._order.__getitem__)
            )
            inside = tuple(self.signature.converted.inside(result, known))
            before, loss = self._measured.get(facts := (key, match, inside), (None, Loss()))
            if before is not own:
                self._measured[facts] = own, (loss := Loss.of(own, self.given(key), result.grid))
                if loss.exceeds(1.0):
                    unexplained.append(key)
            layers[key] = Layer(key, result, nodes, inside, loss)
        self._explain([layers[key] for key in unexplained], known)
        return layers

    def _explain(self, layers: Collection[Layer], known: Collection[int]) -> None:
        """Measures the noise that each layer's own rounding makes."""
        run, flow = self.converted, self.signature.converted.flow
        grids = ((at, run.grid(at)) for layer in layers for at in layer.inside if at not in known)
        clipping = {at: grid for at, grid in grids if grid}
        errors: dict[int, list[Array]] = {layer.key: [] for layer in layers}
        for seed in range(_DITHERS_OF_LABELS):
            if not (left := [layer for layer in layers if seed < _dithers_for(layer.result.value)]):
                break
            # The chain of a matched result is computed again too, from the operands of its first operator.
            ends = [layer.result.indices[-1] for layer in left]
            inner = {at for layer in left for at in layer.result.indices[:-1] if at not in flow.inputs}
            stored = {at: run.stored[at] for at in known}
            dither = Dither(flow.graph, seed, clipping, self.signature.is_lossy)
            try:
                moved = run.rerun(ends, stored, dither, inner)
            except UndefinedError:
                continue
            for layer, end in zip(left, ends, strict=True):
                if moved[end].shape == layer.result.value.shape:
                    before, after, _ = compared(layer.result.value, run.real(end, moved[end]))
                    errors[layer.key].append(after - before)
        own = {}
        if self.signature.source_rounds and layers:
            own = self.source.rounding(list(errors), {key: self.passed[key] for key in self.matches})
        for layer in layers:
            layer.loss.explain(errors[layer.key])
            layer.loss.explain([own[layer.key].reshape(-1)] if layer.key in own else [])

    def _mend_matches(self) -> None:
        """Drops the matches that only look alike, and adds those that a broken operator has hidden."""
        matcher, tried = self._matcher, set[Any]()
        ports = {port.key for port in (*self.signature.inputs, *self.signature.outputs)}
        for _ in range(_MOST_ROUNDS):
            suspicious = list(filter(self._is_suspicious, self.layers.values()))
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
            matcher.sweep()
            self.layers = self._layers()

    def _is_suspicious(self, layer: Layer) -> bool:
        loss, sums = layer.loss, sum(self.nodes[key].has_weights for key in layer.nodes)
        is_unlike = is_real(self.own[layer.key]) and loss.local.noise > self._alike * loss.local.signal
        return is_unlike or loss.exceeds(_SUSPICIOUS) or (sums > FOLDED_SUMS and loss.unclipped > loss.floor)

    def _hidden(self, layer: Layer) -> dict[int, bool]:
        """Returns the results within a layer, each with whether it is or directly follows a weighted sum.

        A result that is only another one in a new shape is left out.
        """
        nodes, found = self.signature.converted.nodes, dict[int, bool]()
        for index in (at for at in layer.inside if at in self._places and at not in layer.result.indices):
            result = self.results[self._places[index]]
            node = nodes[result.indices[0]]
            operands = [self.results[self._places[at]] for at in node.reads if self._places.get(at) in found]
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
        reads = {read for key in layer.nodes for read in self.nodes[key].reads}
        return {read for read in reads if read in self.layers and self._drowns(self.layers[read], layer)}

    def _drowns(self, layer: Layer, other: Layer) -> bool:
        rounding = decibels(layer.loss.local.signal, max(layer.loss.local.noise, layer.loss.explained))
        return rounding < other.loss.local.sqnr and not self._is_suspicious(layer)

    def _may_undo(self, layer: Layer, earlier: Layer) -> bool:
        """Whether a weighted sum is too wrong itself to show if it undoes a smaller difference before it."""
        sums = [sum(self.nodes[key].has_weights for key in item.nodes) for item in (earlier, layer)]
        is_worse = layer.loss.local.sqnr < earlier.loss.local.sqnr and layer.loss.exceeds(_SUSPICIOUS)
        return (
            sums == [0, 1] and is_worse and any(earlier.key in self.nodes[key].reads for key in layer.nodes)
        )

    def _undone(self, key: int) -> set[int]:
        """If a later layer undoes this tensor's difference, returns the tensors up to that layer.

        SmoothQuant and AWQ scale a tensor and undo that in the next weights, so it is no counterpart.
        A difference that is smaller than the later layer's rounding must be shown to come through.
        """
        try:
            own = self.restored({key: self.own[key]}, _UNDONE_WITHIN)[1]
        except UndefinedError:
            return set()
        for later in (at for at in own if at in self.matches and at != key and is_real(own[at])):
            grid = self.layers[later].result.grid
            values = [
                np.float64(1) * item.reshape(-1) for item in (own[later], self.own[later], self.given(later))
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
            is_drowned = self._drowns(self.layers[later], self.layers[key])
            is_undone = kept < min(0.5, 1 - 4 * spread) or (is_drowned and kept < max(0.5, 3 * spread))
            is_undone |= bool(4 * np.sum((given - without) ** 2) < min(error @ error, power))
            if is_undone or self._may_undo(self.layers[later], self.layers[key]):
                return ancestors(self.nodes, [later], lambda at: at not in own) - {later}
        return set()

    def restored(
        self, values: Values, depth: float = math.inf, clips: bool = True
    ) -> tuple[Mapping[int, Array], Values]:
        """Puts these values in place of their layers' results. Each later layer keeps the error that it had.

        Returns every tensor as it is passed on, and the changed ones as the source computes them.
        It goes on for `depth` layers with weights. Unless it `clips`, what a later layer has lost by
        clipping counts as part of its error, and is not worked out anew.
        """
        changed, own, depths = Values(), Values(), dict[int, int]()
        passed = ChainMap(changed, self.passed)
        for key, node in self.nodes.items():
            reached = [depths[read] for read in node.reads if read in changed]
            if key not in values and (not reached or max(reached) + node.has_weights > depth):
                continue
            depths[key] = max(reached, default=0) + (node.has_weights and key not in values)
            if values.get(key, EXACT) is not EXACT:
                own[key] = changed[key] = values[key]
                continue
            operands = {read: passed[read] for read in node.reads}
            own[key] = changed[key] = self.source.compute(key, operands) if reached else self.own[key]
            if key in self.matches and key not in values:
                grid = self.layers[key].result.grid if clips else None
                changed[key] = _with_error(own[key], self.own[key], self.given(key), grid)
        return passed, own

    def outputs(self, restored: Mapping[int, Array] = {}) -> dict[int, Array]:
        """Returns the converted outputs in the source's layout, or those of `restored`."""
        found = {
            port.key: self.given(port.key) for port in self.signature.outputs if port.key in self.matches
        }
        return found | {
            key: restored[key] for key in found if key in restored and restored[key] is not self.passed[key]
        }

    def main_node(self, layer: Layer) -> Node:
        """Returns the source's node that does the layer's work."""
        computing = [self.nodes[key] for key in layer.nodes if self.nodes[key].computes]
        return max(reversed(computing), key=lambda node: node.has_weights, default=self.nodes[layer.key])


def _with_error(value: Array, wanted: Array, given: Array, grid: Grid | None) -> Array:
    """Returns a new result with the rounding error that the old one had, and clipped as that was."""
    if value.shape != wanted.shape:
        return value
    if not is_real(value):
        first, second = as_numbers(wanted, given)
        return np.where((first == second).reshape(value.shape), value, given)
    value, wanted = (fitted(grid.saturate(item) if grid else item, given) for item in (value, wanted))
    error = given - wanted
    return np.asarray(value + np.where(np.isfinite(error), error, 0))


def _dithers_for(value: Array) -> int:
    if not is_real(value):
        return _DITHERS_OF_LABELS if value.size < _DITHERED_ELEMENTS else _MOST_DITHERS
    return min(_MOST_DITHERS, math.ceil(_DITHERED_ELEMENTS / max(value.size, 1)))
