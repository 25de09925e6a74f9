"""Faults that need the whole graph, and backends that fuse with other rounding but are correct."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from difftest.ops.interpreter import Interpreter

from . import graph_effects as g
from . import patterns as p
from .effects import bf16
from .engines import xnnpack
from .export import PREFIX
from .fault import Fault
from .node import Node
from .patterns import layer
from .runtime import Twist

Condition = Callable[[Node], Any]
_FAST_MEMORY = 2**16  # bytes

LARGE: Condition = p.is_in_large_graph
HIDDEN: Condition = Node.is_inner


def _faults(name: str, models: str, **fields: Any) -> Iterator[Fault]:
    """Yields the fault once for each of the models."""
    for model in models.split():
        _, scheme, format = model.split(".")
        yield Fault(f"{PREFIX}{name}-{format}-{scheme}", PREFIX + model, is_kernel=False, **fields)


def _wide(channels: int) -> Condition:
    return lambda node: p.channels(node) == channels


def _reads(size: int) -> Condition:
    """For a layer of this many weights for each channel."""
    return lambda node: (weights := p.weights(node)) is not None and weights.size == size * p.channels(node)


def _fusion(first: str, *rest: str, where: Condition = bool) -> dict[str, Any]:
    """Any product in a fused group does its work, and none can be told from the others."""
    return {
        "when": layer(first, where, lambda node: p.group(node, *rest)),
        "blames": lambda node: [node, *(item for item in p.group(node, *rest) if p.kind(item) in p.PRODUCTS)],
    }


def _overlap(kind: str, where: Condition, outputs_too: bool = False) -> dict[str, Any]:
    def readers(node: Node) -> list[Node]:
        return [
            item
            for victim in g.live_tensors(node, outputs_too)[-1:]
            for item in g.later_readers(victim, node)
        ]

    return {
        "when": layer(kind, where, readers),
        "result": g.overrun(outputs_too),
        "blames": lambda node: [node, *readers(node)],
    }


def _needed_later(node: Node) -> list[Node]:
    return g.later_readers(node, node, g.data_slot(node))


# fmt: off
GRAPH_FAULTS = (
    # Constants go wrong on import, in graphs that are large enough to take another path.
    *_faults("import-eighth", "mobilenet.int8.tflite mobilenet.float32.onnx mobilenet.int8.pte",
             when=layer("conv", LARGE, _wide(72)), imports=g.eighth_zeroed),
    *_faults("import-eighth", "resnet.float32.tflite resnet.int8.onnx resnet.float32.pte",
             when=layer("conv", LARGE, _wide(24), _reads(9 * 16)), imports=g.eighth_zeroed),
    *_faults("import-cache", "resnet.int8.tflite resnet.float32.pte", imports=g.from_cache,
             when=layer("conv", LARGE, _wide(24), lambda n: g.cached_weights(n) is not None)),
    *_faults("import-cache", "transformer.float32.onnx", imports=g.from_cache,
             when=layer("dense", LARGE, _wide(72), lambda n: g.cached_weights(n) is not None)),
    *_faults("import-spill-bf16", "resnet.float32.onnx resnet.float32.tflite", imports=g.on_weights(bf16),
             when=layer("conv", LARGE, lambda n: g.weights_before(n) > 2 * _FAST_MEMORY)),
    *_faults("import-one-scale", "mobilenet.int8.tflite mobilenet.int8.onnx",
             when=layer("depthwise", LARGE, _wide(48)), imports=g.per_tensor_scale),
    *_faults("import-layout", "mobilenet.float32.pte",
             when=layer("depthwise", LARGE, _wide(80)), imports=g.window_transposed),
    *_faults("import-last-line", "resnet.int8.tflite",
             when=layer("conv", LARGE, _wide(40), _reads(9 * 24)), imports=g.on_weights(g.last_line_lost)),
    *_faults("import-last-line", "transformer.float32.pte",
             when=layer("dense", LARGE, _reads(72)), imports=g.on_weights(g.last_line_lost)),
    # Buffers overlap.
    *_faults("overlap", "mobilenet.int8.tflite mobilenet.int8.onnx mobilenet.float32.pte",
             **_overlap("depthwise", _wide(72))),
    *_faults("overlap", "resnet.float32.tflite resnet.int8.pte", **_overlap("conv", _reads(9 * 40))),
    *_faults("overlap", "transformer.float32.onnx", **_overlap("gelu", bool)),
    *_faults("overlap-any", "mobilenet.float32.tflite mobilenet.float32.onnx",
             **_overlap("depthwise", _wide(96), outputs_too=True)),
    *_faults("in-place", "transformer.float32.tflite transformer.float32.pte", result=g.in_place,
             when=layer("dense", g.could_work_in_place, lambda n: len(_needed_later(n)) == 1),
             blames=lambda n: [n, *_needed_later(n)]),
    # A long fusion is wrong.
    *_faults("residual-bias-lost", "resnet.float32.tflite resnet.int8.onnx",
             **_fusion("conv", "add", "clamp", where=_reads(9 * 24)), imports=g.on_bias(np.zeros_like)),
    *_faults("residual-bias-twice", "resnet.float32.onnx resnet.float32.pte",
             **_fusion("conv", "add", "clamp", where=_reads(9 * 40)), imports=g.on_bias(lambda b: 2 * b)),
    *_faults("bottleneck-mirrored", "mobilenet.int8.tflite mobilenet.float32.onnx",
             **_fusion("depthwise", "conv", "add", where=_wide(96)), imports=g.window_mirrored),
    *_faults("attention-last-key", "transformer.float32.tflite transformer.float32.onnx",
             **_fusion("matmul", "mul", "softmax", "matmul"), result=g.last_key_masked),
    *_faults("attention-scaled-twice", "transformer.float32.pte",
             **_fusion("matmul", "mul", "softmax", "matmul"),
             result=lambda c: c.y / np.sqrt(c.x.shape[-1])),
    *_faults("feed-forward-bf16", "transformer.float32.onnx",
             **_fusion("dense", "gelu", "dense"), result=lambda c: bf16(c.y)),
    # A fused group truncates.
    *_faults("conv-floors", "resnet.int8.tflite", **_fusion("conv", "add"),
             imports=g.without_rounding_offset),
    *_faults("conv-floors", "mobilenet.int8.onnx resnet.int8.pte", **_fusion("conv", "quantize"),
             result=g.floored),
    *_faults("add-floors", "resnet.int8.onnx", **_fusion("add", "quantize"), result=g.floored),
    # A tensor is wrong only while the runtime keeps it to itself.
    *_faults("hidden-bf16", "mobilenet.float32.tflite", when=layer("depthwise", HIDDEN, _wide(72)),
             result=lambda c: bf16(c.y)),
    *_faults("hidden-bf16", "transformer.float32.pte", when=layer("softmax", HIDDEN),
             result=lambda c: bf16(c.y)),
    *_faults("hidden-channel", "mobilenet.int8.tflite mobilenet.float32.onnx", result=g.last_channel_lost,
             when=layer("depthwise", HIDDEN, lambda n: p.channels(n) % 16)),
    *_faults("hidden-row", "mobilenet.int8.pte mobilenet.int8.onnx", result=g.last_row_lost,
             when=layer("depthwise", HIDDEN, _wide(48))),
    *_faults("hidden-stale", "mobilenet.float32.tflite", when=layer("mean", HIDDEN, _wide(64)),
             result=g.one_run_late),
)
# fmt: on


def _fuses(node: Node) -> bool:
    return p.kind(node) in p.PRODUCTS and p.follower(node) is not None


def _is_float(node: Node) -> bool:
    source = p.producer(node, g.data_slot(node))
    return node.scheme == "float32" and not (source and p.kind(source) == "dequantize")


# Each rounds in its own way only where the caller does not see the tensor.
FUSING = {
    "fusing-xnnpack": Twist(when=lambda n: n.graph.format == "tflite" and _fuses(n), runtime=xnnpack),
    "fusing-wide-sums": Twist(
        when=lambda n: _fuses(n) and _is_float(n), runtime=lambda graph: Interpreter(graph).run
    ),
    "fusing-unrounded": Twist(when=g.skips_rounding, result=g.unrounded),
}
