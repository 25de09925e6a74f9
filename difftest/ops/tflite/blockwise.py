"""Weights with a scale for each block of a row, as dense layers and embedding tables have them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...errors import UndefinedError, UnsupportedError
from ...formats.graph import Array, Tensor
from ...formats.storage import as_constant, constant_value, integer_range, is_float
from ...formats.tflite.details import (
    BLOCK_BITS,
    BLOCKWISE,
    DETAILS,
    SCALES,
    ZERO_POINTS,
    Details,
    blocks_of,
)
from ..arithmetic import BF16, Arithmetic
from ..call import Call
from ..exact import Exact, keeping_noise
from ..graph_builder import GraphBuilder, Value
from ..kernels import conversion, indexing
from ..kernels.packed import BlockWeights, block_matmul
from ..kernels.products import matmul

_BFLOAT16_BITS = 0xFFFF0000  # of a float32


def _weights(tensor: Tensor, rows: Array | slice = slice(None)) -> BlockWeights:
    """Signed levels are made unsigned by flipping their top bit, which adds the middle level."""
    details, bits = blocks_of(tensor), BLOCK_BITS[tensor.dtype]
    assert details is not None and tensor.constant is not None
    shape = (tensor.shape[0], tensor.shape[1] // details.block_size, -1)
    stored = tensor.constant.raw[: tensor.size * bits // 8].reshape(shape)[rows]
    parts = {
        key: constant_value(item).reshape(shape)[rows].astype(np.float64)
        for key, item in details.tensors.items()
    }
    scale, zero = parts[SCALES], parts.get(ZERO_POINTS)
    if tensor.dtype.startswith("u"):
        zero = np.zeros(scale.shape) if zero is None else zero
    else:
        stored = stored ^ np.uint8(sum(1 << top for top in range(bits - 1, 8, bits)))
        zero = None if zero is None else zero + 2 ** (bits - 1)
    return BlockWeights(stored, scale, zero, bits, tensor.shape[1])


def block_product(call: Call, x: Array, bias: Array | None) -> Exact:
    """Rows times operand 1. Each row may be rounded to 8 bits, and each scale to bfloat16."""
    if not is_float(call.tensor(0).dtype):
        raise UnsupportedError("the reference interpreter lacks blockwise weights under integer activations")
    weights = _weights(call.tensor(1))
    result = block_matmul(x, weights, bias, is_hybrid=True)

    def bound(arithmetic: Arithmetic) -> Array:
        assert result.bound is not None and weights.scale is not None
        error, scale = np.asarray(result.bound(arithmetic)), weights.scale.astype(np.float32)
        cut = (scale.view(np.uint32) & np.uint32(_BFLOAT16_BITS)).view(np.float32)
        if np.array_equal(cut, scale):
            return error
        shifts = (replace(weights, scale=other - scale) for other in (cut, BF16.round(scale)))
        return np.asarray(error + np.maximum(*(np.abs(matmul(x, shift).value) for shift in shifts)))

    return replace(result, bound=keeping_noise(result.bound, bound))


def block_rows(call: Call) -> Exact:
    """The rows of operand 1 that operand 0 names."""
    if not is_float(call.output().dtype):
        raise UndefinedError("rows of blockwise weights can only be floats")
    count, depth = call.tensor(1).shape
    rows = indexing.gather(np.arange(count)[:, None], call.stored(0), 0)
    shape = (*call.stored(0).shape, depth)
    if not rows.value.size:
        return Exact(np.zeros(shape))
    real = _weights(call.tensor(1), rows.value.reshape(-1)).real().reshape(shape)
    result = conversion.dequantize(real, np.ones(()), np.zeros(()), "")
    return replace(result, undefined=np.broadcast_to(rows.undefined, shape))


def generated_blocks(graph: GraphBuilder, rows: int, depth: int, dtype: str = "int4") -> Value:
    """`depth` is a multiple of 32."""
    size = graph.option("block", [size for size in (32, 64, 128) if depth % size == 0])
    low, high = integer_range(dtype)
    levels = np.floor(graph.random((rows, depth), low, high + 1)).astype(np.int8)
    steps = graph.random((rows, depth // size), 0.01, 0.2).astype(np.float16)
    scales = Tensor("", "float16", steps.shape, constant=as_constant(steps, "float16"))
    details = Details(BLOCKWISE, {"blockSize": size, ZERO_POINTS: -1}, tensors={SCALES: scales})
    tensor = Tensor("", dtype, levels.shape, constant=as_constant(levels, dtype), extras={DETAILS: details})
    return graph.add(tensor, levels)
