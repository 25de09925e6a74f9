"""Runs both models on some cases, and gives each matched layer's loss."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..cases.case import Case
from ..errors import UndefinedError
from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..results import LayerLoss
from .converted import Converted, Result
from .losses import Loss
from .matching import Match, Matcher, Matches
from .ports import paired
from .source import Node, Source


@dataclass(eq=False)
class Layer:
    """The operators between matched tensors, up to one of those."""

    node: Node  # the source's operator that does the work
    tensor: str
    position: int | None  # of the converted operator that does
    loss: Loss
    is_output: bool
    computes: bool  # it does more than move elements
    worst: WorstCase | None = None

    def reported(self) -> LayerLoss:
        loss, elements = self.loss, max(self.loss.elements, 1)
        return LayerLoss(
            self.node.label,
            round(loss.accumulated.sqnr, 2),
            round(loss.local.sqnr, 2),
            round(loss.accumulated.cosine, 6),
            round(loss.local.cosine, 6),
            loss.clipped / elements,
            loss.overflowed / elements,
            self.node.operator,
            self.tensor,
            self.is_output,
            loss.agreeing_rows / loss.rows if self.is_output and loss.rows else None,
        )


@dataclass(frozen=True, eq=False)
class WorstCase:
    """A layer in one case, in the converted model's own layout."""

    case: Case
    noise: float
    tensor: int
    wanted: Array  # the source's result, for the converted operands
    given: Array
    operands: dict[int, Array] = field(default_factory=dict)  # the matched tensors, as they are stored


class Analysis:
    """Raises UsageError if the models' inputs or outputs cannot be paired."""

    def __init__(self, source: Source, converted: Converted, is_calibrated: bool, by_name: bool) -> None:
        self._source, self._converted = source, converted
        self._is_calibrated, self._by_name = is_calibrated, by_name
        self.inputs = paired("input", converted.body.input_tensors, list(source.inputs.values()))
        self.outputs = paired(
            "output", converted.body.output_tensors, [tensor for _, tensor in source.outputs]
        )
        self.cases = 0
        self.misfit = ""  # an output that has another size than the source's, or other whole numbers
        self._layers: dict[int, Layer] = {}
        self._matches: dict[tuple[tuple[int, ...], ...], Matches] = {}  # by the inputs' shapes

    @property
    def layers(self) -> list[Layer]:
        """In the source's order. Those that only move elements, and lose nothing, are left out."""
        found = (self._layers[key] for key in self._source.nodes if key in self._layers)
        return [layer for layer in found if layer.computes or layer.is_output or layer.loss.local.noise]

    def add(self, case: Case) -> None:
        """Raises UndefinedError if one of the models has no result for it."""
        inputs = [port.for_source(case) for port in self.inputs]
        plain, (results, stored) = self._source.run(inputs), self._converted.run(case.inputs)
        indices = (self._converted.body.outputs[port.position] for port in self.outputs)
        outputs = dict(zip((key for key, _ in self._source.outputs), indices, strict=True))
        ends = outputs | {
            key: self._converted.body.inputs[port.position]
            for key, port in zip(self._source.inputs, self.inputs, strict=True)
        }
        shapes = tuple(value.shape for value in (*case.inputs, *(result.value for result in results)))
        if shapes not in self._matches:
            self._matches[shapes] = Matcher(self._source, self._converted, inputs, results).matches(
                plain, ends, self._by_name
            )
        matches = self._matches[shapes]
        local = self._source.run(inputs, {key: match.arranged(results) for key, match in matches.items()})
        if any(
            not local[key].size == plain[key].size == results[match.result].value.size
            for key, match in matches.items()
        ):
            raise UndefinedError("its shapes depend on values that the conversion has changed")
        known = {
            index: stored[index] for match in matches.values() for index in results[match.result].indices
        }
        for key, match in matches.items():
            result = results[match.result]
            if key not in self._layers:
                self._layers[key] = self._layer(
                    key, matches, self._converted.worker(result, set(known)), key in outputs
                )
            layer, before = self._layers[key], self._layers[key].loss.local.noise
            given = match.arranged(results).reshape(plain[key].shape)
            layer.loss.add(plain[key], local[key].reshape(given.shape), given, result.grid)
            noise = layer.loss.local.noise - before
            if noise > (layer.worst.noise if layer.worst else 0):
                layer.worst = WorstCase(
                    case,
                    noise,
                    result.indices[-1],
                    _unarranged(local[key], match, result),
                    result.value,
                    known,
                )
        for key, index in outputs.items():
            self._note_unmatched(key, plain[key], stored[index], key in matches)
        self.cases += 1

    def _note_unmatched(self, key: int, wanted: Array, given: Array, is_matched: bool) -> None:
        name = self._source.nodes[key].tensor
        if wanted.size != given.size:
            self.misfit = (
                self.misfit
                or f'output "{name}" is {list(given.shape)}, and the source\'s {list(wanted.shape)}'
            )
        elif not is_matched and not holds_floats(wanted) and wanted.dtype.kind in "iub":
            if key not in self._layers:
                self._layers[key] = Layer(
                    self._source.nodes[key], name, None, Loss(self._is_calibrated), True, True
                )
            loss = self._layers[key].loss  # labels have no noise, only agreement
            loss.rows += wanted.size
            loss.agreeing_rows += int(np.sum(wanted.reshape(-1) == given.reshape(-1)))

    def _layer(self, key: int, matches: Matches, position: int | None, is_output: bool) -> Layer:
        nodes, inside = self._source.nodes, [key]
        for at in inside:  # grows
            inside += [read for read in nodes[at].reads if read not in matches and read not in inside]
        order = {at: place for place, at in enumerate(nodes)}
        computing = [at for at in inside if nodes[at].operator and not nodes[at].moves]
        worker = max(computing, key=lambda at: (nodes[at].has_weights, order[at]), default=key)
        return Layer(
            nodes[worker], nodes[key].tensor, position, Loss(self._is_calibrated), is_output, bool(computing)
        )


def _unarranged(value: Array, match: Match, result: Result) -> Array:
    shape: Sequence[int] = [result.value.shape[axis] for axis in match.axes]
    return value.reshape(shape).transpose(np.argsort(match.axes))
