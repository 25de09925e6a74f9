"""The arguments for which arithmetic operators have a defined and finite result."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ...formats.graph import Tensor
from ...formats.storage import integer_range, is_float
from ..traits import Trait
from . import flows
from .domain import NOT_ZERO, Domain
from .use import Need, Needs, Use, ValidInputs

MASK = Domain(0, 1, whole=True)


def is_plain_integer(tensor: Tensor) -> bool:
    return "int" in tensor.dtype and tensor.quantization is None


def rule(domains: Callable[[Use], Mapping[int, Domain]]) -> ValidInputs:
    """Takes a function that gives the domains, in real units, by operand position."""

    def needs(use: Use) -> Needs:
        return [(position, Need(domain)) for position, domain in domains(use).items()]

    return ValidInputs((needs,))


def within(domain: Domain, *positions: int) -> ValidInputs:
    """For the first operand, unless others are named."""
    return rule(lambda use: dict.fromkeys(positions or (0,), domain))


def _may_overflow(use: Use) -> bool:
    return is_plain_integer(use.output()) or use.output().dtype == "float16"


@rule
def _power(use: Use) -> dict[int, Domain]:
    exponents = use.constant(1)
    if not is_float(use.tensor(0).dtype):
        return {0: Domain(most=16), 1: Domain(0, 7)} if exponents is None else {}
    if exponents is None:
        return {0: Domain(low=NOT_ZERO), 1: Domain(most=8)}
    is_negative = bool((exponents < 0).any())
    if (exponents == np.rint(exponents)).all():
        return {0: Domain(least=NOT_ZERO)} if is_negative else {}
    return {0: Domain(low=NOT_ZERO if is_negative else 0)}


@rule
def _narrow_result(use: Use) -> dict[int, Domain]:
    is_narrow = is_plain_integer(use.output()) and use.output().dtype not in ("int32", "int64")
    return {0: Domain(*integer_range(use.output().dtype))} if is_narrow else {}


def subtraction(minuend: int = 0) -> ValidInputs:
    @rule
    def inverted_mask(use: Use) -> dict[int, Domain]:
        one = use.constant(minuend)
        is_mask = one is not None and (one == 1).all() and any(map(_takes_mask, use.readers()))
        return {1 - minuend: MASK} if is_mask else {}

    return GROWS | inverted_mask | flows.difference(minuend)


def _takes_mask(reader: Use) -> bool:
    """Attention adds (1 - mask) * -10000 to its scores, or fills them where 1 - mask is true."""
    traits = reader.walk.traits(reader.operator)
    if Trait.MULTIPLIES not in traits:
        return Trait.UNPACKS in traits and reader.output().dtype == "bool"
    factors = map(reader.constant, (0, 1))
    return any(factor is not None and (factor.astype(np.float64) <= -1000).all() for factor in factors)


PARTIAL = ValidInputs(risk=lambda use: True)  # even moderate operands may give no finite result
GROWS = ValidInputs(risk=_may_overflow)
DIVISOR = within(Domain(least=NOT_ZERO), 1) | ValidInputs(risk=lambda use: use.is_computed(1))
RECIPROCAL = within(Domain(least=NOT_ZERO))
POSITIVE = PARTIAL | within(Domain(low=NOT_ZERO))
NOT_NEGATIVE = PARTIAL | within(Domain(low=0))
NEARLY_ONE = 1 - 2**-7  # the nearest that bfloat16 tells from 1 with room to spare
ABOVE_MINUS_ONE = PARTIAL | within(Domain(low=-NEARLY_ONE))
EXPONENT = PARTIAL | rule(lambda use: {0: Domain(high=11 if use.output().dtype == "float16" else 80)})
POWER = PARTIAL | _power
NEGATION = GROWS | flows.NEGATED
ADDITION = GROWS | flows.SUM
SUBTRACTION = subtraction()
MULTIPLICATION = flows.PRODUCT | ValidInputs(
    risk=lambda use: _may_overflow(use) or use.operator.inputs[0] == use.operator.inputs[1]
)
DIVISION = DIVISOR | flows.QUOTIENT
CONVERSION = (
    flows.IN_ORDER
    | _narrow_result
    | ValidInputs(risk=lambda use: _may_overflow(use) and use.tensor(0).dtype != use.output().dtype)
)
