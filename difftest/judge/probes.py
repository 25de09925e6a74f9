"""Other operands for a stretch whose own cases have not resolved it finely enough.

A saturated function gives next to nothing, and a long sum of one sign may lose much in a half. The same
kernel shows far more on values around 1, or on a few large ones among small ones.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from ..cases.case import Case
from ..cases.inference import infer
from ..formats.graph import Array, Graph
from ..formats.storage import holds_floats
from ..ops.table import definition_of
from .resolution import Resolution

_FINER_THAN_A_HALF = 2.0**-9
_FEW_ELEMENTS = 8
Draw = Callable[[tuple[int, ...]], Array]


def needs_probes(graph: Graph, resolution: Resolution | None) -> bool:
    """A float32 sum of products must also be resolved finely enough to show weights rounded to float16."""
    if resolution is None or not resolution.is_fine:
        return True
    sums = (definition_of(graph.format, operator).sums for _, operator in graph.operators())
    is_single = not resolution.is_final and resolution.fraction < _FINER_THAN_A_HALF
    return is_single and any(item and item.has_products for item in sums)


def probes_for(graph: Graph, case: Case) -> list[Case]:
    """Returns cases of the same shapes with other floats, or nothing if it has none. Indices stay."""
    places = [at for at, value in enumerate(case.inputs) if holds_floats(value) and value.size and value.ndim]
    needs = infer(graph, 0, {}).needs
    places = [at for at in places if not needs[at].domain.options]
    # A short operand after the first may be a scale or a size, which has a meaning of its own.
    places = places[:1] + [at for at in places[1:] if case.inputs[at].size > _FEW_ELEMENTS]
    random = np.random.default_rng(0)

    def plain(shape: tuple[int, ...]) -> Array:
        return random.normal(size=shape)

    def peaked(shape: tuple[int, ...]) -> Array:
        """About three elements along the longest axis outweigh all the others."""
        is_peak = random.random(shape) < min(3 / max(shape), 1 / 4)
        return np.where(is_peak, random.uniform(8, 32, shape), plain(shape) / 32)

    def sparse(shape: tuple[int, ...]) -> Array:
        """One element along the longest axis is not zero."""
        ranks = random.random(shape)
        is_kept = ranks == ranks.max(axis=int(np.argmax(shape)), keepdims=True)
        return np.where(is_kept, random.uniform(8, 32, shape), 0.0)

    def positive(shape: tuple[int, ...]) -> Array:
        return np.abs(plain(shape))

    def probe(first: Draw, others: Draw) -> Case:
        inputs = list(case.inputs)
        for at in places:
            inputs[at] = (first if at == places[0] else others)(inputs[at].shape).astype(inputs[at].dtype)
        return Case(tuple(inputs))

    draws = (plain, plain), (peaked, peaked), (sparse, peaked), (positive, positive)
    return [probe(*pair) for pair in draws if places]


def kind_of(graph: Graph, case: Case) -> Hashable:
    """Equal for stretches whose probes would test the same. One with weights of its own is like no other."""
    if any(tensor.constant is not None and len(tensor.shape) > 1 for tensor in graph.tensors()):
        return id(graph)
    operators = tuple((operator.name, repr(operator.options)) for _, operator in graph.operators())
    constants = (tensor.constant.raw.tobytes() for tensor in graph.tensors() if tensor.constant is not None)
    return (
        operators,
        *(tensor.describe() for tensor in graph.tensors()),
        *constants,
        *(v.shape for v in case.inputs),
    )
