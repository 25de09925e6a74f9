"""Quantisation schemes whose scales are tensors of their own, and what else only a runtime can read.

All of it travels in a tensor's `extras`, so that a model can be rewritten and cut around such a tensor.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...errors import ModelError
from ..graph import ABSENT, Tensor
from ..storage import PACKED_BITS, is_float
from ..validation import check_tensor

DETAILS = "details"
VERBATIM = "verbatim"  # the format's name, and fields of the tensor's table to write back as they were
BLOCKWISE = "BlockwiseQuantization"
SCALES, ZERO_POINTS = "scales", "zeroPoints"  # the fields that hold a tensor's index
BLOCK_BITS = {**PACKED_BITS, "int8": 8, "uint8": 8}


@dataclass(frozen=True, eq=False)
class Details:
    table: str  # its name in the schema
    fields: Mapping[str, Any]
    axis: int = 0
    tensors: Mapping[str, Tensor] = field(default_factory=dict)  # by the field that names each

    @property
    def block_size(self) -> int:
        return int(self.fields["blockSize"])


def blocks_of(tensor: Tensor) -> Details | None:
    """For a constant matrix with a scale for each run of elements in a row."""
    return None if tensor.opaque else tensor.extras.get(DETAILS)


def linked(tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Gives each scheme the tensors that it names. Blockwise weights that fit them are no longer opaque."""
    return tuple(_linked(tensor, tensors) if DETAILS in tensor.extras else tensor for tensor in tensors)


def _linked(tensor: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    details: Details = tensor.extras[DETAILS]
    indices = {key: at for key in (SCALES, ZERO_POINTS) if (at := details.fields.get(key, ABSENT)) != ABSENT}
    if not all(
        0 <= at < len(tensors) and tensors[at].constant and not tensors[at].opaque for at in indices.values()
    ):
        return replace(tensor, extras={})
    details = replace(details, tensors={key: tensors[at] for key, at in indices.items()})
    tensor = replace(tensor, extras={**tensor.extras, DETAILS: details})
    is_readable = VERBATIM not in tensor.extras and _is_in_blocks(tensor, details)
    return replace(tensor, opaque="", quantization=None) if is_readable else tensor


def _is_in_blocks(tensor: Tensor, details: Details) -> bool:
    if details.table != BLOCKWISE or tensor.constant is None or tensor.sparsity or len(tensor.shape) != 2:
        return False
    (rows, depth), size, bits = tensor.shape, details.block_size, BLOCK_BITS.get(tensor.dtype)
    if not bits or size < 1 or not tensor.size or depth % size or size * bits % 8:
        return False
    if (shape := details.fields.get("blockShape")) is not None and tuple(shape) not in ((), (1, size)):
        return False
    try:
        for item in (replace(tensor, opaque="", quantization=None), *details.tensors.values()):
            check_tensor(item)
    except ModelError:
        return False
    shapes = ((rows, depth // size), (rows, depth // size, 1), (rows * depth // size,))
    scales, zeros = details.tensors.get(SCALES), details.tensors.get(ZERO_POINTS)
    return (
        scales is not None
        and is_float(scales.dtype)
        and scales.shape in shapes
        and (zeros is None or ("int" in zeros.dtype and zeros.shape in shapes))
    )
