"""Pairs two models' signatures, inputs and outputs, which may differ in order, layout and type."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..cases import language
from ..cases.case import Case, Origin
from ..cases.overrides import input_names
from ..errors import UndefinedError, UsageError
from ..formats.graph import Array, Graph, Subgraph, Tensor
from ..formats.storage import is_float
from ..ops.exact import Exact
from ..ops.rounding import is_quantized, scale_and_zero, to_real, to_stored
from .converted import Converted
from .flow import Flow, Run, is_real

Axes = tuple[int, ...]
CHANNELS_LAST = ("tflite", "circle")  # the formats whose convolutions take NHWC


class RefusedError(Exception):
    """The source has no result for a case."""


@dataclass(frozen=True, eq=False)
class Port:
    position: int  # among the converted model's
    key: int  # of the source's node
    converted: Tensor
    source: Tensor
    axes: Axes = ()  # of the converted tensor, in the source's order, if that is another

    @property
    def is_retyped(self) -> bool:
        ours, theirs = (
            scale_and_zero(item, 1) if is_quantized(item) else () for item in (self.converted, self.source)
        )
        return self.converted.dtype != self.source.dtype or not np.array_equal(ours, theirs)

    def as_in_source(self, value: Array) -> Array:
        """Returns a converted tensor as real values, with its axes in the source's order."""
        value = to_real(value, self.converted).astype(np.float32) if is_quantized(self.converted) else value
        return value.transpose(self.axes) if len(self.axes) == value.ndim else value

    def for_source(self, case: Case) -> Array:
        real = case.unquantized[self.position] if case.unquantized else None
        if real is None:
            real = to_real(case.inputs[self.position], self.converted)
        return np.array(
            to_stored(Exact(real.transpose(self.axes or range(real.ndim))), self.source), order="C"
        )

    def describe(self, role: str) -> str:
        ends = [f'"{tensor.name}" ({tensor.describe()})' for tensor in (self.converted, self.source)]
        text = f"{role} {ends[0]} is the source's {ends[1]}"
        text += f", transposed by {list(self.axes)}" if self.axes else ""
        return f"{text}, as real values" if self.is_retyped else text


@dataclass(frozen=True, eq=False)
class Signature:
    """A signature of the converted model, and its counterpart in the source."""

    key: str
    converted: Converted
    source: Flow
    inputs: Sequence[Port]  # in the source's order
    outputs: Sequence[Port]
    is_lossy: bool  # the two models have other arithmetic
    source_rounds: bool  # the source has narrow types of its own
    is_channels_last: bool  # the source is
    roles: Mapping[str, int] = field(default_factory=dict)  # see `language.roles_in`

    @property
    def subgraph(self) -> int:
        return self.converted.flow.subgraph

    @property
    def unpaired_inputs(self) -> list[int]:
        """The positions of a language model's inputs that the source makes for itself, such as its cache."""
        paired = {port.position for port in self.inputs}
        return [at for at in range(len(self.converted.flow.inputs)) if at not in paired]

    @property
    def is_adapted(self) -> bool:
        """Whether the ports differ in more than their order."""
        ports, flow = (*self.inputs, *self.outputs), self.converted.flow
        has_all = len(ports) == len(flow.inputs) + len(flow.outputs)
        return not has_all or any(port.axes or port.is_retyped for port in ports)

    def run_source(self, case: Case, state: Any = None) -> Run:
        """Raises RefusedError if the source has no result for the case."""
        plain = self.with_plain_inputs(case)
        for at in self.unpaired_inputs:
            if not np.array_equal(case.inputs[at], plain.inputs[at]):
                raise RefusedError(f'it has no input for "{self.converted.flow.body.input_tensors[at].name}"')
        try:
            run = self.source.run([port.for_source(case) for port in self.inputs], state)
        except UndefinedError as error:
            raise RefusedError(str(error)) from None
        outputs = [value for port in self.outputs if (value := run.values[port.key]).size]
        if (
            outputs
            and case.origin is Origin.GENERATED
            and all(is_real(x) and np.isnan(x).all() for x in outputs)
        ):
            raise RefusedError("all its outputs are NaN")
        return run

    def with_plain_inputs(self, case: Case) -> Case:
        """Returns the case with what the source assumes in place of each input that it lacks."""
        if not self.unpaired_inputs:
            return case
        given = {port.position: case.inputs[port.position] for port in self.inputs}
        made = language.completed(self.converted.flow.graph, self.subgraph, given)
        return replace(case, inputs=tuple(made[at] for at in range(len(case.inputs))))

    def notes(self) -> list[str]:
        """Says how the ports were paired, where that is not plain."""
        ports = (("input", self.inputs), ("output", self.outputs))
        found = [
            port.describe(role)
            for role, own in ports
            for place, port in enumerate(own)
            if port.axes
            or port.is_retyped
            or (port.position != place and port.converted.name != port.source.name)
        ]
        for port in self.inputs:
            if port.converted.dynamic_axes and port.source.is_ranked and not port.source.dynamic_axes:
                name, shape = port.source.name, list(port.source.shape)
                found.append(
                    f'the source allows only one size, {shape}, for "{name}", so no other was compared'
                )
        if left := len(self.converted.flow.outputs) - len(self.outputs):
            found.append(f"the source has no cache, so {left} outputs that fill one were not compared")
        return found


