"""Finds the converted result that stands for each tensor of the source: by name, and else by its values.

The source runs with the matched results in place of its own tensors, so each match helps to find the next.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..ops.arithmetic import FP16
from .converted import Converted, Result
from .source import Source, Values

_ALIKE = 10 ** (-12 / 10)  # noise, as a share of a tensor's variance: 12 dB
_ROUNDING, _HUGE = 1e-8, 1e30
_LEAST_ELEMENTS, _SAMPLED_ELEMENTS = 8, 1024
_MOST_PASSES = 24
# Past a broken layer: the tensors and results to try in each other's place, and how far to look for a match.
_TRIED_TENSORS, _TRIED_RESULTS, _MOST_TRIALS, _AHEAD = 8, 4, 120, 24
_NUMBERED = re.compile(r"\W?[a-z_]{0,16}[\d._]*")  # two exporters may give such a name to different tensors

Axes = tuple[int, ...]


class Match(NamedTuple):
    result: int  # its place among the results
    axes: Axes  # which transpose it, before it is reshaped

    def arranged(self, results: Sequence[Result]) -> Array:
        return results[self.result].value.transpose(self.axes)


Matches = dict[int, Match]


@lru_cache(1024)
def layouts(shape: Axes, wanted: Axes) -> list[Axes]:
    """Returns the order that the axes have, and then each other one that gives the wanted sizes."""
    long, ones = (
        [axis for axis, size in enumerate(shape) if (size > 1) == is_long] for is_long in (True, False)
    )
    sizes = [size for size in wanted if size > 1]
    orders = itertools.permutations(long) if len(long) <= 5 else ()
    fitting = [
        (*ones, *order)
        for order in orders
        if [shape[axis] for axis in order] == sizes and list(order) != long
    ]
    return [tuple(range(len(shape))), *fitting]


def _sample(value: Array) -> Array:
    places = np.arange(value.size) if value.size <= _SAMPLED_ELEMENTS else _places(value.size)
    return np.nan_to_num(value.flat[places].astype(np.float64)).clip(-2e4, _HUGE)  # so that masks agree


@lru_cache(256)
def _places(size: int) -> Array:
    return np.random.default_rng(0).integers(size, size=_SAMPLED_ELEMENTS)


def _noise(wanted: Array, given: Array) -> float:
    variance, given = (
        wanted.var(),
        np.where((given >= _HUGE) & (wanted > FP16.largest), wanted, given),
    )  # an overflow
    return float(np.mean((given - wanted) ** 2) / variance) if variance > 0 else np.inf


class Matcher:
    def __init__(
        self, source: Source, converted: Converted, inputs: Sequence[Array], results: Sequence[Result]
    ) -> None:
        self._source, self._converted, self._inputs, self._results = source, converted, inputs, results
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for place, result in enumerate(results):
            self._by_size[result.value.size].append(place)
        self._samples: dict[tuple[Match, bool], Array] = {}
        self._readers: dict[int, list[int]] = defaultdict(list)
        for key, node in source.nodes.items():
            for read in node.reads:
                self._readers[read].append(key)
        self._trials = _MOST_TRIALS

    def matches(self, plain: Values, ends: Mapping[int, int], by_name: bool) -> Matches:
        """`plain` is the source's own run. `ends` pairs its inputs and outputs with converted tensors."""
        found = self._by_name(plain) if by_name else {}
        for key, index in ends.items():
            own = [place for place, item in enumerate(self._results) if index in item.indices]
            if key in plain and own and self._results[own[0]].value.size == plain[key].size:
                found[key] = min(
                    self._candidates(plain[key], own), key=lambda item: self._noise_of(plain[key], item)
                )
        for _ in range(_MOST_PASSES):
            values = self._run(found)
            # A range that ends at 0 does the work of the clamp after it.
            early = [key for key in found if self._is_clamped(key) and key not in ends]
            for key in [key for key in early if self._noise_of(values[key], found[key]) > _ALIKE]:
                values = {}
                found.setdefault(self._readers[key][0], found.pop(key))
            if values and not (more := self._by_value(values, found) or self._past_a_break(values, found)):
                break
            found |= more if values else {}
        return found

    def _run(self, found: Matches, until: int | None = None) -> Values:
        substitutes = {key: match.arranged(self._results) for key, match in found.items()}
        return self._source.run(self._inputs, substitutes, until)

    def _is_clamped(self, key: int) -> bool:
        return bool(self._readers[key]) and all(
            self._source.nodes[reader].clamps for reader in self._readers[key]
        )

    def _by_name(self, plain: Values) -> Matches:
        body, found = self._converted.body, {}
        named = {
            body.tensors[index].name: place
            for place, item in enumerate(self._results)
            for index in item.indices
        }
        ours = {node.tensor: node.operator for node in self._source.nodes.values() if node.operator}
        theirs = {
            body.tensors[index].name: body.operators[at].name for index, at in self._converted.writers.items()
        }
        is_same_graph = ours.items() <= theirs.items()
        for key, node in self._source.nodes.items():
            place = named.get(node.tensor)
            if place is None or key not in plain or self._results[place].value.shape != plain[key].shape:
                continue
            is_alike = node.operator == theirs.get(node.tensor, "") and not node.tensor[-1:].isdigit()
            if holds_floats(plain[key]) and (
                is_same_graph or is_alike or not _NUMBERED.fullmatch(node.tensor)
            ):
                found[key] = Match(place, tuple(range(plain[key].ndim)))
        return {key: match for key, match in found.items() if not self._is_folded(plain, key, match)}

    def _is_folded(self, plain: Values, key: int, match: Match) -> bool:
        """Whether the result has kept its name, although its operator now does the next ones' work too."""
        own = self._noise_of(plain[key], match)
        while own > _ROUNDING and len(self._readers[key]) == 1:
            key = self._readers[key][0]
            if key not in plain or plain[key].shape != self._results[match.result].value.shape:
                break
            if self._noise_of(plain[key], match) < min(_ALIKE, own / 10):
                return True
        return False

    def _candidates(self, value: Array, places: Sequence[int] | None = None) -> Iterator[Match]:
        for place in self._by_size[value.size] if places is None else places:
            yield from (Match(place, axes) for axes in layouts(self._results[place].value.shape, value.shape))

    def _sample_of(self, match: Match, unrounded: bool = False) -> Array:
        if (match, unrounded) not in self._samples:
            result = self._results[match.result]
            self._samples[match, unrounded] = _sample(
                (result.before if unrounded else result.value).transpose(match.axes)
            )
        return self._samples[match, unrounded]

    def _noise_of(self, value: Array, match: Match) -> float:
        return _noise(_sample(value), self._sample_of(match))

    def _by_value(self, values: Values, found: Matches) -> Matches:
        """Pairs that are each other's nearest.

        A result that its quantiser has ruined is known by its operand.
        """
        taken, more = {match.result for match in found.values()}, Matches()
        for unrounded in (False, True):
            pairs = []
            for order, (key, value) in enumerate(values.items()):
                if key in found or key in more or value.size < _LEAST_ELEMENTS or not holds_floats(value):
                    continue
                if unrounded and self._is_clamped(key):
                    continue
                free = [at for at in self._by_size[value.size] if at not in taken]
                free = [at for at in free if len(self._results[at].indices) > 1] if unrounded else free
                wanted = _sample(value)
                noises = (
                    (_noise(wanted, self._sample_of(item, unrounded)), item)
                    for item in self._candidates(value, free)
                )
                pairs += [(noise, order, match, key) for noise, match in noises if noise < _ALIKE]
            for _, _, match, key in sorted(pairs):
                if key not in more and match.result not in taken:
                    more[key] = match
                    taken.add(match.result)
        return more

    def _past_a_break(self, values: Values, found: Matches) -> Matches:
        """Nothing matches after a broken layer, until the right result stands in for its tensor."""
        nodes, taken = self._source.nodes, {match.result for match in found.values()}
        wrong: dict[int, float] = {}  # with its noise
        spoilt: set[int] = set()
        for key in values.keys() & found.keys():
            noise, inside = self._noise_of(values[key], found[key]), self._before(key, found) - found.keys()
            # Pooling may all but hide a break, so a stretch of several weighted layers is always looked into.
            if noise > (_ROUNDING if sum(nodes[at].has_weights for at in {key, *inside}) > 1 else _ALIKE):
                wrong[key] = noise
                spoilt |= inside
        order, unmatched = list(nodes), [key for key in values if holds_floats(values[key])]
        for key in [key for key in unmatched if key in spoilt and values[key].size >= _LEAST_ELEMENTS][
            :_TRIED_TENSORS
        ]:
            until = order[min(order.index(key) + _AHEAD, len(order) - 1)]
            start = max((found[at].result for at in self._before(key, found) & found.keys()), default=0)
            places = [
                place for place in self._by_size[values[key].size] if place >= start and place not in taken
            ][:_TRIED_RESULTS]
            # An activation that is lost leaves its operand's result in its place.
            operands = [
                found[at].result for at in nodes[key].reads if at in found and not nodes[key].has_weights
            ]
            places += [
                place
                for place in operands
                if len(nodes[key].reads) == 1
                and place in self._by_size[values[key].size]
                and not nodes[key].moves
            ]
            for match in self._candidates(values[key], places):
                if (trials := self._trials) <= 0:
                    return {}
                self._trials = trials - 1
                with contextlib.suppress(UndefinedError):
                    if self._leads_on(key, match, self._run(found | {key: match}, until), found, wrong):
                        return {key: match}
        return {}

    def _before(self, key: int, found: Matches) -> set[int]:
        """Returns the tensors that it is made of, back to the matched ones."""
        seen: set[int] = set()
        pending = [key]
        while pending:
            reads = set(self._source.nodes[pending.pop()].reads) - seen
            seen |= reads
            pending += [read for read in reads if read not in found]
        return seen

    def _leads_on(
        self, key: int, match: Match, values: Values, found: Matches, wrong: Mapping[int, float]
    ) -> bool:
        """Whether a later layer that mixes its operand's elements now agrees, which chance does not bring
        about.
        """
        if any(
            self._noise_of(values[at], found[at]) < min(_ALIKE, wrong[at] / 10)
            for at in wrong
            if at in values
        ):
            return True
        given = np.sort(self._results[match.result].value, axis=None)
        return any(
            later.result > match.result
            and (
                values[at].size != given.size
                or _noise(_sample(given), _sample(np.sort(values[at], axis=None))) > _ALIKE
            )
            and key in self._before(at, found | {key: match})
            for at, later in self._by_value(values, found | {key: match}).items()
        )
