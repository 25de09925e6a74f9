"""The triggers and effects that faults are made of."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from itertools import count
from typing import Any

import ml_dtypes
import numpy as np

from difftest.formats.graph import Array

from .engines import Run
from .node import OUTPUT, Node
from .runtime import Call

Rewrite = Callable[[Node], Node]


def at(name: str, scheme: str = "", where: Callable[[Node], Any] = bool) -> Callable[[Node], bool]:
    return lambda node: node.name == name and scheme in ("", node.scheme) and bool(where(node))


def fused(first: str, second: str, scheme: str) -> Callable[[Node], bool]:
    return at(first, scheme, lambda node: node.fuses_into(second))


def options(**values: Any) -> Rewrite:
    return lambda node: node.with_options(**values)


def constant(slot: int, change: Callable[[Array], Array]) -> Rewrite:
    return lambda node: node.with_constant(slot, change)


def fp16(value: Array) -> Array:
    return value.astype(np.float16).astype(np.float32) if value.dtype == np.float32 else value


def bf16(value: Array) -> Array:
    return value.astype(ml_dtypes.bfloat16).astype(np.float32) if value.dtype == np.float32 else value


def zero_tail(value: Array) -> Array:
    """The last element of each row."""
    value[..., -1:] = 0
    return value


def first_for_all(value: Array) -> Array:
    return np.full_like(value, value.flat[0])


def in_first_rows_range(x: Array) -> Array:
    """Every row is quantised with the first one's scale."""
    reach = np.abs(x[:1]).max(initial=0)
    return np.asarray(np.clip(x, -reach, reach))


def in_positive_range(x: Array) -> Array:
    """A row's scale comes from its largest value, and not from its largest magnitude."""
    return np.asarray(np.maximum(x, -np.abs(x.max(axis=-1, keepdims=True, initial=-np.inf))))


def swapped(first: int, second: int) -> Rewrite:
    def rewrite(node: Node) -> Node:
        inputs = list(node.operator.inputs)
        if min(inputs[first], inputs[second]) >= 0:
            inputs[first], inputs[second] = inputs[second], inputs[first]
        return node.with_operator(inputs=tuple(inputs))

    return rewrite


