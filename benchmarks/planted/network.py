"""A network that no format owns yet: seeded layers, each with its values on some calibration samples."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from difftest.formats.graph import Array

_SAMPLES = 24
_CLAMPS = {"": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}
EPSILON = 1e-5


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    inputs: tuple[Layer, ...]
    values: Array  # by sample. Only images have rank 4 besides, and their channels come last.
    constants: tuple[Array, ...] = ()  # weights, whose output channels come first, and a bias
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    def grid(self) -> tuple[float, int]:
        """Returns the int8 scale and zero point that span its values."""
        if self.kind in ("sigmoid", "softmax"):  # TFLite prescribes these
            return 1 / 256, -128
        low, high = min(self.values.min(), 0), max(self.values.max(), 0)
        scale = float(np.float32((high - low) / 255))
        return scale, round(-128 - float(low) / scale)


class Network:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self._rng = np.random.default_rng(11)

    def _add(
        self, kind: str, inputs: list[Layer], values: Array, *constants: Array, **settings: Any
    ) -> Layer:
        stored = tuple(constant.astype(np.float32) for constant in constants)
        self.layers.append(Layer(kind, tuple(inputs), values, stored, settings))
        return self.layers[-1]

    def input(self, *shape: int) -> Layer:
        """The samples differ in contrast and brightness, so that pooled features vary too."""
        each = [_SAMPLES] + [1] * (len(shape) - 1)
        contrast, level = self._rng.uniform(0.2, 2, [*each, 1]), self._rng.uniform(-1, 1, [*each, shape[-1]])
        noise = self._rng.uniform(-1, 1, [_SAMPLES, *shape])
        return self._add("input", [], np.clip(noise * contrast + level, -2, 2))

    def _weighted(self, kind: str, x: Layer, weights: Array, sums: Array, **settings: Any) -> Layer:
        """Scales and centres each channel, as a folded batch normalisation does."""
        flat = sums.reshape(-1, len(weights))
        gain = self._rng.uniform(0.6, 1.4, len(weights)) / (flat.std(axis=0) + 0.05 * flat.std())
        bias = self._rng.uniform(-0.3, 0.8, len(weights)) - flat.mean(axis=0) * gain
        values = np.clip(sums * gain + bias, *_CLAMPS[settings["activation"]])
        return self._add(kind, [x], values, (weights.T * gain).T, bias, **settings)

    def conv(self, x: Layer, channels: int, size: int = 1, stride: int = 1, activation: str = "") -> Layer:
        """Depthwise if `channels` is 0. On images of odd size, every format pads alike."""
        depth, margin = x.shape[-1], (size // 2, size // 2)
        padded = np.pad(x.values, [(0, 0), (0, 0), margin, margin, (0, 0)])
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        if channels:
            weights = self._rng.normal(size=(channels, depth, size, size))
            sums = np.tensordot(windows, weights, ((4, 5, 6), (1, 2, 3)))
        else:
            weights = self._rng.normal(size=(depth, 1, size, size))
            sums = (windows * weights[:, 0]).sum(axis=(-2, -1))
        kind = "conv" if channels else "depthwise"
        return self._weighted(kind, x, weights, sums, stride=stride, activation=activation)

    def dense(self, x: Layer, units: int, activation: str = "") -> Layer:
        weights = self._rng.normal(size=(units, x.shape[-1]))
        return self._weighted("dense", x, weights, x.values @ weights.T, activation=activation)

    def add(self, a: Layer, b: Layer) -> Layer:
        return self._add("add", [a, b], a.values + b.values)

    def mul(self, a: Layer, b: Layer) -> Layer:
        return self._add("mul", [a, b], a.values * b.values)

    def scale(self, x: Layer, factor: float) -> Layer:
        return self._add("mul", [x], x.values * factor, np.array([factor]))

    def matmul(self, a: Layer, b: Layer) -> Layer:
        return self._add("matmul", [a, b], a.values @ b.values)

    def relu(self, x: Layer) -> Layer:
        return self._add("relu", [x], np.maximum(x.values, 0))

    def sigmoid(self, x: Layer) -> Layer:
        return self._add("sigmoid", [x], 1 / (1 + np.exp(-x.values)))

    def gelu(self, x: Layer) -> Layer:
        return self._add("gelu", [x], x.values * (1 + np.vectorize(math.erf)(x.values / math.sqrt(2))) / 2)

    def softmax(self, x: Layer) -> Layer:
        powers = np.exp(x.values)
        return self._add("softmax", [x], powers / powers.sum(axis=-1, keepdims=True))

    def norm(self, x: Layer) -> Layer:
        gain, shift = self._rng.uniform(0.7, 1.3, x.shape[-1]), self._rng.uniform(-0.2, 0.2, x.shape[-1])
        centred = x.values - x.values.mean(axis=-1, keepdims=True)
        values = centred / np.sqrt(centred.var(axis=-1, keepdims=True) + EPSILON) * gain + shift
        return self._add("norm", [x], values, gain, shift)

    def mean(self, x: Layer) -> Layer:
        """Over an image's height and width, which stay as axes."""
        return self._add("mean", [x], x.values.mean(axis=(2, 3), keepdims=True))

    def reshape(self, x: Layer, *shape: int) -> Layer:
        return self._add("reshape", [x], x.values.reshape(_SAMPLES, *shape))

    def transpose(self, x: Layer, *order: int) -> Layer:
        return self._add("transpose", [x], x.values.transpose(0, *(axis + 1 for axis in order)), order=order)


