"""The user's ranges and shapes, matched to inputs and checked against them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeVar

from ..errors import UnsupportedError, UsageError
from ..formats.graph import Graph, Tensor
from ..formats.storage import dense_bytes, integer_range, is_float, numpy_dtype
from ..formats.validation import MAX_TENSOR_BYTES
from ..ops.inputs.domain import Domain
from ..ops.inputs.use import Shape
from .case import Case
from .elements import elements_of, float_info

T = TypeVar("T")


def input_names(graph: Graph, subgraph: int) -> list[list[str]]:
    """Returns each input's names, most specific first: signature names, tensor name, position."""
    body = graph.subgraphs[subgraph]
    ports = [
        port for signature in graph.signatures if signature.subgraph == subgraph for port in signature.inputs
    ]
    return [
        [*(name for name, at in ports if at == index), body.tensors[index].name, str(position)]
        for position, index in enumerate(body.inputs)
    ]


def matched(overrides: Mapping[str, T], names: list[list[str]]) -> dict[int, T]:
    """Returns the overrides by input position. A key that is an input's name is not also a position."""
    proper = {name for own in names for name in own[:-1]}
    found = {}
    for position, own in enumerate(names):
        keys = [key for key in (own[:-1] if own[-1] in proper else own) if key in overrides]
        if keys:
            found[position] = overrides[keys[0]]
    return found


def unmatched(graph: Graph, *overrides: Mapping[str, object]) -> frozenset[str]:
    known = {name for entry in graph.entries for own in input_names(graph, entry.subgraph) for name in own}
    return frozenset(key for keys in overrides for key in keys) - known


def obeys(
    case: Case, graph: Graph, ranges: Mapping[str, tuple[float, float]], shapes: Mapping[str, Shape]
) -> bool:
    names, inputs = input_names(graph, case.subgraph), case.inputs
    return all(inputs[at].shape == tuple(shape) for at, shape in matched(shapes, names).items()) and all(
        inputs[at].dtype.kind not in "biufV" or bool(((inputs[at] >= low) & (inputs[at] <= high)).all())
        for at, (low, high) in matched(ranges, names).items()
    )


def check_type(tensor: Tensor) -> None:
    try:
        numpy_dtype(tensor.dtype)
    except UnsupportedError:
        raise UnsupportedError(
            f'input "{tensor.name}" is a {tensor.dtype}, which cannot be generated'
        ) from None


def check_rank(tensor: Tensor) -> None:
    if not tensor.is_ranked:
        raise UnsupportedError(
            f'input "{tensor.name}" has no declared rank, so no values can be generated for it; give --shape'
        )


def given_range(tensor: Tensor, low: float, high: float) -> Domain:
    try:
        if tensor.dtype == "string":
            raise UsageError("strings have no range")
        if not low <= high:
            raise UsageError("LOW must be a number no greater than HIGH")
        least, most = _limits(tensor.dtype)
        # Compare as floats, since a flag gives the largest 64-bit integer as a float.
        beyond = any(
            math.isfinite(end) and not float(least) <= float(end) <= float(most) for end in (low, high)
        )
        if beyond or low == math.inf or high == -math.inf:
            raise UsageError(f"{tensor.dtype} holds only {least:.9g} to {most:.9g}")
        domain = Domain(low, high, given=True)
        elements_of(tensor, domain, extreme=False)
    except UsageError as error:
        raise UsageError(f'range {low:g}:{high:g} for input "{tensor.name}": {error}') from None
    return domain


def _limits(dtype: str) -> tuple[float, float]:
    if is_float(dtype) or dtype.startswith("complex"):
        largest = float(float_info(dtype).max)
        return -largest, largest
    return (0, 1) if dtype == "bool" else integer_range(dtype)


def shape_misfit(tensor: Tensor, shape: Shape) -> str:
    """Returns why the tensor cannot have `shape`, or "" if it can."""
    if tensor.is_ranked and len(shape) != len(tensor.shape):
        return f"its rank is {len(shape)}, but the model's tensor is {tensor.describe()}"
    for axis, size in enumerate(shape):
        if size < 0:
            return "a size is negative"
        if not tensor.is_ranked:
            continue
        if size != tensor.shape[axis] and axis not in tensor.dynamic_axes:
            return f"dimension {axis} of {tensor.describe()} is fixed"
        if size > tensor.shape[axis] and tensor.is_bounded:
            return f"dimension {axis} of {tensor.describe()} is at most {tensor.shape[axis]}"
    count = math.prod(size or 1 for size in shape)
    if (dense_bytes(tensor.dtype, count) or count) > MAX_TENSOR_BYTES:
        return f"it is beyond the memory limit of {MAX_TENSOR_BYTES >> 30} GiB a tensor"
    return ""


def given_shape(tensor: Tensor, shape: Shape) -> Shape:
    if cause := shape_misfit(tensor, shape):
        raise UsageError(f'shape {"x".join(map(str, shape))} for input "{tensor.name}": {cause}')
    return tuple(shape)
