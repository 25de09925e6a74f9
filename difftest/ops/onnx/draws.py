"""Operators that draw random numbers. A lane's draw is held to its shape, its type and its range."""

from __future__ import annotations

import math

import numpy as np

from ...errors import UndefinedError
from ...formats.graph import Operator, Subgraph
from ..call import Call
from ..exact import Exact, check_size
from ..traits import Trait
from . import OPERATORS

_NORMAL = ("RandomNormal", "RandomNormalLike")
_UNIFORM = ("RandomUniform", "RandomUniformLike")
_MOST_DEVIATIONS = 10  # a normal draw lies further out with a chance of 2e-23


def _around(call: Call, middle: float, reach: float) -> Exact:
    """The reference always draws the middle, so that its own runs repeat."""
    shape = call.stored(0).shape if call.has(0) else call.option("shape")
    check_size(shape)
    if not (math.isfinite(middle) and 0 <= reach < math.inf):
        raise UndefinedError("its attributes describe no distribution")
    # A standard draw is scaled and shifted, by attributes that may be rounded too.
    return Exact(
        np.full(shape, middle), lambda arithmetic: reach + 4 * arithmetic.unit * (abs(middle) + reach)
    )


@OPERATORS.define(*_NORMAL)
def _normal(call: Call) -> Exact:
    return _around(call, call.option("mean", 0.0), _MOST_DEVIATIONS * call.option("scale", 1.0))


@OPERATORS.define(*_UNIFORM)
def _uniform(call: Call) -> Exact:
    low, high = call.option("low", 0.0), call.option("high", 1.0)
    return _around(call, (low + high) / 2, (high - low) / 2)


@OPERATORS.objects_to(*_NORMAL, *_UNIFORM)
def _is_seeded(_: Subgraph, operator: Operator) -> str | None:
    """A seeded model is run with its noise on, and the reference's outputs would then be like no lane's."""
    return None if operator.is_unseeded else "ONNX does not say which numbers a seed gives"


OPERATORS.declare("RandomNormalLike", "RandomUniformLike", traits=Trait.READS_SHAPE)
OPERATORS.declare(*_NORMAL, *_UNIFORM, not_generated="no two runs of its model would agree")
