"""Runs both models on a group of cases, and adds up the figures of each output and each layer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..cases.case import Case
from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Site
from ..lanes.lane import Loaded
from ..lanes.lane_id import LaneId
from ..processes import spill
from .figures import Figures, unpadded
from .flow import WHOLE, Node, is_real
from .layers import Layer, Layers, NoResultError, States, same_sizes
from .losses import Loss, Noise, compared
from .matching import Matches
from .mending import Mender
from .pairing import Pairing
from .ports import RefusedError, Signature

_GROSS, _FAR_WORSE = 0.01, 100.0  # noise, as a share of the signal and as a multiple of other noise
_FUSED_PRODUCTS = 2  # as in an attention. A layer with more is a stretch in which nothing was matched.


class Visit(NamedTuple):
    """All that it takes to run a case again."""

    case: Case
    states: States
    matches: Matches


@dataclass(eq=False)
class Total:
    """One layer over all the cases."""

    signature: Signature
    key: int
    node: Node  # the source's operator that does the work
    site: Site | None  # of the converted operator that does
    computes: bool  # it does more than move elements
    is_real: bool
    has_state: bool
    is_stretch: bool
    step: float  # of its quantiser, or 0
    worst: Visit
    loss: Loss = field(default_factory=Loss)
    accumulated: Noise = field(default_factory=Noise)  # against the source's own run
    severity: float = -1.0  # of the worst case

    @property
    def is_output(self) -> bool:
        return any(port.key == self.key for port in self.signature.outputs)


class Measurement:
    """`runtimes` are loaded with the converted model. `reference` is the name of the reference's lane."""

    def __init__(
        self, pairing: Pairing, on_samples: bool, reference: LaneId, runtimes: Mapping[LaneId, Loaded]
    ) -> None:
        self.pairing, self.on_samples = pairing, on_samples
        self._reference, self._runtimes = reference, runtimes
        self.cases: list[Case] = []  # that were compared
        self.visits: list[Visit] = []
        self.figures: dict[LaneId, dict[tuple[int, int], Figures]] = {}  # by subgraph and position
        self.failure: tuple[Sequence[Case], NoResultError] | None = None  # the first
        self.refusal = ""  # why the source does not take a case
        self.problem = ""  # why another case could not be compared
        self.silent: dict[LaneId, str] = {}  # runtimes that gave no result for a case, with the reason
        # The first case whose result is open only in the converted model, and wrong on that runtime.
        self.wrong_if_open: tuple[Case, LaneId] | None = None
        self._open: dict[Case, list[float]] = {}  # such cases, with each output's noise on the reference
        self._totals: dict[tuple[int, int], Total] = {}
        self._matches: dict[object, Matches] = {}  # by the inputs' shapes

    @property
    def totals(self) -> list[Total]:
        """In the source's order. Layers that only move elements, and lose nothing, are left out."""
        keys = ((number, key) for number, own in self.pairing.signatures.items() for key in own.source.nodes)
        found = (self._totals[key] for key in keys if key in self._totals)
        return [item for item in found if item.computes or item.is_output or item.loss.local.noise]

    def add(self, sequence: Sequence[Case]) -> bool:
        """Compares cases that follow each other, and returns whether the source took the first."""
        spill.release()
        states, wanted = States(), []
        for place, case in enumerate(sequence):
            if (signature := self.pairing.signatures.get(case.subgraph)) is None:
                break
            try:
                states, outputs = self._compare(signature, case, states)
            except RefusedError as error:
                self.refusal = self.refusal or f"the source refuses {case.label}: {error}"
                break
            except NoResultError as error:
                self.failure = self.failure or (sequence[: place + 1], error)
                return True
            except (UndefinedError, UnsupportedError) as error:
                self.problem = self.problem or f"{case.label} could not be compared: {error}"
                break
            wanted.append(outputs)
            self.cases.append(case)
        for name, loaded in self._runtimes.items() if wanted else ():
            for case, outputs, outcome in zip(
                sequence, wanted, loaded.run(sequence[: len(wanted)]), strict=False
            ):
                if outcome.failure:
                    self.silent.setdefault(name, outcome.failure.message)
                elif len(outcome.outputs) == len(
                    self.pairing.signatures[case.subgraph].converted.flow.outputs
                ):
                    noises = zip(
                        self._add_figures(name, case, outputs, outcome.outputs),
                        self._open.get(case, ()),
                        strict=False,
                    )
                    if any(own > _GROSS + _FAR_WORSE * other for own, other in noises):
                        self.wrong_if_open = self.wrong_if_open or (case, name)
        return bool(wanted)

    def _compare(self, signature: Signature, case: Case, states: States) -> tuple[States, list[Array]]:
        if self.pairing.opaque:
            run = signature.run_source(case, states.source)
            return States(run.state), [run.values[port.key] for port in signature.outputs]
        shapes = case.subgraph, *(value.shape for value in case.inputs)
        layers = Layers(signature, case, states, self._matches.get(shapes))
        if shapes not in self._matches:
            Mender(layers).mend()
        visit = Visit(case, states, self._matches.setdefault(shapes, layers.matches))
        self.visits.append(visit)
        for layer in layers.layers.values():
            self._add_layer(layers, layer, visit)
        wanted = [layers.source.values[port.key] for port in signature.outputs]
        given = [layers.converted.stored[index] for index, _ in signature.converted.flow.outputs]
        noises = self._add_figures(self._reference, case, wanted, given)
        if layers.converted.is_open and not layers.source.is_open:
            self._open[case] = noises
        return layers.states, wanted

    def _add_figures(
        self, lane: LaneId, case: Case, wanted: Sequence[Array], given: Sequence[Array]
    ) -> list[float]:
        """Returns each output's noise in this case, as a share of its signal."""
        signature, own, noises = self.pairing.signatures[case.subgraph], self.figures.setdefault(lane, {}), []
        for port, value in zip(signature.outputs, wanted, strict=True):
            figures = own.setdefault((case.subgraph, port.position), Figures(signature, port))
            before = replace(figures.noise)
            if same_sizes(value.shape, (other := port.as_in_source(given[port.position])).shape):
                figures.add(case, value, other)
            elif self.pairing.opaque:
                self.failure = self.failure or (
                    [case],
                    NoResultError.of_shape(port, other.shape, value.shape),
                )
            noises.append(
                (figures.noise.noise - before.noise) / (figures.noise.signal - before.signal or 1.0)
            )
        return noises

    def _add_layer(self, layers: Layers, layer: Layer, visit: Visit) -> None:
        signature, nodes = layers.signature, [layers.nodes[key] for key in layer.nodes]
        if (total := self._totals.get((signature.subgraph, layer.key))) is None:
            total = self._totals[signature.subgraph, layer.key] = Total(
                signature,
                layer.key,
                layers.main_node(layer),
                signature.converted.site(signature.converted.main(layer.inside)),
                any(node.computes for node in nodes),
                is_real(layers.own[layer.key]),
                any(node.has_state for node in nodes),
                sum(node.has_weights for node in nodes) > _FUSED_PRODUCTS or nodes[-1].operator == WHOLE,
                layer.result.grid.step if layer.result.grid else 0.0,
                visit,
            )
        total.loss.merge(layer.loss)
        plain, given = layers.source.values[layer.key], layers.given(layer.key)
        if plain.shape == given.shape:
            plain, given = (unpadded(signature, None, layers.case, item) for item in (plain, given))
            total.accumulated.add(*compared(plain, given))
        local = layer.loss.local
        severity = local.noise / local.signal if local.signal else math.inf if local.noise else 0.0
        if severity > total.severity:
            total.severity, total.worst = severity, visit

    def again(self, visit: Visit) -> Layers:
        return Layers(self.pairing.signatures[visit.case.subgraph], *visit)
