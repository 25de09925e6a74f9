"""From what an operator's outputs must be to what its operands must be."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...errors import InternalError, UndefinedError, UnsupportedError
from ...formats.graph import ABSENT, Array, Subgraph, Tensor
from ...formats.storage import is_float
from .domain import Domain
from .use import MALFORMED, Needs, Use, ValidInputs, flags_of, vaguely

# From an output's position and domain to the operands' domains by position, or None if they are unknown.
Inverse = Callable[[Use, int, Domain], dict[int, Domain] | None]
Positions = int | Callable[[Use], Sequence[int]]
# From a constant operand, and whether it is the second, to the factor and offset that the other one gets.
Affine = Callable[[float | Array, bool], tuple[float | Array, float | Array] | None]

_MOST_TRACED = 4096  # elements that get bounds of their own


def inverted(inverse: Inverse) -> ValidInputs:
    def flow(use: Use) -> Needs:
        for output, need in enumerate(use.wanted):
            if need is None:
                continue
            try:
                domains = inverse(use, output, need.domain)
            except MALFORMED:
                domains = None
            rest = flags_of(need if domains is None else replace(need, domain=Domain()))
            for at in range(len(use.operator.inputs)):
                yield at, replace(need, domain=domains[at]) if domains and at in domains else rest

    return ValidInputs(flow=flow)


def every_operand(use: Use) -> range:
    return range(len(use.operator.inputs))


def moves(*data: Positions, traced: bool = False) -> ValidInputs:
    """The outputs are elements of these operands. If `traced`, running the operator shows where each goes."""

    def inverse(use: Use, output: int, domain: Domain) -> dict[int, Domain]:
        positions = tuple(at for item in data for at in ([item] if isinstance(item, int) else item(use)))
        found = _trace(use, positions, output, domain.pinned()) if traced else None
        return found or dict.fromkeys(positions, domain.for_any_size())

    return inverted(inverse)


def _in_order(use: Use, output: int, domain: Domain) -> dict[int, Domain] | None:
    if use.output(output).dtype == "bool":
        return None
    rounds = is_float(use.tensor(0).dtype) and not is_float(use.output().dtype)
    return {0: _before_rounding(domain, use.output()) if rounds else domain}


def _indices(use: Use) -> Needs:
    """An index that an operator has found is valid whatever the operands, but may still decide a loop."""
    return vaguely(replace(use, wanted=[need for need in use.wanted if need and need.decides_loop]))


def _ranked(use: Use) -> Needs:
    values, indices = replace(use, wanted=use.wanted[:1]), replace(use, wanted=use.wanted[1:])
    return [*MOVES.flow(values), *_indices(indices)]


def with_constant(affine: Affine) -> ValidInputs:
    """For arithmetic on two operands, which can be inverted when one is constant."""
    return inverted(lambda use, output, domain: _before_arithmetic(use, affine, domain.pinned()))


def difference(minuend: int) -> ValidInputs:
    return with_constant(lambda value, is_second: (1, -value) if is_second != minuend else (-1, value))


def calling(first: int = 0, gives_outputs: bool = True) -> ValidInputs:
    """For an operator whose subgraphs take its operands from `first` on."""

    def flow(use: Use) -> Needs:
        for callee in use.operator.callees:
            yield from enumerate(use.walk.inputs(callee, use.wanted if gives_outputs else ()), first)
        yield from (item for item in vaguely(use) if item[0] < first or not gives_outputs)

    return ValidInputs(flow=flow)


IN_ORDER = inverted(_in_order)  # element i of the output comes from element i of operand 0
MOVES = moves(0)
TRACED = moves(0, traced=True)
JOINS = moves(every_operand, traced=True)
INDICES = ValidInputs(flow=_indices)
RANKS = ValidInputs(flow=_ranked)  # it gives values, and then perhaps their indices
NEGATED = inverted(lambda use, output, domain: {0: _before_affine(domain.pinned(), -1, 0)})
SUM = with_constant(lambda value, is_second: (1, value))
PRODUCT = with_constant(lambda value, is_second: (value, 0) if np.all(value) else None)
QUOTIENT = with_constant(lambda value, is_second: (1 / value, 0) if is_second and np.all(value) else None)


def _before_rounding(domain: Domain, rounded: Tensor) -> Domain:
    """Small values would round to zero."""
    step = 1.0 if rounded.quantization is None else float(rounded.quantization.scales.max())
    low = np.where(np.greater(domain.low, 0), np.maximum(domain.low, step), domain.low)
    return replace(domain, low=low, least=max(domain.least, step) if domain.least else 0)


def _before_arithmetic(use: Use, affine: Affine, domain: Domain) -> dict[int, Domain] | None:
    if use.is_computed(0) == use.is_computed(1):
        return None
    position = 0 if use.is_computed(0) else 1
    stored, quantization = use.constant(1 - position), use.tensor(1 - position).quantization
    assert stored is not None
    constant = stored.astype(np.float64)
    if quantization is not None:
        constant = (constant - quantization.zero_points[0]) * quantization.scales[0]
    shape = use.shape(position)
    if not constant.size or not np.isfinite(constant).all():
        return None
    if np.broadcast_shapes(shape, constant.shape)[-len(shape) :] != shape or constant.size > math.prod(shape):
        domain = domain.for_any_size()
    ends: list[float | Array]
    if constant.min() == constant.max():
        ends = [constant.flat[0]]
    elif (
        constant.ndim <= len(shape)
        and np.broadcast_shapes(shape, constant.shape) == shape
        and math.prod(shape) <= _MOST_TRACED
    ):
        ends = [np.broadcast_to(constant, shape).reshape(-1)]
    else:
        domain, ends = domain.for_any_size(), [constant.min(), constant.max()]
    maps = [affine(value, position == 0) for value in ends]
    domains = [_before_affine(domain, *pair) for pair in maps if pair is not None]
    if len(domains) < len(maps):
        return None
    return {position: domains[0].meet(domains[-1])}


def _before_affine(domain: Domain, factor: float | Array, offset: float | Array) -> Domain:
    """Returns the x for which x * factor + offset lies in the domain."""
    ends = (domain.low - offset) / factor, (domain.high - offset) / factor
    moved = replace(domain, low=np.minimum(*ends), high=np.maximum(*ends))
    if np.any(offset):
        return replace(moved, least=0, most=math.inf)
    sizes = np.abs(factor)
    return replace(
        moved, most=domain.most / float(np.max(sizes)), whole=domain.whole and bool(np.all(sizes == 1))
    )


def _trace(use: Use, data: tuple[int, ...], output: int, domain: Domain) -> dict[int, Domain] | None:
    """Runs the operator on the elements' numbers, to see where each comes from."""
    operator = use.operator
    starts = np.cumsum([0, *(math.prod(use.shape(position)) for position in data)])
    others = [position for position in range(len(operator.inputs)) if position not in data]
    if starts[-1] > _MOST_TRACED or any(map(use.is_computed, others)):
        return None
    count = len(operator.inputs)
    tensors = [Tensor("", "int64", use.shape(at)) if at in data else use.tensor(at) for at in range(count)]
    tensors += [Tensor("", "int64", use.shape_of(index)) for index in operator.outputs]
    operands = tuple(at if use.has(at) else ABSENT for at in range(count))
    alone = replace(operator, inputs=operands, outputs=tuple(range(count, len(tensors))))
    body = Subgraph("", tuple(tensors), (alone,), data, alone.outputs)
    numbers = [
        np.arange(*starts[at : at + 2]).reshape(use.shape(position)) for at, position in enumerate(data)
    ]
    try:
        origins = use.walk.run(body, numbers)[output].reshape(-1)
    except (UndefinedError, UnsupportedError, InternalError):  # a shape that the file leaves open is a guess
        return None
    low, high = np.full(starts[-1], -np.inf), np.full(starts[-1], np.inf)
    np.maximum.at(low, origins, domain.low)
    np.minimum.at(high, origins, domain.high)
    return {
        position: replace(domain, low=low[start:stop], high=high[start:stop])
        for position, start, stop in zip(data, starts, starts[1:], strict=False)
    }
