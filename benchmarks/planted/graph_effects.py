"""The effects that faults of a whole graph are made of, in any format."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from difftest.formats.graph import Array

from . import patterns as p
from .effects import Rewrite, first_for_all, one_scale, waiting
from .node import OUTPUT, Node
from .runtime import Call

_CACHE_LINE = 64  # bytes


def _changed(node: Node, place: tuple[Node, int], change: Callable[[Array], Array]) -> Node:
    holder, slot = place
    return Node(holder.with_constant(slot, change).graph, node.site)


def on_weights(change: Callable[[Array], Array]) -> Rewrite:
    return lambda node: _changed(node, p.weights_at(node), change)


def on_bias(change: Callable[[Array], Array]) -> Rewrite:
    return lambda node: _changed(node, p.bias_at(node), change)


def eighth_zeroed(node: Node) -> Node:
    """The last of eight threads that pack the filters never ran."""

    def zeroed(weights: Array) -> Array:
        filters = np.moveaxis(weights, p.filter_axis(node), 0)
        filters[len(filters) - len(filters) // 8 :] = 0
        return weights

    return on_weights(zeroed)(node)


def last_line_lost(weights: Array) -> Array:
    """The last cache line was not flushed before the device read it."""
    weights.reshape(-1).view(np.uint8)[-_CACHE_LINE:] = 0
    return weights


def window_transposed(node: Node) -> Node:
    return on_weights(lambda weights: weights.swapaxes(*p.window_axes(node)).reshape(weights.shape))(node)


def window_mirrored(node: Node) -> Node:
    return on_weights(lambda weights: np.flip(weights, p.window_axes(node)[1]))(node)


def per_tensor_scale(node: Node) -> Node:
    if node.graph.format == "tflite":
        return one_scale(node)
    for holder, _ in (p.weights_at(node), p.bias_at(node)):
        if holder.site != node.site:
            node = _changed(node, (Node(node.graph, holder.site), 1), first_for_all)
    return node


def cached_weights(node: Node) -> Array | None:
    """Returns the weights of an earlier layer that a cache keyed by shape would hand this one."""
    own = p.weights(node)
    earlier = (p.weights(other) for other in node.siblings()[: node.site.position] if other.name == node.name)
    alike = (
        w
        for w in earlier
        if w is not None and own is not None and (w.shape, w.dtype) == (own.shape, own.dtype)
    )
    return next(alike, None)


def from_cache(node: Node) -> Node:
    return on_weights(lambda own: own if (other := cached_weights(node)) is None else other)(node)


def weights_before(node: Node) -> int:
    """Returns the bytes that earlier layers' weights take."""
    earlier = map(p.weights, node.siblings()[: node.site.position])
    return sum(weights.nbytes for weights in earlier if weights is not None)


def without_rounding_offset(node: Node) -> Node:
    """A TFLite layer that shifts its sums right without first adding half a step."""
    half = node.quantization(OUTPUT).scales / 2
    return node.with_constant(2, lambda bias: bias - np.rint(half / node.quantization(2).scales))


def floored(call: Call) -> Array:
    """Makes the quantiser that ends its group round down."""
    return call.y - p.grid(p.group(call.node, "quantize")[-1])[0] / 2


def live_tensors(node: Node, outputs_too: bool = False) -> list[Node]:
    """Returns the producers of tensors that wait for a later operator. Outputs have memory of their own."""
    return [
        other
        for other in waiting(node, outputs_too)
        if not other.has_constant(0) or other.name == "aten::addmm"
    ]


def overrun(outputs_too: bool = False) -> Callable[[Call], Array]:
    """The last cache line of its result is also the first of a tensor that is still needed."""
    victims: dict[Node, list[int]] = {}

    def result(call: Call) -> Array:
        if call.node not in victims:
            victims[call.node] = [other.index(OUTPUT) for other in live_tensors(call.node, outputs_too)]
        for index in victims[call.node][-1:]:
            victim = call.memory[index] = call.memory[index].copy()
            target, source = (value.reshape(-1).view(np.uint8) for value in (victim, call.y))
            size = min(_CACHE_LINE, len(target), len(source))
            target[:size] = source[len(source) - size :]
        return call.y

    return result


def later_readers(source: Node, node: Node, slot: int = OUTPUT) -> list[Node]:
    """Returns those that read a tensor of `source` after `node`, and the layers that they dequantise for."""
    readers = [reader for reader in source.readers(slot) if reader.site > node.site]
    return readers + [
        user for reader in readers if p.kind(reader) == "dequantize" for user in reader.readers()
    ]


def data_slot(node: Node) -> int:
    return int(node.name == "aten::addmm")


def could_work_in_place(node: Node) -> bool:
    slot = data_slot(node)
    fits = node.tensor(slot).describe() == node.tensor(OUTPUT).describe()
    return fits and node.is_inner() and node.is_inner(slot)


def in_place(call: Call) -> Array:
    call.memory[call.node.index(data_slot(call.node))] = call.y
    return call.y


def last_key_masked(call: Call) -> Array:
    """Attention that takes its keys for one fewer than they are."""
    call.y[..., -1] = -1e4
    return call.y


def _stored_zero(node: Node) -> int:
    return int(node.quantization(OUTPUT).zero_points[0])


def last_channel_lost(call: Call) -> Array:
    """A layout in blocks of 16 channels, whose last block is written one short."""
    np.moveaxis(call.y, p.channel_axis(call.node), 0)[-1] = _stored_zero(call.node)
    return call.y


def last_row_lost(call: Call) -> Array:
    """Tiles of two rows, without one for the remainder."""
    np.moveaxis(call.y, p.window_axes(call.node)[0], 0)[-1] = _stored_zero(call.node)
    return call.y


def one_run_late(call: Call) -> Array:
    """Its reader does not wait for it, and sees what the run before left there."""
    return call.previous if call.previous is not None and call.previous.shape == call.y.shape else call.y


def skips_rounding(node: Node) -> bool:
    """Whether it is a quantiser or a dequantiser between a convolution and the sum that it fuses into."""
    first: Node | None = node
    while first and p.kind(first) in ("quantize", "dequantize"):
        first = p.producer(first, 0)
    return bool(
        first and p.kind(first) == "conv" and node in p.group(first, "quantize", "dequantize", "add")[1:-1]
    )


def unrounded(call: Call) -> Array:
    """The value that went into the quantiser, within its range."""
    quantizer = p.producer(call.node, 0)
    if p.kind(call.node) != "dequantize" or quantizer is None:
        return call.y
    scale, zero = p.grid(quantizer)
    return np.clip(call.memory[quantizer.index(0)], (-128 - zero) * scale, (127 - zero) * scale)
