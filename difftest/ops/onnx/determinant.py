"""Det."""

from __future__ import annotations

from ...errors import UndefinedError
from ..call import Call
from ..exact import Exact
from ..graph_builder import GraphBuilder
from ..inputs import values
from ..kernels.determinant import determinant
from . import OPERATORS
from .generating import FLOATS


@OPERATORS.define("Det", inputs=values.PARTIAL)
def _determinant(call: Call) -> Exact:
    x = call.real(0)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise UndefinedError(f"{list(x.shape)} does not end in a square matrix")
    return determinant(x)


@OPERATORS.generator("Det", schemes=FLOATS)
def _generate_determinant(graph: GraphBuilder, name: str) -> None:
    size = graph.size(1, 4 if graph.scheme == "float16" else 9)
    batch = [graph.size(1, 3) for _ in range(graph.option("batch axes", (0, 1, 2)))]
    graph.op(name, [graph.operand([*batch, size, size], low=-2, high=2, constant=False)])
