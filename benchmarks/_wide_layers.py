"""Single layers at the sizes of real models: sums of 4,096 terms, and attention over 2,048 keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from difftest.formats.graph import Array, Graph
from difftest.formats.onnx.builder import OnnxBuilder
from difftest.formats.storage import numpy_dtype
from difftest.formats.tflite.builder import ModelBuilder, quantized

WIDTH, KEYS, HEAD = 4096, 2048, 128


def wide_layers(dtype: str) -> Iterator[tuple[str, Graph]]:
    """TFLite's are in float32 whatever `dtype` is, for a lane that declares a lower precision."""
    random = np.random.default_rng(0)

    def weights(*shape: int, terms: int = WIDTH, of: str = dtype) -> Array:
        return np.asarray(random.normal(size=shape) / np.sqrt(terms)).astype(numpy_dtype(of))

    def onnx(name: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Graph:
        """An operand that is a list is the shape of an input."""
        model = OnnxBuilder(23)
        results = [model.tensor(None, dtype) for _ in range(outputs)]
        given = [model.input(item, dtype) if isinstance(item, list) else item for item in operands]
        model.operator(name, given, results, **attributes)
        model.output(*results)
        return model.graph()

    gain, shift = weights(WIDTH, terms=1), weights(WIDTH, terms=16)
    row, image = [1, WIDTH], [1, 456, 8, 8]  # 3 x 3 x 456 products
    yield "MatMul", onnx("MatMul", row, weights(WIDTH, 64))
    yield "MatMul of two inputs", onnx("MatMul", [8, WIDTH], [WIDTH, 16])
    yield "Gemm", onnx("Gemm", [4, WIDTH], weights(64, WIDTH), weights(64, terms=1), transB=1, alpha=0.5)
    yield "Einsum", onnx("Einsum", [4, WIDTH], weights(WIDTH, 32), equation="ij,jk->ik")
    yield "Conv 1x1", onnx("Conv", [1, WIDTH, 4, 4], weights(16, WIDTH, 1, 1), weights(16, terms=1))
    yield "Conv 3x3", onnx("Conv", image, weights(32, 456, 3, 3), weights(32, terms=1), pads=[1] * 4)
    yield "Conv 3x3, stride 2", onnx("Conv", image, weights(32, 456, 3, 3), strides=[2, 2])
    yield "Conv depthwise", onnx("Conv", [1, WIDTH, 6, 6], weights(WIDTH, 1, 3, 3, terms=9), group=WIDTH)
    yield "ConvTranspose", onnx("ConvTranspose", image, weights(456, 8, 3, 3))
    levels, scales = (
        random.integers(256, size=(32, WIDTH // 32, 16), dtype=np.uint8),
        weights(32 * WIDTH // 32),
    )
    for level in (0, 4):
        sizes = {"K": WIDTH, "N": 32, "bits": 4, "block_size": 32, "accuracy_level": level}
        yield f"MatMulNBits, level {level}", onnx("com.microsoft.MatMulNBits", row, levels, scales, **sizes)
    for stash, label in (
        (1, ""),
        (16 if dtype == "bfloat16" else 10 if dtype == "float16" else 1, ", own moments"),
    ):
        yield f"LayerNormalization{label}", onnx("LayerNormalization", row, gain, shift, stash_type=stash)
        yield f"RMSNormalization{label}", onnx("RMSNormalization", row, gain, stash_type=stash)
    for name in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        yield name, onnx(f"com.microsoft.{name}", [1, 1, WIDTH], [1, 1, WIDTH], gain)
    yield "InstanceNormalization", onnx("InstanceNormalization", [1, 2, 64, 64], gain[:2], shift[:2])
    yield "GroupNormalization", onnx("GroupNormalization", [1, 8, 32, 32], gain[:8], shift[:8], num_groups=2)
    for name in ("LpNormalization", "Softmax", "LogSoftmax"):
        yield name, onnx(name, row)
    cache, heads = [1, 2, KEYS, HEAD], {"num_heads": 2}
    yield "Attention, one query", onnx("Attention", [1, 2, 1, HEAD], cache, cache)
    yield "Attention, 32 queries", onnx("Attention", [1, 2, 32, HEAD], cache, cache)
    flat = [1, KEYS, 2 * HEAD]
    yield (
        "MultiHeadAttention",
        onnx("com.microsoft.MultiHeadAttention", [1, 1, 2 * HEAD], flat, flat, **heads),
    )
    new, past, lengths = (
        [1, 1, HEAD],
        [1, 1, KEYS - 1, HEAD],
        (np.array([KEYS - 1], np.int32), np.array(KEYS, np.int32)),
    )
    operands = [1, 1, 2 * HEAD], new, new, past, past, *lengths
    name = "com.microsoft.GroupQueryAttention"
    yield "GroupQueryAttention", onnx(name, *operands, outputs=3, kv_num_heads=1, **heads)
    yield from _tflite(lambda *shape: weights(*shape, of="float32"))


def _tflite(weights: Callable[..., Array]) -> Iterator[tuple[str, Graph]]:
    def graph(name: str, shape: list[int], result: list[int], *constants: Any, **options: Any) -> Graph:
        model = ModelBuilder()
        given = [item(model) if callable(item) else item for item in constants]
        model.output(model.op(name, [model.input(shape), *given], result, **options))
        return model.graph()

    def in_bytes(model: ModelBuilder) -> int:
        return model.constant(
            np.rint(weights(64, WIDTH) * 1500).astype(np.int8), quantization=quantized(1 / 1500)
        )

    row, window = [1, WIDTH], {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
    yield "FULLY_CONNECTED", graph("FULLY_CONNECTED", row, [1, 64], weights(64, WIDTH), weights(64))
    yield "FULLY_CONNECTED hybrid", graph("FULLY_CONNECTED", row, [1, 64], in_bytes, weights(64))
    yield (
        "CONV_2D",
        graph("CONV_2D", [1, 8, 8, 456], [1, 8, 8, 32], weights(32, 3, 3, 456), weights(32), **window),
    )
    yield "SOFTMAX", graph("SOFTMAX", row, row, beta=1.0)
    yield "L2_NORMALIZATION", graph("L2_NORMALIZATION", row, row)
