"""A model builder with seeded layers, in any of the number schemes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.formats.graph import Array, Quantization
from difftest.formats.tflite.builder import ModelBuilder, quantized

_ZERO_POINTS = {"int8": -9, "uint8": 119, "int16": 0}


def ints(*values: Any) -> Array:
    return np.array(values, np.int32)


class Net(ModelBuilder):
    def __init__(self, scheme: str) -> None:
        super().__init__()
        self.scheme = scheme
        self.dtype = "float32" if scheme == "hybrid" else scheme
        self._rng = np.random.default_rng(7)

    def spanning(self, reach: float) -> Quantization | None:
        if self.dtype not in _ZERO_POINTS:
            return None
        return quantized(reach / (32767 if self.dtype == "int16" else 127), _ZERO_POINTS[self.dtype])

    def data(self, *shape: int) -> int:
        return self.input(shape, self.dtype, self.spanning(2))

    def shape(self, tensor: int) -> tuple[int, ...]:
        return self.tensors[tensor].shape

    def uniform(self, shape: Sequence[int], low: float = -1, high: float = 1) -> Array:
        return self._rng.uniform(low, high, shape).astype(np.float32)

    def layer(
        self, name: str, inputs: Sequence[Any], shape: Sequence[int] | None = None, **options: Any
    ) -> int:
        """An operator whose output has a quantisation of its own."""
        return self.op(name, inputs, shape, self.dtype, self.spanning(self._rng.uniform(3, 4)), **options)

    def weights(self, x: int, shape: Sequence[int], axis: int = 0, gain: float = 1) -> list[int]:
        """A kernel that keeps its input's spread, times `gain`, and a bias."""
        channels = shape[axis]
        along = [-1 if number == axis else 1 for number in range(len(shape))]
        reach = gain * math.sqrt(3 * channels / math.prod(shape)) * self.uniform([channels], 0.6, 1.4)
        kernel, bias = self.uniform(shape) * reach.reshape(along), self.uniform([channels], -0.4, 0.4)
        if self.scheme == "float32":
            return [self.constant(kernel), self.constant(bias)]
        per_channel = len(shape) == 4 and self.scheme in ("int8", "int16")
        scales = (reach if per_channel else reach.max(keepdims=True)) / 127
        offset = 128 if self.scheme == "uint8" else 0
        steps = (np.rint(kernel / scales.reshape(along)) + offset).astype(np.uint8 if offset else np.int8)
        stored = self.constant(steps, quantized(scales, offset, axis if per_channel else 0))
        source = self.tensors[x].quantization
        if source is None:
            return [stored, self.constant(bias)]
        scales = scales * source.scales
        wide = np.int64 if self.scheme == "int16" else np.int32
        return [stored, self.constant(np.rint(bias / scales).astype(wide), quantized(scales))]

    def conv(self, x: int, channels: int, size: int = 3, stride: int = 1, **options: Any) -> int:
        """Depthwise if `channels` is 0."""
        batch, height, width, depth = self.shape(x)
        lost = size - 1 if options.get("padding") == "VALID" else 0
        shape = [batch, -((lost - height) // stride), -((lost - width) // stride), channels or depth]
        name = "CONV_2D" if channels else "DEPTHWISE_CONV_2D"
        kernel = ([channels, size, size, depth], 0) if channels else ([1, size, size, depth], 3)
        return self.layer(
            name, [x, *self.weights(x, *kernel)], shape, stride_w=stride, stride_h=stride, **options
        )

    def dense(self, x: int, units: int, gain: float = 1, **options: Any) -> int:
        batch, depth = self.shape(x)
        operands = [x, *self.weights(x, [units, depth], gain=gain)]
        return self.op(
            "FULLY_CONNECTED", operands, [batch, units], self.dtype, self.spanning(4 * gain), **options
        )

    def pool(self, name: str, x: int, size: int, stride: int, padding: str = "SAME") -> int:
        batch, height, width, depth = self.shape(x)
        lost = size - 1 if padding == "VALID" else 0
        shape = [batch, -((lost - height) // stride), -((lost - width) // stride), depth]
        window = {"filter_width": size, "filter_height": size, "stride_w": stride, "stride_h": stride}
        return self.op(name, [x], shape, padding=padding, **window)

    def pad(self, x: int) -> int:
        batch, height, width, depth = self.shape(x)
        return self.op(
            "PAD", [x, ints([0, 0], [1, 1], [1, 1], [0, 0])], [batch, height + 2, width + 2, depth]
        )

    def softmax(self, x: int, beta: float = 1.0) -> int:
        fixed = {"int8": quantized(1 / 256, -128), "uint8": quantized(1 / 256), "int16": quantized(2**-15)}
        return self.op("SOFTMAX", [x], None, self.dtype, fixed.get(self.dtype), beta=beta)

    def arg_max(self, x: int) -> int:
        axis = len(self.shape(x)) - 1
        return self.op("ARG_MAX", [x, ints(axis)], self.shape(x)[:-1], "int32", output_type="int32")
