"""Questions that several families ask about a call's operands."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Tensor
from ..call import Call
from ..rounding import is_quantized


def same_quantization(first: Tensor, second: Tensor) -> bool:
    """Whether equal stored values mean equal real ones."""
    if not (is_quantized(first) and is_quantized(second)):
        return is_quantized(first) == is_quantized(second)
    ours, theirs = first.quantization, second.quantization
    assert ours is not None and theirs is not None
    return np.array_equal(ours.scales, theirs.scales) and np.array_equal(ours.zero_points, theirs.zero_points)


def step_of(tensor: Tensor) -> float:
    """The largest quantisation step, or 0."""
    return float(tensor.quantization.scales.max()) if tensor.quantization and is_quantized(tensor) else 0.0


def scalar(call: Call, position: int) -> int:
    values = call.integers(position)
    if len(values) != 1:
        raise UndefinedError(f"operand {position} has {len(values)} elements, not one")
    return values[0]


def axis_within(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise UndefinedError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank
