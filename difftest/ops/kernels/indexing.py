"""Reading and writing elements by position. An index out of range has no right answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import OPERANDS_MUST_FIT, Exact, Moved, broadcast_shape, check_size
from .integers import checked, is_integer
from .reductions import summed


def window(x: Array, starts: Sequence[int], sizes: Sequence[int]) -> Moved:
    """A size of -1 reaches to the end."""
    slices = []
    for extent, start, size in zip(x.shape, starts, sizes, strict=True):
        stop = extent if size == -1 else start + size
        if not 0 <= start <= stop <= extent:
            raise UndefinedError(f"{size} elements from {start} do not lie within {extent}")
        slices.append(slice(start, stop))
    return Moved(np.asarray(x[tuple(slices)]))


def update_window(x: Array, update: Array, starts: Sequence[int]) -> Moved:
    """The starts are clamped so that the update fits."""
    slices = []
    if not x.ndim == update.ndim == len(starts) or any(map(int.__gt__, update.shape, x.shape)):
        raise UndefinedError(f"an update of {list(update.shape)} does not fit {list(x.shape)}")
    for extent, size, start in zip(x.shape, update.shape, starts, strict=True):
        if size > extent:
            raise UndefinedError(f"an update of {size} elements does not fit into {extent}")
        first = min(max(start, 0), extent - size)
        slices.append(slice(first, first + size))
    updated = x.astype(np.result_type(x, update))
    updated[tuple(slices)] = update
    return Moved(updated)


def gather(x: Array, indices: Array, axis: int, batch_axes: int = 0) -> Moved:
    if not 0 <= batch_axes <= axis or x.shape[:batch_axes] != indices.shape[:batch_axes]:
        raise UndefinedError(f"the operands do not share {batch_axes} batch axes")
    before, picked, after = x.shape[:axis], indices.shape[batch_axes:], x.shape[axis + 1 :]
    shape = (*before, *picked, *after)
    check_size(shape)
    outside = (indices < 0) | (indices >= x.shape[axis])
    safe = np.where(outside, 0, indices)
    if batch_axes == 0:
        value = np.take(x, safe, axis)
    else:
        batches = math.prod(before[:batch_axes])
        rows = x.reshape(batches, math.prod(before[batch_axes:]), x.shape[axis], math.prod(after))
        value = np.take_along_axis(rows, safe.reshape(batches, 1, math.prod(picked), 1), 2).reshape(shape)
    spread = (*before[:batch_axes], *[1] * (axis - batch_axes), *picked, *[1] * len(after))
    return Moved(np.asarray(value), outside.reshape(spread))


def _flat_positions(indices: Array, shape: Sequence[int]) -> tuple[Array, Array]:
    """For coordinates along the last axis: their positions among the leading axes, and which lie outside."""
    depth = indices.shape[-1]
    if depth > len(shape):
        raise UndefinedError(f"{depth} coordinates index a tensor of rank {len(shape)}")
    outside = np.asarray(((indices < 0) | (indices >= np.array(shape[:depth]))).any(-1))
    strides = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], np.int64)
    return np.where(outside, 0, (indices * strides).sum(-1)), outside


def gather_nd(x: Array, indices: Array) -> Moved:
    positions, outside = _flat_positions(indices, x.shape)
    depth = indices.shape[-1]
    rows = x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:])
    return Moved(gather(rows, positions, 0).value, outside.reshape(outside.shape + (1,) * (x.ndim - depth)))


def scatter_nd(indices: Array, updates: Array, shape: Sequence[int]) -> Exact:
    """Updates to the same element add up."""
    check_size(shape)
    positions, outside = _flat_positions(indices, shape)
    depth = indices.shape[-1]
    if updates.shape != (*positions.shape, *shape[depth:]):
        raise UndefinedError(f"updates of shape {list(updates.shape)} do not fit the shape {list(shape)}")

    def adder(terms: Array) -> Array:
        rows = np.zeros((math.prod(shape[:depth]), *shape[depth:]), terms.dtype)
        with OPERANDS_MUST_FIT:
            np.add.at(rows, positions, terms)
        return rows.reshape(shape)

    result = Exact(adder(updates)) if updates.dtype.kind == "b" else summed(adder, updates)
    return replace(result, undefined=result.undefined | bool(outside.any()))


def positions_along(shape: Sequence[int], indices: Array, axis: int) -> Array:
    """The flat position of each index's own place, with its coordinate on `axis` replaced by the index."""
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    check_indices(indices, shape[axis])
    if not indices.size:
        return indices.astype(np.intp)
    with OPERANDS_MUST_FIT:
        return np.asarray(np.ravel_multi_index(coordinates, tuple(shape)))