def paired_ports(graph: Graph, subgraph: int, source: Flow, format: str) -> tuple[list[Port], list[Port]]:
    """Returns the inputs and the outputs. `format` is the source's. Raises UsageError if they do not fit."""
    body, names = graph.subgraphs[subgraph], input_names(graph, subgraph)
    ports = [port for item in graph.signatures if item.subgraph == subgraph for port in item.outputs]
    output_names = [
        [*(name for name, at in ports if at == index), body.tensors[index].name] for index in body.outputs
    ]
    has_other_layout = (graph.format in CHANNELS_LAST) != (format in CHANNELS_LAST)
    spare = {at for role, at in language.roles_of(names).items() if role != "tokens"}
    spare |= {at for at, item in enumerate(body.input_tensors) if language.is_cache(item.name)}
    inputs = _paired("input", body.input_tensors, names, list(source.inputs.items()), spare)
    if has_other_layout and graph.format in CHANNELS_LAST:
        inputs = [_as_convolved(port, body) for port in inputs]
    spare = {at for at, item in enumerate(body.output_tensors) if language.is_cache(item.name)}
    outputs = _paired("output", body.output_tensors, output_names, source.outputs, spare)
    moves = {len(port.axes): port.axes for port in inputs if port.axes}
    return inputs, [_following(port, moves, has_other_layout or bool(moves)) for port in outputs]


def _paired(
    role: str,
    ours: Sequence[Tensor],
    names: Sequence[Sequence[str]],
    theirs: Sequence[tuple[int, Tensor]],
    spare: Collection[int],
) -> list[Port]:
    """Pairs by name, else by shape, else by position. The source may lack the `spare` ones."""
    by_name = {name: at for at, own in enumerate(names) for name in own}
    named = [by_name.get(tensor.name) for _, tensor in theirs]
    places = [at for at in range(len(ours)) if len(ours) <= len(theirs) or at not in spare or at in named]
    if len(places) != len(theirs):
        raise UsageError(f"it has {len(theirs)} {role}s, and this model {len(ours)}")
    if set(named) == set(places):
        order = [at for at in named if at is not None]
    else:
        fitting = [[at for at in places if _axes(ours[at], other) is not None] for _, other in theirs]
        is_forced = sorted(fitting) == [[at] for at in places]
        order = [own[0] for own in fitting] if is_forced else places
    ports = []
    for at, (key, other) in zip(order, theirs, strict=True):
        axes, tensor = _axes(ours[at], other), ours[at]
        # An output's declared shape may be stale, so the real ones are compared later.
        if (axes is None and role == "input") or not _holds_alike(tensor, other):
            raise UsageError(f"{role} {at} is {other.describe()}, not {tensor.describe()}")
        ports.append(Port(at, key, tensor, other, axes or ()))
    return ports


def _as_convolved(port: Port, body: Subgraph) -> Port:
    """An image whose sizes fit in both layouts has its channels last if it reaches a convolution as it is."""
    reached, move = {body.inputs[port.position]}, _moves(4)[0]
    for operator in body.operators if not port.axes and _fits(port.converted, port.source, move) else ():
        if reached.intersection(operator.operands):
            if operator.name.endswith("_2D"):
                return replace(port, axes=move)
            if operator.name in ("QUANTIZE", "DEQUANTIZE", "CAST", "PAD", "ADD", "SUB", "MUL", "DIV"):
                reached.update(operator.outputs)
    return port


def _following(port: Port, moves: Mapping[int, Axes], may_move: bool) -> Port:
    """Gives an output its layout: that of the inputs if its declared sizes allow it, else what they say."""
    move = moves.get(len(port.converted.shape), ())
    if move and _fits(port.converted, port.source, move):
        return replace(port, axes=move)
    return port if may_move else replace(port, axes=())


def _holds_alike(ours: Tensor, theirs: Tensor) -> bool:
    real = [is_float(item.dtype) or is_quantized(item) for item in (ours, theirs)]
    return (
        ours.dtype == theirs.dtype
        or all(real)
        or (not any(real) and "int" in ours.dtype and "int" in theirs.dtype)
    )


def _moves(rank: int) -> list[Axes]:
    """Returns the orders that move the channels to the front, and to the back."""
    return [(0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)] if rank > 2 else []


def _agreement(ours: Tensor, theirs: Tensor, axes: Axes) -> int:
    """Returns how many fixed sizes agree with the axes in this order, or -1 if any differ."""
    first, second = (tensor.shape_signature or tensor.shape for tensor in (ours, theirs))
    if not len(first) == len(second) == len(axes):
        return -1
    pairs = [(first[axis], size) for axis, size in zip(axes, second, strict=True)]
    fits = all(-1 in pair or pair[0] == pair[1] for pair in pairs)
    return sum(one == other != -1 for one, other in pairs) if fits else -1


def _fits(ours: Tensor, theirs: Tensor, axes: Axes) -> bool:
    plain = _agreement(ours, theirs, tuple(range(len(axes))))
    return _agreement(ours, theirs, axes) >= max(plain, 0)


def _axes(ours: Tensor, theirs: Tensor) -> Axes | None:
    """Returns () if the shapes fit as they are, and None if they do not even with the channels moved."""
    if not ours.is_ranked or not theirs.is_ranked:
        return ()
    plain = tuple(range(len(ours.shape)))
    best = max([plain, *_moves(len(plain))], key=lambda axes: _agreement(ours, theirs, axes))
    return None if _agreement(ours, theirs, best) < 0 else () if best == plain else best
