"""Extra inputs for operators that sum many terms.

A worst-case bound grows with the number of terms, until it hides rounded weights or a dropped one.
With all but a few terms zero, it is tight again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from ..formats.graph import Array
from ..formats.storage import holds_floats
from ..ops.step import Step

_SHORT_SUM = 64  # up to here the worst case is tight enough


def sparse_probes(step: Step, fed: Collection[int], output: Array) -> Iterator[list[Array | None]]:
    """Other operands for the same operator. `fed` holds the tensors that it takes as inputs when alone."""
    indices = step.operator.inputs
    sums = step.definition.sums
    position = next((at for at in (sums.operands if sums else ()) if indices[at] in fed), None)
    value = None if position is None else step.inputs[position]
    if position is None or value is None or not (holds_floats(value) and value.ndim and output.size):
        return
    terms = products_per_element(step, output) or value.size // output.size
    if terms <= _SHORT_SUM or not value.size:
        return
    random = np.random.default_rng(0)
    for last_only in (False, True):
        chosen = random.random(value.shape) < (0 if last_only else 2 / terms)
        # Tails are where vector loops go wrong.
        chosen[..., -1] |= random.random(value.shape[:-1]) < (value.shape[-1] / terms if last_only else 0)
        chosen.reshape(-1)[-1] = True
        # Large enough to outweigh a bias, with every bit of the significand in use.
        numbers = random.uniform(16, 32, value.shape) * random.choice((-1, 1), value.shape)
        probe = np.where(chosen, numbers, 0).astype(value.dtype)
        # One tensor may be several operands.
        yield [
            probe if at == indices[position] else old for at, old in zip(indices, step.inputs, strict=True)
        ]


def products_per_element(step: Step, output: Array) -> int:
    """About how many products make one element of the output; 0 if the operator is no sum of products."""
    sums = step.definition.sums
    return sums.products(step.operator, step.inputs, output) if sums else 0