def mobilenet(net: Network) -> None:
    """Inverted residual blocks, one of them with squeeze and excitation."""
    x = net.conv(net.input(1, 17, 17, 3), 16, 3, 2, "RELU6")
    for wide, narrow, stride in (
        (32, 16, 1),
        (48, 24, 2),
        (72, 24, 1),
        (64, 24, 1),
        (80, 32, 2),
        (96, 32, 1),
    ):
        y = net.conv(net.conv(x, wide, activation="RELU6"), 0, 3, stride, "RELU6")
        if wide == 64:
            y = net.mul(y, net.sigmoid(net.conv(net.conv(net.mean(y), 16, activation="RELU"), wide)))
        y = net.conv(y, narrow)
        x = net.add(x, y) if stride == 1 else y
    net.softmax(net.dense(net.reshape(net.mean(net.conv(x, 112, activation="RELU6")), 1, 112), 10))


def resnet(net: Network) -> None:
    x = net.conv(net.input(1, 17, 17, 3), 16, 3, 2, "RELU")
    for channels, stride in ((16, 1), (16, 1), (24, 2), (24, 1), (40, 2), (40, 1)):
        y = net.conv(net.conv(x, channels, 3, stride, "RELU"), channels, 3)
        x = net.relu(net.add(y, x if stride == 1 else net.conv(x, channels, 1, stride)))
    net.dense(net.reshape(net.mean(x), 1, 40), 10)


def transformer(net: Network, blocks: int = 2) -> None:
    tokens, heads, depth = 10, 4, 8
    x = net.norm(net.dense(net.input(tokens, 12), heads * depth))
    for _ in range(blocks):
        query, key, value = (
            net.transpose(net.reshape(net.dense(x, heads * depth), tokens, heads, depth), *order)
            for order in ((1, 0, 2), (1, 2, 0), (1, 0, 2))
        )
        mixed = net.matmul(net.softmax(net.scale(net.matmul(query, key), depth**-0.5)), value)
        mixed = net.reshape(net.transpose(mixed, 1, 0, 2), tokens, heads * depth)
        x = net.norm(net.add(net.dense(mixed, heads * depth), x))
        x = net.norm(net.add(net.dense(net.gelu(net.dense(x, 72)), heads * depth), x))
