"""PyTorch's type promotion, and element-wise kernels applied under it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Array
from ...formats.storage import is_float, numpy_dtype
from ..arithmetic import OF_DTYPE
from ..call import Call
from ..exact import Exact, broadcast_shape
from ..kernels.conversion import computed_in, either
from .arguments import Operand

Scalar = bool | int | float
Argument = Operand | Scalar

_HALVES = ("float16", "bfloat16")
_OF_SCALAR = {bool: "bool", int: "int64", float: "float32"}


def _category(dtype: str) -> int:
    return 2 if is_float(dtype) else int(dtype != "bool")


def _promoted(first: str, second: str) -> str:
    if first == second or _category(first) != _category(second):
        return max(first, second, key=_category)
    if is_float(first):
        return "float64" if "float64" in (first, second) else "float32"
    wider = np.promote_types(first, second).name
    if is_float(wider):
        raise UndefinedError(f"{first} and {second} have no common type")
    return wider


def common_type(*values: Argument) -> str:
    """Tensors without dimensions, and after them scalars, count only if they are of a higher category."""
    if not all(isinstance(value, Argument) for value in values):
        raise UndefinedError("an operand is neither a tensor nor a number")
    ranks = (
        [value.dtype for value in values if isinstance(value, Operand) and value.shape],
        [value.dtype for value in values if isinstance(value, Operand) and not value.shape],
        [_OF_SCALAR[type(value)] for value in values if not isinstance(value, Operand)],
    )
    return max((reduce(_promoted, rank) for rank in ranks if rank), key=_category)


def floating_type(*values: Argument) -> str:
    dtype = common_type(*values)
    return dtype if is_float(dtype) else "float32"


def converted(value: Argument, dtype: str) -> Array:
    """As stored in that type. Integers wrap, and halves are made from float32."""
    array = value.stored if isinstance(value, Operand) else np.array(value)
    if dtype in _HALVES and array.dtype.name != dtype:
        array = array.astype(np.float32)
    return array.astype(numpy_dtype(dtype), copy=False)


def pointwise(
    call: Call, kernel: Callable[..., Exact], values: Sequence[Argument], dtype: str, widens: bool = False
) -> Exact:
    """Applies a kernel to values that are converted to `dtype`. It sees booleans as 0 and 1.

    `widens` says that for halves PyTorch takes the values in float32 instead, as any kernel may.
    """
    operands = [_for_kernel(value, dtype) for value in values]
    broadcast_shape(*(operand.shape for operand in operands))
    result = kernel(*operands)
    for finer in _finer_types(dtype, values):
        wide = [
            operand if isinstance(value, Operand) and value.dtype == dtype else _for_kernel(value, finer)
            for value, operand in zip(values, operands, strict=True)
        ]
        if not all(new is old or np.array_equal(new, old) for new, old in zip(wide, operands, strict=True)):
            other = kernel(*wide)
            result = either(other, result) if widens and finer == "float32" else either(result, other)
    if dtype == "bool":
        result = replace(result, value=result.value != 0)
    return _fitted(result, dtype, call.output().dtype)


def _finer_types(dtype: str, values: Sequence[Argument]) -> list[str]:
    """Those that a kernel may take its operands in, without rounding them to `dtype` first."""
    has_double = any(isinstance(value, Operand) and value.dtype == "float64" for value in values)
    return ["float32"] * (dtype in _HALVES) + ["float64"] * (has_double and dtype in (*_HALVES, "float32"))


def _for_kernel(value: Argument, dtype: str) -> Array:
    array = converted(value, dtype)
    if is_float(dtype):
        return array.astype(np.float64)
    return array.astype(np.uint8) if dtype == "bool" else array


def _fitted(result: Exact, dtype: str, output: str) -> Exact:
    if dtype == output or result.value.dtype == bool:
        return result
    if _category(dtype) > _category(output):
        raise UndefinedError(f"a result of type {dtype} cannot be stored as {output}")
    if is_float(dtype) and OF_DTYPE[dtype].digits < OF_DTYPE[output].digits:
        return computed_in(result, OF_DTYPE[dtype])
    return result


def wrapping(kernel: Callable[..., Exact], divides: bool = False) -> Callable[..., Exact]:
    """C++ computes small integers as `int`, so they wrap. Only 32 and 64 signed bits can overflow."""

    def apply(*operands: Array) -> Exact:
        result, dtype = kernel(*operands), operands[0].dtype
        if dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4):
            return replace(result, undefined=divides and operands[1] == 0)
        return result

    return apply
