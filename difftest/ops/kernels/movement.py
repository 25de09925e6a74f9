"""Rearranging elements. These work on stored values of any type, and nothing is rounded."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..exact import OPERANDS_MUST_FIT, Moved, check_size

Margins = Sequence[Sequence[int]]  # before and after, for each axis


def reshape(x: Array, shape: Sequence[int]) -> Moved:
    if any(size < -1 for size in shape):
        raise UndefinedError(f"the shape {list(shape)} has a negative size")
    if x.size == 0 and -1 in shape and 0 in shape:
        # NumPy finds this ambiguous. TensorFlow leaves the zeros out on both sides.
        missing = math.prod(size for size in x.shape if size) // math.prod(size for size in shape if size > 0)
        shape = [missing if size == -1 else size for size in shape]
    with OPERANDS_MUST_FIT:
        return Moved(x.reshape(shape))


def broadcast_to(x: Array, shape: Sequence[int]) -> Moved:
    check_size(shape)
    with OPERANDS_MUST_FIT:
        return Moved(np.broadcast_to(x, shape))


def tile(x: Array, repeats: Sequence[int]) -> Moved:
    check_size([size * count for size, count in zip(x.shape, repeats, strict=True)])
    return Moved(np.tile(x, repeats))


def _padded_shape(x: Array, margins: Margins) -> list[int]:
    if any(width < 0 for pair in margins for width in pair):
        raise UndefinedError("a padding is negative")
    shape = [before + size + after for size, (before, after) in zip(x.shape, margins, strict=True)]
    check_size(shape)
    return shape


def pad(x: Array, margins: Margins, filler: Array) -> Moved:
    padded = np.full(_padded_shape(x, margins), filler, np.result_type(x, filler))
    padded[tuple(slice(pair[0], pair[0] + size) for size, pair in zip(x.shape, margins, strict=True))] = x
    return Moved(padded)


def mirror_pad(x: Array, margins: Margins, repeat_edge: bool) -> Moved:
    _padded_shape(x, margins)
    for size, pair in zip(x.shape, margins, strict=True):
        if max(pair) > max(size if repeat_edge else size - 1, 0):
            raise UndefinedError(f"a padding of {max(pair)} is more than {size} elements can mirror")
    if x.ndim == 0:
        return Moved(x)
    return Moved(np.pad(x, np.array(margins), "symmetric" if repeat_edge else "reflect"))


def edge_pad(x: Array, margins: Margins) -> Moved:
    _padded_shape(x, margins)
    return Moved(np.pad(x, np.array(margins), "edge"))


def wrap_pad(x: Array, margins: Margins) -> Moved:
    _padded_shape(x, margins)
    return Moved(np.pad(x, np.array(margins), "wrap"))


def pad_or_crop(padder: Callable[[Array, Margins], Moved], x: Array, margins: Margins) -> Moved:
    """A negative margin removes elements, after the positive ones have been added."""
    padded = padder(x, [[max(width, 0) for width in pair] for pair in margins]).value
    kept = []
    for size, (before, after) in zip(padded.shape, margins, strict=True):
        start, stop = max(-before, 0), size + min(after, 0)
        if start > stop:
            raise UndefinedError(f"{start} and {size - stop} cannot be cropped from {size} elements")
        kept.append(slice(start, stop))
    return Moved(np.asarray(padded[tuple(kept)]))


def split(x: Array, sizes: Sequence[int], axis: int) -> list[Moved]:
    """One size may be -1, for the rest."""
    with OPERANDS_MUST_FIT:
        rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    resolved = [rest if size == -1 else size for size in sizes]
    if sum(resolved) != x.shape[axis] or min(resolved) < 0 or list(sizes).count(-1) > 1:
        raise UndefinedError(f"{x.shape[axis]} elements do not split into {list(sizes)}")
    return [Moved(part) for part in np.split(x, np.cumsum(resolved)[:-1], axis)]


def depth_to_space(x: Array, block: int, depth_first: bool = False) -> Moved:
    """Channels last. Outermost among them are the block's rows, or with `depth_first` the new channels."""
    batch, height, width, channels = x.shape
    depth = channels // block**2
    if depth_first:
        with OPERANDS_MUST_FIT:
            x = x.reshape(batch, height, width, depth, block**2).swapaxes(3, 4)
    with OPERANDS_MUST_FIT:
        blocks = x.reshape(batch, height, width, block, block, depth).swapaxes(2, 3)
    return Moved(blocks.reshape(batch, height * block, width * block, depth))


def space_to_depth(x: Array, block: int, depth_first: bool = False) -> Moved:
    batch, height, width, depth = x.shape
    with OPERANDS_MUST_FIT:
        blocks = x.reshape(batch, height // block, block, width // block, block, depth).swapaxes(2, 3)
    if depth_first:
        blocks = np.moveaxis(blocks, 5, 3)
    return Moved(blocks.reshape(batch, height // block, width // block, depth * block**2))


def _check_block(block: Sequence[int]) -> None:
    if any(size < 1 for size in block):
        raise UndefinedError(f"the block {list(block)} is empty")


def space_to_batch(x: Array, block: Sequence[int], margins: Margins, filler: Array) -> Moved:
    _check_block(block)
    count, rest = len(block), x.shape[1 + len(block) :]
    padded = pad(x, [(0, 0), *margins, *[(0, 0)] * len(rest)], filler).value
    outer = [size // side for size, side in zip(padded.shape[1:], block, strict=False)]
    with OPERANDS_MUST_FIT:
        blocks = padded.reshape(
            len(x), *(size for pair in zip(outer, block, strict=True) for size in pair), *rest
        )
    moved = np.moveaxis(blocks, range(2, 2 * count + 1, 2), range(count))
    return Moved(moved.reshape(len(x) * math.prod(block), *outer, *rest))


def batch_to_space(x: Array, block: Sequence[int], crops: Margins) -> Moved:
    _check_block(block)
    count, batch = len(block), len(x) // math.prod(block)
    with OPERANDS_MUST_FIT:
        blocks = np.moveaxis(x.reshape(*block, batch, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    sizes = [size * side for size, side in zip(x.shape[1:], block, strict=False)]
    window = [slice(None)]
    for size, (before, after) in zip(sizes, crops, strict=True):
        if min(before, after) < 0 or before + after > size:
            raise UndefinedError(f"{before} and {after} cannot be cropped from {size} elements")
        window.append(slice(before, size - after))
    return Moved(blocks.reshape(batch, *sizes, *x.shape[1 + count :])[tuple(window)])
