"""Expands recipes into tensors."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..formats.graph import Array, Tensor
from ..formats.storage import constant_value, is_float
from ..ops.inputs.domain import Domain
from ..processes.wire import raw_bytes
from .elements import Elements, elements_of, repeated
from .noise import Noise
from .recipes import FIRST, LAST, Echo, Fill, Recipe

_LUCI = {"float32": (-3, 3), "uint8": (100, 200), "int16": (0, 100), "int32": (0, 100), "bool": (0, 1)}
_BLOCK = 2**20  # elements; making one takes many times its own bytes


class Slot:
    """One input at one shape, with the domain of its stored values."""

    def __init__(self, tensor: Tensor, domain: Domain, values: str = "ordinary") -> None:
        self.tensor = tensor
        self.is_uniform = values == "luci" and tensor.dtype in _LUCI
        if self.is_uniform and not (domain.structural or domain.given):
            domain = Domain(*_LUCI[tensor.dtype], least=self._divisor(domain), given=True)
        self.domain = domain
        self._ordinary = elements_of(tensor, domain, extreme=False)

    def _divisor(self, domain: Domain) -> float:
        """An integer division by zero fails the whole case, and so would hide every other element."""
        return 0 if is_float(self.tensor.dtype) else domain.least

    @cached_property
    def _extreme(self) -> Elements:
        domain = self.domain
        if domain.structural:
            return self._ordinary
        bounds = Domain(domain.low, domain.high, given=True) if domain.given else Domain()
        return elements_of(self.tensor, replace(bounds, least=self._divisor(domain)), extreme=True)

    def expand(self, recipe: Recipe, noise: Noise, side: int, stride: int, earlier: Array | None) -> Array:
        if self.tensor.is_primitive:  # the program was traced with this value, and takes no other
            return np.array(constant_value(self.tensor))
        count = math.prod(self.tensor.shape)
        elements = self._extreme if recipe.extreme else self._ordinary
        if count == 0:
            return elements.blank(0).reshape(self.tensor.shape)
        if options := self.domain.options:
            choice = 0 if recipe.fill is Fill.ZEROS else int(noise.below(1, len(options))[0])
            return options[choice].astype(elements.dtype).reshape(self.tensor.shape)
        if self.is_uniform:
            recipe = Recipe(fill=Fill.UNIFORM, stop=recipe.stop, width=recipe.width)
        specials = elements.specials
        if recipe.fill is Fill.PAIRS:
            row = np.roll(elements.pairs[side], -recipe.turn * stride)
            values = repeated(row, count)
            if recipe.turn * stride >= len(row):  # every pair has been seen, so put them among other values
                paired, values = values, self._spread(elements, Recipe(fill=Fill.UNIFORM), count, noise)
                kept_pairs = slice(recipe.turn % 3, None, 3)
                values[kept_pairs] = paired[kept_pairs]
        elif recipe.fill is Fill.SPECIALS:
            values = self._in_blocks(count, lambda part: specials.take(noise.below(len(part), len(specials))))
        else:
            values = self._spread(elements, recipe, count, noise)
        if recipe.echo and earlier is not None and earlier.size and earlier.dtype == values.dtype:
            echoed = _stretched(earlier, self.tensor.shape)
            if recipe.echo is Echo.SOME:
                chosen = self._in_blocks(count, lambda part: noise.below(len(part), 2) > 0)
                np.copyto(values, echoed, where=chosen)
            else:
                values = echoed
        # Half of a small tensor is left to its distribution.
        for place, special in recipe.placed[: max(count // 2, recipe.extreme)]:
            position = {FIRST: 0, LAST: count - 1}.get(place, place * 2654435761 % count)
            values[position] = specials[special % len(specials)]
        if min(recipe.stop, recipe.width) < count:
            stop = min(recipe.stop, count)
            kept, values = values, elements.blank(count)
            values[max(stop - recipe.width, 0) : stop] = kept[max(stop - recipe.width, 0) : stop]
        if count <= _BLOCK:
            return elements.confine(values, noise).reshape(self.tensor.shape)
        confined = self._in_blocks(
            count, lambda part: elements.confine(values[part.start : part.stop], noise)
        )
        return confined.reshape(self.tensor.shape)

    def _spread(self, elements: Elements, recipe: Recipe, count: int, noise: Noise) -> Array:
        if count <= _BLOCK:
            return elements.spread(recipe, count, noise)
        is_constant = recipe.fill is Fill.CONSTANT  # each block must draw the same
        return self._in_blocks(
            count, lambda part: elements.spread(recipe, len(part), copy(noise) if is_constant else noise)
        )

    def _in_blocks(self, count: int, make: Callable[[range], Array]) -> Array:
        """A domain with limits for each element applies only to the whole tensor."""
        if count <= _BLOCK or np.size(self.domain.low) > 1 or np.size(self.domain.high) > 1:
            return make(range(count))
        first = make(range(_BLOCK))
        values = np.empty(count, first.dtype)
        for start in range(0, count, _BLOCK):
            values[start : start + _BLOCK] = make(range(count)[start : start + _BLOCK]) if start else first
        return values


def expand(slots: Sequence[Slot], recipes: Sequence[Recipe], variation: int = 0) -> tuple[Array, ...]:
    """Each variation gives other tensors from the same recipes."""
    data = [slot for slot in slots if not slot.domain.structural]
    stride = min((slot.tensor.size for slot in data), default=1)
    latest: dict[str, Array] = {}
    arrays = []
    rank = 0
    with np.errstate(all="ignore"):
        for position, (slot, recipe) in enumerate(zip(slots, recipes, strict=True)):
            if variation and recipe.fill is Fill.PAIRS:
                recipe = replace(recipe, turn=recipe.turn + variation)
            # Over the turns, any two inputs come to stand on opposite sides of the pairs.
            side = rank >> recipe.turn % max((len(data) - 1).bit_length(), 1) & 1
            noise = Noise(recipe.seed, position, variation)
            arrays.append(slot.expand(recipe, noise, side, stride, latest.get(slot.tensor.dtype)))
            if not slot.domain.structural:
                latest[slot.tensor.dtype] = arrays[-1]
                rank += 1
    return tuple(arrays)


def _stretched(source: Array, shape: tuple[int, ...]) -> Array:
    """A flat copy, in which elements that meet by broadcasting are equal."""
    try:
        return np.broadcast_to(source, shape).flatten()
    except ValueError:
        return repeated(source, math.prod(shape))


def fingerprint(arrays: Sequence[Array]) -> bytes:
    digest = hashlib.blake2b(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(raw_bytes(array).data)
    return digest.digest()
