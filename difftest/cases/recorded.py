"""Fits recorded arrays to a model's tensors without changing a value, and holds them to the memory limit."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import DifftestError, UsageError
from ..formats.graph import Array, Subgraph, Tensor
from ..formats.storage import PACKED_BITS, integer_range, numpy_dtype
from .overrides import shape_misfit

_COPIES = 6  # of a sample that are in memory while it is converted and fitted


def recorded_beside(model_path: str | os.PathLike[str]) -> Path | None:
    model = Path(model_path)
    path = model.parent / f"{model.stem}.io.npz"
    return path if os.path.lexists(path) else None


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns an OSError or a DifftestError in the block into a UsageError that names the file."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{os.fspath(path)}: {(error.strerror or str(error)).lower()}") from None
    except DifftestError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


def require_memory(subject: str, size: int, memory_bytes: float) -> None:
    """Raises UsageError if `size` bytes, as a file declares them, are too many to be read at once."""
    if _COPIES * size > memory_bytes:
        raise UsageError(
            f"{subject} takes {size / 2**20:.0f} MB, so reading it needs about"
            f" {_COPIES * size / 2**20:.0f} MB, which is past the memory limit of"
            f" {memory_bytes / 2**20:.0f} MB; raise --memory-limit"
        )


def fit_entry(
    inputs: Sequence[Array], outputs: Sequence[Array], body: Subgraph
) -> tuple[tuple[Array, ...], tuple[Array, ...] | None]:
    fitted = fit_all(inputs, body.input_tensors, "input")
    return fitted, fit_all(outputs, body.output_tensors, "output") if outputs else None


def fit_all(
    arrays: Sequence[Array],
    tensors: Sequence[Tensor],
    role: str,
    convert: Callable[[Array, Tensor], Array] = lambda array, tensor: array,
) -> tuple[Array, ...]:
    """`convert` gets each array in its tensor's shape, and may change its values."""
    if len(arrays) != len(tensors):
        raise UsageError(f"it has {len(arrays)} {role}s, and the model has {len(tensors)}")
    fitted = []
    for number, (array, tensor) in enumerate(zip(arrays, tensors, strict=True)):
        try:
            shaped = _reshaped(array, tensor, role == "input")
            fitted.append(np.array(_cast(convert(shaped, tensor), tensor.dtype), order="C"))
        except UsageError as error:
            raise UsageError(f"{role}_{number}, {array.dtype.name}{list(array.shape)}: {error}") from None
    return tuple(fitted)


def _reshaped(array: Array, tensor: Tensor, is_input: bool) -> Array:
    """Reshapes a recorded array to fit its tensor, if it is flat or differs only in axes of size 1.

    Anything more is unsafe: NCHW data would fit an NHWC tensor, and be wrong.
    """
    cause = shape_misfit(tensor, array.shape)
    if not cause:
        return array
    sizes = [size for size in array.shape if size != 1]
    if array.size == tensor.size and (
        len(sizes) <= 1 or sizes == [size for size in tensor.shape if size != 1]
    ):
        # Files often declare an output as a scalar when they mean "unknown".
        return array.reshape(tensor.shape) if is_input or tensor.shape else array
    if is_input:
        is_permuted = sorted(array.shape) == sorted(tensor.shape)
        raise UsageError(cause + "; its axes seem to be in another order, as NHWC against NCHW" * is_permuted)
    return array  # declared output shapes can be stale, so the comparison decides


def _cast(array: Array, dtype: str) -> Array:
    kind = numpy_dtype(dtype)
    if dtype == "string":
        if array.dtype.kind not in "SU":
            raise UsageError("the model's tensor holds strings")
        return array if array.dtype.kind == "S" else np.char.encode(array, "utf-8", "backslashreplace")
    if dtype == "bfloat16" and array.dtype in (kind, np.dtype("V2")):
        return array.view(kind)  # .npy has no name for the type
    if array.dtype == kind and dtype not in PACKED_BITS:
        return array
    if array.dtype.kind not in "biufc":
        raise UsageError(f"the model's tensor is {dtype}")
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        cast = array.astype(kind)
        # Compare both ways, since comparing different types rounds, and a round trip can wrap twice.
        kept = ((cast == array) & (cast.astype(array.dtype) == array)) | ((cast != cast) & (array != array))
    if dtype in PACKED_BITS:
        low, high = integer_range(dtype)
        kept &= (cast >= low) & (cast <= high)
    if not np.all(kept):
        raise UsageError(f"the model's tensor is {dtype}, which cannot hold {array[~kept].flat[0]}")
    return cast
