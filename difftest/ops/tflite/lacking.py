"""Operators without a kernel here, of which inputs can still be generated and parts cut."""

from __future__ import annotations

import numpy as np

from ..inputs import sizes, values
from ..inputs.domain import Domain
from ..inputs.use import Use
from ..traits import Trait
from . import OPERATORS


@sizes.rule(1, 2)
def _valid_unsorted_segments(use: Use) -> dict[int, Domain]:
    (count,) = use.numbers(2) or use.promised(len(use.shape(0)) - len(use.shape(1)) + 1)[:1]
    count = sizes.OPEN if count < 0 else count
    return {1: sizes.between(0, count - 1), 2: sizes.as_promised([count])}


OPERATORS.declare(
    "UNSORTED_SEGMENT_SUM",
    "UNSORTED_SEGMENT_PROD",
    "UNSORTED_SEGMENT_MAX",
    "UNSORTED_SEGMENT_MIN",
    inputs=_valid_unsorted_segments,
)


@sizes.rule(1)
def _valid_segment_sum(use: Use) -> dict[int, Domain]:
    count, segments = use.shape(1)[0], use.promised(len(use.shape(0)))[0]
    last = (min(count, sizes.OPEN) if segments < 0 else segments) - 1
    return {1: sizes.one_of([np.linspace(last, 0, count)[::-1].round()])}


OPERATORS.declare("SEGMENT_SUM", inputs=_valid_segment_sum)


@sizes.rule(1, indices=True)
def _valid_reverse_sequence(use: Use) -> dict[int, Domain]:
    return {1: sizes.between(0, use.shape(0)[use.operator.options.get("seq_dim", 0)])}


OPERATORS.declare("REVERSE_SEQUENCE", inputs=_valid_reverse_sequence)
OPERATORS.declare("STABLEHLO_DIVIDE", "STABLEHLO_REMAINDER", inputs=values.DIVISOR)
OPERATORS.declare("STABLEHLO_LOG", "STABLEHLO_RSQRT", inputs=values.POSITIVE)
OPERATORS.declare("STABLEHLO_EXPONENTIAL", inputs=values.EXPONENT)
OPERATORS.declare(
    "RNN",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    traits=Trait.RECURRENT,
)
