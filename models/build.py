"""Builds the example models. `python -m models.build` rewrites their files."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from pathlib import Path

import numpy as np

from difftest.formats.graph import Array, Quantization
from difftest.formats.pte.builder import ProgramBuilder
from difftest.formats.tflite.builder import ModelBuilder, quantized

FOLDER = Path(__file__).parent


class _Weights:
    """Draws from `random.random`, whose sequence is the same in every version, unlike NumPy's."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def uniform(self, shape: tuple[int, ...], low: float, high: float) -> Array:
        draws: Array = np.array([self._random.random() for _ in range(math.prod(shape))])
        return np.asarray(low + (high - low) * draws, np.float32).reshape(shape)

    def layer(self, shape: tuple[int, ...], channel_axis: int = 0) -> tuple[Array, Array]:
        """A kernel that keeps its input's spread, and a bias."""
        channels = shape[channel_axis]
        limit = math.sqrt(3 * channels / math.prod(shape))
        return self.uniform(shape, -limit, limit), self.uniform((channels,), -0.1, 0.1)


def float_cnn() -> ModelBuilder:
    weights, model = _Weights(1), ModelBuilder()
    x = model.input([1, 16, 16, 3], name="image")
    x = model.op(
        "CONV_2D", [x, *weights.layer((8, 3, 3, 3))], [1, 16, 16, 8], fused_activation_function="RELU"
    )
    filtered = model.op("DEPTHWISE_CONV_2D", [x, *weights.layer((1, 3, 3, 8), channel_axis=3)])
    x = model.op("ADD", [x, filtered])
    x = model.op("MAX_POOL_2D", [x], [1, 8, 8, 8], filter_width=2, filter_height=2, stride_w=2, stride_h=2)
    x = model.op("CONV_2D", [x, *weights.layer((8, 3, 3, 8))], [1, 4, 4, 8], stride_w=2, stride_h=2)
    x = model.op("RESHAPE", [x, np.array([1, 128], np.int32)], [1, 128])
    logits = model.tensor([1, 10], name="logits")
    model.operator("FULLY_CONNECTED", [x, *weights.layer((10, 128))], [logits])
    model.output(logits)
    return model


def int8_cnn() -> ModelBuilder:
    """Each activation's range covers what uniformly random images produce."""
    weights, model = _Weights(2), ModelBuilder()

    def operands(x: int, shape: tuple[int, ...], axis: int = 0) -> list[int]:
        kernel, bias = weights.layer(shape, axis)
        along_axis = [-1 if number == axis else 1 for number in range(len(shape))]
        kernel = kernel * weights.uniform(bias.shape, 0.5, 1.5).reshape(along_axis)
        scales = np.abs(kernel).swapaxes(0, axis).reshape(len(bias), -1).max(axis=1) / 127
        source = model.tensors[x].quantization
        assert source is not None
        bias_scales = scales * source.scales
        steps = np.rint(kernel / scales.reshape(along_axis)).astype(np.int8)
        return [
            x,
            model.constant(steps, quantized(scales, axis=axis)),
            model.constant(np.rint(bias / bias_scales).astype(np.int32), quantized(bias_scales)),
        ]

    x = model.input([1, 16, 16, 3], "int8", _covering(-1, 1), "image")
    x = model.op(
        "CONV_2D",
        operands(x, (8, 3, 3, 3)),
        [1, 16, 16, 8],
        "int8",
        _covering(0, 2.5),
        fused_activation_function="RELU",
    )
    x = model.op(
        "DEPTHWISE_CONV_2D", operands(x, (1, 3, 3, 8), axis=3), [1, 16, 16, 8], "int8", _covering(-2, 2)
    )
    x = model.op("MAX_POOL_2D", [x], [1, 8, 8, 8], filter_width=2, filter_height=2, stride_w=2, stride_h=2)
    x = model.op(
        "CONV_2D",
        operands(x, (8, 3, 3, 8)),
        [1, 4, 4, 8],
        "int8",
        _covering(-2.5, 2.5),
        stride_w=2,
        stride_h=2,
    )
    x = model.op("RESHAPE", [x, np.array([1, 128], np.int32)], [1, 128])
    x = model.op("FULLY_CONNECTED", operands(x, (10, 128)), [1, 10], "int8", _covering(-2.5, 2.5))
    scores = model.tensor([1, 10], "int8", quantized(1 / 256, -128), "scores")
    model.operator("SOFTMAX", [x], [scores], beta=1.0)
    model.output(scores)
    return model


