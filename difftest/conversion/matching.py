"""Finds the converted result that stands for each tensor of the source, by their values.

The source runs with each matched result in place of its own tensor, so errors never add up, and each match
helps to find the next. Names are not used: converters change them, and reuse them for other values.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import ChainMap, defaultdict
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import Array
from ..ops.arithmetic import FP16
from .converted import Result
from .flow import Node, Run, Values, fitted, is_real
from .losses import MASKED

ALIKE = 10 ** (-12 / 10)  # noise, as a share of a tensor's variance: 12 dB
ALIKE_IN_4_BITS = 10 ** (-5 / 10)
_ROUNDING, _EXACT = 1e-9, 3e-14  # likewise, of a float32 layer and of one float32 rounding
_LEAST_ELEMENTS, _FEW_ELEMENTS, _SAMPLED_ELEMENTS = 3, 8, 512
_ALIKE_IF_FEW = 1e-4  # since a few elements may be alike by chance
_NEARER = 0.9  # times another distance
_FUSED_NODES = 8  # how many nodes after a tensor may be part of the same converted operator
# Past a broken layer: the tensors and results to try in each other's place, and how far to look for a match.
_TRIED_TENSORS, _TRIED_RESULTS, _LIKEST_RESULTS, _MOST_TRIALS, _AHEAD = 24, 6, 2, 400, 24

Axes = tuple[int, ...]


class Match(NamedTuple):
    result: int  # its place among the results
    axes: Axes  # which transpose it, before it is reshaped


Matches = dict[int, Match]


@lru_cache(1024)
def layouts(shape: Axes, wanted: Axes) -> list[Axes]:
    """Returns the order that the axes have, and then each other one that gives the wanted sizes."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    ones = [axis for axis in range(len(shape)) if axis not in long]
    sizes = [size for size in wanted if size > 1]
    orders = itertools.permutations(long) if len(long) <= 5 else ()
    fitting = (order for order in orders if [shape[axis] for axis in order] == sizes and list(order) != long)
    return [tuple(range(len(shape))), *((*ones, *order) for order in fitting)]


@lru_cache(256)
def _places(size: int) -> Array:
    if size <= _SAMPLED_ELEMENTS:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=_SAMPLED_ELEMENTS)


class _Candidates(NamedTuple):
    """The results that have the size of one shape, in each layout that fits it."""

    matches: list[Match]
    samples: Array  # a row for each, and then again before its quantiser
    squares: Array  # the sum of each row's

    def distances(self, sample: Array) -> Array:
        """Returns each row's squared distance. It is only as exact as the rows' own squares are."""
        return np.asarray(np.maximum(self.squares - 2 * (self.samples @ sample) + sample @ sample, 0))


