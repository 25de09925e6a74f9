"""What TFLite's kernels share: operands' scales, axes and types, and fused activations."""

from __future__ import annotations

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import ABSENT, Operator, Subgraph, Tensor
from ..call import Call
from ..exact import Exact
from ..kernels.following import clamped, tanh_of
from ..rounding import is_quantized
from ..table import Objection

CLAMPS: dict[str, tuple[int, int | None]] = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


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


def activated(call: Call, result: Exact) -> Exact:
    name = call.option("fused_activation_function", "NONE")
    if name == "NONE":
        return result
    if name in CLAMPS:
        return clamped(result, *CLAMPS[name])
    if name == "TANH":
        return tanh_of(result)
    raise UnsupportedError(f"the fused activation {name} has no agreed meaning")


def like_result(operands: slice, widens: bool = False) -> Objection:
    """These operands must have the first result's type. If it `widens`, quantised ones may have another."""

    def objection(subgraph: Subgraph, operator: Operator) -> str | None:
        for result in (subgraph.tensors[index] for index in operator.outputs[:1]):
            for operand in (
                subgraph.tensors[index] for index in operator.inputs[operands] if index != ABSENT
            ):
                if operand.dtype != result.dtype and not (
                    widens and is_quantized(operand) and is_quantized(result)
                ):
                    return f"it is ill-typed: an operand is {operand.dtype} and the result {result.dtype}"
        return None

    return objection


KEEPS_TYPE = like_result(slice(1))
ONE_TYPE = like_result(slice(None))
