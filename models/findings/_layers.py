"""Small layers that show defects in more than one runtime."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.build import ModelBuilder, quantized
from difftest.formats.graph import Array

from . import Example

Operands = list[int | Array | None]

UNIT = quantized(1)


def lstm(
    name: str = "UNIDIRECTIONAL_SEQUENCE_LSTM", activation: str = "TANH", is_hybrid: bool = False
) -> Example:
    """One cell and one step. Its input weights are 1, and all else is 0."""
    model = ModelBuilder()

    def matrix(value: int) -> int:
        if is_hybrid:
            return model.constant(np.full((1, 1), value, np.int8), UNIT)
        return model.constant(np.full((1, 1), value, np.float32))

    shape = [1] * (2 if name == "LSTM" else 3)
    matrices = [matrix(value) for value in [1] * 4 + [0] * 4]
    biases = [np.zeros(1, np.float32)] * 4
    states = [model.tensor([1, 1], variable=True) for _ in range(2)]
    operands = [model.input(shape), *matrices, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    model.output(model.op(name, operands, fused_activation_function=activation))
    return model, [np.ones(shape, np.float32)]


def projected_lstm(
    cells: int = 1, hidden_zero: int = 0, output_zero: int = 0, peeps: bool = False, **options: Any
) -> Example:
    """An int8 LSTM whose input 1 meets weights of 1 or 8, and whose output is its last cell's, in 128ths."""
    model = ModelBuilder()
    x, shown = model.input([1, 1], "int8", UNIT), quantized(2**-7, output_zero)
    fed = [model.constant(np.full((cells, 1), value, np.int8), UNIT) for value in (8, 8, 8, 1)]
    held = [model.constant(np.zeros((cells, 1), np.int8), UNIT) for _ in range(4)]
    peepholes = [model.constant(np.full(cells, 2**14, np.int16), quantized(2**-13)) if peeps else None] * 3
    biases = [model.constant(np.zeros(cells, np.int32), UNIT) for _ in range(4)]
    projection = model.constant(np.eye(cells, dtype=np.int8)[-1:], UNIT)
    output = model.tensor([1, 1], "int8", shown, variable=True)
    cell = model.tensor([1, cells], "int16", quantized(2**-11), variable=True)
    intermediates = [model.tensor([0], "int16", quantized(2**-12)) for _ in range(4)]
    intermediates.append(model.tensor([0], "int8", quantized(2**-7, hidden_zero)))
    operands = [x, *fed, *held, *peepholes, *biases, projection, None, output, cell, *[None] * 4]
    options |= {"intermediates": intermediates, "fused_activation_function": "TANH"}
    model.output(model.op("LSTM", operands, [1, 1], "int8", shown, **options))
    return model, [np.ones((1, 1), np.int8)]


def per_channel_matmul(dtype: str) -> Example:
    model = ModelBuilder()
    weights = model.constant(np.array([[1, 1]], np.int8), quantized([1, 2], 0, 1))
    model.output(model.op("BATCH_MATMUL", [model.input([1, 1], dtype, UNIT), weights], [1, 2]))
    return model, [np.array([[10]], dtype)]


def long_softmax() -> Example:
    model = ModelBuilder()
    x = model.input([1, 1001], "int8", quantized(0.1))
    model.output(model.op("SOFTMAX", [x], None, "int8", quantized(2**-8, -128), beta=1.0))
    return model, [np.zeros((1, 1001), np.int8)]


def resized(name: str, row: Sequence[int], width: int, **options: Any) -> Example:
    model = ModelBuilder()
    x = model.input([1, 1, len(row), 1], "int8", UNIT)
    model.output(model.op(name, [x, np.array([1, width], np.int32)], [1, 1, width, 1], **options))
    return model, [np.array(row, np.int8).reshape(1, 1, -1, 1)]


def resized_past_the_row() -> Example:
    """The first row's end is read from the second row. The second's is read from beyond the tensor."""
    model = ModelBuilder()
    x = model.input([1, 2, 9, 1], "int8", UNIT)
    model.output(model.op("RESIZE_BILINEAR", [x, np.array([2, 300], np.int32)], [1, 2, 300, 1]))
    return model, [np.array([[0] * 8 + [100], [0] * 9], np.int8).reshape(1, 2, 9, 1)]


def dense() -> Example:
    model = ModelBuilder()
    operands: Operands = [model.input([1, 2]), np.array([[1, 2]], np.float32), None]
    model.output(model.op("FULLY_CONNECTED", operands, [1, 1]))
    return model, [np.ones((1, 2), np.float32)]