class Matcher:
    """`fixed` has the matches that are not up for choice, and `banned` the tensors that get none.

    A result with more noise than `alike` is no match by its values alone.
    """

    def __init__(
        self, nodes: Mapping[int, Node], run: Run, results: Sequence[Result], fixed: Matches, alike: float
    ) -> None:
        self._nodes, self._run, self._results = nodes, run, results
        self.fixed, self.banned = dict(fixed), set[int]()
        self.alike = alike
        self.matches: Matches = {}
        self.own: Values = {}  # each tensor as the source computes it from the tensors before it
        self.passed: Values = {}  # as the later nodes read it: its match, if it has one
        self.readers: dict[int, list[int]] = defaultdict(list)
        for key, node in nodes.items():
            for read in node.reads:
                self.readers[read].append(key)
        # A tensor that the source goes on to round is matched after that, as the results are.
        self.banned |= {key for key, own in self.readers.items() if all(nodes[at].recodes for at in own)}
        self._by_size: dict[int, list[int]] = defaultdict(list)
        for place, result in enumerate(results):
            if is_real(result.value):
                self._by_size[result.value.size].append(place)
        self._largest = FP16.largest if any(item.before.dtype == np.float16 for item in results) else 1e30
        self._candidates: dict[Axes, _Candidates] = {}
        self._arranged: dict[tuple[Match, Axes], Array] = {}
        self._operands: dict[int, list[Array]] = {}  # that `own` was computed from
        self._closest: Array | None = None  # by result: its distance from the source's plain run
        self._trials = _MOST_TRIALS

    def sweep(self, chooses: bool = True) -> None:
        """Runs the source, and matches each tensor as it comes. Only what has changed is computed again."""
        self.matches, taken = {}, {match.result for match in self.fixed.values()}
        reached: dict[int, int] = {}  # the last converted operator that each tensor depends on
        for key, node in self._nodes.items():
            operands = [self.passed[read] for read in node.reads]
            if all(a is self._run.values[read] for a, read in zip(operands, node.reads, strict=True)):
                self.own[key] = self._run.values[key]
            elif list(map(id, operands)) != list(map(id, self._operands.get(key, ()))):
                self.own[key] = self._run.compute(key, self.passed)
            self._operands[key] = operands
            match, reached[key] = self.fixed.get(key), max((reached[read] for read in node.reads), default=-1)
            if match is None and chooses and key not in self.banned:
                match = self._nearest(key, self.own[key], self.passed, taken)
                # A result is computed after those that it is made of.
                match = match if match and self._results[match.result].position >= reached[key] else None
            self.passed[key] = self.own[key]
            if match and self._results[match.result].value.size == self.own[key].size:
                self.matches[key] = match
                taken.add(match.result)
                reached[key] = self._results[match.result].position
                if is_real(self.own[key]):
                    self.passed[key] = self.arranged(match, self.own[key])

    def arranged(self, match: Match, like: Array) -> Array:
        if (match, like.shape) not in self._arranged:
            value = self._results[match.result].value.transpose(match.axes)
            self._arranged[match, like.shape] = (
                fitted(value, like) if is_real(value) else value.reshape(like.shape)
            )
        return self._arranged[match, like.shape]

    def _sample(self, value: Array) -> Array:
        """Returns some elements, clipped so that two masks agree, and an overflow with a large value."""
        return np.nan_to_num(value.flat[_places(value.size)].astype(np.float64)).clip(MASKED, self._largest)

    def _candidates_for(self, shape: Axes, size: int) -> _Candidates:
        if shape not in self._candidates:
            results = ((at, self._results[at]) for at in self._by_size[size])
            matches = [Match(at, axes) for at, item in results for axes in layouts(item.value.shape, shape)]
            pairs = [(self._results[match.result], match.axes) for match in matches]
            rows = [self._sample(item.value.transpose(axes)) for item, axes in pairs]
            rows += [self._sample(item.before.transpose(axes)) for item, axes in pairs]
            samples = np.array(rows).reshape(len(rows), len(_places(size)))
            self._candidates[shape] = _Candidates(matches, samples, np.einsum("ij,ij->i", samples, samples))
        return self._candidates[shape]

    def _can_match(self, value: Array) -> bool:
        return value.size >= _LEAST_ELEMENTS and is_real(value) and value.size in self._by_size

    def _nearest(
        self, key: int, value: Array, passed: Mapping[int, Array], taken: Collection[int]
    ) -> Match | None:
        """Returns the nearest result, unless that belongs to another tensor.

        If no quantised value is near, it tries the values before quantisation.
        """
        if not self._can_match(value) or not (found := self._candidates_for(value.shape, value.size)).matches:
            return None
        sample, count = self._sample(value), len(found.matches)
        variance, distances = sample.var() * sample.size, found.distances(sample)
        distances = np.maximum(distances, variance * _EXACT + 1e-15 * (sample @ sample))
        row = _first_nearest(distances[:count])
        alike = variance * (self.alike if value.size >= _FEW_ELEMENTS else _ALIKE_IF_FEW)
        if distances[row] < alike:
            if self._belongs_to_another(key, found, row, distances[row] - _ROUNDING * variance):
                return None
        elif not distances[row := count + _first_nearest(distances[count:])] < alike:
            return None
        if (match := found.matches[row % count]).result in taken:
            return None
        if row < count and distances[row] <= 10 * _EXACT * variance:
            return match
        return None if self._is_fused(key, value, passed, match, distances[row], row >= count) else match

    def _belongs_to_another(self, key: int, found: _Candidates, row: int, distance: float) -> bool:
        """Whether, in the source's own run, another tensor is far nearer to this result."""
        if self._closest is None:
            self._closest = np.full(len(self._results), np.inf)
            for value in filter(self._can_match, self._run.values.values()):
                own = self._candidates_for(value.shape, value.size)
                distances = own.distances(self._sample(value))[: len(own.matches)]
                np.minimum.at(self._closest, [match.result for match in own.matches], distances)
        if (plain := self._sample(self._run.values[key])).shape == found.samples[row].shape:
            distance = min(distance, np.sum((plain - found.samples[row]) ** 2))
        return bool(distance > 2 * self._closest[found.matches[row].result])

    def _is_fused(
        self, key: int, value: Array, passed: Mapping[int, Array], match: Match, distance: float, before: bool
    ) -> bool:
        """Whether the result is nearer to a tensor that soon follows, as after a bias or an activation."""
        later: dict[int, Array] = {key: value}
        values, pending = ChainMap(later, passed), list(self.readers[key])  # type: ignore[arg-type]
        result = self._results[match.result]
        if before and result.grid and result.grid.low == 0:  # that range does the work of a clamp
            return any(self._nodes[at].clamps for at in pending)
        wanted = self._sample((result.before if before else result.value).transpose(match.axes))
        gaps = []
        while pending and len(later) <= _FUSED_NODES:
            node = self._nodes[at := pending.pop(0)]
            if at in later or node.has_weights or not all(read in values for read in node.reads):
                continue
            with contextlib.suppress(UndefinedError):
                later[at] = self._run.compute(at, {read: values[read] for read in node.reads})
                pending += self.readers[at]
                if node.computes and later[at].shape == value.shape and is_real(later[at]):
                    gaps.append(np.sum((self._sample(later[at]) - wanted) ** 2))
        return bool(min(gaps, default=math.inf) < _NEARER * distance)

    def split(self, end: int, inside: Sequence[int], results: Mapping[int, bool]) -> bool:
        """Fixes one more match within a layer that is wrong, and returns whether it found one.

        Nothing matches after a broken operator. But with the right result in place of its tensor, the later
        operators agree again. `inside` has the layer's tensors in order. So has `results`, and says of each
        whether a weighted sum has made it.
        """
        free = (key for key in inside if key != end and key not in self.banned and self._nodes[key].computes)
        for key in itertools.islice((at for at in free if self._can_match(self.own[at])), _TRIED_TENSORS):
            is_clamped = all(self._nodes[at].clamps for at in self.readers[key])
            gaps = {}
            for match in self._likely(key, results):
                if is_clamped and self._results[match.result].value.min() >= 0:
                    continue  # it stands for the clamp's result
                self._trials -= 1
                with contextlib.suppress(UndefinedError):
                    if self._trials >= 0:
                        gaps[match] = self._gap_with(key, match, end, inside[inside.index(key) + 1 :])
            if (least := min(gaps.values(), default=math.inf)) < math.inf:
                self.fixed[key] = min(match for match, gap in gaps.items() if gap <= 2 * least + _ROUNDING)
                return True
        return False

    def _likely(self, key: int, results: Mapping[int, bool]) -> list[Match]:
        """Returns the results that are most like the tensor, if any are, and then the first of its kind."""
        value = self.own[key]
        found, sample = self._candidates_for(value.shape, value.size), self._sample(value)
        rows = [row for row, match in enumerate(found.matches) if match.result in results]
        centred, sample = (
            found.samples[rows] - found.samples[rows].mean(axis=1, keepdims=True),
            sample - sample.mean(),
        )
        likeness = np.abs(centred @ sample) / (
            np.linalg.norm(centred, axis=1) * np.linalg.norm(sample) + 1e-300
        )
        alike = [
            rows[at]
            for at in np.argsort(-likeness.round(6), kind="stable")[:_LIKEST_RESULTS]
            if likeness[at] > 0.5
        ]
        kind = (at for at in rows if results[found.matches[at].result] or not self._nodes[key].has_weights)
        first = list(dict.fromkeys(found.matches[at].result for at in kind))[:_TRIED_RESULTS]
        matches = [*(found.matches[at] for at in alike), *(at for at in found.matches if at.result in first)]
        return list(dict.fromkeys(matches))

    def _gap_with(self, key: int, match: Match, end: int, later: Iterable[int]) -> float:
        """Returns the relative noise at the first later operator that finds its result with this match.

        The layer's end counts if it comes far nearer. It returns infinity if there is none.
        """
        changed: MutableMapping[int, Array] = {key: self.arranged(match, self.own[key])}
        values, weighted = ChainMap(changed, self.passed), 0
        taken = {match.result, *(item.result for item in self.matches.values())}
        for at in later:
            node = self._nodes[at]
            if not any(read in changed for read in node.reads):
                continue
            value = changed[at] = self._run.compute(at, {read: values[read] for read in node.reads})
            if at == end:
                given = self.arranged(self.matches[end], self.own[end])
                is_nearer = value.shape == given.shape and 4 * _gap(value, given) < _gap(self.own[end], given)
                return _gap(value, given) if is_nearer else math.inf
            if node.computes and (found := self._nearest(at, value, values, taken)):
                given = self.arranged(found, value)
                operands = (values[read] for read in node.reads if values[read].shape == value.shape)
                if all(10 * _gap(value, given) < _gap(operand, given) for operand in operands):
                    return _gap(value, given)
            weighted += node.has_weights
            if weighted > 2 or len(changed) > _AHEAD:
                break
        return math.inf


def _first_nearest(distances: Array) -> int:
    """Of results that differ only by their shape or by a tiny bias, this takes the first."""
    return int(np.argmax(distances <= distances.min() / _NEARER))


def _gap(one: Array, other: Array) -> float:
    """Returns the power of the difference, over that of `other`."""
    first, second = (np.nan_to_num(item.astype(np.float64)).clip(MASKED, 1e30) for item in (one, other))
    return float(np.sum((first - second) ** 2) / (np.sum(second**2) or 1.0))
