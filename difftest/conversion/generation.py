"""Generates the cases that test a conversion's structure and weights."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ..cases import language, overrides
from ..cases.case import Case
from ..cases.fixed_cache import FixedCacheSource
from ..cases.generation import CaseSource, case_source
from ..cases.schedule import sequences
from ..errors import UnsupportedError
from ..formats.graph import Array, Tensor
from ..formats.storage import holds_floats, integer_range
from ..ops.branches import branches_of
from ..ops.rounding import is_quantized
from ..options import Options
from .pairing import Pairing
from .ports import Port, Signature

_DRAWN = 12  # cases of each signature to choose from
_LONGEST_SEQUENCE = 3


class Generated:
    """`main` has sequences of each signature, best first; the later ones replace any that the source refuses.

    `extra` has cases that only one of the models may take: other sizes, repeated indices, and other branches.
    """

    def __init__(self, pairing: Pairing, options: Options, seed: int) -> None:
        self._options, self._random = options, np.random.default_rng(seed)
        self._graph = graph = pairing.with_source_names(pairing.graph)
        self.main: dict[int, list[tuple[Case, ...]]] = {number: [] for number in pairing.signatures}
        self.extra: list[Case] = []
        shapes = {
            overrides.input_names(graph, number)[port.position][-2]: shape
            for number, signature in pairing.signatures.items()
            for port in signature.inputs
            if (shape := _fixed_shape(port))
        }
        is_plain = any(signature.unpaired_inputs for signature in pairing.signatures.values())
        try:
            source = case_source(
                graph,
                seed=seed,
                values="ordinary",
                ranges=options.ranges,
                shapes={} if is_plain else shapes | dict(options.shapes),
                deadline=pairing.deadline,
                has_large=False,
            )
        except UnsupportedError:
            return
        is_decoder = not isinstance(source, CaseSource)
        count = _LONGEST_SEQUENCE + len(graph.entries) if is_decoder else _DRAWN * len(graph.entries)
        drawn = [case for case in islice(source, count) if case.subgraph in pairing.signatures]
        is_as_drawn = isinstance(source, FixedCacheSource)
        cases = [
            case if is_as_drawn else self._ordinary(pairing.signatures[case.subgraph], case, drawn)
            for case in drawn
        ]
        if not (pairing.source_graph and pairing.source_graph.is_stateful):
            cases = [replace(case, fresh=True) for case in cases]
        for sequence in sequences(cases):
            self.main[sequence[0].subgraph].append(sequence[: _LONGEST_SEQUENCE * len(graph.entries)])
        for number, own in self.main.items():
            if own and not is_decoder:
                own[:] = _varied_first(own)
                own[:] = [
                    self._masked(pairing.signatures[number], item, at % 2) for at, item in enumerate(own)
                ]
                self.extra += self._extra(pairing.signatures[number], [case for item in own for case in item])
        if isinstance(source, CaseSource):
            self.extra += self._down_each_branch(pairing, source, seed)

    def _down_each_branch(self, pairing: Pairing, source: CaseSource, seed: int) -> Iterator[Case]:
        """Yields cases for the branches of both models, since a converter may have dropped or changed one."""
        sources, graph = [source], pairing.source_as_converted()
        if graph and any(branches_of(graph, entry.subgraph) for entry in graph.entries):
            with contextlib.suppress(UnsupportedError):
                ranges, shapes, deadline = self._options.ranges, self._options.shapes, pairing.deadline
                sources.append(CaseSource(graph, seed=seed, ranges=ranges, shapes=shapes, deadline=deadline))
        for case in (case for item in sources for case in item.down_each_branch()):
            if case.subgraph in pairing.signatures:
                yield pairing.signatures[case.subgraph].with_plain_inputs(case)

    @property
    def first(self) -> list[Case]:
        return [own[0][0] for own in self.main.values() if own][:1]

    def _ordinary(self, signature: Signature, case: Case, drawn: Sequence[Case]) -> Case:
        """Gives real inputs noise of unit size, since a degenerate input hides wrong weights."""
        names, inputs = overrides.input_names(self._graph, case.subgraph), list(case.inputs)
        ranges = overrides.matched(self._options.ranges, names)
        for at, tensor in enumerate(signature.converted.flow.body.input_tensors):
            value, is_mask = inputs[at], any("mask" in name.lower() for name in names[at])
            if at == signature.roles.get("tokens") and value.size:
                seen = np.concatenate(
                    [item.inputs[at].flat for item in drawn if item.subgraph == case.subgraph]
                )
                inputs[at] = self._random.integers(
                    seen.min(), seen.max(), value.shape, value.dtype, endpoint=True
                )
            elif not (is_mask or language.is_cache(tensor.name) or tensor.is_primitive):
                inputs[at] = self._noise(value, tensor, ranges.get(at))
        if signature.unpaired_inputs and "tokens" in signature.roles:  # so it must be a first prompt
            at, mask = signature.roles["tokens"], signature.roles.get("mask")
            inputs[at] = np.resize(inputs[at], _token_shape(signature) or inputs[at].shape)
            if mask is not None:
                inputs[mask] = np.ones(inputs[at].shape, inputs[mask].dtype)
        return signature.with_plain_inputs(replace(case, inputs=tuple(inputs)))

    def _masked(self, signature: Signature, sequence: tuple[Case, ...], pads: int) -> tuple[Case, ...]:
        """Gives a case a full attention mask, or one whose last row ends early, as fused attention needs."""
        (case, *rest), at = sequence, signature.roles.get("mask")
        given = overrides.matched(self._options.ranges, overrides.input_names(self._graph, case.subgraph))
        if at is None or at in given or at in signature.unpaired_inputs or rest or case.inputs[at].ndim != 2:
            return sequence
        mask = np.ones_like(case.inputs[at])
        if pads and mask.size:
            mask[-1, (mask.shape[1] + 1) // 2 :] = 0
        return (replace(case, inputs=(*case.inputs[:at], mask, *case.inputs[at + 1 :])),)

    def _noise(self, value: Array, tensor: Tensor, given: tuple[float, float] | None) -> Array:
        if is_quantized(tensor) and not given:
            low, high = integer_range(tensor.dtype)
            return np.asarray(self._random.integers(low, high, value.shape, endpoint=True), value.dtype)
        if not holds_floats(value) or given:
            return value
        return np.asarray(self._random.standard_normal(value.shape), value.dtype)

    def _extra(self, signature: Signature, cases: Sequence[Case]) -> Iterator[Case]:
        first, names = cases[0], overrides.input_names(self._graph, signature.subgraph)
        if not first.fresh or signature.unpaired_inputs:
            return
        given, inputs = overrides.matched(self._options.shapes, names), list(first.inputs)
        # The generator keeps to the sizes at which the converted model runs, so it misses a frozen one.
        for port in (item for item in signature.inputs if item.position not in given):
            value, tensor = inputs[port.position], port.converted
            theirs = {(port.axes or range(value.ndim))[axis] for axis in port.source.dynamic_axes}
            own = [case.inputs[port.position].shape for case in cases if case.subgraph == first.subgraph]
            stuck = [
                axis for axis in tensor.dynamic_axes if axis in theirs and len({at[axis] for at in own}) == 1
            ]
            if stuck and value.size and not tensor.is_bounded:
                inputs[port.position] = np.pad(
                    value, [(0, axis in stuck) for axis in range(value.ndim)], "wrap"
                )
        if any(new is not old for new, old in zip(inputs, first.inputs, strict=True)):
            yield replace(first, inputs=tuple(inputs))
        if any(node.accumulates for node in signature.source.nodes.values()):
            yield replace(
                first,
                inputs=tuple(map(_repeating, first.inputs, signature.converted.flow.body.input_tensors)),
            )


def _fixed_shape(port: Port) -> tuple[int, ...]:
    """Returns the source's shape in the converted model's order, if only the source insists on one."""
    if not port.converted.dynamic_axes or port.source.dynamic_axes or not port.source.is_ranked:
        return ()
    return tuple(port.source.shape[axis] for axis in np.argsort(port.axes or range(len(port.source.shape))))


def _token_shape(signature: Signature) -> tuple[int, ...]:
    ports = (port for port in signature.inputs if port.position == signature.roles.get("tokens"))
    return next(map(_fixed_shape, ports), ())


def _repeating(value: Array, tensor: Tensor) -> Array:
    """Returns indices of which each is there twice."""
    if value.dtype.kind not in "iu" or is_quantized(tensor) or not value.ndim:
        return value
    return np.ascontiguousarray(value[np.arange(len(value)) // 2])


def _varied_first(found: Sequence[tuple[Case, ...]]) -> list[tuple[Case, ...]]:
    """Puts one sequence of each shape first, and among those the ones with the fewest axes of size 1."""
    seen: dict[object, int] = {}

    def rank(sequence: tuple[Case, ...]) -> tuple[int, int]:
        shapes = tuple(value.shape for value in sequence[0].inputs)
        seen[shapes] = seen.get(shapes, -1) + 1
        return seen[shapes], sum(size < 2 for shape in shapes for size in shape)

    return sorted(found, key=rank)
