"""Ranks the layers to keep in float by their effect on the outputs, within a bounded amount of work."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Mapping, Sequence

from ..conversion_results import Advice, LayerAdvice
from ..errors import UndefinedError
from ..formats.graph import Array
from .figures import Figures, is_cache
from .flow import is_real
from .layers import EXACT, Layers

_RUNS = 36.0  # whole runs of the source that the search may take, on each case
_LISTED, _COMBINED = 10, 5  # layers that are listed, and the first of them that are also tried together
_LOSSLESS = 1e-6  # relative noise, 60 dB, under which neither a layer nor a model is worth advice


class _Search:
    def __init__(self, cases: Sequence[Layers]) -> None:
        self._cases = cases
        # The keys of each source node's layers, in each case.
        self.keys: dict[str, list[set[int]]] = {}
        self.added: dict[str, int] = {}
        self._later: dict[str, float] = {}  # the share of the source that comes after it
        for number, layers in enumerate(cases):
            order = {key: place for place, key in enumerate(layers.nodes)}
            for layer in layers.layers.values():
                node, local = layers.main_node(layer), layer.loss.local
                if (
                    node.operator
                    and is_real(layers.own[layer.key])
                    and local.noise > _LOSSLESS * local.signal
                ):
                    self.keys.setdefault(node.label, [set() for _ in cases])[number].add(layer.key)
                    self._later.setdefault(node.label, 1 - order[layer.key] / len(order))
        self.spent = 0.0
        plain = [self._figures(layers, layers.outputs()) for layers in cases]
        self.by_divergence = any(item.kl is not None for own in plain for item in own)
        self.noise = self._loss(plain, by_divergence=False)
        self.plain = self._loss(plain, self.by_divergence)

    @staticmethod
    def _figures(layers: Layers, outputs: Mapping[int, Array]) -> list[Figures]:
        ports = [port for port in layers.signature.outputs if port.key in outputs]
        main = [port for port in ports if not is_cache(port)] or ports
        return [
            Figures(layers.signature, port).add(
                layers.case, layers.source.values[port.key], outputs[port.key]
            )
            for port in main
        ]

    @staticmethod
    def _loss(found: Sequence[Sequence[Figures]], by_divergence: bool) -> float:
        figures = [item for own in found for item in own]
        if by_divergence:
            ranking = [item for item in figures if item.kl is not None]
            return sum(item.divergence for item in ranking) / max(sum(item.rows for item in ranking), 1)
        shares = [item.noise.noise / item.noise.signal for item in figures if item.noise.signal]
        return sum(shares) / max(len(shares), 1)

    def cost(self, names: Collection[str]) -> float:
        return max(self._later[name] for name in names)

    def loss_without(self, names: Collection[str]) -> float:
        """Returns the outputs' loss with these layers in float."""
        self.spent += self.cost(names)
        found = []
        for number, layers in enumerate(self._cases):
            keys = {key for name in names for key in self.keys[name][number]}
            try:
                found.append(
                    self._figures(layers, layers.outputs(layers.restored(dict.fromkeys(keys, EXACT))[0]))
                )
            except UndefinedError:
                return self.plain
        return self._loss(found, self.by_divergence)

    def likely(self, names: Sequence[str]) -> list[str]:
        """Halves the stretch that loses most until single layers lead, and returns those.

        With every layer after some point in float, one run gives the loss of all those before it.
        """
        losses = {0: 0.0, len(names): self.plain}  # by that point
        stretches, found = [(-self.plain, 0, len(names))], list[str]()
        while stretches and len(found) < _LISTED:
            _, start, end = heapq.heappop(stretches)
            middle, reserve = (start + end) // 2, (_LISTED + _COMBINED) / 2
            if end - start == 1:
                found.append(names[start])
            elif self.spent + reserve < _RUNS:
                losses[middle] = self.loss_without(names[middle:])
                for first, last in ((start, middle), (middle, end)):
                    heapq.heappush(stretches, (losses[first] - losses[last], first, last))
        return found

    def added_bytes(self, name: str) -> int:
        layers, keys = next(item for item in zip(self._cases, self.keys[name], strict=True) if item[1])
        own = [layers.layers[key] for key in keys]
        constants = (layers.source.constants(key) for key in {key for layer in own for key in layer.nodes})
        now = layers.signature.converted.constant_bytes([at for layer in own for at in layer.inside])
        return max(sum(value.nbytes for item in constants for value in item.values()) - now, 0)


def advice_for(cases: Sequence[Layers]) -> Advice | None:
    search = _Search(cases)
    if not search.noise > _LOSSLESS or not 0 < search.plain < math.inf:
        return None
    names = list(search.keys)
    if sum(search.cost([name]) for name in names) > _RUNS - _COMBINED:
        names = search.likely(names)
    losses = {name: search.loss_without([name]) for name in names}
    best = sorted((name for name in names if losses[name] < search.plain), key=losses.__getitem__)[:_LISTED]
    together = [losses[name] for name in best[:1]]
    together += [search.loss_without(best[:count]) for count in range(2, min(_COMBINED, len(best)) + 1)]
    layers = (
        LayerAdvice(name, 1 - losses[name] / search.plain, search.added_bytes(name), loss)
        for name, loss in zip(best, [*together, *[None] * _LISTED], strict=False)
    )
    measure = "KL divergence" if search.by_divergence else "relative noise"
    return Advice(measure, search.plain, tuple(layers), len(cases))
