"""Both models on one case, cut into layers at the tensors that match."""

from __future__ import annotations

import contextlib
import math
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
from .dither import POWER, Dither
from .flow import Node, Values, ancestors, fitted, is_real
from .losses import Loss, as_numbers, compared
from .matching import ALIKE, ALIKE_IN_4_BITS, Match, Matcher, Matches
from .ports import Port, Signature

_DITHERED_ELEMENTS, _MOST_DITHERS, _DITHERS_OF_LABELS = 64, 8, 32  # a small result is dithered several times
_WORTH_A_LOOK = 2.0  # a margin well under that of an alarm; a layer within it needs no closer look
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
        self._order = {key: place for place, key in enumerate(self.nodes)}
        self._measured: dict[tuple[Any, ...], tuple[Array, Loss]] = {}
        alike = ALIKE_IN_4_BITS if FOUR_BITS in signature.converted.arithmetic else ALIKE
        self.matcher = Matcher(self.nodes, self.source, self.results, (known or {}) | self._ports(), alike)
        self.own, self.passed = self.matcher.own, self.matcher.passed
        self.matcher.sweep(chooses=known is None)
        for port in signature.outputs:
            index, _ = signature.converted.flow.outputs[port.position]
            shape, wanted = (
                port.as_in_source(self.converted.stored[index]).shape,
                self.source.values[port.key].shape,
            )
            # A shape may depend on values, so the source gets its chance on the converted operands too.
            if not (same_sizes(shape, wanted) or same_sizes(shape, self.own[port.key].shape)):
                raise NoResultError.of_shape(port, shape, wanted)
        self.layers = self._layers()

    def match_again(self) -> None:
        self.matcher.sweep()
        self.layers = self._layers()

    @property
    def matches(self) -> Matches:
        return self.matcher.matches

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
        return self.matcher.arranged(self.matches[key], self.own[key])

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
        stored = {at: run.stored[at] for at in known}
        for seed in range(_DITHERS_OF_LABELS):
            if not (left := [layer for layer in layers if seed < _dithers_for(layer.result.value)]):
                break
            # The chain of a matched result is computed again too, from the operands of its first operator.
            ends = [layer.result.indices[-1] for layer in left]
            inner = {at for layer in left for at in layer.result.indices[:-1] if at not in flow.inputs}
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
            adds_rounding = self.signature.is_lossy and not self.signature.source_rounds
            if adds_rounding and layer.loss.exceeds(_WORTH_A_LOOK):
                with contextlib.suppress(UndefinedError):
                    layer.loss.last_rounding = self._last_rounding(layer, stored, clipping)

    def _last_rounding(self, layer: Layer, stored: Values, clipping: Mapping[int, Grid]) -> float:
        """Returns how much of a weighted sum's explained noise the quantiser at its end adds, or else 0."""
        run, converted, result = self.converted, self.signature.converted, layer.result
        has_weights = any(converted.nodes[at].has_weights for at in layer.inside)
        if not (result.grid and has_weights) or result.value.size < _DITHERED_ELEMENTS:
            return 0.0
        place = [run.grid(at) for at in result.indices].index(result.grid)
        plain, moved = (
            run.unrounded(result.indices[place], stored, execute, result.indices[:place])
            for execute in (None, Dither(converted.flow.graph, clipping=clipping))
        )
        if plain is None or moved is None or plain.shape != moved.shape:
            return 0.0
        before, after, _ = compared(result.grid.saturate(plain), result.grid.saturate(moved))
        return max(layer.loss.explained - float(np.sum((after - before) ** 2)) / POWER, 0.0)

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
