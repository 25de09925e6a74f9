"""Groups of operators that a runtime may run as one, with a bound of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..formats.graph import Array, Graph, Operator, Site, Subgraph
from ..formats.storage import is_float
from ..ops.arithmetic import OF_DTYPE
from ..ops.rounding import Expectation
from ..ops.table import traits_of
from ..ops.traits import Trait


def requantizing_sites(graph: Graph) -> set[Site]:
    """ONNX writes an integer kernel as DequantizeLinear, a float operator, and these QuantizeLinear."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        dequantized: set[int] = set()
        results: set[int] = set()
        for position, operator in enumerate(body.operators):
            source = operator.inputs[0] if operator.inputs else None
            traits = traits_of(graph.format, operator)
            if Trait.DEQUANTIZES in traits:
                dequantized.update(operator.outputs)
            elif Trait.QUANTIZES in traits:
                if source in results or source in dequantized:
                    sites.add(Site(number, position))
            elif source in dequantized or (source in results and Trait.CLAMPS in traits):
                results.update(operator.outputs)
    return sites


def requantized(expected: Expectation) -> Expectation:
    """An integer kernel may be a step off anywhere, not just at a tie."""
    return replace(
        expected, exact=expected.exact.astype(np.float64), allowed=np.maximum(expected.allowed, 1.0)
    )


def foldable_sites(graph: Graph) -> set[Site]:
    """Float sums with a constant that an optimiser may fold into the constant of their reader."""
    sites = set()
    for number, body in enumerate(graph.subgraphs):
        weighted = [operator for operator in body.operators if _has_float_constant(body, operator)]
        read = {index for operator in weighted for index in operator.operands}
        for position, operator in enumerate(body.operators):
            if (
                Trait.ADDS in traits_of(graph.format, operator)
                and _has_float_constant(body, operator)
                and operator.outputs[0] in read
            ):
                sites.add(Site(number, position))
    return sites


def _has_float_constant(body: Subgraph, operator: Operator) -> bool:
    tensors = (body.tensors[index] for index in operator.operands)
    return any(tensor.constant is not None and is_float(tensor.dtype) for tensor in tensors)


def folded(expected: Expectation, operands: Sequence[Array | None]) -> Expectation:
    """(x + c) * d may become x * d + c * d, which rounds each term, unless it is 0 or a power of two."""
    if (storage := OF_DTYPE.get(expected.stored.dtype.name)) is None:
        return expected
    allowed = expected.allowed
    for term in (np.abs(value.astype(np.float64)) for value in operands if value is not None):
        is_rounded = np.isfinite(term) & (np.frexp(term)[0] > 0.5)
        allowed = allowed + np.where(is_rounded, term * storage.unit, 0.0)
    return replace(expected, allowed=np.asarray(allowed))
