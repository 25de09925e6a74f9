"""Measures what a model's own rounding explains, by changing the last bit of all that it has rounded."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..formats.graph import Array, Graph, Operator, Tensor
from ..formats.storage import integer_range
from ..ops.kernels.tracking import Grid
from ..ops.rounding import is_quantized
from ..ops.step import Step
from ..ops.traits import Trait

NARROW_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16")
HALF_TYPES = ("float16", "bfloat16")
RECODING = Trait.QUANTIZES | Trait.DEQUANTIZES | Trait.RECODES
POWER = 6.0  # of a last bit that flips half the time, as a multiple of the power of rounding to nearest
_FLOAT32_BITS = 0x3F  # a float32 kernel rounds many times, so its last six bits are noise
_STEPS = np.array([-1, 0, 0, 1], np.int8)
_PATTERN = 65521  # random bytes that are repeated over a large tensor. It is prime, so no two rows agree.


def packed_bits(operator: Operator, tensor: Tensor) -> int:
    """Returns the bits of one weight, if several share each element of the tensor, or else 0."""
    bits = int(operator.options.get("bits", 8))
    return bits if bits < 8 and tensor.dtype == "uint8" else 0


def is_weights(operator: Operator, tensor: Tensor, traits: Trait) -> bool:
    """Whether a constant operand holds quantised weights, and not a table, a mask or zero points."""
    is_narrow = tensor.dtype in NARROW_TYPES and len(tensor.shape) > 1
    return is_narrow and (Trait.POINTWISE not in traits or bool(traits & RECODING) or is_quantized(tensor))


class Dither:
    """An executor for the interpreter.

    `clipping` has the ranges of tensors whose clipping is to be explained too.
    Without `weights`, quantised constants stay as they are.
    """

    def __init__(
        self, graph: Graph, seed: int = 0, clipping: Mapping[int, Grid] = {}, weights: bool = True
    ) -> None:
        self._graph, self._clipping, self._weights = graph, clipping, weights
        self._random = np.random.default_rng(seed)

    def __call__(self, step: Step) -> list[Array]:
        operator, tensors = step.operator, self._graph.subgraphs[step.site.subgraph].tensors
        if Trait.READS_SHAPE in step.traits:
            return step.compute()
        given = {slot: value for slot, value in enumerate(step.inputs) if value is not None}
        constants = {slot for slot in given if tensors[operator.inputs[slot]].constant is not None}
        rounded = [at for at in constants if is_weights(operator, tensors[operator.inputs[at]], step.traits)]
        largest = max((given[slot].size for slot in rounded), default=0)
        for slot, value in given.items():
            tensor = tensors[operator.inputs[slot]]
            if slot in rounded:
                if self._weights and value.size * 4 > largest:  # the much smaller ones are zero points
                    bits = packed_bits(operator, tensor)
                    moved = (
                        self._flipped(value, 0xFF // (2**bits - 1)) if bits else self._stepped(value, tensor)
                    )
                    step.replace_weights(slot, moved)
            elif slot in constants:
                if tensor.dtype in HALF_TYPES:  # a whole number is exact, and may be an exponent
                    step.inputs[slot] = np.where(value == np.rint(value), value, self._flipped(value))
            elif Trait.MOVES not in step.traits:
                is_hybrid = slot == 0 and bool(rounded) and step.definition.sums is not None
                step.inputs[slot] = self._operand(step, value, tensor, is_hybrid)
        outputs = step.compute()
        if Trait.MOVES in step.traits and len(given) - len(constants) < 2:
            return outputs
        results = zip(outputs, operator.outputs, step.output_tensors, strict=True)
        return [self._result(step, *result) for result in results]

    def _operand(self, step: Step, value: Array, tensor: Tensor, is_hybrid: bool) -> Array:
        if tensor.dtype == "float32" and is_hybrid and step.operator.options.get("bits", 8) == 8:
            # Such a kernel may round its float operand to 8 bits inside.
            noise = self._random.standard_normal(value.shape, np.float32) * np.float32(0.5**0.5 / 127)
            return np.asarray(value + noise * np.abs(value).max(initial=0))
        chooses = not any(item.dtype in NARROW_TYPES or "float" in item.dtype for item in step.output_tensors)
        breaks_ties = chooses and (is_quantized(tensor) or tensor.dtype in HALF_TYPES)
        return self._flipped(value) if tensor.dtype == "float32" or breaks_ties else value

    def _result(self, step: Step, value: Array, index: int, tensor: Tensor) -> Array:
        if "float" in tensor.dtype:
            return self._flipped(value)
        is_fused = tensor.dtype in NARROW_TYPES and step.definition.result_scale(step.operator, step.inputs)
        is_plain = tensor.dtype in NARROW_TYPES and step.traits & RECODING and value.size > 1
        if not (is_quantized(tensor) or is_fused or is_plain):
            return value
        moved = self._stepped(value, tensor)
        grid, (low, high) = self._clipping.get(index), integer_range(tensor.dtype)
        if not grid or not (saturated := (value == high) | ((value == low) & (grid.low < 0))).any():
            return moved
        # Each clipped element moves inward as far as it was clipped, or by a good part of the range.
        real, steps = step.unclipped(step.operator.outputs.index(index)), np.asarray((high - low) / 4)
        if real is not None and real.shape == value.shape:
            steps = np.nan_to_num(np.abs(real - grid.saturate(real)) / grid.step * POWER**0.5).clip(
                0, high - low
            )
        inward = np.rint(np.where(value == high, high - steps, low + steps)).astype(value.dtype)
        return np.where(saturated & (steps > 1), inward, moved)

    def _stepped(self, value: Array, tensor: Tensor) -> Array:
        """Moves half of the integers one step up or down. Flipping a bit would move all zeros up."""
        low, high = integer_range(tensor.dtype)
        steps = np.resize(self._random.choice(_STEPS, min(value.size, _PATTERN)), value.shape)
        return np.where((value > low) & (value < high), value + steps.astype(value.dtype), value)

    def _flipped(self, value: Array, bits: int = 1) -> Array:
        is_float = "float" in value.dtype.name
        if not value.size or (is_float and value.itemsize not in (2, 4)):
            return value
        unsigned = np.dtype(f"u{value.itemsize}")
        pattern = self._random.integers(256, size=min(value.size, _PATTERN), dtype=np.uint8)
        pattern &= _FLOAT32_BITS if value.dtype == np.float32 else bits
        moved = np.asarray(value.view(unsigned) ^ np.resize(pattern, value.shape)).view(value.dtype)
        if not is_float:
            return moved
        # A float16 zero may have underflowed. A float32 zero is exact, and subnormals are slow.
        return np.where(np.isfinite(value) & ((value != 0) | (value.dtype == np.float16)), moved, value)