def _covering(low: float, high: float) -> Quantization:
    scale = (high - low) / 255
    return quantized(scale, round(-128 - low / scale))


def circle_mlp() -> ModelBuilder:
    weights, model = _Weights(3), ModelBuilder("circle")
    x = model.input([1, 16], name="x")
    x = model.op("FULLY_CONNECTED", [x, *weights.layer((32, 16))], [1, 32], fused_activation_function="RELU")
    y = model.tensor([1, 8], name="y")
    model.operator("FULLY_CONNECTED", [x, *weights.layer((8, 32))], [y])
    model.output(y)
    return model


def loop() -> ModelBuilder:
    """Applies one dense layer five times."""
    weights, model = _Weights(4), ModelBuilder()

    condition = model.subgraph("condition")
    count = condition.input([], "int32", name="count")
    condition.input([1, 8], name="state")
    condition.output(condition.op("LESS", [count, np.array(5, np.int32)], [], "bool"))

    body = model.subgraph("body")
    count, state = body.input([], "int32", name="count"), body.input([1, 8], name="state")
    body.output(
        body.op("ADD", [count, np.array(1, np.int32)]),
        body.op("FULLY_CONNECTED", [state, *weights.layer((8, 8))]),
    )

    x, y = model.input([1, 8], name="x"), model.tensor([1, 8], name="y")
    model.operator(
        "WHILE",
        [np.array(0, np.int32), x],
        [model.tensor([], "int32"), y],
        cond_subgraph_index=condition.index,
        body_subgraph_index=body.index,
    )
    model.output(y)
    return model


def xnnpack_cos() -> ModelBuilder:
    """XNNPACK's cosine is wrong for large arguments, which the scale makes of ordinary inputs."""
    weights, model = _Weights(5), ModelBuilder()
    x = model.input([32], name="x")
    x = model.op("ABS", [x])
    x = model.op("MUL", [x, np.array([1e8], np.float32)])
    x = model.op("COS", [x])
    y = model.tensor([32], name="y")
    model.operator("ADD", [x, weights.uniform((32,), -1, 1)], [y])
    model.output(y)
    return model


def int4_embedding() -> ModelBuilder:
    """LiteRT reads every second row of a 4-bit table one element early, if the rows have an odd length."""
    weights, model = _Weights(7), ModelBuilder()
    levels = np.rint(weights.uniform((16, 5), -7, 7)).astype(np.int8)
    table = model.constant(levels, quantized(0.25), dtype="int4")
    x = model.op("EMBEDDING_LOOKUP", [model.input([1], "int32", name="token"), table], [1, 5], "float32")
    model.output(
        model.op("TANH", [model.op("FULLY_CONNECTED", [x, weights.uniform((4, 5), -1, 1), None], [1, 4])])
    )
    return model


def running_mlp() -> ProgramBuilder:
    """A dense layer, added to a sum that it keeps from call to call."""
    weights, program = _Weights(6), ProgramBuilder()
    total = program.constant(np.zeros((2, 8), np.float32), variable=True)
    bias, matrix = weights.uniform((8,), -1, 1), weights.uniform((16, 8), -0.5, 0.5)
    x = program.op("aten::addmm.out", [bias, program.input([2, 16]), matrix, 1, 1], [2, 8])
    x = program.op("aten::add.out", [program.op("aten::tanh.out", [x]), total, 1])
    program.call("aten::copy_", [total, x, False], [total])
    program.output(program.op("aten::_softmax.out", [x, -1, False]))
    return program


MODELS: dict[str, Callable[[], ModelBuilder | ProgramBuilder]] = {
    "float_cnn.tflite": float_cnn,
    "int8_cnn.tflite": int8_cnn,
    "mlp.circle": circle_mlp,
    "loop.tflite": loop,
    "running_mlp.pte": running_mlp,
    "defects/int4_embedding.tflite": int4_embedding,
    "defects/xnnpack_cos.tflite": xnnpack_cos,
}


def main() -> None:
    for name, build in MODELS.items():
        print(build().save(FOLDER / name))


if __name__ == "__main__":
    main()
