"""Changes to generated inputs that steer a run into a branch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ..formats.graph import Array
from ..formats.storage import integer_range, is_float
from ..ops.rounding import is_quantized, scale_and_zero, to_real
from .expansion import Slot

_SPACING = 3  # of the elements that PLACE sets


class Change(Enum):
    SET = auto()  # one element
    PLACE = auto()  # some of the elements, the first among them
    SHIFT = auto()
    SCALE = auto()
    FILL = auto()


@dataclass(frozen=True)
class Edit:
    input: int
    change: Change
    element: int = 0  # that SET sets
    amount: float = 0.0  # in real units


def edited(inputs: Sequence[Array], slots: Sequence[Slot], edits: Sequence[Edit]) -> tuple[Array, ...]:
    """The results stay within their types, the user's ranges, and the valid values of an index or a size."""
    result = list(inputs)
    with np.errstate(all="ignore"):
        for edit in edits:
            result[edit.input] = _edited(result[edit.input], slots[edit.input], edit)
    return tuple(result)


def _edited(stored: Array, slot: Slot, edit: Edit) -> Array:
    tensor, domain = slot.tensor, slot.domain
    before = to_real(stored, tensor).astype(np.float64).reshape(-1)
    values = before.copy()
    if edit.change is Change.SHIFT:
        values += edit.amount
    elif edit.change is Change.SCALE:
        values *= edit.amount
    elif edit.change is Change.SET:
        values[edit.element : edit.element + 1] = edit.amount
    else:
        values[:: _SPACING if edit.change is Change.PLACE else 1] = edit.amount
    is_kept = values == before
    if is_quantized(tensor):
        scale, zero = scale_and_zero(tensor, stored.ndim)
        values = (values.reshape(stored.shape) / scale + zero).reshape(-1)
    if not is_float(tensor.dtype):
        values = np.clip(
            np.rint(values), *((0, 1) if tensor.dtype == "bool" else integer_range(tensor.dtype))
        )
    if domain.given or domain.structural:
        values = np.clip(values, domain.low, domain.high)
    return np.where(is_kept, stored.reshape(-1), values.astype(stored.dtype)).reshape(stored.shape)
