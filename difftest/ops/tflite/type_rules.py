"""Operators whose types contradict each other. The format gives them no meaning, so no runtime is wrong."""

from __future__ import annotations

from ...formats.graph import ABSENT, Operator, Subgraph
from ..rounding import is_quantized
from ..table import Objection


def like_result(operands: slice, widens: bool = False) -> Objection:
    """These operands must have the first result's type. If it `widens`, quantised ones may have another."""

    def objection(subgraph: Subgraph, operator: Operator) -> str | None:
        for result in (subgraph.tensors[index] for index in operator.outputs[:1]):
            for operand in (
                subgraph.tensors[index] for index in operator.inputs[operands] if index != ABSENT
            ):
                if operand.dtype != result.dtype and not (
                    widens and is_quantized(operand) and is_quantized(result)
                ):
                    return f"it is ill-typed: an operand is {operand.dtype} and the result {result.dtype}"
        return None

    return objection


KEEPS_TYPE = like_result(slice(1))
ONE_TYPE = like_result(slice(None))
