"""The reference's work on an operator. It is counted, not timed, so that a seed gives one verdict."""

from __future__ import annotations

from collections.abc import Sequence

from ..formats.graph import Array
from .step import Step
from .traits import Trait

STEP_COST, _ELEMENT_COST, _PRODUCT_COST = 3e-4, 2e-8, 1.2e-10
_RECURRENT_STEPS = 5  # what one time step costs, in plain operators


def cost_of(step: Step, outputs: Sequence[Array]) -> float:
    """Returns roughly how many seconds it takes."""
    operands, sums = [value for value in step.inputs if value is not None], step.definition.sums
    elements = sum(value.size for value in (*operands, *outputs))
    products = sum(
        item.size * sums.products(step.operator, step.inputs, item) for item in outputs[:1] if sums
    )
    if Trait.RECURRENT in step.traits and len(operands) > 1 and outputs and outputs[0].size:
        products = operands[1].size * (outputs[0].size // outputs[0].shape[-1])
    times = max(operands[0].shape[:2]) if operands and operands[0].ndim == 3 else 1
    steps = 1 + _RECURRENT_STEPS * times * (Trait.RECURRENT in step.traits)
    return STEP_COST * steps + work_of(elements, products)


def work_of(elements: int, products: int) -> float:
    return _ELEMENT_COST * elements + _PRODUCT_COST * products
