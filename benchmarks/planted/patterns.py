"""What a graph compiler sees in a model of any format: kinds of layer, their weights, and what may fuse."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from difftest.formats.graph import Array

from .node import OUTPUT, Node

LEAST_OPERATORS = 12  # of a graph that is imported in another way

_NAMES = {
    "conv": ("CONV_2D", "Conv", "aten::convolution"),
    "depthwise": ("DEPTHWISE_CONV_2D",),
    "dense": ("FULLY_CONNECTED", "Gemm", "aten::addmm"),
    "matmul": ("BATCH_MATMUL", "MatMul", "aten::bmm"),
    "add": ("ADD", "Add", "aten::add"),
    "mul": ("MUL", "Mul", "aten::mul"),
    "clamp": ("RELU", "Relu", "Clip", "aten::relu", "aten::hardtanh"),
    "gelu": ("GELU", "Gelu", "aten::gelu"),
    "softmax": ("SOFTMAX", "Softmax", "aten::_softmax"),
    "mean": ("MEAN", "GlobalAveragePool", "aten::mean"),
    "norm": ("LayerNormalization", "aten::native_layer_norm"),
    "quantize": ("QuantizeLinear", "quantized_decomposed::quantize_per_tensor"),
    "dequantize": (
        "DequantizeLinear",
        "quantized_decomposed::dequantize_per_tensor",
        "quantized_decomposed::dequantize_per_channel",
    ),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}
PRODUCTS = ("conv", "depthwise", "dense", "matmul")
_GLUE = ("quantize", "dequantize", "clamp")  # a fused kernel takes these in


def kind(node: Node) -> str:
    found = _KINDS.get(node.name, "")
    if found == "conv" and node.name != "CONV_2D" and node.tensor(1).shape[1:2] == (1,):
        return "depthwise"
    return "dense" if node.name == "MatMul" and len(node.tensor(1).shape) == 2 else found


def layer(name: str, *conditions: Callable[[Node], Any]) -> Callable[[Node], bool]:
    return lambda node: kind(node) == name and all(condition(node) for condition in conditions)


def is_in_large_graph(node: Node) -> bool:
    return len(node.body.operators) >= LEAST_OPERATORS


def channel_axis(node: Node) -> int:
    """Returns the axis of its result's channels."""
    return 1 if node.graph.format != "tflite" and len(node.tensor(OUTPUT).shape) == 4 else -1


def channels(node: Node) -> int:
    shape = node.tensor(OUTPUT).shape
    return shape[channel_axis(node)] if shape else 0


def producer(node: Node, slot: int) -> Node | None:
    return next((other for other in node.siblings() if node.index(slot) in other.operator.outputs), None)


def _stored(node: Node, slot: int) -> tuple[Node, int]:
    """Returns the operator and slot that hold an operand's constant, which may be a dequantiser's."""
    source = producer(node, slot)
    return (source, 0) if source and kind(source) == "dequantize" else (node, slot)


def weights_at(node: Node) -> tuple[Node, int]:
    return _stored(node, 2 if node.name == "aten::addmm" else 1)


def bias_at(node: Node) -> tuple[Node, int]:
    return _stored(node, 0 if node.name == "aten::addmm" else 2)


def weights(node: Node) -> Array | None:
    holder, slot = weights_at(node)
    return holder.constant(slot) if kind(node) in PRODUCTS and holder.has_constant(slot) else None


def filter_axis(node: Node) -> int:
    """Returns the axis of its weights that runs over its result's channels."""
    return -1 if node.name in ("DEPTHWISE_CONV_2D", "MatMul", "aten::addmm") else 0


def window_axes(node: Node) -> tuple[int, int]:
    return (1, 2) if node.graph.format == "tflite" else (2, 3)


def follower(node: Node) -> Node | None:
    """Returns the only reader of its result, unless the caller sees that result too."""
    readers = node.readers()
    return readers[0] if len(readers) == 1 and node.is_inner() else None


def group(node: Node, *kinds: str) -> list[Node]:
    """Returns the operators from this one on that fuse as these kinds, or none. Glue may stand between."""
    members = [node]
    for wanted in kinds:
        while (reader := follower(members[-1])) and kind(reader) != wanted:
            if kind(reader) not in _GLUE and not _adds_bias(reader):
                return []
            members.append(reader)
        if reader is None:
            return []
        members.append(reader)
    return members


def _adds_bias(node: Node) -> bool:
    return kind(node) == "add" and node.has_constant(1)


def grid(quantizer: Node) -> tuple[float, int]:
    """Returns the scale and zero point of a quantiser that has one of each."""
    if quantizer.graph.format == "pte":
        scale, zero = quantizer.operator.options["args"][1:3]
        return scale, zero
    return quantizer.constant(1).item(), quantizer.constant(2).item()
