"""Proves a re-laid model equal to the original, so that no runtime is blamed for our rewrite."""

from __future__ import annotations

import contextlib
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..cases.case import Case
from ..deadline import Deadline
from ..errors import ModelError, UndefinedError, UnsupportedError
from ..formats.files import read_model, write_model
from ..formats.graph import Array, Graph
from ..formats.layouts import fed_values, relaid
from ..judge.bytediff import identical
from ..ops.interpreter import Interpreter
from ..ops.step import Step


class RewriteProof:
    def __init__(self, graph: Graph, cases: Sequence[Case], scratch: Path, deadline: Deadline) -> None:
        self._deadline = deadline
        self._graph = graph
        self._cases = cases
        self._scratch = scratch
        self._original = self._outputs(graph, {})

    def objection(self, layout: str) -> str:
        """Why lanes must not get this layout, or ""."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            path, intended = Path(folder, f"model.{self._graph.format}"), relaid(self._graph, layout)
            try:
                write_model(intended, path)
                written = read_model(path)
            except (UnsupportedError, ModelError) as error:
                return f"the model cannot be rewritten for this import path: {error}"
            outputs = self._outputs(written, fed_values(self._graph, layout))
            runs_alike = len(outputs) == len(self._original) and all(map(identical, outputs, self._original))
            # The reference may lack an operator, or not reach a constant in these cases.
            if runs_alike and _contents(written) == _contents(intended):
                return ""
        return "rewriting the model for this import path changed its results"

    def _outputs(self, graph: Graph, fed: dict[int, list[Array]]) -> list[list[Array]]:
        """Returns each case's outputs, as far as the reference gets."""
        cases = (replace(case, inputs=(*case.inputs, *fed.get(case.subgraph, ()))) for case in self._cases)
        outputs: list[list[Array]] = []
        with contextlib.suppress(UnsupportedError, UndefinedError):
            outputs += Interpreter(graph).run_each(cases, self._compute)
        return outputs

    def _compute(self, step: Step, case: Case) -> list[Array]:
        self._deadline.check()
        return step.compute()


def _contents(graph: Graph) -> list[tuple[str, list[int]]]:
    """Each operator's name, and a checksum of each of its constant operands."""
    found = []
    for site, operator in graph.operators():
        constants = (graph.subgraphs[site.subgraph].tensors[index].constant for index in operator.operands)
        found.append((operator.name, [zlib.crc32(item.raw.data) for item in constants if item is not None]))
    return found
