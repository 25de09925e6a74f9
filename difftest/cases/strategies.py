"""Hypothesis strategies for tensors and for a model's inputs, to use in your own `@given` tests."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np
from hypothesis import strategies as st
from numpy.typing import DTypeLike

from ..errors import ModelError, UnsupportedError, UsageError
from ..formats.files import read_model
from ..formats.graph import Array, Graph, Tensor
from ..ops.inputs.domain import Domain
from . import overrides
from .expansion import Slot, expand
from .recipes import ZEROS, Recipe, Style, pick, recipes, schedule
from .sizing import Shapes
from .space import Draw, InputSpace

_TURNS = 63


def tensors(
    dtype: DTypeLike,
    shape: Sequence[int],
    *,
    values: str = "ordinary",
    low: float | None = None,
    high: float | None = None,
) -> st.SearchStrategy[Array]:
    """Returns a strategy for arrays of any size, which shrink towards zeros.

    `low` and `high` are inclusive. `dtype` is a NumPy type or a name, such as "float32", "bfloat16", "int4"
    or "string".
    """
    styles = schedule(values)
    tensor = Tensor("tensor", _type_name(dtype), tuple(map(int, shape)))
    overrides.check_type(tensor)
    overrides.given_shape(tensor, tensor.shape)
    domain = Domain()
    if low is not None or high is not None:
        domain = overrides.given_range(
            tensor, -math.inf if low is None else low, math.inf if high is None else high
        )
    slots = [Slot(tensor, domain, values)]
    return _shrinkable(styles, [tensor.size]).map(lambda drawn: expand(slots, drawn)[0])


def model_inputs(
    model_path: str | os.PathLike[str],
    *,
    values: str = "ordinary",
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({}),
    shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({}),
    signature: str | None = None,
) -> st.SearchStrategy[list[Array]]:
    """Returns a strategy for a model's valid inputs, in the model's order.

    A key of `ranges` or `shapes` is an input's name, or its position as text.
    """
    styles = schedule(values)
    try:
        graph = read_model(model_path)
        subgraph = _subgraph(graph, signature)
        names = {name for own in overrides.input_names(graph, subgraph) for name in own}
        if unknown := sorted({*ranges, *shapes} - names):
            raise UsageError(f'no input is named "{unknown[0]}"')
        space = InputSpace(graph, subgraph, values, ranges, shapes)
        if not space.is_usable:
            raise UnsupportedError(space.warnings[-1])
    except (ModelError, UnsupportedError, UsageError) as error:
        raise type(error)(f"{os.fspath(model_path)}: {error}") from None

    def of_shapes(shapes: Shapes) -> st.SearchStrategy[list[Array]]:
        drawn = _shrinkable(styles, list(map(math.prod, shapes)))
        return drawn.map(lambda wanted: list(space.inputs(space.settle(Draw(shapes, wanted)))))

    return st.one_of(list(map(of_shapes, space.layouts)))


@st.composite
def _shrinkable(draw: st.DrawFn, styles: Sequence[Style], sizes: Sequence[int]) -> tuple[Recipe, ...]:
    # The masks come first, so that they stay in place when the shrinker changes the style.
    masks = [(draw(_rarely_less(size)), draw(_rarely_less(size))) for size in sizes]
    style = pick(draw, (ZEROS, *styles))
    drawn = draw(recipes(style, len(sizes), draw(st.integers(0, _TURNS))))
    return tuple(
        replace(recipe, stop=stop, width=width) for recipe, (stop, width) in zip(drawn, masks, strict=True)
    )


def _rarely_less(size: int) -> st.SearchStrategy[int]:
    """Returns a strategy that usually draws `size`, but can shrink to any lower number."""
    parts = st.tuples(st.integers(0, 15), st.integers(0, size))
    return parts.map(lambda drawn: size if drawn[0] else drawn[1])


def _type_name(dtype: DTypeLike) -> str:
    try:
        kind = np.dtype(dtype)
    except TypeError:
        return str(dtype)
    return "string" if kind.kind == "S" else kind.name


def _subgraph(graph: Graph, key: str | None) -> int:
    subgraphs = {signature.key: signature.subgraph for signature in graph.signatures}
    if key is not None and key not in subgraphs:
        raise UsageError(f'it has no signature "{key}", only {sorted(subgraphs)}')
    return 0 if key is None else subgraphs[key]
