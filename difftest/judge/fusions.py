"""Groups of operators that runtimes may run as one, with their bounds and the one that does the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..formats.graph import Array, Graph, Site, Subgraph
from ..formats.storage import constant_value, dtype_name, is_float
from ..ops.arithmetic import OF_DTYPE
from ..ops.cutting import derived_constants
from ..ops.rounding import Expectation, is_quantized
from ..ops.table import definition_of, traits_of
from ..ops.traits import Trait
from .bytediff import equal_in_value, same_layouts

_NEAR = 8  # positions. A reader further away than this, as a residual sum is, belongs to another group.
_LARGEST_GROUP = 16
# A sampled spread grows with each rounding that it passes. Rounding to a step counts as several.
_MOST_ROUNDINGS, _ROUNDINGS_IN_A_STEP = 32, 8

_CONVERTING, _MOVING, _CLAMPING, _ADDING, _COMPUTING, _MULTIPLYING = range(6)  # by the work that they do
_CONVERTS = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.CASTS
_EXACT = Trait.MOVES | Trait.ALIASES | Trait.READS_SHAPE | Trait.STRUCTURAL


class Neighbours:
    """The operators of one subgraph, by position, with those that read their results."""

    def __init__(self, graph: Graph, subgraph: int) -> None:
        self._body = body = graph.subgraphs[subgraph]
        definitions = [definition_of(graph.format, operator) for operator in body.operators]
        self._traits = [item.traits for item in definitions]
        self._sums = [item.sums is not None for item in definitions]
        self._multiplies = [item.sums is not None and item.sums.has_products for item in definitions]
        self._derived = derived_constants(graph.format, body)
        writers: dict[int, int] = {}
        self._readers: list[list[int]] = [[] for _ in body.operators]
        for position, operator in enumerate(body.operators):
            for source in {writers[index] for index in operator.operands if index in writers}:
                self._readers[source] += [] if Trait.READS_SHAPE in self._traits[position] else [position]
            writers.update(dict.fromkeys(operator.outputs, position))

    def kind_of_edge(self, position: int) -> tuple[str, ...]:
        names = [self._body.operators[at].name for at in (position, *self._readers[position])]
        return names[0], *sorted(set(names[1:]))

    def usually_fused(self) -> set[int]:
        """Returns the operators whose results runtimes often keep to themselves, with other rounding."""
        found, sizes = set(), [1] * len(self._readers)
        for position, readers in enumerate(self._readers):
            if sizes[position] < _LARGEST_GROUP and self._fuses(position, sizes[position] > 1):
                found.add(position)
                for reader in readers:  # readers that meet again must not count their source twice
                    sizes[reader] = max(sizes[reader], sizes[position] + 1)
        return found

    def within_formulas(self) -> set[int]:
        """Returns the tensors that may lie inside a formula that is computed in one piece, such as GELU."""
        return {
            index
            for position, readers in enumerate(self._readers)
            if self._traits[position] & (Trait.POINTWISE | Trait.MOVES) or self._sums[position]
            if not self._multiplies[position] and not all(self._multiplies[at] for at in readers)
            for index in self._body.operators[position].outputs
        }

    def _fuses(self, position: int, ends_a_chain: bool) -> bool:
        readers, traits = self._readers[position], self._traits[position]
        if not readers or len(self._body.operators[position].outputs) != 1 or Trait.QUANTIZES in traits:
            return False
        if Trait.DEQUANTIZES in traits or self.is_quantized_next(position):
            return True
        if all(self._multiplies[reader] for reader in readers):  # a transposition or a scale
            return (
                len(readers) == 1
                and not ends_a_chain
                and bool(traits & Trait.MOVES or self._scales(position))
            )
        if Trait.ADDS in traits and len(readers) == 1 and self._normalizes(readers[0]):
            return True
        if not (Trait.POINTWISE in traits or self._sums[position]) or Trait.CLAMPS in traits:
            return False
        return all(
            reader - position <= _NEAR
            and Trait.CLAMPS not in self._traits[reader]
            and (
                Trait.POINTWISE in self._traits[reader]
                or (self._sums[reader] and not self._multiplies[reader])
            )
            for reader in readers
        )

    def is_quantized_next(self, position: int) -> bool:
        """Whether its result is only clamped or moved, and then quantised."""
        readers = self._readers[position]
        return bool(readers) and all(
            Trait.QUANTIZES in self._traits[reader]
            or (self._traits[reader] & (Trait.CLAMPS | Trait.MOVES) and self.is_quantized_next(reader))
            for reader in readers
        )

    def _normalizes(self, position: int) -> bool:
        has_weights = len(self._body.operators[position].operands) > 1
        return Trait.ROWWISE in self._traits[position] and has_weights and not self._multiplies[position]

    def _scales(self, position: int) -> bool:
        tensors = (self._body.tensors[index] for index in self._body.operators[position].operands)
        has_scalar = any(tensor.constant is not None and tensor.size == 1 for tensor in tensors)
        return has_scalar and self._traits[position] & (Trait.POINTWISE | Trait.CLAMPS) == Trait.POINTWISE

    def main_operator(self, hides: bool = False, among: Sequence[int] = ()) -> int:
        """Returns the operator that does the work, if these go wrong only together.

        If the fault `hides` when an inner tensor is an output, it lies in what is handed over. Then the first
        fused group is to blame, and a product starts a new one unless all before it only prepare operands.
        """
        group: list[int] = []
        for position in among or range(len(self._readers)):
            sources = (at for at in group if self._rank(at) > _MOVING and not self._scales(at))
            if hides and self._multiplies[position] and any(self._feeds(at, position) for at in sources):
                break
            group.append(position)
        return max(group, key=lambda at: (self._rank(at), -at if hides and self._rank(at) > _MOVING else at))

    def computes(self, position: int) -> bool:
        return self._rank(position) >= _ADDING

    def ends_a_group(self, position: int) -> bool:
        """Whether runtimes run such an operator as the end of the one before it."""
        return bool(self._traits[position] & (Trait.QUANTIZES | Trait.CLAMPS | Trait.ADDS))

    def _feeds(self, source: int, target: int) -> bool:
        reached = {source}
        for position in range(source, target):
            reached.update(self._readers[position] if position in reached else ())
        return target in reached

    def _rank(self, position: int) -> int:
        traits = self._traits[position]
        if traits & _CONVERTS or self._derived.intersection(self._body.operators[position].outputs):
            return _CONVERTING
        if traits & _EXACT and not self._body.operators[position].callees:
            return _MOVING
        if traits & (Trait.CLAMPS | Trait.ADDS):
            return _CLAMPING if Trait.CLAMPS in traits else _ADDING
        return _MULTIPLYING if self._multiplies[position] else _COMPUTING


def is_short(graph: Graph) -> bool:
    """Whether so few roundings follow each other that a sampled spread is tight enough to pass a result."""
    return all(_roundings_in_a_row(graph, body) <= _MOST_ROUNDINGS for body in graph.subgraphs)


def is_linear(graph: Graph) -> bool:
    """Whether it only sums, clamps, moves and converts, so that no small error has a large effect."""
    plain = Trait.MOVES | Trait.READS_SHAPE | Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.ADDS | Trait.CLAMPS
    definitions = (definition_of(graph.format, operator) for _, operator in graph.operators())
    return all(item.sums or item.traits & plain for item in definitions)


def _roundings_in_a_row(graph: Graph, body: Subgraph) -> int:
    depths: dict[int, int] = {}
    for operator in body.operators:
        traits = traits_of(graph.format, operator)
        results = [body.tensors[index] for index in operator.outputs]
        if traits & (_EXACT | Trait.CLAMPS):
            own = 0
        elif Trait.QUANTIZES in traits or any(map(is_quantized, results)):
            own = _ROUNDINGS_IN_A_STEP
        else:
            own = any(is_float(tensor.dtype) for tensor in results)
        depth = own + max((depths.get(index, 0) for index in operator.operands), default=0)
        depths.update(dict.fromkeys(operator.outputs, depth))
    return max(depths.values(), default=0)


def recast_sites(graph: Graph) -> set[Site]:
    """Returns the casts that only feed casts. Their rounding is what the model asks for, and no error."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        casts = [Trait.CASTS in traits_of(graph.format, operator) for operator in body.operators]
        read: dict[bool, set[int]] = {False: set(), True: set()}
        for operator, is_cast in zip(body.operators, casts, strict=True):
            read[is_cast].update(operator.operands)
        sites |= {
            Site(number, position)
            for position, operator in enumerate(body.operators)
            if casts[position] and operator.outputs[0] in read[True] - read[False]
            if all(is_float(body.tensors[index].dtype) for index in (operator.inputs[0], *operator.outputs))
        }
    return sites


