"""LiteRT.js."""

from __future__ import annotations

import numpy as np

from . import Example, example
from ._elementwise import INT32, Fed, ints, single

_STRAY = "Stray memory"


@example("litert-web", "SHAPE", case="SHAPE of float32[5, 7]", expected="[5, 7]", got=_STRAY)
def constant_output_is_not_written() -> Example:
    return single("SHAPE", [Fed(np.ones((5, 7)))], [2], INT32, out_type="int32")


@example("litert-web", "REVERSE_V2", case="Axes [0, 2]", expected="An error", got=_STRAY)
def failed_run_raises_nothing() -> Example:
    return single("REVERSE_V2", [Fed(np.ones((2, 2, 2))), ints([0, 2])])


@example("litert-web", "SUM", case="SUM of 16 ones over no axes", expected="Ones", got=_STRAY)
def reduction_of_no_axes() -> Example:
    return single("SUM", [Fed(np.ones(16)), ints([])])