def check_indices(indices: Array, extent: int) -> None:
    outside = indices[(indices < 0) | (indices >= extent)]
    if outside.size:
        raise UndefinedError(f"index {outside[0]} is out of range for {extent} elements")


def combined_at(function: np.ufunc, x: Array, positions: Array, updates: Array) -> Array:
    """Folds each update into the element at its flat position."""
    result = x.flatten()
    function.at(result, positions.reshape(-1), updates.reshape(-1))
    return result.reshape(x.shape)


def multiply_at(x: Array, positions: Array, updates: Array) -> Exact:
    """A rounding for each factor. Large factors magnify a flushed partial product."""

    def product(first: Array, factors: Array) -> Array:
        return combined_at(np.multiply, first, positions, factors)

    if x.dtype.kind != "f":
        return checked(product, x, updates) if is_integer(x) else Exact(product(x, updates))
    value = product(x, updates)

    def growth() -> Array:
        return product(np.fmax(np.abs(x), 1), np.fmax(np.abs(updates), 1))

    def bound(arithmetic: Arithmetic) -> Array:
        counts = np.bincount(positions.reshape(-1), minlength=x.size).reshape(x.shape)
        return np.asarray(counts * (arithmetic.unit * np.abs(value) + arithmetic.tiny * growth()))

    return Exact(value, bound, overflows=lambda arithmetic: growth() > arithmetic.largest)


def add_at(x: Array, positions: Array, updates: Array) -> Exact:
    """Adds to the elements at flat positions, in any order."""

    def adder(terms: Array) -> Array:
        return combined_at(np.add, terms[: x.size].reshape(x.shape), positions, terms[x.size :])

    terms = np.concatenate([x.reshape(-1), updates.reshape(-1)])
    return Exact(adder(terms)) if terms.dtype.kind == "b" else summed(adder, terms)


def select(condition: Array, chosen: Array, otherwise: Array) -> Moved:
    broadcast_shape(condition.shape, chosen.shape, otherwise.shape)
    return Moved(np.where(condition, chosen, otherwise))


def one_hot(indices: Array, depth: int, on: Array, off: Array, axis: int) -> Moved:
    """An index out of range gives a row that is all off."""
    check_size((*indices.shape, depth))
    return Moved(np.moveaxis(np.where(indices[..., None] == np.arange(depth), on, off), -1, axis))


def sequence(start: Array, limit: Array, delta: Array) -> Exact:
    """The length is rounded in the operands' own type. A kernel may add the delta up one by one."""
    first, last, stride = start.item(), limit.item(), delta.item()
    if not all(map(math.isfinite, (first, last, stride))) or stride == 0 or (last - first) * stride < 0:
        raise UndefinedError(f"steps of {stride} do not lead from {first} to {last}")
    count = -((first - last) // stride) if is_integer(start) else math.ceil(((limit - start) / delta).item())
    check_size([count])
    positions = np.arange(count)
    value = first + positions * stride
    if is_integer(start):
        return Exact(value)

    def bound(arithmetic: Arithmetic) -> Array:
        return np.asarray(positions * (arithmetic.unit * (abs(first) + np.abs(value)) + arithmetic.tiny))

    return Exact(value, bound)