def requantizing_sites(graph: Graph) -> set[Site]:
    """ONNX writes an integer kernel as DequantizeLinear, a float operator, and these QuantizeLinear."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        dequantized: set[int] = set()
        results: set[int] = set()
        for position, operator in enumerate(body.operators):
            source = operator.inputs[0] if operator.inputs else None
            traits = traits_of(graph.format, operator)
            if Trait.DEQUANTIZES in traits:
                dequantized.update(operator.outputs)
            elif Trait.QUANTIZES in traits:
                if source in results or source in dequantized:
                    sites.add(Site(number, position))
            elif source in dequantized and Trait.MOVES in traits:  # a quantiser may move across these
                dequantized.update(operator.outputs)
            elif source in dequantized or (source in results and traits & (Trait.CLAMPS | Trait.MOVES)):
                results.update(operator.outputs)
    return sites


def are_steps_apart(graph: Graph, first: Sequence[Array], second: Sequence[Array], steps: int) -> bool:
    """Whether two sets of the model's outputs are equal, but for so many steps in the quantised ones."""
    body = graph.subgraphs[0]
    sizes = {index: 1.0 for index in body.outputs if is_quantized(body.tensors[index])}
    for operator in body.operators:
        traits, operands = traits_of(graph.format, operator), [body.tensors[at] for at in operator.operands]
        if Trait.DEQUANTIZES in traits and operands[1:] and operands[1].constant is not None:
            sizes[operator.outputs[0]] = float(constant_value(operands[1]).min())
        elif Trait.RECODES in traits and is_quantized(operands[0]) and operands[0].quantization:
            sizes.setdefault(operator.outputs[0], float(operands[0].quantization.scales.min()))
    return same_layouts(first, second) and all(
        equal_in_value([one], [other])
        or (index in sizes and np.abs(one.astype(np.float64) - other).max() < (steps + 0.5) * sizes[index])
        for index, one, other in zip(body.outputs, first, second, strict=True)
    )