def flip_bit(bit: int) -> Callable[[Array], Array]:
    def flipped(value: Array) -> Array:
        value.reshape(-1).view(f"u{value.itemsize}")[value.size // 2] ^= 1 << bit
        return value

    return flipped


def zero_point(slot: int, change: Callable[[Array], Array]) -> Rewrite:
    return lambda node: node.with_quantization(slot, zero_points=change(node.quantization(slot).zero_points))


def one_scale(node: Node) -> Node:
    for slot in (1, 2):
        node = node.with_quantization(slot, scales=first_for_all(node.quantization(slot).scales))
    return node


def undilated(node: Node) -> Node:
    return node.with_options(dilation_w_factor=1, dilation_h_factor=1)


def stale_weights(node: Node) -> Node:
    return node.with_constant(1, lambda _: twins(node)[0].constant(1))


def twins(node: Node) -> list[Node]:
    """Earlier operators of its kind whose weights a cache keyed by shape would take for its own."""
    return [
        other
        for other in node.siblings()[: node.site.position]
        if other.name == node.name and other.has_constant(1)
        if other.tensor(1).describe() == node.tensor(1).describe()
    ]


def unscaled_bias(node: Node) -> Node:
    """As if the next operator's factors had been folded into the weights alone."""
    product = node.readers()[0]
    if not product.has_constant(1) or product.tensor(1).shape != node.tensor(OUTPUT).shape[-1:]:
        return node
    return node.with_constant(2, lambda bias: bias / product.constant(1))


def requantised(call: Call, real: Array, rounding: Callable[[Array], Array] = np.rint) -> Array:
    quantization, limits = call.node.quantization(OUTPUT), np.iinfo(call.y.dtype)
    steps = rounding(real / float(quantization.scales[0])) + quantization.zero_points[0]
    return np.asarray(np.clip(steps, limits.min, limits.max))


def is_plain_dense(node: Node) -> bool:
    plain = node.operator.options.get("fused_activation_function", "NONE") == "NONE"
    return plain and node.has_constant(1) and (node.has_constant(2) or node.index(2) < 0)


def dense(call: Call) -> Array:
    """A FULLY_CONNECTED's real result."""
    node = call.node
    weights = node.constant(1) * node.quantization(1).scales.astype(np.float64)[:, None]
    bias = node.constant(2) * node.quantization(2).scales.astype(np.float64) if node.has_constant(2) else 0
    return np.asarray(call.real(0).reshape(-1, weights.shape[1]) @ weights.T + bias).reshape(call.y.shape)


def summed_backwards(call: Call, accumulator: Any = np.float32) -> Array:
    """A float FULLY_CONNECTED that starts from the bias and adds one product at a time, the last first."""
    weights = call.operand(1)
    products = call.x.reshape(-1, 1, weights.shape[1]) * weights
    if call.node.has_constant(2):
        products[..., -1] += call.operand(2)
    return np.cumsum(products[..., ::-1], axis=-1, dtype=accumulator)[..., -1].reshape(call.y.shape)


def wrong_tail(call: Call) -> Array:
    """A vector loop of width 8 that leaves the last element of a remainder as it came."""
    if call.y.size % 8 and call.x.size:
        call.y.flat[-1] = call.x.flat[-1]
    return call.y


def shifted(call: Call) -> Array:
    """One column late, as when padding goes on the wrong side."""
    return np.concatenate([call.y[:, :, :1], call.y[:, :, :-1]], axis=2)


def padding_counted(call: Call) -> Array:
    """An average over the whole window, also where it hangs over the edge."""
    settings, y = call.node.operator.options, call.y
    for axis, window, stride in ((1, "filter_height", "stride_h"), (2, "filter_width", "stride_w")):
        size, width = call.x.shape[axis], settings[window]
        starts = np.arange(y.shape[axis]) * settings[stride]
        starts -= max(starts[-1] + width - size, 0) // 2
        inside = np.minimum(starts + width, size) - np.maximum(starts, 0)
        y = y * (inside / width).reshape([-1] + [1] * (3 - axis))
    return y


def padded_with(value: float) -> Callable[[Call], Array]:
    return lambda call: np.pad(call.x, call.operand(1), constant_values=value)


def over_its_input(call: Call) -> Array:
    """Works in place, although the input is still needed."""
    call.memory[call.node.index(0)] = call.y
    return call.y


def over_a_live_tensor(call: Call) -> Array:
    """The output's last four elements land on the start of a tensor that waits for a later operator."""
    for other in waiting(call.node):
        victim = call.memory[other.index(OUTPUT)]
        size = min(4, victim.size, call.y.size)
        victim.reshape(-1)[:size] = call.y.reshape(-1)[call.y.size - size :]
    return call.y


def waiting(node: Node, outputs_too: bool = False) -> list[Node]:
    """Earlier operators whose output is not read by this one, but after it."""
    return [
        other
        for other in node.siblings()[: node.site.position]
        if (outputs_too or other.is_inner()) and other.index(OUTPUT) not in node.operator.inputs
        if any(reader.site > node.site for reader in other.readers())
    ]


def uncleared(call: Call) -> Array:
    return (
        call.y + call.previous
        if call.previous is not None and call.previous.shape == call.y.shape
        else call.y
    )


def segfault(call: Call) -> Array:
    signal.raise_signal(signal.SIGSEGV)
    return call.y


def abort_at_load(node: Node) -> Node:
    signal.raise_signal(signal.SIGABRT)
    return node


def hang(call: Call) -> Array:
    while True:
        time.sleep(1)


def fail(call: Call) -> Array:
    raise RuntimeError("failed to invoke: the device returned status 5")


def stale_every(period: int) -> Callable[[Run], Run]:
    """Now and then the outputs are read before the run has written them."""

    def session(run: Run) -> Run:
        runs, last = count(1), list[Array]()

        def stale(inputs: list[Array]) -> list[Array]:
            nonlocal last
            before, last = last, run(inputs)
            return before if next(runs) % period == 0 and before else last

        return stale

    return session


def cold_start(run: Run) -> Run:
    """The first run takes another path, which differs in the last bit."""
    runs = count()

    def cold(inputs: list[Array]) -> list[Array]:
        outputs = run(inputs)
        if next(runs):
            return outputs
        return [np.asarray(np.nextafter(y, np.float32(0))) if y.dtype == np.float32 else y for y in outputs]

    return cold


def inputs_as_scratch(run: Run) -> Run:
    def overwriting(inputs: list[Array]) -> list[Array]:
        outputs = run(inputs)
        for value in inputs[:1]:
            value.reshape(-1)[:4] = 1
        return outputs

    return overwriting
