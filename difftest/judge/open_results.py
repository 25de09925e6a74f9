"""Lanes that differ where the format leaves the result open. Neither is wrong, but it is no rounding."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

import numpy as np

from ..errors import UndefinedError, UnsupportedError
from ..formats.graph import Array, Graph, Tensor
from ..formats.storage import holds_floats
from ..lanes.lane_id import LaneId
from ..ops.rounding import is_quantized
from .bytediff import distance, same_layout
from .error_propagation import Spread
from .naming import name_operator, operator_ref
from .observations import Trial
from .tapped_run import StretchResult
from .tolerance import Tolerance

_BEYOND_ROUNDING = 0.02  # relative. It is past bfloat16's last digit.


def open_differences(
    graph: Graph,
    trial: Trial,
    lane: LaneId,
    others: Collection[LaneId],
    whole: Spread,
    stretches: Sequence[StretchResult],
    tolerance: Tolerance,
) -> dict[LaneId, str]:
    """Returns a sentence for each other lane whose outputs are far from this one's, where they are open.

    `whole` is the model's spread, and `stretches` are those of the lane's run that have open results.
    """
    tensors = [graph.subgraphs[case.subgraph].output_tensors for case in trial.cases]
    apart = [
        name
        for name in others
        if _first_apart(trial.outputs(lane), trial.outputs(name), whole.undefined, tensors)
    ]
    for result in stretches if apart else ():
        with contextlib.suppress(UndefinedError, UnsupportedError):
            spread = Spread(result.stretch.graph, result.cases, tolerance)
            own = [result.stretch.graph.subgraphs[case.subgraph].output_tensors for case in result.cases]
            site, by_size = spread.undefined_site or spread.unbounded_site, spread.undefined_site is not None
            if site and (
                values := _first_apart(result.actual, spread.centre, spread.undefined, own, by_size)
            ):
                where = name_operator(operator_ref(graph, result.stretch.origin(site)))
                text = (
                    f"the result of {where}, is left open by the format for these inputs:"
                    f" {lane} gives {values[0]}, and the reference {values[1]}"
                )
                return dict.fromkeys(apart, text)
    return {}


def differences_on_undefined_case(trial: Trial, lane: LaneId, place: int, cause: str) -> dict[LaneId, str]:
    """Returns a sentence for each other backend's lane that differs on a case with no defined result."""
    found, ours = {}, trial.outputs(lane)[place]
    for name in trial.outcomes:
        for theirs in trial.outputs(name)[place : place + 1] if name.backend != lane.backend else ():
            if distance(ours, theirs, True) > (_BEYOND_ROUNDING if any(map(holds_floats, ours)) else 1):
                found[name] = (
                    f"{lane} and {name} differ on {trial.cases[place].label},"
                    f" which has no defined result: {cause}"
                )
    return found


def _first_apart(
    ours: Sequence[Sequence[Array]],
    theirs: Sequence[Sequence[Array]],
    masks: Sequence[Sequence[Array]],
    tensors: Sequence[Sequence[Tensor]],
    by_size: bool = True,
) -> tuple[str, str] | None:
    """Without `by_size`, floats are apart only if one of them is not finite."""
    for case in zip(ours, theirs, masks, tensors, strict=False):
        for one, other, mask, tensor in zip(*case, strict=False):
            if mask.any() and same_layout(one, other) and mask.shape == one.shape:
                one, other = one[mask], other[mask]
                for at in np.flatnonzero(_apart(one, other, tensor, by_size))[:1]:
                    return str(one[at]), str(other[at])
    return None


def _apart(one: Array, other: Array, tensor: Tensor, by_size: bool) -> Array:
    if not holds_floats(one) and not is_quantized(tensor):
        return np.asarray(one != other)
    first, second = one.astype(np.float64), other.astype(np.float64)
    with np.errstate(all="ignore"):
        gap = np.abs(first - second)
    if not holds_floats(one):
        return np.asarray(gap > 1)
    is_same = (first == second) | (np.isnan(first) & np.isnan(second))
    is_far = by_size & (gap > _BEYOND_ROUNDING * np.maximum(np.abs(first), np.abs(second)))
    return np.asarray(~is_same & (is_far | ~np.isfinite(gap)))
