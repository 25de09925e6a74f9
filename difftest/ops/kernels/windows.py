"""Sliding windows over arrays laid out as [batch, *spatial, channels]."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..exact import check_size, require_elements


@dataclass(frozen=True)
class Window:
    """Each field has one entry per spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]  # before and after

    def __post_init__(self) -> None:
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise UndefinedError("a window's size, stride or dilation is not positive")

    @cached_property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True)]

    def positions(self, extents: tuple[int, ...]) -> list[int]:
        """How many windows fit along each axis."""
        return [
            max((extent + sum(pads) - span) // stride + 1, 0)
            for extent, pads, span, stride in zip(
                extents, self.padding, self.spans, self.strides, strict=True
            )
        ]

    def slide(self, x: Array, fill: float = 0) -> Array:
        """A view, shaped [batch, *positions, *size, channels]."""
        require_elements(x.shape[1:])
        if self.size == self.strides == (1,) * len(self.size) and not any(map(any, self.padding)):
            return x.reshape(*x.shape[:-1], *self.size, x.shape[-1])
        positions = self.positions(x.shape[1:-1])
        x = self._padded(x, fill)
        batch, *spatial, channel = x.strides
        between = [step * stride for step, stride in zip(spatial, self.strides, strict=True)]
        within = [step * dilation for step, dilation in zip(spatial, self.dilations, strict=True)]
        shape = (len(x), *positions, *self.size, x.shape[-1])
        return np.ndarray(shape, x.dtype, x.data, 0, (batch, *between, *within, channel))

    def _padded(self, x: Array, fill: float) -> Array:
        if not any(map(any, self.padding)):
            return np.ascontiguousarray(x)
        axes = list(zip(x.shape[1:-1], self.padding, strict=True))
        shape = (len(x), *(extent + sum(pads) for extent, pads in axes), x.shape[-1])
        check_size(shape)
        padded = np.full(shape, fill, x.dtype)
        padded[:, *(slice(before, before + extent) for extent, (before, _) in axes)] = x
        return padded
