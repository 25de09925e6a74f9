"""Moving a result's elements about, together with their bounds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...formats.graph import Array
from ..arithmetic import Arithmetic
from ..exact import Bound, Exact, keeping_noise


def rearranged(result: Exact, move: Callable[[Array], Array]) -> Exact:
    def moved(part: Array | float) -> Array:
        return move(np.broadcast_to(part, result.value.shape)) if np.ndim(part) else np.asarray(part)

    def lazily(function: Bound | None) -> Callable[[Arithmetic], Array] | None:
        return None if function is None else lambda arithmetic: moved(function(arithmetic))

    bound = lazily(result.bound)
    return replace(
        result,
        value=move(result.value),
        bound=bound and keeping_noise(result.bound, bound, moved),
        undefined=moved(result.undefined),
        overflows=lazily(result.overflows),
    )
