"""Tests for the cause of a layer's loss. Each makes one change to a model's layer, which must then agree."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..errors import UndefinedError
from ..formats.graph import Array
from ..ops.step import Step
from .dither import POWER
from .flow import Values, fitted, is_real
from .layers import Layer, Layers
from .losses import Loss
from .matching import layouts

_MOST_NODES = 24  # of a layer, that each test is tried on
_MENDED = 1e-3  # of the noise. With less left, a change explains it even beyond the layer's own rounding.
_FITTED_ELEMENTS = 8  # for each constant that a fit may choose
_MASK = -1e3  # a range that reaches below this, and hardly above 0, holds an additive mask


class Cause(NamedTuple):
    text: str
    node: int | None = None  # of the source, if the test points to one
    tensor: int | None = None  # likewise of the converted model


class Causes:
    def __init__(self, layers: Layers, layer: Layer) -> None:
        self._layers, self._layer, self._nodes = layers, layer, layers.nodes
        self._wanted, self._given = layers.own[layer.key], layers.given(layer.key)
        self._converted = layers.signature.converted
        self._tried = [key for key in layer.nodes if self._nodes[key].operator][:_MOST_NODES]

    def first(self) -> Cause | None:
        tests = [self._range]
        if is_real(self._wanted):
            tests += [
                self._unmasked,
                self._reordered,
                self._reversed,
                self._dropped,
                self._added,
                self._transposed,
                self._scaled,
                self._constants,
            ]
        return next((cause for test in tests for cause in test()), None)

    def _agrees(self, wanted: Array | None, given: Array | None = None) -> bool:
        given = self._given if given is None else given
        if wanted is None or wanted.shape != given.shape:
            return False
        own, left = self._layer.loss, Loss.of(wanted, given, self._layer.result.grid)
        # The explained noise is that of the converted layer as it is, so it needs no scaling.
        is_rounding = left.unclipped < min(4 * own.explained, own.unclipped / 4)
        return is_rounding or left.unclipped < _MENDED * own.unclipped < math.inf

    def _source_with(
        self, values: Values, node: int = -1, constants: Mapping[int, Array] = {}
    ) -> Array | None:
        """Returns the source's result with these values for its tensors, or these constants at a node."""
        changed = dict(values)
        passed = ChainMap(changed, self._layers.passed)
        with contextlib.suppress(UndefinedError):
            for key in (at for at in self._layer.nodes if at not in values):
                reads = self._nodes[key].reads
                if key == node or any(read in changed for read in reads):
                    operands = {read: passed[read] for read in reads}
                    changed[key] = self._layers.source.compute(
                        key, operands, constants if key == node else {}
                    )
            return changed.get(self._layer.key)
        return None

    def _range(self) -> Iterator[Cause]:
        loss, run, grid = self._layer.loss, self._layers.converted, self._layer.result.grid
        for index in self._layer.inside:
            value, reads = run.values[index], self._converted.nodes[index].reads
            is_new = is_real(value) and all(_is_finite(run.values[read]) for read in reads)
            if is_new and not _is_finite(value) and (loss.overflowed or np.isposinf(value).any()):
                share = float(np.mean(~np.isfinite(value)))
                name = self._converted.nodes[index].operator
                yield Cause(f"overflow: {share:.1%} of the values of its {name} are not finite", None, index)
        grids = {index: own for index in self._layer.inside if (own := run.grid(index))}
        grids |= {self._layer.result.indices[-1]: grid} if grid else {}
        for index, own in grids.items() if loss.unclipped <= 2 * POWER * loss.explained else ():
            if own.low <= _MASK and own.high < -own.low / 20:
                text = f"too coarse a range: an additive mask was quantised, so a step is {own.step:.3g}"
                yield Cause(text, None, index)
        if grid and loss.local.noise < loss.elements * grid.step**2 / 3:
            size = math.sqrt(loss.local.signal / loss.elements)
            yield Cause(f"too coarse a range: a step is {grid.step:.3g}, and its values are about {size:.3g}")
        if loss.clipped and loss.unclipped < loss.local.noise / 2:
            share = loss.clipped / loss.elements
            yield Cause(f"clipping: {_percent(share)} of its values lie outside the quantiser's range")
        has_weights = any(self._converted.nodes[at].has_weights for at in self._layer.inside)
        if has_weights and self._layers.signature.is_lossy and not loss.exceeds(2.0):
            yield Cause("too coarse a range: rounding its weights and its tensors explains the whole loss")

    def _unmasked(self) -> Iterator[Cause]:
        run, nodes = self._layers.converted, self._converted.nodes
        reads = {
            read
            for key in self._layer.nodes
            if is_real(self._layers.own[key])
            for read in self._nodes[key].reads
        }
        for key in sorted(reads):
            value = self._layers.passed[key]
            is_additive = is_real(value) and value.size and value.min() <= _MASK and value.max() == 0
            if value.dtype != bool and not is_additive:
                continue
            if self._agrees(self._source_with({key: np.full_like(value, not is_additive)})):
                made = (at for at in self._layer.inside if run.grid(at) and nodes[at].reads)
                quantized = next(
                    (at for at in made if not any(is_real(run.values[r]) for r in nodes[at].reads)), None
                )
                how = "its mask was quantised to a range in which it" if quantized else "its mask"
                yield Cause(f"{how} has no effect", None, quantized)

    def _reordered(self) -> Iterator[Cause]:
        """Only an output has a layout of its own. That of an inner tensor was chosen to fit."""
        is_output = any(port.key == self._layer.key for port in self._layers.signature.outputs)
        moving = [at for at in self._layer.inside if is_output and self._converted.nodes[at].moves]
        for axes in layouts(self._given.shape, self._given.shape)[1:] if moving else ():
            if self._agrees(self._wanted, self._given.transpose(axes).reshape(self._given.shape)):
                long = [axis for axis in axes if self._given.shape[axis] > 1]
                swapped = " and ".join(
                    str(at) for at, axis in zip(sorted(long), long, strict=True) if at != axis
                )
                yield Cause(f"its result has the axes {swapped} in another order", None, moving[-1])

    def _reversed(self) -> Iterator[Cause]:
        reads = {read for key in self._tried for read in self._nodes[key].reads} - set(self._layer.nodes)
        for read in (at for at in sorted(reads) if self._layers.passed[at].ndim > 2):
            value = self._layers.passed[read]
            axis = -1 if self._layers.signature.is_channels_last else 1
            if value.shape[axis] == 3 and self._agrees(
                self._source_with({read: np.flip(value, axis).copy()})
            ):
                yield Cause("the channels are reversed, as between RGB and BGR")

    def _dropped(self) -> Iterator[Cause]:
        for key in (at for at in self._tried if not self._nodes[at].has_weights):
            own = self._layers.own[key]
            for operand in (self._layers.passed[read] for read in self._nodes[key].reads):
                fits = operand.size == own.size and is_real(operand) and is_real(own)
                if fits and self._agrees(self._source_with({key: fitted(operand, own)})):
                    yield Cause(f"the {self._nodes[key].operator} was dropped", key)

    def _added(self) -> Iterator[Cause]:
        run, result = self._layers.converted, self._layer.result
        end, inside = result.indices[-1], set(self._layer.inside)
        known = {at: value for at, value in run.stored.items() if at not in inside}
        axes = self._layers.matches[self._layer.key].axes
        for index in self._layer.inside[:_MOST_NODES]:
            node = self._converted.nodes[index]
            if node.has_weights or len(node.reads) != 1 or node.recodes:
                continue
            own, operand = run.stored[index], run.stored[node.reads[0]]
            if (own.size, own.dtype) == (operand.size, operand.dtype):
                with contextlib.suppress(UndefinedError):
                    value = operand.reshape(own.shape)
                    if index != end:
                        value = run.rerun([end], known | {index: value}, Step.compute)[end]
                    if value.shape == result.value.shape:
                        given = fitted(run.real(end, value).transpose(axes), self._given)
                        if self._agrees(self._wanted, given):
                            yield Cause(f"it has a {node.operator} that the source lacks", None, index)

    def _weights(self) -> Iterator[tuple[int, int, Array]]:
        for key in self._tried:
            yield from ((key, slot, value) for slot, value in self._layers.source.constants(key).items())

    def _transposed(self) -> Iterator[Cause]:
        for key, slot, value in self._weights():
            long = [axis for axis, size in enumerate(value.shape) if size > 1]
            for first, second in itertools.combinations(long, 2):
                # A weight is either read in the other order, or was written in it.
                swapped = value.swapaxes(first, second)
                forms = [swapped.reshape(value.shape)]
                if swapped.shape != value.shape:
                    forms.append(value.reshape(swapped.shape).swapaxes(first, second))
                if any(self._agrees(self._source_with({}, key, {slot: form})) for form in forms):
                    yield Cause(
                        f"a transposed weight: its axes {first} and {second} are swapped",
                        key,
                        self._counterpart(key),
                    )

    def _counterpart(self, key: int) -> int | None:
        """Returns the converted weighted sum in the place of the source's, if both have as many."""
        theirs = [at for at in self._layer.nodes if self._nodes[at].has_weights]
        ours = [at for at in self._layer.inside if self._converted.nodes[at].has_weights]
        return ours[theirs.index(key)] if key in theirs and len(ours) == len(theirs) else None

    def _scaled(self) -> Iterator[Cause]:
        """Fits a factor to the whole result, and then a factor or an offset to each channel."""
        wanted, given = (item.astype(np.float64) for item in (self._wanted, self._given))
        grid = self._layer.result.grid
        # An activation or the range may have clipped these.
        counts = np.isfinite(wanted + given) & (wanted != 0) & (given != 0)
        counts &= (given > grid.low) & (given < grid.high) if grid else True
        wanted, given = np.where(counts, wanted, 0), np.where(counts, given, 0)
        if counts.sum() < _FITTED_ELEMENTS:
            return

        def agrees(fit: Array) -> bool:
            left, before = (float(np.sum((given - item)[counts] ** 2)) for item in (fit, wanted))
            return left < max(min(4 * self._layer.loss.explained, before / 4), _MENDED * before)

        factor = float(np.sum(wanted * given) / np.sum(wanted * wanted))
        if agrees(wanted * factor):
            yield Cause(f"a scale: its result is {factor:.2f} times the source's")
        if agrees(wanted + (offset := float(np.sum(given - wanted) / counts.sum()))):
            yield Cause(f"other constants: its result is shifted by {offset:.3g}")
        for axis in (
            at for at, size in enumerate(wanted.shape) if 1 < size <= counts.sum() / _FITTED_ELEMENTS
        ):
            others = tuple(at for at in range(wanted.ndim) if at != axis)
            count = np.maximum(counts.sum(others, keepdims=True), 1)
            means = [item.sum(others, keepdims=True) / count for item in (wanted, given)]
            first, second = (
                (item - mean) * counts for item, mean in zip((wanted, given), means, strict=True)
            )
            factor = float(np.sum(first * second) / np.sum(first * first))
            if abs(factor - 1) > 0.01 and agrees(first * factor + means[1]):
                yield Cause(f"a scale: apart from its bias, its result is {factor:.2f} times the source's")
            factors = np.sum(first * second, others, keepdims=True) / np.sum(
                first * first, others, keepdims=True
            )
            if agrees(first * np.nan_to_num(factors) + means[1]):
                yield Cause(f"other constants: each slice along axis {axis} has another factor or offset")

    def _constants(self) -> Iterator[Cause]:
        run = self._layers.converted
        theirs = [
            (at, item) for at in self._layer.inside[:_MOST_NODES] for item in run.constants(at).values()
        ]
        for key, slot, value in self._weights():
            for index, other in (item for item in theirs if item[1].size == value.size):
                for axes in layouts(other.shape, value.shape):
                    if self._agrees(self._source_with({}, key, {slot: fitted(other.transpose(axes), value)})):
                        yield Cause(
                            "other constants: the source agrees once it is given the converted ones",
                            key,
                            index,
                        )


def _is_finite(value: Array) -> bool:
    return not is_real(value) or bool(np.isfinite(value).all())


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 else f"{100 * share:.1g}%"
