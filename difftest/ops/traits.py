"""What the judge needs to know of an operator, whatever its format calls it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from ..formats.graph import Array, Operator


class Trait(Flag):
    NONE = 0
    STRUCTURAL = auto()  # control flow or resource state: it has no meaning when cut out alone
    CUSTOM = auto()  # it is a custom operator of this name, and keeps no state
    RECURRENT = auto()  # it updates the variable tensors among its operands
    CHOOSES = auto()  # several results are right, so its kernel looks at the lane's own
    INDEXES = auto()  # its kernel marks what an index out of range reads as undefined, and raises nothing
    READS_SHAPE = auto()  # its operands' values do not matter
    UNPACKS = auto()  # runtimes take its result for weights if its operands are constant
    POINTWISE = auto()  # an element of its result needs only that element of each broadcast operand
    ROWWISE = auto()  # likewise a row, if its `axis` is the last; a product needs all of operand 1
    MOVES = auto()  # it only copies elements
    BATCHWISE = auto()  # it takes any batch, if its constant operands do
    RESHAPES = auto()  # to the shape in operand 1
    ALIASES = auto()  # its result is the memory of its first operand
    FILTERS = auto()  # the size of its result depends on its operands' values
    COMPARES = auto()  # two numbers, for equality or order
    SELECTS = auto()  # each element from one of two sides, as operand 0 says
    MASKS = auto()  # likewise, as operand 1 says
    # These tell which neighbours an optimiser may fuse or fold.
    QUANTIZES = auto()  # to plain integers, by a scale that is an operand
    DEQUANTIZES = auto()
    CASTS = auto()  # to another element type
    RECODES = auto()  # the same real values, where the tensors themselves have the scales
    CLAMPS = auto()
    ADDS = auto()
    MULTIPLIES = auto()


# From an operator, its operands and its first result to the products that make one element of that.
Products = Callable[[Operator, Sequence[Array | None], Array], int]


def _no_products(operator: Operator, operands: Sequence[Array | None], result: Array) -> int:
    return 0


@dataclass(frozen=True)
class Sums:
    """Describes an operator that adds many terms, for what it costs and what runtimes fuse with it."""

    products: Products = _no_products
    channel_axis: int | None = None  # of its result, if operand 1 holds a filter for each channel

    @property
    def has_products(self) -> bool:
        return self.products is not _no_products


def matrix_product(left: int = 0, transposed: str = "") -> Sums:
    """For operands `left` and `left + 1`. `transposed` names the option that transposes the first."""

    def products(operator: Operator, operands: Sequence[Array | None], result: Array) -> int:
        matrix = operands[left]
        assert matrix is not None
        return int(matrix.shape[-2 if operator.options.get(transposed) and matrix.ndim > 1 else -1])

    return Sums(products)


def weighted_sum(channel_axis: int = -1) -> Sums:
    """For a layer whose operand 1 holds a filter for each channel of its result."""

    def products(operator: Operator, operands: Sequence[Array | None], result: Array) -> int:
        weights = operands[1]
        return (
            weights.size // result.shape[channel_axis]
            if weights is not None and result.ndim and result.size
            else 0
        )

    return Sums(products, channel_axis)


# From an operator and its operands to the scale and the zero point of its result, if that is plain integers.
ResultScale = Callable[[Operator, Sequence[Array | None]], tuple[float, float] | None]


def scale_at(position: int) -> ResultScale:
    """For an operator that has the scale as that operand, and then perhaps the zero point."""

    def result_scale(operator: Operator, operands: Sequence[Array | None]) -> tuple[float, float] | None:
        scale, zero = [*operands[position : position + 2], None, None][:2]
        if scale is None or scale.size != 1:
            return None
        return float(scale.item()), 0.0 if zero is None else float(zero.item())

    return result_scale