def requantized(expected: Expectation) -> Expectation:
    """An integer kernel may be a step off anywhere, not just at a tie. It too must round to nearest."""
    if expected.unrounded is None:
        return expected
    steps, zero_point = expected.unrounded()
    exact = np.where(expected.undefined, expected.stored, steps)
    # The quantiser's own bound counts from the rounded level.
    allowed = np.maximum(np.where(expected.allowed > 0, expected.allowed + 0.5, 0.0), 1.0)
    return replace(expected, exact=exact, allowed=allowed, unbiased=True, zero_point=zero_point)


def foldable_sites(graph: Graph) -> set[Site]:
    """Returns the sums that other operators read. An equal form of the two may have other terms to round."""
    read = [{index for operator in body.operators for index in operator.operands} for body in graph.subgraphs]
    return {
        site
        for site, operator in graph.operators()
        if Trait.ADDS in traits_of(graph.format, operator) and operator.outputs[0] in read[site.subgraph]
    }


def folded(expected: Expectation, operands: Sequence[Array | None]) -> Expectation:
    """(x + c) * d may become x * d + c * d, which rounds each term, unless it is 0 or a power of two."""
    if (storage := OF_DTYPE.get(dtype_name(expected.stored))) is None:
        return expected
    allowed = expected.allowed
    for term in (np.abs(value.astype(np.float64)) for value in operands if value is not None):
        is_rounded = np.isfinite(term) & (np.frexp(term)[0] > 0.5)
        allowed = allowed + np.where(is_rounded, term * storage.unit, 0.0)
    return replace(expected, allowed=np.asarray(allowed))
