"""Takes what a backend returns as arrays. Workers import this, so it needs only NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..processes.wire import needs_ml_dtypes


class BadOutput(Exception):
    """A backend has returned something other than tensors. Without a message, its cause says why."""


def as_arrays(outputs: Any) -> list[NDArray[Any]]:
    """Copies only strings, and numbers of the other byte order."""
    if not isinstance(outputs, (list, tuple)):
        raise BadOutput(f"it returned {type(outputs).__name__}, not a list of arrays")
    return list(map(_as_array, outputs))


def _as_array(output: Any) -> NDArray[Any]:
    try:
        array = np.asarray(output)
    except Exception as error:  # the object's own code may raise anything
        raise BadOutput from error
    if array.dtype.kind in "OSU":
        items = [item.encode() if isinstance(item, str) else item for item in array.reshape(-1).tolist()]
        if not all(isinstance(item, bytes) for item in items):
            raise BadOutput(f"it returned {type(output).__name__} in place of an array")
        return np.array(items, "S").reshape(array.shape)  # as narrow as can be, so that bytes compare
    if array.dtype.kind not in "biufc" and not needs_ml_dtypes(array):
        raise BadOutput(f"it returned an array of {array.dtype}, which is no tensor type")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
