"""Walks a graph backwards, to find what its operators need of its inputs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from ..formats.graph import Array, Graph, Operator, Site, Subgraph, Tensor
from ..ops.inputs.domain import Domain
from ..ops.inputs.use import MALFORMED, Need, Shape, Use
from ..ops.inputs.values import is_plain_integer
from ..ops.interpreter import Interpreter
from ..ops.table import definition_of, table_of, traits_of
from ..ops.traits import Trait

_SMALL = 16  # for a value that counts iterations or elements, in some way that we cannot invert
_MOST_CALLS = 2000  # walking nested loops takes exponential time


@dataclass(frozen=True)
class Inference:
    needs: Sequence[Need]  # of each input
    is_risky: bool
    is_unsure: bool
    decides_loop: bool


def infer(graph: Graph, subgraph: int, shapes: Mapping[int, Mapping[int, Shape]]) -> Inference:
    """`shapes` corrects the declared ones, by subgraph and tensor."""
    walk = _Walk(graph, shapes)
    with np.errstate(all="ignore"):
        needs = [need or Need() for need in walk.inputs(subgraph, ())]
    loops = walk.hidden.decides_loop or any(need.decides_loop for need in needs)
    unsure = loops or walk.hidden.is_unsure or any(need.is_unsure for need in needs)
    return Inference(needs, walk.is_risky, unsure, loops)


def stored_domain(tensor: Tensor, domain: Domain) -> Domain:
    """Converts a domain from real units to those that the tensor stores."""
    if tensor.dtype == "string":
        return Domain()
    if "int" not in tensor.dtype:
        is_bounded = domain.whole or domain.options or np.all(np.isfinite(domain.high - domain.low))
        return domain if is_bounded else replace(domain, structural=False)
    if tensor.quantization is None:
        return domain
    scale, zero = float(tensor.quantization.scales.max()), int(tensor.quantization.zero_points[0])
    if scale == 0:
        return Domain()
    domain = domain.pinned()
    return replace(
        domain, low=domain.low / scale + zero, high=domain.high / scale + zero, most=domain.most / scale
    )


class _Walk:
    def __init__(self, graph: Graph, shapes: Mapping[int, Mapping[int, Shape]]) -> None:
        self._format, self._bodies, self._shapes = graph.format, _bodies(graph), shapes
        self._calls = 0
        self.is_risky = False
        self.hidden = Need()  # of state, which any input may have written

    def inputs(self, subgraph: int, outputs: Sequence[Need | None]) -> list[Need | None]:
        body = self._bodies[subgraph]
        shapes = self._shapes.get(subgraph, {})
        needs: dict[int, Need] = {}
        repeats = body.extras.get("repeats")

        def add(index: int, need: Need) -> None:
            need = _sized(need, math.prod(shapes.get(index, body.tensors[index].shape)))
            if repeats and body.tensors[index].is_variable and need.domain.structural:
                need = replace(need, is_unsure=True)  # it may build up over calls
            needs[index] = needs[index].meet(need) if index in needs else need

        self._calls += 1
        if self._calls > _MOST_CALLS:
            self.hidden = Need(is_unsure=True, decides_loop=True)
            return [None] * len(body.inputs)
        for index, need in zip(body.outputs, outputs, strict=False):
            if need is not None:
                add(index, need)
        while True:
            # A tensor that is written twice must suit every reader, whichever write it sees.
            before = _summary(needs)
            for operator in reversed(body.operators):
                use = Use(operator, body, shapes, self, list(map(needs.get, operator.outputs)))
                valid = definition_of(self._format, operator).inputs
                with suppress(*MALFORMED):
                    self.is_risky |= valid.is_risky(use)
                for rule in (*valid.rules, valid.flow):
                    with suppress(*MALFORMED):
                        for position, need in rule(use):
                            if need is not None and use.is_computed(position):
                                add(operator.inputs[position], need)
            if not repeats or _summary(needs) <= before:
                break
        return [needs.get(index) for index in body.inputs]

    def traits(self, operator: Operator) -> Trait:
        return traits_of(self._format, operator)

    def run(self, body: Subgraph, inputs: Sequence[Array]) -> list[Array]:
        return Interpreter(Graph(self._format, (body,))).run(inputs)


def risky_sites(graph: Graph) -> set[Site]:
    """Returns the operators that may have no defined result on ordinary operands."""
    walk, sites = _Walk(graph, {}), set()
    for number, body in enumerate(_bodies(graph)):
        for operator in body.operators:
            with suppress(*MALFORMED):
                if definition_of(graph.format, operator).inputs.is_risky(Use(operator, body, {}, walk)):
                    sites.add(Site(number, operator.number or 0))
    return sites


_BODIES: WeakKeyDictionary[Graph, list[Subgraph]] = WeakKeyDictionary()


def _bodies(graph: Graph) -> list[Subgraph]:
    if graph not in _BODIES:
        prepared = map(table_of(graph.format).for_inference, graph.subgraphs)
        _BODIES[graph] = [_depending_on_values(graph.format, body) for body in prepared]
    return _BODIES[graph]


def _depending_on_values(format: str, body: Subgraph) -> Subgraph:
    """Drops the operators that only compute on shapes and constants. `number` is each one's old position."""
    writes = Counter(index for operator in body.operators for index in operator.outputs)
    fixed = {
        at for at, tensor in enumerate(body.tensors) if tensor.constant is not None and not tensor.is_variable
    }
    fixed -= set(body.inputs)
    kept = []
    for position, operator in enumerate(body.operators):
        traits = traits_of(format, operator)
        is_plain = bool(operator.operands) and not operator.is_custom and Trait.STRUCTURAL not in traits
        if Trait.READS_SHAPE in traits or (is_plain and fixed.issuperset(operator.operands)):
            fixed.update(index for index in operator.outputs if writes[index] == 1)
        else:
            kept.append(replace(operator, number=position))
    return replace(body, operators=tuple(kept))


def _summary(needs: Mapping[int, Need]) -> set[tuple[int, bool, bool]]:
    return {(index, need.is_unsure, need.decides_loop) for index, need in needs.items()}


def _sized(need: Need, count: int) -> Need:
    """Declared shapes can be stale, so bounds for each element may not fit the tensor."""
    domain = need.domain
    sizes = {np.size(domain.low), np.size(domain.high)} - {1} | {option.size for option in domain.options}
    if sizes - {count} or not count:
        return replace(
            need,
            domain=domain.for_any_size() if count else Domain(),
            is_unsure=domain.structural and bool(count),
        )
    return need


def kept_small(tensor: Tensor, need: Need) -> Domain:
    """The need's domain, narrowed if the input decides loops or sizes in a way that it does not capture."""
    domain = need.domain
    if not need.is_unsure or tensor.quantization is not None or tensor.dtype == "bool":
        return domain
    if is_plain_integer(tensor):
        return replace(domain, most=min(domain.most, _SMALL), structural=True)
    # At unit scale, a loop would seldom run more than once.
    return replace(domain, most=min(domain.most, _SMALL), unit=8) if need.decides_loop else domain
